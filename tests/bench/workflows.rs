//! A ranking of products by sales, as a workflow project and as queries in DuckDB, over the same CSV files.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rand::prelude::*;

use crate::contender::peak_memory;
use crate::table::megabytes;
use crate::{Part, duckdb, report, seconds};

pub const PARTS: &[Part] = &[("workflow-top-sales", top_sales)];

/// The large file has 20 million rows at the default of a million documents.
const ROWS_PER_DOCUMENT: usize = 20;
const SMALL_ROWS: usize = 42_000;
const PRODUCTS: u32 = 4000;
const ROUNDS: usize = 3;
const DAY: &str = "2024-03-02";

const SETTINGS: &str = "
name: ranking
sources:
  products: { file: products.csv, columns: { product: string, title: string } }
  receipts:
    file: receipts.csv
    columns: { receipt: string, time: timestamp, customer: long, product: string, count: long, price: double }
flows: { overall: [overall] }
";
const OVERALL: &str = "
tasks:
  receipts: { load: receipts }
  sales: { from: receipts, derive: { amount: price * count } }
  totals: { from: sales, aggregate: { by: product, columns: { total: sum(amount) } } }
  ranked: { from: totals, rank: { by: total, order: desc, method: first } }
  best: { from: ranked, filter: rank <= 3 }
  report: { from: best, write: { file: overall.csv } }
";
const DAILY: &str = "
tasks:
  sales: { require: overall.sales }
  products: { load: products }
  best:
    sql: SELECT product, title, sum(amount) AS total FROM sales LEFT JOIN products USING (product)
      WHERE CAST(time AS DATE) = $date GROUP BY product, title ORDER BY total DESC LIMIT 3
  report: { from: best, write: { file: daily.csv } }
";

fn write_project(folder: &Path, rows: usize) -> std::io::Result<()> {
    fs::create_dir_all(folder.join("workflows"))?;
    for (path, text) in
        [("sluicer.yaml", SETTINGS), ("workflows/overall.yaml", OVERALL), ("workflows/daily.yaml", DAILY)]
    {
        fs::write(folder.join(path), text)?;
    }
    let titles: String =
        (0..PRODUCTS).map(|product| format!("{}A,Product number {product}\n", 20_000 + product)).collect();
    fs::write(folder.join("products.csv"), format!("product,title\n{titles}"))?;
    let (mut file, mut random) = (BufWriter::new(File::create(folder.join("receipts.csv"))?), StdRng::seed_from_u64(1));
    writeln!(file, "receipt,time,customer,product,count,price")?;
    for row in 0..rows {
        // Twenty days from the first of March.
        let time =
            chrono::DateTime::from_timestamp(1_709_251_200 + (row * 1_728_000 / rows) as i64, 0).unwrap_or_default();
        let [customer, product, count, cents] = [5000, PRODUCTS, 24, 2000].map(|end| random.random_range(0..end));
        let (time, price) = (time.naive_utc(), f64::from(cents) / 100.0);
        writeln!(file, "{},{time},{},{}A,{count},{price}", 500_000 + row / 20, 12_000 + customer, 20_000 + product)?;
    }
    file.flush()
}

/// The best time of the whole command, and its peak memory.
fn run(folder: &Path, arguments: &[&str]) -> (Duration, u64) {
    let once = |_| {
        drop(fs::remove_dir_all(folder.join(".sluicer")));
        let (started, mut peak) = (Instant::now(), 0);
        let mut command = Command::new(env!("CARGO_BIN_EXE_sluicer"));
        command.args(["run", "--date", DAY]).args(arguments).current_dir(folder).stdout(Stdio::null());
        let mut process = command.spawn().expect("sluicer starts");
        while process.try_wait().expect("a child").is_none() {
            peak = peak_memory(process.id()).unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(process.wait().expect("a child").success(), "the run failed");
        (started.elapsed(), peak)
    };
    (0..ROUNDS).map(once).min().unwrap_or_default()
}

/// Checks one of our outputs against DuckDB's answer, and gives DuckDB's best time.
fn peer(sql: &str, output: &Path) -> Option<f64> {
    let runs = (0..ROUNDS).map(|_| duckdb::run(sql)).collect::<Option<Vec<_>>>()?;
    let written = fs::read_to_string(output).expect("an output");
    let ours: Vec<_> = written.lines().skip(1).filter_map(|line| line.split(',').next()).collect();
    assert_eq!(ours, runs[0].rows.iter().filter_map(|row| row[0].as_str()).collect::<Vec<_>>());
    runs.iter().map(|run| run.seconds).reduce(f64::min)
}

fn top_sales(documents: usize) {
    let folder = tempfile::tempdir().expect("a folder");
    let (folder, rows) = (folder.path(), documents * ROWS_PER_DOCUMENT);
    write_project(folder, SMALL_ROWS).expect("disk space");
    report(&format!("`sluicer run` over {SMALL_ROWS} rows, with start-up"), [seconds(run(folder, &[]).0)]);

    write_project(folder, rows).expect("disk space");
    let types = "{receipt: 'VARCHAR', time: 'TIMESTAMP', customer: 'BIGINT', product: 'VARCHAR', count: 'BIGINT', price: 'DOUBLE'}";
    let receipts = format!("read_csv('{}/receipts.csv', header = true, columns = {types})", folder.display());
    let overall =
        format!("SELECT product, sum(price * count) AS total FROM {receipts} GROUP BY 1 ORDER BY 2 DESC LIMIT 3");
    let daily = format!(
        "SELECT product, title, sum(price * count) AS total FROM {receipts} LEFT JOIN '{}/products.csv' USING (product) \
         WHERE CAST(time AS DATE) = DATE '{DAY}' GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 3",
        folder.display()
    );
    let show = |work: &str, (took, peak): (Duration, u64), peer: Option<f64>| {
        let peer = peer.map(|peer| (peer, format!("{peer:.2} s in DuckDB")));
        report(&format!("{work}, {rows} rows of CSV"), [seconds(took)].into_iter().chain(peer));
        report("... peak memory", [megabytes(peak)]);
    };
    let (ours, overall) = (run(folder, &["--flow", "overall"]), peer(&overall, &folder.join("overall.csv")));
    show("Top three products", ours, overall);
    let (ours, daily) = (run(folder, &[]), peer(&daily, &folder.join("daily.csv")));
    show("The same, and the top three of one day", ours, overall.zip(daily).map(|(overall, daily)| overall + daily));
}
