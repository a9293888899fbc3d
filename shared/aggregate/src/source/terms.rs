//! Gives each distinct value a 64-bit word, so that tables of any type of value are tables of words.
//!
//! A number is its own word. Anything longer is interned, and its word means something only to the same [`Terms`].
//! The strings of a lexicon have their words from the start, and any others are numbered after those.

use std::sync::Arc;

use arrow::array::{Array, StringArray};
use hashbrown::HashSet;
use sluicer_error::Result;
use sluicer_mapping::{Stored, Values as Columnar};

use super::values::is_same_array;
use super::{Read, Source, ValueType, Values};
use crate::Lexicon;
use crate::codec::{Reader, Writer, damaged};
use crate::key::{double_to_word, long_to_word, word_to_double, word_to_long};
use crate::scan::Scan;
use crate::store::{Interner, bytes_of};

const UNSEEN: u32 = u32::MAX;
/// Stands for the id of a key that was turned down.
pub(crate) const REFUSED: u32 = u32::MAX - 1;

pub(crate) struct Terms {
    value_type: ValueType,
    lexicon: Option<Arc<Lexicon>>,
    /// Those that are not in the lexicon.
    pub strings: Interner,
    pub dictionary: DictionaryMemo,
}

/// For keys that are words already.
impl Default for Terms {
    fn default() -> Self {
        Self::new(ValueType::Long)
    }
}

impl Terms {
    fn new(value_type: ValueType) -> Self {
        Self { value_type, lexicon: None, strings: Interner::default(), dictionary: DictionaryMemo::default() }
    }

    pub fn of(source: &Source) -> Self {
        Self { lexicon: source.lexicon.clone(), ..Self::new(source.value_type) }
    }

    /// For keys that the caller interns in `strings`.
    pub fn of_bytes() -> Self {
        Self::new(ValueType::Text)
    }

    pub fn is_interned(&self) -> bool {
        matches!(self.value_type, ValueType::Text | ValueType::Ip | ValueType::Range(_))
    }

    /// All interned words are below this.
    #[inline]
    pub fn len(&self) -> usize {
        self.first_own() as usize + self.strings.len()
    }

    #[inline]
    fn first_own(&self) -> u32 {
        self.lexicon.as_ref().map_or(0, |lexicon| lexicon.strings.len() as u32)
    }

    #[inline]
    fn string(&self, id: u32) -> &[u8] {
        match &self.lexicon {
            Some(lexicon) if id < self.first_own() => lexicon.strings.get(id),
            _ => self.strings.get(id - self.first_own()),
        }
    }

    #[inline]
    fn in_lexicon(&self, string: &[u8]) -> Option<u32> {
        self.lexicon.as_ref()?.strings.find(string)
    }

    #[inline]
    fn intern(&mut self, string: &[u8]) -> u32 {
        self.in_lexicon(string).unwrap_or_else(|| self.first_own() + self.strings.intern(string))
    }

    fn intern_all(&mut self, strings: &[&[u8]]) -> Vec<u32> {
        let Some(lexicon) = &self.lexicon else { return self.strings.intern_all(strings) };
        let (first_own, own) = (self.first_own(), &mut self.strings);
        let ids = lexicon.strings.find_all(strings).zip(strings);
        ids.map(|(id, string)| id.unwrap_or_else(|| first_own + own.intern(string))).collect()
    }

    pub fn words(&mut self, read: Read) -> Values<u64> {
        if let Some(lexicon) = self.lexicon.clone()
            && let Some(items) = read.keys_in(&lexicon.words, |value| self.word_for(value))
        {
            return Values { items, owners: read.owners };
        }
        let items = match read.plain_column().map(|column| column.values()) {
            Some(Columnar::Long(numbers)) => read.gather_from(numbers, long_to_word),
            Some(Columnar::Double(numbers)) => read.gather_from(numbers, double_to_word),
            _ => match self.of_strings(&read) {
                Some(items) => items,
                None => return read.map(|value| self.word_for(&value)),
            },
        };
        Values { items, owners: read.owners }
    }

    #[inline]
    fn word_for(&mut self, value: &Stored) -> u64 {
        to_word(value, |bytes| self.intern(bytes).into(), |word| word)
    }

    fn of_strings(&mut self, read: &Read) -> Option<Vec<u64>> {
        let mut dictionary = std::mem::take(&mut self.dictionary);
        let words = dictionary.number(read, |texts| self.intern_all(texts));
        self.dictionary = dictionary;
        words
    }

    /// `None` for a string that has not been met.
    pub fn word(&self, value: &Stored) -> Option<u64> {
        let find = |bytes: &[u8]| self.in_lexicon(bytes).or_else(|| Some(self.first_own() + self.strings.find(bytes)?));
        to_word(value, |bytes| find(bytes).map(u64::from), Some)
    }

    pub fn value(&self, word: u64) -> Stored<'_> {
        match self.value_type {
            ValueType::Text => Stored::Text(String::from_utf8_lossy(self.string(word as u32))),
            ValueType::Ip => Stored::Ip(self.string(word as u32).try_into().map_or(0, u128::from_be_bytes)),
            ValueType::Double => Stored::Double(word_to_double(word)),
            _ => Stored::Long(word_to_long(word)),
        }
    }

    #[inline]
    pub fn encode(&self, word: u64, out: &mut Writer) {
        if !self.is_interned() {
            return out.word(word);
        }
        // The reader knows the lexicon too, so an id from 1 is enough. A 0 announces any other string.
        if out.is_for_same_plan && self.lexicon.is_some() {
            if word < self.first_own().into() {
                return out.count(word + 1);
            }
            out.count(0);
        }
        out.shared(&self.strings, self.len(), word as u32, |out| out.bytes(self.string(word as u32)));
    }

    #[inline]
    pub fn decode(&mut self, input: &mut Reader) -> Result<u64> {
        if !self.is_interned() {
            return input.word();
        }
        if self.reads_ids(input)
            && let Some(word) = input.count()?.checked_sub(1)
        {
            return if word < self.first_own().into() { Ok(word) } else { Err(damaged()) };
        }
        input.shared(self.len(), |input| Ok(self.intern(input.bytes()?))).map(u64::from)
    }

    /// [`Self::decode`] for `count` different strings, in any order.
    pub fn decode_strings(&mut self, count: usize, input: &mut Reader) -> Result<Vec<u32>> {
        if self.reads_ids(input) {
            return (0..count).map(|_| Ok(self.decode(input)? as u32)).collect();
        }
        input.shared_strings((count, self.len()), |written| self.intern_all(written))
    }

    #[inline]
    fn reads_ids(&self, input: &Reader) -> bool {
        input.is_from_same_plan && self.lexicon.is_some()
    }

    pub fn memory(&self) -> usize {
        self.strings.memory() + self.dictionary.memory()
    }
}

/// What has been worked out for each word of the last dictionary met.
#[derive(Default)]
pub(crate) struct DictionaryMemo {
    words: Option<StringArray>,
    entries: Vec<u32>,
}

impl DictionaryMemo {
    fn entries(&mut self, words: &StringArray) -> &mut [u32] {
        if !self.words.as_ref().is_some_and(|known| is_same_array(known, words)) {
            *self = Self { words: Some(words.clone()), entries: vec![UNSEEN; words.len()] };
        }
        &mut self.entries
    }

    /// The number of each value of `read`, or `None` if they are not all strings of its column. Of a dictionary,
    /// `number` is asked only about the words that are new.
    pub fn number(&mut self, read: &Read, number: impl FnOnce(&[&[u8]]) -> Vec<u32>) -> Option<Vec<u64>> {
        let (keys, words) = match read.plain_column()?.values() {
            Columnar::Dictionary { keys, words } => (keys, words),
            Columnar::Text(texts) => {
                return Some(
                    number(&read.gather(|slot| texts.value(slot).as_bytes())).into_iter().map(u64::from).collect(),
                );
            }
            _ => return None,
        };
        let entries = self.entries(words);
        let numbers = |entries: &[u32]| read.gather_from(keys, |key| u64::from(entries[key as usize]));
        let known = numbers(entries);
        if !known.contains(&UNSEEN.into()) {
            return Some(known);
        }
        let (mut new, mut count) = (vec![0; known.len()], 0);
        // Without a branch, which would be a guess for as long as new words are common.
        for &slot in &read.slots {
            let key = keys[slot as usize] as usize;
            new[count] = key;
            count += usize::from(entries[key] == UNSEEN);
            entries[key] = REFUSED.min(entries[key]);
        }
        let texts: Vec<_> = new[..count].iter().map(|&key| words.value(key).as_bytes()).collect();
        new.iter().zip(number(&texts)).for_each(|(&key, number)| entries[key] = number);
        Some(numbers(entries))
    }

    pub fn memory(&self) -> usize {
        bytes_of(&self.entries)
    }
}

fn to_word<T>(value: &Stored, of_bytes: impl FnOnce(&[u8]) -> T, of_word: impl FnOnce(u64) -> T) -> T {
    match value {
        Stored::Long(number) => of_word(long_to_word(*number)),
        Stored::Double(number) => of_word(double_to_word(*number)),
        Stored::Text(text) => of_bytes(text.as_bytes()),
        Stored::Ip(address) => of_bytes(&address.to_be_bytes()),
        Stored::Range(low, high) => of_bytes([low.to_be_bytes(), high.to_be_bytes()].as_flattened()),
    }
}

/// The distinct values of a source.
pub(crate) struct Vocabulary {
    terms: Terms,
    words: HashSet<u64>,
}

impl Vocabulary {
    pub fn new(source: &Source) -> Self {
        Self { terms: Terms::of(source), words: HashSet::new() }
    }

    /// `documents` are whole ones, also if the source reads nested objects.
    pub fn learn(&mut self, source: &Source, scan: &Scan, documents: &[u32]) -> Result<()> {
        let read = match &source.scope {
            None => source.read(scan, documents)?,
            Some(path) => {
                let holders = scan.ancestors(path, &None)?;
                let first = |document: u32| holders.partition_point(|&holder| holder < document) as u32;
                source.read(scan, &documents.iter().flat_map(|&row| first(row)..first(row + 1)).collect::<Vec<_>>())?
            }
        };
        self.words.extend(self.terms.words(read).items);
        Ok(())
    }

    pub fn values(&self) -> impl Iterator<Item = Stored<'_>> {
        self.words.iter().map(|&word| self.terms.value(word))
    }

    pub fn encode(&self, out: &mut Writer) {
        out.count(self.words.len() as u64);
        self.words.iter().for_each(|&word| self.terms.encode(word, out));
    }

    pub fn merge(&mut self, input: &mut Reader) -> Result<()> {
        (0..input.length()?).try_for_each(|_| self.terms.decode(input).map(|word| _ = self.words.insert(word)))
    }

    pub fn memory(&self) -> usize {
        self.terms.memory() + self.words.allocation_size()
    }
}
