//! The `sluicer` command: its subcommands, and the wiring of roles into a process.

pub mod cli;
pub mod demo;
pub mod load;
pub mod migrate;
pub mod operate;
pub mod remote;
pub mod secrets;
pub mod serve;
pub mod sql;
pub mod telemetry;
pub mod workflow;
