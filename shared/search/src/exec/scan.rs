//! The scan, as a DataFusion plan.
//!
//! Parts that statistics cannot rule out are cut into slices, which are dealt out to partitions. Each partition filters
//! its slices and feeds them to a [`Consumer`], the partial stage of whatever is being computed. Only the consumers'
//! encoded messages flow through the plan, to the one place that merges them.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_common::{DataFusionError, Result as PlanResult, internal_datafusion_err};
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sluicer_error::{Error, Result};
use sluicer_segment::bitmap;

use super::{Session, Worker};
use crate::rows::Arrays;
use crate::{Rows, Selection};

/// The most rows that are worked on at once.
const SLICE_ROWS: u32 = 1 << 18;
/// The same, when they may not all be needed, or when their sources are read.
const SHORT_SLICE_ROWS: u32 = 1 << 14;
/// Fewer rows are not worth another thread.
const PARTITION_ROWS: usize = 1 << 15;
/// A slice starts at a multiple of this many rows, which is a word of a bitmap.
pub(super) const ALIGNMENT: usize = 64;
/// After this long, a partition lets other queries have its thread.
const TURN: Duration = Duration::from_millis(50);

static MESSAGES: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("message", DataType::LargeBinary, false)])));

/// Which rows of each part a scan looks at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RowSet {
    #[default]
    Live,
    /// Those that came since the cursor that the snapshot was taken with.
    Added,
    /// Those that went since that cursor.
    Removed,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ScanOptions {
    pub rows: RowSet,
    /// Shows the consumer even the slices in which nothing matches.
    pub every_slice: bool,
    /// The consumer reads `_source`, has little memory, or is likely to skip most slices.
    pub short_slices: bool,
    /// One consumer sees all slices.
    pub one_partition: bool,
    pub newest_first: bool,
}

/// A run of rows in one part of a view.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub part: usize,
    pub rows: Range<u32>,
}

impl Slice {
    /// The rows of all of them.
    pub fn count(slices: &[Self]) -> usize {
        slices.iter().map(|slice| slice.rows.len()).sum()
    }
}

impl Selection {
    /// The whole of each part that may have a matching row.
    pub(crate) fn slices(&self, worker: &Worker, options: ScanOptions) -> Result<Vec<Slice>> {
        let whole = |part| Slice { part, rows: 0..self.view().part(part).rows };
        Ok(self.parts_to_read(worker, options)?.into_iter().map(whole).collect())
    }
}

/// The partial stage of a computation. Each partition has its own.
pub trait Consumer: Send + 'static {
    /// Whether these rows could not change the result, so that they need not even be filtered.
    fn skips(&mut self, _rows: &Rows<'_>) -> Result<bool> {
        Ok(false)
    }

    /// May return a message at once, to keep its own memory bounded.
    fn consume(&mut self, rows: &Rows<'_>, matched: &BooleanBuffer) -> Result<Option<Vec<u8>>>;

    /// The last message, or the next while [`Consumer::has_more_to_send`].
    fn finish(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Whether its last message was only a piece. It is given no rows until it has sent the rest.
    fn has_more_to_send(&self) -> bool {
        false
    }

    /// In bytes.
    fn memory(&self) -> usize {
        0
    }
}

/// The columns that a partition read last, which its next slice may share.
#[derive(Default)]
pub struct LastRead(Option<(usize, Arrays)>);

impl LastRead {
    fn of(rows: Rows<'_>) -> Self {
        Self(Some((rows.span().part, rows.into_arrays())))
    }

    fn open<'a>(self, worker: &'a Worker, selection: &'a Selection, slice: Slice) -> Rows<'a> {
        let arrays = self.0.filter(|last| last.0 == slice.part).map(|last| last.1);
        Rows::slice(worker, selection, slice, arrays.unwrap_or_default())
    }
}

type Start = dyn Fn() -> Box<dyn Consumer> + Send + Sync;

impl Session {
    /// Runs consumers over the matching rows, and streams their messages in no particular order.
    pub async fn scan<C: Consumer>(
        &self,
        selection: &Arc<Selection>,
        options: ScanOptions,
        start: impl Fn() -> C + Send + Sync + 'static,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        self.scan_slices(selection, &self.slices(selection, options).await?, options, start)
    }

    /// What a scan would read.
    pub async fn slices(&self, selection: &Arc<Selection>, options: ScanOptions) -> Result<Vec<Slice>> {
        let selection = selection.clone();
        self.run(move |worker| selection.slices(worker, options)).await
    }

    /// Cuts slices short and deals them out to partitions, for a plan that calls [`Session::read_slice`].
    pub fn partitions(&self, selection: &Selection, slices: &[Slice], options: ScanOptions) -> Vec<Vec<Slice>> {
        let most = if options.one_partition { 1 } else { self.context.session_config().target_partitions() };
        deal(selection, slices, options, most)
    }

    /// Calls `read` with a slice and its live rows that match, if there are any. Pass `last` on to the next call.
    pub async fn read_slice<T: Send + 'static>(
        &self,
        selection: Arc<Selection>,
        slice: Slice,
        last: LastRead,
        read: impl FnOnce(&Rows<'_>, &BooleanBuffer) -> Result<T> + Send + 'static,
    ) -> Result<(Option<T>, LastRead)> {
        let filter_and_read = move |worker: &Worker| {
            let rows = last.open(worker, &selection, slice);
            let matched = selection.filter(rows.place().index).select(&rows, None, &rows.live()?)?;
            Ok((matched.has_true().then(|| read(&rows, &matched)).transpose()?, LastRead::of(rows)))
        };
        self.run(filter_and_read).await
    }

    /// [`Session::scan`], for only these slices.
    pub fn scan_slices<C: Consumer>(
        &self,
        selection: &Arc<Selection>,
        slices: &[Slice],
        options: ScanOptions,
        start: impl Fn() -> C + Send + Sync + 'static,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let partitions = self.partitions(selection, slices, options);
        let partitioning = Partitioning::UnknownPartitioning(partitions.len());
        let equivalences = EquivalenceProperties::new(MESSAGES.clone());
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        let plan = ScanExec {
            selection: selection.clone(),
            options,
            partitions,
            start: Arc::new(move || Box::new(start())),
            properties: Arc::new(properties),
        };
        let batches = execute_stream(Arc::new(plan), self.context.clone()).map_err(from_plan_error)?;
        let message = |batch: RecordBatch| Bytes::copy_from_slice(batch.column(0).as_binary::<i64>().value(0));
        Ok(batches.map_ok(message).map_err(from_plan_error).boxed())
    }
}

/// Gives each slice to the partition that has the fewest rows so far, so that all of them move through time together.
fn deal(selection: &Selection, slices: &[Slice], options: ScanOptions, most: usize) -> Vec<Vec<Slice>> {
    let total = Slice::count(slices);
    let count = (total / PARTITION_ROWS).clamp(1, most);
    let longest = if options.short_slices || selection.reads_source() { SHORT_SLICE_ROWS } else { SLICE_ROWS };
    let fair = if count == 1 { usize::MAX } else { (total / count / 2).next_multiple_of(ALIGNMENT) };
    let step = fair.min(longest as usize);
    let cut = |Slice { part, rows }: Slice| {
        let end = rows.end;
        rows.step_by(step).map(move |start| Slice { part, rows: start..end.min(start.saturating_add(step as u32)) })
    };
    let mut slices: Vec<Slice> = slices.iter().cloned().flat_map(cut).collect();
    if options.newest_first {
        slices.reverse();
    }
    let mut partitions = vec![(0, Vec::new()); count];
    for slice in slices {
        if let Some((rows, own)) = partitions.iter_mut().min_by_key(|partition| partition.0) {
            *rows += slice.rows.len();
            own.push(slice);
        }
    }
    partitions.into_iter().map(|partition| partition.1).collect()
}

/// Holds only descriptions and what was compiled from them. Readers come from the task's context.
struct ScanExec {
    selection: Arc<Selection>,
    options: ScanOptions,
    partitions: Vec<Vec<Slice>>,
    start: Arc<Start>,
    properties: Arc<PlanProperties>,
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let worker = context.session_config().get_extension::<Worker>();
        let worker = worker.ok_or_else(|| internal_datafusion_err!("a scan needs a worker in its context"))?;
        let progress = Progress {
            selection: self.selection.clone(),
            options: self.options,
            slices: self.partitions[partition].clone().into_iter(),
            consumer: (self.start)(),
            charge: Charge { worker: worker.clone(), bytes: 0 },
            last_read: LastRead::default(),
        };
        let turns = stream::try_unfold(Some(progress), move |progress| {
            let worker = worker.clone();
            async move {
                let Some(progress) = progress else { return Ok(None) };
                worker.run(|worker| progress.take_turn(worker)).await.map(Some)
            }
        });
        let batches = turns.map_err(|error: Error| DataFusionError::External(Box::new(error)));
        let batches = batches.try_filter_map(|message| async { message.map(to_batch).transpose() });
        Ok(Box::pin(RecordBatchStreamAdapter::new(MESSAGES.clone(), batches)))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScanExec: rows={:?}, partitions={:?}", self.options.rows, self.partitions)
    }
}

/// A partition's part of its session's memory. The session may go on after a scan that was dropped halfway.
struct Charge {
    worker: Arc<Worker>,
    bytes: usize,
}

impl Charge {
    fn set(&mut self, bytes: usize) -> Result<()> {
        self.worker.recharge(&mut self.bytes, bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        _ = self.set(0);
    }
}

/// What is left of one partition.
struct Progress {
    selection: Arc<Selection>,
    options: ScanOptions,
    slices: std::vec::IntoIter<Slice>,
    consumer: Box<dyn Consumer>,
    charge: Charge,
    /// The columns of the last slice's part. The cache may not have room for them.
    last_read: LastRead,
}

impl Progress {
    fn take_turn(mut self, worker: &Worker) -> Result<(Option<Vec<u8>>, Option<Self>)> {
        let started = Instant::now();
        while !self.consumer.has_more_to_send()
            && let Some(slice) = self.slices.next()
        {
            worker.check()?;
            let selection = self.selection.clone();
            let rows = std::mem::take(&mut self.last_read).open(worker, &selection, slice);
            let message = self.consume(&rows)?;
            self.last_read = LastRead::of(rows);
            self.charge.set(self.consumer.memory())?;
            if message.is_some() || started.elapsed() > TURN {
                return Ok((message, Some(self)));
            }
        }
        let message = self.consumer.finish()?;
        let goes_on = self.consumer.has_more_to_send() || !self.slices.as_slice().is_empty();
        self.charge.set(if goes_on { self.consumer.memory() } else { 0 })?;
        Ok((message, goes_on.then_some(self)))
    }

    fn consume(&mut self, rows: &Rows<'_>) -> Result<Option<Vec<u8>>> {
        let part = self.selection.view().part(rows.span().part);
        if self.consumer.skips(rows)? {
            return Ok(None);
        }
        let candidates = match self.options.rows {
            RowSet::Live => rows.live()?,
            RowSet::Added => rows.among(&bitmap::decode(&part.added)?),
            RowSet::Removed => rows.among(&bitmap::decode(&part.removed)?),
        };
        let matched = self.selection.filter(rows.place().index).select(rows, None, &candidates)?;
        if self.options.every_slice || matched.has_true() { self.consumer.consume(rows, &matched) } else { Ok(None) }
    }
}

fn to_batch(message: Vec<u8>) -> PlanResult<RecordBatch> {
    let column = LargeBinaryArray::new(OffsetBuffer::from_lengths([message.len()]), Buffer::from_vec(message), None);
    Ok(RecordBatch::try_new(MESSAGES.clone(), vec![Arc::new(column)])?)
}

fn from_plan_error(error: DataFusionError) -> Error {
    let own =
        if let DataFusionError::External(cause) = error.find_root() { cause.downcast_ref::<Error>() } else { None };
    own.cloned().unwrap_or_else(|| Error::internal(&error))
}
