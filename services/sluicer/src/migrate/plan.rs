//! Decides what becomes of each object, before anything is changed.
//!
//! Everything is first stored in an empty Sluicer inside this process. What that refuses would not work, for the reason
//! that it gives. What it accepts is read back in Sluicer's own spelling, which can be compared with the server's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::Value;
use sluicer_rpc::from_status;

use super::inventory::Inventory;
use super::object::{Key, Kind, Objects, descendants, first_difference, references};
use super::target::Target;
use crate::remote::{Link, Remote};
use crate::serve::Server;

pub enum Verdict {
    New,
    Same,
    /// The server has another definition by this name.
    Different {
        old: Value,
        wanted: Value,
        at: String,
    },
    Refused(String),
}

pub struct Plan {
    pub verdicts: BTreeMap<Key, Verdict>,
    /// What will be copied and may not do what it did.
    pub warnings: Vec<String>,
}

impl Plan {
    pub async fn make(inventory: &Inventory, target: &Target, remote: &Remote) -> Result<Self> {
        let mut existing = target.objects().await.map_err(|status| remote.explain(status))?;
        let (mut accepted, mut verdicts) = rehearse(&inventory.objects).await?;
        for key in inventory.objects.keys() {
            verdicts.entry(key.clone()).or_insert_with(|| {
                let Some((wanted, old)) = accepted.remove(key).zip(existing.remove(key)) else { return Verdict::New };
                match first_difference(key.kind, &wanted, &old) {
                    Some(at) => Verdict::Different { old, wanted, at },
                    None => Verdict::Same,
                }
            });
        }
        let mut plan = Self { verdicts, warnings: Vec::new() };
        for (key, definition) in &inventory.objects {
            if !plan.is_refused(key) {
                plan.warn(key, definition, target).await.map_err(|status| remote.explain(status))?;
            }
        }
        Ok(plan)
    }

    fn is_refused(&self, key: &Key) -> bool {
        matches!(self.verdicts.get(key), Some(Verdict::Refused(_)))
    }

    async fn warn(&mut self, key: &Key, definition: &Value, target: &Target) -> Result<(), tonic::Status> {
        for needed in BTreeSet::from_iter(references(definition)) {
            if self.is_refused(&needed) {
                self.warnings.push(format!("{key} uses {needed}, which does not work here"));
            }
        }
        let source = &definition["mappings"]["_source"];
        if source["enabled"] == false || source.get("includes").or(source.get("excludes")).is_some() {
            self.warnings.push(format!("{key} leaves fields out of _source, so their values cannot be copied"));
        }
        for file in geoip_databases(key, definition) {
            if !target.has_geoip_database(file).await? {
                self.warnings.push(format!(
                    "{key} will add no geoip fields, because the server lacks {file}. Serve with --geoip DIR, and put it there"
                ));
            }
        }
        Ok(())
    }
}

fn geoip_databases<'a>(key: &Key, definition: &'a Value) -> BTreeSet<&'a str> {
    let is_lookup =
        |name: &str, options: &Value| matches!(name, "geoip" | "ip_location") && options["field"].is_string();
    let lookups = descendants(definition)
        .into_iter()
        .filter(|(name, options)| key.kind == Kind::Pipeline && is_lookup(name, options));
    lookups.map(|(_, options)| options["database_file"].as_str().unwrap_or("GeoLite2-City.mmdb")).collect()
}

/// Returns what the empty Sluicer then holds, and its refusals.
async fn rehearse(objects: &Objects) -> Result<(Objects, BTreeMap<Key, Verdict>)> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let server = Server::embedded(folder.path().into(), BTreeMap::new()).await?;
    let (scratch, mut refusals) = (Target(Link::Here(server.node().peers().clone())), BTreeMap::new());
    for (key, definition) in objects {
        let mut outcome = scratch.store(key, definition, None).await;
        if outcome.is_ok() && key.kind == Kind::EnrichPolicy {
            outcome = scratch.execute_policy(&key.name).await;
        }
        if let Err(status) = outcome {
            refusals.insert(key.clone(), Verdict::Refused(from_status(status).to_string()));
        }
    }
    let accepted = scratch.objects().await;
    server.stop().await;
    Ok((accepted.map_err(from_status)?, refusals))
}
