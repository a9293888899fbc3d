//! Runs one build of one transform, tries again after errors, and tells others how it is doing.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use sluicer_catalog::{Snapshot, Versioned, now_millis};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::query::v1::FeedPosition;
use sluicer_proto::transform::v1::{Checkpoint, HealthIssue, TransformStats};
use sluicer_rpc::CallContext;
use sluicer_rpc::metrics::{CHECKPOINTS, outcome};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::record::{Progress, Record, Wish};
use super::{Env, batch, continuous};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long a worker that is asked to stop may go on with its checkpoint, and then how long its writes may take.
const GRACE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

#[derive(Clone, Default)]
pub struct Status {
    pub progress: Progress,
    pub next: Option<Checkpoint>,
    /// The errors since the last success.
    pub trouble: Option<(HealthIssue, Error)>,
    /// The newest of the requests to catch up that has been met.
    pub served: u64,
}

#[derive(Clone)]
pub struct Worker(Arc<Shared>);

pub struct Shared {
    pub env: Env,
    pub id: String,
    pub uuid: String,
    pub status: watch::Sender<Status>,
    /// Counts the requests to catch up at once.
    pub requests: watch::Sender<u64>,
    pub stop: CancellationToken,
    pub ended: CancellationToken,
    pub writes: TaskTracker,
}

impl Deref for Worker {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

pub fn millis_since(started: Instant) -> u64 {
    started.elapsed().as_millis() as u64
}

fn age(millis: i64) -> Duration {
    Duration::from_millis((now_millis() - millis).max(0).cast_unsigned())
}

impl Worker {
    pub fn start(env: Env, record: &Record) -> Self {
        let status = watch::Sender::new(Status { progress: record.progress.clone(), ..Status::default() });
        let (requests, stop, ended, writes) = Default::default();
        let (id, uuid) = (record.id.clone(), record.build.uuid.clone());
        let worker = Self(Arc::new(Shared { env, id, uuid, status, requests, stop, ended, writes }));
        // Not with Sluicer's own rights: each attempt takes those of the transform's creator.
        worker.env.node.spawn(CallContext::default().scope(worker.clone().live()));
        worker
    }

    async fn live(self) {
        let _ended = self.ended.drop_guard_ref();
        let cut_short = self.stop.cancelled().then(|()| tokio::time::sleep(GRACE[0]));
        tokio::select! {
            () = self.persevere() => {}
            () = cut_short => {}
        }
        self.writes.close();
        let _ = tokio::time::timeout(GRACE[1], self.writes.wait()).await;
    }

    async fn persevere(&self) {
        // The failures since the last success that were not outages.
        let mut strikes = 0;
        while !self.stop.is_cancelled() {
            let requests = *self.requests.borrow();
            let outcome = AssertUnwindSafe(self.attempt()).catch_unwind().await;
            let Err(error) = outcome.unwrap_or_else(|_| Err(Error::internal("the transform panicked; see the log")))
            else {
                return;
            };
            let failures = self.note_trouble(&error);
            strikes = if failures == 1 { 0 } else { strikes } + u64::from(!is_outage(&error));
            if !is_outage(&error) && self.give_up(&error, strikes).await.unwrap_or(false) {
                return;
            }
            let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures as u32 - 1)).min(LONGEST_PAUSE);
            let _ = tokio::time::timeout(pause, self.interrupted(requests)).await;
        }
    }

    async fn attempt(&self) -> Result<()> {
        let catalog = self.env.catalog.current().await?;
        let Some(record) = self.record(&catalog)? else { return Ok(()) };
        let as_creator = record.creator.context();
        if record.definition.is_continuous {
            return as_creator.scope(continuous::run(self, &record)).await;
        }
        let run = async {
            super::privileges::check(&catalog, &record.definition)?;
            batch::run(self, &record).await
        };
        as_creator.scope(run).await?;
        self.save(|record| (record.wish, record.build.is_finished) = (Wish::Stopped, true)).await
    }

    /// A continuous transform waits for whatever an operator can put right. A batch one tries again only after an
    /// internal error, which is also what a connection that breaks in the middle of a scan gives.
    async fn give_up(&self, error: &Error, strikes: u64) -> Result<bool> {
        let Some(record) = self.record(&*self.env.catalog.current().await?)? else { return Ok(true) };
        let is_blocked =
            matches!(error.kind(), Kind::Forbidden | Kind::NotFound) || error.error_type() == "index_closed_exception";
        let is_hopeless = match record.definition.settings.retries {
            None => false,
            Some(retries) if record.definition.is_continuous => !is_blocked && strikes > retries,
            Some(retries) => error.kind() != Kind::Internal || strikes > retries,
        };
        if is_hopeless {
            self.save(|record| record.wish = Wish::Failed(explain(error))).await?;
        }
        Ok(is_hopeless)
    }

    /// `None` once another build has taken this one's place.
    pub fn record(&self, catalog: &Snapshot) -> Result<Option<Versioned<Record>>> {
        Ok(catalog.get::<Record>(&self.id)?.filter(|record| record.build.uuid == self.uuid))
    }

    /// Stores the progress in the transform's record, together with a change to it.
    pub async fn save(&self, change: impl Fn(&mut Record)) -> Result<()> {
        let update = self.env.catalog.update(|catalog, transaction| {
            let Some(record) = self.record(catalog)? else { return Ok(()) };
            let mut changed = Record { progress: self.progress(), ..Record::clone(&record) };
            change(&mut changed);
            let is_same = (&changed.progress, &changed.wish, &changed.build.uuid)
                == (&record.progress, &record.wish, &record.build.uuid);
            if is_same { Ok(()) } else { transaction.put(&self.id, &changed) }
        });
        update.await
    }

    /// Returns once the worker is asked to stop, or there have been more than `seen` requests to catch up.
    pub async fn interrupted(&self, seen: u64) {
        let mut requests = self.requests.subscribe();
        self.stop.run_until_cancelled(async { drop(requests.wait_for(|count| *count > seen).await) }).await;
    }

    /// Asks for a checkpoint now. The future waits for it, and is false if the worker ends first.
    pub fn catch_up(&self) -> impl Future<Output = Result<bool>> + '_ {
        let (mut status, mut ticket) = (self.status.subscribe(), 0);
        let failures = status.borrow().progress.stats.search_failures;
        self.requests.send_modify(|count| (*count, ticket) = (*count + 1, *count + 1));
        async move {
            let has_failed =
                |status: &Status| status.trouble.is_some() && status.progress.stats.search_failures > failures;
            self.ended
                .run_until_cancelled(async {
                    drop(status.wait_for(|now| now.served >= ticket || has_failed(now)).await)
                })
                .await;
            let status = status.borrow();
            match status.trouble.as_ref().filter(|_| status.served < ticket && has_failed(&status)) {
                Some((_, error)) => Err(error.clone()),
                None => Ok(status.served >= ticket),
            }
        }
    }

    pub fn progress(&self) -> Progress {
        self.status.borrow().progress.clone()
    }

    /// The time since its first failure in a row, or else since the checkpoint in progress began.
    pub fn lag(&self) -> Duration {
        let status = self.status.borrow();
        let failing_since = status.trouble.as_ref().map(|(issue, _)| issue.first_occurrence_millis);
        failing_since.or(status.next.map(|next| next.timestamp_millis)).map(age).unwrap_or_default()
    }

    pub fn count(&self, change: impl FnOnce(&mut TransformStats)) {
        self.status.send_modify(|status| change(&mut status.progress.stats));
    }

    pub fn begin_checkpoint(&self) -> Checkpoint {
        let number = self.status.borrow().progress.last.number + 1;
        let checkpoint = Checkpoint { number, timestamp_millis: now_millis(), ..Checkpoint::default() };
        self.status.send_modify(|status| {
            status.next = Some(checkpoint);
            status.progress.stats.trigger_count += 1;
        });
        checkpoint
    }

    pub fn end_checkpoint(&self, checkpoint: Checkpoint, position: FeedPosition) {
        CHECKPOINTS.record(age(checkpoint.timestamp_millis), &[outcome(true)]);
        self.status.send_modify(|Status { progress, next, .. }| {
            // Elasticsearch's average, which remembers about ten checkpoints.
            let (stats, weight) = (&mut progress.stats, if checkpoint.number == 1 { 1.0 } else { 2.0 / 11.0 });
            let mix = |average: &mut f64, value: f64| *average += weight * (value - *average);
            mix(&mut stats.exponential_avg_checkpoint_duration_ms, (now_millis() - checkpoint.timestamp_millis) as f64);
            mix(&mut stats.exponential_avg_documents_indexed, checkpoint.documents_indexed as f64);
            mix(&mut stats.exponential_avg_documents_processed, checkpoint.documents_processed as f64);
            (progress.last, progress.position, *next) = (checkpoint, position, None);
        });
    }

    /// `what` names a document that could not be made or stored.
    pub fn note_rejection(&self, what: &str, error: &Error) {
        self.status.send_modify(|Status { progress, .. }| {
            let issue = issue_after(
                progress.rejections.take(),
                "documents_rejected",
                "Some documents are missing from the destination",
            );
            progress.rejections =
                Some(HealthIssue { details: format!("{what:.200}: {:.1000}", explain(error)), ..issue });
            progress.stats.index_failures += 1;
        });
    }

    /// Returns how many attempts in a row have failed.
    fn note_trouble(&self, error: &Error) -> u64 {
        let took = self.status.borrow().next.map(|next| age(next.timestamp_millis));
        CHECKPOINTS.record(took.unwrap_or_default(), &[outcome(false)]);
        let earlier = self.status.borrow().trouble.clone().map(|(issue, _)| issue);
        if earlier.as_ref().is_none_or(|earlier| earlier.details != explain(error)) {
            tracing::warn!(transform = self.id, %error, "a checkpoint failed");
        }
        let issue = HealthIssue {
            details: explain(error),
            ..issue_after(earlier, "transform_indexer_failed", "Transform indexer failed")
        };
        let failures = issue.count;
        self.status.send_modify(|status| {
            (status.trouble, status.next) = (Some((issue, error.clone())), None);
            status.progress.stats.search_failures += 1;
        });
        failures
    }
}

/// An outage is waited out, however long it lasts. A restart of ingest ends the leases of the scans in progress.
fn is_outage(error: &Error) -> bool {
    match error.error_type() {
        "search_context_missing_exception" => true,
        "circuit_breaking_exception" => false,
        _ => matches!(error.kind(), Kind::Unavailable | Kind::Overloaded | Kind::Timeout),
    }
}

fn issue_after(earlier: Option<HealthIssue>, kind: &str, issue: &str) -> HealthIssue {
    let (count, first_occurrence_millis) =
        earlier.map_or((0, now_millis()), |earlier| (earlier.count, earlier.first_occurrence_millis));
    HealthIssue {
        r#type: kind.into(),
        issue: issue.into(),
        details: String::new(),
        count: count + 1,
        first_occurrence_millis,
    }
}

fn explain(error: &Error) -> String {
    std::iter::successors(Some(error), |error| error.cause()).map(Error::reason).collect::<Vec<_>>().join(": ")
}
