//! The analyzers: a tokenizer and the few token filters that the built-in ones are made of.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;

use serde_json::Value as Json;
use sluicer_error::{Error, Result};
use unicode_segmentation::UnicodeSegmentation;

use crate::porter;

/// Longer tokens are cut into pieces of this many characters.
const MAX_TOKEN_LENGTH: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tokenizer {
    /// Unicode's word boundaries.
    Standard,
    Letters,
    Whitespace,
    Keyword,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Analyzer {
    tokenizer: Tokenizer,
    lowercase: bool,
    stop_words: bool,
    /// Drops a possessive `'s` and stems.
    english: bool,
}

impl Analyzer {
    pub const KEYWORD: Self = Self::new(Tokenizer::Keyword, false);

    const fn new(tokenizer: Tokenizer, lowercase: bool) -> Self {
        Self { tokenizer, lowercase, stop_words: false, english: false }
    }

    /// The analyzer of that name in an index with these settings, or the index's default.
    pub fn of_index(settings: &BTreeMap<String, Json>, name: Option<&str>) -> Result<Self> {
        let name = name.unwrap_or("default");
        Self::named(name, &analyzer_settings(settings, name))
    }

    /// `custom` holds the settings under `analysis.analyzer.<name>.`, without that prefix.
    pub fn named(name: &str, custom: &[(&str, Vec<&str>)]) -> Result<Self> {
        let lacks = |what: String| Error::unsupported(format_args!("{what} of the analyzer [{name}]"));
        let setting =
            |key| custom.iter().find(|setting| setting.0 == key).and_then(|setting| setting.1.first().copied());
        let mut analyzer = match (setting("type").filter(|kind| *kind != "custom"), setting("tokenizer")) {
            (None, Some("standard")) => Self::new(Tokenizer::Standard, false),
            (None, Some("whitespace")) => Self::new(Tokenizer::Whitespace, false),
            (None, Some("keyword")) => Self::KEYWORD,
            (None, Some(kind @ ("letter" | "lowercase"))) => Self::new(Tokenizer::Letters, kind == "lowercase"),
            (None, Some(other)) => return Err(lacks(format!("the tokenizer [{other}]"))),
            (kind, _) => Self::built_in(kind.unwrap_or(name))?,
        };
        for (key, value) in custom.iter().flat_map(|(key, values)| values.iter().map(move |value| (*key, *value))) {
            match (key, value) {
                ("type" | "tokenizer", _) => {}
                ("filter", "lowercase") => analyzer.lowercase = true,
                ("filter", "stop") | ("stopwords", "_english_") => analyzer.stop_words = true,
                ("stopwords", "_none_") => analyzer.stop_words = false,
                _ => return Err(lacks(format!("[{key}: {value}]"))),
            }
        }
        Ok(analyzer)
    }

    fn built_in(name: &str) -> Result<Self> {
        Ok(match name {
            "standard" | "default" => Self::new(Tokenizer::Standard, true),
            "simple" => Self::new(Tokenizer::Letters, true),
            "stop" => Self { stop_words: true, ..Self::new(Tokenizer::Letters, true) },
            "whitespace" => Self::new(Tokenizer::Whitespace, false),
            "keyword" => Self::KEYWORD,
            "english" => Self { stop_words: true, english: true, ..Self::new(Tokenizer::Standard, true) },
            _ => return Err(Error::unsupported(format_args!("the analyzer [{name}]"))),
        })
    }

    /// Puts a pattern in the case of the terms.
    pub fn normalize(&self, text: &str) -> String {
        if self.lowercase { text.chars().map(lowercase).collect() } else { text.to_owned() }
    }

    /// The terms of `text` and their positions.
    pub fn terms(&self, text: &str) -> Vec<(usize, String)> {
        let mut terms = Vec::new();
        let _ = self.each_term(text, &mut String::new(), |position, _, term| {
            terms.push((position, term.to_owned()));
            ControlFlow::Continue(())
        });
        terms
    }

    /// Whether the last term runs to the end of `text`, so that it may be unfinished.
    pub fn ends_in_term(&self, text: &str) -> bool {
        let at_end = |token: &str| token.as_bytes().as_ptr_range().end == text.as_bytes().as_ptr_range().end;
        let stop_at_end =
            |_, token: &str, _: &str| if at_end(token) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        self.each_term(text, &mut String::new(), stop_at_end).is_break()
    }

    /// Visits each position, its token and the term that it becomes. A stop word takes up a position.
    pub fn each_term(
        &self,
        text: &str,
        scratch: &mut String,
        mut visit: impl FnMut(usize, &str, &str) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut position = 0;
        let mut token = |token: &str| {
            position += 1;
            self.filter(token, scratch).map_or(ControlFlow::Continue(()), |term| visit(position - 1, token, term))
        };
        let mut word = |mut word: &str| {
            while !word.is_empty() {
                let cut = (word.len() > MAX_TOKEN_LENGTH).then(|| word.char_indices().nth(MAX_TOKEN_LENGTH)).flatten();
                let piece;
                (piece, word) = word.split_at(cut.map_or(word.len(), |cut| cut.0));
                token(piece)?;
            }
            ControlFlow::Continue(())
        };
        match self.tokenizer {
            Tokenizer::Standard if text.bytes().all(|byte| byte.is_ascii_alphanumeric()) => word(text)?,
            Tokenizer::Standard if text.is_ascii() => text.unicode_words().try_for_each(word)?,
            Tokenizer::Standard => text.split_word_bounds().filter(|piece| is_word(piece)).try_for_each(word)?,
            Tokenizer::Letters => text.split(|letter: char| !letter.is_alphabetic()).try_for_each(&mut word)?,
            Tokenizer::Whitespace => text.split(is_java_whitespace).try_for_each(&mut word)?,
            Tokenizer::Keyword => token(text)?,
        }
        ControlFlow::Continue(())
    }

    fn filter<'a>(&self, mut token: &'a str, scratch: &'a mut String) -> Option<&'a str> {
        if !self.lowercase {
            return Some(token).filter(|token| !self.is_stop_word(token));
        }
        if self.english {
            token =
                token.strip_suffix(['s', 'S']).and_then(|rest| rest.strip_suffix(['\'', '’', '＇'])).unwrap_or(token);
        }
        scratch.clear();
        if token.is_ascii() {
            scratch.push_str(token);
            scratch.make_ascii_lowercase();
        } else {
            scratch.extend(token.chars().map(lowercase));
        }
        if self.is_stop_word(scratch) {
            return None;
        }
        if self.english {
            porter::stem(scratch);
        }
        Some(scratch)
    }

    fn is_stop_word(&self, term: &str) -> bool {
        const ENGLISH: &str = "a an and are as at be but by for if in into is it no not of on or such that the their \
            then there these they this to was will with";
        self.stop_words && term.len() <= 5 && ENGLISH.split(' ').any(|word| word == term)
    }

    pub fn ignores_case(&self) -> bool {
        self.lowercase
    }

    /// What every token that becomes `term` starts with, apart from case.
    pub fn unchanged_start<'t>(&self, term: &'t str) -> &'t str {
        // Stemming rewrites at most the last two letters that it keeps.
        let rewritten = term.char_indices().rev().take(2).map(|(at, _)| at).filter(|at| *at > 0).min();
        rewritten.filter(|_| self.english).map_or(term, |at| &term[..at])
    }

    /// A regular expression that occurs in every token that becomes `term`, or a term that starts with it.
    pub fn trace_of(&self, term: &str) -> String {
        let literal = regex::escape(self.unchanged_start(term));
        if self.lowercase { format!("(?i:{})", literal.replace('i', "[iİ]")) } else { literal }
    }

    /// Whether no token can hold `byte` or depend on what lies beyond it, so that text may be cut there.
    pub fn separates(&self, byte: u8) -> bool {
        byte.is_ascii()
            && match self.tokenizer {
                Tokenizer::Standard => !byte.is_ascii_alphanumeric() && !b"_.,:;'\"".contains(&byte),
                Tokenizer::Letters => !byte.is_ascii_alphabetic(),
                Tokenizer::Whitespace => is_java_whitespace(byte.into()),
                Tokenizer::Keyword => false,
            }
    }
}

/// The same for two analyzers only if they make the same terms. Word files store it.
impl fmt::Display for Analyzer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tokenizer, lowercase, stop_words, english } = self;
        let unicode = (char::UNICODE_VERSION.0, unicode_segmentation::UNICODE_VERSION.0);
        write!(out, "{tokenizer:?} {lowercase} {stop_words} {english} {unicode:?}")
    }
}

/// The settings of an index that define an analyzer, without their common prefix.
pub fn analyzer_settings<'s>(settings: &'s BTreeMap<String, Json>, name: &str) -> Vec<(&'s str, Vec<&'s str>)> {
    let prefix = format!("index.analysis.analyzer.{name}.");
    let from_prefix = settings.range(prefix.clone()..);
    from_prefix.map_while(|(key, value)| Some((key.strip_prefix(&prefix)?, setting_strings(value)))).collect()
}

/// Reads a setting that is one string or a list of them.
pub fn setting_strings(setting: &Json) -> Vec<&str> {
    match setting {
        Json::Array(items) => items.iter().filter_map(Json::as_str).collect(),
        single => single.as_str().into_iter().collect(),
    }
}

/// One character for another, as Java does it.
fn lowercase(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

fn is_java_whitespace(letter: char) -> bool {
    matches!(letter, '\u{1c}'..='\u{1f}')
        || (letter.is_whitespace() && !matches!(letter, '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}'))
}

/// Emoji count as words.
fn is_word(piece: &str) -> bool {
    piece.chars().any(|letter| {
        letter.is_alphanumeric()
            || matches!(letter, '©' | '®' | '™' | '\u{2600}'..='\u{27bf}' | '\u{1f000}'..='\u{1faff}')
    })
}
