//! Texts that all fit in a dictionary.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use arrow::array::StringArray;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parquet::basic::Encoding;
use parquet::file::metadata::ColumnChunkMetaDataBuilder;

use super::{PAGE_ROWS, TEXT_DICTIONARY_BYTES, Values, bits};

#[derive(Default)]
pub struct Texts {
    page: Vec<u32>,
    /// As Parquet stores it: each text after its length in four bytes.
    dictionary: Vec<u8>,
    words: HashTable<Word>,
    hasher: RandomState,
    /// Of all the texts, with their repeats.
    count: usize,
    bytes: usize,
}

/// It has its own hash and place, so that the table grows without reading any text, and a hit reads only one.
struct Word {
    hash: u32,
    number: u32,
    bytes: Range<u32>,
}

impl Texts {
    #[inline]
    fn number_of(&mut self, text: &[u8]) -> Option<u32> {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(text);
        let hash = hasher.finish() as u32;
        let is_same = |word: &Word| self.dictionary[word.bytes.start as usize..word.bytes.end as usize] == *text;
        if let Some(word) = self.words.find(widen(hash), is_same) {
            return Some(word.number);
        }
        // A whole page without a repeat is a sign that the dictionary would only fill.
        let is_all_new = self.count == self.words.len() && self.count >= PAGE_ROWS;
        if is_all_new || self.dictionary.len() + text.len() > TEXT_DICTIONARY_BYTES {
            return None;
        }
        self.dictionary.extend_from_slice(&(text.len() as u32).to_le_bytes());
        let (start, number) = (self.dictionary.len() as u32, self.words.len() as u32);
        self.dictionary.extend_from_slice(text);
        let word = Word { hash, number, bytes: start..self.dictionary.len() as u32 };
        self.words.insert_unique(widen(hash), word, |word| widen(word.hash));
        Some(number)
    }
}

/// The table uses both ends of a hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << u32::BITS | u64::from(hash)
}

impl Values for Texts {
    type Items = StringArray;

    #[inline]
    fn add(&mut self, items: &StringArray, range: Range<usize>) -> bool {
        for text in range.map(|position| items.value(position)) {
            let Some(number) = self.number_of(text.as_bytes()) else { return false };
            self.page.push(number);
            (self.count, self.bytes) = (self.count + 1, self.bytes + text.len());
        }
        true
    }

    fn end_page(&mut self, out: &mut Vec<u8>) -> Encoding {
        bits::write_numbers(&mut self.page, self.words.len(), out);
        Encoding::RLE_DICTIONARY
    }

    fn write_dictionary(&mut self, out: &mut Vec<u8>) -> usize {
        out.append(&mut self.dictionary);
        self.words.len()
    }

    fn describe(&self, metadata: ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder {
        metadata.set_unencoded_byte_array_data_bytes(Some(self.bytes as i64))
    }
}
