//! Users, API keys and sessions, as the catalog holds them. Secrets are only there as hashes, and these types have no
//! `Debug`, so that not even those reach a log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::RoleRecord;
use crate::Entry;

/// Stored under the username.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UserRecord {
    /// Argon2id, as a PHC string.
    pub password_hash: String,
    pub roles: Vec<String>,
    pub full_name: Option<String>,
    pub email: Option<String>,
    pub metadata: Map<String, Value>,
    pub is_disabled: bool,
}

impl Entry for UserRecord {
    const KIND: &'static str = "user";
}

/// Stored under the key's id.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ApiKeyRecord {
    pub name: String,
    pub username: String,
    /// The secret is long and random, so a fast hash protects it.
    pub secret_digest: String,
    /// If there are any, they limit the user's privileges.
    pub roles: BTreeMap<String, RoleRecord>,
    pub metadata: Map<String, Value>,
    pub created_millis: i64,
    pub expires_millis: Option<i64>,
    pub invalidated_millis: Option<i64>,
}

impl Entry for ApiKeyRecord {
    const KIND: &'static str = "api_key";
}

impl ApiKeyRecord {
    pub fn is_active(&self, now: i64) -> bool {
        self.invalidated_millis.is_none() && self.expires_millis.is_none_or(|end| now < end)
    }
}

/// Stored under the [digest](super::digest) of its token.
#[derive(Serialize, Deserialize)]
pub struct SessionRecord {
    pub username: String,
    pub expires_millis: i64,
}

impl Entry for SessionRecord {
    const KIND: &'static str = "session";
}
