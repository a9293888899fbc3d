//! Which controller is the active one.
//!
//! A standby follows the catalog like any node. When it has lost touch for a while, it claims the catalog's journal,
//! which fences whoever had it. That one finds out within a second, and becomes a standby. Time only decides when a
//! standby tries: two controllers can never both commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use sluicer_catalog::{Catalog, HEARTBEAT};
use sluicer_error::Result;
use sluicer_journal::Store;
use sluicer_rpc::{Member, Node, Sled, node_lost};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::keeper::Keeper;

/// A lease is counted in the controller's own heartbeats, so a controller that was paused gives nobody up for it.
const LEASE_BEATS: u32 = 8;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a standby waits, in milliseconds. It varies so that two standbys seldom both try.
const TAKEOVER_AFTER: std::ops::Range<u64> = 700..1_500;
/// A newcomer that nobody can find gives the known standbys this long to take over, since it would fence them.
const NEWCOMER_WAIT: Duration = Duration::from_secs(6);
/// Controllers that cannot reach each other take turns no faster than this.
const REST_AFTER_DEFEAT: Duration = Duration::from_secs(10);
/// After a takeover, commits wait this long for the nodes to connect, since each is to apply them.
const GATHERING: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Default)]
pub struct Lease {
    pub missed_beats: u32,
    pub catalog_lag: u64,
}

/// One controller's time as the active one.
pub struct Term {
    pub keeper: Arc<Mutex<Keeper>>,
    pub leases: parking_lot::Mutex<HashMap<String, Lease>>,
    pub commits_from: Instant,
    pub ended: CancellationToken,
}

#[derive(Clone)]
pub struct Office {
    pub node: Node,
    store: Store,
    sled: Sled,
    term: watch::Sender<Option<Arc<Term>>>,
}

impl Office {
    pub fn new(node: Node, store: Store, sled: Sled) -> Self {
        Self { node, store, sled, term: watch::Sender::default() }
    }

    pub fn term(&self) -> Result<Arc<Term>> {
        self.term.borrow().clone().ok_or_else(|| node_lost("this controller is a standby"))
    }

    pub async fn take(&self, gathering: Duration) -> Result<()> {
        let keeper = Arc::new(Mutex::new(Keeper::recover(&self.store, self.sled.clone()).await?));
        let (commits_from, ended) = (Instant::now() + gathering, self.node.shutdown().child_token());
        self.term.send_replace(Some(Arc::new(Term { keeper, leases: Default::default(), commits_from, ended })));
        Ok(())
    }

    /// A process that runs alone cannot follow a successor, so it shuts its node down when it has one.
    pub async fn run_alone(self) {
        if let Ok(term) = self.term() {
            term.until_fenced().await;
            self.node.shutdown().cancel();
        }
    }

    /// Serves and stands by in turns, for ever.
    pub async fn run(self, catalog: Catalog) {
        if self.term().is_err() && !self.node.peers().is_named_controller().await {
            drop(timeout(NEWCOMER_WAIT, catalog.until_in_touch(true)).await);
        }
        loop {
            if let Ok(term) = self.term() {
                tokio::select! {
                    () = term.until_fenced() => {}
                    () = term.count_beats() => {}
                    () = term.expire_leases(&self.node, &catalog) => {}
                }
                tracing::warn!("another controller has taken over; this one stands by");
                self.term.send_replace(None);
                term.ended.cancel();
                catalog.until_in_touch(false).await;
                drop(timeout(REST_AFTER_DEFEAT, catalog.until_in_touch(true)).await);
            }
            catalog.until_in_touch(false).await;
            let wait = Duration::from_millis(rand::random_range(TAKEOVER_AFTER));
            if timeout(wait, catalog.until_in_touch(true)).await.is_err() {
                match self.take(GATHERING).await {
                    Ok(()) => tracing::info!("this controller has taken over"),
                    Err(error) => tracing::warn!(%error, "this controller cannot take over"),
                }
            }
        }
    }
}

impl Term {
    async fn until_fenced(&self) {
        while !self.keeper.lock().await.has_successor().await {
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn count_beats(&self) {
        loop {
            sleep(HEARTBEAT).await;
            self.leases.lock().values_mut().for_each(|lease| lease.missed_beats += 1);
        }
    }

    async fn expire_leases(&self, node: &Node, catalog: &Catalog) {
        loop {
            sleep(HEARTBEAT / 2).await;
            // A controller that is stopping closes its port, and hears nobody.
            if node.peers().roster().members().iter().any(|member| member.id == node.id() && member.is_draining) {
                continue;
            }
            let expire = catalog.update(|snapshot, transaction| {
                let (mut leases, mut expired) = (self.leases.lock(), Vec::new());
                for (id, member) in snapshot.list::<Member>()? {
                    if leases.entry(id.into()).or_default().missed_beats > LEASE_BEATS && id != node.id() {
                        transaction.delete::<Member>(id);
                        expired.push(member.address.clone());
                    }
                }
                let roster = node.peers().roster();
                leases.retain(|id, lease| lease.missed_beats <= LEASE_BEATS || roster.has(id));
                Ok(expired)
            });
            match expire.await {
                Ok(expired) => expired.iter().for_each(|address| tracing::warn!(address, "a node's lease ran out")),
                Err(error) => tracing::warn!(%error, "cannot end the leases of silent nodes"),
            }
        }
    }
}
