//! Where a name sends documents, and what must be in the catalog before their rows are stored.
//!
//! An index that does not exist is stood in for by the record that its templates would give it. So a pipeline can send
//! a document elsewhere without leaving an empty index behind.

use std::sync::Arc;

use foldhash::HashMap;
use quick_cache::sync::Cache;
use sluicer_catalog::{Alias, Catalog, IndexRecord, Privilege, Snapshot, Versioned, now_millis};
use sluicer_datetime::resolve_index_name;
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::{Growth, Mapping};
use sluicer_proto::ingest::v1::{Action, OperationOptions};
use sluicer_proto::internal::shard::v1::ShardId;
use sluicer_rpc::Principal;
use sluicer_table::TableRecord;

use super::batch::non_empty;
use crate::indices;

const CACHED_MAPPINGS: usize = 4096;

/// Parsed mappings, by the uuid of their index.
pub struct Mappings(Cache<String, Versioned<Mapping>>);

impl Default for Mappings {
    fn default() -> Self {
        Self(Cache::new(CACHED_MAPPINGS))
    }
}

impl Mappings {
    fn of(&self, index: &Versioned<IndexRecord>) -> Result<Arc<Mapping>> {
        if let Some(cached) = self.0.get(&index.uuid).filter(|cached| cached.version == index.version) {
            return Ok(cached.value);
        }
        let value = Arc::new(Mapping::parse(&index.mapping)?);
        self.0.insert(index.uuid.clone(), Versioned { version: index.version, value: value.clone() });
        Ok(value)
    }
}

/// Targets by name, as a load has them. They stand in for what the catalog says.
pub type Pins = Arc<HashMap<String, Target>>;

#[derive(Clone)]
pub struct Target {
    /// The index, alias or data stream, with any date math worked out.
    pub name: String,
    /// Its place among the [`Targets`] that made it.
    pub position: usize,
    pub index: Arc<IndexRecord>,
    pub exists: bool,
    pub mapping: Arc<Mapping>,
    pub default_pipeline: Option<String>,
    pub final_pipeline: Option<String>,
    /// Whether the index belongs to a Pinot table.
    pub is_table: bool,
    pub alias: Option<Alias>,
    /// Why new fields could not be committed. The documents that have none can still be stored.
    pub refusal_of_growth: Option<Error>,
}

/// Resolves each name once, against one version of the catalog.
pub struct Targets {
    snapshot: Arc<Snapshot>,
    mappings: Arc<Mappings>,
    principal: Principal,
    privilege: Privilege,
    pins: Option<Pins>,
    /// See `BulkRequest::as_stored`.
    as_stored: bool,
    by_name: HashMap<String, Result<Arc<Target>>>,
}

impl Targets {
    pub fn new(snapshot: Arc<Snapshot>, mappings: &Arc<Mappings>, principal: &Principal, privilege: Privilege) -> Self {
        let (mappings, principal) = (mappings.clone(), principal.clone());
        Self { snapshot, mappings, principal, privilege, pins: None, as_stored: false, by_name: HashMap::default() }
    }

    pub fn with_pins(self, pins: Pins) -> Self {
        Self { pins: Some(pins), ..self }
    }

    pub fn for_stored_documents(self, as_stored: bool) -> Self {
        Self { as_stored, ..self }
    }

    pub fn get(&mut self, name: &str) -> Result<Arc<Target>> {
        if let Some(known) = self.by_name.get(name) {
            return known.clone();
        }
        let target = self.resolve(name).map(Arc::new);
        self.by_name.insert(name.into(), target.clone());
        target
    }

    pub fn existing(&mut self, name: &str) -> Result<Arc<Target>> {
        let target = self.get(name)?;
        if target.exists { Ok(target) } else { Err(Error::index_not_found(&target.name)) }
    }

    fn resolve(&self, name: &str) -> Result<Target> {
        let name = resolve_index_name(name, now_millis())?.into_owned();
        let position = self.by_name.len();
        if let Some(pinned) = self.pins.as_ref().and_then(|pins| pins.get(&name)) {
            return Ok(Target { position, ..pinned.clone() });
        }
        let found = match self.as_stored {
            true => Some(self.snapshot.resolve_for_copies(&name, &self.principal)?),
            false => self.snapshot.resolve_one(&name, &self.principal, self.privilege)?,
        };
        let exists = found.is_some();
        let (mapping, index, alias) = match found {
            Some(found) => (self.mappings.of(&found.index)?, found.index.value, found.alias),
            None if !self.privilege.writes() => return Err(Error::index_not_found(&name)),
            None => {
                self.snapshot.rights(&self.principal)?.require_name(Privilege::AutoCreate, &name)?;
                let planned = indices::plan_index(&self.snapshot, &name)?;
                (Arc::new(Mapping::parse(&planned.mapping)?), Arc::new(planned), None)
            }
        };
        let is_table = self.snapshot.get::<TableRecord>(&index.name)?.is_some();
        let target = Target { name, position, is_table, alias, ..Target::new(index, mapping, exists) };
        Ok(if self.as_stored { Target { default_pipeline: None, final_pipeline: None, ..target } } else { target })
    }
}

fn named_pipeline(name: &str) -> Option<&str> {
    non_empty(name).filter(|name| *name != "_none")
}

impl Target {
    pub fn new(index: Arc<IndexRecord>, mapping: Arc<Mapping>, exists: bool) -> Self {
        let pipeline = |setting| index.setting(setting).and_then(named_pipeline).map(String::from);
        let (default_pipeline, final_pipeline) = (pipeline("index.default_pipeline"), pipeline("index.final_pipeline"));
        let name = index.name.clone();
        Self {
            name,
            position: 0,
            index,
            exists,
            mapping,
            default_pipeline,
            final_pipeline,
            is_table: false,
            alias: None,
            refusal_of_growth: None,
        }
    }

    /// The pipeline that a document sent here meets first, unless that is the final one.
    pub fn first_pipeline<'p>(&'p self, requested: Option<&'p str>) -> Option<&'p str> {
        requested.map_or(self.default_pipeline.as_deref(), named_pipeline)
    }

    pub fn has_pipelines(&self, requested: Option<&str>) -> bool {
        self.first_pipeline(requested).is_some() || self.final_pipeline.is_some()
    }

    /// The shard of a document, and the routing to store with it.
    pub fn route<'r>(&'r self, id: &str, routing: Option<&'r str>) -> Result<(u32, Option<&'r str>)> {
        let routing = match (routing.and_then(non_empty), self.alias.as_ref().and_then(|a| a.index_routing.as_deref()))
        {
            (Some(given), Some(fixed)) if given != fixed => {
                return Err(Error::illegal_argument(format!(
                    "Alias [{}] has index routing associated with it [{fixed}], and was provided with routing value \
                     [{given}], rejecting operation",
                    self.name
                )));
            }
            (given, fixed) => given.or(fixed),
        };
        if routing.is_none() && self.mapping.routing_required() {
            let reason = format!("routing is required for [{}]/[{id}]", self.index.name);
            return Err(Error::invalid("routing_missing_exception", reason).with("index", &*self.index.name));
        }
        Ok((self.index.shard_for(routing.unwrap_or(id)), routing))
    }

    /// Refuses an operation that this kind of target does not take.
    pub fn admit(&self, action: Action, options: &OperationOptions) -> Result<()> {
        let is_data_stream = self.index.data_stream.as_deref() == Some(&*self.name);
        let not_a = |flag: &str, kind: &str| {
            let name = &self.name;
            let reason =
                format!("no such index [{name}] and [{flag}] request flag is [true] and [{name}] is not {kind}");
            Err(Error::new(Kind::NotFound, "index_not_found_exception", reason).with("index", &**name))
        };
        match action {
            _ if !options.if_index_uuid.is_empty() && options.if_index_uuid != self.index.uuid => {
                let reason =
                    format!("[{}] is no longer the index with the uuid [{}]", self.name, options.if_index_uuid);
                Err(Error::new(Kind::Conflict, "version_conflict_engine_exception", reason).with("index", &*self.name))
            }
            Action::Index | Action::Update | Action::Delete if is_data_stream => {
                Err(Error::illegal_argument("only write ops with an op_type of create are allowed in data streams"))
            }
            Action::Delete => Ok(()),
            Action::Update if self.is_table => {
                Err(Error::unsupported("updates of the rows of a table; send the whole row"))
            }
            _ if options.require_alias && self.alias.is_none() => not_a("require_alias", "an alias"),
            _ if options.require_data_stream && !is_data_stream => not_a("require_data_stream", "a data stream"),
            _ => Ok(()),
        }
    }

    /// The index or data stream whose failure store takes the documents that were sent here.
    pub fn failure_owner(&self) -> &str {
        self.index.data_stream.as_deref().unwrap_or(&self.index.name)
    }

    /// Creates the index if it is missing.
    pub async fn create(&self, catalog: &Catalog) -> Result<Arc<IndexRecord>> {
        if self.exists {
            return Ok(self.index.clone());
        }
        indices::auto_create(catalog, &self.name).await?;
        // The caller's privilege on the name was checked when this target was resolved.
        let created = catalog.current().await?.resolve_one(&self.name, &Principal::Operator, Privilege::Write)?;
        Ok(created.ok_or_else(|| Error::index_not_found(&self.name))?.index.value)
    }

    /// Commits the index and the new fields of rows that were built for this target. Gives the index that takes the
    /// rows, or `None` if someone else's change came first and they must be built again.
    pub async fn settle(&self, catalog: &Catalog, growth: Option<&Growth>) -> Result<Option<Arc<IndexRecord>>> {
        let index = self.create(catalog).await?;
        let is_as_planned = || Ok::<_, Error>(Mapping::parse(&index.mapping)?.merge(&self.mapping.to_json()).is_ok());
        if !self.exists && (index.shards != self.index.shards || !is_as_planned()?) {
            return Ok(None);
        }
        let stands = match growth {
            Some(growth) => indices::commit_growth(catalog, &index, growth).await?.is_none(),
            None => true,
        };
        Ok(stands.then_some(index))
    }
}

pub fn shard_id(index: &IndexRecord, number: u32) -> ShardId {
    ShardId { index_uuid: index.uuid.clone(), number }
}
