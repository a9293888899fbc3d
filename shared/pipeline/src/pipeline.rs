//! A compiled pipeline.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use sluicer_error::{Error, Result};

use crate::config::{Compiler, Config};
use crate::flow::{Branch, Flow, Stop};
use crate::paused::step_to_pause_at;
use crate::runner::Run;
use crate::stats::{PipelineStats, ProcessorStats, Stripes};
use crate::step::{Handler, Step};
use crate::{Definitions, Document, Runtime, metadata};

/// Compiled once, and run from any thread.
pub struct Pipeline {
    pub(crate) id: String,
    pub(crate) steps: Vec<Step>,
    pub(crate) on_failure: Option<Handler>,
    pub(crate) stripes: Stripes,
    /// The step before which a run can wait for others.
    pub(crate) pause: Option<usize>,
    references: References,
}

/// The other definitions that a pipeline names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct References {
    pub enrich_policies: BTreeSet<String>,
    /// Their sources are compiled in, so compile the pipeline again when one changes.
    pub stored_scripts: BTreeSet<String>,
    pub pipelines: BTreeSet<String>,
    /// Whether a template picks a pipeline, which can then be any.
    pub has_templated_pipeline: bool,
}

/// What became of a document.
pub enum Outcome<'a> {
    /// Store it where its metadata now says.
    Keep,
    Dropped,
    /// Run the pipelines of the index that its metadata now names.
    Rerouted,
    /// An enrich table was not loaded. The document is half processed: load, and start again from its bytes.
    NeedsLookup,
    /// These documents, of which there is at least one, replace it.
    Split(Vec<Part<'a>>),
}

/// A document that `unnest` made.
pub struct Part<'a> {
    pub document: Document<'a>,
    pub rerouted: bool,
}

impl Pipeline {
    pub fn compile(id: &str, definition: &Json, definitions: &dyn Definitions) -> Result<Self> {
        let mut compiler = Compiler { definitions, references: References::default() };
        let mut config = Config::new(id, definition.clone(), &mut compiler)?;
        config.string("description")?;
        config.integer("version")?;
        config.map("_meta")?;
        config.flag("deprecated", false)?;
        let processors = config.require("processors", Config::list)?;
        let pause = step_to_pause_at(&processors);
        let steps = Step::compile_all(processors, config.compiler)?;
        let on_failure = Handler::compile(&mut config)?;
        config.finish("pipeline")?;
        let stripes = Stripes::new(steps.len());
        Ok(Self { id: id.into(), steps, on_failure, stripes, pause, references: compiler.references })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn references(&self) -> &References {
        &self.references
    }

    pub fn stats(&self) -> PipelineStats {
        let processors = self.steps.iter().zip(1..).map(|(step, position)| ProcessorStats {
            name: step.tag.as_ref().map_or(step.kind.into(), |tag| format!("{}:{tag}", step.kind)),
            processor_type: step.kind,
            counts: self.stripes.sum(position),
        });
        PipelineStats { total: self.stripes.sum(0), processors: processors.collect() }
    }

    /// Changes `document` in place. If one part of a split document fails, the whole document does.
    ///
    /// A processor's error has the details `processor_type`, `processor_tag`, `pipeline` and `pipeline_trace`.
    pub fn run<'a>(&'a self, document: &mut Document<'a>, runtime: &'a dyn Runtime) -> Result<Outcome<'a>> {
        let mut run = Run::counted(document.arena, runtime);
        let flow = self.start(document, &mut run);
        run.commit_counts(&flow);
        conclude(document, flow)
    }

    pub(crate) fn start<'a>(&'a self, document: &Document<'a>, run: &mut Run<'a>) -> Flow<'a> {
        match metadata::first_in(document.root) {
            Some((name, value)) => Err(document.fail(format_args!("unexpected metadata [{name}:{value}] in source"))),
            None => run.pipeline(self, document),
        }
    }
}

pub(crate) fn conclude<'a>(document: &mut Document<'a>, flow: Flow<'a>) -> Result<Outcome<'a>> {
    document.explains_failures.set(true);
    match flow {
        Ok(()) | Err(Stop::Terminated) => document.settle_metadata().map(|()| Outcome::Keep),
        Err(Stop::Rerouted) => document.settle_metadata().map(|()| Outcome::Rerouted),
        Err(Stop::Dropped) => Ok(Outcome::Dropped),
        Err(Stop::NeedsLookup) => Ok(Outcome::NeedsLookup),
        Err(Stop::Failed(Some(error)) | Stop::Aborted(error)) => Err(error),
        Err(Stop::Failed(None)) => Err(Error::internal("a failure that was to be ignored was not")),
        Err(Stop::Split(branches)) => {
            let mut parts = Vec::with_capacity(branches.len());
            for Branch { mut document, flow } in branches {
                match conclude(&mut document, flow)? {
                    Outcome::Dropped => {}
                    outcome => parts.push(Part { document, rerouted: matches!(outcome, Outcome::Rerouted) }),
                }
            }
            Ok(if parts.is_empty() { Outcome::Dropped } else { Outcome::Split(parts) })
        }
    }
}
