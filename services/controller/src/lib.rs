//! The controller keeps the catalog, the leases of the nodes, and the users. It never sees a document.

mod cluster;
mod keeper;
mod office;
mod records;
mod security;
mod service;
#[cfg(test)]
mod tests;

use std::time::Duration;

use sluicer_catalog::{Catalog, key};
use sluicer_error::{Error, Result};
use sluicer_journal::{Journal, Store};
use sluicer_proto::controller::v1::cluster_service_server::ClusterServiceServer;
use sluicer_proto::controller::v1::security_service_server::SecurityServiceServer;
use sluicer_proto::internal::controller::v1::catalog_service_server::CatalogServiceServer;
use sluicer_rpc::{Member, Node, Role, Services, Sled, serve};

use crate::keeper::Keeper;
use crate::office::Office;

/// Hosts the controller's services in this process, and returns the process's view of the catalog. A standby takes the
/// catalog over only if no other controller answers.
pub async fn start(node: Node, is_standby: bool) -> Result<Catalog> {
    let office = Office::new(node.clone(), Store::open(&node.config().store_url).await?, node.open_sled()?);
    if !is_standby {
        office.take(Duration::ZERO).await?;
    }
    let catalog = Catalog::follow(node.clone());
    let mut services = Services::new(node.peers(), catalog.gate());
    serve!(services, CatalogServiceServer::new(service::Service::new(office.clone())));
    let cluster = cluster::Cluster::new(office.clone());
    serve!(services, ClusterServiceServer::new(cluster.clone()));
    serve!(services, SecurityServiceServer::new(security::Security(catalog.clone())));
    node.peers().host(Role::Controller, services);

    if node.peers().is_alone() {
        node.spawn(office.run_alone());
    } else {
        node.spawn(office.run(catalog.clone()));
    }
    catalog.until_in_touch(true).await;
    cluster.attach(&catalog).await?;
    Ok(catalog)
}

/// Takes the nodes out of the catalog in a copy of a store, which would otherwise call those of the original.
pub async fn forget_nodes(store: &Store) -> Result<()> {
    Keeper::recover(store, Sled::temporary()?).await?.delete_all(&key::<Member>("")).await
}

/// A node that joined with a store of its own would write data that no other node can read.
pub async fn check_shared_store(url: &str) -> Result<()> {
    if Journal::ends_at(&Store::open(url).await?, keeper::JOURNAL, 0).await? {
        let reason = format!("the store [{url}] is not the controller's: give every node the same --store");
        return Err(Error::illegal_argument(reason));
    }
    Ok(())
}
