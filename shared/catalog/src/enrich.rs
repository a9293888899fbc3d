//! Enrich tables, which the enrich service publishes and pipelines look keys up in.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sluicer_error::{Error, Result};

use crate::access::forbidden;
use crate::{Entry, IndexRecord, PipelineRecord, Privilege, Rights, Snapshot, Versioned};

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

impl EnrichTable {
    fn sources(&self) -> Result<Vec<IndexRecord>> {
        Vec::deserialize(&self.recipe["sources"]).map_err(Error::internal)
    }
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
        if table.sources()?.iter().all(|source| self.may_read(source, rights)) {
            return Ok(());
        }
        Err(rights.refusal("enrich", format_args!("[read] on the sources of the policy [{policy}]")))
    }

    /// The same holds for the authors of stored pipelines when a policy's next table has more sources.
    pub fn check_new_enrich_sources(&self, policy: &str, next: &EnrichTable) -> Result<()> {
        let known = self.get::<EnrichTable>(policy)?.map(|table| table.sources()).transpose()?.unwrap_or_default();
        let mut new = next.sources()?;
        new.retain(|source| known.iter().all(|known| known.uuid != source.uuid));
        let mut pipelines = self.list::<PipelineRecord>()?;
        pipelines.retain(|(_, pipeline)| pipeline.enrich_policies.contains(policy));
        for (id, pipeline) in pipelines {
            let rights = self.rights(pipeline.author.principal());
            if !new.iter().all(|source| rights.as_ref().is_ok_and(|rights| self.may_read(source, rights))) {
                return Err(forbidden(format!(
                    "the author of the pipeline [{id}] may not read a new source of the policy [{policy}]; grant \
                     that, or put the pipeline again as someone who may"
                )));
            }
        }
        Ok(())
    }

    /// The index may be gone, or have other aliases by now.
    fn may_read(&self, then: &IndexRecord, rights: &Rights) -> bool {
        let now = self.get::<IndexRecord>(&then.name).ok().flatten().filter(|now| now.uuid == then.uuid);
        rights.allows(Privilege::Read, now.as_deref().unwrap_or(then))
    }
}
