//! The sled store. It only saves work, so whatever it lacks or cannot read counts as unknown.
//!
//! - A summary answers Stats without opening the shard, if the journal still ends where the summary was made.
//! - A named cursor moves here, without a journal write. The journal has it at an earlier place, which only keeps more.

use prost::Message;
use sluicer_proto::internal::shard::v1::ShardStats;
use sluicer_rpc::Sled;

use super::format;

#[derive(Clone, PartialEq, Message)]
pub struct Summary {
    #[prost(uint64, tag = "1")]
    pub journal_position: u64,
    #[prost(message, required, tag = "2")]
    pub stats: ShardStats,
}

/// Keys start with the shard's folder.
#[derive(Clone)]
pub struct Working(pub Sled);

impl Working {
    pub async fn summary(&self, folder: &str) -> Option<Summary> {
        self.get(format!("{folder}/summary")).await
    }

    pub async fn set_summary(&self, folder: &str, summary: &Summary) {
        self.set(format!("{folder}/summary"), Some(summary)).await;
    }

    pub async fn cursor(&self, folder: &str, name: &str) -> Option<u64> {
        self.get(format!("{folder}/cursors/{name}")).await
    }

    pub async fn set_cursor(&self, folder: &str, name: &str, position: Option<u64>) {
        self.set(format!("{folder}/cursors/{name}"), position.as_ref()).await;
    }

    pub async fn forget(&self, folder: &str) {
        let prefix = format!("{folder}/");
        self.call(move |tree| tree.scan_prefix(&prefix).keys().try_for_each(|key| tree.remove(key?).map(drop))).await;
    }

    async fn get<M: Message + Default>(&self, key: String) -> Option<M> {
        format::from_bytes("sled", self.call(move |tree| tree.get(&key)).await??).ok()
    }

    async fn set(&self, key: String, value: Option<&impl Message>) {
        let value = value.map(|value| format::to_bytes(value).to_vec());
        self.call(move |tree| match &value {
            Some(value) => tree.insert(&key, &**value),
            None => tree.remove(&key),
        })
        .await;
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl Fn(&sled::Tree) -> sled::Result<T> + Send + 'static,
    ) -> Option<T> {
        let sled = self.0.clone();
        tokio::task::spawn_blocking(move || sled.with("shards", call)).await.ok()?.ok()
    }
}
