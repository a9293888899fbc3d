//! Numbers distinct byte strings from 0, in the order of their arrival.
//!
//! A large table misses the processor's cache three times for each string: at its slot, its bounds and its bytes. The
//! table is open and flat so that [`Interner::intern_all`] can make those loads for many strings side by side.

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::ops::Deref;

use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::ArrowNativeType;
use foldhash::fast::RandomState;
use sluicer_error::{Error, Result};

use super::bytes_of;

/// How many strings are loaded side by side.
const RUN: usize = 64;
/// A table with fewer strings is in the cache anyway.
const CACHED: usize = 2_048;

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    /// The id plus one. Zero marks a free slot.
    number: u32,
}

pub(crate) struct Interner<Bytes = Vec<u8>, Bounds = Vec<u64>> {
    bytes: Bytes,
    /// Where each string starts, and where the last ends.
    bounds: Bounds,
    /// At most half full. A string lies at the first free slot from its [home](Self::home) on.
    slots: Vec<Slot>,
    hasher: RandomState,
}

impl Default for Interner {
    fn default() -> Self {
        Self { bytes: Vec::new(), bounds: vec![0], slots: vec![Slot::default(); 4], hasher: RandomState::default() }
    }
}

impl<Bytes: Deref<Target = [u8]>, Bounds: Deref<Target = [Bound]>, Bound: ArrowNativeType> Interner<Bytes, Bounds> {
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    #[inline]
    pub fn get(&self, id: u32) -> &[u8] {
        &self.bytes[self.bounds[id as usize].as_usize()..self.bounds[id as usize + 1].as_usize()]
    }

    #[inline]
    fn hash(&self, string: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(string);
        // Probing in a line needs well mixed high bits.
        (hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }

    /// It grows with the hash, so moving to a larger table reads and writes in order.
    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    /// The first slot that is free, or whose id has this hash and passes `is_it`.
    #[inline]
    fn probe(&self, hash: u32, is_it: impl Fn(u32) -> bool) -> usize {
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at];
            if slot.number == 0 || (slot.hash == hash && is_it(slot.number - 1)) {
                return at;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }

    #[inline]
    fn place_of(&self, string: &[u8], hash: u32) -> usize {
        self.probe(hash, |id| self.get(id) == string)
    }

    pub fn find(&self, string: &[u8]) -> Option<u32> {
        self.slots[self.place_of(string, self.hash(string))].number.checked_sub(1)
    }

    /// The id of each string that has one.
    pub fn find_all(&self, strings: &[&[u8]]) -> impl Iterator<Item = Option<u32>> {
        let find = |(string, hash): (&&[u8], u32)| self.slots[self.place_of(string, hash)].number.checked_sub(1);
        strings.chunks(RUN).flat_map(move |run| run.iter().zip(self.prepare(run)).map(find))
    }

    /// Gives the hashes of a run, and brings what they lead to into the cache.
    #[inline]
    fn prepare(&self, run: &[&[u8]]) -> [u32; RUN] {
        let mut hashes = [0; RUN];
        hashes.iter_mut().zip(run).for_each(|(hash, string)| *hash = self.hash(string));
        if self.len() > CACHED {
            self.load_ahead(&hashes[..run.len()]);
        }
        hashes
    }

    /// No load within a loop here waits for another, so their cache misses overlap.
    fn load_ahead(&self, hashes: &[u32]) {
        black_box(hashes.iter().fold(0, |all, &hash| all ^ self.slots[self.home(hash)].number));
        let mut numbers = [0; RUN];
        numbers
            .iter_mut()
            .zip(hashes)
            .for_each(|(number, &hash)| *number = self.slots[self.probe(hash, |_| true)].number);
        let ends =
            numbers.map(|number| [number.saturating_sub(1), number].map(|at| self.bounds[at as usize].as_usize()));
        let byte = |at: usize| self.bytes.get(at).copied().unwrap_or(0);
        black_box(ends.iter().fold(0, |all, [start, end]| all ^ byte(*start) ^ byte(end.saturating_sub(1))));
    }

    pub fn parts(&self) -> (&Bytes, &Bounds) {
        (&self.bytes, &self.bounds)
    }

    pub fn table_bytes(&self) -> usize {
        bytes_of(&self.slots)
    }
}

impl Interner {
    #[inline]
    pub fn intern(&mut self, string: &[u8]) -> u32 {
        self.intern_hashed(string, self.hash(string))
    }

    #[inline]
    fn intern_hashed(&mut self, string: &[u8], hash: u32) -> u32 {
        let at = self.place_of(string, hash);
        self.slots[at].number.checked_sub(1).unwrap_or_else(|| self.add(at, string, hash))
    }

    /// The id of each string.
    pub fn intern_all(&mut self, strings: &[&[u8]]) -> Vec<u32> {
        let mut ids = Vec::with_capacity(strings.len());
        for run in strings.chunks(RUN) {
            let hashes = self.prepare(run);
            ids.extend(run.iter().zip(hashes).map(|(string, hash)| self.intern_hashed(string, hash)));
        }
        ids
    }

    /// Gives a string a new id. Its old one is never found again.
    pub fn renumber(&mut self, string: &[u8]) -> u32 {
        let hash = self.hash(string);
        self.add(self.place_of(string, hash), string, hash)
    }

    fn add(&mut self, at: usize, string: &[u8], hash: u32) -> u32 {
        self.bytes.extend_from_slice(string);
        self.bounds.push(self.bytes.len() as u64);
        self.slots[at] = Slot { hash, number: self.len() as u32 };
        if 2 * self.len() > self.slots.len() {
            self.grow();
        }
        self.len() as u32 - 1
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Slot::default(); 2 * self.slots.len()];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| slot.number != 0) {
            let at = self.probe(slot.hash, |_| false);
            self.slots[at] = slot;
        }
    }

    /// The same strings, in buffers that an Arrow array can share.
    pub fn frozen(mut self) -> Result<Interner<Buffer, ScalarBuffer<i32>>> {
        i32::try_from(self.bytes.len()).map_err(Error::internal)?;
        self.bytes.shrink_to_fit();
        let bounds = self.bounds.iter().map(|&bound| bound as i32).collect();
        Ok(Interner { bytes: Buffer::from_vec(self.bytes), bounds, slots: self.slots, hasher: self.hasher })
    }

    pub fn memory(&self) -> usize {
        bytes_of(&self.bytes) + bytes_of(&self.bounds) + self.table_bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn numbers_as_a_map_would() {
        let (mut random, mut interner) = (StdRng::seed_from_u64(1), Interner::default());
        let (mut model, mut next) = (HashMap::new(), 0..);
        for _ in 0..100 {
            let mut string = || random.random_range(0..9_000).to_string().replace('0', "").into_bytes();
            let (batch, renewed): (Vec<_>, _) = ((0..150).map(|_| string()).collect(), string());
            let mut expect = |string: &Vec<u8>| *model.entry(string.clone()).or_insert_with(|| next.next().unwrap());
            let expected: Vec<u32> = batch.iter().map(&mut expect).collect();
            assert_eq!(interner.intern_all(&batch.iter().map(Vec::as_slice).collect::<Vec<_>>()), expected);
            model.insert(renewed.clone(), next.next().unwrap());
            assert_eq!(interner.renumber(&renewed), model[&renewed]);
        }
        assert!(interner.len() > CACHED && interner.find(b"absent").is_none());
        assert!(model.iter().all(|(string, &id)| interner.find(string) == Some(id) && interner.get(id) == string));
    }
}
