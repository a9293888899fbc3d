//! Pinot's tables: definitions over REST, rows over gRPC, and results read from the table's index.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use sluicer_proto::ingest::v1::table_service_client::TableServiceClient;
use sluicer_proto::ingest::v1::{AppendRowsRequest, IngestionReport, UploadSegmentRequest, UploadSegmentResponse};
use tonic::Status;
use tonic::transport::Channel;

use crate::bulk_body;
use crate::support::{Cluster, Layout};

const MARCH_2024: i64 = 1_711_790_400_000;

/// A cluster with the table `Events`.
struct Events {
    cluster: Cluster,
    client: TableServiceClient<Channel>,
}

/// Dimensions such as `a:INT`, or `a:INT[]` for several values, with the time `at` and the key `id`.
fn schema(dimensions: &str) -> Value {
    let spec = |column: &str| {
        let (name, data_type) = column.split_once(':').unwrap();
        json!({"name": name, "dataType": data_type.trim_end_matches("[]"), "singleValueField": !data_type.ends_with(']')})
    };
    json!({
        "schemaName": "Events",
        "dimensionFieldSpecs": dimensions.split(' ').map(spec).collect::<Value>(),
        "dateTimeFieldSpecs": [{"name": "at", "dataType": "LONG", "format": "EPOCH", "granularity": "1:DAYS"}],
        "primaryKeyColumns": ["id"],
    })
}

fn config(mut parts: Value) -> Value {
    parts["tableName"] = "Events".into();
    parts["tableType"] = "REALTIME".into();
    parts["segmentsConfig"]["timeColumnName"] = "at".into();
    parts
}

fn transforming(pairs: &[(&str, &str)]) -> Value {
    let transform = |(column, function): &(&str, &str)| json!({"columnName": column, "transformFunction": function});
    json!({"ingestionConfig": {"transformConfigs": pairs.iter().map(transform).collect::<Value>()}})
}

fn lines(rows: &Value) -> Vec<String> {
    rows.as_array().unwrap().iter().map(Value::to_string).collect()
}

impl Events {
    async fn start(layout: Layout, dimensions: &str, parts: Value) -> Self {
        let cluster = Cluster::start(layout);
        cluster.web.ok("POST", "/schemas", schema(dimensions));
        let reply = cluster.web.ok("POST", "/tables", config(parts));
        assert_eq!(reply["status"], "Table Events_REALTIME successfully added");
        assert!(reply["warnings"][0].as_str().unwrap().starts_with("Kafka and other stream settings are not used"));
        Self { client: TableServiceClient::connect(cluster.grpc.clone()).await.unwrap(), cluster }
    }

    async fn send_file(&mut self, format: &str, text: String, finish: bool) -> Result<UploadSegmentResponse, Status> {
        let (table, batch_config) = ("Events_REALTIME".into(), [("inputFormat".into(), format.into())].into());
        let piece = UploadSegmentRequest { table, batch_config, file_name: "rows".into(), data: text.into(), finish };
        self.client.upload_segment(futures::stream::iter([piece])).await.map(tonic::Response::into_inner)
    }

    async fn upload(&mut self, rows: Value) -> Result<UploadSegmentResponse, Status> {
        self.send_file("json", lines(&rows).join("\n"), true).await
    }

    async fn append(&mut self, rows: Value) -> Result<IngestionReport, Status> {
        let request =
            AppendRowsRequest { table: "events".into(), rows: lines(&rows).into_iter().map(Into::into).collect() };
        Ok(self.client.append_rows(request).await?.into_inner().report.unwrap())
    }

    /// Runs `sluicer load` on a file with this name. An error is what it printed.
    fn load(&self, name: &str, rows: &Value) -> Result<(), String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), lines(rows).join("\n")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_sluicer"));
        command.args(["load", name, "--index", "events", "--server", &self.cluster.grpc]).current_dir(&folder);
        let output = command.output().unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
    }

    /// Some columns of every row, in the order of the first.
    fn rows(&self, columns: &[&str]) -> Value {
        let reply = self.cluster.rest.ok("POST", "/events/_search", json!({"size": 10000, "sort": [columns[0]]}));
        let row = |hit: &Value| columns.iter().map(|name| hit["_source"][name].clone()).collect::<Value>();
        reply["hits"]["hits"].as_array().unwrap().iter().map(row).collect()
    }

    fn segments(&self) -> Value {
        self.cluster.web.ok("GET", "/segments/Events", "")[0]["REALTIME"].take()
    }
}

#[tokio::test]
async fn an_upload_is_a_segment_that_appears_whole_and_can_be_deleted() {
    let parts = transforming(&[("name", "upper(jsonPathString(user, '$.name'))")]);
    let mut events = Events::start(Layout::ProcessForEachRole, "id:INT name:STRING tags:INT[]", parts).await;
    let rows =
        json!([{"id": 1, "user": {"name": "Ann"}, "at": MARCH_2024}, {"id": 2, "tags": [2, 1], "at": MARCH_2024 + 5}]);
    let first = events.upload(rows).await.unwrap().segment;
    assert!(first.starts_with("Events_1711790400000_1711790400005_"), "{first}");
    let csv = format!("id,name,tags,at\n3,a;b,7;7;5,{MARCH_2024}\n");
    let second = events.send_file("csv", csv.clone(), true).await.unwrap();
    assert!(second.report.unwrap().warnings[0].starts_with("The transform of [name] was skipped in 1 row(s)"));

    let refusal = events.upload(json!([{"id": 4}, {"id": "five"}])).await.unwrap_err();
    assert!(refusal.message().contains(r#"line 2 of rows: column [id] cannot take the value "five""#), "{refusal}");
    let refusal = events.append(json!([{"id": 4}, {"id": "five"}])).await.unwrap_err();
    assert!(refusal.message().starts_with(r#"row 2: column [id] cannot take the value "five""#), "{refusal}");
    events.send_file("csv", csv, false).await.unwrap_err();
    events.append(json!([{"id": 6, "tags": 0}])).await.unwrap();

    events.cluster.kill();
    events.cluster.launch();
    let expected = json!([[1, "ANN", [i32::MIN]], [2, "null", [2, 1]], [3, "a;b", [7, 7, 5]], [6, "null", [0]]]);
    assert_eq!(events.rows(&["id", "name", "tags"]), expected);
    assert_eq!(events.segments(), json!([first, second.segment, "Events__appended"]));
    let web = &events.cluster.web;
    web.ok("DELETE", &format!("/segments/Events/{first}"), "");
    assert_eq!(web.call("DELETE", &format!("/segments/Events/{first}"), "").0, 404);
    assert_eq!(events.rows(&["id"]), json!([[3], [6]]));
    web.ok("DELETE", "/segments/Events?type=REALTIME", "");
    assert_eq!((events.rows(&["id"]), events.segments()), (json!([]), json!([])));
}

#[tokio::test]
async fn an_upload_reads_local_notation_and_its_rows_cannot_be_edited_in_place() {
    let mut events = Events::start(Layout::OneProcess, "id:INT price:DOUBLE day:TIMESTAMP", json!({})).await;
    events.send_file("csv", "id;price;day\n1;1.200,5;30.03.2024\n".into(), true).await.unwrap();
    let rest = &events.cluster.rest;
    let (_, reply) = rest.call("POST", "/events/_update_by_query", json!({"script": "ctx._source.price = 1"}));
    assert!(reply.to_string().contains("does not support"), "{reply}");
    assert_eq!(events.rows(&["id", "price", "day"]), json!([[1, 1200.5, 1_711_756_800_000_i64]]));
}

#[tokio::test]
async fn definitions_keep_each_other_alive() {
    let events = Events::start(Layout::OneProcess, "id:INT", json!({})).await;
    let (web, rest) = (&events.cluster.web, &events.cluster.rest);
    assert_eq!(web.ok("GET", "/tables", ""), json!({"tables": ["Events"]}));
    assert_eq!(web.ok("GET", "/tables?type=offline", ""), json!({"tables": []}));
    assert_eq!(web.ok("GET", "/tables/events_REALTIME/schema", ""), schema("id:INT"));
    web.ok("PUT", "/tables/Events", web.ok("GET", "/tables/Events", ""));
    for (method, path, body, code) in [
        ("POST", "/schemas?override=false", schema("id:INT"), 409),
        ("POST", "/tables", config(json!({})), 409),
        ("POST", "/tables", json!({"tableName": "Events", "tableType": "OFFLINE"}), 400),
        ("POST", "/tables", json!({"tableName": "Other", "tableType": "OFFLINE"}), 400),
        ("PUT", "/schemas/Events", schema("id:LONG"), 400),
        ("PUT", "/tables/Events", config(json!({"upsertConfig": {"mode": "FULL"}})), 400),
        ("PUT", "/tables/Events", config(transforming(&[("id", "noSuchFunction(x)")])), 400),
        ("DELETE", "/schemas/Events", Value::Null, 409),
        ("DELETE", "/tables/Events?type=OFFLINE", Value::Null, 404),
    ] {
        let (status, reply) = web.call(method, path, body);
        assert_eq!((status, &reply["code"]), (code, &json!(code)), "{method} {path}: {reply}");
    }
    assert_eq!(rest.call("DELETE", "/events", "").0, 409);
    web.ok("DELETE", "/tables/Events", "");
    web.ok("DELETE", "/schemas/Events", "");
    assert_eq!((rest.call("GET", "/events", "").0, web.ok("GET", "/schemas", "")), (404, json!([])));
}

#[tokio::test]
async fn continue_on_error_stores_the_default_and_keeps_the_bad_row_with_its_reason() {
    let ingestion = json!({"continueOnError": true, "filterConfig": {"filterFunction": "id < 0"}});
    let mut events = Events::start(Layout::OneProcess, "id:INT n:INT", json!({"ingestionConfig": ingestion})).await;
    let rows = |id: i32| json!([{"id": id, "n": "many"}, {"id": -1}, {"id": id + 1, "n": 2}]);
    for report in [events.upload(rows(1)).await.unwrap().report.unwrap(), events.append(rows(3)).await.unwrap()] {
        assert_eq!([report.rows_read, report.rows_stored, report.rows_filtered, report.rows_with_errors], [3, 2, 1, 1]);
    }
    assert_eq!(events.rows(&["id", "n"]), json!([[1, i32::MIN], [2, 2], [3, i32::MIN], [4, 2]]));
    let failures = events.cluster.rest.ok("GET", "/events::failures/_search", "")["hits"]["hits"].take();
    assert_eq!(failures.as_array().unwrap().len(), 2);
    assert_eq!(failures[0]["_source"]["document"]["source"]["n"], "many");
    assert!(failures[0]["_source"]["error"]["message"].as_str().unwrap().contains("column [n] cannot take"));
}

/// Sends the same seeded rows by upload, by append and by bulk request, and compares with `model` after each batch.
async fn check_keyed(parts: Value, model: fn(Option<[i64; 2]>, [i64; 2]) -> [i64; 2]) {
    let mut events = Events::start(Layout::OneProcess, "id:INT n:INT", parts).await;
    let (mut expected, mut state) = (BTreeMap::new(), 7_u64);
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((state >> 33) % limit) as i64
    };
    for batch in 0..6 {
        let rows: Vec<_> = (0..40).map(|_| (below(25), [MARCH_2024 + below(4 + batch), below(100)])).collect();
        rows.iter().for_each(|(id, new)| _ = expected.insert(*id, model(expected.get(id).copied(), *new)));
        let rows = rows.iter().map(|(id, [at, n])| json!({"id": id, "at": at, "n": n}));
        match batch % 3 {
            0 => drop(events.upload(rows.collect()).await.unwrap()),
            1 => drop(events.append(rows.collect()).await.unwrap()),
            _ => assert_eq!(
                events.cluster.rest.ok("POST", "/events/_bulk", bulk_body(rows.map(|row| (None, row))))["errors"],
                false
            ),
        }
        let expected: Value = expected.iter().map(|(id, [at, n])| json!([id, at, n])).collect();
        assert_eq!(events.rows(&["id", "at", "n"]), expected, "after batch {batch}");
    }
}

#[tokio::test]
async fn a_full_upsert_keeps_the_latest_row_of_each_key() {
    check_keyed(json!({"upsertConfig": {"mode": "FULL"}}), |old, new| old.filter(|old| old[0] > new[0]).unwrap_or(new))
        .await;
}

#[tokio::test]
async fn a_partial_upsert_merges_the_rows_that_are_not_late() {
    let parts = json!({"upsertConfig": {"mode": "PARTIAL", "partialUpsertStrategies": {"n": "INCREMENT"}}});
    check_keyed(parts, |old, new| old.map_or(new, |old| if old[0] > new[0] { old } else { [new[0], old[1] + new[1]] }))
        .await;
}

#[tokio::test]
async fn dedup_keeps_the_first_row_of_each_key() {
    check_keyed(json!({"dedupConfig": {"dedupEnabled": true}}), |old, new| old.unwrap_or(new)).await;
}

#[tokio::test]
async fn a_delete_record_removes_its_key_unless_it_is_late() {
    let parts = json!({"upsertConfig": {"mode": "FULL", "deleteRecordColumn": "gone"}});
    let mut events = Events::start(Layout::OneProcess, "id:INT gone:BOOLEAN", parts).await;
    let row = |id: i32, at: i64, gone: bool| json!({"id": id, "at": MARCH_2024 + at, "gone": gone});
    events.upload((1..=4).map(|id| row(id, 5, false)).collect()).await.unwrap();
    events.upload(json!([row(1, 6, true), row(2, 4, true)])).await.unwrap();
    events.append(json!([row(3, 6, true), row(3, 5, false), row(4, 4, true)])).await.unwrap();
    assert_eq!(events.rows(&["id"]), json!([[2], [4]]));

    // A segment that is deleted leaves no trace that would keep its rows out.
    events.append(json!([row(7, 9, false)])).await.unwrap();
    events.cluster.web.ok("DELETE", "/segments/Events?type=REALTIME", "");
    events.append(json!([row(2, 1, false), row(7, 1, false)])).await.unwrap();
    assert_eq!(events.rows(&["id"]), json!([[2], [7]]));
}

/// The status of each operation of one bulk request.
fn statuses(events: &Events, lines: &[Value]) -> Vec<u64> {
    let body = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
    let items = events.cluster.rest.ok("POST", "/events/_bulk", body)["items"].take();
    let status = |item: &Value| item.as_object().unwrap().values().next().unwrap()["status"].as_u64().unwrap();
    items.as_array().unwrap().iter().map(status).collect()
}

#[tokio::test]
async fn a_row_merges_with_just_what_the_operations_before_it_have_stored() {
    let upsert = json!({"mode": "PARTIAL", "partialUpsertStrategies": {"items.n": "INCREMENT"}});
    let parts =
        json!({"upsertConfig": upsert, "ingestionConfig": {"complexTypeConfig": {"fieldsToUnnest": ["items"]}}});
    let events = Events::start(Layout::OneProcess, "id:INT items.n:INT", parts).await;
    let add = |id: i32, terms: &[i32]| {
        let items = Value::from_iter(terms.iter().map(|n| json!({"n": n})));
        vec![json!({"index": {}}), json!({"id": id, "at": MARCH_2024, "items": items})]
    };
    let delete = |id: &str| vec![json!({"delete": {"_id": id}})];
    let stale = vec![json!({"delete": {"_id": "3", "if_seq_no": 99, "if_primary_term": 1}})];
    assert_eq!(statuses(&events, &[1, 2, 3, 4].map(|id| add(id, &[100])).concat()), [201; 4]);
    let (operations, expected): (Vec<_>, Vec<_>) = [
        (delete("1"), 200),
        (add(1, &[1]), 201),
        (add(2, &[10]), 200),
        (delete("2"), 200),
        (add(2, &[2]), 201),
        (add(2, &[20]), 200),
        (stale, 409),
        (add(3, &[3]), 200),
        (add(4, &[40, i32::MAX]), 400),
        (add(4, &[4]), 200),
    ]
    .into_iter()
    .unzip();
    assert_eq!(statuses(&events, &operations.concat()), expected);
    let sum = |id| events.cluster.rest.ok("GET", &format!("/events/_source/{id}"), "")["items.n"].take();
    assert_eq!([1, 2, 3, 4].map(sum), [1, 22, 103, 104]);
}

#[tokio::test]
async fn a_document_that_unnests_into_too_much_fails_alone() {
    let parts = json!({"ingestionConfig": {"complexTypeConfig": {"fieldsToUnnest": ["a", "b"]}}});
    let events = Events::start(Layout::OneProcess, "id:INT a:INT b:INT text:STRING", parts).await;
    let document = |count: usize, bytes: usize| {
        let list = vec![1; count];
        [json!({"index": {}}), json!({"id": 1, "at": MARCH_2024, "a": list, "b": list, "text": "x".repeat(bytes)})]
    };
    assert_eq!(statuses(&events, &[document(2, 1), document(300, 10_000), document(3, 1)].concat()), [201, 413, 201]);
    assert_eq!(events.cluster.rest.count("events"), 4 + 9);
}

#[tokio::test]
async fn a_greedy_document_does_not_raise_the_memory_limit_of_the_next() {
    let events = Events::start(Layout::OneProcess, "id:INT", json!({})).await;
    let doubling = json!({"foreach": {"field": "n", "processor": {"set": {"field": "a", "value": "{{{a}}}{{{a}}}"}}}});
    events.cluster.rest.ok("PUT", "/_ingest/pipeline/doubling", json!({"processors": [doubling]}));
    let document = |doublings| (None, json!({"id": 1, "at": MARCH_2024, "a": "x", "n": vec![0; doublings]}));
    let reply = events.cluster.rest.ok("POST", "/events/_bulk?pipeline=doubling", bulk_body([27, 27, 1].map(document)));
    let reasons = [0, 1, 2].map(|item| reply["items"][item]["index"]["error"]["reason"].as_str());
    let refusal = Some("the document needs more than 64 MB of memory in its pipelines");
    assert_eq!(reasons, [refusal, refusal, None]);
}

async fn check_deleted_keys(mode: &str) {
    let parts = json!({"upsertConfig": {"mode": mode, "deleteRecordColumn": "gone"}});
    let mut events = Events::start(Layout::OneProcess, "id:INT gone:BOOLEAN", parts).await;
    let row = |id: i32, at: i64, gone: bool| json!({"id": id, "at": MARCH_2024 + at, "gone": gone});
    let all = |at| (1..=6).map(|id| row(id, at, false)).collect::<Value>();
    events.append(json!([row(1, 1, false), row(3, 1, false), row(6, 9, false)])).await.unwrap();
    let deletions = events.upload(json!([row(1, 5, true), row(2, 5, true)])).await.unwrap().segment;
    events.append(json!([row(3, 5, true), row(4, 5, true)])).await.unwrap();
    // The padding puts the late row in another piece of the file.
    let padding = (0..3000).map(|_| json!({"id": 6, "at": MARCH_2024, "unused": "x".repeat(1000)}));
    let far_apart = [row(5, 5, true)].into_iter().chain(padding).chain([row(5, 4, false)]);
    events.load("far.ndjson", &far_apart.collect()).unwrap();
    for is_restarted in [false, true] {
        assert_eq!(events.append(all(4)).await.unwrap().rows_superseded, 6);
        assert_eq!(events.upload(all(4)).await.unwrap().report.unwrap().rows_stored, 0);
        assert_eq!((events.rows(&["id"]), events.cluster.rest.count("events")), (json!([[6]]), 1));
        assert_eq!(events.cluster.rest.call("GET", "/events/_doc/3", "").0, 404);
        if !is_restarted {
            events.cluster.rest.ok("POST", "/events/_forcemerge?max_num_segments=1", "");
            events.cluster.kill();
            events.cluster.launch();
            events.client = TableServiceClient::connect(events.cluster.grpc.clone()).await.unwrap();
        }
    }
    events.append(json!([row(1, 5, false)])).await.unwrap();
    events.upload(json!([row(3, 6, false)])).await.unwrap();
    assert_eq!(events.rows(&["id"]), json!([[1], [3], [6]]));

    // A deleted key is forgotten with the segment of the row that deleted it.
    events.cluster.web.ok("DELETE", &format!("/segments/Events/{deletions}"), "");
    events.append(all(0)).await.unwrap();
    assert_eq!(events.rows(&["id"]), json!([[1], [2], [3], [6]]));
    events.cluster.web.ok("DELETE", "/segments/Events?type=REALTIME", "");
    events.upload(all(0)).await.unwrap();
    assert_eq!(events.cluster.rest.count("events"), 6);
}

#[tokio::test]
async fn a_full_upsert_remembers_deleted_keys() {
    check_deleted_keys("FULL").await;
}

#[tokio::test]
async fn a_partial_upsert_remembers_deleted_keys() {
    check_deleted_keys("PARTIAL").await;
}

#[tokio::test]
async fn a_table_that_adds_rows_up_takes_a_file_once() {
    let strategies = json!({"n": "INCREMENT", "tags": "APPEND"});
    let parts = json!({"upsertConfig": {"mode": "PARTIAL", "partialUpsertStrategies": strategies}});
    let events = Events::start(Layout::OneProcess, "id:INT n:INT tags:INT[]", parts).await;
    let rows = |n: i32| json!([{"id": 1, "n": n, "tags": [n], "at": MARCH_2024}]);
    events.load("a.ndjson", &rows(2)).unwrap();
    let segment = events.segments()[0].take();
    events.load("b.ndjson", &rows(3)).unwrap();
    let refusal = events.load("a.ndjson", &rows(2)).unwrap_err();
    assert!(refusal.contains("would count twice") && refusal.contains(segment.as_str().unwrap()), "{refusal}");
    assert_eq!(events.rows(&["id", "n", "tags"]), json!([[1, 5, [2, 3]]]));
    events.cluster.web.ok("DELETE", "/segments/Events?type=REALTIME", "");
    events.load("a.ndjson", &rows(2)).unwrap();
    assert_eq!(events.rows(&["id", "n", "tags"]), json!([[1, 2, [2]]]));
}

#[tokio::test]
async fn a_backfill_works_from_the_rows_as_they_arrived() {
    let unnesting = |pairs| {
        let mut parts = transforming(pairs);
        parts["ingestionConfig"]["complexTypeConfig"] = json!({"fieldsToUnnest": ["items"]});
        parts["ingestionConfig"]["filterConfig"] = json!({"filterFunction": "id = 2"});
        parts
    };
    let before = unnesting(&[("id", r#""items.n""#), ("city", "jsonPathString(place, '$.city')")]);
    let mut events = Events::start(Layout::OneProcess, "id:INT city:STRING", before).await;
    let order = |ids: &[i32], city| {
        let items: Value = ids.iter().map(|n| json!({"n": n, "price": n * 10})).collect();
        json!({"items": items, "place": {"city": city}})
    };
    let segment = events.upload(json!([order(&[2, 1, 3], "Oslo"), order(&[4], "Rome")])).await.unwrap().segment;
    events.append(json!([order(&[5, 6], "Bern")])).await.unwrap();
    let (web, times) = (&events.cluster.web, events.rows(&["id", "at"]));
    web.ok("PUT", "/schemas/Events", schema("id:INT city:STRING price:INT"));
    let after =
        [("id", r#""items.n""#), ("city", "upper(jsonPathString(place, '$.city'))"), ("price", r#""items.price""#)];
    let reply = web.ok("PUT", "/tables/Events", config(unnesting(&after)));
    assert!(reply["warnings"][1].as_str().unwrap().starts_with("Stored rows keep their values of [city, price]"));

    let reply = web.ok("POST", "/tables/Events/backfill?columns=price", "");
    assert_eq!(
        (&reply["rowsChanged"], &events.rows(&["id", "city", "price"])[0]),
        (&json!(5), &json!([1, "Oslo", 10]))
    );
    assert_eq!(web.ok("POST", "/tables/Events/backfill", "")["columns"], json!(["city"]));
    let expected = json!([[1, "OSLO", 10], [3, "OSLO", 30], [4, "ROME", 40], [5, "BERN", 50], [6, "BERN", 60]]);
    assert_eq!((events.rows(&["id", "city", "price"]), events.rows(&["id", "at"])), (expected, times));
    assert_eq!(web.ok("POST", "/tables/Events/backfill", "")["rowsRead"], 0);
    web.ok("DELETE", &format!("/segments/Events/{segment}"), "");
    assert_eq!(events.rows(&["id"]), json!([[5], [6]]));
}

#[tokio::test]
async fn a_backfill_that_meets_an_error_is_not_done() {
    let mut events = Events::start(Layout::OneProcess, "id:INT y:INT", transforming(&[("y", "id + 1")])).await;
    events.append(json!([{"id": 1, "z": 5}, {"id": 2, "z": "bad"}])).await.unwrap();
    let web = &events.cluster.web;
    web.ok("PUT", "/schemas/Events", schema("id:INT y:INT z:INT"));
    web.ok("PUT", "/tables/Events", config(transforming(&[("y", "id * 10")])));
    let reply = web.ok("POST", "/tables/Events/backfill", "");
    assert!(reply["warnings"][0].as_str().unwrap().contains(r#"column [z] cannot take the value "bad""#));
    assert_eq!(events.rows(&["id", "y", "z"]), json!([[1, 10, 5], [2, 3, null]]));
    assert_eq!(web.ok("POST", "/tables/Events/backfill?columns=y", "")["warnings"], json!([]));
    assert_eq!(events.rows(&["id", "y"]), json!([[1, 10], [2, 20]]));
    assert_eq!(web.ok("POST", "/tables/Events/backfill", "")["columns"], json!(["z"]));
}

#[tokio::test]
async fn a_preview_stores_nothing() {
    let events = Events::start(Layout::OneProcess, "id:INT", json!({})).await;
    let mut parts = transforming(&[("id", "n * 2")]);
    parts["ingestionConfig"]["filterConfig"] = json!({"filterFunction": "id > 10"});
    let rows = json!([{"n": 2, "at": MARCH_2024}, {"n": 6}, {"id": "x1", "n": 1}]);
    let reply =
        events.cluster.web.ok("POST", "/tables/Events/preview", json!({"tableConfig": config(parts), "rows": rows}));
    assert_eq!(reply["results"][0], json!({"rows": [{"id": 4, "at": MARCH_2024}], "filtered": false, "error": null}));
    assert_eq!(reply["results"][1], json!({"rows": [], "filtered": true, "error": null}));
    assert!(reply["results"][2]["error"].as_str().unwrap().contains("x1"));
    assert_eq!(events.cluster.rest.count("events"), 0);
}

#[tokio::test]
async fn retention_removes_whole_segments_and_single_appended_rows() {
    let parts = json!({"segmentsConfig": {"retentionTimeUnit": "DAYS", "retentionTimeValue": "30"}});
    let mut events = Events::start(Layout::OneProcess, "id:INT", parts).await;
    let old = events.upload(json!([{"id": 1, "at": MARCH_2024}])).await.unwrap().report.unwrap();
    assert!(old.warnings[0].starts_with("All these rows are older than the table's retention"));
    events.upload(json!([{"id": 2, "at": MARCH_2024}, {"id": 3}])).await.unwrap();
    events.append(json!([{"id": 4, "at": MARCH_2024}, {"id": 5}])).await.unwrap();
    let settings = json!({"persistent": {"indices.lifecycle.poll_interval": "100ms"}});
    events.cluster.rest.ok("PUT", "/_cluster/settings", settings);
    for _ in 0..1200 {
        if events.cluster.rest.count("events") <= 3 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(events.rows(&["id"]), json!([[2], [3], [5]]));
}
