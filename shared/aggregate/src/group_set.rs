//! Numbered groups, each with a document count and the states of one level.

use std::sync::Arc;

use sluicer_error::Result;
use sluicer_mapping::{DOC_COUNT, Stored};

use crate::codec::{Reader, Writer};
use crate::level::{Accumulators, Level};
use crate::outcome::{Bucket, Finish};
use crate::scan::{Scan, Selection};
use crate::store::{Counts, EMPTY, Group, Retraction, Sign, Store};

pub(crate) struct GroupSet {
    counts: Counts,
    pub states: Accumulators,
    last: Group,
    /// The stores are resized in steps, to this many groups.
    room: usize,
}

impl GroupSet {
    pub fn new(level: &Arc<Level>) -> Self {
        let mut set = Self { counts: Counts::default(), states: Accumulators::new(level), last: EMPTY, room: 0 };
        set.grow();
        set
    }

    #[cold]
    fn grow(&mut self) {
        self.room += self.room / 16 + 4;
        self.counts.resize(self.room);
        self.states.resize(self.room);
    }

    /// Groups are numbered 1, 2, 3 and so on.
    #[inline]
    pub fn add_group(&mut self) -> Group {
        self.last += 1;
        if self.last as usize == self.room {
            self.grow();
        }
        self.last
    }

    /// Adds groups until there are `count`.
    pub fn grow_to(&mut self, count: usize) {
        while (self.last as usize) < count {
            self.add_group();
        }
    }

    pub fn doc_count(&self, group: Group) -> u64 {
        self.counts.get(group)
    }

    pub fn update(&mut self, scan: &Scan, selection: Selection) -> Result<()> {
        self.counts.add(selection.groups);
        // A pre-aggregated document stands for several.
        if !self.states.level.is_nested
            && let Some((_, weights)) = &*scan.column(DOC_COUNT, &None)?
        {
            weights.for_each_in(selection.rows, |position, slot| {
                if let Stored::Long(weight @ 2..) = weights.get(slot) {
                    self.counts.add_many(selection.groups[position], weight as u64 - 1);
                }
            });
        }
        self.states.update(scan, selection, false)
    }

    pub fn load_ahead(&self, groups: &[Group]) {
        self.counts.load_ahead(groups);
        self.states.load_ahead(groups);
    }

    pub fn encode(&self, group: Group, out: &mut Writer) {
        self.counts.encode(group, out);
        self.states.encode(group, out);
    }

    pub fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        _ = self.counts.merge(group, input, sign)?;
        self.states.merge(group, input, sign)
    }

    /// A bucket that has no name yet.
    pub fn finish<'s>(&'s self, group: Group, finish: &Finish) -> Result<Bucket<'s>> {
        Ok(Bucket {
            doc_count: self.doc_count(group),
            results: self.states.finish(group, finish)?,
            ..Bucket::default()
        })
    }

    pub fn memory(&self) -> usize {
        self.counts.memory() + self.states.memory()
    }
}
