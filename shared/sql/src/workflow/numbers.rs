//! Arithmetic that is right where DataFusion's is quietly wrong. Nobody watches the numbers of a scheduled run.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, lit};

/// For a plan that has not been optimized, so that constants follow the same rules.
pub(super) fn correct(plan: LogicalPlan) -> Result<LogicalPlan> {
    let correct_node = |node: LogicalPlan| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let is_sort = matches!(node, LogicalPlan::Sort(_));
        let corrected = node.map_expressions(|expr| {
            // Later nodes know the keys of a ROLLUP by their text.
            if matches!(expr, Expr::GroupingSet(_)) {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            let mut expr = expr.transform_up(|part| Ok(Transformed::yes(correct_part(part, &schema))))?.data;
            if is_sort {
                merge_zeros(&mut expr, &schema);
            }
            Ok(Transformed::yes(name.restore(expr)))
        })?;
        corrected.data.recompute_schema().map(Transformed::yes)
    };
    Ok(plan.transform_up_with_subqueries(correct_node)?.data)
}

fn correct_part(mut expr: Expr, schema: &DFSchema) -> Expr {
    let own_type = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (own_type(left), own_type(right)) {
            // A quotient of decimals would be cut off after a few digits.
            _ if *op == Operator::Divide => {}
            (DataType::Decimal128(..), DataType::Float64) => make_exact(right),
            (DataType::Float64, DataType::Decimal128(..)) => make_exact(left),
            _ => {}
        },
        Expr::WindowFunction(call) => {
            call.params.order_by.iter_mut().for_each(|key| merge_zeros(&mut key.expr, schema))
        }
        _ => {}
    }
    expr
}

/// Beside a decimal, `1.15` and `1 + 0.15` mean their digits, and not the nearest double.
fn make_exact(constant: &mut Expr) {
    fn exact(expr: &Expr) -> Option<Expr> {
        match expr {
            Expr::Literal(ScalarValue::Int64(_), _) => Some(expr.clone()),
            Expr::Literal(ScalarValue::Float64(Some(number)), _) => {
                let text = number.to_string();
                let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                let precision = u8::try_from(text.matches(char::is_numeric).count()).ok()?;
                let decimal =
                    ScalarValue::Decimal128(Some(text.replace('.', "").parse().ok()?), precision, scale as i8);
                (precision <= DECIMAL128_MAX_PRECISION / 2).then(|| lit(decimal))
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
                right,
            }) => Some(Expr::BinaryExpr(BinaryExpr::new(exact(left)?.into(), *op, exact(right)?.into()))),
            _ => None,
        }
    }
    if let Some(exact) = exact(constant) {
        *constant = exact;
    }
}

/// A sort would put -0.0, which rounding gives, before 0.0. Adding zero removes the sign.
fn merge_zeros(key: &mut Expr, schema: &DFSchema) {
    if key.get_type(schema).is_ok_and(|own| own == DataType::Float64) {
        *key = std::mem::take(key) + lit(0.0);
    }
}
