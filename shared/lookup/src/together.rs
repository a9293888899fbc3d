//! Answers several plain lookups at once.
//!
//! One lookup waits for memory three times in a row: for its block's address, for the slots, and for the entry. Here
//! each of these waits is shared by all the lookups.

use prefetch_index::prefetch_index;
use sluicer_document::{Arena, Value};
use sluicer_error::Result;
use sluicer_mapping::Position;
use smallvec::SmallVec;

use crate::block::{Block, Margins, load_ahead};
use crate::geo::{Extent, Geometry, single_point};
use crate::key::Place;
use crate::range::{self, Ranges};
use crate::search::{LEVELS_AT_ONCE, Search};
use crate::{Hits, Layout, Question, Relation, Schema, Terms};

/// Reading a key may copy it into its document's arena, where that counts against a limit.
const LONGEST_TEXT: usize = 1024;
/// So many stay on the stack, which is in the processor's cache while fresh memory seldom is.
const INLINE_QUESTIONS: usize = 16;
const INLINE_PROBES: usize = INLINE_QUESTIONS * LEVELS_AT_ONCE;

/// Each with its level and its term.
type Probes = SmallVec<[(u32, u64, Margins); INLINE_PROBES]>;

/// A question with one value for each field.
struct Plain<'s, 'a> {
    key: &'a [u8],
    spot: Spot<'s>,
    max_matches: usize,
}

/// What a row's range or shape must hold.
#[derive(Clone, Copy)]
enum Spot<'s> {
    None,
    Number(&'s Ranges, u128),
    Point(Position),
}

impl Schema {
    /// Gives `found` the number of each question that it answers, and what [`Self::find`] would give. It passes over
    /// keys with lists, shapes or long texts, and whatever would fail.
    #[inline]
    pub fn find_together<'q, 'a: 'q, 'b>(
        &self,
        layout: &Layout,
        blocks: &'b [impl AsRef<[u8]>],
        questions: impl Iterator<Item = (&'a Arena, Question<'q, 'a>)>,
        mut found: impl FnMut(usize, &Hits<&'b [u8]>),
    ) {
        let read = |number: u32| blocks.get(number as usize).map_or(&[][..], AsRef::as_ref);
        let mut plains = SmallVec::<[_; INLINE_QUESTIONS]>::new();
        let mut probes = Probes::new();
        for (number, (arena, question)) in questions.enumerate() {
            let Some(plain) = self.plain(arena, &question) else { continue };
            let before = probes.len();
            plain.add_first_probes(layout, &mut probes);
            probes[before..].iter().for_each(|(_, term, _)| prefetch_index(blocks, layout.block_of(*term) as usize));
            plains.push((number, plain, probes.len() - before));
        }
        probes.iter().for_each(|(_, term, _)| load_ahead(read(layout.block_of(*term))));
        let mut opened = SmallVec::<[_; INLINE_PROBES]>::new();
        for &(level, term, margins) in &probes {
            let block = read(layout.block_of(term));
            opened.push((level, block, Block::new(block).entries_of(term, margins)));
        }
        let mut opened = opened.iter();
        for &(number, Plain { key, spot, max_matches }, probes) in &plains {
            let mut search = Search::new(layout, |number| Ok(read(number)), max_matches);
            for &(level, block, ref entries) in opened.by_ref().take(probes) {
                if !matches!(spot, Spot::Number(ranges, _) if !search.could_gain_from(ranges, level)) {
                    search.offer_each(&block, entries.clone(), key, &|place| spot.is_in(place));
                }
            }
            if spot.search_other_levels(&mut search, layout, key).and_then(|()| search.read_shared_rows()).is_ok() {
                found(number, &search.hits);
            }
        }
    }

    #[inline]
    fn plain<'a>(&self, arena: &'a Arena, question: &Question<'_, 'a>) -> Option<Plain<'_, 'a>> {
        let Question { values, max_matches, relation } = *question;
        let (&last, others) = values.split_last().filter(|_| values.len() == self.fields.len())?;
        let is_large = |value: &Value<'_>| {
            value.as_list().is_some() || value.as_str().is_some_and(|text| text.len() > LONGEST_TEXT)
        };
        let spot = match &self.place {
            _ if others.iter().any(is_large) => return None,
            Place::Geo(_) => Spot::Point(single_point(last).filter(|_| relation == Relation::Intersects)?),
            _ if is_large(&last) => return None,
            Place::Range(ranges) => Spot::Number(ranges, ranges.point(arena, last).ok()??),
            Place::None => Spot::None,
        };
        Some(Plain { key: self.keys(arena, values).ok()?.first()?, spot, max_matches })
    }
}

impl Plain<'_, '_> {
    #[inline]
    fn add_first_probes(&self, layout: &Layout, probes: &mut Probes) {
        let (terms, levels) = (Terms::of(self.key), layout.levels().take(LEVELS_AT_ONCE));
        match self.spot {
            Spot::None => probes.push((0, terms.exact(), Margins::WIDEST)),
            Spot::Number(_, point) => {
                levels.for_each(|level| probes.push((level, terms.around_number(level, point), Margins::WIDEST)));
            }
            Spot::Point(point) => levels.for_each(|level| {
                let (term, margins) = terms.around_point(level, Extent::at(point));
                probes.push((level, term, margins));
            }),
        }
    }
}

impl Spot<'_> {
    #[inline]
    fn is_in(self, place: &[u8]) -> bool {
        match self {
            Self::None => true,
            Self::Number(_, point) => range::contains(place, point),
            Self::Point(point) => Geometry(place).has(point),
        }
    }

    #[inline]
    fn search_other_levels<'b>(
        self,
        search: &mut Search<'_, impl Fn(u32) -> Result<&'b [u8]>, &'b [u8]>,
        layout: &Layout,
        key: &[u8],
    ) -> Result<()> {
        let levels = layout.levels().skip(LEVELS_AT_ONCE);
        match self {
            Self::Number(ranges, point) => search.ranges_around(ranges, key, point, levels),
            Self::Point(point) => search.shapes_around(Extent::at(point), key, levels, &|place| self.is_in(place)),
            Self::None => Ok(()),
        }
    }
}
