//! Reading a segment's bytes, all of which are checked before they are decoded.
//!
//! ```text
//! body: "PAR1" | one row group | index of the ids, since version 2 | Bloom filter of the ids
//! tail: version: u32 | CRC-32 of each block of the body | Parquet's offset index and footer
//! ```
//!
//! The shard's journal has the tail's checksum. Any Parquet reader can open the file, as it skips our additions.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};
use bytes::{Buf, Bytes};
use foldhash::HashMap;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowSelection};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaDataReader};
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;
use roaring::RoaringBitmap;
use sluicer_error::{Error, Result};
use sluicer_journal::{Store, check_version};
use sluicer_proto::internal::shard::v1::Segment;

use crate::ids::{Filter, Index, Span};
use crate::point::Page;
use crate::{ID, SEQ_NO};

pub const VERSION: u32 = 2;
pub const BLOCK_BYTES: u64 = 8 << 10;

/// What a part's statistics say about a column's values, deleted rows included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bounds {
    /// They could be anything.
    Unknown,
    /// The part lacks the column.
    Absent,
    /// The least and greatest value of a column of signed integers or timestamps, or of lists of them.
    Integer(i64, i64),
    /// The least and greatest value of a column of 32 or 64-bit floats, or of lists of them.
    Float(f64, f64),
}

/// Which rows of which columns to decode.
pub struct Selection<'a> {
    pub columns: &'a [String],
    /// All of them if `None`.
    pub rows: Option<&'a RoaringBitmap>,
    pub batch_rows: usize,
    /// Decode strings that are stored with a dictionary as a dictionary.
    pub dictionaries: bool,
}

/// A segment with its tail read.
pub struct File {
    store: Store,
    segment: Segment,
    version: u32,
    pub id_span: Span,
    checksums: Vec<u32>,
    plain: ArrowReaderMetadata,
    with_dictionaries: ArrowReaderMetadata,
    /// Each column's place in the schema, and that of its first leaf.
    columns: HashMap<String, (usize, usize)>,
}

impl File {
    pub async fn open(store: Store, segment: Segment) -> Result<Self> {
        let range = segment.tail_offset..segment.bytes;
        let tail = store.get_ranges(&segment.path, &[range]).await?.pop().unwrap_or_default();
        if tail.len() < 4 || crc32fast::hash(&tail) != segment.tail_checksum {
            return Err(corrupt(&segment, "the checksum of its tail is wrong"));
        }
        let version = (&tail[..]).get_u32_le();
        check_version(&segment.path, version, VERSION)?;
        let words = tail[4..].as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        let checksums = words.take(segment.tail_offset.div_ceil(BLOCK_BYTES) as usize).collect();
        let plain = parse_metadata(&tail, segment.bytes).map_err(|cause| corrupt(&segment, cause))?;
        let leaves = plain.parquet_schema();
        let column = |leaf| (leaves.get_column_root(leaf).name().to_owned(), (leaves.get_column_root_idx(leaf), leaf));
        let columns: HashMap<_, _> = (0..leaves.num_columns()).rev().map(column).collect();
        let with_dictionaries = prefer_dictionaries(&plain, &columns).map_err(|cause| corrupt(&segment, cause))?;
        let ids = columns.get(ID).and_then(|&(_, leaf)| chunk(&plain, leaf).statistics());
        let id_span = Span(ids.and_then(|ids| Some([ids.min_bytes_opt()?.into(), ids.max_bytes_opt()?.into()])));
        Ok(Self { store, segment, version, id_span, checksums, plain, with_dictionaries, columns })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.plain.schema()
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.contains_key(column)
    }

    /// The description of a column that the segment has.
    pub fn column(&self, name: &str) -> ColumnDescPtr {
        self.plain.parquet_schema().column(self.columns[name].1)
    }

    /// The page that has a row, in a column that the segment has.
    pub fn page(&self, name: &str, row: u32) -> Page {
        let offsets = self.plain.metadata().offset_index().expect("it was required");
        let pages = offsets[0][self.columns[name].1].page_locations();
        let next = pages.partition_point(|page| page.first_row_index <= row.into());
        let (own, end) = (&pages[next - 1], pages.get(next).map_or(self.rows() as i64, |next| next.first_row_index));
        let bytes = own.offset as u64..own.offset as u64 + own.compressed_page_size as u64;
        Page { rows: own.first_row_index as u32..end as u32, bytes }
    }

    /// In version 1, the pages of `_source` are not its blocks.
    pub fn has_packed_sources(&self) -> bool {
        self.version > 1
    }

    pub fn memory_bytes(&self) -> usize {
        const SCHEMA_BYTES_PER_COLUMN: usize = 600;
        self.plain.metadata().memory_size() + self.checksums.len() * 4 + self.columns.len() * SCHEMA_BYTES_PER_COLUMN
    }

    /// Roughly what one row of these columns takes once decoded.
    pub fn row_bytes(&self, columns: &[String]) -> usize {
        let chunk_bytes = |chunk: &ColumnChunkMetaData| {
            chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size()) as usize
        };
        let leaves = columns.iter().filter_map(|name| self.columns.get(name));
        let bytes: usize = leaves.map(|&(_, leaf)| chunk_bytes(chunk(&self.plain, leaf))).sum();
        bytes / self.rows() + 8 * columns.len().max(1)
    }

    pub fn encoded_bytes(&self, column: &str) -> usize {
        self.columns.get(column).map_or(0, |&(_, leaf)| chunk(&self.plain, leaf).uncompressed_size() as usize)
    }

    /// The length of all the strings of a column that has at most one in a row, and no dictionary for them all.
    pub fn plain_text_bytes(&self, column: &str) -> Option<usize> {
        let &(root, leaf) = self.columns.get(column)?;
        let is_plain = *self.with_dictionaries.schema().field(root).data_type() == DataType::Utf8;
        chunk(&self.plain, leaf).unencoded_byte_array_data_bytes().filter(|_| is_plain).map(|bytes| bytes as usize)
    }

    pub fn bounds(&self, column: &str) -> Bounds {
        let Some(&(root, leaf)) = self.columns.get(column) else { return Bounds::Absent };
        let mut values = self.schema().field(root).data_type();
        while let DataType::List(item) = values {
            values = item.data_type();
        }
        if !(values.is_signed_integer() || values.is_floating() || values.is_temporal()) {
            return Bounds::Unknown;
        }
        match (chunk(&self.plain, leaf).statistics().and_then(bounds), self.offset_of(column)) {
            (Some(Bounds::Integer(least, greatest)), offset) => Bounds::Integer(least + offset, greatest + offset),
            (bounds, _) => bounds.unwrap_or(Bounds::Unknown),
        }
    }

    /// What the shard adds to the numbers in a column.
    fn offset_of(&self, column: &str) -> i64 {
        match column {
            SEQ_NO => self.segment.seq_no_offset,
            crate::VERSION => self.segment.version_offset,
            _ => 0,
        }
    }

    /// Gives decoded rows the sequence numbers and versions that they have in their shard.
    pub fn renumber(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let (schema, mut columns, _) = batch.into_parts();
        for (field, column) in schema.fields().iter().zip(&mut columns) {
            let offset = self.offset_of(field.name());
            if let Some(numbers) = column.as_primitive_opt::<Int64Type>().filter(|_| offset != 0) {
                *column = Arc::new(numbers.unary::<_, Int64Type>(|number| number + offset));
            }
        }
        RecordBatch::try_new(schema, columns).map_err(Error::internal)
    }

    pub fn filter_bytes(&self) -> Range<u64> {
        self.segment.tail_offset - Filter::stored_bytes(self.rows() as u32) as u64..self.segment.tail_offset
    }

    /// A segment of version 1 has no index.
    pub fn index_bytes(&self) -> Option<Range<u64>> {
        let end = self.filter_bytes().start;
        (self.version > 1).then(|| end - Index::stored_bytes(self.rows() as u32) as u64..end)
    }

    /// Fetches the pages of a selection, which has at least one row. The reader decodes them without any I/O.
    pub async fn select(&self, selection: Selection<'_>) -> Result<ParquetRecordBatchReader> {
        let metadata = if selection.dictionaries { &self.with_dictionaries } else { &self.plain };
        let roots = selection.columns.iter().filter_map(|name| Some(self.columns.get(name)?.0));
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(metadata.clone())
            .with_projection(ProjectionMask::roots(metadata.parquet_schema(), roots))
            .with_batch_size(selection.batch_rows);
        if let Some(rows) = selection.rows {
            let ranges = rows.iter().map(|row| row as usize..row as usize + 1);
            builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, self.rows()));
        }
        let mut decoder = builder.build().map_err(|cause| self.corrupt(cause))?;
        loop {
            match decoder.try_next_reader().map_err(|cause| self.corrupt(cause))? {
                DecodeResult::Data(reader) => return Ok(reader),
                DecodeResult::Finished => return Err(self.corrupt("it has no rows")),
                DecodeResult::NeedsData(ranges) => {
                    let pages = self.fetch(&ranges).await?;
                    decoder.push_ranges(ranges, pages).map_err(|cause| self.corrupt(cause))?;
                }
            }
        }
    }

    pub fn corrupt(&self, problem: impl Display) -> Error {
        corrupt(&self.segment, problem)
    }

    fn rows(&self) -> usize {
        self.plain.metadata().file_metadata().num_rows() as usize
    }

    /// Reads the whole blocks around the ranges, neighbours together, and checks each.
    pub async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut sorted = ranges.to_vec();
        sorted.sort_unstable_by_key(|range| range.start);
        let mut spans: Vec<Range<u64>> = Vec::new();
        for range in sorted {
            let start = range.start - range.start % BLOCK_BYTES;
            let end = range.end.next_multiple_of(BLOCK_BYTES).min(self.segment.tail_offset);
            match spans.last_mut() {
                Some(last) if start <= last.end => last.end = last.end.max(end),
                _ => spans.push(start..end),
            }
        }
        let fetched = self.store.get_ranges(&self.segment.path, &spans).await?;
        for (span, bytes) in spans.iter().zip(&fetched) {
            let expected =
                &self.checksums[(span.start / BLOCK_BYTES) as usize..span.end.div_ceil(BLOCK_BYTES) as usize];
            if !bytes.chunks(BLOCK_BYTES as usize).map(crc32fast::hash).eq(expected.iter().copied()) {
                return Err(self.corrupt(format_args!("a checksum in bytes {span:?} is wrong")));
            }
        }
        let slice = |range: &Range<u64>| {
            let span = spans.partition_point(|span| span.start <= range.start) - 1;
            let base = spans[span].start;
            fetched[span].slice((range.start - base) as usize..(range.end - base) as usize)
        };
        Ok(ranges.iter().map(slice).collect())
    }
}

fn corrupt(segment: &Segment, problem: impl Display) -> Error {
    Error::corrupt(format!("the segment [{}] is corrupt: {problem}", segment.path))
}

fn chunk(metadata: &ArrowReaderMetadata, leaf: usize) -> &ColumnChunkMetaData {
    metadata.metadata().row_group(0).column(leaf)
}

fn parse_metadata(tail: &Bytes, file_bytes: u64) -> Result<ArrowReaderMetadata, ParquetError> {
    let mut reader = ParquetMetaDataReader::new().with_offset_index_policy(PageIndexPolicy::Required);
    reader.try_parse_sized(tail, file_bytes)?;
    ArrowReaderMetadata::try_new(Arc::new(reader.finish()?), ArrowReaderOptions::new())
}

fn prefer_dictionaries(
    plain: &ArrowReaderMetadata,
    columns: &HashMap<String, (usize, usize)>,
) -> Result<ArrowReaderMetadata, ParquetError> {
    let fields = plain.schema().fields().iter().map(|field| {
        let encodings = columns.get(field.name()).and_then(|&(_, leaf)| chunk(plain, leaf).page_encoding_stats_mask());
        if !encodings.is_some_and(|encodings| encodings.is_only(Encoding::RLE_DICTIONARY)) {
            return field.clone();
        }
        Arc::new(field.as_ref().clone().with_data_type(as_dictionary(field.data_type())))
    });
    let schema = Schema::new_with_metadata(fields.collect::<Vec<_>>(), plain.schema().metadata().clone());
    ArrowReaderMetadata::try_new(plain.metadata().clone(), ArrowReaderOptions::new().with_schema(Arc::new(schema)))
}

fn as_dictionary(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8 => DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)),
        DataType::List(item) => {
            DataType::List(Arc::new(item.as_ref().clone().with_data_type(as_dictionary(item.data_type()))))
        }
        other => other.clone(),
    }
}

fn bounds(statistics: &Statistics) -> Option<Bounds> {
    Some(match statistics {
        Statistics::Int32(values) => Bounds::Integer((*values.min_opt()?).into(), (*values.max_opt()?).into()),
        Statistics::Int64(values) => Bounds::Integer(*values.min_opt()?, *values.max_opt()?),
        Statistics::Float(values) => Bounds::Float((*values.min_opt()?).into(), (*values.max_opt()?).into()),
        Statistics::Double(values) => Bounds::Float(*values.min_opt()?, *values.max_opt()?),
        _ => return None,
    })
}
