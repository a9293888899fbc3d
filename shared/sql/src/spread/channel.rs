//! The library's calls to workers, sent through `Peers` like any other internal call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderValue, Request};
use sluicer_rpc::{CallContext, Node};
use tokio::sync::mpsc;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::{ServiceExt, service_fn};
use url::Url;

use super::failure::blame;
use super::worker::{MANIFEST, ROWS_SCANNED, WorkerService};

/// The library knows a worker by a URL.
pub(super) fn url_of(node: &str) -> Result<Url> {
    Url::parse(&format!("node:{node}")).map_err(|cause| DataFusionError::External(cause.into()))
}

/// The same call, to the service of that name.
pub(super) fn readdress(mut request: Request<Body>, service: &str) -> Request<Body> {
    let method = request.uri().path().rsplit('/').next().unwrap_or_default();
    *request.uri_mut() = format!("/{service}/{method}").parse().unwrap_or_default();
    request
}

/// The way to the workers of one query. The library calls from tasks of its own, which have no context.
#[derive(Clone)]
pub(super) struct Channels {
    pub node: Node,
    pub context: CallContext,
    /// Only the coordinator has one.
    pub desk: Option<Arc<Desk>>,
}

/// What the coordinator gives to workers with their plans, and hears back.
pub(super) struct Desk {
    pub manifest: Option<HeaderValue>,
    /// A plan that could not be handed over. The library would say so only after all else has ended.
    pub refusals: mpsc::UnboundedSender<DataFusionError>,
    pub rows_scanned: Arc<AtomicU64>,
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let (worker, context) = (Arc::<str>::from(url.path()), self.context.clone());
        let peers = self.node.at(&worker).peers().clone();
        let send = service_fn(move |request| {
            let sent = context.clone().scope(peers.clone().oneshot(readdress(request, WorkerService::NAME)));
            sent.map(|response| response.map_err(|never| match never {}))
        });
        let client = create_worker_client(BoxCloneSyncChannel::new(send));
        Ok(Box::new(Channel { client, worker, desk: self.desk.clone() }))
    }
}

struct Channel {
    client: Box<dyn WorkerChannel>,
    worker: Arc<str>,
    desk: Option<Arc<Desk>>,
}

impl Channel {
    fn blaming<T: 'static>(&self, items: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
        let worker = self.worker.clone();
        items.map_err(move |error| blame(&worker, error)).boxed()
    }
}

impl Desk {
    fn hear(&self, message: &WorkerToCoordinatorMsg) {
        let WorkerToCoordinatorMsg::TaskMetrics(metrics) = message else { return };
        let counts = metrics.pre_order_plan_metrics.iter().filter_map(|node| node.sum_by_name(ROWS_SCANNED));
        self.rows_scanned.fetch_add(counts.map(|count| count.as_usize() as u64).sum(), Ordering::Relaxed);
    }

    fn refuse(&self, error: DataFusionError) -> DataFusionError {
        let error = Arc::new(error);
        drop(self.refusals.send(DataFusionError::Shared(error.clone())));
        DataFusionError::Shared(error)
    }
}

#[async_trait]
impl WorkerChannel for Channel {
    async fn coordinator_channel(
        &mut self,
        mut headers: HeaderMap,
        request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let desk = self.desk.clone().ok_or_else(|| DataFusionError::Internal("a worker hands out no plans".into()))?;
        headers.extend(desk.manifest.clone().map(|manifest| (MANIFEST, manifest)));
        let replies = self.client.coordinator_channel(headers, request, messages, metrics, context).await;
        let replies = replies.map_err(|error| desk.refuse(blame(&self.worker, error)))?;
        Ok(self.blaming(replies).inspect_ok(move |message| desk.hear(message)).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let partitions = self.client.execute_task(headers, request, metrics, context).await?;
        Ok(partitions.into_iter().map(|batches| self.blaming(batches)).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.client.get_worker_info(request).await
    }
}
