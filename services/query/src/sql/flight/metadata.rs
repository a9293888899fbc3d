//! What tools ask about the database. It has one catalog and one schema, and neither has a name.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{
    Command, CommandGetTables, Nullable, Searchable, SqlInfo, SqlNullOrdering, SqlSupportedCaseSensitivity,
    SqlSupportedTransaction, XdbcDataType,
};
use futures::TryStreamExt;
use sluicer_error::{Error, Kind, Result};

use super::statement::Statement;
use crate::sql::Sql;

/// Indices have no keys, so these lists are empty. A column that ends in `?` may be null.
const PRIMARY_KEYS: &str = "catalog_name? db_schema_name? table_name column_name key_name? key_sequence";
const FOREIGN_KEYS: &str = "pk_catalog_name? pk_db_schema_name? pk_table_name pk_column_name fk_catalog_name? \
    fk_db_schema_name? fk_table_name fk_column_name key_sequence fk_key_name? pk_key_name? update_rule delete_rule";

pub async fn schema(sql: &Sql, command: Command) -> Result<SchemaRef> {
    match command {
        Command::CommandGetTables(request) => Ok(request.into_builder().schema()),
        cheap => Ok(answer(sql, cheap).await?.schema()),
    }
}

pub async fn answer(sql: &Sql, command: Command) -> Result<RecordBatch> {
    let built = match command {
        Command::CommandGetTables(request) => return tables(sql, request).await,
        Command::CommandGetCatalogs(request) => {
            let mut catalogs = request.into_builder();
            catalogs.append("");
            catalogs.build()
        }
        Command::CommandGetDbSchemas(request) => {
            let mut schemas = request.into_builder();
            schemas.append("", "");
            schemas.build()
        }
        Command::CommandGetTableTypes(_) => {
            let types = Arc::new(StringArray::from(vec!["TABLE", "VIEW"]));
            RecordBatch::try_from_iter([("table_type", types as _)]).map_err(FlightError::from)
        }
        Command::CommandGetSqlInfo(request) => sql_info().and_then(|info| request.into_builder(&info).build()),
        Command::CommandGetXdbcTypeInfo(request) => types(request.data_type),
        Command::CommandGetPrimaryKeys(_) => Ok(no_keys(PRIMARY_KEYS)),
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_keys(FOREIGN_KEYS)),
        other => return Err(super::unsupported(&other)),
    };
    built.map_err(Error::internal)
}

/// A table's schema is only worked out if the request's filters let the table through.
async fn tables(sql: &Sql, request: CommandGetTables) -> Result<RecordBatch> {
    let mut chosen = CommandGetTables { include_schema: false, ..request.clone() }.into_builder();
    let (_, mut listing) = Statement::new("SHOW TABLES".into()).run(sql).await?;
    while let Some(batch) = listing.try_next().await? {
        for (name, table_type) in texts(&batch, 0).zip(texts(&batch, 1)) {
            chosen.append("", "", name, table_type, &Schema::empty()).map_err(Error::internal)?;
        }
    }
    let chosen = chosen.build().map_err(|cause| Error::illegal_argument(cause.to_string()))?;
    if !request.include_schema {
        return Ok(chosen);
    }
    let mut described = request.into_builder();
    for (name, table_type) in texts(&chosen, 2).zip(texts(&chosen, 3)) {
        described.append("", "", name, table_type, &columns_of(sql, name).await?).map_err(Error::internal)?;
    }
    described.build().map_err(Error::internal)
}

fn texts(batch: &RecordBatch, column: usize) -> impl Iterator<Item = &str> {
    batch.column(column).as_string::<i32>().iter().map(Option::unwrap_or_default)
}

/// A table that has no fields, has just gone, or may not be read must not hide the others.
async fn columns_of(sql: &Sql, table: &str) -> Result<Schema> {
    match Statement::new(format!("SELECT * FROM \"{}\"", table.replace('"', "\"\""))).shape(sql).await {
        Err(error) if matches!(error.kind(), Kind::Invalid | Kind::Forbidden) => Ok(Schema::empty()),
        shape => Ok(shape?.columns),
    }
}

fn no_keys(columns: &str) -> RecordBatch {
    let field = |name: &str| {
        let data_type = match name {
            "key_sequence" => DataType::Int32,
            "update_rule" | "delete_rule" => DataType::UInt8,
            _ => DataType::Utf8,
        };
        Field::new(name.trim_end_matches('?'), data_type, name.ends_with('?'))
    };
    RecordBatch::new_empty(Arc::new(Schema::new(columns.split(' ').map(field).collect::<Vec<_>>())))
}

fn sql_info() -> Result<SqlInfoData, FlightError> {
    use SqlInfo::*;
    let mut info = SqlInfoDataBuilder::new();
    let texts = [
        (FlightSqlServerName, "Sluicer"),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "\""),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, ""),
        (SqlSchemaTerm, ""),
        (SqlProcedureTerm, ""),
        (SqlCatalogTerm, ""),
    ];
    texts.into_iter().for_each(|(name, text)| info.append(name, text));
    let held = [FlightSqlServerReadOnly, FlightSqlServerSql, SqlSupportsColumnAliasing, SqlNullPlusNullIsNull];
    let lacked = [
        FlightSqlServerSubstrait,
        FlightSqlServerCancel,
        FlightSqlServerBulkIngestion,
        SqlDdlCatalog,
        SqlDdlSchema,
        SqlDdlTable,
        SqlTransactionsSupported,
        SqlSavepointsSupported,
        SqlBatchUpdatesSupported,
        SqlStoredProceduresSupported,
        SqlCatalogAtStart,
    ];
    held.into_iter().for_each(|name| info.append(name, true));
    lacked.into_iter().for_each(|name| info.append(name, false));
    for list in [SqlKeywords, SqlNumericFunctions, SqlStringFunctions, SqlSystemFunctions, SqlDatetimeFunctions] {
        info.append(list, Vec::<String>::new());
    }
    info.append(FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    // The protocol has no value for names that keep their case and mind it.
    info.append(SqlIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityUnknown as i32);
    info.append(SqlQuotedIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityUnknown as i32);
    info.append(SqlInfo::SqlNullOrdering, self::SqlNullOrdering::SqlNullsSortedHigh as i32);
    info.build()
}

fn types(only: Option<i32>) -> Result<RecordBatch, FlightError> {
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type) in [
        ("BOOLEAN", XdbcDataType::XdbcBit),
        ("BIGINT", XdbcDataType::XdbcBigint),
        ("REAL", XdbcDataType::XdbcReal),
        ("DOUBLE", XdbcDataType::XdbcDouble),
        ("DECIMAL", XdbcDataType::XdbcDecimal),
        ("VARCHAR", XdbcDataType::XdbcVarchar),
        ("DATE", XdbcDataType::XdbcDate),
        ("TIME", XdbcDataType::XdbcTime),
        ("TIMESTAMP", XdbcDataType::XdbcTimestamp),
    ] {
        let quote = (data_type == XdbcDataType::XdbcVarchar).then(|| "'".to_owned());
        types.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            sql_data_type: data_type,
            nullable: Nullable::NullabilityNullable,
            searchable: Searchable::Full,
            case_sensitive: quote.is_some(),
            literal_prefix: quote.clone(),
            literal_suffix: quote,
            ..XdbcTypeInfo::default()
        });
    }
    types.build()?.record_batch(only)
}
