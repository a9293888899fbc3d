//! Writes the documents of groups to the destination, and deletes from it.
//!
//! One thread makes batches of documents while several earlier batches are being written.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::Stream;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use sluicer_aggregate::{GroupId, Grouping, Groups};
use sluicer_catalog::{now_millis, selector};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::common::v1::IndexSelector;
use sluicer_proto::ingest::v1::{Action, BulkRequest, BulkResponse, Operation, OperationOptions, Outcome, VersionType};
use sluicer_proto::internal::query::v1::scan_service_client::ScanServiceClient;
use sluicer_proto::internal::query::v1::{ScanRequest, ScannedDocument};
use sluicer_rpc::{CallContext, blocking, client, error_from_proto, from_status};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;

use super::destination::Target;
use super::document_id::IdMaker;
use super::record::Record;
use super::worker::{Worker, millis_since};
use crate::jobs::write_batch;

const BATCH_DOCUMENTS: usize = 8_192;
const BATCH_BYTES: usize = 4 << 20;
const BATCHES_IN_FLIGHT: usize = 3;

/// Turns groups into operations.
pub struct Rows {
    grouping: Arc<Grouping>,
    ids: IdMaker,
    version: i64,
    most: usize,
    /// The documents of the next batch, end to end.
    text: Vec<u8>,
    /// The id of each, and where it ends. An empty document is a deletion.
    ends: Vec<(String, usize)>,
    batches: mpsc::Sender<Vec<Operation>>,
    worker: Worker,
}

impl Rows {
    /// Writes the group's document, or deletes it if it has none.
    pub fn put(&mut self, groups: &Groups, group: GroupId) -> Result<()> {
        self.render(groups, group);
        self.push(groups.key(group))
    }

    /// The same, for a destination that has nothing to delete.
    pub fn put_unless_absent(&mut self, groups: &Groups, group: GroupId) -> Result<()> {
        if self.render(groups, group) { self.push(groups.key(group)) } else { Ok(()) }
    }

    fn render(&mut self, groups: &Groups, group: GroupId) -> bool {
        let start = self.text.len();
        groups.write_document(group, &mut self.text).unwrap_or_else(|error| {
            self.text.truncate(start);
            let key = Value::from(self.grouping.key_values(groups.key(group)).unwrap_or_default());
            self.worker.note_rejection(&format!("the group {key}"), &error);
            false
        })
    }

    fn push(&mut self, key: &[u8]) -> Result<()> {
        self.ends.push((self.ids.id(&self.grouping.key_values(key)?), self.text.len()));
        if self.ends.len() < self.most && self.text.len() < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let (text, mut start) = (Bytes::from(std::mem::take(&mut self.text)), 0);
        let operation = |(id, end)| versioned(id, text.slice(std::mem::replace(&mut start, end)..end), self.version);
        let batch: Vec<_> = self.ends.drain(..).map(operation).collect();
        if batch.is_empty() {
            Ok(())
        } else {
            self.batches.blocking_send(batch).map_err(|_| Error::unavailable("the write was given up"))
        }
    }
}

fn versioned(id: String, source: Bytes, version: i64) -> Operation {
    let options = OperationOptions {
        version: Some(version),
        version_type: VersionType::ExternalGte.into(),
        ..OperationOptions::default()
    };
    let action = if source.is_empty() { Action::Delete } else { Action::Index };
    Operation { action: action.into(), id: Some(id), source, options: Some(options.into()), ..Operation::default() }
}

/// Writes what `produce` puts, with this version, and returns how many documents were stored.
pub async fn write(
    worker: &Worker,
    record: &Record,
    (target, version): (&Target, i64),
    grouping: &Arc<Grouping>,
    produce: impl FnOnce(&mut Rows) -> Result<()> + Send + 'static,
) -> Result<u64> {
    let (rate, (batches, receiver)) = (record.definition.settings.docs_per_second, mpsc::channel(1));
    let (ids, most) = (
        IdMaker::new(grouping.key_names()),
        rate.map_or(BATCH_DOCUMENTS, |rate| (rate as usize).clamp(1, BATCH_DOCUMENTS)),
    );
    let (grouping, text, ends) = (grouping.clone(), Vec::new(), Vec::new());
    let mut rows = Rows { grouping, ids, version, most, text, ends, batches, worker: worker.clone() };
    let produced = blocking(move || produce(&mut rows).and_then(|()| rows.flush()));

    let pipeline = &record.definition.dest.pipeline;
    let store = |operations| {
        let batch = BulkRequest {
            index: target.name.clone(),
            pipeline: pipeline.clone(),
            operations,
            ..BulkRequest::default()
        };
        // The worker waits for these when it stops, so that none lands after its destination is deleted.
        worker.writes.spawn(CallContext::inherit(store(worker.clone(), batch, version)))
    };
    let outcomes = throttled(ReceiverStream::new(receiver), rate).map(store).buffer_unordered(BATCHES_IN_FLIGHT);
    let written = outcomes
        .map(|outcome| outcome.map_err(Error::internal).flatten())
        .try_fold(0, async |all, more| Ok(all + more));
    let started = std::time::Instant::now();
    let (written, produced) = tokio::join!(written, produced);
    worker.count(|stats| stats.index_time_in_ms += millis_since(started));
    written.and_then(|count| produced.map(|()| count))
}

/// Holds each batch back until it has had its share of time.
fn throttled(batches: impl Stream<Item = Vec<Operation>>, rate: Option<f64>) -> impl Stream<Item = Vec<Operation>> {
    let (started, mut sent) = (Instant::now(), 0);
    batches.then(move |batch| {
        sent += batch.len();
        let due = rate.map(|rate| started + Duration::from_secs_f64((sent as f64 / rate).min(f64::from(u32::MAX))));
        async move {
            if let Some(due) = due {
                tokio::time::sleep_until(due).await;
            }
            batch
        }
    })
}

/// A document that is dropped or rejected must not leave its group's older one behind.
async fn store(worker: Worker, batch: BulkRequest, version: i64) -> Result<u64> {
    let index = batch.index.clone();
    let (reply, mut stored, mut outdated) = (send(&worker, batch).await?, 0, Vec::new());
    for result in &reply.results {
        let error = result.error().cloned().map(error_from_proto);
        if let Some(error) = &error {
            if !concerns_one_document(error) {
                return Err(error.clone());
            }
            worker.note_rejection(&format!("the document [{}]", result.id), error);
        }
        match result.outcome() {
            Outcome::Created | Outcome::Updated => stored += 1,
            Outcome::Noop | Outcome::Failed if !result.id.is_empty() => {
                outdated.push(versioned(result.id.clone(), Bytes::new(), version))
            }
            _ => {}
        }
    }
    worker.count(|stats| {
        stats.index_total += 1;
        stats.documents_indexed += stored;
    });
    if !outdated.is_empty() {
        send(&worker, BulkRequest { index, operations: outdated, ..BulkRequest::default() }).await?;
    }
    Ok(stored)
}

/// A plain `exception` is a fault of Sluicer or of a connection, and says nothing about the document.
fn concerns_one_document(error: &Error) -> bool {
    matches!(error.kind(), Kind::Invalid | Kind::Conflict | Kind::TooLarge | Kind::Internal)
        && !matches!(error.error_type(), "index_closed_exception" | "exception")
}

async fn send(worker: &Worker, batch: BulkRequest) -> Result<BulkResponse> {
    let reply = write_batch(&worker.env.node, batch, || ()).await?;
    let deleted = reply.results.iter().filter(|result| result.outcome() == Outcome::Deleted).count();
    worker.count(|stats| stats.documents_deleted += deleted as u64);
    Ok(reply)
}

/// Deletes the matching documents, unless they change meanwhile.
pub async fn delete_matching(worker: &Worker, index: &str, query: Value) -> Result<()> {
    let indices = Some(IndexSelector { ignore_unavailable: true, ..selector([index]) });
    let request = ScanRequest { indices, query: query.to_string(), source: "false".into(), ..ScanRequest::default() };
    let messages = client!(worker.env.node, ScanServiceClient).scan(request).await.map_err(from_status)?.into_inner();
    let mut messages =
        messages.map_err(from_status).try_filter(|message| std::future::ready(!message.documents.is_empty())).boxed();
    let delete = |ScannedDocument { index, id, routing, seq_no, .. }| {
        let (routing, if_seq_no) = (routing.unwrap_or_default(), Some(seq_no));
        let options = OperationOptions { routing, if_seq_no, if_primary_term: Some(1), ..OperationOptions::default() };
        Operation {
            action: Action::Delete.into(),
            index,
            id: Some(id),
            options: Some(options.into()),
            ..Operation::default()
        }
    };
    while let Some(message) = messages.try_next().await? {
        let operations = message.documents.into_iter().map(delete).collect();
        let reply = send(worker, BulkRequest { operations, ..BulkRequest::default() }).await?;
        let mut errors = reply.results.iter().filter_map(|result| result.error().cloned()).map(error_from_proto);
        errors.find(|error| error.kind() != Kind::Conflict).map_or(Ok(()), Err)?;
    }
    Ok(())
}

pub async fn apply_retention(worker: &Worker, Record { definition, .. }: &Record) -> Result<()> {
    let Some(retention) = &definition.retention else { return Ok(()) };
    let (started, oldest) =
        (std::time::Instant::now(), now_millis() - retention.max_age.as_millis().min(1 << 45) as i64);
    let expired = json!({"range": {&retention.field: {"lt": oldest, "format": "epoch_millis"}}});
    delete_matching(worker, &definition.dest.index, expired).await?;
    worker.count(|stats| stats.delete_time_in_ms += millis_since(started));
    Ok(())
}
