//! The limits, which need an engine with little memory. The end-to-end tests cover statements over indices.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use futures::{StreamExt, TryStreamExt};
use sluicer_datetime::Zone;
use sluicer_error::{Error, Result};
use tempfile::TempDir;

use crate::{Answer, Engine, Indices, Request, Source, TableKind};

const QUERY_BYTES: usize = 8 << 20;

struct NoIndices;

#[async_trait]
impl Indices for NoIndices {
    async fn open(&self, pattern: &str) -> Result<Arc<dyn Source>> {
        Err(Error::index_not_found(pattern))
    }

    async fn list(&self) -> Result<Vec<(String, TableKind)>> {
        Ok(Vec::new())
    }
}

pub(crate) struct Small {
    engine: Arc<Engine>,
    pool: Arc<dyn MemoryPool>,
    _folder: TempDir,
}

impl Small {
    pub fn new() -> Self {
        let (pool, folder) = (Arc::new(GreedyMemoryPool::new(4 * QUERY_BYTES)), tempfile::tempdir().unwrap());
        Self { engine: Engine::new(pool.clone(), QUERY_BYTES, folder.path().join("spill")), pool, _folder: folder }
    }

    pub async fn execute(&self, request: Request) -> Result<Answer> {
        self.engine.execute(request, Arc::new(NoIndices)).await
    }

    async fn start(&self, text: &str) -> Result<Answer> {
        self.execute(Request { text: text.into(), ..Request::default() }).await
    }

    async fn run(&self, text: &str) -> Result<Vec<RecordBatch>> {
        self.start(text).await?.batches.try_collect().await
    }

    async fn numbers(&self, text: &str) -> Vec<i64> {
        let batches = self.run(text).await.unwrap();
        batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
    }

    async fn refusal(&self, text: &str) -> Error {
        self.run(text).await.err().unwrap_or_else(|| panic!("{text:.200} was not refused"))
    }
}

/// 200,000 rows with 100 bytes of text each.
const WIDE: &str = "SELECT a.value * 2000 + b.value AS n, lpad(CAST(a.value * 2000 + b.value AS VARCHAR), 100, '0') AS t \
                    FROM range(100) a, range(2000) b";

#[tokio::test]
async fn a_sort_larger_than_the_limit_spills() {
    let small = Small::new();
    let sorted = small.numbers(&format!("SELECT n, t FROM ({WIDE}) ORDER BY t DESC")).await;
    assert!(sorted.into_iter().eq((0..200_000).rev()));
}

#[tokio::test]
async fn what_cannot_spill_is_refused() {
    let small = Small::new();
    for text in [
        &format!("SELECT array_agg(t) FROM ({WIDE})"),
        "SELECT count(*) FROM generate_series(1, 9000000000000)",
        "SELECT range(9000000000000)",
        "SELECT 1 FROM range(200000) a, range(200000) b",
        "SELECT generate_series(TIMESTAMP '1980-01-01', TIMESTAMP '2200-01-01', INTERVAL '1 millisecond')",
        "SELECT repeat('ab', value * 1000) FROM range(5000)",
        "SELECT lpad('a', 2000000000)",
        "SELECT array_repeat(NULL, 2000000000)",
        "SELECT array_resize([1], 2000000000, 0)",
        "SELECT replace(repeat('a', 100000), 'a', repeat('b', 100000))",
        "SELECT array_to_string(range(100000), repeat('b', 100000))",
        "SELECT a.t, b.value FROM (SELECT repeat('a', 900000 + value) AS t FROM range(1)) a, range(9000) b",
        "SELECT t, unnest(range(9000)) FROM (SELECT repeat('a', 900000 + value) AS t FROM range(1))",
        "SELECT (SELECT repeat('a', 900000 + value) FROM range(1)), value FROM range(9000)",
        "SELECT max(repeat('a', 1 + value / 8999 * 900000)) OVER () FROM range(9000)",
        "SELECT first_value(repeat('a', 1 + value / 8999 * 900000)) OVER (ORDER BY value DESC) FROM range(9000)",
        "SELECT array_agg(value) OVER (ORDER BY value) FROM range(90000)",
        "SELECT string_agg('abc', ',') OVER (PARTITION BY value % 90) FROM range(200000)",
        "SELECT sum(a.value) OVER (), a.value, b.value FROM range(2000) a, range(2000) b",
        "SELECT repeat('a', 1500000) || repeat('b', 1500000)",
    ] {
        assert_eq!(small.refusal(text).await.error_type(), "circuit_breaking_exception", "{text}");
    }
}

#[tokio::test]
async fn a_window_that_moves_on_may_pass_more_than_the_limit() {
    let text = "SELECT count(*) FROM (SELECT lag(t) OVER w AS l, max(t) OVER w AS m, array_agg(value) OVER w AS a \
                FROM (SELECT value, repeat('a', 1000 + value % 9) AS t FROM range(20000)) WINDOW w AS (ROWS 2 PRECEDING)) \
                WHERE l <= m AND cardinality(a) = 3";
    assert_eq!(Small::new().numbers(text).await, [19_998]);
}

#[tokio::test]
async fn dropping_an_answer_stops_its_query() {
    let small = Small::new();
    let endless = "SELECT max(a.value + b.value + c.value) FROM range(50000) a, range(50000) b, range(50000) c";
    let mut answer = small.start(endless).await.unwrap();
    let until = async |holds: &dyn Fn() -> bool| {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let holds_both_sides = || small.pool.reserved() >= 2 * 8 * 50_000;
    tokio::select! {
        () = until(&holds_both_sides) => {}
        ended = answer.batches.next() => panic!("the query ended with {ended:?}"),
    }
    drop(answer);
    until(&|| small.pool.reserved() == 0).await;
}

#[tokio::test]
async fn statements_run_up_to_the_limits_and_are_refused_past_them() {
    let small = Small::new();
    let sum = |terms: usize| format!("SELECT value{} FROM range(1)", " + 1".repeat(terms));
    let union = |count: usize| format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(count - 1));
    assert_eq!(small.numbers(&sum(250)).await, [250]);
    assert_eq!(small.numbers(&union(250)).await, [1; 250]);

    let layers = |first: &str, next: &str| {
        let later = (1..60).map(|at| format!(", w{at} AS ({})", next.replace('@', &format!("w{}", at - 1))));
        format!("WITH w0 AS ({first}){} SELECT * FROM w59 WHERE a > 0", later.collect::<String>())
    };
    for text in [
        sum(300),
        sum(19_000),
        sum(200_000),
        union(300),
        union(6_000),
        format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000)),
        format!("SELECT CAST(NULL AS INT{})", "[]".repeat(999)),
        format!("SELECT CAST(NULL AS {}INT{})", "ARRAY<".repeat(5000), " >".repeat(5000)),
        format!("SELECT {}value{} FROM range(1)", "coalesce(".repeat(40), ", 1)".repeat(40)),
        format!("{}SELECT 1", "EXPLAIN ".repeat(5000)),
        layers("SELECT 1 AS a", "SELECT x.a FROM @ x, @ y"),
        layers("SELECT value AS a FROM range(9)", "SELECT a + a AS a FROM @"),
    ] {
        let error = small.refusal(&text).await;
        assert!(matches!(error.error_type(), "parsing_exception" | "verification_exception"), "{text:.80}: {error:?}");
    }
}

#[tokio::test]
async fn nothing_but_reading_indices_is_possible() {
    let small = Small::new();
    for text in [
        "CREATE TABLE t (a INT)",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'rows.csv'",
        "CREATE VIEW v AS SELECT 1",
        "COPY (SELECT 1) TO 'rows.csv'",
        "INSERT INTO t VALUES (1)",
        "UPDATE t SET a = 1",
        "DELETE FROM t",
        "DROP TABLE t",
        "SET datafusion.execution.batch_size = 1",
        "SELECT 1 INTO t",
        "EXPLAIN ANALYZE DELETE FROM t",
        "WITH w AS (DELETE FROM t) SELECT 1",
        "SELECT 1; SELECT 2",
    ] {
        assert_eq!(small.refusal(text).await.error_type(), "parsing_exception", "{text}");
    }
    for (text, reason) in [
        ("SELECT * FROM 'rows.csv'", "Unknown index [rows.csv]"),
        ("SELECT * FROM information_schema.tables", "Unknown index [information_schema.tables]"),
        ("SELECT * FROM read_csv('rows.csv')", "Unknown table function [read_csv]"),
        ("WITH w AS (SELECT * FROM w) SELECT 1", "Unknown index [w]"),
        ("WITH RECURSIVE w AS (SELECT 1) SELECT 1", "Sluicer does not support [WITH RECURSIVE] in SQL"),
    ] {
        assert_eq!(small.refusal(text).await.reason(), reason);
    }
}

/// 2^63 - 1, 2^63 - 2, and the two with their signs turned.
const EXTREMES: &str =
    "(SELECT value AS i, (9223372036854775807 - value % 2) * (1 - value / 2 * 2) AS n FROM range(4))";

#[tokio::test]
async fn integers_and_decimals_never_wrap_around() {
    let small = Small::new();
    for text in [
        "SELECT 9223372036854775807 + 1",
        "SELECT n + 1 FROM @",
        "SELECT n - 2 FROM @",
        "SELECT n * 2 FROM @",
        "SELECT -(n - 1) FROM @",
        "SELECT histogram(n, 10) FROM @",
        "SELECT abs(n - 1) FROM @",
        "SELECT (n - 1) / -1 FROM @",
        "SELECT CAST(i AS INT) * CAST(2000000000 AS INT) FROM @",
        "SELECT CAST(i AS BIGINT UNSIGNED) - CAST(1 AS BIGINT UNSIGNED) FROM @",
        "SELECT 18446744073709551615 * n FROM @",
        "SELECT i FROM @ WHERE n + 1 < 0",
        "SELECT i FROM @ ORDER BY n + 1",
        "SELECT n + 1 FROM @ GROUP BY ROLLUP (n + 1)",
        "SELECT (SELECT max(n) + 1 FROM @)",
        "SELECT a.i FROM @ a JOIN @ b ON a.n + 2 = b.n",
        "SELECT * FROM range(9223372036854775807 * 2 + 5)",
        "SELECT sum(n) FROM @ WHERE n > 0",
        "SELECT sum(n) FROM @ GROUP BY n > 0",
        "SELECT sum(DISTINCT n) FROM @ WHERE n > 0",
        "SELECT sum(DISTINCT n), count(DISTINCT i) FROM @ WHERE n < 0",
        "SELECT sum(n) OVER (ORDER BY i) FROM @",
        "SELECT sum(n) OVER (PARTITION BY n > 0) FROM @",
        "SELECT sum(n) OVER (ORDER BY i ROWS 1 PRECEDING) FROM @",
        "SELECT sum(CAST(abs(n) AS BIGINT UNSIGNED)) FROM @",
        "SELECT sum(CAST(abs(n) AS DECIMAL(38, 19))) FROM @",
        "SELECT 1 << 64",
        "SELECT 1 << (60 + i) FROM @",
        "SELECT n << 1 FROM @ WHERE n < 0",
        "SELECT CAST(i AS INT) << CAST(31 AS INT) FROM @",
        "SELECT sum(INTERVAL '2000000000 months') FROM @",
        "SELECT sum(INTERVAL '-2000000000 days') FROM @ GROUP BY i % 2",
        "SELECT sum(INTERVAL '2000000 hours') OVER (ORDER BY i ROWS 1 PRECEDING) FROM @",
        "SELECT sum(arrow_cast('2000000000 days', 'Interval(DayTime)')) FROM @",
        "SELECT to_timestamp(n) FROM @",
        "SELECT to_timestamp(1e15)",
    ] {
        let error = small.refusal(&text.replace('@', EXTREMES)).await;
        assert!(error.reason().to_lowercase().contains("overflow"), "{text}: {error:?}");
    }
}

#[tokio::test]
async fn a_result_that_fits_is_exact_whatever_its_terms_pass_through() {
    let (small, most) = (Small::new(), i64::MAX);
    let windowed = |call: &str, frame: &str| format!("SELECT {call} OVER (ORDER BY i ROWS {frame}) FROM @ ORDER BY i");
    let twice = "(SELECT * FROM @ UNION ALL SELECT * FROM @ WHERE i = 0)";
    for (text, expected) in [
        ("SELECT n - 1 FROM @ ORDER BY i", &[most - 1, most - 2, i64::MIN, -most][..]),
        ("SELECT sum(n) FROM @", &[0]),
        ("SELECT floor(n) - ceil(n - 1) + (n - trunc(n, -1)) FROM @ WHERE i = 0", &[1 + most % 10]),
        ("SELECT CAST(floor(-1.5) + ceil(i + 0.5) + trunc(2.75, 1) * 10 AS LONG) FROM @ WHERE i = 0", &[26]),
        ("SELECT length(t || t) + 0 AS x FROM (VALUES ('a')) v(t) GROUP BY ROLLUP (t || t) ORDER BY x LIMIT 1", &[2]),
        ("SELECT sum(n) FROM @ WHERE i < 3 GROUP BY i / 9", &[most - 1]),
        (&format!("SELECT sum(DISTINCT n), count(DISTINCT i) FROM {twice}"), &[0]),
        (&windowed("sum(n)", "BETWEEN 2 PRECEDING AND 2 FOLLOWING"), &[most - 1, 0, 0, -most]),
        (&windowed("sum(DISTINCT i / 2 + 1)", "1 PRECEDING"), &[1, 1, 3, 2]),
        ("SELECT coalesce(-i * 2, 1) AS x FROM @ GROUP BY ROLLUP (-i * 2) ORDER BY x", &[-6, -4, -2, 0, 1]),
        ("SELECT CAST(sum(CAST(n AS DECIMAL(38, 0))) - 9223372036854775807 AS LONG) FROM @ WHERE n > 0", &[most - 1]),
        ("SELECT -1 << (60 + i) FROM @ ORDER BY i", &[-1 << 60, -1 << 61, -1 << 62, i64::MIN]),
        ("SELECT (n >> (62 + i)) + (0 << 200) FROM @ ORDER BY i", &[1, 0, -1, -1]),
        ("SELECT CAST((CAST(1 AS UNSIGNED_LONG) << CAST(63 AS UNSIGNED_LONG)) / 2 AS LONG)", &[1 << 62]),
        (
            "SELECT CAST(sum(CASE WHEN n > 0 THEN INTERVAL '2000000000 months 1 day' ELSE INTERVAL '-2000000000 months' END) \
             = INTERVAL '2 days' AS LONG) FROM @",
            &[1],
        ),
        (
            "SELECT CAST(avg(arrow_cast(n, 'Duration(Second)')) AS LONG) FROM @ GROUP BY n > 0 ORDER BY 1",
            &[1 - most, most - 1],
        ),
        (
            "SELECT CAST(mean(arrow_cast(n, 'Duration(Second)')) OVER (ORDER BY i ROWS 1 PRECEDING) AS LONG) FROM @ ORDER BY i",
            &[most, most - 1, 0, 1 - most],
        ),
    ] {
        assert_eq!(small.numbers(&text.replace('@', EXTREMES)).await, expected, "{text}");
    }
    assert!(small.refusal("SELECT 8 >> -1").await.reason().contains("cannot shift by [-1] bits"));
}

#[tokio::test]
async fn to_timestamp_gives_the_same_instant_in_any_zone() {
    let small = Small::new();
    for (call, seconds) in [
        ("to_timestamp(60)", 60),
        ("to_timestamp(value + 60)", 60),
        ("to_timestamp(value + 60.25)", 60),
        ("to_timestamp_seconds(value + 60)", 60),
        ("to_timestamp('1970-01-01T01:0' || value || ':00+01:00')", 0),
        ("to_timestamp_millis('1970-01-01 09:0' || value || ':07')", 7),
        ("to_timestamp_micros('1970 1 1 9:' || value, '%Y %m %d %H:%M')", 0),
    ] {
        let text = format!("SELECT to_unixtime({call}), {call} FROM range(1)");
        let request = Request { text, zone: Some(Zone::parse("Asia/Tokyo").unwrap()), ..Request::default() };
        let rows = small.execute(request).await.unwrap().batches.try_next().await.unwrap().unwrap();
        assert_eq!(rows.column(0).as_primitive::<Int64Type>().values(), &[seconds], "{call}");
    }
}
