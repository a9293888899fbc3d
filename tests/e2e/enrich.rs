//! Enrich policies: their lifecycle, every kind of key, live tables, and lookups under load and through restarts.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use rand::prelude::*;
use serde_json::{Value, json};
use sluicer_proto::enrich::v1::enrich_service_client::EnrichServiceClient;
use sluicer_proto::enrich::v1::{Key, LookupRequest, Matches, StreamLookupRequest};

use crate::bulk_body;
use crate::support::{Cluster, Layout, Rest};

fn load(rest: &Rest, index: &str, rows: impl IntoIterator<Item = Value>) {
    let body = bulk_body(rows.into_iter().zip(0..).map(|(row, id): (_, u32)| (Some(id.to_string()), row)));
    assert_eq!(rest.ok("POST", &format!("/{index}/_bulk"), body)["errors"], false);
}

fn execute(rest: &Rest, policy: &str) {
    assert_eq!(
        rest.ok("PUT", &format!("/_enrich/policy/{policy}/_execute"), ""),
        json!({"status": {"phase": "COMPLETE"}})
    );
}

fn create(rest: &Rest, policy: &str, definition: Value) {
    rest.ok("PUT", &format!("/_enrich/policy/{policy}"), definition);
    execute(rest, policy);
}

/// What an enrich processor adds for each key. With several fields, a key has one item for each.
fn enriched(rest: &Rest, policy: &str, options: Value, keys: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut processor = json!({"policy_name": policy, "field": "key", "target_field": "found"});
    processor.as_object_mut().unwrap().extend(options.as_object().cloned().unwrap_or_default());
    let docs: Vec<_> = keys.into_iter().map(|key| json!({"_source": {"key": key}})).collect();
    let body = json!({"pipeline": {"processors": [{"enrich": processor}]}, "docs": docs});
    let reply = rest.ok("POST", "/_ingest/pipeline/_simulate", body);
    let found =
        |doc: &Value| doc.get("error").map_or(&doc["doc"]["_source"]["found"], |error| &error["reason"]).clone();
    reply["docs"].as_array().unwrap().iter().map(found).collect()
}

fn names(rows: &Value) -> Vec<&str> {
    rows.as_array().into_iter().flatten().map(|row| row["name"].as_str().unwrap()).collect()
}

fn copies(rest: &Rest) -> Vec<String> {
    rest.ok("GET", "/.enrich-*", "").as_object().unwrap().keys().cloned().collect()
}

#[track_caller]
fn refused(rest: &Rest, (method, path): (&str, &str), body: impl ToString, status: u16, cause: &str) {
    let reply = rest.call(method, path, body);
    assert!(reply.0 == status && reply.1["error"]["reason"].as_str().unwrap().contains(cause), "{reply:?}");
}

#[track_caller]
fn eventually<T: PartialEq + std::fmt::Debug>(expected: &T, mut read: impl FnMut() -> T) {
    let started = Instant::now();
    while read() != *expected && started.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(read(), *expected);
}

/// Lets the other threads of a scope end, also if this one panics.
struct Stop<'f>(&'f AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn whole_tables_under_load(preload: bool) {
    const KEYS: u64 = 200;
    let mut cluster = Cluster::start(Layout::ProcessForEachRole);
    let rest = &cluster.rest.clone();
    let publish = |edition: u64| {
        load(rest, "stock", (0..KEYS).map(|key| json!({"key": key, "edition": edition})));
        let policy =
            json!({"indices": "stock", "match_field": "key", "enrich_fields": ["edition"], "preload": preload});
        create(rest, "stock", json!({"match": policy}));
    };
    publish(0);
    let step = |field: &str| json!({"enrich": {"policy_name": "stock", "field": field, "target_field": format!("{field}_row"), "ignore_failure": true}});
    rest.ok("PUT", "/_ingest/pipeline/twice", json!({"processors": [step("from"), step("to")]}));

    let (stopped, published, batches) = (&AtomicBool::new(false), &AtomicU64::new(0), &AtomicU64::new(0));
    let client = |seed| {
        let mut random = StdRng::seed_from_u64(seed);
        while !stopped.load(Ordering::Relaxed) {
            let at_least = published.load(Ordering::SeqCst);
            let mut event = |_| {
                (
                    None,
                    json!({"from": random.random_range(0..KEYS), "to": random.random_range(0..KEYS), "at_least": at_least}),
                )
            };
            let reply = rest.ok("POST", "/events/_bulk?pipeline=twice", bulk_body((0..5).map(&mut event)));
            assert_eq!(reply["errors"], false, "{reply}");
            batches.fetch_add(1, Ordering::SeqCst);
        }
    };
    std::thread::scope(|scope| {
        let _stop = Stop(stopped);
        (0..16).for_each(|seed| drop(scope.spawn(move || client(seed))));
        for edition in 1..=4 {
            publish(edition);
            published.store(edition, Ordering::SeqCst);
            if edition == 2 {
                cluster.restart("enrich");
            }
            let before = batches.load(Ordering::SeqCst);
            eventually(&true, || batches.load(Ordering::SeqCst) > before + 16);
        }
    });

    let fields = ["at_least", "from_row.edition", "to_row.edition"].map(|field| json!({"field": field}));
    let search = json!({"size": 0, "aggs": {"seen": {"multi_terms": {"terms": fields, "size": 200}}}});
    let (mut seen, mut editions) = (0, Vec::new());
    for bucket in rest.ok("POST", "/events/_search", search)["aggregations"]["seen"]["buckets"].as_array().unwrap() {
        let [at_least, from, to] = [0, 1, 2].map(|at| bucket["key"][at].as_u64().unwrap());
        assert!(from == to && from >= at_least, "{bucket}");
        seen += bucket["doc_count"].as_u64().unwrap();
        editions.push(from);
    }
    assert_eq!(seen, 5 * batches.load(Ordering::SeqCst));
    assert!((1..=4).all(|edition| editions.contains(&edition)));
    assert_eq!(copies(rest).len(), 1);
}

#[test]
fn documents_see_one_whole_held_table_under_load() {
    whole_tables_under_load(true);
}

#[test]
fn documents_see_one_whole_remote_table_under_load() {
    whole_tables_under_load(false);
}

#[test]
fn changing_an_enriched_object_affects_no_other_document() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    load(rest, "users", [json!({"id": 1, "profile": {"tags": ["old"]}, "secret": 1})]);
    for (policy, preload) in [("held", true), ("remote", false)] {
        create(
            rest,
            policy,
            json!({"match": {"indices": "users", "match_field": "id", "enrich_fields": ["profile"], "preload": preload}}),
        );
        let enrich = |field| json!({"enrich": {"policy_name": policy, "field": field, "target_field": "user"}});
        let append = json!({"append": {"field": "user.profile.tags", "value": "{{tag}}"}});
        rest.ok(
            "PUT",
            &format!("/_ingest/pipeline/{policy}"),
            json!({"processors": [enrich("id"), append, enrich("other")]}),
        );
        rest.ok("PUT", &format!("/{policy}"), json!({"settings": {"default_pipeline": policy}}));
        load(rest, policy, ["a", "b", "c"].map(|tag| json!({"id": 1, "other": 2, "tag": tag})));
        for (id, tag) in ["a", "b", "c"].iter().enumerate() {
            let stored = rest.ok("GET", &format!("/{policy}/_doc/{id}"), "");
            assert_eq!(stored["_source"]["user"], json!({"id": 1, "profile": {"tags": ["old", tag]}}));
        }
    }
    let counts =
        |table: &Value| json!([table["name"], table["rows"], table["held_whole"], table["hits"], table["misses"]]);
    eventually(&json!([["held", 1, true, 3, 3], ["remote", 1, false, 3, 3]]), || {
        rest.ok("GET", "/_enrich/_stats", "")["policy_stats"].as_array().unwrap().iter().map(counts).collect()
    });
}

/// Neighbours in a bulk request make their lookups together.
#[test]
fn each_document_of_a_bulk_request_has_its_own_rows_and_its_own_fate() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    let types = json!({"span": {"type": "long_range"}, "zone": {"type": "geo_shape"}});
    rest.ok("PUT", "/rows", json!({"mappings": {"properties": types}}));
    let row = |n: i32| {
        let zone = format!("BBOX ({n}, {n}.5, 1, 0)");
        json!({"code": n, "span": {"gte": 10 * n, "lt": 10 * n + 10}, "zone": zone, "name": format!("row {n}")})
    };
    load(rest, "rows", (0..40).map(row));
    type KeyOf = fn(i32) -> Value;
    let kinds: [(_, _, KeyOf); 3] = [
        ("match", "code", |n| json!(n)),
        ("range", "span", |n| json!(10 * n + 3)),
        ("geo_match", "zone", |n| json!([f64::from(n) + 0.25, 0.5])),
    ];
    for (kind, match_field, key) in kinds {
        create(rest, kind, json!({kind: {"indices": "rows", "match_field": match_field, "enrich_fields": ["name"]}}));
        let enrich = json!({"enrich": {"policy_name": kind, "field": "key", "target_field": "row"}});
        // A group ends early with a document that takes much memory, before its lookup or after it.
        let greedy = json!({"script": {"source": "def room = new int[400000]", "if": "ctx.row?.name == 'row 20'"}});
        let processors = json!([{"drop": {"if": "ctx.unwanted == true"}}, enrich, greedy]);
        rest.ok("PUT", &format!("/_ingest/pipeline/{kind}"), json!({"processors": processors}));
        // The second half overwrites the first, where it is stored at all.
        let (mut body, mut statuses, mut stored) = (String::new(), Vec::new(), BTreeMap::new());
        for n in 0..60 {
            let id = n % 30;
            let (source, status) = match n % 7 {
                1 => ("{broken".into(), 400),
                3 => (json!({"key": {"no": "key"}}).to_string(), 400),
                5 => (json!({"key": key(n), "unwanted": true}).to_string(), 200),
                _ => {
                    let is_new = stored.insert(id, json!((n < 40).then(|| format!("row {n}")))).is_none();
                    let padding = " ".repeat(if n == 9 { 5 << 20 } else { 0 });
                    (format!(r#"{{"key":{},"padding":"\n{padding}"}}"#, key(n)), if is_new { 201 } else { 200 })
                }
            };
            body += &format!("{}\n{source}\n", json!({"index": {"_id": id.to_string()}}));
            statuses.push(status);
        }
        let reply = rest.ok("POST", &format!("/{kind}/_bulk?pipeline={kind}"), body);
        let items = reply["items"].as_array().unwrap();
        assert_eq!(items.iter().map(|item| item["index"]["status"].clone()).collect::<Vec<_>>(), statuses, "{kind}");
        for (id, name) in stored {
            assert_eq!(rest.ok("GET", &format!("/{kind}/_source/{id}"), "")["row"]["name"], name, "{kind} {id}");
        }
    }
}

#[test]
fn policies_are_changed_executed_and_deleted() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    load(
        rest,
        "places",
        [
            json!({"code": "de", "name": "Germany", "eu": true}),
            json!({"code": "ch", "name": "Switzerland", "eu": false}),
        ],
    );
    let all = json!({"indices": ["places"], "match_field": "code", "enrich_fields": ["name"]});
    let with = |key: &str, value: Value| {
        let mut policy = all.clone();
        policy[key] = value;
        json!({"match": policy})
    };
    create(rest, "geo", json!({"match": all}));
    create(rest, "geo-eu", with("query", json!({"term": {"eu": true}})));
    let (germany, swiss) = (json!({"code": "de", "name": "Germany"}), json!({"code": "ch", "name": "Switzerland"}));
    let found = |policy| enriched(rest, policy, json!({}), [json!("de"), json!("ch")]);
    assert_eq!(
        rest.ok("GET", "/_enrich/policy/geo", ""),
        json!({"policies": [{"config": with("name", json!("geo"))}]})
    );
    assert_eq!(rest.ok("GET", "/.enrich-geo/_search?q=code:ch", "")["hits"]["hits"][0]["_source"], swiss);
    refused(rest, ("PUT", "/.enrich-geo/_doc/1"), "{}", 403, "blocked");
    refused(rest, ("PUT", "/_enrich/policy/nothing/_execute?wait_for_completion=false"), "", 404, "[nothing]");
    let put = ("PUT", "/_enrich/policy/geo");
    refused(rest, put, with("indices", json!("absent")), 404, "[absent]");
    refused(rest, put, with("match_field", json!("cdoe")), 400, "[cdoe] is not mapped");
    refused(rest, put, with("refresh", json!("often")), 400, "[often]");
    refused(rest, put, with("query", json!({"trem": {}})), 400, "trem");
    refused(rest, put, json!({"mtch": all}), 400, "[mtch]");
    refused(rest, put, json!({"range": all}), 400, "type [text]");
    refused(rest, ("PUT", "/_enrich/policy/Geo"), json!({"match": all}), 400, "lowercase");

    // A change waits for an execution, and one that fails leaves the old table.
    rest.ok("PUT", "/drawings/_doc/1", json!({"code": "not a shape"}));
    rest.ok("PUT", put.1, json!({"geo_match": {"indices": "drawings", "match_field": "code", "enrich_fields": []}}));
    let before = copies(rest);
    refused(rest, ("POST", "/_enrich/policy/geo/_execute"), "", 400, "document [1] of index [drawings]");
    assert_eq!((found("geo"), copies(rest)), (vec![germany.clone(), swiss], before));
    rest.ok("PUT", put.1, with("enrich_fields", json!(["eu"])));
    let task = rest.ok("POST", "/_enrich/policy/geo/_execute?wait_for_completion=false", "")["task"].take();
    let ended = rest.ok("GET", &format!("/_tasks/{}?wait_for_completion", task.as_str().unwrap()), "");
    assert_eq!((&ended["completed"], &ended["task"]["status"]["phase"]), (&json!(true), &json!("COMPLETE")));
    assert_eq!(found("geo")[1], json!({"code": "ch", "eu": false}));

    let processor = json!({"enrich": {"policy_name": "geo", "field": "a", "target_field": "b"}});
    rest.ok("PUT", "/_ingest/pipeline/locate", json!({"processors": [processor]}));
    refused(rest, ("DELETE", put.1), "", 409, "[locate]");
    refused(rest, put, with("match_field", json!(["code", "eu"])), 409, "[locate]");
    rest.ok("DELETE", "/_ingest/pipeline/locate", "");
    rest.ok("DELETE", put.1, "");
    refused(rest, ("DELETE", put.1), "", 404, "[geo]");
    assert_eq!(found("geo-eu"), [germany, Value::Null]);
    assert!(matches!(&copies(rest)[..], [only] if only.starts_with(".enrich-geo-eu-")));
}

#[test]
fn ranges_shapes_and_keys_of_several_fields_match_and_outlive_sled() {
    let mut cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    let types = json!({"site": {"type": "keyword"}, "net": {"type": "ip_range"}, "area": {"type": "geo_shape"}});
    rest.ok("PUT", "/zones", json!({"settings": {"number_of_shards": 3}, "mappings": {"properties": types}}));
    let pacific =
        json!({"type": "Polygon", "coordinates": [[[170, -20], [-170, -20], [-170, -10], [170, -10], [170, -20]]]});
    let zones = [
        json!({"name": "lab", "site": "a", "net": "10.1.0.0/16", "area": pacific}),
        json!({"name": "all", "site": "a", "net": "10.0.0.0/8"}),
        json!({"name": "far", "site": "b", "net": "10.1.2.0/24", "area": "BBOX(0, 10, 10, 0)"}),
    ];
    load(rest, "zones", zones);
    for (suffix, preload) in [("held", true), ("remote", false)] {
        let policy =
            |field| json!({"indices": "zones", "match_field": field, "enrich_fields": ["name"], "preload": preload});
        create(rest, &format!("nets-{suffix}"), json!({"range": policy(json!(["site", "net"]))}));
        create(rest, &format!("areas-{suffix}"), json!({"geo_match": policy(json!("area"))}));
    }
    let check = |rest: &Rest, suffix| {
        let keys =
            [json!(["a", "10.1.2.3"]), json!([["a", "b"], "10.1.2.3"]), json!(["b", "10.9.9.9"]), json!(["a", "ten"])];
        let nets =
            enriched(rest, &format!("nets-{suffix}"), json!({"field": ["key.0", "key.1"], "max_matches": 8}), keys);
        assert_eq!(
            nets[..3].iter().map(names).collect::<Vec<_>>(),
            [vec!["lab", "all"], vec!["far", "lab", "all"], vec![]]
        );
        assert_eq!(nets[3], "'ten' is not an IP string literal.");
        for (relation, expected) in [("intersects", ["lab", "lab", "far"]), ("disjoint", ["far", "far", "lab"])] {
            let points = [json!([179, -15]), json!("-15,-179"), json!({"lat": 5, "lon": 5})];
            let areas = enriched(
                rest,
                &format!("areas-{suffix}"),
                json!({"shape_relation": relation, "max_matches": 2}),
                points,
            );
            assert_eq!(areas.iter().flat_map(names).collect::<Vec<_>>(), expected);
        }
    };
    ["held", "remote"].into_iter().for_each(|suffix| check(rest, suffix));

    rest.ok("DELETE", "/zones", "");
    cluster.kill();
    std::fs::remove_dir_all(cluster.folder.path().join("enrich")).unwrap();
    cluster.launch();
    ["held", "remote"].into_iter().for_each(|suffix| check(&cluster.rest, suffix));
}

#[test]
fn the_fields_of_matched_shapes_are_searchable() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    rest.ok("PUT", "/plots", json!({"mappings": {"properties": {"area": {"type": "geo_shape"}}}}));
    let plot = |n: i32| {
        let ring = [[0.0, 0.0], [0.5, 0.0], [0.5, 1.5], [0.0, 0.0]].map(|[lon, lat]| [lon + f64::from(n), lat]);
        let name = if n == 7 { "a \"quoted\" one".into() } else { format!("plot {n}") };
        json!({"area": {"type": "Polygon", "coordinates": [ring]}, "name": name, "rent": 10 * n})
    };
    load(rest, "plots", (0..20).map(plot));
    let policy = json!({"indices": "plots", "match_field": "area", "enrich_fields": ["name", "rent"]});
    create(rest, "plots", json!({"geo_match": policy}));
    let enrich = json!({"enrich": {"policy_name": "plots", "field": "at", "target_field": "plot"}});
    rest.ok("PUT", "/_ingest/pipeline/plots", json!({"processors": [enrich]}));
    let visit = |n: i32| {
        format!("{}\n{}\n", json!({"index": {"_id": n.to_string()}}), json!({"at": [f64::from(n % 20) + 0.4, 0.1]}))
    };
    rest.ok("POST", "/visits/_bulk?pipeline=plots", (0..60).map(visit).collect::<String>());

    let sum = |field| json!({"sum": {"field": field}});
    let aggs = json!({"rent": sum("plot.rent"), "corners": sum("plot.area.coordinates")});
    let sums = rest.ok("POST", "/visits/_search", json!({"aggs": aggs}))["aggregations"].take();
    // The plots' numbers add up to 190, and each is visited three times.
    assert_eq!([&sums["rent"]["value"], &sums["corners"]["value"]], [3.0 * 1900.0, 3.0 * (4.0 * 190.0 + 20.0 * 2.5)]);
    for n in [7, 8, 19] {
        let query = json!({"query": {"term": {"plot.name.keyword": plot(n)["name"]}}});
        assert_eq!(rest.ok("POST", "/visits/_count", query)["count"], 3);
        assert_eq!(rest.ok("GET", &format!("/visits/_source/{}", 40 + n), "")["plot"], plot(n));
    }
}

#[tokio::test]
async fn backends_look_keys_up_over_grpc() {
    let cluster = Cluster::start(Layout::OneProcess);
    load(&cluster.rest, "users", ["Ann", "Bo"].map(|name| json!({"team": "red", "name": name})));
    create(
        &cluster.rest,
        "teams",
        json!({"match": {"indices": "users", "match_field": "team", "enrich_fields": ["name"]}}),
    );
    let request = |policy: &str, max_matches| {
        let keys = [r#""red""#, r#""blue""#, "red"].map(|value| Key { values: vec![value.into()] }).into();
        LookupRequest { policy: policy.into(), keys, max_matches, ..LookupRequest::default() }
    };
    let summary = |matches: Vec<Matches>| -> Vec<_> {
        matches.into_iter().map(|one| (one.rows.join(" "), one.error.is_some())).collect()
    };
    let expected = |rows: &str| vec![(rows.to_owned(), false), (String::new(), false), (String::new(), true)];
    let (newest, both) = (r#"{"team":"red","name":"Bo"}"#, r#"{"team":"red","name":"Bo"} {"team":"red","name":"Ann"}"#);

    let mut client = EnrichServiceClient::connect(cluster.grpc.clone()).await.unwrap();
    assert_eq!(summary(client.lookup(request("teams", 0)).await.unwrap().into_inner().matches), expected(newest));
    assert_eq!(client.lookup(request("unheard", 1)).await.unwrap_err().code(), tonic::Code::NotFound);
    assert_eq!(client.lookup(request("teams", 129)).await.unwrap_err().code(), tonic::Code::InvalidArgument);
    let requests = [5, 1].map(|max_matches| StreamLookupRequest { lookup: Some(request("teams", max_matches)) });
    let answers = client.stream_lookup(futures::stream::iter(requests)).await.unwrap().into_inner();
    let answers: Vec<_> = answers.map_ok(|answer| summary(answer.matches)).try_collect().await.unwrap();
    assert_eq!(answers, [expected(both), expected(newest)]);
}

/// Documents by index and id, each with a key of its own, and some of them hidden from the policy.
struct Model {
    rows: BTreeMap<(&'static str, u32), Value>,
    random: StdRng,
}

impl Model {
    const IDS: u32 = 12;

    fn change(&mut self, rest: &Rest, index: &'static str) {
        for _ in 0..8 {
            let (id, [value, choice]) = (self.random.random_range(0..Self::IDS), self.random.random::<[u8; 2]>());
            let path = format!("/{index}/_doc/{id}");
            self.rows.remove(&(index, id));
            if choice % 4 == 0 {
                assert!(matches!(rest.call("DELETE", &path, "").0, 200 | 404));
                continue;
            }
            let key = format!("{index} {id} {}", value % 2);
            rest.ok("PUT", &path, json!({"key": key, "value": value, "shown": choice % 4 != 1}));
            self.rows.extend((choice % 4 != 1).then(|| ((index, id), json!([{"key": key, "value": value}]))));
        }
    }

    fn check(&self, rest: &Rest) {
        let ids = || ["rates-1", "rates-2"].into_iter().flat_map(|index| (0..Self::IDS).map(move |id| (index, id)));
        let expected: Vec<_> = ids().map(|id| self.rows.get(&id).cloned().unwrap_or_default()).collect();
        let keys = || ids().map(|(index, id)| json!([0, 1].map(|half| format!("{index} {id} {half}"))));
        for policy in ["held", "remote"] {
            eventually(&expected, || enriched(rest, policy, json!({"max_matches": 4}), keys()));
            eventually(&(self.rows.len() as u64), || rest.count(&format!(".enrich-{policy}")));
        }
    }
}

fn start_live(layout: Layout) -> (Cluster, Model) {
    let cluster = Cluster::start(layout);
    let mut model = Model { rows: BTreeMap::new(), random: StdRng::seed_from_u64(5) };
    cluster.rest.ok("PUT", "/rates-1", json!({"settings": {"number_of_shards": 2}}));
    model.change(&cluster.rest, "rates-1");
    for (name, preload) in [("held", true), ("remote", false)] {
        let policy = json!({
            "indices": "rates-*", "match_field": "key", "enrich_fields": ["value"], "query": {"term": {"shown": true}},
            "refresh": "live", "preload": preload,
        });
        create(&cluster.rest, name, json!({"match": policy}));
    }
    (cluster, model)
}

#[test]
fn a_live_table_follows_documents_and_indices() {
    let (cluster, mut model) = start_live(Layout::OneProcess);
    let (rest, first_copies) = (&cluster.rest, copies(&cluster.rest));
    for _ in 0..3 {
        model.change(rest, "rates-1");
        model.check(rest);
    }
    assert_eq!(copies(rest), first_copies, "a change to a document must not build the table again");
    model.change(rest, "rates-2");
    model.check(rest);
    rest.ok("DELETE", "/rates-1", "");
    model.rows.retain(|(index, _), _| *index != "rates-1");
    model.check(rest);
}

#[test]
fn a_live_table_stays_exact_through_restarts() {
    let (mut cluster, mut model) = start_live(Layout::ProcessForEachRole);
    for role in ["enrich", "query", "ingest"] {
        model.change(&cluster.rest, "rates-1");
        cluster.restart(role);
        eventually(&200, || cluster.rest.call("GET", "/rates-1/_count", "").0);
        model.change(&cluster.rest, "rates-1");
        model.check(&cluster.rest);
    }
    model.change(&cluster.rest, "rates-1");
    cluster.kill();
    std::fs::remove_dir_all(cluster.folder.path().join("enrich")).unwrap();
    cluster.launch();
    model.change(&cluster.rest, "rates-1");
    model.check(&cluster.rest);
}

/// The second table is also too large for the builder's buffers.
#[test]
fn a_live_table_that_outgrows_its_blocks_is_built_again() {
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    rest.ok("PUT", "/pages", json!({"mappings": {"dynamic": false, "properties": {"key": {"type": "long"}}}}));
    let policy = json!({"indices": "pages", "match_field": "key", "enrich_fields": ["text"], "refresh": "live"});
    create(rest, "pages", json!({"match": policy}));
    let (first_copies, page) =
        (copies(rest), |key: usize| json!({"key": key, "text": format!("{key:05}").repeat(8000)}));
    load(rest, "pages", (0..500).map(page));
    eventually(&true, || copies(rest) != first_copies);
    let keys = (0..500).step_by(50);
    assert!(enriched(rest, "pages", json!({}), keys.clone().map(Value::from)).into_iter().eq(keys.map(page)));
    assert_eq!(rest.count(".enrich-pages"), 500);
}
