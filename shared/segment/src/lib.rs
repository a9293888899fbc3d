//! Parts, the immutable runs of rows that make up a shard: writing them as Parquet segments, and reading them.
//!
//! A part is an Arrow batch in its shard's memory until it is sealed into a segment in the store. Its rows are
//! numbered from 0 and never change. Deletions are kept outside it, as a set of row numbers.

pub mod bitmap;
mod cache;
mod chunk;
mod encode;
mod file;
mod find;
mod ids;
mod point;
mod reader;
mod size;
mod sources;
mod stored_ids;
#[cfg(test)]
mod tests;
mod write;

pub use file::Bounds;
pub use find::{Detail, Found};
pub use ids::Wanted;
pub use reader::{PartReader, Reader, Unsealed};
pub use size::batch_bytes;
pub use sluicer_mapping::{ID, ROUTING, SEQ_NO, SOURCE, VERSION};
pub use write::SegmentWriter;

const WORD_FILE_ENDING: &str = ".words";

/// The path of the word indexes of the segment at `path`.
pub fn word_file_of(path: &str) -> String {
    format!("{path}{WORD_FILE_ENDING}")
}

/// The path of the segment that a file is, or belongs to.
pub fn segment_of(path: &str) -> &str {
    path.strip_suffix(WORD_FILE_ENDING).unwrap_or(path)
}
