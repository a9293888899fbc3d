//! The body of an update, and its script.

use std::sync::Arc;

use quick_cache::sync::Cache;
use serde_json::Value as Json;
use sluicer_catalog::Snapshot;
use sluicer_document::{Arena, Map, SourceFilter, Value, json};
use sluicer_error::{Error, Result};
use sluicer_painless::{Context, Script, ScriptSource, ScriptSpec};
use sluicer_proto::ingest::v1::SourceSelection;

use crate::write::batch::Op;

const CACHED_SCRIPTS: usize = 256;

/// Compiled update scripts, by their source. Parameters are given to each run, so updates that differ share one.
pub struct Scripts(Cache<String, Arc<Script>>);

impl Default for Scripts {
    fn default() -> Self {
        Self(Cache::new(CACHED_SCRIPTS))
    }
}

impl Scripts {
    pub fn compile(&self, snapshot: &Snapshot, script: Value<'_>) -> Result<Arc<Script>> {
        let spec = ScriptSpec { params: serde_json::Map::new(), ..ScriptSpec::parse(json::to_serde(script)?)? };
        let compile = || spec.compile(Context::Update, &[], |id| snapshot.stored_script(id)).map(Arc::new);
        let source = match &spec.source {
            ScriptSource::Inline(source) => Some(source.clone()),
            ScriptSource::Stored(id) => snapshot.stored_script(id),
        };
        source.map_or_else(compile, |source| self.0.get_or_insert_with(&source, compile))
    }
}

#[derive(Default)]
pub struct Body<'a> {
    pub doc: Option<Map<'a>>,
    pub upsert: Option<Map<'a>>,
    pub script: Option<Value<'a>>,
    pub doc_as_upsert: bool,
    pub scripted_upsert: bool,
    pub detect_noop: bool,
    pub if_seq_no: Option<i64>,
    pub if_primary_term: Option<i64>,
    pub return_source: Option<SourceSelection>,
}

impl<'a> Body<'a> {
    pub fn parse(arena: &'a Arena, op: Op<'a>) -> Result<Self> {
        let options = op.options();
        let mut body = Self {
            detect_noop: true,
            if_seq_no: options.if_seq_no,
            if_primary_term: options.if_primary_term,
            return_source: options.return_source.clone(),
            ..Self::default()
        };
        let members = json::parse_document(arena, op.source())?.root.fields(arena);
        members.filter(|(_, value)| !value.is_null()).try_for_each(|(key, value)| body.set(arena, key, value))?;
        let problem = match body {
            Self { doc: None, script: None, .. } => "script or doc is missing",
            Self { doc: Some(_), script: Some(_), .. } => "can't provide both script and doc",
            Self { doc: None, doc_as_upsert: true, .. } => "doc must be specified if doc_as_upsert is enabled",
            Self { if_seq_no: Some(_), .. } if body.upsert.is_some() || body.doc_as_upsert => {
                "upsert requests don't support `if_seq_no` and `if_primary_term`"
            }
            _ => return Ok(body),
        };
        Err(Error::validation(problem))
    }

    fn set(&mut self, arena: &'a Arena, key: &str, value: Value<'a>) -> Result<()> {
        let invalid =
            |problem: String| Error::invalid("x_content_parse_exception", format!("[UpdateRequest] {problem}"));
        let wrong = |wanted| invalid(format!("[{key}] must be {wanted}, but is [{value}]"));
        let object = || value.as_map().map(Some).ok_or_else(|| wrong("an object"));
        let flag = || value.to_text(arena).parse().map_err(|_| wrong("true or false"));
        let number = || value.to_text(arena).parse().map(Some).map_err(|_| wrong("an integer"));
        match key {
            "doc" => self.doc = object()?,
            "upsert" => self.upsert = object()?,
            "script" => self.script = Some(value),
            "doc_as_upsert" => self.doc_as_upsert = flag()?,
            "scripted_upsert" => self.scripted_upsert = flag()?,
            "detect_noop" => self.detect_noop = flag()?,
            "if_seq_no" => self.if_seq_no = number()?,
            "if_primary_term" => self.if_primary_term = number()?,
            "_source" => self.return_source = Some(source_selection(json::to_serde(value)?)?),
            _ => return Err(invalid(format!("unknown field [{key}]"))),
        }
        Ok(())
    }
}

fn source_selection(json: Json) -> Result<SourceSelection> {
    let wanted = |SourceFilter { includes, excludes }| SourceSelection { none: false, includes, excludes };
    Ok(SourceFilter::parse(json)?.map_or(SourceSelection { none: true, ..SourceSelection::default() }, wanted))
}
