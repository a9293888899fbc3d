//! Which rows of one part have each term of a text field.

use std::cmp::Ordering;
use std::ops::{ControlFlow, Range};

use arrow::array::{Array, BooleanBufferBuilder, StringArray};
use arrow::buffer::BooleanBuffer;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use sluicer_mapping::Column;
use smallvec::SmallVec;

use super::{Analyzer, TermTest};
use crate::bits::unset_bits;

/// It is flat, since most terms of a log are ids that occur once.
pub(crate) struct WordIndex {
    rows: usize,
    /// In ascending order.
    terms: StringArray,
    /// Where the rows of each term start in `listed`, and where the last ends.
    starts: Vec<u32>,
    listed: Vec<u32>,
    /// The rows of the common terms, which have none listed.
    common: HashMap<usize, BooleanBuffer>,
}

/// A term's rows while the index is built, in whichever form is smaller.
enum Postings {
    Few(SmallVec<[u32; 4]>),
    Many(Box<BooleanBufferBuilder>),
}

impl Postings {
    fn add(&mut self, row: usize, rows: usize) {
        match self {
            Self::Many(bits) => bits.set_bit(row, true),
            Self::Few(list) if list.last() == Some(&(row as u32)) => {}
            Self::Few(list) if list.len() < rows / 32 => list.push(row as u32),
            Self::Few(list) => {
                let mut bits = unset_bits(rows);
                list.iter().map(|&row| row as usize).chain([row]).for_each(|row| bits.set_bit(row, true));
                *self = Self::Many(Box::new(bits));
            }
        }
    }
}

impl WordIndex {
    pub fn build(analyzer: Analyzer, column: &Column, rows: usize) -> Self {
        let mut terms: IndexMap<Box<str>, Postings, RandomState> = IndexMap::default();
        // Analysis is slow and most pieces between separators repeat, so each is analyzed once.
        let (mut pieces, mut terms_of_pieces) = (HashMap::<&str, Range<usize>>::default(), Vec::new());
        let separates: [bool; 256] = std::array::from_fn(|byte| analyzer.separates(byte as u8));
        let scratch = &mut String::new();
        column.for_each(|row, slot| {
            let Some(text) = column.text(slot) else { return };
            for piece in text.split(|letter: char| letter.is_ascii() && separates[letter as usize]) {
                let own = pieces.entry(piece).or_insert_with(|| {
                    let first = terms_of_pieces.len();
                    let _ = analyzer.each_term(piece, scratch, |_, _, term| {
                        let known = terms.get_index_of(term);
                        terms_of_pieces.push(
                            known.unwrap_or_else(|| terms.insert_full(term.into(), Postings::Few(SmallVec::new())).0),
                        );
                        ControlFlow::Continue(())
                    });
                    first..terms_of_pieces.len()
                });
                terms_of_pieces[own.clone()].iter().for_each(|&term| terms[term].add(row, rows));
            }
        });
        Self::flattened(terms.into_iter().collect(), rows)
    }

    fn flattened(mut all: Vec<(Box<str>, Postings)>, rows: usize) -> Self {
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut terms = StringArray::from_iter_values(all.iter().map(|(term, _)| term));
        let (mut starts, mut listed, mut common) = (vec![0], Vec::new(), HashMap::default());
        for (term, (_, postings)) in all.into_iter().enumerate() {
            match postings {
                Postings::Few(list) => listed.extend(list),
                Postings::Many(mut bits) => _ = common.insert(term, bits.finish()),
            }
            starts.push(listed.len() as u32);
        }
        terms.shrink_to_fit();
        starts.shrink_to_fit();
        listed.shrink_to_fit();
        Self { rows, terms, starts, listed, common }
    }

    pub fn bytes(&self) -> usize {
        let numbers = (self.starts.len() + self.listed.len()) * size_of::<u32>();
        self.terms.get_buffer_memory_size() + numbers + self.common.len() * self.rows / 8
    }

    fn find(&self, term: &str) -> Option<usize> {
        let mut left = 0..self.terms.len();
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            match self.terms.value(middle).cmp(term) {
                Ordering::Less => left.start = middle + 1,
                Ordering::Equal => return Some(middle),
                Ordering::Greater => left.end = middle,
            }
        }
        None
    }

    /// The rows that have a term which passes `test`.
    pub fn rows_with(&self, test: &TermTest) -> BooleanBuffer {
        let mut found = unset_bits(self.rows);
        let add = |term: usize| match &self.listed[self.starts[term] as usize..self.starts[term + 1] as usize] {
            [] => found.as_slice_mut().iter_mut().zip(self.common[&term].values()).for_each(|(own, more)| *own |= more),
            list => list.iter().for_each(|&row| found.set_bit(row as usize, true)),
        };
        match test {
            TermTest::Is(term) => self.find(term).into_iter().for_each(add),
            TermTest::In(terms) => terms.iter().filter_map(|term| self.find(term)).for_each(add),
            _ => (0..self.terms.len()).filter(|&term| test.matches(self.terms.value(term))).for_each(add),
        }
        found.finish()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use sluicer_mapping::{ColumnBuilder, Kind, Stored};

    use super::*;

    #[test]
    fn agrees_with_analyzing_each_text() {
        let pieces = ["fox", "FOX", "foxes", "hoping", "the", "s", "1", " ", " ", ".", "'", "-", "_", "é", "\u{301}"];
        let mut random = StdRng::seed_from_u64(5);
        let text =
            |random: &mut StdRng| (0..random.random_range(0..7)).map(|_| *pieces.choose(random).unwrap()).collect();
        let rows: Vec<Vec<String>> = (0..400).map(|row| (0..row % 3).map(|_| text(&mut random)).collect()).collect();
        let mut builder = ColumnBuilder::new(Kind::Text);
        for (row, texts) in rows.iter().enumerate() {
            texts.iter().for_each(|text| builder.push(row, &Stored::Text(text.into())));
        }
        let column = Column::raw(Kind::Text, Some(&builder.finish(400).unwrap()), 400).unwrap();
        for name in ["standard", "simple", "whitespace", "keyword", "english"] {
            let analyzer = Analyzer::named(name, &[]).unwrap();
            let index = WordIndex::build(analyzer, &column, 400);
            let exact = ["fox", "hope", "the", "foxfox", "", "absent"].map(|term| TermTest::Is(term.into()));
            for test in exact
                .into_iter()
                .chain([TermTest::Prefix("fox".into()), TermTest::one_of(vec!["1".into(), "s".into()])])
            {
                let has_it = |texts: &Vec<String>| {
                    texts.iter().flat_map(|text| analyzer.terms(text)).any(|(_, term)| test.matches(&term))
                };
                assert!(index.rows_with(&test).iter().eq(rows.iter().map(has_it)), "{name}: {test:?}");
            }
        }
    }
}
