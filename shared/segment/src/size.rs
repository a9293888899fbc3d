//! How much memory rows take.

use arrow::array::{Array, RecordBatch};

/// The bytes that a batch's values take when unpacked, however much memory it shares with others.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_bytes(column)).sum::<usize>() + sluicer_mapping::packed_bytes(batch)
}

pub(crate) fn array_bytes(array: &dyn Array) -> usize {
    array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size())
}
