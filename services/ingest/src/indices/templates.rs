//! The three kinds of template, and which of them apply to a name.
//!
//! A record serialises as Elasticsearch shows that template, except that its settings stay flat.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sluicer_catalog::{Entry, IndexRecord, Snapshot};
use sluicer_document::{Options, wildcard_match};
use sluicer_error::{Error, Result};

use super::PARSE_ERROR;
use super::create::compose;
use super::parts::Parts;
use super::streams::StreamRecord;

/// The name under which a template is composed to see whether it works.
const TRIAL_NAME: &str = "simulate_template_index";

/// The one built-in template. It is not stored or listed, and a stored one of the same name takes its place.
const OTEL_LOGS: &str = "logs-otel@template";
static OTEL_LOGS_TEMPLATE: LazyLock<IndexTemplate> =
    LazyLock::new(|| serde_json::from_str(include_str!("otel_logs.json")).expect("a valid template"));

/// What a template says about itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct About {
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<i64>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deprecated: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct IndexTemplate {
    pub index_patterns: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    template: Option<Parts>,
    composed_of: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_stream: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_auto_create: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ignore_missing_component_templates: Vec<String>,
    #[serde(flatten)]
    pub about: About,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ComponentTemplate {
    template: Parts,
    #[serde(flatten)]
    about: About,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LegacyTemplate {
    order: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<i64>,
    index_patterns: Vec<String>,
    #[serde(flatten)]
    parts: Parts,
}

/// What the kinds have in common, so that storing, listing and deleting are written once.
pub trait Template: Entry + Sized {
    /// How messages name the kind.
    const NOUN: &'static str;

    fn take(options: &mut Options) -> Result<Self>;

    fn among(templates: &mut Templates) -> &mut BTreeMap<String, Arc<Self>>;

    /// Checks a template that has just been put among the others.
    fn check(&self, name: &str, templates: &Templates) -> Result<()>;

    /// The patterns of the indices to which it may give an alias.
    fn aliased_patterns(&self, templates: &Templates) -> Result<Vec<String>>;

    fn parse(definition: Value) -> Result<Self> {
        let mut options = Options::new(PARSE_ERROR, Self::KIND, definition)?;
        let template = Self::take(&mut options)?;
        options.finish()?;
        Ok(template)
    }
}

impl Entry for IndexTemplate {
    const KIND: &'static str = "index_template";
}

impl Template for IndexTemplate {
    const NOUN: &'static str = "index template";

    fn take(options: &mut Options) -> Result<Self> {
        Ok(Self {
            index_patterns: patterns(options.strings("index_patterns")?)?,
            template: options.nested("template")?.map(Parts::of_template).transpose()?,
            composed_of: options.strings("composed_of")?.unwrap_or_default(),
            priority: options.usize("priority")?,
            data_stream: options.nested("data_stream")?.map(stream_options).transpose()?,
            allow_auto_create: options.bool("allow_auto_create")?,
            ignore_missing_component_templates: options
                .strings("ignore_missing_component_templates")?
                .unwrap_or_default(),
            about: About::take(options)?,
        })
    }

    fn among(templates: &mut Templates) -> &mut BTreeMap<String, Arc<Self>> {
        &mut templates.index
    }

    fn check(&self, name: &str, templates: &Templates) -> Result<()> {
        let rivals =
            templates.index.iter().filter(|(other, template)| *other != name && template.rank() == self.rank());
        if let Some((other, _)) =
            rivals.into_iter().find(|(_, template)| overlap(&template.index_patterns, &self.index_patterns))
        {
            return Err(Error::illegal_argument(format!(
                "index template [{name}] has index patterns {:?} matching patterns from existing template [{other}] \
                 that has the same priority [{}], multiple index templates may not match during index creation, please \
                 use a different priority",
                self.index_patterns,
                self.rank()
            )));
        }
        templates.try_out(name, self).map(drop)
    }

    fn aliased_patterns(&self, templates: &Templates) -> Result<Vec<String>> {
        let has_aliases = templates.layers_of(self)?.iter().any(|layer| !layer.aliases.is_empty());
        Ok(if has_aliases { self.index_patterns.clone() } else { Vec::new() })
    }
}

impl IndexTemplate {
    fn rank(&self) -> usize {
        self.priority.unwrap_or(0)
    }
}

impl Entry for ComponentTemplate {
    const KIND: &'static str = "component_template";
}

impl Template for ComponentTemplate {
    const NOUN: &'static str = "component template";

    fn take(options: &mut Options) -> Result<Self> {
        Ok(Self {
            template: Parts::of_template(options.require("template", Options::nested)?)?,
            about: About::take(options)?,
        })
    }

    fn among(templates: &mut Templates) -> &mut BTreeMap<String, Arc<Self>> {
        &mut templates.component
    }

    fn check(&self, name: &str, templates: &Templates) -> Result<()> {
        compose(TRIAL_NAME, TRIAL_NAME, &[&self.template], false)?;
        let mut users = templates.in_force().filter(|(_, user)| user.composed_of.iter().any(|part| part == name));
        users.try_for_each(|(user_name, user)| templates.try_out(user_name, user).map(drop))
    }

    /// Any index template may be made of it.
    fn aliased_patterns(&self, _: &Templates) -> Result<Vec<String>> {
        Ok(if self.template.aliases.is_empty() { Vec::new() } else { vec!["*".into()] })
    }
}

impl Entry for LegacyTemplate {
    const KIND: &'static str = "legacy_template";
}

impl Template for LegacyTemplate {
    const NOUN: &'static str = "index_template";

    fn take(options: &mut Options) -> Result<Self> {
        Ok(Self {
            order: options.i64("order")?.unwrap_or(0),
            version: options.i64("version")?,
            // Elasticsearch 5 had one pattern, named `template`.
            index_patterns: patterns(options.strings("index_patterns")?.or(options.strings("template")?))?,
            parts: Parts::take(options)?,
        })
    }

    fn among(templates: &mut Templates) -> &mut BTreeMap<String, Arc<Self>> {
        &mut templates.legacy
    }

    fn check(&self, _: &str, _: &Templates) -> Result<()> {
        compose(TRIAL_NAME, TRIAL_NAME, &[&self.parts], false).map(drop)
    }

    fn aliased_patterns(&self, _: &Templates) -> Result<Vec<String>> {
        Ok(if self.parts.aliases.is_empty() { Vec::new() } else { self.index_patterns.clone() })
    }
}

impl About {
    fn take(options: &mut Options) -> Result<Self> {
        let (version, deprecated) = (options.i64("version")?, options.bool("deprecated")?);
        Ok(Self { version, deprecated, meta: options.map("_meta")?.map(Value::from) })
    }
}

fn patterns(given: Option<Vec<String>>) -> Result<Vec<String>> {
    let patterns =
        given.filter(|patterns| !patterns.is_empty()).ok_or_else(|| Error::validation("index patterns are missing"))?;
    match patterns
        .iter()
        .find(|pattern| pattern.starts_with('_') || pattern.contains([' ', ',', '#', ':', '?', '"', '|']))
    {
        Some(pattern) => Err(invalid_template(format!("the pattern [{pattern}] cannot match the name of an index"))),
        None => Ok(patterns),
    }
}

fn stream_options(mut options: Options) -> Result<Value> {
    if options.bool("hidden")? == Some(true) {
        return Err(Error::unsupported("hidden data streams"));
    }
    let allows_routing = options.bool("allow_custom_routing")?.unwrap_or(false);
    options.finish()?;
    Ok(json!({"hidden": false, "allow_custom_routing": allows_routing}))
}

fn invalid_template(reason: String) -> Error {
    Error::invalid("invalid_index_template_exception", reason)
}

/// Whether some name matches a pattern from each list.
fn overlap(ours: &[String], theirs: &[String]) -> bool {
    fn ends(pattern: &str) -> Option<(&str, &str)> {
        Some((pattern.split_once('*')?.0, pattern.rsplit_once('*')?.1))
    }
    let meet = |a: &str, b: &str| match (ends(a), ends(b)) {
        // A name can always hold the middles of both, one after the other.
        (Some(a), Some(b)) => {
            (a.0.starts_with(b.0) || b.0.starts_with(a.0)) && (a.1.ends_with(b.1) || b.1.ends_with(a.1))
        }
        _ => wildcard_match(a, b) || wildcard_match(b, a),
    };
    ours.iter().any(|a| theirs.iter().any(|b| meet(a, b)))
}

/// All templates, as they are or as a request would leave them.
pub struct Templates {
    index: BTreeMap<String, Arc<IndexTemplate>>,
    component: BTreeMap<String, Arc<ComponentTemplate>>,
    legacy: BTreeMap<String, Arc<LegacyTemplate>>,
}

impl Templates {
    pub fn load(snapshot: &Snapshot) -> Result<Self> {
        fn all<T: Entry>(snapshot: &Snapshot) -> Result<BTreeMap<String, Arc<T>>> {
            Ok(snapshot.list::<T>()?.into_iter().map(|(name, record)| (name.into(), record.value)).collect())
        }
        Ok(Self { index: all(snapshot)?, component: all(snapshot)?, legacy: all(snapshot)? })
    }

    pub fn index_template(&self, name: &str) -> Option<&IndexTemplate> {
        self.in_force().find(|(own, _)| *own == name).map(|(_, template)| template)
    }

    /// The built-in one comes first, so a stored one of the same priority wins.
    fn in_force(&self) -> impl Iterator<Item = (&str, &IndexTemplate)> {
        let built_in = (!self.index.contains_key(OTEL_LOGS)).then(|| (OTEL_LOGS, &*OTEL_LOGS_TEMPLATE));
        built_in.into_iter().chain(self.index.iter().map(|(name, template)| (name.as_str(), &**template)))
    }

    /// The index template that applies to a name.
    pub fn winner(&self, name: &str) -> Option<(&str, &IndexTemplate)> {
        let matching = self.in_force().filter(|(_, template)| super::matches_any(&template.index_patterns, name));
        matching.max_by_key(|(_, template)| template.rank())
    }

    pub fn layers_of<'t>(&'t self, template: &'t IndexTemplate) -> Result<Vec<&'t Parts>> {
        let is_optional = |name| template.ignore_missing_component_templates.contains(name);
        let missing: Vec<_> = template
            .composed_of
            .iter()
            .filter(|name| !self.component.contains_key(*name) && !is_optional(*name))
            .collect();
        if !missing.is_empty() {
            return Err(invalid_template(format!(
                "the index template specifies component templates {missing:?} that do not exist"
            )));
        }
        let components = template.composed_of.iter().filter_map(|name| Some(&self.component.get(name)?.template));
        Ok(components.chain(&template.template).collect())
    }

    pub fn legacy_layers(&self, name: &str) -> Vec<&Parts> {
        let mut matching: Vec<_> =
            self.legacy.values().filter(|template| super::matches_any(&template.index_patterns, name)).collect();
        matching.sort_by_key(|template| template.order);
        matching.into_iter().map(|template| &template.parts).collect()
    }

    /// The index that a template would make.
    pub fn try_out(&self, name: &str, template: &IndexTemplate) -> Result<IndexRecord> {
        self.compose_as(TRIAL_NAME, template).map_err(|cause| {
            Error::invalid(
                cause.error_type().to_owned(),
                format!("index template [{name}] is invalid: {}", cause.reason()),
            )
            .caused_by(cause)
        })
    }

    pub fn compose_as(&self, index: &str, template: &IndexTemplate) -> Result<IndexRecord> {
        compose(index, index, &self.layers_of(template)?, template.data_stream.is_some())
    }

    /// The other templates that some name would match together with the index template `name`, with their patterns.
    pub fn overlapping<'t>(
        &'t self,
        name: &'t str,
        patterns: &'t [String],
    ) -> impl Iterator<Item = (&'t String, &'t Vec<String>)> {
        let legacy = self.legacy.iter().map(|(name, template)| (name, &template.index_patterns));
        let others = self
            .index
            .iter()
            .filter(move |(other, _)| *other != name)
            .map(|(name, template)| (name, &template.index_patterns));
        legacy.chain(others).filter(|(_, theirs)| overlap(patterns, theirs))
    }

    /// Refuses a state in which an index template lacks a component, or a data stream has no template to roll over with.
    pub fn check_uses(&self, snapshot: &Snapshot) -> Result<()> {
        for (name, template) in &self.index {
            let in_use = |cause| {
                Error::illegal_argument(format!("a component template is still in use by index template [{name}]"))
                    .caused_by(cause)
            };
            self.layers_of(template).map_err(in_use)?;
        }
        let is_orphan = |name: &&str| self.winner(name).is_none_or(|(_, template)| template.data_stream.is_none());
        match snapshot.list::<StreamRecord>()?.into_iter().map(|(name, _)| name).find(is_orphan) {
            Some(name) => Err(Error::illegal_argument(format!(
                "this would leave data stream [{name}] without a data stream template"
            ))),
            None => Ok(()),
        }
    }
}
