//! The shard service, which keeps every index's rows.
//!
//! ```text
//! append --> journal entry --> unsealed part --seal--> segment --merge--> segment
//!            (durable)         (visible)               (the journal is trimmed)
//! ```
//!
//! Start with [`state`] for what a shard is, and [`live`] for how it changes. [`stage`] is the way in for loads.
//! In a cluster, [`router`] stands in front of it all. `docs/storage.md` has the promises.

mod change;
mod clash;
mod direct;
mod env;
mod fate;
mod format;
mod group;
mod leases;
mod live;
mod owners;
mod part;
mod pins;
mod plan;
mod read;
mod recent;
mod registry;
mod rewrite;
mod router;
mod rules;
mod service;
mod sets;
mod stage;
mod state;
#[cfg(test)]
mod tests;
mod upkeep;
mod words;
mod working;

use std::sync::Arc;
use std::time::Duration;

use sluicer_catalog::{Catalog, Dropped, Snapshot};
use sluicer_error::Result;
use sluicer_journal::Store;
use sluicer_proto::internal::shard::v1::pin_service_server::PinServiceServer;
use sluicer_proto::internal::shard::v1::shard_service_server::{ShardService, ShardServiceServer};
use sluicer_rpc::{Node, Services, serve};

pub use self::direct::Shards;
pub use self::env::RETRY_WINDOW;
use self::env::{Env, Limits};
pub use self::fate::{LoadRecord, LoadState};
use self::owners::Owners;
pub use self::part::MARK_COLUMN;
use self::pins::Pins;
use self::registry::Registry;
use self::router::Router;
use self::service::Service;
pub use self::sets::{LOAD_COLUMN, set_key};
pub use self::stage::STAGE_LOST;
use self::working::Working;

const RETRY_REMOVAL_AFTER: Duration = Duration::from_secs(1);

/// Opens no shard, so it takes the same time however much is stored.
pub async fn start(node: Node, catalog: Catalog, routes: &mut Services) -> Result<Shards> {
    let store = Store::open(&node.config().store_url).await?;
    let limits = Limits { commit_interval: node.config().commit_interval, ..Limits::default() };
    let (env, is_alone) = (Env::new(store, Working(node.open_sled()?), limits), node.peers().is_alone());
    let registry =
        Arc::new(Registry::new(if is_alone { env.alone(node.clone()) } else { env.in_cluster(node.clone()) }));
    sluicer_rpc::metrics::UNSEALED_BYTES.follow(&registry.env, |env| [(env.unsealed.total() as f64, None)]);
    node.spawn(registry.clone().keep_up());
    node.spawn(words::index_when_idle(registry.clone(), catalog.clone()));
    node.spawn(follow_drops(node.clone(), registry.clone(), catalog.clone()));
    if is_alone {
        return Ok(host(routes, Service::new(registry, catalog)));
    }
    serve!(routes, PinServiceServer::new(Pins { registry: registry.clone(), catalog: catalog.clone() }));
    Ok(host(routes, Router(Owners::start(node, catalog, registry))))
}

fn host(routes: &mut Services, service: impl ShardService) -> Shards {
    let service = Arc::new(service);
    serve!(routes, ShardServiceServer::from_arc(service.clone()));
    Shards(service)
}

async fn follow_drops(node: Node, registry: Arc<Registry>, catalog: Catalog) {
    let mut seen = 0;
    loop {
        let snapshot = catalog.newer_than(seen).await;
        let removed = remove_dropped(&node, &registry, &catalog, &snapshot).await;
        if removed.inspect_err(|error| tracing::warn!(%error, "cannot remove a deleted index")) == Ok(true) {
            seen = snapshot.version();
        } else {
            tokio::time::sleep(RETRY_REMOVAL_AFTER).await;
        }
    }
}

/// Removes the files of the deleted indices that are placed on this node, and then their records. Returns whether none is left.
async fn remove_dropped(node: &Node, registry: &Registry, catalog: &Catalog, snapshot: &Snapshot) -> Result<bool> {
    let (mut dropped, mut removed) = (snapshot.list::<Dropped>()?, Vec::new());
    dropped.retain(|(uuid, _)| node.owns(uuid));
    for &(uuid, _) in &dropped {
        if registry.remove_index(uuid).await? {
            removed.push(uuid);
        }
    }
    let forgotten = catalog.update(|_, transaction| {
        removed.iter().for_each(|uuid| transaction.delete::<Dropped>(uuid));
        Ok(())
    });
    forgotten.await?;
    Ok(removed.len() == dropped.len())
}
