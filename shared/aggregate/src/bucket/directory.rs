//! The group of each pair of a parent group and a key.
//!
//! Interned keys are small numbers, so the first parent, which at the top level is the only one, keeps them in an array.
//! That has a place for every term, which would be too much for each of many parents. They have hash tables.
//!
//! A lexicon's words come in no order. Neighbours among them get their groups together, so that the array stays in the
//! processor's cache, and a walk through the keys is a walk through the states. A group without documents is no entry.
//! It would still take room in every sub-aggregation, so only buckets that have none are kept this way.

use super::recent::Recent;
use crate::group_set::GroupSet;
use crate::level::Level;
use crate::source::Terms;
use crate::store::{EMPTY, Group, Tables, bytes_of};

const FIRST: Group = 1;
/// Neighbours differ only in this many low bits.
const NEIGHBOUR_BITS: u32 = 4;

#[derive(Default)]
pub(super) struct Directory {
    keys_are_interned: bool,
    neighbour_bits: u32,
    /// The first group of each run of neighbours, or [`EMPTY`].
    of_first: Vec<Group>,
    tables: Tables<Group>,
    recent: Recent,
}

impl Directory {
    /// `terms` are new, so any words that they have are a lexicon's.
    pub fn new(terms: &Terms, level: &Level) -> Self {
        let neighbour_bits = if terms.len() > 0 && level.aggregations.is_empty() { NEIGHBOUR_BITS } else { 0 };
        Self { keys_are_interned: terms.is_interned(), neighbour_bits, ..Self::default() }
    }

    pub fn resize(&mut self, parents: usize) {
        self.tables.resize(parents);
    }

    #[inline]
    fn has_array(&self, parent: Group) -> bool {
        self.keys_are_interned && parent == FIRST
    }

    /// The group of each pair, which is added to `set` if it is new. Interned keys are below `terms`.
    pub fn groups(&mut self, (parents, keys): (&[Group], &[u64]), terms: usize, set: &mut GroupSet) -> Vec<Group> {
        if self.keys_are_interned && parents.iter().fold(true, |all, &parent| all & (parent == FIRST)) {
            // Adding comes second, so that no branch holds up the loads.
            let mut groups: Vec<_> = keys.iter().map(|&key| self.in_array(key)).collect();
            if groups.contains(&EMPTY) {
                let new = groups.iter_mut().zip(keys).filter(|(group, _)| **group == EMPTY);
                new.for_each(|(group, &key)| *group = self.add_to_array(key, set));
            }
            return groups;
        }
        let mut recent = std::mem::take(&mut self.recent);
        let groups = recent.groups((parents, keys), terms, |parent, key| self.group(parent, key, set));
        self.recent = recent;
        groups
    }

    #[inline(never)]
    pub fn group(&mut self, parent: Group, key: u64, set: &mut GroupSet) -> Group {
        if self.has_array(parent) {
            return self.add_to_array(key, set);
        }
        if let Some(group) = self.tables.find(parent, key) {
            return *group;
        }
        let group = set.add_group();
        self.tables.insert(parent, key, group);
        group
    }

    #[inline]
    fn in_array(&self, key: u64) -> Group {
        let first = self.of_first.get((key >> self.neighbour_bits) as usize).copied().unwrap_or(EMPTY);
        if first == EMPTY { EMPTY } else { first + key as Group % (1 << self.neighbour_bits) }
    }

    #[inline]
    fn add_to_array(&mut self, key: u64, set: &mut GroupSet) -> Group {
        let run = (key >> self.neighbour_bits) as usize;
        self.of_first.resize(self.of_first.len().max(run + 1), EMPTY);
        if self.of_first[run] == EMPTY {
            self.of_first[run] = set.add_group();
            (1..1 << self.neighbour_bits).for_each(|_| _ = set.add_group());
        }
        self.in_array(key)
    }

    /// A pair that no row had gives a group without documents.
    pub fn get(&self, parent: Group, key: u64) -> Group {
        if self.has_array(parent) { self.in_array(key) } else { self.tables.get(parent, key).unwrap_or(EMPTY) }
    }

    /// Makes room at once in a parent that is about to take `count` keys.
    pub fn expect(&mut self, parent: Group, count: usize) {
        if !self.has_array(parent) {
            self.tables.expect(parent, count);
        }
    }

    /// The pair must have a group. Only transforms take rows away, and they have no lexicon.
    pub fn remove(&mut self, parent: Group, key: u64) {
        match self.has_array(parent) {
            true => self.of_first[(key >> self.neighbour_bits) as usize] = EMPTY,
            false => self.tables.remove(parent, key),
        }
        self.recent.forget();
    }

    pub fn len(&self, parent: Group, set: &GroupSet) -> usize {
        self.array_entries(parent, set).count() + self.tables.len(parent)
    }

    /// A parent's keys and their groups, in no particular order.
    pub fn entries(&self, parent: Group, set: &GroupSet) -> impl Iterator<Item = (u64, Group)> {
        self.array_entries(parent, set).chain(self.tables.entries(parent))
    }

    fn array_entries(&self, parent: Group, set: &GroupSet) -> impl Iterator<Item = (u64, Group)> {
        let runs = if self.has_array(parent) { &self.of_first[..] } else { &[] };
        let length: Group = 1 << self.neighbour_bits;
        let used = (0_u64..).step_by(length as usize).zip(runs).filter(|(_, first)| **first != EMPTY);
        let all = used.flat_map(move |(key, &first)| (key..).zip(first..first + length));
        all.filter(|(_, group)| set.doc_count(*group) > 0)
    }

    pub fn memory(&self) -> usize {
        bytes_of(&self.of_first) + self.tables.memory() + self.recent.memory()
    }
}
