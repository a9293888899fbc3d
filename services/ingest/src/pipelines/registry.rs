//! Compiled pipelines.
//!
//! A pipeline is compiled on first use, and again only when its record or something compiled into it changes.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use sluicer_catalog::{PipelineRecord, ScriptRecord, Snapshot};
use sluicer_error::{Error, Result};
use sluicer_pipeline::{EnrichPolicy, Pipeline};

use super::records::Surroundings;
use crate::tables::Tables;

pub struct Registry {
    newest: Mutex<Arc<PipelineSet>>,
}

/// The pipelines of one version of the catalog.
#[derive(Clone)]
pub struct PipelineSet {
    snapshot: Arc<Snapshot>,
    geoip: Option<Arc<Path>>,
    slots: HashMap<String, Arc<Slot>>,
}

struct Slot {
    record: Arc<PipelineRecord>,
    inputs: Inputs,
    compiled: OnceLock<Result<Pipeline>>,
}

/// All that the compiled form depends on.
#[derive(Default, PartialEq)]
struct Inputs {
    /// Of the newest among the pipeline's record and those of its scripts.
    version: u64,
    policies: Vec<Option<EnrichPolicy>>,
}

impl Registry {
    pub fn new(geoip: Option<&Path>) -> Self {
        let empty = PipelineSet { snapshot: Arc::default(), geoip: geoip.map(Arc::from), slots: HashMap::default() };
        Self { newest: Mutex::new(Arc::new(empty)) }
    }

    /// The pipelines of `snapshot`, or of a newer one.
    pub fn at(&self, snapshot: Arc<Snapshot>) -> Result<Arc<PipelineSet>> {
        let mut newest = self.newest.lock();
        if newest.snapshot.version() < snapshot.version() {
            *newest = Arc::new(newest.advance(snapshot)?);
        }
        Ok(newest.clone())
    }
}

impl PipelineSet {
    fn advance(&self, snapshot: Arc<Snapshot>) -> Result<Self> {
        let mut slots = HashMap::default();
        for (id, record) in snapshot.list::<PipelineRecord>()? {
            let scripts = record.scripts.iter().filter_map(|id| snapshot.get::<ScriptRecord>(id).ok()?);
            let inputs = Inputs {
                version: scripts.map(|script| script.version).fold(record.version, u64::max),
                policies: record.enrich_policies.iter().map(|name| Tables::policy(&snapshot, name)).collect(),
            };
            let kept = self.slots.get(id).filter(|slot| slot.inputs == inputs).cloned();
            let new = || Arc::new(Slot { record: record.value, inputs, compiled: OnceLock::new() });
            slots.insert(id.to_owned(), kept.unwrap_or_else(new));
        }
        Ok(Self { snapshot, geoip: self.geoip.clone(), slots })
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub(super) fn surroundings(&self) -> Surroundings<'_> {
        Surroundings { snapshot: &self.snapshot, geoip: self.geoip.as_deref() }
    }

    /// It may compile, so call it on the CPU pool.
    pub fn get(&self, id: &str) -> Result<&Pipeline> {
        let missing = || Error::illegal_argument(format!("pipeline with id [{id}] does not exist"));
        let slot = self.slots.get(id).ok_or_else(missing)?;
        let compiled =
            slot.compiled.get_or_init(|| Pipeline::compile(id, &slot.record.definition, &self.surroundings()));
        compiled.as_ref().map_err(|error| {
            Error::illegal_argument(format!("pipeline with id [{id}] could not be loaded")).caused_by(error.clone())
        })
    }

    /// Every pipeline that compiles, in no order.
    pub(super) fn all(&self) -> impl Iterator<Item = &Pipeline> {
        self.slots.keys().filter_map(|id| self.get(id).ok())
    }

    /// A copy for a simulation, whose runs are not counted and in which `substitutes` take the place of stored ones.
    pub(super) fn for_trial(&self, substitutes: serde_json::Map<String, serde_json::Value>) -> Result<Self> {
        let slot = |record| Arc::new(Slot { record, inputs: Inputs::default(), compiled: OnceLock::new() });
        let slots = self.slots.iter().map(|(id, own)| (id.clone(), slot(own.record.clone())));
        let mut trial = Self { slots: slots.collect(), ..self.clone() };
        for (id, definition) in substitutes {
            let record = PipelineRecord { definition, ..PipelineRecord::default() };
            trial.slots.insert(id.clone(), slot(Arc::new(record)));
            trial.get(&id)?;
        }
        Ok(trial)
    }
}
