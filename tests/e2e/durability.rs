//! What was acknowledged stays, once.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;

use serde_json::json;
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{BulkRequest, Operation, StreamBulkRequest, stream_bulk_response::Answer};

use crate::bulk_body;
use crate::support::{Cluster, Layout, Rest};

const BATCH: u64 = 50;

/// Sends numbered batches until the server goes away, and reports each one that is acknowledged.
fn write_until_killed(rest: &Rest, first: u64, acknowledged: &mpsc::Sender<u64>) {
    for batch in first..first + 10_000 {
        let documents =
            (0..BATCH).map(|row| ((row % 2 == 0).then(|| format!("{batch}-{row}")), json!({"batch": batch})));
        match rest.exchange("POST", "/events/_bulk", bulk_body(documents).as_bytes()) {
            Ok((200, reply)) if serde_json::from_slice::<serde_json::Value>(&reply).unwrap()["errors"] == false => {
                acknowledged.send(batch).unwrap();
            }
            _ => return,
        }
    }
}

fn rows_by_batch(rest: &Rest) -> BTreeMap<u64, u64> {
    let request = json!({"size": 0, "aggs": {"batches": {"terms": {"field": "batch", "size": 60_000}}}});
    let reply = rest.ok("POST", "/events/_search", request);
    let buckets = reply["aggregations"]["batches"]["buckets"].as_array().unwrap();
    buckets.iter().map(|bucket| (bucket["key"].as_u64().unwrap(), bucket["doc_count"].as_u64().unwrap())).collect()
}

fn survives_kills(layout: Layout) {
    let mut cluster = Cluster::start(layout);
    cluster.rest.ok("PUT", "/events", json!({"settings": {"number_of_shards": 2}}));
    let mut safe = Vec::new();
    for round in 0..3 {
        let (sender, acknowledged) = mpsc::channel();
        thread::scope(|scope| {
            for writer in 0..3 {
                let (rest, sender) = (cluster.rest.clone(), sender.clone());
                scope.spawn(move || write_until_killed(&rest, (round * 3 + writer) * 10_000, &sender));
            }
            drop(sender);
            safe.extend(acknowledged.iter().take(20));
            if round == 1 {
                cluster.rest.ok("POST", "/events/_flush", "");
            }
            cluster.kill();
        });
        safe.extend(acknowledged);
        // Only the object store has to last.
        if round == 2 {
            for role in ["controller", "ingest", "query", "enrich", "transform"] {
                std::fs::remove_dir_all(cluster.folder.path().join(role)).unwrap();
            }
        }
        cluster.launch();
        let stored = rows_by_batch(&cluster.rest);
        assert!(safe.len() as u64 >= 20 * (round + 1));
        assert!(safe.iter().all(|batch| stored.get(batch) == Some(&BATCH)), "round {round} lost rows: {stored:?}");
        assert!(stored.values().all(|rows| *rows <= BATCH), "round {round} doubled rows: {stored:?}");
    }
}

#[test]
fn acknowledged_writes_survive_kill_9_in_one_process() {
    survives_kills(Layout::OneProcess);
}

#[test]
fn acknowledged_writes_survive_kill_9_of_every_role() {
    survives_kills(Layout::ProcessForEachRole);
}

/// Streams five batches with request ids, and returns the ids that the documents got.
#[tokio::main]
async fn stream_batches(address: &str) -> Vec<String> {
    let batch = |number: u32| {
        let operation = |row| Operation { source: json!({"row": row}).to_string().into(), ..Operation::default() };
        let (index, request_id) = ("events".into(), format!("batch-{number}"));
        let batch =
            BulkRequest { index, request_id, operations: (0..10).map(operation).collect(), ..BulkRequest::default() };
        StreamBulkRequest { batch: Some(batch) }
    };
    let mut client = DocumentServiceClient::connect(address.to_owned()).await.unwrap();
    let mut answers = client.stream_bulk(futures::stream::iter((0..5).map(batch))).await.unwrap().into_inner();
    let mut ids = Vec::new();
    while let Some(reply) = answers.message().await.unwrap() {
        let Some(Answer::Batch(batch)) = reply.answer else { panic!("{reply:?}") };
        assert!(!batch.errors, "{batch:?}");
        ids.extend(batch.results.into_iter().map(|result| result.id));
    }
    ids
}

#[test]
fn a_stream_sent_again_after_a_crash_stores_nothing_twice() {
    let mut cluster = Cluster::start(Layout::OneProcess);
    cluster.rest.ok("PUT", "/events", json!({"settings": {"number_of_shards": 3}}));
    let first = stream_batches(&cluster.grpc);
    assert_eq!((first.len(), cluster.rest.count("events")), (50, 50));
    cluster.kill();
    cluster.launch();
    assert_eq!(stream_batches(&cluster.grpc), first);
    assert_eq!(cluster.rest.count("events"), 50);
}

#[test]
fn a_second_server_on_the_same_folder_is_refused() {
    let cluster = Cluster::start(Layout::OneProcess);
    let second = Cluster::command(cluster.folder.path()).output().unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains("another Sluicer is using"));
    cluster.rest.ok("PUT", "/events/_doc/1", json!({"still": "serving"}));
}

/// Large batches keep their sources in compressed blocks, from which single rows are then refused, replaced and read.
#[test]
fn the_sources_of_large_batches_stay_exact() {
    let mut cluster = Cluster::start(Layout::OneProcess);
    let source = |number: u64, round: u64| json!({"n": number, "text": format!("{round} {number} ").repeat(200)});
    let mut expected = BTreeMap::new();
    for (round, action, numbers) in [(0, "index", 0..600), (1, "create", 300..900), (2, "index", 850..1500)] {
        let line = |number| format!("{}\n{}\n", json!({action: {"_id": number}}), source(number, round));
        cluster.rest.ok("POST", "/texts/_bulk", numbers.clone().map(line).collect::<String>());
        let is_stored = |number: &u64| action == "index" || !expected.contains_key(number);
        expected.extend(Vec::from_iter(numbers.filter(is_stored)).into_iter().map(|n| (n, source(n, round))));
    }
    cluster.rest.ok("DELETE", "/texts/_doc/7", "");
    expected.remove(&7);
    let check = |rest: &Rest| {
        let reply = rest.ok("POST", "/texts/_search", json!({"size": 2000, "sort": "n"}));
        assert!(reply["hits"]["hits"].as_array().unwrap().iter().map(|hit| &hit["_source"]).eq(expected.values()));
        for number in [0, 599, 600, 849, 850, 1499] {
            assert_eq!(rest.ok("GET", &format!("/texts/_source/{number}"), ""), expected[&number]);
        }
    };
    check(&cluster.rest);
    cluster.kill();
    cluster.launch();
    check(&cluster.rest);
    cluster.rest.ok("POST", "/texts/_flush", "");
    check(&cluster.rest);
}
