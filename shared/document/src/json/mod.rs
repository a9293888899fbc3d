//! JSON text to values and back.
//!
//! The parser is our own because it borrows strings from the input, keeps integers of any size, and has
//! Elasticsearch's rules: comments are allowed and duplicate keys are not.

mod outline;
mod read;
mod write;
mod written;

pub use outline::{Outline, write_outlined};
pub use read::{Parser, Source, parse, parse_definition, parse_document, parse_lenient, visit_members};
pub use write::{to_serde, to_string, write, write_double, write_str};
pub(crate) use written::Written;
pub use written::{Unread, unread_object};

/// The position of the first quote, backslash or control character from `at` on, or else the end. It tests eight
/// bytes at a time.
#[inline(always)]
fn end_of_plain(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit);
    while let Some(word) = bytes.get(at..at + 8).and_then(<[u8]>::as_array) {
        let word = u64::from_le_bytes(*word);
        // The second bit turns a quote into a space, and a control character into another.
        match (below(word ^ (ONES * 0x02), 0x21) | below(word ^ (ONES * 0x5c), 1)) & !word & (ONES * 0x80) {
            0 => at += 8,
            flags => return at + flags.trailing_zeros() as usize / 8,
        }
    }
    at + bytes[at..].iter().take_while(|&&byte| byte >= 0x20 && byte != b'"' && byte != b'\\').count()
}

#[cfg(test)]
mod tests;
