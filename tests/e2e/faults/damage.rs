//! Damaged files. Those of sled are rebuilt, and those of the store are named and never read as data.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rand::prelude::*;
use serde_json::json;

use super::client::Client;
use super::server::{ROLES, Server, copy_folder, eventually};
use super::setting;
use super::step::Kind::*;
use crate::support::files_in;

#[derive(Clone, Copy, Debug)]
enum Harm {
    Remove,
    Cut,
    Flip,
    Overwrite,
}

impl Harm {
    const ALL: [Self; 4] = [Self::Remove, Self::Cut, Self::Flip, Self::Overwrite];

    fn inflict(self, file: &Path, random: &mut StdRng) {
        let mut bytes = fs::read(file).unwrap();
        // sled's files end in unused room.
        let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        match self {
            Self::Remove => return fs::remove_file(file).unwrap(),
            _ if used == 0 => {}
            Self::Cut => bytes.truncate(random.random_range(0..used)),
            Self::Flip => bytes[random.random_range(0..used)] ^= 1 << random.random_range(0..8),
            Self::Overwrite => random.fill(&mut bytes[..used]),
        }
        fs::write(file, bytes).unwrap();
    }
}

fn sled_of(server: &Server, role: &str) -> PathBuf {
    server.path(&format!("{role}/sled"))
}

/// Gives each role's store something to hold.
fn work(client: &mut Client, server: &Server) {
    client.take(server, &[Write, Rename, Execute, Seal, Purge, Define]);
    let query = json!({"query": {"range": {"amount": {"gt": 0}}}});
    let scroll = server.rest.ok("POST", "/sales/_search?scroll=1m", query)["_scroll_id"].take();
    server.rest.ok("POST", "/_search/scroll", json!({"scroll_id": scroll}));
    client.check(server);
    // It writes to the disk twice a second.
    std::thread::sleep(Duration::from_millis(600));
}

#[test]
fn a_damaged_or_stale_sled_store_is_rebuilt() {
    let seed = setting("SLUICER_SEED").unwrap_or(0);
    println!("seed {seed}");
    let (mut server, mut random) = (Server::started(), StdRng::seed_from_u64(seed));
    let mut client = Client::set_up(&server, "sales", seed);
    work(&mut client, &server);
    ROLES.iter().for_each(|role| copy_folder(&sled_of(&server, role), &server.path(&format!("old-{role}"))));
    for harm in Harm::ALL.map(Some).into_iter().chain([None]) {
        server.process.kill();
        for (role, sled) in ROLES.map(|role| (role, sled_of(&server, role))) {
            match harm {
                Some(harm) => {
                    let files =
                        files_in(&sled).into_iter().filter(|file| file.ends_with("db") || random.random_bool(0.3));
                    Vec::from_iter(files).iter().for_each(|file| harm.inflict(file, &mut random));
                }
                None => {
                    fs::remove_dir_all(&sled).unwrap();
                    copy_folder(&server.path(&format!("old-{role}")), &sled);
                }
            }
        }
        server.start();
        client.check(&server);
        work(&mut client, &server);
    }
}

/// sled keeps a large value in a file of its own, so it soon misses its folder.
#[test]
fn a_sled_store_that_fails_while_it_is_open_is_replaced() {
    let server = Server::started();
    let (mut client, large) = (Client::set_up(&server, "sales", 0), "x".repeat(600_000));
    ROLES.iter().for_each(|role| fs::remove_dir_all(sled_of(&server, role)).unwrap());

    server.rest.ok("PUT", "/_ingest/pipeline/large", json!({"description": large, "processors": []}));
    server.rest.ok("POST", "/sales/_search?scroll=1m", json!({"query": {"term": {"key": large}}}));
    server.rest.ok("PUT", "/notes/_doc/1", json!({"n": 1, "text": "short"}));
    let policy = json!({"indices": "notes", "match_field": "n", "enrich_fields": ["text"], "refresh": "live"});
    server.rest.ok("PUT", "/_enrich/policy/notes", json!({"match": policy}));
    server.rest.ok("PUT", "/_enrich/policy/notes/_execute", "");
    server.rest.ok("PUT", "/notes/_doc/1", json!({"n": 1, "text": large}));
    let enrich = json!({"enrich": {"policy_name": "notes", "field": "n", "target_field": "note"}});
    let trial = json!({"pipeline": {"processors": [enrich]}, "docs": [{"_source": {"n": 1}}]});
    eventually(|| {
        let reply = server.call("POST", "/_ingest/pipeline/_simulate", &trial)?;
        if reply["docs"][0]["doc"]["_source"]["note"]["text"] == large { Ok(()) } else { Err("it is stale".into()) }
    });

    for role in ["controller", "query", "enrich"] {
        assert!(server.path(&format!("{role}/sled-replacements")).exists(), "{role}");
    }
    work(&mut client, &server);
}

#[test]
fn a_damaged_object_is_named_and_other_indices_go_on() {
    let (mut server, mut random) = (Server::started(), StdRng::seed_from_u64(0));
    let mut client = Client::set_up(&server, "sales", 0);
    let mut cases = Vec::new();
    for kind in ["log", "snapshots", "segments"] {
        for harm in Harm::ALL {
            let index = format!("{kind}-{harm:?}").to_lowercase();
            for (id, call) in ["_doc/1", "_flush", "_doc/2", "_doc/3"].into_iter().enumerate() {
                server.rest.ok("POST", &format!("/{index}/{call}"), if id == 1 { "" } else { r#"{"n": 1}"# });
            }
            server.start();
            server.rest.ok("POST", &format!("/{index}/_doc/4"), r#"{"n": 1}"#);
            // The files are kept before an idle shard can seal.
            let shard = format!("store/indices/{}/0", server.uuid(&index));
            copy_folder(&server.path(&shard), &server.path(&index));
            cases.push((index, shard, kind, harm));
        }
    }
    server.process.kill();
    let damage = |(index, shard, kind, harm): (String, String, &str, Harm)| {
        fs::remove_dir_all(server.path(&shard)).unwrap();
        copy_folder(&server.path(&index), &server.path(&shard));
        // The log has a marker, a run, and the same again. Nothing can tell that the end of a journal is gone.
        let files = files_in(&server.path(&shard).join(kind));
        let file = &files[files.len().saturating_sub(3)];
        harm.inflict(file, &mut random);
        let named = match (kind, harm) {
            ("snapshots", Harm::Remove) => server.path(&shard).join("log"),
            ("log", Harm::Remove) => file.with_extension(""),
            _ => file.clone(),
        };
        (index, named.strip_prefix(server.path("store")).unwrap().display().to_string())
    };
    let cases = Vec::from_iter(cases.into_iter().map(damage));
    server.start();

    for (index, path) in &cases {
        for (method, call, body) in [("GET", "_search", ""), ("GET", "_doc/1", ""), ("PUT", "_doc/1", "{}")] {
            let (status, reply) = server.rest.call(method, &format!("/{index}/{call}"), body);
            let text = reply.to_string();
            assert!(
                status == 500 && text.contains("corrupt_index_exception") && text.contains(path),
                "{index}: {text}"
            );
        }
    }
    client.take(&server, &[Write, Upload, Seal, Execute]);
    client.check(&server);
    server.rest.ok("GET", "/_cluster/health", "");
    let listed = server.rest.ok("GET", "/_cat/indices/sales,log-flip?format=json&h=index,health&s=index", "");
    assert_eq!(listed, json!([{"index": "log-flip", "health": "red"}, {"index": "sales", "health": "green"}]));
    for (index, _) in &cases {
        server.rest.ok("DELETE", &format!("/{index}"), "");
        server.rest.ok("PUT", &format!("/{index}/_doc/1"), "{}");
    }
}

#[test]
fn a_damaged_transform_or_catalog_is_named() {
    let (mut server, mut random) = (Server::started(), StdRng::seed_from_u64(0));
    let mut client = Client::set_up(&server, "sales", 0);
    let mut flip_last = |server: &Server, folder: &str| {
        server.process.kill();
        let file = files_in(&server.path(folder)).pop().unwrap();
        Harm::Flip.inflict(&file, &mut random);
        file.strip_prefix(server.path("store")).unwrap().display().to_string()
    };

    let path = flip_last(&server, "store/transforms");
    server.start();
    client.take(&server, &[Write]);
    eventually(|| {
        let stats = server.call("GET", "/_transform/sales/_stats", "")?.to_string();
        if stats.contains(&path) { Ok(()) } else { Err(stats.into()) }
    });
    for call in ["_stop?force=true&wait_for_completion=true", "_reset", "_start"] {
        server.rest.ok("POST", &format!("/_transform/sales/{call}"), "");
    }
    client.check(&server);

    let path = flip_last(&server, "store/catalog/log");
    assert!(server.refusal_to_start().contains(&path));
}
