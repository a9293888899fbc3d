//! The things that are copied, and how they refer to and differ from each other.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

/// Each kind is stored after the kinds that it needs. Indices come before templates, which would add to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Script,
    LifecyclePolicy,
    Index,
    ComponentTemplate,
    IndexTemplate,
    LegacyTemplate,
    DataStream,
    Alias,
    EnrichPolicy,
    Pipeline,
    Transform,
}

impl Kind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Script => "stored script",
            Self::LifecyclePolicy => "lifecycle policy",
            Self::Index => "index",
            Self::ComponentTemplate => "component template",
            Self::IndexTemplate => "index template",
            Self::LegacyTemplate => "legacy template",
            Self::DataStream => "data stream",
            Self::Alias => "alias",
            Self::EnrichPolicy => "enrich policy",
            Self::Pipeline => "pipeline",
            Self::Transform => "transform",
        }
    }

    pub fn holds_documents(self) -> bool {
        matches!(self, Self::Index | Self::DataStream)
    }

    pub fn named(self, name: impl Into<String>) -> Key {
        Key { kind: self, name: name.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.kind.noun(), self.name)
    }
}

/// Definitions in Elasticsearch's syntax, with flat settings. That of an alias has its options for each index or stream.
pub type Objects = BTreeMap<Key, Value>;

pub fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Every member at any depth.
pub fn descendants(value: &Value) -> Vec<(&str, &Value)> {
    let own = members(value).flat_map(|(key, value)| [(key.as_str(), value)].into_iter().chain(descendants(value)));
    own.chain(items(value).flat_map(descendants)).collect()
}

/// What a definition names, whether or not it exists.
pub fn references(definition: &Value) -> Vec<Key> {
    let mut found = Vec::new();
    for (member, value) in descendants(definition) {
        let (kind, name) = match member {
            "composed_of" => (Kind::ComponentTemplate, value),
            "template" => (Kind::IndexTemplate, value),
            "index.lifecycle.name" => (Kind::LifecyclePolicy, value),
            "index.default_pipeline" | "index.final_pipeline" => (Kind::Pipeline, value),
            "pipeline" => (Kind::Pipeline, value.get("name").unwrap_or(value)),
            "script" | "if" => (Kind::Script, &value["id"]),
            _ => continue,
        };
        found.extend(items(name).chain([name]).filter_map(Value::as_str).map(|name| kind.named(name)));
    }
    found
}

/// The first place where what Sluicer has is not what is wanted. An index may have gained fields since it was copied.
pub fn first_difference(kind: Kind, wanted: &Value, found: &Value) -> Option<String> {
    let (Value::Object(ours), Value::Object(theirs)) = (wanted, found) else {
        return (wanted != found).then(String::new);
    };
    ours.keys().chain(theirs.keys().filter(|_| !kind.holds_documents())).find_map(|key| {
        let below = first_difference(kind, &wanted[key], &found[key])?;
        Some(if below.is_empty() { key.clone() } else { format!("{key}.{below}") })
    })
}
