//! Decimals go into a dictionary until it is full, and are written as they are from that page on.

use std::ops::Range;

use arrow::array::Float64Array;
use foldhash::HashMap;
use parquet::basic::Encoding;
use parquet::file::metadata::ColumnChunkMetaDataBuilder;
use parquet::file::statistics::Statistics;

use super::{DECIMAL_DICTIONARY_BYTES, PAGE_BYTES, Values, bits};

#[derive(Default)]
pub struct Decimals {
    page: Vec<f64>,
    dictionary: Vec<f64>,
    /// By the value's bits.
    numbers: HashMap<u64, u32>,
    is_full: bool,
    /// The least and the greatest value that has been written. They pass over NaN.
    bounds: Option<[f64; 2]>,
}

impl Decimals {
    /// `None` for the page that does not fit, and for all later ones.
    fn numbers_of_page(&mut self) -> Option<Vec<u32>> {
        if self.is_full {
            return None;
        }
        let (mut numbers, before) = (Vec::with_capacity(self.page.capacity()), self.dictionary.len());
        for &value in &self.page {
            if let Some(&number) = self.numbers.get(&value.to_bits()) {
                numbers.push(number);
            } else if size_of_val(&*self.dictionary) < DECIMAL_DICTIONARY_BYTES {
                numbers.push(self.dictionary.len() as u32);
                self.numbers.insert(value.to_bits(), self.dictionary.len() as u32);
                self.dictionary.push(value);
            } else {
                self.dictionary.truncate(before);
                self.is_full = true;
                return None;
            }
        }
        Some(numbers)
    }
}

impl Values for Decimals {
    type Items = Float64Array;

    #[inline]
    fn add(&mut self, items: &Float64Array, range: Range<usize>) {
        self.page.extend_from_slice(&items.values()[range]);
    }

    #[inline]
    fn is_page_full(&self) -> bool {
        size_of_val(&*self.page) >= PAGE_BYTES
    }

    fn end_page(&mut self, out: &mut Vec<u8>, _: &mut Vec<u8>) -> Encoding {
        let mut numbers = self.numbers_of_page();
        match &mut numbers {
            Some(numbers) => bits::write_numbers(numbers, self.dictionary.len(), out),
            None => write_plain(&self.page, &mut self.bounds, out),
        }
        self.page.clear();
        if numbers.is_some() { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN }
    }

    fn write_dictionary(&mut self, out: &mut Vec<u8>) -> usize {
        write_plain(&self.dictionary, &mut self.bounds, out);
        self.dictionary.len()
    }

    fn describe(&self, metadata: ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder {
        // Parquet asks that a bound of zero take in both its signs.
        let bound = |side: usize, zero| self.bounds.map(|bounds| if bounds[side] == 0.0 { zero } else { bounds[side] });
        metadata.set_statistics(Statistics::double(bound(0, -0.0), bound(1, 0.0), None, None, false))
    }
}

/// It also widens `bounds` to the values.
fn write_plain(values: &[f64], bounds: &mut Option<[f64; 2]>, out: &mut Vec<u8>) {
    let widen = |[least, greatest]: [f64; 2], &value: &f64| {
        [if value < least { value } else { least }, if value > greatest { value } else { greatest }]
    };
    let widened = values.iter().fold(bounds.unwrap_or([f64::INFINITY, f64::NEG_INFINITY]), widen);
    *bounds = Some(widened).filter(|[least, greatest]| least <= greatest);
    out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
}
