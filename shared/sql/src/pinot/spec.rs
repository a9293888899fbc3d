//! How a function is described: its names, its type, and its meaning for one row or as DataFusion's own expression.

use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;

use datafusion::arrow::datatypes::DataType;
use sluicer_datetime::Zone;
use sluicer_document::same_key;
use sluicer_error::Result;

use super::lower::Call;
use super::types::{self, ANY};
use super::value::Value;
use crate::error::verification;

/// The names and parameters, as in `year|month/monthOfYear(millis, [zone])`. A bar separates variants, a slash
/// separates other names for one, brackets mark what may be left out, and `...` stands for any number more.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usage(pub &'static str);

impl Usage {
    fn halves(self) -> (&'static str, &'static str) {
        self.0.trim_end_matches(')').split_once('(').unwrap_or_default()
    }

    /// Each with the number of its variant.
    pub fn names(self) -> impl Iterator<Item = (&'static str, usize)> {
        self.halves()
            .0
            .split('|')
            .zip(0..)
            .flat_map(|(names, variant)| names.split('/').map(move |name| (name, variant)))
    }

    pub fn parameters(self) -> impl Iterator<Item = &'static str> {
        self.halves().1.split(", ").filter(|own| !own.is_empty())
    }

    pub fn check(self, name: &str, count: usize) -> Result<()> {
        let least = self.parameters().filter(|own| !own.starts_with(['[', '.'])).count();
        match count >= least && (count <= self.parameters().count() || self.0.contains("...")) {
            true => Ok(()),
            false => Err(verification(format!("[{name}] takes ({}), but has [{count}] arguments", self.halves().1))),
        }
    }
}

/// Names ignore case and underscores.
pub(super) fn canonical(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

pub(super) type ByRow = for<'a> fn(Row<'a>) -> Result<Value<'a>>;
pub(super) type Native = fn(Call) -> datafusion::common::Result<datafusion::logical_expr::Expr>;
pub(super) type Returns = fn(&Shape) -> Result<DataType>;

#[derive(Debug)]
pub(super) struct Spec {
    pub usage: Usage,
    pub returns: Returns,
    /// Its result is converted to the function's type.
    pub by_row: Option<ByRow>,
    pub native: Option<Native>,
    /// Otherwise a null argument gives null.
    pub sees_nulls: bool,
}

impl Spec {
    pub const fn by_row(usage: &'static str, returns: Returns, body: ByRow) -> Self {
        Self { usage: Usage(usage), returns, by_row: Some(body), native: None, sees_nulls: false }
    }

    pub const fn native(usage: &'static str, returns: Returns, body: Native) -> Self {
        Self { usage: Usage(usage), returns, by_row: None, native: Some(body), sees_nulls: false }
    }

    /// For a function that is DataFusion's own with some types of arguments.
    pub const fn or_native(self, body: Native) -> Self {
        Self { native: Some(body), ..self }
    }

    pub const fn seeing_nulls(self) -> Self {
        Self { sees_nulls: true, ..self }
    }
}

/// What is known of a call before any row.
pub(super) struct Shape {
    pub variant: usize,
    pub is_ingestion: bool,
    pub types: Vec<DataType>,
    /// The arguments that are constants, as text.
    pub constants: Vec<Option<String>>,
}

impl Shape {
    pub fn constant(&self, at: usize) -> Result<&str> {
        let constant = self.constants.get(at).and_then(Option::as_deref);
        constant.ok_or_else(|| verification(format!("argument [{}] must be a constant", at + 1)))
    }

    /// The type that an argument names.
    pub fn named_type(&self, at: usize) -> Result<DataType> {
        // A decimal keeps all its digits as text.
        types::named(self.constant(at)?)
            .map(|own| if own.is_decimal() && self.is_ingestion { DataType::Utf8 } else { own })
    }

    /// A value whose type only the row knows. A query's columns need `otherwise`.
    pub fn any_or(&self, otherwise: DataType) -> DataType {
        if self.is_ingestion { ANY } else { otherwise }
    }
}

pub(super) const BOOLEAN: Returns = |_| Ok(DataType::Boolean);
pub(super) const INT: Returns = |_| Ok(DataType::Int32);
pub(super) const LONG: Returns = |_| Ok(DataType::Int64);
pub(super) const DOUBLE: Returns = |_| Ok(DataType::Float64);
pub(super) const TEXT: Returns = |_| Ok(DataType::Utf8);
pub(super) const BYTES: Returns = |_| Ok(DataType::Binary);
pub(super) const COMMON: Returns = |shape| Ok(types::common(&shape.types));

/// For each argument, its last text and what was compiled from that.
pub(super) type Compiled = RefCell<Vec<Option<(String, Rc<dyn Any>)>>>;

/// The arguments in one row.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub variant: usize,
    pub is_ingestion: bool,
    pub args: &'a [Value<'a>],
    pub compiled: &'a Compiled,
}

impl<'a> Row<'a> {
    /// Null if it was left out.
    pub fn value(self, at: usize) -> Value<'a> {
        self.args.get(at).map_or(Value::Null, Value::borrowed)
    }

    pub fn has(self, at: usize) -> bool {
        self.args.get(at).is_some_and(|own| !own.is_null())
    }

    #[inline]
    pub fn text(self, at: usize) -> Result<Cow<'a, str>> {
        match self.args.get(at) {
            Some(Value::Text(text)) => Ok(Cow::Borrowed(text)),
            _ => self.value(at).into_text(),
        }
    }

    pub fn text_or(self, at: usize, absent: &'a str) -> Result<Cow<'a, str>> {
        if self.has(at) { self.text(at) } else { Ok(absent.into()) }
    }

    pub fn long(self, at: usize) -> Result<i64> {
        self.value(at).long()
    }

    pub fn long_or(self, at: usize, absent: i64) -> Result<i64> {
        if self.has(at) { self.long(at) } else { Ok(absent) }
    }

    pub fn double(self, at: usize) -> Result<f64> {
        self.value(at).double()
    }

    pub fn millis(self, at: usize) -> Result<i64> {
        self.value(at).timestamp()
    }

    /// During ingestion, two texts that are both numbers are ordered as numbers, since that is how CSV gives them.
    pub fn order(self, one: &Value<'_>, other: &Value<'_>) -> Result<Ordering> {
        if let (true, Value::Text(_), Value::Text(_)) = (self.is_ingestion, one, other)
            && let Some((one, other)) = one.number().zip(other.number())
        {
            return one.compare(&other);
        }
        one.compare(other)
    }

    /// UTC if it was left out.
    pub fn zone(self, at: usize) -> Result<Zone> {
        if self.has(at) { self.compile(at, Zone::parse).map(|zone| *zone) } else { Ok(Zone::UTC) }
    }

    /// Compiles an argument, unless the row before had the same.
    #[inline]
    pub fn compile<T: 'static>(self, at: usize, compile: impl FnOnce(&str) -> Result<T>) -> Result<Rc<T>> {
        let (text, slot) = (self.text(at)?, &mut self.compiled.borrow_mut()[at]);
        if let Some(known) =
            slot.as_ref().filter(|(last, _)| same_key(last, &text)).and_then(|(_, own)| own.clone().downcast().ok())
        {
            return Ok(known);
        }
        let compiled = Rc::new(compile(&text)?);
        *slot = Some((text.into_owned(), compiled.clone()));
        Ok(compiled)
    }
}
