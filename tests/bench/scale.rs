//! Sluicer against itself: how its costs grow with documents, fields and indices, and while it ingests. Each
//! measurement has a server of its own, and its answers are checked against counts that are kept while generating.

use std::collections::HashSet;
use std::time::Duration;

use rand::prelude::*;
use serde_json::{Map, Value, json};

use crate::contender::Contender;
use crate::ingest::{self, bodies, create, define_pipelines, send};
use crate::pivot::Job;
use crate::queries::{self, Queries, aggregate, by, count, first_and_median, hourly_sums, search};
use crate::support::{Cluster, Layout};
use crate::table::{Figure, Goal, judge, megabytes, millis, named, report, seconds};
use crate::timing::{from_clients, percentile, timed};
use crate::workloads::{ACCESS, ORDERS, access_logs, orders};
use crate::{Part, enrich};

pub const PARTS: &[Part] = &[
    ("start-empty", start_empty),
    ("scale-documents-and-start", ten_times_the_documents),
    ("scale-fields", many_fields),
    ("scale-indices", many_indices),
    ("scale-during-ingest", during_ingest),
];

/// Ten times, and the third by which runs vary.
const IN_PROPORTION: Goal = Goal::Within(13.0);
/// To warm up, and to time. The first are enough for a field to get its word index.
const RUNS: (usize, usize) = (7, 5);

type Costs = Vec<(&'static str, Figure)>;

fn compare(title: &str, costs: Costs, (baseline, name): (Costs, &str), goal: Option<Goal>) {
    for ((work, own), (_, other)) in costs.into_iter().zip(baseline) {
        judge(&format!("{title}: {work}"), [own, named(other, name)], goal.clone());
    }
}

fn query_costs(server: &Contender, index: &str, queries: Queries) -> Costs {
    queries.into_iter().map(|(name, query)| (name, millis(first_and_median(server, index, &query, RUNS).1))).collect()
}

fn total(cluster: &Cluster, index: &str, query: &Value) -> usize {
    search(&cluster.rest, index, query)["hits"]["total"]["value"].as_u64().expect("a count") as usize
}

/// After `kill -9`, until a query has counted what it should.
fn restart(cluster: &mut Cluster, (index, query): (&str, &Value), expected: usize) -> Duration {
    cluster.kill();
    timed(|| {
        cluster.launch();
        assert_eq!(total(cluster, index, query), expected);
    })
}

fn start_empty(_: usize) {
    let start = |_| {
        let mut cluster = None;
        timed(|| assert_eq!(total(cluster.insert(Cluster::start(Layout::OneProcess)), "*", &json!({})), 0))
    };
    let median = percentile((0..7).map(start).collect(), 50);
    judge("Start to first answer, empty", [millis(median)], Goal::Under(millis(Duration::from_millis(200))));
}

fn ten_times_the_documents(documents: usize) {
    let ((small, _), (large, start)) = (with_orders(documents), with_orders(10 * documents));
    let title = format!("{} orders", 10 * documents);
    compare(&title, large, (small, "with a tenth"), Some(IN_PROPORTION));
    let goal = Goal::Under(seconds(Duration::from_secs(2)));
    judge(&format!("Start to first answer, with {title}"), [seconds(start)], goal);
}

/// Also gives the time of a restart.
fn with_orders(documents: usize) -> (Costs, Duration) {
    let (workload, mut cluster) = (orders(documents), Cluster::start(Layout::OneProcess));
    let (server, mut customers, mut refunds, mut items) = (Contender::sluicer(&cluster), HashSet::new(), 0, 0.0);
    let bodies = bodies(&workload, |order| {
        customers.insert(order["customer"]["id"].to_string());
        refunds += usize::from(order["status"] == "refunded");
        items += order["quantity"].as_f64().expect("a number");
    });
    let ingest = ingest::time(&server, &workload, ORDERS, || send(&server, ORDERS, &bodies));
    let mut costs = vec![("Ingest", seconds(ingest.elapsed)), ("Ingest's CPU time", seconds(ingest.cpu))];

    let refunded = count(json!({"term": {"status": "refunded"}}));
    let queries = vec![
        ("Count by term", refunded.clone()),
        ("Count by word", count(json!({"match": {"lines.name": "lantern"}}))),
        ("Newest ten", json!({"sort": [{"ordered_at": "desc"}]})),
        ("Terms with a distinct count", by("status", json!({"cardinality": {"field": "customer.id"}}))),
        ("Top ten customers", aggregate(json!({"terms": {"field": "customer.id"}}))),
        ("Hourly sums", hourly_sums("ordered_at", "total")),
        ("Percentiles", aggregate(json!({"percentiles": {"field": "total"}}))),
    ];
    costs.extend(query_costs(&server, ORDERS, [queries, queries::of_orders()].concat()));
    let (pivot, totals) = Job::pivot().measure(&server, Job::with_transform);
    assert_eq!(totals, (customers.len() as u64, items));
    costs.extend([("Batch pivot", seconds(pivot)), ("Peak memory", megabytes(server.peak_memory()))]);
    (costs, restart(&mut cluster, (ORDERS, &refunded), refunds))
}

/// The number of values stays the same.
fn many_fields(documents: usize) {
    let values = documents * 4;
    let narrow = with_fields(values, 20, 20);
    for (title, in_each) in [("1,000 fields, 20 in a document", 20), ("1,000 fields, all in each document", 1_000)] {
        compare(title, with_fields(values, 1_000, in_each), (narrow.clone(), "in 20 fields"), None);
    }
}

fn with_fields(values: usize, fields: usize, in_each: usize) -> Costs {
    let (cluster, mut random) = (Cluster::start(Layout::OneProcess), StdRng::seed_from_u64(1));
    let (server, mut sum) = (Contender::sluicer(&cluster), 0.0);
    let settings = json!({"index.mapping.total_fields.limit": 2 * fields});
    let mapping = json!({"dynamic_templates": orders(0).mapping["dynamic_templates"]});
    cluster.rest.ok("PUT", "/wide", json!({"settings": settings, "mappings": mapping}));
    let bodies = enrich::bodies(values / in_each, |_| {
        let chosen = rand::seq::index::sample(&mut random, fields, in_each);
        let member = |field: usize| {
            let number = random.random_range(0..1_000);
            (format!("f{field}"), if field.is_multiple_of(2) { json!(number) } else { json!(format!("v{number}")) })
        };
        let document = Value::from(chosen.into_iter().map(member).collect::<Map<_, _>>());
        sum += document["f0"].as_f64().unwrap_or(0.0);
        document.to_string()
    });
    let ingest = timed(|| {
        send(&server, "wide", &bodies);
        cluster.rest.ok("POST", "/wide/_flush", "");
    });
    let queries = vec![
        ("Ten hits", json!({"sort": [{"f0": "desc"}]})),
        ("Terms with an average", by("f1", json!({"avg": {"field": "f0"}}))),
    ];
    let queries = query_costs(&server, "wide", queries);
    assert_eq!(server.sum("wide", "f0"), sum);
    let sizes = vec![("Peak memory", megabytes(server.peak_memory())), ("Disk", megabytes(server.disk_use()))];
    [vec![("Ingest, until sealed", seconds(ingest))], queries, sizes].concat()
}

fn many_indices(documents: usize) {
    let indices = documents.div_ceil(1_000);
    let baseline = (with_indices(indices.div_ceil(10)), "with a tenth");
    compare(&format!("{indices} small indices"), with_indices(indices), baseline, Some(IN_PROPORTION));
}

fn with_indices(indices: usize) -> Costs {
    let (workload, mut cluster, mut items) = (orders(100), Cluster::start(Layout::OneProcess), 0.0);
    let server = Contender::sluicer(&cluster);
    let bodies = bodies(&workload, |order| items += order["quantity"].as_f64().expect("a number"));
    let creating = from_clients(4, 0..indices, |number| create(&server, &workload, &format!("small-{number}")));
    let ingest =
        from_clients(4, 0..indices, |number| ingest::send_to(&server.rest, 1, &format!("small-{number}"), &bodies));
    let mut costs = vec![("Creating them", seconds(creating)), ("Ingest", seconds(ingest))];
    let terms = by("status", json!({"avg": {"field": "total"}}));
    let newest = json!({"sort": [{"ordered_at": "desc"}]});
    costs.extend(query_costs(&server, "small-0", vec![("Terms of one", terms.clone())]));
    costs.extend(query_costs(&server, "small-*", vec![("Terms of all", terms), ("Newest ten of all", newest)]));
    assert_eq!(server.sum("small-*", "quantity"), items * indices as f64);
    costs.push(("Peak memory", megabytes(server.peak_memory())));
    let all = count(json!({"match_all": {}}));
    let start = restart(&mut cluster, ("small-*", &all), indices * workload.documents);
    costs.push(("Start to first count of all", seconds(start)));
    costs
}

/// One client repeats the queries while four send the second half of the logs at full speed.
fn during_ingest(documents: usize) {
    let (workload, cluster) = (access_logs(documents), Cluster::start(Layout::OneProcess));
    let (server, bodies, queries) =
        (Contender::sluicer(&cluster), bodies(&workload, |_| {}), queries::of_access_logs());
    let (before, during) = bodies.split_at(bodies.len() / 2);
    define_pipelines(&server, &workload);
    create(&server, &workload, ACCESS);
    let alone = timed(|| send(&server, ACCESS, before));
    let (mut times, mut totals) = (vec![Vec::new(); queries.len()], vec![0; queries.len()]);
    let disturbed = std::thread::scope(|scope| {
        let writer = scope.spawn(|| timed(|| send(&server, ACCESS, during)));
        while times[0].is_empty() || !writer.is_finished() {
            for (((name, query), times), last) in queries.iter().zip(&mut times).zip(&mut totals) {
                let before = *last;
                times.push(timed(|| *last = total(&cluster, ACCESS, query)));
                assert!(*last >= before, "{name}: the total fell from {before} to {last}");
            }
        }
        writer.join().expect("the writes succeed")
    });
    assert_eq!(cluster.rest.count(ACCESS), documents as u64);
    report("Ingest beside a client that queries without pause", [seconds(disturbed), named(seconds(alone), "alone")]);
    report("... the slowest query", [millis(percentile(times.concat(), 100))]);
    let medians = queries.iter().zip(times).map(|(query, times)| (query.0, millis(percentile(times, 50)))).collect();
    compare("During ingest", medians, (query_costs(&server, ACCESS, queries), "after it"), None);
}
