//! Turns documents into columns, and grows the mapping as it goes.
//!
//! This is the hot path of every write. `routes` remembers where each key of each object leads and which key came
//! next last time, so a document shaped like the one before costs one string comparison and one push for each field.
//! A document that fails is rolled back: its values, and the fields that it added.

mod columns;
mod plan;
mod routes;
mod walk;

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take_record_batch;
use arrow::datatypes::{Field as ArrowField, Schema};
use sluicer_document::{Arena, Map, Value, json, same_key};
use sluicer_error::{Error, Result};

use crate::batch::record_batch;
use crate::column::{load_room, narrow_offsets};
use crate::mapping::Change;
use crate::{ColumnBuilder, Growth, ID, Kind, Mapping, ROUTING, SOURCE, Stored};
use columns::Columns;
use routes::Routes;

const SAMPLE_ROWS: usize = 64;
const LARGEST_RESERVATION: usize = 8 << 20;

pub struct Row<'r, 'a> {
    pub shard: usize,
    pub id: &'r str,
    pub routing: Option<&'r str>,
    pub root: Map<'a>,
    /// The text that `root` was parsed from, if it has not changed since. Otherwise `root` is written out.
    pub source: Option<&'r str>,
}

pub struct Built {
    /// Each shard's rows, in the order in which they were added.
    pub batches: Vec<Option<RecordBatch>>,
    pub growth: Option<Growth>,
}

/// The state before a document, to go back to if it fails.
#[derive(Clone, Copy, Debug)]
struct Checkpoint {
    rows: usize,
    changes: usize,
}

pub struct BatchBuilder {
    mapping: Arc<Mapping>,
    changes: Vec<Change>,
    routes: Routes,
    columns: Columns,
    shard_count: usize,
    /// The shard of each row.
    shards: Vec<usize>,
    ids: ColumnBuilder,
    routings: ColumnBuilder,
    attached: Vec<(String, ColumnBuilder)>,
    sources: Vec<u8>,
    source_offsets: Vec<usize>,
    requires_timestamp: bool,
    expected_rows: usize,
    refusal_of_growth: Option<Error>,
}

impl BatchBuilder {
    pub fn new(mapping: Arc<Mapping>, shard_count: usize) -> Self {
        Self {
            routes: Routes::new(&mapping),
            columns: Columns::new(&mapping),
            requires_timestamp: mapping.requires_timestamp(),
            mapping,
            changes: Vec::new(),
            shard_count,
            shards: Vec::new(),
            ids: ColumnBuilder::new(Kind::Text),
            routings: ColumnBuilder::new(Kind::Text),
            attached: Vec::new(),
            sources: Vec::new(),
            source_offsets: vec![0],
            expected_rows: 0,
            refusal_of_growth: None,
        }
    }

    /// Says how many rows to expect, so that columns are sized once instead of being copied as they grow.
    pub fn expect_rows(&mut self, rows: usize) {
        self.expected_rows = rows;
    }

    /// With a `refusal`, a document that would change the mapping fails with it.
    pub fn refusing_growth(self, refusal: Option<Error>) -> Self {
        Self { refusal_of_growth: refusal, ..self }
    }

    fn reserve_from_sample(&mut self) {
        // The first rows may be far larger than the rest, so the guess has a bound.
        let bytes = self.sources.len() + self.attached.iter().map(|(_, values)| values.text_bytes()).sum::<usize>();
        let times = (self.expected_rows / SAMPLE_ROWS * 9 / 8).min(LARGEST_RESERVATION / bytes.max(1));
        self.sources.reserve(self.sources.len() * times);
        self.ids.reserve_times(times);
        self.columns.reserve_times(times);
        self.attached.iter_mut().for_each(|(_, values)| values.reserve_times(times));
    }

    /// The mapping with the fields that the rows so far have added.
    pub fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    /// Adds one document, or fails and leaves no trace of it.
    #[inline]
    pub fn add<'a>(&mut self, arena: &'a Arena, row: Row<'_, 'a>) -> Result<()> {
        self.add_with_templates(arena, row, &[])
    }

    /// `templates` pairs paths with the names of the dynamic templates that must map them.
    pub fn add_with_templates<'a>(
        &mut self,
        arena: &'a Arena,
        row: Row<'_, 'a>,
        templates: &[(String, String)],
    ) -> Result<()> {
        let start = self.checkpoint();
        // Writing refuses a value that contains itself or is huge, so the walk never meets one.
        let added = self.write_source(arena, &row).and_then(|()| self.walk(arena, &row, templates));
        let added = match &self.refusal_of_growth {
            Some(refusal) if !self.changes.is_empty() => added.and(Err(refusal.clone())),
            _ => added,
        };
        if added.is_err() {
            self.roll_back(start);
            return added;
        }
        self.ids.push(start.rows, &Stored::Text(row.id.into()));
        if let Some(routing) = row.routing {
            self.routings.push(start.rows, &Stored::Text(routing.into()));
        }
        load_room(&self.sources, self.sources.len() - self.source_offsets[start.rows]);
        self.source_offsets.push(self.sources.len());
        self.shards.push(row.shard);
        if self.shards.len() == SAMPLE_ROWS {
            self.reserve_from_sample();
        }
        Ok(())
    }

    /// Gives the row that was added last values in columns that no field has. They keep their order and their repeats.
    pub fn attach(&mut self, values: &[(&str, Stored<'_>)]) {
        let Some(row) = self.shards.len().checked_sub(1) else { return };
        for (name, value) in values {
            let place = self.attached.iter().position(|(own, _)| same_key(own, name)).unwrap_or_else(|| {
                self.attached.push(((*name).into(), ColumnBuilder::new(value.kind())));
                self.attached.len() - 1
            });
            self.attached[place].1.push(row, value);
        }
    }

    fn write_source<'a>(&mut self, arena: &'a Arena, row: &Row<'_, 'a>) -> Result<()> {
        match (self.mapping.source_filter(), row.source) {
            (filter, _) if !filter.keeps_everything() => {
                json::write(&mut self.sources, Value::Map(filter.apply(arena, row.root)))
            }
            (_, None) => json::write(&mut self.sources, Value::Map(row.root)),
            (_, Some(text)) => {
                self.sources.extend_from_slice(text.as_bytes());
                Ok(())
            }
        }
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { rows: self.shards.len(), changes: self.changes.len() }
    }

    /// Forgets the rows added since the checkpoint, and the fields that they added.
    fn roll_back(&mut self, to: Checkpoint) {
        self.columns.roll_back(to);
        self.ids.discard_from(to.rows);
        self.routings.discard_from(to.rows);
        self.shards.truncate(to.rows);
        self.source_offsets.truncate(to.rows + 1);
        self.sources.truncate(self.source_offsets[to.rows]);
        if self.changes.len() > to.changes {
            let mapping = Arc::make_mut(&mut self.mapping);
            self.changes.drain(to.changes..).rev().for_each(|change| mapping.undo(change));
            self.routes = Routes::new(mapping);
        }
    }

    pub fn finish(self) -> Result<Built> {
        let rows = self.shards.len();
        let sources = BinaryArray::new(narrow_offsets(&self.source_offsets)?, Buffer::from_vec(self.sources), None);
        let mut columns: Vec<(String, ArrayRef)> =
            vec![(ID.into(), self.ids.finish(rows)?), (SOURCE.into(), Arc::new(sources))];
        if !self.routings.is_empty() {
            columns.push((ROUTING.into(), self.routings.finish(rows)?));
        }
        columns.extend(self.columns.finish(rows)?);
        for (name, values) in self.attached {
            columns.push((name, values.finish_as_pushed(rows)?));
        }
        let described =
            |(name, array): (String, ArrayRef)| (ArrowField::new(name, array.data_type().clone(), true), array);
        let (fields, arrays): (Vec<_>, _) = columns.into_iter().map(described).unzip();
        let batch = record_batch(Arc::new(Schema::new(fields)), arrays, rows)?;
        let growth = (!self.changes.is_empty()).then_some(Growth(self.changes));
        Ok(Built { batches: split(&batch, &self.shards, self.shard_count)?, growth })
    }
}

fn split(batch: &RecordBatch, shards: &[usize], shard_count: usize) -> Result<Vec<Option<RecordBatch>>> {
    let mut rows_by_shard = vec![Vec::new(); shard_count];
    shards.iter().zip(0u32..).for_each(|(&shard, row)| rows_by_shard[shard].push(row));
    let take = |rows: Vec<u32>| match rows.len() {
        0 => Ok(None),
        count if count == shards.len() => Ok(Some(batch.clone())),
        _ => take_record_batch(batch, &UInt32Array::from(rows)).map(Some).map_err(Error::internal),
    };
    rows_by_shard.into_iter().map(take).collect()
}
