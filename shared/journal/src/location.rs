//! From a URL to a client of the place that it names.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use percent_encoding::percent_decode_str;
use sluicer_error::{Error, Result};

use crate::store::store_error;

const SECRET_KEY_FILE: &str = "AWS_SECRET_ACCESS_KEY_FILE";

/// Short, since every caller has a retry of its own or a client that waits.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(1), base: 2.0 },
    max_retries: 6,
    retry_timeout: Duration::from_secs(10),
};

/// The scheme of a folder whose calls a [`referee`](crate::referee) oversees.
pub const REFEREED: &str = "refereed";

pub enum Location<'a> {
    Folder(PathBuf),
    S3 { bucket: &'a str, prefix: Path },
}

impl<'a> Location<'a> {
    pub fn parse(url: &'a str) -> Result<Self> {
        let invalid = || {
            Error::illegal_argument(format!(
                "[{url}] is not a URL such as file:///var/lib/sluicer or s3://bucket/prefix"
            ))
        };
        match url.split_once("://").ok_or_else(invalid)? {
            ("file" | REFEREED, path) if path.starts_with('/') => {
                Ok(Self::Folder(percent_decode_str(path).decode_utf8().map_err(|_| invalid())?.as_ref().into()))
            }
            ("s3", rest) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
                    return Err(invalid());
                }
                Ok(Self::S3 { bucket, prefix: Path::from_url_path(prefix).map_err(|_| invalid())? })
            }
            ("file", _) => Err(invalid()),
            (scheme, _) => Err(Error::unsupported(format_args!("the store scheme [{scheme}]"))),
        }
    }
}

/// The objects under a URL, and their folder if they are local. It must exist. Local writes are synced.
pub fn open_objects(url: &str) -> Result<(Arc<dyn ObjectStore>, Option<PathBuf>)> {
    match Location::parse(url)? {
        Location::Folder(folder) if !folder.is_dir() => Err(cannot_open(url, "there is no such folder")),
        Location::Folder(folder) => {
            let objects = LocalFileSystem::new_with_prefix(&folder).map_err(|cause| cannot_open(url, cause))?;
            Ok((Arc::new(objects.with_fsync(true)), Some(folder)))
        }
        Location::S3 { bucket, prefix } => {
            let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(RETRIES);
            if let Some(file) = std::env::var_os(SECRET_KEY_FILE).filter(|file| !file.is_empty()) {
                let key = std::fs::read_to_string(file)
                    .map_err(|cause| cannot_open(url, format_args!("cannot read {SECRET_KEY_FILE}: {cause}")))?;
                builder = builder.with_secret_access_key(key.trim_start_matches('\u{feff}').trim());
            }
            // AWS's own tools take the scheme of the endpoint at its word.
            let endpoints = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint];
            if endpoints.iter().filter_map(|key| builder.get_config_value(key)).any(|url| url.starts_with("http://")) {
                builder = builder.with_allow_http(true);
            }
            Ok((Arc::new(PrefixStore::new(builder.build().map_err(|cause| cannot_open(url, cause))?, prefix)), None))
        }
    }
}

pub fn cannot_open(url: &str, cause: impl Display) -> Error {
    store_error(format!("cannot open [{url}]: {cause}"))
}

/// A new folder survives a power cut only once its parent is synced.
pub fn create_durably(folder: &std::path::Path) -> std::io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_durably(parent)?;
    std::fs::create_dir_all(folder)?;
    std::fs::File::open(parent)?.sync_all()
}
