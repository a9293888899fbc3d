//! Arrays as values, and values as arrays.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder, Float32Array,
    Float64Array, Float64Builder, Int64Array, Int64Builder, LargeStringArray, ListArray, NullBufferBuilder,
    StringArray, StringBuilder,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;

use super::types::{ANY, timestamp};
use super::value::Value;
use crate::error::into_plan;

pub(super) fn cast(array: &dyn Array, wanted: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Converts as Pinot does.
pub(crate) fn convert(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    if array.data_type() == wanted {
        return Ok(array.clone());
    }
    let (cells, mut converted) = (Cells::new(array)?, Builder::new(wanted));
    for row in 0..array.len() {
        let mut value = cells.get(row);
        value.convert_to(wanted).map_err(into_plan)?;
        converted.push(&value);
    }
    converted.finish(wanted)
}

pub(super) struct Cells {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Boolean(BooleanArray),
    Long(Int64Array),
    Float(Float32Array),
    Double(Float64Array),
    Timestamp(Int64Array),
    Decimal(StringArray),
    Text(StringArray),
    Bytes(BinaryArray),
    Json(LargeStringArray),
    List(OffsetBuffer<i32>, Box<Cells>),
}

impl Cells {
    pub fn new(array: &dyn Array) -> Result<Self> {
        let longs = |array: &dyn Array| cast(array, &DataType::Int64).map(|own| own.as_primitive().clone());
        let texts = || cast(array, &DataType::Utf8).map(|own| own.as_string().clone());
        let values = match array.data_type() {
            DataType::Boolean => Values::Boolean(array.as_boolean().clone()),
            DataType::Float32 => Values::Float(array.as_primitive().clone()),
            DataType::Float64 => Values::Double(array.as_primitive().clone()),
            DataType::Binary => Values::Bytes(array.as_binary().clone()),
            DataType::Timestamp(..) | DataType::Date32 => Values::Timestamp(longs(&cast(array, &timestamp())?)?),
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                Values::List(lists.offsets().clone(), Box::new(Self::new(lists.values())?))
            }
            own if *own == ANY => Values::Json(array.as_string().clone()),
            own if own.is_integer() => Values::Long(longs(array)?),
            own if own.is_decimal() => Values::Decimal(texts()?),
            _ => Values::Text(texts()?),
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Value<'_> {
        match &self.values {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Value::Null,
            Values::Boolean(flags) => flags.value(row).into(),
            Values::Long(numbers) => numbers.value(row).into(),
            Values::Float(numbers) => Value::Float(numbers.value(row)),
            Values::Double(numbers) => numbers.value(row).into(),
            Values::Timestamp(millis) => Value::Timestamp(millis.value(row)),
            Values::Decimal(texts) => match texts.value(row) {
                padded if padded.contains('.') => Value::Json(padded.trim_end_matches('0').trim_end_matches('.')),
                whole => Value::Json(whole),
            },
            Values::Text(texts) => texts.value(row).into(),
            Values::Bytes(bytes) => Value::Bytes(bytes.value(row).into()),
            Values::Json(texts) => Value::from_json(texts.value(row).trim_ascii()),
            Values::List(offsets, items) => {
                Value::List((offsets[row]..offsets[row + 1]).map(|at| items.get(at as usize)).collect())
            }
        }
    }
}

/// Takes values that have been through [`Value::into_type`].
pub(super) enum Builder {
    Boolean(BooleanBuilder),
    Long(Int64Builder),
    Double(Float64Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    Json { text: Vec<u8>, offsets: Vec<i64>, valid: NullBufferBuilder },
    List { item: FieldRef, items: Box<Builder>, lengths: Vec<Option<usize>> },
}

impl Builder {
    pub fn new(data_type: &DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Boolean(BooleanBuilder::new()),
            DataType::Binary => Self::Bytes(BinaryBuilder::new()),
            DataType::Timestamp(..) => Self::Long(Int64Builder::new()),
            DataType::List(item) => {
                Self::List { item: item.clone(), items: Box::new(Self::new(item.data_type())), lengths: Vec::new() }
            }
            own if *own == ANY => Self::Json { text: Vec::new(), offsets: vec![0], valid: NullBufferBuilder::new(0) },
            own if own.is_integer() => Self::Long(Int64Builder::new()),
            own if own.is_floating() => Self::Double(Float64Builder::new()),
            _ => Self::Text(StringBuilder::new()),
        }
    }

    #[inline]
    pub fn push(&mut self, value: &Value<'_>) {
        match (self, value) {
            (Self::Boolean(flags), _) => flags.append_option(value.whole().map(|flag| flag != 0)),
            (Self::Long(numbers), _) => numbers.append_option(value.whole()),
            (Self::Double(numbers), Value::Double(number)) => numbers.append_value(*number),
            (Self::Double(numbers), _) => numbers.append_null(),
            (Self::Text(texts), Value::Text(text)) => texts.append_value(text),
            (Self::Text(texts), _) => texts.append_null(),
            (Self::Bytes(all), Value::Bytes(bytes)) => all.append_value(bytes),
            (Self::Bytes(all), _) => all.append_null(),
            (Self::Json { text, offsets, valid }, _) => {
                if !value.is_null() {
                    value.write_json(text);
                }
                offsets.push(text.len() as i64);
                valid.append(!value.is_null());
            }
            (Self::List { items, lengths, .. }, Value::List(values)) => {
                values.iter().for_each(|value| items.push(value));
                lengths.push(Some(values.len()));
            }
            (Self::List { lengths, .. }, _) => lengths.push(None),
        }
    }

    /// About how much has been pushed.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Boolean(flags) => flags.len(),
            Self::Long(numbers) => 8 * numbers.len(),
            Self::Double(numbers) => 8 * numbers.len(),
            Self::Text(texts) => texts.values_slice().len() + 4 * texts.len(),
            Self::Bytes(bytes) => bytes.values_slice().len() + 4 * bytes.len(),
            Self::Json { text, .. } => text.len(),
            Self::List { items, .. } => items.bytes(),
        }
    }

    pub fn finish(self, data_type: &DataType) -> Result<ArrayRef> {
        let plain: ArrayRef = match self {
            Self::Boolean(mut flags) => Arc::new(flags.finish()),
            Self::Long(mut millis) if data_type.is_temporal() => cast(&millis.finish(), &timestamp())?,
            Self::Long(mut numbers) => Arc::new(numbers.finish()),
            Self::Double(mut numbers) => Arc::new(numbers.finish()),
            Self::Text(mut texts) => Arc::new(texts.finish()),
            Self::Bytes(mut bytes) => Arc::new(bytes.finish()),
            Self::Json { text, offsets, mut valid } => {
                Arc::new(LargeStringArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), valid.finish())?)
            }
            Self::List { item, items, lengths } => {
                let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
                let (values, nulls) = (items.finish(item.data_type())?, lengths.iter().map(Option::is_some).collect());
                Arc::new(ListArray::try_new(item, offsets, values, Some(nulls))?)
            }
        };
        cast(&plain, data_type)
    }
}
