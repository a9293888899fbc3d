//! Elasticsearch's `_security` calls.

mod keys;
mod roles;
mod users;

use serde_json::Value;
use sluicer_document::Options;
use sluicer_error::{Error, Result};
use sluicer_proto::controller::v1::security_service_client::SecurityServiceClient;
use sluicer_rpc::{Peers, client};

use crate::rest::{Call, Reply, Router};

/// A change is in force when its call returns, whatever this says.
const REFRESH: &[&str] = &["refresh"];
/// The one realm.
const REALM: &str = "default_native";

pub fn add(router: &mut Router) {
    users::add(router);
    roles::add(router);
    keys::add(router);
}

fn service(call: &Call) -> SecurityServiceClient<Peers> {
    client!(call.node, SecurityServiceClient)
}

fn body(call: &Call, name: &str) -> Result<Options> {
    Options::new("x_content_parse_exception", name, call.json()?)
}

/// An empty list asks for nothing, and Elasticsearch's own replies have them.
fn refuse_unless_empty(options: &mut Options, keys: &[&str]) -> Result<()> {
    let is_empty = |value: &Value| value.as_array().is_some_and(Vec::is_empty);
    match keys.iter().find(|key| options.take(key).is_some_and(|value| !is_empty(&value))) {
        Some(key) => Err(Error::unsupported(format_args!("[{key}] in privileges"))),
        None => Ok(()),
    }
}

fn take_metadata(options: &mut Options) -> Result<String> {
    Ok(Value::Object(options.map("metadata")?.unwrap_or_default()).to_string())
}

/// An object with a member for each entry. Asking for names of which none exists gives 404.
fn by_name(call: &Call, entries: impl Iterator<Item = Result<(String, Value)>>) -> Result<Reply> {
    let entries = entries.collect::<Result<serde_json::Map<_, _>>>()?;
    let status = if entries.is_empty() && call.param("name").is_some() { 404 } else { 200 };
    Ok(Reply::json(&entries.into()).status(status))
}

fn deleted(found: bool) -> Reply {
    Reply::json(&serde_json::json!({"found": found})).status(if found { 200 } else { 404 })
}
