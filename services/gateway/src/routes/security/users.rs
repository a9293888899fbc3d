//! Users and passwords.

use serde_json::{Value, json};
use sluicer_document::Options;
use sluicer_document::json::parse_definition;
use sluicer_error::Result;
use sluicer_proto::controller::v1 as pb;
use sluicer_rpc::from_status;

use super::{REALM, REFRESH, body, by_name, deleted, service, take_metadata};
use crate::rest::{Call, Reply, Router};

pub fn add(router: &mut Router) {
    router.add("GET", "/_security/_authenticate", &[], authenticate);
    router.add("PUT POST", "/_security/user/{name}", REFRESH, put);
    router.add("GET", "/_security/user /_security/user/{name}", &[], get);
    router.add("DELETE", "/_security/user/{name}", REFRESH, delete);
    router.add("PUT POST", "/_security/user/_password /_security/user/{name}/_password", REFRESH, change_password);
    router.add("PUT POST", "/_security/user/{name}/_enable", REFRESH, |call| set_enabled(call, true));
    router.add("PUT POST", "/_security/user/{name}/_disable", REFRESH, |call| set_enabled(call, false));
}

fn shown(user: &pb::User) -> Result<Value> {
    Ok(json!({
        "username": user.username,
        "roles": user.roles,
        "full_name": user.full_name,
        "email": user.email,
        "metadata": parse_definition(&user.metadata)?,
        "enabled": !user.disabled,
    }))
}

async fn authenticate(call: Call) -> Result<Reply> {
    let caller = service(&call).authenticate(pb::AuthenticateRequest {}).await.map_err(from_status)?.into_inner();
    let user = caller.user.unwrap_or_default();
    let mut reply = shown(&user)?;
    let (name, kind, how) = match (&caller.api_key, &*user.username) {
        (Some(_), _) => ("_es_api_key", "_es_api_key", "api_key"),
        (None, "_anonymous") => ("__anonymous", "__anonymous", "anonymous"),
        (None, sluicer_catalog::ADMINISTRATOR) => ("reserved", "reserved", "realm"),
        (None, _) => (REALM, "native", "realm"),
    };
    for key in ["authentication_realm", "lookup_realm"] {
        reply[key] = json!({"name": name, "type": kind});
    }
    reply["authentication_type"] = how.into();
    if let Some(key) = caller.api_key {
        (reply["roles"], reply["api_key"]) = (json!([]), json!({"id": key.id, "name": key.name}));
    }
    Ok(Reply::json(&reply))
}

async fn put(call: Call) -> Result<Reply> {
    let (mut body, username) = (body(&call, "user")?, call.string("name"));
    body.refuse(&["password_hash"])?;
    if body.string("username")?.is_some_and(|own| own != username) {
        return Err(body.error("[username] differs from the name in the path"));
    }
    let user = pb::User {
        username,
        roles: body.require("roles", Options::strings)?,
        full_name: body.string("full_name")?,
        email: body.string("email")?,
        metadata: take_metadata(&mut body)?,
        disabled: body.bool("enabled")? == Some(false),
    };
    let request = pb::PutUserRequest { user: Some(user), password: body.string("password")? };
    body.finish()?;
    let created = service(&call).put_user(request).await.map_err(from_status)?.into_inner().created;
    Ok(Reply::json(&json!({"created": created})))
}

async fn get(call: Call) -> Result<Reply> {
    let request = pb::ListUsersRequest { usernames: call.list("name"), ..Default::default() };
    let users = service(&call).list_users(request).await.map_err(from_status)?.into_inner().users;
    by_name(&call, users.iter().map(|user| Ok((user.username.clone(), shown(user)?))))
}

async fn delete(call: Call) -> Result<Reply> {
    let reply = service(&call).delete_user(pb::DeleteUserRequest { username: call.string("name") }).await;
    Ok(deleted(reply.map_err(from_status)?.into_inner().found))
}

async fn change_password(call: Call) -> Result<Reply> {
    let mut body = body(&call, "password")?;
    body.refuse(&["password_hash"])?;
    let password = body.require("password", Options::string)?;
    body.finish()?;
    let request = pb::ChangePasswordRequest { username: call.string("name"), password };
    service(&call).change_password(request).await.map_err(from_status)?;
    Ok(Reply::json(&json!({})))
}

async fn set_enabled(call: Call, enabled: bool) -> Result<Reply> {
    let request = pb::SetUserEnabledRequest { username: call.string("name"), enabled };
    service(&call).set_user_enabled(request).await.map_err(from_status)?;
    Ok(Reply::json(&json!({})))
}
