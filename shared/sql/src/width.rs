//! Keeps the batches of joins, `UNNEST` and subqueries within the memory limit.
//!
//! They can copy one row into every row of a batch, and the memory pool does not count batches. So a query with wide
//! stored values runs with fewer rows in a batch, and a computed value that is still too wide is refused.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

use crate::error::{into_plan, too_much_memory};
use crate::table::IndexScanExec;
use crate::window::{count_windows, functions_of, makes_variable_values};

/// For a join over computed text or arrays, whose width nothing tells beforehand.
const CAUTIOUS_ROWS: usize = 512;

pub(crate) fn is_variable(data_type: &DataType) -> bool {
    data_type.is_nested() || data_type.is_string() || data_type.is_binary()
}

/// Whether `node` can copy one row of its input `child` into many.
fn copies_rows(node: &Arc<dyn ExecutionPlan>, child: &Arc<dyn ExecutionPlan>) -> bool {
    match node.downcast_ref::<ScalarSubqueryExec>() {
        Some(own) => !Arc::ptr_eq(own.input(), child) && is_variable(child.schema().field(0).data_type()),
        None => node.name().contains("Join") || node.is::<UnnestExec>(),
    }
}

/// How many rows a batch may have, to take at most `bytes`.
pub(crate) async fn most_rows(plan: &Arc<dyn ExecutionPlan>, context: &TaskContext, bytes: usize) -> Result<usize> {
    let (mut pending, mut width, mut most) = (vec![(plan, false)], 1, usize::MAX);
    while let Some((node, is_copied)) = pending.pop() {
        let repeats = is_copied || functions_of(&**node).iter().any(makes_variable_values);
        pending.extend(node.children().into_iter().map(|child| (child, repeats || copies_rows(node, child))));
        if let Some(scan) = node.downcast_ref::<IndexScanExec>().filter(|_| is_copied) {
            width += scan.widest_row(context).await?;
        }
        if is_copied && may_widen(node) {
            most = CAUTIOUS_ROWS;
        }
    }
    Ok((bytes / width).clamp(1, most))
}

/// Whether the node makes a text or an array that it was not given.
fn may_widen(node: &Arc<dyn ExecutionPlan>) -> bool {
    let renamed = node.downcast_ref::<ProjectionExec>().map_or(&[][..], ProjectionExec::expr);
    let is_given = |name: &str| {
        node.children().iter().any(|child| child.schema().index_of(name).is_ok())
            || renamed.iter().any(|own| own.alias == name && own.expr.is::<Column>())
    };
    let is_new = |field: &FieldRef| is_variable(field.data_type()) && !is_given(field.name());
    !node.children().is_empty() && node.schema().fields().iter().any(is_new)
}

/// Refuses a row that would take more than `bytes` if it filled a batch, and counts what windows hold.
pub(crate) fn check_copied_rows(plan: Arc<dyn ExecutionPlan>, bytes: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap = |node: Arc<dyn ExecutionPlan>| {
        let lists = node.downcast_ref::<UnnestExec>().map_or(&[][..], UnnestExec::list_column_indices);
        let unnested: Arc<[usize]> = lists.iter().map(|list| list.index_in_input_schema).collect();
        let check = |input| Arc::new(CheckWidthExec { input, unnested: unnested.clone(), bytes }) as _;
        node.clone().map_children(|input| {
            Ok(if copies_rows(&node, &input) { Transformed::yes(check(input)) } else { Transformed::no(input) })
        })
    };
    count_windows(plan.transform_up(wrap)?.data)
}

#[derive(Clone, Debug)]
pub(crate) struct CheckWidthExec {
    pub input: Arc<dyn ExecutionPlan>,
    /// The columns that are taken apart, and not copied.
    pub unnested: Arc<[usize]>,
    pub bytes: usize,
}

impl CheckWidthExec {
    fn check(&self, batch: RecordBatch, batch_rows: usize) -> Result<RecordBatch> {
        let copied = batch.columns().iter().enumerate().filter(|(at, _)| !self.unnested.contains(at));
        let (width, most) = (copied.map(|(_, column)| widest(column)).sum::<usize>(), self.bytes / batch_rows);
        let problem = || {
            format!("a join, UNNEST or subquery would copy a row of about [{width}] bytes, and the limit is [{most}]")
        };
        if width > most { Err(into_plan(too_much_memory(problem()))) } else { Ok(batch) }
    }
}

/// About how many bytes the largest value takes.
pub(crate) fn widest(array: &dyn Array) -> usize {
    let longest = |offsets: &[i32]| offsets.windows(2).map(|ends| (ends[1] - ends[0]) as usize).max().unwrap_or(0);
    match array.data_type() {
        DataType::Utf8 => longest(array.as_string::<i32>().value_offsets()),
        DataType::Binary => longest(array.as_binary::<i32>().value_offsets()),
        DataType::Utf8View => array.as_string_view().lengths().max().unwrap_or(0) as usize,
        DataType::Struct(_) => array.as_struct().columns().iter().map(|member| widest(member)).sum(),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let (count, items) = (longest(lists.value_offsets()), lists.values());
            (count * (items.get_buffer_memory_size() / items.len().max(1))).max(widest(items))
        }
        other => other.primitive_width().unwrap_or_else(|| array.get_buffer_memory_size() / array.len().max(1)),
    }
}

impl ExecutionPlan for CheckWidthExec {
    fn name(&self) -> &str {
        "CheckWidthExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: inputs.remove(0), ..Arc::unwrap_or_clone(self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (own, batch_rows) = (self.clone(), context.session_config().batch_size());
        let batches = self.input.execute(partition, context)?.map(move |batch| own.check(batch?, batch_rows));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

impl DisplayAs for CheckWidthExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
