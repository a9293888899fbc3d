//! Collects the one result of each operation.

use indexmap::IndexSet;
use sluicer_error::{Error, Kind};
use sluicer_proto::ingest::v1::{BulkResponse, OperationDetails, OperationResult, Outcome};
use sluicer_proto::internal::shard::v1 as shard;
use sluicer_rpc::error_to_proto;

use super::PRIMARY_TERM;
use super::batch::Op;
use super::failures::blames_the_document;

/// What Elasticsearch shows as the version of a document that was never stored.
const NO_VERSION: i64 = -3;

pub struct Results {
    results: Vec<OperationResult>,
    indices: IndexSet<String>,
    /// The operations that belong in the failure store.
    pub rejected: Vec<(u32, Error)>,
}

impl Results {
    pub fn new(operations: usize) -> Self {
        Self { results: vec![OperationResult::default(); operations], indices: IndexSet::new(), rejected: Vec::new() }
    }

    pub fn position_of(&mut self, index: &str) -> u32 {
        self.indices.get_index_of(index).unwrap_or_else(|| self.indices.insert_full(index.into()).0) as u32
    }

    pub fn outcome(&self, number: u32) -> Outcome {
        self.results[number as usize].outcome()
    }

    pub fn id(&self, number: u32) -> &str {
        &self.results[number as usize].id
    }

    /// The parts of a split document share a result: the first failure, or else the first success.
    pub fn set(&mut self, number: u32, result: OperationResult) {
        let slot = &mut self.results[number as usize];
        match (slot.outcome(), result.outcome()) {
            (Outcome::Failed, _) => {}
            (Outcome::Unspecified, _) | (_, Outcome::Failed) => *slot = result,
            _ => {}
        }
    }

    /// Sets a result that no shard gave.
    pub fn conclude(&mut self, op: Op<'_>, index: &str, result: OperationResult) {
        let (index_position, id) = (self.position_of(index), op.id().unwrap_or_default().into());
        self.set(op.number, OperationResult { index_position, id, ..result });
    }

    pub fn fail(&mut self, op: Op<'_>, error: &Error) {
        self.conclude(op, op.index(), failed(error));
    }

    /// Fails a document, and marks it for the failure store if it is to blame.
    pub fn reject(&mut self, op: Op<'_>, error: Error) {
        self.fail(op, &error);
        if blames_the_document(&error) {
            self.rejected.push((op.number, error));
        }
    }

    pub fn details(&mut self, number: u32) -> &mut OperationDetails {
        self.results[number as usize].details.get_or_insert_default()
    }

    pub fn into_response(self, ingest_took_millis: Option<u64>) -> BulkResponse {
        debug_assert!(self.results.iter().all(|result| result.outcome() != Outcome::Unspecified));
        let errors = self.results.iter().any(|result| result.outcome() == Outcome::Failed);
        BulkResponse { results: self.results, indices: self.indices.into_iter().collect(), errors, ingest_took_millis }
    }
}

pub fn failed(error: &Error) -> OperationResult {
    from_shard(shard::OperationResult { error: Some(error_to_proto(error)), ..Default::default() })
}

/// Nothing was stored, and no stored document stands for it.
pub fn dropped() -> OperationResult {
    OperationResult { outcome: Outcome::Noop.into(), version: NO_VERSION, ..OperationResult::default() }
}

pub fn from_shard(result: shard::OperationResult) -> OperationResult {
    let outcome = match result.outcome() {
        shard::Outcome::Created => Outcome::Created,
        shard::Outcome::Updated => Outcome::Updated,
        shard::Outcome::Deleted => Outcome::Deleted,
        shard::Outcome::NotFound => Outcome::NotFound,
        shard::Outcome::Unspecified => {
            let details = Some(Box::new(OperationDetails { error: result.error, ..OperationDetails::default() }));
            return OperationResult { outcome: Outcome::Failed.into(), details, ..OperationResult::default() };
        }
    };
    let (version, seq_no) = (result.version, result.seq_no);
    OperationResult { outcome: outcome.into(), version, seq_no, primary_term: PRIMARY_TERM, ..Default::default() }
}

pub fn is_conflict(result: &OperationResult) -> bool {
    result.error().is_some_and(|error| error.kind() == sluicer_proto::common::v1::ErrorKind::Conflict)
}

pub fn conflict(index: &str, id: &str, problem: impl std::fmt::Display) -> Error {
    let reason = format!("[{id}]: version conflict, {problem}");
    Error::new(Kind::Conflict, "version_conflict_engine_exception", reason).with("index", index)
}
