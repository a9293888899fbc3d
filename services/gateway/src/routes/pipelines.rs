//! Ingest pipelines and stored scripts.

use serde_json::{Map, Value, json};
use sluicer_document::json::parse_definition;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::pipeline_service_client::PipelineServiceClient;
use sluicer_proto::ingest::v1::{self as pb, RunCounts};
use sluicer_rpc::{Peers, client, from_status};

use crate::rest::{Call, Reply, Router};

pub fn add(router: &mut Router) {
    router.add("PUT", "/_ingest/pipeline/{id}", &["if_version"], put);
    router.add("GET", "/_ingest/pipeline /_ingest/pipeline/{id}", &["summary"], get);
    router.add("DELETE", "/_ingest/pipeline/{id}", &[], delete);
    router.add("GET POST", "/_ingest/pipeline/_simulate /_ingest/pipeline/{id}/_simulate", &["verbose"], simulate);
    router.add("GET POST", "/_ingest/_simulate /_ingest/{index}/_simulate", &["pipeline"], simulate_ingest);
    router.add("GET", "/_ingest/processor/grok", &["ecs_compatibility s"], grok_patterns);
    router.add("GET", "/_nodes/stats/ingest /_nodes/{node}/stats/ingest", &[], stats);
    router.add("PUT POST", "/_scripts/{id} /_scripts/{id}/{context}", &["context"], put_script);
    router.add("GET", "/_scripts/{id}", &[], get_script);
    router.add("DELETE", "/_scripts/{id}", &[], delete_script);
    router.add("GET POST", "/_scripts/painless/_execute", &[], execute_script);
    router.add("GET", "/_cluster/state/metadata", &[], list_scripts);
}

fn service(call: &Call) -> PipelineServiceClient<Peers> {
    client!(call.node, PipelineServiceClient)
}

async fn put(call: Call) -> Result<Reply> {
    let pipeline = Some(pb::Pipeline { id: call.string("id"), definition: call.required_text()? });
    let request = pb::PutPipelineRequest { pipeline, if_version: call.number("if_version")? };
    service(&call).put_pipeline(request).await.map_err(from_status)?;
    Ok(Reply::acknowledged())
}

async fn get(call: Call) -> Result<Reply> {
    let (request, is_summary) =
        (pb::ListPipelinesRequest { ids: call.list("id"), ..Default::default() }, call.flag("summary")?);
    let found = service(&call).list_pipelines(request).await.map_err(from_status)?.into_inner().pipelines;
    let status = if found.is_empty() { 404 } else { 200 };
    let member = |pipeline: pb::Pipeline| {
        Ok((pipeline.id, if is_summary { json!({}) } else { parse_definition(pipeline.definition)? }))
    };
    Ok(Reply::json(&Value::Object(found.into_iter().map(member).collect::<Result<_>>()?)).status(status))
}

async fn delete(call: Call) -> Result<Reply> {
    service(&call).delete_pipeline(pb::DeletePipelineRequest { id: call.string("id") }).await.map_err(from_status)?;
    Ok(Reply::acknowledged())
}

async fn simulate(call: Call) -> Result<Reply> {
    let (id, definition, verbose) = (call.string("id"), call.required_text()?, call.flag("verbose")?);
    let response = service(&call).simulate_pipeline(pb::SimulatePipelineRequest { id, definition, verbose }).await;
    Ok(simulated(&response.map_err(from_status)?.into_inner().docs))
}

async fn simulate_ingest(call: Call) -> Result<Reply> {
    let (index, pipeline, definition) = (call.string("index"), call.string("pipeline"), call.required_text()?);
    let response = service(&call).simulate_ingest(pb::SimulateIngestRequest { index, pipeline, definition }).await;
    Ok(simulated(&response.map_err(from_status)?.into_inner().docs))
}

fn simulated(docs: &[String]) -> Reply {
    Reply::raw_json(format!(r#"{{"docs":[{}]}}"#, docs.join(",")))
}

async fn grok_patterns(call: Call) -> Result<Reply> {
    let request = pb::ListGrokPatternsRequest { ecs_compatibility: call.string("ecs_compatibility") };
    let patterns = service(&call).list_grok_patterns(request).await.map_err(from_status)?.into_inner().patterns;
    Ok(Reply::json(&json!({"patterns": patterns})))
}

async fn stats(call: Call) -> Result<Reply> {
    let response = service(&call).get_pipeline_stats(pb::GetPipelineStatsRequest {}).await.map_err(from_status)?;
    let (mut total, mut pipelines) = (RunCounts::default(), Map::new());
    for pipeline in response.into_inner().pipelines {
        let own = pipeline.total.unwrap_or_default();
        total.count += own.count;
        total.failed += own.failed;
        total.time_nanos += own.time_nanos;
        let processors = pipeline.processors.into_iter().map(|processor| {
            json!({processor.name: {"type": processor.r#type, "stats": counts(processor.counts.unwrap_or_default())}})
        });
        let mut described = counts(own);
        described["processors"] = processors.collect();
        pipelines.insert(pipeline.id, described);
    }
    Ok(Reply::json(&json!({
        "_nodes": {"total": 1, "successful": 1, "failed": 0},
        "cluster_name": "sluicer",
        "nodes": {"sluicer": {"name": "sluicer", "ingest": {"total": counts(total), "pipelines": pipelines}}},
    })))
}

fn counts(RunCounts { count, failed, time_nanos }: RunCounts) -> Value {
    json!({"count": count, "time_in_millis": time_nanos / 1_000_000, "current": 0, "failed": failed})
}

async fn put_script(call: Call) -> Result<Reply> {
    let (id, definition, context) = (call.string("id"), call.required_text()?, call.string("context"));
    service(&call).put_script(pb::PutScriptRequest { id, definition, context }).await.map_err(from_status)?;
    Ok(Reply::acknowledged())
}

async fn get_script(call: Call) -> Result<Reply> {
    let id = call.string("id");
    let response = service(&call).get_script(pb::GetScriptRequest { id: id.clone() }).await.map_err(from_status)?;
    Ok(match response.into_inner().source {
        Some(source) => {
            Reply::json(&json!({"_id": id, "found": true, "script": {"lang": "painless", "source": source}}))
        }
        None => Reply::json(&json!({"_id": id, "found": false})).status(404),
    })
}

/// Elasticsearch lists its scripts only as a part of the cluster's state, and Sluicer has no other part of that.
async fn list_scripts(call: Call) -> Result<Reply> {
    let wanted = call.list("filter_path");
    if wanted.is_empty() || !wanted.iter().all(|path| path.starts_with("metadata.stored_scripts")) {
        return Err(Error::unsupported("the cluster's state without [filter_path=metadata.stored_scripts]"));
    }
    let found = service(&call).list_scripts(pb::ListScriptsRequest::default()).await.map_err(from_status)?;
    let scripts = found.into_inner().scripts.into_iter();
    let scripts = scripts.map(|script| (script.id, json!({"lang": "painless", "source": script.source})));
    Ok(Reply::json(&json!({"metadata": {"stored_scripts": Value::from_iter(scripts)}})))
}

async fn delete_script(call: Call) -> Result<Reply> {
    service(&call).delete_script(pb::DeleteScriptRequest { id: call.string("id") }).await.map_err(from_status)?;
    Ok(Reply::acknowledged())
}

async fn execute_script(call: Call) -> Result<Reply> {
    let request = pb::ExecuteScriptRequest { definition: call.required_text()? };
    let result = service(&call).execute_script(request).await.map_err(from_status)?.into_inner().result;
    Ok(Reply::json(&json!({"result": result})))
}
