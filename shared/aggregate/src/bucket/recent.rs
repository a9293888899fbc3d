//! Remembers the groups that pairs of a parent and a key were last found to have, which saves most look-ups.

use crate::store::{EMPTY, Group, bytes_of};

const HASH_BITS: u32 = 10;
/// A place for each term is worth clearing once a value has come for one in so many of them.
const TERMS_FOR_A_VALUE: usize = 16;

/// No row has the parent [`EMPTY`], so that marks a free place.
#[derive(Default)]
pub(super) struct Recent {
    /// For each interned term, its last parent and its group there.
    by_term: Vec<(Group, Group)>,
    /// The last key and parent with each hash, and their group.
    by_hash: Vec<(u64, Group, Group)>,
    values: usize,
}

impl Recent {
    /// The group of each pair, from `find` if it is not remembered. The keys are below `terms`, unless that is 0.
    #[inline]
    pub fn groups(
        &mut self,
        (parents, keys): (&[Group], &[u64]),
        terms: usize,
        mut find: impl FnMut(Group, u64) -> Group,
    ) -> Vec<Group> {
        self.values += keys.len();
        let pairs = parents.iter().copied().zip(keys.iter().copied());
        let has_one_parent = || parents.iter().fold(true, |all, &parent| all & (parent == parents[0]));
        if (1..=self.values * TERMS_FOR_A_VALUE).contains(&terms) && (terms > 1 << HASH_BITS || has_one_parent()) {
            self.by_term.resize(terms, (EMPTY, EMPTY));
            let places = self.by_term.as_mut_slice();
            let group = |(parent, key)| {
                let place = &mut places[key as usize];
                if place.0 != parent {
                    *place = (parent, find(parent, key));
                }
                place.1
            };
            return pairs.map(group).collect();
        }
        self.by_hash.resize(1 << HASH_BITS, (0, EMPTY, EMPTY));
        let places = &mut self.by_hash[..1 << HASH_BITS];
        let group = |(parent, key): (Group, u64)| {
            let hash = (key ^ u64::from(parent) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let place = &mut places[(hash >> (u64::BITS - HASH_BITS)) as usize];
            if (place.0, place.1) != (key, parent) {
                *place = (key, parent, find(parent, key));
            }
            place.2
        };
        pairs.map(group).collect()
    }

    pub fn forget(&mut self) {
        self.by_term.clear();
        self.by_hash.clear();
    }

    pub fn memory(&self) -> usize {
        bytes_of(&self.by_term) + bytes_of(&self.by_hash)
    }
}
