//! The states of a transform's groups.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use sluicer_document::SourceFilter;
use sluicer_error::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::{Grouping, PageWriter, read_page};
use crate::codec::{Reader, Writer, damaged};
use crate::group_set::GroupSet;
use crate::json::Json;
use crate::outcome::Finish;
use crate::plan::Purpose;
use crate::scan::{MemoryLimit, Scan, Selection, for_each_chunk_from};
use crate::source::DictionaryMemo;
use crate::store::{EMPTY, Group, Interner, Retraction, Sign};
use crate::{Part, key, keys};

/// How many groups are loaded ahead of merging them.
const MERGE_RUN: usize = 256;

/// A group's number in one [`Groups`]. They count from 0, in the order of arrival.
pub type GroupId = u32;

fn stored(group: GroupId) -> Group {
    group + 1
}

/// Any number of groups, from one that was read from a store to all those of a batch run.
///
/// To follow changes, merge a group's stored state and the state of its added rows, and then retract the state of its
/// removed rows. After an error, the value must be dropped.
pub struct Groups {
    grouping: Arc<Grouping>,
    limit: MemoryLimit,
    keys: Interner,
    dictionary: DictionaryMemo,
    set: GroupSet,
    /// Whether rows with a new key are passed over.
    is_closed: bool,
    /// A mask, and what it must leave of a key's hash.
    partition: (u64, u64),
    keyless: u64,
}

impl Groups {
    /// Past `memory_limit` bytes, updates and merges fail with a `circuit_breaking_exception`.
    pub fn new(grouping: &Arc<Grouping>, memory_limit: usize) -> Self {
        let (set, limit) = (GroupSet::new(&grouping.plan.top), MemoryLimit(memory_limit));
        Self {
            grouping: grouping.clone(),
            limit,
            keys: Interner::default(),
            dictionary: DictionaryMemo::default(),
            set,
            is_closed: false,
            partition: (0, 0),
            keyless: 0,
        }
    }

    /// Groups that hold only the [location](Groups::location) of the row to copy, if the grouping copies rows.
    pub fn locating(grouping: &Arc<Grouping>, memory_limit: usize) -> Self {
        let level = grouping.locator.as_ref().unwrap_or(&grouping.plan.top);
        Self { set: GroupSet::new(level), ..Self::new(grouping, memory_limit) }
    }

    /// What [`Part::location`] gave for the row that a group copies. `None` if only their sources can choose among
    /// several, which can happen across shards.
    pub fn location(&self, group: GroupId) -> Result<Option<u64>> {
        let (_, newest) = self.set.states.finish_one(0, stored(group), &Finish::new(Purpose::Transform, &[]))?;
        let mut payload = Vec::new();
        newest.write_summary(&mut Json(&mut payload));
        Ok(payload.try_into().ok().map(u64::from_be_bytes))
    }

    /// Makes [`Groups::update`] pass over all keys but these, to compute stale groups again.
    #[must_use]
    pub fn only(mut self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        keys.into_iter().for_each(|key| _ = self.insert(key.as_ref()));
        Self { is_closed: true, dictionary: DictionaryMemo::default(), ..self }
    }

    /// Makes [`Groups::update`] pass over all keys but those whose hash has `number` in its low `bits`.
    #[must_use]
    pub fn partition(self, bits: u32, number: u64) -> Self {
        Self { partition: (!u64::MAX.unbounded_shl(bits), number), dictionary: DictionaryMemo::default(), ..self }
    }

    /// Adds the rows of `part` that are set in `matched`.
    pub fn update(&mut self, part: &dyn Part, matched: &BooleanBuffer) -> Result<()> {
        let (scan, grouping) = (Scan::new(part, self.limit), self.grouping.clone());
        let (is_closed, (mask, wanted)) = (self.is_closed, self.partition);
        let admits = |key: &[u8], known: &Interner| {
            (mask == 0 || xxh3_64(key) & mask == wanted) && (!is_closed || known.find(key).is_some())
        };
        for_each_chunk_from(grouping.copies_rows(), matched, EMPTY, |Selection { rows, .. }| {
            let known = (&mut self.keys, &mut self.dictionary);
            let (ids, keyless) = keys::assign(&grouping.keys, (&scan, rows), known, admits)?;
            self.set.grow_to(self.keys.len());
            self.keyless += keyless;
            let groups: Vec<_> = ids.items.iter().map(|&id| stored(id as GroupId)).collect();
            self.set.update(&scan, Selection { rows: &ids.owners.pick(rows), groups: &groups })?;
            self.limit.check(self.memory())
        })
    }

    /// How many rows [`Groups::update`] left out because they lack a value for some key.
    pub fn keyless_rows(&self) -> u64 {
        self.keyless
    }

    pub fn ids(&self) -> Range<GroupId> {
        0..self.keys.len() as GroupId
    }

    pub fn find(&self, key: &[u8]) -> Option<GroupId> {
        self.keys.find(key)
    }

    /// The group with this key, which is empty if it is new.
    #[inline]
    pub fn insert(&mut self, key: &[u8]) -> GroupId {
        let group = self.keys.intern(key);
        self.set.grow_to(self.keys.len());
        group
    }

    /// Gives the key a new, empty group. The old one keeps its memory, and is never found again.
    pub fn renew(&mut self, key: &[u8]) -> GroupId {
        self.dictionary = DictionaryMemo::default();
        self.set.add_group();
        self.keys.renumber(key)
    }

    /// Keys sort as their values do. [`Grouping::key_values`] reads them.
    pub fn key(&self, group: GroupId) -> &[u8] {
        self.keys.get(group)
    }

    pub fn doc_count(&self, group: GroupId) -> u64 {
        self.set.doc_count(stored(group))
    }

    /// Appends the state of one group, without its key.
    pub fn encode_group(&self, group: GroupId, out: &mut Vec<u8>) {
        self.set.encode(stored(group), &mut Writer::new(out));
    }

    /// Adds a state that [`Groups::encode_group`] wrote.
    pub fn merge_group(&mut self, group: GroupId, state: &[u8]) -> Result<()> {
        self.combine(group, state, Sign::Add).map(drop)
    }

    /// Takes away the state of some rows that the group holds. If that leaves no documents, drop the group whatever
    /// the answer.
    pub fn retract_group(&mut self, group: GroupId, state: &[u8]) -> Result<Retraction> {
        self.combine(group, state, Sign::Retract)
    }

    fn combine(&mut self, group: GroupId, state: &[u8], sign: Sign) -> Result<Retraction> {
        let mut input = Reader::new(state)?;
        let retraction = self.set.merge(stored(group), &mut input, sign)?;
        input.finish()?;
        self.limit.check(self.memory()).map(|()| retraction)
    }

    /// The next of some groups that have documents, as a page that ends once it passes `bytes`. `None` if none has.
    pub fn encode(&self, groups: &mut impl Iterator<Item = GroupId>, bytes: usize) -> Option<Vec<u8>> {
        let (mut page, mut state) = (PageWriter::default(), Vec::new());
        while page.size() < bytes
            && let Some(group) = groups.find(|&group| self.doc_count(group) > 0)
        {
            state.clear();
            self.encode_group(group, &mut state);
            page.push(self.key(group), &state);
        }
        page.take()
    }

    /// Adds the groups in a page.
    pub fn merge(&mut self, page: &[u8]) -> Result<()> {
        let (mut keys, mut states) = (Vec::new(), Vec::new());
        read_page(page, |key, state| {
            keys.push(key);
            states.push(state);
            Ok(())
        })?;
        let groups: Vec<_> = self.keys.intern_all(&keys).into_iter().map(stored).collect();
        self.set.grow_to(self.keys.len());
        for (groups, states) in groups.chunks(MERGE_RUN).zip(states.chunks(MERGE_RUN)) {
            self.set.load_ahead(groups);
            for (&group, state) in groups.iter().zip(states) {
                let mut input = Reader::new(state)?;
                _ = self.set.merge(group, &mut input, Sign::Add)?;
                input.finish()?;
            }
        }
        self.limit.check(self.memory())
    }

    /// In bytes.
    pub fn memory(&self) -> usize {
        self.keys.memory() + self.dictionary.memory() + self.set.memory()
    }

    /// Appends the group's document as JSON, and tells whether it has one. It has none if it is empty, or if
    /// `bucket_selector` or `delete_when` leaves it out. An error concerns this group alone.
    pub fn write_document(&self, group: GroupId, out: &mut Vec<u8>) -> Result<bool> {
        if self.doc_count(group) == 0 {
            return Ok(false);
        }
        let Grouping { plan, keys, layout, .. } = &*self.grouping;
        let mut buckets = vec![self.set.finish(stored(group), &Finish::new(Purpose::Transform, &[]))?];
        plan.top.run_across(&mut buckets)?;
        let (Some(bucket), start) = (buckets.first(), out.len()) else { return Ok(false) };
        match layout {
            Some(layout) => {
                let values = key::read(self.key(group))?;
                let write_key =
                    |at: usize, out: &mut Json| keys[at].write_summary(values.get(at).and_then(Option::as_ref), out);
                layout.write(write_key, &bucket.results, &mut Json(out));
            }
            None => {
                bucket.results.iter().for_each(|(_, newest)| newest.write_summary(&mut Json(out)));
                drop_reserved_fields(out, start)?;
            }
        }
        Ok(out.len() > start)
    }
}

/// `latest` leaves out the fields whose names start with an underscore.
fn drop_reserved_fields(out: &mut Vec<u8>, start: usize) -> Result<()> {
    if memchr::memmem::find(&out[start..], b"\"_").is_some() {
        let source = String::from_utf8(out.split_off(start)).map_err(|_| damaged())?;
        let filter = SourceFilter { includes: Vec::new(), excludes: vec!["_*".into()] };
        out.extend(filter.apply_to_text(&source)?.into_bytes());
    }
    Ok(())
}
