//! Writes a batch through ingest, outlasting a busy or absent node.

use std::collections::HashSet;
use std::time::Duration;

use sluicer_catalog::new_uuid;
use sluicer_error::{Kind, Result};
use sluicer_proto::OPERATION_LEFT_OUT;
use sluicer_proto::common::v1::ErrorKind;
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{BulkRequest, BulkResponse, Operation, OperationResult, Outcome};
use sluicer_proto::internal::ingest::v1::versioned_write_service_client::VersionedWriteServiceClient;
use sluicer_proto::internal::ingest::v1::{WriteVersionedRequest, WriteVersionedResponse};
use sluicer_rpc::{Node, client, from_status};
use tonic::{Response, Status};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// With the pause doubling, this is about a minute in all.
const MAX_RETRIES: u32 = 10;

/// Writes each operation once, however many attempts that takes. `on_retry` is told of each retry.
pub async fn write_batch(node: &Node, mut batch: BulkRequest, mut on_retry: impl FnMut()) -> Result<BulkResponse> {
    let operations = std::mem::take(&mut batch.operations);
    let mut reply = send(node, &batch, &operations, &mut on_retry).await?;
    for _ in 0..MAX_RETRIES {
        let left_out = still_to_write(&operations, &mut reply);
        if left_out.is_empty() {
            break;
        }
        let again: Vec<_> = left_out.iter().map(|&at| operations[at].clone()).collect();
        let mut rest = send(node, &batch, &again, &mut on_retry).await?;
        for (at, result) in left_out.into_iter().zip(rest.results) {
            let index_position = result.index_position + reply.indices.len() as u32;
            reply.results[at] = OperationResult { index_position, ..result };
        }
        reply.indices.append(&mut rest.indices);
    }
    reply.errors = reply.errors && reply.results.iter().any(|result| result.outcome() == Outcome::Failed);
    Ok(reply)
}

/// The places of the operations that were left out. One whose document a later operation wrote becomes a no-op.
fn still_to_write(operations: &[Operation], reply: &mut BulkResponse) -> Vec<usize> {
    if !reply.errors {
        return Vec::new();
    }
    let (mut written_later, mut places) = (HashSet::new(), Vec::new());
    for (at, (operation, result)) in operations.iter().zip(&mut reply.results).enumerate().rev() {
        let document = operation.id.as_ref().map(|id| (&operation.index, id));
        match result.error() {
            None => written_later.extend(document.filter(|_| result.outcome() != Outcome::Noop)),
            Some(error) if error.r#type != OPERATION_LEFT_OUT => {}
            Some(_) if document.is_some_and(|document| written_later.contains(&document)) => {
                (result.outcome, result.details) = (Outcome::Noop.into(), None);
            }
            Some(_) => places.push(at),
        }
    }
    places.reverse();
    places
}

/// Every attempt carries one request id, so none can write a document twice.
async fn send(
    node: &Node,
    options: &BulkRequest,
    operations: &[Operation],
    on_retry: impl FnMut(),
) -> Result<BulkResponse> {
    let request_id = new_uuid();
    let attempt = || {
        let batch = BulkRequest { request_id: request_id.clone(), operations: operations.into(), ..options.clone() };
        async move { client!(node, DocumentServiceClient).bulk(batch).await }
    };
    persist(attempt, |reply| &reply.results, on_retry).await
}

/// As [`send`], for documents that have one version.
pub async fn write_versioned(node: &Node, batch: WriteVersionedRequest) -> Result<WriteVersionedResponse> {
    let batch = WriteVersionedRequest { request_id: new_uuid(), ..batch };
    let attempt = || async { client!(node, VersionedWriteServiceClient).write_versioned(batch.clone()).await };
    persist(attempt, |reply| &reply.unwritten, || ()).await
}

/// Makes attempts for as long as a node is busy or absent, for the whole call or for one of its `results`.
async fn persist<R, F: Future<Output = Result<Response<R>, Status>>>(
    attempt: impl Fn() -> F,
    results: fn(&R) -> &[OperationResult],
    mut on_retry: impl FnMut(),
) -> Result<R> {
    let mut retries = 0;
    loop {
        let outcome = attempt().await.map(Response::into_inner).map_err(from_status);
        let may_pass = match &outcome {
            Err(error) => matches!(error.kind(), Kind::Overloaded | Kind::Unavailable),
            Ok(reply) => results(reply).iter().filter_map(OperationResult::error).any(|error| {
                error.r#type != OPERATION_LEFT_OUT
                    && matches!(error.kind(), ErrorKind::Overloaded | ErrorKind::Unavailable)
            }),
        };
        if retries == MAX_RETRIES || !may_pass {
            return outcome;
        }
        on_retry();
        tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(retries)).await;
        retries += 1;
    }
}

#[cfg(test)]
mod tests {
    use sluicer_proto::ingest::v1::OperationDetails;

    use super::*;

    #[test]
    fn a_left_out_operation_is_sent_again_unless_a_later_one_wrote_its_document() {
        let case = [
            ("a", OPERATION_LEFT_OUT),
            ("b", ""),
            ("b", OPERATION_LEFT_OUT),
            ("a", ""),
            ("c", OPERATION_LEFT_OUT),
            ("c", "mapper_exception"),
        ];
        let operations = case.map(|(id, _)| Operation { id: Some(id.into()), ..Operation::default() });
        let results = case.map(|(_, error_type)| {
            let error = sluicer_proto::common::v1::Error { r#type: error_type.into(), ..Default::default() };
            let details = OperationDetails { error: Some(error), ..OperationDetails::default() };
            let outcome = if error_type.is_empty() { Outcome::Created } else { Outcome::Failed };
            let details = (outcome == Outcome::Failed).then(|| details.into());
            OperationResult { outcome: outcome.into(), details, ..OperationResult::default() }
        });
        let mut reply = BulkResponse { results: results.into(), errors: true, ..BulkResponse::default() };
        assert_eq!(still_to_write(&operations, &mut reply), [2, 4]);
        assert_eq!(reply.results[0].outcome(), Outcome::Noop);
    }
}
