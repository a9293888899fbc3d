//! `TemplateService`.

use std::sync::Arc;

use serde_json::json;
use sluicer_catalog::{IndexRecord, Privilege, Snapshot, Transaction, now_millis};
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::Mapping;
use sluicer_proto::ingest::v1::template_service_server::TemplateService;
use sluicer_proto::ingest::v1::{self as pb, TemplateKind};
use tonic::Request;

use super::lifecycle::{POLICY_SETTING, PolicyRecord, Schedule};
use super::service::Reply;
use super::templates::{ComponentTemplate, IndexTemplate, LegacyTemplate, Template, Templates};
use super::{Indices, definition, first_missing, matches_any, to_text};

/// Calls a function that is generic over the kind of template.
macro_rules! for_kind {
    ($kind:expr, $function:ident($($argument:expr),*)) => {
        match $kind {
            TemplateKind::Index => $function::<IndexTemplate>($($argument),*),
            TemplateKind::Component => $function::<ComponentTemplate>($($argument),*),
            TemplateKind::Legacy => $function::<LegacyTemplate>($($argument),*),
            TemplateKind::Unspecified => Err(Error::validation("the kind of template is missing")),
        }
    };
}

fn check_name(noun: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > 255 || name.starts_with('_') || name.contains([' ', ',', '#', '*']) {
        let rule = "must have 1 to 255 bytes, must not start with '_', and must not contain a space, ',', '#' or '*'";
        return Err(Error::illegal_argument(format!("the name of {noun} [{name}] {rule}")));
    }
    Ok(())
}

/// Puts a template among the others, and checks the result.
fn with_template<T: Template>(snapshot: &Snapshot, given: &pb::Template) -> Result<(Templates, Arc<T>)> {
    let (mut templates, template) = (Templates::load(snapshot)?, Arc::new(T::parse(definition(&given.definition)?)?));
    T::among(&mut templates).insert(given.name.clone(), template.clone());
    template.check(&given.name, &templates)?;
    templates.check_uses(snapshot)?;
    Ok((templates, template))
}

pub fn put<T: Template>(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    given: &pb::Template,
    create: bool,
) -> Result<()> {
    check_name(T::NOUN, &given.name)?;
    if create && snapshot.get::<T>(&given.name)?.is_some() {
        return Err(Error::illegal_argument(format!("{} [{}] already exists", T::NOUN, given.name)));
    }
    let ((templates, template), rights) = (with_template::<T>(snapshot, given)?, snapshot.caller_rights()?);
    template.aliased_patterns(&templates)?.iter().try_for_each(|pattern| rights.check_aliases_of_template(pattern))?;
    transaction.put(&given.name, &*template)
}

fn list<T: Template>(snapshot: &Snapshot, names: &[String]) -> Result<Vec<pb::Template>> {
    let found = snapshot.list::<T>()?.into_iter().filter(|(name, _)| matches_any(names, name));
    found.map(|(name, template)| Ok(pb::Template { name: name.into(), definition: to_text(&*template)? })).collect()
}

pub fn delete<T: Template>(snapshot: &Snapshot, transaction: &mut Transaction, names: &[String]) -> Result<()> {
    let (mut templates, mut found) = (Templates::load(snapshot)?, snapshot.list::<T>()?);
    found.retain(|(name, _)| !names.is_empty() && matches_any(names, name));
    if let Some(name) = first_missing(names, &found) {
        return Err(Error::new(
            Kind::NotFound,
            "index_template_missing_exception",
            format!("{} [{name}] missing", T::NOUN),
        ));
    }
    for (name, _) in found {
        T::among(&mut templates).remove(name);
        transaction.delete::<T>(name);
    }
    templates.check_uses(snapshot)
}

fn simulate(snapshot: &Snapshot, request: pb::SimulateTemplateRequest) -> Result<pb::SimulateTemplateResponse> {
    let given = request.template.unwrap_or_default();
    let templates = if given.definition.is_empty() {
        Templates::load(snapshot)?
    } else {
        with_template::<IndexTemplate>(snapshot, &given)?.0
    };
    let (name, template, index) = if request.index.is_empty() {
        let unknown =
            || Error::illegal_argument(format!("unable to simulate template [{}] that does not exist", given.name));
        let template = templates.index_template(&given.name).ok_or_else(unknown)?;
        (given.name.as_str(), template, templates.try_out(&given.name, template)?)
    } else {
        let Some((name, template)) = templates.winner(&request.index) else { return Ok(Default::default()) };
        (name, template, templates.compose_as(&request.index, template)?)
    };
    let mappings = Mapping::parse(&index.mapping)?.to_json();
    let described = |(name, patterns): (&String, &Vec<_>)| pb::OverlappingTemplate {
        name: name.clone(),
        index_patterns: patterns.clone(),
    };
    Ok(pb::SimulateTemplateResponse {
        definition: json!({"settings": index.settings, "mappings": mappings, "aliases": index.aliases}).to_string(),
        overlapping: templates.overlapping(name, &template.index_patterns).map(described).collect(),
    })
}

pub fn put_policy(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    request: &pb::PutLifecyclePolicyRequest,
) -> Result<()> {
    check_name("policy", &request.name)?;
    let definition = definition(&request.definition)?;
    Schedule::of_policy(definition.clone())?;
    let version = snapshot.get::<PolicyRecord>(&request.name)?.map_or(1, |old| old.value.version + 1);
    transaction.put(&request.name, &PolicyRecord { version, modified_millis: now_millis(), definition })
}

fn list_policies(snapshot: &Snapshot, names: &[String]) -> Result<Vec<pb::LifecyclePolicy>> {
    let (mut policies, indices) = (snapshot.list::<PolicyRecord>()?, snapshot.list::<IndexRecord>()?);
    let rights = snapshot.caller_rights()?;
    policies.retain(|(name, _)| matches_any(names, name));
    if let Some(name) = first_missing(names, &policies) {
        return Err(Error::not_found(format!("Lifecycle policy not found: {name}")));
    }
    let described = policies.into_iter().map(|(name, policy)| pb::LifecyclePolicy {
        name: name.into(),
        definition: policy.definition.to_string(),
        version: policy.value.version,
        modified_millis: policy.modified_millis,
        indices: indices
            .iter()
            .filter(|(_, index)| {
                index.setting(POLICY_SETTING) == Some(name) && rights.allows(Privilege::Monitor, index)
            })
            .map(|(own, _)| (*own).into())
            .collect(),
    });
    Ok(described.collect())
}

fn delete_policy(snapshot: &Snapshot, transaction: &mut Transaction, name: &str) -> Result<()> {
    check_name("policy", name)?;
    let users: Vec<_> =
        list_policies(snapshot, &[name.into()])?.into_iter().flat_map(|policy| policy.indices).collect();
    if snapshot.list::<IndexRecord>()?.iter().any(|(_, index)| index.setting(POLICY_SETTING) == Some(name)) {
        let reason =
            format!("Cannot delete policy [{name}]. It is in use by one or more indices: [{}]", users.join(", "));
        return Err(Error::illegal_argument(reason));
    }
    transaction.delete::<PolicyRecord>(name);
    Ok(())
}

#[tonic::async_trait]
impl TemplateService for Indices {
    async fn put_template(&self, request: Request<pb::PutTemplateRequest>) -> Reply<pb::PutTemplateResponse> {
        let (kind, request) = (request.get_ref().kind(), request.into_inner());
        let template = request.template.unwrap_or_default();
        self.change(|snapshot, transaction| for_kind!(kind, put(snapshot, transaction, &template, request.create)))
            .await
    }

    async fn list_templates(&self, request: Request<pb::ListTemplatesRequest>) -> Reply<pb::ListTemplatesResponse> {
        let request = request.into_inner();
        self.read(|snapshot| {
            let found = for_kind!(request.kind(), list(snapshot, &request.names))?;
            let (templates, next_page_token) =
                sluicer_proto::page(found, request.page_size, &request.page_token, |template| template.name.clone());
            Ok(pb::ListTemplatesResponse { templates, next_page_token })
        })
        .await
    }

    async fn delete_templates(
        &self,
        request: Request<pb::DeleteTemplatesRequest>,
    ) -> Reply<pb::DeleteTemplatesResponse> {
        let request = request.into_inner();
        self.change(|snapshot, transaction| for_kind!(request.kind(), delete(snapshot, transaction, &request.names)))
            .await
    }

    async fn simulate_template(
        &self,
        request: Request<pb::SimulateTemplateRequest>,
    ) -> Reply<pb::SimulateTemplateResponse> {
        self.read(|snapshot| simulate(snapshot, request.into_inner())).await
    }

    async fn put_lifecycle_policy(
        &self,
        request: Request<pb::PutLifecyclePolicyRequest>,
    ) -> Reply<pb::PutLifecyclePolicyResponse> {
        self.change(|snapshot, transaction| put_policy(snapshot, transaction, request.get_ref())).await
    }

    async fn list_lifecycle_policies(
        &self,
        request: Request<pb::ListLifecyclePoliciesRequest>,
    ) -> Reply<pb::ListLifecyclePoliciesResponse> {
        self.read(|snapshot| {
            Ok(pb::ListLifecyclePoliciesResponse { policies: list_policies(snapshot, &request.get_ref().names)? })
        })
        .await
    }

    async fn delete_lifecycle_policy(
        &self,
        request: Request<pb::DeleteLifecyclePolicyRequest>,
    ) -> Reply<pb::DeleteLifecyclePolicyResponse> {
        self.change(|snapshot, transaction| delete_policy(snapshot, transaction, &request.get_ref().name)).await
    }
}
