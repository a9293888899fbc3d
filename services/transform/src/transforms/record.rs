//! What the catalog holds of transforms.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message;
use serde::{Deserialize, Serialize};
use sluicer_catalog::{Entry, Snapshot, Versioned, new_uuid, now_millis};
use sluicer_error::{Error, Result};
use sluicer_proto::internal::query::v1::FeedPosition;
use sluicer_proto::transform::v1::{Checkpoint, HealthIssue, TransformStats};
use sluicer_rpc::Creator;

use super::definition::Definition;

/// Stored under the transform's id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub definition: Definition,
    pub created_millis: i64,
    /// Who created it, or last updated it.
    #[serde(default)]
    pub creator: Creator,
    pub wish: Wish,
    pub build: Build,
    /// As of the last time that it stopped. A running transform knows better.
    pub progress: Progress,
}

impl Entry for Record {
    const KIND: &'static str = "transform";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wish {
    Stopped,
    Started,
    Failed(String),
}

/// One computation of the result, from nothing. A reset or a rebuild begins another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    /// Names its journal, its cursors and its staging index. Whatever has another uuid is garbage.
    pub uuid: String,
    pub since_millis: i64,
    /// The destination may hold rows of this transform.
    pub has_started: bool,
    /// It writes to a staging index, which replaces the destination once it is whole.
    pub is_staged: bool,
    /// A batch transform has run to its end.
    pub is_finished: bool,
}

impl Build {
    pub fn new() -> Self {
        Self { uuid: new_uuid(), since_millis: now_millis(), has_started: false, is_staged: false, is_finished: false }
    }

    /// A build whose result replaces that of the one before.
    pub fn staged() -> Self {
        Self { has_started: true, is_staged: true, ..Self::new() }
    }
}

impl Record {
    pub fn get(catalog: &Snapshot, id: &str) -> Result<Versioned<Self>> {
        catalog.get(id)?.ok_or_else(|| Error::not_found(format!("Transform with id [{id}] could not be found")))
    }
}

/// What a transform has done. Its journal holds this too.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Progress {
    #[prost(message, required, tag = "1")]
    pub stats: TransformStats,
    /// The newest checkpoint that is wholly in the destination.
    #[prost(message, required, tag = "2")]
    pub last: Checkpoint,
    #[prost(message, required, tag = "3")]
    pub position: FeedPosition,
    #[prost(message, optional, tag = "4")]
    pub rejections: Option<HealthIssue>,
    /// See [`super::destination::Target::identity`].
    #[prost(string, tag = "5")]
    pub written_to: String,
}

impl From<Progress> for String {
    fn from(progress: Progress) -> Self {
        STANDARD.encode(progress.encode_to_vec())
    }
}

impl TryFrom<String> for Progress {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::decode(&*STANDARD.decode(text).map_err(Error::internal)?).map_err(Error::internal)
    }
}

/// While this record exists, no transform runs or changes.
#[derive(Serialize, Deserialize)]
pub struct UpgradeMode {}

impl Entry for UpgradeMode {
    const KIND: &'static str = "transform_mode";
}

impl UpgradeMode {
    pub const NAME: &str = "upgrade";

    pub fn is_on(catalog: &Snapshot) -> Result<bool> {
        Ok(catalog.get::<Self>(Self::NAME)?.is_some())
    }
}
