//! The statements that list tables, columns and functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::compute::kernels::comparison::{ilike, like};
use datafusion::execution::SessionState;
use sluicer_error::{Error, Result};
use sluicer_proto::query::v1::SqlType;

use crate::functions::HIDDEN;
use crate::table::Tables;
use crate::{TableKind, sql_type, syntax};

pub(crate) fn tables(mut names: Vec<(String, TableKind)>, pattern: Option<String>) -> Result<RecordBatch> {
    names.sort();
    names.dedup();
    let rows = names.iter().map(|(name, kind)| match kind {
        TableKind::Index => [name, "TABLE", "INDEX"],
        TableKind::Alias => [name, "VIEW", "ALIAS"],
        TableKind::DataStream => [name, "VIEW", "DATA_STREAM"],
    });
    named_like(listing(["name", "type", "kind"], rows.collect())?, pattern, true)
}

pub(crate) fn functions(state: &SessionState, pattern: Option<String>) -> Result<RecordBatch> {
    let mut kinds = BTreeMap::new();
    let scalar = state.scalar_functions().keys().filter(|name| !name.starts_with(HIDDEN));
    let scalar = scalar.chain(state.higher_order_functions().keys());
    kinds.extend(scalar.map(String::as_str).chain(syntax::spellings()).map(|name| (name.to_uppercase(), "SCALAR")));
    kinds.extend(state.window_functions().keys().map(|name| (name.to_uppercase(), "WINDOW")));
    kinds.extend(state.aggregate_functions().keys().map(|name| (name.to_uppercase(), "AGGREGATE")));
    named_like(listing(["name", "type"], kinds.iter().map(|(name, kind)| [name, *kind]).collect())?, pattern, false)
}

pub(crate) fn columns(tables: &Tables) -> Result<RecordBatch> {
    let columns = tables.all().flat_map(|table| table.columns());
    let rows = columns.map(|column| [&*column.name, type_name(sql_type(&column.data_type)), column.mapped_as]);
    listing(["column", "type", "mapping"], rows.collect())
}

fn listing<const N: usize>(names: [&str; N], rows: Vec<[&str; N]>) -> Result<RecordBatch> {
    let column = |at: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row[at]))) as ArrayRef;
    RecordBatch::try_from_iter(names.into_iter().zip((0..N).map(column))).map_err(Error::internal)
}

fn named_like(all: RecordBatch, pattern: Option<String>, minds_case: bool) -> Result<RecordBatch> {
    let Some(pattern) = pattern.map(StringArray::new_scalar) else { return Ok(all) };
    let kept = if minds_case { like(all.column(0), &pattern) } else { ilike(all.column(0), &pattern) };
    kept.and_then(|kept| filter_record_batch(&all, &kept)).map_err(|cause| Error::illegal_argument(cause.to_string()))
}

/// The name of a type in SQL.
fn type_name(sql_type: SqlType) -> &'static str {
    match sql_type {
        SqlType::Long => "BIGINT",
        SqlType::UnsignedLong => "BIGINT UNSIGNED",
        SqlType::Float => "REAL",
        SqlType::Keyword => "VARCHAR",
        SqlType::Datetime => "TIMESTAMP",
        SqlType::GeoPoint => "STRUCT",
        other => other.as_str_name().trim_start_matches("SQL_TYPE_"),
    }
}
