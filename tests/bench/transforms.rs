//! What transforms promise: how soon a write shows, what it costs, and the memory of a large pivot. Each part has a
//! server to itself. OpenSearch has nothing to compare.

use std::fmt::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rand::prelude::*;
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::ingest::{BATCH, send};
use crate::support::{Cluster, Layout, Rest};
use crate::table::megabytes;
use crate::timing::percentile;
use crate::{Part, report, seconds};

pub const PARTS: &[Part] = &[("transform-lag", lag), ("transform-append", append), ("transform-memory", memory)];

/// A thousand documents every 20 ms.
const LAG_BATCH: usize = 1_000;
const LAG_PERIOD: Duration = Duration::from_millis(20);
const POLL: Duration = Duration::from_millis(25);

fn create_orders(rest: &Rest, index: &str) {
    let types = [("customer", "keyword"), ("region", "keyword"), ("product", "long"), ("total", "double")];
    let properties: Value = types.into_iter().map(|(name, kind)| (name, json!({"type": kind}))).collect();
    rest.ok("PUT", &format!("/{index}"), json!({"mappings": {"properties": properties}}));
}

/// Bulk bodies of `batch` orders each.
fn orders(count: usize, batch: usize, mut customer: impl FnMut(&mut StdRng, usize) -> usize) -> Vec<Vec<u8>> {
    let mut random = StdRng::seed_from_u64(6);
    let body = |start: usize| {
        let mut body = String::new();
        for number in start..count.min(start + batch) {
            let (customer, product, cents) =
                (customer(&mut random, number), random.random_range(0..1_000_000), random.random_range(1..50_000));
            let (region, total) = (customer % 50, f64::from(cents) / 100.0);
            writeln!(body, "{{\"index\":{{}}}}").expect("memory");
            writeln!(body, r#"{{"customer":"c{customer}","region":"r{region}","product":{product},"total":{total}}}"#)
                .expect("memory");
        }
        body.into_bytes()
    };
    (0..count).step_by(batch).map(body).collect()
}

fn create_pivot(rest: &Rest, (source, name): (&str, &str), keys: &[&str], aggs: Value, is_continuous: bool) {
    let group_by: Value = keys.iter().map(|key| (*key, json!({"terms": {"field": key}}))).collect();
    let sync = is_continuous.then(|| json!({"time": {"field": "@timestamp"}}));
    let definition = json!({"source": {"index": source}, "dest": {"index": name}, "pivot": {"group_by": group_by, "aggs": aggs}, "sync": sync});
    rest.ok("PUT", &format!("/_transform/{name}"), definition);
}

fn run(rest: &Rest, name: &str, call: &str) {
    rest.ok("POST", &format!("/_transform/{name}/{call}?wait_for_completion=true"), "");
}

fn spending() -> Value {
    json!({"orders": {"value_count": {"field": "total"}}, "spent": {"sum": {"field": "total"}}, "largest": {"max": {"field": "total"}}})
}

fn orders_in(cluster: &Cluster, index: &str) -> usize {
    Contender::sluicer(cluster).sum(index, "orders") as usize
}

/// From the moment when a batch is due to be sent, until the destination's counts add up to all orders so far.
fn lag(documents: usize) {
    let cluster = Cluster::start(Layout::OneProcess);
    let (server, rest) = (Contender::sluicer(&cluster), &cluster.rest);
    create_orders(rest, "orders");
    create_pivot(rest, ("orders", "customers"), &["customer", "region"], spending(), true);
    run(rest, "customers", "_start");
    let sums = json!({"orders": {"sum": {"field": "orders"}}, "spent": {"sum": {"field": "spent"}}});
    create_pivot(rest, ("customers", "regions"), &["region"], sums, true);
    run(rest, "regions", "_start");

    let bodies = orders(documents, LAG_BATCH, |random, _| random.random_range(0..100_000));
    let (started, next, cpu_before) = (Instant::now(), AtomicUsize::new(0), server.cpu_time());
    let due = |batch: usize| started + LAG_PERIOD * batch as u32;
    let writer = || {
        while let Some((batch, body)) = bodies.iter().enumerate().nth(next.fetch_add(1, Ordering::Relaxed)) {
            thread::sleep(due(batch).saturating_duration_since(Instant::now()));
            assert_eq!(
                rest.exchange("POST", "/orders/_bulk?filter_path=errors", body).expect("an answer").1,
                br#"{"errors":false}"#
            );
        }
    };
    let observe = |index| {
        let mut lags = Vec::new();
        while lags.len() < documents / LAG_BATCH {
            thread::sleep(POLL);
            let shown = server.sum(index, "orders") as usize / LAG_BATCH;
            lags.extend((lags.len()..shown).map(|batch| due(batch).elapsed()));
        }
        lags
    };
    let lags = thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(writer)));
        ["customers", "regions"]
            .map(|index| scope.spawn(move || observe(index)))
            .map(|observer| observer.join().expect("lags"))
    });
    let cores = (server.cpu_time() - cpu_before).as_secs_f64() / started.elapsed().as_secs_f64();
    for (through, lags) in ["one transform, into 100000 customers", "two chained transforms"].into_iter().zip(lags) {
        report(
            &format!("Lag at 50000 documents a second through {through}: median"),
            [seconds(percentile(lags.clone(), 50))],
        );
        report("... 99th percentile", [seconds(percentile(lags, 99))]);
    }
    report("... Cores in use", [(cores, format!("{cores:.2}"))]);
}

/// From sending one document until it shows in its group.
fn append(documents: usize) {
    let cluster = Cluster::start(Layout::OneProcess);
    let (server, rest) = (Contender::sluicer(&cluster), &cluster.rest);
    let (sizes, mut aggs) = ([1_000, documents * 5], spending());
    aggs["products"] = json!({"cardinality": {"field": "product"}});
    for size in sizes {
        let (source, name) = (format!("orders-{size}"), format!("group-{size}"));
        create_orders(rest, &source);
        send(&server, &source, &orders(size, BATCH, |_, _| 0));
        create_pivot(rest, (&source, &name), &["customer"], aggs.clone(), true);
        run(rest, &name, "_start");
    }
    rest.ok("POST", "/_flush", "");
    server.wait_until_idle();
    let mut times = [Vec::new(), Vec::new()];
    for order in orders(300, 1, |_, _| 0) {
        for (size, times) in sizes.iter().zip(&mut times) {
            let started = Instant::now();
            rest.ok("POST", &format!("/orders-{size}/_bulk"), String::from_utf8_lossy(&order));
            run(rest, &format!("group-{size}"), "_schedule_now");
            times.push(started.elapsed());
        }
    }
    for (size, times) in sizes.into_iter().zip(times) {
        assert_eq!(orders_in(&cluster, &format!("group-{size}")), size + times.len());
        let millis = times.iter().sum::<Duration>().as_secs_f64() * 1e3 / times.len() as f64;
        report(
            &format!("Adding a document to a group of {size}, until it shows: mean"),
            [(millis, format!("{millis:.2} ms"))],
        );
    }
}

fn memory(documents: usize) {
    let (mut cluster, groups) = (Cluster::start(Layout::OneProcess), documents * 5);
    create_orders(&cluster.rest, "orders");
    send(&Contender::sluicer(&cluster), "orders", &orders(groups, BATCH, |_, number| number));
    cluster.rest.ok("POST", "/_flush", "");
    Contender::sluicer(&cluster).wait_until_idle();
    cluster.kill();
    cluster.launch();

    let started = Instant::now();
    create_pivot(&cluster.rest, ("orders", "customers"), &["customer"], spending(), false);
    run(&cluster.rest, "customers", "_start");
    let (elapsed, peak) = (started.elapsed(), Contender::sluicer(&cluster).peak_memory());
    assert_eq!((cluster.rest.count("customers") as usize, orders_in(&cluster, "customers")), (groups, groups));
    report(&format!("Pivot into {groups} customers"), [seconds(elapsed)]);
    report("... Peak memory of the whole server", [megabytes(peak)]);
}
