//! Collects one column's values, and picks its layout at the end.
//!
//! Only the values that exist are recorded, each with its row, so a row that lacks the field costs nothing here.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, FixedSizeBinaryArray, Float64Array, Int64Array, StringArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use prefetch_index::prefetch_index;
use sluicer_error::{Error, Result};

use crate::batch::list_array;
use crate::{Kind, Stored};

#[derive(Clone)]
pub struct ColumnBuilder {
    /// The row of each value, in ascending order.
    rows: Vec<u32>,
    /// Inside a nested object, which of its row's children each value belongs to. Otherwise empty.
    owners: Vec<u32>,
    data: Data,
}

#[derive(Clone)]
enum Data {
    Long(Vec<i64>),
    Double(Vec<f64>),
    /// There is one more offset than there are values.
    Text {
        offsets: Vec<usize>,
        bytes: Vec<u8>,
    },
    Ip(Vec<[u8; 16]>),
    Range(Vec<[[u8; 16]; 2]>),
}

impl ColumnBuilder {
    pub fn new(kind: Kind) -> Self {
        let data = match kind {
            Kind::Long => Data::Long(Vec::new()),
            Kind::Double => Data::Double(Vec::new()),
            Kind::Text => Data::Text { offsets: vec![0], bytes: Vec::new() },
            Kind::Ip => Data::Ip(Vec::new()),
            Kind::Range => Data::Range(Vec::new()),
        };
        Self { rows: Vec::new(), owners: Vec::new(), data }
    }

    /// Adds a value of the column's kind. Rows must not go backwards.
    #[inline(always)]
    pub fn push(&mut self, row: usize, value: &Stored<'_>) {
        match (&mut self.data, value) {
            (Data::Long(numbers), Stored::Long(number)) => append(numbers, *number),
            (Data::Double(numbers), Stored::Double(number)) => append(numbers, *number),
            (Data::Text { offsets, bytes }, Stored::Text(text)) => {
                bytes.extend_from_slice(text.as_bytes());
                load_room(bytes, text.len());
                append(offsets, bytes.len());
            }
            (Data::Ip(addresses), Stored::Ip(address)) => addresses.push(address.to_be_bytes()),
            (Data::Range(ranges), Stored::Range(low, high)) => ranges.push([low.to_be_bytes(), high.to_be_bytes()]),
            _ => unreachable!("a column is only given values of its own kind"),
        }
        append(&mut self.rows, row as u32);
    }

    /// Adds what `fill` appends, or nothing if it gives `None`.
    #[inline]
    pub(crate) fn push_doubles(&mut self, row: usize, fill: impl FnOnce(&mut Vec<f64>) -> Option<()>) -> Option<()> {
        let Data::Double(numbers) = &mut self.data else { return None };
        let Some(()) = fill(numbers) else {
            numbers.truncate(self.rows.len());
            return None;
        };
        let count = numbers.len() - self.rows.len();
        self.rows.resize(numbers.len(), row as u32);
        load_room(numbers, count);
        load_room(&self.rows, count);
        Some(())
    }

    /// Makes room for `times` as much again as it holds.
    pub(crate) fn reserve_times(&mut self, times: usize) {
        let values = self.rows.len() * times;
        self.rows.reserve(values);
        match &mut self.data {
            Data::Long(numbers) => numbers.reserve(values),
            Data::Double(numbers) => numbers.reserve(values),
            Data::Text { offsets, bytes } => {
                offsets.reserve(values);
                bytes.reserve(bytes.len() * times);
            }
            Data::Ip(addresses) => addresses.reserve(values),
            Data::Range(ranges) => ranges.reserve(values),
        }
    }

    pub(crate) fn text_bytes(&self) -> usize {
        if let Data::Text { bytes, .. } = &self.data { bytes.len() } else { 0 }
    }

    /// Names the child that the value just pushed belongs to.
    pub(crate) fn push_owner(&mut self, child: u32) {
        self.owners.push(child);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// How many values there are in `row` and later rows.
    pub(crate) fn count_from(&self, row: usize) -> usize {
        self.rows.iter().rev().take_while(|&&own| own as usize >= row).count()
    }

    pub(crate) fn discard_from(&mut self, row: usize) {
        let kept = self.rows.len() - self.count_from(row);
        self.rows.truncate(kept);
        self.owners.truncate(kept);
        match &mut self.data {
            Data::Long(numbers) => numbers.truncate(kept),
            Data::Double(numbers) => numbers.truncate(kept),
            Data::Text { offsets, bytes } => {
                offsets.truncate(kept + 1);
                bytes.truncate(offsets[kept]);
            }
            Data::Ip(addresses) => addresses.truncate(kept),
            Data::Range(ranges) => ranges.truncate(kept),
        }
    }

    pub(crate) fn widen(&mut self) {
        if let Data::Long(numbers) = &self.data {
            self.data = Data::Double(numbers.iter().map(|&number| number as f64).collect());
        }
    }

    /// A flat array if no row has several values, and lists otherwise.
    pub fn finish(self, rows: usize) -> Result<ArrayRef> {
        Ok(self.finish_with_owners(rows)?.0)
    }

    /// As [`Self::finish`], but a row's values keep their order and their repeats.
    pub(crate) fn finish_as_pushed(self, rows: usize) -> Result<ArrayRef> {
        self.into_array(rows)
    }

    pub(crate) fn finish_with_owners(mut self, rows: usize) -> Result<(ArrayRef, Option<ArrayRef>)> {
        if !self.is_flat() {
            self.put_in_order();
        }
        let owners = (!self.owners.is_empty()).then(|| {
            let data = Data::Long(self.owners.iter().map(|&child| child.into()).collect());
            Self { rows: self.rows.clone(), owners: Vec::new(), data }.into_array(rows)
        });
        Ok((self.into_array(rows)?, owners.transpose()?))
    }

    fn is_flat(&self) -> bool {
        self.rows.is_sorted_by(|a, b| a < b)
    }

    /// Sorts each document's values and drops repeats of all but numbers, as Lucene's doc values do.
    fn put_in_order(&mut self) {
        match &mut self.data {
            Data::Long(numbers) if self.owners.is_empty() => return sort_each_row(numbers, &self.rows, i64::cmp),
            Data::Double(numbers) if self.owners.is_empty() => {
                return sort_each_row(numbers, &self.rows, f64::total_cmp);
            }
            _ => {}
        }
        let document = |at: usize| (self.rows[at], self.owners.get(at));
        let compare = |&a: &usize, &b: &usize| document(a).cmp(&document(b)).then_with(|| self.data.compare(a, b));
        let mut order: Vec<usize> = (0..self.rows.len()).collect();
        for row in order.chunk_by_mut(|&a, &b| self.rows[a] == self.rows[b]) {
            row.sort_unstable_by(compare);
        }
        if !matches!(self.data, Data::Long(_) | Data::Double(_)) {
            order.dedup_by(|a, b| compare(a, b).is_eq());
        }
        self.data = self.data.gather(&order);
        self.rows = gather(&self.rows, &order);
        if !self.owners.is_empty() {
            self.owners = gather(&self.owners, &order);
        }
    }

    fn into_array(self, rows: usize) -> Result<ArrayRef> {
        if !self.is_flat() {
            let mut lengths = vec![0; rows];
            self.rows.iter().for_each(|&row| lengths[row as usize] += 1);
            return list_array(OffsetBuffer::from_lengths(lengths), self.data.into_array(None)?);
        }
        if self.rows.len() == rows {
            return self.data.into_array(None);
        }
        let mut valid = BooleanBufferBuilder::new(rows);
        valid.append_n(rows, false);
        self.rows.iter().for_each(|&row| valid.set_bit(row as usize, true));
        self.data.scatter(&self.rows, rows).into_array(Some(NullBuffer::new(valid.finish())))
    }
}

impl Data {
    fn compare(&self, a: usize, b: usize) -> Ordering {
        match self {
            Self::Long(numbers) => numbers[a].cmp(&numbers[b]),
            Self::Double(numbers) => numbers[a].total_cmp(&numbers[b]),
            Self::Text { offsets, bytes } => bytes[offsets[a]..offsets[a + 1]].cmp(&bytes[offsets[b]..offsets[b + 1]]),
            Self::Ip(addresses) => addresses[a].cmp(&addresses[b]),
            Self::Range(ranges) => ranges[a].cmp(&ranges[b]),
        }
    }

    fn gather(&self, order: &[usize]) -> Self {
        match self {
            Self::Long(numbers) => Self::Long(gather(numbers, order)),
            Self::Double(numbers) => Self::Double(gather(numbers, order)),
            Self::Text { offsets, bytes } => {
                let (mut new_offsets, mut new_bytes) = (vec![0], Vec::with_capacity(bytes.len()));
                for &at in order {
                    new_bytes.extend_from_slice(&bytes[offsets[at]..offsets[at + 1]]);
                    new_offsets.push(new_bytes.len());
                }
                Self::Text { offsets: new_offsets, bytes: new_bytes }
            }
            Self::Ip(addresses) => Self::Ip(gather(addresses, order)),
            Self::Range(ranges) => Self::Range(gather(ranges, order)),
        }
    }

    /// Moves each value to the slot of its row.
    fn scatter(self, places: &[u32], rows: usize) -> Self {
        match self {
            Self::Long(numbers) => Self::Long(scatter(&numbers, places, rows)),
            Self::Double(numbers) => Self::Double(scatter(&numbers, places, rows)),
            Self::Text { offsets, bytes } => {
                let mut spread = Vec::with_capacity(rows + 1);
                places.iter().zip(offsets).for_each(|(&row, start)| spread.resize(row as usize + 1, start));
                spread.resize(rows + 1, bytes.len());
                Self::Text { offsets: spread, bytes }
            }
            Self::Ip(addresses) => Self::Ip(scatter(&addresses, places, rows)),
            Self::Range(ranges) => Self::Range(scatter(&ranges, places, rows)),
        }
    }

    fn into_array(self, valid: Option<NullBuffer>) -> Result<ArrayRef> {
        let wide = |width, bytes: Vec<u8>, valid| Arc::new(FixedSizeBinaryArray::new(width, bytes.into(), valid));
        Ok(match self {
            Self::Long(numbers) => Arc::new(Int64Array::new(numbers.into(), valid)),
            Self::Double(numbers) => Arc::new(Float64Array::new(numbers.into(), valid)),
            Self::Text { offsets, bytes } => {
                let texts = StringArray::try_new(narrow_offsets(&offsets)?, Buffer::from_vec(bytes), valid);
                Arc::new(texts.map_err(Error::internal)?)
            }
            Self::Ip(addresses) => wide(16, addresses.into_flattened(), valid),
            Self::Range(ranges) => wide(32, ranges.into_flattened().into_flattened(), valid),
        })
    }
}

/// Starts to load the memory behind a buffer's end, for `count` more items. A batch fills more buffers at once than the
/// processor follows by itself.
#[inline(always)]
pub(crate) fn load_room<T>(buffer: &[T], count: usize) {
    const LINE_BYTES: usize = 64;
    const MOST_LINES: usize = 32;
    let per_line = LINE_BYTES / size_of::<T>();
    for line in 0..(count / per_line + 1).min(MOST_LINES) {
        prefetch_index(buffer, buffer.len() + (line + 1) * per_line);
    }
}

/// Pushes, and prepares for the next.
#[inline(always)]
fn append<T>(buffer: &mut Vec<T>, item: T) {
    buffer.push(item);
    load_room(buffer, 1);
}

pub(crate) fn narrow_offsets(offsets: &[usize]) -> Result<OffsetBuffer<i32>> {
    if offsets.last().is_some_and(|&end| i32::try_from(end).is_err()) {
        let reason = "one field holds more than 2 GB in this batch; send fewer documents at once";
        return Err(Error::new(sluicer_error::Kind::TooLarge, "illegal_argument_exception", reason));
    }
    Ok(OffsetBuffer::new(offsets.iter().map(|&offset| offset as i32).collect()))
}

fn sort_each_row<T>(mut values: &mut [T], rows: &[u32], compare: impl Fn(&T, &T) -> Ordering) {
    for row in rows.chunk_by(|a, b| a == b) {
        values.split_off_mut(..row.len()).unwrap_or_default().sort_unstable_by(&compare);
    }
}

fn gather<T: Copy>(values: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&at| values[at]).collect()
}

fn scatter<T: Copy + Default>(values: &[T], places: &[u32], rows: usize) -> Vec<T> {
    let mut spread = vec![T::default(); rows];
    places.iter().zip(values).for_each(|(&row, &value)| spread[row as usize] = value);
    spread
}
