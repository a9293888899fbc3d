//! The distinct values of each group, for a state that is never retracted.
//!
//! Values are numbered once for all groups. A group keeps the numbers as bits as far as they are dense, and the rest in
//! a list that is sorted whenever it fills up.

use hashbrown::HashMap;
use sluicer_error::Result;

use super::{Group, Retraction, Sign, Store, bytes_of};
use crate::codec::{Reader, Writer};
use crate::source::Terms;

#[derive(Default)]
struct Set {
    bits: Vec<u64>,
    /// Numbers beyond the bits, with repeats.
    list: Vec<u32>,
}

impl Set {
    /// Moves the list into the bits if that takes at most two words for each number.
    fn compact(&mut self) {
        self.list.sort_unstable();
        self.list.dedup();
        let words = self.list.last().map_or(0, |&last| last as usize / 64 + 1);
        if (1..=2 * self.list.len()).contains(&words.saturating_sub(self.bits.len())) {
            self.move_to_bits(words + words / 4);
        }
        self.list.reserve(self.list.len() + 1);
    }

    /// Makes bits at once for all numbers below `end`, if `count` of them are about to come and that is dense. Returns
    /// the bytes that this adds.
    fn expect(&mut self, count: usize, end: usize) -> usize {
        let (before, words) = (self.memory(), end.div_ceil(64));
        if (self.bits.len() + 1..=2 * count).contains(&words) {
            self.move_to_bits(words);
        }
        self.memory() - before
    }

    fn move_to_bits(&mut self, words: usize) {
        self.bits.resize(words, 0);
        self.list.drain(..).for_each(|number| self.bits[number as usize / 64] |= 1 << (number % 64));
    }

    fn listed(&self) -> Vec<u32> {
        let mut numbers = self.list.clone();
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }

    fn numbers(&self) -> Vec<u32> {
        let mut numbers = self.listed();
        for (first, mut word) in (0..).step_by(64).zip(self.bits.iter().copied()) {
            while word != 0 {
                numbers.push(first + word.trailing_zeros());
                word &= word - 1;
            }
        }
        numbers
    }

    fn memory(&self) -> usize {
        bytes_of(&self.bits) + bytes_of(&self.list)
    }
}

pub(crate) struct Sets {
    pub terms: Terms,
    /// The number of each word, and the reverse. An interned word is its own number, so it is in neither.
    numbers: HashMap<u64, u32>,
    words: Vec<u64>,
    sets: Vec<Set>,
    heap: usize,
}

impl Sets {
    pub fn new(terms: Terms) -> Self {
        Self { terms, numbers: HashMap::new(), words: Vec::new(), sets: Vec::new(), heap: 0 }
    }

    #[inline]
    fn number(&mut self, word: u64) -> u32 {
        *self.numbers.entry(word).or_insert_with(|| {
            self.words.push(word);
            self.words.len() as u32 - 1
        })
    }

    pub fn add(&mut self, groups: &[Group], words: &[u64]) {
        let numbers: Vec<u32> = match self.terms.is_interned() {
            true => words.iter().map(|&word| word as u32).collect(),
            false => words.iter().map(|&word| self.number(word)).collect(),
        };
        groups.iter().zip(numbers).for_each(|(&group, number)| self.insert(group, number));
    }

    #[inline]
    fn insert(&mut self, group: Group, number: u32) {
        match self.sets[group as usize].bits.get_mut(number as usize / 64) {
            Some(word) => *word |= 1 << (number % 64),
            None => self.add_to_list(group, number),
        }
    }

    #[inline(never)]
    fn add_to_list(&mut self, group: Group, number: u32) {
        let set = &mut self.sets[group as usize];
        if set.list.len() < set.list.capacity() {
            set.list.push(number);
        } else {
            self.heap -= set.memory();
            set.compact();
            self.heap += set.memory();
            self.insert(group, number);
        }
    }

    pub fn len(&self, group: Group) -> usize {
        let set = &self.sets[group as usize];
        set.bits.iter().map(|word| word.count_ones() as usize).sum::<usize>() + set.listed().len()
    }
}

impl Store for Sets {
    fn resize(&mut self, groups: usize) {
        self.sets.resize_with(groups, Set::default);
    }

    fn encode(&self, group: Group, out: &mut Writer) {
        let numbers = self.sets[group as usize].numbers();
        out.count(numbers.len() as u64);
        for number in numbers {
            match self.words.get(number as usize) {
                Some(&word) => out.shared(&self.words, self.words.len(), number, |out| out.word(word)),
                None => self.terms.encode(number.into(), out),
            }
        }
    }

    fn merge(&mut self, group: Group, input: &mut Reader, sign: Sign) -> Result<Retraction> {
        let count = input.length()?;
        let numbers = if self.terms.is_interned() {
            self.terms.decode_strings(count, input)?
        } else {
            let read = |_| input.shared(self.words.len(), |input| Ok(self.number(input.word()?)));
            (0..count).map(read).collect::<Result<_>>()?
        };
        let known = self.words.len().max(self.terms.len());
        self.heap += self.sets[group as usize].expect(count, known);
        numbers.into_iter().for_each(|number| self.insert(group, number));
        Ok(Retraction::exact_if(sign == Sign::Add))
    }

    fn memory(&self) -> usize {
        self.terms.memory() + self.numbers.allocation_size() + bytes_of(&self.words) + bytes_of(&self.sets) + self.heap
    }
}
