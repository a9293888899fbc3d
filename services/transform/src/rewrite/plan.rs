//! Reads and checks the four requests, so that a bad one fails before any work starts.

use std::collections::HashMap;

use serde_json::{Value, json};
use sluicer_catalog::{Privilege, Resolved, Snapshot, selector};
use sluicer_document::{Options, json};
use sluicer_error::{Error, Result};
use sluicer_painless::{Context, Script, ScriptSpec};
use sluicer_proto::common::v1::IndexSelector;
use sluicer_proto::ingest::v1::{Action, VersionType};
use sluicer_proto::internal::query::v1::ScanRequest;
use sluicer_proto::transform::v1 as pb;
use sluicer_rpc::CallContext;

use super::limits::Limits;
use super::{Destination, Rewrite, Target};

pub fn reindex(request: pb::ReindexRequest, catalog: &Snapshot) -> Result<Rewrite> {
    let mut body = body("reindex", &request.definition)?;
    let mut source = Options::new(PARSE_ERROR, "source", body.take("source").unwrap_or(json!({})))?;
    let mut dest = Options::new(PARSE_ERROR, "dest", body.take("dest").unwrap_or(json!({})))?;
    let mut options = request.options.unwrap_or_default();
    options.batch_size = source.i64("size")?.or(options.batch_size);
    // Here alone, Elasticsearch reports a negative count as a parse error.
    let max_docs = body.usize("max_docs")?.map(|count| count.min(i64::MAX as usize) as i64);
    let (limits, script) = (Limits::take_rest(options, max_docs, &mut body)?, script(&mut body, catalog)?);
    body.finish()?;

    let (indices, pipeline) =
        (source.strings("index")?.unwrap_or_default(), dest.string("pipeline")?.unwrap_or_default());
    let filter = source.take("_source");
    let scan = ScanRequest { source: as_text(filter.clone()), ..scan(selector(&indices), source)? };
    let destination = destination(dest, request.require_alias)?;
    if indices.is_empty() {
        return Err(Error::validation("use _all if you really want to copy from all existing indexes"));
    }
    if filter == Some(json!(false)) {
        return Err(Error::validation("_source:false is not supported in this context"));
    }
    let sources = with_sources(resolve(&scan, catalog, Privilege::Read)?)?;
    let written = catalog.resolve_one(&destination.index, &CallContext::current().principal, Privilege::Write)?;
    if let Some(written) =
        written.filter(|written| sources.iter().any(|source| source.index.uuid == written.index.uuid))
    {
        return Err(Error::validation(format_args!(
            "reindex cannot write into an index its reading from [{}]",
            written.index.name
        )));
    }
    let is_ordered = script.is_some() || !scan.sort.is_empty() || sources.len() > 1;
    Ok(Rewrite { limits, scan, uuids: HashMap::new(), target: Target::Copy(destination), script, pipeline, is_ordered })
}

pub fn update_by_query(request: pb::UpdateByQueryRequest, catalog: &Snapshot) -> Result<Rewrite> {
    let mut body = body("update_by_query", &request.definition)?;
    let (limits, script) = (Limits::take(request.options.unwrap_or_default(), &mut body)?, script(&mut body, catalog)?);
    let mut scan = ScanRequest { routing: request.routing, ..scan(named(request.indices)?, body)? };
    let uuids = uuids(with_sources(narrow(&mut scan, catalog, Privilege::Overwrite)?)?);
    Ok(Rewrite { limits, scan, uuids, target: Target::Update, script, pipeline: request.pipeline, is_ordered: false })
}

pub fn delete_by_query(request: pb::DeleteByQueryRequest, catalog: &Snapshot) -> Result<Rewrite> {
    let mut body = body("delete_by_query", &request.definition)?;
    let limits = Limits::take(request.options.unwrap_or_default(), &mut body)?;
    let mut scan =
        ScanRequest { routing: request.routing, source: "false".into(), ..scan(named(request.indices)?, body)? };
    if scan.query.is_empty() {
        return Err(Error::validation("query is missing"));
    }
    // Named as such, not just resolved to such: an index that appears before the scan must not get Sluicer's rights.
    let mut patterns = scan.indices.iter().flat_map(|selector| &selector.patterns).flat_map(|list| list.split(','));
    let is_failure_store = patterns.all(|pattern| pattern.ends_with(FAILURES));
    let uuids =
        uuids(narrow(&mut scan, catalog, if is_failure_store { Privilege::Manage } else { Privilege::Delete })?);
    let target = Target::Delete { is_failure_store };
    Ok(Rewrite { limits, scan, uuids, target, script: None, pipeline: String::new(), is_ordered: false })
}

pub fn replay(request: pb::ReplayRequest, catalog: &Snapshot) -> Result<Rewrite> {
    let mut body = body("replay", &request.definition)?;
    let limits = Limits::take(request.options.unwrap_or_default(), &mut body)?;
    let (query, pipeline) = (as_text(body.take("query")), body.string("pipeline")?.unwrap_or_default());
    body.finish()?;
    let mut indices = named(request.indices)?;
    let names = indices.patterns.iter().flat_map(|list| list.split(','));
    indices.patterns = names.map(|name| format!("{}{FAILURES}", name.trim_end_matches(FAILURES))).collect();
    // Of several failures of one id, the newest must be the one that ends up stored.
    let sort = json!([{"@timestamp": {"order": "desc", "unmapped_type": "date"}}, {"_seq_no": "desc"}]).to_string();
    let mut scan = ScanRequest { indices: Some(indices), query, sort, ..ScanRequest::default() };
    // It removes the records that it has replayed.
    narrow(&mut scan, catalog, Privilege::Manage)?;
    Ok(Rewrite {
        limits,
        scan,
        uuids: HashMap::new(),
        target: Target::Replay,
        script: None,
        pipeline,
        is_ordered: true,
    })
}

const PARSE_ERROR: &str = "x_content_parse_exception";
const FAILURES: &str = "::failures";

fn body(name: &str, definition: &str) -> Result<Options> {
    Options::new(PARSE_ERROR, name, json::parse_definition(if definition.is_empty() { "{}" } else { definition })?)
}

fn as_text(value: Option<Value>) -> String {
    value.as_ref().map(Value::to_string).unwrap_or_default()
}

/// An empty selector means every index, which is too much to change by leaving a field out.
fn named(indices: Option<IndexSelector>) -> Result<IndexSelector> {
    let is_named =
        |selector: &IndexSelector| selector.patterns.iter().any(|list| list.split(',').any(|name| !name.is_empty()));
    indices
        .filter(is_named)
        .ok_or_else(|| Error::validation("use _all if you really want to change all existing indexes"))
}

fn scan(indices: IndexSelector, mut search: Options) -> Result<ScanRequest> {
    search.refuse(&["remote", "slice"])?;
    if search.take("stored_fields").is_some() {
        return Err(Error::validation("stored_fields is not supported in this context"));
    }
    let [query, sort, runtime_mappings] = ["query", "sort", "runtime_mappings"].map(|key| as_text(search.take(key)));
    search.finish()?;
    Ok(ScanRequest { indices: Some(indices), query, sort, runtime_mappings, ..ScanRequest::default() })
}

fn resolve(scan: &ScanRequest, catalog: &Snapshot, privilege: Privilege) -> Result<Vec<Resolved>> {
    catalog.resolve(&scan.indices.clone().unwrap_or_default(), &CallContext::current().principal, privilege)
}

/// The indices to change. The scan's wildcards would also find those that the caller may only read, so it excludes them.
fn narrow(scan: &mut ScanRequest, catalog: &Snapshot, privilege: Privilege) -> Result<Vec<Resolved>> {
    let (changed, rights) = (resolve(scan, catalog, privilege)?, catalog.caller_rights()?);
    let mut read_only = resolve(scan, catalog, Privilege::Read)?;
    read_only.retain(|one| !rights.allows(privilege, &one.index));
    let selector = scan.indices.get_or_insert_default();
    if let Some(one) = read_only.first().filter(|_| !has_wildcard(selector)) {
        return Err(rights.refusal_on(privilege, &one.index.name));
    }
    selector.patterns.extend(read_only.iter().map(|one| format!("-{}", one.index.name)));
    Ok(changed)
}

/// Only a wildcard lets exclusions follow it.
fn has_wildcard(selector: &IndexSelector) -> bool {
    selector.patterns.iter().flat_map(|list| list.split(',')).any(|pattern| pattern.contains('*') || pattern == "_all")
}

fn uuids(indices: Vec<Resolved>) -> HashMap<String, String> {
    indices.iter().map(|one| (one.index.name.clone(), one.index.uuid.clone())).collect()
}

fn with_sources(indices: Vec<Resolved>) -> Result<Vec<Resolved>> {
    match indices.iter().find(|one| one.index.mapping["_source"]["enabled"] == false) {
        Some(one) => Err(Error::illegal_argument(format!("[{}] didn't store _source", one.index.name))),
        None => Ok(indices),
    }
}

fn script(body: &mut Options, catalog: &Snapshot) -> Result<Option<Script>> {
    let compile = |json| ScriptSpec::parse(json)?.compile(Context::Update, &[], |id| catalog.stored_script(id));
    body.take("script").map(compile).transpose()
}

fn destination(mut dest: Options, require_alias: bool) -> Result<Destination> {
    let action = match dest.string("op_type")?.as_deref() {
        None | Some("index") => Action::Index,
        Some("create") => Action::Create,
        Some(other) => return Err(dest.error(format_args!("[op_type] must be 'create' or 'index', found: [{other}]"))),
    };
    let version_type = match dest.string("version_type")?.as_deref() {
        None | Some("internal") => VersionType::Unspecified,
        Some("external" | "external_gt") => VersionType::External,
        Some("external_gte") => VersionType::ExternalGte,
        Some(other) => return Err(dest.error(format_args!("No version type match [{other}]"))),
    };
    let routing = match dest.string("routing")?.as_deref() {
        None | Some("keep") => None,
        Some("discard") => Some(String::new()),
        Some(other) => {
            let unknown = || Error::validation("routing must be unset, [keep], [discard] or [=<some new value>]");
            Some(other.strip_prefix('=').ok_or_else(unknown)?.to_owned())
        }
    };
    let index = dest.string("index")?;
    dest.finish()?;
    let index = index.filter(|index| !index.is_empty()).ok_or_else(|| Error::validation("index must be specified"))?;
    Ok(Destination { index, action, version_type, routing, require_alias })
}
