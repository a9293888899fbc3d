//! The workflow RPCs.

use std::sync::Arc;

use chrono_tz::Tz;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sluicer_error::{Error, Result};
use sluicer_proto::internal::query::v1::Tasks;
use sluicer_proto::transform::v1 as pb;
use sluicer_proto::transform::v1::start_run_request::Project as Named;
use sluicer_proto::transform::v1::workflow_service_client::WorkflowServiceClient;
use sluicer_proto::transform::v1::workflow_service_server::WorkflowService;
use sluicer_rpc::{Creator, IntoStatus, client, from_status, status};
use sluicer_workflow::Place;
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status, Streaming};

use super::projects::Deployment;
use super::runs::Order;
use super::schedule::Timetable;
use super::{Workflows, date_or_today, uploads};

/// Marks a call that has been passed on once, so that two nodes that disagree on the owner do not pass it for ever.
const FORWARDED: &str = "sluicer-forwarded";

pub struct Service(pub Arc<Workflows>);

type Answer<T> = Result<Response<T>, Status>;
type Messages<T> = BoxStream<'static, Result<T, Status>>;

impl Service {
    fn uploads(&self) -> Result<Place, Status> {
        self.0.shelves.uploads_of(Creator::current().into()).map_err(status)
    }

    async fn check(&self, request: pb::CheckProjectRequest) -> Result<pb::CheckProjectResponse> {
        let spec = request.spec.unwrap_or_default();
        let project = self.0.parse(&spec).await?;
        let tasks = self.0.check(&project, spec, date_or_today(&request.date, Tz::UTC)?).await?;
        Ok(pb::CheckProjectResponse { project: project.name, tasks, flows: project.flows.into_keys().collect() })
    }

    async fn start(&self, request: pb::StartRunRequest, may_forward: bool) -> Result<pb::StartRunResponse> {
        let (spec, schedule) = match &request.project {
            Some(Named::Spec(spec)) => (spec.clone(), pb::Schedule::default()),
            Some(Named::Deployed(name)) => {
                let deployment = Deployment::get(&*self.0.catalog.current().await?, name)?;
                (deployment.spec(), deployment.schedule())
            }
            None => return Err(Error::validation("one of [spec] or [deployed] is required")),
        };
        let project = self.0.parse(&spec).await?;
        if may_forward && !self.0.node.owns(&project.name) {
            let mut request = Request::new(request);
            request.metadata_mut().insert(FORWARDED, MetadataValue::from_static("true"));
            let started = client!(self.0.node.owner_of(&project.name), WorkflowServiceClient).start_run(request).await;
            return started.map(Response::into_inner).map_err(from_status);
        }
        if !spec.location.is_empty() && !request.uploads.is_empty() {
            return Err(Error::validation("a run reads either a [location] or [uploads]"));
        }
        let date = date_or_today(&request.date, Timetable::new(&schedule)?.zone)?;
        project.check_date(date)?;
        // What is wrong with the data files is for the run to find, and to retry.
        let planned = self.0.check(&project, pb::ProjectSpec { location: String::new(), ..spec.clone() }, date).await?;
        let waiting =
            |task| pb::TaskRun { task: Some(task), state: pb::RunState::Waiting.into(), ..Default::default() };
        let pb::StartRunRequest { uploads, no_cache, .. } = request;
        let tasks = Tasks { spec: Some(spec), date: date.to_string(), uploads, no_cache, run_id: String::new() };
        let order = Order {
            project,
            tasks,
            planned: planned.into_iter().map(waiting).collect(),
            schedule,
            is_scheduled: false,
        };
        Ok(pb::StartRunResponse { run: Some(self.0.start(order)?.run()) })
    }

    async fn fetch(&self, request: pb::FetchOutputRequest) -> Result<Messages<pb::FetchOutputResponse>> {
        let pb::FetchOutputRequest { project, id, file } = request;
        self.0.get(project.clone(), id.clone()).await?;
        let chunks = self.0.shelves.outputs_of(&project, &id)?.read(&file).await?;
        let chunks =
            chunks.ok_or_else(|| Error::not_found(format!("the server keeps no file [{file}] of the run [{id}]")))?;
        Ok(chunks.map_ok(|data| pb::FetchOutputResponse { data }).map_err(status).boxed())
    }

    async fn project(&self, name: &str) -> Result<pb::GetProjectResponse> {
        let catalog = self.0.catalog.current().await?;
        Ok(pb::GetProjectResponse { project: Some(Deployment::get(&catalog, name)?.describe(&catalog, name)?) })
    }

    async fn projects(&self) -> Result<pb::ListProjectsResponse> {
        let (catalog, mut projects) = (self.0.catalog.current().await?, Vec::new());
        for (name, deployment) in catalog.list::<Deployment>()? {
            projects.push_mut(deployment.describe(&catalog, name)?).spec.get_or_insert_default().definitions.clear();
        }
        Ok(pb::ListProjectsResponse { projects, locations: self.0.node.config().locations.keys().cloned().collect() })
    }
}

#[tonic::async_trait]
impl WorkflowService for Service {
    type WatchRunStream = Messages<pb::WatchRunResponse>;
    type FetchOutputStream = Messages<pb::FetchOutputResponse>;

    async fn check_project(&self, request: Request<pb::CheckProjectRequest>) -> Answer<pb::CheckProjectResponse> {
        self.check(request.into_inner()).await.into_status()
    }

    async fn find_missing_files(
        &self,
        request: Request<pb::FindMissingFilesRequest>,
    ) -> Answer<pb::FindMissingFilesResponse> {
        let missing = uploads::missing(&self.uploads()?, request.into_inner().digests).await;
        missing.map(|digests| pb::FindMissingFilesResponse { digests }).into_status()
    }

    async fn upload_file(&self, request: Request<Streaming<pb::UploadFileRequest>>) -> Answer<pb::UploadFileResponse> {
        uploads::store(&self.uploads()?, request.into_inner()).await.map(|()| pb::UploadFileResponse {}).into_status()
    }

    async fn start_run(&self, request: Request<pb::StartRunRequest>) -> Answer<pb::StartRunResponse> {
        let may_forward = !request.metadata().contains_key(FORWARDED);
        self.start(request.into_inner(), may_forward).await.into_status()
    }

    async fn watch_run(&self, request: Request<pb::WatchRunRequest>) -> Answer<Self::WatchRunStream> {
        let pb::WatchRunRequest { project, id } = request.into_inner();
        let runs = self.0.clone().watch(project, id);
        Ok(Response::new(runs.map_ok(|run| pb::WatchRunResponse { run: Some(run) }).map_err(status).boxed()))
    }

    async fn get_run(&self, request: Request<pb::GetRunRequest>) -> Answer<pb::GetRunResponse> {
        let pb::GetRunRequest { project, id } = request.into_inner();
        self.0.get(project, id).await.map(|run| pb::GetRunResponse { run: Some(run) }).into_status()
    }

    async fn list_runs(&self, request: Request<pb::ListRunsRequest>) -> Answer<pb::ListRunsResponse> {
        self.0.list(request.into_inner()).await.into_status()
    }

    async fn cancel_run(&self, request: Request<pb::CancelRunRequest>) -> Answer<pb::CancelRunResponse> {
        let pb::CancelRunRequest { project, id } = request.into_inner();
        self.0.cancel(project, id).await.map(|run| pb::CancelRunResponse { run: Some(run) }).into_status()
    }

    async fn fetch_output(&self, request: Request<pb::FetchOutputRequest>) -> Answer<Self::FetchOutputStream> {
        self.fetch(request.into_inner()).await.into_status()
    }

    async fn deploy_project(&self, request: Request<pb::DeployProjectRequest>) -> Answer<pb::DeployProjectResponse> {
        let deployed = self.0.deploy(request.into_inner()).await;
        deployed.map(|project| pb::DeployProjectResponse { project: Some(project) }).into_status()
    }

    async fn get_project(&self, request: Request<pb::GetProjectRequest>) -> Answer<pb::GetProjectResponse> {
        self.project(&request.get_ref().name).await.into_status()
    }

    async fn list_projects(&self, _: Request<pb::ListProjectsRequest>) -> Answer<pb::ListProjectsResponse> {
        self.projects().await.into_status()
    }

    async fn delete_project(&self, request: Request<pb::DeleteProjectRequest>) -> Answer<pb::DeleteProjectResponse> {
        self.0.delete(&request.get_ref().name).await.map(|()| pb::DeleteProjectResponse {}).into_status()
    }
}
