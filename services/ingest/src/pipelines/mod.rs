//! Pipelines and stored scripts: their records in the catalog, their compiled forms, and `PipelineService`.

mod records;
mod registry;
mod runtime;
mod scripts;
mod service;
mod simulate;

pub use registry::{PipelineSet, Registry};
pub use runtime::{Runner, run_until_loaded};
pub use service::Pipelines;
