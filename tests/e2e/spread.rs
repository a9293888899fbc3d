//! Queries over several query nodes. Each answer must equal that of one node, and one worked out from the input.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use crate::bulk_body;
use crate::support::{Fleet, Rest};

const ROWS: i64 = 9_000;
const KEYS: i64 = 7;
const HOUR_MILLIS: i64 = 3_600_000;

/// The event `n` has the key `n % KEYS`, and happens `n` hours after the epoch.
fn cost(n: i64) -> i64 {
    n * 7919 % 1009
}

/// The others have been deleted.
fn live() -> impl DoubleEndedIterator<Item = i64> + Clone {
    (0..ROWS).filter(|n| n % 100 != 99)
}

fn of_key(key: i64) -> impl DoubleEndedIterator<Item = i64> + Clone {
    live().filter(move |n| n % KEYS == key)
}

pub fn total(key: i64) -> i64 {
    of_key(key).map(cost).sum()
}

fn for_each_key(row: impl Fn(i64) -> Value) -> Value {
    (0..KEYS).map(row).collect()
}

/// Two shards, so that a part must be cut. The last rows are not sealed.
pub fn start(query_nodes: usize) -> Fleet {
    let fleet = Fleet::start(&format!("controller ingest enrich transform{} gateway", " query".repeat(query_nodes)));
    let (rest, long) = (&fleet.rest, json!({"type": "long"}));
    let fields = json!({"n": long, "key": long, "cost": long, "tag": {"type": "keyword"}, "at": {"type": "date"}});
    rest.ok("PUT", "/events", json!({"settings": {"number_of_shards": 2}, "mappings": {"properties": fields}}));
    let event = |n: i64| {
        let source =
            json!({"n": n, "key": n % KEYS, "cost": cost(n), "tag": format!("t{}", n % 5), "at": n * HOUR_MILLIS});
        (Some(n.to_string()), source)
    };
    rest.ok("POST", "/events/_bulk", bulk_body((0..ROWS - 500).map(event)));
    rest.ok("POST", "/events/_flush", "");
    rest.ok("POST", "/events/_bulk", bulk_body((ROWS - 500..ROWS).map(event)));
    let deletes = (99..ROWS).step_by(100).map(|n| format!("{}\n", json!({"delete": {"_id": n.to_string()}})));
    rest.ok("POST", "/events/_bulk", String::from_iter(deletes));
    let names = (0..KEYS).map(|key| (None, json!({"key": key, "name": format!("name {key}")})));
    rest.ok("POST", "/names/_bulk", bulk_body(names));
    spread(rest, true);
    fleet
}

fn spread(rest: &Rest, is_on: bool) {
    rest.ok("PUT", "/_cluster/settings", json!({"persistent": {"search.rows_per_node": is_on.then_some(1000)}}));
}

/// What `ask` gives, on one node and on several alike.
#[track_caller]
fn alike(rest: &Rest, ask: impl Fn() -> Value) -> Value {
    let [alone, together] = [false, true].map(|is_on| {
        spread(rest, is_on);
        ask()
    });
    assert_eq!(together, alone);
    together
}

fn search(rest: &Rest, body: &Value) -> Value {
    let mut reply = rest.ok("POST", "/events/_search", body);
    reply["took"].take();
    reply
}

/// The rows that each node scanned.
fn shares(rest: &Rest, mut body: Value) -> BTreeMap<String, i64> {
    body["profile"] = true.into();
    let stages = search(rest, &body)["profile"]["stages"].take();
    let scans = stages.as_array().unwrap().iter().filter(|stage| stage["name"] == "scan");
    scans.map(|scan| (scan["node"].as_str().unwrap().into(), scan["rows"].as_i64().unwrap())).collect()
}

fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}

fn totals_search() -> Value {
    let by_key = json!({"field": "key", "order": {"_key": "asc"}});
    json!({"size": 0, "aggs": {"keys": {"terms": by_key, "aggs": {"total": {"sum": {"field": "cost"}}}}}})
}

#[track_caller]
fn check_totals(reply: &Value) {
    assert_eq!(
        each(&reply["aggregations"]["keys"]["buckets"], "/total/value"),
        for_each_key(|key| json!(total(key) as f64))
    );
}

const TOTALS: &str = "SELECT key, SUM(cost) FROM events GROUP BY key ORDER BY key";

fn sql(rest: &Rest, query: &str) -> Value {
    rest.ok("POST", "/_sql", json!({"query": query, "fetch_size": 10_000, "time_zone": "+05:30"}))["rows"].take()
}

fn stages(rest: &Rest, query: &str) -> String {
    let rows = sql(rest, &format!("EXPLAIN {query}"));
    let row = rows.as_array().unwrap().iter().find(|row| row[0] == "stages");
    row.map_or(String::new(), |row| row[1].as_str().unwrap().into())
}

fn start_pivot(rest: &Rest, id: &str) {
    let pivot =
        json!({"group_by": {"key": {"terms": {"field": "key"}}}, "aggs": {"total": {"sum": {"field": "cost"}}}});
    let definition = json!({"source": {"index": "events"}, "dest": {"index": id}, "pivot": pivot});
    rest.ok("PUT", &format!("/_transform/{id}"), definition);
    rest.ok("POST", &format!("/_transform/{id}/_start"), "");
}

#[track_caller]
fn check_pivot(rest: &Rest, id: &str) {
    assert_eq!(rest.wait_for_transform(id)["stats"]["documents_processed"], live().count());
    let totals = sql(rest, &format!("SELECT CAST(total AS LONG) FROM {id} ORDER BY key"));
    assert_eq!(totals, for_each_key(|key| json!([total(key)])));
}

#[test]
fn searches_and_transforms_give_what_one_node_gives() {
    let fleet = start(3);
    let rest = &fleet.rest;
    let scanned = shares(rest, totals_search());
    assert!(scanned.keys().eq(BTreeSet::from_iter(fleet.with_role("query").map(|node| &node.id))));
    assert!(
        scanned.values().sum::<i64>() >= live().count() as i64 && scanned.values().all(|rows| *rows < ROWS * 36 / 100)
    );
    for small in [json!({}), json!({"query": {"range": {"n": {"lt": 0}}}}), json!({"sort": "n", "terminate_after": 5})]
    {
        assert_eq!(shares(rest, small).len(), 1);
    }
    check_totals(&alike(rest, || search(rest, &totals_search())));

    rest.ok("PUT", "/_scripts/twice", json!({"script": {"lang": "painless", "source": "doc['cost'].value * 2"}}));
    let aggs = json!({
        "distinct": {"cardinality": {"field": "n"}},
        "twice": {"sum": {"script": {"id": "twice"}}},
        "last": {"top_hits": {"size": 1, "sort": {"n": "desc"}}},
        "odd": {"terms": {"field": "parity"}},
        "all": {"global": {}},
        "middle": {"percentiles": {"field": "cost"}},
        "tags": {"terms": {"field": "tag"}, "aggs": {"months": {"date_histogram": {"field": "at", "calendar_interval": "month"}}}},
    });
    let parity = json!({"parity": {"type": "long", "script": "emit(doc['n'].value % 2)"}});
    let query = json!({"bool": {"filter": [{"range": {"at": {"lt": "now"}}}, {"range": {"cost": {"gte": 500}}}]}});
    let sort = json!([{"cost": "desc"}, "n"]);
    let body = json!({"query": query, "runtime_mappings": parity, "aggs": aggs, "sort": sort, "from": 3, "size": 40});
    let reply = alike(rest, || search(rest, &body));
    let mut dear: Vec<i64> = live().filter(|n| cost(*n) >= 500).collect();
    let results = &reply["aggregations"];
    assert_eq!([&reply["hits"]["total"]["value"], &results["distinct"]["value"]], [dear.len(); 2]);
    assert_eq!(results["twice"]["value"], dear.iter().map(|n| cost(*n) * 2).sum::<i64>() as f64);
    assert_eq!(results["last"]["hits"]["hits"][0]["_source"]["n"], dear[dear.len() - 1]);
    assert_eq!(results["all"]["doc_count"], live().count());
    dear.sort_by_key(|n| (-cost(*n), *n));
    assert_eq!(each(&reply["hits"]["hits"], "/_source/n"), json!(dear[3..43]));

    let first = json!({"query": query, "sort": sort, "size": 2000, "_source": "n"});
    let (mut page, mut scrolled) = (rest.ok("POST", "/events/_search?scroll=1m", first), Vec::new());
    while page["hits"]["hits"] != json!([]) {
        scrolled.extend_from_slice(each(&page["hits"]["hits"], "/_source/n").as_array().unwrap());
        page = rest.ok("POST", "/_search/scroll", json!({"scroll": "1m", "scroll_id": page["_scroll_id"]}));
    }
    assert_eq!(json!(scrolled), json!(dear));

    let failing = json!({"aggs": {"a": {"sum": {"script": "1 / (doc['n'].value - 4321)"}}}});
    let refusal = alike(rest, || json!(rest.call("POST", "/events/_search", &failing)));
    assert_eq!([&refusal[0], &refusal[1]["error"]["root_cause"][0]["type"]], [&json!(400), &json!("script_exception")]);

    start_pivot(rest, "totals");
    check_pivot(rest, "totals");
    let latest = json!({"source": {"index": "events"}, "latest": {"unique_key": ["key"], "sort": "at"}});
    let preview = alike(rest, || rest.ok("POST", "/_transform/_preview", &latest)["preview"].take());
    assert_eq!(each(&preview, "/n"), for_each_key(|key| json!(of_key(key).next_back())));
}

#[test]
fn statements_give_what_one_node_gives() {
    let fleet = start(3);
    let rest = &fleet.rest;
    let plan = stages(rest, TOTALS);
    assert!(plan.contains("Stage 2") && fleet.with_role("query").all(|node| plan.contains(&node.id)), "{plan}");
    assert_eq!(stages(rest, "SELECT COUNT(*) FROM names") + &stages(rest, "SELECT n FROM events LIMIT 3"), "");

    let (count, last) = (live().count(), |key| of_key(key).next_back().unwrap());
    let after_seven = |n: &i64| n % 100 != 92 && n + 7 < ROWS;
    let is_early = |n: &i64| (n * 60 + 330) / 60 % 24 == 5;
    let spread_cases = [
        (TOTALS, for_each_key(|key| json!([key, total(key)]))),
        ("SELECT COUNT(*), COUNT(DISTINCT tag), MAX(n * 2 + 1) FROM events", json!([[count, 5, (ROWS - 2) * 2 + 1]])),
        ("SELECT n FROM events ORDER BY n DESC LIMIT 2 OFFSET 1", json!([[ROWS - 3], [ROWS - 4]])),
        (
            "SELECT n, tag || REPEAT('!', key) FROM events WHERE n % 4500 = 2 ORDER BY n",
            json!([[2, "t2!!"], [4502, "t2!"]]),
        ),
        (
            "SELECT COUNT(*) FROM events WHERE EXTRACT(HOUR FROM at) = 5 AND at + INTERVAL '1' DAY < NOW()",
            json!([[live().filter(is_early).count()]]),
        ),
        (
            "SELECT name, SUM(cost) FROM events JOIN names ON events.key = names.key GROUP BY name ORDER BY name",
            for_each_key(|key| json!([format!("name {key}"), total(key)])),
        ),
        (
            "SELECT COUNT(*), COUNT(b.n) FROM events a LEFT JOIN events b ON a.n + 7 = b.n",
            json!([[count, live().filter(after_seven).count()]]),
        ),
        (
            "SELECT COUNT(*) FROM events JOIN (SELECT n FROM events WHERE cost % 1 = 0 LIMIT 10) few ON few.n = events.n",
            json!([[10]]),
        ),
        (
            "SELECT COUNT(*) FROM (SELECT key FROM events UNION ALL SELECT key FROM names UNION ALL SELECT n FROM events)",
            json!([[2 * count + KEYS as usize]]),
        ),
        (
            "SELECT key, n, so_far FROM (SELECT key, n, ROW_NUMBER() OVER own AS place, SUM(cost) OVER (PARTITION BY key) \
             AS so_far FROM events WINDOW own AS (PARTITION BY key ORDER BY n DESC)) WHERE place = 1 ORDER BY key",
            for_each_key(|key| json!([key, last(key), total(key)])),
        ),
        ("SELECT MAX(place) FROM (SELECT ROW_NUMBER() OVER (ORDER BY n) AS place FROM events)", json!([[count]])),
    ];
    // DataFusion's encoding would lose a part of each of these windows.
    let other_cases = [
        (
            "SELECT MAX(few) FROM (SELECT COUNT(*) FILTER (WHERE n < 70) OVER (PARTITION BY key) AS few FROM events)",
            json!([[10]]),
        ),
        (
            "SELECT COUNT(seen) FROM (SELECT LAG(CASE WHEN n < 7 THEN n END) IGNORE NULLS \
             OVER (PARTITION BY key ORDER BY n) AS seen FROM events)",
            json!([[count - 7]]),
        ),
        (
            "SELECT COUNT(*) FROM (SELECT LAG(n) OVER (PARTITION BY key ORDER BY n) AS a, \
             LEAD(n) OVER (PARTITION BY key ORDER BY n DESC) AS b FROM events) WHERE a = b",
            json!([[count - 7]]),
        ),
        ("SELECT n FROM events WHERE n = (SELECT MAX(n) FROM events)", json!([[ROWS - 2]])),
    ];
    for (is_spread, cases) in [(true, &spread_cases[..]), (false, &other_cases)] {
        for (query, expected) in cases {
            let plan = stages(rest, query);
            assert_eq!(plan.contains("ShareExec"), is_spread, "{query}: {plan}");
            assert_eq!(alike(rest, || sql(rest, query)), *expected, "{query}");
        }
    }

    for (query, error_type) in [
        ("SELECT SUM(1 / (n - 4321)) FROM events GROUP BY key", "arithmetic_exception"),
        (
            "SELECT MAX(REPEAT(tag, CASE WHEN n = 4321 THEN 900000000 ELSE 0 END)) FROM events",
            "circuit_breaking_exception",
        ),
    ] {
        let refusal = alike(rest, || rest.call("POST", "/_sql", json!({"query": query})).1);
        assert_eq!(refusal["error"]["type"], error_type, "{refusal}");
    }
    check_pinot(&fleet);
}

fn check_pinot(Fleet { rest, web, .. }: &Fleet) {
    let columns = json!([
        {"name": "key", "dataType": "INT"},
        {"name": "cost", "dataType": "LONG"},
        {"name": "note", "dataType": "STRING", "defaultNullValue": "none"},
        {"name": "tags", "dataType": "STRING", "singleValueField": false},
    ]);
    web.ok("POST", "/schemas", json!({"schemaName": "sales", "dimensionFieldSpecs": columns}));
    web.ok("POST", "/tables", json!({"tableName": "sales", "tableType": "OFFLINE"}));
    let rows = Value::from_iter(live().map(|n| json!({"key": n % KEYS, "cost": cost(n), "tags": ["b", "a"]})));
    let path = "/ingestFromFile?tableNameWithType=sales_OFFLINE&batchConfigMapStr=%7B%22inputFormat%22:%22json%22%7D";
    assert_eq!(web.upload(path, "rows.json", rows.to_string().as_bytes()).0, 200);

    let query = "SELECT key, reverse(note), sum(cost), countMV(tags), percentile(cost, 100) FROM sales GROUP BY 1, 2 ORDER BY 1";
    let ask = |query: &str| web.ok("POST", "/query/sql", json!({"sql": query}));
    let plan = ask(&format!("EXPLAIN PLAN FOR {query}")).to_string();
    assert!(plan.contains("ShareExec"), "{plan}");
    let reply = alike(rest, || ["resultTable", "numDocsScanned"].map(|key| ask(query)[key].take()).into());
    let dearest = |key| of_key(key).map(cost).max().unwrap() as f64;
    let row = |key| json!([key, "enon", total(key) as f64, 2 * of_key(key).count(), dearest(key)]);
    assert_eq!([&reply[0]["rows"], &reply[1]], [&for_each_key(row), &json!(live().count())]);
}

/// A worker is paused first, so that the queries are certain to be waiting for it when it is lost.
#[test]
fn a_worker_that_is_killed_or_paused_during_a_query_takes_nothing_from_the_answer() {
    let fleet = start(4);
    let rest = &fleet.rest;
    for ((node, is_killed), left) in fleet.with_role("query").zip([true, false]).zip([3, 2]) {
        assert!(shares(rest, totals_search()).contains_key(&node.id));
        let pivot = &format!("totals{left}");
        start_pivot(rest, pivot);
        node.signal("STOP");
        std::thread::scope(|scope| {
            // The gateway takes the nodes in turn, so that most of these have a coordinator that stays.
            for _ in 0..4 {
                scope.spawn(|| check_totals(&search(rest, &totals_search())));
                scope.spawn(|| assert_eq!(sql(rest, TOTALS), for_each_key(|key| json!([key, total(key)]))));
            }
            scope.spawn(|| check_pivot(rest, pivot));
            if is_killed {
                std::thread::sleep(Duration::from_secs(1));
                node.signal("KILL");
            }
        });
        assert_eq!(shares(rest, totals_search()).len(), left);
    }
}
