//! The one translation of Elasticsearch's query DSL, and the engine that runs it over columns.
//!
//! 1. [`Query`] and [`Request`] read the DSL into trees that know no mapping.
//! 2. A [`View`] describes some indices at one moment. A [`Selection`] binds a query to each of them.
//! 3. [`Session::scan`] skips the parts that statistics rule out, filters the rest into bitmaps on all cores, and hands
//!    the matching [`Rows`] to a [`Consumer`] in each partition.
//! 4. [`Session::search`] is such a scan, whose consumers count, keep the top hits and aggregate.
//!
//! There is no ranking: every query is a filter, and every hit scores 1.

mod aggregations;
mod bind;
mod bits;
mod exec;
mod filter;
mod geo;
mod hits;
mod index;
mod lexicons;
mod query;
mod reading;
mod request;
mod rows;
mod script;
mod search;
mod selection;
mod source;
mod text;
mod view;

pub use aggregations::AggregationInput;
pub use exec::{Consumer, Executor, LastRead, Parts, RowSet, ScanOptions, Session, Share, Slice, Worker, divide};
pub use index::Environment;
pub use query::Query;
pub use reading::{BoundField, Condition};
pub use request::{PointInTime, Request};
pub use rows::{Rows, SingleValued};
pub use search::{Page, Paging, Search};
pub use selection::Selection;
pub use source::values_at;
pub use view::{Place, Target, View};
