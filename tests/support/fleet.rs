//! A cluster with any number of processes for each role, each on a disk of its own.

use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::cluster::until_ready;
use super::{Cluster, Rest};

pub struct Fleet {
    /// The newest gateway.
    pub rest: Rest,
    pub web: Rest,
    pub grpc: String,
    pub nodes: Vec<Process>,
    pub folder: TempDir,
    pub store: String,
    pub environment: Vec<(String, String)>,
    started: usize,
}

pub struct Process {
    pub role: String,
    pub id: String,
    /// Where other nodes reach it.
    pub address: String,
    pub child: Child,
    data: PathBuf,
}

impl Fleet {
    /// One process for each word of `roles`, on a shared folder. The first must be a controller.
    pub fn start(roles: &str) -> Self {
        Self::start_on(None, Vec::new(), roles)
    }

    pub fn start_on(store: Option<String>, environment: Vec<(String, String)>, roles: &str) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let store = store.unwrap_or_else(|| format!("file://{}/store", folder.path().display()));
        let (rest, grpc, nodes) = (Rest::new(""), String::new(), Vec::new());
        let mut fleet = Self { web: rest.clone(), rest, grpc, nodes, folder, store, environment, started: 0 };
        roles.split(' ').for_each(|role| fleet.add(role));
        fleet
    }

    pub fn add(&mut self, role: &str) {
        self.started += 1;
        let data = self.folder.path().join(format!("node-{}", self.started));
        let mut command = Cluster::command(&data);
        command.args(["--role", role, "--store", &self.store]).envs(self.environment.clone());
        for controller in self.with_role("controller") {
            command.args(["--controller", &controller.address]);
        }
        let (child, printed) = until_ready(command);
        if role == "gateway" {
            (self.rest, self.grpc) = (Rest::new(&printed["REST"]), format!("http://{}", printed["gRPC"]));
            self.web = Rest::new(&printed["Web"]);
        }
        let (id, address) = (printed["Node"].clone(), printed.get("Cluster").cloned().unwrap_or_default());
        self.nodes.push(Process { role: role.into(), id, address, child, data });
    }

    pub fn with_role(&self, role: &str) -> impl Iterator<Item = &Process> {
        self.nodes.iter().filter(move |node| node.role == role)
    }

    /// Signals the oldest process of a role, waits for it to end and deletes its disk. Returns whether it ended well.
    pub fn remove(&mut self, role: &str, signal: &str) -> bool {
        let mut node = self.nodes.remove(self.nodes.iter().position(|node| node.role == role).expect("such a node"));
        node.signal(signal);
        let status = node.child.wait().expect("the process ends");
        drop(std::fs::remove_dir_all(&node.data));
        status.success()
    }
}

impl Process {
    pub fn signal(&self, name: &str) {
        signal(&self.child, name);
    }
}

/// By its name without `SIG`.
pub fn signal(process: &Child, name: &str) {
    let sent = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", process.id())).status();
    assert!(sent.expect("a shell").success());
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.nodes.iter_mut().for_each(|node| drop(node.child.kill()));
        self.nodes.iter_mut().for_each(|node| drop(node.child.wait()));
    }
}
