//! Batch transforms of orders into customers. OpenSearch pages a composite aggregation and bulk-writes the buckets.
//! DuckDB makes one stored table from another.

use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};

use crate::contender::Contender;
use crate::ingest::operations;
use crate::support::Rest;
use crate::table::{Goal, judge, named, seconds};
use crate::timing::timed;
use crate::workloads::{ORDERS, orders};
use crate::{Shared, duckdb};

const PAGE: usize = 10_000;
const DESTINATION: &str = "customers";

/// One job, in each contender's terms. Each of its rows has a `quantity`, whose sum they must agree on.
pub struct Job {
    title: &'static str,
    /// The transform's function, and its definition.
    function: (&'static str, Value),
    aggregations: Value,
    row_of_bucket: fn(&Value) -> Value,
    sql: &'static str,
}

fn group_by() -> Value {
    json!({"customer": {"terms": {"field": "customer.id"}}})
}

impl Job {
    pub fn pivot() -> Self {
        let aggregations = json!({
            "spent": {"sum": {"field": "total"}},
            "largest": {"max": {"field": "total"}},
            "quantity": {"sum": {"field": "quantity"}},
            "orders": {"value_count": {"field": "total"}},
        });
        let row_of_bucket = |bucket: &Value| {
            let mut row = bucket["key"].clone();
            for name in ["spent", "largest", "quantity", "orders"] {
                row[name] = bucket[name]["value"].clone();
            }
            row
        };
        Self {
            title: "Batch pivot",
            function: ("pivot", json!({"group_by": group_by(), "aggs": aggregations})),
            aggregations,
            row_of_bucket,
            sql: "SELECT customer.id, sum(total), max(total), sum(quantity) AS quantity, count(total) \
                  FROM orders GROUP BY 1",
        }
    }

    pub fn latest() -> Self {
        Self {
            title: "Batch latest",
            function: ("latest", json!({"unique_key": ["customer.id"], "sort": "ordered_at"})),
            aggregations: json!({"last": {"top_hits": {"size": 1, "sort": [{"ordered_at": "desc"}]}}}),
            row_of_bucket: |bucket| bucket["last"]["hits"]["hits"][0]["_source"].clone(),
            sql: "SELECT * FROM orders QUALIFY row_number() OVER (PARTITION BY customer.id ORDER BY ordered_at DESC) = 1",
        }
    }

    pub fn compare(&self, shared: &Shared) {
        let ways = [Self::with_transform, Self::with_composite];
        let runs: Vec<_> = shared.contenders.iter().zip(ways).map(|(one, way)| self.measure(one, way)).collect();
        let (own, totals) = runs[0];
        assert!(runs.iter().all(|run| run.1 == totals), "the results differ: {runs:?}");
        let work = format!("{} into {} customers", self.title, totals.0);
        judge(&work, runs.iter().map(|run| seconds(run.0)), Goal::Faster(30.0));
        let in_duckdb = self.in_duckdb(shared.documents, totals).map(|time| named(seconds(time), "in DuckDB"));
        judge(&work, [seconds(own)].into_iter().chain(in_duckdb), Goal::Within(2.0));
    }

    /// The time of the second run, and its result's count and sum.
    pub fn measure(&self, contender: &Contender, way: fn(&Self, &Rest, &str)) -> (Duration, (u64, f64)) {
        let run = |round: usize| {
            let (rest, destination) = (&contender.rest, format!("{DESTINATION}-{}-{round}", self.function.0));
            contender.wait_until_idle();
            let elapsed = timed(|| way(self, rest, &destination));
            let totals = (rest.count(&destination), contender.sum(&destination, "quantity"));
            rest.ok("DELETE", &format!("/{destination}"), "");
            (elapsed, totals)
        };
        [0, 1].map(run)[1]
    }

    pub fn with_transform(&self, rest: &Rest, destination: &str) {
        let (function, definition) = &self.function;
        let transform = json!({"source": {"index": ORDERS}, "dest": {"index": destination}, *function: definition});
        rest.ok("PUT", &format!("/_transform/{destination}"), transform);
        rest.run_transform(destination);
    }

    fn with_composite(&self, rest: &Rest, destination: &str) {
        let index = json!({"settings": {"number_of_replicas": 0}, "mappings": orders(0).mapping});
        rest.ok("PUT", &format!("/{destination}"), index);
        let (path, mut composite) =
            (format!("/{ORDERS}/_search?request_cache=false"), json!({"size": PAGE, "sources": [group_by()]}));
        loop {
            let request = json!({"size": 0, "aggs": {"page": {"composite": composite, "aggs": self.aggregations}}});
            let page = rest.ok("POST", &path, request)["aggregations"]["page"].take();
            let Some(buckets) = page["buckets"].as_array().filter(|buckets| !buckets.is_empty()) else { break };
            let mut body = String::new();
            for bucket in buckets {
                let action = json!({"index": {"_id": bucket["key"]["customer"]}});
                writeln!(body, "{action}\n{}", (self.row_of_bucket)(bucket)).expect("memory");
            }
            assert_eq!(rest.ok("POST", &format!("/{destination}/_bulk?filter_path=errors"), body)["errors"], false);
            composite["after"] = page["after_key"].clone();
        }
        rest.ok("POST", &format!("/{destination}/_refresh"), "");
    }

    fn in_duckdb(&self, documents: usize, totals: (u64, f64)) -> Option<Duration> {
        let folder = tempfile::tempdir().expect("a folder");
        let sources: Vec<_> = operations(&orders(documents)).into_iter().map(|operation| operation.source).collect();
        std::fs::write(folder.path().join("orders.json"), sources.join(&b'\n')).expect("disk space");
        let (folder, sql) = (folder.path().display(), self.sql);
        let open = format!("ATTACH '{folder}/stored.duckdb'; USE stored;");
        let store = |name: &str, rows: &str| format!("CREATE TABLE {name} AS {rows}; CHECKPOINT stored;");
        let load = store("orders", &format!("FROM read_ndjson('{folder}/orders.json')"));
        let run = duckdb::run_after(&format!("{open} {load} {}", store("warm_up", sql)), &store(DESTINATION, sql))?;
        let found = duckdb::run(&format!("{open} SELECT count(*), sum(quantity)::DOUBLE FROM {DESTINATION}"))?;
        assert_eq!(json!(found.rows[0]), json!(totals));
        Some(Duration::from_secs_f64(run.seconds))
    }
}
