//! A process's place in the cluster: its record, and the lease that keeps the record there.

use std::time::Duration;

use futures::future::select_ok;
use futures::stream::{FuturesUnordered, StreamExt};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::controller::v1::RenewLeaseRequest;
use sluicer_proto::internal::controller::v1::catalog_service_client::CatalogServiceClient;
use sluicer_rpc::{Member, Node, Peers, Roster, from_status};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Catalog, Entry, Snapshot};

/// How often a node renews its lease.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// A controller that is silent for this long is given up.
const SILENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Stored under the node's id.
impl Entry for Member {
    const KIND: &'static str = "node";
}

impl Snapshot {
    pub fn roster(&self) -> Result<Roster> {
        Ok(Roster::new(self.list::<Member>()?.iter().map(|(_, member)| Member::clone(member)).collect()))
    }
}

/// While it exists, a node that was given up for dead joins again.
pub struct Membership {
    catalog: Catalog,
    own: Member,
    rejoining: Option<DropGuard>,
}

impl Membership {
    /// Returns once the other nodes know of this one, however long the controller takes.
    pub async fn join(node: &Node, catalog: Catalog) -> Self {
        let (own, stop) = (node.peers().own().clone(), CancellationToken::new());
        register(&catalog, &own).await;
        let rejoining = stop.clone().run_until_cancelled_owned(rejoin(catalog.clone(), own.clone()));
        node.spawn(async { rejoining.await.unwrap_or_default() });
        Self { catalog, own, rejoining: Some(stop.drop_guard()) }
    }

    /// Has this node's work placed on the others.
    pub async fn drain(&mut self) -> Result<()> {
        self.rejoining = None;
        self.replace(Some(Member { is_draining: true, ..self.own.clone() })).await
    }

    pub async fn leave(self) -> Result<()> {
        self.replace(None).await
    }

    async fn replace(&self, record: Option<Member>) -> Result<()> {
        let update = self.catalog.update(|snapshot, transaction| {
            if snapshot.get::<Member>(&self.own.id)?.is_some_and(|known| known.address == self.own.address) {
                transaction.delete::<Member>(&self.own.id);
                record.iter().try_for_each(|record| transaction.put(&record.id, record))?;
            }
            Ok(())
        });
        update.await
    }
}

async fn register(catalog: &Catalog, own: &Member) {
    while let Err(error) = catalog.update(|_, transaction| transaction.put(&own.id, own)).await {
        tracing::warn!(%error, "cannot join the cluster yet");
        sleep(HEARTBEAT).await;
    }
}

async fn rejoin(catalog: Catalog, own: Member) {
    let mut seen = 0;
    loop {
        let snapshot = catalog.newer_than(seen).await;
        seen = snapshot.version();
        if snapshot.get::<Member>(&own.id).is_ok_and(|record| record.is_none()) {
            tracing::warn!("this node's lease ran out; it joins again");
            register(&catalog, &own).await;
        }
    }
}

/// The first of the possible controllers that says it is the active one.
pub(crate) async fn find_controller(peers: &Peers) -> Result<Peers> {
    let nobody = || Error::unavailable("no active controller answers at the addresses of --controller");
    let ask = |candidate: Peers| {
        Box::pin(async move {
            while renew_lease(&candidate, candidate.minimum_catalog_version()).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
            Ok::<_, Error>(candidate)
        })
    };
    let candidates = peers.possible_controllers().await?;
    if candidates.is_empty() {
        return Err(nobody());
    }
    timeout(SILENCE, select_ok(candidates.into_iter().map(ask))).await.map_err(|_| nobody())?.map(|(found, _)| found)
}

/// Ends only if this node and a controller do not trust each other, with the reason.
pub async fn until_distrusted(peers: &Peers) -> Error {
    loop {
        let ask = async |candidate: Peers| {
            timeout(SILENCE, renew_lease(&candidate, peers.minimum_catalog_version())).await.ok()?.err()
        };
        let candidates = peers.possible_controllers().await.unwrap_or_default();
        let mut errors: FuturesUnordered<_> = candidates.into_iter().map(ask).collect();
        while let Some(error) = errors.next().await {
            if let Some(error) = error.filter(|error| error.kind() == Kind::Unauthenticated) {
                return error;
            }
        }
        sleep(HEARTBEAT).await;
    }
}

/// Ends when the controller fails, falls silent or steps down.
pub(crate) async fn keep_lease(controller: &Peers, catalog_version: impl Fn() -> u64) -> Result<()> {
    loop {
        sleep(HEARTBEAT).await;
        let renewed = timeout(SILENCE, renew_lease(controller, catalog_version())).await;
        renewed.map_err(|_| Error::unavailable("the controller has fallen silent"))??;
    }
}

async fn renew_lease(controller: &Peers, catalog_version: u64) -> Result<()> {
    let request = RenewLeaseRequest { node: controller.id().into(), catalog_version };
    CatalogServiceClient::new(controller.clone()).renew_lease(request).await.map(drop).map_err(from_status)
}
