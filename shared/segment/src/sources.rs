//! The `_source` column of a segment. Its blocks are compressed already, so they become pages as they are.

use std::sync::Arc;

use arrow::array::BinaryArray;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;
use sluicer_mapping::Block;

use crate::chunk::Chunk;

pub fn column_chunk(blocks: &BinaryArray, column: ColumnDescPtr) -> Result<Chunk> {
    let has_levels = column.max_def_level() > 0;
    let pages = Block::all(blocks).map(|block| (page(block, has_levels), block.rows as usize));
    Chunk::of(pages, blocks.value_data().len(), ColumnChunkMetaData::builder(column))
}

/// The compressed block in one page of the column.
pub fn block_in(page: Bytes, column: ColumnDescPtr) -> Result<Bytes> {
    // Told of no compression, the reader gives the page as it is.
    let alone = ColumnChunkMetaData::builder(column).set_total_compressed_size(page.len() as i64).build()?;
    match SerializedPageReader::new(Arc::new(page), &alone, 0, None)?.get_next_page()? {
        Some(Page::DataPageV2 { buf, def_levels_byte_len, .. }) => Ok(buf.slice(def_levels_byte_len as usize..)),
        _ => Err(ParquetError::General("a page of [_source] is not a block".into())),
    }
}

/// In a page of version 2, the levels that say which rows have a value stand before the compressed bytes.
fn page(block: Block<'_>, has_levels: bool) -> CompressedPage {
    let mut bytes = Vec::with_capacity(block.compressed.len() + 8);
    if has_levels {
        // One run of ones.
        prost::encoding::encode_varint(u64::from(block.rows) << 1, &mut bytes);
        bytes.push(1);
    }
    let level_bytes = bytes.len();
    bytes.extend_from_slice(block.compressed);
    let page = Page::DataPageV2 {
        buf: bytes.into(),
        num_values: block.rows,
        encoding: Encoding::PLAIN,
        num_nulls: 0,
        num_rows: block.rows,
        def_levels_byte_len: level_bytes as u32,
        rep_levels_byte_len: 0,
        is_compressed: true,
        statistics: None,
    };
    CompressedPage::new(page, level_bytes + block.unpacked_bytes as usize)
}
