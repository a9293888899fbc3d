//! Enrich tables, which the enrich service publishes and pipelines look keys up in.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sluicer_error::{Error, Result};

use crate::{Entry, IndexRecord, Privilege, Rights, Snapshot, Versioned};

/// Stored under the policy's name. The record's version tells one table of a policy from the next.
#[derive(Serialize, Deserialize)]
pub struct EnrichTable {
    /// The read-only index that holds the rows.
    pub index: String,
    pub uuid: String,
    pub is_geo_match: bool,
    pub key_fields: usize,
    /// What it was built from. Only the enrich service reads more of it than `sources`.
    pub recipe: Value,
}

impl Entry for EnrichTable {
    const KIND: &'static str = "enrich_table";
}

impl Snapshot {
    /// The table of a policy that has been executed.
    pub fn enrich_table(&self, policy: &str) -> Result<Versioned<EnrichTable>> {
        let missing = || Error::not_found(format!("no enrich index exists for policy with name [{policy}]"));
        self.get(policy)?.ok_or_else(missing)
    }

    /// A table is a copy of its sources, so whoever looks rows up, or makes a pipeline that does, must be allowed to
    /// read them all.
    pub fn check_enrich_sources(&self, policy: &str, rights: &Rights) -> Result<()> {
        let Some(table) = self.get::<EnrichTable>(policy)?.filter(|_| !rights.is_unlimited()) else { return Ok(()) };
        for then in Vec::<IndexRecord>::deserialize(&table.recipe["sources"]).map_err(Error::internal)? {
            let now = self.get::<IndexRecord>(&then.name)?.filter(|now| now.uuid == then.uuid);
            if !rights.allows(Privilege::Read, now.as_deref().unwrap_or(&then)) {
                return Err(rights.refusal("enrich", format_args!("[read] on the sources of the policy [{policy}]")));
            }
        }
        Ok(())
    }
}
