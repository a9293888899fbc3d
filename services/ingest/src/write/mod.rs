//! Write: takes documents through pipelines and mappings to their shards.
//!
//! ```text
//! batch ─ prepare: parse, pipelines, Arrow columns (CPU pool) ─ commit new fields ─ append ─ failure store
//!       └ updates: read, change, write if unchanged
//! ```
//!
//! Every operation gets exactly one result, and operations on one id apply in their order. [`load`] prepares the
//! rows of files in the same way, and stores them all or none.

mod append;
mod batch;
mod bulk;
mod failures;
mod flow;
mod get;
mod ids;
mod journey;
mod load;
mod pass;
mod prepare;
mod recall;
mod results;
mod rows;
mod service;
mod shape;
mod stored_rows;
mod target;
mod trial;
mod update;
mod versioned;

use std::sync::Arc;

pub use load::Loader;
use sluicer_catalog::Catalog;
use sluicer_error::Result;
use sluicer_proto::ingest::v1::document_service_server::DocumentServiceServer;
use sluicer_proto::ingest::v1::load_service_server::LoadServiceServer;
use sluicer_proto::ingest::v1::pipeline_service_server::PipelineServiceServer;
use sluicer_proto::internal::ingest::v1::versioned_write_service_server::VersionedWriteServiceServer;
use sluicer_rpc::{Node, Services, serve};
pub use target::shard_id;
use tokio::sync::{Notify, Semaphore};
pub use trial::Trial;

use self::flow::{Budget, Claim, IdQueues};
use self::target::Mappings;
use self::update::Scripts;
use crate::pinot::Steps;
use crate::pipelines::{PipelineSet, Pipelines, Registry};
use crate::shard::Shards;
use crate::tables::Tables;

/// Sequence numbers are never reused, so the term never has to change.
const PRIMARY_TERM: i64 = 1;

pub struct Writer {
    pub node: Node,
    pub catalog: Catalog,
    pub tables: Tables,
    pub mappings: Arc<Mappings>,
    pub steps: Arc<Steps>,
    shards: Shards,
    registry: Registry,
    scripts: Arc<Scripts>,
    budget: Budget,
    load_room: Semaphore,
    updating: IdQueues,
    failures_added: Notify,
}

pub fn start(node: Node, catalog: Catalog, shards: Shards, steps: Steps, services: &mut Services) -> Arc<Writer> {
    let writer = Arc::new(Writer {
        registry: Registry::new(node.config().geoip.as_deref()),
        tables: Tables::start(&node, &catalog),
        mappings: Arc::default(),
        steps: Arc::new(steps),
        scripts: Arc::default(),
        budget: Budget::default(),
        load_room: Semaphore::new(load::ROOM),
        updating: IdQueues::default(),
        failures_added: Notify::new(),
        node: node.clone(),
        catalog,
        shards,
    });
    node.spawn(failures::sweep_forever(writer.clone()));
    node.spawn(load::end_dead_loads(writer.clone()));
    serve!(services, LoadServiceServer::new(Loader(writer.clone())));
    serve!(services, PipelineServiceServer::new(Pipelines(writer.clone())));
    serve!(services, DocumentServiceServer::new(service::Documents(writer.clone())));
    serve!(services, VersionedWriteServiceServer::new(versioned::Versioned(writer.clone())));
    writer
}

impl Writer {
    /// Lines up the writes to tables that merge rows into the stored ones. The tables go by their indices' uuids.
    pub async fn claim_for_merging(&self, tables: &[String]) -> Claim<'_> {
        self.updating.claim(tables.iter()).await
    }

    /// The current pipelines, with the catalog that they come from.
    pub async fn pipelines(&self) -> Result<Arc<PipelineSet>> {
        self.registry.at(self.catalog.current().await?)
    }

    fn shards(&self) -> &Shards {
        &self.shards
    }
}
