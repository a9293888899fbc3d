//! Tests of the crate as a whole, and what they share.

mod databases;
mod paths;
mod paused;
mod reference;
mod runner;
mod simulate;

use std::cell::Cell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use rand::prelude::*;
use serde_json::{Value as Json, json};
use sluicer_document::{Arena, Value, json};
use sluicer_error::{Error, Result};

use crate::{Definitions, Document, EnrichPolicy, Lookup, Metadata, Outcome, Pipeline, Rows, Runtime};

const INDEX: &str = "logs-generic-default";
const NOW: DateTime<Utc> = DateTime::from_timestamp_nanos(1_700_000_000_123_000_000);
const USERS: [(i64, &str); 2] = [(1, r#"{"id":1,"name":"Ann"}"#), (2, r#"{"id":2,"name":"Bo"}"#)];

/// Has the stored script `double` and the policies `users`, `pairs` (which echoes its key) and `away`.
#[derive(Default)]
pub(crate) struct Host {
    pipelines: HashMap<String, Pipeline>,
    folder: Option<PathBuf>,
    tables_are_unloaded: Cell<bool>,
    looked_ahead: Cell<usize>,
}

impl Definitions for Host {
    fn stored_script(&self, id: &str) -> Option<String> {
        (id == "double").then(|| "ctx.a *= 2".into())
    }

    fn enrich_policy(&self, name: &str) -> Option<EnrichPolicy> {
        let key_fields = if name == "pairs" { 2 } else { 1 };
        ["users", "pairs", "away"].contains(&name).then_some(EnrichPolicy { is_geo_match: false, key_fields })
    }

    fn geoip_folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }
}

impl Runtime for Host {
    fn pipeline(&self, name: &str) -> Option<&Pipeline> {
        self.pipelines.get(name)
    }

    fn lookup<'a>(&'a self, request: &Lookup<'a>) -> Result<Option<Rows<'a>>> {
        let rows = rows_for(request)?;
        Ok((!self.tables_are_unloaded.get()).then_some(rows))
    }

    fn look_ahead(&self, requests: &[&Lookup<'_>]) {
        self.looked_ahead.set(self.looked_ahead.get() + requests.len());
    }
}

fn rows_for<'a>(request: &Lookup<'a>) -> Result<Rows<'a>> {
    let rows: Vec<_> = match (request.policy, request.values) {
        ("pairs", [left, right]) => vec![request.arena.display(format_args!(r#"{{"key":"{left}/{right}"}}"#))],
        ("users", [key]) => {
            let keys = key.as_list().map_or(vec![*key], |list| list.iter().collect());
            USERS.iter().filter(|(id, _)| keys.contains(&Value::integer(*id))).map(|(_, row)| *row).collect()
        }
        _ => return Err(Error::unavailable("the table is away")),
    };
    Ok(request.arena.bump().alloc_slice_fill_iter(rows.into_iter().map(Into::into)))
}

impl Host {
    fn with(mut self, id: &str, definition: Json) -> Self {
        self.pipelines.insert(id.into(), Pipeline::compile(id, &definition, &self).unwrap());
        self
    }

    /// Gives the source with the metadata that has changed, a list of those for a split, or null for a drop.
    fn run(&self, id: &str, source: &Json) -> Result<Json> {
        let arena = Arena::new();
        let mut document = document(&arena, source);
        let outcome = self.pipelines[id].run(&mut document, self)?;
        Ok(show_outcome(&document, outcome))
    }

    pub(crate) fn apply(mut self, processors: Json, source: &Json) -> Result<Json> {
        self.pipelines.insert("main".into(), Pipeline::compile("main", &json!({"processors": processors}), &self)?);
        self.run("main", source)
    }
}

fn document<'a>(arena: &'a Arena, source: &'a Json) -> Document<'a> {
    let root = Value::from_serde(arena, source).as_map().unwrap();
    Document::new(arena, root, Metadata { index: INDEX, ..Metadata::default() }, NOW)
}

fn show_outcome(document: &Document<'_>, outcome: Outcome<'_>) -> Json {
    match outcome {
        Outcome::Keep | Outcome::Rerouted => show(document),
        Outcome::Dropped => Json::Null,
        Outcome::NeedsLookup => json!("needs a lookup"),
        Outcome::Split(parts) => parts.iter().map(|part| show(&part.document)).collect(),
    }
}

fn show(document: &Document<'_>) -> Json {
    let mut shown = json::to_serde(Value::Map(document.root)).unwrap();
    let unchanged: Vec<_> = Metadata { index: INDEX, ..Metadata::default() }.fields().collect();
    for (name, value) in document.metadata.fields().filter(|field| !unchanged.contains(field)) {
        shown[name] = json::to_serde(value).unwrap();
    }
    shown
}

pub(crate) fn apply(processors: Json, source: Json) -> Result<Json> {
    Host::default().apply(processors, &source)
}

/// Seeded texts made of `pieces`. `SLUICER_FUZZ_ITERATIONS` sets how many.
pub(crate) fn random_texts(pieces: &[&str], usual: usize) -> impl Iterator<Item = String> {
    let count = std::env::var("SLUICER_FUZZ_ITERATIONS").map_or(usual, |count| count.parse().unwrap());
    let mut random = StdRng::seed_from_u64(7);
    (0..count).map(move |_| (0..random.random_range(0..9)).map(|_| *pieces.choose(&mut random).unwrap()).collect())
}
