//! A continuous transform's durable state: a base, and a journal of the changes since.
//!
//! ```text
//! transforms/<uuid>/journal/     an entry for each checkpoint: its head, and the pages that it applied
//! transforms/<uuid>/bases/<n>/   all groups as of journal entry n
//! ```
//!
//! A checkpoint costs what it changed. Once the journal outweighs the base, or a checkpoint is too large for one entry,
//! a new base is written first and the entry only names it. Either way the entry is the commit.
//!
//! After any error the tables may be half changed: drop the state and recover it.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use parking_lot::Mutex;
use prost::Message;
use sluicer_aggregate::Grouping;
use sluicer_catalog::now_millis;
use sluicer_error::{Error, Result};
use sluicer_journal::{Claim, Journal, Store, check_version};
use sluicer_proto::internal::query::v1::FeedPosition;
use sluicer_proto::transform::v1::Checkpoint;
use sluicer_rpc::blocking;
use tokio::sync::mpsc;

use super::table::Overflow;
use super::tables::{Change, Tables};
use crate::transforms::definition::Definition;
use crate::transforms::destination::version_at;
use crate::transforms::record::Progress;
use crate::transforms::source::compile;

const FORMAT: u32 = 1;
const LARGEST_ENTRY: usize = 32 << 20;
/// The journal may grow to twice the base, and to at least this.
const SMALLEST_JOURNAL: usize = 32 << 20;
/// What replaying an entry costs, in bytes, however small it is.
const ENTRY_COST: usize = 32 << 10;
/// Leaves room between two commits for the versions that retention and users add.
const VERSION_STEP: i64 = 1_000;

pub fn folder(uuid: &str) -> String {
    format!("transforms/{uuid}")
}

/// Everything about a checkpoint but its groups.
#[derive(Clone, PartialEq, Message)]
pub struct Head {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    /// Its number is 0 before the first.
    #[prost(message, required, tag = "2")]
    pub checkpoint: Checkpoint,
    #[prost(message, required, tag = "3")]
    pub position: FeedPosition,
    #[prost(string, tag = "4")]
    pub bindings: String,
    #[prost(int64, tag = "5")]
    pub grouping_now_millis: i64,
    /// The uuids of the aged indices that still exist.
    #[prost(string, repeated, tag = "6")]
    pub aged_indices: Vec<String>,
    #[prost(bool, tag = "7")]
    pub has_aged_data: bool,
    #[prost(uint64, tag = "8")]
    pub keyless_rows: u64,
    /// As of the commit, when the destination was not yet written.
    #[prost(message, required, tag = "9")]
    pub progress: Progress,
    #[prost(int64, tag = "10")]
    pub first_version: i64,
    #[prost(uint64, tag = "11")]
    pub base: u64,
    #[prost(uint64, tag = "12")]
    pub base_bytes: u64,
    #[prost(uint64, tag = "13")]
    pub previous_base: u64,
}

impl Head {
    fn read(folder: &str, record: Option<&Bytes>) -> Result<Self> {
        let head = record.and_then(|record| Self::decode(record.clone()).ok());
        let head = head.ok_or_else(|| Error::corrupt(format!("the journal of [{folder}] is corrupt")))?;
        check_version(folder, head.format, FORMAT).map(|()| head)
    }
}

/// The groups, with the grouping that they were compiled under.
#[derive(Clone)]
pub struct Working {
    pub grouping: Arc<Grouping>,
    pub tables: Arc<Mutex<Tables>>,
}

pub struct State {
    store: Store,
    folder: String,
    journal: Journal,
    overflow: Overflow,
    /// The last that was committed.
    pub head: Head,
    /// `None` before the first checkpoint.
    pub working: Option<Working>,
    /// The changes since the last commit. `None` if only a new base can commit them.
    pending: Option<Vec<(Change, Bytes)>>,
    journal_bytes: usize,
}

impl State {
    /// Shuts out any earlier writer.
    pub async fn recover(store: &Store, uuid: &str, definition: &Definition, overflow: Overflow) -> Result<Self> {
        let (store, folder) = (store.clone(), folder(uuid));
        let (journal, mut recovery) = Journal::open(&store, &format!("{folder}/journal"), Claim::Now).await?;
        let head = Head { format: FORMAT, first_version: version_at(now_millis()), ..Head::default() };
        let mut state = Self { store, folder, journal, overflow, head, working: None, pending: None, journal_bytes: 0 };
        if recovery.snapshot.is_some() {
            state.load_base(Head::read(&state.folder, recovery.snapshot.as_ref())?, definition).await?;
        }
        let mut ends_in_base = false;
        while let Some(entry) = recovery.entries.try_next().await? {
            let head = Head::read(&state.folder, entry.records.first())?;
            ends_in_base = head.base != state.head.base;
            if ends_in_base {
                state.load_base(head, definition).await?;
            } else {
                state.journal_bytes += ENTRY_COST + state.replay(&entry.records[1..], head.checkpoint.number).await?;
                state.head = head;
            }
        }
        if ends_in_base {
            state.journal.snapshot(state.journal.position(), state.head.encode_to_vec().into()).await?;
        }
        // A base that was never committed has the number that the claim has just taken.
        for garbage in [state.head.previous_base, state.journal.position()] {
            state.store.delete_folder(&state.base_folder(garbage)).await?;
        }
        state.pending = Some(Vec::new());
        Ok(state)
    }

    fn base_folder(&self, number: u64) -> String {
        format!("{}/bases/{number}", self.folder)
    }

    async fn load_base(&mut self, head: Head, definition: &Definition) -> Result<()> {
        self.start_empty(compile(definition, &head.bindings, head.grouping_now_millis)?);
        let (folder, mut bytes) = (self.base_folder(head.base), 0);
        let mut entries = Journal::open(&self.store, &folder, Claim::OnFirstAppend).await?.1.entries;
        while let Some(entry) = entries.try_next().await? {
            bytes += self.replay(&entry.records, head.checkpoint.number).await?;
        }
        if bytes as u64 != head.base_bytes {
            return Err(Error::corrupt(format!("[{folder}] has {bytes} of its {} bytes", head.base_bytes)));
        }
        (self.head, self.journal_bytes) = (head, 0);
        Ok(())
    }

    /// Returns the size of the pages.
    async fn replay(&mut self, records: &[Bytes], checkpoint: u64) -> Result<usize> {
        let (pairs, _) = records.as_chunks();
        for [change, page] in pairs {
            self.apply(Change::from_number(change.first().copied().unwrap_or(0))?, page.clone(), checkpoint).await?;
        }
        Ok(pairs.iter().map(|[_, page]| page.len()).sum())
    }

    fn start_empty(&mut self, grouping: Arc<Grouping>) {
        self.working =
            Some(Working { tables: Arc::new(Tables::new(&grouping, self.overflow.clone()).into()), grouping });
    }

    /// Runs `work` off the async threads.
    pub fn with_tables<T: Send + 'static, W>(&self, work: W) -> impl Future<Output = Result<T>> + use<T, W>
    where
        W: FnOnce(&mut Tables) -> Result<T> + Send + 'static,
    {
        let working = self.working.clone();
        blocking(move || {
            work(&mut working.ok_or_else(|| Error::corrupt("a transform's journal has no base"))?.tables.lock())
        })
    }

    pub async fn apply(&mut self, change: Change, page: Bytes, checkpoint: u64) -> Result<()> {
        if let Some(pending) = &mut self.pending {
            pending.push((change, page.clone()));
        }
        self.pending.take_if(|pending| size_of_pages(pending) > LARGEST_ENTRY);
        self.with_tables(move |tables| tables.apply(change, &page, checkpoint)).await
    }

    /// See [`Tables::begin_recount`].
    pub async fn begin_recount(&mut self, grouping: Arc<Grouping>, checkpoint: u64) -> Result<()> {
        self.pending = None;
        let Some(working) = &mut self.working else {
            self.start_empty(grouping);
            return Ok(());
        };
        working.grouping = grouping.clone();
        self.with_tables(move |tables| tables.begin_recount(&grouping, checkpoint)).await
    }

    pub fn has_changes(&self) -> bool {
        self.pending.as_ref().is_none_or(|pending| !pending.is_empty())
    }

    /// The version to write documents with. It grows with each commit and each recovery.
    pub fn version(&self) -> i64 {
        self.head.first_version + self.journal.position() as i64 * VERSION_STEP
    }

    pub async fn commit(&mut self, head: Head) -> Result<()> {
        let has_room = self.journal_bytes < SMALLEST_JOURNAL.max(2 * head.base_bytes as usize);
        let Some(changes) = self.pending.replace(Vec::new()).filter(|_| has_room) else {
            return self.commit_base(head).await;
        };
        self.journal_bytes += ENTRY_COST + size_of_pages(&changes);
        let records = changes.into_iter().flat_map(|(change, page)| to_records(change, page));
        self.journal.append([head.encode_to_vec().into()].into_iter().chain(records).collect()).await?;
        self.head = head;
        Ok(())
    }

    async fn commit_base(&mut self, head: Head) -> Result<()> {
        let (base, checkpoint, (sender, mut pages)) =
            (self.journal.position() + 1, head.checkpoint.number, mpsc::channel(1));
        let send = move |change, page| {
            sender.blocking_send((change, page)).map_err(|_| Error::unavailable("the base was given up"))
        };
        let dumped = self.with_tables(move |tables| tables.dump(checkpoint, send));
        let (store, folder) = (&self.store, self.base_folder(base));
        let written = async move {
            let (mut journal, mut bytes) = (Journal::open(store, &folder, Claim::OnFirstAppend).await?.0, 0);
            while let Some((change, page)) = pages.recv().await {
                bytes += page.len() as u64;
                journal.append(to_records(change, page.into()).into()).await?;
            }
            Ok::<_, Error>(bytes)
        };
        let (written, dumped) = tokio::join!(written, dumped);
        let head = Head { base, base_bytes: written?, previous_base: head.base, ..head };
        dumped?;
        let record = Bytes::from(head.encode_to_vec());
        let number = self.journal.append(vec![record.clone()]).await?;
        (self.head, self.journal_bytes) = (head, 0);
        self.journal.snapshot(number, record).await?;
        self.store.delete_folder(&self.base_folder(self.head.previous_base)).await
    }
}

fn size_of_pages(changes: &[(Change, Bytes)]) -> usize {
    changes.iter().map(|(_, page)| page.len()).sum()
}

fn to_records(change: Change, page: Bytes) -> [Bytes; 2] {
    [vec![change as u8].into(), page]
}
