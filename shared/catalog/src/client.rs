//! Keeps the cache current, and commits transactions.

use std::sync::Arc;
use std::time::Duration;

use sluicer_error::{Error, Result};
use sluicer_proto::internal::controller::v1::catalog_service_client::CatalogServiceClient;
use sluicer_proto::internal::controller::v1::{Changes, CommitRequest, TakeTurnRequest, WatchRequest};
use sluicer_rpc::metrics::{CATALOG_VERSION, NODES, label};
use sluicer_rpc::{Node, Role, client, from_status};
use tokio::sync::watch;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;

use crate::access::Passwords;
use crate::member::{find_controller, keep_lease};
use crate::{Snapshot, Transaction};

const CATCH_UP_WAIT: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const MAX_ATTEMPTS: usize = 100;

/// One for each process. Clones are cheap.
#[derive(Clone)]
pub struct Catalog {
    node: Node,
    cache: watch::Receiver<Arc<Snapshot>>,
    is_in_touch: watch::Receiver<bool>,
    pub(crate) passwords: Arc<Passwords>,
}

impl Catalog {
    /// Returns once the cache is filled, however long the controller takes to appear.
    pub async fn connect(node: Node) -> Self {
        let catalog = Self::follow(node);
        catalog.until_in_touch(true).await;
        catalog
    }

    /// Starts with an empty cache.
    pub fn follow(node: Node) -> Self {
        let watcher =
            Watcher { node: node.clone(), cache: watch::Sender::default(), is_in_touch: watch::Sender::default() };
        let (cache, is_in_touch) = (watcher.cache.subscribe(), watcher.is_in_touch.subscribe());
        let catalog = Self { node, cache, is_in_touch, passwords: Arc::default() };
        catalog.node.spawn(watcher.run());
        catalog
    }

    /// Waits until this process gets the commits of an active controller, or until it does not.
    pub async fn until_in_touch(&self, wanted: bool) {
        // An error means that the node is stopping.
        drop(self.is_in_touch.clone().wait_for(|is_in_touch| *is_in_touch == wanted).await);
    }

    /// The catalog, at least as new as any that this process or its callers have seen. Use this to serve a call.
    pub async fn current(&self) -> Result<Arc<Snapshot>> {
        let minimum = self.node.peers().minimum_catalog_version();
        let cached = self.cache.borrow().clone();
        if cached.version() >= minimum {
            return Ok(cached);
        }
        let behind = |_| Error::unavailable("this node's catalog is out of date, and the controller does not answer");
        tokio::time::timeout(CATCH_UP_WAIT, self.newer_than(minimum - 1)).await.map_err(behind)
    }

    /// Waits for a version after `version`. Use this to follow changes in the background.
    pub async fn newer_than(&self, version: u64) -> Arc<Snapshot> {
        let newer =
            self.cache.clone().wait_for(|snapshot| snapshot.version() > version).await.map(|found| found.clone());
        match newer {
            Ok(snapshot) => snapshot,
            Err(_stopping) => std::future::pending().await,
        }
    }

    /// Commits what `decide` puts in the transaction, only if the catalog is still the one that it saw. Otherwise it
    /// runs again on the newer one, so it must have no other effects. Afterwards every connected node has the change.
    pub async fn update<T>(&self, mut decide: impl FnMut(&Snapshot, &mut Transaction) -> Result<T>) -> Result<T> {
        let (mut controller, mut turn) = (client!(self.node, CatalogServiceClient), None);
        for _ in 0..MAX_ATTEMPTS {
            let (snapshot, mut transaction) = (self.current().await?, Transaction::default());
            let outcome = decide(&snapshot, &mut transaction)?;
            if transaction.is_empty() {
                return Ok(outcome);
            }
            if turn.is_none() {
                turn = Some(controller.take_turn(TakeTurnRequest {}).await.map_err(from_status)?);
                if self.node.peers().minimum_catalog_version() > snapshot.version() {
                    continue;
                }
            }
            let changes = Changes { commit_ids: vec![rand::random()], ..transaction.into_changes(0) };
            let request = CommitRequest { base_version: snapshot.version(), changes: Some(changes) };
            let reply = controller.commit(request).await.map_err(from_status)?.into_inner();
            self.node.peers().saw_catalog_version(reply.version);
            if reply.committed {
                return Ok(outcome);
            }
        }
        Err(Error::overloaded("the catalog is changing too fast for this change to be committed"))
    }
}

struct Watcher {
    node: Node,
    cache: watch::Sender<Arc<Snapshot>>,
    is_in_touch: watch::Sender<bool>,
}

impl Watcher {
    async fn run(self) {
        let observed = Arc::new((self.cache.subscribe(), self.node.peers().clone()));
        CATALOG_VERSION.follow(&observed, |(cache, _)| [(cache.borrow().version() as f64, None)]);
        NODES.follow(&observed, |(_, peers)| {
            let roster = peers.roster();
            Role::ALL.map(|role| (roster.with_role(role).count() as f64, Some(label("sluicer.role", role.name()))))
        });
        let mut last_problem = String::new();
        loop {
            let outcome =
                if self.node.peers().is_alone() { self.watch().await } else { self.follow_controller().await };
            if self.is_in_touch.send_replace(false) {
                last_problem.clear();
            }
            if let Err(error) = outcome
                && error.reason() != last_problem
            {
                tracing::warn!(%error, "waiting for the controller");
                last_problem = error.reason().into();
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn follow_controller(&self) -> Result<()> {
        let peers = self.node.peers();
        let controller = find_controller(peers).await?;
        peers.set_controller(Some(&controller));
        let outcome = tokio::select! {
            outcome = self.watch() => outcome,
            outcome = keep_lease(&controller, || self.cache.borrow().version()) => outcome,
        };
        peers.set_controller(None);
        outcome
    }

    async fn watch(&self) -> Result<()> {
        let (peers, (applied, progress)) = (self.node.peers(), watch::channel(0));
        let progress = WatchStream::new(progress).map(|applied_version| WatchRequest { applied_version });
        let mut commits =
            client!(self.node, CatalogServiceClient).watch(progress).await.map_err(from_status)?.into_inner();
        let mut snapshot = Arc::new(Snapshot::default());
        while let Some(message) = commits.message().await.map_err(from_status)? {
            snapshot = Arc::new(snapshot.apply(message.changes.unwrap_or_default()));
            if snapshot.version() < self.cache.borrow().version() {
                return Err(Error::unavailable("the controller's catalog is older than this node's"));
            }
            peers.set_roster(snapshot.roster()?)?;
            // First, so that whatever is answered from this snapshot carries its version.
            peers.saw_catalog_version(snapshot.version());
            self.cache.send_replace(snapshot.clone());
            self.is_in_touch.send_replace(true);
            applied.send_replace(snapshot.version());
        }
        Ok(())
    }
}
