//! Bucket aggregations. Each only maps rows to keys and arranges the finished buckets; the state is common to all.
//!
//! The state numbers every pair of a parent group and a key as a group of its own, and hands the rows on to the
//! sub-aggregations under those numbers. So a level costs the same at any depth.

pub(crate) mod adjacency_matrix;
pub(crate) mod auto_date_histogram;
pub(crate) mod composite;
mod directory;
pub(crate) mod filter;
pub(crate) mod filters;
pub(crate) mod geo_grid;
pub(crate) mod global;
pub(crate) mod histogram;
mod include;
pub(crate) mod ip_range;
pub(crate) mod missing;
pub(crate) mod multi_terms;
pub(crate) mod nested;
mod order;
pub(crate) mod range;
mod recent;
pub(crate) mod terms;

use std::sync::Arc;

use sluicer_error::Result;

use self::directory::Directory;
use crate::codec::{Reader, Writer};
use crate::group_set::GroupSet;
use crate::level::{Accumulator, Aggregation, Deduced, Level, Shape};
use crate::outcome::{Bucket, Buckets, Finish, Members, Outcome};
use crate::scan::{Scan, Selection};
use crate::source::{Terms, Values};
use crate::store::{Group, Retraction, Sign, Store, delegate_store};

/// The key of an aggregation that has a single bucket.
const ONLY: u64 = 0;

pub(crate) struct Assignment {
    /// No row may have the same key twice.
    keys: Values<u64>,
    /// The row that each key passes on, if that is not its own.
    rows: Option<Vec<u32>>,
}

impl From<Values<u64>> for Assignment {
    fn from(keys: Values<u64>) -> Self {
        Self { keys, rows: None }
    }
}

/// Puts the positions in the chunk for which `is_in` holds into the only bucket.
fn keep(count: usize, is_in: impl Fn(usize) -> bool) -> Assignment {
    let mut keys = Values::with_capacity(count);
    (0..count).for_each(|position| keys.extend(position, is_in(position).then_some(ONLY)));
    keys.into()
}

pub(crate) trait Bucketing: Send + Sync + Sized + 'static {
    /// What the keys stand for.
    fn terms(&self) -> Terms {
        Terms::default()
    }

    fn assign(&self, scan: &Scan, selection: Selection, terms: &mut Terms) -> Result<Assignment>;

    /// By default there is a single bucket.
    fn finish<'s>(&'s self, found: Found<'s, '_>) -> Result<Outcome<'s>> {
        found.state.groups.finish(found.child(ONLY).group, found.finish).map(Outcome::Single)
    }

    fn into_single(self, type_name: &'static str, level: Arc<Level>) -> Aggregation {
        let deduced = level.deduced_bucket();
        Aggregation { shape: Shape::Single(level.clone()), ..self.into_buckets(type_name, level, deduced) }
    }

    fn into_buckets(self, type_name: &'static str, level: Arc<Level>, deduced: Deduced) -> Aggregation {
        let (bucketing, shape) = (Arc::new(self), Shape::Buckets(level.clone()));
        let start = move || {
            let state = BucketState::new(bucketing.terms(), &level);
            Box::new(Running { bucketing: bucketing.clone(), state }) as Box<dyn Accumulator>
        };
        Aggregation { type_name, shape, is_global: false, deduced, start: Box::new(start) }
    }
}

/// Buckets that are named by the data map as one field, so that they cannot flood the mapping.
const FLATTENED: Deduced = Deduced::Type("flattened");

fn deduced_by_name(names: impl IntoIterator<Item = String>, level: &Level) -> Deduced {
    Deduced::Members(names.into_iter().map(|name| (name, level.deduced_bucket())).collect())
}

struct BucketState {
    terms: Terms,
    directory: Directory,
    groups: GroupSet,
}

impl BucketState {
    fn new(terms: Terms, level: &Arc<Level>) -> Self {
        Self { directory: Directory::new(&terms, level), terms, groups: GroupSet::new(level) }
    }

    fn update(&mut self, scan: &Scan, selection: Selection, Assignment { keys, rows }: Assignment) -> Result<()> {
        let parents = keys.owners.pick(selection.groups);
        let groups = self.directory.groups((&parents, &keys.items), self.terms.len(), &mut self.groups);
        scan.limit.check(self.memory())?;
        let rows = rows.map_or_else(|| keys.owners.pick(selection.rows), Into::into);
        self.groups.update(scan, Selection { rows: &rows, groups: &groups })
    }
}

impl Store for BucketState {
    fn resize(&mut self, groups: usize) {
        self.directory.resize(groups);
    }

    fn encode(&self, parent: Group, out: &mut Writer) {
        out.count(self.directory.len(parent, &self.groups) as u64);
        for (key, group) in self.directory.entries(parent, &self.groups) {
            self.terms.encode(key, out);
            self.groups.encode(group, out);
        }
    }

    fn merge(&mut self, parent: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        let (length, mut all) = (input.length()?, Retraction::Exact);
        self.directory.expect(parent, length);
        for _ in 0..length {
            let key = self.terms.decode(input)?;
            let group = self.directory.group(parent, key, &mut self.groups);
            let retraction = self.groups.merge(group, input, sign)?;
            // An emptied bucket goes away, and whatever was stale in it goes too.
            if self.groups.doc_count(group) == 0 {
                self.directory.remove(parent, key);
            } else {
                all = all.and(retraction);
            }
        }
        Ok(all)
    }

    fn memory(&self) -> usize {
        self.terms.memory() + self.directory.memory() + self.groups.memory()
    }
}

struct Running<B> {
    bucketing: Arc<B>,
    state: BucketState,
}

delegate_store!(impl<B: Bucketing> for Running<B>);

impl<B: Bucketing> Accumulator for Running<B> {
    fn update(&mut self, scan: &Scan, selection: Selection) -> Result<()> {
        let assignment = self.bucketing.assign(scan, selection, &mut self.state.terms)?;
        self.state.update(scan, selection, assignment)
    }

    fn finish<'s>(&'s self, parent: Group, finish: &Finish) -> Result<Outcome<'s>> {
        self.bucketing.finish(Found { state: &self.state, parent, finish })
    }
}

/// A bucket that is not finished yet.
#[derive(Clone, Copy)]
pub(crate) struct Child {
    key: u64,
    doc_count: u64,
    group: Group,
}

/// The buckets of one parent group.
pub(crate) struct Found<'s, 'f> {
    state: &'s BucketState,
    parent: Group,
    finish: &'f Finish<'f>,
}

impl<'s> Found<'s, '_> {
    fn terms(&self) -> &'s Terms {
        &self.state.terms
    }

    fn described(&self, key: u64, group: Group) -> Child {
        Child { key, doc_count: self.state.groups.doc_count(group), group }
    }

    /// Those with documents, in no particular order.
    fn children(&self) -> impl Iterator<Item = Child> {
        self.state.directory.entries(self.parent, &self.state.groups).map(|(key, group)| self.described(key, group))
    }

    /// Empty if no row had this key.
    fn child(&self, key: u64) -> Child {
        self.described(key, self.state.directory.get(self.parent, key))
    }

    fn bucket(&self, child: Child, name: String, members: Members) -> Result<Bucket<'s>> {
        self.finish.count_bucket()?;
        Ok(Bucket { name, members, ..self.state.groups.finish(child.group, self.finish)? })
    }

    /// A bucket whose `key` is its name.
    fn named_bucket(&self, child: Child, name: String) -> Result<Bucket<'s>> {
        self.bucket(child, name.clone(), vec![("key", name.into())])
    }

    /// Runs the pipelines over the buckets.
    fn outcome(
        &self,
        members: Members,
        keyed: bool,
        buckets: impl IntoIterator<Item = Result<Bucket<'s>>>,
    ) -> Result<Outcome<'s>> {
        let mut buckets = buckets.into_iter().collect::<Result<_>>()?;
        self.state.groups.states.level.run_across(&mut buckets)?;
        Ok(Outcome::Buckets(Buckets { members, keyed, buckets }))
    }
}
