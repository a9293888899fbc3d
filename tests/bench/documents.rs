//! Work on one document at a time, and reindexing.

use std::ops::Range;

use serde_json::json;

use crate::Shared;
use crate::contender::Contender;
use crate::ingest::{create, operations};
use crate::support::Rest;
use crate::table::{Goal, judge, rate, seconds};
use crate::timing::{from_clients, timed};
use crate::workloads::{ORDERS, moment, orders};

const GOAL: Goal = Goal::Faster(2.0);
pub const MANY_CLIENTS: usize = 64;

/// The clients of each round and the numbers of its calls. The first round is the warm-up.
fn rounds(documents: usize) -> [(usize, Range<usize>); 3] {
    let unit = documents.div_ceil(1_000);
    [(MANY_CLIENTS, 0..10 * unit), (1, 10 * unit..12 * unit), (MANY_CLIENTS, 12 * unit..22 * unit)]
}

fn calls(documents: usize) -> usize {
    rounds(documents)[2].1.end
}

fn compare(shared: &Shared, work: &str, call: impl Fn(&Rest, usize) + Sync) {
    let run = |contender: &Contender| {
        contender.wait_until_idle();
        let round = |(clients, numbers): (usize, Range<usize>)| {
            rate(numbers.len(), from_clients(clients, numbers, |number| call(&contender.rest, number)))
        };
        rounds(shared.documents).map(round)
    };
    let rates: Vec<_> = shared.contenders.iter().map(run).collect();
    for (round, clients) in [(1, "1 client"), (2, "64 clients")] {
        judge(&format!("{work}, from {clients}"), rates.iter().map(|own| own[round].clone()), GOAL);
    }
}

/// The path of an order. Different numbers give different orders, from all over the index.
fn scattered(endpoint: &str, number: usize, documents: usize) -> String {
    const PRIME: usize = 2_654_435_761;
    format!("/{ORDERS}/{endpoint}/order-{}", number * PRIME % documents)
}

pub fn writes(shared: &Shared) {
    let workload = orders(calls(shared.documents));
    let operations = operations(&workload);
    shared.contenders.iter().for_each(|contender| create(contender, &workload, "single"));
    compare(shared, "Single-document writes", |rest, number| {
        let answer = rest.exchange("PUT", &format!("/single/_doc/{number}"), &operations[number].source);
        assert_eq!(answer.expect("an answer").0, 201);
    });
    for Contender { rest, .. } in &shared.contenders {
        rest.ok("POST", "/single/_refresh", "");
        assert_eq!(rest.count("single"), operations.len() as u64);
        rest.ok("DELETE", "/single", "");
    }
}

pub fn gets(shared: &Shared) {
    let documents = shared.documents;
    compare(shared, "Gets by id", |rest, number| {
        let reply = rest.ok("GET", &scattered("_doc", number, documents), "");
        let order = reply["_id"].as_str().and_then(|id| id.strip_prefix("order-")?.parse().ok()).expect("an id");
        assert_eq!(reply["_source"]["ordered_at"], moment(order).to_rfc3339());
    });
}

pub fn updates(shared: &Shared) {
    let documents = shared.documents;
    compare(shared, "Updates", |rest, number| {
        let path = scattered("_update", number, documents);
        assert_eq!(rest.ok("POST", &path, r#"{"doc":{"status":"returned"}}"#)["result"], "updated");
    });
    for Contender { rest, .. } in &shared.contenders {
        rest.ok("POST", &format!("/{ORDERS}/_refresh"), "");
        let counted = rest.ok("GET", &format!("/{ORDERS}/_count?q=status:returned"), "");
        assert_eq!(counted["count"], calls(documents));
    }
}

/// Copies the first quarter of the orders.
pub fn reindex(shared: &Shared) {
    let copy = |contender: &Contender, count: usize| {
        let rest = &contender.rest;
        create(contender, &orders(count), "copy");
        contender.wait_until_idle();
        let query = json!({"range": {"ordered_at": {"lt": moment(count).to_rfc3339()}}});
        let request = json!({"source": {"index": ORDERS, "query": query, "size": 5_000}, "dest": {"index": "copy"}});
        let elapsed = timed(|| drop(rest.ok("POST", "/_reindex?refresh=true", request)));
        assert_eq!(rest.count("copy"), count as u64);
        let items = contender.sum("copy", "quantity");
        rest.ok("DELETE", "/copy", "");
        (elapsed, items)
    };
    let count = shared.documents / 4;
    let run = |contender| [count / 5, count].map(|count| copy(contender, count))[1];
    let (times, items): (Vec<_>, Vec<_>) = shared.contenders.iter().map(run).unzip();
    assert!(items.iter().all(|own| *own == items[0]), "the copies differ: {items:?}");
    judge(&format!("Reindex of {count} orders"), times.into_iter().map(seconds), GOAL);
}
