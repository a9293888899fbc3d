//! A role's sled store, which is replaced by an empty one whenever it fails.
//!
//! sled refuses all work, or hangs, after one failed write, and finds some damage only when it reads the page. It holds nothing
//! that a role cannot rebuild or do without, so the cure is always the same. While the disk is full, the new store is
//! in memory.
//!
//! A [`Tree`] stays with the store that it was opened in. So it has all that was put in it, or fails: it never turns
//! empty. Every call here may wait for the disk.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sluicer_error::{Error, Kind, Result};

/// sled's own default is a gigabyte for each store.
const CACHE_BYTES: u64 = 32 << 20;
const STORE: &str = "sled";
/// Each replacement has a folder of its own in here, since a store that has failed may still write to the old one.
const REPLACEMENTS: &str = "sled-replacements";
const MEMORY: &str = "/dev/shm";
/// With less room than this, the disk counts as full.
const LEAST_ROOM_BYTES: usize = 4 << 20;
const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_secs(10);

/// Clones are cheap.
#[derive(Clone)]
pub struct Sled {
    folder: PathBuf,
    current: Arc<Mutex<Current>>,
}

struct Current {
    store: Arc<Generation>,
    /// Set while the store is in memory.
    look_for_room_at: Option<Instant>,
}

struct Generation {
    db: sled::Db,
    path: PathBuf,
    has_failed: AtomicBool,
}

#[derive(Clone)]
pub struct Tree {
    tree: sled::Tree,
    store: Arc<Generation>,
}

impl Sled {
    /// Opens the store in a role's folder, and reads it through to find any damage.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(STORE);
        if folder.join(REPLACEMENTS).exists() {
            remove_stores(folder);
        }
        let open = || Generation::open(path.clone(), false);
        let opened = open().or_else(|error| {
            tracing::warn!(path = %path.display(), %error, "rebuilding a sled store that cannot be read");
            remove_stores(folder);
            open()
        });
        let current = opened.map(|store| Current { store, look_for_room_at: None }).or_else(|_| replacement(folder))?;
        Ok(Self { folder: folder.into(), current: Arc::new(current.into()) })
    }

    /// A store that goes when it is dropped.
    pub fn temporary() -> Result<Self> {
        let current = Current { store: Generation::temporary_in(&std::env::temp_dir())?, look_for_room_at: None };
        let folder = std::env::temp_dir().join(format!("sluicer-{:016x}", rand::random::<u64>()));
        Ok(Self { folder, current: Arc::new(current.into()) })
    }

    fn current(&self) -> Result<Arc<Generation>> {
        let mut current = self.current.lock();
        let due = current.look_for_room_at.as_mut().filter(|at| **at <= Instant::now());
        let can_return = due.map(|at| *at = Instant::now() + LOOK_FOR_ROOM_EVERY).is_some() && has_room(&self.folder);
        if can_return || current.store.has_failed.load(Ordering::SeqCst) {
            *current = replacement(&self.folder)?;
        }
        Ok(current.store.clone())
    }

    pub fn tree(&self, name: impl AsRef<[u8]>) -> Result<Tree> {
        let open = || {
            let store = self.current()?;
            Ok(Tree { tree: store.run(|| store.db.open_tree(&name))?, store })
        };
        open().or_else(|_: Error| open())
    }

    /// For entries that stand alone. If `work` fails, it runs once more, on the empty tree of the next store.
    pub fn with<T>(&self, tree: &str, work: impl Fn(&sled::Tree) -> sled::Result<T>) -> Result<T> {
        self.tree(tree)?.with(&work).or_else(|_| self.tree(tree)?.with(&work))
    }

    pub fn tree_names(&self) -> Result<Vec<sled::IVec>> {
        let store = self.current()?;
        Ok(store.db.tree_names().into_iter().filter(|name| *name != store.db.name()).collect())
    }
}

impl Tree {
    /// After an error, open the tree again and fill it afresh.
    pub fn with<T>(&self, work: impl FnOnce(&sled::Tree) -> sled::Result<T>) -> Result<T> {
        self.store.run(|| work(&self.tree))
    }

    pub fn has_failed(&self) -> bool {
        self.store.has_failed.load(Ordering::SeqCst)
    }

    pub fn remove(self) -> Result<()> {
        // To drop a full tree, sled would hold all of it in memory.
        self.with(|tree| tree.clear().and_then(|()| self.store.db.drop_tree(tree.name()))).map(drop)
    }
}

impl Generation {
    fn open(path: PathBuf, is_temporary: bool) -> Result<Arc<Self>> {
        let config = sled::Config::new().path(&path).temporary(is_temporary).cache_capacity(CACHE_BYTES);
        let db = caught(|| config.open().and_then(|db| db.checksum().map(|_| db)))?;
        Ok(Arc::new(Self { db, path, has_failed: AtomicBool::new(false) }))
    }

    fn temporary_in(parent: &Path) -> Result<Arc<Self>> {
        let private = Permissions::from_mode(0o700);
        let create = |()| tempfile::Builder::new().prefix("sluicer-").permissions(private).tempdir_in(parent);
        let folder = fs::create_dir_all(parent).and_then(create).map_err(failed)?;
        Self::open(folder.keep(), true)
    }

    /// It is never closed. To close, sled would wait for the failed write for ever, under a lock that all stores share.
    fn abandon(&self) {
        std::mem::forget(self.db.clone());
        File::options().write(true).truncate(true).open(self.path.join("db")).ok();
        fs::remove_dir_all(&self.path).ok();
    }

    fn run<T>(&self, work: impl FnOnce() -> sled::Result<T>) -> Result<T> {
        if self.has_failed.load(Ordering::SeqCst) {
            return Err(failed("it is being replaced"));
        }
        let outcome = caught(|| match work() {
            // A tree that was removed on purpose says nothing about the store.
            Err(gone @ sled::Error::CollectionNotFound(_)) => Ok(Err(failed(gone))),
            outcome => outcome.map(Ok),
        });
        outcome.inspect_err(|error| {
            if !self.has_failed.swap(true, Ordering::SeqCst) {
                tracing::warn!(%error, "replacing a sled store");
                self.abandon();
            }
        })?
    }
}

fn replacement(folder: &Path) -> Result<Current> {
    remove_stores(folder);
    let parent = folder.join(REPLACEMENTS);
    if fs::create_dir_all(&parent).is_ok() && has_room(folder) {
        return Ok(Current { store: Generation::temporary_in(&parent)?, look_for_room_at: None });
    }
    tracing::warn!(folder = %folder.display(), "the disk is full, so the sled store is in memory until there is room");
    let look_for_room_at = Some(Instant::now() + LOOK_FOR_ROOM_EVERY);
    Ok(Current { store: Generation::temporary_in(Path::new(MEMORY))?, look_for_room_at })
}

/// What cannot be removed makes the next step fail.
fn remove_stores(folder: &Path) {
    for path in [STORE, REPLACEMENTS].map(|name| folder.join(name)) {
        fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).ok();
    }
}

fn has_room(folder: &Path) -> bool {
    tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&vec![0; LEAST_ROOM_BYTES])).is_ok()
}

/// sled panics at some kinds of damage.
fn caught<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| failed("it panicked"))?.map_err(failed)
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(Kind::Unavailable, "i_o_exception", format!("this node's sled store failed: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_that_fails_gives_way_to_an_empty_one_and_its_trees_never_turn_empty() {
        let folder = tempfile::tempdir().unwrap();
        let sled = Sled::open(folder.path()).unwrap();
        let old = sled.tree("t").unwrap();
        old.with(|tree| tree.insert("key", "old")).unwrap();
        let fails_on_old = |tree: &sled::Tree| match tree.get("key")? {
            Some(_) => Err(sled::Error::ReportableBug("damage".into())),
            None => tree.insert("key", "new"),
        };
        sled.with("t", fails_on_old).unwrap();

        assert!(old.has_failed());
        assert!(old.with(|tree| tree.get("key")).is_err());
        assert_eq!(sled.with("t", |tree| tree.get("key")).unwrap().unwrap(), "new");
    }

    /// A large value goes to a file of its own.
    #[test]
    fn a_write_that_fails_halfway_holds_up_no_other_store() {
        let folder = tempfile::tempdir().unwrap();
        let sled = Sled::open(folder.path()).unwrap();
        for _ in 0..2 {
            remove_stores(folder.path());
            sled.with("t", |tree| tree.insert("large", vec![1; 600_000])).unwrap();
            std::thread::sleep(Duration::from_millis(600));
            sled.with("t", |tree| tree.apply_batch(sled::Batch::default())).unwrap();
        }
    }
}
