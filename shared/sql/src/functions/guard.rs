//! Limits on the functions whose result can be far larger than their arguments.
//!
//! DataFusion's memory pool counts what operators keep, not what a function makes of one batch. So these functions
//! first estimate that, and refuse to run if it is too much.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::datatypes::{
    DataType, FieldRef, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::functions::core::greatest;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::error::{into_plan, too_much_memory};

const DAY_MILLIS: f64 = 86_400_000.0;

/// Holds the most bytes that one call may make.
#[derive(Debug)]
pub(crate) struct Guard(pub usize);

impl Guard {
    pub fn apply(&self, expr: Expr) -> Transformed<Expr> {
        let limited = |inner, growth| ScalarUDF::from(Limited { inner, growth, limit: self.0 });
        match expr {
            Expr::ScalarFunction(ScalarFunction { func, args }) => match Growth::of(func.name()) {
                Some(growth) => Transformed::yes(limited(func, growth).call(args)),
                None => Transformed::no(Expr::ScalarFunction(ScalarFunction { func, args })),
            },
            // An operator cannot be wrapped, but its result can: the greatest of one value is that value.
            Expr::BinaryExpr(BinaryExpr { op: Operator::StringConcat, .. }) => {
                Transformed::yes(limited(greatest(), Growth::Sum).call(vec![expr]))
            }
            other => Transformed::no(other),
        }
    }
}

impl FunctionRewrite for Guard {
    fn name(&self) -> &str {
        "guard"
    }

    fn rewrite(&self, expr: Expr, _: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(self.apply(expr))
    }
}

/// How the size of a result follows from the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Growth {
    Sum,
    /// The first, as many times as the second says.
    Repeat,
    /// As many elements as the second says.
    Pad,
    /// The third in place of each second in the first.
    Replace,
    /// The second between the elements of the first.
    Join,
    Series,
}

impl Growth {
    fn of(function: &str) -> Option<Self> {
        Some(match function {
            "concat" | "concat_ws" | "make_array" | "array_concat" | "struct" | "named_struct" => Self::Sum,
            "repeat" | "array_repeat" => Self::Repeat,
            "lpad" | "rpad" | "array_resize" => Self::Pad,
            "replace" | "regexp_replace" => Self::Replace,
            "array_to_string" => Self::Join,
            "range" | "generate_series" => Self::Series,
            _ => return None,
        })
    }

    /// The bytes of the result for all rows, or more.
    fn estimate(self, call: &ScalarFunctionArgs) -> Result<f64> {
        let size = |at: usize| call.args.get(at).map_or(Ok(Numbers(vec![0.0])), sizes);
        let number = |at: usize| call.args.get(at).map_or(Ok(Numbers(vec![1.0])), numbers);
        let total = |of_row: &dyn Fn(usize) -> f64| (0..call.number_rows).map(|row| of_row(row).max(0.0)).sum();
        Ok(match self {
            Self::Sum => {
                call.args.iter().map(|arg| sizes(arg).map(|own| total(&|row| own.at(row)))).sum::<Result<_>>()?
            }
            Self::Repeat => {
                let (each, count, offset) =
                    (size(0)?, number(1)?, if call.return_type().is_nested() { 4.0 } else { 0.0 });
                total(&|row| (each.at(row) + offset) * count.at(row))
            }
            Self::Pad => {
                let (count, filler, is_list) = (number(1)?, size(2)?, call.return_type().is_nested());
                let each = |row| if is_list { filler.at(row) + 8.0 } else { filler.at(row).clamp(1.0, 4.0) };
                total(&|row| count.at(row) * each(row))
            }
            Self::Replace => {
                let (text, new) = (size(0)?, size(2)?);
                total(&|row| (text.at(row) + 1.0) * (new.at(row) / 4.0).max(1.0))
            }
            Self::Join => {
                let (list, between) = (size(0)?, size(1)?);
                total(&|row| list.at(row) * (1.0 + between.at(row) / 4.0))
            }
            Self::Series => {
                let (from, to, step) = (number(0)?, number(1)?, number(2)?);
                total(&|row| {
                    if step.at(row) == 0.0 { 0.0 } else { 8.0 * ((to.at(row) - from.at(row)) / step.at(row)).abs() }
                })
            }
        })
    }
}

/// One number for each row, or one for all of them.
struct Numbers(Vec<f64>);

impl Numbers {
    fn at(&self, row: usize) -> f64 {
        self.0.get(row).or(self.0.first()).copied().unwrap_or_default()
    }

    fn of(array: &dyn Array) -> Result<Self> {
        let numbers = cast(array, &DataType::Float64)?;
        Ok(Self(numbers.as_primitive::<Float64Type>().iter().map(Option::unwrap_or_default).collect()))
    }
}

/// In bytes. Only text is measured row by row.
fn sizes(value: &ColumnarValue) -> Result<Numbers> {
    let array = value.to_array(1)?;
    match array.data_type().is_string() {
        true => Numbers::of(&length(&array)?),
        false => Ok(Numbers(vec![array.to_data().get_slice_memory_size()? as f64 / array.len().max(1) as f64])),
    }
}

/// Times and intervals count as milliseconds.
fn numbers(value: &ColumnarValue) -> Result<Numbers> {
    let array = value.to_array(1)?;
    if let Some(intervals) = array.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let millis = |own: IntervalMonthDayNano| {
            (f64::from(own.months) * 28.0 + f64::from(own.days)) * DAY_MILLIS + own.nanoseconds as f64 / 1e6
        };
        return Ok(Numbers(intervals.iter().map(|own| own.map_or(0.0, millis)).collect()));
    }
    match array.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            let nanos = cast(&array, &DataType::Int64)?;
            Ok(Numbers(nanos.as_primitive::<Int64Type>().values().iter().map(|&own| own as f64 / 1e6).collect()))
        }
        own if own.is_temporal() => Numbers::of(&cast(&array, &DataType::Timestamp(TimeUnit::Millisecond, None))?),
        _ => Numbers::of(&array),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Limited {
    inner: Arc<ScalarUDF>,
    growth: Growth,
    limit: usize,
}

impl ScalarUDFImpl for Limited {
    fn name(&self) -> &str {
        self.inner.name()
    }

    /// That of what it stands in for, since later nodes of a plan know a column by it.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        match args {
            [joined] if self.name() == "greatest" => Ok(joined.schema_name().to_string()),
            _ => self.inner.schema_name(args),
        }
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.inner.return_field_from_args(args)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (bytes, limit) = (self.growth.estimate(&call)?, self.limit);
        if bytes > limit as f64 {
            let name = if self.name() == "greatest" { "||" } else { self.name() };
            let problem = format!("[{name}] would make about [{bytes:.0}] bytes at once, and the limit is [{limit}]");
            return Err(into_plan(too_much_memory(problem)));
        }
        self.inner.invoke_with_args(call)
    }
}
