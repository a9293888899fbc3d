//! Java's `split`. Most separators are plain text, and those skip the regex engine.

use bumpalo::collections::Vec as BumpVec;
use sluicer_document::Arena;
use sluicer_error::{Error, Result};
use sluicer_pattern::{Flags, Pattern};

/// A piece takes far more memory than its separator, so the count is bounded while splitting.
const MAX_PIECES: usize = 1_000_000;

pub(crate) enum Separator {
    /// ASCII. Pieces are short, so a plain loop finds it sooner than a search would.
    Byte(u8),
    Text(String),
    Regex(Box<Pattern>),
}

/// The text that `regex` matches, if it matches only one.
fn literal(regex: &str) -> Option<String> {
    let (mut characters, mut text) = (regex.chars(), String::new());
    while let Some(character) = characters.next() {
        text.push(match character {
            '\\' => characters.next().filter(|escaped| !escaped.is_alphanumeric())?,
            _ if ".$|()[{^?*+".contains(character) => return None,
            _ => character,
        });
    }
    (!text.is_empty()).then_some(text)
}

impl Separator {
    pub fn compile(regex: &str) -> Result<Self> {
        Ok(match literal(regex) {
            Some(text) if text.len() == 1 => Self::Byte(text.as_bytes()[0]),
            Some(text) => Self::Text(text),
            None => Self::Regex(Box::new(Pattern::java(regex, Flags::NONE)?)),
        })
    }

    pub fn split<'a>(&self, arena: &'a Arena, text: &'a str, keep_trailing: bool) -> Result<BumpVec<'a, &'a str>> {
        let mut pieces = BumpVec::with_capacity_in(16, arena.bump());
        match self {
            Self::Byte(separator) => {
                let mut rest = text;
                while let Some((piece, after)) = split_at_byte(rest, *separator).filter(|_| pieces.len() < MAX_PIECES) {
                    pieces.push(piece);
                    rest = after;
                }
                pieces.push(rest);
            }
            Self::Text(separator) => pieces.extend(text.splitn(MAX_PIECES + 1, separator.as_str())),
            Self::Regex(pattern) => pieces.extend(pattern.split(text, MAX_PIECES as i32 + 1)?),
        }
        if pieces.len() > MAX_PIECES {
            return Err(Error::illegal_argument(format!("the text splits into more than {MAX_PIECES} pieces")));
        }
        if !keep_trailing && pieces.len() > 1 {
            pieces.truncate(pieces.iter().rposition(|piece| !piece.is_empty()).map_or(0, |last| last + 1));
        }
        Ok(pieces)
    }

    #[inline]
    pub fn split_once<'a>(&self, text: &'a str) -> Result<Option<(&'a str, &'a str)>> {
        Ok(match self {
            Self::Byte(separator) => split_at_byte(text, *separator),
            Self::Text(separator) => text.split_once(separator.as_str()),
            Self::Regex(pattern) => <[_; 2]>::try_from(pattern.split(text, 2)?).ok().map(Into::into),
        })
    }
}

#[inline]
fn split_at_byte(text: &str, separator: u8) -> Option<(&str, &str)> {
    text.bytes().position(|byte| byte == separator).map(|at| (&text[..at], &text[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::random_texts;

    #[test]
    fn plain_separators_split_as_their_regexes_do() {
        for source in [",", ",,", r"\|", "é]"] {
            let (separator, regex) = (Separator::compile(source).unwrap(), Pattern::java(source, Flags::NONE).unwrap());
            assert!(!matches!(separator, Separator::Regex(_)), "{source}");
            for text in random_texts(&[",", "|", "é]", "x"], 500) {
                let arena = Arena::new();
                for (keep_trailing, limit) in [(true, -1), (false, 0)] {
                    let pieces = separator.split(&arena, &text, keep_trailing).unwrap();
                    assert_eq!(pieces[..], regex.split(&text, limit).unwrap(), "{source} {text}");
                }
            }
        }
    }

    #[test]
    fn too_many_pieces_are_refused() {
        let error = Separator::Byte(b',').split(&Arena::new(), &",".repeat(MAX_PIECES), true).unwrap_err();
        assert_eq!(error.reason(), "the text splits into more than 1000000 pieces");
    }
}
