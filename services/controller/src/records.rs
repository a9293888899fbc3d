//! The catalog's records in sled. The journal is the truth, and this copy is rebuilt from it at each start, and
//! whenever sled fails.

use std::collections::HashSet;

use prost::Message;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::controller::v1::{Changes, Record};
use sluicer_rpc::{Sled, Tree, blocking};

const TREE: &str = "records";

#[derive(Clone)]
pub struct Records(Tree);

impl Records {
    pub async fn empty(sled: Sled) -> Result<Self> {
        let open = move || sled.with(TREE, sled::Tree::clear).and_then(|()| sled.tree(TREE)).map(Self);
        blocking(open).await
    }

    pub fn have_failed(&self) -> bool {
        self.0.has_failed()
    }

    /// Runs `work` off the async threads, since sled may block.
    pub async fn with<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let records = self.clone();
        blocking(move || work(&records)).await
    }

    pub fn apply(&self, changes: &Changes) -> Result<()> {
        let mut batch = sled::Batch::default();
        changes.deletes.iter().for_each(|key| batch.remove(key.as_str()));
        changes.puts.iter().for_each(|record| batch.insert(record.key.as_str(), record.encode_to_vec()));
        self.0.with(|tree| tree.apply_batch(batch))
    }

    pub fn all(&self) -> Result<Vec<Record>> {
        let values: Vec<_> = self.0.with(|tree| tree.iter().values().collect())?;
        values.iter().map(|value| Record::decode(&**value).map_err(Error::internal)).collect()
    }

    /// Fails if a record would be left referring to one that does not exist.
    pub fn check_references(&self, changes: &Changes) -> Result<()> {
        let written: HashSet<&str> = changes.puts.iter().map(|record| &*record.key).collect();
        let deleted: HashSet<&str> = changes.deletes.iter().map(String::as_str).collect();
        for record in &changes.puts {
            for target in record.references.iter().filter(|target| !written.contains(target.as_str())) {
                if deleted.contains(target.as_str()) || !self.0.with(|tree| tree.contains_key(target))? {
                    return Err(Error::not_found(format!("[{}] needs [{target}], which does not exist", record.key)));
                }
            }
        }
        if deleted.is_empty() {
            return Ok(());
        }
        for record in self.all()?.iter().filter(|kept| !written.contains(&*kept.key) && !deleted.contains(&*kept.key)) {
            if let Some(target) = record.references.iter().find(|target| deleted.contains(target.as_str())) {
                let reason = format!("[{target}] cannot be deleted while [{}] uses it", record.key);
                return Err(Error::new(Kind::Conflict, "status_exception", reason));
            }
        }
        Ok(())
    }
}
