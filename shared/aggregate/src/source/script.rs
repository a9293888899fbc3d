//! Values that a script computes, and what a script sees of a document.

use sluicer_datetime::{Zone, ZonedDateTime};
use sluicer_document::{Arena, List, Value, json};
use sluicer_error::{Error, Result};
use sluicer_mapping::{Field, GeoPoint, Stored, format_ip, to_unsigned};
use sluicer_painless::{DocValues, Inputs, Script};

use super::{Read, Source, ValueType, Values, parse_ip};
use crate::scan::{Scan, Scope};

/// A stored value as a script's `doc[field]` has it.
pub fn doc_value<'a>(arena: &'a Arena, field: &Field, value: &Stored) -> Value<'a> {
    to_script(arena, ValueType::of(field), value)
}

pub(crate) fn to_script<'a>(arena: &'a Arena, value_type: ValueType, value: &Stored) -> Value<'a> {
    match (value_type, value) {
        (ValueType::Boolean, Stored::Long(number)) => Value::Bool(*number != 0),
        (ValueType::Unsigned, Stored::Long(number)) => Value::Long(to_unsigned(*number) as i64),
        (ValueType::Date, Stored::Long(millis)) => {
            ZonedDateTime::from_millis(*millis, Zone::UTC).map_or(Value::Long(*millis), |date| Value::date(arena, date))
        }
        (ValueType::DateNanos, Stored::Long(nanos)) => Value::date(arena, ZonedDateTime::from_nanos(*nanos, Zone::UTC)),
        (ValueType::Point, Stored::Long(packed)) => {
            let (point, map) = (GeoPoint::unpack(*packed), arena.map());
            map.insert("lat", Value::Double(point.lat));
            map.insert("lon", Value::Double(point.lon));
            Value::Map(map)
        }
        (_, Stored::Long(number)) => Value::Long(*number),
        (_, Stored::Double(number)) => Value::Double(*number),
        (_, Stored::Text(text)) => Value::Str(arena.str(text)),
        (_, Stored::Ip(address)) => Value::Str(arena.str(&format_ip(*address))),
        (_, Stored::Range(..)) => Value::Null,
    }
}

fn from_script(arena: &Arena, value_type: ValueType, value: Value) -> Result<Stored<'static>> {
    let stored = match (value_type, value) {
        (ValueType::Text, Value::Str(text)) => Some(Stored::Text(text.to_owned().into())),
        (ValueType::Text, _) => Some(Stored::Text(arena.display(value).to_owned().into())),
        (ValueType::Point, _) => Some(Stored::Long(GeoPoint::from_value(value)?.validate()?.pack())),
        (ValueType::Ip, _) => value.as_str().and_then(parse_ip),
        (_, Value::Bool(flag)) => Some(value_type.stored(u8::from(flag).into())),
        (_, Value::Date(date)) => Some(value_type.stored(date.millis() as f64)),
        (ValueType::Long, Value::Long(number)) => Some(Stored::Long(number)),
        _ => value.as_f64().map(|number| value_type.stored(number)),
    };
    let wrong = || format!("Unsupported script value [{value}], expected a value of type [{}]", value_type.name());
    stored.ok_or_else(|| Error::illegal_argument(wrong()))
}

struct Row<'a, 's> {
    arena: &'a Arena,
    scan: &'s Scan<'s>,
    scope: &'s Scope,
    row: u32,
}

impl<'a> DocValues<'a> for Row<'a, '_> {
    fn values(&self, field: &str) -> Result<Option<List<'a>>> {
        let found = self.scan.column(field, self.scope)?;
        let Some((field, column)) = found.as_ref() else { return Ok(None) };
        super::check_aggregatable(field)?;
        let values = column.slots(self.row as usize).map(|slot| doc_value(self.arena, field, &column.get(slot)));
        Ok(Some(List::collect(self.arena, values)))
    }

    fn source(&self) -> Result<Value<'a>> {
        json::parse(self.arena, self.arena.str(self.scan.source(self.row, self.scope)?))
    }
}

impl Source {
    /// Runs once for each row, or if there is an `input`, once for each of its values as `_value`.
    pub(super) fn run_script(&self, script: &Script, input: Option<Read>, scan: &Scan, rows: &[u32]) -> Result<Read> {
        let input = input.map(|read| (read.owners.runs(rows.len()), read));
        let (mut values, mut arena) = (Values::with_capacity(rows.len()), Arena::new());
        for (position, &row) in rows.iter().enumerate() {
            scan.part.check()?;
            let (doc, start) = (Row { arena: &arena, scan, scope: &self.scope, row }, values.items.len());
            for at in input.as_ref().map_or(0..1, |(runs, _)| runs.of(position)) {
                let value = input.as_ref().map_or(Value::Null, |(_, read)| match read.value_type {
                    numeric if numeric.is_numeric() && self.value_type == ValueType::Double => {
                        Value::Double(read.double(at))
                    }
                    numeric if numeric.is_numeric() => Value::Long(read.double(at) as i64),
                    other => to_script(&arena, other, &read.get(at)),
                });
                let result =
                    script.run_with(&arena, Inputs { variables: &[value], doc: Some(&doc), ..Inputs::default() })?;
                let results = result.as_list().unwrap_or_else(|| List::collect(&arena, [result]));
                for result in results.iter().filter(|result| !result.is_null()) {
                    let stored = from_script(&arena, self.value_type, result)?;
                    values.extend(position, Some(stored).filter(|it| !matches!(it, Stored::Double(n) if n.is_nan())));
                }
            }
            values.items[start..].sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
            scan.limit.check_values(values.items.len())?;
            arena.reset();
        }
        Ok(Read::made(values, self.value_type))
    }
}
