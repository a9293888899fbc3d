//! Transforms: summaries that are kept equal to a batch run over their source.
//!
//! The catalog says which transforms should run, and the [`supervisor`] keeps one worker going for each. Query scans the
//! source and sends pages of partial group states. A [`batch`] run merges them and writes the documents. A
//! [`continuous`] one applies the pages of the change feed to the state it keeps, commits, and then writes the documents
//! of the groups that changed.
//!
//! Every write carries an external version that grows with each commit, so the destination refuses a late one.

mod batch;
mod continuous;
mod cycles;
mod definition;
mod destination;
mod document_id;
mod manage;
mod output;
mod preview;
mod privileges;
mod record;
mod service;
mod source;
mod supervisor;
mod worker;

use sluicer_catalog::Catalog;
use sluicer_error::Result;
use sluicer_journal::Store;
use sluicer_proto::transform::v1::transform_service_server::TransformServiceServer;
use sluicer_rpc::{Node, Services, Sled, serve};

use self::supervisor::Supervisor;

/// The most memory that groups which must be held together may take.
const MOST_MEMORY: usize = 2 << 30;

/// What all transforms share.
#[derive(Clone)]
struct Env {
    node: Node,
    catalog: Catalog,
    store: Store,
    db: Sled,
}

pub async fn start(node: Node, catalog: Catalog, db: Sled, services: &mut Services) -> Result<()> {
    continuous::discard_spills(&db)?;
    let store = Store::open(&node.config().store_url).await?;
    let supervisor = Supervisor::start(Env { node, catalog, store, db });
    serve!(services, TransformServiceServer::new(service::Service(supervisor)));
    Ok(())
}
