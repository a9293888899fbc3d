//! `SUM`, in place of DataFusion's. It keeps its rounding errors, and fails where it would wrap around.
//!
//! A plain sum of doubles depends on the order of its terms, and so on how threads shared the rows. Its last digits would
//! change from run to run, and with them the ranks of equal totals. In the same way, whether a sum of integers fails
//! depends only on its total.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, BooleanArray, PrimitiveArray, new_null_array,
};
use datafusion::arrow::compute::{not, nullif, prep_null_mask_filter};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type,
    DurationMicrosecondType, DurationMillisecondType, DurationNanosecondType, DurationSecondType, Field, FieldRef,
    Float64Type, Int64Type, IntervalDayTime, IntervalDayTimeType, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, IntervalYearMonthType, TimeUnit, UInt64Type, i256,
};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::functions_aggregate::sum::Sum as Plain;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};
use sluicer_aggregate::two_sum;

use super::arithmetic::within_precision;
use crate::error::{into_plan, overflow};

pub(crate) fn sum() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Sum(Plain::new())))
}

/// Leaves to DataFusion only the choice of types.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Sum(Plain);

fn summing(data_type: &DataType) -> Result<&'static dyn Summing> {
    Ok(match data_type {
        DataType::Float64 => &Of::<Float64Type>(PhantomData),
        DataType::Int64 => &Of::<Int64Type>(PhantomData),
        DataType::UInt64 => &Of::<UInt64Type>(PhantomData),
        DataType::Decimal32(..) => &Of::<Decimal32Type>(PhantomData),
        DataType::Decimal64(..) => &Of::<Decimal64Type>(PhantomData),
        DataType::Decimal128(..) => &Of::<Decimal128Type>(PhantomData),
        DataType::Decimal256(..) => &Of::<Decimal256Type>(PhantomData),
        DataType::Duration(TimeUnit::Second) => &Of::<DurationSecondType>(PhantomData),
        DataType::Duration(TimeUnit::Millisecond) => &Of::<DurationMillisecondType>(PhantomData),
        DataType::Duration(TimeUnit::Microsecond) => &Of::<DurationMicrosecondType>(PhantomData),
        DataType::Duration(TimeUnit::Nanosecond) => &Of::<DurationNanosecondType>(PhantomData),
        DataType::Interval(IntervalUnit::YearMonth) => &Of::<IntervalYearMonthType>(PhantomData),
        DataType::Interval(IntervalUnit::DayTime) => &Of::<IntervalDayTimeType>(PhantomData),
        DataType::Interval(IntervalUnit::MonthDayNano) => &Of::<IntervalMonthDayNanoType>(PhantomData),
        other => return not_impl_err!("values of the type {other} have no sum"),
    })
}

impl AggregateUDFImpl for Sum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, terms: &[DataType]) -> Result<DataType> {
        self.0.return_type(terms)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if args.is_distinct {
            return self.0.state_fields(args);
        }
        let field = |part| Field::new(format!("{}[{part}]", args.name), args.return_type().clone(), true).into();
        Ok(["sum", "lost"].map(field).into())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(summing(args.return_type())?.single(&args))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(summing(args.return_type())?.grouped(&args))
    }
}

/// Makes the accumulators of one type.
trait Summing {
    fn single(&self, args: &AccumulatorArgs) -> Box<dyn Accumulator>;
    fn grouped(&self, args: &AccumulatorArgs) -> Box<dyn GroupsAccumulator>;
}

struct Of<T>(PhantomData<T>);

impl<T: ArrowPrimitiveType<Native: Term> + Debug> Summing for Of<T> {
    fn single(&self, args: &AccumulatorArgs) -> Box<dyn Accumulator> {
        let totals = Totals::<T> { each: vec![None], data_type: args.return_type().clone() };
        Box::new(Running { totals, terms: 0, copies: args.is_distinct.then(HashMap::new) })
    }

    fn grouped(&self, args: &AccumulatorArgs) -> Box<dyn GroupsAccumulator> {
        Box::new(Totals::<T> { each: Vec::new(), data_type: args.return_type().clone() })
    }
}

/// A type whose running sum is a pair: the sum as the machine made it, and what that lost.
trait Term: ArrowNativeTypeOp {
    type Key: Copy + Debug + Eq + Hash + Send + Sync;
    fn key(self) -> Self::Key;
    fn plus(sum: [Self; 2], term: Self) -> [Self; 2];
    fn minus(sum: [Self; 2], term: Self) -> [Self; 2];
    /// `None` is an overflow.
    fn finish(sum: [Self; 2]) -> Option<Self>;
}

impl Term for f64 {
    type Key = u64;

    fn key(self) -> u64 {
        self.to_bits()
    }

    fn plus([before, lost]: [f64; 2], term: f64) -> [f64; 2] {
        let (sum, error) = two_sum(before, term);
        [sum, lost + if sum.is_finite() { error } else { 0.0 }]
    }

    fn minus(sum: [f64; 2], term: f64) -> [f64; 2] {
        Self::plus(sum, -term)
    }

    fn finish([sum, lost]: [f64; 2]) -> Option<f64> {
        Some(sum + lost)
    }
}

/// What the sum of these loses is the number of times that it has wrapped around.
trait Whole: ArrowNativeTypeOp + Eq + Hash {
    /// 1 if adding `term` passed the top, and -1 if it passed the bottom.
    fn wraps(before: Self, term: Self, after: Self) -> Self {
        Self::usize_as((after < before).into()).sub_wrapping(Self::usize_as((term < Self::ZERO).into()))
    }
}

impl Whole for i32 {}
impl Whole for i64 {}
impl Whole for u64 {}
impl Whole for i128 {}
impl Whole for i256 {}

/// Each part of an interval is a sum of its own.
impl Whole for IntervalDayTime {
    fn wraps(before: Self, term: Self, after: Self) -> Self {
        let wraps = |part: fn(Self) -> i32| i32::wraps(part(before), part(term), part(after));
        Self::new(wraps(|own| own.days), wraps(|own| own.milliseconds))
    }
}

impl Whole for IntervalMonthDayNano {
    fn wraps(before: Self, term: Self, after: Self) -> Self {
        let wraps = |part: fn(Self) -> i32| i32::wraps(part(before), part(term), part(after));
        let nanoseconds = i64::wraps(before.nanoseconds, term.nanoseconds, after.nanoseconds);
        Self::new(wraps(|own| own.months), wraps(|own| own.days), nanoseconds)
    }
}

impl<W: Whole> Term for W {
    type Key = W;

    fn key(self) -> W {
        self
    }

    fn plus([before, wraps]: [W; 2], term: W) -> [W; 2] {
        let after = before.add_wrapping(term);
        [after, wraps.add_wrapping(W::wraps(before, term, after))]
    }

    fn minus([after, wraps]: [W; 2], term: W) -> [W; 2] {
        let before = after.sub_wrapping(term);
        [before, wraps.sub_wrapping(W::wraps(before, term, after))]
    }

    fn finish([sum, wraps]: [W; 2]) -> Option<W> {
        wraps.is_zero().then_some(sum)
    }
}

/// A sum for each group, which is `None` while it has no term.
#[derive(Debug)]
struct Totals<T: ArrowPrimitiveType> {
    each: Vec<Option<[T::Native; 2]>>,
    data_type: DataType,
}

impl<T: ArrowPrimitiveType<Native: Term>> Totals<T> {
    fn add(&mut self, group: usize, term: T::Native) {
        self.each[group] = Some(Term::plus(self.each[group].unwrap_or_default(), term));
    }

    fn column(&self, values: impl Iterator<Item = Option<T::Native>>) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::from_iter(values).with_data_type(self.data_type.clone()))
    }

    fn finish(&self, sums: &[Option<[T::Native; 2]>]) -> Result<ArrayRef> {
        let values = self.column(sums.iter().map(|sum| sum.and_then(Term::finish)));
        let is_whole = values.null_count() == sums.iter().filter(|sum| sum.is_none()).count();
        let fitting = within_precision(values).ok().filter(|_| is_whole);
        fitting.ok_or_else(|| into_plan(overflow("a sum", &self.data_type)))
    }
}

/// The terms, with nulls for those that `FILTER` leaves out.
fn filtered(terms: &ArrayRef, filter: Option<&BooleanArray>) -> Result<ArrayRef> {
    let Some(filter) = filter else { return Ok(terms.clone()) };
    let kept = if filter.null_count() == 0 { filter.clone() } else { prep_null_mask_filter(filter) };
    Ok(nullif(terms, &not(&kept)?)?)
}

impl<T: ArrowPrimitiveType<Native: Term>> GroupsAccumulator for Totals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.each.resize(count, None);
        for (term, &group) in filtered(&values[0], filter)?.as_primitive::<T>().iter().zip(groups) {
            term.into_iter().for_each(|term| self.add(group, term));
        }
        Ok(())
    }

    fn merge_batch(&mut self, parts: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.update_batch(parts, groups, None, count)?;
        for (lost, &group) in parts[1].as_primitive::<T>().iter().zip(groups) {
            if let (Some(lost), Some([_, own])) = (lost, &mut self.each[group]) {
                *own = own.add_wrapping(lost);
            }
        }
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        // A sum of decimals has more digits than its terms.
        let terms = filtered(&values[0], filter)?.as_primitive::<T>().clone().with_data_type(self.data_type.clone());
        Ok(vec![Arc::new(terms), new_null_array(&self.data_type, values[0].len())])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let sums = emit_to.take_needed(&mut self.each);
        Ok((0..2).map(|part| self.column(sums.iter().map(|sum| sum.map(|parts| parts[part])))).collect())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let sums = emit_to.take_needed(&mut self.each);
        self.finish(&sums)
    }

    fn size(&self) -> usize {
        self.each.capacity() * size_of::<Option<[T::Native; 2]>>()
    }
}

type Copies<N> = HashMap<<N as Term>::Key, (N, usize)>;

/// One sum, which terms can also leave as a window moves on.
#[derive(Debug)]
struct Running<T: ArrowPrimitiveType<Native: Term>> {
    totals: Totals<T>,
    terms: usize,
    /// For `DISTINCT`: each term, and how often it has come.
    copies: Option<Copies<T::Native>>,
}

impl<T: ArrowPrimitiveType<Native: Term> + Debug> Accumulator for Running<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for term in values[0].as_primitive::<T>().iter().flatten() {
            if let Some(copies) = &mut self.copies
                && copies.entry(term.key()).and_modify(|(_, count)| *count += 1).or_insert((term, 1)).1 > 1
            {
                continue;
            }
            self.totals.add(0, term);
            self.terms += 1;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for term in values[0].as_primitive::<T>().iter().flatten() {
            if let Some(copies) = &mut self.copies {
                if let Some((_, count @ 2..)) = copies.get_mut(&term.key()) {
                    *count -= 1;
                    continue;
                }
                copies.remove(&term.key());
            }
            self.terms -= 1;
            self.totals.each[0] = self.totals.each[0].filter(|_| self.terms > 0).map(|sum| Term::minus(sum, term));
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(copies) = &self.copies else {
            let part = |at: usize| self.totals.each[0].map(|parts| parts[at]);
            return (0..2).map(|at| ScalarValue::new_primitive::<T>(part(at), &self.totals.data_type)).collect();
        };
        let terms = self.totals.column(copies.values().map(|(term, _)| Some(*term)));
        Ok(vec![SingleRowListArrayBuilder::new(terms).build_list_scalar()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match self.copies {
            Some(_) => states[0].as_list::<i32>().iter().flatten().try_for_each(|terms| self.update_batch(&[terms])),
            None => self.totals.merge_batch(states, &vec![0; states[0].len()], 1),
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.totals.finish(&self.totals.each)?, 0)
    }

    fn size(&self) -> usize {
        let copies = self.copies.as_ref().map_or(0, HashMap::capacity);
        size_of::<Self>() + copies * (2 * size_of::<T::Native>() + size_of::<usize>())
    }
}
