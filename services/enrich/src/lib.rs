//! The enrich service: policies, and the lookup tables that executing them builds.
//!
//! A table exists twice. Its *copy* is a read-only `.enrich-*` index, which is durable and can be searched. Its lookup
//! form is blocks in sled, which are built again from the copy when they are lost. Both are filled out of sight, and
//! one catalog commit swaps them for the policy's previous table.
//!
//! Each policy is placed on one node, which executes it and serves its table.

mod build;
mod copy;
mod execute;
mod executions;
mod live;
mod policy;
mod recipe;
mod rows;
mod service;
mod stats;
mod table;
mod tables;

use std::sync::Arc;

use sluicer_catalog::Catalog;
use sluicer_error::Result;
use sluicer_proto::enrich::v1::enrich_service_server::EnrichServiceServer;
use sluicer_proto::internal::enrich::v1::table_service_server::TableServiceServer;
use sluicer_rpc::{Node, Services, Sled, serve};

struct Enrich {
    node: Node,
    catalog: Catalog,
    db: Sled,
    tables: tables::Tables,
    executions: executions::Executions,
    stats: stats::Stats,
}

pub async fn start(node: Node, catalog: Catalog, services: &mut Services) -> Result<()> {
    let (tables, executions, stats) = Default::default();
    let enrich = Arc::new(Enrich { db: node.open_sled()?, node, catalog, tables, executions, stats });
    enrich.node.spawn(enrich.clone().follow_catalog());
    sluicer_rpc::metrics::ENRICH_LAG.follow(&enrich, Enrich::lags);
    serve!(services, EnrichServiceServer::new(service::Service(enrich.clone())));
    serve!(services, TableServiceServer::new(service::Service(enrich)));
    Ok(())
}
