//! The query service: searches, counts, cursors, and scans for other services.
//!
//! It resolves names, leases a snapshot of the shards, and hands both to `sluicer_search`. Its sled store holds the open
//! cursors and the summaries of segments. Losing it ends the cursors and nothing else.

mod cursors;
mod engine;
mod feed;
mod lookups;
mod scan;
mod search;
mod searching;
mod service;
mod spread;
mod sql;
mod summaries;
mod workflows;

use std::sync::Arc;
use std::time::Duration;

use sluicer_catalog::Catalog;
use sluicer_error::Result;
use sluicer_proto::internal::query::v1::scan_service_server::ScanServiceServer;
use sluicer_proto::query::v1::query_service_server::QueryServiceServer;
use sluicer_rpc::{Node, Services, blocking, serve};

use crate::engine::Engine;
use crate::service::Service;

const SWEEP_INTERVAL: Duration = Duration::from_mins(10);

pub async fn start(node: Node, catalog: Catalog, services: &mut Services) -> Result<()> {
    let engine = Arc::new(Engine::start(node.clone(), catalog).await?);
    serve!(services, QueryServiceServer::new(Service(engine.clone())));
    serve!(services, ScanServiceServer::new(Service(engine.clone())));
    feed::serve(&engine, services);
    let sql = sql::serve(&engine, services);
    spread::serve(&engine, &sql, services);
    workflows::serve(&engine, sql, services);
    let (cursors, summaries) = (engine.cursors.clone(), engine.summaries.clone());
    node.spawn(async move {
        loop {
            let (cursors, summaries) = (cursors.clone(), summaries.clone());
            if let Err(error) = blocking(move || cursors.sweep().and_then(|_| summaries.sweep())).await {
                tracing::warn!(%error, "cannot remove expired cursors and summaries");
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    });
    Ok(())
}
