//! Parquet's bit-packed runs: of dictionary numbers, of lengths, and of the *levels* that say where a row's values are.
//!
//! Most levels are the highest that there is, so they start as all ones, and a row clears a few bits.

use arrow::util::bit_util::unset_bit;
use prost::encoding::encode_varint;

/// A run has a multiple of this many values.
const GROUP: usize = 8;
/// Differences stand in blocks, and each part of a block has its own width.
const BLOCK: usize = 128;
const PARTS: usize = 4;

/// The definition level is 1 for a value and 0 for a null. Returns how many levels there are.
pub fn write_flat_levels(lengths: &[Option<usize>], out: &mut Vec<u8>) -> usize {
    let byte = |rows: &[Option<usize>]| rows.iter().rfold(0, |bits, length| bits << 1 | u8::from(length.is_some()));
    write_levels(&Vec::from_iter(lengths.chunks(GROUP).map(byte)), 1, out);
    lengths.len()
}

/// The repetition level is 0 at the start of a row. The definition level is 3 for a value, 1 for an empty list and 0
/// for a null. Returns how many there are of each kind.
pub fn write_list_levels(lengths: &[Option<usize>], out: &mut Vec<u8>) -> usize {
    let places = |length: &Option<usize>| length.unwrap_or(0).max(1);
    let count: usize = lengths.iter().map(places).sum();
    let groups = count.div_ceil(GROUP);
    let (mut repetition, mut definition, mut first) = (vec![u8::MAX; groups], vec![u8::MAX; 2 * groups], 0);
    for length in lengths {
        unset_bit(&mut repetition, first);
        match length {
            Some(1..) => {}
            Some(0) => unset_bit(&mut definition, 2 * first + 1),
            None => (0..2).for_each(|bit| unset_bit(&mut definition, 2 * first + bit)),
        }
        first += places(length);
    }
    write_levels(&repetition, 1, out);
    write_levels(&definition, 2, out);
    count
}

fn write_levels(bits: &[u8], width: usize, out: &mut Vec<u8>) {
    let header = header(bits.len() / width);
    out.extend(((header.len() + bits.len()) as u32).to_le_bytes());
    out.extend_from_slice(&header);
    out.extend_from_slice(bits);
}

/// Takes the numbers out of `numbers`. Each is below `limit`.
pub fn write_numbers(numbers: &mut Vec<u32>, limit: usize, out: &mut Vec<u8>) {
    let width = (limit.max(2) - 1).ilog2() + 1;
    numbers.resize(numbers.len().next_multiple_of(GROUP), 0);
    out.push(width as u8);
    out.extend(header(numbers.len() / GROUP));
    pack(numbers, width, out);
    numbers.clear();
}

/// Parquet's `DELTA_BINARY_PACKED`.
pub fn write_deltas(numbers: &[u32], out: &mut Vec<u8>) {
    let zigzag = |number: i32| u64::from((number << 1 ^ number >> 31) as u32);
    let first = zigzag(numbers.first().map_or(0, |&first| first as i32));
    [BLOCK as u64, PARTS as u64, numbers.len() as u64, first].into_iter().for_each(|field| encode_varint(field, out));
    let deltas = Vec::from_iter(numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]) as i32));
    for block in deltas.chunks(BLOCK) {
        let least = block.iter().copied().min().unwrap_or(0);
        let excess: [u32; BLOCK] = std::array::from_fn(|at| block.get(at).map_or(0, |delta| delta.abs_diff(least)));
        let parts = excess.chunks(BLOCK / PARTS);
        let width = |part: &[u32]| u32::BITS - part.iter().fold(0, |all, number| all | number).leading_zeros();
        encode_varint(zigzag(least), out);
        out.extend(parts.clone().map(|part| width(part) as u8));
        parts.for_each(|part| pack(part, width(part), out));
    }
}

/// There must be whole groups of `numbers`.
fn pack(numbers: &[u32], width: u32, out: &mut Vec<u8>) {
    let (mut bits, mut used) = (0, 0);
    for &number in numbers {
        (bits, used) = (bits | u64::from(number) << used, used + width);
        if used >= u32::BITS {
            out.extend_from_slice(&(bits as u32).to_le_bytes());
            (bits, used) = (bits >> u32::BITS, used - u32::BITS);
        }
    }
    out.extend_from_slice(&bits.to_le_bytes()[..(used / u8::BITS) as usize]);
}

fn header(groups: usize) -> Vec<u8> {
    let mut header = Vec::new();
    encode_varint((groups as u64) << 1 | 1, &mut header);
    header
}
