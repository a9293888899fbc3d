//! The cluster that is copied from. Only the given address is ever called, and nothing there is changed.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, Method, RequestBuilder, StatusCode, Url, redirect};
use serde_json::Value;

use crate::secrets;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(next_help_heading = "The source")]
pub struct Flags {
    /// The REST address of Elasticsearch, OpenSearch or another Sluicer
    #[arg(long, env = "SLUICER_FROM", value_name = "URL", hide_env_values = true)]
    from: String,
    /// The user there, whose password is in SLUICER_FROM_PASSWORD. Or put an encoded API key in SLUICER_FROM_API_KEY
    #[arg(long, env = "SLUICER_FROM_USER", value_name = "NAME")]
    from_user: Option<String>,
    /// The PEM certificate that signed the source's [default: the system's]
    #[arg(long, env = "SLUICER_FROM_CA", value_name = "FILE")]
    from_ca: Option<PathBuf>,
}

enum Credentials {
    None,
    User(String, String),
    ApiKey(String),
}

pub struct Source {
    client: Client,
    /// It has no credentials, so it can be shown.
    pub url: Url,
    credentials: Credentials,
}

/// An answer with an error status.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    reason: String,
}

impl Source {
    pub fn new(options: Flags) -> Result<Self> {
        let url = Url::parse(&options.from).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--from takes a URL such as http://localhost:9200")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "others can read a password in --from. Give --from-user, and set SLUICER_FROM_PASSWORD"
        );
        let credentials = match (options.from_user, secrets::read("SLUICER_FROM_API_KEY")?) {
            (Some(_), Some(_)) => bail!("give --from-user or SLUICER_FROM_API_KEY, not both"),
            (Some(user), None) => {
                let password = secrets::read("SLUICER_FROM_PASSWORD")?;
                Credentials::User(user, password.context("--from-user needs a password in SLUICER_FROM_PASSWORD")?)
            }
            (None, key) => key.map_or(Credentials::None, Credentials::ApiKey),
        };
        let mut client = Client::builder().redirect(redirect::Policy::none());
        if let Some(path) = &options.from_ca {
            let pem = std::fs::read(path).with_context(|| format!("cannot read --from-ca {}", path.display()))?;
            let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            client =
                client.tls_certs_only(found.with_context(|| format!("{} has no PEM certificate", path.display()))?);
        }
        Ok(Self {
            client: client.connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT).build()?,
            url,
            credentials,
        })
    }

    pub async fn get(&self, path: &[&str], query: &str) -> Result<Value> {
        let reply = self.send(self.request(Method::GET, path, query)).await?;
        serde_json::from_slice(&reply)
            .with_context(|| format!("{} did not answer in JSON. Is it a REST port?", self.url))
    }

    pub async fn call(&self, method: Method, path: &[&str], query: &str, body: &Value) -> Result<Bytes> {
        self.send(self.request(method, path, query).header(CONTENT_TYPE, "application/json").body(body.to_string()))
            .await
    }

    fn request(&self, method: Method, path: &[&str], query: &str) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        let request = self.client.request(method, url);
        match &self.credentials {
            Credentials::None => request,
            Credentials::User(user, password) => request.basic_auth(user, Some(password)),
            Credentials::ApiKey(key) => request.header("authorization", format!("ApiKey {key}")),
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Bytes> {
        let unreachable = |error: reqwest::Error| {
            let cause = anyhow!(error).root_cause().to_string();
            let advice = if cause.contains("certificate") { "Give its CA with --from-ca" } else { "Check --from" };
            anyhow!("cannot read from {} ({cause}). {advice}", self.url)
        };
        let response = request.send().await.map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unreachable)?);
        match status {
            _ if status.is_success() => Ok(body),
            StatusCode::UNAUTHORIZED => bail!(
                "{} wants valid credentials. Give --from-user and SLUICER_FROM_PASSWORD, or SLUICER_FROM_API_KEY",
                self.url
            ),
            _ if status.is_redirection() => {
                bail!("{} redirects elsewhere. Give --from the REST address itself", self.url)
            }
            _ => Err(Refusal::new(status, &body).into()),
        }
    }
}

impl Refusal {
    fn new(status: StatusCode, body: &[u8]) -> Self {
        let reason = match &serde_json::from_slice::<Value>(body).unwrap_or_default()["error"] {
            Value::String(reason) => reason.clone(),
            Value::Null => "no reason".into(),
            error => [&error["type"], &error["reason"]].map(|part| part.as_str().unwrap_or_default()).join(": "),
        };
        Self { status, reason }
    }

    /// The source lacks this API. A path that it does not know may be taken for the name of an index.
    pub fn is_absence(&self) -> bool {
        matches!(self.status.as_u16(), 404 | 405 | 410)
            || ["no handler found", "invalid_index_name_exception"].iter().any(|start| self.reason.starts_with(start))
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the source answered {} ({})", self.status, self.reason)
    }
}

impl std::error::Error for Refusal {}
