//! The clock.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

pub fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

pub fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort_unstable();
    times[(times.len() - 1) * percent / 100]
}

pub fn median_of(runs: usize, mut work: impl FnMut()) -> Duration {
    percentile((0..runs).map(|_| timed(&mut work)).collect(), 50)
}

/// Makes one call for each of the numbers, and returns how long all took.
pub fn from_clients(clients: usize, numbers: Range<usize>, call: impl Fn(usize) + Sync) -> Duration {
    let next = AtomicUsize::new(numbers.start);
    let client = || {
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|number| *number < numbers.end);
        std::iter::from_fn(take).for_each(&call);
    };
    timed(|| std::thread::scope(|scope| (0..clients).for_each(|_| drop(scope.spawn(client)))))
}
