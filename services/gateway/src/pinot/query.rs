//! The broker's routes. As in Pinot, a query that fails is answered with status 200 and its `exceptions`, unless
//! the caller lacks a privilege.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderName};
use serde_json::{Value, json};
use sluicer_document::{Options, json::parse_definition};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::query::v1::sql_service_client::SqlServiceClient;
use sluicer_proto::query::v1::{ExecuteSqlRequest, SqlColumn, SqlDialect, SqlList, SqlStatistics};
use sluicer_rpc::{CallContext, Node, client, from_status};

use super::reply::Reply;
use super::request::{Definition, Params};
use crate::sql_text::{Style, to_json};

/// The reply is held whole, since its status comes before its rows.
const MAX_REPLY_BYTES: usize = 128 << 20;
const ERROR_CODE: HeaderName = HeaderName::from_static("x-pinot-error-code");

pub fn routes() -> axum::Router<Node> {
    axum::Router::new().route("/query/sql", route(false)).route("/sql", route(false)).route("/query", route(true))
}

fn route(is_multistage: bool) -> MethodRouter<Node> {
    get(move |State(node), headers, params: Params| async move {
        let sql = params.get("sql").ok_or_else(|| Error::illegal_argument("the parameter [sql] is required"))?;
        answer(node, headers, request(sql.into(), params.get("queryOptions").unwrap_or_default(), is_multistage)?).await
    })
    .post(move |State(node), headers, Definition(body)| async move {
        let mut body = Options::new("illegal_argument_exception", "query", parse_definition(body)?)?;
        let (sql, options) = (body.require("sql", Options::string)?, body.string("queryOptions")?.unwrap_or_default());
        answer(node, headers, request(sql, &options, is_multistage)?).await
    })
}

/// Options are written as `a=1;b=2`.
fn request(query: String, options: &str, is_multistage: bool) -> Result<ExecuteSqlRequest> {
    let mut query_options = BTreeMap::new();
    for option in options.split(';').filter(|option| !option.trim().is_empty()) {
        let invalid = || Error::illegal_argument(format!("the query option [{option}] is not of the form name=value"));
        let (name, value) = option.split_once('=').ok_or_else(invalid)?;
        query_options.insert(name.trim().into(), value.trim().into());
    }
    query_options.extend(is_multistage.then(|| ("useMultistageEngine".into(), "true".into())));
    Ok(ExecuteSqlRequest { query, query_options, dialect: SqlDialect::Pinot.into(), ..ExecuteSqlRequest::default() })
}

#[derive(Default)]
struct Outcome {
    columns: Vec<SqlColumn>,
    /// As JSON, with commas between them.
    rows: String,
    count: usize,
    statistics: SqlStatistics,
}

async fn answer(node: Node, headers: HeaderMap, request: ExecuteSqlRequest) -> Reply {
    let started = Instant::now();
    let outcome = match headers.get("database").filter(|name| !name.is_empty() && *name != "default") {
        Some(_) => Err(Error::unsupported("databases other than [default]")),
        None => run(&node, request).await,
    };
    if let Some(refusal) = outcome.as_ref().err().filter(|error| error.error_type() == "security_exception") {
        return Err(refusal.clone().into());
    }
    let (code, summary) = (outcome.as_ref().map_or_else(error_code, |_| -1), summary(&outcome, started).to_string());
    let body = match outcome {
        Ok(Outcome { columns, rows, .. }) => {
            let (names, types): (Vec<_>, Vec<_>) = columns.into_iter().map(|own| (own.name, own.pinot_type)).unzip();
            let schema = json!({"columnNames": names, "columnDataTypes": types});
            format!(r#"{{"resultTable":{{"dataSchema":{schema},"rows":[{rows}]}},{}"#, &summary[1..])
        }
        Err(_) => summary,
    };
    let plain = [(CONTENT_TYPE, "application/json"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((plain, [(ERROR_CODE, code.to_string())], body).into_response())
}

async fn run(node: &Node, request: ExecuteSqlRequest) -> Result<Outcome> {
    let mut messages = client!(node, SqlServiceClient).execute_sql(request).await.map_err(from_status)?.into_inner();
    let mut outcome = Outcome::default();
    while let Some(message) = messages.message().await.map_err(from_status)? {
        outcome.columns.extend(message.columns);
        outcome.statistics = message.statistics.unwrap_or_default();
        if !message.rows.is_empty() {
            outcome.rows.extend((outcome.count > 0).then_some(','));
            outcome.count += message.rows.len();
            outcome.rows += &node.cpu(move || rows_json(message.rows)).await;
        }
        if outcome.rows.len() > MAX_REPLY_BYTES {
            let reason =
                format!("the result has more than [{MAX_REPLY_BYTES}] bytes; use LIMIT, or stream it over gRPC");
            return Err(Error::new(Kind::TooLarge, "illegal_argument_exception", reason));
        }
    }
    Ok(outcome)
}

fn rows_json(rows: Vec<SqlList>) -> String {
    let row_json = |row: SqlList| row.values.into_iter().map(|cell| to_json(cell, Style::Pinot)).collect::<Value>();
    rows.into_iter().map(|row| row_json(row).to_string()).collect::<Vec<_>>().join(",")
}

/// Clients check the servers before the exceptions, so a failure has them too.
fn summary(outcome: &Result<Outcome>, started: Instant) -> Value {
    let (count, read) = outcome.as_ref().map(|own| (own.count, own.statistics)).unwrap_or_default();
    let exception =
        outcome.as_ref().err().map(|error| json!({"errorCode": error_code(error), "message": error.reason()}));
    json!({
        "numRowsResultSet": count,
        "partialResult": exception.is_some(),
        "exceptions": Vec::from_iter(exception),
        "numGroupsLimitReached": false,
        "timeUsedMs": started.elapsed().as_millis() as u64,
        "requestId": CallContext::current().request_id.as_deref().unwrap_or_default(),
        "brokerId": "sluicer",
        "numDocsScanned": read.rows_scanned,
        "totalDocs": read.total_rows,
        "numServersQueried": 1,
        "numServersResponded": 1,
        "numSegmentsQueried": read.segments,
        "numSegmentsProcessed": read.segments,
        "numSegmentsMatched": if read.rows_scanned > 0 { read.segments } else { 0 },
        "numEntriesScannedInFilter": 0,
        "numEntriesScannedPostFilter": 0,
    })
}

fn error_code(error: &Error) -> i32 {
    match (error.kind(), error.error_type()) {
        (_, "parsing_exception") => 150,
        (Kind::Unauthenticated | Kind::Forbidden, _) => 180,
        (_, "verification_exception") if error.details().contains_key("index") => 190,
        (_, "verification_exception") if error.details().contains_key("column") => 710,
        (Kind::Timeout, _) => 250,
        (_, "invalid_argument_exception" | "arithmetic_exception") => 200,
        (Kind::Invalid, _) => 700,
        _ => 200,
    }
}
