//! Starts the roles of one process, and stops them.

mod authority;
mod doors;
mod folders;
mod options;
mod security;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::{join_all, try_join_all};
use sluicer_catalog::{Catalog, Membership};
use sluicer_gateway::Listener;
use sluicer_journal::Store;
use sluicer_rpc::{Member, Node, NodeConfig, Peers, Role, Services};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;

pub use self::authority::Authority;
use self::doors::Doors;
use self::folders::Folders;
pub use self::options::{Addresses, Options, folder_url, url_of};
pub use self::security::Security;

/// After a signal: how long the controller gets to answer, the roles to hand over, and the calls in progress to end.
const CONTROLLER_WAIT: Duration = Duration::from_secs(3);
const HANDOVER: Duration = Duration::from_secs(6);
const DRAIN: Duration = Duration::from_secs(10);

/// One value for each of the gateway's ports.
pub struct Public<T> {
    pub rest: T,
    pub web: T,
    pub grpc: T,
}

pub struct Server {
    /// Owns the listeners. It is the first to stop, so the roles behind it can finish the calls in progress.
    front: Node,
    nodes: Vec<Node>,
    listeners: JoinSet<sluicer_error::Result<()>>,
    urls: Option<Public<String>>,
    membership: Option<Membership>,
    _folders: Folders,
}

impl Server {
    pub async fn start(options: Options) -> Result<Self> {
        let (roles, config) = (options.roles()?, options.node_config()?);
        let folders = prepare_folders(&roles, &config).await?;

        // Bound first, so that a port in use stops the start before this process takes over from another.
        let doors = Doors::bind(&options, &roles, &config.data).await?;
        let address = match (&doors.internal, &doors.public) {
            (Some(listener), _) => Some(options.advertised(listener.address).await?),
            (None, Some(public)) if roles == [Role::Gateway] => Some(options.advertised(public.grpc.address).await?),
            (None, _) => None,
        };
        let peers = match address {
            Some(address) => {
                let own = Member { id: folders.node_id()?, address, roles: roles.clone(), is_draining: false };
                Peers::in_cluster(own, options.controllers.clone()).with_tls(doors.node_tls.clone())
            }
            None => Peers::new(&roles),
        };

        let (mut server, catalog) = Self::start_roles(config, peers, folders, !options.controllers.is_empty()).await?;
        doors.secure(&roles, &catalog).await?;
        if let Some(listener) = doors.internal {
            let service = sluicer_gateway::with_health(&server.front, server.front.peers().hosted()).await;
            server.listeners.spawn(listener.serve_grpc(service, server.front.shutdown().clone()));
            println!("Cluster  {}", server.front.peers().own().address);
        }
        if !server.front.peers().is_alone() {
            server.membership = Some(Membership::join(&server.nodes[0], catalog.clone()).await);
            println!("Node     {}", server.front.id());
        }
        if let Some(listeners) = doors.public {
            server.serve_clients(listeners, catalog).await?;
        }
        if let Some(listener) = doors.metrics {
            println!("Metrics  {}/metrics", listener.url());
            server.listeners.spawn(sluicer_gateway::serve_metrics(server.front.clone(), listener, doors.metrics_token));
        }
        if let Some(file) = doors.authority {
            println!("CA       {}", file.display());
        }
        Ok(server)
    }

    /// Every role, with no ports and no output: clients are made from [`Self::node`].
    pub async fn embedded(data: PathBuf, locations: BTreeMap<String, PathBuf>) -> Result<Self> {
        let locations = locations.into_iter().map(|(name, folder)| Ok((name, folder_url(&folder)?)));
        let config =
            Options { data, locations: locations.collect::<Result<_>>()?, ..Options::default() }.node_config()?;
        let folders = prepare_folders(&Role::ALL, &config).await?;
        Ok(Self::start_roles(config, Peers::new(&Role::ALL), folders, false).await?.0)
    }

    async fn start_roles(config: NodeConfig, peers: Peers, folders: Folders, joins: bool) -> Result<(Self, Catalog)> {
        let folders = folders.with_store(&config.store_url, peers.is_alone())?;
        let node = |role: Role| Node::new(role, config.clone(), peers.clone());
        let nodes: Vec<Node> = peers.own().roles.iter().copied().map(node).collect();
        let connected = async {
            match nodes[0].role() {
                Role::Controller => sluicer_controller::start(nodes[0].clone(), joins).await,
                _ => Ok(Catalog::connect(nodes[0].clone()).await),
            }
        };
        let catalog = tokio::select! {
            catalog = connected => catalog?,
            // A standby would otherwise take the controller for dead, and take the catalog from it.
            error = sluicer_catalog::until_distrusted(&peers), if joins => {
                bail!("cannot join: every node needs the same SLUICER_CLUSTER_SECRET or --node-ca ({error})")
            }
        };
        if joins && !folders.is_empty() {
            sluicer_controller::check_shared_store(&config.store_url).await?;
        }
        try_join_all(nodes.iter().map(|node| start_role(node, &catalog))).await?;
        let (front, listeners) = (node(Role::Gateway), JoinSet::new());
        Ok((Self { front, nodes, listeners, urls: None, membership: None, _folders: folders }, catalog))
    }

    async fn serve_clients(&mut self, Public { rest, web, grpc }: Public<Listener>, catalog: Catalog) -> Result<()> {
        let urls = Public { rest: rest.url(), web: web.url(), grpc: grpc.url() };
        let service =
            sluicer_gateway::with_health(&self.front, sluicer_gateway::public_grpc(&self.front, catalog.clone())?)
                .await;
        self.listeners.spawn(grpc.serve_grpc(service, self.front.shutdown().clone()));
        self.listeners.spawn(sluicer_gateway::serve_rest(self.front.clone(), catalog.clone(), rest));
        let console = sluicer_console::router(self.front.clone(), sluicer_gateway::rest_service(self.front.clone()));
        self.listeners.spawn(sluicer_gateway::serve_web(self.front.clone(), catalog, web, console));
        println!("REST     {}\nWeb      {}\ngRPC     {}", urls.rest, urls.web, urls.grpc.trim_start_matches("http://"));
        self.urls = Some(urls);
        Ok(())
    }

    /// For making clients of the public services.
    pub fn node(&self) -> &Node {
        &self.front
    }

    /// `None` unless this process runs the gateway.
    pub fn urls(&self) -> Option<&Public<String>> {
        self.urls.as_ref()
    }

    /// Serves until SIGINT or SIGTERM.
    pub async fn run(mut self) -> Result<()> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        println!("Sluicer is ready. Ctrl-C stops it.");
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = self.nodes[0].shutdown().cancelled() => {
                bail!("another Sluicer has taken over this store; to run several, make them a cluster with --controller")
            }
            Some(ended) = self.listeners.join_next() => ended??,
        }
        tokio::select! {
            () = self.stop() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    }

    /// Hands this node's work to the others, finishes the calls in progress, and leaves.
    pub async fn stop(mut self) {
        if let Some(membership) = &mut self.membership {
            if timeout(CONTROLLER_WAIT, membership.drain()).await.is_ok_and(|drained| drained.is_ok()) {
                let roster = self.front.peers().roster();
                let has_heir = |node: &&Node| roster.serving(node.role()).any(|member| !member.is_draining);
                drop(timeout(HANDOVER, join_all(self.nodes.iter().filter(has_heir).map(Node::drain))).await);
            } else {
                self.membership = None;
            }
        }
        self.front.stop().await;
        drop(timeout(DRAIN, self.listeners.join_all()).await);
        if let Some(membership) = self.membership {
            // Its lease runs out otherwise.
            drop(timeout(CONTROLLER_WAIT, membership.leave()).await);
        }
        for node in self.nodes.iter().rev() {
            node.stop().await;
        }
        self.front.peers().close();
    }
}

async fn prepare_folders(roles: &[Role], config: &NodeConfig) -> Result<Folders> {
    let keeping_files = roles.iter().filter(|role| **role != Role::Gateway);
    let folders = Folders::lock(keeping_files.map(|role| config.data.join(role.name())))?;
    if !folders.is_empty() {
        let store = Store::open(&config.store_url).await?;
        folders.tie_to(&store.identity().await?).context("cannot write to the data folder")?;
    }
    Ok(folders)
}

async fn start_role(node: &Node, catalog: &Catalog) -> Result<()> {
    let (own, catalog, mut services) = (node.clone(), catalog.clone(), Services::new(node.peers(), catalog.gate()));
    let started = match node.role() {
        Role::Ingest => {
            sluicer_ingest::start(own, catalog, &mut services, std::sync::Arc::new(sluicer_sql::Transforms)).await
        }
        Role::Query => sluicer_query::start(own, catalog, &mut services).await,
        Role::Enrich => sluicer_enrich::start(own, catalog, &mut services).await,
        Role::Transform => sluicer_transform::start(own, catalog, &mut services).await,
        Role::Controller | Role::Gateway => return Ok(()),
    };
    started.with_context(|| format!("cannot start the {} service", node.role()))?;
    node.peers().host(node.role(), services);
    Ok(())
}
