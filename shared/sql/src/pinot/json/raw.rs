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

fn end_of_value(bytes: &[u8], start: usize) -> usize {
    let ends_scalar = |byte: &u8| matches!(byte, b'}' | b']' | b',' | ..=b' ');
    match bytes[start] {
        b'"' => end_of_string(bytes, start),
        b'{' | b'[' => end_of_container(bytes, start),
        _ => bytes[start..].iter().position(ends_scalar).map_or(bytes.len(), |length| start + length),
    }
}

fn end_of_container(bytes: &[u8], opening: usize) -> usize {
    // Square brackets differ from curly ones in this one bit.
    let marks =
        |word| places_of(b'"', word) | places_of(b'{', word | (ONES << 5)) | places_of(b'}', word | (ONES << 5));
    let (mut at, mut depth) = (opening + 1, 1_usize);
    while let Some(found) = first_of(marks, bytes, at) {
        at = found + 1;
        match bytes[found] {
            b'"' => at = end_of_string(bytes, found),
            b'{' | b'[' => depth += 1,
            _ if depth == 1 => return at,
            _ => depth -= 1,
        }
    }
    bytes.len()
}

#[inline]
fn end_of_string(bytes: &[u8], quote: usize) -> usize {
    let mut at = quote + 1;
    while let Some(found) = first_of(|word| places_of(b'"', word) | places_of(b'\\', word), bytes, at) {
        if bytes[found] == b'"' {
            return found + 1;
        }
        at = found + 2;
    }
    bytes.len()
}

/// Sets the high bit of the first of a word's bytes that is `wanted`, and perhaps of later ones.
#[inline]
fn places_of(wanted: u8, word: u64) -> u64 {
    let others = word ^ (ONES * u64::from(wanted));
    others.wrapping_sub(ONES) & !others & (ONES << 7)
}

/// Searches a word at a time. Most tokens are too short to pay for a call to `memchr`.
#[inline]
fn first_of(places: impl Fn(u64) -> u64, bytes: &[u8], from: usize) -> Option<usize> {
    let (words, rest) = bytes.get(from..)?.as_chunks::<8>();
    let last = || rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let find = |(number, word): (usize, u64)| {
        let found = places(word);
        (found != 0).then(|| from + 8 * number + found.trailing_zeros() as usize / 8)
    };
    words
        .iter()
        .map(|word| u64::from_le_bytes(*word))
        .enumerate()
        .find_map(find)
        .or_else(|| find((words.len(), last())))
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
