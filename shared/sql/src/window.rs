//! Counts the rows that a window holds, and the values that it will make of them, against the query's memory.
//!
//! DataFusion counts neither, and makes a value for every row that it holds at once. So each batch is charged on its
//! way in, by an estimate that errs on the high side, and a row's charge ends when the row comes out.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::compute::{cast, partition};
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::WindowFrameBound::{CurrentRow, Following, Preceding};
use datafusion::logical_expr::WindowFrameUnits;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, WindowExpr};
use futures::StreamExt;
use parking_lot::Mutex;

use crate::width::{is_variable, widest};

/// Like the batches between any two operators, this much is not counted. The sort below may have filled the pool.
const UNCOUNTED_BYTES: usize = 16 << 20;
const BYTES_OF_AN_OFFSET: usize = 4;

/// None, unless the node is a window.
pub(crate) fn functions_of(node: &dyn ExecutionPlan) -> &[Arc<dyn WindowExpr>] {
    let bounded = || node.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    node.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr).or_else(bounded).unwrap_or_default()
}

pub(crate) fn count_windows(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap = |node: Arc<dyn ExecutionPlan>| match functions_of(&*node).is_empty() {
        true => Ok(Transformed::no(node)),
        false => Ok(Transformed::yes(Arc::new(CountWindowExec::new(node)) as _)),
    };
    Ok(plan.transform_up(wrap)?.data)
}

pub(crate) fn makes_variable_values(function: &Arc<dyn WindowExpr>) -> bool {
    function.field().is_ok_and(|field| is_variable(field.data_type()))
}

/// A function whose values are texts or arrays.
struct Function {
    expr: Arc<dyn WindowExpr>,
    /// How many rows one value can come from.
    reach: usize,
    /// Whether a value has all of those rows, and not one of them.
    collects: bool,
    /// Of its arguments in the current partition: the most bytes in a row, and on average in a batch.
    widest: usize,
    usual: usize,
}

impl Function {
    fn new(expr: Arc<dyn WindowExpr>) -> Self {
        let (frame, is_named) = (expr.get_window_frame(), |name: &&str| expr.name().starts_with(&format!("{name}(")));
        let rows = |bound: &_| match bound {
            CurrentRow => Some(0),
            Preceding(ScalarValue::UInt64(rows)) | Following(ScalarValue::UInt64(rows)) => *rows,
            _ => None,
        };
        let reach = match (frame.units, rows(&frame.start_bound).zip(rows(&frame.end_bound))) {
            _ if ["lag", "lead"].iter().any(is_named) && !expr.name().contains("IGNORE NULLS") => 1,
            (WindowFrameUnits::Rows, Some((before, after))) => before.saturating_add(after).saturating_add(1) as usize,
            _ => usize::MAX,
        };
        let picks_one = ["min", "max", "any_value", "first_value", "last_value", "nth_value", "lag", "lead"];
        Self { reach, collects: !picks_one.iter().any(is_named), widest: 0, usual: 0, expr }
    }

    fn bytes_of_each_row(&self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let mut bytes = vec![BYTES_OF_AN_OFFSET; batch.num_rows()];
        for values in self.expr.evaluate_args(batch)? {
            if values.data_type().is_string() {
                let lengths = cast(&length(&values)?, &DataType::UInt64)?;
                let lengths = lengths.as_primitive::<UInt64Type>().iter().map(Option::unwrap_or_default);
                bytes.iter_mut().zip(lengths).for_each(|(own, length)| *own += length as usize);
            } else {
                let most = widest(&values);
                bytes.iter_mut().for_each(|own| *own += most);
            }
        }
        Ok(bytes)
    }

    /// The bytes of a value, once the partition has `rows` rows that end with `latest`.
    fn value_bytes(&mut self, latest: &[usize], rows: usize) -> usize {
        if latest.len() == rows {
            (self.widest, self.usual) = (0, 0);
        }
        self.widest = latest.iter().fold(self.widest, |widest, own| widest.max(*own));
        self.usual = self.usual.max(latest.iter().sum::<usize>().div_ceil(latest.len()));
        let whole_frame = self.reach.min(rows).saturating_mul(self.usual);
        if self.collects { whole_frame } else { whole_frame.min(self.widest) }
    }
}

/// Neighbouring rows that are charged alike.
struct Run {
    rows: usize,
    bytes_each: usize,
}

struct Held {
    functions: Vec<Function>,
    /// The rows of the current partition so far, and its key.
    partition: (usize, Vec<ScalarValue>),
    /// The oldest first.
    runs: VecDeque<Run>,
    bytes: usize,
    reservation: MemoryReservation,
}

impl Held {
    fn enter(&mut self, batch: &RecordBatch) -> Result<()> {
        let stored = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
        let row_bytes = stored.sum::<Result<usize, _>>()?.div_ceil(batch.num_rows().max(1));
        match self.functions.is_empty() || batch.num_rows() == 0 {
            true => self.push(Run { rows: batch.num_rows(), bytes_each: row_bytes }),
            false => self.enter_partitions(batch, row_bytes)?,
        }
        self.reservation.try_resize(self.bytes.saturating_sub(UNCOUNTED_BYTES))
    }

    fn enter_partitions(&mut self, batch: &RecordBatch, row_bytes: usize) -> Result<()> {
        let key_column = |key: &Arc<dyn PhysicalExpr>| key.evaluate(batch)?.into_array(batch.num_rows());
        let keys = self.functions[0].expr.partition_by().iter().map(key_column).collect::<Result<Vec<ArrayRef>>>()?;
        let key_at = |row| keys.iter().map(|key| ScalarValue::try_from_array(key, row)).collect::<Result<Vec<_>>>();
        let arguments = self.functions.iter().map(|own| own.bytes_of_each_row(batch)).collect::<Result<Vec<_>>>()?;
        let whole = || std::iter::once(0..batch.num_rows()).collect();
        let ranges = if keys.is_empty() { whole() } else { partition(&keys)?.ranges() };
        let mut earlier = if key_at(0)? == self.partition.1 { self.partition.0 } else { 0 };
        for range in ranges {
            let waiting = self.take_newest(earlier);
            self.partition.0 = std::mem::take(&mut earlier) + range.len();
            let values = self.functions.iter_mut().zip(&arguments);
            let values = values.map(|(own, bytes)| own.value_bytes(&bytes[range.clone()], self.partition.0));
            let bytes_each = values.fold(row_bytes, usize::saturating_add);
            self.push(Run { rows: waiting + range.len(), bytes_each });
        }
        self.partition.1 = key_at(batch.num_rows() - 1)?;
        Ok(())
    }

    /// The rows of a partition that goes on, and that are still held. Their values may come from the later rows.
    fn take_newest(&mut self, earlier: usize) -> usize {
        let Some(run) = self.runs.pop_back_if(|_| earlier > 0) else { return 0 };
        self.bytes -= run.rows * run.bytes_each;
        run.rows
    }

    fn push(&mut self, run: Run) {
        self.bytes = self.bytes.saturating_add(run.rows.saturating_mul(run.bytes_each));
        self.runs.push_back(run);
    }

    fn leave(&mut self, mut rows: usize) {
        while let Some(oldest) = self.runs.front_mut().filter(|_| rows > 0) {
            let leaving = rows.min(oldest.rows);
            (oldest.rows, rows) = (oldest.rows - leaving, rows - leaving);
            self.bytes -= leaving * oldest.bytes_each;
            self.runs.pop_front_if(|oldest| oldest.rows == 0);
        }
    }
}

/// Stands above a window. While it runs, a second one stands below the window, and shares what is held.
#[derive(Clone)]
pub(crate) struct CountWindowExec {
    input: Arc<dyn ExecutionPlan>,
    held_above: Option<Arc<Mutex<Held>>>,
}

impl CountWindowExec {
    pub fn new(window: Arc<dyn ExecutionPlan>) -> Self {
        Self { input: window, held_above: None }
    }
}

impl ExecutionPlan for CountWindowExec {
    fn name(&self) -> &str {
        "CountWindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(inputs.remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if let Some(held) = self.held_above.clone() {
            let enter = move |batch: RecordBatch| held.lock().enter(&batch).map(|()| batch);
            let batches = self.input.execute(partition, context)?.map(move |batch| enter(batch?));
            return Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)));
        }
        let variable = functions_of(&*self.input).iter().filter(|function| makes_variable_values(function));
        let held = Arc::new(Mutex::new(Held {
            functions: variable.cloned().map(Function::new).collect(),
            partition: Default::default(),
            runs: VecDeque::new(),
            bytes: 0,
            reservation: MemoryConsumer::new("window").register(context.memory_pool()),
        }));
        let below = |input| Ok(Transformed::yes(Arc::new(Self { input, held_above: Some(held.clone()) }) as _));
        let batches = self.input.clone().map_children(below)?.data.execute(partition, context)?;
        let batches = batches.inspect(move |batch| held.lock().leave(batch.as_ref().map_or(0, RecordBatch::num_rows)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

impl fmt::Debug for CountWindowExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for CountWindowExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
