//! The same work twice: a second server, a retry that goes elsewhere, and a second load.

use std::thread;

use serde_json::{Value, json};
use sluicer_proto::internal::ingest::v1::WriteVersionedRequest;
use sluicer_proto::internal::ingest::v1::versioned_write_service_client::VersionedWriteServiceClient;

use super::client::sources;
use super::referee::Referee;
use super::server::{Server, acknowledged, load};
use crate::bulk_body;
use crate::support::{Fleet, Rest};

#[test]
fn a_second_server_on_the_same_local_store_is_refused() {
    let (first, mut second) = (Server::started(), Server::new());
    let store = format!("--store=file://{}", first.path("store").display());
    for arguments in [vec![store.clone()], vec![store, "--role=controller".into()]] {
        second.arguments = arguments;
        assert!(second.refusal_to_start().contains("another Sluicer is using the store"));
    }
    first.rest.ok("PUT", "/events/_doc/1", "{}");
}

/// A refereed store cannot be locked, like S3.
#[test]
fn a_server_whose_store_is_taken_over_answers_nothing_more() {
    let (mut first, mut second) = (Server::new(), Server::new());
    let _referee = Referee::of(&mut first, 0);
    first.start();
    for index in ["read", "written"] {
        first.rest.ok("PUT", &format!("/{index}/_doc/1"), json!({"n": 1}));
    }
    // It is paused, so it cannot notice by itself.
    first.process.signal("STOP");
    second.arguments.clone_from(&first.arguments);
    second.start();
    second.rest.ok("PUT", "/read/_doc/1", json!({"n": 2}));
    assert_eq!(second.rest.count("written"), 1);
    thread::scope(|scope| {
        let calls = [("GET", "/read/_doc/1", ""), ("GET", "/read/_search", ""), ("PUT", "/written/_doc/2", "{}")];
        let first = &first;
        let answers = calls.map(|(method, path, body)| scope.spawn(move || first.call(method, path, body)));
        thread::sleep(std::time::Duration::from_millis(100));
        first.process.signal("CONT");
        answers.into_iter().for_each(|answer| drop(answer.join().unwrap().unwrap_err()));
    });
}

#[test]
fn a_retry_that_goes_elsewhere_gets_its_first_results() {
    let mut server = Server::started();
    let define = |server: &Server, name: &str, field: &str, value: &str| {
        let set = json!({"set": {"field": field, "value": value}});
        server.rest.ok("PUT", &format!("/_ingest/pipeline/{name}"), json!({"processors": [set]}));
    };
    define(&server, "moved", "_index", "monday");
    define(&server, "kept", "n", "0");
    define(&server, "routed", "_routing", "{{n}}");
    server.rest.ok("PUT", "/wide", json!({"settings": {"number_of_shards": 8}}));
    server.rest.ok("PUT", "/rolled-000001", json!({"aliases": {"rolled": {"is_write_index": true}}}));
    let paths = ["/a/_bulk?pipeline=moved", "/b/_bulk?pipeline=kept", "/wide/_bulk?pipeline=routed", "/rolled/_bulk"];
    let send = |server: &Server| {
        let body = bulk_body((0..3).map(|n| (None, json!({"n": n}))));
        paths.map(|path| acknowledged(server.rest.post_once(path, path, &body).unwrap()).unwrap()["items"].take())
    };
    let first = send(&server);
    assert!(!json!(first).to_string().contains("error"), "{first:?}");

    define(&server, "moved", "_index", "tuesday");
    define(&server, "kept", "_index", "elsewhere");
    define(&server, "routed", "_routing", "other-{{n}}");
    server.rest.ok("POST", "/rolled/_rollover", "");
    server.start();
    assert_eq!(send(&server), first);
    assert_eq!(server.rest.count("*"), 12);
}

#[test]
fn updates_that_are_sent_again_after_a_rollover_apply_once() {
    let mut server = Server::started();
    let template = json!({"index_patterns": ["counts-*"], "template": {"settings": {"number_of_shards": 3}}});
    server.rest.ok("PUT", "/_index_template/counts", template);
    server.rest.ok("PUT", "/counts-000001", json!({"aliases": {"counts": {"routing": "fixed"}}}));
    server.rest.ok("PUT", "/counts-b-000001", json!({"aliases": {"spread": {"is_write_index": true}}}));
    let (mut body, increment) = (String::new(), json!({"script": "ctx._source.n++", "upsert": {"n": 1}}));
    for index in ["counts-b-000001", "counts", "spread"] {
        let line =
            |action: &str, id, source: &Value| format!("{}\n{source}\n", json!({action: {"_index": index, "_id": id}}));
        body.extend([1, 2, 3, 4, 5, 1].map(|id| line("update", id, &increment)));
        body.extend([line("index", 2, &json!({"n": 10})), line("update", 2, &increment)]);
    }
    let send = |server: &Server| {
        let items = acknowledged(server.rest.post_once("/_bulk", "once", &body).unwrap()).unwrap()["items"].take();
        let sum = server.rest.ok("POST", "/_sql", json!({"query": "SELECT COUNT(*), SUM(n) FROM \"counts-*\""}));
        (items, sum["rows"][0].clone())
    };
    let first = send(&server);
    assert_eq!(first.1, json!([10, (2 + 11 + 3) + (4 + 11 + 6)]), "{}", first.0);
    ["/counts/_rollover", "/spread/_rollover"].iter().for_each(|path| drop(server.rest.ok("POST", path, "")));
    server.start();
    assert_eq!(send(&server), first);
}

#[test]
fn a_transforms_batch_that_is_sent_again_adds_no_document_and_no_failure() {
    let folder = tempfile::tempdir().unwrap();
    let server = crate::doors::Server::start(folder.path(), "--internal 127.0.0.1:0");
    let rest = Rest::new(&server.printed["REST"]);
    let processors = json!([{"fail": {"if": "ctx.n == 2", "message": "no"}}, {"remove": {"field": "_id"}}]);
    rest.ok("PUT", "/_ingest/pipeline/anonymous", json!({"processors": processors}));
    rest.ok("PUT", "/shops", json!({"settings": {"default_pipeline": "anonymous"}}));
    let batch = WriteVersionedRequest {
        index: "shops".into(),
        version: 1,
        text: r#"a{"n":1}b{"n":2}"#.into(),
        lengths: vec![1, 7, 1, 7],
        request_id: "once".into(),
        ..WriteVersionedRequest::default()
    };
    let send = || async {
        let mut client = VersionedWriteServiceClient::connect(format!("http://{}", server.printed["Cluster"])).await;
        let mut request = tonic::Request::new(batch.clone());
        request.metadata_mut().insert("sluicer-principal", "system".parse().unwrap());
        client.as_mut().unwrap().write_versioned(request).await.unwrap().into_inner()
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let first = runtime.block_on(send());
    assert_eq!(runtime.block_on(send()), first);
    assert_eq!((first.stored, first.unwritten.len()), (1, 1), "{first:?}");
    assert_eq!(["shops", "shops::failures"].map(|name| rest.count(name)), [1, 1]);
}

#[test]
fn a_file_that_is_loaded_again_after_a_rollover_counts_once() {
    let server = Server::started();
    server.rest.ok("PUT", "/_index_template/stream", json!({"index_patterns": ["stream"], "data_stream": {}}));
    server.rest.ok("PUT", "/alias-000001", json!({"aliases": {"alias": {"is_write_index": true}}}));
    let row = |n: u32| json!({"@timestamp": "2024-01-01", "n": n}).to_string();
    for target in ["stream", "alias"] {
        load(&server.grpc, target, "", row(1)).unwrap();
        load(&server.grpc, target, "", row(2)).unwrap();
        load(&server.grpc, target, "named", row(3)).unwrap();
        server.rest.ok("POST", &format!("/{target}/_rollover"), "");
        load(&server.grpc, target, "", row(1)).unwrap();
        load(&server.grpc, target, "named", row(4)).unwrap();
        let mut found = Vec::from_iter(sources(&server, target).iter().map(|row| row["n"].as_u64().unwrap()));
        found.sort_unstable();
        assert_eq!(found, [1, 2, 4], "{target}");
    }
}

#[test]
fn loads_into_a_summing_table_through_several_nodes_take_turns() {
    let fleet = Fleet::start("controller ingest ingest query gateway");
    let (id, count) = (json!({"name": "id", "dataType": "INT"}), json!({"name": "n", "dataType": "LONG"}));
    let schema = json!({"schemaName": "sums", "dimensionFieldSpecs": [id], "metricFieldSpecs": [count]});
    fleet.web.ok("POST", "/schemas", schema);
    let table = json!({"tableName": "sums", "tableType": "REALTIME", "tableIndexConfig": {"aggregateMetrics": true}});
    fleet.web.ok("POST", "/tables", table);

    // Each file is sent twice at once, beside other files and single rows.
    let (grpc, amounts) = (&fleet.grpc, [1, 1, 10, 10, 100, 100]);
    let mut single_rows = 0;
    let outcomes = thread::scope(|scope| {
        let loads = amounts.map(|n| scope.spawn(move || load(grpc, "sums", "", json!({"id": 1, "n": n}).to_string())));
        while !loads.iter().all(|load| load.is_finished()) {
            single_rows += u64::from(fleet.rest.call("POST", "/sums/_doc", json!({"id": 1, "n": 1000})).0 < 300);
        }
        loads.map(|load| load.join().unwrap())
    });
    let refusals = Vec::from_iter(outcomes.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.to_string())));
    assert!(refusals.len() == 3 && refusals.iter().all(|text| text.contains("count twice")), "{refusals:?}");
    let stored: Value = fleet.rest.ok("GET", "/sums/_search", "");
    assert_eq!(stored["hits"]["hits"][0]["_source"]["n"], 111 + 1000 * single_rows);
}
