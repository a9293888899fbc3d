//! Work that reads from query and writes through ingest: transforms, workflows, reindex, the by-query calls and replay.

mod jobs;
mod rewrite;
mod transforms;
mod workflows;

use sluicer_catalog::Catalog;
use sluicer_error::Result;
use sluicer_proto::transform::v1::job_service_server::JobServiceServer;
use sluicer_rpc::{Node, Services, serve};

pub async fn start(node: Node, catalog: Catalog, services: &mut Services) -> Result<()> {
    let db = node.open_sled()?;
    let runner = jobs::Runner::new(node.clone(), db.clone());
    transforms::start(node.clone(), catalog.clone(), db, services).await?;
    workflows::start(node.clone(), catalog.clone(), runner.clone(), services)?;
    serve!(services, JobServiceServer::new(jobs::Service { node, catalog, runner }));
    Ok(())
}
