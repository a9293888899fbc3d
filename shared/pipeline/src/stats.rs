//! Counts and times for a pipeline and its processors.
//!
//! Each thread writes to a stripe of its own, so documents never contend. Counts are exact. Reading the clock costs
//! as much as a cheap processor, so after a stripe's first documents only one in [`SAMPLE_EVERY`] is timed, and it
//! stands for the others.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

const STRIPES: usize = 32;
/// A prime, so that the samples do not keep step with groups of documents.
const SAMPLE_EVERY: u64 = 61;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// A processor whose `if` was false is not counted.
    pub count: u64,
    /// The failures that were not handled by the processor's or the pipeline's own options.
    pub failed: u64,
    /// An estimate.
    pub time: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PipelineStats {
    pub total: Counts,
    /// The top-level processors, in order.
    pub processors: Vec<ProcessorStats>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessorStats {
    /// The type, followed by `:` and the tag if there is one.
    pub name: String,
    pub processor_type: &'static str,
    pub counts: Counts,
}

/// Aligned so that two stripes never share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Counter {
    count: AtomicU64,
    failed: AtomicU64,
    nanos: AtomicU64,
    /// Of a pipeline only, and not exact. It picks the samples.
    starts: AtomicU64,
}

impl Counter {
    pub fn add(&self, failed: bool) {
        self.count.fetch_add(1, Relaxed);
        if failed {
            self.failed.fetch_add(1, Relaxed);
        }
    }
}

pub(crate) struct Stripes {
    width: usize,
    stripes: [OnceLock<Box<[Counter]>>; STRIPES],
}

impl Stripes {
    pub fn new(processors: usize) -> Self {
        Self { width: processors + 1, stripes: Default::default() }
    }

    /// The meter for the whole pipeline on this thread.
    pub fn meter(&self) -> Meter<'_> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        let stripe = &self.stripes[STRIPE.with(|stripe| *stripe)];
        let counters = stripe.get_or_init(|| (0..self.width).map(|_| Counter::default()).collect());
        let starts = counters[0].starts.load(Relaxed);
        counters[0].starts.store(starts + 1, Relaxed);
        let weight = match starts {
            ..SAMPLE_EVERY => 1,
            _ if starts.is_multiple_of(SAMPLE_EVERY) => SAMPLE_EVERY,
            _ => 0,
        };
        Meter { counters, weight }
    }

    /// Position 0 is the pipeline, and its processors follow.
    pub fn sum(&self, position: usize) -> Counts {
        let counters = self.stripes.iter().filter_map(|stripe| stripe.get()?.get(position));
        counters.fold(Counts::default(), |sum, counter| Counts {
            count: sum.count + counter.count.load(Relaxed),
            failed: sum.failed + counter.failed.load(Relaxed),
            time: sum.time + Duration::from_nanos(counter.nanos.load(Relaxed)),
        })
    }
}

/// Points at one counter of a stripe. The default one measures nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Meter<'a> {
    counters: &'a [Counter],
    /// How many documents this one's time stands for.
    weight: u64,
}

impl<'a> Meter<'a> {
    /// The meter of the next processor.
    #[inline]
    pub fn next(self) -> Self {
        self.of_step(0)
    }

    /// From the meter of a pipeline, that of one of its processors.
    #[inline]
    pub fn of_step(self, position: usize) -> Self {
        Self { counters: self.counters.get(position + 1..).unwrap_or_default(), ..self }
    }

    #[inline]
    pub fn is_timed(self) -> bool {
        self.weight > 0
    }

    #[inline]
    pub fn start(self) -> Option<Instant> {
        self.is_timed().then(Instant::now)
    }

    #[inline]
    pub fn stop(self, started: Option<Instant>) -> Option<&'a Counter> {
        if let Some(started) = started {
            self.add_time(started.elapsed());
        }
        self.counters.first()
    }

    pub fn add_time(self, time: Duration) {
        if let Some(counter) = self.counters.first() {
            counter.nanos.fetch_add(time.as_nanos() as u64 * self.weight, Relaxed);
        }
    }
}
