//! How a stage gets to a worker, and the proof that it arrives as it left.
//!
//! The library sends functions by name only. So a [`Manifest`] lists the names, from which a worker makes the same
//! functions. Before anything is sent, the coordinator encodes and decodes each stage as a worker will.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err, plan_err};
use datafusion::config::{ConfigNonZeroUsize, ConfigOptions};
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{AggregateUDF, Expr, Operator, ScalarUDF, WindowUDF, binary_expr, lit};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{ExecutionPlanProperties, displayable};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{DistributedCodec, DistributedLeafExec, NetworkBoundaryExt};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use http::HeaderValue;
use parking_lot::Mutex;
use prost::Message;
use sluicer_error::Error;

use super::Plan;
use super::share::{Order, ShareExec};
use crate::functions::Guard;
use crate::pinot;
use crate::planner::base_state;
use crate::rewrite::ON_ITS_OWN;
use crate::width::CheckWidthExec;
use crate::window::{CountWindowExec, functions_of};

static BASE: LazyLock<SessionState> = LazyLock::new(base_state);

/// These share state with the steps below them.
const BOUND_STEPS: [&str; 2] = ["AnalyzeExec", "ScalarSubqueryExec"];
/// What DataFusion's encoding drops from a window function without a word. Only its debugging form shows them.
const LOST_FROM_WINDOWS: [&str; 3] = ["ignore_nulls: true", "is_reversed: true", "filter: Some("];

/// What the stages of a statement need besides their plans.
#[derive(Message)]
pub(super) struct Manifest {
    #[prost(string, optional, tag = 1)]
    zone: Option<String>,
    #[prost(uint64, tag = 2)]
    batch_rows: u64,
    #[prost(uint64, tag = 3)]
    sort_spill_bytes: u64,
    #[prost(uint64, tag = 4)]
    step_bytes: u64,
    #[prost(string, repeated, tag = 5)]
    scalar_functions: Vec<String>,
}

impl Manifest {
    /// Fails if a stage of `plan` cannot travel.
    pub fn of(plan: &Plan, context: &TaskContext, step_bytes: usize) -> Result<Self> {
        let options = context.session_config().options();
        let (codec, mut parcels) = (Codec::default(), Vec::new());
        for stage in remote_stages(plan)? {
            parcels.push((physical_plan_to_bytes_with_extension_codec(stage.clone(), &codec)?, stage));
        }
        let mut names = BTreeSet::new();
        for used in codec.scalar_functions.lock().iter() {
            let forms = scalar_function(used.name(), options, step_bytes);
            if !forms.is_some_and(|forms| forms.iter().any(|form| **form == *used)) {
                return plan_err!("other nodes do not have the function [{}]", used.name());
            }
            names.insert(used.name().to_owned());
        }
        let manifest = Self {
            zone: options.execution.time_zone.clone(),
            batch_rows: options.execution.batch_size.get() as u64,
            sort_spill_bytes: options.execution.sort_spill_reservation_bytes as u64,
            step_bytes: step_bytes as u64,
            scalar_functions: names.into_iter().collect(),
        };
        let worker = manifest.equip(SessionConfig::new())?.build().task_ctx();
        for (bytes, stage) in parcels {
            let arrived = physical_plan_from_bytes_with_extension_codec(&bytes, &worker, &codec)?;
            let [before, after] = [stage, arrived].map(|plan| displayable(&*plan).indent(true).to_string());
            if let Some((line, _)) = before.lines().zip(after.lines()).find(|(before, after)| before != after) {
                return plan_err!("this step would change on its way: {}", line.trim());
            }
        }
        Ok(manifest)
    }

    /// A worker's session for the stages.
    pub fn equip(&self, mut config: SessionConfig) -> Result<SessionStateBuilder> {
        let execution = &mut config.options_mut().execution;
        execution.time_zone.clone_from(&self.zone);
        execution.batch_size = ConfigNonZeroUsize::try_new(self.batch_rows as usize)?;
        execution.sort_spill_reservation_bytes = self.sort_spill_bytes as usize;
        let guarded = |name: &String| {
            scalar_function(name, config.options(), self.step_bytes as usize).map(|[_, guarded]| guarded)
        };
        Ok(SessionStateBuilder::new()
            .with_scalar_functions(self.scalar_functions.iter().filter_map(guarded).collect())
            .with_higher_order_functions(BASE.higher_order_functions().values().cloned().collect())
            .with_aggregate_functions(by_own_name(BASE.aggregate_functions(), AggregateUDF::name))
            .with_window_functions(by_own_name(BASE.window_functions(), WindowUDF::name))
            .with_config(config.with_create_default_catalog_and_schema(false)))
    }

    pub fn to_header(&self) -> sluicer_error::Result<HeaderValue> {
        BASE64_STANDARD.encode(self.encode_to_vec()).try_into().map_err(Error::internal)
    }

    pub fn from_header(header: &HeaderValue) -> Result<Self> {
        let manifest = BASE64_STANDARD.decode(header).ok().and_then(|bytes| Self::decode(&*bytes).ok());
        manifest.ok_or_else(|| internal_datafusion_err!("a manifest cannot be read"))
    }
}

/// Without the entries for aliases, which may still lead to a function that we have replaced.
fn by_own_name<F>(functions: &HashMap<String, Arc<F>>, name: fn(&F) -> &str) -> Vec<Arc<F>> {
    functions.iter().filter(|(key, function)| *key == name(function)).map(|(_, function)| function.clone()).collect()
}

/// The function of that name, without and with the limit on what it may make.
fn scalar_function(name: &str, options: &ConfigOptions, step_bytes: usize) -> Option<[Arc<ScalarUDF>; 2]> {
    let plain = match BASE.scalar_functions().get(name) {
        Some(function) => function.inner().with_updated_config(options).map_or_else(|| function.clone(), Arc::new),
        None if name == ON_ITS_OWN.name() => Arc::new(ON_ITS_OWN.clone()),
        None => Arc::new(pinot::lowered_function(name)?),
    };
    // The limit on `||` goes by this name.
    let call = match name {
        "greatest" => binary_expr(lit(""), Operator::StringConcat, lit("")),
        _ => plain.call(Vec::new()),
    };
    let Expr::ScalarFunction(guarded) = Guard(step_bytes).apply(call).data else { return None };
    Some([plain, guarded.func])
}

/// Each stage but the coordinator's own, over inputs of which it knows as little as a worker will.
fn remote_stages(plan: &Plan) -> Result<Vec<Plan>> {
    let stand_in = |node: Plan| {
        if !node.is_network_boundary() && !node.is::<DistributedLeafExec>() {
            return check_windows(&node).map(|()| Transformed::no(node));
        }
        let empty = EmptyExec::new(node.schema()).with_partitions(node.output_partitioning().partition_count());
        Ok(Transformed::yes(Arc::new(empty) as Plan))
    };
    let mut stages = Vec::new();
    plan.apply(|node| {
        if BOUND_STEPS.iter().any(|name| node.name().ends_with(name)) {
            return plan_err!("[{}] cannot be spread", node.name());
        }
        if let Some(stage) = node.as_network_boundary().and_then(|boundary| boundary.input_stage().local_plan()) {
            stages.push(stage.clone().transform_down(stand_in)?.data);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(stages)
}

fn check_windows(node: &Plan) -> Result<()> {
    for window in functions_of(&**node) {
        let described = format!("{window:?}");
        if LOST_FROM_WINDOWS.iter().any(|mark| described.contains(mark)) {
            return plan_err!("this window would change on its way: {}", window.name());
        }
    }
    Ok(())
}

/// One of the steps that DataFusion does not know.
#[derive(Message)]
struct Step {
    #[prost(message, optional, tag = 1)]
    share: Option<Order>,
    #[prost(message, optional, tag = 2)]
    check: Option<WidthCheck>,
    #[prost(bool, tag = 3)]
    counts_window: bool,
    #[prost(bytes = "vec", tag = 4)]
    of_library: Vec<u8>,
}

#[derive(Clone, Message)]
struct WidthCheck {
    #[prost(uint64, repeated, tag = 1)]
    unnested: Vec<u64>,
    #[prost(uint64, tag = 2)]
    bytes: u64,
}

/// It notes the scalar functions that it is shown.
#[derive(Debug, Default)]
pub(super) struct Codec {
    scalar_functions: Mutex<Vec<ScalarUDF>>,
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, node: Plan, out: &mut Vec<u8>, converter: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        let mut step = Step::default();
        if let Some(share) = node.downcast_ref::<ShareExec>() {
            step.share = Some(Order::clone(&share.order));
        } else if let Some(CheckWidthExec { unnested, bytes, .. }) = node.downcast_ref() {
            let unnested = unnested.iter().map(|&column| column as u64).collect();
            step.check = Some(WidthCheck { unnested, bytes: *bytes as u64 });
        } else if node.is::<CountWindowExec>() {
            step.counts_window = true;
        } else {
            DistributedCodec.try_encode(node, &mut step.of_library, converter)?;
        }
        step.encode(out).map_err(|cause| internal_datafusion_err!("{cause}"))
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        match (Step::decode(bytes).map_err(|cause| internal_datafusion_err!("{cause}"))?, inputs) {
            (Step { share: Some(order), .. }, _) => ShareExec::leaf(order),
            (Step { check: Some(WidthCheck { unnested, bytes }), .. }, [input]) => {
                let unnested = unnested.into_iter().map(|column| column as usize).collect();
                Ok(Arc::new(CheckWidthExec { input: input.clone(), unnested, bytes: bytes as usize }))
            }
            (Step { counts_window: true, .. }, [window]) => Ok(Arc::new(CountWindowExec::new(window.clone()))),
            (Step { of_library, .. }, _) => DistributedCodec.try_decode(&of_library, inputs, context, converter),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, _: &mut Vec<u8>) -> Result<()> {
        self.scalar_functions.lock().push(function.clone());
        Ok(())
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, _: &mut Vec<u8>) -> Result<()> {
        check_known(BASE.aggregate_functions().get(function.name()), function, function.name())
    }

    fn try_encode_udwf(&self, function: &WindowUDF, _: &mut Vec<u8>) -> Result<()> {
        check_known(BASE.window_functions().get(function.name()), function, function.name())
    }
}

fn check_known<F: PartialEq>(known: Option<&Arc<F>>, function: &F, name: &str) -> Result<()> {
    match known.is_some_and(|known| **known == *function) {
        true => Ok(()),
        false => plan_err!("other nodes do not have the function [{name}]"),
    }
}
