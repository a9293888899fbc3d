//! Decides what each task must do, going back from the last.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, Result as PlanResult};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::ident;
use prost::Message;
use sluicer_error::{Error, Result};
use sluicer_proto::transform::v1::task_run::Output as Target;
use sluicer_proto::transform::v1::{RunState, TaskRun, WorkflowColumn, WorkflowTask};
use sluicer_workflow::{Action, Output};

use super::cache::{Cache, Key};
use super::compile::{Feed, Node};
use super::outlet::{Port, Reader};
use super::share::{Portion, decode};
use super::{Job, shape, types};
use crate::error::from_plan;
use crate::window::count_windows;

const MAX_JOINED_FILTERS: usize = 16;

pub(super) type Physical = (Arc<dyn ExecutionPlan>, Arc<TaskContext>);

/// What one task does in this run.
#[derive(Default)]
pub(super) struct Duty {
    /// How the task appears at the start.
    pub run: TaskRun,
    /// Absent if nothing reads its rows.
    pub supply: Option<Supply>,
    /// Where it takes its own rows, to write or preview them.
    pub sink: Option<Port>,
    pub checks: Vec<Physical>,
    /// For remembering that the sink and the checks have been done.
    pub done_key: Option<Key>,
}

pub(super) struct Supply {
    pub work: Work,
    pub schema: SchemaRef,
    pub readers: Vec<(Portion, Port)>,
}

pub(super) enum Work {
    Cached(Vec<RecordBatch>),
    Plan {
        physical: Physical,
        is_sequential: bool,
        /// For remembering the result.
        key: Option<Key>,
        /// The input of a pipeline.
        piped: Option<Port>,
    },
}

pub(super) async fn arrange(job: &Job, nodes: &mut [Node<'_>], cache: Option<&Cache>) -> Result<Vec<Duty>> {
    let read: BTreeSet<usize> = nodes.iter().flat_map(|node| node.inputs.clone()).collect();
    let has_sink =
        |position, node: &Node<'_>| !read.contains(&position) || matches!(node.task.action, Action::Write(_));
    let mut sequential = vec![false; nodes.len()];
    for position in (0..nodes.len()).rev() {
        sequential[position] = settle_order(nodes, position, has_sink(position, &nodes[position]));
    }
    let (mut duties, mut spared) = (Vec::new(), BTreeSet::<usize>::new());
    for (position, node) in nodes.iter().enumerate().rev() {
        let arranger = Arranger { job, nodes, node, cache, is_sequential: sequential[position] };
        let mut duty = arranger.duty(has_sink(position, node)).await.map_err(|error| {
            match error.details().contains_key("line") {
                true => error,
                false => node.task.at.blame(error),
            }
        })?;
        if duty.supply.is_none() && duty.checks.is_empty() && spared.contains(&position) {
            duty.run.set_state(RunState::Cached);
        }
        if duty.run.state() == RunState::Cached {
            spared.extend(&node.inputs);
        }
        duties.push(duty);
        tokio::task::yield_now().await;
    }
    Ok(duties.into_iter().rev().collect())
}

/// Returns whether the task must work on one thread, to keep its input's order.
fn settle_order(nodes: &mut [Node<'_>], position: usize, has_sink: bool) -> bool {
    let (earlier, [node, ..]) = nodes.split_at_mut(position) else { return false };
    if has_sink {
        node.outlet.want_order();
    }
    if !node.outlet.is_order_wanted() {
        node.plan = shape::without_last_sort(&node.plan);
    }
    let is_sequential = shape::reads_in_order(&node.plan, node.outlet.is_order_wanted())
        || node.checks.iter().any(|(_, check)| shape::reads_in_order(check, false));
    if is_sequential {
        node.planner.state_mut().config_mut().options_mut().execution.target_partitions = 1;
    }
    if is_sequential || matches!(node.feed, Some((_, Feed::Pipeline(_)))) {
        node.inputs.iter().for_each(|&input| earlier[input].outlet.want_order());
        node.feed.iter().for_each(|(outlet, _)| outlet.want_order());
    }
    is_sequential
}

/// What all the readers of a task want together.
#[derive(Debug)]
struct Demand {
    columns: Vec<usize>,
    filter: Option<Expr>,
    limit: Option<usize>,
}

impl Demand {
    fn of(readers: &[Reader], schema: &SchemaRef) -> Self {
        if let [Reader { columns, filter, limit, .. }] = readers {
            return Self { columns: columns.clone(), filter: filter.clone(), limit: *limit };
        }
        let tested = readers.iter().flat_map(|reader| &reader.filter).flat_map(Expr::column_refs);
        let tested = tested.filter_map(|column| schema.index_of(&column.name).ok());
        let columns: BTreeSet<usize> = readers.iter().flat_map(|reader| reader.columns.clone()).chain(tested).collect();
        let filters: Option<Vec<Expr>> = readers.iter().map(|reader| reader.filter.clone()).collect();
        let filter =
            filters.filter(|all| all.len() <= MAX_JOINED_FILTERS).and_then(|all| all.into_iter().reduce(Expr::or));
        Self { columns: columns.into_iter().collect(), filter, limit: None }
    }

    fn narrow(&self, plan: LogicalPlan, schema: &SchemaRef) -> PlanResult<LogicalPlan> {
        let mut narrowed = LogicalPlanBuilder::from(plan).alias("task")?;
        if let Some(filter) = &self.filter {
            narrowed = narrowed.filter(filter.clone())?;
        }
        narrowed = narrowed.project(self.columns.iter().map(|&column| ident(schema.field(column).name())))?;
        self.limit.into_iter().try_fold(narrowed, |narrowed, rows| narrowed.limit(0, Some(rows)))?.build()
    }
}

struct Arranger<'a> {
    job: &'a Job,
    nodes: &'a [Node<'a>],
    node: &'a Node<'a>,
    cache: Option<&'a Cache>,
    is_sequential: bool,
}

impl Arranger<'_> {
    async fn duty(&self, has_sink: bool) -> Result<Duty> {
        let Node { task, outlet, checks, key, .. } = self.node;
        let (output, format) = match &task.action {
            Action::Write(Output::File { path, format }) => {
                (Some(Target::File(self.job.values.output_path(path)?)), Some(format))
            }
            Action::Write(Output::Index { name, .. }) => (Some(Target::Index(self.job.values.index_name(name)?)), None),
            _ => (None, None),
        };
        // An index may have been changed since, so it is always written.
        let can_be_done = (has_sink || !checks.is_empty()) && !matches!(output, Some(Target::Index(_)));
        let conditions: Vec<_> = checks.iter().map(|(_, plan)| plan.display_indent().to_string()).collect();
        let done_key = key.filter(|_| can_be_done).map(|key| Key::of((key, has_sink, &output, format, conditions)));
        let run =
            TaskRun { task: Some(self.describe()), state: RunState::Waiting.into(), output, ..TaskRun::default() };
        let mut duty = Duty { run, ..Duty::default() };
        if let Some(TaskRun { rows, preview, .. }) = self.done_before(done_key, &duty.run).await? {
            duty.run = TaskRun { rows, preview, state: RunState::Cached.into(), ..duty.run };
        } else {
            (duty.sink, duty.done_key) = (has_sink.then(|| outlet.read_all()), done_key);
            for (_, plan) in checks {
                duty.checks.push(self.physical(plan.clone()).await.map_err(from_plan)?);
            }
        }
        let readers = outlet.take_readers();
        if !readers.is_empty() {
            duty.supply = Some(self.supply(readers, &mut duty.run).await?);
            let is_cached = matches!(duty.supply, Some(Supply { work: Work::Cached(_), .. }));
            duty.run.set_state(if is_cached { RunState::Cached } else { RunState::Waiting });
        }
        Ok(duty)
    }

    /// An output counts as done only while it is as it was written.
    async fn done_before(&self, key: Option<Key>, run: &TaskRun) -> Result<Option<TaskRun>> {
        let stored = self.cache.zip(key).and_then(|(cache, key)| cache.get(key));
        let Some(done) = stored.and_then(|bytes| Done::decode(&*bytes).ok()) else { return Ok(None) };
        let is_intact = output_version(self.job, run).await? == done.output_version;
        Ok(done.run.filter(|_| is_intact))
    }

    async fn supply(&self, readers: Vec<Reader>, run: &mut TaskRun) -> Result<Supply> {
        let Node { outlet, plan, key, feed, inputs, .. } = self.node;
        let demand = Demand::of(&readers, &outlet.schema);
        let schema = Arc::new(outlet.schema.project(&demand.columns).map_err(Error::internal)?);
        let described = run.task.get_or_insert_default();
        described.needed_columns = schema.fields().iter().map(|field| field.name().clone()).collect();
        described.needed_rows = demand.filter.as_ref().map(types::show).unwrap_or_default();

        let key =
            key.filter(|_| !shape::is_streaming(plan)).map(|key| Key::of((key, &demand, outlet.is_order_wanted())));
        let work = match self.cache.zip(key).and_then(|(cache, key)| cache.get(key)) {
            Some(stored) => Work::Cached(decode(&stored)?),
            None => {
                let physical = self.physical(demand.narrow(plan.clone(), &outlet.schema).map_err(from_plan)?).await;
                let piped =
                    matches!(feed, Some((_, Feed::Pipeline(_)))).then(|| self.nodes[inputs[0]].outlet.read_all());
                Work::Plan { physical: physical.map_err(from_plan)?, is_sequential: self.is_sequential, key, piped }
            }
        };
        let (is_shared, state) = (readers.len() > 1, self.job.engine.session()?.0);
        let typed = DFSchema::try_from(schema.clone()).map_err(from_plan)?;
        let portion = |Reader { columns, filter, port, .. }| {
            let filter = filter.filter(|_| is_shared).map(|filter| state.create_physical_expr(filter, &typed));
            let columns =
                columns.iter().filter_map(|own| demand.columns.iter().position(|column| column == own)).collect();
            Ok((Portion { filter: filter.transpose().map_err(from_plan)?, columns }, port))
        };
        Ok(Supply { work, readers: readers.into_iter().map(portion).collect::<Result<_>>()?, schema })
    }

    async fn physical(&self, plan: LogicalPlan) -> PlanResult<Physical> {
        let Node { planner, runtime, .. } = self.node;
        let (plan, context) = planner.physical(planner.optimize(plan)?, runtime.clone()).await?;
        Ok((count_windows(plan)?, context))
    }

    fn describe(&self) -> WorkflowTask {
        let Node { task, inputs, outlet, .. } = self.node;
        let column = |field: &Arc<datafusion::arrow::datatypes::Field>| WorkflowColumn {
            name: field.name().clone(),
            r#type: types::name(field.data_type()),
        };
        WorkflowTask {
            name: task.name.clone(),
            workflow: task.workflow.clone(),
            kind: task.kind.into(),
            inputs: inputs.iter().map(|&input| self.nodes[input].task.name.clone()).collect(),
            summary: self.job.project.summary(task),
            file: task.at.file().into(),
            line: task.at.line as u32,
            columns: outlet.schema.fields().iter().map(column).collect(),
            ..WorkflowTask::default()
        }
    }
}

/// The cache's record of a sink and of checks.
#[derive(Message)]
pub(super) struct Done {
    #[prost(message, tag = "1")]
    pub run: Option<TaskRun>,
    #[prost(string, optional, tag = "2")]
    pub output_version: Option<String>,
}

pub(super) async fn output_version(job: &Job, run: &TaskRun) -> Result<Option<String>> {
    let Some(Target::File(path)) = run.output.clone() else { return Ok(None) };
    Ok(job.with_files(|files| async move { files.outputs.version(&path).await }).await?.map(|version| version.id))
}
