//! SQL over indices, on DataFusion.
//!
//! 1. `syntax` parses one statement, refuses all that is not a bounded read, and lists the indices that it names.
//! 2. The caller's [`Indices`] opens each of them, and `table` describes them as tables.
//! 3. `syntax` rewrites dotted names, parameters and Elasticsearch's spellings into what DataFusion plans.
//! 4. `planner` builds the plan, whose scans filter and read through `sluicer_search`.
//! 5. In a cluster, `spread` runs a large plan on several nodes.
//!
//! `pinot` adds its own steps for that dialect, and gives its functions to ingestion too.
//!
//! Every step runs on threads kept for SQL, so a heavy query delays only other SQL.

mod describe;
mod engine;
mod error;
mod functions;
mod memory;
mod pinot;
mod planner;
mod rewrite;
mod show;
mod spread;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod width;
mod window;
pub mod workflow;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
pub use datafusion::common::ScalarValue;
use serde_json::{Map, Value as Json};
use sluicer_datetime::Zone;
use sluicer_error::Result;
use sluicer_search::{Environment, Session, View};

pub use describe::Description;
pub use engine::{Answer, Engine, MAX_IDLE};
pub use pinot::{PINOT_TYPE, Progress, Transforms};
pub use spread::{Crew, Host, WorkerService};
pub use table::sql_type;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub text: String,
    /// For the `?` marks, in order.
    pub params: Vec<ScalarValue>,
    /// A query in the DSL that limits the rows of every index.
    pub filter: Option<Json>,
    pub runtime_mappings: Map<String, Json>,
    /// The default is UTC.
    pub zone: Option<Zone>,
    /// Reads the smallest of a field's several values, where it would be an error.
    pub multi_value_leniency: bool,
    /// With these query options, the statement is in Pinot's dialect.
    pub pinot: Option<BTreeMap<String, String>>,
}

/// The indices that one caller may read.
#[async_trait]
pub trait Indices: Send + Sync {
    /// Takes a snapshot of what a name or a pattern stands for.
    async fn open(&self, pattern: &str) -> Result<Arc<dyn Source>>;

    /// The names that `SHOW TABLES` gives.
    async fn list(&self) -> Result<Vec<(String, TableKind)>>;
}

/// Some indices at one moment. They stay readable until this is dropped.
pub trait Source: Send + Sync {
    fn view(&self) -> &Arc<View>;
    fn session(&self) -> &Session;
    fn environment(&self) -> &Environment;
    /// The nodes over which a large scan of them is spread.
    fn crew(&self) -> Option<&Crew>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableKind {
    Index,
    Alias,
    DataStream,
}
