//! Sends single-document writes that arrive together as one batch, which costs far less than each alone.
//!
//! A write to an idle line goes at once. Those that arrive meanwhile go together when it is answered, or when it has
//! taken long. Only one caller's writes to one name share a line, so a batch has the rights that each would have had.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{BulkRequest, BulkResponse, Operation};
use sluicer_rpc::{CallContext, Node, Principal, client, from_status};
use tokio::sync::oneshot;

/// How long a batch may hold up the next.
const LONGEST_WAIT: Duration = Duration::from_millis(10);
/// A larger document gains little from company.
const LARGEST_SOURCE_BYTES: usize = 16 << 10;
const MOST_OPERATIONS: usize = 1000;

/// The caller, and the name that it writes to.
type Key = (Principal, String);
type Waiting = (Operation, oneshot::Sender<Result<BulkResponse>>);

/// A line exists while it has a batch on its way.
#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<HashMap<Key, Vec<Waiting>>>>);

/// The right to send on a line. When it is dropped, it passes to the writes that wait.
struct Turn {
    lines: Lines,
    node: Node,
    key: Key,
}

pub async fn send(node: &Node, batch: BulkRequest) -> Result<BulkResponse> {
    Ok(client!(node, DocumentServiceClient).bulk(batch).await.map_err(from_status)?.into_inner())
}

impl Lines {
    /// Sends a batch of one operation.
    pub async fn send(&self, node: &Node, mut batch: BulkRequest) -> Result<BulkResponse> {
        let CallContext { principal, deadline, trace, .. } = CallContext::current();
        let is_large = batch.operations.iter().any(|operation| operation.source.len() > LARGEST_SOURCE_BYTES);
        if is_large || !batch.request_id.is_empty() || deadline.is_some() || trace.is_sampled() {
            return send(node, batch).await;
        }
        let key = (principal, batch.index);
        match self.wait_if_busy(&key, &mut batch.operations) {
            Some(answer) => answer.await.map_err(|_| Error::internal("the operation has no result"))?,
            None => Turn { lines: self.clone(), node: node.clone(), key }.send(batch.operations).await,
        }
    }

    /// Takes the operation if the line is busy. If not, the line is now the caller's.
    fn wait_if_busy(
        &self,
        key: &Key,
        operation: &mut Vec<Operation>,
    ) -> Option<oneshot::Receiver<Result<BulkResponse>>> {
        let mut lines = self.0.lock();
        let Some(line) = lines.get_mut(key) else { return lines.insert(key.clone(), Vec::new()).and(None) };
        let (reply, answer) = oneshot::channel();
        line.extend(operation.pop().map(|operation| (operation, reply)));
        Some(answer)
    }
}

impl Turn {
    async fn send(self, operations: Vec<Operation>) -> Result<BulkResponse> {
        let (node, index) = (self.node.clone(), self.key.1.clone());
        let mut sending = pin!(send(&node, BulkRequest { index, operations, ..BulkRequest::default() }));
        if let Ok(response) = tokio::time::timeout(LONGEST_WAIT, &mut sending).await {
            return response;
        }
        drop(self);
        sending.await
    }

    async fn send_for(self, waiting: Vec<Waiting>) {
        let (operations, replies): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        match self.send(operations).await {
            Ok(response) => replies.into_iter().zip(answers(response)).for_each(|(to, own)| drop(to.send(Ok(own)))),
            Err(error) => replies.into_iter().for_each(|to| drop(to.send(Err(error.clone())))),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        let Some(line) = lines.get_mut(&self.key).filter(|line| !line.is_empty()) else {
            return drop(lines.remove(&self.key));
        };
        let waiting = line.drain(..line.len().min(MOST_OPERATIONS)).collect();
        drop(lines);
        let next = Self { lines: self.lines.clone(), node: self.node.clone(), key: self.key.clone() };
        let context = CallContext { principal: self.key.0.clone(), ..CallContext::default() };
        tokio::spawn(context.scope(next.send_for(waiting)));
    }
}

/// The response that each operation would have had alone.
fn answers(BulkResponse { results, indices, .. }: BulkResponse) -> impl Iterator<Item = BulkResponse> {
    results.into_iter().map(move |result| BulkResponse {
        errors: result.error().is_some(),
        results: vec![result],
        indices: indices.clone(),
        ingest_took_millis: None,
    })
}
