//! Makes a new index, or a new data stream, from templates and a request.

use serde_json::{Value, json};
use sluicer_catalog::{IndexRecord, Privilege, Rights, Snapshot, Transaction};
use sluicer_datetime::resolve_index_name;
use sluicer_error::{Error, Result};
use sluicer_mapping::{Mapping, TIMESTAMP};

use super::Draft;
use super::cluster::check_auto_create;
use super::draft::check_name;
use super::parts::Parts;
use super::settings::{PROVIDED_NAME, SHARDS, Settings};
use super::streams::{StreamRecord, backing_index_name};
use super::templates::{IndexTemplate, Templates};

/// What a first write to a name creates.
pub struct Plan {
    pub index: IndexRecord,
    stream: Option<StreamRecord>,
}

impl Plan {
    pub fn automatic(snapshot: &Snapshot, name: &str, now: i64) -> Result<Self> {
        let (name, templates) = (resolve_index_name(name, now)?, Templates::load(snapshot)?);
        let winner = templates.winner(&name);
        if winner.is_none_or(|(_, template)| template.allow_auto_create.is_none() && template.data_stream.is_none()) {
            check_auto_create(snapshot, &name)?;
        }
        match winner {
            Some((template_name, template)) if template.allow_auto_create == Some(false) => {
                let reason = format!("composable template [{template_name}] forbids index auto creation");
                Err(Error::index_not_found(&name).caused_by(Error::illegal_argument(reason)))
            }
            Some((_, template)) if template.data_stream.is_some() => Self::stream(&templates, &name, 1, now),
            _ => Ok(Self { index: plain_index(&templates, &name, &Parts::default(), now)?, stream: None }),
        }
    }

    /// A data stream as its template makes it now, with its index of this generation.
    pub fn stream(templates: &Templates, name: &str, generation: u64, now: i64) -> Result<Self> {
        check_name("index", name)?;
        let Some((template_name, template)) =
            templates.winner(name).filter(|(_, template)| template.data_stream.is_some())
        else {
            return Err(Error::illegal_argument(format!("no matching index template found for data stream [{name}]")));
        };
        let layers = templates.layers_of(template)?;
        let mut index = compose(&backing_index_name(name, generation, now), name, &layers, true)?;
        (index.data_stream, index.created_millis) = (Some(name.into()), now);
        index.settings.insert("index.hidden".into(), "true".into());
        let lifecycle = layers.iter().rev().find_map(|layer| layer.lifecycle.clone());
        let stream =
            StreamRecord { template: template_name.into(), generation, lifecycle, meta: template.about.meta.clone() };
        Ok(Self { index, stream: Some(stream) })
    }

    pub fn commit(self, snapshot: &Snapshot, transaction: &mut Transaction) -> Result<()> {
        if let Some((name, stream)) = self.index.data_stream.as_ref().zip(self.stream) {
            transaction.put(name, &stream)?;
        }
        let mut draft = Draft::new(snapshot);
        draft.add(self.index)?;
        draft.commit(transaction)
    }
}

/// Returns the index's name.
pub fn create_index(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    name: &str,
    request: &Parts,
    now: i64,
) -> Result<String> {
    let rights = snapshot.caller_rights()?;
    rights.require_name(Privilege::Create, &resolve_index_name(name, now)?)?;
    let index = plain_index(&Templates::load(snapshot)?, name, request, now)?;
    check_aliases(&rights, request.aliases.keys(), &index)?;
    let name = index.name.clone();
    Plan { index, stream: None }.commit(snapshot, transaction).map(|()| name)
}

/// Checks the aliases that a request gives to a new index. Those from templates were checked with the templates.
pub fn check_aliases<'a>(
    rights: &Rights,
    mut aliases: impl Iterator<Item = &'a String>,
    index: &IndexRecord,
) -> Result<()> {
    let bare = IndexRecord::new(&index.name);
    aliases.try_for_each(|alias| rights.check_alias(&alias_name(alias, &index.name, index.created_millis)?, &bare))
}

fn alias_name(alias: &str, owner: &str, now: i64) -> Result<String> {
    Ok(resolve_index_name(&alias.replace("{index}", owner), now)?.into_owned())
}

/// An index that belongs to no data stream. It remembers date math in its name, for the indices that follow it.
pub fn plain_index(templates: &Templates, provided: &str, request: &Parts, now: i64) -> Result<IndexRecord> {
    let name = &*resolve_index_name(provided, now)?;
    check_name("index", name)?;
    let mut layers = match templates.winner(name) {
        Some((template_name, IndexTemplate { data_stream: Some(_), .. })) => {
            return Err(Error::illegal_argument(format!(
                "cannot create index with name [{name}], because it matches with template [{template_name}] that \
                 creates data streams only, use create data stream api instead"
            )));
        }
        Some((_, template)) => templates.layers_of(template)?,
        None => templates.legacy_layers(name),
    };
    layers.push(request);
    let mut index = IndexRecord { created_millis: now, ..compose(name, name, &layers, false)? };
    if name != provided {
        index.settings.insert(PROVIDED_NAME.into(), provided.into());
    }
    Ok(index)
}

/// Later layers win. `owner` stands in for `{index}` in the names of aliases.
pub fn compose(name: &str, owner: &str, layers: &[&Parts], is_stream: bool) -> Result<IndexRecord> {
    let mut index = IndexRecord::new(name);
    index.settings = layers.iter().flat_map(|layer| layer.settings.clone()).collect();
    index.settings.retain(|_, value| !value.is_null());
    index.shards = index.setting(SHARDS).and_then(|count| count.parse().ok()).unwrap_or(1);
    for (alias, definition) in layers.iter().flat_map(|layer| &layer.aliases) {
        let alias = alias_name(alias, owner, index.created_millis)?;
        check_name("alias", &alias)?;
        index.aliases.insert(alias, definition.clone());
    }
    let mappings = layers.iter().filter_map(|layer| layer.mappings.as_ref());
    let mapping = compose_mapping(mappings, &index.settings, is_stream).map_err(|cause| {
        Error::invalid("mapper_parsing_exception", format!("Failed to parse mapping: {}", cause.reason()))
            .caused_by(cause)
    })?;
    index.mapping = mapping.to_stored_json();
    Ok(index)
}

fn compose_mapping<'a>(
    layers: impl Iterator<Item = &'a Value>,
    settings: &Settings,
    is_stream: bool,
) -> Result<Mapping> {
    let base = if is_stream {
        json!({"_data_stream_timestamp": {"enabled": true}, "properties": {TIMESTAMP: {"type": "date"}}})
    } else {
        json!({})
    };
    let mapping = Mapping::with_settings(&base, settings)?.overlay(layers)?;
    if is_stream && !mapping.field(TIMESTAMP).is_some_and(|field| field.field_type.is_date()) {
        return Err(Error::illegal_argument(format!(
            "data stream timestamp field [{TIMESTAMP}] must be a [date] or [date_nanos]"
        )));
    }
    Ok(mapping)
}
