//! Elasticsearch's aggregations as exact, mergeable states, for searches and transforms alike.
//!
//! A request compiles to a [`Plan`] (a search) or a [`Grouping`] (a transform). Its [`State`] or [`Groups`] is updated
//! from the columns of each [`Part`], on any number of threads or machines, and the encoded partial states are merged.
//! The result never depends on how the rows were split.
//!
//! One state holds all the groups of its parent in flat vectors, and takes rows together with the group of each. A
//! bucket aggregation only maps rows to new groups, so a search with ten buckets and a pivot into five million run the
//! same loops. `registry.rs` lists the aggregations.

mod binning;
mod bucket;
mod codec;
mod compile;
mod format;
mod geo;
mod group_set;
mod host;
mod json;
mod key;
mod keys;
mod level;
mod lexicon;
mod metric;
mod outcome;
mod path;
mod pipeline;
mod plan;
mod regexp;
mod registry;
mod reply;
mod scan;
mod sort;
mod source;
mod state;
mod store;
mod transform;

pub use format::DecimalFormat;
pub use geo::{arc_meters, meters_in_unit};
pub use host::{Embedded, Part, Schema};
pub use lexicon::{Lexicon, LexiconBuilder};
pub use outcome::MAX_BUCKETS;
pub use plan::Plan;
pub use regexp::translate_regexp;
pub use reply::{HitRef, Reply};
pub use source::doc_value;
pub use state::State;
pub use store::{Retraction, two_sum};
pub use transform::{Bindings, GroupId, Grouping, Groups, PageWriter, read_page};
