//! What pipelines call on while they run, and the loop that feeds them enrich rows.

use std::sync::Arc;

use sluicer_catalog::EnrichTable;
use sluicer_error::{Error, Result};
use sluicer_pipeline::{Lookup, Pipeline, Rows, Runtime};
use sluicer_rpc::Node;

use super::PipelineSet;
use crate::tables::{Lookups, Tables};

/// A document learns of one missing key in each pass.
const MAX_PASSES: usize = 1000;

/// Runs the pipelines of one batch of documents.
pub struct Runner {
    pub pipelines: Arc<PipelineSet>,
    pub lookups: Lookups,
    /// Set if the work is known to take less time than a move to the CPU pool and back.
    pub is_brief: bool,
    /// The policies that may not be used, each with the reason.
    refused: Vec<(String, Error)>,
}

impl Runner {
    pub fn new(pipelines: Arc<PipelineSet>, tables: &Tables) -> Self {
        Self { lookups: tables.lookups(pipelines.snapshot()), pipelines, is_brief: false, refused: Vec::new() }
    }

    /// A simulation shows its documents to the caller, so it may only look up what the caller may read.
    pub fn for_trial(pipelines: Arc<PipelineSet>, tables: &Tables) -> Result<Self> {
        let (snapshot, rights) = (pipelines.snapshot(), pipelines.snapshot().caller_rights()?);
        let refusal =
            |(policy, _): (&str, _)| Some((policy.into(), snapshot.check_enrich_sources(policy, &rights).err()?));
        let refused = snapshot.list::<EnrichTable>()?.into_iter().filter_map(refusal).collect();
        Ok(Self { refused, ..Self::new(pipelines, tables) })
    }
}

impl Runtime for Runner {
    fn pipeline(&self, name: &str) -> Option<&Pipeline> {
        self.pipelines.get(name).ok()
    }

    fn lookup<'a>(&'a self, request: &Lookup<'a>) -> Result<Option<Rows<'a>>> {
        match self.refused.iter().find(|(policy, _)| policy == request.policy) {
            Some((_, refusal)) => Err(refusal.clone()),
            None => self.lookups.lookup(request),
        }
    }

    fn look_ahead(&self, requests: &[&Lookup<'_>]) {
        self.lookups.look_ahead(requests);
    }
}

/// Runs `pass` on the CPU pool until it gives a value, and fetches the enrich rows that were missing in between.
/// `state` comes back in any case, with what the passes so far have done.
pub async fn run_until_loaded<S: Send + 'static, T: Send + 'static>(
    node: &Node,
    mut runner: Runner,
    mut state: S,
    pass: fn(&mut S, &Runner) -> Result<Option<T>>,
) -> (S, Result<T>) {
    for _ in 0..MAX_PASSES {
        let outcome;
        (outcome, state, runner) = match runner.is_brief {
            true => (pass(&mut state, &runner), state, runner),
            false => node.cpu(move || (pass(&mut state, &runner), state, runner)).await,
        };
        if let Some(outcome) = outcome.transpose() {
            return (state, outcome);
        }
        if let Err(error) = runner.lookups.fetch_missing().await {
            return (state, Err(error));
        }
    }
    let reason = format!("the document needs more than {MAX_PASSES} fetches from enrich tables, one after another");
    (state, Err(Error::illegal_argument(reason)))
}
