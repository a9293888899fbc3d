//! Users, keys and privileges, on servers with security on.

mod definitions;
mod indices;
mod streams;
mod users;
mod walk;

use std::collections::HashMap;
use std::process::Child;

use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::Channel;

use crate::support::{Cluster, Fleet, Rest, basic, until_ready};

const PASSWORD: &str = "pässword: 1";

struct Server {
    admin: Rest,
    printed: HashMap<String, String>,
    process: Child,
    folder: TempDir,
}

impl Server {
    fn secured() -> Self {
        Self::start(tempfile::tempdir().unwrap(), true)
    }

    fn start(folder: TempDir, is_secured: bool) -> Self {
        let mut command = Cluster::command(folder.path());
        command.envs(is_secured.then_some(("SLUICER_ADMIN_PASSWORD", PASSWORD)));
        let (process, printed) = until_ready(command);
        Self { admin: Rest::new(&printed["REST"]).with(&basic("elastic", PASSWORD)), printed, process, folder }
    }

    fn restart(mut self, is_secured: bool) -> Self {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
        Self::start(std::mem::replace(&mut self.folder, tempfile::tempdir().unwrap()), is_secured)
    }

    /// A user with a role of the same name.
    fn user(&self, name: &str, cluster: &str, indices: &[(&str, &str)]) -> Rest {
        self.grant(name, cluster, indices);
        self.admin.ok("PUT", &format!("/_security/user/{name}"), json!({"password": PASSWORD, "roles": [name]}));
        self.admin.with(&basic(name, PASSWORD))
    }

    fn grant(&self, name: &str, cluster: &str, indices: &[(&str, &str)]) {
        self.admin.ok("PUT", &format!("/_security/role/{name}"), role(cluster, indices));
    }

    fn web(&self, user: &str) -> Rest {
        Rest::new(&self.printed["Web"]).with(&basic(user, PASSWORD))
    }

    async fn channel(&self) -> Channel {
        Channel::from_shared(format!("http://{}", self.printed["gRPC"])).unwrap().connect().await.unwrap()
    }

    /// `mine` is for the user under test, and `pay` is not.
    fn with_data(self) -> Self {
        self.admin.ok("PUT", "/mine/_doc/1", json!({"who": "ann", "n": 1}));
        self.admin.ok("PUT", "/pay/_doc/1", json!({"who": "ann", "n": 90_000, "list": ["ann"]}));
        self
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

fn secured_fleet() -> Fleet {
    let secrets = [("SLUICER_ADMIN_PASSWORD", PASSWORD), ("SLUICER_CLUSTER_SECRET", &"s3cret".repeat(6))];
    let secrets = secrets.map(|(name, value)| (name.into(), value.into())).into();
    Fleet::start_on(None, secrets, "controller ingest query gateway")
}

/// Each text is a list with spaces between. `indices` has names, and then privileges.
fn role(cluster: &str, indices: &[(&str, &str)]) -> Value {
    let words = |text: &str| Value::from_iter(text.split_whitespace());
    let indices = indices.iter().map(|(names, own)| json!({"names": words(names), "privileges": words(own)}));
    json!({"cluster": words(cluster), "indices": Value::from_iter(indices)})
}

fn from<T>(user: &str, message: T) -> tonic::Request<T> {
    with(&basic(user, PASSWORD), message)
}

fn with<T>(authorization: &str, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("authorization", authorization.parse().unwrap());
    request
}

/// `request` is a method and a path.
#[track_caller]
fn assert_forbidden(rest: &Rest, request: &str, body: impl ToString) {
    let (method, path) = request.split_once(' ').unwrap();
    let (status, reply) = rest.call(method, path, body);
    assert_eq!((status, &reply["error"]["type"]), (403, &json!("security_exception")), "{request}: {reply}");
}
