//! What a service gets from the process that runs it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sluicer_error::{Error, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{CallContext, Peers, Role, Sled};

#[derive(Clone, Debug, Default)]
pub struct NodeConfig {
    /// This process's own folder. Each role keeps what it can rebuild in a folder below it.
    pub data: PathBuf,
    /// The object store that all nodes share, as a URL.
    pub store_url: String,
    /// Where the operator keeps MaxMind databases.
    pub geoip: Option<PathBuf>,
    /// The URLs that workflows may read and write, by name.
    pub locations: BTreeMap<String, String>,
    /// The least time between a shard's small commits.
    pub commit_interval: Duration,
    /// The size of a query node's disk cache for a remote store.
    pub cache_bytes: u64,
}

/// One role's view of its process. Clones are cheap.
#[derive(Clone)]
pub struct Node {
    role: Role,
    config: Arc<NodeConfig>,
    peers: Peers,
    shutdown: CancellationToken,
    tasks: TaskTracker,
    draining: CancellationToken,
    handovers: TaskTracker,
}

impl Node {
    pub fn new(role: Role, config: NodeConfig, peers: Peers) -> Self {
        let (shutdown, tasks, draining, handovers) = Default::default();
        Self { role, config: Arc::new(config), peers, shutdown, tasks, draining, handovers }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn config(&self) -> &NodeConfig {
        &self.config
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    /// Names this process in the cluster. It stays the same through a restart on the same data folder.
    pub fn id(&self) -> &str {
        self.peers.id()
    }

    /// A name for a shard's cursor that is this node's own. Shards drop it some time after the node has gone.
    pub fn own_name(&self, name: &str) -> String {
        if self.peers.is_alone() { name.into() } else { format!("{name}@{}", self.id()) }
    }

    /// Whether `name` is placed on this node, of those that have its role. It changes only with the catalog's version.
    ///
    /// This shares work out, and does not fence it: a node that was paused may believe it for a moment too long.
    pub fn owns(&self, name: &str) -> bool {
        self.peers.roster().owner(self.role, name).is_some_and(|owner| self.peers.is_own(owner))
    }

    /// For clients that reach one node only, and never retry: `client!(node.at(id), ShardServiceClient)`.
    pub fn at(&self, id: &str) -> Self {
        Self { peers: self.peers.pin(self.peers.route_to(id)), ..self.clone() }
    }

    /// Like [`Self::at`], for the node of this role on which `name` is placed.
    pub fn owner_of(&self, name: &str) -> Self {
        Self { peers: self.peers.pin(self.peers.route_to_owner(self.role, name)), ..self.clone() }
    }

    /// The role's own folder.
    pub fn folder(&self) -> PathBuf {
        self.config.data.join(self.role.name())
    }

    /// Cancelled when the role is asked to stop.
    pub fn shutdown(&self) -> &CancellationToken {
        &self.shutdown
    }

    /// Runs background work with Sluicer's own rights, and drops it at shutdown. Every service must survive a crash,
    /// so none needs more notice than that.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let context = CallContext { principal: crate::Principal::System, ..CallContext::default() };
        self.tasks.spawn(self.shutdown.clone().run_until_cancelled_owned(context.scope(work)));
    }

    /// Runs `work` once this node's work has been placed on others. The node goes on answering until it is done.
    pub fn on_drain(&self, work: impl Future<Output = ()> + Send + 'static) {
        let draining = self.draining.clone();
        self.spawn(self.handovers.track_future(async move {
            draining.cancelled().await;
            work.await;
        }));
    }

    pub async fn drain(&self) {
        self.draining.cancel();
        self.handovers.close();
        self.handovers.wait().await;
    }

    /// Ends the background work.
    pub async fn stop(&self) {
        self.shutdown.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Runs `work` on the process's CPU pool (rayon's global one), so that it does not hold up the async threads. If
    /// the future is dropped before the work starts, the work is skipped.
    pub async fn cpu<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        on_cpu_pool(work).await
    }

    /// Opens the role's sled store. Call it once.
    pub fn open_sled(&self) -> Result<Sled> {
        Sled::open(&self.folder())
    }
}

/// Keeps work that waits, on sled, the disk or a channel, off the async threads and the CPU pool.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

pub(crate) async fn on_cpu_pool<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let queued = crate::metrics::CPU_QUEUE.raise(None);
    rayon::spawn_fifo(move || {
        drop(queued);
        if !sender.is_closed() {
            drop(sender.send(catch_unwind(AssertUnwindSafe(work))));
        }
    });
    let outcome = receiver.await.unwrap_or_else(|dropped| Err(Box::new(dropped)));
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}
