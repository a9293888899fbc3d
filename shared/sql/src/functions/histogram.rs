//! `HISTOGRAM(value, width)`: the start of the bucket that a number or a timestamp falls in.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray};
use datafusion::arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalMonthDayNano, IntervalUnit, TimeUnit, TimestampMillisecondType,
};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use sluicer_datetime::{Interval, Rounding, Unit, Zone};

use crate::error::into_plan;

const DAY_MILLIS: i64 = 86_400_000;

pub(crate) fn histogram() -> Arc<ScalarUDF> {
    Arc::new(Histogram(Signature::user_defined(Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Histogram(Signature);

impl ScalarUDFImpl for Histogram {
    fn name(&self) -> &str {
        "histogram"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(match types {
            [DataType::Timestamp(_, zone), DataType::Interval(_)] => vec![
                DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
                DataType::Interval(IntervalUnit::MonthDayNano),
            ],
            [value, width] if value.is_signed_integer() && width.is_integer() => vec![DataType::Int64; 2],
            [value, width] if value.is_numeric() && width.is_numeric() => vec![DataType::Float64; 2],
            _ => return plan_err!("HISTOGRAM takes a number and a width, or a timestamp and an INTERVAL"),
        })
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.coerce_types(types)?.swap_remove(0))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [values, ColumnarValue::Scalar(width)] = &call.args[..] else {
            return exec_err!("the width of a HISTOGRAM must be a constant");
        };
        let values = values.to_array(call.number_rows)?;
        let buckets: ArrayRef = match *width {
            ScalarValue::Int64(Some(width @ 1..)) => {
                let floor = |value: i64| value.sub_checked(value.rem_euclid(width));
                Arc::new(values.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(floor)?)
            }
            ScalarValue::Float64(Some(width)) if width > 0.0 => {
                let floor = |value: f64| (value / width).floor() * width;
                Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(floor))
            }
            ScalarValue::IntervalMonthDayNano(Some(width)) => {
                let times = values.as_primitive::<TimestampMillisecondType>();
                let zone = times.timezone().map_or(Ok(Zone::UTC), Zone::parse).map_err(into_plan)?;
                let rounding = Rounding::new(interval(width)?, zone, 0);
                let starts = times.unary::<_, TimestampMillisecondType>(|millis| rounding.round(millis));
                Arc::new(starts.with_timezone_opt(times.timezone()))
            }
            _ => return exec_err!("the width of a HISTOGRAM must be positive, but is [{width}]"),
        };
        Ok(buckets.into())
    }
}

fn interval(width: IntervalMonthDayNano) -> Result<Interval> {
    Ok(match (width.months, i64::from(width.days) * DAY_MILLIS + width.nanoseconds / 1_000_000) {
        (12, 0) => Interval::Calendar(Unit::Year),
        (3, 0) => Interval::Calendar(Unit::Quarter),
        (1, 0) => Interval::Calendar(Unit::Month),
        (0, DAY_MILLIS) if width.days == 1 => Interval::Calendar(Unit::Day),
        (0, millis @ 1..) => Interval::Fixed(millis),
        _ => return exec_err!("a HISTOGRAM's interval must be 1, 3 or 12 months, or at least a millisecond"),
    })
}
