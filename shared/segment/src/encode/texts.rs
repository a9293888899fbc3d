//! Texts go into a dictionary until a row has filled it. Later pages have their texts' lengths, and then their bytes.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use arrow::array::StringArray;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parquet::basic::Encoding;
use parquet::file::metadata::ColumnChunkMetaDataBuilder;

use super::{PAGE_BYTES, TEXT_DICTIONARY_BYTES, Values, bits};

#[derive(Default)]
pub struct Texts {
    /// The open page's dictionary numbers, or else its lengths.
    page: Vec<u32>,
    /// The open page's texts, once the dictionary is closed.
    page_bytes: Option<Vec<u8>>,
    /// As Parquet stores it: each text after its length in four bytes.
    dictionary: Vec<u8>,
    words: HashTable<Word>,
    hasher: RandomState,
    /// Of all the texts, with their repeats.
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
    fn number_of(&mut self, text: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(text);
        let hash = hasher.finish() as u32;
        let is_same = |word: &Word| self.dictionary[word.bytes.start as usize..word.bytes.end as usize] == *text;
        if let Some(word) = self.words.find(widen(hash), is_same) {
            return word.number;
        }
        self.dictionary.extend_from_slice(&(text.len() as u32).to_le_bytes());
        let (start, number) = (self.dictionary.len() as u32, self.words.len() as u32);
        self.dictionary.extend_from_slice(text);
        let word = Word { hash, number, bytes: start..self.dictionary.len() as u32 };
        self.words.insert_unique(widen(hash), word, |word| widen(word.hash));
        number
    }

    fn is_dictionary_full(&self) -> bool {
        self.dictionary.len() >= TEXT_DICTIONARY_BYTES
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
    fn add(&mut self, items: &StringArray, range: Range<usize>) {
        for text in range.map(|position| items.value(position).as_bytes()) {
            let number = match &mut self.page_bytes {
                None => self.number_of(text),
                Some(bytes) => {
                    bytes.extend_from_slice(text);
                    text.len() as u32
                }
            };
            self.page.push(number);
            self.bytes += text.len();
        }
    }

    #[inline]
    fn is_page_full(&self) -> bool {
        size_of_val(&*self.page) >= PAGE_BYTES
            || self.page_bytes.as_ref().map_or_else(|| self.is_dictionary_full(), |bytes| bytes.len() >= PAGE_BYTES)
    }

    fn end_page(&mut self, out: &mut Vec<u8>, text: &mut Vec<u8>) -> Encoding {
        let Some(bytes) = &mut self.page_bytes else {
            bits::write_numbers(&mut self.page, self.words.len(), out);
            self.page_bytes = self.is_dictionary_full().then(Vec::new);
            return Encoding::RLE_DICTIONARY;
        };
        bits::write_deltas(&self.page, out);
        self.page.clear();
        *text = std::mem::replace(bytes, Vec::with_capacity(2 * PAGE_BYTES));
        Encoding::DELTA_LENGTH_BYTE_ARRAY
    }

    fn write_dictionary(&mut self, out: &mut Vec<u8>) -> usize {
        out.append(&mut self.dictionary);
        self.words.len()
    }

    fn describe(&self, metadata: ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder {
        metadata.set_unencoded_byte_array_data_bytes(Some(self.bytes as i64))
    }
}
