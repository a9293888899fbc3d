//! What a shard keeps in its journal, as protobuf. These are stored formats: never reuse or retype a tag.
//!
//! A journal entry is a run of [`Record`]s, each followed by the Arrow IPC batches that it counts, as they arrived.

use bytes::Bytes;
use prost::Message;
use sluicer_error::{Error, Result};
use sluicer_journal::check_version;
use sluicer_proto::internal::shard::v1::{Clash, RowSet, Segment};

const VERSION: u32 = 4;

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Record {
    #[prost(message, tag = "1")]
    Write(Write),
    #[prost(message, tag = "2")]
    Rewrite(Rewrite),
    #[prost(message, tag = "3")]
    Cursor(Cursor),
    #[prost(message, tag = "4")]
    Prepare(Prepare),
    #[prost(message, tag = "5")]
    Publish(Publish),
    /// The prepared stage of this load is given up.
    #[prost(string, tag = "6")]
    Discard(String),
}

#[derive(Clone, PartialEq, Message)]
struct Envelope {
    #[prost(oneof = "Record", tags = "1, 2, 3, 4, 5, 6")]
    record: Option<Record>,
}

/// The effects of one request, with every decision already made.
#[derive(Clone, PartialEq, Message)]
pub struct Write {
    #[prost(uint64, tag = "1")]
    pub first_seq_no: u64,
    #[prost(uint64, tag = "2")]
    pub next_seq_no: u64,
    #[prost(uint32, tag = "3")]
    pub batches: u32,
    /// For each row, its sequence number less `first_seq_no`, or -1 if it was refused. Empty if all rows are new.
    #[prost(sint64, repeated, tag = "4")]
    pub row_offsets: Vec<i64>,
    /// For each row, its version. Empty if all rows are new.
    #[prost(int64, repeated, tag = "5")]
    pub row_versions: Vec<i64>,
    #[prost(message, repeated, tag = "6")]
    pub removals: Vec<Removal>,
    /// Deleted ids, each with its version as eight little-endian bytes.
    #[prost(message, repeated, tag = "7")]
    pub tombstones: Vec<Note>,
    /// The request's id, with its [`Receipt`].
    #[prost(message, optional, tag = "8")]
    pub receipt: Option<Note>,
}

/// The operation numbered `at` deleted or replaced the row that the operation numbered `row` stored.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Removal {
    #[prost(uint64, tag = "1")]
    pub at: u64,
    #[prost(uint64, tag = "2")]
    pub row: u64,
}

/// Something that is remembered for a while.
#[derive(Clone, PartialEq, Message)]
pub struct Note {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(uint64, tag = "2")]
    pub epoch_millis: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub value: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Receipt {
    #[prost(bytes = "bytes", tag = "1")]
    pub fingerprint: Bytes,
    #[prost(message, required, tag = "2")]
    pub response: sluicer_proto::internal::shard::v1::AppendResponse,
}

/// A seal or a merge: the rows with sequence numbers in `from..to` are now those of `part`. Applying it twice is safe.
#[derive(Clone, PartialEq, Message)]
pub struct Rewrite {
    #[prost(uint64, tag = "1")]
    pub from: u64,
    #[prost(uint64, tag = "2")]
    pub to: u64,
    #[prost(message, optional, tag = "3")]
    pub part: Option<SealedPart>,
    /// Removals before this are forgotten.
    #[prost(uint64, tag = "4")]
    pub keep_from: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct SealedPart {
    #[prost(message, required, tag = "1")]
    pub segment: Segment,
    /// The sequence numbers of its rows, as a 64-bit Roaring bitmap.
    #[prost(bytes = "bytes", tag = "2")]
    pub seq_nos: Bytes,
    #[prost(uint64, tag = "3")]
    pub decoded_bytes: u64,
    #[prost(bytes = "bytes", tag = "4")]
    pub deleted: Bytes,
    /// The rows that stand for deleted keys, as a Roaring bitmap.
    #[prost(bytes = "bytes", tag = "5")]
    pub marks: Bytes,
}

/// A named cursor was set or, with no position, dropped.
#[derive(Clone, PartialEq, Message)]
pub struct Cursor {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, optional, tag = "2")]
    pub position: Option<u64>,
}

/// A load's stage is complete, and waits for the catalog to decide.
#[derive(Clone, PartialEq, Message)]
pub struct Prepare {
    #[prost(string, tag = "1")]
    pub load: String,
    /// A version of the catalog in which the load was open.
    #[prost(uint64, tag = "2")]
    pub open_at: u64,
    /// Their rows are numbered from 0.
    #[prost(message, repeated, tag = "3")]
    pub parts: Vec<SealedPart>,
    /// The rows that only stand for the deletion of their id, as a 64-bit Roaring bitmap.
    #[prost(bytes = "bytes", tag = "4")]
    pub deletions: Bytes,
    #[prost(message, repeated, tag = "5")]
    pub sets: Vec<RowSet>,
    #[prost(enumeration = "Clash", tag = "6")]
    pub clash: i32,
}

/// The effects of a load, with every decision already made.
#[derive(Clone, PartialEq, Message)]
pub struct Publish {
    #[prost(string, tag = "1")]
    pub load: String,
    /// The version of the catalog that committed it.
    #[prost(uint64, tag = "2")]
    pub catalog_version: u64,
    #[prost(uint64, tag = "3")]
    pub next_seq_no: u64,
    #[prost(message, repeated, tag = "4")]
    pub parts: Vec<SealedPart>,
    /// The sequence numbers of the rows that it removes if they are still live, as a 64-bit Roaring bitmap.
    #[prost(bytes = "bytes", tag = "5")]
    pub removed: Bytes,
    #[prost(message, repeated, tag = "6")]
    pub sets: Vec<RowSet>,
}

/// The journal's snapshot: a shard with no unsealed rows.
#[derive(Clone, PartialEq, Message)]
pub struct Manifest {
    #[prost(uint64, tag = "1")]
    pub next_seq_no: u64,
    #[prost(message, repeated, tag = "2")]
    pub parts: Vec<SealedPart>,
    #[prost(uint64, tag = "3")]
    pub horizon: u64,
    #[prost(message, repeated, tag = "4")]
    pub removals: Vec<Removal>,
    #[prost(message, repeated, tag = "5")]
    pub tombstones: Vec<Note>,
    #[prost(message, repeated, tag = "6")]
    pub receipts: Vec<Note>,
    #[prost(message, repeated, tag = "7")]
    pub cursors: Vec<Cursor>,
    #[prost(message, repeated, tag = "8")]
    pub prepared: Vec<Prepare>,
    #[prost(message, repeated, tag = "9")]
    pub sets: Vec<RowSet>,
    #[prost(uint64, tag = "10")]
    pub load_version: u64,
}

impl Record {
    pub fn to_bytes(&self) -> Bytes {
        let mut bytes = VERSION.to_le_bytes().to_vec();
        self.encode(&mut bytes);
        bytes.into()
    }

    pub fn from_bytes(folder: &str, bytes: Bytes) -> Result<Self> {
        from_bytes::<Envelope>(folder, bytes)?.record.ok_or_else(|| corrupt(folder, "a record is empty"))
    }
}

pub fn to_bytes(message: &impl Message) -> Bytes {
    let mut bytes = VERSION.to_le_bytes().to_vec();
    message.encode(&mut bytes).expect("a vector grows as needed");
    bytes.into()
}

/// The message copies what it keeps, so that it does not hold all of `bytes` in memory.
pub fn from_bytes<M: Message + Default>(folder: &str, bytes: impl AsRef<[u8]>) -> Result<M> {
    let (version, body) = bytes.as_ref().split_first_chunk().ok_or_else(|| corrupt(folder, "a record is too short"))?;
    check_version(folder, u32::from_le_bytes(*version), VERSION)?;
    M::decode(body).map_err(|cause| corrupt(folder, cause))
}

pub fn corrupt(folder: &str, problem: impl std::fmt::Display) -> Error {
    Error::corrupt(format!("the journal of [{folder}] is corrupt: {problem}"))
}
