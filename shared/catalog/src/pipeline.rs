//! Pipelines. Ingest owns them, and enrich asks who wrote them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sluicer_rpc::Creator;

use crate::Entry;

#[derive(Default, Serialize, Deserialize)]
pub struct PipelineRecord {
    pub definition: serde_json::Value,
    /// The stored scripts that are compiled into it.
    pub scripts: BTreeSet<String>,
    pub enrich_policies: BTreeSet<String>,
    #[serde(default)]
    pub author: Creator,
}

impl Entry for PipelineRecord {
    const KIND: &'static str = "pipeline";
}
