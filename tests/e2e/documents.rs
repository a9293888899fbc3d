//! The write path: order, retries, updates, pipelines' routes and the failure store.

use std::collections::HashMap;

use rand::prelude::*;
use serde_json::{Value, json};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::stream_bulk_response::Answer;
use sluicer_proto::ingest::v1::{
    Action, BulkRequest, BulkResponse, FailureStoreStatus, Operation, OperationResult, Outcome, StreamBulkRequest,
};
use tonic::transport::Channel;

use crate::support::{Cluster, Layout};

type Client = DocumentServiceClient<Channel>;

async fn start() -> (Cluster, Client) {
    let cluster = Cluster::start(Layout::OneProcess);
    let client = Client::connect(cluster.grpc.clone()).await.unwrap();
    (cluster, client)
}

fn operation(action: Action, id: Option<&str>, source: impl ToString) -> Operation {
    Operation {
        action: action.into(),
        id: id.map(String::from),
        source: source.to_string().into(),
        ..Default::default()
    }
}

fn batch(request_id: &str, operations: Vec<Operation>) -> BulkRequest {
    BulkRequest { index: "things".into(), request_id: request_id.into(), operations, ..BulkRequest::default() }
}

async fn send(client: &mut Client, batch: BulkRequest) -> BulkResponse {
    client.bulk(batch).await.unwrap().into_inner()
}

fn outcomes(response: &BulkResponse) -> Vec<Outcome> {
    response.results.iter().map(OperationResult::outcome).collect()
}

fn source(cluster: &Cluster, index: &str, id: &str) -> Value {
    cluster.rest.call("GET", &format!("/{index}/_doc/{id}"), "").1["_source"].take()
}

fn put_pipeline(cluster: &Cluster, id: &str, processors: Value) {
    cluster.rest.ok("PUT", &format!("/_ingest/pipeline/{id}"), json!({"processors": processors}));
}

fn increment() -> Value {
    json!({"script": "ctx._source.n += 1", "upsert": {"n": 1}})
}

/// A random operation, and the outcome that it has on `model`.
fn random_step(random: &mut StdRng, model: &mut HashMap<String, i64>) -> (Operation, Outcome) {
    let (id, n) = (random.random_range(0..12).to_string(), random.random_range(0..3));
    let before = model.get(&id).copied();
    let stored = if before.is_some() { Outcome::Updated } else { Outcome::Created };
    let (action, body, outcome, after) = match (random.random_range(0..7), before) {
        (0, _) => (Action::Index, json!({"n": n}), stored, Some(n)),
        (1, None) => (Action::Create, json!({"n": n}), stored, Some(n)),
        (1, Some(_)) => (Action::Create, json!({"n": n}), Outcome::Failed, before),
        (2, _) => (Action::Delete, json!({}), before.map_or(Outcome::NotFound, |_| Outcome::Deleted), None),
        (3, None) => (Action::Update, json!({"doc": {"n": n}}), Outcome::Failed, None),
        (3, Some(old)) => {
            (Action::Update, json!({"doc": {"n": n}}), if old == n { Outcome::Noop } else { stored }, Some(n))
        }
        (4, _) => (Action::Index, json!({"n": "not a number"}), Outcome::Failed, before),
        _ => (Action::Update, increment(), stored, Some(before.unwrap_or(0) + 1)),
    };
    model.remove(&id);
    model.extend(after.map(|n| (id.clone(), n)));
    (operation(action, Some(&id), body), outcome)
}

#[tokio::test]
async fn a_stream_applies_operations_as_if_one_by_one_and_a_second_run_changes_nothing() {
    let (cluster, mut client) = start().await;
    let index = json!({"settings": {"number_of_shards": 3}, "mappings": {"properties": {"n": {"type": "long"}}}});
    cluster.rest.ok("PUT", "/things", index);
    let (mut random, mut model) = (StdRng::seed_from_u64(1), HashMap::new());
    let (mut batches, mut expected) = (Vec::new(), Vec::new());
    for number in 0..12 {
        // An empty batch is refused, and the stream goes on.
        let length = if number == 3 { 0 } else { 40 };
        let (operations, outcomes): (_, Vec<_>) = (0..length).map(|_| random_step(&mut random, &mut model)).unzip();
        batches.push(StreamBulkRequest { batch: Some(batch(&format!("batch-{number}"), operations)) });
        expected.push(outcomes);
    }
    for _first_and_retry in 0..2 {
        let mut answers = client.stream_bulk(futures::stream::iter(batches.clone())).await.unwrap().into_inner();
        for (number, expected) in expected.iter().enumerate() {
            let answer = answers.message().await.unwrap().unwrap();
            assert_eq!(answer.request_id, format!("batch-{number}"));
            match answer.answer.unwrap() {
                Answer::Batch(response) => assert_eq!(outcomes(&response), *expected, "batch {number}"),
                Answer::Error(error) => assert!(expected.is_empty(), "{error:?}"),
            }
        }
        assert!(answers.message().await.unwrap().is_none());
        for id in (0..12).map(|id| id.to_string()) {
            assert_eq!(source(&cluster, "things", &id)["n"].as_i64(), model.get(&id).copied(), "document {id}");
        }
    }
}

#[tokio::test]
async fn a_retry_gets_the_first_results_after_a_crash_and_other_content_is_refused() {
    let (mut cluster, mut client) = start().await;
    cluster.rest.ok("PUT", "/things", json!({"settings": {"number_of_shards": 4}}));
    let documents = |n| (0..20).map(move |_| operation(Action::Index, None, json!({"n": n})));
    let request = batch("once", documents(1).chain([operation(Action::Index, None, "{")]).collect());
    let first = send(&mut client, request.clone()).await;
    cluster.kill();
    cluster.launch();
    let mut client = Client::connect(cluster.grpc.clone()).await.unwrap();
    assert_eq!(send(&mut client, request).await, first);
    let refusal = client.bulk(batch("once", documents(2).collect())).await.unwrap_err();
    assert!(refusal.message().contains("[once] was already used with other content"), "{refusal}");
    assert_eq!((cluster.rest.count("things"), cluster.rest.count("things::failures")), (20, 1));
}

#[test]
fn concurrent_updates_of_one_id_all_count() {
    let cluster = Cluster::start(Layout::OneProcess);
    let client = || (0..10).for_each(|_| drop(cluster.rest.ok("POST", "/things/_update/1", increment())));
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(client))));
    assert_eq!(source(&cluster, "things", "1"), json!({"n": 80}));
}

#[test]
fn single_writes_that_arrive_together_each_get_their_own_answer() {
    let cluster = Cluster::start(Layout::OneProcess);
    cluster.rest.ok("PUT", "/things", json!({"mappings": {"properties": {"n": {"type": "long"}}}}));
    put_pipeline(&cluster, "mark", json!([{"set": {"field": "marked", "value": true}}]));
    let client = |client: usize| {
        for n in 0..8 {
            let id = format!("{client}-{n}");
            let check = |method, call: &str, query: &str, body: Value, status: u16| {
                let (found, reply) = cluster.rest.call(method, &format!("/things/{call}/{id}{query}"), body);
                assert!(found == status && reply.to_string().contains(&id), "{id}: {found} {reply}");
            };
            let is_marked = (client + n).is_multiple_of(2);
            check("PUT", "_doc", "", json!({"n": "many"}), 400);
            check("POST", "_update", "", json!({"doc": {"n": 0}}), 404);
            check("PUT", "_doc", if is_marked { "?pipeline=mark" } else { "" }, json!({"n": n}), 201);
            check("PUT", "_create", "", json!({}), 409);
            check("POST", "_update", "", json!({"doc": {"client": client}}), 200);
            let stored = source(&cluster, "things", &id);
            assert_eq!((&stored["n"], &stored["client"]), (&json!(n), &json!(client)));
            assert_eq!(stored["marked"] == true, is_marked);
        }
    };
    std::thread::scope(|scope| (0..16).for_each(|number| drop(scope.spawn(move || client(number)))));
    assert_eq!(cluster.rest.count("things"), 16 * 8);
}

#[tokio::test]
async fn the_first_document_of_a_large_batch_decides_a_new_type_and_keeps_its_text() {
    let (cluster, mut client) = start().await;
    let first = r#"{ "code" : "x", "price": 1.50 }"#;
    let others = (0..1000).map(|n| operation(Action::Index, None, json!({"code": n, "filler": "a".repeat(600)})));
    let operations = [operation(Action::Index, Some("1"), first)].into_iter().chain(others).collect();
    assert!(!send(&mut client, batch("", operations)).await.errors);
    assert_eq!(
        cluster.rest.ok("GET", "/things/_mapping", "")["things"]["mappings"]["properties"]["code"]["type"],
        "text"
    );
    assert_eq!(cluster.rest.exchange("GET", "/things/_source/1", b"").unwrap().1, first.as_bytes());
}

#[test]
fn pipelines_follow_a_document_to_indices_that_do_not_exist_yet() {
    let cluster = Cluster::start(Layout::OneProcess);
    for name in ["default", "final"] {
        put_pipeline(&cluster, name, json!([{"append": {"field": "ran", "value": name}}]));
    }
    let settings = json!({"default_pipeline": "default", "final_pipeline": "final"});
    cluster.rest.ok(
        "PUT",
        "/_index_template/to",
        json!({"index_patterns": ["to-*"], "template": {"settings": settings}}),
    );
    put_pipeline(&cluster, "reroute", json!([{"reroute": {"destination": "to-rerouted"}}]));
    put_pipeline(&cluster, "set", json!([{"set": {"field": "_index", "value": "to-set"}}]));
    for (path, index, ran) in [
        ("/from/_doc/1?pipeline=reroute", "to-rerouted", json!(["default", "final"])),
        ("/from/_doc/1?pipeline=set", "to-set", json!(["final"])),
        ("/to-plain/_doc/1", "to-plain", json!(["default", "final"])),
        ("/to-none/_doc/1?pipeline=_none", "to-none", json!(["final"])),
    ] {
        assert_eq!(cluster.rest.ok("PUT", path, "{}")["_index"], index);
        assert_eq!(source(&cluster, index, "1")["ran"], ran, "{path}");
    }
    assert_eq!(cluster.rest.call("GET", "/from", "").0, 404);
    cluster.rest.ok("POST", "/to-set/_bulk", "{\"update\":{\"_id\":\"1\"}}\n{\"doc\":{\"a\":1}}\n");
    assert_eq!(source(&cluster, "to-set", "1")["ran"], json!(["final", "default", "final"]));
}

#[test]
fn a_split_document_is_stored_whole_or_not_at_all() {
    let cluster = Cluster::start(Layout::OneProcess);
    put_pipeline(&cluster, "split", json!([{"unnest": {"field": "reads"}}]));
    let body = crate::bulk_body(
        [json!([1, 2, 3]), json!([4, "five"]), json!([6])].map(|reads| (None, json!({"reads": reads}))),
    );
    let items = cluster.rest.ok("POST", "/meters/_bulk?pipeline=split", body)["items"].take();
    assert_eq!(
        items.as_array().unwrap().iter().map(|item| &item["index"]["status"]).collect::<Vec<_>>(),
        [201, 400, 201]
    );
    assert_eq!((cluster.rest.count("meters"), cluster.rest.count("meters::failures")), (4, 1));
}

#[tokio::test]
async fn rejected_documents_are_kept_and_a_replay_never_overwrites_a_newer_one() {
    let (cluster, mut client) = start().await;
    put_pipeline(&cluster, "p", json!([{"fail": {"if": "ctx.bad == true", "message": "no good", "tag": "gate"}}]));
    let write = |id, source| Operation { pipeline: "p".into(), ..operation(Action::Index, id, source) };
    let (old, bad, new) = (json!({"v": "old"}), json!({"v": "failed", "bad": true}), json!({"v": "new"}));
    send(&mut client, batch("", ["same", "changed"].map(|id| write(Some(id), &old)).into())).await;
    let failing = [Some("same"), Some("changed"), Some("later"), None].map(|id| write(id, &bad));
    let response = send(&mut client, batch("", [&failing[..], &[write(Some("later"), &new)]].concat())).await;
    let is_kept =
        |result: &&OperationResult| result.details.iter().any(|d| d.failure_store() == FailureStoreStatus::Used);
    assert_eq!(response.results.iter().filter(is_kept).count(), 4);
    send(&mut client, batch("", vec![write(Some("changed"), &new)])).await;

    let hits = cluster.rest.ok("GET", "/things::failures/_search?sort=_id", "")["hits"]["hits"].take();
    let record = &hits[0]["_source"];
    assert_eq!(record["document"], json!({"id": "same", "index": "things", "source": bad}));
    let blamed = ["message", "pipeline", "processor_type", "processor_tag"].map(|key| &record["error"][key]);
    assert_eq!(blamed, ["no good", "p", "fail", "gate"]);

    put_pipeline(&cluster, "p", json!([{"remove": {"field": "bad"}}]));
    let replays =
        hits.as_array().unwrap().iter().map(|hit| operation(Action::Replay, hit["_id"].as_str(), &hit["_source"]));
    let replays = batch("", replays.collect());
    use Outcome::{Created, Failed, Noop, Updated};
    assert_eq!(outcomes(&send(&mut client, replays.clone()).await), [Updated, Failed, Failed, Created]);
    assert_eq!(outcomes(&send(&mut client, replays).await), [Failed, Failed, Failed, Noop]);
    let stored = ["same", "changed", "later"].map(|id| source(&cluster, "things", id));
    assert_eq!(stored, [json!({"v": "failed"}), new.clone(), new]);
    assert_eq!((cluster.rest.count("*"), cluster.rest.count("things::failures")), (4, 4));
}

#[test]
fn a_failure_store_drops_its_oldest_records_when_it_is_full() {
    let cluster = Cluster::start(Layout::OneProcess);
    cluster.rest.ok("PUT", "/things", json!({"settings": {"index.failure_store.max_size": "25kb"}}));
    let broken = |id| format!("{{\"index\":{{\"_id\":\"{id}\"}}}}\n{}\n", "x".repeat(10_000));
    cluster.rest.ok("POST", "/things/_bulk", (0..5).map(broken).collect::<String>());
    let kept = || cluster.rest.ok("GET", "/things::failures/_search?sort=_id", "")["hits"]["hits"].take();
    for _ in 0..3000 {
        if cluster.rest.count("things::failures") < 5 {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!(
        kept().as_array().unwrap().iter().map(|hit| &hit["_source"]["document"]["id"]).collect::<Vec<_>>(),
        ["3", "4"]
    );
}

#[tokio::test]
async fn a_retry_updates_once_though_a_write_between_the_updates_now_fails() {
    let (cluster, mut client) = start().await;
    put_pipeline(&cluster, "gate", json!([]));
    let write = Operation { pipeline: "gate".into(), ..operation(Action::Index, Some("a"), json!({"n": 10})) };
    let update = || operation(Action::Update, Some("a"), increment());
    let request = batch("once", vec![update(), write, update()]);
    send(&mut client, request.clone()).await;
    put_pipeline(&cluster, "gate", json!([{"fail": {"message": "closed"}}]));
    send(&mut client, request).await;
    assert_eq!(source(&cluster, "things", "a")["n"], 11);
}

#[test]
fn an_exclusion_takes_date_math_and_selectors() {
    let cluster = Cluster::start(Layout::OneProcess);
    // The pattern is all literal, so the name does not depend on the clock.
    let dated = "%3Clogs-%7Bnow%7B'today'%7D%7D%3E";
    for index in [dated, "logs-kept", "logs-old"] {
        cluster.rest.ok("PUT", &format!("/{index}/_doc/1"), json!({"n": 1}));
        cluster.rest.call("PUT", &format!("/{index}/_doc/2"), json!({"n": "x"}));
    }
    assert_eq!(cluster.rest.count(&format!("logs-*,-{dated},-logs-kept::data")), 1);
    assert_eq!(cluster.rest.count("logs-*::failures,-logs-kept::failures"), 2);
}

#[tokio::test]
async fn a_new_field_that_is_refused_fails_only_its_own_documents() {
    let (cluster, mut client) = start().await;
    cluster.rest.ok("PUT", "/things/_doc/old", json!({"n": 1}));
    cluster.rest.ok("PUT", "/things/_block/metadata", "");
    let operations = vec![
        operation(Action::Index, Some("a"), json!({"n": 1})),
        operation(Action::Index, Some("b"), json!({"new": 1})),
        operation(Action::Index, Some("c"), json!({"n": 1})),
        operation(Action::Index, Some("d"), json!({"new": 1})),
        operation(Action::Update, Some("old"), json!({"doc": {"other": 1}})),
        operation(Action::Update, Some("old"), json!({"doc": {"n": 2}})),
    ];
    let response = send(&mut client, batch("", operations)).await;
    let errors = response.results.iter().map(|result| result.error().map_or("", |error| &error.r#type));
    let blocked = "cluster_block_exception";
    assert_eq!(Vec::from_iter(errors), ["", blocked, "", blocked, blocked, ""]);
    assert_eq!((cluster.rest.count("things"), source(&cluster, "things", "old")), (3, json!({"n": 2})));
}
