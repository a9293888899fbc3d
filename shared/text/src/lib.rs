//! How text splits into terms, and the index of the terms in a segment's field.

mod analyzer;
mod index;
mod porter;

pub use analyzer::{Analyzer, analyzer_settings, setting_strings};
pub use index::{AnalyzedField, WordIndex, build_word_file};
