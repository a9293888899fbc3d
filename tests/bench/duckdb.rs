//! DuckDB as a peer, through its Python package.

use std::process::Command;

use serde_json::Value;

const SCRIPT: &str = "
import json, sys, time
import duckdb
connection = duckdb.connect()
connection.execute('SET enable_progress_bar = false')
connection.execute(sys.argv[1])
started = time.perf_counter()
rows = connection.execute(sys.argv[2]).fetchall()
print(json.dumps([time.perf_counter() - started, rows], default=str))
";

pub struct Run {
    /// Without Python's start-up.
    pub seconds: f64,
    /// The result of the last statement.
    pub rows: Vec<Vec<Value>>,
}

/// Runs statements in a new database in memory. `None` if `python3` cannot import `duckdb`.
pub fn run(sql: &str) -> Option<Run> {
    run_after("", sql)
}

/// [`run`], after statements that are not timed.
pub fn run_after(preparation: &str, sql: &str) -> Option<Run> {
    let python = |arguments: &[&str]| Command::new("python3").arg("-c").args(arguments).output().ok();
    python(&["import duckdb"]).filter(|output| output.status.success())?;
    let output = python(&[SCRIPT, preparation, sql])?;
    assert!(output.status.success(), "DuckDB: {}", String::from_utf8_lossy(&output.stderr));
    let (seconds, rows) = serde_json::from_slice(&output.stdout).expect("the script prints JSON");
    Some(Run { seconds, rows })
}
