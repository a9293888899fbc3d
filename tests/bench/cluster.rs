//! Ingest and queries on several nodes, and on S3. The nodes share this machine's cores, so scaling shows in CPU time.

#[path = "s3.rs"]
mod s3;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::s3::{Counts, S3};
use crate::Part;
use crate::contender::cpu_time;
use crate::ingest::{bulk_body, operations, send_to};
use crate::support::Fleet;
use crate::workloads::{Workload, access_logs};

pub const PARTS: &[Part] =
    &[("cluster-nodes", on_several_nodes), ("cluster-queries", on_query_nodes), ("cluster-s3", on_s3)];

const ROLES: &str = "controller ingest query enrich transform gateway";
const SHARDS: usize = 4;
const CLIENTS: usize = 8;
/// A multiple of every number of nodes, so that each coordinates as often as the others.
const QUERY_RUNS: u32 = 40;
const DELAY: Duration = Duration::from_millis(30);
const IDLE: Duration = Duration::from_secs(10);

struct Work {
    workload: Workload,
    bodies: Vec<Vec<u8>>,
    megabytes: f64,
}

impl Work {
    fn new(documents: usize) -> Self {
        let workload = access_logs(documents);
        let operations = operations(&workload);
        let megabytes = operations.iter().map(|operation| operation.source.len()).sum::<usize>() as f64 / 1e6;
        Self { bodies: operations.chunks(crate::ingest::BATCH).map(bulk_body).collect(), workload, megabytes }
    }

    /// Returns the seconds until everything is acknowledged. It is also sealed by the end.
    fn ingest(&self, fleet: &Fleet) -> f64 {
        let Workload { index, pipelines, entry, mapping, documents, .. } = &self.workload;
        for (id, definition) in pipelines {
            fleet.rest.ok("PUT", &format!("/_ingest/pipeline/{id}"), definition);
        }
        let settings = json!({"number_of_shards": SHARDS, "default_pipeline": entry});
        fleet.rest.ok("PUT", &format!("/{index}"), json!({"settings": settings, "mappings": mapping}));
        let started = Instant::now();
        send_to(&fleet.rest, CLIENTS, index, &self.bodies);
        let seconds = started.elapsed().as_secs_f64();
        fleet.rest.ok("POST", &format!("/{index}/_flush"), "");
        assert_eq!(fleet.rest.count(index), *documents as u64);
        seconds
    }
}

fn on_several_nodes(documents: usize) {
    let (work, mut alone) = (Work::new(documents), None);
    println!("\n| Ingest nodes, {:.0} MB | Busiest, CPU | Of one node's | All, CPU | Gateway, CPU |", work.megabytes);
    println!("|---|---|---|---|---|");
    for count in [1, 2, 4] {
        let fleet = Fleet::start(&format!("{ROLES}{}", " ingest".repeat(count - 1)));
        work.ingest(&fleet);
        let seconds = |role| fleet.with_role(role).map(|node| cpu_time(node.child.id()).as_secs_f64());
        let (busiest, all, gateway) =
            (seconds("ingest").fold(0.0, f64::max), seconds("ingest").sum::<f64>(), seconds("gateway").sum::<f64>());
        let share = 100.0 * busiest / *alone.get_or_insert(busiest);
        println!("| {count} | {busiest:.2} s | {share:.0}% | {all:.2} s | {gateway:.2} s |");
    }
}

/// Each one's name, path and body.
fn aggregations(index: &str) -> [(&'static str, String, Value); 3] {
    let search = |aggregation| json!({"size": 0, "aggs": {"result": aggregation}});
    let by_response = |inner| json!({"terms": {"field": "response"}, "aggs": {"inner": inner}});
    let kilobytes =
        json!({"stats": {"script": "doc['bytes'].size() == 0 ? 0 : Math.ceil(doc['bytes'].value / 1024.0)"}});
    let daily = json!({"date_histogram": {"field": "@timestamp", "calendar_interval": "day"}, "aggs": {"inner": by_response(kilobytes)}});
    let grouped = format!(
        "SELECT HISTOGRAM(\"@timestamp\", INTERVAL '1' HOUR), verb, response, COUNT(*), SUM(bytes), STDDEV(bytes) \
         FROM \"{index}\" GROUP BY 1, 2, 3 ORDER BY 5 DESC NULLS LAST LIMIT 10"
    );
    [
        ("Search: a script's statistics by day and status", format!("/{index}/_search"), search(daily)),
        ("SQL: sums by hour, verb and status", "/_sql".into(), json!({"query": grouped})),
        (
            "Search: an average by status",
            format!("/{index}/_search"),
            search(by_response(json!({"avg": {"field": "bytes"}}))),
        ),
    ]
}

fn on_query_nodes(documents: usize) {
    let (work, mut fleet) = (Work::new(documents), Fleet::start(ROLES));
    work.ingest(&fleet);
    fleet.rest.ok("PUT", "/_cluster/settings", json!({"persistent": {"search.rows_per_node": documents / 4}}));
    println!(
        "\n| {documents} rows, CPU a query | Query nodes | Busiest | Of one node's | All |\n|---|---|---|---|---|"
    );
    let (queries, mut alone) = (aggregations(&work.workload.index), [None; 3]);
    for count in [1, 2, 4] {
        (fleet.with_role("query").count()..count).for_each(|_| fleet.add("query"));
        let used = || Vec::from_iter(fleet.with_role("query").map(|node| cpu_time(node.child.id())));
        for ((name, path, body), alone) in queries.iter().zip(&mut alone) {
            let run = |times| (0..times).for_each(|_| drop(fleet.rest.ok("POST", path, body)));
            run(QUERY_RUNS / 4);
            let before = used();
            run(QUERY_RUNS);
            let each = Vec::from_iter(used().into_iter().zip(before).map(|(now, before)| (now - before) / QUERY_RUNS));
            let (busiest, all) = (each.iter().copied().max().unwrap_or_default(), each.iter().sum::<Duration>());
            let share = 100.0 * busiest.div_duration_f64(*alone.get_or_insert(busiest));
            println!("| {name} | {count} | {busiest:.1?} | {share:.0}% | {all:.1?} |");
        }
    }
}

fn on_s3(documents: usize) {
    let work = Work::new(documents);
    let local = work.ingest(&Fleet::start(ROLES));
    println!(
        "\n| Store, {:.0} MB in {} requests | Ingest | Of a folder's rate | Requests |",
        work.megabytes,
        work.bodies.len()
    );
    println!("|---|---|---|---|\n| A folder | {local:.2} s | | |");
    for delay in [Duration::ZERO, DELAY] {
        let s3 = S3::start(delay);
        let fleet = s3.fleet(ROLES);
        s3.take_counts();
        let seconds = work.ingest(&fleet);
        let (rate, requests) = (100.0 * local / seconds, shown(&s3.take_counts()));
        println!("| MinIO, with {delay:?} added to each call | {seconds:.2} s | {rate:.0}% | {requests} |");
        if delay == DELAY {
            count_other_requests(&s3, &fleet, &work.workload.index);
        }
    }
}

fn count_other_requests(s3: &S3, fleet: &Fleet, index: &str) {
    std::thread::sleep(IDLE);
    s3.take_counts();
    std::thread::sleep(IDLE);
    println!("| ... idle for {IDLE:?} | | | {} |", shown(&s3.take_counts()));
    let search = json!({"size": 0, "aggs": {"last": {"max": {"field": "@timestamp"}}}});
    for which in ["the first", "the next"] {
        fleet.rest.ok("POST", &format!("/{index}/_search"), &search);
        println!("| ... {which} aggregation over {SHARDS} shards | | | {} |", shown(&s3.take_counts()));
    }
}

fn shown(counts: &Counts) -> String {
    counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>().join(", ")
}
