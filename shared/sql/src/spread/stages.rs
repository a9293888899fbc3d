//! Has the library cut a plan into stages, and runs them.
//!
//! A plan for several partitions is right for any number of them, so it is right on several nodes too. One for a single
//! partition may count on seeing every row. So a stage that has such a step anywhere is kept to one task.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion_distributed::{
    BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse as Tasks, DistributedConfig, DistributedExec,
    DistributedExt, DistributedLeafExec, RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent,
    ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, display_plan_ascii,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use super::channel::{Channels, Desk, url_of};
use super::failure::unpack;
use super::travel::{Codec, Manifest};
use super::{Crew, Plan, share};
use crate::table::IndexScanExec;

pub(super) struct Stages {
    plan: Plan,
    context: TaskContext,
    crew: Crew,
    /// Where the statement counts the rows that its scans pass on.
    rows_scanned: Arc<AtomicU64>,
}

impl Stages {
    /// `None` if the plan is too small to spread. An error says why it cannot be spread.
    pub async fn of_statement(
        crew: &Crew,
        plan: &Plan,
        context: &TaskContext,
        step_bytes: usize,
    ) -> Result<Option<(Self, Manifest)>> {
        let mut counter = None;
        plan.apply(|node| {
            let scan = node.downcast_ref::<IndexScanExec>().filter(|scan| crew.nodes_for(&scan.slices) > 1);
            counter = counter.take().or(scan.map(IndexScanExec::scanned));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(rows_scanned) = counter else { return Ok(None) };
        // An earlier attempt may have run some of these steps.
        let stages = Self { rows_scanned, ..Self::cut(crew, reset_plan_states(plan.clone())?, context).await? };
        if !stages.plan.is::<DistributedExec>() {
            return Ok(None);
        }
        Manifest::of(&stages.plan, context, step_bytes).map(|manifest| Some((stages, manifest)))
    }

    pub async fn cut(crew: &Crew, plan: Plan, context: &TaskContext) -> Result<Self> {
        let config = context.session_config().clone().with_create_default_catalog_and_schema(false);
        let config = config
            .with_extension(Arc::new(crew.clone()))
            .with_distributed_option_extension(DistributedConfig::default())
            .with_distributed_max_tasks_per_stage(crew.workers.len())?
            .with_distributed_compression(None)?
            .with_distributed_user_codec(Codec::default())
            .with_distributed_desired_task_count_handler(count_tasks)
            .with_distributed_scale_up_leaf_node_handler(divide_scan)
            .with_distributed_route_tasks_handler(route);
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(context.runtime_env());
        let state = builder.with_query_planner(Arc::new(Planned(plan))).with_distributed_planner().build();
        let plan = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
        Ok(Self { plan, context: TaskContext::from(&state), crew: crew.clone(), rows_scanned: Arc::default() })
    }

    /// Dropping the stream stops every stage.
    pub fn execute(
        self,
        manifest: Option<Manifest>,
    ) -> sluicer_error::Result<BoxStream<'static, sluicer_error::Result<RecordBatch>>> {
        let ((refusals, mut refused), counted) = (mpsc::unbounded_channel(), Arc::<AtomicU64>::default());
        let manifest = manifest.as_ref().map(Manifest::to_header).transpose()?;
        let desk = Some(Arc::new(Desk { manifest, refusals, rows_scanned: counted.clone() }));
        let channels = Channels { node: self.crew.node, context: self.crew.context, desk };
        let config = self.context.session_config().clone().with_distributed_channel_resolver(channels);
        let mut batches = self.plan.execute(0, Arc::new(self.context.with_session_config(config))).map_err(unpack)?;
        let batches = stream::poll_fn(move |task| {
            if let std::task::Poll::Ready(Some(refusal)) = refused.poll_recv(task) {
                return Some(Err(refusal)).into();
            }
            // An attempt that fails counts for nothing.
            let next = std::task::ready!(batches.poll_next_unpin(task));
            if next.is_none() {
                self.rows_scanned.fetch_add(counted.swap(0, Ordering::Relaxed), Ordering::Relaxed);
            }
            next.into()
        });
        Ok(batches.map_err(unpack).boxed())
    }
}

impl fmt::Display for Stages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&display_plan_ascii(&*self.plan, false))
    }
}

/// The library cuts up whatever the planner before it gives.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(self.0.clone())
    }
}

fn count_tasks(DesiredTaskCountEvent { plan, session_config }: DesiredTaskCountEvent<'_>) -> Option<Result<Tasks>> {
    if let Some(errand) = plan.downcast_ref::<DistributedLeafExec>() {
        return Some(Ok(Tasks::desired(errand.variants().len())));
    }
    // Each task of a join does get every row of a side that is broadcast.
    let is_broadcast = plan.children().iter().any(|child| child.is::<BroadcastExec>());
    if plan.output_partitioning().partition_count() == 1 && !is_broadcast {
        return Some(Ok(Tasks::maximum(1)));
    }
    let (scan, crew) = (plan.downcast_ref::<IndexScanExec>()?, session_config.get_extension::<Crew>()?);
    Some(Ok(Tasks::desired(crew.nodes_for(&scan.slices))))
}

fn divide_scan(event: ScaleUpLeafNodeEvent<'_>) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let (scan, crew) = (event.plan.downcast_ref::<IndexScanExec>()?, event.session_config.get_extension::<Crew>()?);
    Some(share::of_scan(&crew, event.plan, scan, event.task_count).map(ScaleUpLeafNodeEventResponse::new))
}

fn route(event: RouteTasksEvent<'_>) -> Option<Result<RouteTasksEventResponse>> {
    let nodes = event.task_ctx.session_config().get_extension::<Crew>()?.nodes(event.task_count);
    Some(nodes.iter().map(|node| url_of(node)).collect::<Result<_>>().map(RouteTasksEventResponse::new))
}
