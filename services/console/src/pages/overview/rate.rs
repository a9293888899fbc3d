//! The rate of ingest, from how the indices grow between one look at the overview and the next.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use sluicer_proto::ingest::v1::Index;
use sluicer_rpc::{CallContext, Principal};

/// Looks that are closer than this, as from two browsers, make one sample.
const SHORTEST: Duration = Duration::from_millis(900);
/// After a longer pause the history starts again.
const LONGEST: Duration = Duration::from_secs(30);
const KEPT: usize = 40;

/// One for each user who is looking, since users see different indices.
#[derive(Default)]
pub struct Meters(HashMap<Principal, Meter>);

impl Meters {
    pub fn look(&mut self, now: Instant, indices: &[Index]) -> Vec<f64> {
        self.0.retain(|_, meter| meter.last.as_ref().is_some_and(|(then, _)| now.duration_since(*then) <= LONGEST));
        self.0.entry(CallContext::current().principal).or_default().look(now, indices)
    }
}

#[derive(Default)]
struct Meter {
    /// The rows of each index by its uuid, replaced ones included.
    last: Option<(Instant, HashMap<String, u64>)>,
    rates: VecDeque<f64>,
}

impl Meter {
    /// Documents a second, oldest first.
    fn look(&mut self, now: Instant, indices: &[Index]) -> Vec<f64> {
        let rows =
            |index: &Index| index.stats.map(|stats| (index.uuid.clone(), stats.documents + stats.deleted_documents));
        let counts: HashMap<_, _> = indices.iter().filter_map(rows).collect();
        match self.last.as_ref().map(|(then, before)| (now.duration_since(*then), before)) {
            Some((passed, _)) if passed < SHORTEST => return self.rates.clone().into(),
            Some((passed, before)) if passed <= LONGEST => {
                // A merge makes an index shrink, which is no negative ingest.
                let grown =
                    counts.iter().map(|(uuid, count)| count.saturating_sub(before.get(uuid).copied().unwrap_or(0)));
                self.rates.push_back(grown.sum::<u64>() as f64 / passed.as_secs_f64());
                self.rates.drain(..self.rates.len().saturating_sub(KEPT));
            }
            _ => self.rates.clear(),
        }
        self.last = Some((now, counts));
        self.rates.clone().into()
    }
}

#[cfg(test)]
mod tests {
    use sluicer_proto::ingest::v1::IndexStats;

    use super::*;

    #[test]
    fn growth_counts_and_shrinking_does_not() {
        let (mut meter, start) = (Meter::default(), Instant::now());
        let mut look = |seconds, counts: [u64; 2]| {
            let index = |uuid: &str, documents| Index {
                uuid: uuid.into(),
                stats: Some(IndexStats { documents, ..Default::default() }),
                ..Default::default()
            };
            meter.look(start + Duration::from_secs(seconds), &[index("a", counts[0]), index("b", counts[1])])
        };
        assert!(look(0, [100, 50]).is_empty());
        assert_eq!(look(2, [300, 10]), [100.0]);
        assert_eq!(look(2, [310, 10]), [100.0]);
        assert_eq!(look(4, [320, 10]), [100.0, 10.0]);
        assert!(look(100, [900, 10]).is_empty());
    }
}
