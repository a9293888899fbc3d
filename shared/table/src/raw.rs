//! Reading JSON one level at a time, as slices of its text. Nothing is built for the values that no one asks for.

use serde_json::value::RawValue;
use sluicer_document::{Arena, json};
use sluicer_error::{Error, Result};

const LONGEST_SHOWN: usize = 200;

/// Checks that `object` is one JSON object, and visits its members.
pub fn members<'a>(arena: &'a Arena, object: &'a str, visit: impl FnMut(&'a str, &'a str)) -> Result<()> {
    json::visit_members(arena, object, visit).map_err(not_json)
}

pub fn elements(array: &str) -> Result<Vec<&str>> {
    Ok(serde_json::from_str::<Vec<&RawValue>>(array).map_err(not_json)?.into_iter().map(RawValue::get).collect())
}

fn not_json(error: impl ToString) -> Error {
    Error::invalid("x_content_parse_exception", format!("the row is not a JSON object: {}", shown(&error.to_string())))
}

pub fn is_nested(value: &str) -> bool {
    value.starts_with(['{', '['])
}

/// The content of a string. Any other value is its own text.
#[inline]
pub fn unquote<'a>(arena: &'a Arena, value: &'a str) -> &'a str {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if inner.contains('\\') => json::parse(arena, value).ok().and_then(|v| v.as_str()).unwrap_or(inner),
        Some(inner) => inner,
        None => value,
    }
}

pub fn quote<'a>(arena: &'a Arena, text: &str) -> &'a str {
    arena.display(serde_json::Value::from(text))
}

/// Valid JSON without the space between its tokens.
pub fn compact<'a>(arena: &'a Arena, value: &str) -> &'a str {
    let (mut compacted, mut start) = (arena.string(value.len()), 0);
    let (mut in_string, mut is_escaped) = (false, false);
    for (at, byte) in value.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            ..=b' ' if !in_string => {
                compacted.push_str(&value[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    compacted.push_str(&value[start..]);
    compacted.into_bump_str()
}

/// A value, short enough for a message.
pub fn shown(value: &str) -> String {
    let kept = &value[..value.floor_char_boundary(LONGEST_SHOWN)];
    if kept.len() < value.len() { format!("{kept}...") } else { kept.into() }
}
