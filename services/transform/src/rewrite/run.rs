//! The loop: read a batch, keep to the rate, write it, count what happened.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sluicer_error::{Error, Result};
use sluicer_proto::common::v1::ErrorKind;
use sluicer_proto::ingest::v1::{Action, BulkRequest, BulkResponse, Operation, Outcome};
use sluicer_proto::internal::query::v1::scan_service_client::ScanServiceClient;
use sluicer_proto::internal::query::v1::{ScanRequest, ScanResponse, ScannedDocument};
use sluicer_proto::transform::v1::{DocumentFailure, Job};
use sluicer_rpc::{CallContext, Node, client, error_from_proto, from_status};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tonic::Streaming;

use super::limits::UNLIMITED;
use super::{Rewrite, Target};
use crate::jobs::{Control, write_batch};

const BATCHES_IN_FLIGHT: usize = 3;
const BATCH_BYTES: usize = 8 << 20;
const LISTED_FAILURES: usize = 1_000;

pub async fn run(node: Node, rewrite: Rewrite, control: Control) -> Result<()> {
    control.count(|progress| progress.requests_per_second = rewrite.limits.requests_per_second);
    let source = Source::open(&node, &rewrite, &control).await?;
    let mut writes = JoinSet::new();
    let mut outcome = Arc::new(Run { node, rewrite, control }).feed(source, &mut writes).await;
    // Whatever ended the loop, the counts must cover the batches already sent.
    while let Some(written) = writes.join_next().await {
        outcome = outcome.and(written.map_err(Error::internal).flatten());
    }
    outcome
}

struct Source {
    stream: Streaming<ScanResponse>,
    waiting: VecDeque<ScannedDocument>,
}

impl Source {
    async fn open(node: &Node, rewrite: &Rewrite, control: &Control) -> Result<Self> {
        let limits = &rewrite.limits;
        // A conflict does not count towards `max_docs`, so the scan cannot know where to stop.
        let max_docs = limits.max_docs.filter(|_| !limits.proceed_on_conflict);
        let request = ScanRequest { max_docs, batch_size: limits.batch_size as u32, ..rewrite.scan.clone() };
        let mut stream = client!(node, ScanServiceClient).scan(request).await.map_err(search_failure)?.into_inner();
        let total = stream.message().await.map_err(search_failure)?.unwrap_or_default().total;
        control.count(|progress| progress.total = total.min(limits.max_docs.unwrap_or(u64::MAX)));
        Ok(Self { stream, waiting: VecDeque::new() })
    }

    async fn take(&mut self, most: usize) -> Result<Vec<ScannedDocument>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < most && bytes < BATCH_BYTES {
            if let Some(document) = self.waiting.pop_front() {
                bytes += document.source.len();
                batch.push(document);
            } else if let Some(message) = self.stream.message().await.map_err(search_failure)? {
                self.waiting = message.documents.into();
            } else {
                break;
            }
        }
        Ok(batch)
    }
}

/// Tells a script that failed in the query apart from the job's own script, in the way that Elasticsearch does.
fn search_failure(status: tonic::Status) -> Error {
    match from_status(status) {
        cause if cause.error_type() == "script_exception" => {
            Error::new(cause.kind(), "search_phase_execution_exception", "the search failed").caused_by(cause)
        }
        error => error,
    }
}

/// A destination that cannot be created is one error, not one for each document.
fn check_destination(reply: &BulkResponse) -> Result<()> {
    let errors =
        reply.results.iter().map(|result| result.error().filter(|error| error.r#type == "index_not_found_exception"));
    match errors.collect::<Option<Vec<_>>>().as_deref() {
        Some([first, ..]) => Err(error_from_proto((*first).clone())),
        _ => Ok(()),
    }
}

struct Run {
    node: Node,
    rewrite: Rewrite,
    control: Control,
}

impl Run {
    async fn feed(self: Arc<Self>, mut source: Source, writes: &mut JoinSet<Result<()>>) -> Result<()> {
        let limits = &self.rewrite.limits;
        let in_flight = if self.rewrite.is_ordered || limits.max_docs.is_some() { 1 } else { BATCHES_IN_FLIGHT };
        let mut previous = (Instant::now(), 0);
        loop {
            while writes.len() >= in_flight {
                writes.join_next().await.transpose().map_err(Error::internal)?.transpose()?;
            }
            let batch = source.take(self.room()).await?;
            if !batch.is_empty() {
                self.keep_to_rate(previous).await;
            }
            if batch.is_empty() || self.must_stop() {
                return Ok(());
            }
            previous = (Instant::now(), batch.len());
            writes.spawn(CallContext::inherit(self.clone().write(batch)));
        }
    }

    fn room(&self) -> usize {
        let (limits, done) = (&self.rewrite.limits, self.control.progress());
        let left =
            limits.max_docs.unwrap_or(u64::MAX).saturating_sub(done.created + done.updated + done.deleted + done.noops);
        left.min(limits.batch_size as u64) as usize
    }

    fn must_stop(&self) -> bool {
        let progress = self.control.progress();
        let has_failed =
            progress.failed > 0 || (progress.version_conflicts > 0 && !self.rewrite.limits.proceed_on_conflict);
        self.control.is_cancelled() || (has_failed && !matches!(self.rewrite.target, Target::Replay))
    }

    /// Waits until the previous batch has had its share of time. A new rate or a cancellation cuts the wait short.
    async fn keep_to_rate(&self, (sent, documents): (Instant, usize)) {
        loop {
            let rate = self.control.progress().requests_per_second;
            if rate == UNLIMITED || self.must_stop() {
                return;
            }
            let (share, started) = (Duration::try_from_secs_f64(documents as f64 / rate), Instant::now());
            let changed = self
                .control
                .wait_until(|job| job.cancelled || job.progress.is_some_and(|now| now.requests_per_second != rate));
            let is_over = tokio::time::timeout(share.unwrap_or(Duration::MAX).saturating_sub(sent.elapsed()), changed)
                .await
                .is_err();
            self.control.count(|progress| progress.throttled_millis += started.elapsed().as_millis() as u64);
            if is_over {
                return;
            }
        }
    }

    async fn write(self: Arc<Self>, documents: Vec<ScannedDocument>) -> Result<()> {
        let run = self.clone();
        let (operations, documents) = self.node.cpu(move || (run.rewrite.operations(&documents), documents)).await;
        let operations = operations?;
        self.control.count(|progress| {
            progress.batches += 1;
            progress.noops += (documents.len() - operations.len()) as u64;
        });
        let as_system = matches!(self.rewrite.target, Target::Delete { is_failure_store: true });
        let reply = self.send(operations, as_system).await?;
        check_destination(&reply)?;
        self.control.update(|job| self.tally(job, &reply));
        match self.rewrite.target {
            Target::Replay => self.remove_replayed(documents, &reply).await,
            _ => Ok(()),
        }
    }

    async fn send(&self, operations: Vec<Operation>, as_system: bool) -> Result<BulkResponse> {
        if operations.is_empty() {
            return Ok(BulkResponse::default());
        }
        // The source still has whatever is rejected, so the failure store need not.
        let batch = BulkRequest {
            operations,
            pipeline: self.rewrite.pipeline.clone(),
            skip_failure_store: true,
            ..BulkRequest::default()
        };
        let written = write_batch(&self.node, batch, || self.control.count(|progress| progress.retries += 1));
        if as_system { CallContext::system().scope(written).await } else { written.await }
    }

    fn tally(&self, job: &mut Job, reply: &BulkResponse) {
        let progress = job.progress.get_or_insert_default();
        for result in &reply.results {
            let error = result.error();
            let is_conflict = error.is_some_and(|error| error.kind() == ErrorKind::Conflict);
            *match result.outcome() {
                Outcome::Created => &mut progress.created,
                Outcome::Updated => &mut progress.updated,
                Outcome::Deleted | Outcome::NotFound => &mut progress.deleted,
                Outcome::Noop => &mut progress.noops,
                Outcome::Failed | Outcome::Unspecified if is_conflict => &mut progress.version_conflicts,
                Outcome::Failed | Outcome::Unspecified => &mut progress.failed,
            } += 1;
            if error.is_some()
                && !(is_conflict && self.rewrite.limits.proceed_on_conflict)
                && job.failures.len() < LISTED_FAILURES
            {
                let index = reply.indices.get(result.index_position as usize).cloned().unwrap_or_default();
                job.failures.push(DocumentFailure { index, id: result.id.clone(), error: error.cloned() });
            }
        }
    }

    /// If this is cut short, the next replay finds those records already applied, and removes them then.
    async fn remove_replayed(&self, records: Vec<ScannedDocument>, reply: &BulkResponse) -> Result<()> {
        let succeeded =
            records.into_iter().zip(&reply.results).filter(|(_, result)| result.outcome() != Outcome::Failed);
        let delete = |record: ScannedDocument| Operation {
            action: Action::Delete.into(),
            index: record.index,
            id: Some(record.id),
            ..Operation::default()
        };
        let removed = self.send(succeeded.map(|(record, _)| delete(record)).collect(), true).await?;
        let refusal = removed.results.iter().find_map(|result| result.error().cloned());
        refusal.map_or(Ok(()), |error| Err(error_from_proto(error)))
    }
}
