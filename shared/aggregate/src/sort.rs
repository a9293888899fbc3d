//! The `sort` of `top_hits` and its kin, as keys that compare as bytes.

use serde_json::{Value, json};
use sluicer_document::{JavaFloat, Options};
use sluicer_error::{Error, Result};
use sluicer_mapping::FieldType::{Boolean, Byte, Float, HalfFloat, Integer, Short};
use sluicer_mapping::Stored;

use crate::compile::{PARSE_ERROR, Request};
use crate::key::{Direction, long_to_word, word_to_long};
use crate::scan::{Scan, Scope, Selection};
use crate::source::{Read, Source, ValueType};
use crate::store::Tops;

/// The field and the options of each clause, however it is abbreviated.
pub(crate) fn sort_clauses(sort: Option<Value>) -> Result<Vec<(String, Value)>> {
    let items = match sort {
        None => Vec::new(),
        Some(Value::Array(items)) => items,
        Some(item) => vec![item],
    };
    let mut clauses = Vec::new();
    for item in items {
        match item {
            Value::String(field) => clauses.push((field, json!({}))),
            item => clauses.extend(
                (Options::new(PARSE_ERROR, "sort", item)?.into_rest().into_iter())
                    .map(|(field, body)| (field, if body.is_string() { json!({"order": body}) } else { body })),
            ),
        }
    }
    Ok(clauses)
}

pub(crate) fn parse_direction(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "asc" => Ok(false),
        "desc" => Ok(true),
        _ => Err(Error::invalid(PARSE_ERROR, format!("Unknown order direction [{text}]"))),
    }
}

pub(crate) fn is_descending(options: &mut Options) -> Result<Option<bool>> {
    options.string("order")?.map(|text| parse_direction(&text)).transpose()
}

/// Which of a row's values it sorts by.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Min,
    Max,
    Sum,
    Avg,
    Median,
}

pub(crate) enum By {
    /// Every document scores 1.
    Score,
    Address,
    Values(Box<Source>),
}

pub(crate) struct Clause {
    pub by: By,
    pub direction: Direction,
    mode: Mode,
}

impl Clause {
    fn parse(field: String, request: &mut Request) -> Result<Self> {
        request.options.refuse(&["nested", "nested_path", "nested_filter", "numeric_type"])?;
        let descending = is_descending(&mut request.options)?.unwrap_or(field == "_score");
        let missing = request.options.take("missing");
        let missing_first = missing.as_ref().is_some_and(|missing| missing == "_first");
        let mode = match request.options.string("mode")?.as_deref() {
            None if descending => Mode::Max,
            None | Some("min") => Mode::Min,
            Some("max") => Mode::Max,
            Some("sum") => Mode::Sum,
            Some("avg") => Mode::Avg,
            Some("median") => Mode::Median,
            Some(other) => return Err(request.invalid(format_args!("Unknown sort mode [{other}]"))),
        };
        let by = match field.as_str() {
            "_score" => By::Score,
            "_doc" => By::Address,
            "_geo_distance" => return Err(Error::unsupported("sorting by [_geo_distance] in an aggregation")),
            _ => By::Values(Box::new(Source::for_sort(
                field,
                missing.filter(|it| it != "_first" && it != "_last"),
                request,
            )?)),
        };
        if matches!(&by, By::Values(source) if !source.value_type.is_numeric() && !matches!(mode, Mode::Min | Mode::Max))
        {
            return Err(request.invalid("only the sort modes [min] and [max] work on fields that are not numeric"));
        }
        Ok(Self { by, direction: Direction { descending, missing_last: !missing_first }, mode })
    }

    #[inline]
    fn pick<'r>(&self, read: &'r Read, range: std::ops::Range<usize>) -> Option<Stored<'r>> {
        let (first, last) = (range.clone().next()?, range.end - 1);
        let middle = [first + (range.len() - 1) / 2, first + range.len() / 2];
        let (range, divisor) = match self.mode {
            Mode::Min => return Some(read.get(first)),
            Mode::Max => return Some(read.get(last)),
            Mode::Sum => (range, 1),
            Mode::Avg => (range.clone(), range.len()),
            Mode::Median => (middle[0]..middle[1] + 1, middle[1] + 1 - middle[0]),
        };
        let number = range.map(|at| read.double(at)).sum::<f64>() / divisor as f64;
        let value_type = read.value_type;
        Some(value_type.stored(if value_type == ValueType::Double { number } else { (number + 0.5).floor() }))
    }
}

pub(crate) struct Sort {
    pub clauses: Vec<Clause>,
    /// Among rows that sort alike, whether the last written comes first.
    pub newest_first: bool,
}

/// One key for each of some rows: its sort values and then its address.
pub(crate) struct SortKeys {
    /// Of the rows in their chunk.
    positions: Vec<usize>,
    bytes: Vec<u8>,
    bounds: Vec<usize>,
}

impl SortKeys {
    pub fn get(&self, at: usize) -> &[u8] {
        &self.bytes[self.bounds[at]..self.bounds[at + 1]]
    }
}

impl Sort {
    pub fn parse(sort: Option<Value>, request: &mut Request) -> Result<Self> {
        let clauses = sort_clauses(sort)?.into_iter();
        let clauses = clauses.map(|(field, body)| request.within(body, |clause| Clause::parse(field, clause)));
        Ok(Self { clauses: clauses.collect::<Result<_>>()?, newest_first: false })
    }

    /// Offers rows to their groups. Most lose by their first sort value alone, and get no key. `payload` takes a row.
    pub fn offer<P: AsRef<[u8]>>(
        &self,
        tops: &mut Tops,
        (scan, Selection { rows, groups }, scope): (&Scan, Selection, &Scope),
        mut payload: impl FnMut(u32) -> Result<P>,
    ) -> Result<()> {
        let keys = self.keys(scan, rows, scope, |position, head| tops.may_admit(groups[position], head))?;
        let groups: Vec<_> = keys.positions.iter().map(|&position| groups[position]).collect();
        tops.add(&groups, |at| keys.get(at), |at| payload(rows[keys.positions[at]]))
    }

    /// `is_wanted` is given each row's position, and the [least head](Direction::least_head) that its key can have.
    pub fn keys(
        &self,
        scan: &Scan,
        rows: &[u32],
        scope: &Scope,
        is_wanted: impl Fn(usize, u64) -> bool,
    ) -> Result<SortKeys> {
        let documents = scope.as_ref().map(|path| scan.ancestors(path, &None)).transpose()?;
        let read = |clause: &Clause| match &clause.by {
            By::Values(source) => source.read(scan, rows).map(|read| Some((read.owners.runs(rows.len()), read))),
            By::Score | By::Address => Ok(None),
        };
        let reads = self.clauses.iter().map(read).collect::<Result<Vec<_>>>()?;
        let heads: Vec<_> = match self.clauses.iter().zip(&reads).next() {
            Some((clause, Some((runs, read)))) => (0..rows.len())
                .map(|position| clause.direction.least_head(clause.pick(read, runs.of(position)).as_ref()))
                .collect(),
            _ => vec![0; rows.len()],
        };
        // Without a branch, so that the cache misses in `is_wanted` overlap.
        let (mut positions, mut count) = (vec![0; rows.len()], 0);
        for (position, head) in heads.into_iter().enumerate() {
            positions[count] = position;
            count += usize::from(is_wanted(position, head));
        }
        positions.truncate(count);
        let mut keys = SortKeys { positions, bytes: Vec::new(), bounds: vec![0] };
        let ties = Direction { descending: self.newest_first, missing_last: false };
        for &position in &keys.positions {
            let row = rows[position];
            let document = documents.as_ref().map_or(row, |documents| documents[row as usize]);
            let address = Stored::Long(word_to_long(scan.part.address(document)?));
            for (clause, read) in self.clauses.iter().zip(&reads) {
                let value = match (read, &clause.by) {
                    (Some((runs, read)), _) => clause.pick(read, runs.of(position)),
                    (None, By::Address) => Some(address.clone()),
                    (None, _) => Some(Stored::Double(1.0)),
                };
                clause.direction.write(value.as_ref(), &mut keys.bytes);
            }
            ties.write(Some(&address), &mut keys.bytes);
            keys.bounds.push(keys.bytes.len());
        }
        Ok(keys)
    }
}

impl Clause {
    /// As the `sort` of a hit shows it. A missing number shows as the extreme that it sorts as.
    pub fn show(&self, value: Option<&Stored>) -> Value {
        let is_greatest = self.direction.missing_last != self.direction.descending;
        match (&self.by, value) {
            (By::Values(source), Some(&Stored::Double(number))) if source.is_one_of(&[Float, HalfFloat]) => {
                JavaFloat(number as f32).to_string().parse().unwrap_or(number).into()
            }
            (By::Values(source), Some(value)) => source.key(value),
            (By::Values(source), None) => match source.value_type {
                _ if source.is_one_of(&[Integer, Short, Byte, Boolean]) => {
                    json!(if is_greatest { i32::MAX } else { i32::MIN })
                }
                ValueType::Double => json!(if is_greatest { "Infinity" } else { "-Infinity" }),
                numeric if numeric.is_numeric() => json!(if is_greatest { i64::MAX } else { i64::MIN }),
                _ => Value::Null,
            },
            (By::Address, Some(Stored::Long(address))) => json!(long_to_word(*address)),
            _ => json!(1.0),
        }
    }
}
