//! Finds indices, and describes them in messages.

use std::collections::BTreeMap;

use sluicer_catalog::{IndexRecord, Privilege, Snapshot, Versioned};
use sluicer_error::Result;
use sluicer_mapping::Mapping;
use sluicer_proto::common::v1::{Expand, IndexSelector};
use sluicer_proto::ingest::v1 as pb;
use sluicer_proto::internal::shard::v1::shard_service_client::ShardServiceClient;
use sluicer_proto::internal::shard::v1::{ShardId, ShardStats, StatsRequest};
use sluicer_rpc::{CallContext, client, from_status};

use super::{Indices, aliases, matches_any, settings, to_text};

pub fn select(
    snapshot: &Snapshot,
    selector: &IndexSelector,
    privilege: Privilege,
) -> Result<Vec<Versioned<IndexRecord>>> {
    let resolved = snapshot.resolve(selector, &CallContext::current().principal, privilege)?;
    Ok(resolved.into_iter().map(|one| one.index).collect())
}

/// Sets what wildcards match, unless the caller has.
pub fn expanding(mut selector: IndexSelector, default: &[Expand]) -> IndexSelector {
    if selector.expand_wildcards.is_empty() {
        default.iter().for_each(|&kind| selector.push_expand_wildcards(kind));
    }
    selector
}

pub fn shard_ids(index: &IndexRecord) -> impl Iterator<Item = ShardId> {
    (0..index.shards).map(|number| ShardId { index_uuid: index.uuid.clone(), number })
}

/// Everything but the mapping, the defaults and the size.
pub fn summary(index: &IndexRecord) -> Result<pb::Index> {
    Ok(pb::Index {
        name: index.name.clone(),
        uuid: index.uuid.clone(),
        shards: index.shards,
        created_millis: index.created_millis,
        closed: index.closed,
        hidden: index.is_hidden(),
        data_stream: index.data_stream.clone().unwrap_or_default(),
        settings: to_text(&settings::shown(index))?,
        aliases: aliases::described(index, |_, _| true)?,
        ..pb::Index::default()
    })
}

impl Indices {
    pub(super) async fn describe(
        &self,
        indices: &[Versioned<IndexRecord>],
        wanted: &pb::ListIndicesRequest,
    ) -> Result<Vec<pb::Index>> {
        let mut described = Vec::with_capacity(indices.len());
        for index in indices {
            let mut message = summary(index)?;
            if wanted.include_mapping {
                message.mapping = Mapping::parse(&index.mapping)?.to_json().to_string();
            }
            if wanted.include_default_settings {
                message.default_settings = to_text(&settings::defaults(&settings::shown(index)))?;
            }
            if wanted.include_stats && !index.closed {
                message.stats = match self.shard_stats(index).await {
                    Ok(shards) => Some(total(&shards)),
                    // It was deleted a moment ago, which should not fail the listing of the others.
                    Err(error) if error.kind() == sluicer_error::Kind::NotFound => continue,
                    // Nor should damage. An open index with no statistics shows as red.
                    Err(error) if error.kind() == sluicer_error::Kind::Corrupt => {
                        tracing::warn!(%error, index = index.name, "an index is damaged");
                        None
                    }
                    Err(error) => return Err(error),
                };
            }
            described.push(message);
        }
        Ok(described)
    }

    pub(super) async fn shard_stats(&self, index: &IndexRecord) -> Result<Vec<ShardStats>> {
        let reply =
            client!(self.node, ShardServiceClient).stats(StatsRequest { shards: shard_ids(index).collect() }).await;
        Ok(reply.map_err(from_status)?.into_inner().shards)
    }
}

fn total(shards: &[ShardStats]) -> pb::IndexStats {
    let sum = |count: fn(&ShardStats) -> u64| shards.iter().map(count).sum();
    pb::IndexStats {
        documents: sum(|shard| shard.docs),
        deleted_documents: sum(|shard| shard.deleted),
        bytes: sum(|shard| shard.bytes),
        segments: sum(|shard| shard.segments),
    }
}

pub fn resolve_names(snapshot: &Snapshot, selector: &IndexSelector) -> Result<pb::ResolveNamesResponse> {
    let mut response = pb::ResolveNamesResponse::default();
    let (mut aliases, mut streams) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    let is_named = |name: &&String| matches_any(&selector.patterns, name);
    let names_hidden = selector.expand_wildcards().any(|kind| kind == Expand::Hidden)
        || selector.patterns.iter().any(|pattern| pattern.starts_with('.'));
    for index in select(snapshot, selector, Privilege::Monitor)? {
        for alias in index.aliases.keys().filter(is_named) {
            aliases.entry(alias.clone()).or_default().push(index.name.clone());
        }
        if let Some(stream) = index.data_stream.as_ref().filter(is_named) {
            streams.entry(stream.clone()).or_default().push(index.name.clone());
        }
        if is_named(&&index.name) && (names_hidden || !index.is_hidden() || selector.patterns.contains(&index.name)) {
            response.indices.push(summary(&index)?);
        }
    }
    let groups =
        |groups: BTreeMap<_, _>| groups.into_iter().map(|(name, indices)| pb::IndexGroup { name, indices }).collect();
    Ok(pb::ResolveNamesResponse { aliases: groups(aliases), data_streams: groups(streams), ..response })
}
