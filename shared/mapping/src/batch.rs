//! Whole batches: giving several of them one schema, and carrying them as Arrow IPC.
//!
//! Batches of one index differ in four ways. A column may be missing, flat in one and lists in another, longs in
//! one and doubles in another, or packed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::{cast, concat_batches, filter};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use sluicer_error::{Error, Result};

use crate::packed::{is_packed, unpack};

/// The schema that can hold the rows of all the others. Its columns are sorted by name and have no dictionaries.
pub fn unify<'a>(schemas: impl IntoIterator<Item = &'a Schema>) -> Result<SchemaRef> {
    let mut columns: BTreeMap<&str, (&DataType, bool)> = BTreeMap::new();
    for field in schemas.into_iter().flat_map(|schema| schema.fields()) {
        let element = element_type(field.data_type());
        let (common, has_lists) = columns.entry(field.name()).or_insert((element, false));
        *has_lists |= matches!(field.data_type(), DataType::List(_));
        match (*common, element) {
            (DataType::Int64, DataType::Float64) => *common = element,
            (DataType::Float64, DataType::Int64) => {}
            (a, b) if a == b => {}
            (a, b) => return Err(Error::corrupt(format!("column [{}] is both {a} and {b}", field.name()))),
        }
    }
    let fields = columns.into_iter().map(|(name, (element, has_lists))| {
        Field::new(name, if has_lists { DataType::new_list(element.clone(), true) } else { element.clone() }, true)
    });
    Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}

fn element_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::List(item) => element_type(item.data_type()),
        DataType::Dictionary(_, words) => words,
        packed if is_packed(packed) => &DataType::Binary,
        other => other,
    }
}

/// The same rows under a schema from [`unify`].
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    let arrays: BTreeMap<_, _> = names.zip(batch.columns()).collect();
    let columns = schema.fields().iter().map(|field| match arrays.get(field.name()) {
        Some(array) => conform_array(array, field.data_type()),
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    });
    record_batch(schema.clone(), columns.collect::<Result<_>>()?, batch.num_rows())
}

fn conform_array(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    if array.data_type() == wanted || is_packed(array.data_type()) {
        return unpack(array);
    }
    let as_elements = |values: &ArrayRef| cast(values, element_type(wanted)).map_err(Error::internal);
    match (array.as_list_opt::<i32>(), wanted, array.nulls()) {
        (Some(lists), ..) => list_array(lists.offsets().clone(), as_elements(lists.values())?),
        (None, DataType::List(_), None) => {
            list_array(OffsetBuffer::from_lengths(std::iter::repeat_n(1, array.len())), as_elements(array)?)
        }
        (None, DataType::List(_), Some(valid)) => {
            let present = filter(array, &BooleanArray::from(valid.inner().clone())).map_err(Error::internal)?;
            list_array(OffsetBuffer::from_lengths(valid.iter().map(usize::from)), as_elements(&present)?)
        }
        (None, ..) => as_elements(array),
    }
}

/// One batch with the rows of all, in order.
pub fn concat(batches: &[RecordBatch]) -> Result<RecordBatch> {
    let schema = unify(batches.iter().map(|batch| &**batch.schema_ref()))?;
    let batches = batches.iter().map(|batch| conform(batch, &schema)).collect::<Result<Vec<_>>>()?;
    concat_batches(&schema, &batches).map_err(Error::internal)
}

pub(crate) fn list_array(offsets: OffsetBuffer<i32>, values: ArrayRef) -> Result<ArrayRef> {
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets, values, None).map_err(Error::internal)?))
}

pub fn record_batch(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options).map_err(Error::internal)
}

/// An uncompressed Arrow IPC stream of one batch.
pub fn encode_batch(batch: &RecordBatch) -> Result<Bytes> {
    const FRAMING_PER_COLUMN: usize = 512;
    let data = batch.columns().iter().filter_map(|array| array.to_data().get_slice_memory_size().ok());
    let capacity = data.sum::<usize>() + (batch.num_columns() + 1) * (FRAMING_PER_COLUMN + batch.num_rows() / 4);
    let mut writer =
        StreamWriter::try_new(Vec::with_capacity(capacity), batch.schema_ref()).map_err(Error::internal)?;
    writer.write(batch).map_err(Error::internal)?;
    Ok(writer.into_inner().map_err(Error::internal)?.into())
}

/// The arrays share `bytes`, except for buffers that are not aligned for their type.
pub fn decode_batch(bytes: Bytes) -> Result<RecordBatch> {
    match StreamDecoder::new().decode(&mut Buffer::from(bytes)) {
        Ok(Some(batch)) => Ok(batch),
        Ok(None) => Err(Error::corrupt("an Arrow stream ends before its first batch")),
        Err(error) => Err(Error::corrupt(format!("an Arrow stream is damaged: {error}"))),
    }
}
