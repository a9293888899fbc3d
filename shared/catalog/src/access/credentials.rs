//! From a request's credentials to its principal.
//!
//! While security is off, credentials that name nobody are ignored, so that a client which is set up for a secured
//! server works on loopback too. Those that name a user or a key are held to the same rules as ever.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use sluicer_error::{Error, Kind, Result};
use sluicer_rpc::Principal;
use subtle::ConstantTimeEq;

use super::{ApiKeyRecord, SessionRecord, UserRecord};
use crate::{Catalog, Snapshot, new_uuid, now_millis};

/// 130 random bits.
pub fn new_secret() -> String {
    new_uuid()
}

/// What is stored in place of a [random secret](new_secret).
pub fn digest(secret: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(secret))
}

fn unauthenticated(reason: impl Into<String>) -> Error {
    Error::new(Kind::Unauthenticated, "security_exception", reason)
}

pub(super) fn missing_credentials() -> Error {
    unauthenticated("missing authentication credentials")
}

/// The Base64 of `name:secret`.
fn decode_pair(encoded: &str) -> Option<(String, String)> {
    let mut name = String::from_utf8(STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?).ok()?;
    let secret = name.split_off(name.find(':')? + 1);
    name.pop();
    Some((name, secret))
}

impl ApiKeyRecord {
    /// What follows `ApiKey` in the header.
    pub fn encode(id: &str, secret: &str) -> String {
        STANDARD.encode(format!("{id}:{secret}"))
    }
}

impl Catalog {
    /// Reads the `authorization` header.
    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Principal> {
        let snapshot = self.current().await?;
        let Some(header) = headers.get(AUTHORIZATION) else { return snapshot.stranger(missing_credentials) };
        let (scheme, value) = header.to_str().ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
        let is = |name: &str| scheme.eq_ignore_ascii_case(name);
        match decode_pair(value.trim()) {
            _ if is("Bearer") => snapshot.authenticate_session(value.trim()),
            Some((name, password)) if is("Basic") => self.authenticate_password(&name, &password).await,
            Some((id, secret)) if is("ApiKey") => snapshot.authenticate_key(&id, &secret),
            _ => snapshot.stranger(|| {
                unauthenticated("the authorization header must be Basic or ApiKey with the Base64 of [name:secret]")
            }),
        }
    }

    pub async fn authenticate_password(&self, name: &str, password: &str) -> Result<Principal> {
        let snapshot = self.current().await?;
        let user = snapshot.get::<UserRecord>(name)?;
        if user.is_none() && !snapshot.is_secured() {
            return Ok(Principal::Anonymous);
        }
        let hash = user.as_ref().filter(|user| !user.is_disabled).map(|user| &*user.password_hash);
        match self.passwords.verify(hash, name, password).await? {
            true => Ok(Principal::User { name: name.into(), api_key: None }),
            false => Err(unauthenticated(format!("unable to authenticate user [{name:.507}]"))),
        }
    }

    /// Checks a new password's length too.
    pub async fn hash_password(&self, password: String) -> Result<String> {
        self.passwords.hash(password).await
    }
}

impl Snapshot {
    fn stranger(&self, refusal: impl FnOnce() -> Error) -> Result<Principal> {
        self.rights(&Principal::Anonymous).map(|_| Principal::Anonymous).map_err(|_| refusal())
    }

    pub fn authenticate_session(&self, token: &str) -> Result<Principal> {
        match self.get::<SessionRecord>(&digest(token))?.filter(|session| now_millis() < session.expires_millis) {
            Some(session) => self.if_enabled(Principal::User { name: session.username.as_str().into(), api_key: None }),
            None => self.stranger(|| unauthenticated("the session has ended; log in again")),
        }
    }

    fn authenticate_key(&self, id: &str, secret: &str) -> Result<Principal> {
        let unknown = || unauthenticated("unable to authenticate with the API key");
        let Some(key) = self.get::<ApiKeyRecord>(id)? else { return self.stranger(unknown) };
        if !bool::from(digest(secret).as_bytes().ct_eq(key.secret_digest.as_bytes())) {
            return Err(unknown());
        }
        if !key.is_active(now_millis()) {
            return Err(unauthenticated(format!("the API key [{id}] has expired or has been invalidated")));
        }
        self.if_enabled(Principal::User { name: key.username.as_str().into(), api_key: Some(id.into()) })
    }

    fn if_enabled(&self, principal: Principal) -> Result<Principal> {
        self.rights(&principal).map(|_| principal).map_err(|error| unauthenticated(error.reason()))
    }
}
