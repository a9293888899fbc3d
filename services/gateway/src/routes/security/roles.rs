//! Roles, and `_has_privileges`.

use serde_json::{Value, json};
use sluicer_document::Options;
use sluicer_document::json::parse_definition;
use sluicer_error::{Error, Result};
use sluicer_proto::controller::v1 as pb;
use sluicer_rpc::from_status;

use super::{REFRESH, body, by_name, deleted, refuse_unless_empty, service, take_metadata};
use crate::rest::{Call, Reply, Router};

pub fn add(router: &mut Router) {
    router.add("PUT POST", "/_security/role/{name}", REFRESH, put);
    router.add("GET", "/_security/role /_security/role/{name}", &[], get);
    router.add("DELETE", "/_security/role/{name}", REFRESH, delete);
    let patterns = "/_security/user/_has_privileges /_security/user/{name}/_has_privileges";
    router.add("GET POST", patterns, &[], has_privileges);
}

pub fn parse(name: String, mut body: Options) -> Result<pb::Role> {
    let lacking = ["run_as", "applications", "global", "remote_indices", "remote_cluster", "restriction"];
    refuse_unless_empty(&mut body, &lacking)?;
    // What GET shows can be put back.
    body.take("transient_metadata");
    let (cluster, indices) = (body.strings("cluster")?.unwrap_or_default(), take_indices(&mut body)?);
    let (description, metadata) = (body.string("description")?, take_metadata(&mut body)?);
    body.finish().map(|()| pb::Role { name, cluster, indices, description, metadata })
}

/// Elasticsearch takes the list under either key.
fn take_indices(body: &mut Options) -> Result<Vec<pb::IndexPrivileges>> {
    let parse = |entry| {
        let mut entry = Options::new("x_content_parse_exception", "indices", entry)?;
        entry.refuse(&["query", "field_security"])?;
        // Users and roles are in no index, so no index is restricted.
        entry.bool("allow_restricted_indices")?;
        let [names, privileges] = ["names", "privileges"].map(|key| entry.require(key, Options::strings));
        let parsed = pb::IndexPrivileges { names: names?, privileges: privileges? };
        entry.finish().map(|()| parsed)
    };
    [body.array("indices")?, body.array("index")?].into_iter().flatten().flatten().map(parse).collect()
}

pub fn shown(role: &pb::Role) -> Result<(String, Value)> {
    let entry = |pb::IndexPrivileges { names, privileges }: &_| json!({"names": names, "privileges": privileges, "allow_restricted_indices": false});
    let mut shown = json!({
        "cluster": role.cluster,
        "indices": Value::from_iter(role.indices.iter().map(entry)),
        "applications": [],
        "run_as": [],
        "metadata": parse_definition(&role.metadata)?,
        "transient_metadata": {"enabled": true},
    });
    if let Some(description) = &role.description {
        shown["description"] = description.as_str().into();
    }
    Ok((role.name.clone(), shown))
}

async fn put(call: Call) -> Result<Reply> {
    let request = pb::PutRoleRequest { role: Some(parse(call.string("name"), body(&call, "role")?)?) };
    let created = service(&call).put_role(request).await.map_err(from_status)?.into_inner().created;
    Ok(Reply::json(&json!({"role": {"created": created}})))
}

async fn get(call: Call) -> Result<Reply> {
    let request = pb::ListRolesRequest { names: call.list("name"), ..Default::default() };
    by_name(&call, service(&call).list_roles(request).await.map_err(from_status)?.into_inner().roles.iter().map(shown))
}

async fn delete(call: Call) -> Result<Reply> {
    let reply = service(&call).delete_role(pb::DeleteRoleRequest { name: call.string("name") }).await;
    Ok(deleted(reply.map_err(from_status)?.into_inner().found))
}

async fn has_privileges(call: Call) -> Result<Reply> {
    let mut body = body(&call, "has_privileges")?;
    refuse_unless_empty(&mut body, &["application"])?;
    let (cluster, indices) = (body.strings("cluster")?.unwrap_or_default(), take_indices(&mut body)?);
    body.finish()?;
    let reply = service(&call).check_privileges(pb::CheckPrivilegesRequest { cluster, indices }).await;
    let reply = reply.map_err(from_status)?.into_inner();
    if call.param("name").is_some_and(|name| name != reply.username) {
        return Err(Error::illegal_argument("users may only check the privileges of their own account"));
    }
    Ok(Reply::json(&json!({
        "username": reply.username,
        "has_all_requested": reply.has_all,
        "cluster": reply.cluster,
        "index": Value::from_iter(reply.indices.into_iter().map(|(name, held)| (name, json!(held.privileges)))),
        "application": {},
    })))
}
