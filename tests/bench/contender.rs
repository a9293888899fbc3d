//! The two servers, and what the system says about them.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Cluster, Rest};

const PEER_PORT: &str = "9297";
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub struct Contender {
    pub rest: Rest,
    pid: String,
    data: PathBuf,
}

/// A running OpenSearch, stopped and wiped on drop.
pub struct Peer {
    script: PathBuf,
    url: String,
}

impl Peer {
    pub fn start(shared: &Path) -> Self {
        let mut peer = Self { script: shared.join("bin/opensearch"), url: String::new() };
        peer.url = peer.run("start");
        peer
    }

    pub fn contender(&self) -> Contender {
        let rest = Rest::new(&self.url);
        let nodes = rest.ok("GET", "/_nodes/stats/fs", "")["nodes"].take();
        let node = nodes.as_object().and_then(|nodes| nodes.values().next()).expect("one node");
        Contender { pid: self.run("pid"), data: node["fs"]["data"][0]["path"].as_str().expect("a path").into(), rest }
    }

    fn run(&self, verb: &str) -> String {
        let output = Command::new(&self.script).args([verb, PEER_PORT]).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {}: {error}", self.script.display()));
        assert!(output.status.success(), "opensearch {verb}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().into()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.run("stop");
    }
}

impl Contender {
    pub fn sluicer(cluster: &Cluster) -> Self {
        Self {
            rest: cluster.rest.clone(),
            pid: cluster.processes[0].id().to_string(),
            data: cluster.folder.path().into(),
        }
    }

    pub fn sum(&self, index: &str, field: &str) -> f64 {
        let request = json!({"size": 0, "aggs": {"all": {"sum": {"field": field}}}});
        let reply = self.rest.ok("POST", &format!("/{index}/_search"), request);
        reply["aggregations"]["all"]["value"].as_f64().expect("a sum")
    }

    pub fn cpu_time(&self) -> Duration {
        cpu_time(&self.pid)
    }

    pub fn peak_memory(&self) -> u64 {
        peak_memory(&self.pid).expect("the server is running")
    }

    pub fn disk_use(&self) -> u64 {
        self.rest.ok("POST", "/_flush", "");
        self.wait_until_idle();
        size_of_folder(&self.data)
    }

    /// Background work, such as merging, must not take cores from the next measurement.
    pub fn wait_until_idle(&self) {
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(120) {
            let before = self.cpu_time();
            std::thread::sleep(Duration::from_millis(400));
            if self.cpu_time() - before < Duration::from_millis(30) {
                return;
            }
        }
    }
}

pub fn cpu_time(pid: impl Display) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).expect("the server is running");
    let after_name = stat.rsplit_once(") ").expect("a process name").1;
    after_name.split(' ').skip(11).take(2).map(|ticks| CLOCK_TICK * ticks.parse().expect("a count")).sum()
}

/// `None` once the process has ended.
pub fn peak_memory(pid: impl Display) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"))?;
    Some(1024 * kilobytes.parse::<u64>().ok()?)
}

fn size_of_folder(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size_of_folder(&entry.path()),
        other => other.map_or(0, |metadata| metadata.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
