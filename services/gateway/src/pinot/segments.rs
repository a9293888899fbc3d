//! `/ingestFromFile` and `/segments`.

use std::collections::BTreeMap;
use std::pin::pin;

use axum::extract::multipart::MultipartRejection;
use axum::extract::{Multipart, Path, State};
use serde_json::{Value, json};
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::{DeleteSegmentsRequest, ListSegmentsRequest, UploadSegmentRequest};
use sluicer_rpc::Node;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::reply::{Refusal, Reply, done, ok};
use super::request::{Params, type_name};
use super::service;

const PIECES_IN_FLIGHT: usize = 8;

pub async fn upload(State(node): State<Node>, params: Params, form: Result<Multipart, MultipartRejection>) -> Reply {
    let mut form = form?;
    let reply = forward(&node, &params, &mut form).await;
    // A client that is still sending would not see a refusal.
    while let Ok(Some(_)) = form.next_field().await {}
    reply
}

async fn forward(node: &Node, params: &Params, form: &mut Multipart) -> Reply {
    let missing = || Error::illegal_argument("the parameter [tableNameWithType] is missing");
    let table = params.get("tableNameWithType").ok_or_else(missing)?.into();
    let first = UploadSegmentRequest { table, batch_config: batch_config(params)?, ..UploadSegmentRequest::default() };
    let ((sender, pieces), mut service) = (mpsc::channel(PIECES_IN_FLIGHT), service(node));
    let mut call = pin!(service.upload_segment(ReceiverStream::new(pieces)));
    let reply = tokio::select! {
        reply = &mut call => reply,
        sent = send_file(form, first, sender) => { sent?; call.await }
    };
    let reply = reply?.into_inner();
    let report = reply.report.unwrap_or_default();
    ok(json!({
        "status": format!("Successfully ingested file into table: {} as segment: {}", reply.table, reply.segment),
        "rowsRead": report.rows_read,
        "rowsStored": report.rows_stored,
        "rowsFiltered": report.rows_filtered,
        "rowsSuperseded": report.rows_superseded,
        "rowsWithErrors": report.rows_with_errors,
        "warnings": report.warnings,
    }))
}

/// If the call has ended, the pieces go nowhere, and its reply says why.
async fn send_file(
    form: &mut Multipart,
    first: UploadSegmentRequest,
    sender: mpsc::Sender<UploadSegmentRequest>,
) -> Result<(), Refusal> {
    let send = async |piece| drop(sender.send(piece).await);
    let mut file = form.next_field().await?.ok_or_else(|| Error::illegal_argument("the form has no file"))?;
    send(UploadSegmentRequest { file_name: file.file_name().unwrap_or_default().into(), ..first }).await;
    while let Some(data) = file.chunk().await? {
        send(UploadSegmentRequest { data, ..UploadSegmentRequest::default() }).await;
    }
    drop(file);
    if form.next_field().await?.is_some() {
        return Err(Error::illegal_argument("the form must have one part, the file; nothing was stored").into());
    }
    send(UploadSegmentRequest { finish: true, ..UploadSegmentRequest::default() }).await;
    Ok(())
}

fn batch_config(params: &Params) -> Result<BTreeMap<String, String>> {
    let text = params.get("batchConfigMapStr").unwrap_or("{}");
    let config: BTreeMap<String, Value> = serde_json::from_str(text).map_err(|error| {
        Error::illegal_argument(format!(
            "[batchConfigMapStr] must be a URL-encoded JSON object, but is [{text}]: {error}"
        ))
    })?;
    Ok(config
        .into_iter()
        .map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), String::from)))
        .collect())
}

pub async fn list(State(node): State<Node>, Path(table): Path<String>, params: Params) -> Reply {
    params.allow_only(&["type", "excludeReplacedSegments"])?;
    let reply = service(&node)
        .list_segments(ListSegmentsRequest { table: params.typed(table)?, ..Default::default() })
        .await?
        .into_inner();
    let names: Vec<_> = reply.segments.iter().map(|segment| &segment.name).collect();
    ok(json!([{type_name(reply.r#type()): names}]))
}

pub async fn delete_one(State(node): State<Node>, Path((table, segment)): Path<(String, String)>) -> Reply {
    service(&node).delete_segments(DeleteSegmentsRequest { table, segments: vec![segment], all: false }).await?;
    done("Segment deleted".into())
}

pub async fn delete_many(State(node): State<Node>, Path(table): Path<String>, params: Params) -> Reply {
    params.allow_only(&["type", "segments", "retention"])?;
    params.table_type()?.ok_or_else(|| Error::illegal_argument("the parameter [type] is missing"))?;
    let (table, segments) = (params.typed(table)?, params.list("segments"));
    let status =
        if segments.is_empty() { format!("All segments of table {table} deleted") } else { "Segments deleted".into() };
    service(&node).delete_segments(DeleteSegmentsRequest { table, all: segments.is_empty(), segments }).await?;
    done(status)
}
