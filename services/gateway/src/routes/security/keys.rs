//! API keys.

use serde_json::{Value, json};
use sluicer_datetime::parse_duration;
use sluicer_document::Options;
use sluicer_document::json::parse_definition;
use sluicer_error::Result;
use sluicer_proto::controller::v1 as pb;
use sluicer_rpc::from_status;

use super::{REALM, REFRESH, body, roles, service, take_metadata};
use crate::rest::{Call, Reply, Router};

pub fn add(router: &mut Router) {
    router.add("PUT POST", "/_security/api_key", REFRESH, create);
    router.add("GET", "/_security/api_key", &["id name username owner active_only"], get);
    router.add("DELETE", "/_security/api_key", &[], invalidate);
}

async fn create(call: Call) -> Result<Reply> {
    let mut body = body(&call, "api_key")?;
    let role = |(name, role)| roles::parse(name, Options::new("x_content_parse_exception", "role", role)?);
    let lifetime = body.string("expiration")?.as_deref().map(parse_duration).transpose()?;
    let request = pb::CreateApiKeyRequest {
        name: body.string("name")?.unwrap_or_default(),
        lifetime_millis: lifetime.map(|lifetime| lifetime.as_millis().try_into().unwrap_or(u64::MAX)),
        roles: body.map("role_descriptors")?.into_iter().flatten().map(role).collect::<Result<_>>()?,
        metadata: take_metadata(&mut body)?,
    };
    body.finish()?;
    let created = service(&call).create_api_key(request).await.map_err(from_status)?.into_inner();
    let mut reply = summary(&created.api_key.unwrap_or_default());
    (reply["api_key"], reply["encoded"]) = (created.secret.into(), created.encoded.into());
    Ok(Reply::json(&reply))
}

fn summary(key: &pb::ApiKey) -> Value {
    let mut summary = json!({"id": key.id, "name": key.name});
    if let Some(expiration) = key.expires_millis {
        summary["expiration"] = expiration.into();
    }
    summary
}

fn shown(key: &pb::ApiKey) -> Result<Value> {
    let mut shown = summary(key);
    shown["type"] = "rest".into();
    shown["creation"] = key.created_millis.into();
    shown["invalidated"] = key.invalidated_millis.is_some().into();
    if let Some(invalidation) = key.invalidated_millis {
        shown["invalidation"] = invalidation.into();
    }
    shown["username"] = key.username.as_str().into();
    shown["realm"] = REALM.into();
    shown["metadata"] = parse_definition(&key.metadata)?;
    shown["role_descriptors"] = key.roles.iter().map(roles::shown).collect::<Result<_>>()?;
    Ok(shown)
}

async fn get(call: Call) -> Result<Reply> {
    let (ids, name, username) = (call.list("id"), call.string("name"), call.string("username"));
    let filter = Some(pb::ApiKeyFilter { ids, name, username, own: call.flag("owner")? });
    let request = pb::ListApiKeysRequest { filter, active_only: call.flag("active_only")?, ..Default::default() };
    let keys = service(&call).list_api_keys(request).await.map_err(from_status)?.into_inner().api_keys;
    Ok(Reply::json(&json!({"api_keys": keys.iter().map(shown).collect::<Result<Value>>()?})))
}

async fn invalidate(call: Call) -> Result<Reply> {
    let mut body = body(&call, "invalidate_api_key")?;
    body.refuse(&["realm_name"])?;
    let ids = body.strings("ids")?;
    // An empty list must not widen the choice to all that the other fields match.
    if ids.as_ref().is_some_and(Vec::is_empty) {
        return Err(body.error("[ids] must not be empty"));
    }
    let filter = pb::ApiKeyFilter {
        ids: ids.into_iter().flatten().chain(body.string("id")?).collect(),
        name: body.string("name")?.unwrap_or_default(),
        username: body.string("username")?.unwrap_or_default(),
        own: body.bool("owner")?.unwrap_or(false),
    };
    body.finish()?;
    let reply = service(&call).invalidate_api_keys(pb::InvalidateApiKeysRequest { filter: Some(filter) }).await;
    let reply = reply.map_err(from_status)?.into_inner();
    Ok(Reply::json(&json!({
        "invalidated_api_keys": reply.invalidated,
        "previously_invalidated_api_keys": reply.previously_invalidated,
        "error_count": 0,
    })))
}
