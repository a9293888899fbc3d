//! End-to-end tests: real processes, called through the gateway.

mod access;
mod cluster;
mod demo;
mod documents;
mod doors;
mod durability;
mod enrich;
mod errors;
mod faults;
mod jobs;
mod limits;
mod load;
mod main_job;
mod pinot_sql;
mod search;
mod shortcuts;
mod slow_clients;
mod spread;
mod sql;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod transforms;
mod workflows;

use serde_json::Value;

/// A bulk body that indexes each document, under its id if it has one.
fn bulk_body(documents: impl IntoIterator<Item = (Option<String>, Value)>) -> String {
    let line = |(id, source): (Option<String>, Value)| match id {
        Some(id) => format!("{}\n{source}\n", serde_json::json!({"index": {"_id": id}})),
        None => format!("{{\"index\":{{}}}}\n{source}\n"),
    };
    documents.into_iter().map(line).collect()
}
