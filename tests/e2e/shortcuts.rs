//! The faster ways that the engine takes by itself must give what a plain calculation gives.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;
use serde_json::{Value, json};

use crate::bulk_body;
use crate::support::{Cluster, Layout, Rest};

fn store(rest: &Rest, index: &str, documents: &BTreeMap<usize, Value>) {
    let body = bulk_body(documents.iter().map(|(id, source)| (Some(id.to_string()), source.clone())));
    assert_eq!(rest.ok("POST", &format!("/{index}/_bulk?filter_path=errors"), body)["errors"], false);
}

fn texts(value: &Value) -> BTreeSet<&str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str).collect()
}

/// Repeating a search gives its fields lexicons, which the next round's rows are not in.
#[test]
fn terms_stay_exact_while_lexicons_are_built_and_outgrown() {
    let (cluster, mut random, mut all) =
        (Cluster::start(Layout::OneProcess), StdRng::seed_from_u64(1), BTreeMap::new());
    let (rest, keyword) = (&cluster.rest, json!({"type": "keyword"}));
    rest.ok("PUT", "/visits", json!({"mappings": {"properties": {"pages": keyword, "user": keyword}}}));
    let users = json!({"users": {"cardinality": {"field": "user"}}});
    let search = json!({"size": 0, "aggs": {"top": {"terms": {"field": "pages", "size": 7}, "aggs": users}}});
    for round in 0..5 {
        let mut word = |count: usize| format!("w{}", random.random_range(round..round + count));
        let mut visit =
            |id: usize| json!({"pages": (0..id % 4).map(|_| word(12)).collect::<Value>(), "user": word(90)});
        let batch: BTreeMap<_, _> = (round * 300..round * 300 + 350).map(|id| (id, visit(id))).collect();
        store(rest, "visits", &batch);
        all.extend(batch);
        if round != 3 {
            rest.ok("POST", "/visits/_flush", "");
        }
        let mut by_page: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for visit in all.values() {
            texts(&visit["pages"])
                .into_iter()
                .for_each(|page| by_page.entry(page).or_default().extend(texts(&visit["user"])));
        }
        let mut top: Vec<_> = by_page.into_iter().collect();
        top.sort_by_key(|(_, users)| std::cmp::Reverse(users.len()));
        let bucket = |(page, users): &(&str, Vec<&str>)| json!({"key": page, "doc_count": users.len(), "users": {"value": BTreeSet::from_iter(users).len()}});
        let others: usize = top[7..].iter().map(|(_, users)| users.len()).sum();
        for _ in 0..20 {
            let found = rest.ok("POST", "/visits/_search", &search)["aggregations"]["top"].take();
            assert_eq!(found["buckets"], top[..7].iter().map(bucket).collect::<Value>(), "round {round}");
            assert_eq!(found["sum_other_doc_count"], others);
        }
    }
}

/// Gives the `n` of each copied document, in order, and how many documents the run says that it read.
fn latest(rest: &Rest, name: &str, source: &str) -> (Vec<Value>, Value) {
    let latest = json!({"unique_key": ["key.keyword"], "sort": "at", "delete_when": {"term": {"gone": true}}});
    let definition = json!({"source": {"index": source}, "dest": {"index": name}, "latest": latest});
    rest.ok("PUT", &format!("/_transform/{name}"), definition);
    let read = rest.run_transform(name)["stats"]["documents_processed"].take();
    let hits = rest.ok("POST", &format!("/{name}/_search"), json!({"size": 1000, "sort": "n"}))["hits"]["hits"].take();
    (hits.as_array().unwrap().iter().map(|hit| hit["_source"]["n"].clone()).collect(), read)
}

#[test]
fn a_batch_latest_copies_the_newest_row_however_it_finds_it() {
    let (cluster, mut random) = (Cluster::start(Layout::OneProcess), StdRng::seed_from_u64(2));
    let (rest, mut newest) = (&cluster.rest, BTreeMap::new());
    rest.ok("PUT", "/events", json!({"settings": {"number_of_shards": 3}}));
    for start in [0, 500, 1000] {
        let event = |n: usize| {
            let (key, at, gone) = (format!("k{}", random.random_range(0..200)), n * 7919 % 1500, n.is_multiple_of(9));
            newest.entry(key.clone()).and_modify(|best| *best = (at, n, gone).max(*best)).or_insert((at, n, gone));
            (n, json!({"key": key, "at": at, "n": n, "gone": gone}))
        };
        store(rest, "events", &(start..start + 500).map(event).collect());
        if start < 1000 {
            rest.ok("POST", "/events/_flush", "");
        }
    }
    let kept: BTreeSet<_> = newest.values().filter(|(.., gone)| !gone).map(|(_, n, _)| *n).collect();
    assert_eq!(latest(rest, "plain", "events"), (kept.into_iter().map(Value::from).collect(), json!(1500)));

    let rows = [json!({"key": ["a", "b"], "at": 1, "n": 0}), json!({"key": "b", "at": 2, "n": 1})];
    store(rest, "lists", &rows.into_iter().enumerate().collect());
    assert_eq!(latest(rest, "listed", "lists"), (vec![json!(0), json!(1)], json!(2)));

    // With the same time and sequence number, the least source wins.
    for (index, n) in [("tie-a", 5), ("tie-b", 4), ("tie-c", 6)] {
        store(rest, index, &[(0, json!({"key": "a", "at": 1, "n": n}))].into());
    }
    assert_eq!(latest(rest, "tied", "tie-*"), (vec![json!(4)], json!(3)));
}
