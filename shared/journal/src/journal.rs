//! Claiming a journal, appending to it and replaying it.

use std::path::PathBuf;

use bytes::Bytes;
use sluicer_error::{Error, Kind, Result};

use crate::folder::{Entry, Folder, LOG, Recovery, SNAPSHOTS};
use crate::format::{self, INLINE_BYTES, Object};
use crate::run::Run;
use crate::space::is_disk_full;
use crate::store::{Store, store_error};

/// When a new writer shuts out the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Before reading. This wins against a writer that is still busy.
    Now,
    /// With its first append, so that opening writes nothing. If anyone appended meanwhile, it is the one fenced.
    OnFirstAppend,
}

/// The writing end of a journal. `&mut self` keeps one append in flight.
pub struct Journal {
    folder: Folder,
    writer: u128,
    position: u64,
    epoch: Option<u64>,
    /// A put of the next number was started, and its outcome is unknown.
    in_doubt: bool,
    fenced: bool,
    /// The store's folder, if entries go into runs.
    root: Option<PathBuf>,
    run: Option<Run>,
}

impl Journal {
    /// Opens the journal in `folder`. One that does not exist is empty.
    pub async fn open(store: &Store, folder: &str, claim: Claim) -> Result<(Self, Recovery)> {
        let folder = Folder { store: store.clone(), path: folder.into() };
        loop {
            // The log is listed first: whatever is trimmed from it meanwhile is then covered by the snapshot.
            let log = folder.log().await?;
            folder.sync_end(&log).await;
            let mut covered = folder.covered().await?;
            let mut journal = Self {
                folder: folder.clone(),
                writer: rand::random(),
                position: log.end.max(covered),
                epoch: None,
                in_doubt: false,
                fenced: false,
                root: None,
                run: None,
            };
            if claim == Claim::Now {
                while !journal.put_marker().await? {
                    journal.position += 1;
                }
                covered = folder.covered().await?;
                if covered > journal.position {
                    continue;
                }
                journal.position += 1;
                journal.epoch = Some(journal.position);
            }
            let recovery = folder.recover(log, covered, journal.position).await?;
            return Ok((journal, recovery));
        }
    }

    /// Whether nothing was written after `position`. This costs less than opening the journal.
    pub async fn ends_at(store: &Store, folder: &str, position: u64) -> Result<bool> {
        let folder = Folder { store: store.clone(), path: folder.into() };
        Ok(folder.log().await?.end <= position && folder.covered().await? <= position)
    }

    /// In a folder, lets entries share files, which is faster. Such entries are not fenced, so the caller must know
    /// that nothing else writes this journal for as long as it does.
    pub fn write_in_runs(&mut self) {
        self.root = self.folder.store.folder.clone().filter(|_| self.folder.store.may_have_runs);
    }

    /// Gives the position, and starts a new file after it, so that a snapshot of it can trim all that it covers.
    pub fn cut(&mut self) -> u64 {
        self.run = None;
        self.position
    }

    /// The number of the last object known to be durable.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The number of this writer's claim, once made. A later writer's is higher.
    pub fn epoch(&self) -> Option<u64> {
        self.epoch
    }

    /// Whether the journal has moved on without this writer. Drop the state built from it and open it again.
    pub fn is_fenced(&self) -> bool {
        self.fenced
    }

    /// Whether the last append failed, or was dropped, with its outcome unknown.
    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Durably stores `records` as one entry, all or none, and returns its number.
    ///
    /// After an error the entry is not in the journal and never will be, unless [`Self::is_in_doubt`]. Then call
    /// [`Self::settle`]. Otherwise the next append does, and is fenced if the entry turns out to be there.
    pub async fn append(&mut self, records: Vec<Bytes>) -> Result<u64> {
        if self.settle().await?.is_some() || self.fenced {
            return Err(self.fence());
        }
        self.claim().await?;
        let number = self.position + 1;
        self.in_doubt = true;
        let cause = match self.put(number, Object { writer: self.writer, records: Some(records) }).await {
            Ok(true) => {
                (self.position, self.in_doubt) = (number, false);
                return Ok(number);
            }
            // A store's own retry can collide with its first attempt, so this too needs a look.
            Ok(false) => self.fenced_error(),
            Err(cause) if is_disk_full(&cause) => {
                self.in_doubt = false;
                return Err(cause);
            }
            Err(cause) => cause,
        };
        match self.settle().await {
            Ok(Some(entry)) => Ok(entry.number),
            Err(_) if self.in_doubt => Err(store_error(format!("{cause}; the write may still take effect"))),
            Err(fenced) => Err(fenced),
            Ok(None) => Err(cause),
        }
    }

    /// Returns false if the number is taken.
    async fn put(&mut self, number: u64, object: Object) -> Result<bool> {
        if let Some(root) = self.root.clone() {
            let run = self.run.take().filter(|run| !run.is_full()).unwrap_or_else(|| Run::new(self.folder.run(number)));
            let object = object.clone();
            let added = tokio::task::spawn_blocking(move || run.add(&root, number, &object)).await;
            self.run = added.map_err(Error::internal)??;
            if self.run.is_some() {
                return Ok(true);
            }
        }
        self.folder.store.create(&self.folder.object(LOG, number), encode(number, object).await?).await
    }

    /// Finds out what became of an append in doubt, and returns its entry if it is in the journal.
    pub async fn settle(&mut self) -> Result<Option<Entry>> {
        if !self.in_doubt {
            return Ok(None);
        }
        // Absence proves nothing, as the put may be on its way. Taking its number does.
        let number = self.position + 1;
        let found = self.occupy(number).await?;
        // A successor may have replayed the entry and trimmed it.
        let is_overtaken = found.writer != self.writer || self.folder.covered().await? >= number;
        self.in_doubt = false;
        if is_overtaken {
            return Err(self.fence());
        }
        self.position = number;
        Ok(found.records.map(|records| Entry { number, records }))
    }

    /// Fails if another writer has claimed the journal. On a shared store, call it before answering from memory.
    pub async fn check_owner(&mut self) -> Result<()> {
        let next = self.folder.read(LOG, self.position + 1).await?;
        let is_overtaken = match next {
            Some(object) => object.writer != self.writer,
            // After a claim, the next writer's first object is a marker, and those are never trimmed.
            None => self.epoch.is_none() && self.folder.covered().await? > self.position,
        };
        if is_overtaken || self.fenced { Err(self.fence()) } else { Ok(()) }
    }

    /// Stores `state` in place of the entries up to `covers`, which is usually [`Self::position`], and trims them.
    ///
    /// The future borrows nothing, so appends can go on meanwhile. If it fails, nothing is lost. If a snapshot
    /// already covers exactly that number, it stays.
    pub fn snapshot(&self, covers: u64, state: Bytes) -> impl Future<Output = Result<()>> + Send + use<> {
        assert!(covers <= self.position, "a snapshot covers only durable entries");
        let (folder, writer) = (self.folder.clone(), self.writer);
        async move {
            if covers == 0 {
                return Ok(());
            }
            let chunks = encode(covers, Object { writer, records: Some(vec![state]) }).await?;
            folder.store.create(&folder.object(SNAPSHOTS, covers), chunks).await?;
            folder.trim(covers).await
        }
    }

    /// Claims the journal if this writer has not yet, and returns its epoch.
    pub async fn claim(&mut self) -> Result<u64> {
        if let Some(epoch) = self.epoch {
            return Ok(epoch);
        }
        // The number may be free only because it was trimmed.
        if !self.put_marker().await? || self.folder.covered().await? > self.position {
            return Err(self.fence());
        }
        self.position += 1;
        self.epoch = Some(self.position);
        Ok(self.position)
    }

    /// Returns whether the next number is this writer's.
    async fn put_marker(&self) -> Result<bool> {
        Ok(self.occupy(self.position + 1).await?.writer == self.writer)
    }

    /// Writes a marker at `number` unless something is there, and returns what is there now.
    async fn occupy(&self, number: u64) -> Result<Object> {
        let marker = Object { writer: self.writer, records: None };
        let path = self.folder.object(LOG, number);
        if self.folder.store.create(&path, format::encode(number, &marker)?).await? {
            return Ok(marker);
        }
        let found = self.folder.read(LOG, number).await?;
        found.ok_or_else(|| overtaken(format!("[{path}] was trimmed meanwhile")))
    }

    fn fence(&mut self) -> Error {
        self.fenced = true;
        self.fenced_error()
    }

    fn fenced_error(&self) -> Error {
        overtaken(format!("the journal [{}] has moved on without this writer", self.folder.path))
    }
}

const OVERTAKEN: &str = "journal_overtaken_exception";

pub(crate) fn overtaken(reason: String) -> Error {
    Error::new(Kind::Unavailable, OVERTAKEN, reason)
}

/// Whether another writer is the cause, so that opening the journal again may help.
pub fn is_overtaken(error: &Error) -> bool {
    error.error_type() == OVERTAKEN
}

async fn encode(number: u64, object: Object) -> Result<Vec<Bytes>> {
    if object.records.iter().flatten().map(Bytes::len).sum::<usize>() < INLINE_BYTES {
        return format::encode(number, &object);
    }
    tokio::task::spawn_blocking(move || format::encode(number, &object)).await.map_err(Error::internal)?
}
