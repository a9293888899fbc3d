//! Encoding rows as a segment. [`crate::file`] describes the layout.

use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use sluicer_error::{Error, Result};
use sluicer_mapping::{Packer, ZSTD_LEVEL, conform};
use sluicer_proto::internal::shard::v1::Segment;

use crate::encode::{PAGE_BYTES, PAGE_ROWS, encode};
use crate::file::{BLOCK_BYTES, VERSION};
use crate::ids::{Indexer, as_ids};
use crate::sources::column_chunk;
use crate::{ID, SEQ_NO, SOURCE};

/// A file is seldom more times as large as its compressed sources. Room that stays untouched takes no memory, while a
/// buffer that doubles leaves copies behind.
const FILE_TO_SOURCES: usize = 3;

type File = SerializedFileWriter<Vec<u8>>;
/// Where each field is in a batch.
type Places<'a> = foldhash::HashMap<&'a str, usize>;

/// Builds one segment in memory. Its calls use the CPU for long, so keep them off the async threads.
///
/// Parquet's writer takes over a megabyte for each column, however few its values. So the fields wait until the end,
/// and are then encoded one at a time.
pub struct SegmentWriter {
    schema: SchemaRef,
    /// The rows so far, without `_source`.
    batches: Vec<RecordBatch>,
    sources: Packer,
    ids: Indexer,
    rows_left: usize,
}

impl SegmentWriter {
    /// Starts a segment of exactly `rows` rows, at least one.
    pub fn new(schema: SchemaRef, rows: u32) -> Result<Self> {
        let (sources, ids) = (Packer::new()?, Indexer::for_rows(rows));
        Ok(Self { schema, batches: Vec::new(), sources, ids, rows_left: rows as usize })
    }

    /// Adds rows that the segment's schema can hold.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows_left = self.rows_left.checked_sub(batch.num_rows()).ok_or_else(wrong_count)?;
        self.ids.add(as_ids(batch.column_by_name(ID).map(AsRef::as_ref))?);
        let (mut fields, source_place) = (batch.clone(), batch.schema_ref().index_of(SOURCE).map_err(Error::internal)?);
        self.sources.add(&fields.remove_column(source_place))?;
        self.batches.push(fields);
        Ok(())
    }

    /// Returns the file, and its description for when it is stored at `path`.
    pub fn finish(self, path: String) -> Result<(Segment, Bytes)> {
        let Self { schema, batches, sources, ids, rows_left } = self;
        if rows_left > 0 {
            return Err(wrong_count());
        }
        let blocks = sources.finish()?;
        let buffer = Vec::with_capacity(FILE_TO_SOURCES * blocks.value_data().len());
        let (mut file, _) = start(&schema, buffer).map_err(Error::internal)?;
        write_row_group(&mut file, &schema, batches, blocks).map_err(Error::internal)?;
        let tail_offset = write_ids_and_checksums(&mut file, ids).map_err(Error::internal)?;
        let file = file.into_inner().map_err(Error::internal)?;
        let tail_checksum = crc32fast::hash(&file[tail_offset..]);
        let (bytes, tail_offset) = (file.len() as u64, tail_offset as u64);
        Ok((Segment { path, bytes, tail_offset, tail_checksum, ..Segment::default() }, file.into()))
    }
}

fn start(schema: &SchemaRef, buffer: Vec<u8>) -> Result<(File, ArrowRowGroupWriterFactory), ParquetError> {
    ArrowWriter::try_new(buffer, schema.clone(), Some(properties(schema)?))?.into_serialized_writer()
}

fn write_row_group(
    file: &mut File,
    schema: &Schema,
    batches: Vec<RecordBatch>,
    blocks: BinaryArray,
) -> Result<(), ParquetError> {
    let columns = file.schema_descr().columns().to_vec();
    let mut sources = Some(column_chunk(&blocks, columns[schema.index_of(SOURCE)?].clone())?);
    drop(blocks);
    let places = Vec::from_iter(batches.iter().map(|batch| {
        (batch, Places::from_iter(batch.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(0..)))
    }));
    let properties = file.properties().clone();
    let mut group = file.next_row_group()?;
    for (field, column) in schema.fields().iter().zip(columns) {
        match sources.take_if(|_| field.name() == SOURCE) {
            Some(chunk) => chunk.append_to(&mut group)?,
            None => write_column(field, column, &properties, &places, &mut group)?,
        }
    }
    group.close().map(drop)
}

/// A field has one leaf.
fn write_column(
    field: &FieldRef,
    column: ColumnDescPtr,
    properties: &WriterProperties,
    batches: &[(&RecordBatch, Places<'_>)],
    group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
) -> Result<(), ParquetError> {
    let alone = Arc::new(Schema::new([field.clone()]));
    let arrays = batches.iter().map(|(batch, places)| {
        let own = conform(&batch.project(places.get(field.name().as_str()).copied().as_slice())?, &alone);
        own.map(|own| own.column(0).clone()).map_err(|error| ParquetError::External(error.into()))
    });
    if properties.dictionary_enabled(column.path())
        && let Some(chunk) = encode(field, arrays.clone(), column)?
    {
        return chunk.append_to(group);
    }
    let mut writer = start(&alone, Vec::new())?.1.create_column_writers(0)?.remove(0);
    for array in arrays {
        compute_leaves(field, &array?)?.iter().try_for_each(|leaf| writer.write(leaf))?;
    }
    writer.close()?.append_to_row_group(group)
}

/// Returns where the tail starts.
fn write_ids_and_checksums(file: &mut File, ids: Indexer) -> std::io::Result<usize> {
    let (filter, index) = ids.finish();
    file.write_all(Vec::from_iter(index.0.into_iter().chain(filter.0).map(u64::to_le_bytes)).as_flattened())?;
    file.flush()?;
    let (checksums, tail_offset) = (file.inner().chunks(BLOCK_BYTES as usize).map(crc32fast::hash), file.inner().len());
    let tail: Vec<u8> = [VERSION].into_iter().chain(checksums).flat_map(u32::to_le_bytes).collect();
    file.write_all(&tail).map(|()| tail_offset)
}

fn wrong_count() -> Error {
    Error::internal("a segment was given another number of rows than it was started with")
}

fn properties(schema: &SchemaRef) -> Result<WriterProperties, ParquetError> {
    let common = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_max_row_group_row_count(None)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_data_page_row_count_limit(PAGE_ROWS)
        // A page can end only between write batches.
        .set_write_batch_size(128)
        .set_statistics_enabled(EnabledStatistics::Chunk);
    let columns = ArrowSchemaConverter::new().convert(schema)?;
    Ok(columns.columns().iter().fold(common, |properties, column| tune(properties, column)).build())
}

/// A column starts with a dictionary and gives it up when that outgrows its limit, which is soon for unique values.
fn tune(properties: WriterPropertiesBuilder, column: &ColumnDescriptor) -> WriterPropertiesBuilder {
    let path = || column.path().clone();
    let properties = match column.physical_type() {
        Type::BYTE_ARRAY => properties
            .set_column_statistics_enabled(path(), EnabledStatistics::None)
            .set_column_encoding(path(), Encoding::DELTA_LENGTH_BYTE_ARRAY),
        Type::INT32 | Type::INT64 => properties
            .set_column_dictionary_page_size_limit(path(), 8 << 10)
            .set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED),
        Type::FIXED_LEN_BYTE_ARRAY => properties.set_column_statistics_enabled(path(), EnabledStatistics::None),
        _ => properties,
    };
    match column.path().parts() {
        // Reading one document decompresses a page of each of these.
        [name] if name == ID || name == SEQ_NO => properties
            .set_column_statistics_enabled(path(), EnabledStatistics::Chunk)
            .set_column_dictionary_enabled(path(), false)
            .set_column_data_page_size_limit(path(), 8 << 10),
        _ => properties,
    }
}
