//! Data streams. The record holds what the stream itself has; its indices name it in theirs.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sluicer_catalog::{Entry, IndexRecord, Privilege, Snapshot, Transaction, Versioned, selector};
use sluicer_datetime::{Zone, ZonedDateTime, parse_duration};
use sluicer_document::Options;
use sluicer_error::{Error, Result};

use super::cluster::check_named;
use super::create::Plan;
use super::describe::select;
use super::templates::Templates;
use super::update::check_deletable;
use super::{Draft, PARSE_ERROR, first_missing, matches_any};

/// Stored under the stream's name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamRecord {
    pub template: String,
    pub generation: u64,
    pub lifecycle: Option<StreamLifecycle>,
    pub meta: Option<Value>,
}

impl Entry for StreamRecord {
    const KIND: &'static str = "data_stream";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamLifecycle {
    pub enabled: bool,
    /// How long an index is kept after it has been rolled over. Without it, for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_retention: Option<String>,
}

impl StreamLifecycle {
    pub fn parse(definition: Value) -> Result<Self> {
        let mut options = Options::new(PARSE_ERROR, "lifecycle", definition)?;
        options.refuse(&["downsampling"])?;
        let lifecycle = Self {
            enabled: options.bool("enabled")?.unwrap_or(true),
            data_retention: options.string("data_retention")?,
        };
        lifecycle.data_retention.as_deref().map(parse_duration).transpose()?;
        options.finish()?;
        Ok(lifecycle)
    }
}

pub fn backing_index_name(stream: &str, generation: u64, now: i64) -> String {
    let day =
        ZonedDateTime::from_millis(now, Zone::UTC).map(|date| date.local().date().to_string()).unwrap_or_default();
    format!(".ds-{stream}-{}-{generation:06}", day.replace('-', "."))
}

/// Whether the index is the one that its data stream writes to.
pub fn is_write_index(snapshot: &Snapshot, index: &IndexRecord) -> Result<bool> {
    let Some(stream) = &index.data_stream else { return Ok(false) };
    Ok(snapshot.members(stream)?.last().is_some_and(|newest| newest.uuid == index.uuid))
}

pub fn create(snapshot: &Snapshot, transaction: &mut Transaction, name: &str, now: i64) -> Result<()> {
    snapshot.caller_rights()?.require_name(Privilege::Create, name)?;
    if snapshot.get::<StreamRecord>(name)?.is_some() {
        return Err(Error::already_exists(format!("data_stream [{name}] already exists")));
    }
    if snapshot.get::<IndexRecord>(name)?.is_some() || !snapshot.members(name)?.is_empty() {
        return Err(Error::illegal_argument(format!("data stream [{name}] conflicts with an index or an alias")));
    }
    Plan::stream(&Templates::load(snapshot)?, name, 1, now)?.commit(snapshot, transaction)
}

/// The streams that match. A plain name must exist.
pub fn find<'s>(
    snapshot: &'s Snapshot,
    names: &[String],
    privilege: Privilege,
) -> Result<Vec<(&'s str, Versioned<StreamRecord>)>> {
    let rights = snapshot.caller_rights()?;
    let mut plain = names.iter().filter(|name| !name.contains('*') && *name != "_all");
    plain.try_for_each(|name| rights.require_name(privilege, name))?;
    let mut streams = snapshot.list::<StreamRecord>()?;
    streams.retain(|(name, _)| matches_any(names, name) && rights.allows_name(privilege, name));
    first_missing(names, &streams).map_or(Ok(streams), |name| Err(Error::index_not_found(name)))
}

/// Oldest first.
pub fn indices(snapshot: &Snapshot, stream: &str, privilege: Privilege) -> Result<Vec<Versioned<IndexRecord>>> {
    select(snapshot, &selector([stream]), privilege)
}

pub fn delete(snapshot: &Snapshot, transaction: &mut Transaction, names: &[String]) -> Result<()> {
    if names.is_empty() {
        return Err(Error::validation("no data stream(s) specified"));
    }
    check_named(snapshot, names)?;
    let mut draft = Draft::new(snapshot);
    for (name, _) in find(snapshot, names, Privilege::Drop)? {
        for index in indices(snapshot, name, Privilege::Drop)? {
            check_deletable(&index)?;
            draft.delete(&index.name);
        }
        draft.delete(name);
        transaction.delete::<StreamRecord>(name);
    }
    draft.commit(transaction)
}

pub fn set_lifecycle(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    names: &[String],
    lifecycle: Option<&StreamLifecycle>,
) -> Result<()> {
    if names.is_empty() {
        return Err(Error::validation("no data stream(s) specified"));
    }
    find(snapshot, names, Privilege::Manage)?.into_iter().try_for_each(|(name, stream)| {
        transaction.put(name, &StreamRecord { lifecycle: lifecycle.cloned(), ..StreamRecord::clone(&stream) })
    })
}
