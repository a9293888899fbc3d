//! One numbering of the strings in many columns.
//!
//! Each segment has a dictionary of its own, or none, so a search would hash the same strings again for each segment,
//! and once more to merge its partitions. A lexicon has a copy of each column with one dictionary for all of them, whose
//! keys are words as they stand. It never changes while a plan uses it, and a column that it lacks is simply hashed.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, ListArray, StringArray};
use arrow::buffer::{Buffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::Field as Item;
use hashbrown::HashMap;
use sluicer_error::{Error, Result};
use sluicer_mapping::{Column, Field, Kind, Layout};

use crate::scan::{MemoryLimit, for_each_chunk};
use crate::source::{Read, Terms, ValueType};
use crate::store::{EMPTY, Interner};

pub struct Lexicon {
    pub(crate) strings: Interner<Buffer, ScalarBuffer<i32>>,
    /// The same memory as `strings`.
    pub(crate) words: StringArray,
    /// `None` for one that has no values.
    columns: HashMap<String, Option<ArrayRef>>,
    column_bytes: usize,
}

impl Lexicon {
    pub fn has(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    /// Some rows of a column that was added under this name. Show these to a state in place of the original.
    pub fn column(&self, name: &str, rows: Range<usize>) -> Option<Result<Column>> {
        let array = self.columns.get(name)?.as_ref().map(|array| array.slice(rows.start, rows.len()));
        Some(Column::raw(Kind::Text, array.as_ref(), rows.len()))
    }

    pub fn word_count(&self) -> usize {
        self.strings.len()
    }

    /// The rows of all its columns together.
    pub fn row_count(&self) -> usize {
        self.columns.values().flatten().map(|column| column.len()).sum()
    }

    /// In bytes.
    pub fn memory(&self) -> usize {
        let strings = self.words.values().capacity() + self.words.offsets().inner().inner().capacity();
        strings + self.strings.table_bytes() + self.columns.allocation_size() + self.column_bytes
    }
}

pub struct LexiconBuilder {
    terms: Terms,
    /// The name, the layout and the word in each slot.
    columns: Vec<(String, Layout, Vec<i32>)>,
    column_bytes: usize,
}

impl Default for LexiconBuilder {
    fn default() -> Self {
        Self { terms: Terms::of_bytes(), columns: Vec::new(), column_bytes: 0 }
    }
}

impl LexiconBuilder {
    /// Adds a whole column of strings. One from an earlier lexicon costs little.
    pub fn add(&mut self, name: String, field: Arc<Field>, column: Column) -> Result<()> {
        let (layout, rows) = (column.layout().clone(), column.rows());
        let (slots, layout_bytes) = match &layout {
            Layout::Absent => (0, 0),
            Layout::Dense => (rows, 0),
            Layout::Sparse(valid) => (rows, valid.buffer().len()),
            Layout::Lists(offsets) => (offsets[rows] as usize, offsets.inner().inner().len()),
        };
        let (mut keys, with_values) = (vec![0; slots], column.exists());
        let column = Rc::new(Some((field, column)));
        for_each_chunk(&with_values, EMPTY, |chunk| {
            let read = Read::new(column.clone(), chunk.rows, ValueType::Text, MemoryLimit(usize::MAX))?;
            let slots = read.slots.clone();
            slots.iter().zip(self.terms.words(read).items).for_each(|(&slot, word)| keys[slot as usize] = word as i32);
            Ok(())
        })?;
        self.column_bytes += name.len() + layout_bytes + slots * size_of::<i32>();
        self.columns.push((name, layout, keys));
        Ok(())
    }

    /// In bytes.
    pub fn memory(&self) -> usize {
        self.terms.memory() + self.column_bytes
    }

    pub fn finish(self) -> Result<Lexicon> {
        let strings = self.terms.strings.frozen()?;
        let (bytes, bounds) = strings.parts();
        let words = StringArray::try_new(OffsetBuffer::new(bounds.clone()), bytes.clone(), None);
        let words = words.map_err(Error::internal)?;
        let column = |(name, layout, keys)| match layout {
            Layout::Absent => Ok((name, None)),
            layout => Ok((name, Some(to_array(layout, keys, &words)?))),
        };
        let columns = self.columns.into_iter().map(column).collect::<Result<_>>()?;
        Ok(Lexicon { strings, words, columns, column_bytes: self.column_bytes })
    }
}

fn to_array(layout: Layout, keys: Vec<i32>, words: &StringArray) -> Result<ArrayRef> {
    let valid = if let Layout::Sparse(valid) = &layout { Some(valid.clone()) } else { None };
    let values = DictionaryArray::try_new(Int32Array::new(keys.into(), valid), Arc::new(words.clone()));
    let values: ArrayRef = Arc::new(values.map_err(Error::internal)?);
    let Layout::Lists(offsets) = layout else { return Ok(values) };
    let item = Item::new_list_field(values.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(item.into(), offsets, values, None).map_err(Error::internal)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sluicer_mapping::Mapping;

    use super::*;

    #[test]
    fn a_column_without_values_stays_in_each_later_lexicon() {
        let mapping = Mapping::parse(&json!({"properties": {"tag": {"type": "keyword"}}})).unwrap();
        let nulls: ArrayRef = Arc::new(StringArray::new_null(3));
        let mut column = Column::raw(Kind::Text, Some(&nulls), 3).unwrap();
        for _ in 0..3 {
            let mut builder = LexiconBuilder::default();
            builder.add("empty".into(), mapping.field("tag").unwrap(), column).unwrap();
            column = builder.finish().unwrap().column("empty", 0..3).expect("it was added").unwrap();
            assert_eq!((column.rows(), column.exists().count_set_bits()), (3, 0));
        }
    }
}
