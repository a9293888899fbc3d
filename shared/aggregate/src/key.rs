//! Values as bytes that sort as the values do.
//!
//! A key is a run of values, each a tag and a body of which none is a prefix of another. A descending value has all its
//! bits flipped. The tags tell both type and direction, so a key can be read without its request.

use std::borrow::Cow;

use sluicer_error::Result;
use sluicer_mapping::Stored;
use smallvec::SmallVec;

use crate::codec::damaged;

const SIGN: u64 = 1 << 63;

const MISSING_FIRST: u8 = 0;
const LONG: u8 = 1;
const DOUBLE: u8 = 2;
const TEXT: u8 = 3;
const IP: u8 = 4;
const MISSING_LAST: u8 = u8::MAX;

/// In a text, a zero byte is followed by one of these.
const END: u8 = 0;
const LITERAL: u8 = 1;

pub(crate) fn long_to_word(number: i64) -> u64 {
    number as u64 ^ SIGN
}

pub(crate) fn word_to_long(word: u64) -> i64 {
    (word ^ SIGN) as i64
}

pub(crate) fn double_to_word(number: f64) -> u64 {
    let bits = number.to_bits();
    bits ^ ((bits as i64 >> 63) as u64 | SIGN)
}

pub(crate) fn word_to_double(word: u64) -> f64 {
    f64::from_bits(word ^ ((!word as i64 >> 63) as u64 | SIGN))
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Direction {
    pub descending: bool,
    pub missing_last: bool,
}

impl Direction {
    #[inline]
    pub fn write(self, value: Option<&Stored>, out: &mut Vec<u8>) {
        let start = out.len();
        let mut tagged = |tag, body: &[u8]| {
            out.push(tag);
            out.extend_from_slice(body);
        };
        match value {
            None | Some(Stored::Range(..)) => {
                return out.push(if self.missing_last { MISSING_LAST } else { MISSING_FIRST });
            }
            Some(Stored::Long(number)) => tagged(LONG, &long_to_word(*number).to_be_bytes()),
            Some(Stored::Double(number)) => tagged(DOUBLE, &double_to_word(*number).to_be_bytes()),
            Some(Stored::Ip(address)) => tagged(IP, &address.to_be_bytes()),
            Some(Stored::Text(text)) => write_text(text.as_bytes(), out),
        }
        self.orient(&mut out[start..]);
    }

    /// At most the [`head`] of any key that starts with this value. For a number it is exact.
    #[inline]
    pub fn least_head(self, value: Option<&Stored>) -> u64 {
        let (tag, word) = match value {
            Some(Stored::Long(number)) => (LONG, long_to_word(*number)),
            Some(Stored::Double(number)) => (DOUBLE, double_to_word(*number)),
            _ => return 0,
        };
        let head = u64::from(tag) << 56 | word >> 8;
        if self.descending { !head } else { head }
    }

    #[inline]
    pub fn write_text(self, text: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        write_text(text, out);
        self.orient(&mut out[start..]);
    }

    #[inline]
    fn orient(self, value: &mut [u8]) {
        if self.descending {
            value.iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

#[inline]
fn first(wanted: u8, bytes: &[u8]) -> Option<usize> {
    // The bytes are few and seldom hold it, so a pass without branches is the fastest way to tell.
    let is_present = bytes.iter().fold(false, |seen, &byte| seen | (byte == wanted));
    is_present.then(|| bytes.iter().position(|&byte| byte == wanted))?
}

#[inline]
fn write_text(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(TEXT);
    while let Some(zero) = first(0, text) {
        out.extend_from_slice(&text[..zero]);
        out.extend([0, LITERAL]);
        text = &text[zero + 1..];
    }
    out.extend_from_slice(text);
    out.extend([0, END]);
}

/// The first bytes of a key, as a number. Of two keys, the lesser never has the greater head.
#[inline]
pub(crate) fn head(key: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
    u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded))
}

/// The values of a key. `None` is a missing one.
pub(crate) type KeyValues<'k> = SmallVec<[Option<Stored<'k>>; 2]>;

#[inline]
pub(crate) fn read(mut key: &[u8]) -> Result<KeyValues<'_>> {
    let mut values = KeyValues::new();
    while let Some(&tag) = key.split_off_first() {
        let flip = if tag > 0x7f { u8::MAX } else { 0 };
        values.push(match tag ^ flip {
            MISSING_FIRST => None,
            LONG => Some(Stored::Long(word_to_long(u64::from_be_bytes(read_array(&mut key, flip)?)))),
            DOUBLE => Some(Stored::Double(word_to_double(u64::from_be_bytes(read_array(&mut key, flip)?)))),
            IP => Some(Stored::Ip(u128::from_be_bytes(read_array(&mut key, flip)?))),
            TEXT => Some(Stored::Text(read_text(&mut key, flip)?)),
            _ => return Err(damaged()),
        });
    }
    Ok(values)
}

fn read_array<const N: usize>(key: &mut &[u8], flip: u8) -> Result<[u8; N]> {
    let (array, rest) = key.split_first_chunk::<N>().ok_or_else(damaged)?;
    *key = rest;
    Ok(array.map(|byte| byte ^ flip))
}

fn read_text<'k>(key: &mut &'k [u8], flip: u8) -> Result<Cow<'k, str>> {
    if flip == 0
        && let Some((plain, [0, END, rest @ ..])) = first(0, key).map(|zero| key.split_at(zero))
    {
        *key = rest;
        return str::from_utf8(plain).map(Cow::Borrowed).map_err(|_| damaged());
    }
    let mut text = Vec::with_capacity(key.len());
    loop {
        let plain = first(flip, key).and_then(|zero| key.split_off(..=zero)).ok_or_else(damaged)?;
        text.extend(plain.iter().map(|byte| byte ^ flip));
        if read_array(key, flip)? == [END] {
            text.pop();
            return String::from_utf8(text).map(Cow::Owned).map_err(|_| damaged());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_as_their_values_and_read_back() {
        let texts = ["", "\0", "\0\0", "\u{1}", "a", "a\0", "a\0b", "ab", "é"].map(|text| Stored::Text(text.into()));
        let longs = [i64::MIN, -1, 0, 1, i64::MAX].map(Stored::Long);
        let doubles = [f64::MIN, -1.5, -0.0, 0.0, 5e-324, 2.0, f64::INFINITY].map(Stored::Double);
        for ascending in [&texts[..], &longs, &doubles] {
            for descending in [false, true] {
                let key_of = |value: &Stored<'static>| {
                    let mut key = Vec::new();
                    Direction { descending, missing_last: false }.write(Some(value), &mut key);
                    Direction { descending, missing_last: true }.write(None, &mut key);
                    assert_eq!(read(&key).unwrap()[..], [Some(value.clone()), None]);
                    let least = Direction { descending, missing_last: false }.least_head(Some(value));
                    assert_eq!(least, if matches!(value, Stored::Text(_)) { 0 } else { head(&key) });
                    key
                };
                let keys: Vec<_> = ascending.iter().map(key_of).collect();
                assert!(keys.is_sorted_by(|a, b| if descending { a > b } else { a < b }));
            }
        }
    }
}
