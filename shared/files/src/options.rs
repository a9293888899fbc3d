//! What a user can say about a file. Every option is set by name from text, so each front end spells them alike.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use sluicer_datetime::{DateFormat, Locale, Zone};
use sluicer_error::{Error, Result};

use crate::ColumnType;
use crate::batch::shown;
use crate::value::serial;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Csv,
    Tsv,
    /// Objects in an array, one to a line, or one after another.
    Json,
    Parquet,
    Avro,
    Xlsx,
    /// Each line is a `message`.
    Lines,
}

const FORMATS: [(&str, Format); 10] = [
    ("csv", Format::Csv),
    ("tsv", Format::Tsv),
    ("json", Format::Json),
    ("ndjson", Format::Json),
    ("jsonl", Format::Json),
    ("parquet", Format::Parquet),
    ("avro", Format::Avro),
    ("xlsx", Format::Xlsx),
    ("lines", Format::Lines),
    ("log", Format::Lines),
];

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("format", name, &FORMATS)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FORMATS.iter().find(|(_, format)| format == self).map_or("", |(name, _)| name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

/// What is left unset is worked out from the file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    /// Types that replace the inferred ones, by column.
    pub types: BTreeMap<String, ColumnType>,
    /// Columns that `multi_value_delimiter` does not split.
    pub single_valued: Vec<String>,
    /// For [`crate::Typing::Text`]: columns that should hold numbers or times, if the file has them. A cell such as
    /// `1.200,5` or `14.03.2024` is respelled as `1200.5` or in ISO 8601, and any other is left as it is.
    /// With any typing, Excel's numbers for dates are not taken for plain numbers where a time is expected.
    pub expected: BTreeMap<String, ColumnType>,
    pub(crate) encoding: Option<String>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) unquoted: bool,
    pub(crate) header: Option<String>,
    pub(crate) skip_rows: Option<u64>,
    pub(crate) keep_total_row: Option<bool>,
    pub(crate) sheet: Option<String>,
    pub(crate) decimal_comma: Option<bool>,
    pub(crate) date_order: Option<DateOrder>,
    pub(crate) date_format: Option<String>,
    pub(crate) timezone: Option<String>,
    pub(crate) nulls: Vec<String>,
    pub(crate) multi_value_delimiter: Option<char>,
}

impl ReadOptions {
    /// Each option's name, the form of its value, and its meaning. `null` and `type` can be set more than once.
    pub const ALL: [(&str, &str, &str); 15] = [
        ("format", "FORMAT", "csv, tsv, json, ndjson, parquet, avro, xlsx or lines"),
        ("encoding", "NAME", "The text's encoding, such as windows-1252 or shift_jis"),
        ("delimiter", "CHARACTER", "What separates fields: one character, or `tab`"),
        ("quote", "double|none", "With `none`, double quotes are ordinary text"),
        ("header", "NAMES", "Column names for a file that has none, or `none` to number the columns"),
        ("skip_rows", "COUNT", "How many lines come before the header"),
        ("total_row", "skip|keep", "What to do with a last row of totals"),
        ("sheet", "NAME", "The workbook's sheet, by name or by number from 1"),
        ("decimal", "point|comma", "The decimal mark"),
        ("date_order", "dmy|mdy|ymd", "How to read a date such as 03/04/2024"),
        ("date_format", "PATTERN", "A Java pattern for dates in another form, such as yyyyMMdd, or excel"),
        ("timezone", "ZONE", "The zone of times that name none; UTC by default"),
        ("null", "TEXT", "A cell that means no value, such as n/a"),
        ("type", "COLUMN=TYPE", "A column's type: string, long, double, boolean, date, timestamp or decimal(P,S)"),
        ("multi_value_delimiter", "CHARACTER", "Splits a text cell into a list"),
    ];

    pub fn from_pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let mut options = Self::default();
        pairs.into_iter().try_for_each(|(name, value)| options.set(name.as_ref(), value.as_ref()))?;
        Ok(options)
    }

    /// Sets one of [`Self::ALL`]. A hyphen in the name stands for an underscore.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        use DateOrder::{DayFirst, MonthFirst, YearFirst};
        let wrong = |wanted: &str| wrong_value(name, value, wanted);
        match name.replace('-', "_").as_str() {
            "format" => self.format = Some(value.parse()?),
            "encoding" => self.encoding = Some(encoding(value)?.name().to_owned()),
            "delimiter" => self.delimiter = Some(delimiter(value).ok_or_else(|| wrong("one ASCII sign, or `tab`"))?),
            "quote" => self.unquoted = choose(name, value, &[("double", false), ("none", true)])?,
            "header" => self.header = Some(value.to_owned()),
            "skip_rows" => self.skip_rows = Some(value.parse().map_err(|_| wrong("a number of lines"))?),
            "total_row" => self.keep_total_row = Some(choose(name, value, &[("skip", false), ("keep", true)])?),
            "sheet" => self.sheet = Some(value.to_owned()),
            "decimal" => {
                let marks = [("point", false), ("comma", true), (".", false), (",", true)];
                self.decimal_comma = Some(choose(name, value, &marks)?);
            }
            "date_order" => {
                let orders = [("dmy", DayFirst), ("mdy", MonthFirst), ("ymd", YearFirst)];
                self.date_order = Some(choose(name, value, &orders)?);
            }
            "date_format" if value == serial::FORMAT => self.date_format = Some(value.to_owned()),
            "date_format" => self.date_format = Some(DateFormat::compile(value, Locale::ROOT)?.spec().to_owned()),
            "timezone" => self.timezone = Some(Zone::parse(value)?.id()),
            "null" => self.nulls.push(value.to_owned()),
            "type" => {
                let (column, kind) = value.rsplit_once('=').ok_or_else(|| wrong("COLUMN=TYPE"))?;
                self.types.insert(column.to_owned(), kind.parse()?);
            }
            "multi_value_delimiter" => {
                self.multi_value_delimiter = Some(value.parse().map_err(|_| wrong("one character"))?);
            }
            _ => {
                let known = Self::ALL.map(|(known, ..)| known).join(", ");
                return Err(Error::illegal_argument(format!("unknown file option {}: use {known}", shown(name))));
            }
        }
        Ok(())
    }

    /// Reads Pinot's `batchConfigMap`: `inputFormat` and `recordReader.prop.*`. Other keys are the caller's.
    /// A property may also be one of [`Self::ALL`].
    pub fn from_pinot(config: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let mut options = Self { multi_value_delimiter: Some(';'), ..Self::default() };
        let mut splits = true;
        for (key, value) in config {
            let (key, value) = (key.as_ref(), value.as_ref());
            if key == "inputFormat" {
                options.set("format", value)?;
            }
            let Some(property) = key.strip_prefix("recordReader.prop.") else { continue };
            match (property, value.to_lowercase().as_str()) {
                ("multiValueDelimiter", _) => options.set("multi_value_delimiter", value)?,
                ("multiValueDelimiterEnabled", "true" | "false") => splits = value.eq_ignore_ascii_case("true"),
                ("nullStringValue", _) => options.set("null", value)?,
                ("fileFormat", "tdf") => options.set("delimiter", "tab")?,
                // These ask for what happens anyway.
                ("fileFormat", "default" | "csv" | "excel" | "rfc4180")
                | ("quoteCharacter", "\"")
                | ("ignoreEmptyLines" | "ignoreSurroundingSpaces", "true")
                | ("skipHeader" | "skipUnParseableLines", "false") => {}
                _ if Self::ALL.iter().any(|(known, ..)| *known == property) => options.set(property, value)?,
                _ => return Err(Error::unsupported(format_args!("[{key}] set to {}", shown(value)))),
            }
        }
        options.multi_value_delimiter.take_if(|_| !splits);
        Ok(options)
    }
}

pub(crate) fn encoding(label: &str) -> Result<&'static Encoding> {
    let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    // `latin-1` is how Python spells it.
    let found = find(label).or_else(|| find(&label.replace('-', "")));
    found.ok_or_else(|| wrong_value("encoding", label, "a name such as utf-8, utf-16le, windows-1252 or shift_jis"))
}

pub(crate) fn delimiter(value: &str) -> Option<u8> {
    match value.as_bytes() {
        b"tab" | b"\\t" => Some(b'\t'),
        [sign] if !sign.is_ascii_alphanumeric() && !b"\"\r\n".contains(sign) => Some(*sign),
        _ => None,
    }
}

fn choose<T: Copy>(name: &str, value: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(value));
    chosen.map(|(_, choice)| *choice).ok_or_else(|| {
        let known: Vec<_> = choices.iter().map(|(known, _)| format!("`{known}`")).collect();
        wrong_value(name, value, &format!("one of {}", known.join(", ")))
    })
}

fn wrong_value(name: &str, value: &str, wanted: &str) -> Error {
    Error::illegal_argument(format!("the file option `{name}` cannot be {}: it takes {wanted}", shown(value)))
}
