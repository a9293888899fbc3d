//! Tables in memory, checked against plain scans of the same rows.

mod geo;
mod keys;
mod ranges;

use std::cell::Cell;

use serde_json::Value as Json;
use sluicer_document::{Arena, Value};
use sluicer_error::Result;

use crate::{Entries, Hits, KeyField, Layout, Question, Relation, Schema};

/// Damaged rows have none.
fn rank(row: &str) -> u64 {
    row.split([':', ',', '}']).nth(1).and_then(|digits| digits.parse().ok()).unwrap_or(u64::MAX)
}

/// Each row has its rank in its first member, `n`.
struct Table {
    schema: Schema,
    layout: Layout,
    blocks: Vec<Vec<u8>>,
    answered_together: Cell<usize>,
}

impl Table {
    fn new(key: &[(&str, Json)], rows: &[Json]) -> Self {
        let field = |(path, mapping): &(&str, Json)| KeyField {
            path: (*path).into(),
            mapping: mapping.clone(),
            ignore_malformed: false,
        };
        let schema = Schema::new(key.iter().map(field).collect()).unwrap();
        let mut table = Self { schema, layout: Layout::default(), blocks: Vec::new(), answered_together: Cell::new(0) };
        let mut partitions = std::array::from_fn(|_| Vec::new());
        for chunk in rows.chunks(100) {
            table.layout.partition(&table.entries(chunk).unwrap(), &mut partitions);
        }
        table.layout.size_for(1 << 21);
        table.blocks.resize(table.layout.blocks() as usize, Vec::new());
        for (number, bytes) in partitions.iter().flat_map(|partition| table.layout.pack(partition)).map(Result::unwrap)
        {
            table.blocks[number as usize] = bytes;
        }
        table
    }

    fn entries(&self, rows: &[Json]) -> Result<Entries> {
        let (mut entries, arena) = (Entries::default(), Arena::new());
        for row in rows {
            let root = Value::from_serde(&arena, row).as_map().unwrap();
            entries.add(&self.schema, &arena, root, &row.to_string(), row["n"].as_u64().unwrap())?;
        }
        Ok(entries)
    }

    fn edit(&mut self, removed: &[Json], added: &[Json]) {
        let (removed, added) = (self.entries(removed).unwrap(), self.entries(added).unwrap());
        for (number, bytes) in self.layout.edit(&removed, &added, |number| Ok(&self.blocks[number as usize])).unwrap() {
            self.blocks[number as usize] = bytes;
        }
    }

    /// Built from the first two thirds of `rows`. An edit then removes the first third and adds the last.
    fn edited<'r>(key: &[(&str, Json)], rows: &'r [Json]) -> (Self, &'r [Json]) {
        let third = rows.len() / 3;
        let mut table = Self::new(key, &rows[..2 * third]);
        table.edit(&rows[..third], &rows[2 * third..]);
        (table, &rows[third..])
    }

    /// It also asks twice in a group, around a question that must be passed over, and compares the answers.
    fn try_find(&self, values: &[Json], max_matches: usize, relation: Relation) -> Result<Vec<u64>> {
        let arena = Arena::new();
        let values: Vec<_> = values.iter().map(|value| Value::from_serde(&arena, value)).collect();
        let question = Question { values: &values, max_matches, relation };
        let ranks = |hits: &Hits<&[u8]>| hits.iter().map(|hit| Ok(rank(hit.row()?))).collect::<Result<Vec<_>>>();
        let hits = self.schema.find(&self.layout, |number| Ok(&self.blocks[number as usize][..]), &arena, &question);
        let alone = hits.and_then(|hits| ranks(&hits));
        let together = [question, Question { values: &[], ..question }, question];
        let together = together.into_iter().map(|question| (&arena, question));
        self.schema.find_together(&self.layout, &self.blocks, together, |number, hits| {
            assert!(number != 1 && ranks(hits).ok().as_ref() == alone.as_ref().ok(), "{number}: {alone:?}");
            self.answered_together.set(self.answered_together.get() + 1);
        });
        alone
    }

    fn find(&self, values: &[Json], max_matches: usize) -> Vec<u64> {
        self.try_find(values, max_matches, Relation::Intersects).unwrap()
    }
}
