//! The JSON writer.

use std::io::Write;

use sluicer_error::{Error, Kind, Result};

use super::end_of_plain;
use crate::java::is_written_plainly;
use crate::value::descend;
use crate::{JavaDouble, MAX_DEPTH, Value};

/// Aliases let a small value stand for a huge text, so the writer has its own limit.
const MAX_BYTES: usize = 100 * 1024 * 1024;

/// Appends `value` as compact JSON. After an error, `out` is as it was.
pub fn write(out: &mut Vec<u8>, value: Value<'_>) -> Result<()> {
    let start = out.len();
    write_within(out, value, MAX_DEPTH, start + MAX_BYTES).inspect_err(|_| out.truncate(start))
}

pub fn to_string(value: Value<'_>) -> Result<String> {
    let mut out = Vec::new();
    write(&mut out, value)?;
    String::from_utf8(out).map_err(Error::internal)
}

/// An owned copy, for replies and definitions. An integer beyond 64 bits becomes the nearest double.
pub fn to_serde(value: Value<'_>) -> Result<serde_json::Value> {
    serde_json::from_str(&to_string(value)?).map_err(|error| {
        let too_deep = "JSON nests deeper than the limit of 127 levels";
        Error::illegal_argument(error.to_string().replace("recursion limit exceeded", too_deep))
    })
}

/// Appends `text` as a JSON string, with its quotes.
#[inline]
pub fn write_str(out: &mut Vec<u8>, text: &str) {
    let mut rest = text.as_bytes();
    out.reserve(rest.len() + 2);
    out.push(b'"');
    loop {
        let (plain, tail) = rest.split_at(end_of_plain(rest, 0));
        out.extend_from_slice(plain);
        let Some((&special, tail)) = tail.split_first() else { break };
        match special {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', special]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            control => out.extend_from_slice(format!("\\u{control:04X}").as_bytes()),
        }
        rest = tail;
    }
    out.push(b'"');
}

fn write_within(out: &mut Vec<u8>, value: Value<'_>, depth: usize, limit: usize) -> Result<()> {
    if out.len() > limit {
        let reason = format!("the document is larger than the limit of {MAX_BYTES} bytes");
        return Err(Error::new(Kind::TooLarge, "illegal_argument_exception", reason));
    }
    match value {
        Value::Str(text) => write_str(out, text),
        Value::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Value::Long(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Value::Date(date) => write_str(out, &date.to_json_text()),
        Value::Char(_) => write_str(out, &value.to_string()),
        Value::Float(number) if !number.is_finite() => write_str(out, &value.to_string()),
        Value::Double(number) => write_double(out, number),
        Value::Host(_) => return Err(Error::illegal_argument("a script's own object cannot be written as JSON")),
        Value::List(list) => {
            let depth = descend(depth)?;
            out.push(b'[');
            for (index, item) in list.iter().enumerate() {
                separate(out, index);
                write_within(out, item, depth, limit)?;
            }
            out.push(b']');
        }
        Value::Map(map) if let Some(written) = map.written().filter(|written| written.nests_within(depth)) => {
            out.extend_from_slice(written.text.as_bytes());
        }
        Value::Map(map) => {
            let depth = descend(depth)?;
            out.push(b'{');
            for (index, (key, item)) in map.iter().enumerate() {
                separate(out, index);
                match key {
                    Value::Str(text) => write_str(out, text),
                    other => write_str(out, &other.to_string()),
                }
                out.push(b':');
                match item {
                    Value::Str(text) if out.len() <= limit => write_str(out, text),
                    other => write_within(out, other, depth, limit)?,
                }
            }
            out.push(b'}');
        }
        _ => write!(out, "{value}").map_err(Error::internal)?,
    }
    Ok(())
}

/// Appends `number` as Java prints it. JSON has no NaN or infinity, and Elasticsearch quotes them.
pub fn write_double(out: &mut Vec<u8>, number: f64) {
    match number {
        _ if is_written_plainly(number) => write_plain_double(out, number),
        _ if number.is_finite() => out.extend_from_slice(JavaDouble(number).to_string().as_bytes()),
        _ => write_str(out, &JavaDouble(number).to_string()),
    }
}

/// Ryu is slowest on numbers with few decimals, which are the most common. Below 10^7, six decimals make at most 13
/// digits, and no two such numbers have the same double. So if they give `number` back, they are its shortest form.
fn write_plain_double(out: &mut Vec<u8>, number: f64) {
    const MILLION: i64 = 1_000_000;
    let millionths = (number.abs() * MILLION as f64 + 0.5) as i64;
    if millionths as f64 / MILLION as f64 != number.abs() {
        return out.extend_from_slice(ryu::Buffer::new().format_finite(number).as_bytes());
    }
    if number.is_sign_negative() {
        out.push(b'-');
    }
    out.extend_from_slice(itoa::Buffer::new().format(millionths / MILLION).as_bytes());
    out.push(b'.');
    let mut left = millionths % MILLION;
    loop {
        out.push(b'0' + (left * 10 / MILLION) as u8);
        left = left * 10 % MILLION;
        if left == 0 {
            return;
        }
    }
}

#[inline]
fn separate(out: &mut Vec<u8>, index: usize) {
    if index > 0 {
        out.push(b',');
    }
}
