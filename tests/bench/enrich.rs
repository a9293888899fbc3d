//! Enrich, which OpenSearch lacks: what it costs, how soon a live change is seen, and a table larger than memory.
//! Each part has a server of its own.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use rand::prelude::*;
use serde_json::{Value, json};
use sluicer_proto::enrich::v1::enrich_service_client::EnrichServiceClient;
use sluicer_proto::enrich::v1::{Key, LookupRequest};

use crate::contender::Contender;
use crate::ingest::{BATCH, create, send, until_searchable};
use crate::support::{Cluster, Layout, Rest};
use crate::timing::percentile;
use crate::workloads::{access_logs, nth_address, skewed};
use crate::{Part, report, seconds};

pub const PARTS: &[Part] = &[("enrich-cost", cost), ("enrich-live", live), ("enrich-large", large)];

const ROWS: u32 = 100_000;
/// A single round's cost is off by up to ten points.
const ROUNDS: usize = 21;
/// Zones are squares of a tenth of a degree, this many to a row.
const ZONES_ACROSS: u32 = 400;

fn show(work: &str, text: String) {
    report(work, [(0.0, text)]);
}

pub fn bodies(count: usize, mut source: impl FnMut(usize) -> String) -> Vec<Vec<u8>> {
    let mut body = |first| {
        (first..count.min(first + BATCH))
            .map(|number| format!("{{\"index\":{{}}}}\n{}\n", source(number)))
            .collect::<String>()
    };
    (0..count).step_by(BATCH).map(|first| body(first).into_bytes()).collect()
}

fn execute(rest: &Rest, policy: &str, definition: Value) {
    rest.ok("PUT", &format!("/_enrich/policy/{policy}"), definition);
    rest.ok("PUT", &format!("/_enrich/policy/{policy}/_execute"), "");
}

/// Longitude and latitude, in hundredths of a degree from a zone's south-west corner.
fn position(zone: u32, east: u32, north: u32) -> [f64; 2] {
    [zone % ZONES_ACROSS * 10 + east, zone / ZONES_ACROSS * 10 + north].map(|hundredths| f64::from(hundredths) / 100.0)
}

/// A row that each kind of policy can use.
fn customer(number: u32) -> Value {
    let address = nth_address(number);
    let host_bits = 4 + number % 7;
    let network = format!("{}/{}", Ipv4Addr::from(address.to_bits() >> host_bits << host_bits), 32 - host_bits);
    let corners = [(0, 0), (10, 0), (10, 10), (0, 10), (0, 0)].map(|(east, north)| position(number, east, north));
    let zone = json!({"type": "Polygon", "coordinates": [corners]});
    json!({"address": address, "network": network, "zone": zone, "name": format!("Customer {number}"), "tier": number % 5})
}

/// The access logs, with a location added, through their pipeline alone and with one enrich processor after it.
fn cost(documents: usize) {
    let cluster = Cluster::start(Layout::OneProcess);
    let (server, rest) = (Contender::sluicer(&cluster), &cluster.rest);
    let types = json!({"address": {"type": "keyword"}, "network": {"type": "ip_range"}, "zone": {"type": "geo_shape"}});
    rest.ok("PUT", "/customers", json!({"mappings": {"properties": types}}));
    send(&server, "customers", &bodies(ROWS as usize, |number| customer(number as u32).to_string()));

    // The last rows are not sealed when the clock stops. In a short run, their share would differ much by pipeline.
    let (mut logs, mut random) = (access_logs(documents), StdRng::seed_from_u64(1));
    logs.mapping["properties"]["location"] = json!({"type": "geo_point"});
    let bodies = bodies(logs.documents, |number| {
        let mut line = (logs.generate)(&mut random, number);
        line["location"] = json!(position(skewed(&mut random, 2 * ROWS), 3, 6));
        line.to_string()
    });
    let plain = logs.pipelines.values().next().expect("a pipeline").clone();
    rest.ok("PUT", "/_ingest/pipeline/plain", &plain);
    let variants = [
        ("match", "address", "clientip", None),
        ("range", "network", "clientip", None),
        ("geo_match", "zone", "location", None),
        ("geo_match", "zone", "location", Some(json!({"remove": {"field": "customer.zone", "ignore_missing": true}}))),
    ];
    let mut pipelines = vec!["plain".to_owned()];
    for (kind, match_field, field, removal) in variants {
        execute(
            rest,
            kind,
            json!({kind: {"indices": "customers", "match_field": match_field, "enrich_fields": ["name", "tier"]}}),
        );
        let name = pipelines.push_mut(if removal.is_some() { format!("{kind}-without-shape") } else { kind.into() });
        let enrich = json!({"enrich": {"policy_name": kind, "field": field, "target_field": "customer"}});
        let mut pipeline = plain.clone();
        pipeline["processors"].as_array_mut().expect("processors").extend([enrich].into_iter().chain(removal));
        rest.ok("PUT", &format!("/_ingest/pipeline/{name}"), pipeline);
    }

    let mut times = vec![Vec::new(); pipelines.len()];
    let mut order: Vec<_> = pipelines.iter().enumerate().collect();
    for _ in 0..ROUNDS {
        // No pipeline may always inherit the same one's memory and files.
        order.shuffle(&mut random);
        for &(place, pipeline) in &order {
            logs.entry = Some(pipeline.into());
            create(&server, &logs, "logs");
            server.wait_until_idle();
            times[place].push(until_searchable(&server, &logs, "logs", || send(&server, "logs", &bodies)));
            let enriched = rest.ok("GET", "/logs/_count?q=_exists_:customer.name", "")["count"].as_u64();
            assert!(pipeline == "plain" || enriched > Some(logs.documents as u64 * 3 / 4), "{pipeline}: {enriched:?}");
            rest.ok("DELETE", "/logs", "");
        }
    }
    let work = format!("Access logs with a location, {} documents, median of {ROUNDS}", logs.documents);
    report(&work, [seconds(percentile(times[0].clone(), 50))]);
    for (kind, enriched) in pipelines.iter().zip(&times).skip(1) {
        let share = |(plain, enriched): (&Duration, &Duration)| 100.0 * (1.0 - plain.div_duration_f64(*enriched));
        let mut lost: Vec<_> = times[0].iter().zip(enriched).map(share).collect();
        lost.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quarters| lost[ROUNDS * quarters / 4]);
        let text = format!("{median:.1}%; the middle half of the rounds {low:.0} to {high:.0}%");
        show(&format!("... throughput lost to enriching from {ROWS} rows, {kind}"), text);
    }
}

/// From before a write is sent until a pipeline sees it.
fn live(_documents: usize) {
    const CHANGES: usize = 300;
    let cluster = Cluster::start(Layout::OneProcess);
    let rest = &cluster.rest;
    send(
        &Contender::sluicer(&cluster),
        "rates",
        &bodies(ROWS as usize, |key| json!({"key": key, "rate": 0}).to_string()),
    );
    execute(
        rest,
        "rates",
        json!({"match": {"indices": "rates", "match_field": "key", "enrich_fields": ["rate"], "refresh": "live"}}),
    );
    let enrich = json!({"enrich": {"policy_name": "rates", "field": "key", "target_field": "row"}});
    rest.ok("PUT", "/_ingest/pipeline/rates", json!({"processors": [enrich]}));
    // Each document is inserted, updated and deleted.
    let delay = |change: usize| {
        let (started, key) = (Instant::now(), ROWS as usize + change / 3);
        let rate = (change % 3 < 2).then_some(change);
        match rate {
            Some(rate) => rest.ok("PUT", &format!("/rates/_doc/{key}"), json!({"key": key, "rate": rate})),
            None => rest.ok("DELETE", &format!("/rates/_doc/{key}"), ""),
        };
        let look =
            || rest.ok("POST", "/_ingest/pipeline/rates/_simulate", json!({"docs": [{"_source": {"key": key}}]}));
        while look()["docs"][0]["doc"]["_source"]["row"]["rate"] != json!(rate) {
            assert!(started.elapsed() < Duration::from_secs(60), "change {change} never arrived");
            std::thread::sleep(Duration::from_millis(1));
        }
        started.elapsed()
    };
    let mut delays: Vec<_> = (0..CHANGES).map(delay).collect();
    delays.sort_unstable();
    let [median, slow] = [50, 99].map(|percent| delays[CHANGES * percent / 100].as_millis());
    show(
        &format!("A change reaches a live policy of {ROWS} rows"),
        format!("median {median} ms; 99th percentile {slow} ms"),
    );
}

fn large(documents: usize) {
    let (rows, mut cluster) = (10 * documents, Cluster::start(Layout::OneProcess));
    let loader = Contender::sluicer(&cluster);
    for first in (0..rows).step_by(documents) {
        let device = |number| {
            let address = Ipv4Addr::from((number as u32).wrapping_mul(2_654_435_761));
            format!(r#"{{"device":"device-{number}","owner":"Customer {}","address":"{address}"}}"#, number / 3)
        };
        send(&loader, "devices", &bodies(documents, |offset| device(first + offset)));
    }
    loader.disk_use();
    // The peak must not be that of loading the source.
    cluster.kill();
    cluster.launch();

    let started = Instant::now();
    execute(
        &cluster.rest,
        "devices",
        json!({"match": {"indices": "devices", "match_field": "device", "enrich_fields": ["owner", "address"]}}),
    );
    report(&format!("Executing a policy of {rows} rows"), [seconds(started.elapsed())]);
    let (started, keys) = (Instant::now(), documents / 5);
    look_up(&cluster.grpc, rows, keys);
    report(&format!("... {keys} random keys through Lookup"), [seconds(started.elapsed())]);
    show("... peak memory", format!("{:.0} MB", Contender::sluicer(&cluster).peak_memory() as f64 / 1e6));
}

#[tokio::main(flavor = "current_thread")]
async fn look_up(address: &str, rows: usize, keys: usize) {
    let mut client = EnrichServiceClient::connect(address.to_owned()).await.expect("a connection");
    let mut random = StdRng::seed_from_u64(1);
    let keys: Vec<_> =
        (0..keys).map(|_| Key { values: vec![format!("\"device-{}\"", random.random_range(0..rows))] }).collect();
    for keys in keys.chunks(1000) {
        let request = LookupRequest { policy: "devices".into(), keys: keys.into(), ..LookupRequest::default() };
        let matches = client.lookup(request).await.expect("an answer").into_inner().matches;
        assert!(
            keys.iter()
                .zip(matches)
                .all(|(key, found)| matches!(&found.rows[..], [row] if row.contains(&key.values[0])))
        );
    }
}
