//! Updates: a read, a change, and a write that applies only if the document is still the one that was read.
//!
//! A round reads every id once, works out all the updates in order, and sends one append. Later updates of an id are
//! chained to the first: if that one meets a conflict, they all go into the next round.
//!
//! The round's plan is the append's memo. A retry of the request takes up the journalled plan in place of its own,
//! which it made from documents that the first try had already changed.

mod body;
mod edit;
mod plan;

use std::sync::Arc;

pub use body::Scripts;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use parking_lot::Mutex;
use prost::Message;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::{OperationResult, Outcome};
use sluicer_proto::internal::shard::v1 as shard;
use sluicer_rpc::error_from_proto;

use self::plan::{Plan, Planner, Step};
use super::Writer;
use super::append::{Load, Parcel, ask_for};
use super::batch::{Batch, Op};
use super::get::read_shard;
use super::prepare::{MAX_REBUILDS, changing_too_fast};
use super::results::{Results, from_shard, is_conflict};
use crate::pipelines::{Runner, run_until_loaded};

/// Applies the updates numbered `pending`, which all go to the shard of `load`.
pub async fn apply(writer: &Writer, batch: &Arc<Batch>, load: &Load, mut pending: Vec<u32>, results: &Mutex<Results>) {
    // A journalled plan of an earlier wave may have held some of them.
    pending.retain(|number| results.lock().outcome(*number) == Outcome::Unspecified);
    let _claim = writer.updating.claim(pending.iter().map(|number| (&load.index.uuid, batch.op(*number).id()))).await;
    let mut updates = Updates { writer, batch, load, pending, retries: HashMap::default() };
    while let Some(name) = updates.next_round() {
        match updates.round(&name).await {
            Ok((plan, written)) => updates.conclude(plan, written, &mut results.lock()),
            Err(error) => updates.pending.drain(..).for_each(|number| results.lock().fail(batch.op(number), &error)),
        }
    }
}

/// Gives their first results to those of `pending` that an earlier try of the request applied to the shard of `load`.
pub async fn recall(
    writer: &Writer,
    batch: &Arc<Batch>,
    load: &Load,
    pending: Vec<u32>,
    results: &Mutex<Results>,
) -> Result<()> {
    let mut updates = Updates { writer, batch, load, pending, retries: HashMap::default() };
    let mut led_here = HashSet::default();
    while let Some(name) = updates.next_round() {
        let first = batch.op(updates.pending[0]);
        match ask_for(writer, batch, &load.index, load.shard, &name).await? {
            Some(response) => {
                let plan = Plan::decode(response.memo).map_err(Error::internal)?;
                led_here.extend(plan.steps.iter().map(|step| batch.op(step.op).index()));
                updates.conclude(plan, response.results, &mut results.lock());
            }
            None if led_here.contains(first.index()) => drop(updates.pending.remove(0)),
            // Had its index's name led to this shard, it would have begun the first round.
            None => updates.pending.retain(|number| batch.op(*number).index() != first.index()),
        }
    }
    Ok(())
}

struct Updates<'u> {
    writer: &'u Writer,
    batch: &'u Arc<Batch>,
    load: &'u Load,
    pending: Vec<u32>,
    /// How often each update has met a conflict.
    retries: HashMap<u32, u32>,
}

impl Updates<'_> {
    /// A retry of the request may group its operations into other waves, so a round's name does not come from those.
    fn next_round(&self) -> Option<String> {
        self.pending.first().map(|first| format!("u{first}.{}", self.retries.get(first).unwrap_or(&0)))
    }

    async fn round(&self, name: &str) -> Result<(Plan, Vec<shard::OperationResult>)> {
        let (plan, mut parcel) = self.plan().await?;
        if !self.batch.fingerprint.is_empty() {
            parcel.memo = plan.encode_to_vec().into();
        } else if parcel.operations.is_empty() {
            return Ok((plan, Vec::new()));
        }
        let response = self.load.send(self.writer, self.batch, name, parcel).await?;
        let plan = if response.replayed { Plan::decode(response.memo).map_err(Error::internal)? } else { plan };
        Ok((plan, response.results))
    }

    async fn plan(&self) -> Result<(Plan, Parcel)> {
        let (writer, Load { index, shard, .. }) = (self.writer, self.load);
        let ids: IndexSet<&str> = self.pending.iter().filter_map(|number| self.batch.op(*number).id()).collect();
        let ids: Vec<String> = ids.into_iter().map(String::from).collect();
        let stored = read_shard(writer, index, *shard, ids.clone(), false).await?;
        let mut planner = Planner {
            batch: self.batch.clone(),
            index: index.clone(),
            numbers: self.pending.clone(),
            stored: ids.into_iter().zip(stored).collect(),
            mappings: writer.mappings.clone(),
            scripts: writer.scripts.clone(),
            refusal_of_growth: None,
        };
        for _ in 0..MAX_REBUILDS {
            let mut runner = Runner::new(writer.pipelines().await?, &writer.tables);
            runner.is_brief = planner.is_brief(&runner);
            let draft;
            (planner, draft) =
                run_until_loaded(&writer.node, runner, planner, |planner, runner| planner.draft(runner)).await;
            let draft = draft?;
            match draft.target.settle(&writer.catalog, draft.growth.as_ref()).await.transpose() {
                Some(Err(refusal)) if draft.growth.is_some() => planner.refusal_of_growth = Some(refusal),
                Some(settled) => return settled.map(|_| (draft.plan, draft.parcel)),
                None => {}
            }
        }
        Err(changing_too_fast())
    }

    /// Reports the updates that are over. The others stay pending.
    fn conclude(&mut self, plan: Plan, written: Vec<shard::OperationResult>, results: &mut Results) {
        let mut written = written.into_iter().map(from_shard);
        // The version and sequence number of each id's last write, or `None` if that failed.
        let mut chains: HashMap<&str, Option<(i64, i64)>> = HashMap::default();
        let mut over = HashSet::default();
        for Step { op, result } in plan.steps {
            let (op, mut result) = (self.batch.op(op), result.unwrap_or_default());
            let write = (result.outcome() == Outcome::Unspecified).then(|| written.next().unwrap_or_default());
            let id = op.id().unwrap_or_default();
            match (chains.get(id), write) {
                (Some(None), _) => continue,
                (_, Some(write)) => {
                    chains.insert(id, (write.outcome() != Outcome::Failed).then_some((write.version, write.seq_no)));
                    if is_conflict(&write) && self.may_retry(op) {
                        continue;
                    }
                    result = OperationResult { details: write.details.or(result.details), ..write };
                }
                (Some(Some(last)), None) if result.primary_term > 0 => (result.version, result.seq_no) = *last,
                _ => {}
            }
            match result.error().cloned() {
                Some(error) => results.reject(op, error_from_proto(error)),
                None => results.conclude(op, &self.load.index.name, result),
            }
            over.insert(op.number);
        }
        self.pending.retain(|number| !over.contains(number));
    }

    fn may_retry(&mut self, op: Op<'_>) -> bool {
        let retries = self.retries.entry(op.number).or_default();
        *retries += 1;
        *retries <= op.options().retry_on_conflict
    }
}
