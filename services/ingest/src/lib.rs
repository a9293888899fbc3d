//! The ingest service.

mod indices;
mod pinot;
mod pipelines;
mod shard;
mod tables;
mod write;

use std::sync::Arc;

use sluicer_catalog::Catalog;
use sluicer_error::Result;
use sluicer_rpc::{Node, Services};
use sluicer_table::Compiler;

/// `functions` compiles the transforms of Pinot's tables.
pub async fn start(node: Node, catalog: Catalog, services: &mut Services, functions: Arc<dyn Compiler>) -> Result<()> {
    indices::start(node.clone(), catalog.clone(), services);
    let shards = shard::start(node.clone(), catalog.clone(), services).await?;
    pinot::start(write::start(node, catalog, shards, pinot::Steps::new(functions), services), services);
    Ok(())
}
