//! A continuous transform: wait for changes, commit a checkpoint, write the documents that it changed.
//!
//! The next checkpoint starts only when the destination has all of the last one. So after a crash, writing the last
//! checkpoint's groups again is all that it takes to make the destination right.

mod checkpoint;
mod claims;
mod state;
mod table;
mod tables;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub use claims::discard;
use sluicer_catalog::{Privilege, Snapshot, now_millis};
use sluicer_error::{Kind, Result};
use sluicer_proto::internal::shard::v1::WaitRequest;
use sluicer_proto::internal::shard::v1::shard_service_client::ShardServiceClient;
use sluicer_proto::transform::v1::Checkpoint;
use sluicer_rpc::{client, from_status};
pub use table::discard_spills;

use self::checkpoint::Outcome;
use self::claims::Claims;
use self::state::{State, Working};
use self::table::Overflow;
use super::cycles::refuse_cycle;
use super::destination::{self, Target};
use super::output::{self, Rows};
use super::record::{Progress, Record};
use super::worker::Worker;

/// For the groups of one transform.
const GROUP_MEMORY: usize = 256 << 20;
/// With no `frequency`, changes that come closer together than this share a checkpoint.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// A terms lookup can change without a write to the source, and is noticed this soon.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How often retention runs, and `now` moves.
const TICK: Duration = Duration::from_secs(1);

/// Returns when the worker is asked to stop, or its build is over.
pub async fn run(worker: &Worker, record: &Record) -> Result<()> {
    let (env, uuid) = (&worker.env, &worker.uuid);
    let claims = Claims::new(env, uuid).await?;
    let state =
        State::recover(&env.store, uuid, &record.definition, Overflow { db: env.db.clone(), memory: GROUP_MEMORY })
            .await?;
    let reach = |progress: &Progress| (progress.last.number, progress.stats.documents_processed);
    if reach(&state.head.progress) > reach(&worker.progress()) {
        // The process ended before it could store its progress in the catalog.
        worker.status.send_modify(|status| status.progress = state.head.progress.clone());
    }
    let mut run =
        Run { worker, state, claims, follows_clock: true, has_looked: false, checked_version: 0, retained_at: None };
    while !worker.stop.is_cancelled() {
        let ticket = *worker.requests.borrow();
        let catalog = env.catalog.current().await?;
        let Some(record) = worker.record(&catalog)? else { break };
        let round = async {
            super::privileges::check(&catalog, &record.definition)?;
            run.round(&catalog, &record, ticket).await
        };
        // An update may have given it another creator.
        match record.creator.context().scope(round).await {
            Ok(Outcome::Current { .. }) => run.rest(&catalog, &record, ticket).await?,
            Ok(Outcome::Again) => {}
            Ok(Outcome::Replaced) => break,
            // An index went away in the middle of the round, which is no fault.
            Err(error)
                if error.kind() == Kind::NotFound
                    && !run.state.has_changes()
                    && env.catalog.current().await?.version() > catalog.version() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct Run<'a> {
    worker: &'a Worker,
    state: State,
    claims: Claims,
    follows_clock: bool,
    /// Whether the last round opened the source.
    has_looked: bool,
    /// The catalog in which there was last found to be no cycle.
    checked_version: u64,
    retained_at: Option<Instant>,
}

impl Run<'_> {
    async fn round(&mut self, catalog: &Snapshot, record: &Record, ticket: u64) -> Result<Outcome> {
        if self.checked_version != catalog.version() {
            // An alias can close a cycle at any time.
            refuse_cycle(catalog, &record.id, &record.definition)?;
            self.checked_version = catalog.version();
        }
        let is_requested = ticket > self.worker.status.borrow().served;
        if self.deliver(catalog, record, is_requested).await? && record.build.is_staged {
            return Ok(Outcome::Again);
        }
        self.has_looked = is_requested || self.until_due(record).is_zero();
        if self.has_looked {
            let outcome = checkpoint::make(self.worker, record, &mut self.state, &mut self.claims).await?;
            let Outcome::Current { follows_clock } = outcome else { return Ok(outcome) };
            self.follows_clock = follows_clock;
            if self.is_pending() {
                self.deliver(catalog, record, true).await?;
            }
        }
        if is_requested || self.retained_at.is_none_or(|last| last.elapsed() >= TICK) {
            self.retained_at = Some(Instant::now());
            output::apply_retention(self.worker, record).await?;
        }
        self.worker.status.send_modify(|status| (status.served, status.trouble, status.next) = (ticket, None, None));
        Ok(Outcome::Current { follows_clock: self.follows_clock })
    }

    fn is_pending(&self) -> bool {
        self.state.head.checkpoint.number > self.worker.status.borrow().progress.last.number
    }

    fn until_due(&self, record: &Record) -> Duration {
        let interval = record.definition.frequency.unwrap_or(SHORTEST_INTERVAL);
        // A clock that was set back must not hold the transform up.
        let elapsed = u64::try_from(now_millis() - self.state.head.checkpoint.timestamp_millis).unwrap_or(u64::MAX);
        interval.saturating_sub(Duration::from_millis(elapsed))
    }

    /// Writes what the destination lacks, and tells whether there was any. One that was deleted comes back only with a
    /// checkpoint or if `is_wanted`, which leaves the user time to create it anew.
    async fn deliver(&mut self, catalog: &Snapshot, record: &Record, is_wanted: bool) -> Result<bool> {
        let Some(Working { grouping, tables }) = self.state.working.clone() else { return Ok(false) };
        let (env, is_pending, written_to) =
            (&self.worker.env, self.is_pending(), self.worker.status.borrow().progress.written_to.clone());
        let is_deleted = written_to.starts_with(&format!("{}/", record.definition.dest.index))
            && destination::find(catalog, &record.definition, Privilege::Monitor)?.is_none();
        if is_deleted && !is_pending && !is_wanted {
            return Ok(false);
        }
        let target = Target::prepare(env, record, &grouping).await?;
        let (identity, checkpoint) = (target.identity(&record.definition), self.state.head.checkpoint);
        let all = identity != written_to;
        if !all && !is_pending && !record.build.is_staged {
            return Ok(false);
        }
        let put = move |rows: &mut Rows| {
            tables.lock().totals.visit(checkpoint.number, all, |groups, group, _| rows.put(groups, group))
        };
        let documents_indexed =
            output::write(self.worker, record, (&target, self.state.version()), &grouping, |rows| rows.fill(put))
                .await?;
        target.publish(env, record).await?;
        self.worker.status.send_modify(|status| status.progress.written_to = identity);
        if is_pending {
            self.worker
                .end_checkpoint(Checkpoint { documents_indexed, ..checkpoint }, self.state.head.position.clone());
        }
        Ok(true)
    }

    /// Returns when another round may find something to do.
    async fn rest(&self, catalog: &Snapshot, record: &Record, ticket: u64) -> Result<()> {
        let (env, until_due) = (&self.worker.env, self.until_due(record));
        let has_ticks = self.follows_clock || record.definition.retention.is_some();
        let longest = if has_ticks { TICK } else { LONGEST_WAIT };
        let source_changes = async {
            if !until_due.is_zero() {
                tokio::time::sleep(until_due.min(longest)).await;
            }
            // A round that did not look may have passed over a change to the catalog.
            if !self.has_looked || until_due > longest {
                return Ok(());
            }
            let request = WaitRequest {
                shards: self.state.head.position.shard_cursors(),
                timeout_ms: longest.as_millis() as u64,
            };
            client!(env.node, ShardServiceClient).wait(request).await.map(drop).map_err(from_status)
        };
        tokio::select! {
            waited = source_changes => waited.or_else(|error| if error.kind() == Kind::NotFound { Ok(()) } else { Err(error) }),
            _ = env.catalog.newer_than(catalog.version()) => Ok(()),
            () = self.worker.interrupted(ticket) => Ok(()),
        }
    }
}
