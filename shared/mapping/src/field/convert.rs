//! From a document's value to what its column holds.

use std::borrow::Cow;
use std::net::IpAddr;
use std::ops::{Bound, RangeInclusive};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde_json::Value as Json;
use sluicer_datetime::{ParseDefaults, ZonedDateTime};
use sluicer_document::{Arena, JavaDouble, Map, Value, json};
use sluicer_error::{Error, Result};

use super::{DateContext, Field, FieldType};
use crate::stored::from_unsigned;
use crate::{GeoPoint, Shape, Stored};

impl Field {
    /// What the column would hold for a value in a request, such as an aggregation's `missing`.
    pub fn stored(&self, value: &Json) -> Result<Stored<'static>> {
        let arena = Arena::new();
        let stored = self.convert(&arena, Value::from_serde(&arena, value))?.map(Stored::into_owned);
        stored.ok_or_else(|| Error::illegal_argument(format!("{value} is not a value of field [{}]", self.name)))
    }

    /// What the column holds for one value of a document. `None` if it counts as null and there is no `null_value`.
    #[inline]
    pub fn convert<'a>(&self, arena: &'a Arena, value: Value<'a>) -> Result<Option<Stored<'a>>> {
        use FieldType::*;
        Ok(Some(match (self.field_type, value) {
            (Keyword | Text | Wildcard | MatchOnlyText, Value::Str(text)) => Stored::Text(self.normalize(text)),
            (Long | Integer, Value::Int(number)) => Stored::Long(number.into()),
            (Long, Value::Long(number)) => Stored::Long(number),
            (Double, Value::Double(number)) if number.is_finite() => Stored::Double(number),
            _ => return self.convert_slowly(arena, value),
        }))
    }

    fn convert_slowly<'a>(&self, arena: &'a Arena, value: Value<'a>) -> Result<Option<Stored<'a>>> {
        use FieldType::*;
        let is_blank_number = matches!(value, Value::Str("")) && self.field_type.is_number() && self.coerce;
        if value.is_null() || is_blank_number {
            return Ok(self.null_value.clone());
        }
        Ok(Some(match self.field_type {
            Keyword | ConstantKeyword | Wildcard | Text | MatchOnlyText | Flattened => {
                Stored::Text(self.normalize(scalar_text(arena, value)?))
            }
            Long | Integer | Short | Byte | UnsignedLong => Stored::Long(self.integer(value)?),
            Double | Float | HalfFloat | ScaledFloat => Stored::Double(self.rounded(self.decimal(value)?)?),
            Boolean => Stored::Long(boolean(value)?.into()),
            Date | DateNanos => Stored::Long(self.date(scalar_text(arena, value)?)?),
            Ip => Stored::Ip(address(scalar_text(arena, value)?)?),
            GeoPoint => Stored::Long(self.point(value)?.pack()),
            GeoShape => Stored::Text(
                Shape::stored_text(&json::to_serde(value)?, self.string("orientation"), self.coerce)?.into(),
            ),
            Binary => {
                let text = scalar_text(arena, value)?;
                let not_base64 = |error| Error::illegal_argument(format!("not Base64: {error}"));
                STANDARD_PAD_INDIFFERENT.decode(text).map_err(not_base64)?;
                Stored::Text(Cow::Borrowed(text))
            }
            IntegerRange | LongRange | FloatRange | DoubleRange | DateRange | IpRange => self.range(value)?,
        }))
    }

    fn integer(&self, value: Value<'_>) -> Result<i64> {
        let number = self.number_of(value)?;
        if !self.coerce && number.has_fraction() {
            return Err(Error::illegal_argument(format!("Value [{value}] has a decimal part")));
        }
        let whole = number.truncated();
        if !integer_limits(self.field_type).contains(&whole) {
            let article =
                if matches!(self.field_type, FieldType::Integer | FieldType::UnsignedLong) { "an" } else { "a" };
            let type_name = self.field_type.name();
            return Err(Error::illegal_argument(format!("Value [{value}] is out of range for {article} {type_name}")));
        }
        Ok(self.stored_integer(whole))
    }

    /// `whole` is within the type's limits.
    pub(super) fn stored_integer(&self, whole: i128) -> i64 {
        if self.field_type == FieldType::UnsignedLong { from_unsigned(whole as u64) } else { whole as i64 }
    }

    fn decimal(&self, value: Value<'_>) -> Result<f64> {
        self.number_of(value).map(Number::to_f64)
    }

    fn number_of(&self, value: Value<'_>) -> Result<Number> {
        if !self.coerce && value.as_str().is_some() {
            return Err(Error::illegal_argument(format!(
                "the number [{value}] is passed as a string, and [coerce] is off"
            )));
        }
        Number::of(value)
    }

    /// Rounds to the type's precision.
    pub(super) fn round(&self, number: f64) -> f64 {
        match self.field_type.element() {
            FieldType::Float => (number as f32).into(),
            FieldType::HalfFloat => half::f16::from_f32(number as f32).to_f64(),
            FieldType::ScaledFloat => java_round(number * self.scaling_factor) as f64 / self.scaling_factor,
            _ => number,
        }
    }

    fn rounded(&self, number: f64) -> Result<f64> {
        let rounded = if number.is_finite() { self.round(number) } else { number };
        if rounded.is_finite() {
            return Ok(rounded);
        }
        let (type_name, shown) = (self.field_type.name(), JavaDouble(rounded));
        Err(Error::illegal_argument(format!("[{type_name}] supports only finite values, but got [{shown}]")))
    }

    fn date(&self, text: &str) -> Result<i64> {
        let date = self.format()?.parse(text, &ParseDefaults::UTC)?;
        if self.field_type == FieldType::Date {
            return Ok(date.millis());
        }
        date.nanos().filter(|&nanos| nanos >= 0).ok_or_else(|| out_of_nanos_range(&date))
    }

    fn point(&self, value: Value<'_>) -> Result<GeoPoint> {
        let (point, has_altitude) = GeoPoint::with_altitude(value)?;
        if has_altitude && self.flag("ignore_z_value") == Some(false) {
            return Err(Error::illegal_argument("found a Z value, but [ignore_z_value] is false"));
        }
        if self.ignore_malformed { point.normalize() } else { point }.validate()
    }

    fn range(&self, value: Value<'_>) -> Result<Stored<'static>> {
        let interval = match value {
            Value::Str(network) if self.field_type == FieldType::IpRange => {
                self.term(&network.into(), &DateContext::default())?
            }
            Value::Map(ends) => {
                let (low, high) = range_ends(ends)?;
                self.between(low.as_ref(), high.as_ref(), &DateContext::default())?
            }
            _ => return Err(Error::illegal_argument("expected an object with [gte], [gt], [lte] or [lt]")),
        };
        let keys =
            interval.order_keys().ok_or_else(|| Error::illegal_argument("the range's start is after its end"))?;
        Ok(Stored::Range(*keys.start(), *keys.end()))
    }
}

fn out_of_nanos_range(date: &ZonedDateTime) -> Error {
    let place = if date.millis() < 0 { "before the epoch in 1970" } else { "after 2262-04-11T23:47:16.854775807" };
    Error::illegal_argument(format!("date[{date}] is {place} and cannot be stored in nanosecond resolution"))
}

fn range_ends(ends: Map<'_>) -> Result<(Bound<Json>, Bound<Json>)> {
    let (mut low, mut high) = (Bound::Unbounded, Bound::Unbounded);
    for (key, end) in ends.iter().filter(|(_, end)| !end.is_null()) {
        let end = json::to_serde(end)?;
        match key.as_str() {
            Some("gte") => low = Bound::Included(end),
            Some("gt") => low = Bound::Excluded(end),
            Some("lte") => high = Bound::Included(end),
            Some("lt") => high = Bound::Excluded(end),
            _ => return Err(Error::illegal_argument(format!("unknown parameter [{key}] in a range"))),
        }
    }
    Ok((low, high))
}

/// A number from a document or a query. Integers stay exact.
#[derive(Clone, Copy)]
pub(super) enum Number {
    Whole(i128),
    Decimal(f64),
}

impl Number {
    pub(super) fn of(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Str(text) | Value::BigInt(text) => Self::parse(text.trim()),
            Value::Double(number) => Ok(Self::Decimal(number)),
            // The source has the float's shortest text, and that is the number that Elasticsearch reads back.
            Value::Float(number) => Self::parse(ryu::Buffer::new().format(number)),
            _ => value.as_i64().map(|number| Self::Whole(number.into())).ok_or_else(|| not_a(value, "number")),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let whole = text.strip_suffix(".0").unwrap_or(text).parse().map(Self::Whole);
        let number =
            whole.ok().or_else(|| text.parse().ok().filter(|number: &f64| !number.is_nan()).map(Self::Decimal));
        number.ok_or_else(|| Error::invalid("number_format_exception", format!("For input string: \"{text}\"")))
    }

    pub(super) fn has_fraction(self) -> bool {
        matches!(self, Self::Decimal(number) if number.fract() != 0.0)
    }

    fn truncated(self) -> i128 {
        match self {
            Self::Whole(number) => number,
            Self::Decimal(number) if number.is_nan() => i128::MAX,
            Self::Decimal(number) => number as i128,
        }
    }

    pub(super) fn floor(self) -> i128 {
        if let Self::Decimal(number) = self { number.floor() as i128 } else { self.truncated() }
    }

    pub(super) fn to_f64(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Decimal(number) => number,
        }
    }
}

/// Whether a `long` would lose part of this value.
#[inline]
pub(crate) fn is_fraction(value: Value<'_>) -> bool {
    !matches!(value, Value::Int(_) | Value::Long(_) | Value::Null)
        && Number::of(value).is_ok_and(|number| number.has_fraction() && number.to_f64().is_finite())
}

pub(super) fn integer_limits(field_type: FieldType) -> RangeInclusive<i128> {
    let bits = match field_type {
        FieldType::UnsignedLong => return 0..=u64::MAX.into(),
        FieldType::Byte => 8,
        FieldType::Short => 16,
        FieldType::Integer => 32,
        _ => 64,
    };
    -(1 << (bits - 1))..=(1 << (bits - 1)) - 1
}

/// Halves round up, also below zero.
fn java_round(number: f64) -> i64 {
    let floor = number.floor();
    (if number - floor >= 0.5 { floor + 1.0 } else { floor }) as i64
}

pub(super) fn boolean(value: Value<'_>) -> Result<bool> {
    match value {
        Value::Bool(flag) => Ok(flag),
        Value::Str("true") => Ok(true),
        Value::Str("false" | "") => Ok(false),
        _ => Err(Error::illegal_argument(format!(
            "Failed to parse value [{value}] as only [true] or [false] are allowed."
        ))),
    }
}

pub(super) fn address(text: &str) -> Result<u128> {
    let without_zone = || text.split_once('%').filter(|(address, _)| address.contains(':'))?.0.parse().ok();
    let address = text.parse().ok().or_else(without_zone).map(address_bits);
    address.ok_or_else(|| Error::illegal_argument(format!("'{text}' is not an IP string literal.")))
}

pub fn address_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// A scalar as it stands in JSON.
#[inline]
pub(super) fn scalar_text<'a>(arena: &'a Arena, value: Value<'a>) -> Result<&'a str> {
    match value {
        Value::Str(text) => Ok(text),
        Value::Int(number) => Ok(arena.str(itoa::Buffer::new().format(number))),
        Value::Long(number) => Ok(arena.str(itoa::Buffer::new().format(number))),
        Value::Double(number) if number.is_finite() => Ok(arena.str(ryu::Buffer::new().format_finite(number))),
        Value::Date(date) => Ok(arena.str(&date.to_json_text())),
        Value::Map(_) | Value::List(_) | Value::Null => Err(not_a(value, "text")),
        _ => Ok(value.to_text(arena)),
    }
}

fn not_a(value: Value<'_>, wanted: &str) -> Error {
    let found = match value {
        Value::Map(_) => "an object",
        Value::List(_) => "a list",
        Value::Bool(_) => "a boolean",
        Value::Null => "null",
        _ => value.java_class(),
    };
    Error::illegal_argument(format!("Expected a {wanted} value but found {found}"))
}
