//! The least or the greatest number of each group.

use sluicer_error::Result;

use super::{Group, Retraction, Sign, Store, bytes_of, load_ahead};
use crate::codec::{Reader, Writer};
use crate::key::{double_to_word, word_to_double};

pub(crate) type Minima = Extremes<false>;
pub(crate) type Maxima = Extremes<true>;

/// Holds ranks, of which the highest wins and 0 is no value. Unlike `f64::max`, they order the two zeros.
#[derive(Default)]
pub(crate) struct Extremes<const GREATEST: bool>(Vec<u64>);

impl<const GREATEST: bool> Extremes<GREATEST> {
    const FLIP: u64 = if GREATEST { 0 } else { u64::MAX };

    pub fn add(&mut self, groups: &[Group], values: &[f64]) {
        for (&group, &value) in groups.iter().zip(values) {
            let best = &mut self.0[group as usize];
            *best = (*best).max(double_to_word(value) ^ Self::FLIP);
        }
    }

    /// NaN for a group without values.
    pub fn get(&self, group: Group) -> f64 {
        word_to_double(self.0[group as usize] ^ Self::FLIP)
    }
}

impl<const GREATEST: bool> Store for Extremes<GREATEST> {
    fn resize(&mut self, groups: usize) {
        self.0.resize(groups, 0);
    }

    fn load_ahead(&self, groups: &[Group]) {
        load_ahead(&self.0, groups, |&rank| rank);
    }

    fn encode(&self, group: Group, out: &mut Writer) {
        out.word(self.0[group as usize]);
    }

    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        let (best, other) = (&mut self.0[group as usize], input.word()?);
        if sign == Sign::Retract {
            return Ok(Retraction::exact_if(other == 0 || other < *best));
        }
        *best = (*best).max(other);
        Ok(Retraction::Exact)
    }

    fn memory(&self) -> usize {
        bytes_of(&self.0)
    }
}
