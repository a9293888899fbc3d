//! The job RPCs.

use sluicer_catalog::{Catalog, Snapshot};
use sluicer_document::wildcard_match;
use sluicer_error::Result;
use sluicer_proto::transform::v1 as pb;
use sluicer_proto::transform::v1::job_service_server::JobService;
use sluicer_rpc::{IntoStatus, Node, error_from_proto, status};
use tonic::{Request, Response, Status};

use super::Runner;
use crate::rewrite::{self, Rewrite};

pub struct Service {
    pub node: Node,
    pub catalog: Catalog,
    pub runner: Runner,
}

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    async fn run(&self, plan: impl FnOnce(&Snapshot) -> Result<Rewrite>) -> Result<Option<pb::Job>> {
        let rewrite = plan(&*self.catalog.current().await?)?;
        let (action, description, background) = (rewrite.action(), rewrite.description(), rewrite.limits.background);
        let control =
            self.runner.start(action, description, |control| rewrite::run(self.node.clone(), rewrite, control))?;
        control.wait_until(|job| job.done || background).await;
        match control.job() {
            pb::Job { error: Some(error), .. } if !background => Err(error_from_proto(error)),
            job => Ok(Some(job)),
        }
    }

    async fn change(&self, id: &str, change: impl FnOnce(&mut pb::Job)) -> Result<Option<pb::Job>> {
        let control = self.runner.control(id, self.catalog.overseer().await?)?;
        control.update(change);
        Ok(Some(control.job()))
    }
}

#[tonic::async_trait]
impl JobService for Service {
    async fn reindex(&self, request: Request<pb::ReindexRequest>) -> Answer<pb::ReindexResponse> {
        let job = self.run(|catalog| rewrite::reindex(request.into_inner(), catalog)).await;
        job.map(|job| pb::ReindexResponse { job }).into_status()
    }

    async fn update_by_query(&self, request: Request<pb::UpdateByQueryRequest>) -> Answer<pb::UpdateByQueryResponse> {
        let job = self.run(|catalog| rewrite::update_by_query(request.into_inner(), catalog)).await;
        job.map(|job| pb::UpdateByQueryResponse { job }).into_status()
    }

    async fn delete_by_query(&self, request: Request<pb::DeleteByQueryRequest>) -> Answer<pb::DeleteByQueryResponse> {
        let job = self.run(|catalog| rewrite::delete_by_query(request.into_inner(), catalog)).await;
        job.map(|job| pb::DeleteByQueryResponse { job }).into_status()
    }

    async fn replay(&self, request: Request<pb::ReplayRequest>) -> Answer<pb::ReplayResponse> {
        let job = self.run(|catalog| rewrite::replay(request.into_inner(), catalog)).await;
        job.map(|job| pb::ReplayResponse { job }).into_status()
    }

    async fn get_job(&self, request: Request<pb::GetJobRequest>) -> Answer<pb::GetJobResponse> {
        let pb::GetJobRequest { id, wait } = request.into_inner();
        let may_see = self.catalog.overseer().await.map_err(status)?;
        self.runner.get(&id, wait, may_see).await.map(|job| pb::GetJobResponse { job: Some(job) }).into_status()
    }

    async fn list_jobs(&self, request: Request<pb::ListJobsRequest>) -> Answer<pb::ListJobsResponse> {
        let may_see = self.catalog.overseer().await.map_err(status)?;
        let (actions, mut jobs) = (request.into_inner().actions, self.runner.running(may_see));
        jobs.retain(|job| actions.is_empty() || actions.iter().any(|pattern| wildcard_match(pattern, &job.action)));
        Ok(Response::new(pb::ListJobsResponse { jobs }))
    }

    async fn cancel_job(&self, request: Request<pb::CancelJobRequest>) -> Answer<pb::CancelJobResponse> {
        let job = self.change(&request.get_ref().id, |job| job.cancelled = true).await;
        job.map(|job| pb::CancelJobResponse { job }).into_status()
    }

    async fn throttle_job(&self, request: Request<pb::ThrottleJobRequest>) -> Answer<pb::ThrottleJobResponse> {
        let pb::ThrottleJobRequest { id, requests_per_second } = request.into_inner();
        let rate = rewrite::check_rate(requests_per_second).map_err(status)?;
        let job = self.change(&id, |job| job.progress.get_or_insert_default().requests_per_second = rate).await;
        job.map(|job| pb::ThrottleJobResponse { job }).into_status()
    }
}
