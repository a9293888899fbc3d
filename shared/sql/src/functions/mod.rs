//! The functions that DataFusion lacks or gets wrong, and limits on some that it has.

mod arithmetic;
mod average;
mod guard;
mod histogram;
mod sum;
mod timestamp;
mod whole;

pub(crate) use arithmetic::{CheckArithmetic, HIDDEN, checked_operators};
pub(crate) use average::average;
pub(crate) use guard::Guard;
pub(crate) use histogram::histogram;
pub(crate) use sum::sum;
pub(crate) use timestamp::keep_instants;
pub(crate) use whole::keep_integers;
