//! The service that runs the stages of other nodes' plans.
//!
//! A task lasts as long as the call that brought its plan. The library would keep an ended task's plan in a cache for a
//! while, with its memory, and would take a panic for the end of the rows. [`TaskExec`] prevents both.

use std::convert::Infallible;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result as PlanResult, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::{
    BroadcastExec, DistributedExt, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::{HeaderName, Request, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use sluicer_error::{Error, Result};
use sluicer_rpc::{CallContext, GrpcService, Node, node_lost, status};
use sluicer_search::Share;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::{Service, ServiceExt};

use super::Plan;
use super::channel::{Channels, readdress};
use super::failure::pack;
use super::travel::{Codec, Manifest};
use crate::engine::spawn;
use crate::error::into_plan;
use crate::{Engine, Source};

pub(super) const MANIFEST: HeaderName = HeaderName::from_static("sluicer-manifest");
pub(super) const ROWS_SCANNED: &str = "rows_scanned";
/// What the library calls its service.
const LIBRARY_NAME: &str = "worker.WorkerService";

tokio::task_local! {
    /// Cancelled when the call's reply has ended or been dropped.
    static CALL_ENDED: CancellationToken;
}

/// A worker's way to rows. It checks no privileges, since the coordinator has resolved the names.
#[async_trait]
pub trait Host: Send + Sync {
    async fn open(&self, share: Share) -> Result<Arc<dyn Source>>;

    /// Runs what [`Crew::run`](super::Crew::run) was given.
    async fn run(&self, share: Share, errand: Bytes) -> Result<BoxStream<'static, Result<Bytes>>>;
}

/// The library's service, under a name that marks it as internal, and on SQL's threads.
#[derive(Clone)]
pub struct WorkerService(GrpcService);

impl WorkerService {
    pub fn new(engine: Arc<Engine>, node: Node, host: Arc<dyn Host>) -> Self {
        let place = Arc::new(Place { engine, node, host, threads: Handle::current() });
        let worker = Worker::from_session_builder(move |query| ready(place.session(query).map_err(pack)));
        Self(GrpcService::new(worker.into_worker_server()))
    }
}

impl NamedService for WorkerService {
    const NAME: &'static str = "sluicer.internal.query.v1.WorkerService";
}

impl Service<Request<Body>> for WorkerService {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let ended = CancellationToken::new();
        let call = CALL_ENDED.scope(ended.clone(), self.0.clone().oneshot(readdress(request, LIBRARY_NAME)));
        let ends = ended.drop_guard();
        let answer = async move {
            let Ok(response) = spawn(CallContext::inherit(call))?.await.map_err(Error::internal)?;
            Ok(response.map(|body| Body::new(body.inspect_err(move |_| _ = &ends))))
        };
        answer.map(|answer| Ok(answer.unwrap_or_else(|error| status(error).into_http()))).boxed()
    }
}

struct Place {
    engine: Arc<Engine>,
    node: Node,
    host: Arc<dyn Host>,
    /// The service's own threads. Those of SQL cannot use the network.
    threads: Handle,
}

impl Place {
    /// Each task gets the memory of one query.
    fn session(self: &Arc<Self>, mut query: WorkerQueryContext) -> PlanResult<SessionState> {
        let (context, metrics) = (CallContext::current(), ExecutionPlanMetricsSet::new());
        let channels = Channels { node: self.node.clone(), context: context.clone(), desk: None };
        let rows_scanned = MetricBuilder::new(&metrics).global_counter(ROWS_SCANNED);
        let visit = Visit { place: self.clone(), context, ended: CALL_ENDED.get(), metrics, rows_scanned };
        let config = query.builder.config().take().unwrap_or_default();
        let config = config
            .with_create_default_catalog_and_schema(false)
            .with_extension(Arc::new(visit))
            .with_distributed_channel_resolver(channels)
            .with_distributed_user_codec(Codec::default())
            .with_distributed_worker_plan_rewrite_handler(supervise);
        let builder = match query.headers.get(MANIFEST) {
            Some(header) => Manifest::from_header(header)?.equip(config)?,
            None => SessionStateBuilder::new().with_config(config),
        };
        Ok(builder.with_runtime_env(Arc::new(self.engine.runtime().map_err(into_plan)?)).build())
    }
}

/// One task's stay on this node.
pub(super) struct Visit {
    place: Arc<Place>,
    context: CallContext,
    ended: CancellationToken,
    metrics: ExecutionPlanMetricsSet,
    pub rows_scanned: Count,
}

impl Visit {
    pub async fn ask<T: Send + 'static, F>(&self, work: impl FnOnce(Arc<dyn Host>) -> F) -> PlanResult<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = self.place.threads.spawn(self.context.clone().scope(work(self.place.host.clone())));
        AbortOnDropHandle::new(task).await.map_err(Error::internal).flatten().map_err(into_plan)
    }
}

/// The step that sends a stage's rows on stays on top, where the library looks for it.
fn supervise(event: WorkerPlanRewriteEvent<'_>) -> PlanResult<WorkerPlanRewriteEventResponse> {
    let visit: Arc<Visit> =
        event.session_config.get_extension().ok_or_else(|| internal_datafusion_err!("a task has no visit"))?;
    let plan = match event.plan.is::<RepartitionExec>() || event.plan.is::<BroadcastExec>() {
        true => event.plan.map_children(|input| Ok(Transformed::yes(TaskExec::over(input, visit.clone()))))?.data,
        false => TaskExec::over(event.plan, visit),
    };
    Ok(WorkerPlanRewriteEventResponse::new(plan))
}

struct TaskExec {
    /// Until the task ends.
    plan: Arc<Mutex<Option<Plan>>>,
    properties: Arc<PlanProperties>,
    visit: Arc<Visit>,
}

impl TaskExec {
    fn over(plan: Plan, visit: Arc<Visit>) -> Plan {
        let (properties, plan) = (plan.properties().clone(), Arc::new(Mutex::new(Some(plan))));
        let held = plan.clone();
        tokio::spawn(visit.ended.clone().cancelled_owned().map(move |()| drop(held.lock().take())));
        Arc::new(Self { plan, properties, visit })
    }
}

fn ended() -> DataFusionError {
    into_plan(node_lost("a worker has lost touch with the node that has the query"))
}

fn or_panicked<T, P>(caught: Result<PlanResult<T>, P>) -> PlanResult<T> {
    caught.unwrap_or_else(|_| Err(into_plan(Error::internal("a stage panicked; see the worker's log"))))
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "TaskExec"
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.visit.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let plan = self.plan.lock().clone().ok_or_else(|| pack(ended()))?;
        let batches = AssertUnwindSafe(plan.execute(partition, context).map_err(pack)?).catch_unwind();
        let state = (batches.map(or_panicked).boxed(), self.visit.ended.clone());
        let batches = stream::try_unfold(state, |(mut batches, end)| async move {
            let next = end.run_until_cancelled(batches.try_next()).await.ok_or_else(ended)??;
            Ok(next.map(|batch| (batch, (batches, end))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(pack))))
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> PlanResult<Plan> {
        Ok(self)
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Debug for TaskExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
