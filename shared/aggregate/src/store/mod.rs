//! The flat structures that states are built from.
//!
//! A [`Store`] holds one value for each group of its parent. Groups are numbered from 1; [`EMPTY`] never receives a
//! row, so finishing it gives the result of a bucket without documents.

mod extreme;
mod interner;
mod multiset;
mod samples;
mod sets;
mod sum;
mod tables;
mod top;

use std::hint::black_box;

pub(crate) use extreme::{Extremes, Maxima, Minima};
pub(crate) use interner::Interner;
pub(crate) use multiset::Multisets;
pub(crate) use samples::Samples;
pub(crate) use sets::Sets;
use sluicer_error::Result;
pub(crate) use sum::Sums;
pub use sum::two_sum;
pub(crate) use tables::Tables;
pub(crate) use top::Tops;

use crate::codec::{Reader, Writer, damaged};

pub(crate) type Group = u32;

pub(crate) const EMPTY: Group = 0;

/// Whether a partial state is added or taken away.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sign {
    Add,
    Retract,
}

impl Sign {
    pub fn apply(self, count: &mut u64, change: u64) -> Result<()> {
        let changed = if self == Self::Add { count.checked_add(change) } else { count.checked_sub(change) };
        *count = changed.ok_or_else(damaged)?;
        Ok(())
    }
}

/// What a retraction left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Retraction {
    /// The state is what the remaining rows alone would give.
    Exact,
    /// The state cannot tell, as when its minimum was taken away. Compute the group again from its rows.
    Stale,
}

impl Retraction {
    pub(crate) fn exact_if(is_exact: bool) -> Self {
        if is_exact { Self::Exact } else { Self::Stale }
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self::exact_if(self == Self::Exact && other == Self::Exact)
    }
}

pub(crate) trait Store: Send + Sync {
    /// Makes room for the groups below `groups`. It never shrinks.
    fn resize(&mut self, groups: usize);

    /// Brings the values of some groups into the processor's cache, if that is worth it. See [`load_ahead`].
    fn load_ahead(&self, _groups: &[Group]) {}

    fn encode(&self, group: Group, out: &mut Writer);

    /// Adds to `group`, or takes from it, what [`Store::encode`] wrote.
    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction>;

    /// In bytes. It does not walk the groups.
    fn memory(&self) -> usize;
}

impl<A: Store, B: Store> Store for (A, B) {
    fn resize(&mut self, groups: usize) {
        self.0.resize(groups);
        self.1.resize(groups);
    }

    fn load_ahead(&self, groups: &[Group]) {
        self.0.load_ahead(groups);
        self.1.load_ahead(groups);
    }

    fn encode(&self, group: Group, out: &mut Writer) {
        self.0.encode(group, out);
        self.1.encode(group, out);
    }

    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        Ok(self.0.merge(group, input, sign)?.and(self.1.merge(group, input, sign)?))
    }

    fn memory(&self) -> usize {
        self.0.memory() + self.1.memory()
    }
}

/// Implements [`Store`] for a type whose field `state` is one.
macro_rules! delegate_store {
    (impl$(<$parameter:ident: $bound:path>)? for $name:ty) => {
        impl$(<$parameter: $bound>)? $crate::store::Store for $name {
            fn resize(&mut self, groups: usize) {
                self.state.resize(groups);
            }

            fn load_ahead(&self, groups: &[$crate::store::Group]) {
                self.state.load_ahead(groups);
            }

            fn encode(&self, group: $crate::store::Group, out: &mut $crate::codec::Writer) {
                self.state.encode(group, out);
            }

            fn merge(
                &mut self,
                group: $crate::store::Group,
                input: &mut $crate::codec::Reader,
                sign: $crate::store::Sign,
            ) -> sluicer_error::Result<$crate::store::Retraction> {
                self.state.merge(group, input, sign)
            }

            fn memory(&self) -> usize {
                self.state.memory()
            }
        }
    };
}
pub(crate) use delegate_store;

pub(crate) fn bytes_of<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
}

/// Reads a word of each group's value. These loads wait for memory side by side, where those of a long loop take turns.
fn load_ahead<T>(values: &[T], groups: &[Group], word: impl Fn(&T) -> u64) {
    const CACHED_BYTES: usize = 256 << 10;
    if size_of_val(values) > CACHED_BYTES {
        black_box(groups.iter().fold(0, |all, &group| all ^ word(&values[group as usize])));
    }
}

#[derive(Default)]
pub(crate) struct Counts(Vec<u64>);

impl Counts {
    pub fn add(&mut self, groups: &[Group]) {
        for &group in groups {
            self.0[group as usize] += 1;
        }
    }

    pub fn add_many(&mut self, group: Group, count: u64) {
        self.0[group as usize] = self.get(group).saturating_add(count).min(i64::MAX as u64);
    }

    pub fn get(&self, group: Group) -> u64 {
        self.0[group as usize]
    }
}

impl Store for Counts {
    fn resize(&mut self, groups: usize) {
        self.0.resize(groups, 0);
    }

    fn load_ahead(&self, groups: &[Group]) {
        load_ahead(&self.0, groups, |&count| count);
    }

    fn encode(&self, group: Group, out: &mut Writer) {
        out.count(self.get(group));
    }

    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        sign.apply(&mut self.0[group as usize], input.count()?)?;
        Ok(Retraction::Exact)
    }

    fn memory(&self) -> usize {
        bytes_of(&self.0)
    }
}
