//! Writes the documents of groups to the destination, and deletes from it.
//!
//! One thread makes batches of documents while several earlier batches are being written.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::Stream;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use sluicer_aggregate::{GroupId, Grouping, Groups};
use sluicer_catalog::{now_millis, selector};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::common::v1::IndexSelector;
use sluicer_proto::ingest::v1::{Action, BulkRequest, Operation, OperationOptions, Outcome};
use sluicer_proto::internal::ingest::v1::WriteVersionedRequest;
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
use crate::jobs::{write_batch, write_versioned};

const BATCH_DOCUMENTS: usize = 8_192;
const BATCH_BYTES: usize = 4 << 20;
/// Enough to keep the cores busy while a shard commits several of them together.
const BATCHES_IN_FLIGHT: usize = 6;

/// Documents, as [`WriteVersionedRequest`] holds them.
#[derive(Default)]
struct Batch {
    text: Vec<u8>,
    lengths: Vec<u32>,
}

impl Batch {
    fn documents(&self) -> usize {
        self.lengths.len() / 2
    }

    /// `write` appends the source, or nothing for a deletion, and tells whether the operation is wanted at all.
    fn push(&mut self, id: &str, write: impl FnOnce(&mut Vec<u8>) -> bool) {
        let start = self.text.len();
        self.text.extend_from_slice(id.as_bytes());
        match write(&mut self.text) {
            true => self.lengths.extend([id.len(), self.text.len() - start - id.len()].map(|length| length as u32)),
            false => self.text.truncate(start),
        }
    }

    fn into_request(self, to: &WriteVersionedRequest) -> WriteVersionedRequest {
        WriteVersionedRequest { text: self.text.into(), lengths: self.lengths, ..to.clone() }
    }
}

/// Turns groups into batches.
pub struct Rows {
    grouping: Arc<Grouping>,
    ids: IdMaker,
    most: usize,
    next: Batch,
    batches: mpsc::Sender<Batch>,
    worker: Worker,
}

impl Rows {
    /// Lets `put` write documents, off the async threads.
    pub async fn fill(mut self, put: impl FnOnce(&mut Self) -> Result<()> + Send + 'static) -> Result<Self> {
        let started = std::time::Instant::now();
        let rows = blocking(move || put(&mut self).map(|()| self)).await?;
        rows.worker.count(|stats| stats.index_time_in_ms += millis_since(started));
        Ok(rows)
    }

    /// Writes the group's document, or deletes it if it has none.
    pub fn put(&mut self, groups: &Groups, group: GroupId) -> Result<()> {
        self.push(groups, group, true)
    }

    /// The same, for a destination that has nothing to delete.
    pub fn put_unless_absent(&mut self, groups: &Groups, group: GroupId) -> Result<()> {
        self.push(groups, group, false)
    }

    fn push(&mut self, groups: &Groups, group: GroupId, deletes: bool) -> Result<()> {
        let key = self.grouping.key_values(groups.key(group))?;
        self.next.push(self.ids.id(&key), |text| {
            let start = text.len();
            let has_document = groups.write_document(group, text).unwrap_or_else(|error| {
                text.truncate(start);
                self.worker.note_rejection(&format!("the group {}", Value::from(key)), &error);
                false
            });
            has_document || deletes
        });
        if self.next.documents() < self.most && self.next.text.len() < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let Batch { text, lengths } = &self.next;
        if lengths.is_empty() {
            return Ok(());
        }
        // The next will be of much the same size.
        let empty = Batch { text: Vec::with_capacity(text.len() * 9 / 8), lengths: Vec::with_capacity(lengths.len()) };
        let full = std::mem::replace(&mut self.next, empty);
        self.batches.blocking_send(full).map_err(|_| Error::unavailable("the write was given up"))
    }
}

/// Writes what `produce` [fills](Rows::fill) the rows with, with this version. Returns how many documents were stored.
pub async fn write<F: Future<Output = Result<Rows>>>(
    worker: &Worker,
    record: &Record,
    (target, version): (&Target, i64),
    grouping: &Arc<Grouping>,
    produce: impl FnOnce(Rows) -> F,
) -> Result<u64> {
    let (rate, (batches, receiver)) = (record.definition.settings.docs_per_second, mpsc::channel(1));
    let (ids, most) = (
        IdMaker::new(grouping.key_names()),
        rate.map_or(BATCH_DOCUMENTS, |rate| (rate as usize).clamp(1, BATCH_DOCUMENTS)),
    );
    let rows = Rows { grouping: grouping.clone(), ids, most, next: Batch::default(), batches, worker: worker.clone() };
    let produced = async { produce(rows).await?.fill(Rows::flush).await.map(|_| std::time::Instant::now()) };

    let (index, pipeline) = (target.name.clone(), record.definition.dest.pipeline.clone());
    let to = WriteVersionedRequest { index, pipeline, version, ..WriteVersionedRequest::default() };
    // The worker waits for these when it stops, so that none lands after its destination is deleted.
    let store = |batch| worker.writes.spawn(CallContext::inherit(store(worker.clone(), batch, to.clone())));
    let outcomes = throttled(ReceiverStream::new(receiver), rate).map(store).buffer_unordered(BATCHES_IN_FLIGHT);
    let written = outcomes
        .map(|outcome| outcome.map_err(Error::internal).flatten())
        .try_fold(0, async |all, more| Ok(all + more));
    let (written, produced) = tokio::join!(written, produced);
    let (count, last_made) = (written?, produced?);
    worker.count(|stats| stats.index_time_in_ms += millis_since(last_made));
    Ok(count)
}

/// Holds each batch back until it has had its share of time since the one before. A pause saves none up.
fn throttled(batches: impl Stream<Item = Batch>, rate: Option<f64>) -> impl Stream<Item = Batch> {
    let mut last_sent = None;
    batches.then(move |batch| {
        let due = rate.map(|rate| {
            let (now, share) = (Instant::now(), (batch.documents() as f64 / rate).min(f64::from(u32::MAX)));
            *last_sent.insert(now.max(last_sent.unwrap_or(now) + Duration::from_secs_f64(share)))
        });
        async move {
            if let Some(due) = due {
                tokio::time::sleep_until(due).await;
            }
            batch
        }
    })
}

/// A document that is dropped or rejected must not leave its group's older one behind.
async fn store(worker: Worker, batch: Batch, to: WriteVersionedRequest) -> Result<u64> {
    let (reply, mut outdated) = (write_versioned(&worker.env.node, batch.into_request(&to)).await?, Batch::default());
    for result in &reply.unwritten {
        if let Some(error) = result.error().cloned().map(error_from_proto) {
            if !concerns_one_document(&error) {
                return Err(error);
            }
            worker.note_rejection(&format!("the document [{}]", result.id), &error);
        }
        outdated.push(&result.id, |_| !result.id.is_empty());
    }
    let mut deleted = reply.deleted;
    if outdated.documents() > 0 {
        deleted += write_versioned(&worker.env.node, outdated.into_request(&to)).await?.deleted;
    }
    worker.count(|stats| {
        stats.index_total += 1;
        stats.documents_indexed += reply.stored;
        stats.documents_deleted += deleted;
    });
    Ok(reply.stored)
}

/// A plain `exception` is a fault of Sluicer or of a connection, and says nothing about the document.
fn concerns_one_document(error: &Error) -> bool {
    matches!(error.kind(), Kind::Invalid | Kind::Conflict | Kind::TooLarge | Kind::Internal)
        && !matches!(error.error_type(), "index_closed_exception" | "exception")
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
        let reply = write_batch(&worker.env.node, BulkRequest { operations, ..BulkRequest::default() }, || ()).await?;
        let deleted = reply.results.iter().filter(|result| result.outcome() == Outcome::Deleted).count();
        worker.count(|stats| stats.documents_deleted += deleted as u64);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_pause_is_not_followed_by_a_burst() {
        let batches = futures::stream::iter([0, 200, 0, 0]).then(async |pause| {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            Batch { text: Vec::new(), lengths: vec![0; 2 * 20] }
        });
        let started = Instant::now();
        assert_eq!(throttled(batches, Some(1000.0)).count().await, 4);
        assert!(started.elapsed() >= Duration::from_millis(20 + 200 + 20 + 20));
    }
}
