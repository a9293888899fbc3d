//! The transform and filter functions of a table's config, as DataFusion's expressions over cells of JSON text.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array};
use datafusion::arrow::compute::{filter_record_batch, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, Result as PlanResult, ScalarValue};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{ColumnarValue, Expr, ident, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast;
use sluicer_error::{Error, Result};
use sluicer_pattern::abbreviate;
use sluicer_table::{Compiler, Evaluated, Expression};

use super::columns::{cast, convert};
use super::function::{Failures, check_batch};
use super::lower::{ROW_NUMBER, lower};
use super::spell::{called, spell};
use super::types::ANY;
use crate::error::{from_plan, verification};
use crate::syntax::{dotted, parse_expression, plain_args};

/// `AND` and `OR` copy their second operand, so nesting them multiplies.
const MAX_NODES: usize = 20_000;

/// Compiles the functions of Pinot's tables.
pub struct Transforms;

impl Compiler for Transforms {
    fn compile(&self, text: &str) -> Result<Arc<dyn Expression>> {
        static STATE: LazyLock<SessionState> = LazyLock::new(|| SessionStateBuilder::new().build());
        let (mut tree, mut inputs) = (parse_expression(text)?, Vec::new());
        spell(&mut tree)?;
        let expr = plan(&tree, &mut inputs)?;
        let schema = schema_of(inputs.len())?;
        let physical = STATE.create_physical_expr(expr, &schema).map_err(from_plan)?;
        Ok(Arc::new(Compiled { inputs, schema: schema.inner().clone(), physical }))
    }
}

/// The inputs go by their numbers, and the rows' numbers come last.
fn schema_of(inputs: usize) -> Result<DFSchema> {
    let fields = (0..inputs).map(|at| Field::new(at.to_string(), ANY, true));
    let fields: Vec<_> = fields.chain([Field::new(ROW_NUMBER, DataType::UInt32, false)]).collect();
    DFSchema::try_from(Schema::new(fields)).map_err(from_plan)
}

fn plan(tree: &ast::Expr, inputs: &mut Vec<String>) -> Result<Expr> {
    let unsupported =
        || Error::unsupported(format_args!("[{}] in a transform or a filter", abbreviate(&tree.to_string())));
    let mut column = |name: String| {
        let known = inputs.iter().position(|own| *own == name);
        inputs.extend(known.is_none().then_some(name));
        Ok(ident(known.unwrap_or(inputs.len() - 1).to_string()))
    };
    match tree {
        ast::Expr::Identifier(name) => column(name.value.clone()),
        ast::Expr::CompoundIdentifier(path) => column(dotted(path)),
        ast::Expr::Value(value) => constant(&value.value).ok_or_else(unsupported),
        ast::Expr::Function(call) => {
            let unknown = || verification(format!("Unknown function [{}] in a transform or a filter", call.name));
            let (function, args) = called(call, true).zip(plain_args(call)).ok_or_else(unknown)?;
            let args = args.into_iter().map(|arg| plan(arg, inputs)).collect::<Result<_>>()?;
            check_size(lower(function, args, &schema_of(inputs.len())?).map_err(from_plan)?)
        }
        _ => Err(unsupported()),
    }
}

fn constant(value: &ast::Value) -> Option<Expr> {
    match value {
        ast::Value::Null => Some(lit(ScalarValue::Null)),
        ast::Value::Boolean(flag) => Some(lit(*flag)),
        ast::Value::Number(digits, _) => digits.parse::<i64>().map(lit).ok().or(digits.parse::<f64>().map(lit).ok()),
        ast::Value::SingleQuotedString(text) => Some(lit(text)),
        _ => None,
    }
}

fn check_size(expr: Expr) -> Result<Expr> {
    let mut nodes = 0;
    let count = |_: &Expr| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    };
    expr.apply(count).map_err(from_plan)?;
    match nodes > MAX_NODES {
        true => {
            Err(verification(format!("the expression is too complex: written out, it has over [{MAX_NODES}] parts")))
        }
        false => Ok(expr),
    }
}

struct Compiled {
    inputs: Vec<String>,
    schema: SchemaRef,
    physical: Arc<dyn PhysicalExpr>,
}

impl Expression for Compiled {
    fn inputs(&self) -> &[String] {
        &self.inputs
    }

    fn evaluate(&self, inputs: &[StringArray], rows: usize) -> Result<Evaluated> {
        self.run(inputs, rows).map_err(from_plan)
    }
}

impl Compiled {
    /// Tries again without the rows that a call failed on. A call reports all of its own, so it fails at most once.
    fn run(&self, inputs: &[StringArray], rows: usize) -> PlanResult<Evaluated> {
        let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..rows as u32));
        let columns = inputs.iter().map(|input| cast(input, &ANY)).chain([Ok(numbers)]).collect::<PlanResult<_>>()?;
        let all = RecordBatch::try_new(self.schema.clone(), columns)?;
        let (mut batch, mut is_good, mut failures) = (all.clone(), vec![true; rows], Vec::new());
        let mut values = loop {
            match self.physical.evaluate(&batch) {
                Ok(values) => break as_cells(values, batch.num_rows())?,
                Err(error) => failures.extend(failed_rows(&error).map(<[_]>::to_vec).ok_or(error)?),
            }
            failures.iter().for_each(|(row, _)| is_good[*row] = false);
            batch = filter_record_batch(&all, &BooleanArray::from(is_good.clone()))?;
        };
        if !failures.is_empty() {
            let mut places = vec![None; rows];
            let kept = batch.column(self.inputs.len()).as_primitive::<UInt32Type>().values();
            kept.iter().zip(0..).for_each(|(row, place)| places[*row as usize] = Some(place));
            values = take(&values, &UInt32Array::from(places), None)?;
            failures.sort_by_key(|(row, _)| *row);
        }
        Ok(Evaluated { values: values.as_string().clone(), failures })
    }
}

fn as_cells(values: ColumnarValue, rows: usize) -> PlanResult<ArrayRef> {
    if let ColumnarValue::Scalar(constant) = &values {
        check_batch("a constant", constant.size().saturating_mul(rows))?;
    }
    cast(&convert(&values.into_array(rows)?, &ANY)?, &DataType::Utf8)
}

fn failed_rows(error: &DataFusionError) -> Option<&[(usize, Error)]> {
    let DataFusionError::External(cause) = error.find_root() else { return None };
    cause.downcast_ref().map(|Failures(rows)| &rows[..])
}
