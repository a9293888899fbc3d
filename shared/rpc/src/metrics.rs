//! Every metric, in one table. `docs/monitoring.md` lists the same.
//!
//! A label's value is fixed text or the name of a definition, never a part of a request, so the number of series is
//! bounded. Nothing is recorded for each document.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use opentelemetry::metrics::{self as otel, Meter};
use opentelemetry::{KeyValue, global};

macro_rules! metrics {
    ($($id:ident: $kind:ident $name:literal $unit:literal $help:literal;)*) => {
        $(#[doc = $help] pub static $id: $kind = $kind::new($name, $unit, $help);)*
    };
}

metrics! {
    HTTP_REQUESTS: Timer "http.server.request.duration" "s" "HTTP requests";
    RPC_CALLS: Timer "rpc.server.call.duration" "s" "gRPC calls, to the end of their replies";
    CALLS_IN_PROGRESS: Level "sluicer.calls.active" "{call}" "Calls and requests in progress";
    REQUEST_BYTES: Level "sluicer.request.memory" "By" "Memory that requests of over 64 KB have reserved";
    CPU_QUEUE: Level "sluicer.cpu.queued" "{task}" "Tasks that wait for the CPU pool";
    PROBLEMS: Counter "sluicer.problems" "{event}" "Warnings and errors, whether or not the log shows them";
    CATALOG_VERSION: Gauge "sluicer.catalog.version" "{version}" "The version of the catalog that this node has";
    NODES: Gauge "sluicer.nodes" "{node}" "The nodes that this one knows of";
    OTLP_RECORDS: Counter "sluicer.otlp.records" "{record}" "Log records that came over OTLP";
    DOCUMENTS: Counter "sluicer.documents" "{operation}" "Operations on documents";
    SOURCE_BYTES: Counter "sluicer.documents.size" "By" "The sources of those operations";
    WRITE_BYTES: Gauge "sluicer.write.active" "By" "Sources in progress";
    COMMITS: Timer "sluicer.shard.commit.duration" "s" "Commits of writes to shards' journals";
    UPKEEP: Timer "sluicer.shard.upkeep.duration" "s" "Seals, merges and clean-ups";
    UNSEALED_BYTES: Gauge "sluicer.shard.unsealed" "By" "Rows that wait in memory for a seal";
    QUERY_BYTES: Gauge "sluicer.query.memory" "By" "Memory that running queries have reserved";
    ENRICH_EXECUTIONS: Timer "sluicer.enrich.execution.duration" "s" "Executions of enrich policies";
    ENRICH_LAG: Gauge "sluicer.enrich.lag" "s" "How long a live enrich table has been behind its sources";
    CHECKPOINTS: Timer "sluicer.transform.checkpoint.duration" "s" "Checkpoints of transforms";
    TRANSFORM_LAG: Gauge "sluicer.transform.lag" "s" "How long a transform has been behind its sources";
    TRANSFORM_FAILED: Gauge "sluicer.transform.failed" "{transform}" "Whether a transform has failed";
    JOBS: Timer "sluicer.job.duration" "s" "Jobs and workflow runs";
    JOBS_RUNNING: Level "sluicer.job.active" "{job}" "Jobs and workflow runs in progress";
}

/// In seconds, from a cached search to a long job.
const BUCKETS: [f64; 16] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0];

pub type Counter = Metric<otel::Counter<u64>>;
/// Counts things and times them.
pub type Timer = Metric<otel::Histogram<f64>>;
/// How many of something there are now.
pub type Level = Metric<otel::UpDownCounter<i64>>;
/// A value that is only read when metrics are collected.
pub type Gauge = Metric<()>;
/// One value of a gauge, with its label.
pub type Reading = (f64, Option<KeyValue>);

/// Its instrument is made at first use, by when the process has its provider.
pub struct Metric<I> {
    name: &'static str,
    unit: &'static str,
    help: &'static str,
    instrument: OnceLock<I>,
}

impl<I> Metric<I> {
    const fn new(name: &'static str, unit: &'static str, help: &'static str) -> Self {
        Self { name, unit, help, instrument: OnceLock::new() }
    }
}

fn meter() -> Meter {
    global::meter("sluicer")
}

macro_rules! described {
    ($metric:expr, $builder:ident) => {
        meter().$builder($metric.name).with_unit($metric.unit).with_description($metric.help)
    };
}

pub fn label(name: &'static str, value: impl Into<opentelemetry::Value>) -> KeyValue {
    KeyValue::new(name, value)
}

/// The label that tells work that succeeded from work that failed.
pub fn outcome(is_ok: bool) -> KeyValue {
    label("outcome", if is_ok { "ok" } else { "failed" })
}

impl Counter {
    pub fn add(&self, count: usize, labels: &[KeyValue]) {
        if count > 0 {
            self.instrument.get_or_init(|| described!(self, u64_counter).build()).add(count as u64, labels);
        }
    }
}

impl Timer {
    pub fn record(&self, took: Duration, labels: &[KeyValue]) {
        let build = || described!(self, f64_histogram).with_boundaries(BUCKETS.into()).build();
        self.instrument.get_or_init(build).record(took.as_secs_f64(), labels);
    }

    /// Records `work` with its [`outcome`].
    pub async fn time<T, E>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let started = Instant::now();
        let result = work.await;
        self.record(started.elapsed(), &[outcome(result.is_ok())]);
        result
    }
}

impl Level {
    pub fn change(&self, by: isize, labels: &[KeyValue]) {
        self.instrument.get_or_init(|| described!(self, i64_up_down_counter).build()).add(by as i64, labels);
    }

    /// Counts one more, until the result is dropped.
    pub fn raise(&'static self, label: Option<KeyValue>) -> Raised {
        self.change(1, label.as_slice());
        Raised { level: self, label }
    }
}

pub struct Raised {
    level: &'static Level,
    label: Option<KeyValue>,
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.level.change(-1, self.label.as_slice());
    }
}

impl Gauge {
    /// Calls `read` at each collection for as long as `source` lives. It gives a value for each label, and never waits.
    pub fn follow<S, V>(&self, source: &Arc<S>, read: impl Fn(&S) -> V + Send + Sync + 'static)
    where
        S: ?Sized + Send + Sync + 'static,
        V: IntoIterator<Item = Reading>,
    {
        let source = Arc::downgrade(source);
        let report = move |observer: &dyn otel::AsyncInstrument<f64>| {
            for (value, label) in source.upgrade().into_iter().flat_map(|source| read(&source)) {
                observer.observe(value, label.as_slice());
            }
        };
        described!(self, f64_observable_gauge).with_callback(report).build();
    }
}
