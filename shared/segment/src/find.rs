//! Finding documents by id in a part: the span of its ids, its Bloom filter, its id index, and then the rows themselves.

use std::sync::OnceLock;

use arrow::array::{Array, AsArray, StringArray};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use futures::future::try_join_all;
use roaring::RoaringBitmap;
use sluicer_error::{Error, Result};

use crate::ids::{Filter, Id, Index, Indexer, Span, Wanted, as_ids, rows_in};
use crate::reader::{PartReader, Source};
use crate::{ID, ROUTING, SOURCE, VERSION};

/// About how many ids share a page. With a candidate on most pages, the whole column is as cheap, and is cached.
const IDS_PER_PAGE: u64 = 256;

/// How much of a document to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Version,
    Routing,
    /// The source and the routing.
    Source,
}

/// A live row with an id that was asked for.
#[derive(Debug)]
pub struct Found {
    /// Which of the ids it has.
    pub id: usize,
    pub row: u32,
    pub version: i64,
    pub source: Bytes,
    pub routing: Option<String>,
}

impl PartReader {
    /// Finds the rows that have one of `ids` and are not in `deleted`.
    pub async fn find(&self, ids: &Wanted<'_>, deleted: &RoaringBitmap, detail: Detail) -> Result<Vec<Found>> {
        let mut candidates = match &*self.source {
            Source::Local(batch, built) => built.candidates(as_ids(batch.column_by_name(ID).map(AsRef::as_ref))?, ids),
            Source::Segment(segment) => self.stored_candidates(&*self.file(segment).await?, ids).await?,
            Source::Remote(_) => return Err(Error::internal("only its shard can find ids in an unsealed part")),
        };
        candidates.retain(|&(_, row)| !deleted.contains(row));
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let rows: RoaringBitmap = candidates.iter().map(|&(_, row)| row).collect();
        let names = match detail {
            Detail::Version => &[ID, VERSION][..],
            Detail::Routing => &[ID, VERSION, ROUTING],
            Detail::Source => &[ID, VERSION, ROUTING, SOURCE],
        };
        let whole = detail == Detail::Version && rows.len() * IDS_PER_PAGE >= self.row_count().into();
        let columns = match &*self.source {
            _ if whole => self.columns(names).await?,
            Source::Segment(segment) => {
                let file = self.file(segment).await?;
                try_join_all(names.iter().map(|name| self.pick(&file, name, &rows))).await?
            }
            _ => {
                let batch = self.rows(names, &rows).await?;
                names.iter().map(|name| batch.column_by_name(name).cloned()).collect()
            }
        };
        let column = |n: usize| columns.get(n).and_then(Option::as_ref);
        let stored_ids = as_ids(column(0).map(AsRef::as_ref))?;
        let versions = column(1).and_then(|versions| versions.as_primitive_opt::<Int64Type>());
        let versions = versions.ok_or_else(|| Error::internal("a part has no column [_version]"))?;
        let routings = column(2).and_then(|routings| routings.as_string_opt::<i32>());
        let sources = column(3).and_then(|sources| sources.as_binary_opt::<i32>());
        let found = candidates.into_iter().filter_map(|(id, row)| {
            let at = if whole { row as usize } else { rows.rank(row) as usize - 1 };
            (stored_ids.value(at) == id.text).then(|| Found {
                id: id.place,
                row,
                version: versions.value(at),
                routing: routings.filter(|routings| routings.is_valid(at)).map(|routings| routings.value(at).into()),
                source: sources.map(|sources| Bytes::copy_from_slice(sources.value(at))).unwrap_or_default(),
            })
        });
        Ok(found.collect())
    }
}

/// What an unsealed part works out from its ids when they are first looked for.
#[derive(Default)]
pub(crate) struct BuiltIds {
    span: OnceLock<Span>,
    hashed: OnceLock<(Filter, Index)>,
}

impl BuiltIds {
    fn candidates<'a>(&self, own: &StringArray, wanted: &Wanted<'a>) -> Vec<(Id<'a>, u32)> {
        if !self.span.get_or_init(|| Span::of(own.iter().flatten())).may_meet(&wanted.span) {
            return Vec::new();
        }
        let (filter, index) = self.hashed.get_or_init(|| Indexer::index(own));
        let likely = wanted.ids.iter().filter(|id| filter.may_contain(id.hash));
        likely.flat_map(|id| rows_in(&index.0, *id)).collect()
    }
}
