//! The files of a load, kept in a folder of its own until it ends. A client's names never become paths.

use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use futures::stream::BoxStream;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::load_request::Step;
use sluicer_rpc::Node;
use tempfile::TempDir;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use xxhash_rust::xxh3::Xxh3;

const MAX_FILES: usize = 10_000;
const MAX_FILE_NAME_BYTES: usize = 4096;

pub type Steps = BoxStream<'static, Result<Step>>;

pub struct Spool {
    /// Random. It names the folder, and starts the names of the load's records in the catalog.
    pub id: String,
    pub files: Vec<Spooled>,
    folder: TempDir,
}

pub struct Spooled {
    pub name: String,
    pub path: PathBuf,
    pub bytes: u64,
    pub digest: u128,
}

pub fn spool_folder(node: &Node) -> PathBuf {
    node.folder().join("loads")
}

impl Spool {
    /// Takes the files that follow the header, up to the commit.
    pub async fn receive(node: &Node, steps: &mut Steps) -> Result<Self> {
        let (id, parent) = (sluicer_catalog::new_uuid(), spool_folder(node));
        tokio::fs::create_dir_all(&parent).await.map_err(cannot_spool)?;
        let folder = tempfile::Builder::new().prefix(&id).rand_bytes(0).tempdir_in(parent).map_err(cannot_spool)?;
        let mut spool = Self { id, files: Vec::new(), folder };
        let mut step = next_step(steps).await?;
        loop {
            step = match step {
                Step::Commit(_) => return Ok(spool),
                Step::File(file) => spool.receive_file(file.name, steps).await?,
                Step::Header(_) => return Err(Error::validation("a load has only one header")),
                Step::Chunk(_) => return Err(Error::validation("a chunk must follow the name of its file")),
            };
        }
    }

    /// Returns the step that follows the file.
    async fn receive_file(&mut self, name: String, steps: &mut Steps) -> Result<Step> {
        if self.files.len() == MAX_FILES {
            return Err(Error::validation(format_args!("a load may have at most {MAX_FILES} files")));
        }
        if name.len() > MAX_FILE_NAME_BYTES {
            return Err(Error::validation(format_args!("a file's name may have at most {MAX_FILE_NAME_BYTES} bytes")));
        }
        let path = self.folder.path().join(self.files.len().to_string());
        let (mut file, mut digest, mut bytes) =
            (File::create(&path).await.map_err(cannot_spool)?, Box::new(Xxh3::new()), 0);
        loop {
            let step = next_step(steps).await?;
            let Step::Chunk(chunk) = step else {
                file.flush().await.map_err(cannot_spool)?;
                self.files.push(Spooled { name, path, bytes, digest: digest.digest128() });
                return Ok(step);
            };
            digest.update(&chunk);
            bytes += chunk.len() as u64;
            file.write_all(&chunk).await.map_err(cannot_spool)?;
        }
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }
}

pub async fn next_step(steps: &mut Steps) -> Result<Step> {
    steps.try_next().await?.ok_or_else(|| Error::validation("the load ended without a commit, so nothing was stored"))
}

/// Removes the spools of a process that has died, and returns their ids.
pub fn remove_leftovers(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let remove = |entry: std::fs::DirEntry| {
        if let Err(error) = std::fs::remove_dir_all(entry.path()) {
            tracing::warn!(%error, "cannot remove the files of an unfinished load");
        }
        entry.file_name().into_string().ok()
    };
    entries.filter_map(remove).collect()
}

fn cannot_spool(cause: std::io::Error) -> Error {
    Error::unavailable(format!("the server cannot keep the files of the load on its disk: {cause}"))
}
