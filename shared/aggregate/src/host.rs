//! What the caller provides: the mappings when a request is compiled, and the rows when it runs.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use chrono::{DateTime, Utc};
use serde_json::Value;
use sluicer_error::Result;
use sluicer_mapping::{Children, Column, Field};

use crate::Lexicon;

/// The indices that a request reads.
pub trait Schema {
    /// The field as each index maps it, aliases and runtime fields included. Empty if no index does.
    fn fields(&self, name: &str) -> Vec<Arc<Field>>;

    /// The source of a stored script.
    fn stored_script(&self, id: &str) -> Option<String>;

    /// The time that `now` means in date math.
    fn now(&self) -> DateTime<Utc>;

    /// The lexicon of a field whose strings a search will tell apart. The result is the same without one.
    fn lexicon(&self, _field: &str) -> Option<Arc<Lexicon>> {
        None
    }
}

/// A piece of a request in the search DSL, which the caller compiles.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedded {
    pub json: Value,
    /// The nested objects that it applies to. `None` means whole documents.
    pub nested_path: Option<String>,
}

/// Some rows of one index. Each column and query is asked for at most once in an update.
pub trait Part {
    /// The field as this index maps it, and its values for whole documents or for the objects at `nested_path`.
    fn column(&self, field: &str, nested_path: Option<&str>) -> Result<Option<(Arc<Field>, Column)>>;

    /// The nested objects at `path`. There are none if it is not nested in this index.
    fn children(&self, path: &str) -> Result<Children>;

    /// The rows, or nested objects, that match the query at this position of [`Plan::queries`](crate::Plan::queries).
    fn matches(&self, query: usize) -> Result<BooleanBuffer>;

    /// The rows that are not deleted. Only used if [`Plan::needs_all_rows`](crate::Plan::needs_all_rows).
    fn live(&self) -> Result<BooleanBuffer>;

    /// Identifies a row, and orders rows that sort alike. A search gives whatever lets it fetch the hit later. A
    /// transform's scan gives `_seq_no`, which survives compaction.
    fn address(&self, row: u32) -> Result<u64>;

    /// Where a later scan of the same snapshot finds a row.
    fn location(&self, row: u32) -> Result<u64> {
        self.address(row)
    }

    /// Fails once nobody waits for the result.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The JSON text of a row.
    fn source(&self, row: u32) -> Result<&[u8]>;
}
