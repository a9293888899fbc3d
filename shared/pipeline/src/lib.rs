//! Elasticsearch's ingest pipelines.
//!
//! A [`Pipeline`] is compiled once from its JSON: paths are split, and templates, patterns and scripts are parsed. A
//! run then allocates only in the document's arena. Each processor is one file under `processors/`, and the runner
//! alone handles `if`, `tag`, `on_failure` and `ignore_failure`.

mod config;
mod document;
mod flow;
mod host;
mod input;
mod metadata;
mod operator_file;
mod path;
mod paused;
mod pipeline;
mod processors;
mod runner;
mod scripting;
mod separator;
mod simulate;
mod stats;
mod step;
mod template;
mod text;
mod trace;

pub use document::Document;
pub use host::{Definitions, EnrichPolicy, Lookup, Rows, Runtime};
pub use metadata::Metadata;
pub use paused::Paused;
pub use pipeline::{Outcome, Part, Pipeline, References};
pub use processors::processor_names;
pub use simulate::Simulation;
pub use stats::{Counts, PipelineStats, ProcessorStats};

#[cfg(test)]
mod tests;
