//! From the texts of each row to the rows of each term.
//!
//! Analysis is slow, and most of the pieces between separators repeat. So the texts are only cut into pieces and those
//! numbered, and each distinct piece is analyzed once.

use std::ops::ControlFlow;

use arrow::array::{Array, ArrayBuilder, AsArray, StringArray, StringDictionaryBuilder};
use arrow::buffer::ScalarBuffer;
use arrow::compute::sort_to_indices;
use arrow::datatypes::UInt32Type;
use sluicer_error::{Error, Result};
use sluicer_mapping::Column;

use crate::Analyzer;

/// Lists of strings, being numbered.
#[derive(Default)]
struct Numbering {
    strings: StringDictionaryBuilder<UInt32Type>,
    ends: Vec<usize>,
}

/// Lists of numbers, each of which stands for a string.
struct Lists {
    numbers: ScalarBuffer<u32>,
    ends: Vec<usize>,
}

impl Numbering {
    fn end_list(&mut self) {
        self.ends.push(self.strings.len());
    }

    fn finish(mut self) -> (Lists, StringArray) {
        let (numbers, strings) = self.strings.finish().into_parts();
        (Lists { numbers: numbers.into_parts().1, ends: self.ends }, strings.as_string().clone())
    }
}

impl Lists {
    #[inline]
    fn get(&self, list: usize) -> impl Iterator<Item = usize> {
        let start = list.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.numbers[start..self.ends[list]].iter().map(|&number| number as usize)
    }
}

pub struct Inverter {
    analyzer: Analyzer,
    /// A list for each row.
    pieces: Numbering,
}

impl Inverter {
    pub fn new(analyzer: Analyzer) -> Self {
        Self { analyzer, pieces: Numbering::default() }
    }

    /// Adds the next rows.
    pub fn add(&mut self, column: &Column) {
        let separates: [bool; 256] = std::array::from_fn(|byte| self.analyzer.separates(byte as u8));
        for row in 0..column.rows() {
            for text in column.slots(row).filter_map(|slot| column.text(slot)) {
                let mut start = 0;
                for length in text.as_bytes().split(|&byte| separates[usize::from(byte)]).map(<[u8]>::len) {
                    // An empty keyword is a term.
                    if length > 0 || text.is_empty() {
                        self.pieces.strings.append_value(&text[start..start + length]);
                    }
                    start += length + 1;
                }
            }
            self.pieces.end_list();
        }
    }

    /// Visits each term in ascending order, with its rows in ascending order.
    pub fn finish(self, mut visit: impl FnMut(&str, &[u32]) -> Result<()>) -> Result<()> {
        let (pieces_of_rows, pieces) = self.pieces.finish();
        let (terms_of_pieces, terms) = analyze(self.analyzer, pieces);
        // Each term gets room for all its occurrences, though a row is listed only once.
        let mut places = vec![0..0; terms.len()];
        let occurrences = pieces_of_rows.numbers.iter().flat_map(|&piece| terms_of_pieces.get(piece as usize));
        occurrences.for_each(|term| places[term].end += 1);
        let mut total = 0;
        for place in &mut places {
            (*place, total) = (total..total, total + place.end);
        }
        let mut listed = vec![0; total];
        for row in 0..pieces_of_rows.ends.len() {
            pieces_of_rows.get(row).flat_map(|piece| terms_of_pieces.get(piece)).for_each(|term| {
                let place = &mut places[term];
                if place.start == place.end || listed[place.end - 1] != row as u32 {
                    listed[place.end] = row as u32;
                    place.end += 1;
                }
            });
        }
        let order = sort_to_indices(&terms, None, None).map_err(Error::internal)?;
        let mut in_order = order.values().iter().map(|&term| term as usize);
        in_order.try_for_each(|term| visit(terms.value(term), &listed[places[term].clone()]))
    }
}

fn analyze(analyzer: Analyzer, pieces: StringArray) -> (Lists, StringArray) {
    let (mut terms, scratch) = (Numbering::default(), &mut String::new());
    for piece in pieces.iter().flatten() {
        let _ = analyzer.each_term(piece, scratch, |_, _, term| {
            terms.strings.append_value(term);
            ControlFlow::Continue(())
        });
        terms.end_list();
    }
    terms.finish()
}
