//! The objects of one journal: finding its end, replaying it and trimming it.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sluicer_error::{Error, Result};
use tokio::task::spawn_blocking;

use crate::format::{self, INLINE_BYTES, MARKER_BYTES, Object};
use crate::journal::overtaken;
use crate::run;
use crate::store::{Listed, Store};

/// Objects read ahead during a replay.
const READ_AHEAD: usize = 4;

pub const LOG: &str = "log";
pub const SNAPSHOTS: &str = "snapshots";

/// The records of one append.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub number: u64,
    pub records: Vec<Bytes>,
}

/// What a journal held when it was opened. Apply all of it before appending.
pub struct Recovery {
    /// The state given to the newest [`Journal::snapshot`](crate::Journal::snapshot).
    pub snapshot: Option<Bytes>,
    /// The entries that the snapshot does not cover, in order. Only a few are in memory at a time.
    pub entries: BoxStream<'static, Result<Entry>>,
}

/// The log, as one listing shows it.
pub struct Log {
    /// The number of its last entry or marker.
    pub end: u64,
    /// Set if it ends in a run.
    last_run: Option<String>,
    /// The numbers that each run has, by the first.
    runs: BTreeMap<u64, Range<u64>>,
}

#[derive(Clone)]
pub struct Folder {
    pub store: Store,
    pub path: String,
}

impl Folder {
    pub fn object(&self, kind: &str, number: u64) -> String {
        format!("{}/{kind}/{number:020}", self.path)
    }

    pub fn run(&self, first: u64) -> String {
        self.object(LOG, first) + run::SUFFIX
    }

    /// In order. A run comes before an object of the same number, which ends it.
    async fn list(&self, kind: &str) -> Result<Vec<(u64, Listed)>> {
        let listing = self.store.list(&format!("{}/{kind}", self.path)).await?;
        let numbered = |object: Listed| Some((object.name.trim_end_matches(run::SUFFIX).parse().ok()?, object));
        let mut listing = Vec::from_iter(listing.into_iter().filter_map(numbered));
        listing.sort_unstable_by_key(|(number, object)| (*number, !is_run(object)));
        Ok(listing)
    }

    pub async fn log(&self) -> Result<Log> {
        let listing = self.list(LOG).await?;
        let (end, last_run) = match listing.last() {
            Some((first, last)) if is_run(last) => {
                let mut frames = run::frames(&last.path, self.store.get(&last.path).await?.unwrap_or_default());
                let end = frames.try_fold(first.saturating_sub(1), |end, frame| frame.map(|_| end + 1))?;
                (end, Some(last.path.clone()))
            }
            last => (last.map_or(0, |(number, _)| *number), None),
        };
        let ends = listing.iter().skip(1).map(|(next, _)| *next).chain([end + 1]);
        let runs = listing.iter().zip(ends).filter(|((_, object), _)| is_run(object));
        Ok(Log { end, last_run, runs: runs.map(|(&(first, _), end)| (first, first..end)).collect() })
    }

    /// The writer of the last run may have died before it synced. A disk that fails this must still be read.
    pub async fn sync_end(&self, log: &Log) {
        if let Some(file) = self.store.folder.as_ref().zip(log.last_run.as_ref()).map(|(root, run)| root.join(run)) {
            spawn_blocking(move || run::sync(&file)).await.ok();
        }
    }

    /// The last number that a snapshot stands for.
    pub async fn covered(&self) -> Result<u64> {
        Ok(self.list(SNAPSHOTS).await?.last().map_or(0, |(number, _)| *number))
    }

    pub async fn read(&self, kind: &str, number: u64) -> Result<Option<Object>> {
        let path = self.object(kind, number);
        let Some(bytes) = self.store.get(&path).await? else { return Ok(None) };
        decode(path, number, bytes).await.map(Some)
    }

    /// Reads an object that must be there, unless an earlier writer is still trimming.
    async fn require(&self, kind: &str, number: u64, covered: u64) -> Result<Option<Vec<Bytes>>> {
        if let Some(object) = self.read(kind, number).await? {
            return Ok(object.records);
        }
        Err(self.missing(&self.object(kind, number), "", covered).await?)
    }

    /// The error for an object that a replay from the snapshot of `covered` did not find.
    async fn missing(&self, path: &str, alternative: &str, covered: u64) -> Result<Error> {
        Ok(match self.covered().await? > covered {
            true => overtaken(format!("[{path}] was trimmed while it was replayed; open the journal again")),
            false => Error::corrupt(format!("the journal has a gap: [{path}] is missing{alternative}")),
        })
    }

    pub async fn recover(self, log: Log, covered: u64, last: u64) -> Result<Recovery> {
        let snapshot = match covered {
            0 => None,
            _ => self.require(SNAPSHOTS, covered, covered).await?.and_then(|mut records| records.pop()),
        };
        let mut next = covered + 1;
        let pieces = std::iter::from_fn(move || {
            let number = next;
            let run = log.runs.range(..=number).next_back().map(|(_, run)| run).filter(|run| run.contains(&number));
            next = run.map_or(number + 1, |run| run.end);
            (number <= last).then(|| (number, run.cloned()))
        });
        let reads = stream::iter(pieces).map(move |(number, run)| {
            let folder = self.clone();
            async move {
                match run {
                    Some(run) => folder.replay_run(run, covered).await,
                    None => folder.replay_object(number, covered).await.map(Vec::from_iter),
                }
            }
        });
        let entries = reads.buffered(READ_AHEAD).map_ok(|entries| stream::iter(entries).map(Ok)).try_flatten();
        Ok(Recovery { snapshot, entries: entries.boxed() })
    }

    async fn replay_object(&self, number: u64, covered: u64) -> Result<Option<Entry>> {
        let records = self.require(LOG, number, covered).await?;
        // A late claimant's marker can sit where an entry was trimmed, and would hide the gap.
        if records.is_none() && self.covered().await? >= number {
            return Err(overtaken(format!("[{}] was trimmed while it was replayed", self.path)));
        }
        Ok(records.map(|records| Entry { number, records }))
    }

    async fn replay_run(&self, run: Range<u64>, covered: u64) -> Result<Vec<Entry>> {
        let path = self.run(run.start);
        let mut frames = run::frames(&path, self.store.get(&path).await?.unwrap_or_default());
        let mut entries = Vec::new();
        for number in run {
            let Some(frame) = frames.next().transpose()? else {
                let alternative = format!(", or [{path}] is cut short");
                return Err(self.missing(&self.object(LOG, number), &alternative, covered).await?);
            };
            if number > covered {
                let records = decode(path.clone(), number, frame).await?.records;
                entries.extend(records.map(|records| Entry { number, records }));
            }
        }
        Ok(entries)
    }

    /// Markers stay for ever: each is what some earlier writer's next append must collide with.
    pub async fn trim(&self, covered: u64) -> Result<()> {
        let log = self.list(LOG).await?;
        let ends = log.iter().skip(1).map(|(next, _)| *next).chain([u64::MAX]);
        let is_covered = |((number, object), end): &(&(u64, Listed), u64)| match is_run(object) {
            true => *number <= covered && *end <= covered + 1,
            false => *number <= covered && object.bytes != MARKER_BYTES,
        };
        let mut paths: Vec<_> = log.iter().zip(ends).filter(is_covered).map(|((_, own), _)| own.path.clone()).collect();
        let snapshots = self.list(SNAPSHOTS).await?.into_iter();
        paths.extend(snapshots.filter(|(number, _)| *number < covered).map(|(_, object)| object.path));
        self.store.delete(paths).await?;
        for kind in [LOG, SNAPSHOTS] {
            self.store.remove_abandoned_writes(&format!("{}/{kind}", self.path)).await;
        }
        Ok(())
    }
}

fn is_run(object: &Listed) -> bool {
    object.name.ends_with(run::SUFFIX)
}

async fn decode(path: String, number: u64, bytes: Bytes) -> Result<Object> {
    let is_small = bytes.len() < INLINE_BYTES;
    let decode = move || format::decode(&path, number, &bytes);
    if is_small { decode() } else { spawn_blocking(decode).await.map_err(Error::internal)? }
}
