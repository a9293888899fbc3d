//! A part as its shard holds it. A row's sequence number is its name for life, whichever part it moves to.
//!
//! A *mark* is a row that stands for a deleted key of a table. To writes, loads, seals and merges it is a live row like
//! any other, so it lasts until it is replaced or deleted. To readers it is a deleted row.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Array, RecordBatch};
use bytes::Bytes;
use parking_lot::Mutex;
use roaring::{RoaringBitmap, RoaringTreemap};
use sluicer_error::{Error, Result};
use sluicer_proto::internal::shard::v1::Segment;
use sluicer_segment::{PartReader, batch_bytes, bitmap};

use super::env::{Charge, Env, Pin};
use super::format::SealedPart;

/// A row that has a value in this column is a mark.
pub const MARK_COLUMN: &str = ".mark";

/// Never empty.
#[derive(Clone)]
pub struct Part {
    pub rows: Arc<Rows>,
    pub deleted: Arc<RoaringBitmap>,
}

/// What never changes about a part. Holding it keeps the rows readable.
pub struct Rows {
    pub reader: PartReader,
    /// Row N has the Nth of these.
    pub seq_nos: RoaringTreemap,
    pub first_seq_no: u64,
    pub last_seq_no: u64,
    pub decoded_bytes: u64,
    pub marks: RoaringBitmap,
    /// When to see to the segment's word file. `None` once this process has.
    pub words_due: Mutex<Option<Instant>>,
    home: Home,
}

enum Home {
    Memory { batch: RecordBatch, _resident: Charge },
    Store { segment: Segment, _pin: Pin },
}

impl Part {
    pub fn unsealed(env: &Env, batch: RecordBatch, seq_nos: RoaringTreemap, bytes: u64) -> Self {
        let reader = env.reader.batch(&format!("{:032x}", rand::random::<u128>()), batch.clone());
        let marks = batch.column_by_name(MARK_COLUMN).map_or_else(RoaringBitmap::new, |column| {
            (0..column.len()).filter(|row| column.is_valid(*row)).map(|row| row as u32).collect()
        });
        Self::new(reader, seq_nos, marks, bytes, Home::Memory { batch, _resident: env.resident.charge(bytes) })
    }

    pub fn sealed(env: &Env, stored: &SealedPart) -> Result<Self> {
        let segment = stored.segment.clone();
        let seq_nos = decode_seq_nos(&segment.path, &stored.seq_nos)?;
        let reader = env.reader.segment(segment.clone(), seq_nos.len() as u32);
        let home = Home::Store { _pin: env.pin(&segment.path), segment };
        let part = Self::new(reader, seq_nos, bitmap::decode(&stored.marks)?, stored.decoded_bytes, home);
        Ok(Self { deleted: Arc::new(bitmap::decode(&stored.deleted)?), ..part })
    }

    pub fn all_sealed(env: &Env, stored: &[SealedPart]) -> Result<Vec<Self>> {
        stored.iter().map(|part| Self::sealed(env, part)).collect()
    }

    fn new(reader: PartReader, seq_nos: RoaringTreemap, marks: RoaringBitmap, decoded_bytes: u64, home: Home) -> Self {
        let (first_seq_no, last_seq_no) = (seq_nos.min().unwrap_or(0), seq_nos.max().unwrap_or(0));
        let words_due = Mutex::new(Some(Instant::now()));
        let rows = Rows { reader, seq_nos, first_seq_no, last_seq_no, decoded_bytes, marks, words_due, home };
        Self { rows: Arc::new(rows), deleted: Arc::default() }
    }

    /// One unsealed part with the rows of several.
    pub fn coalesced(env: &Env, parts: &[Part]) -> Result<Self> {
        let batches: Vec<_> = parts.iter().filter_map(|part| part.batch().cloned()).collect();
        let batch = sluicer_mapping::concat(&batches)?;
        let seq_nos = parts.iter().fold(RoaringTreemap::new(), |all, part| all | &part.rows.seq_nos);
        let bytes = batch_bytes(&batch) as u64;
        Ok(Self::unsealed(env, batch, seq_nos, bytes).with_deletions_of(parts))
    }

    /// The rows of an unsealed part from a sequence number on, if there are any.
    pub fn tail(&self, env: &Env, from: u64) -> Option<Self> {
        let batch = self.batch().filter(|_| self.rows.last_seq_no >= from)?;
        let mut seq_nos = self.rows.seq_nos.clone();
        let skipped = seq_nos.remove_range(..from) as usize;
        let tail =
            Self::unsealed(env, batch.slice(skipped, batch.num_rows() - skipped), seq_nos, self.rows.decoded_bytes);
        Some(tail.with_deletions_of(std::slice::from_ref(self)))
    }

    /// Deletes the rows that are deleted in the parts they came from.
    pub fn with_deletions_of(self, sources: &[Part]) -> Self {
        let seq_nos = sources.iter().flat_map(|source| source.deleted.iter().map(|row| source.seq_no(row)));
        let deleted = seq_nos.filter_map(|seq_no| self.row(seq_no)).collect();
        Self { deleted: Arc::new(deleted), ..self }
    }

    pub fn to_stored(&self) -> Option<SealedPart> {
        let stored =
            describe(self.segment()?.clone(), self.rows.seq_nos.clone(), &self.rows.marks, self.rows.decoded_bytes);
        Some(SealedPart { deleted: bitmap::encode(&self.deleted), ..stored })
    }

    pub fn segment(&self) -> Option<&Segment> {
        if let Home::Store { segment, .. } = &self.rows.home { Some(segment) } else { None }
    }

    fn batch(&self) -> Option<&RecordBatch> {
        if let Home::Memory { batch, .. } = &self.rows.home { Some(batch) } else { None }
    }

    pub fn row_count(&self) -> u32 {
        self.rows.reader.row_count()
    }

    /// The rows that readers do not see.
    pub fn hidden(&self) -> RoaringBitmap {
        &*self.deleted | &self.rows.marks
    }

    /// The live rows with a sequence number of at least `from`.
    pub fn live_from(&self, from: u64) -> RoaringBitmap {
        let before = from.checked_sub(1).map_or(0, |last| self.rows.seq_nos.rank(last));
        bitmap::span(before as u32..self.row_count()) - &*self.deleted
    }

    pub fn seq_no(&self, row: u32) -> u64 {
        self.rows.seq_nos.select(row.into()).expect("every row has a sequence number")
    }

    pub fn seq_nos_of(&self, rows: &RoaringBitmap) -> RoaringTreemap {
        if rows.len() == u64::from(self.row_count()) {
            return self.rows.seq_nos.clone();
        }
        let numbered = self.rows.seq_nos.iter().zip(rows.max().into_iter().flat_map(|last| 0..=last));
        numbered.filter(|&(_, row)| rows.contains(row)).map(|(seq_no, _)| seq_no).collect()
    }

    /// The rows that have one of these sequence numbers.
    pub fn rows_among(&self, seq_nos: &RoaringTreemap) -> RoaringBitmap {
        let own = &self.rows.seq_nos & seq_nos;
        if own.len() == u64::from(self.row_count()) {
            return bitmap::span(0..self.row_count());
        }
        own.iter().filter_map(|seq_no| self.row(seq_no)).collect()
    }

    fn row(&self, seq_no: u64) -> Option<u32> {
        self.rows.seq_nos.contains(seq_no).then(|| self.rows.seq_nos.rank(seq_no) as u32 - 1)
    }
}

pub fn describe(segment: Segment, seq_nos: RoaringTreemap, marks: &RoaringBitmap, decoded_bytes: u64) -> SealedPart {
    let marks = bitmap::encode(marks);
    SealedPart { segment, seq_nos: encode_seq_nos(seq_nos), decoded_bytes, marks, deleted: Default::default() }
}

pub fn encode_seq_nos(mut seq_nos: RoaringTreemap) -> Bytes {
    seq_nos.optimize();
    let mut bytes = Vec::with_capacity(seq_nos.serialized_size());
    seq_nos.serialize_into(&mut bytes).expect("writing to memory cannot fail");
    bytes.into()
}

pub fn decode_seq_nos(owner: &str, bytes: &[u8]) -> Result<RoaringTreemap> {
    RoaringTreemap::deserialize_from(bytes)
        .map_err(|cause| Error::corrupt(format!("the description of [{owner}] is corrupt: {cause}")))
}

/// The place of the part that has a sequence number, and the row in it.
pub fn locate(parts: &[Part], seq_no: u64) -> Option<(usize, u32)> {
    let place = parts.partition_point(|part| part.rows.last_seq_no < seq_no);
    Some((place, parts.get(place)?.row(seq_no)?))
}

/// For each part, its rows among these sequence numbers.
pub fn rows_by_part(parts: &[Part], seq_nos: impl IntoIterator<Item = u64>) -> Vec<RoaringBitmap> {
    let mut rows = vec![RoaringBitmap::new(); parts.len()];
    for (place, row) in seq_nos.into_iter().filter_map(|seq_no| locate(parts, seq_no)) {
        rows[place].insert(row);
    }
    rows
}
