//! A blocking client for Elasticsearch's API.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;
use ureq::http::request::Builder;

#[derive(Clone)]
pub struct Rest {
    url: String,
    agent: Agent,
    authorization: String,
}

/// The value of the `authorization` header for a user.
pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
}

impl Rest {
    /// With `SLUICER_ADMIN_PASSWORD` set, the servers that tests start are secured, and this is their administrator.
    pub fn new(url: &str) -> Self {
        let authorization = std::env::var("SLUICER_ADMIN_PASSWORD").map_or(String::new(), |own| basic("elastic", &own));
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_idle_connections_per_host(64);
        Self { url: url.into(), agent: config.max_idle_connections(64).build().into(), authorization }
    }

    /// The same server, with another `authorization` header. An empty one is not sent.
    pub fn with(&self, authorization: &str) -> Self {
        Self { authorization: authorization.into(), ..self.clone() }
    }

    #[allow(dead_code, reason = "the benchmark has no use for it")]
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Fails only if no answer comes.
    pub fn exchange(&self, method: &str, path: &str, body: &[u8]) -> Result<(u16, Vec<u8>), ureq::Error> {
        self.send(method, path, "application/json", body)
    }

    /// Posts under a request id, so that a retry is safe.
    #[allow(dead_code, reason = "the benchmark has no use for it")]
    pub fn post_once(&self, path: &str, id: &str, body: &str) -> Result<(u16, Vec<u8>), ureq::Error> {
        self.run(
            Request::post(format!("{}{path}", self.url)).header("idempotency-key", id),
            "application/json",
            body.as_bytes(),
        )
    }

    fn send(&self, method: &str, path: &str, content_type: &str, body: &[u8]) -> Result<(u16, Vec<u8>), ureq::Error> {
        self.run(Request::builder().method(method).uri(format!("{}{path}", self.url)), content_type, body)
    }

    fn run(&self, mut request: Builder, content_type: &str, body: &[u8]) -> Result<(u16, Vec<u8>), ureq::Error> {
        if !self.authorization.is_empty() {
            request = request.header("authorization", &self.authorization);
        }
        let mut response = self.agent.run(request.header("content-type", content_type).body(body)?)?;
        Ok((response.status().as_u16(), response.body_mut().with_config().read_to_vec()?))
    }

    pub fn call(&self, method: &str, path: &str, body: impl ToString) -> (u16, Value) {
        parsed(self.exchange(method, path, body.to_string().as_bytes()))
    }

    /// Posts a form whose field `file` is a file of that name.
    pub fn upload(&self, path: &str, name: &str, file: &[u8]) -> (u16, Value) {
        self.post_form(path, &Self::form(name, file))
    }

    pub fn form(name: &str, file: &[u8]) -> Vec<u8> {
        let head = format!("--cut-9f3a\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n");
        [head.as_bytes(), file, b"\r\n--cut-9f3a--\r\n"].concat()
    }

    pub fn post_form(&self, path: &str, form: &[u8]) -> (u16, Value) {
        parsed(self.send("POST", path, "multipart/form-data; boundary=cut-9f3a", form))
    }

    /// A call that must succeed.
    #[track_caller]
    pub fn ok(&self, method: &str, path: &str, body: impl ToString) -> Value {
        let (status, reply) = self.call(method, path, body);
        assert!(status < 300, "{method} {path} answered {status}: {reply}");
        reply
    }

    #[track_caller]
    pub fn count(&self, index: &str) -> u64 {
        self.ok("GET", &format!("/{index}/_count"), "")["count"].as_u64().expect("a count")
    }

    /// Starts a batch transform, waits for it to finish, and returns its statistics.
    pub fn run_transform(&self, id: &str) -> Value {
        self.ok("POST", &format!("/_transform/{id}/_start"), "");
        self.wait_for_transform(id)
    }

    pub fn wait_for_transform(&self, id: &str) -> Value {
        for _ in 0..60_000 {
            let stats = self.ok("GET", &format!("/_transform/{id}/_stats"), "")["transforms"][0].take();
            assert_ne!(stats["state"], "failed", "{stats}");
            if stats["state"] == "stopped" {
                return stats;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        panic!("the transform {id} did not finish");
    }
}

fn parsed(answer: Result<(u16, Vec<u8>), ureq::Error>) -> (u16, Value) {
    let (status, reply) = answer.expect("an answer");
    (status, serde_json::from_slice(&reply).unwrap_or_else(|_| String::from_utf8_lossy(&reply).into()))
}
