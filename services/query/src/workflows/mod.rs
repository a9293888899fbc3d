//! Plans and runs the tasks of workflow projects, for the transform service.

mod caller;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sluicer_error::{Error, Result};
use sluicer_proto::internal::query::v1::run_tasks_response::Event;
use sluicer_proto::internal::query::v1::task_service_server::{TaskService, TaskServiceServer};
use sluicer_proto::internal::query::v1::{
    PlanTasksRequest, PlanTasksResponse, RunTasksRequest, RunTasksResponse, TaskProgress, Tasks,
};
use sluicer_rpc::{Creator, IntoStatus, Services, blocking, from_status, serve, status};
use sluicer_sql::workflow::{Job, Progress, Setting};
use sluicer_workflow::{Files, Project, Shelves, parse_date};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use self::caller::Caller;
use crate::engine::Engine;
use crate::sql::Readable;

const REPORT_INTERVAL: Duration = Duration::from_millis(100);

pub fn serve(engine: &Arc<Engine>, sql: Arc<sluicer_sql::Engine>, services: &mut Services) {
    let folder = engine.node.folder().join("workflows");
    // A crash may have left files.
    drop(std::fs::remove_dir_all(folder.join("scratch")));
    serve!(services, TaskServiceServer::new(Workflows { engine: engine.clone(), sql, folder }));
}

struct Workflows {
    engine: Arc<Engine>,
    sql: Arc<sluicer_sql::Engine>,
    folder: PathBuf,
}

impl Workflows {
    async fn job(&self, tasks: Tasks) -> Result<Job> {
        let (spec, config) = (tasks.spec.unwrap_or_default(), self.engine.node.config());
        let project = blocking(move || Project::parse(&spec.definitions)).await?;
        let files = match (spec.location.as_str(), tasks.run_id.as_str()) {
            ("", "") => None,
            ("", run) => {
                let shelves = Shelves::open(&config.store_url)?;
                let outputs = shelves.outputs_of(&project.name, run)?;
                Some(Files::uploaded(shelves.uploads_of(Creator::current().into())?, tasks.uploads, outputs)?)
            }
            (location, _) => Some(Files::in_location(location, &config.locations)?),
        };
        Ok(Job {
            engine: self.sql.clone(),
            values: project.values(parse_date(&tasks.date)?, &spec.parameters)?,
            project,
            flow: spec.flow,
            files,
            indices: Arc::new(Readable::by_caller(self.engine.clone())),
            threads: Handle::current(),
        })
    }

    async fn run(&self, mut messages: Streaming<RunTasksRequest>) -> Result<BoxStream<'static, Result<Event>>> {
        let first = messages.message().await.map_err(from_status)?;
        let tasks = first.and_then(|first| first.tasks).ok_or_else(|| Error::validation("[tasks] must come first"))?;
        let (uses_cache, job) = (!tasks.no_cache, self.job(tasks).await?);
        let all = self.folder.join("scratch");
        let scratch = std::fs::create_dir_all(&all).and_then(|()| tempfile::tempdir_in(&all));
        let scratch =
            scratch.map_err(|cause| Error::internal(format!("cannot write to {}: {cause}", all.display())))?;
        let (events, receiver) = mpsc::channel(1);
        let setting = Setting {
            host: Arc::new(Caller::new(events.clone(), messages)),
            progress: Progress::default(),
            scratch: scratch.path().into(),
            cache: self.folder.join("cache"),
            uses_cache,
        };
        let work = AbortOnDropHandle::new(tokio::spawn(async move {
            let _removed_at_the_end = scratch;
            run_and_report(job, setting, events).await
        }));
        // The work stops when the caller drops the stream.
        Ok(ReceiverStream::new(receiver).inspect(move |_| _ = &work).boxed())
    }
}

/// The last report comes before any error, so the caller knows which task failed.
async fn run_and_report(job: Job, setting: Setting, events: mpsc::Sender<Result<Event>>) {
    let progress = setting.progress.clone();
    let report = |done| events.send(Ok(Event::Progress(TaskProgress { tasks: progress.tasks(), done })));
    let reporting = async {
        while report(false).await.is_ok() {
            tokio::time::sleep(REPORT_INTERVAL).await;
        }
    };
    let outcome = tokio::select! {
        outcome = job.run(setting) => outcome,
        () = reporting => return,
    };
    progress.end(outcome.is_ok());
    drop(report(outcome.is_ok()).await);
    if let Err(error) = outcome {
        drop(events.send(Err(error)).await);
    }
}

#[tonic::async_trait]
impl TaskService for Workflows {
    type RunTasksStream = BoxStream<'static, Result<RunTasksResponse, Status>>;

    async fn plan_tasks(&self, request: Request<PlanTasksRequest>) -> Result<Response<PlanTasksResponse>, Status> {
        let planned = async { self.job(request.into_inner().tasks.unwrap_or_default()).await?.plan().await };
        planned.await.map(|tasks| PlanTasksResponse { tasks }).into_status()
    }

    async fn run_tasks(
        &self,
        request: Request<Streaming<RunTasksRequest>>,
    ) -> Result<Response<Self::RunTasksStream>, Status> {
        let events = self.run(request.into_inner()).await;
        events
            .map(|events| events.map_ok(|event| RunTasksResponse { event: Some(event) }).map_err(status).boxed())
            .into_status()
    }
}
