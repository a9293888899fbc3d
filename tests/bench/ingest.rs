//! Bulk ingest, timed until every document is durable and searchable.

use std::io::Write;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rand::prelude::*;
use serde_json::{Value, json};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{BulkRequest, Operation, StreamBulkRequest, stream_bulk_response::Answer};

use crate::contender::Contender;
use crate::support::Rest;
use crate::table::{Goal, judge, named, report, seconds};
use crate::timing::from_clients;
use crate::workloads::Workload;

const CLIENTS: usize = 4;
pub const BATCH: usize = 5_000;

fn each_operation(workload: &Workload, mut inspect: impl FnMut(&Value)) -> impl Iterator<Item = Operation> {
    let mut random = StdRng::seed_from_u64(1);
    (0..workload.documents).map(move |number| {
        let document = (workload.generate)(&mut random, number);
        inspect(&document);
        let id = workload.has_ids.then(|| format!("order-{number}"));
        Operation { id, source: Bytes::from(document.to_string()), ..Operation::default() }
    })
}

pub fn operations(workload: &Workload) -> Vec<Operation> {
    each_operation(workload, |_| {}).collect()
}

/// The bulk requests of a workload. `inspect` sees each document.
pub fn bodies(workload: &Workload, inspect: impl FnMut(&Value)) -> Vec<Vec<u8>> {
    let mut operations = each_operation(workload, inspect);
    let body = |_| bulk_body(&operations.by_ref().take(BATCH).collect::<Vec<_>>());
    (0..workload.documents.div_ceil(BATCH)).map(body).collect()
}

pub fn define_pipelines(contender: &Contender, workload: &Workload) {
    for (id, definition) in &workload.pipelines {
        contender.rest.ok("PUT", &format!("/_ingest/pipeline/{id}"), definition);
    }
}

/// Only fills the workload's index, for the parts that read it.
pub fn load(contenders: &[Contender], workload: &Workload) {
    let bodies = bodies(workload, |_| {});
    for contender in contenders {
        define_pipelines(contender, workload);
        time(contender, workload, &workload.index, || send(contender, &workload.index, &bodies));
    }
}

/// Leaves the workload's index filled, and returns the ratio over REST.
pub fn compare(contenders: &[Contender], workload: &Workload, grpc: &str, goal: Goal) -> Option<f64> {
    let operations = operations(workload);
    let bodies: Vec<Vec<u8>> = operations.chunks(BATCH).map(bulk_body).collect();
    let megabytes = operations.iter().map(|operation| operation.source.len()).sum::<usize>() / 1_000_000;

    let mut costs = Vec::new();
    for contender in contenders {
        define_pipelines(contender, workload);
        // A fifth of the work first, for the JVM's compiler.
        create(contender, workload, "warm-up");
        send(contender, "warm-up", &bodies[..bodies.len().div_ceil(5)]);
        contender.rest.ok("DELETE", "/warm-up", "");
        costs.push(time(contender, workload, &workload.index, || send(contender, &workload.index, &bodies)));
    }
    let work = format!("{}, {} documents, {megabytes} MB", workload.title, workload.documents);
    let ratio = judge(&format!("{work}: REST"), costs.iter().map(|cost| seconds(cost.elapsed)), goal);
    report("... CPU time, until idle", costs.iter().map(|cost| seconds(cost.cpu)));

    let over_rest = || named(seconds(costs[0].elapsed), "over REST");
    let streamed = |has_request_ids| {
        let batches = messages("streamed", &operations, has_request_ids);
        let cost = time(&contenders[0], workload, "streamed", || stream(grpc, batches));
        contenders[0].rest.ok("DELETE", "/streamed", "");
        seconds(cost.elapsed)
    };
    judge("... over the gRPC stream", [streamed(false), over_rest()], Goal::Faster(1.0));
    report("... the same, with a request id in each batch", [streamed(true)]);
    ratio
}

pub struct Cost {
    pub elapsed: Duration,
    pub cpu: Duration,
}

pub fn time(contender: &Contender, workload: &Workload, index: &str, load: impl FnOnce()) -> Cost {
    create(contender, workload, index);
    contender.wait_until_idle();
    let cpu_before = contender.cpu_time();
    let elapsed = until_searchable(contender, workload, index, load);
    contender.rest.ok("POST", &format!("/{index}/_flush"), "");
    contender.wait_until_idle();
    Cost { elapsed, cpu: contender.cpu_time() - cpu_before }
}

pub fn until_searchable(contender: &Contender, workload: &Workload, index: &str, load: impl FnOnce()) -> Duration {
    let started = Instant::now();
    load();
    contender.rest.ok("POST", &format!("/{index}/_refresh"), "");
    assert_eq!(contender.rest.count(index), workload.documents as u64);
    started.elapsed()
}

pub fn create(contender: &Contender, workload: &Workload, index: &str) {
    let pipeline = workload.entry.as_deref().unwrap_or("_none");
    let settings = json!({"number_of_shards": 1, "number_of_replicas": 0, "default_pipeline": pipeline});
    contender.rest.ok("PUT", &format!("/{index}"), json!({"settings": settings, "mappings": workload.mapping}));
}

pub fn bulk_body(operations: &[Operation]) -> Vec<u8> {
    let mut body = Vec::new();
    for operation in operations {
        let target = operation.id.as_ref().map_or(json!({}), |id| json!({"_id": id}));
        writeln!(body, "{}", json!({"index": target})).expect("memory");
        body.extend_from_slice(&operation.source);
        body.push(b'\n');
    }
    body
}

pub fn send(contender: &Contender, index: &str, bodies: &[Vec<u8>]) {
    send_to(&contender.rest, CLIENTS, index, bodies);
}

pub fn send_to(rest: &Rest, clients: usize, index: &str, bodies: &[Vec<u8>]) {
    let path = format!("/{index}/_bulk");
    from_clients(clients, 0..bodies.len(), |number| {
        let (status, reply) = rest.exchange("POST", &path, &bodies[number]).expect("an answer");
        // Parsing whole replies would take a core from the server. The count afterwards is the real check.
        let start = String::from_utf8_lossy(&reply[..reply.len().min(600)]);
        assert!(status == 200 && start.contains(r#""errors":false"#), "{start}");
    });
}

fn messages(index: &str, operations: &[Operation], has_request_ids: bool) -> Vec<StreamBulkRequest> {
    let batch = |(number, operations): (usize, &[Operation])| {
        let request_id = if has_request_ids { format!("batch-{number}") } else { String::new() };
        let (index, operations) = (index.into(), operations.into());
        StreamBulkRequest { batch: Some(BulkRequest { index, request_id, operations, ..BulkRequest::default() }) }
    };
    operations.chunks(BATCH).enumerate().map(batch).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn stream(address: &str, batches: Vec<StreamBulkRequest>) {
    let mut client = DocumentServiceClient::connect(address.to_owned()).await.expect("a connection");
    let mut answers = client.stream_bulk(futures::stream::iter(batches)).await.expect("a stream").into_inner();
    while let Some(reply) = answers.message().await.expect("an answer") {
        assert!(matches!(reply.answer, Some(Answer::Batch(batch)) if !batch.errors));
    }
}
