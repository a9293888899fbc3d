//! Lists and deletes the loads that have a name. The shards know them, as sets of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use sluicer_catalog::{IndexRecord, Privilege, new_uuid, now_millis};
use sluicer_error::{Error, Result};
use sluicer_mapping::Mapping;
use sluicer_proto::ingest::v1::{
    DeleteLoadsRequest, DeleteLoadsResponse, ListLoadsRequest, ListLoadsResponse, NamedLoad,
};
use sluicer_proto::internal::shard::v1::{ListSetsRequest, RowSet};
use sluicer_proto::page;
use sluicer_rpc::{CallContext, from_status};

use super::request::target_of;
use super::spool::Spooled;
use super::staging::Staging;
use crate::write::Writer;
use crate::write::target::{Target, Targets, shard_id};

pub async fn list(writer: &Writer, request: &ListLoadsRequest) -> Result<ListLoadsResponse> {
    let (snapshot, principal) = (writer.catalog.current().await?, CallContext::current().principal);
    let target = Targets::new(snapshot, &writer.mappings, &principal, Privilege::Monitor).get(&request.index)?;
    let loads = loads_of(writer, &target.index, &[]).await?.into_values().collect();
    let (loads, next_page_token) = page(loads, request.page_size, &request.page_token, |load| load.name.clone());
    Ok(ListLoadsResponse { loads, next_page_token })
}

/// Those with these names or, with no names, the listed ones.
async fn loads_of(writer: &Writer, index: &IndexRecord, names: &[String]) -> Result<BTreeMap<String, NamedLoad>> {
    let list = |number| async move {
        writer.shards().list_sets(ListSetsRequest { shard: Some(shard_id(index, number)), names: names.to_vec() }).await
    };
    let mut loads = BTreeMap::new();
    for shard in try_join_all((0..index.shards).map(list)).await.map_err(from_status)? {
        let shard = shard.into_inner();
        for (RowSet { name, stored_at_millis, .. }, rows) in shard.sets.into_iter().zip(shard.rows) {
            loads
                .entry(name.clone())
                .or_insert(NamedLoad { name, rows: 0, loaded_at_millis: stored_at_millis })
                .rows += rows;
        }
    }
    Ok(loads)
}

/// The other indices of the target's alias or data stream, and their failure stores, that have rows of these sets.
pub async fn former_holders(writer: &Writer, target: &Target, sets: &[RowSet]) -> Result<Vec<Target>> {
    let (snapshot, names) = (writer.catalog.current().await?, Vec::from_iter(sets.iter().map(|set| set.name.clone())));
    let mut holders = Vec::new();
    for member in snapshot.members(&target.name)?.iter().filter(|member| member.uuid != target.index.uuid) {
        let store = snapshot.get::<IndexRecord>(&IndexRecord::failure_store_name(&member.name))?;
        for index in store.iter().chain([member]) {
            if loads_of(writer, index, &names).await?.values().any(|load| load.rows > 0) {
                holders.push(Target::new(index.value.clone(), Arc::new(Mapping::parse(&index.mapping)?), true));
            }
        }
    }
    Ok(holders)
}

/// For a table that adds rows up: what an earlier load has added to a key cannot be taken out again.
pub async fn refuse_repeats(writer: &Writer, index: &IndexRecord, sets: &[RowSet], files: &[Spooled]) -> Result<()> {
    let known = loads_of(writer, index, &[]).await?;
    let Some((set, file)) = sets.iter().zip(files).find(|(set, _)| known.contains_key(&set.name)) else {
        return Ok(());
    };
    Err(Error::illegal_argument(format!(
        "{}: nothing was loaded, because [{}] already has this load, as the segment [{}]. The table adds rows up, so \
         they would count twice. To load it afresh, delete that segment first",
        file.name, index.name, set.name
    )))
}

/// A deletion is a load of no rows, which is not listed.
pub async fn delete(writer: Arc<Writer>, request: DeleteLoadsRequest) -> Result<DeleteLoadsResponse> {
    let target = target_of(&writer, &writer.catalog.current().await?, &request.index, Privilege::Delete)?;
    if !target.exists {
        return Err(Error::index_not_found(&target.name));
    }
    let known = loads_of(&writer, &target.index, &[]).await?;
    if let Some(name) = request.names.iter().find(|name| !known.contains_key(*name)) {
        return Err(Error::not_found(format!("[{}] has no load named [{name}]", target.name)));
    }
    let unlisted = |name| RowSet { name, listed: false, stored_at_millis: now_millis() };
    let sets: Vec<_> = request.names.into_iter().map(unlisted).collect();
    let mut staging = Staging::new(writer, new_uuid());
    match async {
        staging.open(&target).await?;
        staging.prepare(&sets).await
    }
    .await
    {
        Ok(counts) => staging.commit().await.map(|()| DeleteLoadsResponse { rows_deleted: counts.removed }),
        Err(error) => {
            staging.abandon().await;
            Err(error)
        }
    }
}
