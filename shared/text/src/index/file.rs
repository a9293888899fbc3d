//! The word file beside a segment, which has the indexes of its large text fields.
//!
//! ```text
//! version: u32 | the length of the contents: u32 | their CRC-32: u32 | Contents | the pages of each field
//! ```
//!
//! No journal lists it. It is written once and whole, checks itself, and goes when its segment goes. A search that
//! cannot read it, or does not find its field there, gets the same result without it.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use prost::Message;
use serde_json::Value as Json;
use sluicer_error::{Kind, Result};
use sluicer_journal::{FORMAT_TOO_NEW, check_version};
use sluicer_mapping::Mapping;
use sluicer_segment::PartReader;

use super::{AnalyzedField, Directory, Pages, WordIndex, damaged};
use crate::Analyzer;

/// A change to what an analyzer makes of some text needs a new version too.
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 12;
/// Far more than any file has, so that a damaged length asks for no more memory.
const MOST_CONTENTS_BYTES: u32 = 16 << 20;
/// A column that is smaller without its compression is scanned in about a millisecond.
const SMALLEST_COLUMN_BYTES: usize = 1 << 20;

#[derive(Message)]
struct Contents {
    #[prost(message, repeated, tag = "1")]
    fields: Vec<Directory>,
}

impl AnalyzedField {
    async fn belongs_in_word_file(&self, part: &PartReader) -> Result<bool> {
        Ok(self.field.field_type.is_text() && part.encoded_bytes(&self.field.column).await? >= SMALLEST_COLUMN_BYTES)
    }
}

impl WordIndex {
    /// The index in the segment's word file, if there is one. This reads none of its pages.
    pub async fn stored(part: &PartReader, field: &AnalyzedField) -> Option<Self> {
        let is_expected = field.belongs_in_word_file(part).await.ok()?;
        let (mut start, contents) = is_expected.then(|| read_contents(part))?.await.ok()?;
        let key = field.key();
        for directory in contents.fields {
            if directory.key == key {
                return Some(Self { directory, pages: Pages::Stored { start } });
            }
            start += directory.page_bytes();
        }
        None
    }
}

/// Also gives where they end.
async fn read_contents(part: &PartReader) -> Result<(u64, Contents)> {
    let mut header = part.word_file(0..HEADER_BYTES).await?;
    let mut number = || header.try_get_u32_le().map_err(|_| damaged(part));
    check_version(part.name(), number()?, VERSION)?;
    let (end, checksum) = (HEADER_BYTES + u64::from(number()?.min(MOST_CONTENTS_BYTES)), number()?);
    let contents = part.word_file(HEADER_BYTES..end).await?;
    let contents = (crc32fast::hash(&contents) == checksum).then(|| Contents::decode(contents).ok()).flatten();
    Ok((end, contents.ok_or_else(|| damaged(part))?))
}

/// For a segment of an index with this mapping and these settings, if it needs one and has none that opens.
pub async fn build_word_file(
    part: &PartReader,
    mapping: &Mapping,
    settings: &BTreeMap<String, Json>,
) -> Result<Option<Vec<Bytes>>> {
    let mut fields = Vec::new();
    for field in mapping.fields().filter(|field| field.in_root && field.is_searchable()) {
        // A search that needs an analyzer that we lack is refused.
        let Ok(analyzer) = Analyzer::of_index(settings, field.analyzer()) else { continue };
        let field = AnalyzedField { field: field.clone(), analyzer };
        fields.extend(field.belongs_in_word_file(part).await?.then_some(field));
    }
    if fields.is_empty() {
        return Ok(None);
    }
    match read_contents(part).await {
        Err(error) if error.kind() != Kind::Corrupt => return Err(error),
        Err(error) if error.error_type() != FORMAT_TOO_NEW => {}
        _ => return Ok(None),
    }
    let (mut contents, mut all_pages) = (Contents::default(), Vec::new());
    for field in fields {
        let (directory, pages) = field.index(part).await?;
        contents.fields.push(directory);
        all_pages.push(pages);
    }
    let contents = contents.encode_to_vec();
    let header = [VERSION, contents.len() as u32, crc32fast::hash(&contents)].map(u32::to_le_bytes).concat();
    Ok(Some([header.into(), contents.into()].into_iter().chain(all_pages).collect()))
}
