//! The flags and secrets that say who may reach a process, and the certificates that follow from them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluicer_gateway::{ClientLimits, Identity, NODE_NAME, Tls};
use tonic::transport::{self, Certificate, ClientTlsConfig};

use super::Authority;
use crate::secrets::{self, read_text};

const DEFAULT_CLIENT_TIMEOUT_SECONDS: u64 = 60;
const DEFAULT_MAX_CONNECTIONS: u32 = 4_096;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Access")]
pub struct Security {
    /// TLS for clients. Turn it off only behind a proxy that adds it [default: on off loopback, and with --tls-cert]
    #[arg(long, env = "SLUICER_TLS", value_name = "on|off", hide_possible_values = true)]
    tls: Option<Switch>,
    /// The certificate for clients and its chain, in PEM [default: one is generated]
    #[arg(long, env = "SLUICER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert, in PEM
    #[arg(long, env = "SLUICER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Another host name or IP address for the generated certificate. Repeat it for several
    #[arg(long, env = "SLUICER_TLS_NAME", value_name = "NAME", value_delimiter = ',', conflicts_with = "tls_cert")]
    tls_name: Vec<String>,
    /// The certificate for other nodes, with the DNS name sluicer-node [default: one from SLUICER_CLUSTER_SECRET]
    #[arg(long, env = "SLUICER_NODE_CERT", value_name = "FILE", requires_all = ["node_key", "node_ca"])]
    node_cert: Option<PathBuf>,
    /// The key of --node-cert
    #[arg(long, env = "SLUICER_NODE_KEY", value_name = "FILE", requires = "node_cert")]
    node_key: Option<PathBuf>,
    /// The authority that signs the nodes' certificates
    #[arg(long, env = "SLUICER_NODE_CA", value_name = "FILE", requires = "node_cert")]
    node_ca: Option<PathBuf>,
    /// Gives the administrator the password in SLUICER_ADMIN_PASSWORD, or else prints a new one
    #[arg(long)]
    pub reset_password: bool,
    /// How long a client may stall in a handshake or a request. An idle one gets twice that [default: 60]
    #[arg(long, env = "SLUICER_CLIENT_TIMEOUT", value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    client_timeout: Option<u64>,
    /// The most connections of clients to each port [default: 4096]
    #[arg(long, env = "SLUICER_MAX_CONNECTIONS", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    max_connections: Option<u32>,
}

/// A node's two sides of mutual TLS.
pub struct NodeTls {
    pub server: Tls,
    pub client: ClientTlsConfig,
}

impl Security {
    pub(super) fn client_limits(&self) -> ClientLimits {
        ClientLimits {
            timeout: Duration::from_secs(self.client_timeout.unwrap_or(DEFAULT_CLIENT_TIMEOUT_SECONDS)),
            connections: self.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS) as usize,
        }
    }

    /// Whether a port for clients uses TLS.
    pub(super) fn uses_tls(&self, is_loopback: bool) -> Result<bool> {
        let has_certificate = self.tls_cert.is_some() || !self.tls_name.is_empty();
        ensure!(
            self.tls != Some(Switch::Off) || !has_certificate,
            "--tls off leaves no use for --tls-cert or --tls-name"
        );
        Ok(self.tls.map_or(has_certificate || !is_loopback, |tls| tls == Switch::On))
    }

    /// Also returns where a generated certificate's authority is, for clients to trust.
    pub(super) async fn tls_for_clients(&self, data: &Path, listening: &[IpAddr]) -> Result<(Tls, Option<PathBuf>)> {
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            let tls = Tls::for_clients(&read_identity(certificate, key)?);
            return Ok((tls.context("cannot use --tls-cert and --tls-key")?, None));
        }
        let own_secret = || secrets::kept_in(&data.join("tls/secret"), secrets::PRIVATE);
        let authority = Authority::for_clients(&cluster_secret()?.map_or_else(own_secret, Ok)?)?;
        let published = data.join("tls/ca.pem");
        secrets::publish(&published, &authority.pem())?;
        Ok((Tls::for_clients(&authority.certify_server(self.names(listening).await)?)?, Some(published)))
    }

    async fn names(&self, listening: &[IpAddr]) -> Vec<String> {
        let mut names = BTreeSet::from(["localhost", "127.0.0.1", "::1"].map(String::from));
        names.extend(listening.iter().map(IpAddr::to_string).chain(self.tls_name.iter().cloned()));
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        if let Some(host) = host.lines().find(|host| host.is_ascii()) {
            let addresses = tokio::net::lookup_host((host, 0)).await.into_iter().flatten();
            names.extend(addresses.map(|address| address.ip().to_string()).chain([host.into()]));
        }
        names.into_iter().collect()
    }

    pub(super) fn tls_for_nodes(&self) -> Result<Option<NodeTls>> {
        let (identity, authority) = match (&self.node_cert, &self.node_key, &self.node_ca, cluster_secret()?) {
            (Some(certificate), Some(key), Some(ca), _) => (read_identity(certificate, key)?, read_text(ca)?),
            (.., Some(secret)) => {
                let authority = Authority::for_nodes(&secret)?;
                (authority.certify_node()?, authority.pem())
            }
            (.., None) => return Ok(None),
        };
        let server =
            Tls::for_nodes(&identity, &authority).context("cannot use --node-cert, --node-key and --node-ca")?;
        let client = ClientTlsConfig::new()
            .domain_name(NODE_NAME)
            .ca_certificate(Certificate::from_pem(authority))
            .identity(transport::Identity::from_pem(identity.chain, identity.key));
        Ok(Some(NodeTls { server, client }))
    }
}

fn cluster_secret() -> Result<Option<String>> {
    secrets::read_long("SLUICER_CLUSTER_SECRET")
}

fn read_identity(certificate: &Path, key: &Path) -> Result<Identity> {
    Ok(Identity { chain: read_text(certificate)?, key: read_text(key)? })
}
