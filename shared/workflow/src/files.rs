//! The data files of one run: in a location, or uploaded to the cluster's store.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sluicer_error::{Error, Result};

use crate::position::unknown;
use crate::{Glob, Place, Version, check_name};

/// What workflows keep in the cluster's store.
#[derive(Clone)]
pub struct Shelves {
    /// By creator and digest.
    pub uploads: Place,
    /// What runs over uploads wrote.
    pub outputs: Place,
    pub history: Place,
}

impl Shelves {
    pub fn open(store_url: &str) -> Result<Self> {
        let all = Place::open(store_url)?.within("workflows")?;
        Ok(Self { uploads: all.within("uploads")?, outputs: all.within("outputs")?, history: all.within("runs")? })
    }

    /// Each creator has a folder, so that knowing a file's digest is no way to read it, or to learn who has it.
    pub fn uploads_of(&self, creator: String) -> Result<Place> {
        self.uploads.within(&format!("{:032x}", xxhash_rust::xxh3::xxh3_128(creator.as_bytes())))
    }

    pub fn outputs_of(&self, project: &str, run: &str) -> Result<Place> {
        check_name(project).and(check_name(run))?;
        self.outputs.within(&format!("{project}/{run}"))
    }
}

#[derive(Clone)]
pub struct Files {
    inputs: Place,
    /// If the inputs are uploads, the digest for each path.
    digests: Option<BTreeMap<String, String>>,
    pub outputs: Place,
}

pub fn check_digest(digest: &str) -> Result<()> {
    match digest.len() == 64 && digest.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) {
        true => Ok(()),
        false => Err(Error::illegal_argument(format!("[{digest}] is not a SHA-256 in lower-case hexadecimal"))),
    }
}

impl Files {
    /// `location` is one of the operator's names, perhaps followed by a folder.
    pub fn in_location(location: &str, urls: &BTreeMap<String, String>) -> Result<Self> {
        let (name, folder) = location.split_once('/').unwrap_or((location, ""));
        let url = urls.get(name).ok_or_else(|| {
            let problem = unknown("location", name, urls.keys().map(String::as_str));
            Error::illegal_argument(format!(
                "{problem} (the operator adds one with `sluicer serve --location NAME=FOLDER`)"
            ))
        })?;
        let (whole, folder) = (Place::open(url)?, folder.trim_end_matches('/'));
        let place = if folder.is_empty() { whole } else { whole.within(folder)? };
        Ok(Self { inputs: place.clone(), digests: None, outputs: place })
    }

    pub fn uploaded(uploads: Place, digests: BTreeMap<String, String>, outputs: Place) -> Result<Self> {
        digests.values().try_for_each(|digest| check_digest(digest))?;
        Ok(Self { inputs: uploads, digests: Some(digests), outputs })
    }

    /// Whether a look at a file costs no download.
    pub fn are_local(&self) -> bool {
        self.inputs.is_local()
    }

    pub async fn find(&self, glob: &Glob) -> Result<Vec<String>> {
        match &self.digests {
            Some(digests) => Ok(digests.keys().filter(|path| glob.matches(path)).cloned().collect()),
            None => self.inputs.find(glob).await,
        }
    }

    fn stored_as<'a>(&'a self, path: &'a str) -> &'a str {
        self.digests.as_ref().and_then(|digests| digests.get(path)).map_or(path, String::as_str)
    }

    pub async fn version(&self, path: &str) -> Result<Version> {
        let stored = self.stored_as(path);
        let version = self.inputs.version(stored).await?;
        let version = version.ok_or_else(|| Error::not_found(format!("the file [{path}] is not on the server")))?;
        Ok(if self.digests.is_some() { Version { id: stored.into(), is_settled: true, ..version } } else { version })
    }

    pub async fn on_disk(&self, path: &str, spare: PathBuf) -> Result<PathBuf> {
        self.inputs.on_disk(self.stored_as(path), spare).await
    }
}
