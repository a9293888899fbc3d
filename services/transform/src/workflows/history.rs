//! Runs in the object store, as `<project>/<id>`. Each is written when it is queued and when it ends.

use std::collections::BTreeSet;

use futures::{TryStreamExt, stream};
use prost::Message;
use sluicer_error::{Error, Result};
use sluicer_journal::check_version;
use sluicer_proto::transform::v1::WorkflowRun;
use sluicer_rpc::Creator;
use sluicer_workflow::{Place, check_name};

const FORMAT_VERSION: u32 = 1;
/// For each project.
const KEPT_RUNS: usize = 1000;

#[derive(Message)]
pub struct Record {
    #[prost(uint32, tag = "1")]
    version: u32,
    /// The node that took the run.
    #[prost(string, tag = "2")]
    pub node: String,
    #[prost(message, required, tag = "3")]
    pub run: WorkflowRun,
    #[prost(string, tag = "4")]
    pub creator: String,
}

pub fn no_run(project: &str, id: &str) -> Error {
    Error::not_found(format!("the project [{project}] has no run [{id}]"))
}

pub struct History<'a>(pub &'a Place);

impl History<'_> {
    pub async fn put(&self, node: &str, run: WorkflowRun) -> Result<()> {
        let path = format!("{}/{}", run.project, run.id);
        let record = Record { version: FORMAT_VERSION, node: node.into(), run, creator: Creator::current().into() };
        self.0.write(&path, stream::iter([Ok(record.encode_to_vec().into())])).await
    }

    pub async fn get(&self, project: &str, id: &str) -> Result<Record> {
        check_name(project).and(check_name(id))?;
        let chunks = self.0.read(&format!("{project}/{id}")).await?;
        let chunks = chunks.ok_or_else(|| no_run(project, id))?;
        let record = Record::decode(&*chunks.try_collect::<Vec<_>>().await?.concat()).ok();
        let (path, record) = (format!("workflows/runs/{project}/{id}"), record.filter(|record| record.version > 0));
        let record = record.ok_or_else(|| Error::corrupt(format!("the run [{path}] is corrupt")))?;
        check_version(&path, record.version, FORMAT_VERSION).map(|()| record)
    }

    /// Each id with its project, oldest first. An empty `project` means all.
    pub async fn ids(&self, project: &str) -> Result<BTreeSet<(String, String)>> {
        if !project.is_empty() {
            check_name(project)?;
        }
        let paths = self.0.list(project).await?;
        let split = paths.iter().filter_map(|(path, _)| path.split_once('/'));
        Ok(split.map(|(project, id)| (id.to_owned(), project.to_owned())).collect())
    }

    pub async fn trim(&self, project: &str) -> Result<()> {
        for (id, _) in self.ids(project).await?.into_iter().rev().skip(KEPT_RUNS) {
            self.0.remove(&format!("{project}/{id}")).await?;
        }
        Ok(())
    }
}
