//! Commits to the catalog, one at a time.
//!
//! A commit is journalled, then applied to sled, then sent to the watchers. It is answered once they have all applied
//! it, so a change is in force on every node by the time the call that made it returns. A watcher that is too slow is
//! disconnected, and starts again from the whole catalog.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use prost::Message;
use sluicer_catalog::{Dropped, key};
use sluicer_error::{Error, Result};
use sluicer_journal::{Claim, Journal, Recovery, Store};
use sluicer_proto::internal::controller::v1::{Changes, CommitRequest, CommitResponse};
use sluicer_rpc::{Member, Sled, node_lost};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::records::Records;

pub const JOURNAL: &str = "catalog";
const COMMITS_BETWEEN_SNAPSHOTS: u64 = 200;
/// Far more than can be made while a node looks for the next controller.
const REMEMBERED_COMMITS: usize = 4096;
const WATCHER_WAIT: Duration = Duration::from_secs(2);

pub struct Watcher {
    pub commits: mpsc::UnboundedSender<Changes>,
    pub applied: watch::Receiver<u64>,
}

pub struct Keeper {
    store: Store,
    journal: Journal,
    /// It had no successor at this time.
    owned_at: Instant,
    sled: Sled,
    records: Records,
    version: u64,
    snapshot_version: u64,
    /// Durable, but not in sled yet.
    unapplied: Vec<Changes>,
    watchers: Vec<Watcher>,
    commit_ids: VecDeque<u64>,
}

impl Keeper {
    pub async fn recover(store: &Store, sled: Sled) -> Result<Self> {
        let owned_at = Instant::now();
        let (journal, recovery) = loop {
            match Journal::open(store, JOURNAL, Claim::Now).await {
                Ok(opened) => break opened,
                Err(error) => store.make_room(error).await?,
            }
        };
        let (has_snapshot, unapplied) = (recovery.snapshot.is_some(), replay(recovery).await?);
        let mut keeper = Self {
            store: store.clone(),
            journal,
            owned_at,
            records: Records::empty(sled.clone()).await?,
            sled,
            version: 0,
            snapshot_version: if has_snapshot { unapplied[0].version } else { 0 },
            unapplied,
            watchers: Vec::new(),
            commit_ids: VecDeque::new(),
        };
        keeper.catch_up().await?;
        Ok(keeper)
    }

    /// If sled fails, this fills another store from the journal, and runs `work` on that.
    async fn with_records<T: Send + 'static>(
        &mut self,
        work: impl Fn(&Records) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let work = Arc::new(work);
        let first = work.clone();
        let outcome = self.records.with(move |records| first(records)).await;
        if outcome.is_ok() || !self.records.have_failed() {
            return outcome;
        }
        let mut history = replay(Journal::open(&self.store, JOURNAL, Claim::OnFirstAppend).await?.1).await?;
        history.retain(|changes| changes.version <= self.version);
        if history.is_empty() && self.version > 0 {
            return Err(node_lost("another controller has taken over"));
        }
        let records = Records::empty(self.sled.clone()).await?;
        records.with(move |records| history.iter().try_for_each(|changes| records.apply(changes))).await?;
        self.records = records;
        self.records.with(move |records| work(records)).await
    }

    /// Fails if a successor came before `asked`. The callers that wait for the keeper share one probe.
    pub async fn check_owner(&mut self, asked: Instant) -> Result<()> {
        if self.owned_at <= asked {
            let started = Instant::now();
            self.catch_up().await?;
            self.journal.check_owner().await?;
            self.owned_at = started;
        }
        Ok(())
    }

    /// A store that fails to say counts as no.
    pub async fn has_successor(&mut self) -> bool {
        self.journal.check_owner().await.is_err() && self.journal.is_fenced()
    }

    pub async fn add_watcher(&mut self, watcher: Watcher) -> Result<()> {
        self.catch_up().await?;
        self.watchers.retain(|watcher| !watcher.commits.is_closed());
        if watcher.commits.send(self.whole().await?).is_ok() {
            self.watchers.push(watcher);
        }
        Ok(())
    }

    pub async fn delete_all(&mut self, prefix: &str) -> Result<()> {
        let keys = self.whole().await?.puts.into_iter().map(|record| record.key);
        let changes = Changes { deletes: keys.filter(|key| key.starts_with(prefix)).collect(), ..Changes::default() };
        self.commit(CommitRequest { base_version: self.version, changes: Some(changes) }).await.map(drop)
    }

    /// If this controller turns out to be fenced, the caller is told to ask the next one.
    pub async fn commit(&mut self, request: CommitRequest) -> Result<CommitResponse> {
        let outcome = self.try_commit(request).await;
        outcome.map_err(|error| if self.journal.is_fenced() { node_lost(error.reason()) } else { error })
    }

    async fn try_commit(&mut self, request: CommitRequest) -> Result<CommitResponse> {
        self.catch_up().await?;
        let mut changes = Changes { version: self.version + 1, ..request.changes.unwrap_or_default() };
        if request.base_version != self.version {
            let committed = changes.commit_ids.iter().any(|id| self.commit_ids.contains(id));
            return Ok(CommitResponse { committed, version: self.version });
        }
        changes.puts.iter_mut().for_each(|record| record.version = changes.version);
        let checked = changes.clone();
        self.with_records(move |records| records.check_references(&checked)).await?;
        while let Err(error) = self.journal.append(vec![changes.encode_to_vec().into()]).await {
            if !may_use_reserve(&changes) {
                return Err(error);
            }
            self.store.make_room(error).await?;
        }
        self.unapplied.push(changes);
        self.catch_up().await?;
        if let Err(error) = self.snapshot_if_due().await {
            tracing::warn!(%error, "the catalog's journal stays untrimmed for now");
        }
        Ok(CommitResponse { committed: true, version: self.version })
    }

    /// Brings sled and the watchers level with the journal, including an append whose outcome was unknown.
    async fn catch_up(&mut self) -> Result<()> {
        for record in self.journal.settle().await?.into_iter().flat_map(|entry| entry.records) {
            self.unapplied.push(decode(record)?);
        }
        if self.unapplied.is_empty() {
            return Ok(());
        }
        let pending = self.unapplied.clone();
        self.with_records(move |records| pending.iter().try_for_each(|changes| records.apply(changes))).await?;
        for changes in self.unapplied.drain(..) {
            self.version = changes.version;
            self.commit_ids.extend(&changes.commit_ids);
            self.watchers.retain(|watcher| watcher.commits.send(changes.clone()).is_ok());
        }
        self.commit_ids.drain(..self.commit_ids.len().saturating_sub(REMEMBERED_COMMITS));
        self.wait_for_watchers().await;
        Ok(())
    }

    async fn wait_for_watchers(&mut self) {
        let (version, deadline) = (self.version, Instant::now() + WATCHER_WAIT);
        for watcher in &mut self.watchers {
            let applied = watcher.applied.wait_for(|applied| *applied >= version);
            drop(tokio::time::timeout_at(deadline, applied).await);
        }
        self.watchers.retain(|watcher| *watcher.applied.borrow() >= version);
    }

    async fn whole(&mut self) -> Result<Changes> {
        Ok(Changes { version: self.version, puts: self.with_records(Records::all).await?, ..Changes::default() })
    }

    async fn snapshot_if_due(&mut self) -> Result<()> {
        if self.version >= self.snapshot_version + COMMITS_BETWEEN_SNAPSHOTS {
            let state =
                Changes { commit_ids: self.commit_ids.clone().into(), ..self.whole().await? }.encode_to_vec().into();
            self.journal.snapshot(self.journal.position(), state).await?;
            self.snapshot_version = self.version;
        }
        Ok(())
    }
}

/// A full disk must keep nobody from deleting, and no node from joining.
fn may_use_reserve(changes: &Changes) -> bool {
    let keys = || changes.puts.iter().map(|record| &record.key);
    keys().any(|put| put.starts_with(&key::<Dropped>(""))) || keys().all(|put| put.starts_with(&key::<Member>("")))
}

/// The snapshot, if there is one, and then each commit.
async fn replay(mut recovery: Recovery) -> Result<Vec<Changes>> {
    let mut records = Vec::from_iter(recovery.snapshot);
    while let Some(entry) = recovery.entries.try_next().await? {
        records.extend(entry.records);
    }
    records.into_iter().map(decode).collect()
}

fn decode(record: Bytes) -> Result<Changes> {
    Changes::decode(record).map_err(|error| Error::corrupt(format!("cannot read the catalog's journal: {error}")))
}
