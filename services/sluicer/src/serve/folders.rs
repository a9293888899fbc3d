//! The folders of this process's roles: one process at a time, one store, and a name for the node.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rand::distr::{Alphanumeric, SampleString};
use sluicer_journal::Store;

const ID_LETTERS: usize = 8;

/// The locks end with the process, however that ends.
pub struct Folders {
    roles: Vec<(PathBuf, File)>,
    _store: Option<File>,
}

impl Folders {
    pub fn lock(paths: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let roles = paths.map(|path| lock(&path).map(|file| (path, file))).collect::<Result<_>>()?;
        Ok(Self { roles, _store: None })
    }

    /// Keeps a server that runs alone from sharing a local store with any other.
    pub fn with_store(self, url: &str, is_alone: bool) -> Result<Self> {
        let has_folder = !self.is_empty() && url.starts_with("file:");
        Ok(Self { _store: if has_folder { Store::connect(url)?.lock(is_alone)? } else { None }, ..self })
    }

    pub fn is_empty(&self) -> bool {
        self.roles.is_empty()
    }

    /// Drops what was worked out from another store, such as the one that a restored backup replaces.
    pub fn tie_to(&self, store_identity: &[u8]) -> std::io::Result<()> {
        for (folder, _) in &self.roles {
            let (note, sled) = (folder.join("store-identity"), folder.join("sled"));
            match fs::read(&note) {
                Ok(known) if known == store_identity => continue,
                Ok(_) if sled.exists() => fs::remove_dir_all(sled)?,
                _ => {}
            }
            fs::write(note, store_identity)?;
        }
        Ok(())
    }

    /// A process that starts again on its folder has the same id, and so takes its own place at once.
    pub fn node_id(&self) -> std::io::Result<String> {
        let fresh = Alphanumeric.sample_string(&mut rand::rng(), ID_LETTERS);
        let Some(path) = self.roles.first().map(|(folder, _)| folder.join("node-id")) else { return Ok(fresh) };
        match fs::read_to_string(&path) {
            Ok(id) if id.len() == ID_LETTERS && id.chars().all(|c| c.is_ascii_alphanumeric()) => Ok(id),
            _ => fs::write(path, &fresh).map(|()| fresh),
        }
    }
}

fn lock(folder: &Path) -> Result<File> {
    let file = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock")));
    let file = file.with_context(|| format!("cannot write to {}", folder.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("another Sluicer is using {}; choose another --data", folder.display()),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", folder.display())),
    }
}
