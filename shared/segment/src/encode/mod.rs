//! Encodes columns of text and of decimals as Parquet pages, faster than Parquet's own writer.
//!
//! That writer finds runs in the levels and in the dictionary numbers, a value at a time. Here all are packed as bits,
//! and the runs are left to zstd.
//!
//! ```text
//! page: repetition levels, in lists | definition levels | values, or their numbers in the dictionary
//! ```

mod bits;
mod decimals;
#[cfg(test)]
mod tests;
mod texts;

use std::io::Write;
use std::ops::Range;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, downcast_array};
use arrow::datatypes::{DataType, Field};
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnChunkMetaDataBuilder};
use parquet::schema::types::ColumnDescPtr;
use sluicer_mapping::ZSTD_LEVEL;
use zstd::bulk::Compressor;
use zstd::stream::write::Encoder as Stream;

use crate::chunk::Chunk;
use decimals::Decimals;
use texts::Texts;

pub const PAGE_ROWS: usize = 8192;
pub const PAGE_BYTES: usize = 256 << 10;
const TEXT_DICTIONARY_BYTES: usize = 2 << 20;
const DECIMAL_DICTIONARY_BYTES: usize = 64 << 10;

/// What differs by the type of a column's values.
trait Values: Default {
    type Items: Array + From<ArrayData>;

    /// Adds one row's values to the open page.
    fn add(&mut self, items: &Self::Items, range: Range<usize>);

    fn is_page_full(&self) -> bool;

    /// Writes the open page's numbers. Its text, if it has any, goes to `text`.
    fn end_page(&mut self, out: &mut Vec<u8>, text: &mut Vec<u8>) -> Encoding;

    /// Writes the dictionary, and returns how many values it has.
    fn write_dictionary(&mut self, out: &mut Vec<u8>) -> usize;

    fn describe(&self, metadata: ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder;
}

/// `None` for other types, and for lists with a null in them.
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
    /// How many values each row of the open page has, unless it is null.
    lengths: Vec<Option<usize>>,
    values: V,
    /// Each with its number of rows.
    pages: Vec<(CompressedPage, usize)>,
    compressor: Compressor<'static>,
}

impl<V: Values> Encoder<V> {
    fn new(is_list: bool) -> Result<Self> {
        let (lengths, values, pages) = Default::default();
        Ok(Self { is_list, lengths, values, pages, compressor: Compressor::new(ZSTD_LEVEL)? })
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
            let buf = self.compress(&plain, &[])?;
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
            if self.lengths.len() == PAGE_ROWS || self.values.is_page_full() {
                self.end_page()?;
            }
            let range = nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| start_of(row)..start_of(row + 1));
            self.lengths.push(range.as_ref().map(Range::len));
            range.into_iter().for_each(|range| self.values.add(&items, range));
        }
        Ok(true)
    }

    fn end_page(&mut self) -> Result<()> {
        let (mut plain, mut text) = (Vec::new(), Vec::new());
        let write_levels = if self.is_list { bits::write_list_levels } else { bits::write_flat_levels };
        let num_values = write_levels(&self.lengths, &mut plain) as u32;
        let encoding = self.values.end_page(&mut plain, &mut text);
        let page = Page::DataPage {
            buf: self.compress(&plain, &text)?,
            num_values,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push((CompressedPage::new(page, plain.len() + text.len()), self.lengths.len()));
        self.lengths.clear();
        Ok(())
    }

    /// The text starts a block of its own, since other bytes in its Huffman table would make it 1% larger.
    fn compress(&mut self, start: &[u8], text: &[u8]) -> Result<Bytes> {
        let mut stream = Stream::with_context(Vec::new(), self.compressor.context_mut());
        stream.set_pledged_src_size(Some((start.len() + text.len()) as u64))?;
        stream.write_all(start)?;
        if !text.is_empty() {
            stream.flush()?;
            stream.write_all(text)?;
        }
        Ok(stream.finish()?.into_boxed_slice().into())
    }
}
