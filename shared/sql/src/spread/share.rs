//! The leaf of a stage: one node's share of a scan, as plain data. The worker opens it when it is first read.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use datafusion_distributed::DistributedLeafExec;
use datafusion_proto::protobuf;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use prost::Message;
use sluicer_search::{Selection, Share, Slice};
use tokio::sync::OnceCell;

use super::worker::Visit;
use super::{Crew, Plan};
use crate::Source;
use crate::error::into_plan;
use crate::table::{IndexScanExec, Recipe, leaf_properties};

#[derive(Clone, Message)]
pub(super) struct Order {
    #[prost(string, tag = 1)]
    node: String,
    #[prost(message, required, tag = 2)]
    share: Share,
    /// An errand, or a statement's [`Recipe`].
    #[prost(bytes = "bytes", tag = 3)]
    work: Bytes,
    #[prost(bool, tag = 4)]
    is_errand: bool,
    #[prost(message, required, tag = 5)]
    schema: protobuf::Schema,
    #[prost(uint32, tag = 6)]
    partitions: u32,
}

#[derive(Clone)]
pub(super) struct ShareExec {
    pub order: Arc<Order>,
    properties: Arc<PlanProperties>,
    opened: Arc<OnceCell<(IndexScanExec, Arc<dyn Source>)>>,
}

/// A leaf whose batches each hold one message of the errand.
pub(super) fn of_errand(selection: &Selection, assigned: Vec<(String, Vec<Slice>)>, work: Bytes) -> Result<Plan> {
    let schema = (&Schema::new(vec![Field::new("message", DataType::LargeBinary, false)])).try_into()?;
    let shares =
        shares(selection, assigned, Order { work, is_errand: true, schema, partitions: 1, ..Order::default() })?;
    Ok(Arc::new(DistributedLeafExec::try_new(shares[0].clone(), shares)?))
}

/// A leaf that gives the rows of `scan`, which is `plan`, in so many tasks.
pub(super) fn of_scan(crew: &Crew, plan: &Plan, scan: &IndexScanExec, tasks: usize) -> Result<Plan> {
    let order = Order {
        work: scan.recipe.encode()?.into(),
        schema: plan.schema().as_ref().try_into()?,
        partitions: plan.output_partitioning().partition_count() as u32,
        ..Order::default()
    };
    let shares = shares(&scan.selection, crew.assign_to(tasks, scan.selection.view(), &scan.slices), order)?;
    Ok(Arc::new(DistributedLeafExec::try_new(plan.clone(), shares)?))
}

fn shares(selection: &Selection, assigned: Vec<(String, Vec<Slice>)>, common: Order) -> Result<Vec<Plan>> {
    let leaf = |(node, slices): (String, Vec<Slice>)| {
        ShareExec::leaf(Order { node, share: Share::new(selection, &slices).map_err(into_plan)?, ..common.clone() })
    };
    assigned.into_iter().map(leaf).collect()
}

impl ShareExec {
    pub fn leaf(order: Order) -> Result<Plan> {
        let properties = leaf_properties(Arc::new(Schema::try_from(&order.schema)?), order.partitions as usize);
        Ok(Arc::new(Self { order: Arc::new(order), properties, opened: Arc::default() }))
    }

    async fn messages(self, visit: Arc<Visit>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (share, errand, schema) = (self.order.share.clone(), self.order.work.clone(), self.schema());
        let messages = visit.ask(|host| async move { host.run(share, errand).await }).await?;
        Ok(messages.map(move |message| to_batch(&schema, &message.map_err(into_plan)?)).boxed())
    }

    async fn rows(
        self,
        visit: Arc<Visit>,
        partition: usize,
        batch_rows: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (scan, source) = self.opened.get_or_try_init(|| self.open(&visit)).await?;
        // This node may have more cores than the plan has partitions.
        let slices = scan.partitions.iter().skip(partition).step_by(self.order.partitions as usize).flatten();
        let batches = scan.batches(source.clone(), slices.cloned().collect(), batch_rows);
        Ok(batches.inspect_ok(move |batch| visit.rows_scanned.add(batch.num_rows())).boxed())
    }

    async fn open(&self, visit: &Visit) -> Result<(IndexScanExec, Arc<dyn Source>)> {
        let (share, recipe) = (self.order.share.clone(), Recipe::decode(&self.order.work, &self.schema())?);
        let source = visit.ask(|host| async move { host.open(share).await }).await?;
        let scan = IndexScanExec::of_share(recipe, &*source, self.order.share.slices()).map_err(into_plan)?;
        Ok((scan, source))
    }
}

fn to_batch(schema: &SchemaRef, message: &[u8]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema.clone(), vec![Arc::new(LargeBinaryArray::from_vec(vec![message]))])?)
}

impl ExecutionPlan for ShareExec {
    fn name(&self) -> &str {
        "ShareExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let config = context.session_config();
        let visit = config.get_extension().ok_or_else(|| internal_datafusion_err!("only a worker reads a share"))?;
        let batches = match self.order.is_errand {
            true => self.clone().messages(visit).try_flatten_stream().boxed(),
            false => self.clone().rows(visit, partition, config.batch_size()).try_flatten_stream().boxed(),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

impl DisplayAs for ShareExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Debug for ShareExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShareExec: node={}, rows={}", self.order.node, Slice::count(&self.order.share.slices()))
    }
}
