//! What a scan asks of its rows, as plain data from which any node can compile the same scan.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{Result as PlanResult, ScalarValue, internal_datafusion_err};
use datafusion_proto::protobuf;
use prost::Message;
use serde_json::{Map, Value as Json};
use sluicer_error::Result;
use sluicer_mapping::{Field, FieldType};
use sluicer_search::{Query, ScanOptions, Selection};

use super::{Column, Origin};
use crate::Source;
use crate::error::into_plan;

pub(crate) struct Recipe {
    pub(super) table: String,
    /// In the DSL.
    pub(super) query: Option<Json>,
    pub(super) runtime_mappings: Map<String, Json>,
    pub(super) columns: Vec<Column>,
    pub(super) limit: Option<usize>,
    pub(super) is_lenient: bool,
}

#[derive(Message)]
struct SentRecipe {
    /// The fields of the recipe besides its columns, as JSON.
    #[prost(string, tag = 1)]
    settings: String,
    #[prost(message, repeated, tag = 2)]
    columns: Vec<SentColumn>,
}

/// Its name and type are in the scan's schema.
#[derive(Message)]
struct SentColumn {
    /// The field that it reads, or for a declared column, the stored column.
    #[prost(string, tag = 1)]
    reads: String,
    #[prost(string, optional, tag = 2)]
    declared_type: Option<String>,
    #[prost(message, optional, tag = 3)]
    default: Option<protobuf::ScalarValue>,
    #[prost(string, optional, tag = 4)]
    condition: Option<String>,
}

impl Recipe {
    pub(super) fn select(&self, source: &dyn Source) -> Result<Arc<Selection>> {
        let query = self.query.clone().map_or(Ok(Query::All), Query::parse)?;
        Selection::new(source.view().clone(), &query, &self.runtime_mappings, source.environment().clone())
            .map(Arc::new)
    }

    pub(super) fn options(&self) -> ScanOptions {
        let is_limited = self.limit.is_some();
        ScanOptions { short_slices: is_limited, one_partition: is_limited, ..ScanOptions::default() }
    }

    pub fn encode(&self) -> PlanResult<Vec<u8>> {
        let Self { table, query, runtime_mappings, columns, limit, is_lenient } = self;
        let settings = serde_json::json!([table, query, runtime_mappings, limit, is_lenient]).to_string();
        let columns = columns.iter().map(SentColumn::new).collect::<PlanResult<_>>()?;
        Ok(SentRecipe { settings, columns }.encode_to_vec())
    }

    pub fn decode(bytes: &[u8], schema: &Schema) -> PlanResult<Self> {
        let sent = SentRecipe::decode(bytes).map_err(unreadable)?;
        let (table, query, runtime_mappings, limit, is_lenient) =
            serde_json::from_str(&sent.settings).map_err(unreadable)?;
        let columns = sent.columns.into_iter().zip(schema.fields()).map(|(sent, field)| sent.into_column(field));
        Ok(Self { table, query, runtime_mappings, columns: columns.collect::<PlanResult<_>>()?, limit, is_lenient })
    }
}

impl SentColumn {
    fn new(column: &Column) -> PlanResult<Self> {
        let (reads, declared_type, condition) = match &column.origin {
            Origin::Field => (column.name.clone(), None, None),
            Origin::Array(field) => (field.clone(), None, None),
            Origin::Declared { field, .. } => (field.column.clone(), Some(field.field_type.name().into()), None),
            Origin::Condition(query) => (String::new(), None, Some(query.to_string())),
            Origin::Conflict(error) => return Err(into_plan(error.clone())),
        };
        Ok(Self {
            reads,
            declared_type,
            condition,
            default: column.default.as_ref().map(TryInto::try_into).transpose()?,
        })
    }

    fn into_column(self, described: &FieldRef) -> PlanResult<Column> {
        let origin = match (self.condition, self.declared_type) {
            (Some(query), _) => Origin::Condition(serde_json::from_str(&query).map_err(unreadable)?),
            (_, Some(name)) => {
                let mut field =
                    Field::plain(described.name(), FieldType::from_name(&name).ok_or_else(|| unreadable(name))?);
                field.column = self.reads;
                let is_json = described.metadata().contains_key(super::IS_JSON);
                Origin::Declared { field: Arc::new(field), is_json, keeps_nulls: false }
            }
            _ if self.reads == *described.name() => Origin::Field,
            _ => Origin::Array(self.reads),
        };
        let default = self.default.as_ref().map(ScalarValue::try_from).transpose()?;
        Ok(Column { default, ..Column::new(described.name(), described.data_type().clone(), origin) })
    }
}

fn unreadable(cause: impl std::fmt::Display) -> datafusion::common::DataFusionError {
    internal_datafusion_err!("a scan's recipe cannot be read: {cause}")
}
