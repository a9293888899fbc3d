//! Apache Pinot's functions, for queries and for ingestion, and its dialect of SQL.
//!
//! 1. `spell` writes each operator and function as a call of one of `functions`.
//! 2. For a query, `names`, `labels` and `calls` settle the rest of the syntax, and DataFusion plans it.
//! 3. `lower` turns each call into DataFusion's own expression where the types allow. The others run row by row over
//!    whole arrays, through the one adapter in `function`.

mod aggregates;
mod calls;
mod columns;
mod function;
mod functions;
mod groups;
mod ingest;
mod json;
mod labels;
mod lookup;
mod lower;
mod names;
mod options;
mod query;
mod spec;
mod spell;
#[cfg(test)]
mod tests;
pub(crate) mod types;
mod value;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sluicer_error::Result;
use sluicer_proto::query::v1::SqlStatistics;

pub(crate) use self::columns::convert;
pub(crate) use self::function::lowered_function;
pub(crate) use self::functions::element_test;
pub use self::ingest::Transforms;
pub(crate) use self::query::start;
use crate::table::Tables;

/// The key in the metadata of a result's field that has Pinot's name for its type.
pub const PINOT_TYPE: &str = "pinot.type";

/// What a query in Pinot's dialect has besides its rows.
pub struct Progress {
    /// From the option `timeoutMs`.
    pub timeout: Option<Duration>,
    at_start: SqlStatistics,
    scanned: Vec<Arc<AtomicU64>>,
}

impl Progress {
    fn new(tables: &Tables, read: &BTreeSet<String>, timeout: Option<Duration>) -> Result<Self> {
        let mut progress = Self { timeout, at_start: SqlStatistics::default(), scanned: Vec::new() };
        for table in tables.all().filter(|table| read.contains(table.name())) {
            let view = table.view();
            for part in (0..view.part_count()).map(|part| view.part(part)) {
                let deleted = sluicer_segment::bitmap::decode(&part.deleted)?.len();
                progress.at_start.total_rows += u64::from(part.rows).saturating_sub(deleted);
                progress.at_start.segments += 1;
            }
            progress.scanned.push(table.scanned());
        }
        Ok(progress)
    }

    pub fn statistics(&self) -> SqlStatistics {
        SqlStatistics {
            rows_scanned: self.scanned.iter().map(|own| own.load(Ordering::Relaxed)).sum(),
            ..self.at_start
        }
    }
}
