//! The aggregates that need all of a group's values, as functions of the array that `array_agg` collects.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF, Volatility, create_udf};

use crate::error::{bad_value, into_plan};
use crate::pinot::lower::Call;
use crate::pinot::types::list;

type Summary = fn(&mut [f64], f64) -> Result<f64>;

pub(in crate::pinot) static SUMMARIES: LazyLock<[ScalarUDF; 2]> =
    LazyLock::new(|| [of_arrays("percentile_of", percentile), of_arrays("mode_of", mode)]);

pub(super) fn summarise(mut call: Call) -> Result<Expr> {
    let args = vec![call.take(0, &list(DataType::Float64)), call.take(1, &DataType::Float64)];
    Ok(SUMMARIES[call.shape.variant].call(args))
}

/// An array without values gives null.
fn of_arrays(name: &str, summary: Summary) -> ScalarUDF {
    let body = move |args: &[ColumnarValue]| {
        let args = ColumnarValue::values_to_arrays(args)?;
        let rows = args[0].as_list::<i32>().iter().zip(args[1].as_primitive::<Float64Type>());
        let results = rows.map(|(array, parameter)| {
            let mut values: Vec<_> = array.iter().flat_map(|own| own.as_primitive::<Float64Type>()).flatten().collect();
            parameter.filter(|_| !values.is_empty()).map(|parameter| summary(&mut values, parameter)).transpose()
        });
        Ok(ColumnarValue::Array(Arc::new(results.collect::<Result<Float64Array>>()?)))
    };
    let types = vec![list(DataType::Float64), DataType::Float64];
    create_udf(name, types, DataType::Float64, Volatility::Immutable, Arc::new(body))
}

/// One of the values, as in Pinot, and not a point between two.
fn percentile(values: &mut [f64], percent: f64) -> Result<f64> {
    if !(0.0..=100.0).contains(&percent) {
        return Err(into_plan(bad_value(format!("the percentile [{percent}] is not from 0 to 100"))));
    }
    let rank = ((values.len() as f64 * percent / 100.0) as usize).min(values.len() - 1);
    Ok(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

/// Of several modes, the least if `direction` is negative and otherwise the greatest.
fn mode(values: &mut [f64], direction: f64) -> Result<f64> {
    values.sort_unstable_by(|one, other| (one * direction).total_cmp(&(other * direction)));
    Ok(values.chunk_by(|one, other| one == other).max_by_key(|run| run.len()).map_or(f64::NAN, |run| run[0]))
}
