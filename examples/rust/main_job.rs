//! Sluicer's main job over gRPC: parse and enrich a stream of events, summarise them, watch the summary and query it.
//!
//! `cargo run --example main_job -- 127.0.0.1:9400`. The crate `sluicer-proto` is generated from `proto/`.

use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use sluicer_proto::common::v1::IndexSelector;
use sluicer_proto::enrich::v1::enrich_service_client::EnrichServiceClient;
use sluicer_proto::enrich::v1::{ExecutePolicyRequest, PutPolicyRequest};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::pipeline_service_client::PipelineServiceClient;
use sluicer_proto::ingest::v1::stream_bulk_response::Answer;
use sluicer_proto::ingest::v1::{BulkRequest, Operation, Pipeline, PutPipelineRequest, StreamBulkRequest};
use sluicer_proto::query::v1::change_service_client::ChangeServiceClient;
use sluicer_proto::query::v1::sql_service_client::SqlServiceClient;
use sluicer_proto::query::v1::sql_value::Kind::{DoubleValue, TextValue};
use sluicer_proto::query::v1::{ExecuteSqlRequest, WatchRequest};
use sluicer_proto::transform::v1::transform_service_client::TransformServiceClient;
use sluicer_proto::transform::v1::{CreateTransformRequest, StartTransformRequest};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

const POLICY: &str = r#"{"match": {"indices": "sensors", "match_field": "sensor", "enrich_fields": ["room"]}}"#;
const PIPELINE: &str = r#"{"processors": [
    {"grok": {"field": "message", "patterns": ["^%{WORD:sensor} %{NUMBER:celsius:double}$"]}},
    {"enrich": {"policy_name": "sensors", "field": "sensor", "target_field": "place"}}]}"#;
const TRANSFORM: &str = r#"{
    "source": {"index": "readings"}, "dest": {"index": "rooms"}, "sync": {"time": {"field": "@timestamp"}},
    "pivot": {
        "group_by": {"room": {"terms": {"field": "place.room.keyword"}}},
        "aggs": {"average": {"avg": {"field": "celsius"}}}}}"#;

type Channel = InterceptedService<tonic::transport::Channel, Login>;

#[derive(Clone)]
struct Login(Option<AsciiMetadataValue>);

impl Interceptor for Login {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(key) = &self.0 {
            request.metadata_mut().insert("authorization", key.clone());
        }
        Ok(request)
    }
}

/// A server that requires credentials needs SLUICER_API_KEY, and its authority's certificate in SLUICER_CA.
async fn connect(address: &str) -> Result<Channel> {
    let Ok(key) = std::env::var("SLUICER_API_KEY") else {
        return Ok(Channel::new(Endpoint::from_shared(format!("http://{address}"))?.connect().await?, Login(None)));
    };
    let authority = Certificate::from_pem(std::fs::read(std::env::var("SLUICER_CA").context("set SLUICER_CA")?)?);
    let tls = ClientTlsConfig::new().ca_certificate(authority);
    let endpoint = Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?;
    Ok(Channel::new(endpoint.connect().await?, Login(Some(format!("ApiKey {key}").parse()?))))
}

async fn write(channel: &Channel, index: &str, pipeline: &str, batches: Vec<Vec<Value>>) -> Result<()> {
    let (now, mut requests) = (SystemTime::UNIX_EPOCH.elapsed()?.as_nanos(), Vec::new());
    for (number, documents) in batches.into_iter().enumerate() {
        let operation = |document: Value| Operation { source: document.to_string().into(), ..Default::default() };
        let batch = BulkRequest {
            index: index.into(),
            pipeline: pipeline.into(),
            operations: documents.into_iter().map(operation).collect(),
            // With a request id, a batch can be sent again after a broken stream and is still stored once.
            request_id: format!("{now}-{number}"),
            ..Default::default()
        };
        requests.push(StreamBulkRequest { batch: Some(batch) });
    }
    let mut answers = DocumentServiceClient::new(channel.clone()).stream_bulk(tokio_stream::iter(requests)).await?;
    while let Some(reply) = answers.get_mut().message().await? {
        let Some(Answer::Batch(batch)) = reply.answer else { bail!("refused: {:?}", reply.answer) };
        for error in batch.results.into_iter().filter_map(|result| result.details?.error) {
            println!("rejected: {}", error.reason);
        }
    }
    Ok(())
}

fn readings(lines: &[&str]) -> Vec<Value> {
    lines.iter().map(|line| json!({"message": line})).collect()
}

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:9400".into());
    let channel = connect(&address).await?;

    let sensors = [("s1", "cellar"), ("s2", "attic"), ("s3", "attic")];
    let sensors = sensors.map(|(sensor, room)| json!({"sensor": sensor, "room": room}));
    write(&channel, "sensors", "", vec![sensors.into()]).await?;
    let mut enrich = EnrichServiceClient::new(channel.clone());
    enrich.put_policy(PutPolicyRequest { name: "sensors".into(), definition: POLICY.into() }).await?;
    enrich.execute_policy(ExecutePolicyRequest { name: "sensors".into(), ..Default::default() }).await?;

    let pipeline = Pipeline { id: "readings".into(), definition: PIPELINE.into() };
    let request = PutPipelineRequest { pipeline: Some(pipeline), ..Default::default() };
    PipelineServiceClient::new(channel.clone()).put_pipeline(request).await?;
    let batches = vec![readings(&["s1 11.5", "s2 24.0"]), readings(&["s3 27.0", "s1 12.5", "s2 offline"])];
    write(&channel, "readings", "readings", batches).await?;

    let mut transforms = TransformServiceClient::new(channel.clone());
    let request = CreateTransformRequest { id: "rooms".into(), definition: TRANSFORM.into(), ..Default::default() };
    transforms.create_transform(request).await?;
    transforms.start_transform(StartTransformRequest { id: "rooms".into(), wait: true }).await?;

    // The first message has a cursor. Every change after it will follow.
    let indices = Some(IndexSelector { patterns: vec!["rooms".into()], ..Default::default() });
    let request = WatchRequest { indices, ..Default::default() };
    let mut watch = ChangeServiceClient::new(channel.clone()).watch(request).await?.into_inner();
    let mut message = watch.message().await?.context("the watch ended")?;
    write(&channel, "readings", "readings", vec![readings(&["s1 15.0"])]).await?;
    while message.changes.is_empty() {
        message = watch.message().await?.context("the watch ended")?;
    }
    let row: Value = serde_json::from_slice(&message.changes[0].source)?;
    println!(
        "changed: {} {}",
        row["room"].as_str().context("no room")?,
        row["average"].as_f64().context("no average")?
    );

    let query = "SELECT room, average FROM rooms ORDER BY room".into();
    let request = ExecuteSqlRequest { query, ..Default::default() };
    let mut pages = SqlServiceClient::new(channel).execute_sql(request).await?.into_inner();
    while let Some(page) = pages.message().await? {
        for row in page.rows {
            if let (Some(TextValue(room)), Some(DoubleValue(average))) = (&row.values[0].kind, &row.values[1].kind) {
                println!("{room} {average}");
            }
        }
    }
    Ok(())
}
