//! Recent jobs, in sled. Ids grow with time, so the first key is the oldest.

use prost::Message;
use sluicer_error::{Error, Result};
use sluicer_proto::transform::v1::Job;
use sluicer_rpc::{Creator, Sled, blocking};

const TREE: &str = "jobs";
const KEPT_JOBS: usize = 1_000;

/// Follows the job's own bytes, as a field that `Job` does not have.
#[derive(Message)]
struct Ownership {
    #[prost(string, tag = 1000)]
    creator: String,
}

#[derive(Clone)]
pub struct History(pub Sled);

impl History {
    pub async fn record(&self, job: Job, creator: Creator) -> Result<()> {
        let bytes = [job.encode_to_vec(), Ownership { creator: creator.into() }.encode_to_vec()].concat();
        let db = self.0.clone();
        let write = move |tree: &sled::Tree| {
            tree.insert(&job.id, &*bytes)?;
            tree.iter().keys().rev().skip(KEPT_JOBS).try_for_each(|old| tree.remove(old?).map(drop))
        };
        blocking(move || db.with(TREE, write)).await
    }

    pub async fn get(&self, id: &str) -> Result<Option<(Job, Creator)>> {
        let (db, id) = (self.0.clone(), id.to_owned());
        let stored = tokio::task::spawn_blocking(move || db.with(TREE, |tree| tree.get(&id))).await;
        let Some(bytes) = stored.map_err(Error::internal)?? else { return Ok(None) };
        let (job, ownership) = (Job::decode(&*bytes), Ownership::decode(&*bytes));
        Ok(Some((job.map_err(Error::internal)?, ownership.map_err(Error::internal)?.creator.into())))
    }
}
