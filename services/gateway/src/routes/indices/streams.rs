//! Data streams and their lifecycles.

use serde_json::{Value, json};
use sluicer_document::json::parse_definition;
use sluicer_error::Result;
use sluicer_proto::ingest::v1 as pb;
use sluicer_rpc::from_status;

use super::{service, shards_json};
use crate::rest::{Call, Reply, Router};

pub fn add(router: &mut Router) {
    let options = ["expand_wildcards include_defaults"];
    router.add("PUT", "/_data_stream/{name}", &[], create);
    router.add("GET HEAD", "/_data_stream /_data_stream/{name}", &options, get);
    router.add("DELETE", "/_data_stream/{name}", &options, delete);
    router.add("GET", "/_data_stream/_stats /_data_stream/{name}/_stats", &options, stats);
    router.add("GET", "/_data_stream/{name}/_lifecycle", &options, get_lifecycle);
    router.add("PUT", "/_data_stream/{name}/_lifecycle", &options, |call| async move {
        set_lifecycle(&call, call.json()?.to_string()).await
    });
    router.add("DELETE", "/_data_stream/{name}/_lifecycle", &options, |call| async move {
        set_lifecycle(&call, String::new()).await
    });
}

async fn list(call: &Call, include_stats: bool) -> Result<Vec<pb::DataStream>> {
    let request = pb::ListDataStreamsRequest { names: call.list("name"), include_stats, ..Default::default() };
    Ok(service(call).list_data_streams(request).await.map_err(from_status)?.into_inner().data_streams)
}

async fn create(call: Call) -> Result<Reply> {
    service(&call)
        .create_data_stream(pb::CreateDataStreamRequest { name: call.string("name") })
        .await
        .map_err(from_status)?;
    Ok(Reply::acknowledged())
}

async fn get(call: Call) -> Result<Reply> {
    Ok(Reply::json(
        &json!({"data_streams": list(&call, false).await?.iter().map(stream_json).collect::<Result<Value>>()?}),
    ))
}

fn stream_json(stream: &pb::DataStream) -> Result<Value> {
    let index = |index: &pb::Index| json!({"index_name": index.name, "index_uuid": index.uuid});
    let mut json = name_and_lifecycle(stream)?;
    let managed_by = match (stream.lifecycle_policy.is_empty(), json["lifecycle"]["enabled"] == true) {
        (false, _) => "Index Lifecycle Management",
        (true, true) => "Data stream lifecycle",
        (true, false) => "Unmanaged",
    };
    json["timestamp_field"] = json!({"name": "@timestamp"});
    json["indices"] = stream.indices.iter().map(index).collect();
    (json["generation"], json["status"], json["template"]) =
        (json!(stream.generation), json!("GREEN"), json!(stream.template));
    (json["next_generation_managed_by"], json["prefer_ilm"]) = (managed_by.into(), true.into());
    for flag in ["hidden", "system", "replicated", "rollover_on_write"] {
        json[flag] = false.into();
    }
    if !stream.lifecycle_policy.is_empty() {
        json["ilm_policy"] = json!(stream.lifecycle_policy);
    }
    if !stream.meta.is_empty() {
        json["_meta"] = parse_definition(&stream.meta)?;
    }
    Ok(json)
}

fn name_and_lifecycle(stream: &pb::DataStream) -> Result<Value> {
    let mut json = json!({"name": stream.name});
    if !stream.lifecycle.is_empty() {
        json["lifecycle"] = parse_definition(&stream.lifecycle)?;
    }
    Ok(json)
}

async fn delete(call: Call) -> Result<Reply> {
    service(&call)
        .delete_data_streams(pb::DeleteDataStreamsRequest { names: call.list("name") })
        .await
        .map_err(from_status)?;
    Ok(Reply::acknowledged())
}

async fn stats(call: Call) -> Result<Reply> {
    let streams = list(&call, true).await?;
    let bytes = |stream: &pb::DataStream| {
        stream.indices.iter().filter_map(|index| index.stats).map(|stats| stats.bytes).sum::<u64>()
    };
    let one = |stream: &pb::DataStream| json!({"data_stream": stream.name, "backing_indices": stream.indices.len(), "store_size_bytes": bytes(stream)});
    let indices = || streams.iter().flat_map(|stream| &stream.indices);
    Ok(Reply::json(&json!({
        "_shards": shards_json(indices().map(|index| index.shards).sum()),
        "data_stream_count": streams.len(),
        "backing_indices": indices().count(),
        "total_store_size_bytes": streams.iter().map(bytes).sum::<u64>(),
        "data_streams": streams.iter().map(one).collect::<Value>(),
    })))
}

async fn get_lifecycle(call: Call) -> Result<Reply> {
    Ok(Reply::json(
        &json!({"data_streams": list(&call, false).await?.iter().map(name_and_lifecycle).collect::<Result<Value>>()?}),
    ))
}

async fn set_lifecycle(call: &Call, lifecycle: String) -> Result<Reply> {
    let request = pb::SetDataStreamLifecycleRequest { names: call.list("name"), lifecycle };
    service(call).set_data_stream_lifecycle(request).await.map_err(from_status)?;
    Ok(Reply::acknowledged())
}
