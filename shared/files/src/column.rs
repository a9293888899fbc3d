//! Columns and their types.

use std::fmt;
use std::str::FromStr;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};
use sluicer_error::{Error, Result};

use crate::batch::{shown, unreadable};
use crate::nearest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind }
    }

    /// The schema of the batches that a read of `columns` yields.
    pub fn schema(columns: &[Column]) -> SchemaRef {
        let fields = columns.iter().map(|column| Field::new(&column.name, column.kind.data_type(), true));
        Schema::new(fields.collect::<Vec<_>>()).into()
    }
}

/// Finds a column by its name, or else by a name that differs only in case.
pub(crate) fn position_of(name: &str, names: &[String]) -> Result<usize> {
    let lower = name.to_lowercase();
    let mut alike = (0..names.len()).filter(|position| names[*position].to_lowercase() == lower);
    let exact = names.iter().position(|known| known == name);
    exact.or_else(|| alike.next().filter(|_| alike.next().is_none())).ok_or_else(|| {
        let nearest = nearest(name, names.iter().map(String::as_str));
        let hint =
            nearest.map_or("The file is empty".to_owned(), |known| format!("The nearest is {}", shown(known.name)));
        unreadable(format_args!("there is no column {}. {hint}", shown(name))).with("column", name)
    })
}

/// Parses from, and displays as, `string`, `long`, `double`, `boolean`, `date`, `timestamp` or `decimal(18,2)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ColumnType {
    String,
    Long,
    Double,
    Boolean,
    /// `2024-01-31` in a document.
    Date,
    /// An instant: `2024-01-31T08:26:00Z` in a document, microseconds since 1970 in UTC in a column.
    Timestamp,
    Decimal {
        precision: u8,
        scale: u8,
    },
}

const NAMES: [(&str, ColumnType); 6] = [
    ("string", ColumnType::String),
    ("long", ColumnType::Long),
    ("double", ColumnType::Double),
    ("boolean", ColumnType::Boolean),
    ("date", ColumnType::Date),
    ("timestamp", ColumnType::Timestamp),
];

impl ColumnType {
    pub fn data_type(self) -> DataType {
        match self {
            Self::String => DataType::Utf8,
            Self::Long => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale.cast_signed()),
        }
    }

    pub(crate) fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    fn decimal(name: &str) -> Option<Self> {
        let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        let is_valid = (1..=DECIMAL128_MAX_PRECISION).contains(&precision) && scale <= precision;
        is_valid.then_some(Self::Decimal { precision, scale })
    }
}

impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lower = name.trim().to_lowercase();
        let named = NAMES.iter().find(|(known, _)| *known == lower).map(|(_, kind)| *kind);
        named.or_else(|| Self::decimal(&lower)).ok_or_else(|| {
            let known = NAMES.map(|(known, _)| known).join(", ");
            Error::illegal_argument(format!("unknown type {}: use {known} or decimal(PRECISION,SCALE)", shown(name)))
        })
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            _ => f.write_str(NAMES.iter().find(|(_, kind)| kind == self).map_or("", |(name, _)| name)),
        }
    }
}
