//! The public and the internal RPCs.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sluicer_error::{Error, Result};
use sluicer_lookup::MAX_MATCHES;
use sluicer_proto::enrich::v1::enrich_service_client::EnrichServiceClient;
use sluicer_proto::enrich::v1::enrich_service_server::EnrichService;
use sluicer_proto::enrich::v1::{self as pb, Phase, ShapeRelation};
use sluicer_proto::internal::enrich::v1 as internal;
use sluicer_proto::internal::enrich::v1::table_service_server::TableService;
use sluicer_rpc::{CallContext, IntoStatus, client, error_from_proto, from_status, status};
use tonic::{Request, Response, Status, Streaming};

use crate::Enrich;
use crate::execute::Order;
use crate::executions::Execution;
use crate::policy::Policy;

const MAX_KEYS: usize = 100_000;

#[derive(Clone)]
pub struct Service(pub Arc<Enrich>);

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    async fn execute(&self, request: pb::ExecutePolicyRequest) -> Result<pb::Execution> {
        Policy::find(&*self.0.catalog.current().await?, &request.name)?;
        let execution = self.0.start_execution(&request.name, Order::Stored)?;
        if request.background {
            return Ok(execution.describe());
        }
        match self.ended(&execution).await? {
            pb::Execution { error: Some(error), .. } => Err(error_from_proto(error)),
            ended if ended.phase() == Phase::Cancelled => Err(Error::invalid(
                "task_cancelled_exception",
                format!("the execution of [{}] was cancelled", request.name),
            )),
            // So that the statistics have the new table.
            ended => self.0.table(&request.name).await.map(|_| ended),
        }
    }

    async fn ended(&self, execution: &Execution) -> Result<pb::Execution> {
        let ended = self.0.node.shutdown().run_until_cancelled(execution.ended()).await;
        ended.ok_or_else(|| Error::unavailable("the enrich service stopped before the execution ended"))
    }

    async fn look_up(&self, request: pb::LookupRequest) -> Result<Vec<pb::Matches>> {
        let pb::LookupRequest { policy, keys, max_matches, shape_relation } = request;
        let catalog = self.0.catalog.current().await?;
        catalog.check_enrich_sources(&policy, &*catalog.caller_rights()?)?;
        let is_geo_match = catalog.enrich_table(&policy)?.is_geo_match;
        let refuse = |problem| Err(Error::illegal_argument(problem));
        if keys.len() > MAX_KEYS {
            return refuse(format!("a lookup takes at most {MAX_KEYS} keys, but has {}", keys.len()));
        }
        if max_matches as usize > MAX_MATCHES {
            return refuse(format!("[max_matches] must be at most {MAX_MATCHES}, but is {max_matches}"));
        }
        let relation = match ShapeRelation::try_from(shape_relation) {
            Err(_) => return refuse(format!("[shape_relation] has the unknown value {shape_relation}")),
            Ok(ShapeRelation::Unspecified) => String::new(),
            Ok(relation) if is_geo_match => relation.as_str_name().trim_start_matches("SHAPE_RELATION_").to_lowercase(),
            Ok(_) => return refuse(format!("[shape_relation] needs a geo_match policy, which [{policy}] is not")),
        };
        let question = |key| internal::Question { key: Some(key), max_matches, shape_relation: relation.clone() };
        let questions: Vec<_> = keys.into_iter().map(question).collect();
        let matches = self.0.read_table(&policy, move |table| table.find(&questions)).await?.matches;
        let hits = matches.iter().filter(|found| !found.rows.is_empty()).count() as u64;
        let misses = matches.iter().filter(|found| found.error.is_none()).count() as u64 - hits;
        self.0.stats.count(internal::PolicyCounts { policy, hits, misses });
        Ok(matches)
    }

    /// A stream may ask about any policy.
    async fn look_up_anywhere(&self, request: pb::LookupRequest) -> Result<Vec<pb::Matches>> {
        if self.0.node.owns(&request.policy) {
            return self.look_up(request).await;
        }
        Ok(client!(self.0.node, EnrichServiceClient).lookup(request).await.map_err(from_status)?.into_inner().matches)
    }

    async fn next_version(&self, request: internal::SyncRequest) -> Result<internal::SyncResponse> {
        loop {
            let table = self.0.table(&request.policy).await?;
            let mut versions = table.version.subscribe();
            let differs = async { versions.wait_for(|version| Some(*version) != request.known).await.is_ok() };
            if table.retired.run_until_cancelled(differs).await.is_some() {
                break;
            }
        }
        let held = request.known.filter(|_| request.held);
        self.0.read_table(&request.policy, move |table| table.blocks_since(held)).await
    }
}

#[tonic::async_trait]
impl EnrichService for Service {
    async fn put_policy(&self, request: Request<pb::PutPolicyRequest>) -> Answer<pb::PutPolicyResponse> {
        self.0.put_policy(request.into_inner()).await.map(|()| pb::PutPolicyResponse {}).into_status()
    }

    async fn get_policies(&self, request: Request<pb::GetPoliciesRequest>) -> Answer<pb::GetPoliciesResponse> {
        self.0
            .policies(&request.get_ref().names)
            .await
            .map(|policies| pb::GetPoliciesResponse { policies })
            .into_status()
    }

    async fn delete_policy(&self, request: Request<pb::DeletePolicyRequest>) -> Answer<pb::DeletePolicyResponse> {
        self.0.delete_policy(&request.get_ref().name).await.map(|()| pb::DeletePolicyResponse {}).into_status()
    }

    async fn execute_policy(&self, request: Request<pb::ExecutePolicyRequest>) -> Answer<pb::ExecutePolicyResponse> {
        let execution = self.execute(request.into_inner()).await;
        execution.map(|execution| pb::ExecutePolicyResponse { execution: Some(execution) }).into_status()
    }

    async fn get_execution(&self, request: Request<pb::GetExecutionRequest>) -> Answer<pb::GetExecutionResponse> {
        let execution = self.0.executions.get(&request.get_ref().id).map_err(status)?;
        let state = if request.get_ref().wait { self.ended(&execution).await } else { Ok(execution.describe()) };
        state.map(|state| pb::GetExecutionResponse { execution: Some(state) }).into_status()
    }

    async fn cancel_execution(
        &self,
        request: Request<pb::CancelExecutionRequest>,
    ) -> Answer<pb::CancelExecutionResponse> {
        let execution = self.0.executions.get(&request.get_ref().id).map_err(status)?;
        execution.cancelled.cancel();
        self.ended(&execution).await.map(|state| pb::CancelExecutionResponse { execution: Some(state) }).into_status()
    }

    async fn get_stats(&self, _: Request<pb::GetStatsRequest>) -> Answer<pb::GetStatsResponse> {
        self.0.describe_stats().await.into_status()
    }

    async fn lookup(&self, request: Request<pb::LookupRequest>) -> Answer<pb::LookupResponse> {
        self.look_up(request.into_inner()).await.map(|matches| pb::LookupResponse { matches }).into_status()
    }

    type StreamLookupStream = BoxStream<'static, Result<pb::StreamLookupResponse, Status>>;

    async fn stream_lookup(
        &self,
        request: Request<Streaming<pb::StreamLookupRequest>>,
    ) -> Answer<Self::StreamLookupStream> {
        let (service, context, stopping) = (self.clone(), CallContext::current(), self.0.node.shutdown().clone());
        let answers = request.into_inner().take_until(stopping.cancelled_owned()).and_then(move |request| {
            let service = service.clone();
            context.clone().scope(async move {
                let matches = service.look_up_anywhere(request.lookup.unwrap_or_default()).await.map_err(status)?;
                Ok(pb::StreamLookupResponse { matches })
            })
        });
        Ok(Response::new(answers.boxed()))
    }
}

#[tonic::async_trait]
impl TableService for Service {
    async fn sync(&self, request: Request<internal::SyncRequest>) -> Answer<internal::SyncResponse> {
        self.next_version(request.into_inner()).await.into_status()
    }

    async fn find(&self, request: Request<internal::FindRequest>) -> Answer<internal::FindResponse> {
        let internal::FindRequest { policy, questions } = request.into_inner();
        self.0.read_table(&policy, move |table| table.find(&questions)).await.into_status()
    }

    async fn report(&self, request: Request<internal::ReportRequest>) -> Answer<internal::ReportResponse> {
        self.0.stats.report(request.into_inner());
        Ok(Response::new(internal::ReportResponse {}))
    }
}
