//! Writing documents and reading them by id.

mod get;
mod lines;
mod ndjson;
mod options;
mod results;

use std::time::Instant;

use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::{Action, BulkRequest, Operation, OperationOptions};

pub use self::lines::Lines;
use self::ndjson::Defaults;
use self::options::{SOURCE, WRITE, forces_refresh, shared_options, single_options};
use crate::rest::{Call, Reply, Router};

/// Reading a body this large would hold up the other requests of an async thread.
const LARGE_BODY_BYTES: usize = 8 << 20;

pub fn add(router: &mut Router) {
    let conditions = "if_seq_no if_primary_term version version_type";
    let index_params = [WRITE, conditions, "pipeline op_type"];
    router.add("PUT POST", "/{index}/_doc/{id} /{index}/{type}/{id}", &index_params, index);
    router.add("POST", "/{index}/_doc /{index}/{type}", &index_params, index);
    router.add("PUT POST", "/{index}/_create/{id}", &index_params, |call| single(call, Action::Create));
    let update_params = [WRITE, conditions, SOURCE, "pipeline retry_on_conflict lang"];
    router.add("POST", "/{index}/_update/{id}", &update_params, |call| single(call, Action::Update));
    router.add("DELETE", "/{index}/_doc/{id}", &[WRITE, conditions], |call| single(call, Action::Delete));
    let bulk_params = [WRITE, SOURCE, "pipeline list_executed_pipelines"];
    router.add("POST PUT", "/_bulk /{index}/_bulk /{index}/{type}/_bulk", &bulk_params, bulk);
    get::add(router);
}

async fn index(call: Call) -> Result<Reply> {
    let action = match (call.param("op_type"), call.param("id")) {
        // Without an id there is nothing to replace, and only a create may go to a data stream.
        (Some("create"), _) | (None, None) => Action::Create,
        (Some("index") | None, _) => Action::Index,
        (Some(other), _) => {
            return Err(Error::illegal_argument(format!("opType must be 'create' or 'index', found: [{other}]")));
        }
    };
    single(call, action).await
}

async fn single(call: Call, action: Action) -> Result<Reply> {
    if action != Action::Delete {
        require_body(&call)?;
    }
    let forced_refresh = forces_refresh(&call)?;
    let options = OperationOptions { pipelines_after_merge: true, ..single_options(&call)? };
    let operation = Operation {
        action: action.into(),
        id: call.param("id").map(String::from),
        source: call.body.clone(),
        pipeline: call.string("pipeline"),
        options: Some(Box::new(options)),
        ..Operation::default()
    };
    let (index, request_id) = (call.string("index"), request_id(&call));
    let batch = BulkRequest { index, request_id, operations: vec![operation], ..BulkRequest::default() };
    results::single(call.lines.send(&call.node, batch).await?, forced_refresh)
}

async fn bulk(call: Call) -> Result<Reply> {
    require_body(&call)?;
    let (started, forced_refresh) = (Instant::now(), forces_refresh(&call)?);
    let (index, pipeline, options) = (call.string("index"), call.string("pipeline"), shared_options(&call)?);
    let body = call.body.clone();
    let parse = move || ndjson::parse(&body, &Defaults { index, pipeline, options });
    let mut batch = if call.body.len() < LARGE_BODY_BYTES { parse() } else { call.node.cpu(parse).await }?;
    batch.list_executed_pipelines = call.flag("list_executed_pipelines")?;
    let actions: Vec<Action> = batch.operations.iter().map(Operation::action).collect();
    batch.request_id = request_id(&call);
    let response = lines::send(&call.node, batch).await?;
    let body = results::bulk(&response, &actions, call.filter_path().as_ref(), forced_refresh, started.elapsed());
    Ok(Reply::raw_json(body?).already_filtered())
}

fn require_body(call: &Call) -> Result<()> {
    if call.body.is_empty() { Err(Error::invalid("parse_exception", "request body is required")) } else { Ok(()) }
}

fn request_id(call: &Call) -> String {
    call.header("idempotency-key").unwrap_or_default().into()
}
