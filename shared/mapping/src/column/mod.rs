//! A typed view of one field in one batch.
//!
//! A column is [`Values`], indexed by *slot*, and a [`Layout`] that says which slots belong to which row. A pass matches
//! on the values once and hands a closure to [`Column::for_each`] or [`Column::rows_where`], which match on the layout
//! once, so that nothing is dispatched for each row. Slots that belong to no row hold arbitrary values.

mod build;
mod nested;

use std::borrow::Cow;
use std::ops::{Range, RangeBounds};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use sluicer_error::{Error, Result};

pub use build::ColumnBuilder;
pub(crate) use build::{load_room, narrow_offsets};
pub use nested::Children;

use crate::field::{FLATTENED_SEPARATOR, is_longer};
use crate::{Field, FieldType, Interval, Kind, Stored};

#[derive(Clone, Debug)]
pub struct Column {
    rows: usize,
    layout: Layout,
    values: Values,
}

#[derive(Clone, Debug)]
pub enum Layout {
    /// No row has a value.
    Absent,
    /// Every row has one value, and its slot is its number.
    Dense,
    /// As `Dense`, for the valid rows only.
    Sparse(NullBuffer),
    /// A row has the slots between two offsets, in ascending order of value. Strings and addresses do not repeat.
    Lists(OffsetBuffer<i32>),
}

#[derive(Clone, Debug)]
pub enum Values {
    Long(ScalarBuffer<i64>),
    Double(ScalarBuffer<f64>),
    Text(StringArray),
    /// The words are in no order, may repeat, and may include some that no row uses.
    Dictionary {
        keys: ScalarBuffer<i32>,
        words: StringArray,
    },
    Ip(Ips),
    Range(Ranges),
}

#[derive(Clone, Debug)]
pub struct Ips(Buffer);

impl Ips {
    #[inline]
    pub fn get(&self, slot: usize) -> u128 {
        u128::from_be_bytes(self.0.as_chunks().0[slot])
    }
}

#[derive(Clone, Debug)]
pub struct Ranges(Ips);

impl Ranges {
    /// Both ends, inclusive, as order keys.
    #[inline]
    pub fn get(&self, slot: usize) -> (u128, u128) {
        (self.0.get(2 * slot), self.0.get(2 * slot + 1))
    }
}

impl Values {
    fn of(array: &ArrayRef) -> Result<Self> {
        let wide = || Ips(array.as_fixed_size_binary().values().clone());
        Ok(match array.data_type() {
            DataType::Int64 => Self::Long(array.as_primitive::<Int64Type>().values().clone()),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().values().clone()),
            DataType::Utf8 => Self::Text(array.as_string().clone()),
            DataType::Dictionary(key, word) if **key == DataType::Int32 && **word == DataType::Utf8 => {
                let dictionary = array.as_dictionary::<Int32Type>();
                let words = dictionary.values().as_string().clone();
                Self::Dictionary { keys: dictionary.keys().values().clone(), words }
            }
            DataType::FixedSizeBinary(16) => Self::Ip(wide()),
            DataType::FixedSizeBinary(32) => Self::Range(Ranges(wide())),
            other => return Err(Error::corrupt(format!("a column has the unknown type {other}"))),
        })
    }

    fn empty(kind: Kind) -> Self {
        match kind {
            Kind::Long => Self::Long(Vec::new().into()),
            Kind::Double => Self::Double(Vec::new().into()),
            Kind::Text => Self::Text(StringArray::new_null(0)),
            Kind::Ip => Self::Ip(Ips(Buffer::default())),
            Kind::Range => Self::Range(Ranges(Ips(Buffer::default()))),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Long(_) => Kind::Long,
            Self::Double(_) => Kind::Double,
            Self::Text(_) | Self::Dictionary { .. } => Kind::Text,
            Self::Ip(_) => Kind::Ip,
            Self::Range(_) => Kind::Range,
        }
    }
}

impl Column {
    /// The field's values as a search sees them, from the array named [`Field::column`], if the batch has one.
    ///
    /// The values are always of the field's [`Kind`]. A field inside a nested object has none here, unless it is
    /// included in the root: see [`Children::column`].
    pub fn new(field: &Field, array: Option<&ArrayRef>, rows: usize) -> Result<Self> {
        Self::raw(field.kind(), array.filter(|_| field.in_root), rows)?.seen_as(field)
    }

    pub fn read(field: &Field, batch: &RecordBatch) -> Result<Self> {
        Self::new(field, batch.column_by_name(&field.column), batch.num_rows())
    }

    /// The same string in every row.
    pub fn constant(text: &str, rows: usize) -> Self {
        let values = Values::Dictionary { keys: vec![0; rows].into(), words: StringArray::from(vec![text]) };
        Self { rows, layout: Layout::Dense, values }
    }

    /// An array as it is, with no field's rules applied. `kind` is only used if there is no array.
    pub fn raw(kind: Kind, array: Option<&ArrayRef>, rows: usize) -> Result<Self> {
        let Some(array) = array.filter(|array| array.null_count() < rows) else {
            return Ok(Self { rows, layout: Layout::Absent, values: Values::empty(kind) });
        };
        let (layout, values) = match array.as_list_opt::<i32>() {
            Some(lists) => (Layout::Lists(lists.offsets().clone()), lists.values()),
            None => (Layout::flat(array.nulls().cloned()), array),
        };
        Ok(Self { rows, layout, values: Values::of(values)? })
    }

    fn seen_as(mut self, field: &Field) -> Result<Self> {
        if let (Kind::Double, Values::Long(numbers)) = (field.kind(), &self.values) {
            self.values = Values::Double(numbers.iter().map(|&number| number as f64).collect());
        }
        if self.values.kind() != field.kind() {
            return Err(Error::unavailable(format!("the type of field [{}] has just changed; retry", field.name)));
        }
        match (field.field_type, field.constant_value(), field.ignore_above) {
            (FieldType::ConstantKeyword, Some(text), _) => Ok(Self::constant(text, self.rows)),
            (FieldType::Flattened, ..) => self.flattened(field.flattened_key.as_deref()),
            (.., Some(limit)) => self.not_longer_than(limit),
            _ => Ok(self),
        }
    }

    fn flattened(&self, wanted: Option<&str>) -> Result<Self> {
        self.rebuilt(|slot| {
            let (key, value) = self.text(slot)?.split_once(FLATTENED_SEPARATOR)?;
            wanted.is_none_or(|wanted| wanted == key).then_some(value)
        })
    }

    fn not_longer_than(self, limit: usize) -> Result<Self> {
        let (Values::Text(words) | Values::Dictionary { words, .. }) = &self.values else { return Ok(self) };
        if words.offsets().lengths().max().is_none_or(|longest| longest <= limit) {
            return Ok(self);
        }
        if matches!(self.layout, Layout::Lists(_)) {
            return self.rebuilt(|slot| self.text(slot).filter(|text| !is_longer(text, limit)));
        }
        let kept = NullBuffer::new(self.rows_with_text(|text| !is_longer(text, limit)));
        Ok(Self { layout: Layout::flat(Some(kept)), ..self })
    }

    fn rebuilt<'a>(&self, text_for: impl Fn(usize) -> Option<&'a str>) -> Result<Self> {
        let mut builder = ColumnBuilder::new(Kind::Text);
        self.for_each(|row, slot| {
            if let Some(text) = text_for(slot) {
                builder.push(row, &Stored::Text(text.into()));
            }
        });
        Self::raw(Kind::Text, Some(&builder.finish(self.rows)?), self.rows)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn values(&self) -> &Values {
        &self.values
    }

    #[inline]
    pub fn slots(&self, row: usize) -> Range<usize> {
        match &self.layout {
            Layout::Absent => 0..0,
            Layout::Dense => row..row + 1,
            Layout::Sparse(valid) => row..row + usize::from(valid.is_valid(row)),
            Layout::Lists(offsets) => between(offsets, row),
        }
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Stored<'_> {
        match &self.values {
            Values::Long(numbers) => Stored::Long(numbers[slot]),
            Values::Double(numbers) => Stored::Double(numbers[slot]),
            Values::Text(_) | Values::Dictionary { .. } => Stored::Text(Cow::Borrowed(self.text(slot).unwrap_or(""))),
            Values::Ip(addresses) => Stored::Ip(addresses.get(slot)),
            Values::Range(ranges) => {
                let (low, high) = ranges.get(slot);
                Stored::Range(low, high)
            }
        }
    }

    /// The string in a slot, if this is a column of strings.
    #[inline]
    pub fn text(&self, slot: usize) -> Option<&str> {
        match &self.values {
            Values::Text(texts) => Some(texts.value(slot)),
            Values::Dictionary { keys, words } => Some(words.value(keys[slot] as usize)),
            _ => None,
        }
    }

    /// Calls `visit(row, slot)` for every value, in order.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        match &self.layout {
            Layout::Absent => {}
            Layout::Dense => (0..self.rows).for_each(|row| visit(row, row)),
            Layout::Sparse(valid) => valid.valid_indices().for_each(|row| visit(row, row)),
            Layout::Lists(offsets) => {
                (0..self.rows).for_each(|row| between(offsets, row).for_each(|slot| visit(row, slot)));
            }
        }
    }

    /// Calls `visit(position in rows, slot)` for every value of the given rows.
    #[inline]
    pub fn for_each_in(&self, rows: &[u32], mut visit: impl FnMut(usize, usize)) {
        let rows = rows.iter().map(|&row| row as usize).enumerate();
        match &self.layout {
            Layout::Absent => {}
            Layout::Dense => rows.for_each(|(at, row)| visit(at, row)),
            Layout::Sparse(valid) => rows.filter(|&(_, row)| valid.is_valid(row)).for_each(|(at, row)| visit(at, row)),
            Layout::Lists(offsets) => rows.for_each(|(at, row)| between(offsets, row).for_each(|slot| visit(at, slot))),
        }
    }

    /// The rows in which some slot passes.
    #[inline]
    pub fn rows_where(&self, mut passes: impl FnMut(usize) -> bool) -> BooleanBuffer {
        match &self.layout {
            Layout::Absent => BooleanBuffer::new_unset(self.rows),
            Layout::Dense => BooleanBuffer::collect_bool(self.rows, passes),
            Layout::Sparse(valid) => BooleanBuffer::collect_bool(self.rows, |row| valid.is_valid(row) && passes(row)),
            Layout::Lists(offsets) => {
                BooleanBuffer::collect_bool(self.rows, |row| between(offsets, row).any(&mut passes))
            }
        }
    }

    /// The rows in which some string passes. The words of a dictionary are tested once each.
    pub fn rows_with_text(&self, mut passes: impl FnMut(&str) -> bool) -> BooleanBuffer {
        match &self.values {
            Values::Text(texts) => self.rows_where(|slot| passes(texts.value(slot))),
            Values::Dictionary { keys, words } => {
                let passed: Vec<bool> = (0..words.len()).map(|key| passes(words.value(key))).collect();
                self.rows_where(|slot| passed[keys[slot] as usize])
            }
            _ => BooleanBuffer::new_unset(self.rows),
        }
    }

    /// The rows with a value in the interval, or with a range that intersects it.
    pub fn rows_within(&self, interval: &Interval) -> BooleanBuffer {
        match (&self.values, interval) {
            (Values::Long(numbers), Interval::Long(range)) => self.rows_between(numbers, *range.start(), *range.end()),
            (Values::Double(numbers), Interval::Double(range)) => {
                self.rows_between(numbers, *range.start(), *range.end())
            }
            (Values::Ip(addresses), Interval::Ip(range)) => {
                self.rows_where(|slot| range.contains(&addresses.get(slot)))
            }
            (Values::Range(ranges), Interval::Range(range)) => self.rows_where(|slot| {
                let (low, high) = ranges.get(slot);
                low <= *range.end() && high >= *range.start()
            }),
            (_, Interval::Text(low, high)) => {
                let range = (low.as_ref().map(String::as_str), high.as_ref().map(String::as_str));
                self.rows_with_text(|text| RangeBounds::<str>::contains(&range, text))
            }
            _ => BooleanBuffer::new_unset(self.rows),
        }
    }

    fn rows_between<T: Copy + PartialOrd>(&self, numbers: &[T], low: T, high: T) -> BooleanBuffer {
        let within = |slot: usize| (numbers[slot] >= low) & (numbers[slot] <= high);
        match &self.layout {
            // Testing every slot and masking afterwards has no branch to mispredict.
            Layout::Sparse(valid) => &BooleanBuffer::collect_bool(self.rows, within) & valid.inner(),
            _ => self.rows_where(within),
        }
    }

    /// The rows that have a value.
    pub fn exists(&self) -> BooleanBuffer {
        match &self.layout {
            Layout::Dense => BooleanBuffer::new_set(self.rows),
            Layout::Sparse(valid) => valid.inner().clone(),
            _ => self.rows_where(|_| true),
        }
    }
}

impl Layout {
    fn flat(valid: Option<NullBuffer>) -> Self {
        valid.filter(|valid| valid.null_count() > 0).map_or(Self::Dense, Self::Sparse)
    }
}

#[inline]
fn between(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}
