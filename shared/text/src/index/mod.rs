//! Which rows of one segment have each term of a field.
//!
//! An index is a directory and compressed [pages](page), of which a search decodes only those that its terms lie in.
//! The pages are the same whether they are in the segment's [word file](file) or were built in memory.

mod file;
mod invert;
mod page;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{Array, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use futures::TryStreamExt;
use prost::Message;
use sluicer_error::{Error, Result};
use sluicer_mapping::{Column, Field};
use sluicer_segment::{PartReader, bitmap};
use tokio::task::spawn_blocking;

pub use self::file::build_word_file;
use self::invert::Inverter;
use self::page::{Page, PageWriter};
use crate::Analyzer;

/// What an index is an index of.
#[derive(Clone)]
pub struct AnalyzedField {
    pub field: Arc<Field>,
    pub analyzer: Analyzer,
}

impl AnalyzedField {
    /// All that the terms depend on and that an update of the mapping, the settings or Unicode can change.
    pub fn key(&self) -> String {
        let Self { field, analyzer } = self;
        let values = (field.ignore_above, field.constant_value());
        format!("{} {} {values:?} {analyzer}", field.name, field.column)
    }

    /// Reads the column past the cache, a few megabytes at a time.
    async fn index(&self, part: &PartReader) -> Result<(Directory, Bytes)> {
        let mut batches = part.stream(&[&self.field.column], bitmap::span(0..part.row_count()));
        let mut inverter = Inverter::new(self.analyzer);
        while let Some(batch) = batches.try_next().await? {
            let column = Column::read(&self.field, &batch)?;
            let add = move || {
                inverter.add(&column);
                inverter
            };
            inverter = spawn_blocking(add).await.map_err(Error::internal)?;
        }
        let (key, rows) = (self.key(), part.row_count() as usize);
        spawn_blocking(move || write_pages(key, inverter, rows)).await.map_err(Error::internal)?
    }
}

#[derive(Message)]
struct Directory {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, repeated, tag = "2")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    /// Above the terms of earlier pages, and not above those of this one.
    #[prost(string, tag = "1")]
    floor: String,
    /// Where the page ends, from the start of the first.
    #[prost(uint64, tag = "2")]
    end: u64,
    #[prost(fixed32, tag = "3")]
    checksum: u32,
}

impl Directory {
    fn page_bytes(&self) -> u64 {
        self.entries.last().map_or(0, |last| last.end)
    }
}

fn write_pages(key: String, inverter: Inverter, rows: usize) -> Result<(Directory, Bytes)> {
    let (mut writer, mut floor) = (PageWriter::new(rows).map_err(Error::internal)?, String::new());
    let (mut entries, mut pages) = (Vec::new(), Vec::new());
    let mut end_page = |writer: &mut PageWriter, floor: String| -> Result<()> {
        let page = writer.take().map_err(Error::internal)?;
        pages.extend_from_slice(&page);
        entries.push(Entry { floor, end: pages.len() as u64, checksum: crc32fast::hash(&page) });
        Ok(())
    };
    inverter.finish(|term, rows| {
        if writer.is_full() {
            let distinct = &term[..term.ceil_char_boundary(writer.shared_with_last(term) + 1)];
            let ended = std::mem::replace(&mut floor, distinct.into());
            end_page(&mut writer, ended)?;
        }
        writer.add(term, rows);
        Ok(())
    })?;
    end_page(&mut writer, floor)?;
    Ok((Directory { key, entries }, pages.into_boxed_slice().into()))
}

enum Pages {
    Built(Bytes),
    Stored { start: u64 },
}

/// Its methods take the part that it was made for.
pub struct WordIndex {
    /// It has at least one page, and the floor of the first is the empty string.
    directory: Directory,
    pages: Pages,
}

impl WordIndex {
    pub async fn build(part: &PartReader, field: &AnalyzedField) -> Result<Self> {
        field.index(part).await.map(|(directory, pages)| Self { directory, pages: Pages::Built(pages) })
    }

    /// Its memory, without the decoded pages, which the part's cache has.
    pub fn bytes(&self) -> usize {
        let entries = self.directory.entries.capacity() * size_of::<Entry>() + self.directory.encoded_len();
        entries + if let Pages::Built(pages) = &self.pages { pages.len() } else { 0 }
    }

    /// The rows that have one of `terms`.
    pub async fn rows_with(&self, part: &PartReader, mut terms: Vec<&str>) -> Result<BooleanBuffer> {
        let mut found = no_rows(part);
        terms.sort_unstable();
        for neighbours in terms.chunk_by(|one, next| self.page_of(one) == self.page_of(next)) {
            let page = self.page(part, self.page_of(neighbours[0])).await?;
            neighbours.iter().filter_map(|term| page.find(term)).for_each(|term| page.mark(term, &mut found));
        }
        Ok(found.finish())
    }

    /// The rows that have a term that passes. Every such term must start with `prefix`.
    pub async fn rows_where(
        &self,
        part: &PartReader,
        prefix: &str,
        passes: impl Fn(&str) -> bool,
    ) -> Result<BooleanBuffer> {
        let (mut found, first) = (no_rows(part), self.page_of(prefix));
        let more = self.directory.entries[first + 1..].partition_point(|entry| entry.floor.starts_with(prefix));
        for number in first..=first + more {
            let page = self.page(part, number).await?;
            let passing = (0..page.terms.len()).filter(|&term| passes(page.terms.value(term)));
            passing.for_each(|term| page.mark(term, &mut found));
        }
        Ok(found.finish())
    }

    fn page_of(&self, term: &str) -> usize {
        self.directory.entries[1..].partition_point(|entry| *entry.floor <= *term)
    }

    async fn page(&self, part: &PartReader, number: usize) -> Result<Arc<Page>> {
        let Directory { key, entries } = &self.directory;
        let Entry { end, checksum, .. } = entries[number];
        let key = format!("{key} {number} {checksum}");
        if let Some(page) = part.derived(&key) {
            return Ok(page);
        }
        let from = number.checked_sub(1).map_or(0, |before| entries[before].end);
        let bytes = match &self.pages {
            Pages::Built(pages) => pages.slice(from as usize..end as usize),
            Pages::Stored { start } => part.word_file(start + from..start + end).await?,
        };
        let page = (crc32fast::hash(&bytes) == checksum).then(|| Page::decode(&bytes).ok()).flatten();
        let page = page.ok_or_else(|| damaged(part))?;
        let bytes = page.bytes();
        Ok(part.keep_derived(&key, page, bytes))
    }
}

fn damaged(part: &PartReader) -> Error {
    Error::corrupt(format!("the word file of [{}] is damaged", part.name()))
}

fn no_rows(part: &PartReader) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(part.row_count() as usize);
    bits.append_n(part.row_count() as usize, false);
    bits
}
