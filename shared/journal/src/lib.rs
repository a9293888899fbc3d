//! The one durable primitive: a fenced log of numbered objects in an object store.
//!
//! ```text
//! log/1 marker   log/2 entry   log/3 entry   log/4 marker   log/5 entry      snapshots/3
//! '- first writer ----------------------'    '- second writer -------'       stands for 1 to 3
//! ```
//!
//! - Objects are written create-only and in order, so a number has one content for ever, and there are no gaps.
//! - A writer starts with a marker. The previous writer's next append collides with it, which fences that writer.
//!   Markers are never trimmed, and no clock is involved.
//! - Each object names its writer. After a failed put, the writer tries to take the number with a marker and reads
//!   back what is there, so it learns the outcome even if the put was only delayed.
//! - A writer that has a folder to itself may put many entries in one file, a *run*.

mod backup;
mod cache;
pub mod faults;
mod folder;
mod format;
mod hold;
mod journal;
mod location;
pub mod referee;
mod resident;
mod run;
mod space;
mod store;
#[cfg(test)]
mod tests;

pub use backup::{Totals, back_up, restore};
pub use folder::{Entry, Recovery};
pub use format::{FORMAT_TOO_NEW, check_version};
pub use journal::{Claim, Journal, is_overtaken};
pub use location::open_objects;
pub use store::{Listed, Store};
