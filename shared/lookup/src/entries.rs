//! From rows to entries, and from entries to blocks.

use std::collections::BTreeMap;

use foldhash::HashSet;
use sluicer_document::{Arena, List, Map, Value};
use sluicer_error::Result;

use crate::block::{Block, Entry, Margins, SHARED_ROW, SIGNPOST, pack};
use crate::geo::{Cell, Extent, Figure};
use crate::key::{Place, check_key_bytes, collect_at, for_each_item};
use crate::{Layout, Schema, Terms, range};

const MAX_REPEATED_BYTES: usize = 2048;

/// The entries of some rows, in no order, each as `term u64 | length u32 | entry`.
#[derive(Default)]
pub struct Entries {
    records: Vec<u8>,
    levels: u128,
    signposted: HashSet<u64>,
}

impl Entries {
    /// Files a row, whose JSON is `text`, under each of its keys. Returns false if it has none.
    ///
    /// `rank` names the row, and is higher for a newer one. It must be below `u64::MAX`.
    pub fn add<'a>(&mut self, schema: &Schema, arena: &'a Arena, row: Map<'a>, text: &str, rank: u64) -> Result<bool> {
        let before = self.records.len();
        match self.file(schema, arena, row, Entry { rank, row: text.as_bytes(), ..Entry::default() }) {
            Err(_) if schema.fields.iter().any(|field| field.ignore_malformed) => Ok(false),
            outcome => outcome.map(|()| self.records.len() > before),
        }
    }

    /// It fails, if at all, before it has added anything.
    fn file<'a>(&mut self, schema: &Schema, arena: &'a Arena, row: Map<'a>, entry: Entry<'_>) -> Result<()> {
        let values = arena.bump().alloc_slice_fill_iter(schema.fields.iter().map(|field| {
            let found = List::with_capacity(arena, 1);
            collect_at(Value::Map(row), &field.path, found);
            Value::List(found)
        }));
        let (keys, last) = (schema.keys(arena, values)?, values[values.len() - 1]);
        match &schema.place {
            Place::None => {
                let entry = self.share(entry, &keys, 1, 0)?;
                keys.iter().for_each(|key| self.push(Terms::of(key).exact(), Entry { key, ..entry }));
            }
            Place::Range(ranges) => {
                let mut spans = Vec::new();
                for_each_item(last, &|_| false, &mut |item| ranges.span(arena, item).map(|span| spans.extend(span)))?;
                let entry = self.share(entry, &keys, spans.len(), size_of::<range::Span>())?;
                for (key, span) in keys.iter().flat_map(|key| spans.iter().map(move |span| (key, *span))) {
                    let (level, place) = (span.level(), span.to_bytes());
                    for cell in range::cell(span.low, level)..=range::cell(span.high, level) {
                        let entry = Entry { key, width: ranges.width(span), place: place.as_flattened(), ..entry };
                        self.push_at(Terms::of(key), level, cell, Margins::default(), entry);
                    }
                }
            }
            Place::Geo(field) => {
                let figure = Figure::read(arena, last, Some(field))?;
                let shape = figure.geometry();
                let cells: Vec<_> =
                    if figure.is_empty() { Vec::new() } else { Extent::homes(shape.bounds()).collect() };
                let entry = self.share(entry, &keys, cells.len(), shape.0.len())?;
                for (key, (cell, margins)) in keys.iter().flat_map(|key| cells.iter().map(move |cell| (key, *cell))) {
                    let entry = Entry { key, place: shape.0, ..entry };
                    self.push_at(Terms::of(key), cell.level, cell.number(), margins, entry);
                    self.signpost(Terms::of(key), cell);
                }
            }
        }
        Ok(())
    }

    /// The entry to file under each key and place. If repeating the row would take much room, it is stored just once,
    /// under its rank, and the entry has none.
    fn share<'e>(&mut self, entry: Entry<'e>, keys: &[&[u8]], places: usize, place_bytes: usize) -> Result<Entry<'e>> {
        check_key_bytes(keys.iter().map(|key| key.len() + place_bytes).sum::<usize>().saturating_mul(places))?;
        if (keys.len() * places).saturating_sub(1) * entry.row.len() <= MAX_REPEATED_BYTES {
            return Ok(entry);
        }
        self.push(Terms::row(entry.rank), Entry { key: SHARED_ROW, ..entry });
        Ok(Entry { row: &[], ..entry })
    }

    /// Marks the way from the root to a cell.
    fn signpost(&mut self, terms: Terms, mut cell: Cell) {
        while let Some((parent, place)) = cell.parent()
            && self.signposted.insert(terms.signposts(cell))
        {
            self.push(terms.signposts(parent), Entry { rank: SIGNPOST, place: &[place], ..Entry::default() });
            cell = parent;
        }
    }

    fn push_at(&mut self, terms: Terms, level: u32, cell: u128, margins: Margins, entry: Entry<'_>) {
        self.levels |= 1 << level;
        self.push_within(terms.cell(level, cell), margins, entry);
    }

    fn push(&mut self, term: u64, entry: Entry<'_>) {
        self.push_within(term, Margins::default(), entry);
    }

    fn push_within(&mut self, term: u64, margins: Margins, entry: Entry<'_>) {
        self.records.extend(margins.mark(term).to_le_bytes());
        self.records.extend([0; 4]);
        let start = self.records.len();
        entry.write(&mut self.records);
        let length = (self.records.len() - start) as u32;
        self.records[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.records.len()
    }
}

/// Each record's term, its entry, and the whole of it.
fn records(mut bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (term, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (entry, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some((u64::from_le_bytes(*term), entry, bytes.split_off(..bytes.len() - rest.len())?))
    })
}

impl Layout {
    /// Counts entries in, and appends each to the bytes of its partition. Every block comes from just one partition, so
    /// a table can be sorted a partition at a time.
    pub fn partition(&mut self, entries: &Entries, partitions: &mut [Vec<u8>; Self::PARTITIONS]) {
        self.levels |= entries.levels;
        for (term, _, record) in records(&entries.records) {
            partitions[(term >> (u64::BITS - Self::PARTITIONS.ilog2())) as usize].extend_from_slice(record);
        }
    }

    /// The blocks of a whole partition, with their numbers, in order.
    pub fn pack(&self, partition: &[u8]) -> impl Iterator<Item = Result<(u32, Vec<u8>)>> {
        self.by_block(partition).into_iter().map(|(number, entries)| Ok((number, pack(entries)?)))
    }

    fn by_block<'b>(&self, bytes: &'b [u8]) -> BTreeMap<u32, Vec<(u32, &'b [u8])>> {
        let mut blocks = BTreeMap::<_, Vec<_>>::new();
        records(bytes)
            .for_each(|(term, entry, _)| blocks.entry(self.block_of(term)).or_default().push((term as u32, entry)));
        blocks
    }

    /// The blocks that change when rows go and come, with their new bytes. `read` gives a block as it is now.
    pub fn edit<B: AsRef<[u8]>>(
        &mut self,
        removed: &Entries,
        added: &Entries,
        mut read: impl FnMut(u32) -> Result<B>,
    ) -> Result<Vec<(u32, Vec<u8>)>> {
        self.levels |= added.levels;
        let (mut blocks, mut gone) = (self.by_block(&added.records), HashSet::default());
        let rank = |entry| Entry::read(entry).map_or(SIGNPOST, |entry| entry.rank);
        // Signposts stay, since other rows may need them.
        for (term, entry, _) in records(&removed.records).filter(|(_, entry, _)| rank(entry) != SIGNPOST) {
            gone.insert(rank(entry));
            blocks.entry(self.block_of(term)).or_default();
        }
        let rewrite = |(number, added): (u32, Vec<(u32, &[u8])>)| {
            let old = read(number)?;
            let mut entries: Vec<_> = Block::new(old.as_ref()).entries().collect();
            entries.retain(|(_, entry)| Entry::read(entry).is_some_and(|entry| !gone.contains(&entry.rank)));
            entries.extend(added);
            Ok((number, pack(entries)?))
        };
        blocks.into_iter().map(rewrite).collect()
    }
}
