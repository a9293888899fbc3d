//! Runs large plans on several query nodes, with `datafusion-distributed`.
//!
//! The node that has the request coordinates. It holds the snapshots, and so their leases, until the end.
//!
//! 1. `stages` has the library cut a finished plan into stages. Each scan becomes one `share` for each node.
//! 2. `travel` checks that every stage would arrive as it left. If one would not, the plan runs on one node.
//! 3. `channel` carries the library's calls through `Peers`, and `worker` answers them.
//!
//! A search or a transform's scan is a plan of one stage, an *errand*, whose meaning only the [`Host`] knows.
//!
//! A worker keeps nothing that outlives its call. So when one is lost, the plan starts again on the others.

mod channel;
mod failure;
mod share;
mod stages;
mod travel;
mod worker;

use std::cmp::Reverse;
use std::future::ready;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::arrow::array::{AsArray, RecordBatch, StringArray};
use datafusion::common::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use sluicer_catalog::Snapshot;
use sluicer_error::{Error, Result};
use sluicer_rpc::{CallContext, Node, Role};
use sluicer_search::{Selection, Slice, View, divide};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::stages::Stages;
pub use self::worker::{Host, WorkerService};
use crate::error::{from_plan, into_plan};

type Plan = Arc<dyn ExecutionPlan>;

/// A scan uses one node for each so many rows. Fewer take less time than a call does.
const ROWS_PER_NODE: (&str, usize) = ("search.rows_per_node", 250_000);

/// The query nodes that one request may use.
#[derive(Clone)]
pub struct Crew {
    node: Node,
    context: CallContext,
    /// Their ids. A scan that needs only some takes the first, which are the same for each scan of an index.
    workers: Vec<String>,
    rows_per_node: usize,
}

impl Crew {
    /// `None` unless there are several query nodes.
    pub fn gather(node: &Node, catalog: &Snapshot, view: &View) -> Result<Option<Self>> {
        let roster = node.peers().roster();
        let (Some(_), [first, ..]) = (roster.serving(Role::Query).nth(1), view.targets()) else { return Ok(None) };
        let mut workers: Vec<String> = roster.serving(Role::Query).map(|member| member.id.clone()).collect();
        let seed = xxh3_64(first.record.uuid.as_bytes());
        workers.sort_by_cached_key(|id| Reverse(xxh3_64_with_seed(id.as_bytes(), seed)));
        let set = catalog.cluster_setting(ROWS_PER_NODE.0)?.and_then(|text| text.parse().ok());
        let rows_per_node = set.unwrap_or(ROWS_PER_NODE.1).max(1);
        Ok(Some(Self { node: node.clone(), context: CallContext::current(), workers, rows_per_node }))
    }

    /// How many nodes a scan of these slices should use.
    pub fn nodes_for(&self, slices: &[Slice]) -> usize {
        (Slice::count(slices) / self.rows_per_node).min(self.workers.len()).max(1)
    }

    /// Makes attempts, each without the workers that the earlier ones lost, until one has given its first item.
    pub fn persist<T: Send + 'static, F>(
        mut self,
        attempt: impl Fn(Self) -> F + Send + 'static,
    ) -> BoxStream<'static, Result<T>>
    where
        F: Future<Output = Result<BoxStream<'static, Result<T>>>> + Send + 'static,
    {
        let started = async move {
            loop {
                let mut items = stream::once(attempt(self.clone())).try_flatten().boxed();
                let first = items.next().await;
                if !matches!(&first, Some(Err(error)) if self.dismiss(error)) {
                    return stream::iter(first).chain(items);
                }
            }
        };
        started.flatten_stream().boxed()
    }

    fn dismiss(&mut self, error: &Error) -> bool {
        let Some(at) = self.workers.iter().position(|id| failure::lost_worker(error) == Some(id.as_str())) else {
            return false;
        };
        tracing::warn!(%error, "starting a query again without a worker");
        self.workers.remove(at);
        true
    }

    /// The slices of each node that a scan should use. It is empty if the scan should stay on this one.
    pub fn assign(&self, view: &View, slices: &[Slice]) -> Vec<(String, Vec<Slice>)> {
        match self.nodes_for(slices) {
            1 => Vec::new(),
            count => self.assign_to(count, view, slices),
        }
    }

    fn assign_to(&self, count: usize, view: &View, slices: &[Slice]) -> Vec<(String, Vec<Slice>)> {
        let nodes = self.nodes(count);
        let shares = divide(view, slices, &nodes);
        nodes.into_iter().zip(shares).collect()
    }

    /// The node for each task of a stage.
    fn nodes(&self, tasks: usize) -> Vec<String> {
        if tasks == 1 { vec![self.node.id().into()] } else { self.workers[..tasks].to_vec() }
    }

    /// Has each node's [`Host`] run `errand` over the slices that were assigned to it. Gives all their messages.
    pub async fn run(
        &self,
        selection: &Selection,
        assigned: Vec<(String, Vec<Slice>)>,
        errand: Bytes,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        static CONTEXT: LazyLock<TaskContext> = LazyLock::new(TaskContext::default);
        let shares = share::of_errand(selection, assigned, errand).map_err(from_plan)?;
        let stages = Stages::cut(self, Arc::new(CoalescePartitionsExec::new(shares)), &CONTEXT).await;
        let message = |batch: RecordBatch| Bytes::copy_from_slice(batch.column(0).as_binary::<i64>().value(0));
        Ok(stages.map_err(from_plan)?.execute(None)?.map_ok(message).boxed())
    }

    /// Runs a statement's plan, in stages if it is large and can travel. One step may make `step_bytes`.
    pub(crate) fn execute(self, plan: Plan, context: Arc<TaskContext>, step_bytes: usize) -> SendableRecordBatchStream {
        let schema = plan.schema();
        let attempt = move |crew: Self| {
            let (plan, context) = (plan.clone(), context.clone());
            async move {
                let batches = match Stages::of_statement(&crew, &plan, &context, step_bytes).await {
                    Ok(Some((stages, manifest))) => stages.execute(Some(manifest))?,
                    Ok(None) | Err(_) => execute_stream(plan, context).map_err(from_plan)?.map_err(from_plan).boxed(),
                };
                Ok(batches.try_filter(|batch| ready(batch.num_rows() > 0)).boxed())
            }
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, self.persist(attempt).map_err(into_plan)))
    }

    /// Adds a row to what `EXPLAIN` has said of a large plan, with its stages or the reason why it has none.
    pub(crate) async fn explain(
        &self,
        said: SendableRecordBatchStream,
        plan: &Plan,
        context: &TaskContext,
        step_bytes: usize,
    ) -> PlanResult<SendableRecordBatchStream> {
        let text = match Stages::of_statement(self, plan, context, step_bytes).await {
            Ok(None) => return Ok(said),
            Ok(Some((stages, _))) => stages.to_string(),
            Err(cause) => format!("It runs on one node: {}", cause.find_root().message()),
        };
        let cells = ["stages", &text].map(|cell| Arc::new(StringArray::from(vec![cell])) as _);
        let row = RecordBatch::try_new(said.schema(), cells.into())?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(said.schema(), said.chain(stream::iter([Ok(row)])))))
    }
}
