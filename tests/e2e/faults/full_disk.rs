//! A full disk refuses writes, serves reads, lets data be deleted, and needs no help once there is room.

use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

use super::client::Client;
use super::referee::Referee;
use super::server::{Server, eventually};
use super::step::Kind::*;

const SMALL_DISK: &str = "SLUICER_SMALL_DISK";

fn assert_only_reads_work(server: &Server, client: &Client) {
    for (path, body) in
        [("/sales/_doc/new", "{}"), ("/new/_doc/1", "{}"), ("/_ingest/pipeline/new", r#"{"processors": []}"#)]
    {
        let (status, reply) = server.rest.call("PUT", path, body);
        assert_eq!((status, &reply["error"]["type"]), (503, &json!("disk_full_exception")), "{path}: {reply}");
    }
    client.check_reads(server);
    server.rest.ok("POST", "/sales/_search?scroll=1m", json!({"query": {"range": {"amount": {"gt": 0}}}}));
    server.rest.ok("POST", "/_sql", json!({"query": "SELECT sum(amount) FROM sales"}));
    server.rest.ok("GET", "/_cat/indices", "");
}

fn assert_recovers(server: &Server, client: &mut Client) {
    for kind in [Write, Define, Upload, Rename, Execute, Replay, Seal, Merge] {
        let step = client.plan(kind);
        eventually(|| client.send(server, &step));
    }
    client.check(server);
}

#[test]
fn a_full_store_serves_reads_and_recovers() {
    let mut server = Server::new();
    let referee = Referee::of(&mut server, 0);
    server.start();
    let mut client = Client::set_up(&server, "sales", 0);
    client.take(&server, &[Seal, Write]);
    referee.plan().full_for = u32::MAX;
    assert_only_reads_work(&server, &client);
    referee.plan().full_for = 0;
    assert_recovers(&server, &mut client);
}

/// It runs itself again with a small file system that only it can see.
#[test]
#[ignore = "needs unshare, and user namespaces"]
fn a_really_full_disk_also_lets_the_server_start_and_indices_be_deleted() {
    if let Some(disk) = std::env::var_os(SMALL_DISK) {
        return use_small_disk(Path::new(&disk));
    }
    let (disk, mut again) = (tempfile::tempdir().unwrap(), Command::new("unshare"));
    again.args(["-rm", "sh", "-c", &format!(r#"mount -t tmpfs -o size=24m tmpfs "${SMALL_DISK}" && exec "$@""#), "sh"]);
    again.arg(std::env::current_exe().unwrap()).args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
    assert!(again.env(SMALL_DISK, disk.path()).status().unwrap().success());
}

fn use_small_disk(disk: &Path) {
    let mut server = Server::within(disk);
    server.start();
    let mut client = Client::set_up(&server, "sales", 0);
    client.take(&server, &[Seal, Write, CatchUp]);
    let text = || Alphanumeric.sample_string(&mut rand::rng(), 500_000);
    let fill = || {
        let mut filler = File::options().append(true).create(true).open(disk.join("filler")).unwrap();
        while filler.write_all(&[1; 4096]).is_ok() {}
    };

    for must_restart in [false, true] {
        server.rest.ok("PUT", "/bulky", json!({"mappings": {"enabled": false}}));
        (0..10).for_each(|_| drop(server.rest.ok("POST", "/bulky/_doc", json!({"text": text()}))));
        server.rest.ok("POST", "/_flush", "");
        // By the last round, sled has tried to write, and any files that it has let go of are replaced.
        for round in 0..4 {
            if must_restart && round == 1 {
                server.process.kill();
                fill();
                server.start();
            }
            fill();
            server.rest.ok("POST", "/sales/_search?scroll=1m", json!({"query": {"term": {"key": text()}}}));
            std::thread::sleep(Duration::from_millis(700));
        }
        fill();
        assert_only_reads_work(&server, &client);
        server.rest.ok("DELETE", "/_search/scroll/_all", "");
        server.rest.ok("DELETE", "/bulky", "");
        assert_recovers(&server, &mut client);
        fs::remove_file(disk.join("filler")).unwrap();
    }
    server.start();
    assert_recovers(&server, &mut client);
}
