//! Secrets come from the environment or from files. They are never flags, which other users of a machine can read.

use std::env::{self, VarError};
use std::fs::{self, DirBuilder, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rand::distr::{Alphanumeric, SampleString};
use tempfile::NamedTempFile;

use crate::serve::Authority;

/// A stranger can try guesses at a cluster's secret against a certificate, without ever asking a node.
const LETTERS: usize = 32;

pub const PRIVATE: u32 = 0o600;
pub const READABLE: u32 = 0o644;

/// The value of the variable `name`, or the text of the file that `name_FILE` names. An empty variable is not set.
pub fn read(name: &str) -> Result<Option<String>> {
    let value = match env::var(name) {
        Err(VarError::NotUnicode(_)) => bail!("{name} is not UTF-8"),
        value => value.ok().filter(|value| !value.is_empty()),
    };
    let Some(file) = env::var_os(format!("{name}_FILE")).filter(|file| !file.is_empty()) else { return Ok(value) };
    ensure!(value.is_none(), "set only one of {name} and {name}_FILE");
    read_line(Path::new(&file)).map(Some).with_context(|| format!("cannot use {name}_FILE"))
}

/// Like [`read`], for a secret that must be too long to guess.
pub fn read_long(name: &str) -> Result<Option<String>> {
    let secret = read(name)?;
    ensure!(
        secret.as_ref().is_none_or(|secret| secret.len() >= LETTERS),
        "{name} must have at least {LETTERS} random characters; `sluicer secrets DIR` makes one"
    );
    Ok(secret)
}

/// Without the byte-order mark that some editors add.
pub fn read_text(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!text.contains('\0'), "{} is not UTF-8 text", file.display());
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn read_line(file: &Path) -> Result<String> {
    let line = read_text(file)?.trim().to_owned();
    ensure!(!line.is_empty() && !line.contains(['\r', '\n']), "{} must hold one line of text", file.display());
    Ok(line)
}

/// The secret in `file`, which is made up if there is no such file.
pub fn kept_in(file: &Path, mode: u32) -> Result<String> {
    if !file.exists() {
        let fresh = Alphanumeric.sample_string(&mut rand::rng(), LETTERS);
        let created = draft(file, &fresh, mode).and_then(|draft| Ok(draft.persist_noclobber(file)?));
        // If another process was first, its secret counts.
        if let Some(error) = created.err().filter(|error| error.kind() != ErrorKind::AlreadyExists) {
            return Err(error).with_context(|| format!("cannot write {}", file.display()));
        }
    }
    read_line(file)
}

/// Replaces `file` in one step, since others may be reading it.
pub fn publish(file: &Path, text: &str) -> Result<()> {
    let written = draft(file, text, READABLE).and_then(|draft| Ok(draft.persist(file)?));
    written.map(drop).with_context(|| format!("cannot write {}", file.display()))
}

fn draft(file: &Path, text: &str, mode: u32) -> std::io::Result<NamedTempFile> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

#[derive(clap::Args)]
pub struct Options {
    /// A new folder, or one that only you can enter. Secrets that it already has are kept
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// Each secret is readable, in a folder of its own below a private one. So it can be mounted alone into a container
/// that runs as any user.
pub fn generate(Options { folder }: Options) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| fs::metadata(&folder));
    let mode = made.with_context(|| format!("cannot make {}", folder.display()))?.permissions().mode();
    ensure!(mode & 0o077 == 0, "other users can enter {}; name a new folder, or chmod 700 it", folder.display());
    let keep = |name: &str, purpose: &str| {
        let file = folder.join(name);
        kept_in(&file, READABLE).inspect(|_| println!("{purpose}={}", file.display()))
    };
    let cluster_secret = keep("cluster/secret", "SLUICER_CLUSTER_SECRET_FILE")?;
    keep("admin/password", "SLUICER_ADMIN_PASSWORD_FILE")?;
    keep("metrics/token", "SLUICER_METRICS_TOKEN_FILE")?;
    keep("s3/password", "MINIO_ROOT_PASSWORD_FILE")?;
    let authority = folder.join("tls/ca.pem");
    publish(&authority, &Authority::for_clients(&cluster_secret)?.pem())?;
    println!("SLUICER_CA={}", authority.display());
    Ok(())
}
