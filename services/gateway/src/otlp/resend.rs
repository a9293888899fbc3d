//! Keeps a sender's retry from storing again the records that its first try stored.
//!
//! OTLP has no request id, and two requests with the same content may both be meant. So only a request that this process
//! has told to try again is remembered, and only until the next one with that content. Whichever of the two that is, each
//! request that succeeds has then added its records once.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use prost::Message;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use sluicer_error::Result;
use sluicer_proto::common::v1::ErrorKind;
use sluicer_proto::ingest::v1::{BulkRequest, OperationResult};

/// Longer than senders keep trying by default.
const WINDOW: Duration = Duration::from_mins(15);
const BYTES: u64 = 32 << 20;
const LIKELY_REQUESTS: usize = 32;

/// By a digest of the request and its sender.
static UNFINISHED: LazyLock<Cache<u128, Arc<Unfinished>, Size>> =
    LazyLock::new(|| Cache::with_weighter(LIKELY_REQUESTS, BYTES, Size));

struct Unfinished {
    at: Instant,
    results: Vec<OperationResult>,
}

#[derive(Clone)]
struct Size;

impl Weighter<u128, Arc<Unfinished>> for Size {
    fn weight(&self, _: &u128, unfinished: &Arc<Unfinished>) -> u64 {
        unfinished.results.iter().map(|result| (size_of_val(result) + result.encoded_len()) as u64).sum()
    }
}

/// Whether the record failed for a reason that passes.
pub fn may_yet_be_stored(result: &OperationResult) -> bool {
    let passes = |kind| matches!(kind, ErrorKind::Overloaded | ErrorKind::Unavailable | ErrorKind::Timeout);
    result.error().is_some_and(|error| passes(error.kind()))
}

/// The result of each record. `write` gets those that no earlier try has settled.
pub async fn write_remaining<F: Future<Output = Result<Vec<OperationResult>>>>(
    digest: u128,
    mut batch: BulkRequest,
    write: impl FnOnce(BulkRequest) -> F,
) -> Result<Vec<OperationResult>> {
    let results = match UNFINISHED.remove(&digest).filter(|(_, earlier)| earlier.at.elapsed() < WINDOW) {
        None => write(batch).await?,
        Some((_, earlier)) => {
            let mut results = earlier.results.clone();
            let mut is_due = results.iter().map(may_yet_be_stored);
            batch.operations.retain(|_| is_due.next() == Some(true));
            let later = write(batch).await.inspect_err(|_| UNFINISHED.insert(digest, earlier))?;
            results.iter_mut().filter(|result| may_yet_be_stored(result)).zip(later).for_each(|(old, new)| *old = new);
            results
        }
    };
    if results.iter().any(may_yet_be_stored) {
        UNFINISHED.insert(digest, Arc::new(Unfinished { at: Instant::now(), results: results.clone() }));
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use sluicer_error::Error;
    use sluicer_proto::ingest::v1::{Operation, OperationDetails};
    use sluicer_rpc::error_to_proto;

    use super::*;

    /// Sends records for the indices `a`, `b` and `c`. Gives those that were written, and whether any is left.
    async fn send(busy: &str) -> (String, bool) {
        let operations = ["a", "b", "c"].map(|index| Operation { index: index.into(), ..Operation::default() });
        let mut written = String::new();
        let write = |batch: BulkRequest| {
            let result = |operation: &Operation| {
                let error = busy.contains(&operation.index).then(|| error_to_proto(&Error::overloaded("busy")));
                written += if error.is_none() { &operation.index } else { "" };
                let details = Some(Box::new(OperationDetails { error, ..OperationDetails::default() }));
                OperationResult { details, ..OperationResult::default() }
            };
            std::future::ready(match busy {
                "down" => Err(Error::unavailable("down")),
                _ => Ok(batch.operations.iter().map(result).collect()),
            })
        };
        let results =
            write_remaining(1, BulkRequest { operations: operations.into(), ..Default::default() }, write).await;
        (written, !results.is_ok_and(|results| results.len() == 3 && !results.iter().any(may_yet_be_stored)))
    }

    #[tokio::test]
    async fn a_retry_stores_what_is_left_and_a_second_request_all() {
        assert_eq!(send("ac").await, ("b".into(), true));
        assert_eq!(send("down").await, (String::new(), true));
        assert_eq!(send("a").await, ("c".into(), true));
        assert_eq!(send("").await, ("a".into(), false));
        assert_eq!(send("").await, ("abc".into(), false));
    }
}
