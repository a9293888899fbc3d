//! Loads: files that become rows all at once, or not at all.
//!
//! ```text
//! stream ─ spool ─ read in pieces ─ prepare, as for a bulk (CPU pool) ─ stage in the shards ─ one catalog commit
//! ```
//!
//! New indices, new fields and the records of bad rows all wait for that commit, so a load that fails leaves nothing. If
//! another request changes what the load has built on, it starts again from its spooled files.

mod attempt;
mod columns;
mod ending;
mod named;
mod open;
mod report;
mod request;
mod rows;
mod service;
mod spool;
mod staging;

pub use ending::end_dead_loads;
pub use rows::key_of;
pub use service::{Loader, ROOM};
