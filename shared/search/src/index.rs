//! One index as a request sees it: its mapping, its settings and the runtime fields on top of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Utc};
use quick_cache::sync::Cache;
use serde_json::{Map, Value as Json};
use sluicer_catalog::Snapshot;
use sluicer_document::{Options, wildcard_match};
use sluicer_error::{Error, Result};
use sluicer_mapping::{Field, FieldType, Mapping};
use sluicer_painless::{Context, Script, ScriptSpec};
use sluicer_text::{analyzer_settings, setting_strings};

use crate::filter::Filter;
use crate::text::Analyzer;
use crate::{Query, Target, bind};

/// Parsed mappings, by index uuid and record version.
static MAPPINGS: LazyLock<Cache<(String, u64), Arc<Mapping>>> = LazyLock::new(|| Cache::new(2048));

const RUNTIME_TYPES: [&str; 7] = ["boolean", "date", "double", "geo_point", "ip", "keyword", "long"];

/// What a query may refer to besides its indices.
#[derive(Clone)]
pub struct Environment {
    /// The meaning of `now` in date math.
    pub now: DateTime<Utc>,
    /// Holds the stored scripts.
    pub catalog: Arc<Snapshot>,
}

/// A field, and where its values come from.
#[derive(Clone)]
pub(crate) struct Source {
    pub field: Arc<Field>,
    pub origin: Origin,
}

#[derive(Clone)]
pub(crate) enum Origin {
    Column,
    IndexName,
    /// Without a script, the values are those in `_source` under the field's name.
    Runtime(Option<RuntimeScript>),
}

#[derive(Clone)]
pub(crate) struct RuntimeScript {
    pub script: Arc<Script>,
    /// A document that the script fails on has no value.
    pub lenient: bool,
}

impl Source {
    /// Refuses a field that has no doc values in Elasticsearch.
    pub fn check_has_values(&self) -> Result<()> {
        let (name, kind) = (&self.field.name, self.field.field_type);
        match self.field.is_aggregatable() {
            true => Ok(()),
            false if kind.is_text() => Err(Error::illegal_argument(format!(
                "Fielddata is disabled on [{name}]. Text fields are not optimised for operations that require \
                 per-document field data like aggregations and sorting. Please use a keyword field instead."
            ))),
            false => Err(Error::illegal_argument(format!("Can't load fielddata on [{name}]: it has no doc values"))),
        }
    }
}

pub(crate) struct Index {
    target: Target,
    pub mapping: Arc<Mapping>,
    runtime: BTreeMap<String, Source>,
    pub environment: Environment,
    reads_source: AtomicBool,
}

impl Index {
    pub fn new(target: &Target, runtime_mappings: &Map<String, Json>, environment: Environment) -> Result<Self> {
        let key = (target.record.uuid.clone(), target.version);
        let mapping = MAPPINGS.get_or_insert_with(&key, || Mapping::parse(&target.record.mapping).map(Arc::new))?;
        let mut runtime = BTreeMap::new();
        for (name, definition) in mapping.runtime_fields().iter().chain(runtime_mappings) {
            match definition {
                Json::Null => drop(runtime.remove(name)),
                _ => drop(runtime.insert(name.clone(), runtime_field(name, definition, &environment)?)),
            }
        }
        Ok(Self { target: target.clone(), mapping, runtime, environment, reads_source: AtomicBool::new(false) })
    }

    pub fn name(&self) -> &str {
        &self.target.record.name
    }

    pub fn alias_filter(&self) -> Result<Filter> {
        let query = self.target.filter.clone().map(Query::parse).transpose()?;
        bind::query(self, None, &query.unwrap_or_default())
    }

    pub fn field(&self, name: &str) -> Option<Source> {
        if let Some(source) = self.runtime.get(name) {
            if !matches!(&source.origin, Origin::Runtime(Some(own)) if !own.script.reads_source()) {
                self.reads_source.store(true, Ordering::Relaxed);
            }
            return Some(source.clone());
        }
        match name {
            "_index" => {
                Some(Source { field: Field::plain(name, FieldType::Keyword).into(), origin: Origin::IndexName })
            }
            _ => self.mapping.field(name).map(|field| Source { field, origin: Origin::Column }),
        }
    }

    /// The fields that a name with wildcards stands for, each under the name that matched.
    pub fn fields_matching(&self, pattern: &str) -> Vec<(String, Source)> {
        let mut names: Vec<String> = match pattern.contains('*') {
            true => self.mapping.fields_matching(pattern).into_iter().map(|(name, _)| name).collect(),
            false => vec![pattern.into()],
        };
        names.extend(self.runtime.keys().filter(|name| wildcard_match(pattern, name)).cloned());
        names.sort();
        names.dedup();
        names.into_iter().filter_map(|name| self.field(&name).map(|source| (name, source))).collect()
    }

    pub fn is_nested(&self, path: &str) -> bool {
        self.mapping.object(path).is_some_and(|object| object.nested)
    }

    /// The aliases and the data stream that this index also goes by.
    pub fn other_names(&self) -> impl Iterator<Item = &String> {
        self.target.record.aliases.keys().chain(&self.target.record.data_stream)
    }

    /// Whether anything that was bound to this index reads `_source`.
    pub fn reads_source(&self) -> bool {
        self.reads_source.load(Ordering::Relaxed)
    }

    pub fn search_script(&self, spec: &ScriptSpec) -> Result<Arc<Script>> {
        let script = spec.compile(Context::Search(&[]), &[], |id| self.environment.catalog.stored_script(id))?;
        self.reads_source.fetch_or(script.reads_source(), Ordering::Relaxed);
        Ok(Arc::new(script))
    }

    /// A setting that is one string or a list of them.
    pub fn setting(&self, name: &str) -> Vec<&str> {
        self.target.record.settings.get(name).map(setting_strings).unwrap_or_default()
    }

    /// The analyzer of that name, or the index's default.
    pub fn analyzer(&self, name: Option<&str>) -> Result<Analyzer> {
        Analyzer::of_index(&self.target.record.settings, name)
    }

    pub fn defines_analyzer(&self, name: &str) -> bool {
        !analyzer_settings(&self.target.record.settings, name).is_empty()
    }

    pub fn check_limit(&self, setting: &str, default: usize, what: &str, amount: usize) -> Result<()> {
        let limit = self.target.record.setting(setting).and_then(|limit| limit.parse().ok()).unwrap_or(default);
        if amount <= limit {
            return Ok(());
        }
        let reason = format!(
            "{what} must be less than or equal to: [{limit}] but was [{amount}]. This limit can be set by changing \
             the [{setting}] index level setting."
        );
        Err(Error::illegal_argument(reason).with("index", self.name()))
    }

    /// A query that does not suit this index.
    pub fn shard_error(&self, reason: String) -> Error {
        let error = Error::invalid("query_shard_exception", reason);
        error.with("index_uuid", &*self.target.record.uuid).with("index", self.name())
    }
}

fn runtime_field(name: &str, definition: &Json, environment: &Environment) -> Result<Source> {
    let mut options = Options::new("mapper_parsing_exception", name, definition.clone())?;
    let lenient = options.string("on_script_error")?.is_some_and(|action| action == "continue");
    let compile =
        |json| ScriptSpec::parse(json)?.compile(Context::RuntimeField, &[], |id| environment.catalog.stored_script(id));
    let script = options.take("script").map(compile).transpose()?;
    let definition = Json::Object(options.into_rest());
    if let Some(kind) = definition["type"].as_str().filter(|kind| !RUNTIME_TYPES.contains(kind)) {
        return Err(Error::unsupported(format_args!("the type [{kind}] of runtime field [{name}]")));
    }
    let script = script.map(|script| RuntimeScript { script: Arc::new(script), lenient });
    Ok(Source { field: Field::standalone(name, &definition)?.into(), origin: Origin::Runtime(script) })
}
