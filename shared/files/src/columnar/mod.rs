//! Parquet and Avro, whose columns have types of their own.

mod avro;
mod pages;
mod parquet;
mod write;

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, SchemaRef};
use sluicer_error::Result;

use self::write::{text_of, write_members};
use crate::batch::{DocumentWriter, close};
use crate::column::position_of;
use crate::input::Input;
use crate::value::{ColumnBuilder, Reading, assemble};
use crate::{Column, ColumnType, DocumentBatch, Format, Pieces, RowBatch, Typing};

pub struct Columnar {
    input: Input,
    format: Format,
    schema: SchemaRef,
    pub names: Vec<String>,
}

/// Consecutive rows of a file.
struct Slice {
    batch: RecordBatch,
    first_row: u64,
}

impl Columnar {
    pub fn open(input: Input, format: Format) -> Result<Self> {
        let schema = if format == Format::Avro { avro::schema(&input)? } else { parquet::schema(&input)? };
        Ok(Self { input, format, names: schema.fields().iter().map(|field| field.name().clone()).collect(), schema })
    }

    /// The columns that hold plain values, or lists of them.
    pub fn columns(&self) -> Vec<Column> {
        let fields = self.schema.fields().iter();
        fields.filter_map(|field| Some(Column::new(field.name(), column_type(field.data_type())?))).collect()
    }

    pub fn documents(&self, typing: Typing) -> Result<Pieces<DocumentBatch>> {
        let all: Vec<_> = (0..self.names.len()).collect();
        Ok(self.slices(&all)?.then(move |Slice { batch, first_row }| {
            let mut writer = DocumentWriter::with_capacity(0);
            for row in 0..batch.num_rows() {
                writer.push(first_row + row as u64, |out| {
                    write_members(out, batch.schema_ref().fields(), batch.columns(), row, typing);
                    Ok(())
                });
            }
            Ok(writer.finish(Vec::new()))
        }))
    }

    pub fn rows(&self, readings: Vec<Reading>) -> Result<Pieces<RowBatch>> {
        let positions = readings.iter().map(|reading| position_of(&reading.column.name, &self.names));
        let positions = positions.collect::<Result<Vec<_>>>()?;
        let mut read = positions.clone();
        read.sort_unstable();
        read.dedup();
        Ok(self.slices(&read)?.then(move |slice| {
            let mut failed = BTreeMap::new();
            let columns = positions.iter().map(|position| slice.batch.column(read.partition_point(|at| at < position)));
            let arrays = columns.zip(&readings).map(|(column, reading)| {
                convert(column, reading, |row, text| {
                    let bad_row = || reading.bad_row(slice.first_row + row as u64, text, &slice.raw(row));
                    failed.entry(row).or_insert_with(bad_row);
                })
            });
            let (arrays, lines) = (arrays.collect(), (slice.first_row..).take(slice.batch.num_rows()).collect());
            assemble(&readings, arrays, lines, failed.into_iter().collect())
        }))
    }

    /// `positions` is in ascending order.
    fn slices(&self, positions: &[usize]) -> Result<Pieces<Slice>> {
        if self.format == Format::Parquet {
            return parquet::slices(&self.input, positions);
        }
        let positions = positions.to_vec();
        Ok(avro::slices(&self.input)?.then(move |slice| {
            Ok(Slice { batch: slice.batch.project(&positions).map_err(sluicer_error::Error::internal)?, ..slice })
        }))
    }
}

impl Slice {
    fn raw(&self, row: usize) -> String {
        let mut json = vec![b'{'];
        write_members(&mut json, self.batch.schema_ref().fields(), self.batch.columns(), row, Typing::Inferred);
        close(&mut json, b'}');
        String::from_utf8_lossy(&json).into_owned()
    }
}

fn column_type(stored: &DataType) -> Option<ColumnType> {
    Some(match stored {
        DataType::Utf8 | DataType::Dictionary(..) => ColumnType::String,
        DataType::Boolean => ColumnType::Boolean,
        DataType::Date32 => ColumnType::Date,
        DataType::Timestamp(..) => ColumnType::Timestamp,
        DataType::Union(members, _) if members.len() == 1 => column_type(members.iter().next()?.1.data_type())?,
        DataType::List(item) => column_type(item.data_type())?,
        DataType::Decimal128(precision, scale) => {
            ColumnType::Decimal { precision: *precision, scale: u8::try_from(*scale).ok()? }
        }
        kind if kind.is_integer() => ColumnType::Long,
        kind if kind.is_numeric() => ColumnType::Double,
        _ => return None,
    })
}

/// Arrow casts where that changes no value. Anything else is read from its text, by the rules for CSV.
fn convert(column: &ArrayRef, reading: &Reading, mut fail: impl FnMut(usize, &str)) -> ArrayRef {
    let (stored, wanted) = (column.data_type(), reading.column.kind.data_type());
    let is_exact = match (stored, reading.column.kind) {
        (DataType::Timestamp(_, zone), ColumnType::Timestamp) => zone.is_some() || reading.notation.is_utc(),
        (_, ColumnType::Long | ColumnType::Double) if stored.is_integer() => true,
        _ => *stored == wanted && !reading.notation.has_nulls(),
    };
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    if let Some(Ok(cast)) = is_exact.then(|| cast_with_options(column, &wanted, &strictly)) {
        return cast;
    }
    let mut builder = ColumnBuilder::new(reading, column.len());
    for row in 0..column.len() {
        let text = text_of(column, row).map(|text| match stored {
            DataType::Timestamp(_, None) => text.trim_end_matches('Z').to_owned(),
            _ if stored.is_numeric() => reading.spell(text),
            _ => text,
        });
        if !builder.push(text.as_deref()) {
            fail(row, text.as_deref().unwrap_or_default());
        }
    }
    builder.finish()
}
