//! The leaf of every plan: search's slices of matching rows, as batches.
//!
//! The node holds a selection, slices and what was compiled from them. Its way to storage comes from the task's context.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{ArrayRef, BooleanArray, ListArray, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::buffer::{BooleanBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, FieldRef, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result as PlanResult, ScalarValue, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use futures::{TryStreamExt, stream};
use sluicer_error::Result;
use sluicer_mapping::Field;
use sluicer_search::{BoundField, Condition, LastRead, Query, Rows, Selection, Slice};

use super::{Column, Origin, Recipe, arrays, schema_of};
use crate::Source;
use crate::error::{bad_value, into_plan};

/// A batch of large values has fewer rows.
const BATCH_BYTES: usize = 8 << 20;

/// By the name of their table.
pub(crate) struct Sources(pub HashMap<String, Arc<dyn Source>>);

pub(crate) struct IndexScanExec {
    pub recipe: Recipe,
    pub selection: Arc<Selection>,
    /// All that it reads, before it was dealt out.
    pub slices: Vec<Slice>,
    pub partitions: Vec<Vec<Slice>>,
    shape: Arc<Shape>,
    properties: Arc<PlanProperties>,
}

/// What to make of the matching rows.
struct Shape {
    schema: SchemaRef,
    inputs: Vec<Input>,
    limit: usize,
    is_lenient: bool,
    scanned: Arc<AtomicU64>,
}

enum Input {
    Field(BoundField),
    Declared(Arc<Field>, Option<ScalarValue>),
    Condition(Condition),
}

/// One input, for a whole slice.
enum Loaded {
    Field(Arc<Field>, sluicer_mapping::Column),
    Declared(Arc<Field>, Option<ScalarValue>, sluicer_mapping::Column),
    Unmapped,
    Condition(BooleanBuffer),
}

impl IndexScanExec {
    /// `scanned` will count the rows that it passes on.
    pub(super) async fn plan(recipe: Recipe, source: &dyn Source, scanned: Arc<AtomicU64>) -> Result<Self> {
        let selection = recipe.select(source)?;
        let slices = source.session().slices(&selection, recipe.options()).await?;
        Self::new(recipe, source, (selection, slices), scanned)
    }

    /// The same scan on a worker, for some of its slices.
    pub fn of_share(recipe: Recipe, source: &dyn Source, slices: Vec<Slice>) -> Result<Self> {
        let selection = recipe.select(source)?;
        Self::new(recipe, source, (selection, slices), Arc::default())
    }

    fn new(
        recipe: Recipe,
        source: &dyn Source,
        (selection, slices): (Arc<Selection>, Vec<Slice>),
        scanned: Arc<AtomicU64>,
    ) -> Result<Self> {
        let bind = |column: &Column| match &column.origin {
            Origin::Field => Ok(Input::Field(selection.bind_field(&column.name))),
            Origin::Array(field) => Ok(Input::Field(selection.bind_field(field))),
            Origin::Declared { field, .. } => Ok(Input::Declared(field.clone(), column.default.clone())),
            Origin::Condition(query) => selection.bind_condition(&Query::parse(query.clone())?).map(Input::Condition),
            Origin::Conflict(error) => Err(error.clone()),
        };
        let (schema, inputs) = (schema_of(&recipe.columns), recipe.columns.iter().map(bind).collect::<Result<_>>()?);
        let mut partitions = source.session().partitions(&selection, &slices, recipe.options());
        // Only a plan for several partitions can be spread.
        if recipe.limit.is_none() && source.crew().is_some_and(|crew| crew.nodes_for(&slices) > 1) {
            partitions.resize(partitions.len().max(2), Vec::new());
        }
        let properties = leaf_properties(schema.clone(), partitions.len());
        let limit = recipe.limit.unwrap_or(usize::MAX);
        let shape = Arc::new(Shape { schema, inputs, limit, is_lenient: recipe.is_lenient, scanned });
        Ok(Self { recipe, selection, slices, partitions, shape, properties })
    }

    pub fn is_filtered(&self) -> bool {
        self.recipe.query.is_some()
    }

    pub fn scanned(&self) -> Arc<AtomicU64> {
        self.shape.scanned.clone()
    }

    pub fn batches(
        &self,
        source: Arc<dyn Source>,
        slices: Vec<Slice>,
        batch_rows: usize,
    ) -> BoxStream<'static, PlanResult<RecordBatch>> {
        let shape = self.shape.clone();
        let slices = self.read(source, slices, move |rows, matched| shape.clone().load(rows, matched, batch_rows));
        Box::pin(slices.map_ok(|batches| stream::iter(batches.into_iter().flatten())).try_flatten())
    }

    /// At least the bytes of the text in any one row. It only looks at the columns, which the scan then finds cached.
    pub async fn widest_row(&self, context: &TaskContext) -> PlanResult<usize> {
        let has_text = |field: &FieldRef| !field.data_type().is_primitive() && *field.data_type() != DataType::Boolean;
        if !self.shape.schema.fields().iter().any(has_text) {
            return Ok(0);
        }
        let shape = self.shape.clone();
        let measure = move |rows: &Rows<'_>, matched: &BooleanBuffer| {
            let inputs = shape.inputs.iter().zip(shape.schema.fields()).filter(|(_, field)| has_text(field));
            inputs
                .map(|(input, _)| Ok(input.load(rows, matched)?.values().map_or(0, arrays::widest)))
                .sum::<Result<usize>>()
        };
        let source = self.source(context)?;
        let partitions =
            self.partitions.iter().map(|slices| self.read(source.clone(), slices.clone(), measure.clone()));
        let widths = stream::select_all(partitions);
        widths.try_fold(0, |most, width| std::future::ready(Ok(most.max(width.unwrap_or(0))))).await
    }

    fn source(&self, context: &TaskContext) -> PlanResult<Arc<dyn Source>> {
        let (sources, table) = (context.session_config().get_extension::<Sources>(), &self.recipe.table);
        let source = sources.and_then(|sources| sources.0.get(table).cloned());
        source.ok_or_else(|| internal_datafusion_err!("the context has no source for [{table}]"))
    }

    /// What `visit` makes of each slice that has matching rows.
    fn read<T: Send + 'static>(
        &self,
        source: Arc<dyn Source>,
        slices: Vec<Slice>,
        visit: impl Fn(&Rows<'_>, &BooleanBuffer) -> Result<T> + Clone + Send + 'static,
    ) -> BoxStream<'static, PlanResult<Option<T>>> {
        let selection = self.selection.clone();
        let start = (slices.into_iter(), LastRead::default());
        let slices = stream::try_unfold(start, move |(mut slices, last)| {
            let (source, selection, visit) = (source.clone(), selection.clone(), visit.clone());
            async move {
                let Some(slice) = slices.next() else { return Ok::<_, DataFusionError>(None) };
                let (made, last) =
                    source.session().read_slice(selection, slice, last, visit).await.map_err(into_plan)?;
                Ok(Some((made, (slices, last))))
            }
        });
        Box::pin(slices)
    }

    /// Before filtering.
    fn rows(&self) -> usize {
        Slice::count(&self.slices)
    }
}

pub(crate) fn leaf_properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let (equivalences, partitioning) =
        (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    Arc::new(PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded))
}

impl Input {
    fn load(&self, rows: &Rows<'_>, matched: &BooleanBuffer) -> Result<Loaded> {
        match self {
            Self::Field(field) => {
                Ok(rows.values(field, matched)?.map_or(Loaded::Unmapped, |own| Loaded::Field(own.0, own.1)))
            }
            Self::Declared(field, default) => {
                let values = sluicer_mapping::Column::new(field, rows.array(&field.column)?.as_ref(), rows.count())?;
                Ok(Loaded::Declared(field.clone(), default.clone(), values))
            }
            Self::Condition(condition) => rows.meeting(condition, matched).map(Loaded::Condition),
        }
    }
}

impl Loaded {
    fn values(&self) -> Option<&sluicer_mapping::Column> {
        if let Self::Field(_, values) | Self::Declared(.., values) = self { Some(values) } else { None }
    }
}

impl Shape {
    fn load(self: Arc<Self>, rows: &Rows<'_>, matched: &BooleanBuffer, batch_rows: usize) -> Result<Batches> {
        let loaded = self.inputs.iter().map(|input| input.load(rows, matched)).collect::<Result<_>>()?;
        let rows: ScalarBuffer<u32> = match matched.count_set_bits() {
            all if all == matched.len() => (0..all.min(self.limit) as u32).collect(),
            _ => matched.set_indices_u32().take(self.limit).collect(),
        };
        self.scanned.fetch_add(rows.len() as u64, Ordering::Relaxed);
        Ok(Batches { shape: self, loaded, rows, batch_rows })
    }

    fn array(&self, column: &ArrowField, loaded: &Loaded, rows: &ScalarBuffer<u32>) -> PlanResult<ArrayRef> {
        match (loaded, column.data_type()) {
            (Loaded::Field(field, values), DataType::List(item)) => arrays::lists(field, values, rows, item),
            (Loaded::Field(field, values), wanted) => match arrays::find_multi_valued(values, rows) {
                Some(row) if !self.is_lenient => Err(into_plan(bad_value(format!(
                    "Field [{name}] has [{count}] values in one document, where one is needed. Read them all with \
                     ARRAY_OF({name}), or leave the field out with SELECT * EXCEPT ({name})",
                    name = column.name(),
                    count = values.slots(row as usize).len(),
                )))),
                _ => arrays::firsts(field, values, rows, wanted),
            },
            (Loaded::Declared(field, default, values), wanted) => {
                super::declared::array((field, default.as_ref()), values, rows, wanted)
            }
            (Loaded::Unmapped, DataType::List(item)) => {
                let (offsets, values) = (OffsetBuffer::new_zeroed(rows.len()), new_null_array(item.data_type(), 0));
                Ok(Arc::new(ListArray::try_new(item.clone(), offsets, values, None)?))
            }
            (Loaded::Unmapped, wanted) => Ok(new_null_array(wanted, rows.len())),
            (Loaded::Condition(met), _) => {
                Ok(Arc::new(BooleanArray::from(BooleanBuffer::collect_bool(rows.len(), |at| {
                    met.value(rows[at] as usize)
                }))))
            }
        }
    }
}

/// The matching rows of one slice that have not been sent yet.
struct Batches {
    shape: Arc<Shape>,
    loaded: Vec<Loaded>,
    rows: ScalarBuffer<u32>,
    batch_rows: usize,
}

impl Batches {
    fn bytes(&self, count: usize) -> usize {
        self.loaded.iter().filter_map(Loaded::values).map(|values| arrays::bytes(values, &self.rows[..count])).sum()
    }

    fn batch(&self, rows: &ScalarBuffer<u32>) -> PlanResult<RecordBatch> {
        let columns = self.shape.schema.fields().iter().zip(&self.loaded);
        let arrays =
            columns.map(|(column, loaded)| self.shape.array(column, loaded, rows)).collect::<PlanResult<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(self.shape.schema.clone(), arrays, &options)?)
    }
}

impl Iterator for Batches {
    type Item = PlanResult<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut count = self.rows.len().min(self.batch_rows);
        while count > 1 && self.bytes(count) > BATCH_BYTES {
            count /= 2;
        }
        let rows = self.rows.slice(0, count);
        self.rows = self.rows.slice(count, self.rows.len() - count);
        (count > 0).then(|| self.batch(&rows))
    }
}

impl ExecutionPlan for IndexScanExec {
    fn name(&self) -> &str {
        "IndexScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    /// With it, a join builds its hash table from the smaller side.
    fn partition_statistics(&self, _: Option<usize>) -> PlanResult<Arc<Statistics>> {
        let rows = Precision::Inexact(self.rows().min(self.shape.limit));
        Ok(Arc::new(Statistics::new_unknown(&self.shape.schema).with_num_rows(rows)))
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let (slices, batch_rows) = (self.partitions[partition].clone(), context.session_config().batch_size());
        let batches = self.batches(self.source(&context)?, slices, batch_rows);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

impl DisplayAs for IndexScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.shape.schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(
            f,
            "{self:?}: rows={}, partitions={}, columns=[{}]",
            self.rows(),
            self.partitions.len(),
            columns.join(", ")
        )
    }
}

impl fmt::Debug for IndexScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IndexScanExec {}", self.recipe.table)
    }
}
