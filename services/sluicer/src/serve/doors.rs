//! A process's ports, and the rules that keep any from being open to strangers.
//!
//! A store that has an administrator needs credentials on every port of every node, from then on. It gets one before a
//! port for clients opens off loopback. Nodes must prove themselves to each other off loopback, and on such a store.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sluicer_catalog::{ADMINISTRATOR, Catalog};
use sluicer_gateway::{Listener, Port};
use sluicer_rpc::Role;
use tokio::net::TcpListener;
use tonic::transport::ClientTlsConfig;

use super::{Options, Public, Security};
use crate::secrets;

const NODES_NEED: &str = "its nodes need a secret. Run `sluicer secrets DIR` once, and give every node the same \
                          SLUICER_CLUSTER_SECRET_FILE, or else --node-cert";

/// Bound, and not yet answering.
pub struct Doors {
    pub internal: Option<Listener>,
    pub public: Option<Public<Listener>>,
    pub metrics: Option<Listener>,
    pub metrics_token: Option<String>,
    pub node_tls: Option<ClientTlsConfig>,
    /// The file that clients must trust, if the certificate is a generated one.
    pub authority: Option<PathBuf>,
    password: Option<String>,
    resets_password: bool,
}

impl Doors {
    pub async fn bind(options: &Options, roles: &[Role], data: &Path) -> Result<Self> {
        let Options { security, addresses, .. } = options;
        let mut doors = Self {
            internal: None,
            public: None,
            metrics: None,
            metrics_token: secrets::read_long("SLUICER_METRICS_TOKEN")?,
            node_tls: None,
            authority: None,
            password: secrets::read("SLUICER_ADMIN_PASSWORD")?,
            resets_password: security.reset_password,
        };
        if let Some(address) = options.peer_address(roles)? {
            let flag = if options.internal.is_some() { "--internal" } else { "--grpc" };
            doors.internal = Some(bind(address, flag, Port::Nodes, security).await?);
        }
        if roles.contains(&Role::Gateway) {
            doors.public = Some(Public {
                rest: bind(&addresses.http, "--http", Port::Rest, security).await?,
                web: bind(&addresses.web, "--web", Port::Web, security).await?,
                grpc: bind(&addresses.grpc, "--grpc", Port::Grpc, security).await?,
            });
        }
        if let Some(address) = &options.metrics {
            doors.metrics = Some(bind(address, "--metrics", Port::Metrics, security).await?);
        }
        if let Some(tls) = security.tls_for_nodes()? {
            doors.node_tls = Some(tls.client);
            doors.internal.iter_mut().for_each(|listener| listener.tls = Some(tls.server.clone()));
        }
        doors.check(roles, doors.wants_administrator())?;
        doors.add_tls_for_clients(security, data).await?;
        Ok(doors)
    }

    async fn add_tls_for_clients(&mut self, security: &Security, data: &Path) -> Result<()> {
        let public = self.public.iter_mut().flat_map(|Public { rest, web, grpc }| [rest, web, grpc]);
        let mut protected = Vec::new();
        for listener in public.chain(&mut self.metrics) {
            if security.uses_tls(listener.is_loopback())? {
                protected.push(listener);
            } else if !listener.is_loopback() {
                tracing::warn!(address = %listener.address, "with --tls off, passwords and data travel in clear text");
            }
        }
        if !protected.is_empty() {
            let listening: Vec<IpAddr> = protected.iter().map(|listener| listener.address.ip()).collect();
            let (tls, authority) = security.tls_for_clients(data, &listening).await?;
            protected.into_iter().for_each(|listener| listener.tls = Some(tls.clone()));
            self.authority = authority;
        }
        Ok(())
    }

    fn wants_administrator(&self) -> bool {
        let mut public = self.public.iter().flat_map(|Public { rest, web, grpc }| [rest, web, grpc]);
        self.password.is_some() || self.resets_password || public.any(|listener| !listener.is_loopback())
    }

    fn check(&self, roles: &[Role], is_secured: bool) -> Result<()> {
        if self.node_tls.is_none() {
            let is_in_cluster = self.internal.is_some() || roles != Role::ALL;
            ensure!(self.internal.iter().all(Listener::is_loopback), "this cluster is off loopback, so {NODES_NEED}");
            ensure!(!is_in_cluster || !is_secured, "this cluster requires credentials, so {NODES_NEED}");
        }
        ensure!(
            self.metrics_token.is_some() || self.metrics.iter().all(|metrics| metrics.is_loopback() && !is_secured),
            "--metrics needs SLUICER_METRICS_TOKEN or SLUICER_METRICS_TOKEN_FILE, unless it is on loopback and the \
             server requires no credentials"
        );
        Ok(())
    }

    /// Makes the administrator if one is needed. Call it before any port answers clients.
    pub async fn secure(&self, roles: &[Role], catalog: &Catalog) -> Result<()> {
        self.check(roles, catalog.current().await?.is_secured())?;
        let configured = self.password.as_deref();
        let generated = match (self.resets_password, self.wants_administrator()) {
            (true, _) => catalog.reset_administrator(configured).await,
            (false, true) => catalog.ensure_administrator(configured).await,
            (false, false) => return Ok(()),
        };
        if let Some(password) = generated.context("cannot set the administrator's password")? {
            println!("User     {ADMINISTRATOR}\nPassword {password}\nKeep this password: it is not shown again.");
        }
        Ok(())
    }
}

async fn bind(address: &str, flag: &str, port: Port, security: &Security) -> Result<Listener> {
    let socket = TcpListener::bind(address).await;
    let socket = socket.with_context(|| format!("cannot listen on {address} (choose another address with {flag})"))?;
    Ok(Listener { address: socket.local_addr()?, socket, port, tls: None, limits: security.client_limits() })
}
