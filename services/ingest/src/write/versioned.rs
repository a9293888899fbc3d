//! `VersionedWriteService`: a bulk request whose documents travel end to end, and whose successes are only counted.

use std::sync::Arc;

use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::{Action, BulkRequest, Operation, Outcome, VersionType};
use sluicer_proto::internal::ingest::v1::versioned_write_service_server::VersionedWriteService;
use sluicer_proto::internal::ingest::v1::{WriteVersionedRequest, WriteVersionedResponse};
use sluicer_rpc::{CallContext, status};
use tonic::{Request, Response, Status};

use super::Writer;
use super::batch::Batch;
use super::bulk::respond;
use super::flow::Turn;

pub struct Versioned(pub Arc<Writer>);

#[tonic::async_trait]
impl VersionedWriteService for Versioned {
    async fn write_versioned(
        &self,
        request: Request<WriteVersionedRequest>,
    ) -> Result<Response<WriteVersionedResponse>, Status> {
        let batch = unpack(request.into_inner()).map_err(status)?;
        let _room = self.0.budget.admit_soon(&batch.request).await.map_err(status)?;
        let mut response = WriteVersionedResponse::default();
        for result in respond(&self.0, &Arc::new(batch), &Turn::default()).await.map_err(status)?.results {
            match result.outcome() {
                Outcome::Created | Outcome::Updated => response.stored += 1,
                Outcome::Deleted => response.deleted += 1,
                Outcome::NotFound => {}
                _ => response.unwritten.push(result),
            }
        }
        Ok(Response::new(response))
    }
}

fn unpack(request: WriteVersionedRequest) -> Result<Batch> {
    let WriteVersionedRequest { index, pipeline, version, text, lengths, request_id } = request;
    let (mut operations, mut rest) = (Vec::with_capacity(lengths.len() / 2), &*text);
    let mut take =
        |length: u32| rest.split_off(..length as usize).ok_or_else(|| Error::internal("a document is cut short"));
    for &[id, source] in lengths.as_chunks().0 {
        let (id, source) = (str::from_utf8(take(id)?).map_err(Error::internal)?, take(source)?);
        operations.push(Operation {
            action: if source.is_empty() { Action::Delete } else { Action::Index }.into(),
            id: Some(id.into()),
            source: text.slice_ref(source),
            ..Operation::default()
        });
    }
    let request = BulkRequest { index, pipeline, operations, request_id, ..BulkRequest::default() };
    let mut batch = Batch::new(request, CallContext::current().principal)?;
    (batch.options.version, batch.options.version_type) = (Some(version), VersionType::ExternalGte.into());
    Ok(batch)
}
