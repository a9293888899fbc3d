//! One numbering of the words in many dictionaries.
//!
//! Each segment has a dictionary of its own, so a search would hash the same strings again for each segment, and once
//! more to merge its partitions. With a lexicon, a key becomes a word by one look-up in an array. It never changes
//! while a plan uses it, and a string or a dictionary that it lacks is simply hashed.

use std::sync::Arc;

use arrow::array::{Array, StringArray};
use hashbrown::HashMap;

use crate::store::Interner;

#[derive(Default)]
pub struct Lexicon {
    pub(crate) strings: Interner,
    /// For each dictionary, the id in `strings` of each of its words.
    ids: HashMap<String, Arc<[u32]>>,
    entries: usize,
}

impl Lexicon {
    /// `name` is what [`Part::dictionary_name`](crate::Part::dictionary_name) gives for these words.
    pub fn add(&mut self, name: String, words: &StringArray) {
        let words: Vec<_> = (0..words.len()).map(|key| words.value(key).as_bytes()).collect();
        self.entries += words.len();
        self.ids.insert(name, self.strings.intern_all(&words).into());
    }

    pub fn ids(&self, name: &str) -> Option<&Arc<[u32]>> {
        self.ids.get(name)
    }

    /// The length of all its dictionaries together.
    pub fn entries(&self) -> usize {
        self.entries
    }

    /// In bytes.
    pub fn memory(&self) -> usize {
        self.strings.memory() + self.ids.allocation_size() + self.entries * size_of::<u32>()
    }
}
