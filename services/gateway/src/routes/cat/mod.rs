//! The `_cat` APIs for indices, aliases, templates and counts.

mod table;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::Value;
use sluicer_document::json::parse_definition;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::{self as pb, TemplateKind};
use sluicer_proto::query::v1::CountRequest;
use sluicer_proto::query::v1::query_service_client::QueryServiceClient;
use sluicer_rpc::{client, from_status};

pub use table::{Cell, Column, TABLE, table};

use super::indices::{list_aliases, list_indices};
use super::templates::list_templates;
use crate::rest::{Call, Reply, Router};

pub fn add(router: &mut Router) {
    router.add("GET", "/_cat/indices /_cat/indices/{index}", &[TABLE, Call::SELECTOR, "health pri"], indices);
    router.add("GET", "/_cat/aliases /_cat/aliases/{name}", &[TABLE, "expand_wildcards"], aliases);
    router.add("GET", "/_cat/templates /_cat/templates/{name}", &[TABLE], templates);
    router.add("GET", "/_cat/count /_cat/count/{index}", &[TABLE], count);
}

pub fn iso_time(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// A member of a definition, or `absent`.
fn member(json: &Value, key: &str, absent: Cell) -> Cell {
    match &json[key] {
        Value::Null => absent,
        Value::String(text) => text.into(),
        Value::Array(items) => {
            Cell::Text(format!("[{}]", items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")))
        }
        other => other.as_u64().map_or_else(|| Cell::Text(other.to_string()), Cell::Number),
    }
}

/// Of an index whose statistics were asked for. A damaged one has none.
pub fn health(index: &pb::Index) -> &'static str {
    if index.closed || index.stats.is_some() { "green" } else { "red" }
}

async fn indices(call: Call) -> Result<Reply> {
    fn size(index: &pb::Index) -> Cell {
        index.stats.map_or(Cell::Empty, |stats| Cell::Bytes(stats.bytes))
    }
    fn count(index: &pb::Index, read: fn(pb::IndexStats) -> u64) -> Cell {
        index.stats.map(read).map_or(Cell::Empty, Cell::Number)
    }
    let columns: [Column<pb::Index>; _] = [
        Column::new("health,h", "current health status", |index| health(index).into()),
        Column::new("status,s", "open or close", |index| if index.closed { "close" } else { "open" }.into()),
        Column::new("index,i,idx", "index name", |index| (&index.name).into()),
        Column::new("uuid,id", "index uuid", |index| (&index.uuid).into()),
        Column::new("pri,p,shards.primary,shardsPrimary", "number of shards", |index| {
            Cell::Number(index.shards.into())
        }),
        Column::new("rep,r,shards.replica,shardsReplica", "number of replicas, of which there are none", |_| {
            Cell::Number(0)
        }),
        Column::new("docs.count,dc,docsCount", "live documents", |index| count(index, |stats| stats.documents)),
        Column::new("docs.deleted,dd,docsDeleted", "deleted documents", |index| {
            count(index, |stats| stats.deleted_documents)
        }),
        Column::extra("creation.date,cd", "when it was created, in milliseconds", |index| {
            Cell::Number(index.created_millis as u64)
        }),
        Column::extra("creation.date.string,cds", "when it was created", |index| {
            Cell::Text(iso_time(index.created_millis))
        }),
        Column::new("store.size,ss,storeSize", "stored size", size),
        Column::new("pri.store.size", "the same, as there are no replicas", size),
        Column::extra("dataset.size", "the same again", size),
        Column::extra("segments.count,sc,segmentsCount", "number of segments", |index| {
            count(index, |stats| stats.segments)
        }),
    ];
    let mut rows = list_indices(&call, pb::ListIndicesRequest { include_stats: true, ..Default::default() }).await?;
    match call.param("health") {
        None => {}
        Some(wanted @ ("green" | "yellow" | "red")) => rows.retain(|index| health(index) == wanted),
        Some(other) => return Err(Error::illegal_argument(format!("unknown cluster health status [{other}]"))),
    }
    table(&call, &columns, rows)
}

async fn aliases(call: Call) -> Result<Reply> {
    struct Row {
        alias: String,
        index: String,
        definition: Value,
    }
    fn option(row: &Row, key: &str) -> Cell {
        member(&row.definition, key, "-".into())
    }
    let columns: [Column<Row>; _] = [
        Column::new("alias,a", "alias name", |row| (&row.alias).into()),
        Column::new("index,i,idx", "the index that it points to", |row| (&row.index).into()),
        Column::new("filter,f,fi", "whether it has a filter", |row| {
            if row.definition["filter"].is_null() { "-" } else { "*" }.into()
        }),
        Column::new("routing.index,ri,routingIndex", "routing for writes", |row| option(row, "index_routing")),
        Column::new("routing.search,rs,routingSearch", "routing for searches", |row| option(row, "search_routing")),
        Column::new("is_write_index,w,isWriteIndex", "whether it takes the writes", |row| {
            option(row, "is_write_index")
        }),
    ];
    let mut rows = Vec::new();
    for found in list_aliases(&call).await?.indices {
        for alias in found.aliases {
            rows.push(Row {
                alias: alias.name,
                index: found.index.clone(),
                definition: parse_definition(alias.definition)?,
            });
        }
    }
    table(&call, &columns, rows)
}

async fn templates(call: Call) -> Result<Reply> {
    let columns: [Column<(String, Value)>; _] = [
        Column::new("name,n", "template name", |(name, _)| name.into()),
        Column::new("index_patterns,t", "the names that it applies to", |(_, json)| {
            member(json, "index_patterns", Cell::Empty)
        }),
        Column::new("order,o,p", "its order or priority", |(_, json)| {
            member(json, "order", member(json, "priority", Cell::Empty))
        }),
        Column::new("version,v", "its version", |(_, json)| member(json, "version", Cell::Empty)),
        Column::new("composed_of,c", "its component templates", |(_, json)| member(json, "composed_of", "".into())),
    ];
    let rows = [list_templates(&call, TemplateKind::Legacy).await?, list_templates(&call, TemplateKind::Index).await?];
    table(&call, &columns, rows.concat())
}

async fn count(call: Call) -> Result<Reply> {
    let columns: [Column<(DateTime<Utc>, u64)>; _] = [
        Column::new("epoch,t,time", "seconds since 1970", |(now, _)| Cell::Text(now.timestamp().to_string())),
        Column::new("timestamp,ts,hms,hhmmss", "the time in UTC", |(now, _)| {
            Cell::Text(now.format("%H:%M:%S").to_string())
        }),
        Column::new("count,dc,docs.count,docsCount", "the number of documents", |(_, count)| {
            Cell::Text(count.to_string())
        }),
    ];
    let request = CountRequest { indices: Some(call.selector()?), ..Default::default() };
    let count = client!(call.node, QueryServiceClient).count(request).await.map_err(from_status)?.into_inner().count;
    table(&call, &columns, vec![(Utc::now(), count)])
}
