//! Metric aggregations. Each names the stores that it keeps, how rows feed them, and how a group's result is read.

pub(crate) mod avg;
pub(crate) mod boxplot;
pub(crate) mod cardinality;
mod distribution;
pub(crate) mod extended_stats;
pub(crate) mod extreme;
pub(crate) mod geo_bounds;
pub(crate) mod geo_centroid;
pub(crate) mod geo_line;
pub(crate) mod median_absolute_deviation;
pub(crate) mod percentiles;
pub(crate) mod rate;
pub(crate) mod scripted_metric;
pub(crate) mod stats;
pub(crate) mod sum;
pub(crate) mod top_hits;
pub(crate) mod top_metrics;
pub(crate) mod value_count;
pub(crate) mod weighted_avg;

use std::marker::PhantomData;
use std::sync::Arc;

use sluicer_error::Result;

use crate::format::Format;
use crate::json::Json;
use crate::level::{Accumulator, Aggregation, Deduced, Shape};
use crate::outcome::{Finish, Outcome};
use crate::scan::{Scan, Selection};
use crate::source::Source;
use crate::store::{Counts, Extremes, Group, Store, Sums, delegate_store};

pub(crate) trait Metric: Send + Sync + Sized + 'static {
    type State: Store;

    fn start(&self) -> Self::State;

    fn update(&self, state: &mut Self::State, scan: &Scan, selection: Selection) -> Result<()>;

    fn finish<'s>(&'s self, state: &'s Self::State, group: Group) -> Result<Outcome<'s>>;

    fn into_aggregation(self, type_name: &'static str, deduced: Deduced) -> Aggregation {
        let metric = Arc::new(self);
        let start = move || Box::new(Running { state: metric.start(), metric: metric.clone() }) as Box<dyn Accumulator>;
        Aggregation { type_name, shape: Shape::Metric, is_global: false, deduced, start: Box::new(start) }
    }
}

struct Running<M: Metric> {
    metric: Arc<M>,
    state: M::State,
}

delegate_store!(impl<M: Metric> for Running<M>);

impl<M: Metric> Accumulator for Running<M> {
    fn update(&mut self, scan: &Scan, selection: Selection) -> Result<()> {
        self.metric.update(&mut self.state, scan, selection)
    }

    fn finish<'s>(&'s self, group: Group, _: &Finish) -> Result<Outcome<'s>> {
        self.metric.finish(&self.state, group)
    }
}

/// A store that is fed numbers. A pair of them is one too.
pub(crate) trait Tally: Store + Default + 'static {
    fn tally(&mut self, groups: &[Group], values: &[f64]);
}

impl Tally for Counts {
    fn tally(&mut self, groups: &[Group], _: &[f64]) {
        self.add(groups);
    }
}

impl Tally for Sums {
    fn tally(&mut self, groups: &[Group], values: &[f64]) {
        self.add_all(groups, values);
    }
}

impl<const GREATEST: bool> Tally for Extremes<GREATEST> {
    fn tally(&mut self, groups: &[Group], values: &[f64]) {
        self.add(groups, values);
    }
}

impl<A: Tally, B: Tally> Tally for (A, B) {
    fn tally(&mut self, groups: &[Group], values: &[f64]) {
        self.0.tally(groups, values);
        self.1.tally(groups, values);
    }
}

struct Numeric<T, F> {
    source: Source,
    finish: F,
    state: PhantomData<T>,
}

/// A metric that tallies the numbers of one source.
fn numeric<T: Tally, F>(type_name: &'static str, source: Source, deduced: Deduced, finish: F) -> Result<Aggregation>
where
    F: for<'s> Fn(&'s T, Group, &'s Format) -> Outcome<'s> + Send + Sync + 'static,
{
    Ok(Numeric { source, finish, state: PhantomData }.into_aggregation(type_name, deduced))
}

impl<T: Tally, F> Metric for Numeric<T, F>
where
    F: for<'s> Fn(&'s T, Group, &'s Format) -> Outcome<'s> + Send + Sync + 'static,
{
    type State = T;

    fn start(&self) -> T {
        T::default()
    }

    fn update(&self, state: &mut T, scan: &Scan, selection: Selection) -> Result<()> {
        let values = self.source.doubles(scan, selection.rows)?;
        state.tally(&values.owners.pick(selection.groups), &values.items);
        Ok(())
    }

    fn finish<'s>(&'s self, state: &'s T, group: Group) -> Result<Outcome<'s>> {
        Ok((self.finish)(state, group, &self.source.format))
    }
}

const DOUBLE: Deduced = Deduced::Type("double");

/// Writes the members that are finite, as a transform shows a metric with several numbers.
fn write_finite<'a>(members: impl IntoIterator<Item = (&'a str, f64)>, out: &mut Json) {
    for (name, number) in members.into_iter().filter(|(_, number)| number.is_finite()) {
        out.key(name).double(number);
    }
}

fn find_number<'a>(members: impl IntoIterator<Item = (&'a str, f64)>, key: &str) -> Option<f64> {
    members.into_iter().find(|(name, _)| *name == key).map(|(_, number)| number)
}
