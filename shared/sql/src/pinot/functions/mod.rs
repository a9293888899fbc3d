//! Pinot's scalar functions. `pinot/tests/functions.txt` describes each, with examples that run as tests.

mod arrays;
mod bytes;
mod json;
mod logic;
mod numbers;
mod summaries;
mod text;
mod time;

use datafusion::arrow::datatypes::DataType;

pub(crate) use self::logic::element_test;
pub(super) use self::summaries::SUMMARIES;
pub(super) use self::text::regex;
pub(super) use self::time::unit;
use super::spec::{COMMON, DOUBLE, INT, Spec};
use super::value::Value;

pub(super) const GROUPS: &[&[Spec]] =
    &[time::SPECS, json::SPECS, text::SPECS, numbers::SPECS, arrays::SPECS, logic::SPECS, bytes::SPECS];

/// The functions that only other functions and the aggregates call.
pub(super) const INNER: &[Spec] = &[
    Spec::by_row("$convert(value)", COMMON, |row| Ok(row.value(0))),
    // What `MIN` and `MAX` give: text stays, and all else is a double.
    Spec::native(
        "$measure(value)",
        |shape| Ok(if shape.types[0].is_string() { DataType::Utf8 } else { DataType::Float64 }),
        |mut call| Ok(call.take(0, &call.output.clone())),
    ),
    Spec::native("$percentile|$mode(array, parameter)", DOUBLE, summaries::summarise),
    // Which of the later arguments is the first to equal the first.
    Spec::by_row("$position(value, ...)", INT, |row| {
        for at in (1..row.args.len()).filter(|at| row.has(0) && row.has(*at)) {
            if row.args[0].compare(&row.args[at])?.is_eq() {
                return Ok(Value::Long(at as i64));
            }
        }
        Ok(Value::Null)
    })
    .seeing_nulls(),
];
