//! One value of any type, and Pinot's conversions between types.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use datafusion::arrow::datatypes::DataType;
use sluicer_datetime::{DateFormat, ParseDefaults, Zone, ZonedDateTime};
use sluicer_document::json::{write_double, write_str};
use sluicer_document::{JavaDouble, JavaFloat, parse_java_decimal};
use sluicer_error::{Error, Result};
use sluicer_pattern::abbreviate;

use super::json::raw;
use super::types::ANY;
use crate::error::bad_value;

/// The most that a function may make of one row.
pub(super) const MAX_BYTES: usize = 16 << 20;
const MAX_ITEMS: usize = 1 << 20;
/// A longer number may have more digits than a double.
const SHORT_NUMBER: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Value<'a> {
    #[default]
    Null,
    Boolean(bool),
    Long(i64),
    Float(f32),
    Double(f64),
    /// In milliseconds.
    Timestamp(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    List(Vec<Value<'a>>),
    /// The valid text of an object, an array or a number with many digits.
    Json(&'a str),
}

impl<'a> Value<'a> {
    /// `text` is valid JSON without surrounding space.
    #[inline]
    pub fn from_json(text: &'a str) -> Self {
        match text.as_bytes().first() {
            None | Some(b'n') => Self::Null,
            Some(b't') => Self::Boolean(true),
            Some(b'f') => Self::Boolean(false),
            Some(b'"') => Self::Text(raw::unquote(text)),
            Some(b'{' | b'[') => Self::Json(text),
            _ => match text.parse() {
                Ok(whole) => Self::Long(whole),
                Err(_) if text.len() > SHORT_NUMBER => Self::Json(text),
                Err(_) => text.parse().map_or(Self::Json(text), Self::Double),
            },
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The same value, without a copy of its text.
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::List(items) => Value::List(items.iter().map(Self::borrowed).collect()),
            other => other.clone(),
        }
    }

    pub fn is_not(&self, wanted: &str) -> Error {
        bad_value(format!("[{self}] is not {wanted}"))
    }

    /// The value, if it is a whole number or the text of one.
    #[inline]
    pub fn whole(&self) -> Option<i64> {
        match self {
            Self::Long(number) | Self::Timestamp(number) => Some(*number),
            Self::Boolean(flag) => Some((*flag).into()),
            Self::Text(text) => text.trim().parse().ok(),
            Self::Json(text) => text.parse().ok(),
            _ => None,
        }
    }

    /// The value, if it is a number or the text of one.
    pub fn number(&self) -> Option<Value<'static>> {
        self.whole().map(Value::Long).or_else(|| self.double().ok().map(Value::Double))
    }

    /// A fraction is cut off.
    #[inline]
    pub fn long(&self) -> Result<i64> {
        self.whole().map(Ok).unwrap_or_else(|| {
            let number = self.double()?;
            if number.abs() < i64::MAX as f64 { Ok(number as i64) } else { Err(self.is_not("a LONG")) }
        })
    }

    #[inline]
    pub fn double(&self) -> Result<f64> {
        let number = match self {
            Self::Double(number) => Some(*number),
            Self::Float(number) => Some((*number).into()),
            Self::Text(text) => parse_java_decimal(text),
            Self::Json(text) => text.parse().ok(),
            other => other.whole().map(|whole| whole as f64),
        };
        number.ok_or_else(|| self.is_not("a number"))
    }

    pub fn boolean(&self) -> Result<bool> {
        match self {
            Self::Text(text) if text.trim().eq_ignore_ascii_case("true") => Ok(true),
            Self::Text(text) if text.trim().eq_ignore_ascii_case("false") => Ok(false),
            other => other.double().map(|number| number != 0.0).map_err(|_| self.is_not("a BOOLEAN")),
        }
    }

    /// Milliseconds since 1970, from a number or from text such as `2020-01-02 03:04:05`.
    pub fn timestamp(&self) -> Result<i64> {
        let Self::Text(text) = self else { return self.long() };
        let parse = || DateFormat::default_mapping().try_parse(&text.trim().replacen(' ', "T", 1), &ParseDefaults::UTC);
        self.whole().or_else(|| Some(parse()?.millis())).ok_or_else(|| self.is_not("a TIMESTAMP"))
    }

    pub fn into_text(self) -> Result<Cow<'a, str>> {
        Ok(match self {
            Self::Text(text) => text,
            Self::Json(text) => raw::compact(text),
            Self::Boolean(flag) => flag.to_string().into(),
            Self::Long(number) => number.to_string().into(),
            Self::Float(number) => JavaFloat(number).to_string().into(),
            Self::Double(number) => JavaDouble(number).to_string().into(),
            Self::Timestamp(millis) => date(millis, Zone::UTC)?.to_sql_text().into(),
            Self::Bytes(bytes) => hex(&bytes).into(),
            Self::Null | Self::List(_) => return Err(self.is_not("a single value")),
        })
    }

    /// Text stands for bytes in hexadecimal.
    pub fn into_bytes(self) -> Result<Cow<'a, [u8]>> {
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8);
        let bytes = match self {
            Self::Bytes(bytes) => return Ok(bytes),
            Self::Text(ref text) => text.as_bytes().chunks(2).map(byte).collect::<Option<Vec<_>>>(),
            _ => None,
        };
        bytes.map(Cow::Owned).ok_or_else(|| self.is_not("BYTES in hexadecimal; toUtf8 gives the bytes of text"))
    }

    /// A single value is an array of one.
    pub fn into_items(self) -> Result<Vec<Self>> {
        match self {
            Self::List(items) => Ok(items),
            Self::Json(text) if text.starts_with('[') => {
                items(raw::children(text).map(|(_, item)| Self::from_json(item)))
            }
            single => Ok(vec![single]),
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self, Self::List(_)) || matches!(self, Self::Json(text) if text.starts_with('['))
    }

    /// As [`Self::into_type`]. Most values have the type already, and then they are not even moved.
    #[inline]
    pub fn convert_to(&mut self, wanted: &DataType) -> Result<()> {
        match (&*self, wanted) {
            (Self::Long(_), DataType::Int64)
            | (Self::Double(_), DataType::Float64)
            | (Self::Text(_), DataType::Utf8)
            | (_, &ANY) => {}
            _ => *self = std::mem::take(self).into_type(wanted)?,
        }
        Ok(())
    }

    /// The value as a column of that type holds it.
    pub fn into_type(self, wanted: &DataType) -> Result<Self> {
        Ok(match wanted {
            _ if self.is_null() || *wanted == ANY => self,
            DataType::Boolean => Self::Boolean(self.boolean()?),
            DataType::Int32 => Self::Long(i32::try_from(self.long()?).map_err(|_| self.is_not("an INT"))?.into()),
            DataType::Timestamp(..) => Self::Timestamp(self.timestamp()?),
            DataType::Binary => Self::Bytes(self.into_bytes()?),
            DataType::List(item) => {
                let items = self.into_items()?.into_iter();
                Self::List(items.map(|own| own.into_type(item.data_type())).collect::<Result<_>>()?)
            }
            _ if wanted.is_integer() => Self::Long(self.long()?),
            _ if wanted.is_floating() => Self::Double(self.double()?),
            _ if wanted.is_decimal() => Self::Text(self.into_digits()?),
            _ => Self::Text(self.into_text()?),
        })
    }

    /// Text with more digits than a decimal holds is refused, and not rounded.
    fn into_digits(self) -> Result<Cow<'a, str>> {
        if let Self::Double(number) = self {
            return Ok(number.to_string().into());
        }
        let text = self.into_text()?;
        let (whole, fraction) =
            text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
        let fits = |digits: &str, most| digits.len() <= most && digits.bytes().all(|own| own.is_ascii_digit());
        match fits(whole, 46) && fits(fraction, 30) {
            true => Ok(text),
            false => {
                Err(Self::Text(text)
                    .is_not("a BIG_DECIMAL for SQL, with at most 46 digits before the point and 30 after"))
            }
        }
    }

    /// Text beside a value of another type is read as that type. Neither is null.
    pub fn compare(&self, other: &Value<'_>) -> Result<Ordering> {
        let is = |test: fn(&Value<'_>) -> bool| test(self) || test(other);
        Ok(match (self, other) {
            (Self::Text(one), Value::Text(other)) => one.cmp(other),
            _ if is(|own| matches!(own, Value::Boolean(_))) => self.boolean()?.cmp(&other.boolean()?),
            _ if is(|own| matches!(own, Value::Timestamp(_))) => self.timestamp()?.cmp(&other.timestamp()?),
            _ if is(|own| matches!(own, Value::Bytes(_))) => {
                self.borrowed().into_bytes()?.cmp(&other.borrowed().into_bytes()?)
            }
            _ => match self.whole().zip(other.whole()) {
                Some((one, other)) => one.cmp(&other),
                // Adding zero makes -0.0 equal to 0.0.
                None => (self.double()? + 0.0).total_cmp(&(other.double()? + 0.0)),
            },
        })
    }

    /// Bytes, and the numbers that JSON lacks, are written as strings.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Long(number) | Self::Timestamp(number) => {
                out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());
            }
            Self::Double(number) => write_double(out, *number),
            Self::Text(text) => write_str(out, text),
            Self::List(items) => {
                out.push(b'[');
                for (at, item) in items.iter().enumerate() {
                    out.extend((at > 0).then_some(b','));
                    item.write_json(out);
                }
                out.push(b']');
            }
            other => {
                let text = other.borrowed().into_text().unwrap_or_default();
                match other {
                    Self::Bytes(_) => write_str(out, &text),
                    Self::Float(number) if !number.is_finite() => write_str(out, &text),
                    _ => out.extend_from_slice(text.as_bytes()),
                }
            }
        }
    }

    pub fn to_json(&self) -> String {
        let mut out = Vec::new();
        self.write_json(&mut out);
        String::from_utf8(out).unwrap_or_default()
    }
}

/// For messages, so a long value is cut short.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(&abbreviate(text)),
            other => f.write_str(&abbreviate(&other.to_json())),
        }
    }
}

macro_rules! from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
from!(bool => Boolean, i64 => Long, f64 => Double, &'a str => Text, String => Text, Cow<'a, str> => Text, Vec<u8> => Bytes);

pub(super) fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

pub(super) fn date(millis: i64, zone: Zone) -> Result<ZonedDateTime> {
    ZonedDateTime::from_millis(millis, zone).ok_or_else(|| bad_value(format!("[{millis}] is beyond the calendar")))
}

pub(super) fn items<T>(items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let items: Vec<_> = items.take(MAX_ITEMS + 1).collect();
    check_items(items.len()).map(|()| items)
}

pub(super) fn check_items(count: usize) -> Result<()> {
    match count > MAX_ITEMS {
        true => Err(bad_value(format!("an array may have [{MAX_ITEMS}] elements"))),
        false => Ok(()),
    }
}

/// Call it before making a value that is `added` bytes longer than what it is made of.
pub(super) fn check_growth(added: usize) -> Result<()> {
    match added > MAX_BYTES {
        true => Err(bad_value(format!("the value would grow by more than [{MAX_BYTES}] bytes"))),
        false => Ok(()),
    }
}
