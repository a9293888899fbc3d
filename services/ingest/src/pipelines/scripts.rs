//! Stored scripts, and scripts that are run on their own.

use serde_json::json;
use sluicer_catalog::{PipelineRecord, ScriptRecord, Snapshot, Transaction, key};
use sluicer_document::{Arena, Options, json};
use sluicer_error::{Error, Result};
use sluicer_painless::{Context, Script, ScriptSource, ScriptSpec};
use sluicer_pipeline::{Definitions, EnrichPolicy, Pipeline};

use super::PipelineSet;
use super::records::Surroundings;

fn read_body(definition: &str) -> Result<(ScriptSpec, Options)> {
    let mut body = Options::new("x_content_parse_exception", "body", json::parse_definition(definition)?)?;
    let script = body.require("script", |body, key| Ok(body.take(key)))?;
    Ok((ScriptSpec::parse(script)?, body))
}

/// Reads a script that is to be stored, and checks that it compiles in `context` and in the pipelines that use it.
pub fn check(pipelines: &PipelineSet, id: &str, definition: &str, context: &str) -> Result<ScriptRecord> {
    let (spec, rest) = read_body(definition)?;
    rest.finish()?;
    let ScriptSource::Inline(source) = spec.source else {
        return Err(Error::illegal_argument("must specify source for stored script"));
    };
    let compile = |context| Script::compile(&source, spec.params, context, &[]).map(drop);
    let as_processor =
        |processor| Pipeline::compile(id, &json!({"processors": [processor]}), &pipelines.surroundings());
    match context {
        "ingest" => as_processor(json!({"script": {"source": source}})).map(drop),
        "processor_conditional" => as_processor(json!({"drop": {"if": source}})).map(drop),
        "update" | "update_by_query" | "reindex" => compile(Context::Update),
        "painless_test" => compile(Context::Test),
        _ => Script::check_syntax(&source),
    }?;
    let replaced = WithScript { id, source: &source, others: pipelines.surroundings() };
    for (user, record) in pipelines.snapshot().list::<PipelineRecord>()? {
        if record.scripts.contains(id) {
            Pipeline::compile(user, &record.definition, &replaced).map_err(|error| error.with("pipeline", user))?;
        }
    }
    Ok(ScriptRecord { source })
}

struct WithScript<'s> {
    id: &'s str,
    source: &'s str,
    others: Surroundings<'s>,
}

impl Definitions for WithScript<'_> {
    fn stored_script(&self, id: &str) -> Option<String> {
        if id == self.id { Some(self.source.into()) } else { self.others.stored_script(id) }
    }

    fn enrich_policy(&self, name: &str) -> Option<EnrichPolicy> {
        self.others.enrich_policy(name)
    }

    fn geoip_folder(&self) -> Option<&std::path::Path> {
        self.others.geoip_folder()
    }
}

pub fn delete(snapshot: &Snapshot, transaction: &mut Transaction, id: &str) -> Result<()> {
    if snapshot.get::<ScriptRecord>(id)?.is_none() {
        return Err(Error::not_found(format!("stored script [{id}] does not exist and cannot be deleted")));
    }
    if let Some(user) = snapshot.referrers(&key::<ScriptRecord>(id)).next() {
        return Err(Error::illegal_argument(format!(
            "stored script [{id}] cannot be deleted because [{user}] uses it"
        )));
    }
    transaction.delete::<ScriptRecord>(id);
    Ok(())
}

pub fn execute(snapshot: &Snapshot, definition: &str) -> Result<String> {
    let (spec, mut rest) = read_body(definition)?;
    if let Some(context) = rest.string("context")?.filter(|context| context != "painless_test") {
        return Err(Error::unsupported(format_args!("executing a script in the context [{context}]")));
    }
    rest.refuse(&["context_setup"])?;
    rest.finish()?;
    let script = spec.compile(Context::Test, &[], |id| snapshot.stored_script(id))?;
    Ok(script.run(&Arena::new(), &[])?.to_string())
}
