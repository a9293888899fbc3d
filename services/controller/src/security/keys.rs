//! API keys. One that is made while security is off will be the administrator's.

use sluicer_catalog::access::{ApiKeyRecord, digest, forbidden, new_secret};
use sluicer_catalog::{ADMINISTRATOR, ClusterPrivilege, Snapshot, Transaction, Versioned, new_uuid, now_millis};
use sluicer_document::wildcard_match;
use sluicer_error::{Error, Result};
use sluicer_proto::controller::v1 as pb;
use sluicer_proto::page;
use sluicer_rpc::{CallContext, Principal};

use super::{caller_with_password, metadata_text, parse_metadata, roles};

const LONGEST_NAME: usize = 256;
const MAX_FOR_A_USER: usize = 10_000;
const INVALIDATED_KEPT_MILLIS: i64 = 7 * 24 * 3_600_000;

pub fn describe(id: &str, key: &ApiKeyRecord) -> pb::ApiKey {
    pb::ApiKey {
        id: id.into(),
        name: key.name.clone(),
        username: key.username.clone(),
        created_millis: key.created_millis,
        expires_millis: key.expires_millis,
        invalidated_millis: key.invalidated_millis,
        roles: key.roles.iter().map(|(name, role)| roles::describe(name, role)).collect(),
        metadata: metadata_text(&key.metadata),
    }
}

pub fn create(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    request: &pb::CreateApiKeyRequest,
) -> Result<pb::CreateApiKeyResponse> {
    let username = caller_with_password("create another")?.as_deref().unwrap_or(ADMINISTRATOR).to_owned();
    if request.name.trim().is_empty() || request.name.chars().count() > LONGEST_NAME {
        return Err(Error::validation(format_args!("an API key needs a [name] of at most {LONGEST_NAME} characters")));
    }
    let (id, secret, now) = (new_uuid(), new_secret(), now_millis());
    make_room(snapshot, transaction, &username, now)?;
    let key = ApiKeyRecord {
        name: request.name.clone(),
        username,
        secret_digest: digest(&secret),
        roles: request.roles.iter().cloned().map(roles::parse).collect::<Result<_>>()?,
        metadata: parse_metadata(&request.metadata)?,
        created_millis: now,
        expires_millis: request.lifetime_millis.map(|lifetime| now.saturating_add_unsigned(lifetime)),
        invalidated_millis: None,
    };
    transaction.put(&id, &key)?;
    let encoded = ApiKeyRecord::encode(&id, &secret);
    Ok(pb::CreateApiKeyResponse { api_key: Some(describe(&id, &key)), secret, encoded })
}

/// An expired key stays, since the transforms and schedules that it made still run with its privileges.
fn make_room(snapshot: &Snapshot, transaction: &mut Transaction, username: &str, now: i64) -> Result<()> {
    let mut own = 0;
    for (id, key) in snapshot.list::<ApiKeyRecord>()? {
        match key.invalidated_millis {
            Some(then) if now - then > INVALIDATED_KEPT_MILLIS => transaction.delete::<ApiKeyRecord>(id),
            _ => own += usize::from(key.username == username),
        }
    }
    if own >= MAX_FOR_A_USER {
        return Err(Error::validation(format_args!(
            "a user may have at most {MAX_FOR_A_USER} API keys; one counts until a week after it is invalidated"
        )));
    }
    Ok(())
}

/// A user's own keys are those that the user made. A key's own is itself.
fn select<'s>(
    snapshot: &'s Snapshot,
    filter: &pb::ApiKeyFilter,
    reaches_all: bool,
) -> Result<Vec<(&'s str, Versioned<ApiKeyRecord>)>> {
    let (username, own_id) = match CallContext::current().principal {
        Principal::User { name, api_key } => (name, api_key),
        _ => (ADMINISTRATOR.into(), None),
    };
    if !reaches_all && !["", &*username].contains(&&*filter.username) {
        return Err(forbidden("the API keys of other users need the cluster privilege [manage_api_key]"));
    }
    let mut keys = snapshot.list::<ApiKeyRecord>()?;
    keys.retain(|(id, key)| {
        let is_own = key.username == *username && own_id.as_deref().is_none_or(|own| own == *id);
        (is_own || (reaches_all && !filter.own))
            && (filter.ids.is_empty() || filter.ids.iter().any(|wanted| wanted == id))
            && (filter.name.is_empty() || wildcard_match(&filter.name, &key.name))
            && (filter.username.is_empty() || filter.username == key.username)
    });
    Ok(keys)
}

pub fn list(snapshot: &Snapshot, request: pb::ListApiKeysRequest) -> Result<pb::ListApiKeysResponse> {
    let (rights, now) = (snapshot.caller_rights()?, now_millis());
    let reaches_all = rights.has(ClusterPrivilege::ManageApiKey) || rights.has(ClusterPrivilege::ReadSecurity);
    let mut keys = select(snapshot, &request.filter.unwrap_or_default(), reaches_all)?;
    keys.retain(|(_, key)| !request.active_only || key.is_active(now));
    let keys = keys.iter().map(|(id, key)| describe(id, key)).collect();
    let place = |key: &pb::ApiKey| format!("{:020}{}", key.created_millis, key.id);
    let (api_keys, next_page_token) = page(keys, request.page_size, &request.page_token, place);
    Ok(pb::ListApiKeysResponse { api_keys, next_page_token })
}

pub fn invalidate(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    request: &pb::InvalidateApiKeysRequest,
) -> Result<pb::InvalidateApiKeysResponse> {
    let filter = request.filter.as_ref().filter(|filter| **filter != pb::ApiKeyFilter::default());
    let filter = filter.ok_or_else(|| Error::validation("choose the API keys by id, name, username or owner"))?;
    let mut response = pb::InvalidateApiKeysResponse::default();
    for (id, key) in select(snapshot, filter, snapshot.caller_rights()?.has(ClusterPrivilege::ManageApiKey))? {
        if key.invalidated_millis.is_some() {
            response.previously_invalidated.push(id.into());
        } else {
            transaction
                .put(id, &ApiKeyRecord { invalidated_millis: Some(now_millis()), ..ApiKeyRecord::clone(&key) })?;
            response.invalidated.push(id.into());
        }
    }
    Ok(response)
}
