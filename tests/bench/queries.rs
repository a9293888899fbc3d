//! Queries, each timed by the median of repeated runs with the result cache off.

use std::time::Duration;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::Shared;
use crate::contender::Contender;
use crate::ingest::{bodies, create, send};
use crate::support::Rest;
use crate::table::{Goal, judge, millis, report};
use crate::timing::{median_of, timed};
use crate::workloads::{ACCESS, ORDERS, Workload, skewed};

const WARM_UP_RUNS: usize = 40;
const TIMED_RUNS: usize = 21;

pub type Queries = Vec<(&'static str, Value)>;

pub fn count(query: Value) -> Value {
    json!({"size": 0, "track_total_hits": true, "query": query})
}

pub fn aggregate(aggregation: Value) -> Value {
    json!({"size": 0, "track_total_hits": true, "aggs": {"result": aggregation}})
}

pub fn by(field: &str, inner: Value) -> Value {
    aggregate(json!({"terms": {"field": field}, "aggs": {"inner": inner}}))
}

pub fn hourly_sums(time: &str, field: &str) -> Value {
    let hours = json!({"field": time, "fixed_interval": "1h"});
    aggregate(json!({"date_histogram": hours, "aggs": {"inner": {"sum": {"field": field}}}}))
}

pub fn of_access_logs() -> Queries {
    let large_errors = json!([{"term": {"response": "500"}}, {"range": {"bytes": {"gte": 100_000}}}]);
    vec![
        ("Count by term", count(json!({"term": {"response": "404"}}))),
        ("Count by term and range", count(json!({"bool": {"filter": large_errors}}))),
        ("Count by word", count(json!({"match": {"message": "lantern"}}))),
        ("Newest ten", json!({"sort": [{"@timestamp": "desc"}]})),
        ("Terms with an average", by("response", json!({"avg": {"field": "bytes"}}))),
        ("Terms with a distinct count", by("verb", json!({"cardinality": {"field": "clientip"}}))),
        ("Top ten of 50,000 terms", aggregate(json!({"terms": {"field": "request"}}))),
        ("Hourly sums", hourly_sums("@timestamp", "bytes")),
        ("Percentiles", aggregate(json!({"percentiles": {"field": "bytes"}}))),
    ]
}

pub fn of_orders() -> Queries {
    vec![
        ("One customer's orders", json!({"query": {"term": {"customer.id": "customer-77"}}, "sort": ["ordered_at"]})),
        ("Terms of a multi-valued field with a sum", by("lines.sku", json!({"sum": {"field": "total"}}))),
    ]
}

pub fn on_access_logs(shared: &Shared) {
    compare(shared, ACCESS, of_access_logs());
}

pub fn on_orders(shared: &Shared) {
    compare(shared, ORDERS, of_orders());
}

/// Texts of 60 words, of which six are random ids. Five of the texts have the word that is looked for.
pub fn rare_word(shared: &Shared) {
    const RARE: &str = "quokka";
    let documents = shared.documents / 5;
    let generate = move |random: &mut StdRng, number: usize| {
        let word = |place: usize| match place % 10 {
            _ if place == 31 && number.is_multiple_of(documents / 5) => RARE.into(),
            0 => format!("{:016x}", random.random::<u64>()),
            _ => spelled(skewed(random, 50_000)),
        };
        json!({"body": (0..60).map(word).collect::<Vec<_>>().join(" ")})
    };
    let workload = Workload::new("", "texts", documents, json!({"body": {"type": "text"}}), Box::new(generate));
    let (bodies, query) = (bodies(&workload, |_| {}), count(json!({"match": {"body": RARE}})));
    for contender in &shared.contenders {
        create(contender, &workload, "texts");
        send(contender, "texts", &bodies);
        contender.rest.ok("POST", "/texts/_refresh", "");
        contender.rest.ok("POST", "/texts/_flush", "");
        contender.wait_until_idle();
    }
    compare(shared, "texts", vec![("Count by a rare word in long, unique texts", query.clone())]);
    for Contender { rest, .. } in &shared.contenders {
        assert_eq!(search(rest, "texts", &query)["hits"]["total"]["value"], documents.div_ceil(documents / 5));
        rest.ok("DELETE", "/texts", "");
    }
}

/// A word of a made-up language, with a syllable for each digit.
fn spelled(number: u32) -> String {
    const SYLLABLES: [&str; 10] = ["ka", "o", "ter", "qui", "n", "ul", "se", "a", "mo", "ri"];
    number.to_string().bytes().map(|digit| SYLLABLES[usize::from(digit - b'0')]).collect()
}

fn path(index: &str) -> String {
    format!("/{index}/_search?request_cache=false")
}

pub fn search(rest: &Rest, index: &str, query: &Value) -> Value {
    rest.ok("POST", &path(index), query)
}

fn compare(shared: &Shared, index: &str, queries: Queries) {
    for (name, query) in queries {
        let times = |one| first_and_median(one, index, &query, (WARM_UP_RUNS, TIMED_RUNS));
        let (firsts, medians): (Vec<_>, Vec<_>) = shared.contenders.iter().map(times).unzip();
        let answers: Vec<_> =
            shared.contenders.iter().map(|one| exact_part(&search(&one.rest, index, &query))).collect();
        assert!(answers.iter().all(|answer| *answer == answers[0]), "{name}: the answers differ: {answers:?}");
        shared.query_ratios.borrow_mut().extend(judge(name, medians.into_iter().map(millis), Goal::Faster(1.0)));
        report("... its first run", firsts.into_iter().map(millis));
    }
}

/// What both must agree on. OpenSearch approximates distinct counts and percentiles.
fn exact_part(reply: &Value) -> Value {
    let each = |list: &Value, key: &str| {
        list.as_array().into_iter().flatten().map(|item| item[key].clone()).collect::<Value>()
    };
    let buckets = &reply["aggregations"]["result"]["buckets"];
    json!([
        reply["hits"]["total"],
        each(&reply["hits"]["hits"], "sort"),
        each(buckets, "key"),
        each(buckets, "doc_count")
    ])
}

pub fn first_and_median(
    contender: &Contender,
    index: &str,
    query: &Value,
    (warm_up_runs, timed_runs): (usize, usize),
) -> (Duration, Duration) {
    let (path, body) = (path(index), query.to_string());
    let run = || assert_eq!(contender.rest.exchange("POST", &path, body.as_bytes()).expect("an answer").0, 200);
    let first = timed(run);
    (1..warm_up_runs).for_each(|_| run());
    contender.wait_until_idle();
    (first, median_of(timed_runs, run))
}
