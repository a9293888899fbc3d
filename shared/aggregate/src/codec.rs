//! The binary encoding of partial states.
//!
//! A message starts with a version byte and has no other framing: both sides compile the same request, so they walk the
//! same tree. Integers are LEB128. A value that several groups share is written once and then named by its position.

use sluicer_error::{Error, Result};

const VERSION: u8 = 1;
/// In place of the version, in a message that stays in its process and names words by their ids in the plan's lexicons.
const SAME_PLAN: u8 = u8::MAX;

pub(crate) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// For each table's address, the position from 1 of each of its items that was written. `None` if items
    /// are not shared.
    positions: Option<Vec<(usize, Vec<u32>)>>,
    shared: u32,
    pub is_for_same_plan: bool,
}

impl<'a> Writer<'a> {
    /// For a few groups, at a cost that does not depend on the others.
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.push(VERSION);
        Self::continuing(out)
    }

    /// Adds to a message that [`Writer::new`] began.
    pub fn continuing(out: &'a mut Vec<u8>) -> Self {
        Self { out, positions: None, shared: 0, is_for_same_plan: false }
    }

    /// For many groups.
    pub fn sharing(out: &'a mut Vec<u8>, is_for_same_plan: bool) -> Self {
        out.push(if is_for_same_plan { SAME_PLAN } else { VERSION });
        Self { positions: Some(Vec::new()), is_for_same_plan, ..Self::continuing(out) }
    }

    #[inline]
    pub fn count(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.out.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.out.push(number as u8);
    }

    #[inline]
    pub fn word(&mut self, word: u64) {
        self.out.extend_from_slice(&word.to_le_bytes());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len() as u64);
        self.out.extend_from_slice(bytes);
    }

    /// Writes item `id` of `table`, which has `length` items: by its position if it has one, or else with `write`.
    #[inline]
    pub fn shared<T>(&mut self, table: &T, length: usize, id: u32, write: impl FnOnce(&mut Self)) {
        if let Some(all) = &mut self.positions {
            let address = std::ptr::from_ref(table).addr();
            let own = all.iter().position(|(known, _)| *known == address).unwrap_or_else(|| {
                all.push((address, vec![0; length]));
                all.len() - 1
            });
            let position = &mut all[own].1[id as usize];
            if let known @ 1.. = *position {
                return self.count(known.into());
            }
            self.shared += 1;
            *position = self.shared;
        }
        self.count(0);
        write(self);
    }
}

pub(crate) struct Reader<'a> {
    input: &'a [u8],
    /// The id that each shared item read so far was given.
    shared: Vec<u32>,
    pub is_from_same_plan: bool,
}

pub(crate) fn damaged() -> Error {
    Error::corrupt("an aggregation's partial state is damaged, or belongs to another request")
}

impl<'a> Reader<'a> {
    pub fn new(message: &'a [u8]) -> Result<Self> {
        match message.split_first().ok_or_else(damaged)? {
            (&version @ (VERSION | SAME_PLAN), input) => {
                Ok(Self { input, shared: Vec::new(), is_from_same_plan: version == SAME_PLAN })
            }
            (version, _) => Err(Error::corrupt(format!("an aggregation's state has the unknown version [{version}]"))),
        }
    }

    #[inline]
    pub fn count(&mut self) -> Result<u64> {
        let mut number = 0;
        for (index, &byte) in self.input.iter().take(10).enumerate() {
            number |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.input = &self.input[index + 1..];
                return Ok(number);
            }
        }
        Err(damaged())
    }

    /// The length of a list, each item of which takes at least a byte.
    pub fn length(&mut self) -> Result<usize> {
        let length = self.count()?;
        if length > self.input.len() as u64 { Err(damaged()) } else { Ok(length as usize) }
    }

    #[inline]
    pub fn word(&mut self) -> Result<u64> {
        let (word, rest) = self.input.split_first_chunk().ok_or_else(damaged)?;
        self.input = rest;
        Ok(u64::from_le_bytes(*word))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.length()?;
        self.input.split_off(..length).ok_or_else(damaged)
    }

    /// Reads the id of an item in a table of `length`. `read` adds one that is written out, and gives its id.
    #[inline]
    pub fn shared(&mut self, length: usize, read: impl FnOnce(&mut Self) -> Result<u32>) -> Result<u32> {
        match self.count()?.checked_sub(1) {
            Some(position) => self.shared_at(position, length),
            None => read(self).inspect(|&id| self.shared.push(id)),
        }
    }

    /// [`Self::shared`] for `count` different byte strings, in any order. `add` takes all that are written out at once.
    pub fn shared_strings(
        &mut self,
        (count, length): (usize, usize),
        add: impl FnOnce(&[&[u8]]) -> Vec<u32>,
    ) -> Result<Vec<u32>> {
        let (mut ids, mut written) = (Vec::with_capacity(count), Vec::new());
        for _ in 0..count {
            match self.count()?.checked_sub(1) {
                Some(position) => ids.push(self.shared_at(position, length)?),
                None => written.push(self.bytes()?),
            }
        }
        let added = add(&written);
        self.shared.extend(&added);
        ids.extend(added);
        Ok(ids)
    }

    #[inline]
    fn shared_at(&self, position: u64, length: usize) -> Result<u32> {
        self.shared.get(position as usize).copied().filter(|&id| (id as usize) < length).ok_or_else(damaged)
    }

    pub fn is_empty(&self) -> bool {
        self.input.is_empty()
    }

    pub fn finish(self) -> Result<()> {
        if self.input.is_empty() { Ok(()) } else { Err(damaged()) }
    }
}
