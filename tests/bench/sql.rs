//! The same SQL through each interface, whose rows must equal those of a search.

use std::process::Command;

use serde_json::{Value, json};
use sluicer_proto::query::v1::sql_service_client::SqlServiceClient;
use sluicer_proto::query::v1::sql_value::Kind;
use sluicer_proto::query::v1::{ExecuteSqlRequest, SqlList};
use tonic::transport::Channel;

use crate::Shared;
use crate::queries::{aggregate, search};
use crate::table::{millis, report};
use crate::timing::median_of;
use crate::workloads::ACCESS;

const RUNS: usize = 7;
/// More than either field has values.
const MOST_ROWS: usize = 60_000;

/// Each value of a field, and its count.
type Counts = Vec<(String, i64)>;

pub fn interfaces(shared: &Shared) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let client = runtime.block_on(SqlServiceClient::connect(shared.cluster.grpc.clone())).expect("a connection");
    for field in ["response", "request"] {
        let terms = aggregate(json!({"terms": {"field": field, "size": MOST_ROWS, "order": {"_key": "asc"}}}));
        let buckets = &search(&shared.cluster.rest, ACCESS, &terms)["aggregations"]["result"]["buckets"];
        let expected = counts(buckets, "key", "doc_count");
        let sql = format!("SELECT {field} AS term, count(*) AS hits FROM {ACCESS} GROUP BY 1 ORDER BY 1");
        let ways: [(&str, &dyn Fn() -> Counts); 3] = [
            ("REST", &|| through_rest(shared, &sql)),
            ("gRPC", &|| runtime.block_on(through_grpc(client.clone(), &sql))),
            ("the CLI, with its start", &|| through_cli(shared, &sql)),
        ];
        for (name, run) in ways {
            let median = median_of(RUNS, || assert!(run() == expected, "{name} gives other rows for {sql}"));
            report(&format!("SQL that counts {} groups, through {name}", expected.len()), [millis(median)]);
        }
    }
}

fn counts<I: serde_json::value::Index + Copy>(rows: &Value, term: I, count: I) -> Counts {
    let pair = |row: &Value| Some((row[term].as_str()?.to_owned(), row[count].as_i64()?));
    rows.as_array().and_then(|rows| rows.iter().map(pair).collect()).expect("rows of a term and a count")
}

fn through_rest(shared: &Shared, sql: &str) -> Counts {
    let (mut request, mut all) = (json!({"query": sql, "fetch_size": 10_000}), Counts::new());
    loop {
        let page = shared.cluster.rest.ok("POST", "/_sql?format=json", request);
        all.extend(counts(&page["rows"], 0, 1));
        let Some(cursor) = page.get("cursor") else { return all };
        request = json!({"cursor": cursor});
    }
}

async fn through_grpc(mut client: SqlServiceClient<Channel>, sql: &str) -> Counts {
    let pair = |row: &SqlList| match (&row.values[0].kind, &row.values[1].kind) {
        (Some(Kind::TextValue(term)), Some(Kind::LongValue(count))) => (term.clone(), *count),
        other => panic!("{other:?} is not a term and a count"),
    };
    let request = ExecuteSqlRequest { query: sql.into(), ..ExecuteSqlRequest::default() };
    let (mut messages, mut all) = (client.execute_sql(request).await.expect("a stream").into_inner(), Counts::new());
    while let Some(message) = messages.message().await.expect("rows") {
        all.extend(message.rows.iter().map(pair));
    }
    all
}

fn through_cli(shared: &Shared, sql: &str) -> Counts {
    let arguments = ["sql", "--format", "json", "--server", &shared.cluster.grpc, sql];
    let output = Command::new(env!("CARGO_BIN_EXE_sluicer")).args(arguments).output().expect("sluicer starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    counts(&serde_json::from_slice(&output.stdout).expect("JSON"), "term", "hits")
}
