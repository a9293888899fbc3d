//! Reading a part, whether it is a segment, a batch in another service's memory, or a batch in ours.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringBuilder, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use roaring::RoaringBitmap;
use sluicer_error::{Error, Result};
use sluicer_journal::Store;
use sluicer_mapping::{record_batch, unpack_sources};
use sluicer_proto::internal::shard::v1::{Part, ReadPartRequest, ReadPartResponse, Segment};

use crate::cache::{Cache, Item};
use crate::file::{Bounds, File, Selection};
use crate::find::BuiltIds;
use crate::{SOURCE, bitmap, size, word_file_of};

/// The limits of one batch of a stream.
const STREAM_ROWS: usize = 8192;
const STREAM_BYTES: usize = 4 << 20;
/// A batch of this size stays in the processor's cache until it is copied.
const PIECE_BYTES: usize = 128 << 10;
/// Decoding this few rows costs less than moving to another thread.
const INLINE_ROWS: usize = 4;

/// The way to the shard service for parts that are not sealed yet.
#[async_trait]
pub trait Unsealed: Send + Sync {
    /// Fills in the request's lease and calls `ReadPart`.
    async fn read(&self, request: ReadPartRequest) -> Result<ReadPartResponse>;
}

/// Opens parts. Its clones share one cache.
#[derive(Clone)]
pub struct Reader {
    store: Store,
    cache: Arc<Cache>,
}

impl Reader {
    pub fn new(store: Store, cache_bytes: u64) -> Self {
        Self { store, cache: Arc::new(Cache::new(cache_bytes)) }
    }

    /// Opens a part of a snapshot, without any I/O.
    pub fn part(&self, part: &Part, unsealed: Arc<dyn Unsealed>) -> PartReader {
        self.open(&part.name, part.rows, part.segment.clone().map_or(Source::Remote(unsealed), Source::Segment))
    }

    /// Opens a segment. Its name as a part is its path, with any offsets: they make it read differently.
    pub fn segment(&self, segment: Segment, rows: u32) -> PartReader {
        let name = match (segment.seq_no_offset, segment.version_offset) {
            (0, 0) => segment.path.clone(),
            (seq_no, version) => format!("{}+{seq_no}+{version}", segment.path),
        };
        self.open(&name, rows, Source::Segment(segment))
    }

    /// Wraps rows that are in memory.
    pub fn batch(&self, name: &str, batch: RecordBatch) -> PartReader {
        self.open(name, batch.num_rows() as u32, Source::Local(batch, BuiltIds::default()))
    }

    fn open(&self, name: &str, len: u32, source: Source) -> PartReader {
        PartReader { reader: self.clone(), name: name.into(), len, source: Arc::new(source) }
    }
}

pub(crate) enum Source {
    Segment(Segment),
    Remote(Arc<dyn Unsealed>),
    Local(RecordBatch, BuiltIds),
}

/// The rows of one part, deleted or not. Cloning it is cheap.
#[derive(Clone)]
pub struct PartReader {
    reader: Reader,
    name: Arc<str>,
    len: u32,
    pub(crate) source: Arc<Source>,
}

impl PartReader {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn row_count(&self) -> u32 {
        self.len
    }

    /// Whole columns, through the cache. One that the part lacks is `None`.
    ///
    /// Strings with few distinct values come as `Dictionary(Int32, Utf8)`, also inside lists.
    pub async fn columns(&self, names: &[impl AsRef<str> + Sync]) -> Result<Vec<Option<ArrayRef>>> {
        try_join_all(owned(names).into_iter().map(|name| self.column(name))).await
    }

    /// What [`Self::keep_derived`] was last given under `key`, if the cache still has it.
    pub fn derived<T: Any + Send + Sync>(&self, key: &str) -> Option<Arc<T>> {
        self.peek(Item::Derived(key.into()))
    }

    /// Caches something that the caller has worked out from the part, and that takes `bytes` of memory.
    pub fn keep_derived<T: Any + Send + Sync>(&self, key: &str, value: T, bytes: usize) -> Arc<T> {
        let value = Arc::new(value);
        self.keep(Item::Derived(key.into()), value.clone(), bytes);
        value
    }

    /// The range of a column's values, for skipping the part. Only segments have statistics.
    pub async fn bounds(&self, column: &str) -> Result<Bounds> {
        match &*self.source {
            Source::Segment(segment) => Ok(self.file(segment).await?.bounds(column)),
            _ => Ok(Bounds::Unknown),
        }
    }

    /// What a scan of a segment's column has to decompress. It is 0 for any other part.
    pub async fn encoded_bytes(&self, column: &str) -> Result<usize> {
        let Source::Segment(segment) = &*self.source else { return Ok(0) };
        Ok(self.file(segment).await?.encoded_bytes(column))
    }

    /// Some bytes of the file that a segment may have [beside it](crate::word_file_of), unchecked.
    pub async fn word_file(&self, range: Range<u64>) -> Result<Bytes> {
        let Source::Segment(segment) = &*self.source else { return Ok(Bytes::new()) };
        Ok(self.reader.store.get_ranges(&word_file_of(&segment.path), &[range]).await?.pop().unwrap_or_default())
    }

    /// Some rows in ascending order, reading only their pages and caching none. Find the columns by name: those that
    /// the part lacks are left out, and with no rows there are none. There are no dictionaries.
    pub async fn rows(&self, names: &[impl AsRef<str> + Sync], rows: &RoaringBitmap) -> Result<RecordBatch> {
        self.check(rows)?;
        if rows.is_empty() {
            return no_columns(0);
        }
        self.read(owned(names), Some(rows), false).await
    }

    /// The same as [`Self::rows`], a few megabytes at a time.
    pub fn stream(&self, names: &[impl AsRef<str>], rows: RoaringBitmap) -> BoxStream<'static, Result<RecordBatch>> {
        stream::once(self.clone().start_stream(owned(names), rows)).try_flatten().boxed()
    }

    /// Rows for a [`crate::SegmentWriter`]. This copies nothing of a batch whose rows are all kept.
    pub fn to_rewrite(
        &self,
        names: &[impl AsRef<str>],
        kept: RoaringBitmap,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let Source::Local(batch, _) = &*self.source else { return self.stream(names, kept) };
        stream::iter([take(batch, &owned(names), Some(&kept).filter(|kept| kept.len() < self.len.into()))]).boxed()
    }

    /// The columns that the part has. Only its owner can ask this of an unsealed part.
    pub async fn schema(&self) -> Result<SchemaRef> {
        match &*self.source {
            Source::Segment(segment) => Ok(self.file(segment).await?.schema().clone()),
            Source::Local(batch, _) => Ok(batch.schema()),
            Source::Remote(_) => Err(Error::internal("only its shard knows the columns of an unsealed part")),
        }
    }

    async fn column(&self, name: String) -> Result<Option<ArrayRef>> {
        if let Source::Local(batch, _) = &*self.source
            && name != SOURCE
        {
            return Ok(batch.column_by_name(&name).cloned());
        }
        let item = Item::Column(name.clone());
        let load = async {
            let mut column = self.read_whole(name).await?;
            column.iter_mut().for_each(Array::shrink_to_fit);
            let bytes = column.as_ref().map_or(0, |column| size::array_bytes(column));
            Ok((column, bytes))
        };
        Ok(Option::clone(&*self.cached(item, load).await?))
    }

    /// Parquet's reader doubles its buffer for text as it goes. That copies it again, and the allocator keeps what is
    /// left over, which the cache could not count. So text is decoded in pieces, into a buffer of its own size.
    async fn read_whole(&self, name: String) -> Result<Option<ArrayRef>> {
        let columns = vec![name];
        if let Source::Segment(segment) = &*self.source
            && let file = self.file(segment).await?
            && let Some(bytes) = file.plain_text_bytes(&columns[0]).filter(|bytes| *bytes > PIECE_BYTES)
        {
            let (rows, batch_rows) = (self.len as usize, PIECE_BYTES.div_ceil(file.row_bytes(&columns)));
            let mut pieces =
                file.select(Selection { columns: &columns, rows: None, batch_rows, dictionaries: false }).await?;
            let decode = move || {
                let mut texts = StringBuilder::with_capacity(rows, bytes);
                let appended = pieces.try_for_each(|piece| texts.append_array(piece?.column(0).as_string()));
                appended.map(|()| Some(Arc::new(texts.finish()) as ArrayRef)).map_err(|cause| file.corrupt(cause))
            };
            return tokio::task::spawn_blocking(decode).await.map_err(Error::internal)?;
        }
        Ok(self.read(columns, None, true).await?.into_parts().1.pop())
    }

    pub(crate) async fn read(
        &self,
        columns: Vec<String>,
        rows: Option<&RoaringBitmap>,
        dictionaries: bool,
    ) -> Result<RecordBatch> {
        let batch_rows = rows.map_or(self.len as usize, |rows| rows.len() as usize);
        let rows = rows.filter(|_| batch_rows < self.len as usize);
        match &*self.source {
            Source::Local(batch, _) => unpack_sources(take(batch, &columns, rows)?),
            Source::Remote(unsealed) => {
                let rows = rows.map(bitmap::encode).unwrap_or_default();
                let request = ReadPartRequest { lease: String::new(), part: self.name.to_string(), columns, rows };
                sluicer_mapping::decode_batch(unsealed.read(request).await?.batch)
            }
            Source::Segment(segment) => {
                let file = self.file(segment).await?;
                if !columns.iter().any(|name| file.has(name)) {
                    return no_columns(batch_rows);
                }
                let decoder = file.select(Selection { columns: &columns, rows, batch_rows, dictionaries }).await?;
                let decoded = decode_next(file.clone(), decoder, batch_rows <= INLINE_ROWS).await?;
                decoded.map(|(batch, _)| batch).ok_or_else(|| file.corrupt("it has too few rows"))
            }
        }
    }

    async fn start_stream(
        self,
        columns: Vec<String>,
        rows: RoaringBitmap,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        self.check(&rows)?;
        if let Source::Segment(segment) = &*self.source
            && !rows.is_empty()
            && let file = self.file(segment).await?
            && columns.iter().any(|name| file.has(name))
        {
            let batch_rows = (STREAM_BYTES / file.row_bytes(&columns)).clamp(1, STREAM_ROWS);
            let rows = Some(&rows).filter(|rows| rows.len() < self.len.into());
            let decoder = file.select(Selection { columns: &columns, rows, batch_rows, dictionaries: false }).await?;
            return Ok(stream::try_unfold(decoder, move |decoder| decode_next(file.clone(), decoder, false)).boxed());
        }
        let batches = stream::iter(rows).chunks(STREAM_ROWS).then(move |chunk| {
            let (part, columns) = (self.clone(), columns.clone());
            async move { part.read(columns, Some(&RoaringBitmap::from_iter(chunk)), false).await }
        });
        Ok(batches.boxed())
    }

    fn check(&self, rows: &RoaringBitmap) -> Result<()> {
        match rows.max() {
            Some(row) if row >= self.len => Err(Error::illegal_argument(format!("[{}] has no row {row}", self.name))),
            _ => Ok(()),
        }
    }

    pub(crate) async fn file(&self, segment: &Segment) -> Result<Arc<File>> {
        let load = async {
            let file = File::open(self.reader.store.clone(), segment.clone()).await?;
            let bytes = file.memory_bytes();
            Ok((file, bytes))
        };
        self.cached(Item::File, load).await
    }

    pub(crate) fn peek<T: Any + Send + Sync>(&self, item: Item) -> Option<Arc<T>> {
        self.reader.cache.peek(&self.name, item)
    }

    pub(crate) fn keep<T: Any + Send + Sync>(&self, item: Item, value: Arc<T>, bytes: usize) {
        self.reader.cache.put(&self.name, item, value, bytes);
    }

    pub(crate) fn cached<T: Send + Sync + 'static>(
        &self,
        item: Item,
        load: impl Future<Output = Result<(T, usize)>>,
    ) -> impl Future<Output = Result<Arc<T>>> {
        self.reader.cache.get(&self.name, item, load)
    }
}

fn owned(names: &[impl AsRef<str>]) -> Vec<String> {
    names.iter().map(|name| name.as_ref().to_owned()).collect()
}

async fn decode_next(
    file: Arc<File>,
    mut decoder: ParquetRecordBatchReader,
    inline: bool,
) -> Result<Option<(RecordBatch, ParquetRecordBatchReader)>> {
    let decode = move || {
        let batch = decoder.next().transpose().map_err(|cause| file.corrupt(cause))?;
        batch.map(|batch| Ok((file.renumber(batch)?, decoder))).transpose()
    };
    if inline { decode() } else { tokio::task::spawn_blocking(decode).await.map_err(Error::internal)? }
}

fn take(batch: &RecordBatch, columns: &[String], rows: Option<&RoaringBitmap>) -> Result<RecordBatch> {
    let schema = batch.schema_ref();
    let wanted: foldhash::HashSet<_> = columns.iter().collect();
    let places: Vec<_> = (0..batch.num_columns()).filter(|&n| wanted.contains(schema.field(n).name())).collect();
    let batch = batch.project(&places).map_err(Error::internal)?;
    let Some(rows) = rows else { return Ok(batch) };
    let columns = take_arrays(batch.columns(), &UInt32Array::from_iter_values(rows), None).map_err(Error::internal)?;
    record_batch(batch.schema(), columns, rows.len() as usize)
}

fn no_columns(rows: usize) -> Result<RecordBatch> {
    record_batch(Arc::new(Schema::empty()), Vec::new(), rows)
}
