//! The values of a chunk's rows, in flat vectors.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use arrow::array::StringArray;
use arrow::buffer::NullBuffer;
use sluicer_error::Result;
use sluicer_mapping::{Column, Layout, Stored, Values as Columnar};

use super::ValueType;
use crate::scan::{FieldColumn, MemoryLimit};

/// For each value, the position of its row in the chunk. `None` while value `n` belongs to position `n`.
#[derive(Default)]
pub(crate) struct Owners {
    positions: Option<Vec<u32>>,
    count: usize,
}

impl Owners {
    #[inline]
    fn push(&mut self, position: usize) {
        if self.positions.is_some() || position != self.count {
            self.positions.get_or_insert_with(|| (0..self.count as u32).collect()).push(position as u32);
        }
        self.count += 1;
    }

    #[inline]
    pub fn get(&self, at: usize) -> usize {
        self.positions.as_ref().map_or(at, |positions| positions[at] as usize)
    }

    /// Given something for each row of the chunk, that of each value.
    pub fn pick<'a>(&self, by_position: &'a [u32]) -> Cow<'a, [u32]> {
        match &self.positions {
            None => by_position[..self.count].into(),
            Some(positions) => positions.iter().map(|&position| by_position[position as usize]).collect(),
        }
    }

    /// How many rows have a value.
    pub fn distinct_count(&self) -> usize {
        self.positions.as_ref().map_or(self.count, |positions| positions.chunk_by(|a, b| a == b).count())
    }

    pub fn runs(&self, rows: usize) -> Runs {
        let mut starts = vec![0; rows + 1];
        (0..self.count).for_each(|at| starts[self.get(at) + 1] += 1);
        (0..rows).for_each(|position| starts[position + 1] += starts[position]);
        Runs(starts)
    }
}

/// Where the values of each row lie.
pub(crate) struct Runs(Vec<u32>);

impl Runs {
    #[inline]
    pub fn of(&self, position: usize) -> Range<usize> {
        self.0[position] as usize..self.0[position + 1] as usize
    }
}

pub(crate) struct Values<T> {
    pub items: Vec<T>,
    pub owners: Owners,
}

impl<T> Values<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { items: Vec::with_capacity(capacity), owners: Owners::default() }
    }

    #[inline]
    pub fn extend(&mut self, position: usize, items: impl IntoIterator<Item = T>) {
        for item in items {
            self.items.push(item);
            self.owners.push(position);
        }
    }

    #[inline]
    pub fn map<U>(self, map: impl FnMut(T) -> U) -> Values<U> {
        Values { items: self.items.into_iter().map(map).collect(), owners: self.owners }
    }

    pub fn flat_map<U>(self, mut map: impl FnMut(T) -> Option<U>) -> Values<U> {
        let mut mapped = Values::with_capacity(self.items.len());
        self.items.into_iter().enumerate().for_each(|(at, item)| mapped.extend(self.owners.get(at), map(item)));
        mapped
    }

    pub fn try_flat_map<I: IntoIterator>(self, limit: MemoryLimit, map: impl Fn(T) -> I) -> Result<Values<I::Item>> {
        let mut mapped = Values::with_capacity(self.items.len());
        for (at, item) in self.items.into_iter().enumerate() {
            mapped.extend(self.owners.get(at), map(item));
            limit.check_values(mapped.items.len())?;
        }
        Ok(mapped)
    }
}

impl Values<u64> {
    /// Removes repeats within each row.
    pub fn distinct(mut self) -> Self {
        let Some(positions) = self.owners.positions.as_ref().filter(|all| !all.is_sorted_by(|a, b| a < b)) else {
            return self;
        };
        let (mut distinct, mut rest) = (Self::with_capacity(positions.len()), self.items.as_mut_slice());
        for run in positions.chunk_by(|a, b| a == b) {
            let items;
            (items, rest) = rest.split_at_mut(run.len());
            items.sort_unstable();
            distinct.extend(run[0] as usize, items.chunk_by(|a, b| a == b).map(|same| same[0]));
        }
        distinct
    }
}

/// The slots of those `rows` that have a value. It has no branch on that, which would be a guess.
fn valid_slots(valid: &NullBuffer, rows: &[u32]) -> Values<u32> {
    let (bytes, offset) = (valid.validity(), valid.offset());
    let (mut positions, mut count) = (vec![0; rows.len()], 0);
    for (position, &row) in rows.iter().enumerate() {
        let bit = offset + row as usize;
        positions[count] = position as u32;
        count += usize::from(bytes[bit / 8] >> (bit % 8) & 1);
    }
    positions.truncate(count);
    let items = positions.iter().map(|&position| rows[position as usize]).collect();
    Values { items, owners: Owners { positions: (count < rows.len()).then_some(positions), count } }
}

/// The slots of all values of `rows`. It has no loop over a row's values, whose end would be a guess.
fn listed_slots(offsets: &[i32], rows: &[u32], limit: MemoryLimit) -> Result<Values<u32>> {
    let lists = rows.iter().map(|&row| offsets[row as usize] as u32..offsets[row as usize + 1] as u32);
    let count = lists.clone().map(|list| list.len()).sum();
    limit.check_values(count)?;
    // A value's position is the number of lists that end before it.
    let (mut positions, mut end) = (vec![0; count + 1], 0);
    let place = |list: Range<u32>| {
        end += list.end - list.start;
        positions[end as usize] += 1;
        list.end.wrapping_sub(end)
    };
    let shifts: Vec<u32> = lists.map(place).collect();
    positions.truncate(count);
    let mut ended = 0;
    let slot = |(position, at): (&mut u32, u32)| {
        ended += *position;
        *position = ended;
        shifts[ended as usize].wrapping_add(at)
    };
    let items = positions.iter_mut().zip(0..count as u32).map(slot).collect();
    Ok(Values { items, owners: Owners { positions: Some(positions), count } })
}

pub(super) fn is_same_array(one: &StringArray, other: &StringArray) -> bool {
    one.offsets().ptr_eq(other.offsets()) && one.values().ptr_eq(other.values())
}

/// Marks a slot that is a position among the made values, not in the column.
const MADE: u32 = 1 << 31;

/// A source's values for a chunk, ascending within each row. They stay in their column where they can.
pub(crate) struct Read {
    pub owners: Owners,
    pub slots: Vec<u32>,
    pub value_type: ValueType,
    column: Rc<FieldColumn>,
    made: Vec<Stored<'static>>,
}

impl Read {
    pub fn new(column: Rc<FieldColumn>, rows: &[u32], value_type: ValueType, limit: MemoryLimit) -> Result<Self> {
        let slots = match column.as_ref().as_ref().map_or(&Layout::Absent, |(_, column)| column.layout()) {
            Layout::Absent => Values::with_capacity(0),
            Layout::Dense => Values { items: rows.into(), owners: Owners { positions: None, count: rows.len() } },
            Layout::Sparse(valid) => valid_slots(valid, rows),
            Layout::Lists(offsets) => listed_slots(offsets, rows, limit)?,
        };
        Ok(Self { owners: slots.owners, slots: slots.items, value_type, column, made: Vec::new() })
    }

    pub fn made(values: Values<Stored<'static>>, value_type: ValueType) -> Self {
        let slots = (0..values.items.len() as u32).map(|at| at | MADE).collect();
        Self { owners: values.owners, slots, value_type, column: Rc::new(None), made: values.items }
    }

    /// Gives `missing` to each of the chunk's rows that has no value.
    pub(super) fn or(mut self, missing: &Stored<'static>, rows: usize) -> Self {
        let (runs, filler) = (self.owners.runs(rows), self.made.len() as u32 | MADE);
        let mut slots = Values::with_capacity(rows);
        for position in 0..rows {
            let own = &self.slots[runs.of(position)];
            slots.extend(position, own.iter().copied().chain(own.is_empty().then_some(filler)));
        }
        if slots.items.len() > self.slots.len() {
            self.made.push(missing.clone());
        }
        Self { owners: slots.owners, slots: slots.items, ..self }
    }

    /// The column, if all the values are in it.
    pub(super) fn plain_column(&self) -> Option<&Column> {
        self.column.as_ref().as_ref().filter(|_| self.made.is_empty()).map(|(_, column)| column)
    }

    /// The key of each value, if the column has this very dictionary. `of_made` stands in for the values that it lacks.
    pub(super) fn keys_in(
        &self,
        dictionary: &StringArray,
        of_made: impl FnMut(&Stored<'static>) -> u64,
    ) -> Option<Vec<u64>> {
        let Columnar::Dictionary { keys, words } = self.column.as_ref().as_ref()?.1.values() else { return None };
        is_same_array(words, dictionary).then(|| {
            let made: Vec<_> = self.made.iter().map(of_made).collect();
            self.gather(|slot| keys.get(slot).map_or_else(|| made[slot - MADE as usize], |&key| key as u64))
        })
    }

    /// False if no row can have a value twice. A column keeps a row's strings once, unless nested objects own them.
    pub fn may_repeat(&self) -> bool {
        let is_from_column = self.column.as_ref().as_ref().is_some_and(|(field, _)| field.nested_parent.is_none());
        !(is_from_column && matches!(self.value_type, ValueType::Text | ValueType::Ip))
    }

    #[inline]
    pub fn get(&self, at: usize) -> Stored<'_> {
        let slot = self.slots[at];
        match self.column.as_ref() {
            Some((_, column)) if slot & MADE == 0 => column.get(slot as usize),
            _ => match &self.made[(slot & !MADE) as usize] {
                Stored::Text(text) => Stored::Text(Cow::Borrowed(text)),
                other => other.clone(),
            },
        }
    }

    pub fn double(&self, at: usize) -> f64 {
        self.value_type.double(&self.get(at))
    }

    pub fn iter(&self) -> impl Iterator<Item = Stored<'_>> {
        (0..self.slots.len()).map(|at| self.get(at))
    }

    pub fn map<T>(self, map: impl FnMut(Stored) -> T) -> Values<T> {
        Values { items: self.iter().map(map).collect(), owners: self.owners }
    }

    /// What `of_slot` gives for each value's slot in the [`Read::plain_column`].
    #[inline]
    pub(super) fn gather<T>(&self, mut of_slot: impl FnMut(usize) -> T) -> Vec<T> {
        self.slots.iter().map(|&slot| of_slot(slot as usize)).collect()
    }

    /// [`Read::gather`] from one of the column's buffers.
    #[inline]
    pub(super) fn gather_from<V: Copy, T>(&self, buffer: &[V], convert: impl Fn(V) -> T) -> Vec<T> {
        self.gather(move |slot| convert(buffer[slot]))
    }
}
