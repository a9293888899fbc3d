//! The flags of `sluicer serve`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use sluicer_rpc::{NodeConfig, Role};
use tokio::net::UdpSocket;

const ESCAPED_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%').add(b'?');

const DEFAULT_CACHE_MB: u64 = 10_240;
const REMOTE_COMMIT_INTERVAL_MS: u64 = 100;

#[derive(Clone, Default, clap::Args)]
pub struct Options {
    /// The folder for this process's files
    #[arg(long, env = "SLUICER_DATA", value_name = "DIR", default_value = "sluicer-data")]
    pub data: PathBuf,
    #[command(flatten)]
    pub addresses: Addresses,
    /// Runs only this role: controller, ingest, enrich, transform, query or gateway. Repeat it for several
    #[arg(long = "role", env = "SLUICER_ROLE", value_name = "NAME", value_delimiter = ',')]
    pub roles: Vec<Role>,
    /// The controllers' addresses. With the controller role, the process stands by while one of them answers
    #[arg(long = "controller", env = "SLUICER_CONTROLLER", value_name = "ADDR", value_delimiter = ',', value_parser = address)]
    pub controllers: Vec<String>,
    /// The address that other nodes use for this one, as HOST or HOST:PORT [default: the one it listens on]
    #[arg(long, env = "SLUICER_ADVERTISE", value_name = "ADDR")]
    pub advertise: Option<String>,
    /// Where other nodes reach the roles of a process that also runs the gateway
    #[arg(long, env = "SLUICER_INTERNAL", value_name = "ADDR")]
    pub internal: Option<String>,
    /// The object store that all nodes share, as file:///folder or s3://bucket/prefix [default: DIR/store]
    #[arg(long, env = "SLUICER_STORE", value_name = "URL")]
    pub store: Option<String>,
    /// The least time between a shard's small commits [default: 100 on S3, 0 in a folder]
    #[arg(long, env = "SLUICER_COMMIT_INTERVAL", value_name = "MS", value_parser = clap::value_parser!(u64).range(..=5_000))]
    pub commit_interval: Option<u64>,
    /// The disk that a query node may use for segments from S3 [default: 10240]
    #[arg(long, env = "SLUICER_CACHE_SIZE", value_name = "MB", value_parser = clap::value_parser!(u64).range(..=1 << 24))]
    pub cache_size: Option<u64>,
    /// Lets workflows read and write a folder or s3://bucket/prefix under this name. Repeat it for several
    #[arg(long = "location", env = "SLUICER_LOCATION", value_name = "NAME=PLACE", value_delimiter = ',', value_parser = location)]
    pub locations: Vec<(String, String)>,
    /// The folder that holds MaxMind databases for the geoip processor
    #[arg(long, env = "SLUICER_GEOIP", value_name = "DIR")]
    pub geoip: Option<PathBuf>,
    /// Where to serve /metrics to Prometheus, which sends SLUICER_METRICS_TOKEN
    #[arg(long, env = "SLUICER_METRICS", value_name = "ADDR")]
    pub metrics: Option<String>,
    #[command(flatten)]
    pub security: super::Security,
}

#[derive(Clone, Default, clap::Args)]
pub struct Addresses {
    /// Where the gateway serves Elasticsearch's API
    #[arg(long, env = "SLUICER_HTTP", value_name = "ADDR", default_value = "127.0.0.1:9200")]
    pub http: String,
    /// Where the gateway serves the console and Pinot's API
    #[arg(long, env = "SLUICER_WEB", value_name = "ADDR", default_value = "127.0.0.1:9000")]
    pub web: String,
    /// Where to serve gRPC: to clients if this process runs the gateway, and to other nodes if not
    #[arg(long, env = "SLUICER_GRPC", value_name = "ADDR", default_value = "127.0.0.1:9400")]
    pub grpc: String,
}

impl Options {
    pub fn one_process(data: PathBuf, addresses: Addresses) -> Self {
        Self { data, addresses, ..Self::default() }
    }

    /// The roles to run, in the order in which they start.
    pub(super) fn roles(&self) -> Result<Vec<Role>> {
        let roles: Vec<Role> =
            Role::ALL.into_iter().filter(|role| self.roles.is_empty() || self.roles.contains(role)).collect();
        ensure!(
            roles.contains(&Role::Controller) || !self.controllers.is_empty(),
            "a process without the controller role needs --controller ADDR"
        );
        Ok(roles)
    }

    /// Where other nodes reach this one, if any need to.
    pub(super) fn peer_address(&self, roles: &[Role]) -> Result<Option<&str>> {
        if !roles.contains(&Role::Gateway) {
            return Ok(Some(self.internal.as_ref().unwrap_or(&self.addresses.grpc)));
        }
        let is_alone = roles == Role::ALL && self.controllers.is_empty() && self.advertise.is_none();
        ensure!(
            self.internal.is_some() || roles.len() == 1 || is_alone,
            "a process of a cluster that runs the gateway and other roles needs --internal ADDR, where nodes reach those"
        );
        Ok(self.internal.as_deref())
    }

    pub(super) async fn advertised(&self, listening: SocketAddr) -> Result<String> {
        match (&self.advertise, self.controllers.first()) {
            (Some(given), _) => address(given).or_else(|_| address(&format!("{given}:{}", listening.port()))),
            _ if !listening.ip().is_unspecified() => Ok(listening.to_string()),
            (None, Some(controller)) => {
                // Connecting a UDP socket sends nothing, and picks the local address that leads there.
                let socket = UdpSocket::bind((listening.ip(), 0)).await?;
                while let Err(error) = socket.connect(controller).await {
                    tracing::warn!(%error, controller, "waiting for a route to the controller");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Ok(SocketAddr::new(socket.local_addr()?.ip(), listening.port()).to_string())
            }
            (None, None) => bail!("other nodes cannot reach {listening}: set --advertise, or listen on one address"),
        }
    }

    pub(super) fn node_config(&self) -> Result<NodeConfig> {
        let data = std::path::absolute(&self.data).context("cannot find the data folder")?;
        if let Some(folder) = &self.geoip {
            ensure!(folder.is_dir(), "--geoip {} is not a folder", folder.display());
        }
        let store_url = self.store.clone().map_or_else(|| folder_url(&data.join("store")), Ok)?;
        let usual_interval = if store_url.starts_with("file:") { 0 } else { REMOTE_COMMIT_INTERVAL_MS };
        Ok(NodeConfig {
            data,
            store_url,
            geoip: self.geoip.clone(),
            locations: self.locations.iter().cloned().collect(),
            commit_interval: Duration::from_millis(self.commit_interval.unwrap_or(usual_interval)),
            cache_bytes: self.cache_size.unwrap_or(DEFAULT_CACHE_MB) << 20,
        })
    }
}

fn address(text: &str) -> Result<String> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let port = text.parse::<tonic::codegen::http::uri::Authority>().ok().and_then(|authority| authority.port_u16());
    ensure!(port.is_some() && !text.starts_with(':'), "[{text}] is not a host and port");
    Ok(text.into())
}

fn location(text: &str) -> Result<(String, String)> {
    let parts = text.split_once('=').filter(|(name, place)| !name.is_empty() && !place.is_empty());
    let (name, place) = parts.context("write it as NAME=FOLDER or NAME=s3://bucket/prefix")?;
    Ok((name.into(), url_of(place)?))
}

/// A URL as it is, or that of a folder.
pub fn url_of(place: &str) -> Result<String> {
    if place.contains("://") { Ok(place.into()) } else { folder_url(Path::new(place)) }
}

pub fn folder_url(folder: &Path) -> Result<String> {
    let folder = std::path::absolute(folder).with_context(|| format!("cannot find {}", folder.display()))?;
    Ok(format!("file://{}", percent_encode(folder.as_os_str().as_encoded_bytes(), ESCAPED_IN_URL)))
}
