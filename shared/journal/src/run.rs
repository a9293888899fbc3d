//! Runs: files of several entries, for a journal in a folder that no other process writes.
//!
//! To create an object takes two syncs and changes its folder. To add to a file takes one sync.
//!
//! ```text
//! log/<number of the first entry>.run: frames of length: u32 | !length: u32 | object | 0xFF
//! ```
//!
//! - A run ends where the next name in the log starts. So a marker still settles a write in doubt.
//! - A crash can leave a last frame that is cut short, or has sectors of zeros. It was never acknowledged, and does not count.
//! - A run does not grow while a backup holds the store. An addition that looked before the hold depends on nothing
//!   later, so the backup may have it or not.

use std::fs::{self, File};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::path::Path;

use bytes::{Buf, Bytes};
use sluicer_error::{Error, Result};

use crate::format::{self, Object};
use crate::hold::HOLDS;
use crate::space::{disk_full, lacks_space};
use crate::store::failed;

pub const SUFFIX: &str = ".run";
/// A replay reads a run whole.
const FULL_BYTES: u64 = 8 << 20;
const HEADER_BYTES: usize = 8;
const SECTOR_BYTES: usize = 512;
const END: u8 = 0xFF;

/// The writing end of a run.
pub struct Run {
    path: String,
    bytes: u64,
}

impl Run {
    /// Nothing is written yet.
    pub fn new(path: String) -> Self {
        Self { path, bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    /// Durably adds an entry, waiting for the disk. Gives `None`, and writes nothing, if the store is held.
    ///
    /// After an error the entry may be there, unless the disk was full.
    pub fn add(self, root: &Path, number: u64, object: &Object) -> Result<Option<Self>> {
        let chunks = format::encode(number, object)?;
        let length = format::length(chunks.iter().map(Bytes::len).sum())?;
        let header = [length, !length].map(u32::to_le_bytes);
        let pieces = [header.as_flattened()].into_iter().chain(chunks.iter().map(|chunk| &**chunk)).chain([&[END][..]]);
        let (path, is_new) = (root.join(&self.path), self.bytes == 0);
        let write = || {
            // A backup that begins after the look must find the file.
            let mut file = File::options().write(true).create(is_new).truncate(is_new).open(&path)?;
            if is_held(root)? {
                return if is_new { fs::remove_file(&path).map(|()| None) } else { Ok(None) };
            }
            file.seek(SeekFrom::Start(self.bytes))?;
            write_all(&mut file, &mut Vec::from_iter(pieces.map(IoSlice::new))).map(|()| Some(file))
        };
        let refusal = |cause: io::Error| match lacks_space(&cause) {
            true => disk_full(&self.path),
            false => failed("write", &self.path, &cause),
        };
        let Some(file) = write().map_err(refusal)? else { return Ok(None) };
        let synced = if is_new { sync(&path) } else { file.sync_data() };
        synced.map_err(|cause| failed("sync", &self.path, &cause))?;
        Ok(Some(Self { bytes: self.bytes + HEADER_BYTES as u64 + u64::from(length) + 1, ..self }))
    }
}

fn is_held(root: &Path) -> io::Result<bool> {
    match fs::read_dir(root.join(HOLDS)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
        listing => Ok(listing?.next().is_some()),
    }
}

fn write_all(file: &mut File, mut pieces: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !pieces.is_empty() {
        match file.write_vectored(pieces)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut pieces, written),
        }
    }
    Ok(())
}

/// Makes a file and its name durable.
pub fn sync(path: &Path) -> io::Result<()> {
    path.ancestors().take(2).try_for_each(|path| File::open(path)?.sync_all())
}

/// The encoded objects of a run.
pub fn frames(path: &str, mut bytes: Bytes) -> impl Iterator<Item = Result<Bytes>> {
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = bytes.get(start..).filter(|rest| rest.len() >= HEADER_BYTES)?;
        let end = length_in(rest).map(|length| HEADER_BYTES + length);
        match end {
            Some(end) if *rest.get(end)? == END && format::is_intact(&rest[HEADER_BYTES..end]) => {
                let object = bytes.slice_ref(&rest[HEADER_BYTES..end]);
                start += end + 1;
                Some(Ok(object))
            }
            _ if is_torn(rest, start) => None,
            _ => {
                start = bytes.len();
                Some(Err(Error::corrupt(format!("the journal object [{path}] is corrupt: a checksum is wrong"))))
            }
        }
    })
}

fn length_in(mut frame: &[u8]) -> Option<usize> {
    let length = frame.try_get_u32_le().ok()?;
    (frame.try_get_u32_le().ok()? == !length).then_some(length as usize)
}

/// Whether a bad frame at `offset` is the last, and has a sector that never reached the disk.
fn is_torn(rest: &[u8], offset: usize) -> bool {
    let (first, others) = rest.split_at(rest.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
    let is_frame = |bytes: &[u8]| bytes.ends_with(format::MAGIC) && length_in(bytes).is_some();
    [first].into_iter().chain(others.chunks(SECTOR_BYTES)).any(|sector| sector.iter().all(|byte| *byte == 0))
        && !rest[1..].windows(HEADER_BYTES + format::MAGIC.len()).any(is_frame)
}
