//! How terms are matched, in keywords and in text.

mod matcher;
mod term;

pub(crate) use matcher::TextMatcher;
pub(crate) use sluicer_text::Analyzer;
pub(crate) use term::TermTest;
