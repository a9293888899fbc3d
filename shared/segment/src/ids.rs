//! Finding the rows that may have an id. The filter and the index work on hashes, so a match must be checked against
//! `_id`.

use std::ops::RangeInclusive;

use arrow::array::{Array, AsArray, StringArray};
use sluicer_error::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

/// Ids to look for, prepared once for all parts.
pub struct Wanted<'a> {
    pub(crate) ids: Vec<Id<'a>>,
    pub(crate) span: Span,
}

#[derive(Clone, Copy)]
pub(crate) struct Id<'a> {
    /// Among the ids that were first asked for.
    pub place: usize,
    pub text: &'a str,
    pub hash: Hash,
}

impl<'a> Wanted<'a> {
    pub fn new(texts: impl Iterator<Item = &'a str> + Clone) -> Self {
        let ids = texts.clone().enumerate().map(|(place, text)| Id { place, text, hash: Hash::of(text) });
        Self { ids: ids.collect(), span: Span::of(texts) }
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn retain(&mut self, keeps_place: impl Fn(usize) -> bool) {
        self.ids.retain(|id| keeps_place(id.place));
    }
}

/// The least and the greatest of some ids. Most ids count up or share a prefix, so this rules out most parts.
pub(crate) struct Span(pub Option<[Box<[u8]>; 2]>);

impl Span {
    pub fn of<'a>(ids: impl Iterator<Item = &'a str>) -> Self {
        let ends = ids.map(|id| [id, id]).reduce(|[least, greatest], [id, _]| match id > greatest {
            true => [least, id],
            false => [least.min(id), greatest],
        });
        Self(ends.map(|ends| ends.map(|id| id.as_bytes().into())))
    }

    /// One that is unknown may meet any.
    pub fn may_meet(&self, other: &Self) -> bool {
        self.0.as_ref().zip(other.0.as_ref()).is_none_or(|(own, other)| own[0] <= other[1] && other[0] <= own[1])
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Hash {
    whole: u64,
    filter_bits: u64,
}

impl Hash {
    fn of(id: &str) -> Self {
        let whole = xxh3_64(id.as_bytes());
        Self { whole, filter_bits: (0..5).fold(0, |bits, n| bits | 1 << ((whole >> (6 * n)) & 63)) }
    }

    /// Which of a filter's words has its bits.
    #[inline]
    pub fn filter_word(self, words: usize) -> usize {
        share_of(words, (self.whole >> 32) as u32)
    }

    #[inline]
    pub fn may_be_in(self, filter_word: u64) -> bool {
        filter_word & self.filter_bits == self.filter_bits
    }

    /// The entries that it could have in an index.
    pub fn entries(self) -> RangeInclusive<u64> {
        self.whole << 32..=self.whole << 32 | u64::from(u32::MAX)
    }

    /// About where it is in an index.
    pub fn likely_entry(self, entries: usize) -> usize {
        share_of(entries, self.whole as u32)
    }
}

#[inline]
fn share_of(count: usize, fraction: u32) -> usize {
    ((u64::from(fraction) * count as u64) >> u32::BITS) as usize
}

pub(crate) fn as_ids(column: Option<&dyn Array>) -> Result<&StringArray> {
    column.and_then(|ids| ids.as_string_opt()).ok_or_else(|| Error::internal("a part has no text column [_id]"))
}

/// A Bloom filter with 16 bits for each id, which keeps an id's five bits in one word.
pub(crate) struct Filter(pub Vec<u64>);

impl Filter {
    pub fn stored_bytes(rows: u32) -> usize {
        (rows as usize / 4 + 1) * 8
    }

    #[inline]
    pub fn may_contain(&self, id: Hash) -> bool {
        id.may_be_in(self.0[id.filter_word(self.0.len())])
    }
}

/// Half of each id's hash with its row, sorted.
pub(crate) struct Index(pub Vec<u64>);

impl Index {
    pub fn stored_bytes(rows: u32) -> usize {
        rows as usize * 8
    }
}

/// The rows that may have an id, by an index or a page of one.
pub(crate) fn rows_in<'a>(entries: &[u64], id: Id<'a>) -> impl Iterator<Item = (Id<'a>, u32)> {
    let own = id.hash.entries();
    let from = entries.partition_point(|entry| entry < own.start());
    entries[from..].iter().take_while(move |entry| own.contains(entry)).map(move |&entry| (id, entry as u32))
}

/// Builds the filter and the index of a part.
pub(crate) struct Indexer {
    filter: Filter,
    entries: Vec<u64>,
}

impl Indexer {
    pub fn for_rows(rows: u32) -> Self {
        Self { filter: Filter(vec![0; Filter::stored_bytes(rows) / 8]), entries: Vec::with_capacity(rows as usize) }
    }

    pub fn index(ids: &StringArray) -> (Filter, Index) {
        let mut indexer = Self::for_rows(ids.len() as u32);
        indexer.add(ids);
        indexer.finish()
    }

    pub fn add(&mut self, ids: &StringArray) {
        for id in ids.iter().map(|id| Hash::of(id.unwrap_or_default())) {
            let word = id.filter_word(self.filter.0.len());
            self.filter.0[word] |= id.filter_bits;
            self.entries.push(id.whole << 32 | self.entries.len() as u64);
        }
    }

    pub fn finish(mut self) -> (Filter, Index) {
        self.entries.sort_unstable();
        (self.filter, Index(self.entries))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn spans_meet_whenever_their_ids_could_be_equal() {
        let mut random = StdRng::seed_from_u64(1);
        let mut ids = || Vec::from_iter((0..3).map(|_| random.random_range(0..30).to_string()));
        for _ in 0..500 {
            let (one, other) = (ids(), ids());
            let span = |ids: &[String]| Span::of(ids.iter().map(String::as_str));
            let are_apart = one.iter().max() < other.iter().min() || other.iter().max() < one.iter().min();
            assert_eq!(span(&one).may_meet(&span(&other)), !are_apart, "{one:?} {other:?}");
        }
    }
}
