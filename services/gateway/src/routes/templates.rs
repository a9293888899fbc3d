//! Templates of all three kinds, and lifecycle policies.

use serde_json::{Value, json};
use sluicer_document::Options;
use sluicer_document::json::parse_definition;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::template_service_client::TemplateServiceClient;
use sluicer_proto::ingest::v1::{self as pb, TemplateKind};
use sluicer_rpc::{Peers, client, from_status};

use super::cat::iso_time;
use super::indices::{object_of, show_settings};
use crate::rest::{Call, Reply, Router};

pub fn add(router: &mut Router) {
    let (writing, reading) = (["create cause"], ["local flat_settings include_defaults"]);
    router.add("PUT POST", "/_index_template/{name}", &writing, |call| put(call, TemplateKind::Index));
    router.add("PUT POST", "/_component_template/{name}", &writing, |call| put(call, TemplateKind::Component));
    router.add("PUT POST", "/_template/{name}", &["create cause order include_type_name"], |call| {
        put(call, TemplateKind::Legacy)
    });
    router.add("GET HEAD", "/_index_template /_index_template/{name}", &reading, |call| {
        get(call, TemplateKind::Index, "index_template")
    });
    let patterns = "/_component_template /_component_template/{name}";
    router.add("GET HEAD", patterns, &reading, |call| get(call, TemplateKind::Component, "component_template"));
    router.add("GET HEAD", "/_template /_template/{name}", &reading, get_legacy);
    router.add("DELETE", "/_index_template/{name}", &[], |call| delete(call, TemplateKind::Index));
    router.add("DELETE", "/_component_template/{name}", &[], |call| delete(call, TemplateKind::Component));
    router.add("DELETE", "/_template/{name}", &[], |call| delete(call, TemplateKind::Legacy));
    let patterns =
        "/_index_template/_simulate /_index_template/_simulate/{name} /_index_template/_simulate_index/{index}";
    router.add("POST", patterns, &["create cause include_defaults"], simulate);
    router.add("PUT", "/_ilm/policy/{name}", &[], put_policy);
    router.add("GET HEAD", "/_ilm/policy /_ilm/policy/{name}", &[], get_policies);
    router.add("DELETE", "/_ilm/policy/{name}", &[], delete_policy);
}

fn service(call: &Call) -> TemplateServiceClient<Peers> {
    client!(call.node, TemplateServiceClient)
}

async fn put(call: Call, kind: TemplateKind) -> Result<Reply> {
    let mut definition = call.required_text()?;
    if let (Some(order), Value::Object(mut members)) = (call.number::<i64>("order")?, call.json()?) {
        members.entry("order").or_insert(order.into());
        definition = json!(members).to_string();
    }
    let template = Some(pb::Template { name: call.string("name"), definition });
    let request = pb::PutTemplateRequest { kind: kind.into(), template, create: call.flag("create")? };
    service(&call).put_template(request).await.map_err(from_status)?;
    Ok(Reply::acknowledged())
}

/// The templates that `{name}` selects, each with its definition.
pub async fn list_templates(call: &Call, kind: TemplateKind) -> Result<Vec<(String, Value)>> {
    let request = pb::ListTemplatesRequest { kind: kind.into(), names: call.list("name"), ..Default::default() };
    let templates = service(call).list_templates(request).await.map_err(from_status)?.into_inner().templates;
    templates.into_iter().map(|template| Ok((template.name, parse_definition(template.definition)?))).collect()
}

async fn get(call: Call, kind: TemplateKind, noun: &str) -> Result<Reply> {
    let (name, mut shown) = (call.string("name"), Vec::new());
    for (name, mut definition) in list_templates(&call, kind).await? {
        if let Some(settings) = definition.pointer_mut("/template/settings") {
            *settings = show_settings(&call, settings.take())?;
        }
        shown.push(json!({"name": name, noun: definition}));
    }
    if shown.is_empty() && !name.is_empty() && !name.contains('*') {
        return Err(Error::not_found(format!("{} matching [{name}] not found", noun.replace('_', " "))));
    }
    let status = if shown.is_empty() && !name.is_empty() { 404 } else { 200 };
    Ok(Reply::json(&json!({format!("{noun}s"): shown})).status(status))
}

async fn get_legacy(call: Call) -> Result<Reply> {
    let templates = list_templates(&call, TemplateKind::Legacy).await?;
    let status = if templates.is_empty() && call.param("name").is_some() { 404 } else { 200 };
    let reply = object_of(templates, |(name, mut definition)| {
        definition["settings"] = show_settings(&call, definition["settings"].take())?;
        for part in ["mappings", "aliases"] {
            if definition[part].is_null() {
                definition[part] = json!({});
            }
        }
        Ok((name, definition))
    });
    Ok(Reply::json(&reply?).status(status))
}

async fn delete(call: Call, kind: TemplateKind) -> Result<Reply> {
    let request = pb::DeleteTemplatesRequest { kind: kind.into(), names: call.list("name") };
    service(&call).delete_templates(request).await.map_err(from_status)?;
    Ok(Reply::acknowledged())
}

async fn simulate(call: Call) -> Result<Reply> {
    let template = Some(pb::Template { name: call.string("name"), definition: call.text()? });
    let request = pb::SimulateTemplateRequest { index: call.string("index"), template };
    let found = service(&call).simulate_template(request).await.map_err(from_status)?.into_inner();
    if found.definition.is_empty() {
        return Ok(Reply::json(&json!({})));
    }
    let mut template = parse_definition(found.definition)?;
    template["settings"] = show_settings(&call, template["settings"].take())?;
    let overlapping =
        found.overlapping.iter().map(|other| json!({"name": other.name, "index_patterns": other.index_patterns}));
    Ok(Reply::json(&json!({"template": template, "overlapping": overlapping.collect::<Value>()})))
}

async fn put_policy(call: Call) -> Result<Reply> {
    let mut body = Options::new("x_content_parse_exception", "put_lifecycle_request", call.json()?)?;
    let definition = json!(body.require("policy", Options::map)?).to_string();
    body.finish()?;
    let request = pb::PutLifecyclePolicyRequest { name: call.string("name"), definition };
    service(&call).put_lifecycle_policy(request).await.map_err(from_status)?;
    Ok(Reply::acknowledged())
}

async fn get_policies(call: Call) -> Result<Reply> {
    let request = pb::ListLifecyclePoliciesRequest { names: call.list("name") };
    let policies = service(&call).list_lifecycle_policies(request).await.map_err(from_status)?.into_inner().policies;
    let reply = object_of(policies, |policy| {
        let json = json!({
            "version": policy.version,
            "modified_date": iso_time(policy.modified_millis),
            "policy": parse_definition(policy.definition)?,
            "in_use_by": {"indices": policy.indices},
        });
        Ok((policy.name, json))
    });
    Ok(Reply::json(&reply?))
}

async fn delete_policy(call: Call) -> Result<Reply> {
    let request = pb::DeleteLifecyclePolicyRequest { name: call.string("name") };
    service(&call).delete_lifecycle_policy(request).await.map_err(from_status)?;
    Ok(Reply::acknowledged())
}
