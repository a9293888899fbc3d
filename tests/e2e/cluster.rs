//! Several nodes for each role, on a shared folder.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{BulkRequest, GetDocumentRequest, Operation};

use crate::support::{Cluster, Fleet, Layout, Rest, wait_until};

const BATCH: u64 = 20;

fn sluicer(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_sluicer")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Whatever it prints, also when it fails for a missing role.
fn status_of(fleet: &Fleet) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_sluicer")).args(["status", "--shards", "--server", &fleet.grpc]).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

fn create_events(rest: &Rest, index: &str) {
    let mappings = json!({"properties": {"n": {"type": "long"}, "key": {"type": "long"}, "at": {"type": "date"}}});
    rest.ok("PUT", &format!("/{index}"), json!({"settings": {"number_of_shards": 6}, "mappings": mappings}));
}

/// Batch `number` has the next values of `n`, under generated ids.
fn write_batch(rest: &Rest, index: &str, number: u64) {
    let line = |n: u64| format!("{{\"index\":{{}}}}\n{}\n", json!({"n": n, "key": n % 7, "at": 0}));
    let reply = rest.ok(
        "POST",
        &format!("/{index}/_bulk"),
        String::from_iter((number * BATCH..).take(BATCH as usize).map(line)),
    );
    assert_eq!(reply["errors"], false, "{reply}");
}

fn start_totals(rest: &Rest, id: &str) {
    let pivot = json!({"group_by": {"key": {"terms": {"field": "key"}}}, "aggs": {"sum": {"sum": {"field": "n"}}}});
    let (source, dest, sync) = (json!({"index": "events"}), json!({"index": id}), json!({"time": {"field": "at"}}));
    let definition = json!({"source": source, "dest": dest, "pivot": pivot, "sync": sync, "frequency": "1s"});
    rest.ok("PUT", &format!("/_transform/{id}"), definition);
    rest.ok("POST", &format!("/_transform/{id}/_start"), "");
}

fn values(reply: &Value, field: &str) -> Vec<u64> {
    reply["hits"]["hits"].as_array().unwrap().iter().map(|hit| hit["_source"][field].as_f64().unwrap() as u64).collect()
}

fn sorted(rest: &Rest, index: &str, by: &str, field: &str) -> Vec<u64> {
    values(&rest.ok("POST", &format!("/{index}/_search"), json!({"size": 10_000, "sort": by})), field)
}

fn wait_for_totals(rest: &Rest, id: &str, numbers: &[u64]) {
    let sums: Vec<u64> = (0..7).map(|key| numbers.iter().filter(|n| *n % 7 == key).sum()).collect();
    wait_until(|| sorted(rest, id, "key", "sum") == sums);
}

/// Writes batches until `work` is done, and every one must succeed. `work` can count those that are acknowledged.
fn while_writing(rest: &Rest, work: impl FnOnce(&AtomicU64)) -> Vec<u64> {
    let (batches, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) && batches.load(SeqCst) < 10_000 / BATCH {
                write_batch(rest, "events", batches.load(SeqCst));
                let acknowledged = (batches.fetch_add(1, SeqCst) + 1) * BATCH;
                assert_eq!(rest.count("events"), acknowledged);
                let largest = rest.ok("POST", "/_sql", json!({"query": "SELECT MAX(n) FROM events"}));
                assert_eq!(largest["rows"][0][0], acknowledged - 1);
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&batches)));
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
    (0..batches.into_inner() * BATCH).collect()
}

#[test]
fn calls_reach_the_node_that_has_their_cursor_job_table_or_transform() {
    let mut fleet =
        Fleet::start("controller ingest ingest query query query enrich enrich transform transform gateway");
    let rest = &fleet.rest.clone();
    create_events(rest, "events");
    (0..3).for_each(|number| write_batch(rest, "events", number));
    let all: Vec<u64> = (0..3 * BATCH).collect();

    let mut page = rest.ok("POST", "/events/_search?scroll=1m", json!({"size": 7, "sort": "n"}));
    let mut scrolled = Vec::new();
    while !values(&page, "n").is_empty() {
        scrolled.extend(values(&page, "n"));
        page = rest.ok("POST", "/_search/scroll", json!({"scroll": "1m", "scroll_id": page["_scroll_id"]}));
    }
    assert_eq!(scrolled, all);
    assert_eq!(rest.ok("DELETE", "/_search/scroll/_all", "")["num_freed"], 1);

    let search =
        json!({"pit": {"id": rest.ok("POST", "/events/_pit?keep_alive=1m", "")["id"]}, "size": 99, "sort": "n"});
    for _ in 0..3 {
        assert_eq!(values(&rest.ok("POST", "/_search", &search), "n"), all);
        assert_eq!(values(&rest.ok("POST", "/_msearch", format!("{{}}\n{search}\n"))["responses"][0], "n"), all);
    }

    let mut page = rest.ok("POST", "/_sql", json!({"query": "SELECT n FROM events ORDER BY n", "fetch_size": 7}));
    let mut rows = page["rows"].as_array().unwrap().len();
    while page["cursor"].is_string() {
        page = rest.ok("POST", "/_sql", json!({"cursor": page["cursor"]}));
        rows += page["rows"].as_array().unwrap().len();
    }
    assert_eq!(rows, all.len());

    let copy = json!({"source": {"index": "events"}, "dest": {"index": "copy"}});
    let task = rest.ok("POST", "/_reindex?wait_for_completion=false", copy)["task"].take();
    for _ in 0..2 {
        let path = format!("/_tasks/{}?wait_for_completion=true", task.as_str().unwrap());
        assert_eq!(rest.ok("GET", &path, "")["response"]["created"], all.len());
    }

    let names = ["a", "b", "c", "d"];
    for name in names {
        let policy = json!({"match": {"indices": "events", "match_field": "n", "enrich_fields": ["key"]}});
        rest.ok("PUT", &format!("/_enrich/policy/{name}"), policy);
        rest.ok("PUT", &format!("/_enrich/policy/{name}/_execute"), "");
        start_totals(rest, name);
    }
    let processors = names.map(|name| json!({"enrich": {"policy_name": name, "field": "n", "target_field": name}}));
    rest.ok("PUT", "/_ingest/pipeline/all", json!({"processors": processors}));
    for id in 0..2 {
        rest.ok("PUT", &format!("/enriched/_doc/{id}?pipeline=all"), json!({"n": 12}));
        let source = rest.ok("GET", &format!("/enriched/_doc/{id}"), "")["_source"].take();
        assert!(names.iter().all(|name| source[name]["key"] == 5), "{source}");
    }
    let nodes = rest.ok("GET", "/_nodes/stats/ingest", "")["nodes"].take();
    assert_eq!(nodes.as_object().unwrap().values().next().unwrap()["ingest"]["pipelines"]["all"]["count"], 2);

    names.iter().for_each(|name| wait_for_totals(rest, name, &all));
    let stats = |path: &str| -> Vec<Value> {
        let transforms = rest.ok("GET", "/_transform/_stats", "")["transforms"].take();
        transforms.as_array().unwrap().iter().map(|own| own.pointer(path).unwrap().clone()).collect()
    };
    wait_until(|| stats("/stats/documents_processed") == [all.len(); 4]);
    let status = status_of(&fleet);
    assert!(fleet.nodes.iter().all(|node| status.contains(&node.id)), "{status}");
    for node in fleet.with_role("ingest") {
        assert_eq!(status.lines().filter(|line| line.contains("events/") && line.contains(&node.id)).count(), 3);
    }
    rest.ok("POST", "/_transform/_all/_stop", "");
    assert_eq!(stats("/state"), ["stopped"; 4]);

    // The tables move, and a call for every node goes on to those that are left.
    ["enrich", "transform"].iter().for_each(|role| assert!(!fleet.remove(role, "KILL")));
    assert_eq!(stats("/state"), ["stopped"; 4]);
    fleet.add("ingest");
    for id in 2..5 {
        rest.ok("PUT", &format!("/enriched/_doc/{id}?pipeline=all"), json!({"n": 13}));
        let source = rest.ok("GET", &format!("/enriched/_doc/{id}"), "")["_source"].take();
        assert!(names.iter().all(|name| source[name]["key"] == 6), "{source}");
    }
}

#[test]
fn no_write_or_query_fails_while_nodes_join_drain_and_die() {
    let mut fleet = Fleet::start("controller controller ingest query enrich transform gateway");
    let rest = fleet.rest.clone();
    create_events(&rest, "events");
    start_totals(&rest, "totals");
    let written = while_writing(&rest, |batches| {
        let steps = [("ingest", "TERM"), ("query", "TERM"), ("transform", "TERM"), ("controller", "TERM")];
        for (role, signal) in steps.into_iter().chain([("controller", "KILL"), ("query", "KILL"), ("ingest", "KILL")]) {
            fleet.add(role);
            assert_eq!(fleet.remove(role, signal), signal == "TERM");
            let before = batches.load(SeqCst);
            wait_until(|| batches.load(SeqCst) > before + 1);
        }
    });
    assert_eq!(sorted(&rest, "events", "n", "n"), written);
    wait_for_totals(&rest, "totals", &written);
}

#[test]
fn a_controller_that_nobody_knows_leaves_the_takeover_to_the_standby() {
    let mut fleet = Fleet::start("controller controller ingest query enrich transform gateway");
    fleet.nodes[1].signal("STOP");
    fleet.remove("controller", "KILL");
    let (standby, is_awake) = (fleet.nodes.remove(0), AtomicBool::new(false));
    fleet.environment.push(("SLUICER_CONTROLLER".into(), standby.address.clone()));
    let has_waited = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(2500));
            is_awake.store(true, SeqCst);
            standby.signal("CONT");
        });
        fleet.add("controller");
        is_awake.load(SeqCst)
    });
    fleet.nodes.push(standby);
    assert!(has_waited);
    create_events(&fleet.rest, "events");
}

#[test]
fn an_owner_that_wakes_without_a_controller_gives_no_stale_answer() {
    let mut fleet = Fleet::start("controller ingest query enrich transform gateway");
    let rest = fleet.rest.clone();
    ["read", "written"].iter().for_each(|index| drop(rest.ok("PUT", &format!("/{index}/_doc/1"), json!({"v": 1}))));
    fleet.nodes[1].signal("STOP");
    // A commit makes the controller drop the paused node's watch. No call reaches it either, so it learns nothing more.
    ["true", "false"]
        .iter()
        .for_each(|on| drop(rest.ok("POST", &format!("/_transform/set_upgrade_mode?enabled={on}"), "")));
    wait_until(|| !status_of(&fleet).contains(&fleet.nodes[1].id));
    fleet.add("ingest");
    ["read", "written"].iter().for_each(|index| drop(rest.ok("PUT", &format!("/{index}/_doc/1"), json!({"v": 2}))));
    // With no controller to ask, the old owner goes on believing that it has every shard.
    fleet.nodes[0].signal("STOP");
    fleet.nodes[1].signal("CONT");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut old_owner = DocumentServiceClient::connect(format!("http://{}", fleet.nodes[1].address)).await.unwrap();
        let get = GetDocumentRequest { index: "read".into(), id: "1".into(), ..Default::default() };
        assert_eq!(old_owner.get_document(get).await.unwrap().into_inner().source.unwrap(), r#"{"v":2}"#);
        let operations = vec![Operation { id: Some("1".into()), source: r#"{"v":3}"#.into(), ..Default::default() }];
        let bulk = BulkRequest { index: "written".into(), operations, ..Default::default() };
        assert_eq!(old_owner.bulk(bulk).await.unwrap().into_inner().results[0].version, 3);
    });
    assert_eq!(rest.ok("GET", "/written/_doc/1", "")["_source"]["v"], 3);
}

#[test]
fn files_stay_for_a_reader_whose_lease_is_with_an_earlier_owner() {
    let mut fleet = Fleet::start("controller ingest query enrich transform gateway");
    let rest = fleet.rest.clone();
    for number in 0..6 {
        rest.ok("PUT", &format!("/events-{number}/_doc/1"), json!({"n": number}));
    }
    rest.ok("POST", "/events-*/_flush", "");
    let point = rest.ok("POST", "/events-*/_pit?keep_alive=10m", "")["id"].take();
    (0..2).for_each(|_| fleet.add("ingest"));
    rest.ok("PUT", "/unread/_doc/1", json!({}));
    rest.ok("DELETE", "/events-0,events-1,events-2,events-3,events-4,events-5,unread", "");
    let folders = || std::fs::read_dir(fleet.folder.path().join("store/indices")).unwrap().count();
    wait_until(|| folders() < 7);
    assert_eq!(
        values(&rest.ok("POST", "/_search", json!({"pit": {"id": point}, "sort": "n"})), "n"),
        [0, 1, 2, 3, 4, 5]
    );
    assert_eq!(folders(), 6);
    rest.ok("DELETE", "/_pit", json!({"id": point}));
    wait_until(|| folders() == 0);
}

#[test]
fn a_backup_taken_during_writes_and_merges_restores_to_one_instant() {
    let fleet = Fleet::start("controller ingest ingest query enrich transform gateway");
    let (rest, place) = (&fleet.rest, fleet.folder.path().join("backup"));
    create_events(rest, "events");
    start_totals(rest, "totals");
    let mut acknowledged = 0;
    while_writing(rest, |batches| {
        wait_until(|| batches.load(SeqCst) > 3 && rest.count("totals") > 0);
        acknowledged = batches.load(SeqCst) * BATCH;
        std::thread::scope(|scope| {
            let backup = scope.spawn(|| sluicer(&["backup", place.to_str().unwrap(), "--store", &fleet.store]));
            while !backup.is_finished() {
                rest.ok("POST", "/events/_forcemerge", "");
            }
        });
    });

    let mut restored = Cluster::start(Layout::OneProcess);
    restored.kill();
    std::fs::remove_dir_all(restored.folder.path().join("store")).unwrap();
    sluicer(&["restore", place.to_str().unwrap(), "--data", restored.folder.path().to_str().unwrap()]);
    restored.launch();
    let mut found = sorted(&restored.rest, "events", "n", "n");
    // Only the batch that was under way at that instant may be incomplete.
    let whole = found.last().unwrap() / BATCH * BATCH;
    assert!(found.len() as u64 >= acknowledged && found[..whole as usize].iter().copied().eq(0..whole));
    assert_eq!(BTreeSet::from_iter(&found).len(), found.len());
    write_batch(&restored.rest, "events", 1_000);
    found.extend(1_000 * BATCH..1_001 * BATCH);
    wait_for_totals(&restored.rest, "totals", &found);
}
