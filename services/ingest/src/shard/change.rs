//! A journal record with its rows decoded. All that can fail is done here, before the record is made durable.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use roaring::RoaringTreemap;
use sluicer_error::{Error, Result};
use sluicer_journal::Entry;
use sluicer_segment::{SEQ_NO, VERSION, batch_bytes};

use super::env::Env;
use super::format::{Prepare, Publish, Record, Write, corrupt};
use super::part::{Part, decode_seq_nos};

/// A row's sequence number and version, its place in the id index, and what a seal needs for it.
const ROW_OVERHEAD: usize = 80;

/// Rows as they arrived, and decoded. The two share their memory.
#[derive(Clone)]
pub struct Batch {
    pub encoded: Bytes,
    pub rows: RecordBatch,
}

impl Batch {
    pub fn decode(encoded: Bytes) -> Result<Self> {
        Ok(Self { rows: sluicer_mapping::decode_batch(encoded.clone())?, encoded })
    }

    /// With its sources unpacked, as a query or a merge may have them.
    pub fn bytes(&self) -> usize {
        self.encoded.len() + sluicer_mapping::packed_bytes(&self.rows)
    }
}

#[derive(Clone)]
pub struct Change {
    pub record: Record,
    /// The parts that it adds.
    pub parts: Vec<Part>,
    /// The rows that a load removes.
    pub removed: RoaringTreemap,
    batches: Vec<Bytes>,
}

impl Change {
    pub fn new(env: &Env, record: Record, batches: Vec<Batch>) -> Result<Self> {
        let parts = match &record {
            Record::Write(write) => numbered_parts(env, write, &batches)?,
            Record::Rewrite(rewrite) => Part::all_sealed(env, rewrite.part.as_slice())?,
            Record::Prepare(Prepare { parts, .. }) | Record::Publish(Publish { parts, .. }) => {
                Part::all_sealed(env, parts)?
            }
            Record::Cursor(_) | Record::Discard(_) => Vec::new(),
        };
        let removed = match &record {
            Record::Publish(publish) => decode_seq_nos(&publish.load, &publish.removed)?,
            _ => RoaringTreemap::new(),
        };
        Ok(Self { record, parts, removed, batches: batches.into_iter().map(|batch| batch.encoded).collect() })
    }

    pub fn to_records(&self) -> impl Iterator<Item = Bytes> {
        std::iter::once(self.record.to_bytes()).chain(self.batches.iter().cloned())
    }

    pub fn from_entry(env: &Env, folder: &str, entry: Entry) -> Result<Vec<Self>> {
        let (mut records, mut changes) = (entry.records.into_iter(), Vec::new());
        while let Some(record) = records.next() {
            let record = Record::from_bytes(folder, record)?;
            let count = if let Record::Write(write) = &record { write.batches as usize } else { 0 };
            let batches: Result<_> = records.by_ref().take(count).map(Batch::decode).collect();
            changes.push(Self::new(env, record, batches.map_err(|cause| corrupt(folder, cause))?)?);
        }
        Ok(changes)
    }
}

fn numbered_parts(env: &Env, write: &Write, batches: &[Batch]) -> Result<Vec<Part>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for batch in batches {
        let range = start..start + batch.rows.num_rows();
        start = range.end;
        let mut seq_nos = RoaringTreemap::new();
        let rows = if write.row_offsets.is_empty() {
            let numbers = write.first_seq_no + range.start as u64..write.first_seq_no + range.end as u64;
            seq_nos.insert_range(numbers.clone());
            with_numbers(&batch.rows, numbers.map(|n| n as i64).collect(), vec![1; range.len()])?
        } else {
            let offsets = &write.row_offsets[range.clone()];
            seq_nos.extend(offsets.iter().filter_map(|&n| Some(write.first_seq_no + u64::try_from(n).ok()?)));
            let numbers = offsets.iter().map(|offset| write.first_seq_no as i64 + offset).collect();
            let all = with_numbers(&batch.rows, numbers, write.row_versions[range].to_vec())?;
            let accepted: Vec<_> = offsets.iter().map(|&offset| offset >= 0).collect();
            filter_record_batch(&all, &BooleanArray::from(accepted)).map_err(Error::internal)?
        };
        if rows.num_rows() == batch.rows.num_rows() && !seq_nos.is_empty() {
            let bytes = batch.bytes() + ROW_OVERHEAD * rows.num_rows();
            parts.push(Part::unsealed(env, rows, seq_nos, bytes as u64));
        } else if !seq_nos.is_empty() {
            let bytes = batch_bytes(&rows);
            parts.push(Part::unsealed(env, rows, seq_nos, bytes as u64));
        }
    }
    Ok(parts)
}

fn with_numbers(batch: &RecordBatch, seq_nos: Vec<i64>, versions: Vec<i64>) -> Result<RecordBatch> {
    with_columns(batch, [(SEQ_NO, seq_nos), (VERSION, versions)])
}

pub fn with_columns<const N: usize>(batch: &RecordBatch, added: [(&str, Vec<i64>); N]) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
    for (name, values) in added {
        fields.push(Arc::new(Field::new(name, DataType::Int64, true)));
        columns.push(Arc::new(Int64Array::from(values)) as ArrayRef);
    }
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(Error::internal)
}
