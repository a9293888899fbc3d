//! Pinot's tables. Write runs a table's [`sluicer_table::Step`] on whatever is sent to its index, so an upload is an
//! ordinary named load, and appended rows are an ordinary bulk request.

mod backfill;
mod definitions;
mod intake;
mod retention;
mod rows;
mod segments;
mod service;
mod steps;

use std::sync::Arc;

use sluicer_catalog::{IndexRecord, Privilege};
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::table_service_server::TableServiceServer;
use sluicer_rpc::{CallContext, Services, serve};
use sluicer_table::Step;

pub use segments::file_segment_name;
pub use steps::Steps;

use crate::write::Writer;

#[derive(Clone)]
struct Pinot(Arc<Writer>);

/// A table as one call sees it.
struct Opened {
    step: Arc<Step>,
    index: Arc<IndexRecord>,
}

pub fn start(writer: Arc<Writer>, services: &mut Services) {
    let pinot = Pinot(writer);
    pinot.0.node.spawn(pinot.clone().follow_retention());
    serve!(services, TableServiceServer::new(pinot));
}

impl Pinot {
    async fn open(&self, name: &str, privilege: Privilege) -> Result<Opened> {
        let snapshot = self.0.catalog.current().await?;
        let index = definitions::index_of(&snapshot, &definitions::table(&snapshot, name, privilege)?, privilege)?;
        let step = self.0.steps.of(&snapshot, &index)?.ok_or_else(|| no_table(name))?;
        Ok(Opened { step, index })
    }
}

fn no_table(name: &str) -> Error {
    Error::not_found(format!("there is no table [{name}]"))
}

fn principal() -> sluicer_rpc::Principal {
    CallContext::current().principal
}
