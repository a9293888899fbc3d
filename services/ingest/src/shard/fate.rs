//! The catalog's record of a load, which decides it for all its shards at once.
//!
//! A record starts open, and changes state once. It is deleted only after every shard has acted on it, so a stage whose
//! record is gone was never committed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluicer_catalog::{Entry, Snapshot};
use sluicer_error::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadRecord {
    pub state: LoadState,
    /// From then on, any node may end the load. Clocks decide only when that happens, never what is published.
    pub expires_millis: i64,
    /// The number of shards of each index that it uses, by uuid.
    pub indices: BTreeMap<String, u32>,
    /// The uuid of a table whose rows it merges with. Until it is decided, other writes to that table wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds: Option<String>,
}

impl LoadRecord {
    pub fn any_holds(catalog: &Snapshot, uuid: &str) -> Result<bool> {
        let loads = catalog.list::<Self>()?;
        Ok(loads.iter().any(|(_, load)| load.state == LoadState::Open && load.holds.as_deref() == Some(uuid)))
    }
}

impl Entry for LoadRecord {
    const KIND: &'static str = "load";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoadState {
    Open,
    Committed,
    Abandoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Undecided,
    Abandoned,
    /// At this version of the catalog.
    Committed(u64),
}

impl Fate {
    /// `open_at` is a version of the catalog that had the load's record. An older one says nothing about it.
    pub fn of(catalog: &Snapshot, load: &str, open_at: u64) -> Result<Self> {
        Ok(match catalog.get::<LoadRecord>(load)?.map(|record| (record.state, record.version)) {
            _ if catalog.version() < open_at => Self::Undecided,
            Some((LoadState::Open, _)) => Self::Undecided,
            Some((LoadState::Committed, version)) => Self::Committed(version),
            Some((LoadState::Abandoned, _)) | None => Self::Abandoned,
        })
    }
}
