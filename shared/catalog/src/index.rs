//! The records that describe indices.

use std::collections::BTreeMap;
use std::time::SystemTime;

use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Entry;

pub(crate) const FAILURE_STORE_PREFIX: &str = ".fs-";

/// Stored under the index's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexRecord {
    pub name: String,
    /// Names the index's files. An index that is deleted and created again gets a new one.
    pub uuid: String,
    pub shards: u32,
    pub created_millis: i64,
    /// Flat keys with the `index.` prefix. Values are strings or lists of strings, as in Elasticsearch.
    pub settings: BTreeMap<String, Value>,
    pub mapping: Value,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub aliases: BTreeMap<String, Alias>,
    /// The data stream that this index backs. The one whose name sorts last takes the writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_stream: Option<String>,
    #[serde(default)]
    pub closed: bool,
    /// When a rollover moved the writes on to another index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_over_millis: Option<i64>,
    /// Its lifecycle will delete it as soon as no [`Follower`](crate::Follower) holds it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expired: bool,
    /// The index whose place it will take, and whose privileges apply to it until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stands_for: Option<String>,
}

impl Entry for IndexRecord {
    const KIND: &'static str = "index";
}

/// Serialises as Elasticsearch shows an alias.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Alias {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index_routing: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search_routing: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_write_index: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_hidden: Option<bool>,
}

impl IndexRecord {
    /// A new, empty index with one shard.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            uuid: new_uuid(),
            shards: 1,
            created_millis: now_millis(),
            settings: BTreeMap::new(),
            mapping: Value::Object(serde_json::Map::new()),
            aliases: BTreeMap::new(),
            data_stream: None,
            closed: false,
            rolled_over_millis: None,
            expired: false,
            stands_for: None,
        }
    }

    /// The hidden index that holds the documents rejected from the index or data stream `name`.
    pub fn failure_store_name(name: &str) -> String {
        format!("{FAILURE_STORE_PREFIX}{name}")
    }

    /// The shard of a document, by its routing value or else its id. Stored documents depend on it: it must never change.
    pub fn shard_for(&self, routing: &str) -> u32 {
        if self.shards <= 1 { 0 } else { murmur3::murmur3_32_of_slice(routing.as_bytes(), 0) % self.shards }
    }

    pub fn is_failure_store(&self) -> bool {
        self.name.starts_with(FAILURE_STORE_PREFIX)
    }

    /// A setting by its full name, such as `index.default_pipeline`.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name)?.as_str()
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.setting(name) == Some("true")
    }

    pub fn is_hidden(&self) -> bool {
        self.is_set("index.hidden") || self.data_stream.is_some()
    }
}

/// Stored under the uuid of a deleted index until its files are gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dropped {
    pub shards: u32,
}

impl Entry for Dropped {
    const KIND: &'static str = "dropped";
}

/// Stored under the uuid of an index that is being filled and has no name yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    pub shards: u32,
    /// The key of the record that it is being filled for. That record's owner drops what a crash leaves behind.
    pub owner: String,
}

impl Entry for Staged {
    const KIND: &'static str = "staged";
}

/// 22 letters and digits, safe in a file name.
pub fn new_uuid() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 22)
}

/// The time that records are stamped with.
pub fn now_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
