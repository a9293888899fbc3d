//! From a rewritten statement to a running plan.
//!
//! The planner is DataFusion's only way to tables, and it knows only the statement's indices and number series. No
//! catalog, file format or table factory exists.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, make_array, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use datafusion::catalog::TableProvider;
use datafusion::common::scalar::copy_array_data;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::config::{ConfigNonZeroUsize, ConfigOptions};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{
    SendableRecordBatchStream, SessionState, SessionStateBuilder, SessionStateDefaults, TaskContext,
};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast;

use crate::error::{into_plan, too_much_memory};
use crate::functions::{self, CheckArithmetic, Guard};
use crate::rewrite::Adjust;
use crate::table::{IndexScanExec, Tables};
use crate::width;

/// With less memory than this for each partition, spilling stops working.
const PARTITION_BYTES: usize = 64 << 20;
/// One step may make this fraction of a query's memory.
const STEPS_A_QUERY: usize = 4;
/// How many nodes an expression may have once the optimizer has inlined all that it can.
const MAX_INLINED_NODES: u64 = 300_000;
/// How deep the arrays and structs of a result may nest.
const MAX_TYPE_DEPTH: usize = 16;

/// What all queries share.
pub(crate) fn base_state() -> SessionState {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    let mut scalar = SessionStateDefaults::default_scalar_functions();
    scalar.push(functions::histogram());
    scalar.extend(functions::checked_operators());
    let mut aggregates = SessionStateDefaults::default_aggregate_functions();
    aggregates.retain(|function| !matches!(function.name(), "sum" | "avg"));
    aggregates.extend([functions::sum(), functions::average()]);
    SessionStateBuilder::new()
        .with_config(config)
        .with_expr_planners(SessionStateDefaults::default_expr_planners())
        .with_scalar_functions(scalar.into_iter().map(functions::keep_integers).map(functions::keep_instants).collect())
        .with_higher_order_functions(SessionStateDefaults::default_higher_order_functions())
        .with_aggregate_functions(aggregates)
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .with_analyzer_rule(Arc::new(ApplyFunctionRewrites::new(vec![Arc::new(CheckArithmetic)])))
        .build()
}

pub(crate) struct Planner {
    state: SessionState,
    tables: Tables,
    views: HashMap<String, Arc<dyn TableProvider>>,
    /// The most that one step may make of one batch.
    step_bytes: usize,
    series_bytes: AtomicUsize,
}

impl Planner {
    pub fn new(mut state: SessionState, tables: Tables, query_bytes: usize) -> Self {
        let execution = &mut state.config_mut().options_mut().execution;
        execution.time_zone = Some(tables.zone().to_string());
        execution.target_partitions = execution.target_partitions.min(query_bytes / PARTITION_BYTES).max(1);
        execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(query_bytes / 32);
        // No scan of ours takes such a filter, and a stage on another node could not feed it.
        let optimizer = &mut state.config_mut().options_mut().optimizer;
        optimizer.enable_join_dynamic_filter_pushdown &= tables.crew().is_none();
        optimizer.enable_aggregate_dynamic_filter_pushdown &= tables.crew().is_none();
        state.mark_start_execution();
        Self {
            state,
            tables,
            views: HashMap::new(),
            step_bytes: query_bytes / STEPS_A_QUERY,
            series_bytes: AtomicUsize::new(0),
        }
    }

    /// Tables that hide the indices of the same names.
    pub fn with_views(self, views: HashMap<String, Arc<dyn TableProvider>>) -> Self {
        Self { views, ..self }
    }

    pub fn state_mut(&mut self) -> &mut SessionState {
        &mut self.state
    }

    pub fn logical(&self, statement: ast::Statement) -> Result<LogicalPlan> {
        let plan = SqlToRel::new(self).sql_statement_to_plan(statement)?;
        check_size(&plan).map(|()| plan)
    }

    pub fn optimize(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let rewrites = ApplyFunctionRewrites::new(vec![Arc::new(Adjust), Arc::new(Guard(self.step_bytes))]);
        self.state.optimize(&rewrites.analyze(plan, self.options())?)
    }

    pub async fn physical(
        &self,
        optimized: LogicalPlan,
        runtime: RuntimeEnv,
    ) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)> {
        self.in_batches_of(usize::MAX, &optimized, runtime).await
    }

    async fn in_batches_of(
        &self,
        most_rows: usize,
        optimized: &LogicalPlan,
        runtime: RuntimeEnv,
    ) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)> {
        let mut state = self.state.clone();
        // A constant may be copied into every row of a batch.
        let execution = &mut state.config_mut().options_mut().execution;
        let rows = (self.step_bytes / constant_bytes(optimized)?.max(1)).clamp(1, execution.batch_size.get());
        execution.batch_size = ConfigNonZeroUsize::try_new(rows.min(most_rows))?;
        state.config_mut().set_extension(Arc::new(self.tables.sources()));

        let plan = state.query_planner().create_physical_plan(optimized, &state).await?;
        Ok((let_joins_yield(plan)?, Arc::new(TaskContext::from(&state).with_runtime(Arc::new(runtime)))))
    }

    pub async fn start(&self, plan: LogicalPlan, runtime: RuntimeEnv) -> Result<SendableRecordBatchStream> {
        let optimized = self.optimize(plan)?;
        let (mut plan, mut context) = self.physical(optimized.clone(), runtime.clone()).await?;
        if let (LogicalPlan::Explain(explain), Some(crew)) = (&optimized, self.tables.crew())
            && let Ok((explained, _)) = self.physical((*explain.plan).clone(), runtime.clone()).await
        {
            let explained = width::check_copied_rows(explained, STEPS_A_QUERY * self.step_bytes)?;
            return crew.explain(execute_stream(plan, context.clone())?, &explained, &context, self.step_bytes).await;
        }
        let most_rows = width::most_rows(&plan, &context, self.step_bytes).await?;
        if most_rows < context.session_config().batch_size() {
            (plan, context) = self.in_batches_of(most_rows, &optimized, runtime).await?;
        }
        let plan = width::check_copied_rows(plan, STEPS_A_QUERY * self.step_bytes)?;
        match self.tables.crew() {
            Some(crew) => Ok(crew.clone().execute(plan, context, self.step_bytes)),
            None => execute_stream(plan, context),
        }
    }

    /// Starts a plan on several nodes, if it searches a large index. Rows that all pass are read faster than sent.
    pub fn spread_search(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        context: &Arc<TaskContext>,
    ) -> Option<SendableRecordBatchStream> {
        let crew = self.tables.crew()?;
        let searches = |scan: &IndexScanExec| scan.is_filtered() && crew.nodes_for(&scan.slices) > 1;
        let is_large_search = plan.exists(|node| Ok(node.downcast_ref().is_some_and(searches))).ok()?;
        is_large_search.then(|| crew.clone().execute(plan.clone(), context.clone(), self.step_bytes))
    }

    fn series_table(&self, values: &ArrayRef) -> Result<Arc<dyn TableSource>> {
        let bytes = values.get_buffer_memory_size();
        if self.series_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > self.step_bytes {
            let problem = format!("the series of one statement may take [{}] bytes together", self.step_bytes);
            return Err(into_plan(too_much_memory(problem)));
        }
        let schema = Arc::new(Schema::new(vec![Field::new("value", values.data_type().clone(), false)]));
        let rows = self.state.config().batch_size();
        // An operator that kept a mere slice would be charged for the whole series.
        let copy = |start: usize| {
            let slice = values.slice(start, rows.min(values.len() - start));
            RecordBatch::try_new(schema.clone(), vec![make_array(copy_array_data(&slice.to_data()))])
        };
        let batches = (0..values.len()).step_by(rows).map(copy).collect::<Result<_, _>>()?;
        Ok(provider_as_source(Arc::new(MemTable::try_new(schema, vec![batches])?)))
    }

    fn constant(&self, expr: Expr) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        let guarded = expr.transform_up(|expr| Ok(Guard(self.step_bytes).apply(expr)))?.data;
        let simplifier = ExprSimplifier::new(context.build());
        let no_columns = DFSchema::empty();
        let typed = simplifier.coerce(guarded, &no_columns)?;
        simplifier.simplify(typed.transform_up(|expr| Ok(CheckArithmetic::apply(expr, &no_columns)))?.data)
    }
}

/// A join can make many batches of one, and a task is only cancelled when it yields.
fn let_joins_yield(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap = |node: Arc<dyn ExecutionPlan>| match node.name().contains("Join") {
        true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as _)),
        false => Ok(Transformed::no(node)),
    };
    plan.transform_up(wrap).data()
}

fn constant_bytes(plan: &LogicalPlan) -> Result<usize> {
    let mut bytes = 0;
    let mut count = |expr: &Expr| {
        match expr {
            Expr::Literal(value, _) => bytes += value.size() - size_of_val(value),
            Expr::InList(_) => return Ok(TreeNodeRecursion::Jump),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut count)))?;
    Ok(bytes)
}

/// Refuses a short statement that the optimizer would blow up, such as layer upon layer of `a + a AS a`.
fn check_size(plan: &LogicalPlan) -> Result<()> {
    if let Some(field) = plan.schema().fields().iter().find(|field| is_deeper(field.data_type(), MAX_TYPE_DEPTH)) {
        return plan_err!("the column [{}] nests more than {MAX_TYPE_DEPTH} levels deep", field.name());
    }
    inlined_sizes(plan).map(drop)
}

/// The number of nodes behind each column of a plan.
fn inlined_sizes(plan: &LogicalPlan) -> Result<HashMap<String, u64>> {
    let mut inputs = HashMap::new();
    for input in plan.inputs() {
        inputs.extend(inlined_sizes(input)?.into_iter().filter(|(_, size)| *size > 1));
    }
    plan.apply_subqueries(|subquery| inlined_sizes(subquery).map(|_| TreeNodeRecursion::Continue))?;
    let sizes = plan.expressions().iter().map(|expr| inlined_size(expr, &inputs)).collect::<Result<Vec<_>>>()?;
    Ok(match plan {
        LogicalPlan::Projection(_) => {
            plan.schema().fields().iter().map(|field| field.name().clone()).zip(sizes).collect()
        }
        _ => inputs,
    })
}

fn inlined_size(expr: &Expr, columns: &HashMap<String, u64>) -> Result<u64> {
    let copies = match expr {
        Expr::Column(column) => return Ok(columns.get(&column.name).copied().unwrap_or(1)),
        Expr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nvl") => 2,
        Expr::Between(_) => 2,
        Expr::InList(list) if list.list.len() <= 3 => 3,
        _ => 1,
    };
    let mut size = 1;
    expr.apply_children(|child| {
        size += copies * inlined_size(child, columns)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    match size > MAX_INLINED_NODES {
        true => plan_err!("an expression is too complex: written out, it has over {MAX_INLINED_NODES} parts"),
        false => Ok(size),
    }
}

fn is_deeper(data_type: &DataType, levels: usize) -> bool {
    let inner = |field: &FieldRef| levels == 0 || is_deeper(field.data_type(), levels - 1);
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => inner(item),
        DataType::Map(entries, _) => inner(entries),
        DataType::Struct(members) => members.iter().any(inner),
        _ => false,
    }
}

impl ContextProvider for Planner {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        if let Some(view) = self.views.get(name.table()) {
            return Ok(provider_as_source(view.clone()));
        }
        let table = self.tables.get(name.table()).ok_or_else(|| plan_datafusion_err!("Unknown index [{name}]"))?;
        Ok(provider_as_source(Arc::new(table.clone())))
    }

    /// A series is made whole by the scalar function of the same name, so that the same limit applies.
    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let function = self.get_function_meta(&name.to_lowercase());
        let Some(function) = function.filter(|own| matches!(own.name(), "generate_series" | "range")) else {
            return plan_err!("Unknown table function [{name}]");
        };
        let call = self.constant(function.call(args))?;
        let physical = self.state.create_physical_expr(call, &DFSchema::empty())?;
        let one_row = RecordBatch::try_from_iter([("", new_null_array(&DataType::Null, 1))])?;
        let lists = physical.evaluate(&one_row)?.into_array(1)?;
        let lists =
            lists.as_list_opt::<i32>().ok_or_else(|| plan_datafusion_err!("[{name}] needs values, not NULL"))?;
        self.series_table(&lists.value(0))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(TypeNames(self.tables.zone().clone())))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let function = self.state.scalar_functions().get(name)?;
        Some(function.inner().with_updated_config(self.options()).map_or_else(|| function.clone(), Arc::new))
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().filter(|name| !name.starts_with(functions::HIDDEN)).cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}

/// Elasticsearch's names for types. Every timestamp is in the request's zone.
#[derive(Debug)]
struct TypeNames(Arc<str>);

impl TypePlanner for TypeNames {
    fn plan_type_field(&self, name: &ast::DataType) -> Result<Option<FieldRef>> {
        let data_type = match name {
            ast::DataType::Datetime(None) => DataType::Timestamp(TimeUnit::Millisecond, Some(self.0.clone())),
            ast::DataType::Timestamp(None, _) => DataType::Timestamp(TimeUnit::Nanosecond, Some(self.0.clone())),
            ast::DataType::Custom(name, _) => match &*name.to_string().to_lowercase() {
                "long" => DataType::Int64,
                "unsigned_long" => DataType::UInt64,
                "keyword" | "ip" => DataType::Utf8,
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
