//! Steps through JSON text that is known to be valid. Other text gives wrong pieces, but no panic.

use std::borrow::Cow;

use memchr::memmem::Finder;
use sluicer_document::same_key;

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// The members of an object, with their quoted keys, or the elements of an array, with empty ones.
pub(in crate::pinot) fn children(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let (bytes, is_object) = (text.as_bytes(), text.starts_with('{'));
    let mut at = if is_object || text.starts_with('[') { 1 } else { text.len() };
    let mut next = move || {
        let start = next_token(bytes, at)?;
        at = end_of_value(bytes, start);
        text.get(start..at).filter(|piece| !piece.is_empty())
    };
    std::iter::from_fn(move || Some((if is_object { next()? } else { "" }, next()?)))
}

/// A member's name, prepared for finding it.
#[derive(Clone, Debug)]
pub(super) struct Key {
    name: String,
    quoted: Finder<'static>,
}

impl Key {
    pub fn new(name: String) -> Self {
        Self { quoted: Finder::new(&format!("\"{name}\"")).into_owned(), name }
    }

    #[inline]
    fn is(&self, quoted: &str, has_escapes: bool) -> bool {
        match has_escapes {
            true => quoted.len() > self.name.len() && unquote(quoted) == self.name,
            false => quoted.get(1..quoted.len() - 1).is_some_and(|name| same_key(name, &self.name)),
        }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// The text from the start of a value to the end of its document. Steps inwards need not find where a value ends.
#[derive(Clone, Copy)]
pub(super) struct Rest<'t> {
    text: &'t str,
    has_escapes: bool,
}

impl<'t> Rest<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { text, has_escapes: memchr::memchr(b'\\', text.as_bytes()).is_some() }
    }

    pub fn value(self) -> &'t str {
        self.text.get(..if self.text.is_empty() { 0 } else { end_of_value(self.text.as_bytes(), 0) }).unwrap_or("")
    }

    /// Of two equal keys, the later wins. So it reads on only while the key's text comes again.
    pub fn member(self, key: &Key) -> Option<Self> {
        let (bytes, mut found) = (self.text.as_bytes(), None);
        let mut at = self.text.starts_with('{').then_some(1)?;
        while let Some(start) = next_token(bytes, at).filter(|start| bytes[*start] == b'"') {
            let end = end_of_string(bytes, start);
            let value = next_token(bytes, end)?;
            let quoted = self.text.get(start..end)?;
            if key.is(quoted, self.has_escapes) {
                found = Some(Self { text: self.text.get(value..)?, ..self });
                if !self.has_escapes && key.quoted.find(&bytes[value..]).is_none() {
                    break;
                }
            }
            at = end_of_value(bytes, value);
        }
        found
    }

    pub fn element(self, place: usize) -> Option<Self> {
        let bytes = self.text.as_bytes();
        let start_from = |at| next_token(bytes, at).filter(|start| bytes[*start] != b']');
        let first = start_from(self.text.starts_with('[').then_some(1)?);
        let start = (0..place).try_fold(first?, |start, _| start_from(end_of_value(bytes, start).max(start + 1)))?;
        Some(Self { text: self.text.get(start..)?, ..self })
    }
}

#[inline]
fn next_token(bytes: &[u8], from: usize) -> Option<usize> {
    Some(from + bytes.get(from..)?.iter().position(|byte| !matches!(byte, b',' | b':' | ..=b' '))?)
}

#[inline]
fn end_of_value(bytes: &[u8], start: usize) -> usize {
    let ends_scalar = |byte: &u8| matches!(byte, b'}' | b']' | b',' | ..=b' ');
    match bytes[start] {
        b'"' => end_of_string(bytes, start),
        b'{' | b'[' => end_of_container(bytes, start),
        _ => bytes[start..].iter().position(ends_scalar).map_or(bytes.len(), |length| start + length),
    }
}

/// Takes a word at a time, and stops only at the brackets that are outside strings.
fn end_of_container(bytes: &[u8], opening: usize) -> usize {
    let (mut at, mut depth, mut in_string) = (opening + 1, 1_usize, 0);
    while at < bytes.len() {
        let word = word_at(bytes, at);
        // A word ends early at a backslash, and the next starts after the escaped byte.
        let backslashes = places_of(b'\\', word);
        let before_backslash = backslashes.wrapping_sub(1) & !backslashes;
        // Multiplying gives each byte the sum of those up to it.
        let inside = ((places_of(b'"', word) & before_backslash) >> 7 ^ in_string).wrapping_mul(ONES) << 7;
        // Square brackets differ from curly ones in this one bit.
        let curly = word | (ONES << 5);
        let mut brackets = (places_of(b'{', curly) | places_of(b'}', curly)) & before_backslash & !inside;
        while brackets != 0 {
            let found = at + first_place(brackets);
            depth = if matches!(bytes[found], b'{' | b'[') { depth + 1 } else { depth - 1 };
            if depth == 0 {
                return found + 1;
            }
            brackets &= brackets - 1;
        }
        in_string = inside >> 63;
        if backslashes == 0 {
            at += 8;
        } else {
            std::hint::cold_path();
            at += first_place(backslashes) + 2;
        }
    }
    bytes.len()
}

/// Most strings are too short to pay for a call to `memchr`.
#[inline(always)]
fn end_of_string(bytes: &[u8], quote: usize) -> usize {
    let mut at = quote + 1;
    while at < bytes.len() {
        let word = word_at(bytes, at);
        match places_of(b'"', word) | places_of(b'\\', word) {
            0 => at += 8,
            places if bytes[at + first_place(places)] == b'"' => return at + first_place(places) + 1,
            places => at += first_place(places) + 2,
        }
    }
    bytes.len()
}

/// Eight bytes, with zeros past the end.
#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    match bytes[at..].first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes[at..].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Sets the high bit of each of a word's bytes that is `wanted`.
#[inline(always)]
fn places_of(wanted: u8, word: u64) -> u64 {
    const LOW_BITS: u64 = ONES * 0x7f;
    let others = word ^ (ONES * u64::from(wanted));
    !(((others & LOW_BITS) + LOW_BITS) | others | LOW_BITS)
}

#[inline(always)]
fn first_place(places: u64) -> usize {
    places.trailing_zeros() as usize / 8
}

pub(in crate::pinot) fn unquote(quoted: &str) -> Cow<'_, str> {
    let inside = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default();
    match inside.contains('\\') {
        true => serde_json::from_str(quoted).map_or(inside.into(), Cow::Owned),
        false => inside.into(),
    }
}

/// Without the space between tokens.
pub(in crate::pinot) fn compact(text: &str) -> Cow<'_, str> {
    let (bytes, mut out, mut copied, mut at) = (text.as_bytes(), String::new(), 0, 0);
    while let Some(&byte) = bytes.get(at) {
        if byte <= b' ' {
            out.push_str(&text[copied..at]);
            copied = at + 1;
        }
        at = if byte == b'"' { end_of_string(bytes, at) } else { at + 1 };
    }
    if copied == 0 { text.into() } else { (out + &text[copied..]).into() }
}
