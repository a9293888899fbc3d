//! One cache, bounded in bytes, for all that is decoded from parts. Parts never change, so nothing goes stale.

use std::any::Any;
use std::sync::Arc;

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};
use sluicer_error::{Error, Result};

/// What an entry's key and bookkeeping take.
const ENTRY_BYTES: usize = 400;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Item {
    File,
    /// The page of the ids' filter or index that starts at a byte.
    Ids(u64),
    BuiltIndex,
    Column(String),
    /// The page of a column that starts at a row.
    Page(String, u32),
    Derived(String),
}

type Key = (Arc<str>, Item);
type Value = (Arc<dyn Any + Send + Sync>, usize);

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Value> for ByBytes {
    fn weight(&self, _: &Key, value: &Value) -> u64 {
        (value.1 + ENTRY_BYTES) as u64
    }
}

pub struct Cache(quick_cache::sync::Cache<Key, Value, ByBytes, foldhash::fast::RandomState>);

impl Cache {
    pub fn new(bytes: u64) -> Self {
        // One shard, because an entry larger than a shard is never kept.
        let options = OptionsBuilder::new().shards(1).estimated_items_capacity(4096).weight_capacity(bytes).build();
        let options = options.expect("both capacities are set");
        Self(quick_cache::sync::Cache::with_options(options, ByBytes, Default::default(), DefaultLifecycle::default()))
    }

    pub fn peek<T: Any + Send + Sync>(&self, part: &Arc<str>, item: Item) -> Option<Arc<T>> {
        self.0.get(&(part.clone(), item))?.0.downcast().ok()
    }

    pub fn put<T: Any + Send + Sync>(&self, part: &Arc<str>, item: Item, value: Arc<T>, bytes: usize) {
        self.0.insert((part.clone(), item), (value, bytes));
    }

    /// `load` gives the value and its size. Callers that miss at the same time share one load.
    pub async fn get<T: Any + Send + Sync>(
        &self,
        part: &Arc<str>,
        item: Item,
        load: impl Future<Output = Result<(T, usize)>>,
    ) -> Result<Arc<T>> {
        let load = async { Box::pin(load).await.map(|(value, bytes)| -> Value { (Arc::new(value), bytes) }) };
        let (value, _) = self.0.get_or_insert_async(&(part.clone(), item), load).await?;
        value.downcast().map_err(|_| Error::internal("a cache entry has the wrong type"))
    }
}
