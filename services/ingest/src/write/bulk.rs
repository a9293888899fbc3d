//! Applies one batch.
//!
//! Shards work independently. Within one, operations go in waves that alternate between plain writes and updates,
//! because an update must read what came before it on its id. Most batches need one wave.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use futures::StreamExt;
use parking_lot::Mutex;
use sluicer_catalog::{IndexRecord, Privilege, Rights, Snapshot};
use sluicer_document::Arena;
use sluicer_error::Result;
use sluicer_proto::ingest::v1::{Action, BulkRequest, BulkResponse, Outcome};
use sluicer_proto::internal::shard::v1::{self as shard, OperationKind};
use sluicer_rpc::metrics::{DOCUMENTS, SOURCE_BYTES, label};
use sluicer_rpc::{CallContext, error_from_proto};
use sluicer_table::Clash;

use super::append::{Load, Loads, REQUEST_ID_REUSED, Write};
use super::batch::{Batch, Op};
use super::flow::Turn;
use super::prepare::{Notes, Prepared, Verdict, conditions, metadata_of, prepare};
use super::results::{Results, dropped};
use super::target::Targets;
use super::{Writer, failures, recall, update};

/// How many shards one batch calls at a time.
pub const FAN_OUT: usize = 64;

/// An error means that nothing was written.
pub async fn bulk(writer: &Writer, request: BulkRequest, turn: &Turn) -> Result<BulkResponse> {
    let principal = CallContext::current().principal;
    let has_replays = request.operations.iter().any(|operation| operation.action() == Action::Replay);
    let accept = move || Batch::new(request, principal).map(Arc::new);
    let batch = if has_replays { writer.node.cpu(accept).await } else { accept() }?;
    respond(writer, &batch, turn).await
}

/// [`bulk`], for a request that has been accepted.
pub async fn respond(writer: &Writer, batch: &Arc<Batch>, turn: &Turn) -> Result<BulkResponse> {
    let (mut results, ingest_took) = apply(writer, batch, turn).await?;
    if !results.rejected.is_empty() && !batch.request.skip_failure_store {
        turn.wait().await;
        failures::store(writer, batch, &mut results).await;
    }
    refuse_reused_id(results.into_response(ingest_took)).inspect(|response| count(&batch.request, response))
}

fn count(request: &BulkRequest, response: &BulkResponse) {
    // In the order of `Outcome`.
    const OUTCOMES: [&str; 7] = ["", "created", "updated", "deleted", "not_found", "noop", "failed"];
    let mut counts = [0; OUTCOMES.len()];
    response.results.iter().for_each(|result| counts[result.outcome() as usize] += 1);
    counts.into_iter().zip(OUTCOMES).for_each(|(count, outcome)| DOCUMENTS.add(count, &[label("outcome", outcome)]));
    SOURCE_BYTES.add(request.operations.iter().map(|operation| operation.source.len()).sum(), &[]);
}

/// Also gives the milliseconds spent on preparing documents, if any pipeline ran.
pub async fn apply(writer: &Writer, batch: &Arc<Batch>, turn: &Turn) -> Result<(Results, Option<u64>)> {
    let mut results = Results::new(batch.request.operations.len());
    let (mut documents, mut by_id) = (Vec::with_capacity(batch.request.operations.len()), Vec::new());
    for op in batch.ops() {
        match (op.validate(), op.action()) {
            (Err(error), _) => results.fail(op, &error),
            (Ok(()), Action::Update | Action::Delete) => by_id.push(op.number),
            (Ok(()), _) => documents.push(op.number),
        }
    }
    let merging = merging_tables(writer, batch).await?;
    let mut _claim = None;
    if !merging.is_empty() {
        turn.wait().await;
        _claim = Some(writer.claim_for_merging(&merging).await);
    }
    let started = Instant::now();
    let Prepared { mut loads, mut notes } = prepare(writer, batch, &documents, merging.is_empty()).await?;
    refuse_overwrites(&*writer.catalog.current().await?.rights(&batch.principal)?, &mut loads, &mut notes);
    let ingest_took = notes.ran_pipelines.then(|| started.elapsed().as_millis() as u64);
    // Nothing earlier in a stream can be about an id that was generated just now.
    if !by_id.is_empty() || loads.0.values().flat_map(|load| &load.writes).any(|write| !write.is_generated()) {
        turn.wait().await;
    }
    route(writer, batch, &by_id, &mut loads, &mut results).await?;
    let shared = Mutex::new(results);
    recall::settle(writer, batch, notes.ran_pipelines, &mut loads, &shared).await?;
    let loads = futures::stream::iter(loads.0.into_values());
    loads.for_each_concurrent(FAN_OUT, |load| deliver(writer, batch, load, &shared)).await;
    let mut results = shared.into_inner();
    report(batch, notes, &mut results);
    Ok((results, ingest_took))
}

/// Only now is it known which writes could replace a document, since a pipeline or a table may give one its id.
fn refuse_overwrites(rights: &Rights, loads: &mut Loads, notes: &mut Notes) {
    let only_adds = |write: &Write| {
        write.is_generated()
            || (write.operation.kind() == OperationKind::Create && write.clash == shard::Clash::Replace)
    };
    for load in loads.0.values_mut() {
        if let Err(refusal) = rights.require_on(Privilege::Overwrite, &load.index) {
            let refused = load.writes.extract_if(.., |write| !only_adds(write));
            notes.verdicts.extend(refused.map(|write| (write.op, Verdict::Refused(refusal.clone()))));
        }
    }
}

/// The uuids of the tables in the batch that merge rows into the stored ones.
async fn merging_tables(writer: &Writer, batch: &Batch) -> Result<Vec<String>> {
    let (snapshot, mut uuids) = (writer.catalog.current().await?, Vec::new());
    let mut previous = "";
    for name in batch.ops().map(Op::index).filter(|name| std::mem::replace(&mut previous, name) != *name) {
        if let Some(index) = snapshot.get::<IndexRecord>(name)?
            && writer
                .steps
                .of(&snapshot, &index)
                .is_ok_and(|step| step.is_some_and(|step| step.clash() == Clash::Merge))
        {
            uuids.push(index.uuid.clone());
        }
    }
    Ok(uuids)
}

/// Comes after the appends, since on a retry the first results stand even for a document that would now be rejected.
fn report(batch: &Batch, notes: Notes, results: &mut Results) {
    for (number, verdict) in notes.verdicts {
        let op = batch.op(number);
        match (verdict, results.outcome(number)) {
            (Verdict::Refused(error), _) => results.fail(op, &error),
            (Verdict::Dropped, Outcome::Unspecified) => results.conclude(op, op.index(), dropped()),
            (Verdict::Rejected(error), Outcome::Unspecified) => results.reject(op, error),
            (Verdict::Flawed(error), outcome) => {
                if outcome == Outcome::Unspecified {
                    results.conclude(op, op.index(), dropped());
                }
                results.rejected.push((number, error));
            }
            _ => {}
        }
    }
    for (number, names) in notes.executed_pipelines {
        results.details(number).executed_pipelines = names;
    }
}

/// Gives the updates and deletes to their shards.
async fn route(
    writer: &Writer,
    batch: &Batch,
    numbers: &[u32],
    loads: &mut Loads,
    results: &mut Results,
) -> Result<()> {
    let resolvers = |snapshot: Arc<Snapshot>| {
        let resolver = |privilege| Targets::new(snapshot.clone(), &writer.mappings, &batch.principal, privilege);
        [Privilege::Overwrite, Privilege::Delete].map(resolver)
    };
    let mut targets = resolvers(writer.catalog.current().await?);
    for op in numbers.iter().map(|number| batch.op(*number)) {
        let routed = async {
            let kind = usize::from(op.action() == Action::Delete);
            let target = targets[kind].get(op.index())?;
            target.admit(op.action(), op.options())?;
            // A delete with a version is remembered even if there is nothing to delete.
            if !target.exists && (op.action() == Action::Update || op.options().version.is_some()) {
                target.create(&writer.catalog).await?;
                targets = resolvers(writer.catalog.current().await?);
            }
            let target = targets[kind].existing(op.index())?;
            let (shard, _) = target.route(op.id().unwrap_or_default(), op.routing())?;
            add_to(loads.of(&target.index, shard), op)
        };
        if let Err(error) = routed.await {
            results.fail(op, &error);
        }
    }
    Ok(())
}

fn add_to(load: &mut Load, op: Op<'_>) -> Result<()> {
    if op.action() == Action::Update {
        load.updates.push(op.number);
        return Ok(());
    }
    let id = op.id().unwrap_or_default().to_owned();
    let operation = conditions(OperationKind::Delete, &metadata_of(&Arena::new(), op))?;
    let operation = shard::Operation { id: id.clone(), ..operation };
    load.writes.push(Write { op: op.number, id, row: None, clash: shard::Clash::Replace, operation });
    Ok(())
}

async fn deliver(writer: &Writer, batch: &Arc<Batch>, mut load: Load, results: &Mutex<Results>) {
    for (number, Wave { writes, updates }) in waves(batch, &mut load).into_iter().enumerate() {
        if !writes.is_empty() {
            let appended = load.append(writer, batch, number, writes).await;
            appended.report(batch, &load.index.name, &mut results.lock());
        }
        if !updates.is_empty() {
            update::apply(writer, batch, &load, updates, results).await;
        }
    }
}

/// Plain writes, and then updates.
#[derive(Default)]
struct Wave {
    writes: Vec<Write>,
    updates: Vec<u32>,
}

/// A write that follows an update of its id starts that id's next wave.
fn waves(batch: &Batch, load: &mut Load) -> Vec<Wave> {
    let (mut writes, updates) = (std::mem::take(&mut load.writes), std::mem::take(&mut load.updates));
    if !writes.is_sorted_by_key(|write| write.op) {
        writes.sort_by_key(|write| write.op);
    }
    if writes.is_empty() || updates.is_empty() {
        return vec![Wave { writes, updates }];
    }
    let mut waves = vec![Wave::default()];
    // For each id that is updated: its latest wave, and whether that wave has an update of it yet.
    let mut latest: HashMap<&str, (usize, bool)> = HashMap::default();
    let mut updates = updates.into_iter().peekable();
    for write in writes.into_iter().map(Some).chain([None]) {
        while let Some(update) = updates.next_if(|update| write.as_ref().is_none_or(|write| *update < write.op)) {
            let (wave, is_updated) = latest.entry(batch.op(update).id().unwrap_or_default()).or_default();
            *is_updated = true;
            waves[*wave].updates.push(update);
        }
        let Some(write) = write else { break };
        let wave = latest.get_mut(&*write.id).map_or(0, |(wave, is_updated)| {
            *wave += usize::from(std::mem::take(is_updated));
            *wave
        });
        waves.resize_with(waves.len().max(wave + 1), Wave::default);
        waves[wave].writes.push(write);
    }
    waves
}

/// When the shards refuse all of it for its id, the fault is the request's and not its operations'.
fn refuse_reused_id(response: BulkResponse) -> Result<BulkResponse> {
    let mut errors = response.results.iter().map(|result| result.error());
    let reused = errors.clone().flatten().find(|error| error.r#type == REQUEST_ID_REUSED);
    match reused {
        Some(error) if errors.all(|error| error.is_some()) => Err(error_from_proto(error.clone())),
        _ => Ok(response),
    }
}
