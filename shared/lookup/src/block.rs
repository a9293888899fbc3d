//! The packed form of entries, which is the same on disk, on the wire and in memory.
//!
//! ```text
//! block: count u32 | count × (tag u32, end u32) | entries
//! entry: rank u64 | width, key length, place length as varints | key | place | row
//! ```
//!
//! A tag is 16 bits of an entry's term, and then its [`Margins`]. Entries are sorted by those bits and then best first.
//! No bytes at all are an empty block. Damaged bytes read as missing entries, never as a panic.
//!
//! A table is far larger than the processor's caches, so a lookup's time goes into waiting for memory. Hence a slot
//! says enough to pass over most entries unread, and lines that will be needed are asked for together.

use std::cmp::Reverse;
use std::ops::Deref;

use prefetch_index::prefetch_index;
use sluicer_error::{Error, Result};

const COUNT_BYTES: usize = 4;
const SLOT_BYTES: usize = 8;
const LINE_BYTES: usize = 64;
const SLOT_LINES: usize = 5;
const ENTRY_LINES: usize = 8;

/// The rank of entries that are not rows, but signposts to smaller cells of the globe.
pub(crate) const SIGNPOST: u64 = u64::MAX;

/// The key of an entry that holds a row for others. No text, and no combination of texts, is this.
pub(crate) const SHARED_ROW: &[u8] = b"\xff";

/// Lower is better: the narrowest range, and then the newest row.
pub(crate) type Order = (u128, Reverse<u64>);

/// How far a shape stays from each side of its cell, in sixteenths. They are zero for other entries.
#[derive(Clone, Copy, Default)]
pub(crate) struct Margins(u16);

impl Margins {
    /// Asks for all the entries of a term.
    pub const WIDEST: Self = Self(u16::MAX);
    pub const BITS: u32 = 4;

    #[inline]
    pub fn new(sides: [u16; 4]) -> Self {
        Self(sides.into_iter().fold(0, |all, side| all << Self::BITS | side))
    }

    #[inline]
    fn surround(self, inner: Self) -> bool {
        // Each side gets a byte, whose spare bit is borrowed if the subtraction goes below zero.
        const SPARE: u32 = 0x1010_1010;
        let spread = |Self(sides)| (u32::from(sides) | u32::from(sides) << 12) & 0x0f0f_0f0f;
        ((spread(inner) | SPARE) - spread(self)) & SPARE == SPARE
    }

    /// A term whose low half is the tag.
    pub fn mark(self, term: u64) -> u64 {
        term >> u16::BITS << u16::BITS | u64::from(self.0)
    }
}

/// The bits of its term that a tag has.
#[inline]
fn term_bits(tag: u32) -> u32 {
    tag >> u16::BITS
}

/// Starts to load a block's slots.
#[inline]
pub(crate) fn load_ahead(block: &[u8]) {
    load_lines(block, SLOT_LINES);
}

/// Starts to load the first cache lines of `bytes`, all at once.
#[inline]
fn load_lines(bytes: &[u8], lines: usize) {
    let last = bytes.len().saturating_sub(1);
    (0..lines).for_each(|line| prefetch_index(bytes, last.min(line * LINE_BYTES)));
}

/// One way to reach a row.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Entry<'b> {
    pub rank: u64,
    /// Zero, except for a range.
    pub width: u128,
    /// The fields that must be equal.
    pub key: &'b [u8],
    /// The range or the shape.
    pub place: &'b [u8],
    /// Empty if the row is shared.
    pub row: &'b [u8],
}

impl<'b> Entry<'b> {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.rank.to_le_bytes());
        for mut number in [self.width, self.key.len() as u128, self.place.len() as u128] {
            while number >= 0x80 {
                out.push(number as u8 | 0x80);
                number >>= 7;
            }
            out.push(number as u8);
        }
        [self.key, self.place, self.row].iter().for_each(|part| out.extend_from_slice(part));
    }

    #[inline]
    pub fn read(bytes: &'b [u8]) -> Option<Self> {
        let (rank, mut rest) = bytes.split_first_chunk()?;
        let (width, key_length, place_length) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
        let (key, rest) = rest.split_at_checked(key_length as usize)?;
        let (place, row) = rest.split_at_checked(place_length as usize)?;
        Some(Self { rank: u64::from_le_bytes(*rank), width, key, place, row })
    }

    #[inline]
    pub fn order(&self) -> Order {
        (self.width, Reverse(self.rank))
    }
}

#[inline]
fn varint(bytes: &mut &[u8]) -> Option<u128> {
    let mut number = 0;
    for shift in (0..u128::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u128::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Block<'b> {
    slots: &'b [[u8; SLOT_BYTES]],
    entries: &'b [u8],
}

impl<'b> Block<'b> {
    #[inline]
    pub fn new(bytes: &'b [u8]) -> Self {
        let split = || {
            let (count, rest) = bytes.split_first_chunk::<COUNT_BYTES>()?;
            rest.split_at_checked(u32::from_le_bytes(*count) as usize * SLOT_BYTES)
        };
        split().map_or_else(Self::default, |(slots, entries)| Self { slots: slots.as_chunks().0, entries })
    }

    /// Each entry's tag and bytes.
    pub fn entries(self) -> impl Iterator<Item = (u32, &'b [u8])> {
        (0..self.slots.len())
            .map_while(move |position| Some((tag_and_end(&self.slots[position]).0, self.bytes_at(position)?)))
    }

    /// Where the entries before `position` end.
    #[inline]
    fn start_of(self, position: usize) -> usize {
        self.slots.get(position.wrapping_sub(1)).map_or(0, |slot| tag_and_end(slot).1)
    }

    #[inline]
    fn bytes_at(self, position: usize) -> Option<&'b [u8]> {
        self.entries.get(self.start_of(position)..self.start_of(position + 1))
    }

    /// The entries of a term whose margins surround `asked`. Now and then another term's are among them.
    ///
    /// It reads only slots, and starts to load the best entry and the term's next one, which mostly settle a lookup.
    #[inline]
    pub fn entries_of(self, term: u64, asked: Margins) -> Candidates<'b> {
        let wanted = term_bits(term as u32);
        let next = self.slots.partition_point(|slot| term_bits(tag_and_end(slot).0) < wanted);
        let mut candidates = Candidates { block: self, next, wanted, asked };
        if let Some(best) = candidates.seek() {
            let after = best + 1 + usize::from(candidates.margins_at(best + 1).is_some());
            load_lines(self.entries.get(self.start_of(best)..self.start_of(after)).unwrap_or_default(), ENTRY_LINES);
        }
        candidates
    }
}

/// Best first.
#[derive(Clone)]
pub(crate) struct Candidates<'b> {
    block: Block<'b>,
    next: usize,
    wanted: u32,
    asked: Margins,
}

impl Candidates<'_> {
    /// `None` past the term's entries.
    #[inline]
    fn margins_at(&self, position: usize) -> Option<Margins> {
        let (tag, _) = tag_and_end(self.block.slots.get(position)?);
        (term_bits(tag) == self.wanted).then_some(Margins(tag as u16))
    }

    #[inline]
    fn seek(&mut self) -> Option<usize> {
        while !self.margins_at(self.next)?.surround(self.asked) {
            self.next += 1;
        }
        Some(self.next)
    }
}

impl<'b> Iterator for Candidates<'b> {
    type Item = Entry<'b>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'b>> {
        let position = self.seek()?;
        self.next += 1;
        Entry::read(self.block.bytes_at(position)?)
    }
}

#[inline]
fn tag_and_end(slot: &[u8; SLOT_BYTES]) -> (u32, usize) {
    let both = u64::from_le_bytes(*slot);
    (both as u32, (both >> 32) as usize)
}

/// Makes a block of entries with their tags. Repeats are left out.
pub(crate) fn pack(mut entries: Vec<(u32, &[u8])>) -> Result<Vec<u8>> {
    let order = |bytes| Entry::read(bytes).map(|entry| entry.order());
    entries.sort_unstable_by(|a, b| {
        term_bits(a.0).cmp(&term_bits(b.0)).then_with(|| (order(a.1), a).cmp(&(order(b.1), b)))
    });
    entries.dedup();
    join(&entries)
}

/// The same block, but with what `write` appends in the place of each row.
pub fn rewrite_rows(block: &[u8], mut write: impl FnMut(&mut Vec<u8>, &[u8])) -> Result<Vec<u8>> {
    let rewrite = |(tag, bytes): (u32, &[u8])| {
        let row = Entry::read(bytes).map(|entry| entry.row).unwrap_or_default();
        let mut entry = bytes[..bytes.len() - row.len()].to_vec();
        write(&mut entry, row);
        (tag, entry)
    };
    join(&Vec::from_iter(Block::new(block).entries().map(rewrite)))
}

fn join(entries: &[(u32, impl Deref<Target = [u8]>)]) -> Result<Vec<u8>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let bytes = entries.iter().map(|(_, entry)| SLOT_BYTES + entry.len()).sum::<usize>();
    if u32::try_from(bytes).is_err() {
        return Err(Error::illegal_argument("more than 4 GB of rows share one key"));
    }
    let (mut block, mut end) = (Vec::with_capacity(COUNT_BYTES + bytes), 0);
    block.extend((entries.len() as u32).to_le_bytes());
    for (tag, entry) in entries {
        end += entry.len() as u64;
        block.extend((end << 32 | u64::from(*tag)).to_le_bytes());
    }
    entries.iter().for_each(|(_, entry)| block.extend_from_slice(entry));
    Ok(block)
}
