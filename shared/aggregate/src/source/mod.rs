//! Where an aggregation's values come from: a `field`, a `script`, or both, with `missing` and `format`.
//!
//! A source has one [`ValueType`] for the whole request. Where an index maps the field more narrowly, its values are
//! converted as they are read.

mod parse;
mod script;
mod terms;
mod value_type;
mod values;

use std::sync::Arc;

pub(crate) use parse::Accept;
pub use script::doc_value;
pub(crate) use script::to_script;
use serde_json::Value;
use sluicer_datetime::{DateFormat, ParseDefaults, Zone, ZonedDateTime};
use sluicer_error::{Error, Result};
use sluicer_mapping::{Field, FieldType, GeoPoint, Stored, Values as Columnar, address_bits, format_ip, to_unsigned};
use sluicer_painless::Script;
pub(crate) use terms::{DictionaryMemo, REFUSED, Terms, Vocabulary};
pub(crate) use value_type::ValueType;
pub(crate) use values::{Read, Values};

use crate::Lexicon;
use crate::format::Format;
use crate::key::word_to_long;
use crate::level::Deduced;
use crate::outcome::Members;
use crate::scan::{Scan, Scope};

pub(crate) struct Source {
    field: Option<String>,
    /// The field in each index that maps it.
    mapped: Vec<Arc<Field>>,
    scope: Scope,
    script: Option<Script>,
    missing: Option<Stored<'static>>,
    pub value_type: ValueType,
    pub format: Format,
    /// How the request writes dates.
    date_format: Option<DateFormat>,
    pub zone: Zone,
    lexicon: Option<Arc<Lexicon>>,
    now: i64,
}

fn parse_ip(text: &str) -> Option<Stored<'static>> {
    text.parse().ok().map(|address| Stored::Ip(address_bits(address)))
}

pub(crate) fn check_aggregatable(field: &Field) -> Result<()> {
    let (name, field_type) = (&field.name, field.field_type.name());
    match field_type {
        // Elasticsearch would aggregate the words of the text, and a column holds it whole.
        _ if field.is_aggregatable() && field.field_type.is_text() => {
            Err(Error::unsupported(format_args!("[fielddata] on the text field [{name}]. Use a keyword field")))
        }
        _ if field.is_aggregatable() && field_type != "geo_shape" => Ok(()),
        "text" => Err(Error::illegal_argument(format!(
            "Fielddata is disabled on [{name}]. Text fields are not optimised for operations that require per-document \
             field data like aggregations and sorting, so these operations are disabled by default. Please use a \
             keyword field instead."
        ))),
        _ => Err(Error::illegal_argument(format!("Can't load fielddata on [{name}] of type [{field_type}]"))),
    }
}

impl Source {
    pub fn read(&self, scan: &Scan, rows: &[u32]) -> Result<Read> {
        let column = self.field.as_ref().map(|field| self.read_field(field, scan, rows)).transpose()?;
        let read = match (&self.script, column) {
            (Some(script), input) => self.run_script(script, input, scan, rows)?,
            (None, Some(read)) if read.value_type == self.value_type => read,
            (None, Some(read)) => {
                let (from, to) = (read.value_type, self.value_type);
                Read::made(read.map(|value| to.stored(from.double(&value))), to)
            }
            (None, None) => Read::made(Values::with_capacity(0), self.value_type),
        };
        Ok(match &self.missing {
            Some(missing) => read.or(missing, rows.len()),
            None => read,
        })
    }

    fn read_field(&self, field: &str, scan: &Scan, rows: &[u32]) -> Result<Read> {
        let column = scan.column(field, &self.scope)?;
        let value_type = column.as_ref().as_ref().map_or(self.value_type, |(field, _)| ValueType::of(field));
        if self.script.is_none() && value_type.widen(self.value_type).is_none() {
            return Err(Error::unavailable(format!("the type of field [{field}] has just changed; retry")));
        }
        Read::new(column, rows, value_type, scan.limit)
    }

    pub fn doubles(&self, scan: &Scan, rows: &[u32]) -> Result<Values<f64>> {
        self.numbers(scan, rows, |long| long as f64, |double| double)
    }

    /// Without their fractions.
    pub fn longs(&self, scan: &Scan, rows: &[u32]) -> Result<Values<i64>> {
        self.numbers(scan, rows, |long| long, |double| double as i64)
    }

    fn numbers<T>(
        &self,
        scan: &Scan,
        rows: &[u32],
        of_long: impl Fn(i64) -> T,
        of_double: impl Fn(f64) -> T,
    ) -> Result<Values<T>> {
        let read = self.read(scan, rows)?;
        let items = match read.plain_column().map(|column| column.values()) {
            Some(Columnar::Double(numbers)) => read.gather_from(numbers, of_double),
            Some(Columnar::Long(numbers)) if self.value_type != ValueType::Unsigned => {
                read.gather_from(numbers, of_long)
            }
            _ => return Ok(read.map(|value| of_double(self.value_type.double(&value)))),
        };
        Ok(Values { items, owners: read.owners })
    }

    pub fn points(&self, scan: &Scan, rows: &[u32]) -> Result<Values<GeoPoint>> {
        Ok(self
            .read(scan, rows)?
            .map(|value| GeoPoint::unpack(if let Stored::Long(packed) = value { packed } else { 0 })))
    }

    pub fn has_script(&self) -> bool {
        self.script.is_some()
    }

    /// The type of a transform's field that holds these values, if they come straight from a mapped field.
    pub fn deduced(&self) -> Option<Deduced> {
        let name = self.mapped.first().filter(|_| self.script.is_none())?.field_type.name();
        let all_agree = self.mapped.iter().all(|field| field.field_type.name() == name);
        Some(Deduced::Type(match name {
            "scaled_float" if all_agree => "float",
            "integer" | "short" | "byte" | "float" | "half_float" | "date_nanos" | "version" if all_agree => name,
            _ => self.value_type.name(),
        }))
    }

    /// Whether the values come straight from fields of these types.
    pub fn is_one_of(&self, types: &[FieldType]) -> bool {
        let is_plain = self.script.is_none() && !self.mapped.is_empty();
        is_plain && self.mapped.iter().all(|field| types.contains(&field.field_type))
    }

    /// Reads a value that a request gives, such as `missing`.
    pub fn parse(&self, json: &Value) -> Result<Stored<'static>> {
        let text = json.as_str().map_or_else(|| json.to_string(), String::from);
        let integer = || text.parse().ok().map(Stored::Long);
        let stored = match self.value_type {
            ValueType::Point => Some(Stored::Long(GeoPoint::from_json(json)?.validate()?.pack())),
            _ if json.is_array() || json.is_object() => None,
            ValueType::Text => Some(Stored::Text(text.clone().into())),
            ValueType::Ip => parse_ip(&text),
            ValueType::Range(_) => None,
            ValueType::Unsigned => text.parse().ok().map(|number| Stored::Long(word_to_long(number))),
            ValueType::Long if integer().is_some() => integer(),
            numeric => Some(numeric.stored(self.parse_number(json)?)),
        };
        let wrong = || Error::illegal_argument(format!("[{text}] is not a value of type [{}]", self.value_type.name()));
        stored.ok_or_else(wrong)
    }

    /// Reads a bound. For dates, a number is milliseconds and a string may have date math.
    pub fn parse_number(&self, json: &Value) -> Result<f64> {
        let is_boolean = self.value_type == ValueType::Boolean;
        let number = match (json, &self.date_format) {
            (Value::String(text), Some(format)) => {
                let defaults = ParseDefaults { zone: self.zone, now: self.now, ..ParseDefaults::UTC };
                Some(format.parse_math(text, &defaults)?.millis() as f64)
            }
            (Value::String(text), _) if is_boolean => text.parse::<bool>().ok().map(f64::from),
            (Value::Bool(flag), _) if is_boolean => Some(f64::from(*flag)),
            (Value::String(text), _) => text.parse().ok().filter(|number: &f64| !number.is_nan()),
            _ => json.as_f64(),
        };
        number.ok_or_else(|| {
            Error::illegal_argument(format!("{json} is not a value of type [{}]", self.value_type.name()))
        })
    }

    /// A bound as the field would store it, so that a `float` of 1.1 lies in a range from 1.1.
    pub fn as_stored(&self, bound: f64) -> f64 {
        match self.deduced() {
            Some(Deduced::Type("half_float")) => half::f16::from_f32(bound as f32).into(),
            Some(Deduced::Type("float")) if self.mapped[0].field_type.name() == "float" => (bound as f32).into(),
            _ => bound,
        }
    }

    /// A bucket's `key`: numbers, dates and booleans are numbers.
    pub fn key(&self, value: &Stored) -> Value {
        match value {
            Stored::Long(number) if self.value_type == ValueType::Unsigned => to_unsigned(*number).into(),
            Stored::Long(number) => (*number).into(),
            Stored::Double(number) => (*number).into(),
            Stored::Text(text) => text.as_ref().into(),
            Stored::Ip(address) => format_ip(*address).into(),
            Stored::Range(..) => Value::Null,
        }
    }

    pub fn text(&self, value: &Stored) -> String {
        match (value, &self.format) {
            (Stored::Text(text), _) => text.to_string(),
            (Stored::Ip(address), _) => format_ip(*address),
            (Stored::Long(nanos), Format::Date(format, zone)) if self.value_type == ValueType::DateNanos => {
                format.format(&ZonedDateTime::from_nanos(*nanos, *zone))
            }
            (Stored::Long(_), format) if !format.adds_text() => self.key(value).to_string(),
            (_, format) => format.text(self.value_type.double(value)),
        }
    }

    /// A value in its format.
    pub fn display(&self, value: &Stored) -> Value {
        match &self.format {
            Format::Boolean => (self.value_type.double(value) != 0.0).into(),
            format if format.adds_text() => self.text(value).into(),
            _ => self.key(value),
        }
    }

    /// A bucket's name, and its `key` and `key_as_string`.
    pub fn describe(&self, value: &Stored) -> (String, Members) {
        let name = self.text(value);
        let text = self.format.adds_text().then(|| ("key_as_string", name.as_str().into()));
        (name, text.into_iter().chain([("key", self.key(value))]).collect())
    }
}
