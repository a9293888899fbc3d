//! Recent jobs, in sled. Ids grow with time, so the first key is the oldest.

use prost::Message;
use sluicer_error::{Error, Result};
use sluicer_proto::transform::v1::Job;
use sluicer_rpc::Sled;

const TREE: &str = "jobs";
const KEPT_JOBS: usize = 1_000;

#[derive(Clone)]
pub struct History(pub Sled);

impl History {
    pub async fn record(&self, job: Job) -> Result<()> {
        let db = self.0.clone();
        let write = move |tree: &sled::Tree| {
            tree.insert(&job.id, job.encode_to_vec())?;
            tree.iter().keys().rev().skip(KEPT_JOBS).try_for_each(|old| tree.remove(old?).map(drop))
        };
        tokio::task::spawn_blocking(move || db.with(TREE, write)).await.map_err(Error::internal)?
    }

    pub async fn get(&self, id: &str) -> Result<Option<Job>> {
        let (db, id) = (self.0.clone(), id.to_owned());
        let stored = tokio::task::spawn_blocking(move || db.with(TREE, |tree| tree.get(&id))).await;
        stored.map_err(Error::internal)??.map(|bytes| Job::decode(&*bytes).map_err(Error::internal)).transpose()
    }
}
