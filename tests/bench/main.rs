//! Runs Sluicer and OpenSearch on the same seeded work, and prints the ratios. `docs/performance.md` has the method.

mod cluster;
mod console;
mod contender;
mod documents;
mod duckdb;
mod enrich;
mod ingest;
mod load;
mod pivot;
mod queries;
mod scale;
mod security;
mod sql;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod table;
mod timing;
mod transforms;
mod workflows;
mod workloads;

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::contender::{Contender, Peer};
use crate::pivot::Job;
use crate::support::{Cluster, Layout};
use crate::table::{Goal, attempt, judge, judge_mean, megabytes, report, seconds};
use crate::workloads::{ACCESS, FILEBEAT_CASES, ORDERS};

/// A measurement with servers of its own: the name that `--only` selects, and a function of the number of documents.
type Part = (&'static str, fn(usize));

/// A measurement beside OpenSearch: its name, the workload whose index it reads, and its function.
type Comparison = (&'static str, Option<&'static str>, fn(&Shared));

/// The updates come after all else that reads the orders.
const COMPARISONS: &[Comparison] = &[
    ("access-queries", Some(ACCESS), queries::on_access_logs),
    ("access-sql", Some(ACCESS), sql::interfaces),
    ("orders-queries", Some(ORDERS), queries::on_orders),
    ("rare-word-queries", None, queries::rare_word),
    ("orders-pivot", Some(ORDERS), |shared| Job::pivot().compare(shared)),
    ("orders-latest", Some(ORDERS), |shared| Job::latest().compare(shared)),
    ("single-writes", None, documents::writes),
    ("orders-gets", Some(ORDERS), documents::gets),
    ("orders-reindex", Some(ORDERS), documents::reindex),
    ("orders-updates", Some(ORDERS), documents::updates),
];

/// The servers that all comparisons use.
struct Shared {
    cluster: Cluster,
    /// Sluicer, and then OpenSearch unless it is left out.
    contenders: Vec<Contender>,
    documents: usize,
    query_ratios: RefCell<Vec<f64>>,
}

#[derive(Parser)]
struct Options {
    /// Documents in each generated workload. The Filebeat ones get fewer
    #[arg(long, default_value_t = 1_000_000)]
    documents: usize,
    /// Runs only the parts whose names contain one of these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Prints the names of the parts, and runs none
    #[arg(long)]
    list: bool,
    /// Leaves OpenSearch out, for profiling
    #[arg(long)]
    alone: bool,
    /// The reference folder, which has `bin/opensearch` and the pipeline cases
    #[arg(long, env = "SLUICER_SHARED", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared"))]
    shared: PathBuf,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn runs(&self, name: &str) -> bool {
        let is_chosen = self.only.is_empty() || self.only.iter().any(|part| name.contains(part));
        if is_chosen && self.list {
            println!("{name}");
        }
        is_chosen && !self.list
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.list {
        println!("{}", table::HEADER);
    }
    attempt("the comparisons", || compare(&options));
    let parts = [
        scale::PARTS,
        security::PARTS,
        enrich::PARTS,
        transforms::PARTS,
        load::PARTS,
        workflows::PARTS,
        console::PARTS,
        cluster::PARTS,
    ];
    for (name, measure) in parts.into_iter().flatten().filter(|(name, _)| options.runs(name)) {
        attempt(name, || measure(options.documents));
    }
    if options.list || table::summarize() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn compare(options: &Options) {
    let (documents, ingest_part) = (options.documents, |index: &str| format!("{index}-ingest"));
    let generated =
        workloads::generated(documents).map(|workload| (options.runs(&ingest_part(&workload.index)), workload));
    let cases: Vec<_> = FILEBEAT_CASES.iter().filter(|(name, _)| options.runs(&ingest_part(name))).collect();
    let comparisons: Vec<_> = COMPARISONS.iter().filter(|(name, ..)| options.runs(name)).collect();
    if comparisons.is_empty() && cases.is_empty() && generated.iter().all(|(is_timed, _)| !is_timed) {
        return;
    }
    let (cluster, peer) = (Cluster::start(Layout::OneProcess), (!options.alone).then(|| Peer::start(&options.shared)));
    let contenders = std::iter::once(Contender::sluicer(&cluster)).chain(peer.as_ref().map(Peer::contender)).collect();
    let shared = Shared { cluster, contenders, documents, query_ratios: RefCell::default() };
    let (contenders, grpc) = (&shared.contenders, &shared.cluster.grpc);

    for (is_timed, workload) in &generated {
        if *is_timed {
            attempt(&ingest_part(&workload.index), || ingest::compare(contenders, workload, grpc, Goal::Faster(10.0)));
        } else if comparisons.iter().any(|(_, index, _)| *index == Some(&workload.index)) {
            attempt(&ingest_part(&workload.index), || ingest::load(contenders, workload));
        }
    }
    let filebeat = |&&(name, divisor): &&(&str, usize)| {
        let workload = || workloads::filebeat(name, documents / divisor, &options.shared);
        attempt(&ingest_part(name), || ingest::compare(contenders, &workload(), grpc, Goal::Faster(4.0)))?
    };
    judge_mean("Filebeat's pipelines", &cases.iter().filter_map(filebeat).collect::<Vec<_>>(), Goal::Faster(10.0));
    attempt("disk", || judge("Disk", contenders.iter().map(|one| megabytes(one.disk_use())), Goal::Within(0.6)));

    for (name, _, compare) in comparisons {
        attempt(name, || compare(&shared));
    }
    judge_mean("Queries", &shared.query_ratios.borrow(), Goal::Faster(4.0));
    let peaks = contenders.iter().map(|one| megabytes(one.peak_memory()));
    judge("Peak memory over all of the above", peaks, Goal::Under(megabytes(1_000_000_000)));
}
