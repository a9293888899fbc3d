//! Arithmetic on integers and decimals that fails where DataFusion's would wrap around or lose digits.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, PrimitiveArray, downcast_integer_array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType, Field,
    FieldRef,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue, exec_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

use crate::error::{into_plan, overflow};

/// Starts the names of functions that only the planner writes.
pub(crate) const HIDDEN: char = '$';

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Negate,
    ShiftLeft,
    ShiftRight,
}

impl Operation {
    const BINARY: [Self; 5] = [Self::Add, Self::Subtract, Self::Multiply, Self::ShiftLeft, Self::ShiftRight];

    fn function(self) -> Arc<ScalarUDF> {
        let terms = if self == Self::Negate { 1 } else { 2 };
        Arc::new(Checked(self, Signature::any(terms, Volatility::Immutable)).into())
    }

    fn operator(self) -> Operator {
        match self {
            Self::Add => Operator::Plus,
            Self::Subtract | Self::Negate => Operator::Minus,
            Self::Multiply => Operator::Multiply,
            Self::ShiftLeft => Operator::BitwiseShiftLeft,
            Self::ShiftRight => Operator::BitwiseShiftRight,
        }
    }
}

pub(crate) fn checked_operators() -> impl Iterator<Item = Arc<ScalarUDF>> {
    Operation::BINARY.into_iter().chain([Operation::Negate]).map(Operation::function)
}

/// Runs once the types are final, and before constants are worked out.
#[derive(Debug)]
pub(crate) struct CheckArithmetic;

impl CheckArithmetic {
    pub fn apply(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
        let (operation, terms) = match &mut expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                match Operation::BINARY.into_iter().find(|own| own.operator() == *op) {
                    Some(operation) => (operation, vec![left, right]),
                    None => return Transformed::no(expr),
                }
            }
            Expr::Negative(term) => (Operation::Negate, vec![term]),
            _ => return Transformed::no(expr),
        };
        if !terms.iter().all(|term| term.get_type(schema).is_ok_and(|own| own.is_integer() || own.is_decimal())) {
            return Transformed::no(expr);
        }
        Transformed::yes(operation.function().call(terms.into_iter().map(|term| std::mem::take(&mut **term)).collect()))
    }
}

impl FunctionRewrite for CheckArithmetic {
    fn name(&self) -> &str {
        "check_arithmetic"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(Self::apply(expr, schema))
    }
}

/// Arrow lets a decimal grow past the most digits that its type can have, and then drops the last of them.
pub(super) fn within_precision(values: ArrayRef) -> Result<ArrayRef, ArrowError> {
    fn check<T: DecimalType>(values: &ArrayRef) -> Result<(), ArrowError> {
        let values = values.as_primitive::<T>();
        if values.precision() < T::MAX_PRECISION { Ok(()) } else { values.validate_decimal_precision(T::MAX_PRECISION) }
    }
    let checked = match values.data_type() {
        DataType::Decimal32(..) => check::<Decimal32Type>(&values),
        DataType::Decimal64(..) => check::<Decimal64Type>(&values),
        DataType::Decimal128(..) => check::<Decimal128Type>(&values),
        DataType::Decimal256(..) => check::<Decimal256Type>(&values),
        _ => Ok(()),
    };
    checked.map(|()| values).map_err(|cause| ArrowError::ArithmeticOverflow(cause.to_string()))
}

/// Multiplies or divides by a power of two, and rounds down. DataFusion would take the count modulo the type's bits.
fn shift<T>(direction: Operation, values: &PrimitiveArray<T>, counts: &PrimitiveArray<T>) -> Result<ColumnarValue>
where
    T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>,
{
    let shifted = try_binary::<_, _, _, T>(values, counts, |value, count| {
        let (value, count): (i128, i128) = (value.into(), count.into());
        let exact = match direction {
            _ if count < 0 => return Err(ArrowError::ComputeError(format!("cannot shift by [{count}] bits"))),
            Operation::ShiftLeft => value.checked_mul(1 << count.min(64)),
            _ => Some(value >> count.min(64)),
        };
        exact.and_then(|exact| exact.try_into().ok()).ok_or_else(|| ArrowError::ArithmeticOverflow(String::new()))
    });
    Ok(ColumnarValue::Array(Arc::new(shifted?)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Operation, Signature);

impl Checked {
    fn compute(&self, terms: &[ColumnarValue]) -> Result<ColumnarValue> {
        let kernel = match (self.0, &terms[0]) {
            (Operation::Add, _) => numeric::add,
            (Operation::Subtract, _) => numeric::sub,
            (Operation::Multiply, _) => numeric::mul,
            (Operation::ShiftLeft | Operation::ShiftRight, _) => {
                let terms = ColumnarValue::values_to_arrays(terms)?;
                let (values, counts) = (&terms[0], &terms[1]);
                return downcast_integer_array!(
                    (values, counts) => shift(self.0, values, counts),
                    _ => exec_err!("only integers can be shifted")
                );
            }
            (Operation::Negate, ColumnarValue::Array(values)) => return Ok(numeric::neg(values)?.into()),
            (Operation::Negate, ColumnarValue::Scalar(value)) => {
                return Ok(ScalarValue::try_from_array(&numeric::neg(&value.to_array()?)?, 0)?.into());
            }
        };
        apply(&terms[0], &terms[1], |left, right| kernel(left, right).and_then(within_precision))
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.0 {
            Operation::Add => "$add",
            Operation::Subtract => "$subtract",
            Operation::Multiply => "$multiply",
            Operation::Negate => "$negate",
            Operation::ShiftLeft => "$shift_left",
            Operation::ShiftRight => "$shift_right",
        }
    }

    /// That of the operator, since later nodes of a plan know a column by it.
    fn schema_name(&self, terms: &[Expr]) -> Result<String> {
        Ok(match terms {
            [left, right] => format!("{} {} {}", left.schema_name(), self.0.operator(), right.schema_name()),
            _ => format!("(- {})", terms.iter().map(|term| term.schema_name().to_string()).collect::<String>()),
        })
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn return_type(&self, terms: &[DataType]) -> Result<DataType> {
        match terms {
            [left, right] => BinaryTypeCoercer::new(left, &self.0.operator(), right).get_result_type(),
            _ => Ok(terms.first().cloned().unwrap_or(DataType::Null)),
        }
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let types: Vec<_> = call.arg_fields.iter().map(|term| term.data_type().clone()).collect();
        let is_nullable = call.arg_fields.iter().any(|term| term.is_nullable());
        Ok(Field::new(self.name(), self.return_type(&types)?, is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.compute(&call.args).map_err(|error| match &error {
            DataFusionError::ArrowError(cause, _) if matches!(**cause, ArrowError::ArithmeticOverflow(_)) => {
                into_plan(overflow(format_args!("the result of [{}]", self.0.operator()), call.return_type()))
            }
            _ => error,
        })
    }
}
