//! `sluicer load` and `LoadService`.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use sluicer_proto::ingest::v1::load_request::Step;
use sluicer_proto::ingest::v1::load_response::News;
use sluicer_proto::ingest::v1::load_service_client::LoadServiceClient;
use sluicer_proto::ingest::v1::{
    DeleteLoadsRequest, ListLoadsRequest, LoadCommit, LoadFile, LoadHeader, LoadRequest, LoadSummary,
};
use tempfile::TempDir;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::support::{Cluster, Layout, files_in, wait_until};

/// A server, and a folder of files to load into it.
struct Desk {
    cluster: Cluster,
    files: TempDir,
}

impl Desk {
    fn new(layout: Layout) -> Self {
        Self { cluster: Cluster::start(layout), files: tempfile::tempdir().unwrap() }
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.files.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn start(&self, arguments: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sluicer"));
        command.args(["load", "--server", &self.cluster.grpc]).args(arguments.split(' ')).current_dir(&self.files);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    #[track_caller]
    fn load(&self, arguments: &str) -> String {
        succeeded(self.start(arguments))
    }

    #[track_caller]
    fn refused(&self, arguments: &str) -> String {
        let Output { status, stderr, .. } = self.start(arguments).wait_with_output().unwrap();
        assert_eq!(status.code(), Some(1));
        String::from_utf8(stderr).unwrap()
    }

    fn put(&self, path: &str, body: Value) {
        self.cluster.rest.ok("PUT", path, body);
    }

    fn hits(&self, index: &str, sort: &str) -> Vec<Value> {
        let mut reply = self.cluster.rest.ok("POST", &format!("/{index}/_search"), json!({"size": 100, "sort": sort}));
        serde_json::from_value(reply["hits"]["hits"].take()).unwrap()
    }

    /// The values of a field, in ascending order.
    fn column(&self, index: &str, field: &str) -> Value {
        self.hits(index, field).iter().map(|hit| hit["_source"][field].clone()).collect()
    }

    fn types(&self, index: &str) -> Value {
        let mapping = self.cluster.rest.ok("GET", &format!("/{index}/_mapping"), "");
        let fields = mapping[index]["mappings"]["properties"].as_object().cloned().unwrap_or_default();
        fields.into_iter().map(|(name, field)| (name, field["type"].clone())).collect()
    }

    fn exists(&self, index: &str) -> bool {
        self.cluster.rest.call("GET", &format!("/{index}/_mapping"), "").0 == 200
    }

    /// The server's files whose paths have `part` in them.
    fn stored(&self, part: &str) -> usize {
        files_in(self.cluster.folder.path()).iter().filter(|path| path.to_string_lossy().contains(part)).count()
    }
}

#[track_caller]
fn succeeded(load: Child) -> String {
    let Output { status, stdout, stderr } = load.wait_with_output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Rows numbered from 0, long enough for 12,000 of them to fill more than one piece.
fn numbered(rows: u32, round: u32) -> String {
    (0..rows).fold(String::new(), |mut text, n| {
        writeln!(text, r#"{{"n":{n},"round":{round},"padding":"{n:080}"}}"#).unwrap();
        text
    })
}

#[test]
fn a_file_gives_typed_rows_and_loading_it_again_replaces_them() {
    let desk = Desk::new(Layout::OneProcess);
    let twins = "1,01234,1.50,2024-01-31,true\n".repeat(2);
    desk.write("a/sales.csv", &format!("No.,zip,price,day,paid\n{twins}2,99501,3,2024-02-01,false\n"));
    assert!(desk.load("a/sales.csv --index sales").starts_with("Loaded 3 rows into sales"));
    let types = json!({"No.": "long", "zip": "keyword", "price": "double", "day": "date", "paid": "boolean"});
    assert_eq!(desk.types("sales"), types);
    let first = desk.hits("sales", "price").remove(0);
    assert_eq!(first["_source"], json!({"No.": 1, "zip": "01234", "price": 1.5, "day": "2024-01-31", "paid": true}));

    // Even a row that was edited since is not doubled.
    let edit = json!({"doc": {"price": 9}});
    desk.cluster.rest.ok("POST", &format!("/sales/_update/{}", first["_id"].as_str().unwrap()), edit);
    assert!(desk.load("./a/../a/sales.csv a/sales.csv --index sales").contains("Replaced: 3 rows"));
    assert_eq!(desk.column("sales", "price"), json!([1.5, 1.5, 3.0]));

    // The index has settled that a zip is text, and its longs take fractions.
    desk.write("b/sales.csv", "No.,zip\n2.5,10001\n");
    desk.load("b/sales.csv --index sales");
    assert_eq!(desk.column("sales", "zip"), json!(["01234", "01234", "10001", "99501"]));
    assert_eq!(desk.types("sales")["No."], "double");

    desk.write("odd.csv", "zip;price\n1;1.234,5\n2;n/a\n");
    assert!(
        desk.refused("odd.csv --index sales").starts_with("odd.csv: line 3, column `price`: `n/a` is not a number")
    );

    desk.write("1.csv", "code\n7\n");
    desk.write("copy/1.csv", "code\n7\n");
    desk.write("2.csv", "code\n007\n");
    desk.load("1.csv copy/1.csv 2.csv --index codes");
    assert_eq!(desk.column("codes", "code"), json!(["007", "7", "7"]));
}

#[test]
fn a_bad_row_stops_a_load_without_a_trace_or_goes_to_the_failure_store() {
    let desk = Desk::new(Layout::OneProcess);
    desk.write("late.ndjson", &format!("{}{{\"n\":\"many\"}}\n{{\"n\":\n", numbered(12_000, 0)));
    desk.put("/old", json!({"settings": {"number_of_shards": 3}, "mappings": {"properties": {"n": {"type": "long"}}}}));
    for index in ["old", "new"] {
        let problems = desk.refused(&format!("late.ndjson --index {index}"));
        assert!(problems.contains("late.ndjson: line 12001, column `n`") && problems.contains("many"), "{problems}");
        assert!(problems.contains("late.ndjson: line 12002") && problems.contains("--keep-going"), "{problems}");
    }
    assert_eq!((desk.cluster.rest.count("old"), desk.types("old")), (0, json!({"n": "long"})));
    assert!(!desk.exists("new") && !desk.exists(".fs-old"));

    for _ in 0..2 {
        assert!(desk.load("late.ndjson --index old --keep-going").contains("Bad: 2 rows"));
        assert_eq!(desk.cluster.rest.count("old"), 12_000);
        let failures = desk.hits("old::failures", "error.line");
        let kept: Vec<_> = failures.iter().map(|hit| &hit["_source"]["document"]["source"]).collect();
        assert_eq!(kept, [&json!({"n": "many"}), &json!("{\"n\":")]);
    }
    assert!(desk.refused("missing.csv --index old").contains("cannot read missing.csv"));
    assert!(desk.refused("late.ndjson --index Upper").contains("must be lowercase"));
    assert!(desk.refused("late.ndjson --index old --pipeline nope").contains("nope"));
    assert_eq!(desk.stored("/loads/"), 0);
}

#[test]
fn rows_with_a_key_replace_those_before_them() {
    let desk = Desk::new(Layout::OneProcess);
    desk.put("/stock", json!({"settings": {"number_of_shards": 2}}));
    desk.put("/stock/_doc/b", json!({"count": 0}));
    desk.write("1.csv", "sku,count\na,1\nb,2\na,3\n");
    desk.write("2.csv", "sku,count\nb,4\nc,5\n,6\n");
    desk.load("1.csv --index stock --id sku");
    assert_eq!(desk.column("stock", "count"), json!([2, 3]));
    assert!(desk.refused("2.csv --index stock --id sku").contains("2.csv: line 4, column `sku`"));
    assert!(desk.refused("2.csv --index stock --id name").contains("no column `name`"));
    desk.load("2.csv --index stock --id sku --keep-going");
    assert_eq!(desk.column("stock", "count"), json!([3, 4, 5]));
    let stored = desk.cluster.rest.ok("GET", "/stock/_doc/b", "");
    assert_eq!((&stored["_version"], &stored["_source"]["count"]), (&json!(3), &json!(4)));
    let (seq_no, rest) = (&stored["_seq_no"], &desk.cluster.rest);
    rest.ok("PUT", &format!("/stock/_doc/b?if_seq_no={seq_no}&if_primary_term=1"), json!({"count": 7}));

    desk.write("export.csv", "_id,n\n1.1,1\n1.10,2\n");
    desk.load("export.csv --index export");
    assert_eq!(rest.ok("GET", "/export/_doc/1.10", "")["_source"], json!({"n": 2}));
    assert_eq!(rest.count("export"), 2);
}

#[test]
fn a_pipeline_parses_drops_and_routes_the_lines_of_standard_input() {
    let desk = Desk::new(Layout::OneProcess);
    let processors = json!([
        {"grok": {"field": "message", "patterns": ["^%{WORD:level} %{INT:code:int}$"]}},
        {"drop": {"if": "ctx.level == 'debug'"}},
        {"set": {"field": "_index", "value": "by-{{level}}"}},
    ]);
    desk.put("/_ingest/pipeline/levels", json!({"processors": processors}));
    let pipe = |lines: &str| {
        let mut load = desk.start("--index logs --pipeline levels --format lines --id code");
        load.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
        load
    };
    assert!(!pipe("info 1\nwhat?\n").wait_with_output().unwrap().status.success());
    assert!(!desk.exists("by-info"));
    assert!(succeeded(pipe("info 1\nerror 2\ndebug 3\ninfo 4\n")).contains("Dropped: 1 row"));
    assert_eq!((desk.column("by-info", "code"), desk.column("by-error", "code")), (json!([1, 4]), json!([2])));
    assert_eq!(desk.cluster.rest.ok("GET", "/by-info/_doc/4", "")["found"], true);
    assert!(!desk.exists("logs"));
}

#[test]
fn a_table_merges_the_rows_of_a_load_across_its_pieces() {
    let desk = Desk::new(Layout::OneProcess);
    let column = |name| json!([{"name": name, "dataType": "LONG"}]);
    let time = json!([{"name": "n", "dataType": "LONG", "format": "1:MILLISECONDS:EPOCH", "granularity": "1:DAYS"}]);
    let schema = json!({
        "schemaName": "sums", "primaryKeyColumns": ["key"],
        "dimensionFieldSpecs": column("key"), "metricFieldSpecs": column("round"), "dateTimeFieldSpecs": time,
    });
    let table = json!({
        "tableName": "sums", "tableType": "REALTIME", "segmentsConfig": {"timeColumnName": "n"},
        "upsertConfig": {"mode": "PARTIAL", "partialUpsertStrategies": {"round": "INCREMENT"}},
        "ingestionConfig": {"transformConfigs": [{"columnName": "key", "transformFunction": "mod(n, 3)"}]},
    });
    desk.cluster.web.ok("POST", "/schemas", schema);
    desk.cluster.web.ok("POST", "/tables", table);
    desk.cluster.rest.ok("POST", "/sums/_doc", json!({"n": 0, "round": 5}));
    desk.write("rows.ndjson", &numbered(12_000, 2));
    desk.load("rows.ndjson --index sums");
    assert_eq!(desk.column("sums", "round"), json!([8000, 8000, 8005]));
}

#[test]
fn loads_that_create_the_same_index_at_once_all_arrive() {
    let desk = Desk::new(Layout::OneProcess);
    (0..3).for_each(|round| desk.write(&format!("{round}.ndjson"), &numbered(1000, round)));
    let loads = [0, 1, 2, 2].map(|round| desk.start(&format!("{round}.ndjson --index shared")));
    drop(loads.map(succeeded));
    assert_eq!(desk.cluster.rest.count("shared"), 3000);
}

#[test]
fn searches_and_transforms_see_each_load_whole() {
    let desk = Desk::new(Layout::ProcessForEachRole);
    let rest = &desk.cluster.rest;
    desk.put(
        "/rows",
        json!({"settings": {"number_of_shards": 4}, "mappings": {"properties": {"round": {"type": "long"}}}}),
    );
    let pivot = json!({"group_by": {"round": {"terms": {"field": "round"}}}, "aggs": {"n": {"value_count": {"field": "round"}}}});
    let (source, dest, sync) = (json!({"index": "rows"}), json!({"index": "rounds"}), json!({"time": {"field": "t"}}));
    desk.put(
        "/_transform/rounds",
        json!({"source": source, "dest": dest, "pivot": pivot, "sync": sync, "frequency": "1s"}),
    );
    rest.ok("POST", "/_transform/rounds/_start", "");
    for round in 1..=4 {
        desk.write("rows.ndjson", &numbered(round * 100, round));
        let mut load = desk.start("rows.ndjson --index rows --name today");
        wait_until(|| {
            let count = rest.count("rows") as u32;
            assert!(count == (round - 1) * 100 || count == round * 100, "{count} rows in round {round}");
            load.try_wait().unwrap().is_some()
        });
        succeeded(load);
    }
    let summary = || desk.hits("rounds", "round").into_iter().map(|mut hit| hit["_source"].take()).collect::<Vec<_>>();
    wait_until(|| summary() == [json!({"round": 4, "n": 400})]);
}

#[test]
fn a_killed_server_has_all_of_a_load_or_none_and_removes_the_rest() {
    let mut desk = Desk::new(Layout::OneProcess);
    desk.write("rows.ndjson", &numbered(3000, 0));
    let template = json!({"index_patterns": ["rows-*"], "template": {"settings": {"number_of_shards": 6}}});
    desk.put("/_index_template/rows", template);
    let mut kept_segments = 0;
    // From the first staged segment to the last, and then into the commit.
    for (number, (segments, pause)) in [(1, 0), (4, 0), (6, 0), (6, 15), (6, 60)].into_iter().enumerate() {
        let index = format!("rows-{number}");
        let is_new = number % 2 == 1;
        if !is_new {
            desk.put(&format!("/{index}"), json!({}));
        }
        let load = desk.start(&format!("rows.ndjson --index {index}"));
        wait_until(|| desk.stored(".parquet") >= kept_segments + segments);
        std::thread::sleep(Duration::from_millis(pause));
        desk.cluster.kill();
        let was_acknowledged = load.wait_with_output().unwrap().status.success();
        desk.cluster.launch();

        let count = if desk.exists(&index) { desk.cluster.rest.count(&index) } else { 0 };
        assert!(count == 3000 || (count == 0 && !was_acknowledged), "{index} has {count} rows");
        assert_eq!(desk.exists(&index), count > 0 || !is_new);
        kept_segments += if count > 0 { 6 } else { 0 };
        // A half-written file has another ending, and goes by its age.
        let is_segment = |path: &&PathBuf| path.extension().is_some_and(|ending| ending == "parquet");
        wait_until(|| files_in(desk.cluster.folder.path()).iter().filter(is_segment).count() == kept_segments);
        assert_eq!(desk.stored("/loads/"), 0);
    }
    desk.load("rows.ndjson --index rows-4");
    assert_eq!(desk.cluster.rest.count("rows-4"), 3000);
}

async fn send(client: &mut LoadServiceClient<Channel>, steps: Vec<Step>) -> Result<LoadSummary, Status> {
    let requests = steps.into_iter().map(|step| LoadRequest { step: Some(step) });
    let mut replies = client.load(tokio_stream::iter(requests)).await?.into_inner();
    loop {
        if let Some(News::Summary(summary)) = replies.message().await?.expect("a summary").news {
            return Ok(summary);
        }
    }
}

fn steps(name: &str, text: &'static str) -> Vec<Step> {
    let header = LoadHeader { index: "days".into(), name: name.into(), ..LoadHeader::default() };
    let (start, end) = text.split_at(text.len() / 2);
    let file = [Step::File(LoadFile { name: "../day.csv".into() }), Step::Chunk(start.into()), Step::Chunk(end.into())];
    let file = file.into_iter().filter(|_| !text.is_empty());
    [Step::Header(header)].into_iter().chain(file).chain([Step::Commit(LoadCommit {})]).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_load_is_replaced_listed_and_deleted() {
    let desk = Desk::new(Layout::OneProcess);
    let client = &mut LoadServiceClient::connect(desk.cluster.grpc.clone()).await.unwrap();
    for (name, text, counts) in
        [("mon", "n\n1\n2\n3\n", (3, 0)), ("tue", "n\n4\n", (1, 0)), ("mon", "n\n5\n6\n", (2, 3))]
    {
        let summary = send(client, steps(name, text)).await.unwrap();
        assert_eq!((summary.stored, (summary.rows_stored, summary.rows_replaced)), (true, counts));
    }
    let mut unfinished = steps("mon", "n\n7\n");
    unfinished.pop();
    for broken in [unfinished, steps("mon", "n\n7\n").split_off(1)] {
        assert_eq!(send(client, broken).await.unwrap_err().code(), Code::InvalidArgument);
    }
    desk.cluster.rest.ok("POST", "/days/_forcemerge", "");
    assert_eq!(desk.column("days", "n"), json!([4, 5, 6]));

    let listed = async |client: &mut LoadServiceClient<_>| {
        let loads = client
            .list_loads(ListLoadsRequest { index: "days".into(), ..Default::default() })
            .await
            .unwrap()
            .into_inner()
            .loads;
        loads.into_iter().map(|load| format!("{} {}", load.name, load.rows)).collect::<Vec<_>>()
    };
    assert_eq!(listed(client).await, ["mon 2", "tue 1"]);
    let deletion = |names: &[&str]| DeleteLoadsRequest {
        index: "days".into(),
        names: names.iter().map(|&name| name.into()).collect(),
    };
    assert_eq!(client.delete_loads(deletion(&["mon", "sun"])).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(client.delete_loads(deletion(&["mon"])).await.unwrap().into_inner().rows_deleted, 2);
    assert_eq!(send(client, steps("tue", "")).await.unwrap().rows_replaced, 1);
    assert_eq!((listed(client).await, desk.cluster.rest.count("days")), (vec!["tue 0".into()], 0));
}
