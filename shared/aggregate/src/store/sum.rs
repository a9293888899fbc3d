//! Exact sums of doubles, which do not depend on the order of their terms.
//!
//! A group's sum is the real number `high + low + spill`. An addition keeps its rounding error in `low`, which is enough
//! while the terms span some 106 bits. What would be lost beyond that goes to a fixed-point number wide enough for any
//! double, which few groups ever need. The sum is rounded once, when it is read.

use hashbrown::HashMap;
use sluicer_error::Result;

use super::{Group, Retraction, Sign, Store, bytes_of, load_ahead};
use crate::codec::{Reader, Writer};

#[derive(Default)]
pub(crate) struct Sums {
    pairs: Vec<(f64, f64)>,
    spills: HashMap<Group, Box<Wide>>,
}

/// Knuth's two-sum: the rounded sum, and exactly what the rounding lost.
#[inline]
pub fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_share = sum - a;
    (sum, (a - (sum - b_share)) + (b - b_share))
}

/// Adding this to a number below 2^51 rounds it to an integer, which then stands in the low bits.
const ROUNDER: f64 = (3_u64 << 51) as f64;

/// Whether the terms are integers so small that no sum of some of them needs rounding.
fn add_up_exactly(terms: &[f64]) -> bool {
    let largest = (1_u64 << 50) as f64 / terms.len() as f64;
    let fits = |all: bool, &term: &f64| all & (term.abs() <= largest) & (term + ROUNDER - ROUNDER == term);
    terms.chunks(256).all(|chunk| chunk.iter().fold(true, fits))
}

impl Sums {
    pub fn add(&mut self, groups: &[Group], terms: impl IntoIterator<Item = f64>) {
        self.load_ahead(groups);
        for (&group, term) in groups.iter().zip(terms) {
            self.add_one(group, term);
        }
    }

    /// [`Self::add`], which is several times as fast for small integers in few groups.
    pub fn add_all(&mut self, groups: &[Group], terms: &[f64]) {
        if terms.len() < 4 * self.pairs.len() || !add_up_exactly(terms) {
            return self.add(groups, terms.iter().copied());
        }
        let mut totals = vec![0_i64; self.pairs.len()];
        for (&group, &term) in groups.iter().zip(terms) {
            totals[group as usize] += (term + ROUNDER).to_bits() as i64 - ROUNDER.to_bits() as i64;
        }
        (0..).zip(totals).for_each(|(group, total)| self.add_one(group, total as f64));
    }

    #[inline]
    fn add_one(&mut self, group: Group, term: f64) {
        let pair = &mut self.pairs[group as usize];
        let (high, error) = two_sum(pair.0, term);
        let (low, lost) = two_sum(pair.1, error);
        // After an overflow or a term that is not finite, `lost` is NaN.
        if lost == 0.0 {
            *pair = (high, low);
        } else {
            self.spill(group, term);
        }
    }

    #[cold]
    fn spill(&mut self, group: Group, term: f64) {
        let (high, low) = std::mem::take(&mut self.pairs[group as usize]);
        let wide = self.spills.entry(group).or_default();
        [high, low, term].into_iter().for_each(|term| wide.add(term));
    }

    pub fn get(&self, group: Group) -> f64 {
        let (high, low) = self.pairs[group as usize];
        let Some(spill) = self.spills.get(&group) else { return high + low };
        let mut wide = **spill;
        wide.add(high);
        wide.add(low);
        wide.round()
    }
}

const HAS_LOW: u64 = 1;
const HAS_SPILL: u64 = 2;

impl Store for Sums {
    fn resize(&mut self, groups: usize) {
        self.pairs.resize(groups, (0.0, 0.0));
    }

    fn load_ahead(&self, groups: &[Group]) {
        load_ahead(&self.pairs, groups, |(high, _)| high.to_bits());
    }

    fn encode(&self, group: Group, out: &mut Writer) {
        let ((high, low), spill) = (self.pairs[group as usize], self.spills.get(&group));
        out.count(u64::from(low != 0.0) * HAS_LOW + u64::from(spill.is_some()) * HAS_SPILL);
        out.word(high.to_bits());
        if low != 0.0 {
            out.word(low.to_bits());
        }
        if let Some(spill) = spill {
            spill.limbs.iter().chain(&spill.specials).for_each(|&number| out.count(number));
        }
    }

    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        let flags = input.count()?;
        for _ in 0..=flags & HAS_LOW {
            let term = f64::from_bits(input.word()?);
            self.add_one(group, if sign == Sign::Add { term } else { -term });
        }
        if flags & HAS_SPILL != 0 {
            let wide = self.spills.entry(group).or_default();
            for limb in 0..LIMBS {
                wide.add_at(limb, input.count()?.into(), sign == Sign::Retract);
            }
            for special in &mut wide.specials {
                sign.apply(special, input.count()?)?;
            }
        }
        Ok(Retraction::Exact)
    }

    fn memory(&self) -> usize {
        bytes_of(&self.pairs) + self.spills.allocation_size() + self.spills.len() * size_of::<Wide>()
    }
}

/// Doubles span 2,098 bits. The rest is room for 2^64 terms and a sign.
const LIMBS: usize = 34;
const FRACTION_BITS: u32 = 52;

/// A two's complement count of 2^-1074, the smallest double, least significant limb first.
#[derive(Clone, Copy)]
struct Wide {
    limbs: [u64; LIMBS],
    /// How many terms were +∞, −∞ and NaN.
    specials: [u64; 3],
}

impl Default for Wide {
    fn default() -> Self {
        Self { limbs: [0; LIMBS], specials: [0; 3] }
    }
}

impl Wide {
    fn add(&mut self, term: f64) {
        if !term.is_finite() {
            self.specials[if term.is_nan() { 2 } else { usize::from(term < 0.0) }] += 1;
            return;
        }
        let bits = term.abs().to_bits();
        let shift = (bits >> FRACTION_BITS).saturating_sub(1);
        let significand = bits - (shift << FRACTION_BITS);
        self.add_at(shift as usize / 64, u128::from(significand) << (shift % 64), term < 0.0);
    }

    fn add_at(&mut self, first: usize, mut carry: u128, subtract: bool) {
        for limb in &mut self.limbs[first..] {
            let (next, overflowed) =
                if subtract { limb.overflowing_sub(carry as u64) } else { limb.overflowing_add(carry as u64) };
            *limb = next;
            carry = (carry >> 64) + u128::from(overflowed);
            if carry == 0 {
                return;
            }
        }
    }

    /// The nearest double, with ties to even.
    fn round(mut self) -> f64 {
        if self.specials != [0; 3] {
            let values = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN].into_iter().zip(self.specials);
            return values.filter(|&(_, count)| count > 0).map(|(value, _)| value).sum();
        }
        if self.limbs[LIMBS - 1] >> 63 == 1 {
            self.limbs = self.limbs.map(|limb| !limb);
            self.add_at(0, 1, false);
            return -self.round();
        }
        let top = self.limbs.iter().rposition(|&limb| limb != 0).unwrap_or(0).max(1);
        let leading = u128::from(self.limbs[top]) << 64 | u128::from(self.limbs[top - 1]);
        if leading >> FRACTION_BITS == 0 {
            return f64::from_bits(leading as u64);
        }
        // The conversion rounds. Lower limbs matter only for breaking a tie, so one bit stands for them all.
        let sticky = self.limbs[..top - 1].iter().any(|&limb| limb != 0);
        let rounded = ((leading | u128::from(sticky)) as f64).to_bits();
        let scale = (top as i64 - 1) * 64 - 1074;
        if (rounded >> FRACTION_BITS) as i64 + scale >= 0x7ff {
            return f64::INFINITY;
        }
        f64::from_bits(rounded.wrapping_add_signed(scale << FRACTION_BITS))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn sums_of(terms: &[f64]) -> Sums {
        let mut sums = Sums::default();
        sums.resize(1);
        sums.add_all(&vec![0; terms.len()], terms);
        sums
    }

    fn merge(into: &mut Sums, terms: &[f64], sign: Sign) {
        let mut message = Vec::new();
        sums_of(terms).encode(0, &mut Writer::new(&mut message));
        assert_eq!(into.merge(0, &mut Reader::new(&message).unwrap(), sign), Ok(Retraction::Exact));
    }

    #[test]
    fn rounds_once() {
        let half_ulp = 2f64.powi(-53);
        let cases: [(&[f64], f64); 11] = [
            (&[-3.0, 7.0, -1e14, 2.0, -0.0], -99_999_999_999_994.0),
            (&[1e16, 1.0, 1.0, -1e16], 2.0),
            (&[0.1; 10], 1.0),
            (&[1e100, 1.0, 1e-100, -1e100, -1.0], 1e-100),
            (&[1.0, half_ulp], 1.0),
            (&[1.0, half_ulp, 1e-300], 1.0 + 2.0 * half_ulp),
            (&[-1.0, -half_ulp, -1e-300], -1.0 - 2.0 * half_ulp),
            (&[f64::MAX, f64::MAX, -f64::MAX], f64::MAX),
            (&[f64::MAX, f64::MAX], f64::INFINITY),
            (&[1e300, 1.0, 5e-324, -1.0, -1e300], 5e-324),
            (&[1.0, f64::NEG_INFINITY], f64::NEG_INFINITY),
        ];
        for (terms, expected) in cases {
            assert_eq!(sums_of(terms).get(0), expected, "{terms:?}");
        }
    }

    #[test]
    fn equals_integer_arithmetic_after_noise_is_added_and_retracted() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..300 {
            let mut integer = || i128::from(random.random::<i32>()) << random.random_range(0..85);
            let integers: Vec<i128> = (0..40).map(|_| integer()).collect();
            let noise: Vec<f64> = (0..10).map(|_| f64::from_bits(random.random())).chain([1e20]).collect();
            let scale = 2f64.powi(random.random_range(-900..800));
            let mut terms: Vec<f64> = integers.iter().map(|&term| term as f64 * scale).chain(noise.clone()).collect();
            terms.shuffle(&mut random);
            let mut sums = sums_of(&terms[..20]);
            merge(&mut sums, &terms[20..], Sign::Add);
            merge(&mut sums, &noise, Sign::Retract);
            assert_eq!(sums.get(0), integers.iter().sum::<i128>() as f64 * scale);
        }
    }
}
