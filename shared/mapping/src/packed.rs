//! `_source` in compressed blocks. It is most of a row, so it is compressed once, and travels so to its shard, into
//! the journal and into a segment, where each block becomes a Parquet page.
//!
//! A packed column is a struct of each row's block, as a dictionary, and its place there. So Arrow can take, filter
//! and carry the rows without knowing about blocks.
//!
//! ```text
//! block: rows: u32 | unpacked length: u32 | zstd of rows x (length: u32 | source)
//! ```

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, DictionaryArray, Int32Array, RecordBatch, StructArray,
};
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use bytes::Buf;
use sluicer_error::{Error, Result};
use zstd::bulk::Decompressor;

use crate::SOURCE;
use crate::batch::record_batch;

/// For all that a segment holds.
pub const ZSTD_LEVEL: i32 = 1;
/// Reading one document unpacks its block.
const BLOCK_BYTES: usize = 32 << 10;
/// Smaller batches are usually joined before they are sealed, which would unpack them.
const WORTH_PACKING_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub rows: u32,
    pub unpacked_bytes: u32,
    pub compressed: &'a [u8],
}

impl<'a> Block<'a> {
    pub fn all(blocks: &'a BinaryArray) -> impl Iterator<Item = Self> {
        blocks.iter().flatten().map(Self::read)
    }

    fn read(mut bytes: &'a [u8]) -> Self {
        let mut number = || bytes.try_get_u32_le().unwrap_or(0);
        Self { rows: number(), unpacked_bytes: number(), compressed: bytes }
    }
}

/// Collects sources into blocks.
pub struct Packer {
    compressor: zstd::bulk::Compressor<'static>,
    pending: Vec<u8>,
    pending_rows: u32,
    compressed: Vec<u8>,
    blocks: BinaryBuilder,
}

impl Packer {
    pub fn new() -> Result<Self> {
        let (pending, compressed, blocks) = Default::default();
        let compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(Error::internal)?;
        Ok(Self { compressor, pending, pending_rows: 0, compressed, blocks })
    }

    /// Takes over the blocks of a packed column that still has all their rows.
    pub fn add(&mut self, sources: &ArrayRef) -> Result<()> {
        if let Some(whole) = Packed::of(sources).filter(Packed::is_whole) {
            self.end_block()?;
            self.blocks.extend(whole.blocks);
            return Ok(());
        }
        let sources = unpack(sources)?;
        let sources = sources.as_binary_opt::<i32>().ok_or_else(|| Error::internal("[_source] is not bytes"))?;
        for source in sources.iter().map(Option::unwrap_or_default) {
            self.pending.extend_from_slice(&(source.len() as u32).to_le_bytes());
            self.pending.extend_from_slice(source);
            self.pending_rows += 1;
            if self.pending.len() >= BLOCK_BYTES {
                self.end_block()?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        if self.pending_rows == 0 {
            return Ok(());
        }
        self.compressed.clear();
        self.compressed.reserve(8 + zstd::zstd_safe::compress_bound(self.pending.len()));
        self.compressed.extend([self.pending_rows, self.pending.len() as u32].map(u32::to_le_bytes).as_flattened());
        let mut rest = std::io::Cursor::new(&mut self.compressed);
        rest.set_position(8);
        self.compressor.compress_to_buffer(&self.pending, &mut rest).map_err(Error::internal)?;
        self.blocks.append_value(&self.compressed);
        self.pending.clear();
        self.pending_rows = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<BinaryArray> {
        self.end_block().map(|()| self.blocks.finish())
    }
}

struct Packed<'a> {
    blocks: &'a BinaryArray,
    numbers: &'a [i32],
    places: &'a [i32],
}

impl<'a> Packed<'a> {
    fn of(column: &'a ArrayRef) -> Option<Self> {
        let [blocks, places] = column.as_struct_opt()?.columns() else { return None };
        let (blocks, places) = (blocks.as_dictionary_opt::<Int32Type>()?, places.as_primitive_opt::<Int32Type>()?);
        Some(Self {
            blocks: blocks.values().as_binary_opt()?,
            numbers: blocks.keys().values(),
            places: places.values(),
        })
    }

    fn rows(&self) -> impl Iterator<Item = (i32, i32)> {
        self.numbers.iter().copied().zip(self.places.iter().copied())
    }

    fn is_whole(&self) -> bool {
        self.rows().eq(every_row(self.blocks))
    }

    fn unpack(&self) -> Result<BinaryArray> {
        let mut sources = BinaryBuilder::with_capacity(self.places.len(), 0);
        let mut places = self.places;
        for run in self.numbers.chunk_by(|a, b| a == b) {
            let own = places.split_off(..run.len()).unwrap_or_default().iter().map(|place| *place as usize);
            pick_from_block(Block::read(self.blocks.value(run[0] as usize)).compressed, own, &mut sources)?;
        }
        Ok(sources.finish())
    }
}

/// Adds the sources at some places in a block to `picked`.
pub fn pick_from_block(
    compressed: &[u8],
    places: impl Iterator<Item = usize>,
    picked: &mut BinaryBuilder,
) -> Result<()> {
    thread_local! {
        /// To make one costs a fifth of what it does to unpack a block.
        static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default();
    }
    let length = zstd::zstd_safe::get_frame_content_size(compressed).map_err(damaged)?.unwrap_or(0);
    let plain = CONTEXT.with_borrow_mut(|context| context.decompress(compressed, length as usize)).map_err(damaged)?;
    let all: Vec<_> = split(&plain).collect();
    for place in places {
        picked.append_value(all.get(place).ok_or_else(|| damaged("it has too few rows"))?);
    }
    Ok(())
}

fn every_row(blocks: &BinaryArray) -> impl Iterator<Item = (i32, i32)> {
    (0..).zip(Block::all(blocks)).flat_map(|(number, block)| (0..block.rows as i32).map(move |place| (number, place)))
}

fn split(mut plain: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || plain.try_get_u32_le().ok().and_then(|length| plain.split_off(..length as usize)))
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::corrupt(format!("a block of [_source] is damaged: {problem}"))
}

pub fn is_packed(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(_))
}

/// Any other column stays as it is.
pub(crate) fn unpack(column: &ArrayRef) -> Result<ArrayRef> {
    Packed::of(column).map_or_else(|| Ok(column.clone()), |packed| Ok(Arc::new(packed.unpack()?) as ArrayRef))
}

/// The same rows, with their sources packed if those are large enough.
pub fn pack_sources(batch: RecordBatch) -> Result<RecordBatch> {
    replace_sources(batch, |sources| {
        if sources.as_binary_opt::<i32>().is_none_or(|plain| plain.value_data().len() < WORTH_PACKING_BYTES) {
            return Ok(sources.clone());
        }
        let mut packer = Packer::new()?;
        packer.add(sources)?;
        let blocks = packer.finish()?;
        let (numbers, places): (Vec<_>, Vec<_>) = every_row(&blocks).unzip();
        let blocks = DictionaryArray::new(Int32Array::from(numbers), Arc::new(blocks));
        let columns: Vec<(&str, ArrayRef)> =
            vec![("block", Arc::new(blocks)), ("place", Arc::new(Int32Array::from(places)))];
        Ok(Arc::new(StructArray::try_from(columns).map_err(Error::internal)?))
    })
}

pub fn unpack_sources(batch: RecordBatch) -> Result<RecordBatch> {
    replace_sources(batch, unpack)
}

/// What a batch would gain in size if its sources were unpacked.
pub fn packed_bytes(batch: &RecordBatch) -> usize {
    let blocks = batch.column_by_name(SOURCE).and_then(Packed::of).map(|packed| Block::all(packed.blocks));
    blocks
        .into_iter()
        .flatten()
        .map(|block| (block.unpacked_bytes as usize).saturating_sub(block.compressed.len()))
        .sum()
}

fn replace_sources(batch: RecordBatch, change: impl FnOnce(&ArrayRef) -> Result<ArrayRef>) -> Result<RecordBatch> {
    let Some((place, _)) = batch.schema_ref().column_with_name(SOURCE) else { return Ok(batch) };
    let changed = change(batch.column(place))?;
    if Arc::ptr_eq(&changed, batch.column(place)) {
        return Ok(batch);
    }
    let (schema, mut columns, rows) = batch.into_parts();
    let mut fields = schema.fields().to_vec();
    fields[place] = Arc::new(Field::new(SOURCE, changed.data_type().clone(), true));
    columns[place] = changed;
    record_batch(Arc::new(Schema::new(fields)), columns, rows)
}

#[cfg(test)]
mod tests {
    use arrow::array::UInt32Array;
    use arrow::compute::take_record_batch;
    use rand::prelude::*;

    use super::*;
    use crate::{concat, decode_batch, encode_batch};

    fn sample(random: &mut StdRng, rows: usize) -> RecordBatch {
        let mut source =
            |row| format!("{row}{}", "x".repeat(*[0, 300, 900, 70_000 * (row % 2)].choose(random).unwrap()));
        let sources: ArrayRef = Arc::new(BinaryArray::from_iter_values((0..rows).map(&mut source)));
        RecordBatch::try_from_iter_with_nullable([(SOURCE, sources, true)]).unwrap()
    }

    #[test]
    fn packed_rows_can_be_carried_picked_and_joined_like_plain_ones() {
        let mut random = StdRng::seed_from_u64(1);
        let (plain, small) = (sample(&mut random, 300), sample(&mut random, 1));
        let packed = decode_batch(encode_batch(&pack_sources(plain.clone()).unwrap()).unwrap()).unwrap();
        assert!(is_packed(packed[SOURCE].data_type()));
        assert_eq!(pack_sources(small.clone()).unwrap(), small);

        let picked = UInt32Array::from_iter_values((0..200).map(|_| random.random_range(0..300)));
        let pick = |batch| take_record_batch(batch, &picked).unwrap();
        assert_eq!(unpack_sources(pick(&packed)).unwrap(), pick(&plain));
        assert_eq!(unpack_sources(packed.slice(7, 200)).unwrap(), plain.slice(7, 200));
        assert_eq!(concat(&[small.clone(), packed]).unwrap(), concat(&[small, plain]).unwrap());
    }
}
