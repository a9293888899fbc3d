//! Reads and stores objects through the public gRPC API.

use serde_json::{Map, Value, json};
use sluicer_catalog::selector;
use sluicer_proto::common::v1::{Expand, IndexSelector};
use sluicer_proto::enrich::v1::enrich_service_client::EnrichServiceClient;
use sluicer_proto::enrich::v1::{ExecutePolicyRequest, GetPoliciesRequest, GetStatsRequest, PutPolicyRequest};
use sluicer_proto::ingest::v1::index_service_client::IndexServiceClient;
use sluicer_proto::ingest::v1::pipeline_service_client::PipelineServiceClient;
use sluicer_proto::ingest::v1::template_service_client::TemplateServiceClient;
use sluicer_proto::ingest::v1::{self as pb, AliasActionKind, TemplateKind};
use sluicer_proto::transform::v1::transform_service_client::TransformServiceClient;
use sluicer_proto::transform::v1::{CreateTransformRequest, ListTransformsRequest, UpdateTransformRequest};
use tonic::Status;

use super::object::{Key, Kind, Objects, members};
use crate::remote::Link;

type Result<T> = std::result::Result<T, Status>;

const TEMPLATES: [(Kind, TemplateKind); 3] = [
    (Kind::ComponentTemplate, TemplateKind::Component),
    (Kind::IndexTemplate, TemplateKind::Index),
    (Kind::LegacyTemplate, TemplateKind::Legacy),
];
/// The settings by which two indices count as different. The others tune, or change as an index ages.
const COMPARED_SETTINGS: [&str; 4] =
    ["index.default_pipeline", "index.final_pipeline", "index.lifecycle.name", "index.lifecycle.prefer_ilm"];

/// `call!(target, IndexServiceClient.list_indices(request))` gives the reply's message.
macro_rules! call {
    ($target:expr, $client:ident.$method:ident($request:expr)) => {{
        let mut client = $client::new($target.0.clone()).max_decoding_message_size(sluicer_rpc::MAX_MESSAGE_BYTES);
        client.$method($request).await.map(tonic::Response::into_inner)
    }};
}
pub(super) use call;

pub struct Target(pub Link);

impl Target {
    /// Everything that it holds, as Sluicer spells it.
    pub async fn objects(&self) -> Result<Objects> {
        let mut found = Vec::new();
        let scripts = call!(self, PipelineServiceClient.list_scripts(pb::ListScriptsRequest::default()))?.scripts;
        found.extend(scripts.into_iter().map(|own| (Kind::Script, own.id, json!({"source": own.source}).to_string())));
        let reply = call!(self, PipelineServiceClient.list_pipelines(pb::ListPipelinesRequest::default()))?;
        found.extend(reply.pipelines.into_iter().map(|own| (Kind::Pipeline, own.id, own.definition)));
        let reply =
            call!(self, TemplateServiceClient.list_lifecycle_policies(pb::ListLifecyclePoliciesRequest::default()))?;
        found.extend(reply.policies.into_iter().map(|own| (Kind::LifecyclePolicy, own.name, own.definition)));
        for (kind, template_kind) in TEMPLATES {
            let request = pb::ListTemplatesRequest { kind: template_kind.into(), ..Default::default() };
            let templates = call!(self, TemplateServiceClient.list_templates(request))?.templates;
            found.extend(templates.into_iter().map(|own| (kind, own.name, own.definition)));
        }
        let policies = call!(self, EnrichServiceClient.get_policies(GetPoliciesRequest::default()))?.policies;
        found.extend(policies.into_iter().map(|own| (Kind::EnrichPolicy, own.name, own.definition)));
        let request = ListTransformsRequest { basic: true, ..Default::default() };
        let transforms = call!(self, TransformServiceClient.list_transforms(request))?.transforms;
        found.extend(transforms.into_iter().map(|own| (Kind::Transform, own.id, own.definition)));

        let mut objects = self.indices_and_aliases().await?;
        for (kind, name, definition) in found {
            objects.insert(kind.named(name), parse(&definition)?);
        }
        Ok(objects)
    }

    async fn indices_and_aliases(&self) -> Result<Objects> {
        let mut objects = Objects::new();
        // A stream's newest index comes last, and stands for it. Only older ones may have some of its dynamic fields.
        for index in self.indices(["*"]).await? {
            let (key, settings) = (holder(&index), parse(&index.settings)?);
            for alias in &index.aliases {
                objects.entry(Kind::Alias.named(&alias.name)).or_default()[&key.name] = parse(&alias.definition)?;
            }
            let settings = Value::from_iter(COMPARED_SETTINGS.map(|name| (name, settings[name].clone())));
            overlay(objects.entry(key).or_default(), json!({"settings": settings, "mappings": parse(&index.mapping)?}));
        }
        for stream in
            call!(self, IndexServiceClient.list_data_streams(pb::ListDataStreamsRequest::default()))?.data_streams
        {
            objects.entry(Kind::DataStream.named(stream.name)).or_default()["lifecycle"] = parse(&stream.lifecycle)?;
        }
        Ok(objects)
    }

    pub async fn indices(&self, patterns: impl IntoIterator<Item = &str>) -> Result<Vec<pb::Index>> {
        let expand_wildcards = [Expand::Open, Expand::Closed, Expand::Hidden].map(i32::from).into();
        let indices = Some(IndexSelector { expand_wildcards, ..selector(patterns) });
        let request = pb::ListIndicesRequest { indices, include_mapping: true, ..Default::default() };
        Ok(call!(self, IndexServiceClient.list_indices(request))?.indices)
    }

    /// `old` is what it replaces.
    pub async fn store(&self, key: &Key, wanted: &Value, old: Option<&Value>) -> Result<()> {
        let (name, definition) = (key.name.clone(), wanted.to_string());
        match key.kind {
            Kind::Script => {
                let definition = json!({"script": wanted}).to_string();
                let request = pb::PutScriptRequest { id: name, definition, ..Default::default() };
                call!(self, PipelineServiceClient.put_script(request)).map(drop)
            }
            Kind::Pipeline => {
                let request =
                    pb::PutPipelineRequest { pipeline: Some(pb::Pipeline { id: name, definition }), if_version: None };
                call!(self, PipelineServiceClient.put_pipeline(request)).map(drop)
            }
            Kind::LifecyclePolicy => call!(
                self,
                TemplateServiceClient.put_lifecycle_policy(pb::PutLifecyclePolicyRequest { name, definition })
            )
            .map(drop),
            Kind::ComponentTemplate | Kind::IndexTemplate | Kind::LegacyTemplate => {
                let kind = TEMPLATES.into_iter().find(|own| own.0 == key.kind).map_or(0, |own| own.1.into());
                let request = pb::PutTemplateRequest {
                    kind,
                    template: Some(pb::Template { name, definition }),
                    create: old.is_none(),
                };
                call!(self, TemplateServiceClient.put_template(request)).map(drop)
            }
            Kind::Index if old.is_none() => {
                call!(self, IndexServiceClient.create_index(pb::CreateIndexRequest { name, definition })).map(drop)
            }
            Kind::DataStream if old.is_none() => {
                call!(self, IndexServiceClient.create_data_stream(pb::CreateDataStreamRequest { name }))?;
                self.update_index(key, wanted).await
            }
            Kind::Index | Kind::DataStream => self.update_index(key, wanted).await,
            Kind::Alias => self.store_alias(&name, wanted, old).await,
            Kind::EnrichPolicy => {
                call!(self, EnrichServiceClient.put_policy(PutPolicyRequest { name, definition })).map(drop)
            }
            Kind::Transform => self.store_transform(name, wanted, old).await,
        }
    }

    async fn update_index(&self, key: &Key, wanted: &Value) -> Result<()> {
        let (indices, mapping) = (Some(selector([&key.name])), wanted["mappings"].to_string());
        call!(
            self,
            IndexServiceClient.update_mapping(pb::UpdateMappingRequest { indices, mapping, write_index_only: true })
        )?;
        if let Some(settings) = wanted.get("settings") {
            let (indices, settings) = (Some(selector([&key.name])), settings.to_string());
            let request = pb::UpdateSettingsRequest { indices, settings, ..Default::default() };
            call!(self, IndexServiceClient.update_settings(request))?;
        }
        if let Some(lifecycle) = wanted.get("lifecycle") {
            let lifecycle = if members(lifecycle).next().is_some() { lifecycle.to_string() } else { String::new() };
            let request = pb::SetDataStreamLifecycleRequest { names: vec![key.name.clone()], lifecycle };
            call!(self, IndexServiceClient.set_data_stream_lifecycle(request))?;
        }
        Ok(())
    }

    async fn store_alias(&self, name: &str, wanted: &Value, old: Option<&Value>) -> Result<()> {
        let action = |kind: AliasActionKind, index: &String, definition| pb::AliasAction {
            kind: kind.into(),
            indices: vec![index.clone()],
            aliases: vec![name.into()],
            definition,
            must_exist: None,
        };
        let removals =
            old.into_iter().flat_map(members).map(|(index, _)| action(AliasActionKind::Remove, index, String::new()));
        let additions =
            members(wanted).map(|(index, options)| action(AliasActionKind::Add, index, options.to_string()));
        let actions = removals.chain(additions).collect();
        call!(self, IndexServiceClient.update_aliases(pb::UpdateAliasesRequest { actions })).map(drop)
    }

    /// Its source may be the destination of another that has not run yet, so that is checked when it starts.
    async fn store_transform(&self, id: String, wanted: &Value, old: Option<&Value>) -> Result<()> {
        let Some(old) = old else {
            let request = CreateTransformRequest { id, definition: wanted.to_string(), defer_validation: true };
            return call!(self, TransformServiceClient.create_transform(request)).map(drop);
        };
        let changes: Map<_, _> =
            members(old).chain(members(wanted)).map(|(key, _)| (key.clone(), wanted[key].clone())).collect();
        let request =
            UpdateTransformRequest { id, changes: json!(changes).to_string(), defer_validation: true, force: false };
        call!(self, TransformServiceClient.update_transform(request)).map(drop)
    }

    pub async fn has_table(&self, policy: &str) -> Result<bool> {
        let tables = call!(self, EnrichServiceClient.get_stats(GetStatsRequest {}))?.tables;
        Ok(tables.iter().any(|table| table.policy == policy))
    }

    pub async fn execute_policy(&self, name: &str) -> Result<()> {
        call!(self, EnrichServiceClient.execute_policy(ExecutePolicyRequest { name: name.into(), background: false }))
            .map(drop)
    }

    /// Without its database, the processor only adds a tag.
    pub async fn has_geoip_database(&self, file: &str) -> Result<bool> {
        let processors = json!([{"geoip": {"field": "ip", "database_file": file}}]);
        let trial = json!({"pipeline": {"processors": processors}, "docs": [{"_source": {"ip": "192.0.2.1"}}]});
        let request = pb::SimulatePipelineRequest { definition: trial.to_string(), ..Default::default() };
        let docs = call!(self, PipelineServiceClient.simulate_pipeline(request))?.docs;
        Ok(!docs.concat().contains("_database_unavailable_"))
    }
}

fn overlay(below: &mut Value, above: Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            above.into_iter().for_each(|(key, value)| overlay(below.entry(key).or_insert(Value::Null), value));
        }
        (below, above) => *below = above,
    }
}

/// The index itself, or the data stream that it backs.
pub fn holder(index: &pb::Index) -> Key {
    if index.data_stream.is_empty() {
        Kind::Index.named(&index.name)
    } else {
        Kind::DataStream.named(&index.data_stream)
    }
}

/// Empty text is null.
fn parse(json: &str) -> Result<Value> {
    if json.is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_str(json).map_err(|error| Status::internal(error.to_string()))
    }
}
