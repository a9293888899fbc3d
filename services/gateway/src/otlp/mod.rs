//! OpenTelemetry's logs, over gRPC and HTTP. A request becomes one `Bulk` call.
//!
//! A sender drops what gets a partial success, and sends a whole request again after a retryable status. So a record
//! that failed for a passing reason fails the request. None is lost, and `resend` keeps the others from doubling.

mod document;
mod json;
mod resend;

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::logs::v1::logs_service_server::{
    LogsService, LogsServiceServer, SERVICE_NAME,
};
use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use prost::Message;
use serde_json::json;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{FailureStoreStatus, OperationResult};
use sluicer_rpc::metrics::{OTLP_RECORDS, label};
use sluicer_rpc::{
    Budget, CallContext, GZIP, GrpcService, MAX_MESSAGE_BYTES, Node, client, error_from_proto, from_status,
    message_parts, metered, status, weigh_parts,
};
use tonic::{Request, Response, Status};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use self::resend::{may_yet_be_stored, write_remaining};
use crate::rest::{Call, Reply, Router};

pub const SERVICE: &str = SERVICE_NAME;
const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

pub fn service(node: &Node) -> GrpcService {
    let server = LogsServiceServer::new(Logs(node.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    metered(GrpcService::new(server.accept_compressed(GZIP)), Budget::default())
}

pub fn add_routes(router: &mut Router) {
    router.add("POST", "/v1/logs /_otlp/v1/logs", &[], over_http);
}

struct Logs(Node);

#[tonic::async_trait]
impl LogsService for Logs {
    async fn export(
        &self,
        request: Request<ExportLogsServiceRequest>,
    ) -> Result<Response<ExportLogsServiceResponse>, Status> {
        let partial_success =
            store(&self.0, || Ok(request.into_inner())).await.map_err(|error| match error.kind() {
                // Senders do not retry a plain `RESOURCE_EXHAUSTED`.
                Kind::Overloaded => Status::unavailable(status(error).message()),
                _ => status(error),
            })?;
        Ok(Response::new(ExportLogsServiceResponse { partial_success }))
    }
}

async fn over_http(call: Call) -> Result<Reply> {
    let media_type = call.header("content-type").unwrap_or_default().split(';').next().unwrap_or_default();
    let (media_type, body) = (media_type.trim().to_ascii_lowercase(), call.body.clone());
    let (decode, is_json): (fn(Bytes) -> _, _) = match &*media_type {
        PROTOBUF => (from_protobuf, false),
        JSON => (json::decode, true),
        _ => {
            let error = Error::illegal_argument(format!("the Content-Type must be [{PROTOBUF}] or [{JSON}]"));
            return Ok(refusal(error, true).status(415));
        }
    };
    Ok(match store(&call.node, move || decode(body)).await {
        Err(error) => refusal(error, is_json),
        Ok(None) if is_json => Reply::json(&json!({})),
        Ok(Some(ExportLogsPartialSuccess { rejected_log_records: count, error_message })) if is_json => Reply::json(
            &json!({"partialSuccess": {"rejectedLogRecords": count.to_string(), "errorMessage": error_message}}),
        ),
        Ok(partial_success) => Reply::bytes(ExportLogsServiceResponse { partial_success }.encode_to_vec(), PROTOBUF),
    })
}

fn from_protobuf(body: Bytes) -> Result<ExportLogsServiceRequest> {
    weigh_parts(message_parts(&body))?;
    ExportLogsServiceRequest::decode(body).map_err(not_logs)
}

fn not_logs(cause: impl std::fmt::Display) -> Error {
    Error::invalid("parse_exception", format!("the body is not an OTLP ExportLogsServiceRequest: {cause}"))
}

/// A `google.rpc.Status`, in the encoding of the request.
fn refusal(error: Error, is_json: bool) -> Reply {
    let (http_status, status) = (error.kind().http_status(), status(error));
    let (code, message) = (i32::from(status.code()), status.message().to_owned());
    let reply = match is_json {
        true => Reply::json(&json!({"code": code, "message": message})),
        false => Reply::bytes(tonic_types::Status { code, message, details: Vec::new() }.encode_to_vec(), PROTOBUF),
    };
    reply.status(http_status)
}

async fn store(
    node: &Node,
    decode: impl FnOnce() -> Result<ExportLogsServiceRequest> + Send + 'static,
) -> Result<Option<ExportLogsPartialSuccess>> {
    let sender = xxh3_64(CallContext::current().principal.to_string().as_bytes());
    let convert = move || {
        let request = decode()?;
        document::to_batch(&request).map(|batch| (xxh3_128_with_seed(&request.encode_to_vec(), sender), batch))
    };
    let (digest, batch) = node.cpu(convert).await?;
    let records = batch.operations.len();
    if records == 0 {
        return Ok(None);
    }
    let write = |batch| async move {
        Ok(client!(node, DocumentServiceClient).bulk(batch).await.map_err(from_status)?.into_inner().results)
    };
    let outcome = write_remaining(digest, batch, write).await.and_then(rejections);
    let count = |count, outcome: &'static str| OTLP_RECORDS.add(count, &[label("outcome", outcome)]);
    match &outcome {
        Ok(partial) => {
            let rejected = partial.as_ref().map_or(0, |partial| partial.rejected_log_records as usize);
            count(records - rejected, "accepted");
            count(rejected, "rejected");
        }
        Err(_) => count(records, "refused"),
    }
    outcome
}

fn rejections(results: Vec<OperationResult>) -> Result<Option<ExportLogsPartialSuccess>> {
    if let Some(error) = results.iter().find(|result| may_yet_be_stored(result)).and_then(OperationResult::error) {
        return Err(error_from_proto(error.clone()));
    }
    let (records, mut rejected, mut kept, mut first) = (results.len(), 0, 0, None);
    for details in results.into_iter().filter_map(|result| result.details) {
        kept += usize::from(details.failure_store() == FailureStoreStatus::Used);
        let Some(error) = details.error.map(error_from_proto) else { continue };
        rejected += 1;
        first.get_or_insert(error);
    }
    match first {
        Some(error) if error.kind() == Kind::Forbidden && rejected == records && kept == 0 => Err(error),
        first => Ok(first.map(|error| ExportLogsPartialSuccess {
            rejected_log_records: rejected as i64,
            error_message: format!(
                "{kept} of {rejected} are kept in the failure store. The first: {:.1000}",
                error.to_string()
            ),
        })),
    }
}

#[cfg(test)]
mod tests {
    use sluicer_proto::ingest::v1::OperationDetails;
    use sluicer_rpc::error_to_proto;

    use super::*;

    fn answer(errors: &[Option<&Error>]) -> Result<Option<i64>> {
        let result = |error: &Option<&Error>| {
            let details = OperationDetails { error: error.map(error_to_proto), ..Default::default() };
            OperationResult { details: Some(Box::new(details)), ..Default::default() }
        };
        Ok(rejections(errors.iter().map(result).collect())?.map(|partial| partial.rejected_log_records))
    }

    #[test]
    fn a_record_that_may_yet_be_stored_fails_the_request() {
        let (bad, busy) = (Error::illegal_argument("bad"), Error::overloaded("busy"));
        let denied = Error::new(Kind::Forbidden, "security_exception", "denied");
        assert_eq!(answer(&[None, None]), Ok(None));
        assert_eq!(answer(&[None, Some(&bad), Some(&denied)]), Ok(Some(2)));
        assert_eq!(answer(&[None, Some(&bad), Some(&busy)]), Err(busy));
        assert_eq!(answer(&[Some(&denied), Some(&denied)]), Err(denied));
    }
}
