//! A full disk under a local store.
//!
//! To delete an index takes a commit, and so does a restart. The store therefore keeps a file in reserve, which gives
//! way to such commits and to no others, and which grows back when something is deleted.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::PathBuf;

use sluicer_error::{Error, Kind, Result};
use tokio::task::spawn_blocking;

use crate::Store;

/// No listing shows a name that ends so.
const RESERVE: &str = "reserve#0";
const RESERVE_BYTES: u64 = 2 << 20;
const STEP_BYTES: u64 = 16 << 10;
const DISK_FULL: &str = "disk_full_exception";

pub(crate) fn lacks_space(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| error.source()).filter_map(|e| e.downcast_ref());
    causes.any(|cause: &io::Error| matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

pub(crate) fn disk_full(path: &str) -> Error {
    let reason = format!("the store's disk is full, so [{path}] was not written; free some space, or delete an index");
    Error::new(Kind::Unavailable, DISK_FULL, reason)
}

/// Such a write is known to have had no effect.
pub(crate) fn is_disk_full(error: &Error) -> bool {
    error.error_type() == DISK_FULL
}

impl Store {
    /// Succeeds if a write that failed with `error` is worth another try, because the reserve has made room for it.
    pub async fn make_room(&self, error: Error) -> Result<()> {
        let shrink = |path| {
            let file = OpenOptions::new().write(true).open(path)?;
            file.set_len(file.metadata()?.len().checked_sub(STEP_BYTES).ok_or(io::ErrorKind::StorageFull)?)
        };
        if is_disk_full(&error) && self.change_reserve(shrink).await { Ok(()) } else { Err(error) }
    }

    /// Takes what room there is, up to the reserve's size.
    pub(crate) async fn fill_reserve(&self) {
        let fill = |path| {
            let mut file = OpenOptions::new().append(true).create(true).open(path)?;
            file.write_all(&vec![0; RESERVE_BYTES.saturating_sub(file.metadata()?.len()) as usize])
        };
        self.change_reserve(fill).await;
    }

    async fn change_reserve(&self, change: fn(PathBuf) -> io::Result<()>) -> bool {
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(RESERVE)) else { return false };
        matches!(spawn_blocking(move || change(path)).await, Ok(Ok(())))
    }
}
