//! The bytes of one journal object. Integers are little-endian.
//!
//! ```text
//! "SLJR" | crc32 of all that follows: u32 | version: u32 | number: u64 | writer: u128
//! then, except in a marker: count: u32 | count x (length: u32 | stored length: u32) | count x LZ4 block
//! ```
//!
//! The first three fields keep their meaning in every version, so damage is never mistaken for a newer format.

use bytes::{Buf, BufMut, Bytes};
use sluicer_error::{Error, Result};

pub const MAGIC: &[u8; 4] = b"SLJR";
const VERSION: u32 = 1;

/// The size of a marker, by which a listing tells it from an object with records.
pub const MARKER_BYTES: u64 = 36;

/// Below this size, compressing costs less than moving to another thread.
pub const INLINE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Object {
    pub writer: u128,
    /// `None` in a marker, which only takes up its number.
    pub records: Option<Vec<Bytes>>,
}

pub fn encode(number: u64, object: &Object) -> Result<Vec<Bytes>> {
    let mut header = MAGIC.to_vec();
    header.put_u32_le(0);
    header.put_u32_le(VERSION);
    header.put_u64_le(number);
    header.put_u128_le(object.writer);
    let mut chunks = vec![Bytes::new()];
    if let Some(records) = &object.records {
        header.put_u32_le(length(records.len())?);
        for record in records {
            header.put_u32_le(length(record.len())?);
            let block = lz4_flex::block::compress(record);
            header.put_u32_le(length(block.len())?);
            chunks.push(block.into());
        }
    }
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&header[8..]);
    chunks.iter().for_each(|block| checksum.update(block));
    header[4..8].copy_from_slice(&checksum.finalize().to_le_bytes());
    chunks[0] = header.into();
    Ok(chunks)
}

pub fn length(length: usize) -> Result<u32> {
    u32::try_from(length).map_err(|_| Error::internal("a journal record is limited to 4 GB"))
}

pub fn is_intact(mut bytes: &[u8]) -> bool {
    bytes.len() >= 12 && bytes.get_u32().to_be_bytes() == *MAGIC && bytes.get_u32_le() == crc32fast::hash(bytes)
}

pub fn decode(path: &str, number: u64, mut bytes: &[u8]) -> Result<Object> {
    let corrupt = |problem: &str| Error::corrupt(format!("the journal object [{path}] is corrupt: {problem}"));
    if !is_intact(bytes) {
        return Err(corrupt("its header or its checksum is wrong"));
    }
    bytes.advance(8);
    check_version(path, bytes.get_u32_le(), VERSION)?;
    if bytes.len() < 24 || bytes.get_u64_le() != number {
        return Err(corrupt("it was written under another number"));
    }
    let writer = bytes.get_u128_le();
    if bytes.is_empty() {
        return Ok(Object { writer, records: None });
    }
    let records = decode_records(bytes).ok_or_else(|| corrupt("its records cannot be read"))?;
    Ok(Object { writer, records: Some(records) })
}

fn decode_records(mut bytes: &[u8]) -> Option<Vec<Bytes>> {
    let count = bytes.try_get_u32_le().ok()? as usize;
    let (mut lengths, mut blocks) = bytes.split_at_checked(count * 8)?;
    let records = (0..count).map(|_| {
        let (length, stored) = (lengths.get_u32_le() as usize, lengths.get_u32_le() as usize);
        let record = lz4_flex::block::decompress(blocks.split_off(..stored)?, length).ok()?;
        (record.len() == length).then(|| record.into())
    });
    records.collect()
}

pub const FORMAT_TOO_NEW: &str = "index_format_too_new_exception";

/// Refuses a stored format that is newer than the one this build writes.
pub fn check_version(path: &str, found: u32, supported: u32) -> Result<()> {
    if found <= supported {
        return Ok(());
    }
    let reason = format!("[{path}] has format version {found}, and this Sluicer reads up to {supported}: upgrade it");
    Err(Error::new(sluicer_error::Kind::Corrupt, FORMAT_TOO_NEW, reason))
}
