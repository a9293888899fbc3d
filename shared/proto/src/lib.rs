//! The code generated from `proto/`. The package `sluicer.ingest.v1` is the module `ingest::v1`, and so on.

#[allow(clippy::large_enum_variant, clippy::doc_lazy_continuation, reason = "generated code")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

mod page;

pub use generated::sluicer::*;
pub use page::page;

/// The encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The error type that a retry gives an operation which the first attempt left out, though it applied others.
pub const OPERATION_LEFT_OUT: &str = "operation_left_out_exception";

impl ingest::v1::OperationResult {
    /// Why the operation failed, if it did.
    pub fn error(&self) -> Option<&common::v1::Error> {
        self.details.as_ref()?.error.as_ref()
    }
}

impl internal::query::v1::FeedPosition {
    /// The cursor of every shard, as the shard service takes them.
    pub fn shard_cursors(&self) -> Vec<internal::shard::v1::ShardCursor> {
        use internal::shard::v1::{ShardCursor, ShardId};
        let mut shards = Vec::new();
        for (uuid, index) in &self.indices {
            shards.extend(index.cursors.iter().zip(0..).map(|(&cursor, number)| ShardCursor {
                shard: Some(ShardId { index_uuid: uuid.clone(), number }),
                cursor: Some(cursor),
            }));
        }
        shards
    }
}
