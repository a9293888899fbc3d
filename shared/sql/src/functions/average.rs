//! `AVG`, which is DataFusion's but for durations: its sum of those wraps around, in nanoseconds after 292 years.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::average::Avg as Plain;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};

pub(crate) fn average() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Average(Plain::new())))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Average(Plain);

/// DataFusion refuses distinct durations.
fn is_ours(result: &DataType, is_distinct: bool) -> bool {
    matches!(result, DataType::Duration(_)) && !is_distinct
}

impl AggregateUDFImpl for Average {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, terms: &[DataType]) -> Result<DataType> {
        self.0.return_type(terms)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if !is_ours(args.return_type(), args.is_distinct) {
            return self.0.state_fields(args);
        }
        let field = |part| Field::new(format!("{}[{part}]", args.name), DataType::Decimal128(38, 0), true).into();
        Ok(["sum", "count"].map(field).into())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match is_ours(args.return_type(), args.is_distinct) {
            true => Ok(Box::new(Durations { sum: 0, count: 0, data_type: args.return_type().clone() })),
            false => self.0.accumulator(args),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !is_ours(args.return_type(), args.is_distinct) && self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        self.0.create_groups_accumulator(args)
    }
}

#[derive(Debug)]
struct Durations {
    sum: i128,
    count: i128,
    data_type: DataType,
}

impl Durations {
    fn add(&mut self, terms: &ArrayRef, sign: i128) -> Result<()> {
        for term in cast(terms, &DataType::Int64)?.as_primitive::<Int64Type>().iter().flatten() {
            (self.sum, self.count) = (self.sum + sign * i128::from(term), self.count + sign);
        }
        Ok(())
    }
}

impl Accumulator for Durations {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], 1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], -1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok([self.sum, self.count].map(|part| ScalarValue::Decimal128(Some(part), 38, 0)).into())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let total = |part: &ArrayRef| part.as_primitive::<Decimal128Type>().iter().flatten().sum::<i128>();
        (self.sum, self.count) = (self.sum + total(&states[0]), self.count + total(&states[1]));
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::Int64(self.sum.checked_div(self.count).map(|mean| mean as i64)).cast_to(&self.data_type)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
