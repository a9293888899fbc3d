//! What clients and shippers ask before they start.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::controller::v1::cluster_service_client::ClusterServiceClient;
use sluicer_proto::controller::v1::{GetClusterRequest, GetClusterResponse};
use sluicer_proto::ingest::v1::pipeline_service_client::PipelineServiceClient;
use sluicer_proto::ingest::v1::{ListIndicesRequest, ListProcessorsRequest};
use sluicer_rpc::{client, from_status};

use super::cat::{Cell, Column, TABLE, table};
use super::indices::list_indices;
use crate::rest::{Call, Reply, Router};

/// Clients choose their behaviour by this, so it is the version of Elasticsearch that Sluicer follows.
const ELASTICSEARCH_VERSION: &str = "8.19.0";
const CLUSTER_NAME: &str = "sluicer";
const BUILD_DATE: &str = "1970-01-01T00:00:00.000Z";
const FEATURES: [(&str, bool); 7] = [
    ("data_streams", true),
    ("enrich", true),
    ("ilm", true),
    ("ml", false),
    ("monitoring", false),
    ("security", true),
    ("transform", true),
];

pub fn add(router: &mut Router) {
    router.add("GET HEAD", "/", &[], banner);
    router.add("GET", "/_license", &["local accept_enterprise"], license);
    let waits = "wait_for_status wait_for_active_shards wait_for_events wait_for_nodes \
                 wait_for_no_relocating_shards wait_for_no_initializing_shards";
    router.add("GET", "/_cluster/health /_cluster/health/{index}", &[waits, "local expand_wildcards"], health);
    router.add("GET", "/_cat/health", &[TABLE, "ts"], health_table);
    router.add("GET", "/_xpack", &["accept_enterprise"], features);
    router.add("GET", "/_nodes /_nodes/{choice} /_nodes/{node}/{choice}", &["flat_settings"], nodes);
}

async fn cluster(call: &Call) -> Result<GetClusterResponse> {
    let reply = client!(call.node, ClusterServiceClient).get_cluster(GetClusterRequest::default()).await;
    Ok(reply.map_err(from_status)?.into_inner())
}

async fn banner(call: Call) -> Result<Reply> {
    let cluster = cluster(&call).await?;
    Ok(Reply::json(&json!({
        "name": CLUSTER_NAME,
        "cluster_name": CLUSTER_NAME,
        "cluster_uuid": cluster.uuid,
        "version": {
            "number": ELASTICSEARCH_VERSION,
            "build_flavor": "default",
            "build_type": "sluicer",
            "build_hash": cluster.version,
            "build_date": BUILD_DATE,
            "build_snapshot": false,
            "lucene_version": "9.12.2",
            "minimum_wire_compatibility_version": "7.17.0",
            "minimum_index_compatibility_version": "7.0.0",
        },
        "tagline": "You Know, for Search",
    })))
}

/// Shippers stop unless they see an active licence. Sluicer needs none.
async fn license(call: Call) -> Result<Reply> {
    let uid = cluster(&call).await?.uuid;
    Ok(Reply::json(&json!({"license": {"uid": uid, "type": "basic", "status": "active", "issued_to": CLUSTER_NAME}})))
}

/// Beats 7 and Logstash 7 look here for lifecycle policies.
async fn features(call: Call) -> Result<Reply> {
    let cluster = cluster(&call).await?;
    let features = FEATURES.map(|(name, has)| (name, json!({"available": has, "enabled": has})));
    Ok(Reply::json(&json!({
        "build": {"hash": cluster.version, "date": BUILD_DATE},
        "license": {"uid": cluster.uuid, "type": "basic", "mode": "basic", "status": "active"},
        "features": Value::from_iter(features),
    })))
}

/// Clients that sniff, and Filebeat's modules, read this. The only node that they can use is the one they called.
async fn nodes(call: Call) -> Result<Reply> {
    let known = |word: &String| ["_all", "_local", CLUSTER_NAME, "http", "ingest"].contains(&word.as_str());
    if let Some(other) = [call.list("node"), call.list("choice")].concat().iter().find(|word| !known(word)) {
        return Err(Error::unsupported(format_args!("[{other}] in [_nodes]")));
    }
    let host = call.header("host").ok_or_else(|| Error::illegal_argument("[_nodes] needs a Host header"))?;
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let usual_port = if call.header("x-forwarded-proto") == Some("https") { 443 } else { 80 };
    let address = if has_port { host.into() } else { format!("{host}:{usual_port}") };
    let processors = client!(call.node, PipelineServiceClient).list_processors(ListProcessorsRequest {}).await;
    let processors = processors.map_err(from_status)?.into_inner().names.into_iter().map(|name| json!({"type": name}));
    Ok(Reply::json(&json!({
        "_nodes": {"total": 1, "successful": 1, "failed": 0},
        "cluster_name": CLUSTER_NAME,
        "nodes": {CLUSTER_NAME: {
            "name": CLUSTER_NAME,
            "version": ELASTICSEARCH_VERSION,
            "build_flavor": "default",
            "roles": ["data", "ingest", "master", "transform"],
            "http": {"publish_address": address},
            "ingest": {"processors": Value::from_iter(processors)},
        }},
    })))
}

/// Shards open on demand and have no replicas, so a cluster whose roles have all joined is green.
async fn green_cluster(call: &Call) -> Result<GetClusterResponse> {
    call.node.peers().all_joined().await?;
    cluster(call).await
}

fn node_count(cluster: &GetClusterResponse) -> usize {
    cluster.nodes.len()
}

/// An index that does not exist is red, as it is in Elasticsearch once the wait for it has timed out.
async fn health(call: Call) -> Result<Reply> {
    let (mut cluster, mut is_missing) = (green_cluster(&call).await?, false);
    if call.param("index").is_some() {
        match list_indices(&call, ListIndicesRequest::default()).await {
            Ok(indices) => cluster.shards = indices.iter().map(|index| index.shards).sum(),
            Err(error) if error.kind() == Kind::NotFound => (cluster.shards, is_missing) = (0, true),
            Err(error) => return Err(error),
        }
    }
    let reply = Reply::json(&json!({
        "cluster_name": CLUSTER_NAME,
        "status": if is_missing { "red" } else { "green" },
        "timed_out": is_missing,
        "number_of_nodes": node_count(&cluster),
        "number_of_data_nodes": 1,
        "active_primary_shards": cluster.shards,
        "active_shards": cluster.shards,
        "relocating_shards": 0,
        "initializing_shards": 0,
        "unassigned_shards": 0,
        "unassigned_primary_shards": 0,
        "delayed_unassigned_shards": 0,
        "number_of_pending_tasks": 0,
        "number_of_in_flight_fetch": 0,
        "task_max_waiting_in_queue_millis": 0,
        "active_shards_percent_as_number": 100.0,
    }));
    Ok(reply.status(if is_missing { 408 } else { 200 }))
}

async fn health_table(call: Call) -> Result<Reply> {
    type Row = (DateTime<Utc>, GetClusterResponse);
    let (shards, none) = (|(_, cluster): &Row| Cell::Number(cluster.shards.into()), |_: &Row| Cell::Number(0));
    let columns: [Column<Row>; _] = [
        Column::new("epoch,t,time", "seconds since 1970", |(now, _)| Cell::Text(now.timestamp().to_string())),
        Column::new("timestamp,ts,hms", "the time in UTC", |(now, _)| Cell::Text(now.format("%T").to_string())),
        Column::new("cluster,cl", "cluster name", |_| CLUSTER_NAME.into()),
        Column::new("status,st", "health status", |_| "green".into()),
        Column::new("node.total,nt", "processes", |(_, cluster)| Cell::Number(node_count(cluster) as u64)),
        Column::new("node.data,nd", "processes that hold shards", |_| Cell::Number(1)),
        Column::new("shards,sh", "number of shards", shards),
        Column::new("pri,p", "the same, as there are no replicas", shards),
        Column::new("relo,r", "relocating shards", none),
        Column::new("init,i", "initializing shards", none),
        Column::new("unassign,u", "unassigned shards", none),
        Column::new("pending_tasks,pt", "pending tasks", none),
        Column::new("active_shards_percent,asp", "share of shards that are active", |_| "100.0%".into()),
    ];
    let columns = &columns[if call.bool("ts")? == Some(false) { 2 } else { 0 }..];
    table(&call, columns, vec![(Utc::now(), green_cluster(&call).await?)])
}
