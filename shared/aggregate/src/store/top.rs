//! The first few rows of each group, by a sort key.
//!
//! A row's payload is costly and most rows are pushed out again, so a row waits without one until the end of its chunk.

use std::collections::BinaryHeap;

use sluicer_error::Result;
use smallvec::SmallVec;

use super::{Group, Retraction, Sign, Store, bytes_of, load_ahead};
use crate::codec::{Reader, Writer};
use crate::key::head;

/// Room for a key of one number and an address, and for one location.
type Key = SmallVec<[u8; 24]>;
type Payload = SmallVec<[u8; 8]>;

/// Ordered by key, and then by payload so that the order of arrival never matters.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub key: Key,
    pub payload: Payload,
}

impl Entry {
    fn new(key: &[u8], payload: &[u8]) -> Self {
        Self { key: Key::from_slice(key), payload: Payload::from_slice(payload) }
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.payload.len()
    }
}

pub(crate) struct Tops {
    size: usize,
    /// Whether the payloads of rows with the same key are joined, where otherwise the least would win.
    joins_ties: bool,
    /// The head of the worst key in each group that is full. Most rows are only compared with it.
    bars: Vec<u64>,
    /// The worst entry of each group.
    worst: Vec<Option<Entry>>,
    /// The other entries of each group. There are none of these heaps if the size is 1.
    others: Vec<BinaryHeap<Entry>>,
    entry_bytes: usize,
}

impl Tops {
    /// `size` is at least 1.
    pub fn new(size: usize) -> Self {
        Self { size, joins_ties: false, bars: Vec::new(), worst: Vec::new(), others: Vec::new(), entry_bytes: 0 }
    }

    /// Keeps the first key of each group, with the payloads of all rows that have it, end to end.
    pub fn first_with_ties() -> Self {
        Self { joins_ties: true, ..Self::new(1) }
    }

    /// Offers a chunk of rows, whose groups are given. The functions take a position in the chunk.
    pub fn add<'k, P: AsRef<[u8]>>(
        &mut self,
        groups: &[Group],
        key: impl Fn(usize) -> &'k [u8],
        mut payload: impl FnMut(usize) -> Result<P>,
    ) -> Result<()> {
        self.load_ahead(groups);
        let mut candidates: Vec<usize> = (0..groups.len()).filter(|&at| self.admits(groups[at], key(at))).collect();
        candidates.sort_unstable_by(|&a, &b| groups[a].cmp(&groups[b]).then_with(|| key(a).cmp(key(b))));
        for at in candidates {
            if self.admits(groups[at], key(at)) {
                self.push(groups[at], Entry::new(key(at), payload(at)?.as_ref()));
            }
        }
        Ok(())
    }

    /// False if no key with this head, or a greater one, would be kept.
    #[inline]
    pub fn may_admit(&self, group: Group, head: u64) -> bool {
        head <= self.bars[group as usize]
    }

    #[inline]
    fn len(&self, group: Group) -> usize {
        usize::from(self.worst[group as usize].is_some()) + self.others.get(group as usize).map_or(0, BinaryHeap::len)
    }

    fn entries(&self, group: Group) -> impl Iterator<Item = &Entry> {
        self.worst[group as usize].iter().chain(self.others.get(group as usize).into_iter().flatten())
    }

    #[inline]
    fn admits(&self, group: Group, key: &[u8]) -> bool {
        self.len(group) < self.size || self.worst[group as usize].as_ref().is_some_and(|worst| *key <= *worst.key)
    }

    fn push(&mut self, group: Group, entry: Entry) {
        self.place(group, entry);
        if let Some(worst) = self.worst[group as usize].as_ref().filter(|_| self.len(group) == self.size) {
            self.bars[group as usize] = head(&worst.key);
        }
    }

    #[inline]
    fn place(&mut self, group: Group, mut entry: Entry) {
        self.entry_bytes += entry.memory();
        let has_room = self.len(group) < self.size;
        let (place, others) = (&mut self.worst[group as usize], self.others.get_mut(group as usize));
        let Some(worst) = place else { return *place = Some(entry) };
        if self.joins_ties && entry.key == worst.key {
            return worst.payload.extend_from_slice(&entry.payload);
        }
        // From here on, `entry` is the one that must go elsewhere: the better of the two if there is room.
        if (entry < *worst) != has_room {
            std::mem::swap(worst, &mut entry);
        }
        match others {
            Some(others) if has_room => return others.push(entry),
            Some(others) => {
                if let Some(mut next) = others.peek_mut().filter(|next| **next > *worst) {
                    std::mem::swap(worst, &mut *next);
                }
            }
            None => {}
        }
        self.entry_bytes -= entry.memory();
    }

    /// Best first.
    pub fn get(&self, group: Group) -> Vec<&Entry> {
        let mut entries: Vec<_> = self.entries(group).collect();
        entries.sort_unstable();
        entries
    }
}

impl Store for Tops {
    fn resize(&mut self, groups: usize) {
        self.bars.resize(groups, u64::MAX);
        self.worst.resize_with(groups, || None);
        self.others.resize_with(if self.size > 1 { groups } else { 0 }, BinaryHeap::new);
    }

    fn load_ahead(&self, groups: &[Group]) {
        load_ahead(&self.bars, groups, |&bar| bar);
        load_ahead(&self.worst, groups, |worst| worst.as_ref().map_or(0, |worst| worst.memory() as u64));
    }

    fn encode(&self, group: Group, out: &mut Writer) {
        out.count(self.len(group) as u64);
        for entry in self.entries(group) {
            out.bytes(&entry.key);
            out.bytes(&entry.payload);
        }
    }

    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        let mut is_exact = true;
        for _ in 0..input.length()? {
            let (key, payload) = (input.bytes()?, input.bytes()?);
            match sign {
                Sign::Add => self.push(group, Entry::new(key, payload)),
                Sign::Retract => is_exact &= !self.admits(group, key),
            }
        }
        Ok(Retraction::exact_if(is_exact))
    }

    fn memory(&self) -> usize {
        bytes_of(&self.bars) + bytes_of(&self.worst) + bytes_of(&self.others) + self.entry_bytes
    }
}
