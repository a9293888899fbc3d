//! The aggregations that stand side by side in one `aggs` object, and their states.

use std::sync::Arc;

use serde_json::{Map, Value};
use sluicer_error::Result;

use crate::codec::{Reader, Writer};
use crate::outcome::{Bucket, Finish, Label, Outcome, Results};
use crate::pipeline::Pipeline;
use crate::scan::{Scan, Selection};
use crate::store::{Group, Retraction, Sign, Store};

/// The state of one aggregation, for all the groups of its parent.
pub(crate) trait Accumulator: Store {
    fn update(&mut self, scan: &Scan, selection: Selection) -> Result<()>;

    fn finish<'s>(&'s self, group: Group, finish: &Finish) -> Result<Outcome<'s>>;
}

/// What kind of result an aggregation has, for checking paths.
pub(crate) enum Shape {
    Metric,
    Single(Arc<Level>),
    Buckets(Arc<Level>),
}

/// The mapping of a transform's field.
#[derive(Clone)]
pub(crate) enum Deduced {
    Dynamic,
    Type(&'static str),
    /// An object. An empty one leaves its members dynamic.
    Members(Vec<(String, Deduced)>),
}

impl Deduced {
    /// Adds the types of the field `path` and those below it.
    pub fn collect(&self, path: &str, types: &mut Map<String, Value>) {
        match self {
            Self::Dynamic => {}
            Self::Type(name) => _ = types.insert(path.into(), Value::from(*name)),
            Self::Members(members) => {
                members.iter().for_each(|(name, member)| member.collect(&format!("{path}.{name}"), types));
            }
        }
    }

    pub fn doubles<S: Into<String>>(names: impl IntoIterator<Item = S>) -> Self {
        Self::Members(names.into_iter().map(|name| (name.into(), Self::Type("double"))).collect())
    }
}

pub(crate) struct Aggregation {
    pub type_name: &'static str,
    pub shape: Shape,
    /// Whether it takes all rows, not only those that match.
    pub is_global: bool,
    pub deduced: Deduced,
    pub start: Box<dyn Fn() -> Box<dyn Accumulator> + Send + Sync>,
}

#[derive(Default)]
pub(crate) struct Level {
    pub aggregations: Vec<(Label, Aggregation)>,
    /// Each comes after those that it reads.
    pub pipelines: Vec<(Label, Pipeline)>,
    /// Whether its rows are nested objects.
    pub is_nested: bool,
}

impl Level {
    /// The fields that this level gives a transform's row.
    pub fn deduced(&self) -> Vec<(String, Deduced)> {
        let own =
            self.aggregations.iter().map(|(label, aggregation)| (label.name.clone(), aggregation.deduced.clone()));
        let derived = self.pipelines.iter().filter(|(_, pipeline)| pipeline.has_result());
        own.chain(derived.map(|(label, _)| (label.name.clone(), Deduced::Dynamic))).collect()
    }

    /// The mapping of a bucket that holds this level.
    pub fn deduced_bucket(&self) -> Deduced {
        let members = self.deduced();
        if members.is_empty() { Deduced::Type("long") } else { Deduced::Members(members) }
    }

    /// Runs the pipelines that work across the buckets which hold this level.
    pub fn run_across<'s>(&'s self, buckets: &mut Vec<Bucket<'s>>) -> Result<()> {
        self.pipelines.iter().try_for_each(|(label, pipeline)| pipeline.run_across(label, buckets))
    }
}

pub(crate) struct Accumulators {
    pub level: Arc<Level>,
    states: Vec<Box<dyn Accumulator>>,
}

impl Accumulators {
    pub fn new(level: &Arc<Level>) -> Self {
        let states = level.aggregations.iter().map(|(_, aggregation)| (aggregation.start)()).collect();
        Self { level: level.clone(), states }
    }

    /// Updates either the global aggregations or the others.
    pub fn update(&mut self, scan: &Scan, selection: Selection, global: bool) -> Result<()> {
        let states = self.states.iter_mut().zip(&self.level.aggregations);
        let mut chosen = states.filter(|(_, (_, aggregation))| aggregation.is_global == global);
        chosen.try_for_each(|(state, _)| state.update(scan, selection))
    }

    pub fn finish<'s>(&'s self, group: Group, finish: &Finish) -> Result<Results<'s>> {
        let mut results = Vec::with_capacity(self.states.len() + self.level.pipelines.len());
        for position in 0..self.states.len() {
            results.push(self.finish_one(position, group, finish)?);
        }
        for (label, pipeline) in &self.level.pipelines {
            if let Pipeline::Sibling(sibling) = pipeline {
                results.push((label, sibling.run(&results)?));
            }
        }
        Ok(results)
    }

    pub fn finish_one<'s>(
        &'s self,
        position: usize,
        group: Group,
        finish: &Finish,
    ) -> Result<(&'s Label, Outcome<'s>)> {
        Ok((&self.level.aggregations[position].0, self.states[position].finish(group, finish)?))
    }
}

impl Store for Accumulators {
    fn resize(&mut self, groups: usize) {
        self.states.iter_mut().for_each(|state| state.resize(groups));
    }

    fn load_ahead(&self, groups: &[Group]) {
        self.states.iter().for_each(|state| state.load_ahead(groups));
    }

    fn encode(&self, group: Group, out: &mut Writer) {
        self.states.iter().for_each(|state| state.encode(group, out));
    }

    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        self.states.iter_mut().try_fold(Retraction::Exact, |all, state| Ok(all.and(state.merge(group, input, sign)?)))
    }

    fn memory(&self) -> usize {
        self.states.iter().map(|state| state.memory()).sum()
    }
}
