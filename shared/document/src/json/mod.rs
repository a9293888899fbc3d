//! JSON text to values and back.
//!
//! The parser is our own because it borrows strings from the input, keeps integers of any size, and has
//! Elasticsearch's rules: comments are allowed and duplicate keys are not.

mod read;
mod write;

pub use read::{Source, parse, parse_definition, parse_document, parse_lenient, visit_members};
pub use write::{to_serde, to_string, write, write_str};

/// The length of the prefix that has no quote, backslash or control character. It tests eight bytes at a time.
#[inline]
fn plain_prefix(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let special = below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        let flags = special & (ONES * 0x80);
        if flags != 0 {
            return index * 8 + flags.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|&&byte| byte >= 0x20 && byte != b'"' && byte != b'\\').count()
}

#[cfg(test)]
mod tests;
