//! A run of terms in ascending order, with their rows. It is what a search reads and caches at once.
//!
//! A page is nine streams, each compressed alone so that its bytes have a code of their own, and preceded by its
//! length and its compressed length:
//!
//! | Stream | For each term |
//! |---|---|
//! | 0, 1 | How many bytes it shares with the term before, and how many follow, as varints |
//! | 2 | The bytes that follow |
//! | 3 | How many rows it lists, as a varint. 0 stands for a bitmap. |
//! | 4 | The bitmap of a common term |
//! | 5 to 8 | The gaps between the rows that it lists: the lowest byte of each, and so on up to the highest |

use std::io;

use arrow::array::{Array, BooleanBufferBuilder, StringArray};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::util::bit_util::set_bit;
use prost::encoding::{decode_varint, encode_varint};
use zstd::bulk::{Compressor, Decompressor};

/// A page ends once its streams have this much.
const PAGE_BYTES: usize = 48 << 10;
/// A term that one in so many rows has, takes no more memory as a bitmap.
const COMMON: usize = 32;

#[derive(Default)]
struct Streams {
    shared: Vec<u8>,
    lengths: Vec<u8>,
    endings: Vec<u8>,
    counts: Vec<u8>,
    bitmaps: Vec<u8>,
    gaps: [Vec<u8>; 4],
}

impl Streams {
    fn each(&mut self) -> impl Iterator<Item = &mut Vec<u8>> {
        let Self { shared, lengths, endings, counts, bitmaps, gaps } = self;
        [shared, lengths, endings, counts, bitmaps].into_iter().chain(gaps)
    }
}

pub struct PageWriter {
    part_rows: usize,
    streams: Streams,
    last_term: Vec<u8>,
    compressor: Compressor<'static>,
}

impl PageWriter {
    pub fn new(part_rows: usize) -> io::Result<Self> {
        Ok(Self { part_rows, streams: Streams::default(), last_term: Vec::new(), compressor: Compressor::new(1)? })
    }

    pub fn is_full(&mut self) -> bool {
        self.streams.each().map(|stream| stream.len()).sum::<usize>() >= PAGE_BYTES
    }

    /// How many bytes a term has in common with the one before it in this page.
    pub fn shared_with_last(&self, term: &str) -> usize {
        self.last_term.iter().zip(term.as_bytes()).take_while(|(last, own)| last == own).count()
    }

    /// A term has at least one row.
    pub fn add(&mut self, term: &str, rows: &[u32]) {
        let (shared, streams, term) = (self.shared_with_last(term), &mut self.streams, term.as_bytes());
        encode_varint(shared as u64, &mut streams.shared);
        encode_varint((term.len() - shared) as u64, &mut streams.lengths);
        streams.endings.extend_from_slice(&term[shared..]);
        term.clone_into(&mut self.last_term);
        if rows.len() * COMMON >= self.part_rows {
            let start = streams.bitmaps.len();
            streams.counts.push(0);
            streams.bitmaps.resize(start + self.part_rows.div_ceil(8), 0);
            return rows.iter().for_each(|&row| set_bit(&mut streams.bitmaps[start..], row as usize));
        }
        encode_varint(rows.len() as u64, &mut streams.counts);
        let mut last = 0;
        for gap in rows.iter().map(|&row| row - std::mem::replace(&mut last, row)) {
            streams.gaps.iter_mut().zip(gap.to_le_bytes()).for_each(|(stream, byte)| stream.push(byte));
        }
    }

    /// Gives the page, and starts the next.
    pub fn take(&mut self) -> io::Result<Vec<u8>> {
        let mut page = Vec::new();
        for stream in self.streams.each() {
            let packed = self.compressor.compress(stream)?;
            [stream.len(), packed.len()].into_iter().for_each(|length| encode_varint(length as u64, &mut page));
            page.extend(packed);
            stream.clear();
        }
        self.last_term.clear();
        Ok(page)
    }
}

/// It is flat, since most terms of a log are ids that occur once.
pub struct Page {
    pub terms: StringArray,
    /// Where the rows of each term start in `listed`, and where the last ends.
    starts: Vec<u32>,
    listed: Vec<u32>,
    /// The terms that list no rows, in the order of their bitmaps.
    common: Vec<usize>,
    bitmaps: Vec<u8>,
}

impl Page {
    /// `page` must have passed its checksum.
    pub fn decode(mut page: &[u8]) -> io::Result<Self> {
        let (mut streams, mut decompressor) = (Streams::default(), Decompressor::new()?);
        for stream in streams.each() {
            let (length, packed) = (decode_varint(&mut page)? as usize, decode_varint(&mut page)? as usize);
            *stream = decompressor.decompress(page.split_off(..packed).ok_or(io::ErrorKind::UnexpectedEof)?, length)?;
        }
        let (mut starts, mut common, [low, second, third, high]) = (vec![0], Vec::new(), &streams.gaps);
        let mut listed: Vec<u32> =
            (0..low.len()).map(|at| u32::from_le_bytes([low[at], second[at], third[at], high[at]])).collect();
        for (term, count) in varints(&streams.counts).enumerate() {
            let start = starts[term] as usize;
            (start + 1..start + count).for_each(|at| listed[at] += listed[at - 1]);
            starts.push((start + count) as u32);
            common.extend((count == 0).then_some(term));
        }
        starts.shrink_to_fit();
        Ok(Self { terms: decode_terms(&streams)?, starts, listed, common, bitmaps: streams.bitmaps })
    }

    pub fn bytes(&self) -> usize {
        let numbers = size_of_val(&*self.starts) + size_of_val(&*self.listed) + size_of_val(&*self.common);
        self.terms.get_array_memory_size() + numbers + self.bitmaps.capacity()
    }

    pub fn find(&self, term: &str) -> Option<usize> {
        let mut left = 0..self.terms.len();
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            match self.terms.value(middle).cmp(term) {
                std::cmp::Ordering::Less => left.start = middle + 1,
                std::cmp::Ordering::Equal => return Some(middle),
                std::cmp::Ordering::Greater => left.end = middle,
            }
        }
        None
    }

    /// Sets the rows of a term in `found`, which has a bit for each row of the part.
    pub fn mark(&self, term: usize, found: &mut BooleanBufferBuilder) {
        let listed = &self.listed[self.starts[term] as usize..self.starts[term + 1] as usize];
        listed.iter().for_each(|&row| found.set_bit(row as usize, true));
        if let Ok(place) = self.common.binary_search(&term) {
            let bitmap = &self.bitmaps[place * found.len().div_ceil(8)..];
            found.as_slice_mut().iter_mut().zip(bitmap).for_each(|(own, more)| *own |= more);
        }
    }
}

fn varints(mut stream: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || (!stream.is_empty()).then(|| decode_varint(&mut stream).ok())?.map(|n| n as usize))
}

fn decode_terms(streams: &Streams) -> io::Result<StringArray> {
    let (mut text, mut offsets, mut endings) = (Vec::new(), vec![0], &streams.endings[..]);
    let mut last = 0;
    for (shared, length) in varints(&streams.shared).zip(varints(&streams.lengths)) {
        let before = std::mem::replace(&mut last, text.len());
        text.extend_from_within(before..before + shared);
        text.extend_from_slice(endings.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?);
        offsets.push(text.len() as i32);
    }
    text.shrink_to_fit();
    offsets.shrink_to_fit();
    StringArray::try_new(OffsetBuffer::new(offsets.into()), Buffer::from_vec(text), None).map_err(io::Error::other)
}
