//! Changes to indices that exist: settings, mappings, closing and deleting.

use serde_json::Value;
use sluicer_catalog::{IndexRecord, Privilege, Snapshot, Transaction, Versioned, now_millis};
use sluicer_datetime::resolve_index_name;
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::Mapping;
use sluicer_proto::common::v1::{Expand, IndexSelector};
use sluicer_proto::ingest::v1 as pb;

use super::cluster::{check_deletion, check_named};
use super::describe::{expanding, select};
use super::settings::{self, Changeable, Settings};
use super::streams::is_write_index;
use super::{Draft, matches_any};

/// The blocks that stop changes to an index's record. All but the last also stop its deletion.
const BLOCKS: [(&str, &str); 3] = [
    ("index.blocks.metadata", "9/index metadata (api)"),
    ("index.blocks.read_only", "5/index read-only (api)"),
    ("index.blocks.read_only_allow_delete", "12/index read-only / allow delete (api)"),
];

pub fn check_unblocked(index: &IndexRecord) -> Result<()> {
    check_blocks(index, &BLOCKS)
}

pub fn check_deletable(index: &IndexRecord) -> Result<()> {
    check_blocks(index, &BLOCKS[..2])
}

fn check_blocks(index: &IndexRecord, blocks: &[(&str, &str)]) -> Result<()> {
    blocks.iter().find(|(setting, _)| index.is_set(setting)).map_or(Ok(()), |(_, block)| {
        let reason = format!("index [{}] blocked by: [FORBIDDEN/{block}];", index.name);
        Err(Error::new(Kind::Forbidden, "cluster_block_exception", reason))
    })
}

/// Like [`select`], but never through an alias, and only through a data stream if `follows_streams`.
pub fn select_directly(
    snapshot: &Snapshot,
    selector: &IndexSelector,
    follows_streams: bool,
    privilege: Privilege,
) -> Result<Vec<Versioned<IndexRecord>>> {
    let patterns = selector.patterns.iter().flat_map(|list| list.split(','));
    let patterns = patterns
        .map(|pattern| Ok(resolve_index_name(pattern, now_millis())?.into_owned()))
        .collect::<Result<Vec<_>>>()?;
    // First, since what follows tells what a name stands for.
    let mut indices = select(snapshot, selector, privilege)?;
    for pattern in patterns.iter().filter(|_| !selector.ignore_unavailable) {
        let Some(member) = snapshot.members(pattern)?.first() else { continue };
        let kind = if member.aliases.contains_key(pattern) { "an alias" } else { "a data stream" };
        if member.aliases.contains_key(pattern) || !follows_streams {
            return Err(Error::illegal_argument(format!(
                "The provided expression [{pattern}] matches {kind}, specify the corresponding concrete indices instead."
            )));
        }
    }
    indices.retain(|index| {
        let stream = index.data_stream.as_ref().filter(|_| follows_streams);
        index.is_failure_store() || stream.into_iter().chain([&index.name]).any(|name| matches_any(&patterns, name))
    });
    Ok(indices)
}

pub fn delete_indices(draft: &mut Draft, selector: &IndexSelector) -> Result<()> {
    check_deletion(draft.snapshot, &selector.patterns)?;
    let selector = expanding(selector.clone(), &[Expand::Open, Expand::Closed]);
    for index in select_directly(draft.snapshot, &selector, false, Privilege::Drop)? {
        check_deletable(&index)?;
        check_not_written(draft.snapshot, &index, "deleted")?;
        draft.delete(&index.name);
    }
    Ok(())
}

fn check_not_written(snapshot: &Snapshot, index: &IndexRecord, verb: &str) -> Result<()> {
    match &index.data_stream {
        Some(stream) if is_write_index(snapshot, index)? => Err(Error::illegal_argument(format!(
            "index [{}] is the write index for data stream [{stream}] and cannot be {verb}",
            index.name
        ))),
        _ => Ok(()),
    }
}

/// Applies `change` to each selected index, and returns their names.
fn edit_each(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    selector: &IndexSelector,
    mut change: impl FnMut(&mut IndexRecord) -> Result<()>,
) -> Result<Vec<String>> {
    let (mut draft, indices) = (Draft::new(snapshot), select(snapshot, selector, Privilege::Manage)?);
    indices.iter().try_for_each(|index| change(draft.edit(index)?))?;
    draft.commit(transaction)?;
    Ok(indices.iter().map(|index| index.name.clone()).collect())
}

pub fn set_closed(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    request: &pb::SetIndicesClosedRequest,
) -> Result<Vec<String>> {
    let other_state = if request.closed { Expand::Open } else { Expand::Closed };
    let selector = expanding(request.indices.clone().unwrap_or_default(), &[other_state]);
    check_named(snapshot, &selector.patterns)?;
    edit_each(snapshot, transaction, &selector, |index| {
        check_unblocked(index)?;
        index.closed = request.closed;
        if request.closed { check_not_written(snapshot, index, "closed") } else { Ok(()) }
    })
}

pub fn update_settings(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    request: &pb::UpdateSettingsRequest,
    changes: &Settings,
) -> Result<Vec<String>> {
    if changes.is_empty() {
        return Err(Error::validation("no settings to update"));
    }
    let selector = expanding(request.indices.clone().unwrap_or_default(), &[Expand::Open, Expand::Closed]);
    edit_each(snapshot, transaction, &selector, |index| {
        // A block must not stop its own removal.
        if !changes.keys().all(|key| key.starts_with("index.blocks.")) {
            check_unblocked(index)?;
        }
        let before = index.settings.clone();
        for (key, value) in changes.iter().filter(|(key, _)| !(request.preserve_existing && before.contains_key(*key)))
        {
            settings::set(&mut index.settings, key, value);
        }
        let mut changed =
            before.keys().chain(index.settings.keys()).filter(|key| before.get(*key) != index.settings.get(*key));
        changed.try_for_each(|key| check_changeable(index, key, request.reopen))?;
        index.mapping = Mapping::with_settings(&index.mapping, &index.settings)?.to_stored_json();
        Ok(())
    })
}

fn check_changeable(index: &IndexRecord, key: &str, reopen: bool) -> Result<()> {
    let name = &index.name;
    match settings::changeable(key) {
        Changeable::Never => Err(Error::illegal_argument(format!("final {name} setting [{key}], not updateable"))),
        Changeable::WhenClosed if !index.closed && !reopen => Err(Error::illegal_argument(format!(
            "Can't update non dynamic settings [[{key}]] for open indices [[{name}/{}]] unless the `reopen` query \
             parameter is set to true",
            index.uuid
        ))),
        _ => Ok(()),
    }
}

pub fn update_mapping(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    request: &pb::UpdateMappingRequest,
    update: &Value,
) -> Result<()> {
    let mut selector = request.indices.clone().unwrap_or_default();
    selector.allow_no_indices.get_or_insert(false);
    for name in selector.patterns.iter_mut().filter(|_| request.write_index_only) {
        if let Some(index) = super::rollover::write_index(snapshot, name)? {
            name.clone_from(&index.name);
        }
    }
    let edited = edit_each(snapshot, transaction, &selector, |index| {
        check_unblocked(index)?;
        index.mapping = Mapping::parse(&index.mapping)?.merge(update)?.to_stored_json();
        Ok(())
    });
    edited.map(drop)
}
