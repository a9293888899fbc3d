//! The catalog at one version.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;
use sluicer_error::{Error, Result};
use sluicer_proto::internal::controller::v1::{Changes, Record};

use crate::access::RightsByPrincipal;
use crate::resolve::Groups;

/// A kind of record. Its JSON is a stored format: add fields with defaults, and never rename one.
pub trait Entry: Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: &'static str;
}

pub fn key<T: Entry>(name: &str) -> String {
    format!("{}/{name}", T::KIND)
}

/// A record's value, and the catalog version that last wrote it.
#[derive(Debug)]
pub struct Versioned<T> {
    pub version: u64,
    pub value: Arc<T>,
}

impl<T> Clone for Versioned<T> {
    fn clone(&self) -> Self {
        Self { version: self.version, value: self.value.clone() }
    }
}

impl<T> Deref for Versioned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

struct Cached {
    record: Record,
    parsed: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl Cached {
    fn parse<T: Entry>(&self) -> Result<Versioned<T>> {
        let version = self.record.version;
        if let Some(value) = self.parsed.get().and_then(|any| any.clone().downcast().ok()) {
            return Ok(Versioned { version, value });
        }
        let value: Arc<T> = serde_json::from_slice(&self.record.value)
            .map_err(|error| Error::corrupt(format!("cannot read catalog record [{}]: {error}", self.record.key)))?;
        self.parsed.get_or_init(|| value.clone());
        Ok(Versioned { version, value })
    }
}

/// Immutable. Each record is parsed once, however many snapshots share it.
#[derive(Default)]
pub struct Snapshot {
    version: u64,
    records: BTreeMap<Arc<str>, Arc<Cached>>,
    pub(crate) groups: OnceLock<Result<Groups>>,
    pub(crate) rights: RightsByPrincipal,
}

impl Snapshot {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn get<T: Entry>(&self, name: &str) -> Result<Option<Versioned<T>>> {
        self.records.get(key::<T>(name).as_str()).map(|cached| cached.parse()).transpose()
    }

    /// Every record of a kind with its name, in the order of names.
    pub fn list<T: Entry>(&self) -> Result<Vec<(&str, Versioned<T>)>> {
        let prefix: Arc<str> = key::<T>("").into();
        let named =
            self.records.range(prefix.clone()..).map_while(|(key, cached)| Some((key.strip_prefix(&*prefix)?, cached)));
        named.map(|(name, cached)| Ok((name, cached.parse()?))).collect()
    }

    /// The keys of the records that refer to `key`.
    pub fn referrers<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let records = self.records.values().map(|cached| &cached.record);
        records.filter(move |record| record.references.iter().any(|target| target == key)).map(|record| &*record.key)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.values().map(|cached| &cached.record)
    }

    /// The snapshot that follows this one. Deletes apply before puts.
    #[must_use]
    pub fn apply(&self, changes: Changes) -> Self {
        let mut records = self.records.clone();
        for key in &changes.deletes {
            records.remove(key.as_str());
        }
        for record in changes.puts {
            records.insert(record.key.as_str().into(), Arc::new(Cached { record, parsed: OnceLock::new() }));
        }
        Self { version: changes.version, records, ..Self::default() }
    }
}
