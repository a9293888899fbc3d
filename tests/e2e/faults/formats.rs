//! Data folders that earlier versions wrote open whole, and those of later versions are refused.
//!
//! `samples/make.sh` wrote each folder in `samples`. The values here follow from what it does.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sluicer_proto::transform::v1::workflow_service_client::WorkflowServiceClient;
use sluicer_proto::transform::v1::{ListRunsRequest, RunState, StartRunRequest, start_run_request::Project};

use super::client::sources;
use super::server::{Server, copy_folder, eventually, load};
use crate::support::basic;

#[test]
fn every_sample_opens_whole_and_takes_changes() {
    let samples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/e2e/faults/samples")).unwrap();
    let samples = Vec::from_iter(samples.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()));
    assert!(!samples.is_empty());
    for sample in samples {
        println!("{}", sample.display());
        let mut server = Server::new();
        copy_folder(&sample.join("data"), &server.path(""));
        fs::create_dir(server.path("lake")).unwrap();
        server.arguments = vec![format!("--location=lake={}", server.path("lake").display())];
        server.start();
        let task = format!("GET /_tasks/{}", fs::read_to_string(sample.join("task")).unwrap().trim());
        expect(&server, &task, Value::Null, "/response/created", 2);
        check_definitions(&server);
        if let Ok(key) = fs::read_to_string(sample.join("key")) {
            check_access(&server, key.trim());
        }
        check_rows(&server);
        check_transforms(&server);
        check_tables(&server);
        check_workflows(&server);
    }
}

#[track_caller]
fn expect(server: &Server, request: &str, body: Value, pointer: &str, expected: impl Into<Value>) {
    let (method, path) = request.split_once(' ').unwrap();
    let reply = server.rest.ok(method, path, if body.is_null() { String::new() } else { body.to_string() });
    assert_eq!(reply.pointer(pointer), Some(&expected.into()), "{request} gave {reply}");
}

fn check_definitions(server: &Server) {
    let get =
        |path: &str, pointer, expected: Value| expect(server, &format!("GET {path}"), Value::Null, pointer, expected);
    get("/_cluster/settings", "/persistent/search/max_keep_alive", json!("2h"));
    get("/_ilm/policy/large", "/large/policy/phases/hot/actions/rollover/max_docs", json!(1000));
    get("/_index_template/logs", "/index_templates/0/index_template/composed_of", json!(["kept"]));
    get("/_component_template/kept", "/component_templates/0/name", json!("kept"));
    get("/_template/old", "/old/index_patterns", json!(["old-*"]));
    get("/_data_stream/logs", "/data_streams/0/generation", json!(3));
    get("/_cat/indices/copy?format=json", "/0/status", json!("close"));
    let docs = json!({"docs": [{"_source": {"amount": 4, "shop": "a", "ip": "10.1.2.3"}}]});
    for (pipeline, field, expected) in
        [("double", "amount", json!(8)), ("enrich", "in/town", json!("Oslo")), ("enrich", "from/office", json!("Lyon"))]
    {
        let request = format!("POST /_ingest/pipeline/{pipeline}/_simulate");
        expect(server, &request, docs.clone(), &format!("/docs/0/doc/_source/{field}"), expected);
    }
    server.rest.ok("PUT", "/shops/_doc/a", json!({"shop": "a", "town": "Bergen"}));
    eventually(|| {
        let reply = server.call("POST", "/_ingest/pipeline/enrich/_simulate", &docs)?;
        if reply["docs"][0]["doc"]["_source"]["in"]["town"] == "Bergen" { Ok(()) } else { Err("it is not live".into()) }
    });
    assert!(server.web.ok("GET", "/ui/dashboards", "").to_string().contains("Takings"));
}

fn check_access(server: &Server, key: &str) {
    for credentials in [basic("ann", "only for this sample"), format!("ApiKey {key}")] {
        let status = |index| server.rest.with(&credentials).call("GET", &format!("/{index}/_count"), "").0;
        assert_eq!(["logs", "sales"].map(status), [200, 403]);
    }
}

fn column(server: &Server, index: &str, field: &str) -> Vec<f64> {
    let mut values = Vec::from_iter(sources(server, index).iter().map(|row| row[field].as_f64().unwrap()));
    values.sort_by(f64::total_cmp);
    values
}

fn check_rows(server: &Server) {
    assert_eq!(column(server, "sales", "amount"), [10.0, 35.0, 50.0, 60.0, 70.0, 80.0]);
    assert_eq!(["logs", "north"].map(|name| server.rest.count(name)), [2, 2]);
    expect(server, "GET /sales/_doc/3", Value::Null, "/_version", 2);
    expect(server, "GET /sales/_doc/5?routing=r", Value::Null, "/_routing", "r");
    assert_eq!(sources(server, "sales::failures")[0]["document"]["source"]["amount"], "many");
    for query in [
        json!({"term": {"ip": "10.0.0.0/24"}}),
        json!({"geo_distance": {"distance": "1km", "place": [2.35, 48.85]}}),
        json!({"nested": {"path": "lines", "query": {"term": {"lines.n": 2}}}}),
        json!({"match": {"note": "brûlée"}}),
        json!({"term": {"tags.keyword": "q"}}),
        json!({"range": {"price": {"gt": 1.4}}}),
        json!({"term": {"paid": true}}),
        json!({"range": {"at": {"lte": 10}}}),
    ] {
        expect(server, "POST /sales/_count", json!({"query": query}), "/count", 1);
    }
}

fn check_transforms(server: &Server) {
    assert_eq!(column(server, "totals", "sum"), [85.0, 90.0, 130.0]);
    server.rest.ok("DELETE", "/sales/_doc/6", "");
    server.rest.ok("PUT", "/sales/_doc/8", json!({"shop": "b", "amount": 35, "at": 1}));
    load(&server.grpc, "sales", "march", json!({"shop": "c", "amount": 7, "at": 7}).to_string()).unwrap();
    server.rest.ok("POST", "/sales/_forcemerge", "");
    for name in ["totals", "newest"] {
        server.rest.ok("POST", &format!("/_transform/{name}/_schedule_now?wait_for_completion=true"), "");
    }
    assert_eq!(column(server, "totals", "sum"), [7.0, 10.0, 120.0]);
    assert_eq!(column(server, "totals", "mean"), [7.0, 10.0, 40.0]);
    assert_eq!(column(server, "totals", "max"), [7.0, 10.0, 50.0]);
    assert_eq!(column(server, "totals", "kinds"), [1.0, 1.0, 2.0]);
    assert_eq!(column(server, "newest", "amount"), [7.0, 10.0, 50.0]);
}

fn check_tables(server: &Server) {
    let segments = server.web.ok("GET", "/segments/people", "").to_string();
    assert!(segments.contains("people_1700000000000_1700000000000_"), "{segments}");
    // The deleted key keeps an older row out.
    let rows = b"id,gone,at\n2,false,1600000000000\n3,false,1600000000000\n";
    assert_eq!(server.web.upload("/ingestFromFile?tableNameWithType=people_REALTIME", "more.csv", rows).0, 200);
    let reply = server.web.ok("POST", "/query/sql", json!({"sql": "SELECT id FROM people ORDER BY id"}));
    assert_eq!(reply["resultTable"]["rows"], json!([[1], [3]]));
}

#[tokio::main(flavor = "current_thread")]
async fn check_workflows(server: &Server) {
    let mut client = WorkflowServiceClient::connect(server.grpc.clone()).await.unwrap();
    let runs = client.list_runs(ListRunsRequest::default()).await.unwrap().into_inner().runs;
    assert_eq!(Vec::from_iter(runs.iter().map(|run| (&*run.project, run.state()))), [("shop", RunState::Succeeded)]);
    fs::write(server.path("lake/march.csv"), "shop,amount,at\n").unwrap();
    let deployed = StartRunRequest { project: Some(Project::Deployed("shop".into())), ..StartRunRequest::default() };
    client.start_run(deployed).await.unwrap();
}

#[test]
fn a_store_of_a_later_version_is_refused_before_anything_is_written() {
    let server = Server::new();
    fs::create_dir_all(server.path("store/formats")).unwrap();
    fs::write(server.path("store/formats/999"), "").unwrap();
    let refusal = server.refusal_to_start();
    assert!(refusal.contains("has format version 999") && refusal.contains("upgrade"), "{refusal}");
    assert_eq!(fs::read_dir(server.path("store")).unwrap().count(), 1);
}
