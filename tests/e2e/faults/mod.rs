//! Crashes, a failing store and damaged files. Nothing that was acknowledged may be lost or doubled.
//!
//! A [`client`] takes random steps and keeps a model of what the server must hold. In [`crashes`], a [`referee`] kills
//! the server on one side of a chosen commit. In [`kills`], it is killed at any moment while several clients work.

mod client;
mod crashes;
mod damage;
mod formats;
mod full_disk;
mod kills;
mod referee;
mod repeats;
mod server;
mod step;

use std::str::FromStr;

fn setting<T: FromStr>(variable: &str) -> Option<T> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

/// `SLUICER_SEEDS` runs from `SLUICER_SEED` on, and then `SLUICER_KILLS` kills.
#[test]
#[ignore = "takes minutes"]
fn long_run() {
    let first = setting("SLUICER_SEED").unwrap_or(0);
    // With a release build, a run waits most of the time.
    crashes::run_all(first..first + setting("SLUICER_SEEDS").unwrap_or(1_000), 6);
    kills::run(first, setting("SLUICER_KILLS").unwrap_or(100));
}
