//! One server on a folder of its own, whose calls may fail at any time.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use sluicer_proto::ingest::v1::load_request::Step;
use sluicer_proto::ingest::v1::load_response::News;
use sluicer_proto::ingest::v1::load_service_client::LoadServiceClient;
use sluicer_proto::ingest::v1::{LoadCommit, LoadFile, LoadHeader, LoadRequest};
use tempfile::TempDir;

use crate::support::{Cluster, Rest, files_in, signal, until_ready};

pub const ROLES: [&str; 5] = ["controller", "ingest", "query", "enrich", "transform"];

/// Why a call was not acknowledged.
pub type Refusal = Box<dyn std::error::Error + Send + Sync>;

/// Can be killed from any thread.
#[derive(Clone, Default)]
pub struct Process(Arc<Mutex<Option<Child>>>);

impl Process {
    pub fn kill(&self) {
        if let Some(mut child) = self.0.lock().take() {
            child.kill().and_then(|()| child.wait()).expect("the process ends");
        }
    }

    pub fn signal(&self, name: &str) {
        signal(self.0.lock().as_ref().unwrap(), name);
    }

    pub fn was_killed(&self) -> bool {
        self.0.lock().is_none()
    }
}

pub struct Server {
    pub rest: Rest,
    pub web: Rest,
    pub grpc: String,
    pub process: Process,
    pub arguments: Vec<String>,
    folder: TempDir,
    log: File,
}

impl Server {
    /// It is not started.
    pub fn within(parent: &Path) -> Self {
        let (folder, log) = (tempfile::tempdir_in(parent).unwrap(), tempfile::tempfile().unwrap());
        let (grpc, process, arguments) = Default::default();
        Self { rest: Rest::new(""), web: Rest::new(""), grpc, process, arguments, folder, log }
    }

    pub fn new() -> Self {
        Self::within(&std::env::temp_dir())
    }

    pub fn started() -> Self {
        let mut server = Self::new();
        server.start();
        server
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.folder.path().join(inside)
    }

    fn command(&self) -> Command {
        let mut command = Cluster::command(self.folder.path());
        command.args(&self.arguments);
        command
    }

    /// Kills the process first, if there is one.
    pub fn start(&mut self) {
        self.process.kill();
        let mut command = self.command();
        command.stderr(self.log.try_clone().unwrap());
        let (child, printed) = until_ready(command);
        (self.rest, self.web) = (Rest::new(&printed["REST"]), Rest::new(&printed["Web"]));
        self.grpc = format!("http://{}", printed["gRPC"]);
        *self.process.0.lock() = Some(child);
    }

    /// What it says when it does not start.
    pub fn refusal_to_start(&self) -> String {
        let output = self.command().output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    }

    fn log(&self) -> String {
        let mut bytes = vec![0; self.log.metadata().unwrap().len() as usize];
        self.log.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn call(&self, method: &str, path: &str, body: impl ToString) -> Result<Value, Refusal> {
        acknowledged(self.rest.exchange(method, path, body.to_string().as_bytes())?)
    }

    pub fn uuid(&self, index: &str) -> String {
        let settings = self.rest.ok("GET", &format!("/{index}/_settings"), "");
        settings[index]["settings"]["index"]["uuid"].as_str().unwrap().into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill();
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            let log = self.log();
            let end = &log[log.floor_char_boundary(log.len().saturating_sub(3_000))..];
            eprintln!("The server's folder is kept in {}. Its log ends:\n{end}", self.folder.path().display());
        }
    }
}

pub fn acknowledged((status, reply): (u16, Vec<u8>)) -> Result<Value, Refusal> {
    let reply: Value = serde_json::from_slice(&reply)?;
    if status < 300 { Ok(reply) } else { Err(format!("{status} {reply}").into()) }
}

/// Loads one file of JSON lines. With no name, the load is known by the file's bytes.
#[tokio::main(flavor = "current_thread")]
pub async fn load(grpc: &str, index: &str, name: &str, lines: String) -> Result<(), Refusal> {
    let steps = [
        Step::Header(LoadHeader { index: index.into(), name: name.into(), ..LoadHeader::default() }),
        Step::File(LoadFile { name: "rows.ndjson".into() }),
        Step::Chunk(lines.into()),
        Step::Commit(LoadCommit {}),
    ];
    let requests = futures::stream::iter(steps.map(|step| LoadRequest { step: Some(step) }));
    let mut replies = LoadServiceClient::connect(grpc.to_owned()).await?.load(requests).await?.into_inner();
    while let Some(reply) = replies.message().await? {
        if let Some(News::Summary(summary)) = reply.news {
            return if summary.stored { Ok(()) } else { Err(format!("{summary:?}").into()) };
        }
    }
    Err("the load has no summary".into())
}

pub fn copy_folder(from: &Path, to: &Path) {
    for file in files_in(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, copy)).unwrap();
    }
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, Refusal>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(refusal) => assert!(started.elapsed() < Duration::from_secs(120), "it keeps failing: {refusal}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
