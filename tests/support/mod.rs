//! Runs `sluicer` processes and calls them, for the end-to-end tests and the benchmark.

mod cluster;
mod fleet;
mod rest;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cluster::until_ready;
pub use cluster::{Cluster, Layout};
pub use fleet::Fleet;
#[allow(unused_imports, reason = "the benchmark has no use for it")]
pub use fleet::signal;
pub use rest::{Rest, basic};

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_mins(3);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// In the order of their paths.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }));
    files.sort();
    files
}
