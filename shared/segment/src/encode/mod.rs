//! Encodes columns of text and of decimals as Parquet pages, faster than Parquet's own writer.
//!
//! That writer finds runs in the levels and in the dictionary numbers, a value at a time. Here all are packed as bits,
//! and the runs are left to zstd.
//!
//! ```text
//! page: repetition levels, in lists | definition levels | values, or the width of their numbers u8 and those numbers
//! ```

mod bits;
mod decimals;
#[cfg(test)]
mod tests;
mod texts;

use std::ops::Range;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, downcast_array};
use arrow::datatypes::{DataType, Field};
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnChunkMetaDataBuilder};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use crate::chunk::Chunk;
use decimals::Decimals;
use texts::Texts;

pub const ZSTD_LEVEL: i32 = 1;
pub const PAGE_ROWS: usize = 8192;
pub const PAGE_BYTES: usize = 256 << 10;
pub const TEXT_DICTIONARY_BYTES: usize = 2 << 20;
pub const DECIMAL_DICTIONARY_BYTES: usize = 64 << 10;
const PAGE_VALUES: usize = PAGE_BYTES / size_of::<f64>();

/// What differs by the type of a column's values.
trait Values: Default {
    type Items: Array + From<ArrayData>;

    /// Adds to the open page. Returns false to leave the column to Parquet's writer.
    fn add(&mut self, items: &Self::Items, range: Range<usize>) -> bool;

    fn end_page(&mut self, out: &mut Vec<u8>) -> Encoding;

    /// Writes the dictionary, and returns how many values it has.
    fn write_dictionary(&mut self, out: &mut Vec<u8>) -> usize;

    fn describe(&self, metadata: ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder;
}

/// `None` for other types, for lists with a null in them, and for text that outgrows its dictionary.
pub fn encode(
    field: &Field,
    arrays: impl Iterator<Item = Result<ArrayRef>>,
    column: ColumnDescPtr,
) -> Result<Option<Chunk>> {
    let (item, is_list) = match field.data_type() {
        DataType::List(item) => (&**item, true),
        _ => (field, false),
    };
    match item.data_type() {
        _ if !field.is_nullable() || !item.is_nullable() => Ok(None),
        DataType::Utf8 => Encoder::<Texts>::new(is_list)?.encode(arrays, column),
        DataType::Float64 => Encoder::<Decimals>::new(is_list)?.encode(arrays, column),
        _ => Ok(None),
    }
}

struct Encoder<V> {
    is_list: bool,
    /// How many values each row of the open page has, unless it is null, and their sum.
    lengths: Vec<Option<usize>>,
    count: usize,
    values: V,
    /// Each with its number of rows.
    pages: Vec<(CompressedPage, usize)>,
    compressor: Compressor<'static>,
}

impl<V: Values> Encoder<V> {
    fn new(is_list: bool) -> Result<Self> {
        let (lengths, count, values, pages) = Default::default();
        Ok(Self { is_list, lengths, count, values, pages, compressor: Compressor::new(ZSTD_LEVEL)? })
    }

    fn encode(
        mut self,
        arrays: impl Iterator<Item = Result<ArrayRef>>,
        column: ColumnDescPtr,
    ) -> Result<Option<Chunk>> {
        for array in arrays {
            if !self.add(&array?)? {
                return Ok(None);
            }
        }
        self.end_page()?;
        if self.pages[0].0.encoding() == Encoding::RLE_DICTIONARY {
            let mut plain = Vec::new();
            let num_values = self.values.write_dictionary(&mut plain) as u32;
            let buf = self.compressor.compress(&plain)?.into();
            let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            self.pages.insert(0, (CompressedPage::new(page, plain.len()), 0));
        }
        let bytes = self.pages.iter().map(|(page, _)| page.compressed_size()).sum();
        Chunk::of(self.pages.into_iter(), bytes, self.values.describe(ColumnChunkMetaData::builder(column))).map(Some)
    }

    fn add(&mut self, array: &ArrayRef) -> Result<bool> {
        let (lists, nulls) = (array.as_list_opt::<i32>(), array.nulls());
        if lists.is_some_and(|lists| lists.values().null_count() > 0) {
            return Ok(false);
        }
        let items: V::Items = downcast_array(lists.map_or(array, |lists| lists.values()));
        let start_of = |row: usize| lists.map_or(row, |lists| lists.value_offsets()[row] as usize);
        for row in 0..array.len() {
            if self.lengths.len() == PAGE_ROWS || self.count >= PAGE_VALUES {
                self.end_page()?;
            }
            let range = nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| start_of(row)..start_of(row + 1));
            self.lengths.push(range.as_ref().map(Range::len));
            let Some(range) = range else { continue };
            self.count += range.len();
            if !self.values.add(&items, range) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn end_page(&mut self) -> Result<()> {
        let mut plain = Vec::new();
        let write_levels = if self.is_list { bits::write_list_levels } else { bits::write_flat_levels };
        let (num_values, encoding) = (write_levels(&self.lengths, &mut plain) as u32, self.values.end_page(&mut plain));
        let page = Page::DataPage {
            // The compressor's own buffer has room for the worst case.
            buf: self.compressor.compress(&plain)?.as_slice().to_vec().into(),
            num_values,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push((CompressedPage::new(page, plain.len()), self.lengths.len()));
        self.lengths.clear();
        self.count = 0;
        Ok(())
    }
}
