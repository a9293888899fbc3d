//! The state of each group: in memory while it fits, and in sled beyond that.
//!
//! A group in memory takes a change at the cost of the change, however much it holds. Nothing here is durable. After a
//! restart the tables are filled again from the journal.

use std::sync::Arc;

use sluicer_aggregate::{GroupId, Grouping, Groups, Retraction};
use sluicer_catalog::new_uuid;
use sluicer_error::{Error, Result};
use sluicer_rpc::{Sled, Tree};

use crate::transforms::MOST_MEMORY;

const TREE_PREFIX: &str = "groups/";
/// The groups in one sled batch, or decoded from sled at a time.
const CHUNK: usize = 4_096;
/// In place of a checkpoint's number, marks a group in memory that a newer one has replaced.
const REPLACED: u64 = 0;

/// Removes what an earlier process left in sled. If that fails, it goes with the whole store.
pub fn discard_spills(db: &Sled) -> Result<()> {
    let mut spills = db.tree_names()?.into_iter().filter(|name| name.starts_with(TREE_PREFIX.as_bytes()));
    spills.try_for_each(|name| db.tree(name)?.remove()).or(Ok(()))
}

/// Where a table's groups go when they take more than `memory` bytes.
#[derive(Clone)]
pub struct Overflow {
    pub db: Sled,
    pub memory: usize,
}

pub struct Table {
    grouping: Arc<Grouping>,
    hot: Groups,
    /// The checkpoint that last changed each hot group.
    changed_at: Vec<u64>,
    /// From a key to that number and the encoded state. A hot group overrides its entry.
    cold: Option<Tree>,
    /// No cold group was changed later than this.
    spilled_at: u64,
    /// The memory that the first changes after a spill needed. Spilling a group that is always in use would gain nothing.
    floor: Option<usize>,
    overflow: Overflow,
}

impl Table {
    pub fn new(grouping: &Arc<Grouping>, overflow: &Overflow) -> Self {
        let (hot, grouping, overflow) = (Groups::new(grouping, MOST_MEMORY), grouping.clone(), overflow.clone());
        Self { grouping, hot, changed_at: Vec::new(), cold: None, spilled_at: 0, floor: None, overflow }
    }

    /// Also counts as a change if the state is empty.
    pub fn add(&mut self, key: &[u8], state: &[u8], checkpoint: u64) -> Result<()> {
        let group = self.touch(key, checkpoint)?;
        self.hot.merge_group(group, state)
    }

    pub fn retract(&mut self, key: &[u8], state: &[u8], checkpoint: u64) -> Result<Retraction> {
        let group = self.touch(key, checkpoint)?;
        let retraction = self.hot.retract_group(group, state)?;
        if self.hot.doc_count(group) > 0 {
            return Ok(retraction);
        }
        self.clear(key, checkpoint);
        Ok(Retraction::Exact)
    }

    pub fn clear(&mut self, key: &[u8], checkpoint: u64) {
        self.hot.find(key).inspect(|&old| self.changed_at[old as usize] = REPLACED);
        self.hot.renew(key);
        self.changed_at.push(checkpoint);
    }

    /// Marks a group as changed, and brings it into memory.
    pub fn touch(&mut self, key: &[u8], checkpoint: u64) -> Result<GroupId> {
        let group = self.hot.insert(key);
        if let Some(changed_at) = self.changed_at.get_mut(group as usize) {
            *changed_at = checkpoint;
            return Ok(group);
        }
        self.changed_at.push(checkpoint);
        if let Some(value) = self.get_cold(key)? {
            self.hot.merge_group(group, split(&value)?.1)?;
        }
        Ok(group)
    }

    pub fn state(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(group) = self.hot.find(key) else {
            return self.get_cold(key)?.map(|value| Ok(split(&value)?.1.to_vec())).transpose();
        };
        let mut state = Vec::new();
        self.hot.encode_group(group, &mut state);
        Ok(Some(state))
    }

    fn get_cold(&self, key: &[u8]) -> Result<Option<sled::IVec>> {
        self.cold.as_ref().map_or(Ok(None), |cold| cold.with(|tree| tree.get(key)))
    }

    /// Call it between pages of changes.
    pub fn make_room(&mut self, checkpoint: u64) -> Result<()> {
        let memory = self.hot.memory() + size_of_val(&*self.changed_at);
        let floor = *self.floor.get_or_insert(memory);
        if memory > self.overflow.memory.max(floor * 3 / 2) { self.spill(checkpoint) } else { Ok(()) }
    }

    /// Goes on with another compilation of the grouping, whose states have the same encoding.
    pub fn regroup(&mut self, grouping: &Arc<Grouping>, checkpoint: u64) -> Result<()> {
        self.grouping = grouping.clone();
        self.spill(checkpoint)
    }

    fn spill(&mut self, checkpoint: u64) -> Result<()> {
        let hot = std::mem::replace(&mut self.hot, Groups::new(&self.grouping, MOST_MEMORY));
        let changed_at = std::mem::take(&mut self.changed_at);
        let mut groups: Vec<_> = hot.ids().filter(|&group| changed_at[group as usize] != REPLACED).collect();
        groups.sort_unstable_by_key(|&group| hot.key(group));
        for chunk in groups.chunks(CHUNK) {
            let mut batch = sled::Batch::default();
            for &group in chunk {
                let mut value = changed_at[group as usize].to_le_bytes().to_vec();
                hot.encode_group(group, &mut value);
                match is_forgotten(&hot, group, changed_at[group as usize], checkpoint) {
                    true => batch.remove(hot.key(group)),
                    false => batch.insert(hot.key(group), value),
                }
            }
            let open = || self.overflow.db.tree(format!("{TREE_PREFIX}{}", new_uuid()));
            let cold = self.cold.take().map_or_else(open, Ok)?;
            self.cold.insert(cold).with(|tree| tree.apply_batch(batch))?;
        }
        (self.spilled_at, self.floor) = (checkpoint, None);
        Ok(())
    }

    /// Shows the groups that `checkpoint`, the latest one, changed. With `all`, also the others that have documents.
    /// The flag tells which.
    pub fn visit(
        &self,
        checkpoint: u64,
        all: bool,
        mut visit: impl FnMut(&Groups, GroupId, bool) -> Result<()>,
    ) -> Result<()> {
        let is_wanted = |changed_at: u64| changed_at == checkpoint || (all && changed_at != REPLACED);
        for (group, &changed_at) in
            self.hot.ids().zip(&self.changed_at).filter(|(_, changed_at)| is_wanted(**changed_at))
        {
            if !is_forgotten(&self.hot, group, changed_at, checkpoint) {
                visit(&self.hot, group, changed_at == checkpoint)?;
            }
        }
        let Some(cold) = self.cold.as_ref().filter(|_| all || self.spilled_at == checkpoint) else { return Ok(()) };
        let mut decoded = Groups::new(&self.grouping, MOST_MEMORY);
        let mut entries = cold.with(|tree| Ok(tree.iter()))?;
        while let Some((key, value)) = cold.with(|_| entries.next().transpose())? {
            let (changed_at, state) = split(&value)?;
            if !is_wanted(changed_at) || self.hot.find(&key).is_some() {
                continue;
            }
            if decoded.ids().len() == CHUNK || decoded.memory() > self.overflow.memory / 8 {
                decoded = Groups::new(&self.grouping, MOST_MEMORY);
            }
            let group = decoded.insert(&key);
            decoded.merge_group(group, state)?;
            match is_forgotten(&decoded, group, changed_at, checkpoint) {
                true => drop(cold.with(|tree| tree.remove(key))?),
                false => visit(&decoded, group, changed_at == checkpoint)?,
            }
        }
        Ok(())
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if let Some(cold) = self.cold.take() {
            // This walks the tree. If it fails, the next start removes it.
            std::thread::spawn(move || drop(cold.remove()));
        }
    }
}

/// An empty group is remembered until its document has been deleted, which is before the next checkpoint.
fn is_forgotten(groups: &Groups, group: GroupId, changed_at: u64, checkpoint: u64) -> bool {
    changed_at < checkpoint && groups.doc_count(group) == 0
}

fn split(value: &[u8]) -> Result<(u64, &[u8])> {
    let (number, state) =
        value.split_first_chunk().ok_or_else(|| Error::corrupt("a group's state in sled is cut short"))?;
    Ok((u64::from_le_bytes(*number), state))
}
