//! Each node's cached copy of the catalog, transactions on it, the resolution of index names, and privileges.

pub mod access;
mod client;
mod enrich;
mod follower;
mod index;
mod member;
mod pipeline;
mod resolve;
mod script;
mod settings;
mod snapshot;
mod transaction;

pub use access::{ADMINISTRATOR, ClusterPrivilege, Privilege, Rights};
pub use client::Catalog;
pub use enrich::EnrichTable;
pub use follower::Follower;
pub use index::{Alias, Dropped, IndexRecord, Staged, new_uuid, now_millis};
pub use member::{HEARTBEAT, Membership, until_distrusted};
pub use pipeline::PipelineRecord;
pub use resolve::{Resolved, WriteTarget, selector};
pub use script::ScriptRecord;
pub use settings::ClusterSettings;
pub use snapshot::{Entry, Snapshot, Versioned, key};
pub use transaction::Transaction;
