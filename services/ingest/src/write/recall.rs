//! Finds what the first try of a request stored in shards that its retry does not choose.
//!
//! A shard remembers request ids only for itself, and a pipeline, a rollover or the date can send a document elsewhere
//! the second time. So before a request with an id is appended, the catalog lists the indices that its names lead to.
//! A retry asks the shards of those, and an operation that one of them has keeps its first result.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sluicer_catalog::{Entry, IndexRecord, Snapshot, now_millis};
use sluicer_error::Result;
use sluicer_proto::ingest::v1::{Action, OperationResult};

use super::append::{Load, Loads, ask_for, left_out, replayed_results};
use super::batch::Batch;
use super::bulk::FAN_OUT;
use super::results::Results;
use super::{Writer, update};
use crate::shard::RETRY_WINDOW;

const WINDOW_MILLIS: i64 = RETRY_WINDOW.as_millis() as i64;

/// Stored under a name that requests use: the other indices that it has led to, and until when each matters.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Routes(BTreeMap<String, i64>);

impl Entry for Routes {
    const KIND: &'static str = "routes";
}

/// A shard, by its index's uuid.
type Place = (String, u32);

/// What a shard answered to the first try.
struct Earlier {
    index: Arc<IndexRecord>,
    shard: u32,
    results: Vec<(u32, OperationResult)>,
}

/// Takes the operations that are stored elsewhere out of `loads`, and gives them their results.
pub async fn settle(
    writer: &Writer,
    batch: &Arc<Batch>,
    ran_pipelines: bool,
    loads: &mut Loads,
    results: &Mutex<Results>,
) -> Result<()> {
    if batch.request.request_id.is_empty() {
        return Ok(());
    }
    note_routes(writer, batch, loads).await?;
    if batch.op(0).may_be_repeated() {
        let shards = candidates(&*writer.catalog.current().await?, batch, ran_pipelines, loads)?;
        let updated = stream::iter(possible_updates(batch, &shards, loads).0.into_values()).map(Ok);
        let recall =
            |load: Load| async move { update::recall(writer, batch, &load, load.updates.clone(), results).await };
        updated.try_for_each_concurrent(FAN_OUT, recall).await?;
        let asked = stream::iter(shards).map(|(index, shard)| ask(writer, batch, index, shard));
        let earlier = asked.buffered(FAN_OUT).try_collect().await?;
        keep_first_results(batch, earlier, loads, &mut results.lock());
    }
    Ok(())
}

/// An entry lasts two windows, so a busy route costs one commit in each.
async fn note_routes(writer: &Writer, batch: &Batch, loads: &Loads) -> Result<()> {
    let mut used = HashSet::default();
    for load in loads.0.values() {
        let numbers = load.writes.iter().map(|write| write.op).chain(load.updates.iter().copied());
        let names = numbers.map(|number| batch.op(number).index()).filter(|name| *name != load.index.name);
        used.extend(names.map(|name| (name, &load.index.name)));
    }
    // Writes go on while no controller runs.
    if used.is_empty() || writer.catalog.until_in_touch(true).now_or_never().is_none() {
        return Ok(());
    }
    let noted = writer.catalog.update(|snapshot, transaction| {
        let (now, mut changed) = (now_millis(), BTreeMap::new());
        for &(name, index) in &used {
            let known = snapshot.get::<Routes>(name)?;
            if known.as_ref().and_then(|routes| routes.0.get(index)).is_none_or(|until| *until < now + WINDOW_MILLIS) {
                let routes = changed.entry(name).or_insert_with(|| known.as_deref().cloned().unwrap_or_default());
                routes.0.retain(|_, until| *until > now);
                routes.0.insert(index.clone(), now + 2 * WINDOW_MILLIS);
            }
        }
        if !changed.is_empty() {
            let over = snapshot.list::<Routes>()?.into_iter().filter(|(_, routes)| routes.recent().next().is_none());
            over.for_each(|(name, _)| transaction.delete::<Routes>(name));
        }
        changed.iter().try_for_each(|(name, routes)| transaction.put(name, routes))
    });
    noted.await
}

impl Routes {
    fn recent(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, until)| **until > now_millis()).map(|(index, _)| index.as_str())
    }
}

/// The shards that the first try may have chosen. None, if it can only have chosen as this one did.
fn candidates(
    snapshot: &Snapshot,
    batch: &Batch,
    ran_pipelines: bool,
    loads: &Loads,
) -> Result<Vec<(Arc<IndexRecord>, u32)>> {
    let mut indices = BTreeMap::new();
    for name in batch.ops().map(|op| op.index()).collect::<HashSet<_>>() {
        let routes = snapshot.get::<Routes>(name)?;
        let mut possible = Vec::from_iter(snapshot.get::<IndexRecord>(name)?);
        for index in routes.iter().flat_map(|routes| routes.recent()) {
            possible.extend(snapshot.get::<IndexRecord>(index)?);
        }
        // A pipeline can also give a document another id or routing value, and so another shard.
        let is_certain = match &*possible {
            [only] => (only.shards == 1 || !ran_pipelines) && loads.0.keys().any(|(uuid, _)| *uuid == only.uuid),
            _ => false,
        };
        indices.extend(possible.into_iter().filter(|_| !is_certain).map(|index| (index.uuid.clone(), index.value)));
    }
    Ok(indices.into_values().flat_map(|index| (0..index.shards).map(move |shard| (index.clone(), shard))).collect())
}

/// Each update, on the shard that it would have in each of those indices. No pipeline can change its id or its routing.
fn possible_updates(batch: &Batch, shards: &[(Arc<IndexRecord>, u32)], loads: &Loads) -> Loads {
    let mut possible = Loads::default();
    let indices = Vec::from_iter(shards.iter().filter(|(_, shard)| *shard == 0).map(|(index, _)| index));
    for load in loads.0.values() {
        for op in load.updates.iter().map(|number| batch.op(*number)) {
            for index in &indices {
                // A rollover may have moved the alias off the earlier index.
                let alias = index.aliases.get(op.index()).or_else(|| load.index.aliases.get(op.index()));
                let routing = op.routing().or_else(|| alias?.index_routing.as_deref()).or(op.id());
                possible.of(index, index.shard_for(routing.unwrap_or_default())).updates.push(op.number);
            }
        }
    }
    possible.0.values_mut().for_each(|load| load.updates.sort_unstable());
    possible
}

async fn ask(writer: &Writer, batch: &Batch, index: Arc<IndexRecord>, shard: u32) -> Result<Earlier> {
    let (has_updates, mut results) = (batch.ops().any(|op| op.action() == Action::Update), Vec::new());
    for wave in 0.. {
        let response = ask_for(writer, batch, &index, shard, &wave.to_string()).await?;
        // Only updates make more waves, and only the first wave can be without writes.
        let is_last = !has_updates || (wave > 0 && response.is_none());
        results.extend(response.map(replayed_results).transpose()?.unwrap_or_default());
        if is_last {
            break;
        }
    }
    Ok(Earlier { index, shard, results })
}

fn keep_first_results(batch: &Batch, earlier: Vec<Earlier>, loads: &mut Loads, results: &mut Results) {
    let mut first: HashMap<u32, Vec<(Place, &str, &OperationResult)>> = HashMap::default();
    for Earlier { index, shard, results } in &earlier {
        for (op, result) in results {
            first.entry(*op).or_default().push(((index.uuid.clone(), *shard), &index.name, result));
        }
    }
    if first.is_empty() {
        return;
    }
    let planned = loads.0.iter().flat_map(|(place, load)| load.writes.iter().map(move |write| (place, write.op)));
    let planned: HashSet<_> = planned.collect();
    // The others are replayed by their shards as usual.
    first.retain(|op, stored| stored.iter().any(|(place, ..)| !planned.contains(&(place, *op))));
    let mut withdrawn: HashMap<_, Vec<_>> = HashMap::default();
    for load in loads.0.values_mut() {
        let moved = load.writes.extract_if(.., |write| first.contains_key(&write.op));
        moved.for_each(|write| withdrawn.entry(write.op).or_default().push(write));
    }
    for (number, stored) in first {
        let (op, writes) = (batch.op(number), withdrawn.remove(&number).unwrap_or_default());
        for (_, index, result) in &stored {
            let result = OperationResult::clone(result);
            let (result, id) = match writes.first() {
                // The first try stored only some of the documents that it is split into.
                Some(write) if writes.len() > stored.len() => (left_out(), write.id.clone()),
                Some(write) => (write.judge(batch, result), write.id.clone()),
                None => (result, op.id().map_or_else(|| op.generated_id(), String::from)),
            };
            let index_position = results.position_of(index);
            results.set(number, OperationResult { index_position, id, ..result });
        }
    }
}
