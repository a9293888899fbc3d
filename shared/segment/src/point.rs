//! Reading a few documents of a segment. A Parquet reader costs more to start than such a read takes, so the pages of
//! small columns are cached, and a source is picked straight from its block.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryBuilder};
use arrow::compute::interleave;
use roaring::RoaringBitmap;
use sluicer_error::{Error, Result};

use crate::cache::Item;
use crate::file::File;
use crate::reader::PartReader;
use crate::{SOURCE, bitmap, size, sources};

/// The most stored bytes of sources to decompress on an async thread.
const INLINE_BYTES: u64 = 128 << 10;

/// One page of a column.
pub struct Page {
    pub rows: Range<u32>,
    pub bytes: Range<u64>,
}

impl PartReader {
    /// The values of some rows in ascending order, or `None` if the segment lacks the column.
    pub(crate) async fn pick(&self, file: &File, name: &str, rows: &RoaringBitmap) -> Result<Option<ArrayRef>> {
        if !file.has(name) {
            return Ok(None);
        }
        let pages = Vec::from_iter(std::iter::successors(rows.min().map(|row| file.page(name, row)), |page| {
            rows.range(page.rows.end..).next().map(|row| file.page(name, row))
        }));
        let is_small = || pages.iter().map(|page| page.bytes.end - page.bytes.start).sum::<u64>() <= INLINE_BYTES;
        match name {
            SOURCE if file.has_packed_sources() && is_small() => pick_sources(file, &pages, rows).await.map(Some),
            SOURCE => Ok(self.rows(&[name], rows).await?.column_by_name(name).cloned()),
            _ => self.pick_cached(name, &pages, rows).await.map(Some),
        }
    }

    async fn pick_cached(&self, name: &str, pages: &[Page], rows: &RoaringBitmap) -> Result<ArrayRef> {
        let load = |page: &Page| {
            let span = page.rows.clone();
            self.cached(Item::Page(name.into(), span.start), async move {
                let mut values = self.rows(&[name], &bitmap::span(span)).await?.column(0).clone();
                values.shrink_to_fit();
                Ok((values.clone(), size::array_bytes(&values)))
            })
        };
        let decoded = futures::future::try_join_all(pages.iter().map(load)).await?;
        let arrays = Vec::from_iter(decoded.iter().map(|values| &***values as &dyn Array));
        let picks = pages.iter().enumerate().flat_map(|(n, page)| page.places(rows).map(move |place| (n, place)));
        interleave(&arrays, &Vec::from_iter(picks)).map_err(Error::internal)
    }
}

async fn pick_sources(file: &File, pages: &[Page], rows: &RoaringBitmap) -> Result<ArrayRef> {
    let mut picked = BinaryBuilder::with_capacity(rows.len() as usize, 0);
    let ranges = Vec::from_iter(pages.iter().map(|page| page.bytes.clone()));
    for (page, bytes) in pages.iter().zip(file.fetch(&ranges).await?) {
        let compressed = sources::block_in(bytes, file.column(SOURCE)).map_err(|cause| file.corrupt(cause))?;
        sluicer_mapping::pick_from_block(&compressed, page.places(rows), &mut picked)?;
    }
    Ok(Arc::new(picked.finish()))
}

impl Page {
    /// Where in the page those of `rows` are that it has.
    fn places<'a>(&self, rows: &'a RoaringBitmap) -> impl Iterator<Item = usize> + use<'a> {
        let first = self.rows.start;
        rows.range(self.rows.clone()).map(move |row| (row - first) as usize)
    }
}
