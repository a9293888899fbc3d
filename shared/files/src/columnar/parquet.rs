//! Parquet files.

use std::fs::File;
use std::io::BufReader;

use arrow::datatypes::SchemaRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaData;
use sluicer_error::{Error, Result};

use super::{Slice, pages};
use crate::Pieces;
use crate::batch::unreadable;
use crate::input::{Input, too_large};
use crate::pieces::Piece;
use crate::text::ROW_BYTES;

const BATCH_BYTES: u64 = 2 << 20;
const BATCH_ROWS: u64 = 8192;
/// For one page of each column that is read, and their dictionaries.
const PAGES_BYTES: u64 = 512 << 20;

fn damaged(error: impl std::fmt::Display) -> Error {
    unreadable(format_args!("the Parquet file cannot be read ({error})"))
}

fn open(input: &Input) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    // Without the writer's Arrow schema, text is always `Utf8` and lists are always `List`.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    ParquetRecordBatchReaderBuilder::try_new_with_options(input.file()?, options).map_err(damaged)
}

pub fn schema(input: &Input) -> Result<SchemaRef> {
    Ok(open(input)?.schema().clone())
}

fn check_pages(input: &Input, metadata: &ParquetMetaData, mask: &ProjectionMask) -> Result<()> {
    let mut file = BufReader::new(input.file()?);
    for group in metadata.row_groups() {
        let read = group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
        let held = read.map(|(_, column)| pages::held_bytes(&mut file, column).map_err(damaged));
        if held.sum::<Result<u64>>()? > PAGES_BYTES {
            return Err(too_large("a Parquet page, with those of the other columns,", PAGES_BYTES));
        }
    }
    Ok(())
}

/// Reads only the columns at `positions`, and yields them in the file's order.
pub fn slices(input: &Input, positions: &[usize]) -> Result<Pieces<Slice>> {
    let builder = open(input)?;
    let rows = builder.metadata().file_metadata().num_rows().unsigned_abs().max(1);
    let sizes = builder.metadata().row_groups().iter().flat_map(|group| group.columns()).map(|column| {
        column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0)).unsigned_abs()
    });
    let bytes = sizes.fold(0, u64::saturating_add);
    if bytes / rows > ROW_BYTES as u64 {
        return Err(too_large("the average row", ROW_BYTES as u64));
    }
    let batch_rows = (BATCH_BYTES / (bytes / rows).max(1)).clamp(1, BATCH_ROWS);
    let mask = ProjectionMask::roots(builder.parquet_schema(), positions.iter().copied());
    check_pages(input, builder.metadata(), &mask)?;
    let mut reader = builder.with_projection(mask).with_batch_size(batch_rows as usize).build().map_err(damaged)?;
    let mut read = 0;
    Ok(Pieces::new(move || {
        let Some(batch) = reader.next().transpose().map_err(damaged)? else { return Ok(None) };
        let first_row = read + 1;
        read += batch.num_rows() as u64;
        Ok(Some(Piece::new(read as f64 / rows as f64, move || Ok(Slice { batch, first_row }))))
    }))
}
