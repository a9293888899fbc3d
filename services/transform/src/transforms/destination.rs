//! The destination index: creating it, and replacing it whole.
//!
//! A rebuild writes to a hidden staging index. One catalog commit then gives that index the destination's name.

use serde_json::{Map, Value, json};
use sluicer_aggregate::Grouping;
use sluicer_catalog::{Follower, IndexRecord, Privilege, Snapshot, Transaction, Versioned, now_millis, selector};
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::Mapping;
use sluicer_proto::ingest::v1::index_service_client::IndexServiceClient;
use sluicer_proto::ingest::v1::{
    AliasAction, AliasActionKind, CreateIndexRequest, DeleteIndicesRequest, UpdateAliasesRequest,
};
use sluicer_proto::query::v1::CountRequest;
use sluicer_proto::query::v1::query_service_client::QueryServiceClient;
use sluicer_rpc::{CallContext, Principal, client, from_status};

use super::Env;
use super::definition::Definition;
use super::record::Record;

pub const STAGING_PREFIX: &str = ".transform-staging-";

/// The version of the documents that are written at some time. So a later build outranks an earlier one, and all outrank
/// the documents that others wrote.
pub fn version_at(millis: i64) -> i64 {
    millis * 1_000
}

pub fn staging_name(record: &Record) -> String {
    format!("{STAGING_PREFIX}{}", record.build.uuid.to_lowercase())
}

/// The index that the definition's destination leads to.
pub fn find(
    catalog: &Snapshot,
    definition: &Definition,
    privilege: Privilege,
) -> Result<Option<Versioned<IndexRecord>>> {
    find_as(catalog, definition, &CallContext::current().principal, privilege)
}

pub fn find_as(
    catalog: &Snapshot,
    definition: &Definition,
    principal: &Principal,
    privilege: Privilege,
) -> Result<Option<Versioned<IndexRecord>>> {
    let name = &definition.dest.index;
    let found = match catalog.write_index(name, principal, privilege)? {
        Some(index) => Some(index),
        None => catalog.resolve_one(name, principal, privilege)?.map(|target| target.index),
    };
    match found.as_ref().and_then(|index| index.data_stream.as_ref()) {
        Some(stream) => Err(Error::validation(format_args!("the destination must not be the data stream [{stream}]"))),
        None => Ok(found),
    }
}

pub fn is_created_by(index: &IndexRecord, id: &str) -> bool {
    index.mapping["_meta"]["_transform"]["transform"] == id
}

/// Another transform that has written to the same index.
pub fn sharer(catalog: &Snapshot, record: &Record) -> Result<Option<String>> {
    let uuid = |record: &Record| {
        find(catalog, &record.definition, Privilege::Monitor).ok().flatten().map(|index| index.uuid.clone())
    };
    let (own, mut others) = (uuid(record), catalog.list::<Record>()?.into_iter());
    let found =
        others.find(|(id, other)| *id != record.id && other.build.has_started && own.is_some() && uuid(other) == own);
    Ok(found.map(|(id, _)| id.into()))
}

pub fn check_pipeline(catalog: &Snapshot, definition: &Definition) -> Result<()> {
    let id = &*definition.dest.pipeline;
    if matches!(id, "" | "_none") || catalog.records().any(|record| record.key.strip_prefix("pipeline/") == Some(id)) {
        return Ok(());
    }
    Err(Error::not_found(format!("Pipeline with id [{id}] could not be found")))
}

/// The definition of the index that a transform creates.
pub fn generated_index(id: &str, definition: &Definition, grouping: &Grouping) -> Value {
    let about = json!({"transform": id, "version": {"created": "10.0.0"}, "creation_date_in_millis": now_millis()});
    json!({
        "mappings": {"_meta": {"_transform": about, "created_by": "transform"}, "properties": deduced_properties(definition, grouping)},
        "settings": {"index": {"number_of_shards": "1", "auto_expand_replicas": "0-1"}},
    })
}

fn deduced_properties(definition: &Definition, grouping: &Grouping) -> Map<String, Value> {
    let mut properties = Map::new();
    for (path, type_name) in grouping.deduced_types().into_iter().filter(|_| definition.settings.deduce_mappings) {
        properties.extend(path.match_indices('.').map(|(dot, _)| (path[..dot].into(), json!({"type": "object"}))));
        properties.insert(path, json!({"type": type_name}));
    }
    properties
}

/// Creates the destination, with its aliases, unless it exists.
pub async fn create(env: &Env, record: &Record, grouping: &Grouping) -> Result<Versioned<IndexRecord>> {
    let Record { id, definition, .. } = record;
    if let Some(index) = find(&*env.catalog.current().await?, definition, Privilege::Write)? {
        return Ok(index);
    }
    let name = &definition.dest.index;
    let request =
        CreateIndexRequest { name: name.clone(), definition: generated_index(id, definition, grouping).to_string() };
    let created = client!(env.node, IndexServiceClient).create_index(request).await.map_err(from_status);
    let found = find(&*env.catalog.current().await?, definition, Privilege::Write)?;
    match (created, found) {
        (Ok(_), Some(index)) => add_aliases(env, definition, true).await.map(|()| index),
        (Err(error), Some(index)) if error.kind() == Kind::AlreadyExists => Ok(index),
        (created, _) => Err(created.err().unwrap_or_else(|| Error::index_not_found(name))),
    }
}

/// Gives the destination, if it exists, the aliases that it lacks.
pub async fn add_aliases(env: &Env, definition: &Definition, is_new: bool) -> Result<()> {
    let (catalog, mut actions) = (env.catalog.current().await?, Vec::new());
    let Some(index) = find(&catalog, definition, Privilege::Monitor)? else { return Ok(()) };
    for (alias, moves) in definition.dest.aliases.iter().filter(|(alias, _)| !index.aliases.contains_key(alias)) {
        let action = |kind: AliasActionKind, index: &IndexRecord| AliasAction {
            kind: kind.into(),
            indices: vec![index.name.clone()],
            aliases: vec![alias.clone()],
            ..AliasAction::default()
        };
        let holders = catalog.members(alias)?.iter().filter(|_| *moves && is_new);
        actions.extend(holders.map(|holder| action(AliasActionKind::Remove, holder)));
        actions.push(action(AliasActionKind::Add, &index));
    }
    if !actions.is_empty() {
        client!(env.node, IndexServiceClient)
            .update_aliases(UpdateAliasesRequest { actions })
            .await
            .map_err(from_status)?;
    }
    Ok(())
}

pub async fn delete(env: &Env, index: &IndexRecord) -> Result<()> {
    let request = DeleteIndicesRequest { indices: Some(selector([&index.name])) };
    client!(env.node, IndexServiceClient).delete_indices(request).await.map(drop).map_err(from_status)
}

/// Why computing the result anew, and putting it in the destination's place, would lose something.
pub async fn loss_from_rebuild(env: &Env, record: &Record) -> Result<Option<String>> {
    let (catalog, name) = (env.catalog.current().await?, &record.definition.dest.index);
    if catalog.get::<Follower>(&record.build.uuid)?.is_some_and(|follower| follower.has_aged_data) {
        return Ok(Some("it covers source data that has aged out".into()));
    }
    let Some(index) = find(&catalog, &record.definition, Privilege::Read)? else { return Ok(None) };
    if let Some(other) = sharer(&catalog, record)? {
        return Ok(Some(format!("the transform [{other}] also writes to [{name}]")));
    }
    let query = json!({"range": {"_version": {"lt": version_at(record.created_millis)}}}).to_string();
    let request = CountRequest { indices: Some(selector([&index.name])), query, ..CountRequest::default() };
    let foreign = client!(env.node, QueryServiceClient).count(request).await.map_err(from_status)?.into_inner().count;
    Ok((foreign > 0).then(|| format!("[{name}] holds {foreign} documents that this transform did not write")))
}

/// The index that a build writes to.
pub struct Target {
    pub name: String,
    uuid: String,
}

impl Target {
    pub async fn prepare(env: &Env, record: &Record, grouping: &Grouping) -> Result<Self> {
        check_pipeline(&*env.catalog.current().await?, &record.definition)?;
        let destination = create(env, record, grouping).await?;
        if !record.build.is_staged {
            return Ok(Self { name: destination.name.clone(), uuid: destination.uuid.clone() });
        }
        let name = staging_name(record);
        let stage = env.catalog.update(|catalog, transaction| match catalog.get::<IndexRecord>(&name)? {
            Some(staging) => Ok(staging.uuid.clone()),
            None => {
                let staging = staging_index(record, &destination, grouping)?;
                transaction.put(&name, &staging).map(|()| staging.uuid)
            }
        });
        stage.await.map(|uuid| Self { name, uuid })
    }

    /// If this changes, every document must be written again. Publishing does not change it.
    pub fn identity(&self, Definition { dest, .. }: &Definition) -> String {
        format!("{}/{}/{}", dest.index, self.uuid, dest.pipeline)
    }

    /// Puts a staging index in the destination's place. Any other target is there already.
    pub async fn publish(&self, env: &Env, record: &Record) -> Result<()> {
        let swap = env.catalog.update(|catalog, transaction| {
            let mut current = Record::clone(&*Record::get(catalog, &record.id)?);
            if !current.build.is_staged || current.build.uuid != record.build.uuid {
                return Ok(());
            }
            let staging = catalog.get::<IndexRecord>(&self.name)?.filter(|staging| staging.uuid == self.uuid);
            let found = staging.zip(find(catalog, &record.definition, Privilege::Delete)?);
            let (staging, old) = found.ok_or_else(|| Error::unavailable("an index was deleted during the rebuild"))?;
            let IndexRecord { uuid, mapping, shards, .. } = IndexRecord::clone(&staging);
            replace(
                transaction,
                Some(&old),
                &staging,
                &IndexRecord { uuid, mapping, shards, ..IndexRecord::clone(&old) },
            )?;
            if let Some(failures) = catalog.get::<IndexRecord>(&IndexRecord::failure_store_name(&staging.name))? {
                let name = IndexRecord::failure_store_name(&old.name);
                let old = catalog.get::<IndexRecord>(&name)?;
                replace(
                    transaction,
                    old.as_deref(),
                    &failures,
                    &IndexRecord { name, ..IndexRecord::clone(&failures) },
                )?;
            }
            current.build.is_staged = false;
            transaction.put(&record.id, &current)
        });
        swap.await
    }
}

fn replace(
    transaction: &mut Transaction,
    old: Option<&IndexRecord>,
    staging: &IndexRecord,
    new: &IndexRecord,
) -> Result<()> {
    old.map(|old| transaction.drop_index(old)).transpose()?;
    transaction.delete::<IndexRecord>(&staging.name);
    transaction.put(&new.name, new)
}

/// An empty index like the destination. Deduced types replace those that the transform deduced before, but never the
/// user's own.
fn staging_index(record: &Record, old: &IndexRecord, grouping: &Grouping) -> Result<IndexRecord> {
    let (mut mapping, mut deduced) = (old.mapping.clone(), deduced_properties(&record.definition, grouping));
    let root = |path: &str| path.split('.').next().unwrap_or_default().to_owned();
    if let Some(properties) = mapping.get_mut("properties").and_then(Value::as_object_mut) {
        if is_created_by(old, &record.id) {
            properties
                .retain(|name, _| record.definition.may_write(name) && !deduced.keys().any(|path| root(path) == *name));
        }
        deduced.retain(|path, _| !properties.contains_key(&root(path)));
    }
    let mapping = Mapping::parse(&mapping)?.merge(&json!({"properties": deduced}))?.to_stored_json();
    let mut settings = old.settings.clone();
    settings.retain(|name, _| !name.starts_with("index.lifecycle."));
    settings.insert("index.hidden".into(), "true".into());
    let stands_for = Some(old.name.clone());
    Ok(IndexRecord { shards: old.shards, settings, mapping, stands_for, ..IndexRecord::new(staging_name(record)) })
}
