//! The transform API.

use serde_json::{Value, json};
use sluicer_document::json::parse_definition;
use sluicer_error::{Error, Result};
use sluicer_proto::transform::v1::transform_service_client::TransformServiceClient;
use sluicer_proto::transform::v1::{self as pb, TransformState};
use sluicer_rpc::{Peers, client, from_status};

use super::cat::{Cell, Column, TABLE, iso_time, table};
use crate::rest::{Call, Reply, Router};

/// The version of the format of definitions, as Elasticsearch 8.19 reports it.
const CONFIG_VERSION: &str = "10.0.0";
const LISTING: &str = "allow_no_match from size";

pub fn add(router: &mut Router) {
    router.add("PUT", "/_transform/{id}", &["defer_validation"], create);
    router.add("GET", "/_transform /_transform/{id}", &[LISTING, "exclude_generated"], get);
    router.add("GET", "/_transform/_stats /_transform/{id}/_stats", &[LISTING, "basic"], stats);
    router.add("GET POST", "/_transform/_preview /_transform/{id}/_preview", &[], preview);
    router.add("POST", "/_transform/{id}/_start", &["from wait_for_completion"], start);
    router.add(
        "POST",
        "/_transform/{id}/_stop",
        &["allow_no_match force wait_for_checkpoint wait_for_completion"],
        stop,
    );
    router.add("POST", "/_transform/{id}/_update", &["defer_validation force"], update);
    router.add("POST", "/_transform/{id}/_reset", &["force"], reset);
    router.add("POST", "/_transform/{id}/_schedule_now", &["wait_for_completion"], schedule);
    router.add("DELETE", "/_transform/{id}", &["force delete_dest_index"], delete);
    router.add("POST", "/_transform/_upgrade", &["dry_run"], upgrade);
    router.add("POST", "/_transform/set_upgrade_mode", &["enabled"], set_upgrade_mode);
    router.add("GET", "/_transform/_node_stats", &[], node_stats);
    router.add("GET", "/_cat/transforms /_cat/transforms/{id}", &[TABLE, LISTING], cat);
}

fn service(call: &Call) -> TransformServiceClient<Peers> {
    client!(call.node, TransformServiceClient)
}

fn acknowledge<T>(outcome: Result<T, tonic::Status>) -> Result<Reply> {
    outcome.map(|_| Reply::acknowledged()).map_err(from_status)
}

fn require_match(call: &Call) -> Result<bool> {
    Ok(call.bool("allow_no_match")? == Some(false))
}

async fn list(call: &Call, basic: bool) -> Result<Vec<pb::Transform>> {
    let request = pb::ListTransformsRequest {
        ids: call.list("id"),
        require_match: require_match(call)?,
        basic,
        ..Default::default()
    };
    Ok(service(call).list_transforms(request).await.map_err(from_status)?.into_inner().transforms)
}

fn page(call: &Call, transforms: Vec<pb::Transform>) -> Result<impl Iterator<Item = pb::Transform> + use<>> {
    Ok(transforms.into_iter().skip(call.number("from")?.unwrap_or(0)).take(call.number("size")?.unwrap_or(100)))
}

async fn listing(call: &Call, basic: bool, show: impl Fn(pb::Transform) -> Result<Value>) -> Result<Reply> {
    let transforms = list(call, basic).await?;
    let (count, shown) = (transforms.len(), page(call, transforms)?.map(show).collect::<Result<Vec<_>>>()?);
    Ok(Reply::json(&json!({"count": count, "transforms": shown})))
}

async fn create(call: Call) -> Result<Reply> {
    let (id, definition, defer_validation) = (call.string("id"), call.required_text()?, call.flag("defer_validation")?);
    acknowledge(service(&call).create_transform(pb::CreateTransformRequest { id, definition, defer_validation }).await)
}

async fn get(call: Call) -> Result<Reply> {
    let with_generated = !call.flag("exclude_generated")?;
    listing(&call, true, |transform| config(transform, with_generated)).await
}

fn config(transform: pb::Transform, with_generated: bool) -> Result<Value> {
    let mut config = json!({"id": transform.id});
    if with_generated {
        (config["version"], config["create_time"]) = (CONFIG_VERSION.into(), transform.created_millis.into());
    }
    if let (Value::Object(config), Value::Object(definition)) = (&mut config, parse_definition(transform.definition)?) {
        config.extend(definition);
    }
    Ok(config)
}

async fn stats(call: Call) -> Result<Reply> {
    listing(&call, call.flag("basic")?, |transform| Ok(show_stats(&transform))).await
}

fn state_name(transform: &pb::Transform) -> String {
    transform.state().as_str_name().trim_start_matches("TRANSFORM_STATE_").to_lowercase()
}

fn show_stats(transform: &pb::Transform) -> Value {
    let stats = transform.stats.unwrap_or_default();
    macro_rules! counters {
        ($($name:ident)*) => { json!({$(stringify!($name): stats.$name),*}) };
    }
    let mut shown = json!({
        "id": transform.id,
        "state": state_name(transform),
        "stats": counters!(
            pages_processed documents_processed documents_indexed documents_deleted trigger_count index_time_in_ms
            index_total index_failures search_time_in_ms search_total search_failures processing_time_in_ms
            processing_total delete_time_in_ms exponential_avg_checkpoint_duration_ms exponential_avg_documents_indexed
            exponential_avg_documents_processed documents_without_key groups_recomputed
        ),
        "checkpointing": {"last": show_checkpoint(transform.last_checkpoint.unwrap_or_default())},
        "health": health(transform),
    });
    if let Some(last) = transform.last_checkpoint.filter(|last| last.number > 0) {
        shown["checkpointing"]["changes_last_detected_at"] = last.timestamp_millis.into();
    }
    if let Some(next) = transform.next_checkpoint {
        shown["checkpointing"]["next"] = show_checkpoint(next);
    }
    if let Some(behind) = transform.operations_behind {
        shown["checkpointing"]["operations_behind"] = behind.into();
    }
    if !transform.reason.is_empty() {
        shown["reason"] = transform.reason.as_str().into();
    }
    shown
}

fn show_checkpoint(checkpoint: pb::Checkpoint) -> Value {
    let pb::Checkpoint { number, timestamp_millis: time, documents_processed, documents_indexed } = checkpoint;
    if number == 0 {
        return json!({"checkpoint": 0});
    }
    let progress = json!({"docs_processed": documents_processed, "docs_indexed": documents_indexed});
    json!({"checkpoint": number, "timestamp_millis": time, "time_upper_bound_millis": time, "checkpoint_progress": progress})
}

fn health(transform: &pb::Transform) -> Value {
    // Elasticsearch's threshold.
    let keeps_failing = |issue: &pb::HealthIssue| issue.r#type == "transform_indexer_failed" && issue.count > 5;
    if transform.issues.is_empty() {
        return json!({"status": "green"});
    }
    let is_red = transform.state() == TransformState::Failed || transform.issues.iter().any(keeps_failing);
    let show = |issue: &pb::HealthIssue| {
        let mut shown =
            json!({"type": issue.r#type, "issue": issue.issue, "details": issue.details, "count": issue.count});
        if issue.first_occurrence_millis > 0 {
            shown["first_occurrence"] = issue.first_occurrence_millis.into();
        }
        shown
    };
    json!({"status": if is_red { "red" } else { "yellow" }, "issues": transform.issues.iter().map(show).collect::<Value>()})
}

async fn preview(call: Call) -> Result<Reply> {
    let request = pb::PreviewTransformRequest { id: call.string("id"), definition: call.text()? };
    let reply = service(&call).preview_transform(request).await.map_err(from_status)?.into_inner();
    let (documents, index) = (reply.documents.join(","), reply.generated_dest_index);
    Ok(Reply::raw_json(format!(r#"{{"preview":[{documents}],"generated_dest_index":{index}}}"#)))
}

async fn start(call: Call) -> Result<Reply> {
    if call.param("from").is_some() {
        return Err(Error::unsupported("starting a transform with [from] (put a range in its source query)"));
    }
    let request = pb::StartTransformRequest { id: call.string("id"), wait: call.flag("wait_for_completion")? };
    acknowledge(service(&call).start_transform(request).await)
}

async fn stop(call: Call) -> Result<Reply> {
    let (force, wait_for_checkpoint) = (call.flag("force")?, call.flag("wait_for_checkpoint")?);
    let request = pb::StopTransformsRequest {
        ids: call.list("id"),
        require_match: require_match(&call)?,
        force,
        wait_for_checkpoint,
    };
    if request.ids.is_empty() {
        return Err(Error::validation("name the transforms to stop, or use [_all]"));
    }
    acknowledge(service(&call).stop_transforms(request).await)
}

async fn update(call: Call) -> Result<Reply> {
    let (defer_validation, force) = (call.flag("defer_validation")?, call.flag("force")?);
    let request =
        pb::UpdateTransformRequest { id: call.string("id"), changes: call.required_text()?, defer_validation, force };
    let reply = service(&call).update_transform(request).await.map_err(from_status)?.into_inner();
    Ok(Reply::json(&config(reply.transform.unwrap_or_default(), true)?))
}

async fn reset(call: Call) -> Result<Reply> {
    let request = pb::ResetTransformRequest { id: call.string("id"), force: call.flag("force")? };
    acknowledge(service(&call).reset_transform(request).await)
}

async fn schedule(call: Call) -> Result<Reply> {
    let request = pb::ScheduleTransformRequest { id: call.string("id"), wait: call.flag("wait_for_completion")? };
    acknowledge(service(&call).schedule_transform(request).await)
}

async fn delete(call: Call) -> Result<Reply> {
    let (id, force, delete_dest_index) = (call.string("id"), call.flag("force")?, call.flag("delete_dest_index")?);
    acknowledge(service(&call).delete_transform(pb::DeleteTransformRequest { id, force, delete_dest_index }).await)
}

/// There is only one format of definitions, so none ever needs an upgrade.
async fn upgrade(call: Call) -> Result<Reply> {
    Ok(Reply::json(&json!({"needs_update": 0, "updated": 0, "no_action": list(&call, true).await?.len()})))
}

async fn set_upgrade_mode(call: Call) -> Result<Reply> {
    let request = pb::SetUpgradeModeRequest { enabled: call.flag("enabled")? };
    acknowledge(service(&call).set_upgrade_mode(request).await)
}

async fn node_stats(call: Call) -> Result<Reply> {
    let is_running =
        |transform: &pb::Transform| matches!(transform.state(), TransformState::Started | TransformState::Indexing);
    let stats = json!({"scheduler": {"registered_transform_count": list(&call, true).await?.into_iter().filter(is_running).count()}});
    Ok(Reply::json(&json!({"sluicer": stats, "total": stats})))
}

async fn cat(call: Call) -> Result<Reply> {
    type Row = (pb::Transform, Value);
    fn count(row: &Row, read: fn(pb::TransformStats) -> u64) -> Cell {
        Cell::Number(read(row.0.stats.unwrap_or_default()))
    }
    fn last_time(row: &Row) -> Cell {
        row.0
            .last_checkpoint
            .filter(|last| last.number > 0)
            .map_or(Cell::Empty, |last| Cell::Text(iso_time(last.timestamp_millis)))
    }
    fn text(value: &Value) -> Cell {
        value.as_str().map_or(Cell::Empty, Cell::from)
    }
    let columns: [Column<Row>; _] = [
        Column::new("id", "the id", |row| (&row.0.id).into()),
        Column::new("state,s", "transform state", |row| Cell::Text(state_name(&row.0))),
        Column::new("checkpoint,c", "checkpoint", |row| Cell::Number(row.0.last_checkpoint.unwrap_or_default().number)),
        Column::new("documents_processed,docp", "source documents read", |row| {
            count(row, |stats| stats.documents_processed)
        }),
        Column::new("changes_last_detection_time,cldt", "when changes were last found", last_time),
        Column::extra("create_time,ct", "when it was created", |row| Cell::Text(iso_time(row.0.created_millis))),
        Column::extra("version,v", "the format of its definition", |_| CONFIG_VERSION.into()),
        Column::extra("source_index,si", "source indices", |(_, config)| {
            let indices = config["source"]["index"].as_array().into_iter().flatten();
            Cell::Text(indices.filter_map(Value::as_str).collect::<Vec<_>>().join(","))
        }),
        Column::extra("dest_index,di", "destination index", |row| text(&row.1["dest"]["index"])),
        Column::extra("pipeline,p", "destination pipeline", |row| text(&row.1["dest"]["pipeline"])),
        Column::extra("description,d", "description", |row| text(&row.1["description"])),
        Column::extra("transform_type,tt", "batch or continuous", |row| {
            if row.1["sync"].is_null() { "batch" } else { "continuous" }.into()
        }),
        Column::extra("frequency,f", "the least time between checkpoints", |row| text(&row.1["frequency"])),
        Column::extra("reason,r", "why it failed", |row| (&row.0.reason).into()),
        Column::extra("documents_indexed,doci", "documents written", |row| count(row, |stats| stats.documents_indexed)),
        Column::extra("documents_deleted,docd", "documents deleted", |row| count(row, |stats| stats.documents_deleted)),
        Column::extra("index_failure,if", "documents rejected", |row| count(row, |stats| stats.index_failures)),
        Column::extra("search_failure,sf", "failed attempts", |row| count(row, |stats| stats.search_failures)),
        Column::extra("trigger_count,tc", "looks for changes", |row| count(row, |stats| stats.trigger_count)),
        Column::extra("pages_processed,pp", "pages of groups read", |row| count(row, |stats| stats.pages_processed)),
    ];
    let row = |transform: pb::Transform| parse_definition(&transform.definition).map(|config| (transform, config));
    table(&call, &columns, page(&call, list(&call, true).await?)?.map(row).collect::<Result<_>>()?)
}
