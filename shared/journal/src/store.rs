//! The object store, with the few calls that Sluicer makes and errors that name the object.

use std::fs::{File, TryLockError};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use percent_encoding::percent_decode_str;
use sluicer_error::{Error, Kind, Result};

use crate::cache::DiskCache;
use crate::location::{Location, REFEREED, cannot_open, create_durably, open_objects};
use crate::resident::read_if_in_memory;
use crate::space::{disk_full, lacks_space};
use crate::{check_version, referee};

/// Holds the store's identity, and serves to check that create-only writes are honoured.
pub const PROBE: &str = "create-only";
/// Is there while a backup is being restored.
pub const RESTORING: &str = "restoring";
/// Has an empty object named after each version of the layout and of the catalog's records that has been written here.
pub const FORMATS: &str = "formats";
/// Version 2 can have runs in its journals.
const VERSION: u32 = 2;
/// No listing shows a name that ends so.
const LOCK: &str = "lock#0";

/// A half-written local file of this age has no writer any more.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Where everything durable lives. Objects are written once and never changed, except that a journal's run grows.
#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) objects: Arc<dyn ObjectStore>,
    /// The same store without fsync: a deletion that a power cut undoes is simply made again.
    deletions: Arc<dyn ObjectStore>,
    pub(crate) folder: Option<PathBuf>,
    /// Set once earlier versions, which would overlook runs, are kept out.
    pub(crate) may_have_runs: bool,
    cache: Option<Arc<DiskCache>>,
    referee: Option<PathBuf>,
}

/// An object in a listing.
#[derive(Clone, Debug)]
pub struct Listed {
    pub path: String,
    /// The last part of its path.
    pub name: String,
    pub bytes: u64,
    /// By the store's clock.
    pub modified: SystemTime,
}

impl Store {
    /// Opens `s3://bucket/prefix` or `file:///folder`, creating the folder, and checks that it honours create-only writes.
    pub async fn open(url: &str) -> Result<Self> {
        let mut store = Self::create_at(url)?;
        if store.get(RESTORING).await?.is_some() {
            return Err(cannot_open(url, "it holds part of a backup; run `sluicer restore` again, or empty it"));
        }
        store.may_have_runs = store.check_format(url).await?;
        store.check_create_only().await?;
        store.fill_reserve().await;
        Ok(store)
    }

    /// Returns whether the store is marked with the current version. A full one must still open.
    async fn check_format(&self, url: &str) -> Result<bool> {
        let newest = self.list(FORMATS).await?.iter().filter_map(|object| object.name.parse().ok()).max().unwrap_or(0);
        check_version(url, newest, VERSION)?;
        Ok(newest == VERSION || self.create(&format!("{FORMATS}/{VERSION}"), Vec::new()).await.is_ok())
    }

    /// Whether [`Self::lock`] keeps other servers out.
    pub fn can_be_locked(&self) -> bool {
        self.folder.is_some() && self.referee.is_none()
    }

    /// While the file is open, a folder has either one server that runs alone, or the nodes of a cluster.
    pub fn lock(&self, is_alone: bool) -> Result<Option<File>> {
        let Some(folder) = self.folder.as_ref().filter(|_| self.can_be_locked()) else { return Ok(None) };
        let file = File::options().read(true).append(true).create(true).open(folder.join(LOCK));
        let file = file.map_err(|cause| failed("open", LOCK, &cause))?;
        match if is_alone { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Err(Error::illegal_argument(format!(
                "another Sluicer is using the store {}; to run several, make them a cluster with --controller",
                folder.display()
            ))),
            Err(TryLockError::Error(cause)) => Err(failed("lock", LOCK, &cause)),
        }
    }

    /// Creates the folder of a local store, and writes nothing else.
    pub fn create_at(url: &str) -> Result<Self> {
        if let Location::Folder(folder) = Location::parse(url)? {
            create_durably(&folder).map_err(|cause| cannot_open(url, cause))?;
        }
        Self::connect(url)
    }

    /// Opens a store that exists, and writes nothing.
    pub fn connect(url: &str) -> Result<Self> {
        let (objects, folder) = open_objects(url)?;
        let unsynced = folder.as_ref().map(LocalFileSystem::new_with_prefix).transpose();
        let deletions = match unsynced.map_err(|cause| cannot_open(url, cause))? {
            Some(unsynced) => Arc::new(unsynced),
            None => objects.clone(),
        };
        let referee =
            folder.as_ref().filter(|_| url.starts_with(REFEREED)).map(|folder| folder.with_added_extension("referee"));
        Ok(Self { objects, deletions, folder, may_have_runs: false, cache: None, referee })
    }

    /// Wraps a store that is known to honour create-only writes.
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self { deletions: objects.clone(), objects, folder: None, may_have_runs: false, cache: None, referee: None }
    }

    /// Keeps up to `bytes` of what [`Self::get_ranges`] reads in `folder`, which it empties. A local store needs no cache.
    pub fn cached(self, folder: PathBuf, bytes: u64) -> Result<Self> {
        if self.folder.is_some() || bytes == 0 {
            return Ok(self);
        }
        let cache =
            DiskCache::new(folder.clone(), bytes).map_err(|cause| cannot_open(&folder.to_string_lossy(), cause));
        Ok(Self { cache: Some(Arc::new(cache?)), ..self })
    }

    /// Tells this store from any other, a restored backup included.
    pub async fn identity(&self) -> Result<Bytes> {
        self.get(PROBE).await.map(Option::unwrap_or_default)
    }

    /// A full store must still open for reading, so only a second write that succeeds is an error.
    async fn check_create_only(&self) -> Result<()> {
        if self.get(PROBE).await?.is_none() {
            self.create(PROBE, vec![format!("{:032x}", rand::random::<u128>()).into()]).await?;
        }
        if self.create(PROBE, Vec::new()).await.unwrap_or(false) {
            return Err(Error::illegal_argument(format!(
                "the store [{}] overwrote an object on a create-only write, so it cannot keep data safe",
                self.objects
            )));
        }
        Ok(())
    }

    /// Durably writes a new object, or returns false if it durably exists. After an error it may or may not exist.
    ///
    /// A remote store's client retries, and may collide with its own first attempt: false does not mean another writer.
    pub async fn create(&self, path: &str, chunks: Vec<Bytes>) -> Result<bool> {
        let (key, payload) = (Path::from(path), PutPayload::from_iter(chunks.iter().cloned()));
        match self.call(("put", path, &chunks), self.objects.put_opts(&key, payload, PutMode::Create.into())).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => self.sync_parent(path).await.map(|()| false),
            // A local write cannot arrive late, so a look settles it.
            Err(cause) if lacks_space(&cause) && self.get(path).await == Ok(None) => Err(disk_full(path)),
            Err(cause) => Err(failed("write", path, &cause)),
        }
    }

    async fn call<T>(
        &self,
        description: (&str, &str, &[Bytes]),
        call: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        match &self.referee {
            Some(socket) => Box::pin(referee::submit(socket, description, call)).await,
            None => call.await,
        }
    }

    /// A local write that failed at its last step leaves a file that can be read, and that a power cut would undo.
    async fn sync_parent(&self, path: &str) -> Result<()> {
        let Some(root) = &self.folder else { return Ok(()) };
        let parent = root.join(Path::from(path).parent().unwrap_or_default().as_ref());
        let synced = async { tokio::fs::File::open(parent).await?.sync_all().await };
        synced.await.map_err(|cause| failed("sync", path, &cause))
    }

    pub async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        match self.call(("get", path, &[]), async { self.objects.get(&Path::from(path)).await?.bytes().await }).await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(failed("read", path, &cause)),
        }
    }

    /// Reads parts of an object that must exist.
    pub async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let key = Path::from(path);
        if let Some(root) = self.folder.as_ref().filter(|_| self.referee.is_none())
            && let Some(parts) = read_if_in_memory(&root.join(key.as_ref()), ranges)
        {
            return Ok(parts);
        }
        let read = match &self.cache {
            Some(cache) => cache.get_ranges(&*self.objects, &key, ranges).await,
            None => self.call(("get", path, &[]), self.objects.get_ranges(&key, ranges)).await,
        };
        let is_short = |found: ObjectMeta| ranges.iter().any(|range| range.end > found.size);
        match read {
            Ok(parts) => Ok(parts),
            Err(object_store::Error::NotFound { .. }) => Err(Error::corrupt(format!("the object [{path}] is missing"))),
            Err(_) if self.objects.head(&key).await.is_ok_and(is_short) => {
                Err(Error::corrupt(format!("the object [{path}] is cut short")))
            }
            Err(cause) => Err(failed("read", path, &cause)),
        }
    }

    /// The objects under a folder, in no particular order.
    pub async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let listing = self.objects.list(Some(&Path::from(folder)));
        let listing = listing.map_ok(|meta| Listed {
            name: meta.location.filename().unwrap_or_default().into(),
            path: percent_decode_str(meta.location.as_ref()).decode_utf8_lossy().into(),
            bytes: meta.size,
            modified: meta.last_modified.into(),
        });
        self.call(("list", folder, &[]), listing.try_collect()).await.map_err(|cause| failed("list", folder, &cause))
    }

    /// Removes objects, or has them removed when a backup ends. One that is already gone is no error.
    pub async fn delete(&self, paths: Vec<String>) -> Result<()> {
        if paths.is_empty() || self.defers(&paths).await? { Ok(()) } else { self.delete_now(paths).await }
    }

    /// Removes a folder and everything in it, or has that done when a backup ends. Never use its name again.
    pub async fn delete_folder(&self, folder: &str) -> Result<()> {
        if self.defers(&[format!("{folder}/")]).await? { Ok(()) } else { self.delete_folder_now(folder).await }
    }

    pub(crate) async fn delete_now(&self, paths: Vec<String>) -> Result<()> {
        self.delete_paths(paths.into_iter().map(Path::from).collect()).await?;
        self.fill_reserve().await;
        Ok(())
    }

    pub(crate) async fn delete_folder_now(&self, folder: &str) -> Result<()> {
        let prefix = Path::from(folder);
        if let Some(root) = &self.folder {
            let removal = tokio::fs::remove_dir_all(root.join(prefix.as_ref())).map(Ok);
            let removed = self.call(("delete", folder, &[]), removal).await;
            self.fill_reserve().await;
            return match removed.map_err(|cause| failed("delete", folder, &cause))? {
                Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(failed("delete", folder, &cause)),
                _ => Ok(()),
            };
        }
        let paths = self.objects.list(Some(&prefix)).map_ok(|meta| meta.location).try_collect().await;
        self.delete_paths(paths.map_err(|cause| failed("list", folder, &cause))?).await
    }

    async fn delete_paths(&self, paths: Vec<Path>) -> Result<()> {
        let Some(first) = paths.first().map(Path::to_string) else { return Ok(()) };
        let deletion = async {
            let mut outcomes = self.deletions.delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(cause) => return Err(cause),
                }
            }
            Ok(())
        };
        let deleted = self.call(("delete", &first, &[]), deletion).await;
        deleted.map_err(|cause| store_error(format!("cannot delete from the store: {cause}")))
    }

    /// Removes the `name#1` files that a crash during a write leaves in a local folder, and that no listing shows.
    pub async fn remove_abandoned_writes(&self, folder: &str) {
        let Some(root) = &self.folder else { return };
        let Ok(mut entries) = tokio::fs::read_dir(root.join(Path::from(folder).as_ref())).await else { return };
        while let Ok(Some(entry)) = entries.next_entry().await {
            if !entry.file_name().to_string_lossy().contains('#') {
                continue;
            }
            let modified = entry.metadata().await.and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)) {
                tokio::fs::remove_file(entry.path()).await.ok();
            }
        }
    }
}

pub(crate) fn failed(action: &str, path: &str, cause: &dyn std::fmt::Display) -> Error {
    store_error(format!("cannot {action} [{path}] in the store: {cause}"))
}

pub(crate) fn store_error(reason: String) -> Error {
    Error::new(Kind::Unavailable, "i_o_exception", reason)
}
