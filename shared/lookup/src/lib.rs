//! Lookup tables keyed by text, by ranges or by shapes.
//!
//! Every kind of table is one hash table. A row is filed as an *entry* under one or more *terms*: the hash of its key,
//! or of its key and a cell that its range or shape lies in. The top bits of a term choose a *block*, a few kilobytes
//! of packed entries. A lookup reads the blocks of the terms that could match, and checks each entry exactly.
//!
//! This crate keeps no blocks. The caller may have them in memory or on disk, and a change to a table is a few blocks
//! that replace others.

mod block;
mod entries;
mod geo;
mod key;
mod range;
mod search;
mod together;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub use block::rewrite_rows;
pub use entries::Entries;
pub use geo::{Figure, Relation};
pub use key::{KeyField, Schema};
pub use search::{Hit, Hits, MAX_MATCHES, Question};

/// Changes whenever blocks that were written earlier can no longer be read.
pub const FORMAT: u32 = 2;

/// The cells of each level are this many bits longer than those below.
const LEVEL_BITS: u32 = 2;
const BLOCK_BYTES: u64 = 2048;
const MAX_BLOCK_BITS: u32 = 31;

/// The lowest level whose cells are longer than `span`.
fn level_for(span: u128) -> u32 {
    (u128::BITS - span.leading_zeros()).div_ceil(LEVEL_BITS)
}

/// What a reader must know about a table's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    block_bits: u32,
    /// A bit for each level that has had an entry.
    levels: u128,
}

impl Default for Layout {
    fn default() -> Self {
        Self { block_bits: Self::PARTITIONS.ilog2(), levels: 0 }
    }
}

impl Layout {
    pub const PARTITIONS: usize = 256;

    /// Chooses the number of blocks for a table of this size. Call it before any block is packed.
    pub fn size_for(&mut self, bytes: u64) {
        self.block_bits = (bytes / BLOCK_BYTES).max(1).ilog2().clamp(Self::PARTITIONS.ilog2(), MAX_BLOCK_BITS);
    }

    /// Whether edits have made the blocks so large that the table should be built again.
    pub fn is_outgrown_at(&self, bytes: u64) -> bool {
        bytes > 8 * BLOCK_BYTES * u64::from(self.blocks())
    }

    pub fn blocks(&self) -> u32 {
        1 << self.block_bits
    }

    #[inline]
    fn block_of(&self, term: u64) -> u32 {
        (term >> (u64::BITS - self.block_bits)) as u32
    }

    /// The levels in use, lowest first.
    #[inline]
    fn levels(&self) -> impl Iterator<Item = u32> + use<> {
        let mut left = self.levels;
        std::iter::from_fn(move || {
            let level = (left != 0).then(|| left.trailing_zeros())?;
            left &= left - 1;
            Some(level)
        })
    }
}

/// The terms of one key.
#[derive(Clone, Copy)]
struct Terms(u64);

impl Terms {
    #[inline]
    fn of(key: &[u8]) -> Self {
        Self(xxh3_64(key))
    }

    #[inline]
    fn exact(self) -> u64 {
        self.0
    }

    #[inline]
    fn cell(self, level: u32, number: u128) -> u64 {
        xxh3_64_with_seed(&number.to_le_bytes(), self.0.wrapping_add(level.into()))
    }

    /// Where the ranges of one level are that could hold an order key.
    #[inline]
    fn around_number(self, level: u32, point: u128) -> u64 {
        self.cell(level, range::cell(point, level))
    }

    /// Where the shapes of one level are that could hold a point.
    #[inline]
    fn around_point(self, level: u32, point: geo::Extent) -> (u64, block::Margins) {
        let (cell, margins) = point.first_cell(level);
        (self.cell(level, cell.number()), margins)
    }

    /// Where a shared row is.
    fn row(rank: u64) -> u64 {
        Self::of(block::SHARED_ROW).cell(0, rank.into())
    }

    /// Where the signposts to a cell's children are.
    fn signposts(self, cell: geo::Cell) -> u64 {
        self.cell(cell.level, !cell.number())
    }
}

#[cfg(test)]
mod tests;
