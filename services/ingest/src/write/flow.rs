//! Flow control: how much is in flight, and what must wait for what.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::BulkRequest;
use sluicer_rpc::metrics::WRITE_BYTES;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Of sources. Their columns and messages take a few times as much.
const BUDGET_BYTES: usize = 128 << 20;
const OVERHEAD_OF_AN_OPERATION: usize = 128;
const PATIENCE: Duration = Duration::from_secs(30);

/// Bounds the bytes in flight. Requests get in in order of arrival, and one that is larger than it all runs alone.
pub struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        let room = Arc::new(Semaphore::new(BUDGET_BYTES));
        WRITE_BYTES.follow(&room, |room| [((BUDGET_BYTES - room.available_permits()) as f64, None)]);
        Self(room)
    }
}

impl Budget {
    /// Waits however long it takes.
    pub async fn admit(&self, request: &BulkRequest) -> Result<OwnedSemaphorePermit> {
        let sizes = request.operations.iter().map(|operation| operation.source.len() + OVERHEAD_OF_AN_OPERATION);
        self.0.clone().acquire_many_owned(sizes.sum::<usize>().min(BUDGET_BYTES) as u32).await.map_err(Error::internal)
    }

    pub async fn admit_soon(&self, request: &BulkRequest) -> Result<OwnedSemaphorePermit> {
        tokio::time::timeout(PATIENCE, self.admit(request)).await.map_err(|_| {
            let megabytes = BUDGET_BYTES >> 20;
            Error::overloaded(format!(
                "the limit of {megabytes} MB of writes in progress is reached; nothing was written"
            ))
        })?
    }
}

/// A batch's place in its stream. It ends when it is dropped.
#[derive(Default)]
pub struct Turn {
    previous: Option<CancellationToken>,
    _own: Option<DropGuard>,
}

/// Hands out the turns of one stream.
#[derive(Default)]
pub struct Turns(Option<CancellationToken>);

impl Turns {
    pub fn take(&mut self) -> Turn {
        let own = CancellationToken::new();
        Turn { previous: self.0.replace(own.clone()), _own: Some(own.drop_guard()) }
    }
}

impl Turn {
    /// Returns when the turn before has ended. Every holder calls it before it ends, so all earlier ones have too.
    pub async fn wait(&self) {
        if let Some(previous) = &self.previous {
            previous.cancelled().await;
        }
    }
}

/// Lines up the updates of each id, so that those which pass through one node do not conflict with each other.
/// Correctness does not rest on it: the write of an update is conditional anyway.
#[derive(Default)]
pub struct IdQueues {
    hasher: RandomState,
    last_in_line: Mutex<HashMap<u64, Arc<CancellationToken>>>,
}

pub struct Claim<'q> {
    queues: &'q IdQueues,
    keys: Vec<u64>,
    released: Arc<CancellationToken>,
}

impl IdQueues {
    /// Joins every line in one step, so two claims never wait for each other.
    pub async fn claim(&self, ids: impl Iterator<Item = impl Hash>) -> Claim<'_> {
        let claim =
            Claim { queues: self, keys: ids.map(|id| self.hasher.hash_one(id)).collect(), released: Arc::default() };
        let ahead: Vec<_> = {
            let mut lines = self.last_in_line.lock();
            claim.keys.iter().filter_map(|key| lines.insert(*key, claim.released.clone())).collect()
        };
        for other in ahead.iter().filter(|other| !Arc::ptr_eq(other, &claim.released)) {
            other.cancelled().await;
        }
        claim
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut lines = self.queues.last_in_line.lock();
        for key in &self.keys {
            if lines.get(key).is_some_and(|last| Arc::ptr_eq(last, &self.released)) {
                lines.remove(key);
            }
        }
        self.released.cancel();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use sluicer_proto::ingest::v1::Operation;

    use super::*;

    #[tokio::test]
    async fn a_request_waits_for_room_and_an_oversized_one_runs_alone() {
        let request = |megabytes| {
            let operation = Operation { source: vec![0; 1 << 20].into(), ..Operation::default() };
            BulkRequest { operations: vec![operation; megabytes], ..BulkRequest::default() }
        };
        let (budget, small, huge) = (Budget::default(), request(1), request(200));
        let first = budget.admit(&huge).await.unwrap();
        assert!(budget.admit(&small).now_or_never().is_none());
        drop(first);
        assert!(budget.admit(&small).now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_claim_waits_only_for_those_that_share_an_id() {
        let queues = IdQueues::default();
        let first = queues.claim(["a", "b", "a"].into_iter()).await;
        assert!(queues.claim(["c"].into_iter()).now_or_never().is_some());
        let mut second = Box::pin(queues.claim(["c", "b"].into_iter()));
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        drop(second.await);
        assert!(queues.last_in_line.lock().is_empty());
    }
}
