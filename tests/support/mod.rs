//! Runs `sluicer` processes and calls them, for the end-to-end tests and the benchmark.

mod cluster;
mod fleet;
mod rest;

pub use cluster::until_ready;
pub use cluster::{Cluster, Layout};
pub use fleet::Fleet;
#[allow(unused_imports, reason = "the benchmark has no use for it")]
pub use fleet::signal;
pub use rest::{Rest, basic};
