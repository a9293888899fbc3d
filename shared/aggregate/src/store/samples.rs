//! All the numbers of each group, in order. Equal numbers are kept as one, with a count.
//!
//! New numbers wait unsorted until they well outnumber the sorted ones, so each is merged only a few times.

use std::borrow::Cow;

use sluicer_error::Result;

use super::{Group, Retraction, Sign, Store, bytes_of};
use crate::codec::{Reader, Writer, damaged};
use crate::key::double_to_word;

/// A number's word, and how often it occurs.
pub(crate) type Run = (u64, u64);

const MIN_WAITING: usize = 1 << 16;

#[derive(Default)]
struct Sample {
    sorted: Vec<Run>,
    waiting: Vec<u64>,
}

impl Sample {
    fn runs(&self) -> Cow<'_, [Run]> {
        if self.waiting.is_empty() {
            return self.sorted.as_slice().into();
        }
        let mut waiting = self.waiting.clone();
        waiting.sort_unstable();
        combine(&self.sorted, &runs_of(&waiting), u64::checked_add).unwrap_or_default().into()
    }

    fn memory(&self) -> usize {
        bytes_of(&self.sorted) + bytes_of(&self.waiting)
    }
}

/// `words` ascend. This and [`combine`] do not branch on the numbers, since each such branch would be a guess.
fn runs_of(words: &[u64]) -> Vec<Run> {
    let (mut runs, mut last, mut count) = (vec![(0, 0); words.len()], 0, 0);
    let mut previous = words.first().copied().unwrap_or_default();
    for &word in words {
        let is_new = std::mem::replace(&mut previous, word) != word;
        (last, count) = (last + usize::from(is_new), count * u64::from(!is_new) + 1);
        runs[last] = (word, count);
    }
    runs.truncate(last + 1);
    runs
}

/// Both inputs ascend. `None` if a count leaves its range.
fn combine(old: &[Run], changes: &[Run], apply: impl Fn(u64, u64) -> Option<u64>) -> Option<Vec<Run>> {
    let (mut combined, mut at_old, mut at_change) = (Vec::with_capacity(old.len() + changes.len()), 0, 0);
    while let Some(&(word, change)) = changes.get(at_change) {
        let (known, count) = old.get(at_old).copied().unwrap_or((u64::MAX, 0));
        let (takes_old, takes_change) = (known <= word, word <= known);
        let count = apply(count * u64::from(takes_old), change * u64::from(takes_change))?;
        combined.extend((count > 0).then_some((known.min(word), count)));
        (at_old, at_change) = (at_old + usize::from(takes_old), at_change + usize::from(takes_change));
    }
    combined.extend(old.get(at_old..).unwrap_or_default());
    Some(combined)
}

#[derive(Default)]
pub(crate) struct Samples {
    samples: Vec<Sample>,
    heap: usize,
}

impl Samples {
    pub fn add(&mut self, groups: &[Group], values: &[f64]) {
        for (&group, &value) in groups.iter().zip(values) {
            let sample = &mut self.samples[group as usize];
            if sample.waiting.len() == sample.waiting.capacity() {
                self.heap -= sample.memory();
                if sample.waiting.len() >= MIN_WAITING.max(4 * sample.sorted.len()) {
                    sample.sorted = sample.runs().into_owned();
                    sample.waiting.clear();
                }
                sample.waiting.reserve(1);
                self.heap += sample.memory();
            }
            sample.waiting.push(double_to_word(value));
        }
    }

    /// Ascending.
    pub fn runs(&self, group: Group) -> Cow<'_, [Run]> {
        self.samples[group as usize].runs()
    }
}

impl Store for Samples {
    fn resize(&mut self, groups: usize) {
        self.samples.resize_with(groups, Sample::default);
    }

    fn encode(&self, group: Group, out: &mut Writer) {
        let runs = self.runs(group);
        out.count(runs.len() as u64);
        for &(word, count) in runs.iter() {
            out.word(word);
            out.count(count);
        }
    }

    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        let length = input.length()?;
        let mut changes = Vec::with_capacity(length);
        for _ in 0..length {
            changes.push((input.word()?, input.count()?));
        }
        let apply =
            |count: u64, change| if sign == Sign::Add { count.checked_add(change) } else { count.checked_sub(change) };
        let sample = &mut self.samples[group as usize];
        let sorted = combine(&sample.runs(), &changes, apply).ok_or_else(damaged)?;
        self.heap = self.heap + bytes_of(&sorted) - sample.memory();
        *sample = Sample { sorted, waiting: Vec::new() };
        Ok(Retraction::Exact)
    }

    fn memory(&self) -> usize {
        bytes_of(&self.samples) + self.heap
    }
}
