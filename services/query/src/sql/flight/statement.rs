//! Statements, prepared or not.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::decode_batch;
use sluicer_proto::query::v1::{ExecuteSqlRequest, SqlEncoding, SqlValue};
use sluicer_rpc::from_status;

use crate::sql::{Readable, Sql, values};

/// Encoded, it is a ticket or the handle of a prepared statement.
#[derive(Clone, Message)]
pub struct Statement {
    #[prost(string, tag = "1")]
    query: String,
    #[prost(message, repeated, tag = "2")]
    params: Vec<SqlValue>,
    /// The columns that the client was told to expect.
    #[prost(string, repeated, tag = "3")]
    promised: Vec<String>,
}

pub struct Shape {
    pub columns: Schema,
    pub parameters: Schema,
}

impl Statement {
    pub fn new(query: String) -> Self {
        Self { query, ..Self::default() }
    }

    pub fn from_handle(handle: Bytes) -> Result<Self> {
        Self::decode(handle).map_err(|_| Error::illegal_argument("the ticket or handle is not one of Sluicer's"))
    }

    pub fn handle(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    pub fn promising(self, columns: &Schema) -> Self {
        Self { promised: columns.fields().iter().map(|field| field.name().clone()).collect(), ..self }
    }

    /// Takes its parameters from the one row of `batches`.
    pub async fn bind(self, mut batches: FlightRecordBatchStream) -> Result<Self> {
        let unreadable = |cause: &dyn std::fmt::Display| Error::illegal_argument(format!("bad parameters: {cause}"));
        let mut params = Vec::new();
        while let Some(batch) = batches.next().await {
            let batch = batch.map_err(|error| match error {
                FlightError::Tonic(status) => from_status(*status),
                other => unreadable(&other),
            })?;
            if batch.num_rows() + usize::from(!params.is_empty()) > 1 {
                return Err(Error::unsupported("more than one row of parameters"));
            }
            if batch.columns().iter().any(|column| column.data_type().is_nested()) {
                return Err(Error::unsupported("arrays and objects as parameters"));
            }
            params.extend(
                values::rows(&batch).map_err(|cause| unreadable(&cause))?.into_iter().flat_map(|row| row.values),
            );
        }
        Ok(Self { params, ..self })
    }

    pub async fn shape(&self, sql: &Sql) -> Result<Shape> {
        let params = self.params.iter().cloned().map(values::to_scalar).collect::<Result<_>>()?;
        let request = sluicer_sql::Request { text: self.query.clone(), params, ..Default::default() };
        let described = sql.sql.describe(request, Arc::new(Readable::by_caller(sql.engine.clone()))).await?;
        let parameters =
            described.parameters.iter().zip(1..).map(|(data_type, number)| field(&format!("${number}"), data_type));
        Ok(Shape { columns: portable(&described.columns), parameters: Schema::new(parameters.collect::<Vec<_>>()) })
    }

    pub async fn run(self, sql: &Sql) -> Result<(SchemaRef, BoxStream<'static, Result<RecordBatch>>)> {
        let Self { query, params, promised } = self;
        let request = ExecuteSqlRequest { query, params, encoding: SqlEncoding::Arrow.into(), ..Default::default() };
        let mut batches = sql.execute(request).await?.map(|message| decode_batch(message?.arrow_ipc));
        let first = batches.try_next().await?.ok_or_else(|| Error::internal("a result has no columns"))?;
        let kept = positions(first.schema_ref(), &promised)?;
        let schema = Arc::new(portable(&first.schema().project(&kept).map_err(Error::internal)?));
        let wanted = schema.clone();
        let conform = move |batch: RecordBatch| {
            let columns =
                kept.iter().zip(wanted.fields()).map(|(at, field)| cast(batch.column(*at), field.data_type()));
            RecordBatch::try_new(wanted.clone(), columns.collect::<Result<_, _>>()?)
        };
        // A client that reads the schema, and takes an early end for an empty result, must see a failure to start.
        let head = batches.try_next().await?;
        let batches = stream::iter(head.map(Ok)).chain(batches);
        Ok((schema, batches.map(move |batch| conform(batch?).map_err(Error::internal)).boxed()))
    }
}

/// An index may gain fields between the call that describes `SELECT *` and the one that reads it.
fn positions(found: &Schema, promised: &[String]) -> Result<Vec<usize>> {
    if promised.is_empty() || promised.len() == found.fields().len() {
        return Ok((0..found.fields().len()).collect());
    }
    let gone =
        |name| Error::new(Kind::Conflict, "exception", format!("the column [{name}] has gone; run the query again"));
    promised.iter().map(|name| found.index_of(name).map_err(|_| gone(name))).collect()
}

fn portable(schema: &Schema) -> Schema {
    Schema::new(schema.fields().iter().map(|own| field(own.name(), own.data_type())).collect::<Vec<_>>())
}

/// With a type that every driver reads. Drivers compare the described fields with those that come, so all are nullable.
fn field(name: &str, data_type: &DataType) -> Field {
    let plain = match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, words) => return field(name, words),
        DataType::List(item) | DataType::LargeList(item) => DataType::List(field("item", item.data_type()).into()),
        DataType::Struct(members) => DataType::Struct(portable(&Schema::new(members.clone())).fields),
        other => other.clone(),
    };
    Field::new(name, plain, true)
}
