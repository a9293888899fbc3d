//! The sizes of indices.

use serde_json::{Value, json};
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1 as pb;

use super::{list_indices, object_of, shards_json};
use crate::rest::{Call, Reply, Router};
use crate::routes::cat::health;

const METRICS: [&str; 3] = ["docs", "store", "segments"];

pub fn add(router: &mut Router) {
    let patterns = "/_stats /_stats/{metric} /{index}/_stats /{index}/_stats/{metric}";
    router.add("GET", patterns, &[Call::SELECTOR, "level forbid_closed_indices"], stats);
}

async fn stats(call: Call) -> Result<Reply> {
    let mut metrics = call.list("metric");
    metrics.retain(|metric| metric != "_all");
    if let Some(metric) = metrics.iter().find(|metric| !METRICS.contains(&metric.as_str())) {
        return Err(Error::unsupported(format_args!("the index metric [{metric}]")));
    }
    let mut indices = list_indices(&call, pb::ListIndicesRequest { include_stats: true, ..Default::default() }).await?;
    indices.retain(|index| !index.closed);
    let shards: u32 = indices.iter().map(|index| index.shards).sum();
    let mut reply = json!({"_shards": shards_json(shards), "_all": sizes(&indices, &metrics)});
    let damaged: u32 = indices.iter().filter(|index| index.stats.is_none()).map(|index| index.shards).sum();
    (reply["_shards"]["successful"], reply["_shards"]["failed"]) = (json!(shards - damaged), json!(damaged));
    let of_index = |index: &pb::Index| {
        let mut json = sizes(std::slice::from_ref(index), &metrics);
        (json["uuid"], json["health"], json["status"]) = (json!(index.uuid), json!(health(index)), json!("open"));
        Ok((index.name.clone(), json))
    };
    match call.param("level").unwrap_or("indices") {
        "cluster" => {}
        "indices" => reply["indices"] = object_of(&indices, of_index)?,
        other => return Err(Error::unsupported(format_args!("statistics at the level [{other}]"))),
    }
    Ok(Reply::json(&reply))
}

/// There are no replicas, so the primaries are the total.
fn sizes(indices: &[pb::Index], metrics: &[String]) -> Value {
    let sum = |count: fn(pb::IndexStats) -> u64| indices.iter().filter_map(|index| index.stats).map(count).sum::<u64>();
    let bytes = sum(|stats| stats.bytes);
    let all = [
        json!({"count": sum(|stats| stats.documents), "deleted": sum(|stats| stats.deleted_documents), "total_size_in_bytes": bytes}),
        json!({"size_in_bytes": bytes, "total_data_set_size_in_bytes": bytes, "reserved_in_bytes": 0}),
        json!({"count": sum(|stats| stats.segments)}),
    ];
    let is_wanted = |name: &str| metrics.is_empty() || metrics.iter().any(|metric| metric == name);
    let wanted: Value = METRICS.into_iter().zip(all).filter(|(name, _)| is_wanted(name)).collect();
    json!({"primaries": wanted, "total": wanted})
}
