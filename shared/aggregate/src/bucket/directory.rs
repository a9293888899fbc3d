//! The group of each pair of a parent group and a key.
//!
//! Interned keys are small numbers, so the first parent, which at the top level is the only one, keeps them in an array.
//! That has a place for every term, which would be too much for each of many parents. They have hash tables.

use super::recent::Recent;
use crate::store::{EMPTY, Group, Tables, bytes_of};

const FIRST: Group = 1;

#[derive(Default)]
pub(super) struct Directory {
    keys_are_interned: bool,
    /// By key, or [`EMPTY`].
    of_first: Vec<Group>,
    tables: Tables<Group>,
    recent: Recent,
}

impl Directory {
    pub fn new(keys_are_interned: bool) -> Self {
        Self { keys_are_interned, ..Self::default() }
    }

    pub fn resize(&mut self, parents: usize) {
        self.tables.resize(parents);
    }

    #[inline]
    fn has_array(&self, parent: Group) -> bool {
        self.keys_are_interned && parent == FIRST
    }

    /// The group of each pair. `add` makes one for a pair that is new. Interned keys are below `terms`.
    pub fn groups(
        &mut self,
        (parents, keys): (&[Group], &[u64]),
        terms: usize,
        mut add: impl FnMut() -> Group,
    ) -> Vec<Group> {
        if self.keys_are_interned && parents.iter().fold(true, |all, &parent| all & (parent == FIRST)) {
            self.of_first.resize(terms.max(self.of_first.len()), EMPTY);
            let places = self.of_first.as_mut_slice();
            // Adding comes second, so that no branch holds up the loads, which miss the cache in a large array.
            let mut groups: Vec<_> = keys.iter().map(|&key| places[key as usize]).collect();
            if groups.contains(&EMPTY) {
                let new = groups.iter_mut().zip(keys).filter(|(group, _)| **group == EMPTY);
                new.for_each(|(group, &key)| *group = filled(&mut places[key as usize], &mut add));
            }
            return groups;
        }
        let mut recent = std::mem::take(&mut self.recent);
        let groups = recent.groups((parents, keys), terms, |parent, key| self.group(parent, key, &mut add));
        self.recent = recent;
        groups
    }

    #[inline(never)]
    pub fn group(&mut self, parent: Group, key: u64, add: impl FnOnce() -> Group) -> Group {
        if self.has_array(parent) {
            self.of_first.resize(self.of_first.len().max(key as usize + 1), EMPTY);
            return filled(&mut self.of_first[key as usize], add);
        }
        if let Some(group) = self.tables.find(parent, key) {
            return *group;
        }
        let group = add();
        self.tables.insert(parent, key, group);
        group
    }

    /// [`EMPTY`] for a pair that has none.
    pub fn get(&self, parent: Group, key: u64) -> Group {
        let found = if self.has_array(parent) {
            self.of_first.get(key as usize).copied()
        } else {
            self.tables.get(parent, key)
        };
        found.unwrap_or(EMPTY)
    }

    /// Makes room at once in a parent that is about to take `count` keys.
    pub fn expect(&mut self, parent: Group, count: usize) {
        if !self.has_array(parent) {
            self.tables.expect(parent, count);
        }
    }

    /// The pair must have a group.
    pub fn remove(&mut self, parent: Group, key: u64) {
        match self.has_array(parent) {
            true => self.of_first[key as usize] = EMPTY,
            false => self.tables.remove(parent, key),
        }
        self.recent.forget();
    }

    pub fn len(&self, parent: Group) -> usize {
        self.array(parent).iter().filter(|group| **group != EMPTY).count() + self.tables.len(parent)
    }

    /// A parent's keys and their groups, in no particular order.
    pub fn entries(&self, parent: Group) -> impl Iterator<Item = (u64, Group)> {
        let in_array = (0..).zip(self.array(parent).iter().copied()).filter(|(_, group)| *group != EMPTY);
        in_array.chain(self.tables.entries(parent))
    }

    fn array(&self, parent: Group) -> &[Group] {
        if self.has_array(parent) { &self.of_first } else { &[] }
    }

    pub fn memory(&self) -> usize {
        bytes_of(&self.of_first) + self.tables.memory() + self.recent.memory()
    }
}

#[inline]
fn filled(place: &mut Group, add: impl FnOnce() -> Group) -> Group {
    if *place == EMPTY {
        *place = add();
    }
    *place
}
