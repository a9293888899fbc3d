//! Transforms through the REST API. `model` has the property test, and `watch` the change stream.

mod model;
mod watch;

use std::time::Duration;

use serde_json::{Value, json};
use sluicer_catalog::now_millis;

use crate::bulk_body;
use crate::support::{Cluster, Layout, Rest};

/// Defines and starts a continuous transform whose destination has its name.
fn start(rest: &Rest, name: &str, mut definition: Value) {
    definition["dest"]["index"] = name.into();
    definition["sync"] = json!({"time": {"field": "@timestamp"}});
    rest.ok("PUT", &format!("/_transform/{name}"), definition);
    rest.ok("POST", &format!("/_transform/{name}/_start?wait_for_completion=true"), "");
}

fn sum_by_shop(source: &str) -> Value {
    let pivot =
        json!({"group_by": {"shop": {"terms": {"field": "shop"}}}, "aggs": {"total": {"sum": {"field": "amount"}}}});
    json!({"source": {"index": source}, "pivot": pivot})
}

fn put(rest: &Rest, index: &str, id: &str, shop: u32, amount: impl Into<Value>) {
    rest.ok("PUT", &format!("/{index}/_doc/{id}"), json!({"shop": shop, "amount": amount.into()}));
}

fn sorted(mut rows: Vec<Value>) -> Value {
    rows.iter_mut().for_each(Value::sort_all_objects);
    rows.sort_by_cached_key(Value::to_string);
    rows.into()
}

fn rows(rest: &Rest, index: &str) -> Value {
    let mut reply = rest.ok("GET", &format!("/{index}/_search?size=10000"), "");
    sorted(reply["hits"]["hits"].as_array_mut().unwrap().iter_mut().map(|hit| hit["_source"].take()).collect())
}

#[track_caller]
fn caught_up(rest: &Rest, name: &str) -> Value {
    rest.ok("POST", &format!("/_transform/{name}/_schedule_now?wait_for_completion=true"), "");
    rows(rest, name)
}

fn totals(totals: &[(u32, f64)]) -> Value {
    totals.iter().map(|(shop, total)| json!({"shop": shop, "total": total})).collect()
}

fn stats(rest: &Rest, name: &str) -> Value {
    rest.ok("GET", &format!("/_transform/{name}/_stats"), "")["transforms"][0].take()
}

#[track_caller]
fn eventually(expected: Value, read: impl Fn() -> Value) {
    for _ in 0..1_200 {
        if read() == expected {
            return;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(read(), expected);
}

#[track_caller]
fn refused(rest: &Rest, (method, path): (&str, &str), body: impl ToString, status: u16, cause: &str) {
    let (found, reply) = rest.call(method, path, body);
    assert!(found == status && reply["error"]["reason"].as_str().unwrap().contains(cause), "{found} {reply}");
}

#[test]
fn changes_flow_by_themselves_and_outlast_an_outage() {
    let mut cluster = Cluster::start(Layout::ProcessForEachRole);
    let rest = &cluster.rest.clone();
    put(rest, "sales", "a", 1, 0.1);
    start(rest, "shops", sum_by_shop("sales"));
    put(rest, "sales", "huge", 1, 1e20);
    eventually(totals(&[(1, 1e20)]), || rows(rest, "shops"));
    rest.ok("DELETE", "/sales/_doc/huge", "");
    eventually(totals(&[(1, 0.1)]), || rows(rest, "shops"));
    assert_eq!(stats(rest, "shops")["stats"]["groups_recomputed"], 0);

    rest.ok("PUT", "/shops/_settings", json!({"index.blocks.write": true}));
    put(rest, "sales", "a", 2, 5);
    eventually(json!("transform_indexer_failed"), || stats(rest, "shops")["health"]["issues"][0]["type"].take());
    cluster.kill();
    cluster.launch();
    let rest = &cluster.rest;
    rest.ok("PUT", "/shops/_settings", json!({"index.blocks.write": false}));
    eventually(totals(&[(2, 5.0)]), || rows(rest, "shops"));
    eventually(json!({"status": "green"}), || stats(rest, "shops")["health"].take());
}

#[test]
fn indices_come_and_go() {
    let rest = &Cluster::start(Layout::OneProcess);
    let rest = &rest.rest;
    start(rest, "shops", sum_by_shop("sales-*"));
    put(rest, "sales-1", "a", 1, 1);
    put(rest, "sales-1", "b", 2, 2);
    put(rest, "sales-2", "c", 2, 4);
    assert_eq!(caught_up(rest, "shops"), totals(&[(1, 1.0), (2, 6.0)]));
    assert_eq!(rest.ok("GET", "/shops/_mapping", "")["shops"]["mappings"]["properties"]["shop"]["type"], "long");

    rest.ok("POST", "/sales-1/_close", "");
    put(rest, "sales-2", "d", 2, 8);
    assert_eq!(caught_up(rest, "shops"), totals(&[(1, 1.0), (2, 14.0)]));
    rest.ok("DELETE", "/sales-1", "");
    assert_eq!(caught_up(rest, "shops"), totals(&[(1, 1.0), (2, 12.0)]), "a group with nothing left keeps its row");

    put(rest, "sales-2", "e", 2, 0.5);
    assert_eq!(caught_up(rest, "shops"), totals(&[(2, 12.5)]), "a field that widens means a rebuild");
    rest.ok("DELETE", "/shops", "");
    assert_eq!(caught_up(rest, "shops"), totals(&[(2, 12.5)]));

    let alias = |action: &str, shop: u32| json!({"actions": [{action: {"index": "sales-2", "alias": "chosen", "filter": {"term": {"shop": shop}}}}]});
    put(rest, "sales-2", "f", 3, 1);
    rest.ok("POST", "/_aliases", alias("add", 2));
    start(rest, "one-shop", sum_by_shop("chosen"));
    rest.ok("POST", "/_aliases", alias("add", 3));
    assert_eq!(caught_up(rest, "one-shop"), totals(&[(3, 1.0)]));
}

#[test]
fn an_update_replaces_the_result_whole() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    rest.ok(
        "POST",
        "/sales/_bulk",
        bulk_body((0..6).map(|number| (None, json!({"shop": number % 2, "amount": number})))),
    );
    let mut definition = sum_by_shop("sales");
    definition["dest"]["aliases"] = json!([{"alias": "report"}]);
    start(rest, "shops", definition);
    let sums =
        json!({"group_by": {"all": {"terms": {"script": "'all'"}}}, "aggs": {"total": {"sum": {"field": "total"}}}});
    start(rest, "overall", json!({"source": {"index": "shops"}, "pivot": sums}));

    let pivot = json!({"group_by": {"size": {"histogram": {"field": "amount", "interval": 2}}}, "aggs": {"total": {"max": {"field": "amount"}}}});
    rest.ok("POST", "/_transform/shops/_update", json!({"pivot": pivot, "settings": {"docs_per_second": 2}}));
    let (old, new) = (
        totals(&[(0, 6.0), (1, 9.0)]),
        json!([{"size": 0, "total": 1}, {"size": 2, "total": 3}, {"size": 4, "total": 5}]),
    );
    eventually(new.clone(), || {
        Some(rows(rest, "report")).filter(|rows| *rows == old || *rows == new).expect("one whole result")
    });
    assert_eq!(caught_up(rest, "overall"), json!([{"all": "all", "total": 9.0}]));
    let properties = json!({"size": {"type": "long"}, "total": {"type": "long"}});
    assert_eq!(rest.ok("GET", "/shops/_mapping", "")["shops"]["mappings"]["properties"], properties);

    rest.ok("PUT", "/shops/_doc/mine", json!({"note": "by hand"}));
    let update = json!({"pivot": sum_by_shop("")["pivot"], "settings": {"docs_per_second": null}});
    refused(rest, ("POST", "/_transform/shops/_update"), &update, 409, "1 documents that this transform did not write");
    rest.ok("POST", "/_transform/shops/_update?force=true", &update);
    assert_eq!(caught_up(rest, "shops"), old);

    for name in ["overall", "shops"] {
        rest.ok("DELETE", &format!("/_transform/{name}?force=true&delete_dest_index=true"), "");
    }
    eventually(json!([{"index": "sales"}]), || {
        rest.ok("GET", "/_cat/indices?format=json&h=index&expand_wildcards=all", "")
    });
    eventually(json!(0), || std::fs::read_dir(cluster.folder.path().join("store/transforms")).unwrap().count().into());
}

#[test]
fn time_passes_without_a_write() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    rest.ok("PUT", "/sales", json!({"mappings": {"properties": {"at": {"type": "date"}}}}));
    let (now, hour) = (now_millis(), 3_600_000);
    for (shop, at) in [(1, now - hour + 3_000), (2, now), (3, now + 3_000)] {
        rest.ok("POST", "/sales/_doc", json!({"shop": shop, "amount": 1, "at": at}));
    }
    let mut windowed = sum_by_shop("sales");
    windowed["source"]["query"] = json!({"range": {"at": {"gte": "now-1h", "lte": "now"}}});
    start(rest, "recent", windowed);
    let mut retained = sum_by_shop("sales");
    retained["pivot"]["aggs"]["at"] = json!({"max": {"field": "at"}});
    retained["retention_policy"] = json!({"time": {"field": "at", "max_age": "1h"}});
    start(rest, "retained", retained);
    eventually(totals(&[(2, 1.0), (3, 1.0)]), || rows(rest, "recent"));
    eventually(json!(2), || rest.count("retained").into());
}

#[test]
fn a_frequency_holds_changes_back_until_it_is_changed() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    put(rest, "sales", "a", 1, 1);
    let mut definition = sum_by_shop("sales");
    definition["frequency"] = "1h".into();
    start(rest, "shops", definition);
    put(rest, "sales", "b", 1, 1);
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(
        (rows(rest, "shops"), &stats(rest, "shops")["checkpointing"]["operations_behind"]),
        (totals(&[(1, 1.0)]), &json!(1))
    );
    rest.ok("POST", "/_transform/shops/_update", json!({"frequency": "1s"}));
    eventually(totals(&[(1, 2.0)]), || rows(rest, "shops"));

    rest.ok("POST", "/_transform/shops/_stop", "");
    rest.ok("DELETE", "/sales/_doc/a", "");
    rest.ok("POST", "/sales/_forcemerge", "");
    rest.ok("POST", "/_transform/shops/_start?wait_for_completion=true", "");
    let counts = stats(rest, "shops")["stats"].take();
    assert_eq!(rows(rest, "shops"), totals(&[(1, 1.0)]));
    assert_eq!(
        [&counts["documents_processed"], &counts["documents_indexed"]],
        [3, 3],
        "it went on where it had stopped"
    );
}

#[test]
fn a_rejected_row_is_kept_and_the_others_go_on() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    let processors =
        json!([{"fail": {"if": "ctx.total > 10", "message": "too much"}}, {"drop": {"if": "ctx.total < 0"}}]);
    rest.ok("PUT", "/_ingest/pipeline/limits", json!({"processors": processors}));
    (1..=3).for_each(|shop| put(rest, "sales", &shop.to_string(), shop, 1));
    rest.ok("POST", "/sales/_doc", json!({"amount": 1}));
    let mut definition = sum_by_shop("sales");
    definition["dest"]["pipeline"] = "limits".into();
    start(rest, "shops", definition);
    put(rest, "sales", "3", 3, -1);
    assert_eq!(rest.ok("GET", "/_transform/shops/_preview", "")["preview"], totals(&[(1, 1.0), (2, 1.0)]));
    put(rest, "sales", "2", 2, 11);
    assert_eq!(caught_up(rest, "shops"), totals(&[(1, 1.0)]));
    assert_eq!(rest.count("shops::failures"), 1);
    let stats = stats(rest, "shops");
    assert_eq!([&stats["stats"]["index_failures"], &stats["stats"]["documents_without_key"]], [1, 1]);
    assert_eq!(stats["health"]["status"], "yellow");
    assert!(stats["health"]["issues"][0]["details"].as_str().unwrap().contains("too much"), "{stats}");
}

#[test]
fn a_batch_run_of_many_pages_and_batches_writes_each_group_once() {
    const SHOPS: u64 = 10_000;
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    // Each shop has three sales. Which of them is the newest depends on the shop.
    let sale = |number: u64| {
        let (shop, round) = (number % SHOPS, number / SHOPS);
        (None, json!({"shop": format!("{shop:040}"), "number": shop, "amount": shop + (shop + round) % 3 * SHOPS}))
    };
    rest.ok("PUT", "/sales", json!({"mappings": {"properties": {"shop": {"type": "keyword"}}}}));
    rest.ok("POST", "/sales/_bulk", bulk_body((0..2 * SHOPS).map(sale)));
    rest.ok("POST", "/sales/_flush", "");
    rest.ok("POST", "/sales/_bulk", bulk_body((2 * SHOPS..3 * SHOPS).map(sale)));
    let latest = json!({"source": {"index": "sales"}, "latest": {"unique_key": ["shop"], "sort": "amount"}});
    let sum = |shop: u64| json!({"shop": format!("{shop:040}"), "total": (3 * shop + 3 * SHOPS) as f64});
    let newest = |shop: u64| json!({"shop": format!("{shop:040}"), "number": shop, "amount": shop + 2 * SHOPS});
    for (name, mut definition, row) in
        [("sums", sum_by_shop("sales"), &sum as &dyn Fn(u64) -> Value), ("newest", latest, &newest)]
    {
        definition["dest"]["index"] = name.into();
        rest.ok("PUT", &format!("/_transform/{name}"), definition);
        let stats = rest.run_transform(name)["stats"].take();
        assert_eq!([&stats["documents_processed"], &stats["documents_indexed"]], [3 * SHOPS, SHOPS]);
        assert!(stats["pages_processed"].as_u64() > Some(1) && stats["index_total"].as_u64() > Some(1), "{stats}");
        assert_eq!(stats["search_total"], if name == "sums" { 1 } else { 2 });
        assert!(rows(rest, name) == sorted((0..SHOPS).map(row).collect()), "{name}");
    }
}

#[test]
fn every_kind_of_key_and_aggregation_follows_changes() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    let types = json!({"at": {"type": "date"}, "place": {"type": "geo_point"}, "tags": {"type": "keyword"}, "labels": {"type": "flattened"}});
    rest.ok("PUT", "/sales", json!({"mappings": {"properties": types}}));
    let sale = |number: u32| {
        let (at, tags) = (format!("2024-01-0{}T10:00:00Z", 1 + number % 2), ["x", "y", "z"]);
        json!({"at": at, "place": [f64::from(number), 1.0], "tags": tags[number as usize % 4..], "labels": {"a": "b"}, "amount": number})
    };
    rest.ok("POST", "/sales/_bulk", bulk_body((0..12).map(|number| (Some(number.to_string()), sale(number)))));
    let scripts = json!({"init_script": "state.n = 0", "map_script": "state.n += doc.amount.value", "combine_script": "state.n", "reduce_script": "states[0]"});
    let source = json!({"index": "sales", "runtime_mappings": {"twice": {"type": "long", "script": "emit(doc.amount.value * 2)"}}});
    let pivot = json!({
        "group_by": {
            "day": {"date_histogram": {"field": "at", "calendar_interval": "1d"}},
            "tile": {"geotile_grid": {"field": "place", "precision": 1}},
            "tag": {"terms": {"field": "tags", "missing_bucket": true}},
            "label": {"terms": {"field": "labels.a"}},
        },
        "aggs": {
            "twice": {"sum": {"field": "twice"}},
            "median": {"percentiles": {"field": "amount", "percents": [50]}},
            "scripted": {"scripted_metric": scripts},
            "top": {"top_hits": {"size": 1, "sort": [{"amount": "desc"}], "_source": ["amount"]}},
            "sizes": {"filters": {"filters": {"small": {"range": {"amount": {"lt": 5}}}}}},
            "spread": {"histogram": {"field": "amount", "interval": 5}},
            "half": {"bucket_script": {"buckets_path": {"t": "twice"}, "script": "params.t / 4"}},
            "kept": {"bucket_selector": {"buckets_path": {"t": "twice"}, "script": "params.t > 10"}},
        },
    });
    start(rest, "days", json!({"source": source, "pivot": pivot}));
    for gone in [8, 11, 4] {
        rest.ok("DELETE", &format!("/sales/_doc/{gone}"), "");
    }
    let found = caught_up(rest, "days");
    assert_eq!(found, sorted(rest.ok("GET", "/_transform/days/_preview", "")["preview"].as_array().unwrap().clone()));
    // Of the even numbers that are left, 0, 2, 6 and 10 have the tag z, and only 0 has another.
    let even: Vec<_> =
        found.as_array().unwrap().iter().filter(|row| row["day"] == "2024-01-01T00:00:00.000Z").collect();
    let shown = even
        .iter()
        .map(|row| json!([row["tag"], row["twice"], row["scripted"], row["top"], row["half"], row["median"]]));
    assert_eq!(shown.collect::<Value>(), json!([["z", 36.0, 18, {"amount": 10}, 9.0, {"50": 4.0}]]));
}

#[test]
fn mistakes_are_refused_by_name() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    put(rest, "sales", "a", 1, 1);
    start(rest, "shops", sum_by_shop("sales"));
    let with = |changes: Value| {
        let mut definition = sum_by_shop("sales");
        definition["dest"] = json!({"index": "other"});
        changes.as_object().unwrap().iter().for_each(|(key, value)| definition[key] = value.clone());
        definition
    };
    for (changes, cause) in [
        (json!({"source": {"index": "absent"}}), "absent"),
        (json!({"source": {"index": "oth*"}}), "included in source expression"),
        (json!({"source": {"index": "shops"}, "dest": {"index": "sales"}}), "other -> shops -> other"),
        (json!({"source": {"index": "sales", "query": {"nonsense": {}}}}), "nonsense"),
        (json!({"dest": {"index": "other", "pipeline": "absent"}}), "absent"),
        (json!({"latest": {"unique_key": ["shop"], "sort": "amount"}}), "exactly 1 function"),
        (json!({"frequency": "2h"}), "frequency"),
        (json!({"settings": {"speed": 1}}), "speed"),
    ] {
        refused(rest, ("PUT", "/_transform/other"), with(changes), 400, cause);
    }
    refused(rest, ("PUT", "/_transform/Other"), with(json!({})), 400, "Invalid id");
    refused(rest, ("PUT", "/_transform/shops"), with(json!({})), 409, "already exists");
    refused(rest, ("POST", "/_transform/shops/_start"), "", 409, "already started");
    refused(rest, ("DELETE", "/_transform/shops"), "", 409, "running");
    refused(rest, ("GET", "/_transform/absent/_stats"), "", 404, "absent");

    let failing = json!({"group_by": {"shop": {"terms": {"script": "1 / (doc.shop.value - 1)"}}}, "aggs": {"n": {"sum": {"field": "amount"}}}});
    rest.ok("PUT", "/_transform/other", with(json!({"pivot": failing})));
    assert!(rest.call("POST", "/_transform/other/_start?wait_for_completion=true", "").0 >= 400);
    eventually(json!("failed"), || stats(rest, "other")["state"].take());
    refused(rest, ("POST", "/_transform/other/_stop"), "", 409, "by zero");
    rest.ok("POST", "/_transform/other/_reset?force=true", "");
    assert_eq!(rest.call("GET", "/other", "").0, 404);
}

#[test]
fn a_summary_outlives_indices_that_age_out() {
    let mut cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    rest.ok("PUT", "/_cluster/settings", json!({"persistent": {"indices.lifecycle.poll_interval": "1s"}}));
    rest.ok("PUT", "/_ilm/policy/brief", json!({"policy": {"phases": {"delete": {"actions": {"delete": {}}}}}}));
    put(rest, "sales-1", "a", 1, 4);
    put(rest, "sales-2", "b", 1, 9);
    put(rest, "sales-3", "c", 1, 2);
    let mut definition = sum_by_shop("sales-*");
    definition["pivot"]["aggs"]["top"] = json!({"max": {"field": "amount"}});
    start(rest, "shops", definition);
    rest.ok("POST", "/_transform/shops/_stop", "");
    put(rest, "sales-1", "unread", 1, 1);
    rest.ok("PUT", "/sales-1/_settings", json!({"index.lifecycle.name": "brief"}));
    eventually(json!("true"), || {
        rest.ok("GET", "/sales-1/_settings", "")["sales-1"]["settings"]["index"]["blocks"]["write"].take()
    });
    rest.ok("POST", "/_transform/shops/_start", "");
    eventually(json!(404), || rest.call("GET", "/sales-1", "").0.into());
    assert_eq!(caught_up(rest, "shops"), json!([{"shop": 1, "total": 16.0, "top": 9}]));

    cluster.kill();
    cluster.launch();
    let rest = &cluster.rest;
    rest.ok("DELETE", "/sales-2/_doc/b", "");
    assert_eq!(caught_up(rest, "shops"), json!([{"shop": 1, "total": 7.0, "top": 4}]));
    rest.ok("DELETE", "/sales-3", "");
    assert_eq!(caught_up(rest, "shops"), json!([{"shop": 1, "total": 5.0, "top": 4}]));

    let update = json!({"pivot": sum_by_shop("")["pivot"]});
    refused(rest, ("POST", "/_transform/shops/_update"), &update, 409, "aged out");
    rest.ok("POST", "/_transform/shops/_update?force=true", &update);
    assert_eq!(caught_up(rest, "shops"), json!([]));
}
