//! Schemas and tables in the catalog. Each change is a function from a snapshot to a transaction.

use std::sync::Arc;

use serde_json::Value as Json;
use sluicer_catalog::{Entry, IndexRecord, Privilege, Snapshot, Transaction, Versioned, key};
use sluicer_document::json;
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::Mapping;
use sluicer_proto::ingest::v1::{self as pb, PutMode};
use sluicer_table::{Schema, SchemaRecord, Table, TableConfig, TableRecord, TableType};

use super::{Steps, no_table, principal, segments};
use crate::indices::{Draft, check_deletable, check_name, check_unblocked};

/// A table and its schema have the privileges of the index that has their name in lower case.
pub fn require(snapshot: &Snapshot, name: &str, privilege: Privilege) -> Result<()> {
    snapshot.caller_rights()?.require_name(privilege, &TableType::split(name).0.to_lowercase())
}

pub fn table(snapshot: &Snapshot, name: &str, privilege: Privilege) -> Result<Table> {
    require(snapshot, name, privilege)?;
    Table::find(snapshot, name)?.ok_or_else(|| no_table(name))
}

pub fn index_of(snapshot: &Snapshot, table: &Table, privilege: Privilege) -> Result<Arc<IndexRecord>> {
    let found = snapshot.resolve_one(&table.index(), &principal(), privilege)?;
    Ok(found.ok_or_else(|| Error::index_not_found(&table.index()))?.index.value)
}

pub fn record_of(snapshot: &Snapshot, index: &str) -> Result<TableRecord> {
    Ok(TableRecord::clone(&*snapshot.get::<TableRecord>(index)?.ok_or_else(|| no_table(index))?))
}

pub fn schema(snapshot: &Snapshot, name: &str) -> Result<Json> {
    let record = snapshot.get::<SchemaRecord>(&name.to_lowercase())?;
    Ok(record.ok_or_else(|| Error::not_found(format!("there is no schema [{name}]")))?.definition.clone())
}

fn tables_using(snapshot: &Snapshot, schema: &str) -> Result<Vec<Table>> {
    let mut tables = Table::list(snapshot)?;
    tables.retain(|table| table.config.schema_name.to_lowercase() == schema.to_lowercase());
    Ok(tables)
}

/// `stored` is the name of the definition that has its place, in whatever case.
fn check_put(kind: &str, name: &str, stored: Option<&str>, mode: PutMode, expected: &str) -> Result<()> {
    match (stored, mode) {
        _ if !expected.is_empty() && expected.to_lowercase() != name.to_lowercase() => {
            Err(Error::illegal_argument(format!("the {kind} is named [{name}], and not [{expected}]")))
        }
        (Some(stored), _) if mode == PutMode::Create || stored != name => {
            Err(Error::already_exists(format!("the {kind} [{stored}] already exists")))
        }
        (None, PutMode::Update) => Err(Error::not_found(format!("there is no {kind} [{name}]"))),
        _ => Ok(()),
    }
}

pub fn put_schema(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    steps: &Steps,
    request: &pb::PutSchemaRequest,
) -> Result<pb::PutSchemaResponse> {
    let definition = json::parse_definition(&request.definition)?;
    let Schema { name, mut warnings, .. } = Schema::parse(&definition)?;
    require(snapshot, &name, Privilege::Create)?;
    let stored = snapshot.get::<SchemaRecord>(&name.to_lowercase())?;
    let stored = stored.as_ref().and_then(|stored| stored.definition["schemaName"].as_str());
    check_put("schema", &name, stored, request.mode(), &request.name)?;
    for table in tables_using(snapshot, &name)? {
        warnings.extend(change_table(snapshot, transaction, steps, table.config.definition, definition.clone())?.1);
    }
    transaction.put(&name.to_lowercase(), &SchemaRecord { definition })?;
    Ok(pb::PutSchemaResponse { name, warnings })
}

pub fn delete_schema(snapshot: &Snapshot, transaction: &mut Transaction, name: &str) -> Result<()> {
    require(snapshot, name, Privilege::Create).and_then(|()| schema(snapshot, name))?;
    if let Some(table) = tables_using(snapshot, name)?.first() {
        let reason = format!("the schema [{name}] cannot be deleted while the table [{}] uses it", table.config.name);
        return Err(Error::new(Kind::Conflict, "illegal_state_exception", reason));
    }
    transaction.delete::<SchemaRecord>(&name.to_lowercase());
    Ok(())
}

pub fn put_table(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    steps: &Steps,
    request: &pb::PutTableRequest,
) -> Result<pb::PutTableResponse> {
    let config = TableConfig::parse(&json::parse_definition(&request.config)?)?;
    [&config.name, &config.schema_name].into_iter().try_for_each(|name| require(snapshot, name, Privilege::Create))?;
    let stored = Table::find(snapshot, &config.name)?.map(|table| table.config);
    stored.as_ref().map(|stored| stored.check_same_type(&config)).transpose()?;
    let stored = stored.map(|stored| stored.name);
    check_put("table", &config.name, stored.as_deref(), request.mode(), TableType::split(&request.name).0)?;
    let needed =
        |cause| Error::illegal_argument(format!("the table [{}] needs its schema first: {cause}", config.name));
    let schema = schema(snapshot, &config.schema_name).map_err(needed)?;
    let (record, notice) = match stored {
        Some(_) => change_table(snapshot, transaction, steps, config.definition, schema)?,
        None => (create_table(snapshot, transaction, steps, config.definition, schema)?, None),
    };
    let warnings = config.warnings.into_iter().chain(notice).collect();
    Ok(pb::PutTableResponse { table: Some(describe_table(&record)?), warnings })
}

/// Index templates do not apply: a pipeline or a mapping that was meant for other indices would change the rows.
fn create_table(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    steps: &Steps,
    config: Json,
    schema: Json,
) -> Result<TableRecord> {
    let record = TableRecord { config, schema, stale_columns: Default::default() };
    let (step, mut draft) = (steps.compile(&record)?, Draft::new(snapshot));
    let (table, settings) = (step.table(), step.table().schema.index_settings());
    check_name("index", &table.index())?;
    let mapping = Mapping::with_settings(&table.schema.mapping(), &settings)?.to_stored_json();
    draft.add(IndexRecord { settings, mapping, ..IndexRecord::new(table.index()) })?;
    draft.commit(transaction)?;
    store(transaction, table, &record).map(|()| record)
}

/// Also gives a warning if stored rows may now be out of date.
fn change_table(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    steps: &Steps,
    config: Json,
    schema: Json,
) -> Result<(TableRecord, Option<String>)> {
    let mut record = TableRecord { config, schema, stale_columns: Default::default() };
    let step = steps.compile(&record)?;
    let (table, mut draft) = (step.table(), Draft::new(snapshot));
    let (stored, index) = (record_of(snapshot, &table.index())?, index_of(snapshot, table, Privilege::Manage)?);
    let earlier = steps.compile(&stored)?;
    earlier.table().check_successor(table)?;
    check_unblocked(&index)?;
    draft.edit(&index)?.mapping = Mapping::parse(&index.mapping)?.merge(&table.schema.mapping())?.to_stored_json();
    draft.commit(transaction)?;
    let changed = step.columns_changed_since(&earlier);
    let notice = (!changed.is_empty()).then(|| {
        let (columns, name) = (changed.join(", "), &table.config.name);
        format!("Stored rows keep their values of [{columns}] until a backfill: POST /tables/{name}/backfill.")
    });
    record.stale_columns = stored.stale_columns.into_iter().chain(changed).collect();
    store(transaction, table, &record).map(|()| (record, notice))
}

pub fn store(transaction: &mut Transaction, table: &Table, record: &TableRecord) -> Result<()> {
    let references =
        [key::<IndexRecord>(&table.index()), key::<SchemaRecord>(&table.config.schema_name.to_lowercase())];
    transaction.put_referring(&table.index(), record, references.into())
}

pub fn delete_table(snapshot: &Snapshot, transaction: &mut Transaction, name: &str) -> Result<pb::Table> {
    let (table, mut draft) = (table(snapshot, name, Privilege::Drop)?, Draft::new(snapshot));
    let index = index_of(snapshot, &table, Privilege::Drop)?;
    check_deletable(&index)?;
    segments::forget(snapshot, transaction, &index, |_| true)?;
    transaction.delete::<TableRecord>(&index.name);
    draft.delete(&index.name);
    draft.commit(transaction)?;
    describe_table(&record_of(snapshot, &index.name)?)
}

fn visible<T: Entry>(snapshot: &Snapshot) -> Result<Vec<(&str, Versioned<T>)>> {
    let (rights, mut records) = (snapshot.caller_rights()?, snapshot.list()?);
    records.retain(|(name, _)| rights.allows_name(Privilege::Monitor, name));
    Ok(records)
}

pub fn list_schemas(snapshot: &Snapshot, name: &str) -> Result<Vec<pb::TableSchema>> {
    match name {
        "" => {
            visible::<SchemaRecord>(snapshot)?.iter().map(|(_, record)| describe_schema(&record.definition)).collect()
        }
        name => require(snapshot, name, Privilege::Monitor)
            .and_then(|()| Ok(vec![describe_schema(&schema(snapshot, name)?)?])),
    }
}

pub fn list_tables(snapshot: &Snapshot, name: &str) -> Result<Vec<pb::Table>> {
    match name {
        "" => visible::<TableRecord>(snapshot)?.iter().map(|(_, record)| describe_table(record)).collect(),
        name => Ok(vec![describe_table(&record_of(snapshot, &table(snapshot, name, Privilege::Monitor)?.index())?)?]),
    }
}

fn describe_schema(definition: &Json) -> Result<pb::TableSchema> {
    let schema = Schema::parse(definition)?;
    Ok(pb::TableSchema { columns: describe_columns(&schema), name: schema.name, definition: definition.to_string() })
}

pub fn describe_columns(schema: &Schema) -> Vec<pb::TableColumn> {
    let describe = |column: &sluicer_table::Column| pb::TableColumn {
        name: column.name.clone(),
        data_type: column.data_type.name().into(),
        multi_value: column.multi_value,
    };
    schema.columns.iter().map(describe).collect()
}

fn describe_table(record: &TableRecord) -> Result<pb::Table> {
    let table = Table::parse(record)?;
    Ok(pb::Table {
        index: table.index(),
        r#type: describe_type(&table).into(),
        name: table.config.name,
        config: record.config.to_string(),
        schema: Some(describe_schema(&record.schema)?),
        stale_columns: record.stale_columns.iter().cloned().collect(),
    })
}

pub fn describe_type(table: &Table) -> pb::TableType {
    match table.config.table_type {
        TableType::Offline => pb::TableType::Offline,
        TableType::Realtime => pb::TableType::Realtime,
    }
}
