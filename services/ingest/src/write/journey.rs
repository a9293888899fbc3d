//! One document's way through pipelines, which may drop it, split it or send it to other indices.

use std::sync::Arc;

use chrono::Utc;
use sluicer_document::json::{self, Source};
use sluicer_document::{Arena, Map};
use sluicer_error::{Error, Result};
use sluicer_pipeline::{Document, Metadata, Outcome, Paused, Pipeline};
use smallvec::SmallVec;

use super::target::{Target, Targets};
use crate::pipelines::Runner;

/// How many times a document may be sent on to another index.
const MAX_HOPS: usize = 32;

/// Why a document did not get through.
pub enum Halt {
    /// Fetch the missing enrich rows, and start again from its bytes.
    NeedsLookup,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A document that is ready to be stored.
pub struct Arrival<'a> {
    pub root: Map<'a>,
    pub metadata: Metadata<'a>,
    pub target: Arc<Target>,
}

impl Arrival<'_> {
    /// Each path with the name of the dynamic template that is to map it.
    pub fn dynamic_templates(&self) -> Vec<(String, String)> {
        let owned =
            |templates: Map<'_>| templates.iter().map(|(path, name)| (path.to_string(), name.to_string())).collect();
        self.metadata.dynamic_templates.map(owned).unwrap_or_default()
    }
}

pub struct Journey<'a, 't> {
    arena: &'a Arena,
    runner: &'a Runner,
    /// Without them, the document stays with its first target whatever the pipelines say.
    targets: Option<&'t mut Targets>,
    left: SmallVec<[Arc<Target>; 2]>,
    /// Empty if the document was dropped.
    pub arrivals: SmallVec<[Arrival<'a>; 1]>,
    pub executed: SmallVec<[&'a str; 2]>,
    pub was_split: bool,
}

pub fn parse_source<'a>(arena: &'a Arena, bytes: &'a [u8]) -> Result<Source<'a>> {
    json::parse_document(arena, bytes).map_err(|error| {
        Error::invalid("document_parsing_exception", format!("failed to parse: {}", error.reason())).caused_by(error)
    })
}

/// A document as its first pipeline gets it.
#[inline]
pub fn first_document<'a>(arena: &'a Arena, root: Map<'a>, metadata: Metadata<'a>, target: &Target) -> Document<'a> {
    Document::new(arena, root, Metadata { index: arena.str(&target.name), ..metadata }, Utc::now())
}

impl<'a, 't> Journey<'a, 't> {
    pub fn new(arena: &'a Arena, runner: &'a Runner, targets: Option<&'t mut Targets>) -> Self {
        runner.lookups.next_document();
        let (left, arrivals, executed) = Default::default();
        Self { arena, runner, targets, left, arrivals, executed, was_split: false }
    }

    /// Runs `requested`, or else the target's default pipeline, and then the final pipeline of wherever that leads.
    pub fn travel(&mut self, start: Arrival<'a>, requested: Option<&str>) -> Result<(), Halt> {
        if !start.target.has_pipelines(requested) {
            self.arrivals.push(start);
            return Ok(());
        }
        let Arrival { root, metadata, target } = start;
        self.enter(first_document(self.arena, root, metadata, &target), &target, target.first_pipeline(requested))
    }

    /// As [`Self::travel`], for a document that is already in its first pipeline.
    pub fn resume(&mut self, paused: &mut Paused<'a>, target: &Arc<Target>) -> Result<(), Halt> {
        self.note(paused.pipeline);
        let (outcome, document) = (paused.resume()?, paused.document.clone());
        self.follow(document, outcome, |journey, document, rerouted| journey.go_on(document, target, rerouted))
    }

    fn enter(&mut self, document: Document<'a>, target: &Arc<Target>, pipeline: Option<&str>) -> Result<(), Halt> {
        self.run(pipeline, document, |journey, document, rerouted| journey.go_on(document, target, rerouted))
    }

    fn go_on(&mut self, mut document: Document<'a>, from: &Arc<Target>, rerouted: bool) -> Result<(), Halt> {
        let Some(targets) = self.targets.as_mut().filter(|_| document.metadata.index != from.name) else {
            return self.conclude(document, from);
        };
        let to = targets.get(document.metadata.index)?;
        document.metadata.index = self.arena.str(&to.name);
        if to.name == from.name {
            return self.conclude(document, from);
        }
        self.left.push(from.clone());
        if self.left.len() > MAX_HOPS || self.left.iter().any(|earlier| earlier.name == to.name) {
            let way: Vec<&str> = self.left.iter().chain([&to]).map(|target| &*target.name).collect();
            let reason = format!("index cycle detected while processing pipelines: [{}]", way.join(", "));
            return Err(Error::invalid("illegal_state_exception", reason).into());
        }
        // As in Elasticsearch, only `reroute` leads into the next default pipeline; setting `_index` does not.
        self.enter(document, &to, to.default_pipeline.as_deref().filter(|_| rerouted))?;
        self.left.pop();
        Ok(())
    }

    fn conclude(&mut self, document: Document<'a>, target: &Arc<Target>) -> Result<(), Halt> {
        let (pipeline, before) = (target.final_pipeline.as_deref(), document.metadata.index);
        self.run(pipeline, document, |journey, Document { root, metadata, .. }, _| {
            if let Some(pipeline) = pipeline.filter(|_| metadata.index != before) {
                let after = metadata.index;
                let reason =
                    format!("final pipeline [{pipeline}] can't change the target index (from [{before}] to [{after}])");
                return Err(Error::invalid("illegal_state_exception", reason).with("pipeline", pipeline).into());
            }
            journey.arrivals.push(Arrival { root, metadata, target: target.clone() });
            Ok(())
        })
    }

    /// Hands `next` each document that comes out of the pipeline, and whether it was rerouted.
    fn run(
        &mut self,
        pipeline: Option<&str>,
        mut document: Document<'a>,
        mut next: impl FnMut(&mut Self, Document<'a>, bool) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let Some(name) = pipeline else { return next(self, document, false) };
        let pipeline = self.runner.pipelines.get(name)?;
        self.note(pipeline);
        let outcome = pipeline.run(&mut document, self.runner)?;
        self.follow(document, outcome, next)
    }

    fn note(&mut self, pipeline: &'a Pipeline) {
        if !self.executed.contains(&pipeline.id()) {
            self.executed.push(pipeline.id());
        }
    }

    #[inline]
    fn follow(
        &mut self,
        document: Document<'a>,
        outcome: Outcome<'a>,
        mut next: impl FnMut(&mut Self, Document<'a>, bool) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        match outcome {
            Outcome::Keep => next(self, document, false),
            Outcome::Rerouted => next(self, document, true),
            Outcome::Dropped => Ok(()),
            Outcome::NeedsLookup => Err(Halt::NeedsLookup),
            Outcome::Split(parts) => {
                self.was_split = true;
                parts.into_iter().try_for_each(|part| next(self, part.document, part.rerouted))
            }
        }
    }
}
