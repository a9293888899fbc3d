//! JSON. A document is an object or an array as it arrived, or a string with JSON in it.

use datafusion::arrow::datatypes::DataType::Utf8;
use serde_json::value::RawValue;
use sluicer_error::Result;

use crate::pinot::json::{Path, Test};
use crate::pinot::spec::{BOOLEAN, DOUBLE, LONG, Returns, Row, Spec, TEXT};
use crate::pinot::types::{self, list};
use crate::pinot::value::Value;

const ANY: Returns = |shape| Ok(shape.any_or(Utf8));
const ARRAY: Returns = |shape| Ok(shape.any_or(list(Utf8)));

pub(super) const SPECS: &[Spec] = &[
    Spec::by_row("jsonFormat/toJsonMapStr(value)", TEXT, |row| Ok(row.args[0].to_json().into())),
    Spec::by_row("jsonPath(json, path)", ANY, read),
    Spec::by_row("jsonPathString(json, path, [default])", TEXT, |row| {
        let found = if row.args.len() > 2 { try_read(row)? } else { read(row)? };
        Ok(match found {
            Value::Null => row.value(2),
            Value::List(_) => found.to_json().into(),
            single => single,
        })
    })
    .seeing_nulls(),
    Spec::by_row("jsonPathLong(json, path, [default])", LONG, |row| {
        Ok(try_read(row)?.long().map_or_else(|_| default(row, i64::MIN.into()), Value::Long))
    })
    .seeing_nulls(),
    Spec::by_row("jsonPathDouble(json, path, [default])", DOUBLE, |row| {
        Ok(try_read(row)?.double().map_or_else(|_| default(row, f64::NAN.into()), Value::Double))
    })
    .seeing_nulls(),
    Spec::by_row("jsonPathArray(json, path)", ARRAY, |row| match read(row)? {
        Value::Null => Ok(Value::Null),
        found => found.into_items().map(Value::List),
    }),
    Spec::by_row("jsonPathArrayDefaultEmpty(json, path)", ARRAY, |row| match try_read(row)? {
        Value::Null => Ok(Value::List(Vec::new())),
        found => found.into_items().map(Value::List),
    })
    .seeing_nulls(),
    Spec::by_row("jsonPathExists(json, path)", BOOLEAN, |row| Ok((!try_read(row)?.is_null()).into())),
    Spec::by_row("jsonStringToMap(json)", ANY, |row| parsed(row, '{', "a JSON object")),
    Spec::by_row("jsonStringToArray(json)", ARRAY, |row| parsed(row, '[', "a JSON array")),
    Spec::by_row("jsonStringToListOrMap(json)", ANY, |row| {
        parsed(row, '[', "").or_else(|_| parsed(row, '{', "a JSON array or object"))
    }),
    Spec::by_row("jsonExtractScalar(json, path, type, [default])", |shape| shape.named_type(2), extract).seeing_nulls(),
    Spec::by_row("jsonMatch(json, filter)", BOOLEAN, |row| {
        let test = row.compile(1, Test::parse)?;
        document(row).map_or(Ok(false), |document| test.holds(document)).map(Value::Boolean)
    }),
];

/// A number or a boolean has nothing in it, and neither has null.
#[inline]
fn document(row: Row<'_>) -> Result<&str> {
    match &row.args[0] {
        Value::Json(text) => Ok(text),
        Value::Text(text) => serde_json::from_str(text).map(RawValue::get).map_err(|_| row.args[0].is_not("JSON")),
        Value::List(_) | Value::Bytes(_) => Err(row.args[0].is_not("JSON; give it to jsonFormat or fromUtf8 first")),
        _ => Ok("null"),
    }
}

fn read(row: Row<'_>) -> Result<Value<'_>> {
    let path = row.compile(1, Path::parse)?;
    if row.has(0) { path.read(document(row)?) } else { Ok(Value::Null) }
}

/// Text that is not JSON has nothing at any path.
fn try_read(row: Row<'_>) -> Result<Value<'_>> {
    match document(row) {
        Ok(document) if row.has(0) => row.compile(1, Path::parse)?.read(document),
        _ => Ok(Value::Null),
    }
}

/// Without one given, a null document gives null and any other gives Pinot's mark for no number.
fn default<'a>(row: Row<'a>, mark: Value<'a>) -> Value<'a> {
    if row.args.len() == 2 && row.has(0) { mark } else { row.value(2) }
}

fn parsed<'a>(row: Row<'a>, opening: char, wanted: &str) -> Result<Value<'a>> {
    let text = document(row).ok().filter(|text| text.starts_with(opening));
    text.map(Value::Json).ok_or_else(|| row.args[0].is_not(wanted))
}

fn extract(row: Row<'_>) -> Result<Value<'_>> {
    let is_array = row.compile(2, types::named)?.is_nested();
    match try_read(row)? {
        Value::Null if is_array => Ok(Value::List(Vec::new())),
        Value::Null if row.has(0) && row.args.len() == 3 => {
            Err(row.args[0].is_not(&format!("JSON with a value at [{}]; give a default", row.args[1])))
        }
        Value::Null => Ok(row.value(3)),
        found @ Value::List(_) if !is_array => Ok(found.to_json().into()),
        found => Ok(found),
    }
}
