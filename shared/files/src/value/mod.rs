//! One cell's text as a value of its column's type. Nothing is rounded or cut to make it fit.

mod builder;
mod date;
mod number;
pub mod serial;

use std::borrow::Cow;
use std::io::Write;

use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat, Utc};
use sluicer_datetime::{DateFormat, Locale, ParseDefaults, Zone};
use sluicer_document::json::write_str;
use sluicer_error::Result;

pub use self::builder::{ColumnBuilder, RowsBuilder, assemble};
pub use self::date::Moment;
pub use self::number::Marks;
use crate::{BadRow, Column, ColumnType, DateOrder, ReadOptions};

/// How a column's values are spelled.
#[derive(Clone)]
pub struct Notation {
    pub marks: Marks,
    pub order: Option<DateOrder>,
    pattern: Option<DateFormat>,
    /// Whether a number in a column of dates is one of Excel's.
    pub has_serials: bool,
    zone: Zone,
    nulls: Vec<String>,
}

impl Notation {
    pub fn new(options: &ReadOptions) -> Result<Self> {
        let has_serials = options.date_format.as_deref() == Some(serial::FORMAT);
        let pattern = options.date_format.as_deref().filter(|_| !has_serials);
        Ok(Self {
            marks: options.decimal_comma.map(Marks::chosen).unwrap_or_default(),
            order: options.date_order,
            pattern: pattern.map(|spec| DateFormat::compile(spec, Locale::ROOT)).transpose()?,
            has_serials,
            zone: options.timezone.as_deref().map_or(Ok(Zone::UTC), Zone::parse)?,
            nulls: options.nulls.clone(),
        })
    }

    #[inline]
    pub fn is_null(&self, text: &str) -> bool {
        self.nulls.iter().any(|null| null == text)
    }

    pub fn has_nulls(&self) -> bool {
        !self.nulls.is_empty()
    }

    pub fn is_utc(&self) -> bool {
        self.zone == Zone::UTC
    }

    /// The value by the `date_format` option.
    #[inline]
    pub fn patterned(&self, text: &str) -> Option<Moment> {
        let zoned = self.pattern.as_ref()?.try_parse(text, &ParseDefaults { zone: self.zone, ..ParseDefaults::UTC })?;
        let (local, offset) = (zoned.local(), zoned.with_offset().offset().local_minus_utc());
        Some(Moment { local, offset: Some(offset), has_time: local.time() != NaiveTime::MIN })
    }

    #[inline]
    fn moment(&self, text: &str) -> Option<Moment> {
        let serial = || self.has_serials.then(|| serial::moment(text)).flatten();
        self.patterned(text).or_else(|| Moment::parse(text, self.order)).or_else(serial)
    }

    #[inline]
    fn date(&self, text: &str) -> Option<NaiveDate> {
        self.moment(text).filter(|moment| moment.local.time() == NaiveTime::MIN).map(|moment| moment.local.date())
    }

    #[inline]
    fn timestamp(&self, text: &str) -> Option<DateTime<Utc>> {
        self.moment(text)?.instant(self.zone)
    }

    fn decimal(&self, text: &str, precision: u8, scale: u8) -> Option<i128> {
        self.marks.scaled(text, scale).filter(|digits| digits.unsigned_abs() < 10_u128.saturating_pow(precision.into()))
    }
}

/// A column, and how to read it.
#[derive(Clone)]
pub struct Reading {
    pub column: Column,
    pub notation: Notation,
}

impl Reading {
    /// Every column in the notation that the options give.
    pub fn all(columns: &[Column], options: &ReadOptions) -> Result<Vec<Self>> {
        let notation = Notation::new(options)?;
        Ok(columns.iter().map(|column| Self { column: column.clone(), notation: notation.clone() }).collect())
    }

    /// A value that was stored as a number, spelled as this column reads it.
    pub fn spell(&self, number: String) -> String {
        let has_commas = self.notation.marks == Marks::Comma && self.column.kind != ColumnType::String;
        if has_commas { number.replace('.', ",") } else { number }
    }

    /// Appends the value as JSON, or returns `None` if it is not of the column's type.
    pub fn write_json(&self, out: &mut Vec<u8>, cell: &str) -> Option<()> {
        let (notation, text) = (&self.notation, cell.trim_ascii());
        match self.column.kind {
            ColumnType::String => write_str(out, cell),
            ColumnType::Long => out.extend(itoa::Buffer::new().format(notation.marks.long(text)?).as_bytes()),
            ColumnType::Boolean => write!(out, "{}", boolean(text)?).ok()?,
            ColumnType::Date => write!(out, "\"{}\"", notation.date(text)?).ok()?,
            ColumnType::Timestamp => write_instant(out, notation.timestamp(text)?),
            ColumnType::Double => {
                write_fraction(out, &notation.marks.double(text).and(notation.marks.canonical(text))?)
            }
            ColumnType::Decimal { precision, scale } => {
                write_fraction(out, &notation.decimal(text, precision, scale).and(notation.marks.canonical(text))?);
            }
        }
        Some(())
    }

    /// The cell as plain text, if it is a number or a time that the file spells in a way of its own.
    pub fn respelled<'a>(&self, cell: &'a str) -> Option<Cow<'a, str>> {
        let (notation, text) = (&self.notation, cell.trim_ascii());
        if !matches!(self.column.kind, ColumnType::Date | ColumnType::Timestamp) {
            return (notation.marks != Marks::Plain).then(|| notation.marks.canonical(text)).flatten();
        }
        let is_plain = text.as_bytes().get(4) == Some(&b'-') && notation.is_utc();
        (!is_plain).then(|| notation.timestamp(text)).flatten().map(|instant| iso(instant).into())
    }

    /// Why `cell` is not of the column's type, with the option that would make it so.
    #[cold]
    pub fn bad_row(&self, line: u64, cell: &str, raw: &str) -> BadRow {
        let (notation, text) = (&self.notation, cell.trim_ascii());
        let reads_with = |marks: &Marks| marks.canonical(text).is_some();
        let orders = [DateOrder::DayFirst, DateOrder::MonthFirst];
        let problem = match self.column.kind {
            ColumnType::Boolean => "is not true or false".to_owned(),
            ColumnType::Date | ColumnType::Timestamp if notation.moment(text).is_some() => {
                "has a time of day, which a date cannot hold".to_owned()
            }
            ColumnType::Date | ColumnType::Timestamp if serial::is_likely(text) => serial::ADVICE.to_owned(),
            kind @ (ColumnType::Date | ColumnType::Timestamp) => {
                let has_order = orders.into_iter().any(|order| Moment::parse(text, Some(order)).is_some());
                let advice = if has_order { "see the option `date_order`" } else { "see the option `date_format`" };
                format!("is not a {kind} in a form that is expected here: {advice}")
            }
            kind if reads_with(&notation.marks) => format!("does not fit a {kind}"),
            _ if [Marks::Point, Marks::Comma].iter().any(reads_with) => {
                "is not a number with the decimal mark that is expected here: see the option `decimal`".to_owned()
            }
            _ => "is not a number".to_owned(),
        };
        BadRow::cell(line, &self.column.name, cell, &problem, raw)
    }
}

fn boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_any(["true", "t", "yes", "y", "1"]);
    (is_true || is_any(["false", "f", "no", "n", "0"])).then_some(is_true)
}

pub fn write_instant(out: &mut Vec<u8>, instant: DateTime<Utc>) {
    write_str(out, &iso(instant));
}

fn iso(instant: DateTime<Utc>) -> String {
    instant.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// A whole number gets a fraction too, so that scripts and dynamic mappings see one type in the column.
fn write_fraction(out: &mut Vec<u8>, number: &str) {
    out.extend(number.as_bytes());
    if !number.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        out.extend(b".0");
    }
}
