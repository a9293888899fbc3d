//! Checks the sizes that Parquet's pages claim, since the reader allocates them before it looks at the data.
//!
//! A page starts with a struct in Thrift's compact protocol, which the reader does not expose.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use parquet::file::metadata::ColumnChunkMetaData;

/// The members of a page's header, and of the header of a dictionary within it.
const UNCOMPRESSED_SIZE: [i64; 1] = [2];
const COMPRESSED_SIZE: [i64; 1] = [3];
const DICTIONARY_VALUES: [i64; 2] = [7, 1];
const BYTES_OF_A_VALUE: u64 = 8;
/// Statistics are the deepest that a header has.
const MAX_DEPTH: usize = 8;

#[derive(Default)]
struct Header {
    uncompressed: u64,
    compressed: u64,
    dictionary_values: u64,
}

/// The memory that reading a column of a row group takes: its dictionary, and its largest page.
pub fn held_bytes(file: &mut BufReader<File>, column: &ColumnChunkMetaData) -> io::Result<u64> {
    let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset()).unsigned_abs();
    let (mut at, end) = (start, start.saturating_add(column.compressed_size().unsigned_abs()));
    let (mut dictionary, mut largest) = (0, 0);
    while at < end {
        file.seek(SeekFrom::Start(at))?;
        let mut page = Header::default();
        read_struct(file, &mut Vec::new(), &mut page)?;
        at = file.stream_position()? + page.compressed;
        let bytes = page.uncompressed.max(page.compressed);
        match page.dictionary_values {
            0 => largest = largest.max(bytes),
            values => dictionary = dictionary.max(bytes.max(values * BYTES_OF_A_VALUE)),
        }
    }
    Ok(dictionary + largest)
}

fn read_struct(file: &mut impl Read, path: &mut Vec<i64>, page: &mut Header) -> io::Result<()> {
    let mut id = 0;
    loop {
        let byte = read_byte(file)?;
        let (step, kind) = (i64::from(byte >> 4), byte & 0xf);
        if kind == 0 {
            return Ok(());
        }
        id = if step == 0 { read_signed(file)? } else { id + step };
        path.push(id);
        match kind {
            // A boolean is in its type.
            1 | 2 => {}
            4..=6 => {
                let number = read_signed(file)?.unsigned_abs().min(u32::MAX.into());
                match &path[..] {
                    own if own == UNCOMPRESSED_SIZE => page.uncompressed = number,
                    own if own == COMPRESSED_SIZE => page.compressed = number,
                    own if own == DICTIONARY_VALUES => page.dictionary_values = number,
                    _ => {}
                }
            }
            8 => {
                let length = read_unsigned(file)?;
                io::copy(&mut file.take(length), &mut io::sink())?;
            }
            12 if path.len() < MAX_DEPTH => read_struct(file, path, page)?,
            _ => return Err(invalid()),
        }
        path.pop();
        id = i16::try_from(id).map_err(|_| invalid())?.into();
    }
}

fn invalid() -> io::Error {
    io::Error::other("a page has no valid header")
}

fn read_byte(file: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    file.read_exact(&mut byte).map(|()| byte[0])
}

fn read_unsigned(file: &mut impl Read) -> io::Result<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = read_byte(file)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(invalid())
}

fn read_signed(file: &mut impl Read) -> io::Result<i64> {
    read_unsigned(file).map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}
