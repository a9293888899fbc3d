//! Loads what several lookups will read into the processor's cache.
//!
//! One lookup waits for memory three times in a row: for its block's address, for the slots, and for the entry. Here
//! each of these waits is shared by all the lookups.

use sluicer_document::{Arena, Value};
use smallvec::SmallVec;

use crate::block::{Block, Margins, load_ahead};
use crate::geo::{Extent, single_point};
use crate::key::Place;
use crate::search::LEVELS_AT_ONCE;
use crate::{Layout, Schema, Terms};

/// The best entries of a term mostly settle a lookup.
const ENTRIES_AHEAD: usize = 2;

/// Reading a key may copy it into its document's arena, where that counts against a limit.
const LONGEST_TEXT: usize = 1024;

type Probes = SmallVec<[(u64, Margins); 64]>;

impl Schema {
    /// Only a hint, which changes no result. It passes over keys with lists, shapes or long texts, and invalid ones.
    #[inline]
    pub fn load_ahead<'q, 'a: 'q>(
        &self,
        layout: &Layout,
        blocks: &[impl AsRef<[u8]>],
        keys: impl IntoIterator<Item = (&'a Arena, &'q [Value<'a>])>,
    ) {
        let mut probes = Probes::new();
        for (arena, values) in keys {
            self.add_probes(layout, arena, values, &mut probes);
        }
        let block_of = |term| blocks.get(layout.block_of(term) as usize).map_or(&[][..], AsRef::as_ref);
        probes.iter().for_each(|(term, _)| load_ahead(block_of(*term)));
        for &(term, margins) in &probes {
            Block::new(block_of(term)).entry_bytes_of(term, margins).take(ENTRIES_AHEAD).for_each(load_ahead);
        }
    }

    #[inline]
    fn add_probes<'a>(&self, layout: &Layout, arena: &'a Arena, values: &[Value<'a>], out: &mut Probes) -> Option<()> {
        let (&last, others) = values.split_last().filter(|_| values.len() == self.fields.len())?;
        let is_large = |value: &Value<'_>| {
            value.as_list().is_some() || value.as_str().is_some_and(|text| text.len() > LONGEST_TEXT)
        };
        if others.iter().any(is_large) || (is_large(&last) && !matches!(self.place, Place::Geo(_))) {
            return None;
        }
        let terms = Terms::of(self.keys(arena, values).ok()?.first()?);
        let levels = layout.levels().take(LEVELS_AT_ONCE);
        match &self.place {
            Place::None => out.push((terms.exact(), Margins::WIDEST)),
            Place::Range(ranges) => {
                let point = ranges.point(arena, last).ok()??;
                levels.for_each(|level| out.push((terms.around_number(level, point), Margins::WIDEST)));
            }
            Place::Geo(_) => {
                let point = Extent::at(single_point(last)?);
                levels.for_each(|level| out.push(terms.around_point(level, point)));
            }
        }
        Some(())
    }
}
