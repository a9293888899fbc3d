//! Reads what the source holds, without what belongs to the source itself.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use reqwest::StatusCode;
use serde_json::{Map, Value, json};

use super::object::{Key, Kind, Objects, items, members, references, text};
use super::source::{Refusal, Source};

/// The starts of the settings that say how the source made or keeps an index.
const SOURCE_SETTINGS: &str = "uuid provided_name creation_date version. history.uuid resize. shrink. \
    verified_before_close verified_read_only replication. remote_store. routing.allocation. \
    blocks.read_only_allow_delete plugins.index_state_management. opendistro.index_state_management.";
/// Members that the source adds to a definition, and would not take back.
const GENERATED: &str =
    "id create_time authorization created_date created_date_millis modified_date modified_date_millis";
/// The starts of the names of the source's own objects. Most others say `managed` in their `_meta`.
const SYSTEM_NAMES: &str = ". xpack_monitoring_ ilm-history slm-history watch-history security-auditlog- top_queries- \
    tenant_template";
/// OpenSearch's own features, with their paths under `_plugins` and what to do instead.
const OPENSEARCH_ONLY: [(&str, &[&str], &str, &str); 2] = [
    ("ISM policy", &["_plugins", "_ism", "policies"], "policies", "Write it as a lifecycle policy"),
    ("OpenSearch transform", &["_plugins", "_transform"], "transforms", "Write it as a pivot transform"),
];

#[derive(Default)]
pub struct Inventory {
    /// Such as "OpenSearch 3.5.0".
    pub product: String,
    pub objects: Objects,
    /// What could not be read or has no counterpart, each in a sentence.
    pub left_behind: Vec<String>,
    pub system_objects: usize,
}

impl Inventory {
    /// `indices` has the patterns of the indices and data streams to copy.
    pub async fn read(source: &Source, indices: &str) -> Result<Self> {
        let about = source.get(&[], "").await?;
        let version = text(&about["version"]["number"]);
        ensure!(!version.is_empty(), "{} is not the REST address of Elasticsearch or OpenSearch", source.url);
        let is_opensearch = text(&about["tagline"]).contains("OpenSearch");
        let product = format!("{} {version}", if is_opensearch { "OpenSearch" } else { "Elasticsearch" });
        let mut inventory = Self { product, ..Self::default() };
        inventory.read_definitions(source).await?;
        inventory.read_indices(source, indices).await?;
        for (noun, path, member, advice) in OPENSEARCH_ONLY.into_iter().filter(|_| is_opensearch) {
            for found in items(&inventory.list(source, path, "size=1000").await?[member]) {
                inventory.left_behind.push(format!("{noun} [{}] is not converted. {advice}", text(&found["_id"])));
            }
        }
        inventory.drop_system_objects();
        Ok(inventory)
    }

    /// Null if the source lacks the API, or hides it from this user.
    async fn list(&mut self, source: &Source, path: &[&str], query: &str) -> Result<Value> {
        source.get(path, query).await.or_else(|error| match error.downcast_ref::<Refusal>() {
            Some(refusal) if refusal.is_absence() => Ok(Value::Null),
            Some(refusal) if refusal.status == StatusCode::FORBIDDEN => {
                self.left_behind.push(format!("/{} cannot be read: {refusal}", path.join("/")));
                Ok(Value::Null)
            }
            _ => Err(error.context(format!("cannot read /{}", path.join("/")))),
        })
    }

    fn add(&mut self, key: Key, mut definition: Value) {
        if let Some(own) = definition.as_object_mut().filter(|_| key.kind != Kind::Alias) {
            let is_generated = |member: &str| GENERATED.split(' ').any(|name| name == member);
            own.retain(|member, _| !(is_generated(member) || (key.kind == Kind::Transform && member == "version")));
            for place in ["/settings", "/template/settings"].into_iter().filter(|_| key.kind != Kind::Transform) {
                definition.pointer_mut(place).into_iter().for_each(|settings| *settings = portable(settings));
            }
        }
        self.objects.insert(key, definition);
    }

    async fn read_definitions(&mut self, source: &Source) -> Result<()> {
        let state =
            self.list(source, &["_cluster", "state", "metadata"], "filter_path=metadata.stored_scripts").await?;
        for (id, script) in members(&state["metadata"]["stored_scripts"]) {
            self.add(Kind::Script.named(id), json!({"lang": script["lang"], "source": script["source"]}));
        }
        for (id, pipeline) in members(&self.list(source, &["_ingest", "pipeline"], "").await?) {
            self.add(Kind::Pipeline.named(id), pipeline.clone());
        }
        for (name, policy) in members(&self.list(source, &["_ilm", "policy"], "").await?) {
            self.add(Kind::LifecyclePolicy.named(name), policy["policy"].clone());
        }
        for (name, template) in members(&self.list(source, &["_template"], "").await?) {
            self.add(Kind::LegacyTemplate.named(name), template.clone());
        }
        for (kind, noun) in [(Kind::ComponentTemplate, "component_template"), (Kind::IndexTemplate, "index_template")] {
            for found in items(&self.list(source, &[&format!("_{noun}")], "").await?[format!("{noun}s")]) {
                self.add(kind.named(text(&found["name"])), without_stream_defaults(found[noun].clone()));
            }
        }
        for policy in items(&self.list(source, &["_enrich", "policy"], "").await?["policies"]) {
            for (policy_type, options) in members(&policy["config"]) {
                let kept =
                    members(options).filter(|(key, _)| !["name", "elasticsearch_version"].contains(&key.as_str()));
                let kept: Value = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
                self.add(Kind::EnrichPolicy.named(text(&options["name"])), json!({policy_type: kept}));
            }
        }
        for transform in items(&self.list(source, &["_transform", "_all"], "size=10000").await?["transforms"]) {
            self.add(Kind::Transform.named(text(&transform["id"])), transform.clone());
        }
        Ok(())
    }

    async fn read_indices(&mut self, source: &Source, patterns: &str) -> Result<()> {
        // A name that does not exist is an error, which `list` would take for a missing API.
        let indices = source.get(&[patterns], "expand_wildcards=all").await?;
        let streams = self.list(source, &["_data_stream"], "").await?;
        let mut aliases = BTreeMap::<String, Map<String, Value>>::new();
        let mut note_aliases = |target: &str, found: &Value| {
            for (name, options) in members(&found["aliases"]) {
                aliases.entry(name.clone()).or_default().insert(target.into(), options.clone());
            }
        };
        let mut backing = BTreeSet::new();
        for stream in items(&streams["data_streams"]) {
            let (name, names) = (text(&stream["name"]), items(&stream["indices"]).map(|own| text(&own["index_name"])));
            backing.extend(names);
            let newest = items(&stream["indices"]).last().and_then(|own| indices.get(text(&own["index_name"])));
            let Some(newest) = newest else { continue };
            // Elasticsearch shows an alias on the stream, and Sluicer on the stream's indices.
            note_aliases(name, newest);
            note_aliases(name, &self.list(source, &[name, "_alias"], "").await?[name]);
            let lifecycle = ["enabled", "data_retention", "downsampling"].into_iter();
            let lifecycle: Value =
                lifecycle.filter_map(|key| Some((key, stream["lifecycle"].get(key)?.clone()))).collect();
            let definition =
                json!({"template": stream["template"], "mappings": newest["mappings"], "lifecycle": lifecycle});
            self.add(Kind::DataStream.named(name), definition);
        }
        for (name, index) in members(&indices).filter(|(name, _)| !backing.contains(name.as_str())) {
            note_aliases(name, index);
            self.add(Kind::Index.named(name), json!({"settings": index["settings"], "mappings": index["mappings"]}));
        }
        for (name, mut targets) in aliases {
            targets.retain(|target, _| !has_system_name(target));
            if !targets.is_empty() {
                self.add(Kind::Alias.named(name), targets.into());
            }
        }
        Ok(())
    }

    /// Those that the user's own objects rely on stay, as does the built-in template of a stream called `logs-app-prod`.
    fn drop_system_objects(&mut self) {
        let is_system = |key: &Key, definition: &Value| {
            // Fleet's integrations say who manages them, and are the user's.
            let is_built_in = definition["_meta"]["managed"] == true && definition["_meta"]["managed_by"].is_null();
            has_system_name(&key.name) || is_built_in
        };
        let mut system: Objects = self.objects.extract_if(.., |key, definition| is_system(key, definition)).collect();
        let mut needed: Vec<Key> = self.objects.values().flat_map(references).collect();
        while let Some(key) = needed.pop() {
            if let Some(definition) = system.remove(&key) {
                needed.extend(references(&definition));
                self.objects.insert(key, definition);
            }
        }
        self.system_objects = system.len();
    }
}

fn has_system_name(name: &str) -> bool {
    SYSTEM_NAMES.split(' ').any(|start| name.starts_with(start))
}

/// Flat, and without the settings that mean something only on the source.
fn portable(settings: &Value) -> Value {
    let (mut pending, mut flat): (Vec<_>, _) =
        (members(settings).map(|(key, value)| (key.clone(), value)).collect(), Map::new());
    while let Some((path, value)) = pending.pop() {
        let name = path.strip_prefix("index.").unwrap_or(&path);
        if value.is_object() {
            pending.extend(members(value).map(|(key, value)| (format!("{path}.{key}"), value)));
        } else if !SOURCE_SETTINGS.split(' ').any(|start| name.starts_with(start)) {
            flat.insert(format!("index.{name}"), value.clone());
        }
    }
    flat.into()
}

/// The source spells these out, and any other value is refused by name.
fn without_stream_defaults(mut template: Value) -> Value {
    let defaults = json!({"timestamp_field": {"name": "@timestamp"}, "failure_store": false});
    if let Some(options) = template.get_mut("data_stream").and_then(Value::as_object_mut) {
        options.retain(|key, value| defaults.get(key) != Some(value));
    }
    template
}
