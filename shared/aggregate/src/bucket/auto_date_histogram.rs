//! `auto_date_histogram`: a date histogram whose interval is chosen to give at most some number of buckets.
//!
//! The interval is known only at the end. Rows are therefore kept by a unit that is already known not to be too coarse,
//! and since each unit divides the next, finishing can merge those buckets into the final ones.

use std::sync::{Arc, OnceLock};

use sluicer_datetime::{Interval, Rounding, Unit};
use sluicer_error::{Error, Result};
use sluicer_mapping::Stored;

use super::histogram::bins_between;
use super::{BucketState, FLATTENED, Found};
use crate::binning::Bins;
use crate::codec::{Reader, Writer};
use crate::compile::{Parent, Request};
use crate::key::word_to_long;
use crate::level::{Accumulator, Aggregation, Level, Shape};
use crate::metric::Tally;
use crate::outcome::{Finish, MAX_BUCKETS, Outcome};
use crate::scan::{Scan, Selection};
use crate::source::{Accept, Source, Terms};
use crate::store::{Group, Maxima, Minima, Retraction, Sign, Store};

/// A unit's name, its abbreviation, and the multiples of it that may be an interval.
const UNITS: [(&str, &str, &[usize]); 6] = [
    ("second", "s", &[1, 5, 10, 30]),
    ("minute", "m", &[1, 5, 10, 30]),
    ("hour", "h", &[1, 3, 12]),
    ("day", "d", &[1, 7]),
    ("month", "M", &[1, 3]),
    ("year", "y", &[1, 5, 10, 20, 50, 100]),
];

struct Scale {
    bins: Bins,
    abbreviation: &'static str,
    multiples: &'static [usize],
    /// The most units that the wanted number of buckets can cover.
    capacity: usize,
    /// A span of time that is sure to need more units than that.
    too_long: f64,
}

struct Definition {
    source: Source,
    buckets: usize,
    scales: Vec<Scale>,
    level: Arc<Level>,
}

pub(crate) fn build(request: &mut Request) -> Result<Aggregation> {
    let (source, buckets) = (request.source(Accept::Dates)?, request.positive("buckets")?.unwrap_or(10));
    if buckets > MAX_BUCKETS / 30 {
        return Err(request.invalid(format_args!("[buckets] must be at most [{}]", MAX_BUCKETS / 30)));
    }
    let minimum = request.options.string("minimum_interval")?.unwrap_or_else(|| "second".into());
    let mut scales = Vec::new();
    for (name, abbreviation, multiples) in UNITS.into_iter().skip_while(|(name, ..)| *name != minimum) {
        let interval = Interval::calendar(name)?;
        let unit = if let Interval::Calendar(unit) = interval { unit } else { Unit::Year };
        let capacity = buckets * multiples[multiples.len() - 1];
        let (bins, too_long) =
            (Bins::Dates(Rounding::new(interval, source.zone, 0)), (capacity as i64 + 2) * unit.millis());
        scales.push(Scale { bins, abbreviation, multiples, capacity, too_long: too_long as f64 });
    }
    if scales.is_empty() {
        return Err(request.invalid(format_args!("[minimum_interval] cannot be [{minimum}]")));
    }
    let level = request.sub_aggregations(Parent::Histogram)?;
    let definition = Arc::new(Definition { source, buckets, scales, level: level.clone() });
    let start = move || {
        let state = definition.start();
        Box::new(Running { definition: definition.clone(), state, merged: Vec::new() }) as Box<dyn Accumulator>
    };
    let shape = Shape::Buckets(level);
    Ok(Aggregation { type_name: request.kind, shape, is_global: false, deduced: FLATTENED, start: Box::new(start) })
}

/// The span of each group's times, and its buckets.
type State = ((Minima, Maxima), BucketState);

impl Definition {
    fn start(&self) -> State {
        (Default::default(), BucketState::new(Terms::default(), &self.level))
    }

    /// The scales that may still do for a group, finest first.
    fn candidates(&self, (earliest, latest): &(Minima, Maxima), group: Group) -> &[Scale] {
        let span = latest.get(group) - earliest.get(group);
        let too_fine = self.scales.iter().take_while(|scale| span > scale.too_long).count();
        &self.scales[too_fine.min(self.scales.len() - 1)..]
    }
}

/// The final buckets of one parent group, as those of group 0.
struct Merged {
    state: BucketState,
    starts: Vec<u64>,
    interval: String,
}

struct Running {
    definition: Arc<Definition>,
    state: State,
    /// Results borrow from these. Any change to a group clears its entry.
    merged: Vec<OnceLock<Box<Merged>>>,
}

impl Running {
    /// The finest scale that fits, and all its bins from the first row to the last.
    fn choose_scale(&self, group: Group) -> Result<(&Scale, Vec<u64>)> {
        let (span, _) = &self.state;
        let (earliest, latest) = (span.0.get(group), span.1.get(group));
        let candidates = self.definition.candidates(span, group);
        if earliest.is_nan() {
            return Ok((&candidates[0], Vec::new()));
        }
        for (at, scale) in candidates.iter().enumerate() {
            let all = bins_between(scale.bins, scale.bins.of(earliest), scale.bins.of(latest))?;
            if all.len() <= scale.capacity || at + 1 == candidates.len() {
                return Ok((scale, all));
            }
        }
        Err(Error::internal("an auto_date_histogram has no scale"))
    }

    fn merge_group(&self, group: Group) -> Result<Merged> {
        let (scale, all) = self.choose_scale(group)?;
        let fits = |multiple: &usize| all.len().div_ceil(*multiple) <= self.definition.buckets;
        let multiple = scale.multiples.iter().copied().find(fits).unwrap_or(scale.capacity / self.definition.buckets);
        let starts: Vec<u64> = all.into_iter().step_by(multiple).collect();
        let (mut state, fine) = (BucketState::new(Terms::default(), &self.definition.level), &self.state.1);
        state.resize(1);
        for (key, child) in fine.directory.entries(group, &fine.groups) {
            let mut message = Vec::new();
            fine.groups.encode(child, &mut Writer::new(&mut message));
            let start = starts.get(starts.partition_point(|&start| start <= key).saturating_sub(1));
            let coarse = state.directory.group(0, start.copied().unwrap_or(key), &mut state.groups);
            _ = state.groups.merge(coarse, &mut Reader::new(&message)?, Sign::Add)?;
        }
        Ok(Merged { state, starts, interval: format!("{multiple}{}", scale.abbreviation) })
    }
}

impl Store for Running {
    fn resize(&mut self, groups: usize) {
        self.state.resize(groups);
        self.merged.resize_with(groups, OnceLock::new);
    }

    fn encode(&self, group: Group, out: &mut Writer) {
        self.state.encode(group, out);
    }

    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        if sign == Sign::Retract {
            // The same rows may have been kept by another unit, so their state is only read past.
            let mut ignored = self.definition.start();
            ignored.resize(1);
            return ignored.merge(0, input, Sign::Add).map(|_| Retraction::exact_if(ignored.0.0.get(0).is_nan()));
        }
        self.merged[group as usize].take();
        self.state.merge(group, input, sign)
    }

    fn memory(&self) -> usize {
        self.state.memory()
    }
}

impl Accumulator for Running {
    fn update(&mut self, scan: &Scan, selection: Selection) -> Result<()> {
        let (span, buckets) = &mut self.state;
        let times = self.definition.source.doubles(scan, selection.rows)?;
        let groups = times.owners.pick(selection.groups).into_owned();
        span.tally(&groups, &times.items);
        groups.iter().for_each(|&group| _ = self.merged[group as usize].take());
        let mut groups = groups.into_iter();
        let mut bin = |time| groups.next().map(|group| self.definition.candidates(span, group)[0].bins.of(time));
        buckets.update(scan, selection, times.flat_map(&mut bin).distinct().into())
    }

    fn finish<'s>(&'s self, group: Group, finish: &Finish) -> Result<Outcome<'s>> {
        let slot = &self.merged[group as usize];
        let merged = match slot.get() {
            Some(merged) => merged,
            None => self.merge_group(group).map(|merged| slot.get_or_init(|| Box::new(merged)))?,
        };
        let found = Found { state: &merged.state, parent: 0, finish };
        let buckets = merged.starts.iter().map(|&start| {
            let (name, members) = self.definition.source.describe(&Stored::Long(word_to_long(start)));
            found.bucket(found.child(start), name, members)
        });
        found.outcome(vec![("interval", merged.interval.as_str().into())], false, buckets)
    }
}
