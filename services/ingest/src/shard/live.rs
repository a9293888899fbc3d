//! An open shard: its recovery, and the one way in which it changes.
//!
//! Whoever holds the journal decides a change, appends it, and only then applies it to the state. Readers take the
//! state alone, so they see only what is durable and never wait for the store. Work that holds the journal runs in a
//! task of its own, where no caller's cancellation can come between the append and the apply.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::{Mutex, RwLock};
use sluicer_error::{Error, Result};
use sluicer_journal::{Claim, Journal};
use sluicer_proto::internal::shard::v1::{AppendRequest, AppendResponse};
use sluicer_rpc::metrics::COMMITS;
use sluicer_rpc::node_lost;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard, RwLock as AsyncRwLock, oneshot, watch};
use tokio::time::Instant;

use super::change::Change;
use super::env::{Charge, Env};
use super::format::{self, Cursor, Record};
use super::group::{Append, Group};
use super::part::Part;
use super::stage::Stages;
use super::state::State;
use super::working::Summary;

/// A group commit takes no further request once it has this much.
const GROUP_BYTES: u64 = 32 << 20;
/// A group of this size is worth a request to the store, and does not wait for the commit interval.
const WORTHWHILE_BYTES: u64 = 1 << 20;

pub struct Shard {
    pub env: Arc<Env>,
    pub folder: String,
    pub state: RwLock<State>,
    pub chores: Mutex<Chores>,
    pub stages: Stages,
    /// The state's cursor, for those who wait for it.
    pub progress: watch::Sender<u64>,
    /// One seal, one merge and one clean-up run at a time.
    pub sealing: Arc<AsyncMutex<()>>,
    pub merging: Arc<AsyncMutex<()>>,
    pub tidying: Arc<AsyncMutex<()>>,
    /// Shared by the appends that have found that no load holds the shard.
    pub appending: AsyncRwLock<()>,
    journal: AsyncMutex<Journal>,
    queue: Mutex<VecDeque<Queued>>,
    closed: AtomicBool,
}

/// What upkeep needs to know.
pub struct Chores {
    pub unsealed: Charge,
    /// The entries that the next seal will let the journal trim, not counting seals and merges.
    pub entries: u64,
    pub last_write: Instant,
    /// When to look for a merge.
    pub merge_at: Option<Instant>,
    /// After a failure, when to try again.
    pub paused_until: Instant,
    /// Files that the state does not list. Each goes once it is unpinned and no append is in doubt.
    pub garbage: BTreeSet<String>,
    pub in_doubt: bool,
    pub epoch: Option<u64>,
    pub orphans_collected: bool,
    pub opened: Instant,
    /// Other nodes may need some of the garbage, so they are asked again no sooner.
    pub tidy_at: Instant,
    /// The shard had no later owner at this time.
    owned_at: Instant,
    next_commit: Instant,
}

struct Queued {
    append: Append,
    charge: Charge,
    reply: oneshot::Sender<Result<AppendResponse>>,
}

impl Shard {
    /// Writes nothing, so a full store can still be read.
    pub async fn open(env: Arc<Env>, folder: String) -> Result<Arc<Self>> {
        let (mut journal, mut recovery) = Journal::open(&env.store, &folder, Claim::OnFirstAppend).await?;
        if env.has_store_to_itself() {
            journal.write_in_runs();
        }
        let manifest = recovery.snapshot.map(|bytes| format::from_bytes(&folder, bytes)).transpose()?;
        let shard = Self::new(State::from_manifest(&env, manifest.unwrap_or_default())?, journal, env, folder);
        while let Some(entry) = recovery.entries.try_next().await? {
            shard.apply(Change::from_entry(&shard.env, &shard.folder, entry)?);
        }
        let cursors = shard.state.read().cursors.clone();
        for (name, journalled) in cursors {
            let moved = shard.env.working.cursor(&shard.folder, &name).await;
            shard.state.write().cursors.insert(name, moved.unwrap_or(0).max(journalled));
        }
        shard.save_summary().await;
        Ok(Arc::new(shard))
    }

    fn new(state: State, journal: Journal, env: Arc<Env>, folder: String) -> Self {
        let now = Instant::now();
        let chores = Chores {
            unsealed: env.unsealed.charge(0),
            entries: 0,
            last_write: now,
            merge_at: None,
            paused_until: now,
            garbage: BTreeSet::new(),
            in_doubt: false,
            epoch: None,
            orphans_collected: false,
            opened: now,
            tidy_at: now,
            owned_at: now,
            next_commit: now,
        };
        Self {
            env,
            folder,
            progress: watch::Sender::new(state.next_seq_no),
            state: RwLock::new(state),
            chores: Mutex::new(chores),
            stages: Stages::default(),
            sealing: Arc::default(),
            merging: Arc::default(),
            tidying: Arc::default(),
            appending: AsyncRwLock::default(),
            journal: AsyncMutex::new(journal),
            queue: Mutex::default(),
            closed: AtomicBool::new(false),
        }
    }

    pub async fn append(self: &Arc<Self>, request: AppendRequest) -> Result<AppendResponse> {
        let charge = self.env.admit(request.batches.iter().map(|batch| batch.len() as u64).sum()).await?;
        let (append, (reply, response)) = (Append::new(request)?, oneshot::channel());
        self.queue.lock().push_back(Queued { append, charge, reply });
        // Each request starts a commit, which finds nothing to do if an earlier one took the request along.
        tokio::spawn(self.clone().commit_queued());
        let response = response.await.map_err(|_| Error::internal("an append ended without a result"))??;
        let doubt = |cause| Error::unavailable(format!("{cause}; the write may still take effect"));
        self.env.check_term().await.map(|()| response).map_err(doubt)
    }

    /// The response to an earlier request with the same id, or else an empty one that is not `replayed`.
    pub async fn recall(&self, request: &AppendRequest) -> Result<AppendResponse> {
        let _journal = self.journal().await?;
        Group::new(self).replay(request).map(Option::unwrap_or_default)
    }

    async fn commit_queued(self: Arc<Self>) {
        let mut journal = self.journal.lock().await;
        while let Some(due) = self.too_early_until() {
            drop(journal);
            tokio::time::sleep_until(due).await;
            journal = self.journal.lock().await;
        }
        let queued = self.take_group();
        if queued.is_empty() {
            return;
        }
        self.chores.lock().next_commit = Instant::now() + self.env.limits.commit_interval;
        let mut responses = Vec::new();
        let committed = async {
            self.settle(&mut journal).await?;
            let mut group = Group::new(&self);
            for request in &queued {
                responses.push(group.add(&request.append).await);
            }
            self.commit(&mut journal, group.changes).await
        };
        if let Err(error) = COMMITS.time(committed).await {
            responses = vec![Err(error); queued.len()];
        }
        for (request, response) in queued.into_iter().zip(responses) {
            request.reply.send(response).ok();
        }
    }

    fn too_early_until(&self) -> Option<Instant> {
        let (due, queue) = (self.chores.lock().next_commit, self.queue.lock());
        let is_small = || queue.iter().map(|request| request.charge.bytes()).sum::<u64>() < WORTHWHILE_BYTES;
        (Instant::now() < due && !queue.is_empty() && is_small()).then_some(due)
    }

    fn take_group(&self) -> Vec<Queued> {
        let (mut queue, mut bytes) = (self.queue.lock(), 0);
        let has_room = |request: &&Queued| {
            let before = bytes;
            bytes += request.charge.bytes();
            before < GROUP_BYTES
        };
        let count = queue.iter().take_while(has_room).count();
        queue.drain(..count).collect()
    }

    /// Sets a named cursor. With no position it stays where it is, or starts at the present.
    pub async fn set_cursor(&self, name: String, position: Option<u64>) -> Result<()> {
        let mut journal = self.journal().await?;
        let (known, present) = {
            let state = self.state.read();
            (state.cursors.get(&name).copied(), state.next_seq_no)
        };
        let position = position.or(known).unwrap_or(present).min(present);
        let cursor = Cursor { name: name.clone(), position: Some(position) };
        match known {
            // If a crash loses this move, the shard only keeps more than it needs to.
            Some(known) if known <= position => self.state.write().set_cursor(cursor),
            _ => self.commit(&mut journal, vec![Change::new(&self.env, Record::Cursor(cursor), Vec::new())?]).await?,
        }
        drop(journal);
        self.consider_merging(self.env.limits.idle);
        self.env.working.set_cursor(&self.folder, &name, Some(position)).await;
        Ok(())
    }

    pub async fn drop_cursor(&self, name: String) -> Result<()> {
        let mut journal = self.journal().await?;
        if self.state.read().cursors.contains_key(&name) {
            let record = Record::Cursor(Cursor { name: name.clone(), position: None });
            self.commit(&mut journal, vec![Change::new(&self.env, record, Vec::new())?]).await?;
            self.env.working.set_cursor(&self.folder, &name, None).await;
        }
        Ok(())
    }

    /// Fails if another node has written to the shard. Call it before answering from memory.
    ///
    /// Any probe or append that started after this call began answers it, so the readers that wait share one.
    pub async fn check_owner(&self) -> Result<()> {
        if self.env.cluster.is_none() {
            return self.env.check_term().await;
        }
        let asked = Instant::now();
        let mut journal = self.journal.lock().await;
        if let Err(error) = self.settle(&mut journal).await {
            // To settle takes a write, and a store that refuses those can still be read.
            let is_last = journal.is_in_doubt()
                && !self.is_closed()
                && Journal::ends_at(&self.env.store, &self.folder, journal.position()).await?;
            return if is_last { Ok(()) } else { Err(error) };
        }
        if self.chores.lock().owned_at <= asked {
            let (started, checked) = (Instant::now(), journal.check_owner().await);
            self.observe(&journal, checked)?;
            self.chores.lock().owned_at = started;
        }
        Ok(())
    }

    /// Takes the journal, with the state up to date with it.
    pub async fn journal(&self) -> Result<MutexGuard<'_, Journal>> {
        let mut journal = self.journal.lock().await;
        self.settle(&mut journal).await?;
        Ok(journal)
    }

    async fn settle(&self, journal: &mut Journal) -> Result<()> {
        if self.is_closed() {
            return Err(node_lost(format!("the shard [{}] is closed", self.folder)));
        }
        let settled = journal.settle().await;
        if let Ok(Some(entry)) = &settled {
            let changes = Change::from_entry(&self.env, &self.folder, entry.clone());
            self.apply(changes.inspect_err(|_| self.closed.store(true, Ordering::SeqCst))?);
        }
        self.observe(journal, settled).map(drop)
    }

    pub async fn commit(&self, journal: &mut Journal, changes: Vec<Change>) -> Result<()> {
        if !changes.is_empty() {
            let started = Instant::now();
            let appended = journal.append(changes.iter().flat_map(Change::to_records).collect()).await;
            self.observe(journal, appended)?;
            self.chores.lock().owned_at = started;
            self.apply(changes);
        }
        Ok(())
    }

    /// Notes how a call left the journal. A fenced shard closes, and the next request opens it afresh.
    pub fn observe<T>(&self, journal: &Journal, outcome: Result<T>) -> Result<T> {
        self.closed.fetch_or(journal.is_fenced(), Ordering::SeqCst);
        let mut chores = self.chores.lock();
        (chores.in_doubt, chores.epoch) = (journal.is_in_doubt(), journal.epoch());
        outcome
    }

    /// Applies the changes of one journal entry.
    fn apply(&self, changes: Vec<Change>) {
        let is_rewrite = changes.iter().all(|change| matches!(change.record, Record::Rewrite(_)));
        let paths =
            |parts: &[Part]| -> Vec<_> { parts.iter().filter_map(|part| Some(part.segment()?.path.clone())).collect() };
        let (mut state, mut chores) = (self.state.write(), self.chores.lock());
        for change in changes {
            let added = paths(&change.parts);
            chores.garbage.extend(paths(&state.apply(&self.env, change)));
            chores.garbage.retain(|path| !added.contains(path));
        }
        chores.unsealed.set(state.unsealed_bytes());
        if !is_rewrite {
            (chores.entries, chores.last_write) = (chores.entries + 1, Instant::now());
        }
        if chores.is_full(&self.env) {
            self.env.wake.notify_one();
        }
        self.progress.send_replace(state.next_seq_no);
    }

    pub fn consider_merging(&self, after: Duration) {
        let (at, mut chores) = (Instant::now() + after, self.chores.lock());
        chores.merge_at = Some(chores.merge_at.map_or(at, |earlier| earlier.min(at)));
    }

    pub async fn save_summary(&self) {
        let journal = self.journal.lock().await;
        // The catalog can publish a prepared stage, which changes the counts while the journal stays as it is.
        if !self.state.read().prepared.is_empty() {
            return;
        }
        let summary = Summary { journal_position: journal.position(), stats: self.state.read().stats() };
        drop(journal);
        self.env.working.set_summary(&self.folder, &summary).await;
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    /// Returns when the shard will write nothing more.
    pub async fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        drop((self.sealing.lock().await, self.merging.lock().await, self.journal.lock().await));
    }
}

impl Chores {
    pub fn is_full(&self, env: &Env) -> bool {
        self.unsealed.bytes() >= env.limits.segment_bytes || self.entries >= env.limits.journal_entries
    }
}
