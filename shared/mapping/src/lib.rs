//! Elasticsearch's mappings, and the one place where documents and Arrow meet.
//!
//! A [`Mapping`] names the [`Field`]s of an index. A [`BatchBuilder`] turns documents into columns under it, and grows
//! it as new fields arrive. A [`Column`] reads one field back.
//!
//! # The layout of a batch
//!
//! - `_id` and `_routing` are strings, and `_source` is bytes, which may be [packed](pack_sources).
//! - A field has a column only if some row has a value.
//! - A column holds one of five [`Kind`]s of value, as Elasticsearch's doc values would: rounded, coerced and sorted.
//! - It is a flat, nullable array while no row has several values, and lists otherwise.
//! - A string field shares its column with its string multi-fields, and `ignore_above` is applied when reading.
//! - A `nested` object adds ordinary columns that tell its [`Children`] apart.
//! - A dynamically mapped `long` may become a `double`. Older batches keep their longs, and are converted when read.

mod batch;
mod builder;
mod column;
mod field;
mod geo;
mod mapping;
mod packed;
mod refusal;
mod stored;

use sluicer_error::Error;

pub use batch::{concat, conform, decode_batch, encode_batch, record_batch, unify};
pub use builder::{BatchBuilder, Built, Row};
pub use column::{Children, Column, ColumnBuilder, Ips, Layout, Ranges, Values};
pub use field::{DateContext, Field, FieldType, address_bits, fold_to_ascii};
pub use geo::{GeoPoint, Position, Shape};
pub use mapping::{Absorbed, Growth, Mapping, Object, without_type_name};
pub use packed::{Block, Packer, ZSTD_LEVEL, is_packed, pack_sources, packed_bytes, pick_from_block, unpack_sources};
pub use refusal::refused_value;
pub use stored::{Interval, Kind, Stored, format_ip, to_unsigned};

pub const ID: &str = "_id";
pub const SOURCE: &str = "_source";
pub const ROUTING: &str = "_routing";
pub const SEQ_NO: &str = "_seq_no";
pub const VERSION: &str = "_version";
/// The names of the fields whose values were too long, or malformed and allowed to be.
pub const IGNORED: &str = "_ignored";
/// How many documents a pre-aggregated one stands for.
pub const DOC_COUNT: &str = "_doc_count";
/// The field that every document of a data stream has.
pub const TIMESTAMP: &str = "@timestamp";

const MAPPER_PARSING: &str = "mapper_parsing_exception";

fn mapper_error(reason: impl Into<String>) -> Error {
    Error::invalid(MAPPER_PARSING, reason)
}
