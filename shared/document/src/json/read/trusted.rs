//! Shortcuts through JSON that Sluicer wrote itself, which has no spaces and no faults of syntax.
//!
//! Each passes over the value that comes next. If that is of another kind, the parser stays where it is.

use super::{POWERS_OF_TEN, Parser};
use crate::Value;

/// Any integer of so many digits fits in 32 bits.
const SMALL_DIGITS: usize = 9;

impl<'a> Parser<'a> {
    /// A string without escapes, of at most `longest` bytes.
    #[inline(always)]
    pub fn plain_string(&mut self, longest: usize) -> Option<&'a str> {
        let mut ahead = Self { at: self.at + 1, ..*self };
        let text = (self.peek()? == b'"').then(|| ahead.plain_run())?;
        (ahead.peek()? == b'"' && text.len() <= longest).then(|| self.at = ahead.at + 1).and(Some(text))
    }

    /// An integer of a few digits and no sign.
    #[inline(always)]
    pub fn small_integer(&mut self) -> Option<i64> {
        let (number, end) = digits(self.text.as_bytes(), self.at, 0)?;
        let is_whole = matches!(self.text.as_bytes()[end], b',' | b'}' | b']');
        (is_whole && (1..=SMALL_DIGITS).contains(&(end - self.at))).then(|| self.at = end).and(Some(number))
    }

    /// A finite decimal, or an array of only those and of such arrays, in at most `levels` levels. `found` may have
    /// grown although it gives `None`.
    pub fn decimals(&mut self, levels: usize, found: &mut Vec<f64>) -> Option<()> {
        let (bytes, mut at, mut open) = (self.text.as_bytes(), self.at, 0);
        loop {
            while *bytes.get(at)? == b'[' {
                (at, open) = (at + 1, open + 1);
            }
            let number;
            (number, at) = short_decimal(bytes, at).or_else(|| self.any_decimal(at)).filter(|_| open <= levels)?;
            found.push(number);
            while open > 0 && *bytes.get(at)? == b']' {
                (at, open) = (at + 1, open - 1);
            }
            if open == 0 {
                self.at = at;
                return Some(());
            }
            at += 1;
        }
    }

    #[inline(never)]
    fn any_decimal(&self, at: usize) -> Option<(f64, usize)> {
        let mut ahead = Self { at, ..*self };
        match matches!(ahead.peek()?, b'-' | b'0'..=b'9').then(|| ahead.number())? {
            Ok(Value::Double(number)) if number.is_finite() => Some((number, ahead.at)),
            _ => None,
        }
    }
}

/// One that a single division rounds correctly, and its end.
#[inline(always)]
fn short_decimal(bytes: &[u8], at: usize) -> Option<(f64, usize)> {
    let is_negative = bytes[at] == b'-';
    let start = at + usize::from(is_negative);
    let (whole, point) = digits(bytes, start, 0).filter(|&(_, point)| bytes[point] == b'.')?;
    let (all, end) = digits(bytes, point + 1, whole)?;
    if end - start > POWERS_OF_TEN.len() || matches!(bytes[end], b'e' | b'E') {
        return None;
    }
    let size = all as f64 / POWERS_OF_TEN[end - point - 1];
    Some((if is_negative { -size } else { size }, end))
}

/// `number` with the digits from `at` on appended, and where the byte after them is. It wraps around.
#[inline(always)]
fn digits(bytes: &[u8], mut at: usize, mut number: i64) -> Option<(i64, usize)> {
    while let digit @ 0..10 = bytes.get(at)?.wrapping_sub(b'0') {
        (number, at) = (number.wrapping_mul(10).wrapping_add(digit.into()), at + 1);
    }
    Some((number, at))
}
