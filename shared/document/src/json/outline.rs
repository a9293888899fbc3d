//! An object's values, read beforehand. That pays for an enrich row, which goes into many documents.
//!
//! ```text
//! outlined: 0 u8 | length of the outline u16 | outline | the object's text
//! outline:  length of the longest string u16 | length of the shape u16 | shape | values
//! value:    a string's start u16 and end u16, or an integer i32, or a count u16 and so many decimals f64
//! ```
//!
//! The *shape* is the text with a letter in the place of each value. An outline is never stored or sent.

use sluicer_error::Result;

use super::written::damaged;
use super::{Parser, Unread};
use crate::Arena;

const MARK: u8 = 0;
/// An outline then has less than 64 KB.
const LONGEST_TEXT: usize = 8 << 10;

/// The values are taken one after another, each by the call for its kind.
pub struct Outline<'a> {
    pub shape: &'a [u8],
    pub longest_string: usize,
    values: &'a [u8],
    text: &'a str,
}

impl<'a> Outline<'a> {
    /// How deep an outlined object nests at most.
    pub const LEVELS: usize = 16;

    #[inline]
    pub(super) fn read(Unread { text, mut outline }: Unread<'a>) -> Option<Self> {
        let (longest_string, (shape, values)) = (take_length(&mut outline)?, split_counted(outline)?);
        Some(Self { shape, longest_string, values, text })
    }

    #[inline]
    pub fn string(&mut self) -> Option<&'a str> {
        self.text.get(take_length(&mut self.values)?..take_length(&mut self.values)?)
    }

    #[inline]
    pub fn integer(&mut self) -> Option<i64> {
        take(&mut self.values).map(|bytes| i32::from_le_bytes(bytes).into())
    }

    /// In ascending order, as a column has them.
    #[inline]
    pub fn decimals(&mut self, found: &mut Vec<f64>) -> Option<()> {
        let bytes = take_length(&mut self.values)? * size_of::<f64>();
        found.extend(self.values.split_off(..bytes)?.as_chunks().0.iter().copied().map(f64::from_le_bytes));
        Some(())
    }
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.as_array().copied()
}

#[inline]
fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    take(bytes).map(|bytes| u16::from_le_bytes(bytes).into())
}

/// The bytes that a leading length counts, and the rest.
#[inline]
fn split_counted(mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = take_length(&mut bytes)?;
    bytes.split_at_checked(length)
}

fn put_lengths<const N: usize>(out: &mut Vec<u8>, lengths: [usize; N]) {
    out.extend(lengths.map(|length| (length as u16).to_le_bytes()).as_flattened());
}

/// Appends an object that [`super::write`] made. It gets an outline if the parser has a shortcut for each value.
pub fn write_outlined(out: &mut Vec<u8>, object: &[u8]) {
    let (arena, mut draft) = (Arena::new(), Draft::default());
    if let Ok(text) = str::from_utf8(object)
        && (1..=LONGEST_TEXT).contains(&text.len())
        && draft.value(&mut Parser::new(&arena, text), Outline::LEVELS).is_ok()
        && !draft.is_abandoned
    {
        let Draft { mut shape, values, longest_string, read, .. } = draft;
        shape.extend_from_slice(&object[read..]);
        out.push(MARK);
        put_lengths(out, [2 * size_of::<u16>() + shape.len() + values.len(), longest_string, shape.len()]);
        out.extend([shape, values].concat());
    }
    out.extend_from_slice(object);
}

impl<'a> Unread<'a> {
    /// From an object's text, or from what [`write_outlined`] made of it.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        let parts = match bytes {
            [MARK, rest @ ..] => split_counted(rest),
            _ => Some((&[][..], bytes)),
        };
        let read = |(outline, text)| Some(Self { text: simdutf8::basic::from_utf8(text).ok()?, outline });
        parts.and_then(read).ok_or_else(damaged)
    }
}

#[derive(Default)]
struct Draft {
    shape: Vec<u8>,
    values: Vec<u8>,
    longest_string: usize,
    /// How much of the text `shape` stands for.
    read: usize,
    is_abandoned: bool,
}

impl Draft {
    fn value(&mut self, parser: &mut Parser<'_>, levels: usize) -> Result<()> {
        if parser.peek_token() == Some(b'{') && levels > 0 {
            return parser.members(|parser, _| self.value(parser, levels - 1));
        }
        let (start, mut decimals) = (parser.passed().len(), Vec::new());
        let letter = if let Some(string) = parser.plain_string(usize::MAX) {
            put_lengths(&mut self.values, [start + 1, start + 1 + string.len()]);
            self.longest_string = self.longest_string.max(string.len());
            b's'
        } else if let Some(integer) = parser.small_integer() {
            self.values.extend((integer as i32).to_le_bytes());
            b'i'
        } else if parser.decimals(levels, &mut decimals).is_some() {
            decimals.sort_unstable_by(f64::total_cmp);
            put_lengths(&mut self.values, [decimals.len()]);
            self.values.extend(decimals.into_iter().flat_map(f64::to_le_bytes));
            b'd'
        } else {
            self.is_abandoned = true;
            return parser.inner_text().map(drop);
        };
        self.shape.extend_from_slice(&parser.passed()[self.read..start]);
        self.shape.push(letter);
        self.read = parser.passed().len();
        Ok(())
    }
}
