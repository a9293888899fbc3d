//! A shared, mutable map that keeps insertion order.
//!
//! Most objects in a document are small, and a scan beats hashing there. A larger one gets a hash index, so that a
//! document with many keys still costs linear time.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::hash::BuildHasher;
use std::sync::LazyLock;

use bumpalo::Bump;
use bumpalo::collections::Vec as BumpVec;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::json::{Outline, Parser, Written};
use crate::{Arena, Value};

const LARGEST_SCANNED: usize = 32;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// A handle: copies are aliases. No method keeps the map borrowed, so it may change during an iteration.
///
/// Keys are strings in a document. Painless may use any value, through the `*_key` methods.
#[derive(Clone, Copy)]
pub struct Map<'a>(&'a RefCell<Entries<'a>>);

struct Entries<'a> {
    pairs: BumpVec<'a, (Value<'a>, Value<'a>)>,
    positions: Option<&'a mut HashTable<u32, &'a Bump>>,
    /// Forgotten when an entry changes, and when a container is handed out, since that could then change unseen.
    /// While there are no pairs beside it, it has not been read.
    written: Cell<Option<&'a Written<'a>>>,
}

impl<'a> Entries<'a> {
    #[inline]
    fn find(&self, hash: impl FnOnce() -> u64, is_key: impl Fn(Value<'a>) -> bool) -> Option<usize> {
        match &self.positions {
            None => self.pairs.iter().position(|pair| is_key(pair.0)),
            Some(table) => table.find(hash(), |&at| is_key(self.pairs[at as usize].0)).map(|&at| at as usize),
        }
    }

    #[inline]
    fn unread(&self) -> Option<&'a Written<'a>> {
        self.written.get().filter(|_| self.pairs.is_empty())
    }

    #[inline]
    fn push(&mut self, key: Value<'a>, value: Value<'a>) {
        self.pairs.push((key, value));
        if self.positions.is_some() || self.pairs.len() > LARGEST_SCANNED {
            self.index_new_pairs();
        }
    }

    fn index_new_pairs(&mut self) {
        let (pairs, bump) = (&self.pairs, self.pairs.bump());
        let table = self.positions.get_or_insert_with(|| bump.alloc(HashTable::with_capacity_in(pairs.len(), bump)));
        let hash_at = |at: &u32| hash_key(pairs[*at as usize].0);
        for at in table.len() as u32..pairs.len() as u32 {
            table.insert_unique(hash_at(&at), at, hash_at);
        }
    }
}

/// Most keys are too short to pay for a call to `memcmp`.
#[inline]
pub fn same_key(one: &str, other: &str) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> Option<(&[u8; N], &[u8; N])> {
        bytes.first_chunk().zip(bytes.last_chunk())
    }
    let (one, other) = (one.as_bytes(), other.as_bytes());
    one.len() == other.len()
        && match one.len() {
            0..4 => one.iter().zip(other).all(|(a, b)| a == b),
            4..8 => ends::<4>(one) == ends(other),
            8..=16 => ends::<8>(one) == ends(other),
            _ => one == other,
        }
}

/// Containers all hash alike: they can change, or contain themselves, while they serve as keys.
fn hash_key(key: Value<'_>) -> u64 {
    match key {
        Value::Str(text) | Value::BigInt(text) => HASHER.hash_one(text),
        Value::Char(unit) => HASHER.hash_one(unit),
        Value::Host(handle) => HASHER.hash_one(handle),
        Value::Date(date) => HASHER.hash_one(date.instant),
        Value::Long(number) => HASHER.hash_one(number),
        other => HASHER.hash_one(other.as_f64().filter(|number| !number.is_nan()).map(f64::to_bits)),
    }
}

impl<'a> Map<'a> {
    pub fn with_capacity(arena: &'a Arena, capacity: usize) -> Self {
        let pairs = BumpVec::with_capacity_in(capacity, arena.bump());
        Self(arena.bump().alloc(RefCell::new(Entries { pairs, positions: None, written: Cell::new(None) })))
    }

    /// A map whose entries are read from its text when something first asks for them.
    #[inline]
    pub(crate) fn unread(written: Written<'a>) -> Self {
        let bump = written.arena.bump();
        let written = Cell::new(Some(&*bump.alloc(written)));
        Self(bump.alloc(RefCell::new(Entries { pairs: BumpVec::new_in(bump), positions: None, written })))
    }

    #[inline]
    pub(crate) fn written(self) -> Option<&'a Written<'a>> {
        self.0.borrow().written.get()
    }

    /// A parser at the start of the map's text, if nothing has looked into the map yet.
    #[inline]
    pub fn unread_text(self) -> Option<Parser<'a>> {
        self.0.borrow().unread().map(Written::parser)
    }

    /// Likewise the outline of that text, if it has one.
    #[inline]
    pub fn unread_outline(self) -> Option<Outline<'a>> {
        self.0.borrow().unread()?.outline()
    }

    #[inline]
    fn entries(self) -> Ref<'a, Entries<'a>> {
        let unread = self.0.borrow().unread();
        if let Some(written) = unread {
            self.read(written);
        }
        self.0.borrow()
    }

    #[cold]
    fn read(self, written: &'a Written<'a>) {
        if let Some(parsed) = written.parse() {
            self.0.swap(parsed.0);
            self.0.borrow().written.set(Some(written));
        }
    }

    #[inline]
    fn change(self) -> RefMut<'a, Entries<'a>> {
        self.entries().written.set(None);
        self.0.borrow_mut()
    }

    #[inline]
    pub fn len(self) -> usize {
        self.entries().pairs.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn position(self, key: &str) -> Option<usize> {
        self.entries().find(|| HASHER.hash_one(key), |own| matches!(own, Value::Str(text) if same_key(text, key)))
    }

    pub fn position_of_key(self, key: Value<'a>) -> Option<usize> {
        match key {
            Value::Str(text) => self.position(text),
            _ => self.entries().find(|| hash_key(key), |own| own == key),
        }
    }

    #[inline]
    pub fn entry_at(self, position: usize) -> Option<(Value<'a>, Value<'a>)> {
        let entries = self.entries();
        let entry = *entries.pairs.get(position)?;
        if matches!(entry.1, Value::List(_) | Value::Map(_)) {
            entries.written.set(None);
        }
        Some(entry)
    }

    /// Returns the old value, or `None` and changes nothing if `position` is out of bounds.
    #[inline]
    pub fn set_at(self, position: usize, value: Value<'a>) -> Option<Value<'a>> {
        self.change().pairs.get_mut(position).map(|pair| std::mem::replace(&mut pair.1, value))
    }

    /// Keeps the order of the others, so it takes linear time. To remove many entries, use [`Map::retain`].
    pub fn remove_at(self, position: usize) -> Option<Value<'a>> {
        let entries = &mut *self.change();
        if position >= entries.pairs.len() {
            return None;
        }
        if let Some(table) = &mut entries.positions {
            table.retain(|at| {
                let keep = *at as usize != position;
                *at -= u32::from(*at as usize > position);
                keep
            });
        }
        Some(entries.pairs.remove(position).1)
    }

    #[inline]
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        self.entry_at(self.position(key)?).map(|pair| pair.1)
    }

    pub fn get_key(self, key: Value<'a>) -> Option<Value<'a>> {
        self.entry_at(self.position_of_key(key)?).map(|pair| pair.1)
    }

    #[inline]
    pub fn contains(self, key: &str) -> bool {
        self.position(key).is_some()
    }

    /// Returns the value that it replaced.
    #[inline]
    pub fn insert(self, key: &'a str, value: Value<'a>) -> Option<Value<'a>> {
        self.put(self.position(key), Value::Str(key), value)
    }

    pub fn insert_key(self, key: Value<'a>, value: Value<'a>) -> Option<Value<'a>> {
        self.put(self.position_of_key(key), key, value)
    }

    #[inline]
    fn put(self, position: Option<usize>, key: Value<'a>, value: Value<'a>) -> Option<Value<'a>> {
        if let Some(position) = position {
            return self.set_at(position, value);
        }
        self.push_new(key, value);
        None
    }

    /// Adds an entry whose key the caller knows to be absent.
    #[inline]
    pub fn push_new(self, key: Value<'a>, value: Value<'a>) {
        self.change().push(key, value);
    }

    pub fn remove(self, key: &str) -> Option<Value<'a>> {
        self.remove_at(self.position(key)?)
    }

    pub fn remove_key(self, key: Value<'a>) -> Option<Value<'a>> {
        self.remove_at(self.position_of_key(key)?)
    }

    /// Keeps the entries whose position passes `keep`, which must not use the map.
    pub fn retain(self, mut keep: impl FnMut(usize) -> bool) {
        let entries = &mut *self.change();
        let mut positions = 0..;
        entries.pairs.retain(|_| positions.next().is_some_and(&mut keep));
        if let Some(table) = &mut entries.positions {
            table.clear();
            entries.index_new_pairs();
        }
    }

    pub fn clear(self) {
        self.retain(|_| false);
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        (0..self.len()).map_while(move |position| self.entry_at(position))
    }

    /// The entries with their keys as text, as they are written to JSON.
    #[inline]
    pub fn fields(self, arena: &'a Arena) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.iter().map(|(key, value)| (key.to_text(arena), value))
    }

    pub fn is_same(self, other: Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn keys_differ_in_any_byte() {
        for length in 0..20 {
            let key = "k".repeat(length);
            assert!(same_key(&key, &key.clone()) && !same_key(&key, &format!("{key}k")));
            assert!((0..length).all(|at| !same_key(&key, &format!("{}x{}", &key[..at], &key[at + 1..]))));
        }
    }

    #[test]
    fn behaves_like_an_ordered_list_of_pairs_at_every_size() {
        let (arena, mut random) = (Arena::new(), StdRng::seed_from_u64(1));
        let map = arena.map();
        let mut model: Vec<(Value, Value)> = Vec::new();
        for step in 0..5_000 {
            let number = random.random_range(0..120);
            let key = if number % 4 == 0 { Value::Int(number) } else { Value::Str(arena.display(number)) };
            let position = model.iter().position(|pair| pair.0 == key);
            assert_eq!(map.position_of_key(key), position);
            match (random.random_range(0..200), position) {
                (0, _) => {
                    map.retain(|at| at % 3 == 0);
                    model = model.into_iter().step_by(3).collect();
                }
                (1..60, _) => assert_eq!(map.remove_key(key), position.map(|at| model.remove(at).1)),
                (_, Some(at)) => {
                    let old = std::mem::replace(&mut model[at].1, Value::Int(step));
                    assert_eq!(map.insert_key(key, Value::Int(step)), Some(old));
                }
                (_, None) => {
                    model.push((key, Value::Int(step)));
                    assert_eq!(map.insert_key(key, Value::Int(step)), None);
                }
            }
            assert!(map.iter().eq(model.iter().copied()));
        }
    }
}
