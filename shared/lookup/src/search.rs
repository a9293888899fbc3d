//! Finds the best rows for a key.

use std::cmp::Reverse;

use sluicer_document::{Arena, Value};
use sluicer_error::{Error, Result};
use smallvec::SmallVec;

use crate::block::{Block, Candidates, Entry, Margins, Order, SHARED_ROW, SIGNPOST, load_ahead};
use crate::geo::{Cell, Extent, Figure, Geometry, single_point};
use crate::key::{Place, check_combinations, for_each_item};
use crate::range::{self, Ranges};
use crate::{Layout, Relation, Schema, Terms};

/// The most rows that a lookup may ask for.
pub const MAX_MATCHES: usize = 128;

/// How many levels of ranges have their blocks read together, although the first may settle the lookup.
pub(crate) const LEVELS_AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
pub struct Question<'q, 'a> {
    /// One for each field of the key. Any may be a list, and then any of its items may match.
    pub values: &'q [Value<'a>],
    pub max_matches: usize,
    pub relation: Relation,
}

/// A row that matched, and the block that holds it.
pub struct Hit<B> {
    order: Order,
    block: B,
    start: usize,
    end: usize,
}

/// Best first.
pub type Hits<B> = SmallVec<[Hit<B>; 2]>;

impl<B: AsRef<[u8]> + Clone> Hit<B> {
    /// `row` lies in `block`.
    #[inline]
    fn new(order: Order, block: &B, row: &[u8]) -> Self {
        let start = row.as_ptr().addr() - block.as_ref().as_ptr().addr();
        Self { order, block: block.clone(), start, end: start + row.len() }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.block.as_ref()[self.start..self.end]
    }

    /// The row's JSON.
    #[inline]
    pub fn row(&self) -> Result<&str> {
        simdutf8::basic::from_utf8(self.bytes()).map_err(|_| damaged())
    }
}

fn damaged() -> Error {
    Error::corrupt("a row of a lookup table is damaged")
}

impl Schema {
    /// `read` gives a block by its number. A value that cannot be a key is an error of the kind `Invalid`.
    #[inline]
    pub fn find<'a, B: AsRef<[u8]> + Clone>(
        &self,
        layout: &Layout,
        read: impl Fn(u32) -> Result<B>,
        arena: &'a Arena,
        question: &Question<'_, 'a>,
    ) -> Result<Hits<B>> {
        let Question { values, max_matches, relation } = *question;
        if values.len() != self.fields.len() {
            let reason =
                format!("the key has {} values, but the policy matches on {}", values.len(), self.fields.len());
            return Err(Error::illegal_argument(reason));
        }
        let (keys, last) = (self.keys(arena, values)?, values[values.len() - 1]);
        let mut search = Search::new(layout, read, max_matches);
        match &self.place {
            Place::None => {
                keys.iter().try_for_each(|key| search.probe(Terms::of(key).exact(), Margins::WIDEST, key, &|_| true))?
            }
            Place::Range(ranges) => {
                let mut points = SmallVec::<[u128; 2]>::new();
                for_each_item(last, &|_| false, &mut |item| {
                    ranges.point(arena, item).map(|point| points.extend(point))
                })?;
                check_combinations(keys.len(), points.len())?;
                for key in &keys {
                    points.iter().try_for_each(|point| search.ranges_around(ranges, key, *point, layout.levels()))?;
                }
            }
            Place::Geo(_) if let (Relation::Intersects, Some(point)) = (relation, single_point(last)) => {
                let fits = |place: &[u8]| Geometry(place).has(point);
                keys.iter().try_for_each(|key| search.shapes_around(Extent::at(point), key, layout.levels(), &fits))?;
            }
            Place::Geo(_) => {
                let asked = Figure::read(arena, last, None)?;
                check_combinations(keys.len(), asked.geometry().parts().count())?;
                for key in keys.iter().filter(|_| !asked.is_empty()) {
                    search.shapes(key, asked.geometry(), relation)?;
                }
            }
        }
        search.read_shared_rows()?;
        Ok(search.hits)
    }
}

pub(crate) struct Search<'l, R, B> {
    layout: &'l Layout,
    read: R,
    max_matches: usize,
    pub hits: Hits<B>,
}

impl<'l, R: Fn(u32) -> Result<B>, B: AsRef<[u8]> + Clone> Search<'l, R, B> {
    #[inline]
    pub fn new(layout: &'l Layout, read: R, max_matches: usize) -> Self {
        Self { layout, read, max_matches, hits: Hits::new() }
    }

    #[inline]
    pub fn ranges_around(
        &mut self,
        ranges: &Ranges,
        key: &[u8],
        point: u128,
        levels: impl Iterator<Item = u32>,
    ) -> Result<()> {
        let mut levels = levels.peekable();
        while levels.peek().is_some_and(|level| self.could_gain_from(ranges, *level)) {
            let terms = Terms::of(key);
            let next: [_; LEVELS_AT_ONCE] =
                std::array::from_fn(|_| levels.next().map(|level| (level, terms.around_number(level, point))));
            for opened in next.map(|next| next.map(|(level, term)| (level, term, self.block_of(term)))) {
                let Some((_, term, block)) = opened.filter(|(level, ..)| self.could_gain_from(ranges, *level)) else {
                    return Ok(());
                };
                self.look_in(&block?, term, Margins::WIDEST, key, &|place| range::contains(place, point));
            }
        }
        Ok(())
    }

    /// Whether a range at this level or above could be among the best.
    #[inline]
    pub fn could_gain_from(&self, ranges: &Ranges, level: u32) -> bool {
        self.bar().is_none_or(|(width, _)| width >= ranges.least_width(level))
    }

    fn shapes(&mut self, key: &[u8], asked: Geometry<'_>, relation: Relation) -> Result<()> {
        let fits = |place: &[u8]| relation.holds(Geometry(place), asked);
        if relation == Relation::Disjoint {
            return self.scan(key, &fits);
        }
        for part in asked.parts() {
            let extent = Extent::of(part.bounds);
            match part.bounds.is_point() {
                true => self.shapes_around(extent, key, self.layout.levels(), &fits)?,
                false => self.descend(Cell::ROOT, extent, key, &fits)?,
            }
        }
        Ok(())
    }

    #[inline]
    pub fn shapes_around(
        &mut self,
        point: Extent,
        key: &[u8],
        levels: impl Iterator<Item = u32>,
        fits: &impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        let mut probes = levels.map(|level| Terms::of(key).around_point(level, point));
        probes.try_for_each(|(term, margins)| self.probe(term, margins, key, fits))
    }

    fn descend(&mut self, cell: Cell, extent: Extent, key: &[u8], fits: &impl Fn(&[u8]) -> bool) -> Result<()> {
        let terms = Terms::of(key);
        self.probe(terms.cell(cell.level, cell.number()), Margins::WIDEST, key, fits)?;
        let block = self.block_of(terms.signposts(cell))?;
        let entries = Block::new(block.as_ref()).entries_of(terms.signposts(cell), Margins::WIDEST);
        let signposts = entries.filter(|entry| entry.rank == SIGNPOST);
        let children = signposts.filter_map(|signpost| cell.child(*signpost.place.first()?));
        children.filter(|child| extent.overlaps(*child)).try_for_each(|child| self.descend(child, extent, key, fits))
    }

    fn scan(&mut self, key: &[u8], fits: &impl Fn(&[u8]) -> bool) -> Result<()> {
        for number in 0..self.layout.blocks() {
            let block = (self.read)(number)?;
            for entry in Block::new(block.as_ref()).entries().filter_map(|(_, bytes)| Entry::read(bytes)) {
                self.offer(&block, entry, key, fits);
            }
        }
        Ok(())
    }

    #[inline]
    fn block_of(&self, term: u64) -> Result<B> {
        (self.read)(self.layout.block_of(term)).inspect(|block| load_ahead(block.as_ref()))
    }

    #[inline]
    fn probe(&mut self, term: u64, asked: Margins, key: &[u8], fits: &impl Fn(&[u8]) -> bool) -> Result<()> {
        self.block_of(term).map(|block| self.look_in(&block, term, asked, key, fits))
    }

    #[inline]
    fn look_in(&mut self, block: &B, term: u64, asked: Margins, key: &[u8], fits: &impl Fn(&[u8]) -> bool) {
        self.offer_each(block, Block::new(block.as_ref()).entries_of(term, asked), key, fits);
    }

    /// The entries lie in `block`.
    #[inline]
    pub fn offer_each(&mut self, block: &B, entries: Candidates<'_>, key: &[u8], fits: &impl Fn(&[u8]) -> bool) {
        for entry in entries {
            if !self.offer(block, entry, key, fits) {
                break;
            }
        }
    }

    #[inline]
    pub fn read_shared_rows(&mut self) -> Result<()> {
        for hit in self.hits.iter_mut().filter(|hit| hit.start == hit.end) {
            let (term, Reverse(rank)) = (Terms::row(hit.order.1.0), hit.order.1);
            let block = (self.read)(self.layout.block_of(term))?;
            let shared = Block::new(block.as_ref())
                .entries_of(term, Margins::WIDEST)
                .find(|entry| (entry.rank, entry.key) == (rank, SHARED_ROW));
            *hit = Hit::new(hit.order, &block, shared.ok_or_else(damaged)?.row);
        }
        Ok(())
    }

    /// What a row must beat, once there are enough.
    #[inline]
    fn bar(&self) -> Option<Order> {
        self.hits.last().filter(|_| self.hits.len() >= self.max_matches).map(|worst| worst.order)
    }

    /// Keeps the row if it matches and is among the best. Returns false if no entry after it could be.
    #[inline]
    fn offer(&mut self, block: &B, entry: Entry<'_>, key: &[u8], fits: &impl Fn(&[u8]) -> bool) -> bool {
        let order = entry.order();
        if self.bar().is_some_and(|bar| bar <= order) {
            return false;
        }
        // A row that is reached in several ways counts once, with its narrowest range.
        let earlier = self.hits.iter().position(|hit| hit.order.1 == order.1);
        let is_new = earlier.is_none_or(|position| order < self.hits[position].order);
        // Ranges and shapes mostly have no key, and `memcmp` stalls on the dangling pointer of an empty slice.
        let has_key = || if key.is_empty() { entry.key.is_empty() } else { entry.key == key };
        if is_new && entry.rank != SIGNPOST && has_key() && fits(entry.place) {
            earlier.into_iter().for_each(|position| drop(self.hits.remove(position)));
            self.hits.truncate(self.max_matches.saturating_sub(1));
            let hit = Hit::new(order, block, entry.row);
            self.hits.insert(self.hits.partition_point(|better| better.order < order), hit);
            return self.bar() != Some(order);
        }
        true
    }
}
