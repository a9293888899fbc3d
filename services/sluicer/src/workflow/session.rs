//! The way to `WorkflowService`: a server, or every role started in this process.
//!
//! In this process, the project's folder is the one location, so its files are read and written where they are.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sluicer_proto::transform::v1::ProjectSpec;
use sluicer_proto::transform::v1::workflow_service_client::WorkflowServiceClient;
use sluicer_rpc::MAX_MESSAGE_BYTES;
use tempfile::TempDir;
use tonic::{Response, Status};

use super::Folder;
use crate::remote::{Link, Login, Remote};
use crate::serve::Server;

/// In a project's folder. It holds the cache, the history and any indices.
const STATE_FOLDER: &str = ".sluicer";
const LOCATION: &str = "project";

pub struct Session {
    link: Link,
    remote: Remote,
    embedded: Option<(Server, State)>,
}

/// The data folder of the roles in this process.
enum State {
    Project { _lock: File },
    Temporary { _folder: TempDir },
}

impl Session {
    pub async fn connect(remote: Remote) -> Result<Self> {
        Ok(Self { link: Link::Server(remote.connect().await?), remote, embedded: None })
    }

    /// With `leaves_state`, what is learnt is kept in the project's folder for the next time.
    pub async fn open(folder: &Folder, server: Option<String>, login: Login, leaves_state: bool) -> Result<Self> {
        if let Some(server) = server {
            return Self::connect(Remote { server, login }).await;
        }
        let (data, state) = choose_state(folder, leaves_state)?;
        let server = Server::embedded(data, BTreeMap::from([(LOCATION.into(), folder.path.clone())])).await?;
        let (link, remote) =
            (Link::Here(server.node().peers().clone()), Remote { server: "this process".into(), login });
        Ok(Self { link, remote, embedded: Some((server, state)) })
    }

    pub fn is_remote(&self) -> bool {
        self.embedded.is_none()
    }

    pub fn spec(&self, folder: &Folder) -> ProjectSpec {
        ProjectSpec { location: if self.is_remote() { String::new() } else { LOCATION.into() }, ..folder.spec.clone() }
    }

    pub fn client(&self) -> WorkflowServiceClient<Link> {
        WorkflowServiceClient::new(self.link.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn explain(&self, status: Status) -> anyhow::Error {
        self.remote.explain(status)
    }

    pub fn reply<T>(&self, outcome: Result<Response<T>, Status>) -> Result<T> {
        outcome.map(Response::into_inner).map_err(|status| self.explain(status))
    }

    pub async fn close(self) {
        if let Some((server, _state)) = self.embedded {
            server.stop().await;
        }
    }
}

/// One command at a time has the project's own state. Another does without, unless it needs the indices there.
fn choose_state(folder: &Folder, leaves_state: bool) -> Result<(PathBuf, State)> {
    let own = folder.path.join(STATE_FOLDER);
    let needs_own = folder.project.uses_indices() && (leaves_state || own.is_dir());
    if needs_own || leaves_state {
        let lock = open_lock(&own).with_context(|| format!("cannot write to {}", own.display()));
        match lock {
            Ok(lock) if lock.try_lock().is_ok() => return Ok((own, State::Project { _lock: lock })),
            lock if needs_own => {
                let lock = lock?;
                eprintln!("Waiting for another command that uses this project's indices");
                return Ok((own, lock.lock().map(|()| State::Project { _lock: lock })?));
            }
            _ => {}
        }
    }
    let temporary = tempfile::tempdir().context("cannot make a temporary folder")?;
    Ok((temporary.path().into(), State::Temporary { _folder: temporary }))
}

fn open_lock(state: &Path) -> std::io::Result<File> {
    if !state.is_dir() {
        fs::create_dir_all(state)?;
        fs::write(state.join(".gitignore"), "*\n")?;
    }
    File::options().create(true).append(true).open(state.join("lock"))
}
