//! Loading files: the memory that a large one takes, and Pinot's ingestion transforms beside DuckDB.
//! Each part has a server of its own.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rand::prelude::*;
use serde_json::{Value, json};

use crate::contender::{Contender, peak_memory};
use crate::support::{Cluster, Layout, Rest};
use crate::table::megabytes;
use crate::{Part, duckdb, report, seconds};

pub const PARTS: &[Part] = &[("load-large", large), ("load-pinot", pinot)];

/// The large file is 2 GB at the default of a million documents.
const BYTES_PER_DOCUMENT: usize = 2000;
const ROUNDS: usize = 3;
const CITIES: [&str; 5] = ["Lagos", "Lima", "Lyon", "Osaka", "São Paulo"];

/// Each transform: its column, Pinot's type and function, DuckDB's type, and the path.
const TRANSFORMS: [(&str, &str, &str, &str, &str); 5] = [
    ("user_id", "LONG", "jsonPathLong", "BIGINT", "$.user.id"),
    ("user_name", "STRING", "jsonPathString", "VARCHAR", "$.user.name"),
    ("city", "STRING", "jsonPathString", "VARCHAR", "$.user.address.city"),
    ("first_sku", "STRING", "jsonPathString", "VARCHAR", "$.items[0].sku"),
    ("amount", "DOUBLE", "jsonPathDouble", "DOUBLE", "$.payment.amount"),
];

/// Writes orders until the file has `bytes`, and returns how many they are.
fn write_orders(path: &Path, bytes: usize) -> u64 {
    let (mut file, mut random) = (BufWriter::new(File::create(path).expect("a file")), StdRng::seed_from_u64(1));
    writeln!(file, "order_id,placed_at,customer_id,zip,city,product,quantity,price,is_gift,note").expect("disk space");
    let (mut written, mut rows) = (0, 0);
    while written < bytes {
        let placed_at = chrono::DateTime::from_timestamp(1_700_000_000 + rows, 0).expect("a date").naive_utc();
        let [customer, zip, product, cents] =
            [500_000, 100_000, 20_000, 100_000].map(|end| random.random_range(0..end));
        let (city, price, quantity) = (CITIES[zip % CITIES.len()], cents as f64 / 100.0, 1 + cents % 9);
        let line = format!(
            "{rows},{placed_at},{customer},{zip:05},{city},SKU-{product},{quantity},{price},{},\
             \"Leave at door {zip}, ring twice. Reference {:032x}\"\n",
            cents % 7 == 0,
            random.random::<u128>(),
        );
        file.write_all(line.as_bytes()).expect("disk space");
        (written, rows) = (written + line.len(), rows + 1);
    }
    file.flush().expect("disk space");
    rows.unsigned_abs()
}

fn large(documents: usize) {
    let folder = tempfile::tempdir().expect("a folder");
    let (path, bytes) = (folder.path().join("orders.csv"), documents * BYTES_PER_DOCUMENT);
    let rows = write_orders(&path, bytes);
    let cluster = Cluster::start(Layout::OneProcess);

    let started = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sluicer"));
    command.arg("load").arg(&path).args(["--index", "orders", "--server", &cluster.grpc]);
    let mut client = command.stdout(Stdio::null()).spawn().expect("sluicer starts");
    // A process that has ended no longer has a peak to read.
    let mut client_peak = 0;
    while client.try_wait().expect("a child").is_none() {
        client_peak = peak_memory(client.id()).unwrap_or(client_peak);
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(client.wait().expect("a child").success(), "the load failed");
    report(
        &format!("`sluicer load` of {:.1} GB of CSV, {rows} rows", bytes as f64 / 1e9),
        [seconds(started.elapsed())],
    );

    let server_peak = Contender::sluicer(&cluster).peak_memory();
    for (process, peak) in [("server", server_peak), ("client", client_peak)] {
        report(&format!("... peak memory of the {process}"), [megabytes(peak)]);
    }
    assert_eq!(cluster.rest.count("orders"), rows);
}

fn event(random: &mut StdRng, id: usize) -> Value {
    let user = random.random_range(0..100_000);
    let address = json!({"city": CITIES[user % CITIES.len()], "zip": format!("{user:05}")});
    let item = |_| json!({"sku": format!("SKU-{}", random.random_range(0..20_000)), "count": 1 + id % 3});
    let items: Vec<_> = (0..1 + id % 3).map(item).collect();
    // Quarters add up exactly in any order.
    let payment = json!({"amount": f64::from(random.random_range(0..4000)) / 4.0, "method": "card"});
    let user = json!({"id": user, "name": format!("User {user}"), "address": address});
    json!({"id": id, "payload": {"user": user, "items": items, "payment": payment}})
}

fn create_table(cluster: &Cluster, name: &str) {
    let columns = TRANSFORMS.iter().map(|(column, kind, ..)| (*column, *kind)).chain([("id", "LONG")]);
    let columns: Vec<_> = columns.map(|(column, kind)| json!({"name": column, "dataType": kind})).collect();
    cluster.web.ok("POST", "/schemas", json!({"schemaName": name, "dimensionFieldSpecs": columns}));
    let transforms = TRANSFORMS.map(|(column, _, function, _, path)| {
        json!({"columnName": column, "transformFunction": format!("{function}(payload, '{path}')")})
    });
    let config = json!({"tableName": name, "tableType": "OFFLINE", "segmentsConfig": {"replication": "1"}, "tenants": {},
        "tableIndexConfig": {}, "metadata": {}, "ingestionConfig": {"transformConfigs": transforms}});
    cluster.web.ok("POST", "/tables", config);
}

/// Both read the same file, apply the same five paths and store the six columns on disk.
fn pinot(documents: usize) {
    const CHECK: &str = "SELECT count(*), sum(user_id), sum(amount), sum(length(user_name) + length(first_sku)), \
                         count(DISTINCT city) FROM";
    let (folder, mut random) = (tempfile::tempdir().expect("a folder"), StdRng::seed_from_u64(1));
    let (path, cluster) = (folder.path().join("events.json"), Cluster::start(Layout::OneProcess));
    let text: String = (0..documents).map(|id| format!("{}\n", event(&mut random, id))).collect();
    std::fs::write(&path, &text).expect("disk space");
    let form = Rest::form("events.json", text.as_bytes());

    let upload = |round| {
        create_table(&cluster, &format!("events{round}"));
        let target =
            format!("tableNameWithType=events{round}_OFFLINE&batchConfigMapStr=%7B%22inputFormat%22:%22json%22%7D");
        let started = Instant::now();
        let (status, reply) = cluster.web.post_form(&format!("/ingestFromFile?{target}"), &form);
        let elapsed = started.elapsed();
        assert_eq!(status, 200, "{reply}");
        Contender::sluicer(&cluster).wait_until_idle();
        elapsed
    };
    let ours = (0..ROUNDS).map(upload).min().expect("a round");
    let work =
        format!("{documents} nested JSON rows into a Pinot table with five `jsonPath` transforms, best of {ROUNDS}");
    report(&work, [seconds(ours)]);

    let columns = TRANSFORMS.map(|(column, _, _, kind, path)| format!("(payload ->> '{path}')::{kind} AS {column}"));
    let attach = |round| format!("ATTACH '{}/{round}.duckdb' AS stored;", folder.path().display());
    let load = |round| {
        let source = format!("read_ndjson('{}', columns = {{id: 'BIGINT', payload: 'JSON'}})", path.display());
        let create = format!("CREATE TABLE stored.events AS SELECT id, {} FROM {source};", columns.join(", "));
        duckdb::run(&format!("{} {create} CHECKPOINT stored", attach(round))).map(|run| run.seconds)
    };
    let Some(theirs) = (0..ROUNDS).filter_map(load).reduce(f64::min) else { return };
    let ratio = ours.as_secs_f64() / theirs;
    report("... DuckDB", [(theirs, format!("{theirs:.2} s; Sluicer takes {ratio:.1} times as long"))]);

    let numbers = |row: &[Value]| row.iter().map(Value::as_f64).collect::<Vec<_>>();
    let expected = duckdb::run(&format!("{} {CHECK} stored.events", attach(0))).expect("DuckDB").rows;
    let reply = cluster.web.ok("POST", "/query/sql", json!({"sql": format!("{CHECK} events0")}));
    let found = reply["resultTable"]["rows"][0].as_array().unwrap_or_else(|| panic!("no rows in {reply}"));
    assert_eq!(numbers(found), numbers(&expected[0]));
}
