//! Looking for ids in a segment's filter and index. Those of all segments can be far larger than the cache, so only
//! the pages that the ids fall in are read.

use std::ops::Range;
use std::sync::Arc;

use sluicer_error::{Error, Result};

use crate::ID;
use crate::cache::Item;
use crate::file::File;
use crate::ids::{Id, Indexer, Wanted, as_ids, rows_in};
use crate::reader::PartReader;

const WORD_BYTES: u64 = size_of::<u64>() as u64;
const PAGE_WORDS: usize = 8 << 10;
const PAGE_BYTES: u64 = PAGE_WORDS as u64 * WORD_BYTES;

/// A filter or an index, of which some pages are at hand.
struct Paged {
    bytes: Range<u64>,
    pages: Vec<Option<Arc<Vec<u64>>>>,
}

impl Paged {
    fn at(bytes: Range<u64>) -> Self {
        Self { pages: vec![None; (bytes.end - bytes.start).div_ceil(PAGE_BYTES) as usize], bytes }
    }

    fn words(&self) -> usize {
        ((self.bytes.end - self.bytes.start) / WORD_BYTES) as usize
    }

    #[inline]
    fn page(&self, number: usize) -> &[u64] {
        self.pages[number].as_ref().expect("it was loaded")
    }

    /// What the cache lacks is read in one call.
    async fn load(&mut self, part: &PartReader, file: &File, numbers: impl Iterator<Item = usize>) -> Result<()> {
        let mut is_needed = vec![false; self.pages.len()];
        numbers.for_each(|number| is_needed[number] = true);
        let (mut missing, mut ranges) = (Vec::new(), Vec::new());
        for (number, page) in self.pages.iter_mut().enumerate().filter(|(n, page)| is_needed[*n] && page.is_none()) {
            let start = self.bytes.start + number as u64 * PAGE_BYTES;
            *page = part.peek(Item::Ids(start));
            if page.is_none() {
                missing.push(number);
                ranges.push(start..self.bytes.end.min(start + PAGE_BYTES));
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        for ((number, range), bytes) in missing.into_iter().zip(&ranges).zip(file.fetch(&ranges).await?) {
            let page = Arc::new(Vec::from_iter(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))));
            part.keep(Item::Ids(range.start), page.clone(), bytes.len());
            self.pages[number] = Some(page);
        }
        Ok(())
    }
}

impl PartReader {
    pub(crate) async fn stored_candidates<'a>(&self, file: &File, wanted: &Wanted<'a>) -> Result<Vec<(Id<'a>, u32)>> {
        if !file.id_span.may_meet(&wanted.span) {
            return Ok(Vec::new());
        }
        let mut filter = Paged::at(file.filter_bytes());
        let words = filter.words();
        filter.load(self, file, wanted.ids.iter().map(|id| id.hash.filter_word(words) / PAGE_WORDS)).await?;
        let likely = Vec::from_iter(wanted.ids.iter().copied().filter(|id| {
            let word = id.hash.filter_word(words);
            id.hash.may_be_in(filter.page(word / PAGE_WORDS)[word % PAGE_WORDS])
        }));
        match file.index_bytes() {
            _ if likely.is_empty() => Ok(Vec::new()),
            Some(bytes) => self.search_index(file, Paged::at(bytes), likely).await,
            None => {
                let index = self.cached(Item::BuiltIndex, self.build_index()).await?;
                Ok(likely.into_iter().flat_map(|id| rows_in(&index, id)).collect())
            }
        }
    }

    /// Hashes are spread evenly, so an id's own says where to start. The search goes on to a neighbouring page for as
    /// long as that could have the hash too.
    async fn search_index<'a>(&self, file: &File, mut index: Paged, ids: Vec<Id<'a>>) -> Result<Vec<(Id<'a>, u32)>> {
        let (words, mut found) = (index.words(), Vec::new());
        let start = |id: Id<'_>| id.hash.likely_entry(words) / PAGE_WORDS;
        let mut pending = Vec::from_iter(ids.into_iter().map(|id| (id, start(id))));
        while !pending.is_empty() {
            index.load(self, file, pending.iter().map(|(_, number)| *number)).await?;
            for (id, number) in std::mem::take(&mut pending) {
                let (page, entries) = (index.page(number), id.hash.entries());
                found.extend(rows_in(page, id));
                if (1..=start(id)).contains(&number) && page[0] >= *entries.start() {
                    pending.push((id, number - 1));
                }
                if (start(id)..index.pages.len() - 1).contains(&number) && page[page.len() - 1] <= *entries.end() {
                    pending.push((id, number + 1));
                }
            }
        }
        found.sort_unstable_by_key(|(id, row)| (id.place, *row));
        Ok(found)
    }

    async fn build_index(&self) -> Result<(Vec<u64>, usize)> {
        let batch = self.read(vec![ID.into()], None, false).await?;
        let build = move || as_ids(batch.column_by_name(ID).map(AsRef::as_ref)).map(|ids| Indexer::index(ids).1.0);
        let index = tokio::task::spawn_blocking(build).await.map_err(Error::internal)??;
        let bytes = size_of_val(index.as_slice());
        Ok((index, bytes))
    }
}
