//! The one job runner: ids, progress, cancellation, retries and history.

mod history;
mod runner;
mod service;
mod writer;

pub use runner::{Control, Runner};
pub use service::Service;
pub use writer::{write_batch, write_versioned};
