//! What all the shards of a process share: the store, the limits, the memory budget and the pins on files.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use sluicer_error::{Error, Result};
use sluicer_journal::Store;
use sluicer_proto::internal::controller::v1::CheckTermRequest;
use sluicer_proto::internal::controller::v1::catalog_service_client::CatalogServiceClient;
use sluicer_rpc::{Node, client, from_status};
use sluicer_segment::Reader;
use tokio::sync::{Notify, Semaphore, watch};

use super::recent::Window;
use super::working::Working;

const MB: u64 = 1 << 20;
/// How long a request id is remembered.
pub const RETRY_WINDOW: Duration = Duration::from_mins(15);

#[derive(Clone, Debug)]
pub struct Limits {
    /// The unsealed rows of all shards, with those being appended.
    pub unsealed_bytes: u64,
    /// How long an append waits for room before it is refused.
    pub wait_for_room: Duration,
    /// Id filters, id indices and Parquet metadata.
    pub cache_bytes: u64,
    /// A shard seals at this decoded size, and no merge makes a larger segment.
    pub segment_bytes: u64,
    /// A shard seals at this many journal entries, which bounds its recovery.
    pub journal_entries: u64,
    /// A shard seals after this long without a write.
    pub idle: Duration,
    /// The least time between two small commits of a shard.
    pub commit_interval: Duration,
    /// The fewest parts that are worth merging or coalescing.
    pub merge_parts: usize,
    /// The most removals that a shard keeps for its named cursors.
    pub kept_removals: usize,
    pub tombstones: Window,
    pub receipts: Window,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            unsealed_bytes: 192 * MB,
            wait_for_room: Duration::from_secs(30),
            cache_bytes: 64 * MB,
            segment_bytes: 96 * MB,
            journal_entries: 2000,
            idle: Duration::from_secs(5),
            commit_interval: Duration::ZERO,
            merge_parts: 8,
            kept_removals: 1_000_000,
            tombstones: Window { age: Duration::from_secs(60), bytes: 32 << 20 },
            receipts: Window { age: RETRY_WINDOW, bytes: 8 << 20 },
        }
    }
}

pub struct Env {
    pub store: Store,
    pub working: Working,
    pub limits: Limits,
    pub reader: Reader,
    /// Set if other nodes share the store.
    pub cluster: Option<Node>,
    /// Set if the server runs alone, on a store that a second one could take over.
    unguarded: Option<Node>,
    /// Rows that wait for a seal.
    pub unsealed: Gauge,
    /// Rows in memory, including those that are sealed by now and held by a lease.
    pub resident: Gauge,
    pub seal_slots: Semaphore,
    pub merge_slots: Semaphore,
    /// Asks for upkeep before its next round is due.
    pub wake: Notify,
    pins: Mutex<HashMap<String, Weak<()>>>,
}

/// While one exists, its file is not removed.
pub type Pin = Arc<()>;

impl Env {
    pub fn new(store: Store, working: Working, limits: Limits) -> Self {
        Self {
            reader: Reader::new(store.clone(), limits.cache_bytes),
            store,
            working,
            limits,
            cluster: None,
            unguarded: None,
            unsealed: Gauge::default(),
            resident: Gauge::default(),
            seal_slots: Semaphore::new(2),
            merge_slots: Semaphore::new(1),
            wake: Notify::new(),
            pins: Mutex::default(),
        }
    }

    /// Waits until the budget has any room, so that a request larger than all of it can still pass alone.
    pub async fn admit(&self, bytes: u64) -> Result<Charge> {
        let limit = self.limits.unsealed_bytes;
        let admitted = async {
            loop {
                if let Some(charge) = self.unsealed.charge_below(limit, bytes) {
                    return charge;
                }
                self.wake.notify_one();
                self.unsealed.0.subscribe().wait_for(|&used| used < limit).await.ok();
            }
        };
        tokio::time::timeout(self.limits.wait_for_room, admitted).await.map_err(|_| {
            Error::overloaded(format!("unsealed rows fill their limit of [{}mb], and sealing is behind", limit / MB))
        })
    }

    pub fn pin(&self, path: &str) -> Pin {
        let mut pins = self.pins.lock();
        pins.get(path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let pin = Pin::default();
            pins.insert(path.into(), Arc::downgrade(&pin));
            pin
        })
    }

    pub fn is_pinned(&self, path: &str) -> bool {
        self.pins.lock().get(path).is_some_and(|pin| pin.strong_count() > 0)
    }

    pub fn pins_in(&self, folder: &str) -> Vec<String> {
        let pins = self.pins.lock();
        let held = pins.iter().filter(|(path, pin)| pin.strong_count() > 0 && path.starts_with(folder));
        held.map(|(path, _)| path.clone()).collect()
    }

    pub fn in_cluster(self, node: Node) -> Self {
        Self { cluster: Some(node), ..self }
    }

    pub fn alone(self, node: Node) -> Self {
        Self { unguarded: (!self.store.can_be_locked()).then_some(node), ..self }
    }

    /// Whether the lock on the store's folder keeps every other writer out.
    pub fn has_store_to_itself(&self) -> bool {
        self.cluster.is_none() && self.store.can_be_locked()
    }

    /// Fails if a second server has taken over. That one claims the catalog before it reads any shard, so it will see
    /// whatever was stored before this succeeded.
    pub async fn check_term(&self) -> Result<()> {
        let Some(node) = &self.unguarded else { return Ok(()) };
        client!(node, CatalogServiceClient).check_term(CheckTermRequest {}).await.map(drop).map_err(from_status)
    }

    pub fn forget_dropped_pins(&self) {
        self.pins.lock().retain(|_, pin| pin.strong_count() > 0);
    }
}

/// A total of bytes.
#[derive(Clone, Default)]
pub struct Gauge(watch::Sender<u64>);

/// A share of a gauge, given back when dropped.
pub struct Charge {
    gauge: Gauge,
    bytes: u64,
}

impl Gauge {
    pub fn total(&self) -> u64 {
        *self.0.borrow()
    }

    pub fn charge(&self, bytes: u64) -> Charge {
        self.0.send_modify(|total| *total += bytes);
        Charge { gauge: self.clone(), bytes }
    }

    fn charge_below(&self, limit: u64, bytes: u64) -> Option<Charge> {
        let charged = self.0.send_if_modified(|total| (*total < limit).then(|| *total += bytes).is_some());
        charged.then(|| Charge { gauge: self.clone(), bytes })
    }
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn set(&mut self, bytes: u64) {
        self.gauge.0.send_modify(|total| *total = *total - self.bytes + bytes);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
