//! How pipelines and scripts are kept in the catalog.

use std::path::Path;

use serde_json::Value as Json;
use sluicer_catalog::{PipelineRecord, ScriptRecord, Snapshot, Transaction, key};
use sluicer_document::wildcard_match;
use sluicer_error::{Error, Result};
use sluicer_pipeline::{Definitions, EnrichPolicy, Pipeline};
use sluicer_rpc::Creator;

use crate::tables::Tables;

const MAX_ID_BYTES: usize = 512;

/// What a pipeline is compiled against.
pub struct Surroundings<'s> {
    pub snapshot: &'s Snapshot,
    pub geoip: Option<&'s Path>,
}

impl Definitions for Surroundings<'_> {
    fn stored_script(&self, id: &str) -> Option<String> {
        self.snapshot.stored_script(id)
    }

    fn enrich_policy(&self, name: &str) -> Option<EnrichPolicy> {
        Tables::policy(self.snapshot, name)
    }

    fn geoip_folder(&self) -> Option<&Path> {
        self.geoip
    }
}

/// Ids are listed with commas and matched with `*`, so neither may be in one.
pub fn check_id(kind: &str, id: &str) -> Result<()> {
    if id.is_empty() || id.len() > MAX_ID_BYTES || id.contains([',', '*']) {
        let rule = format_args!("must have 1 to {MAX_ID_BYTES} bytes and no [,] or [*]");
        return Err(Error::validation(format_args!("the {kind} id [{id}] {rule}")));
    }
    Ok(())
}

/// Stores `definition`, which compiled to `compiled`.
pub fn put_pipeline(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    compiled: &Pipeline,
    mut definition: Json,
    if_version: Option<i64>,
) -> Result<()> {
    let (id, references) = (compiled.id(), compiled.references());
    let rights = snapshot.caller_rights()?;
    references.enrich_policies.iter().try_for_each(|policy| snapshot.check_enrich_sources(policy, &rights))?;
    let current = snapshot.get::<PipelineRecord>(id)?;
    if let Some(required) = if_version {
        let current = current.as_ref().map(|current| &current.definition);
        definition["version"] = next_version(id, required, current, &definition)?.into();
    }
    // Shippers put their pipelines at every start, and an unchanged one should keep its statistics.
    let author = Creator::current();
    let has_same_rights = |current: &PipelineRecord| current.author == author || current.enrich_policies.is_empty();
    if current.is_some_and(|current| current.definition == definition && has_same_rights(&current)) {
        return Ok(());
    }
    let (scripts, enrich_policies) = (references.stored_scripts.clone(), references.enrich_policies.clone());
    let policy_keys = enrich_policies.iter().map(|name| format!("enrich_policy/{name}"));
    let keys = policy_keys.chain(scripts.iter().map(|id| key::<ScriptRecord>(id))).collect();
    transaction.put_referring(id, &PipelineRecord { definition, scripts, enrich_policies, author }, keys)
}

fn next_version(id: &str, required: i64, current: Option<&Json>, new: &Json) -> Result<i64> {
    let conflict = |found: String| {
        Error::illegal_argument(format!(
            "version conflict, required version [{required}] for pipeline [{id}] but {found}"
        ))
    };
    let current = &current.ok_or_else(|| conflict("no pipeline was found".into()))?["version"];
    if *current != required {
        return Err(conflict(format!("current version is [{current}]")));
    }
    match new["version"].as_i64() {
        Some(given) if given == required => {
            Err(Error::illegal_argument(format!("cannot update pipeline [{id}] with the same version [{given}]")))
        }
        given => Ok(given.unwrap_or(required.saturating_add(1))),
    }
}

pub fn delete_pipelines(snapshot: &Snapshot, transaction: &mut Transaction, pattern: &str) -> Result<()> {
    for (id, _) in snapshot.list::<PipelineRecord>()?.into_iter().filter(|(id, _)| wildcard_match(pattern, id)) {
        transaction.delete::<PipelineRecord>(id);
    }
    if transaction.is_empty() && pattern != "*" {
        return Err(Error::not_found(format!("pipeline [{pattern}] is missing")));
    }
    Ok(())
}
