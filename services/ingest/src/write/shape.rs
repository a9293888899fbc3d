//! Takes the documents that are bound for a Pinot table through its ingestion config, many at a time.
//!
//! A table that merges rows needs the stored ones. A first pass finds out which, and the next has them.

use std::sync::Arc;

use indexmap::IndexMap;
use sluicer_catalog::{IndexRecord, Snapshot};
use sluicer_document::{Arena, Value, json};
use sluicer_error::{Error, Result};
use sluicer_pipeline::Metadata;
use sluicer_proto::internal::shard::v1::{self as shard, OperationKind, VersionType};
use sluicer_table::{Clash, ShapedRow, Step};

use super::Writer;
use super::append::Write;
use super::batch::{Batch, Op};
use super::ids::IdSeries;
use super::journey::Arrival;
use super::prepare::{Notes, Verdict};
use super::rows::Rows;
use super::stored_rows::StoredRows;
use super::target::Target;
use crate::pinot::Steps;
use crate::shard::MARK_COLUMN;

/// What a group that has failed may take while its inputs are tried alone.
const MOST_BYTES_ONE_BY_ONE: usize = 1 << 30;

/// A document for a table, after its pipelines.
pub struct Input<'a> {
    pub op: Op<'a>,
    pub metadata: Metadata<'a>,
    pub target: Arc<Target>,
    pub text: &'a str,
}

/// Lives through all the passes of a chunk.
pub struct Shaper {
    steps: Arc<Steps>,
    /// By the uuid of their index.
    stored: IndexMap<String, StoredRows>,
}

impl Shaper {
    pub fn new(steps: Arc<Steps>) -> Self {
        Self { steps, stored: IndexMap::new() }
    }

    /// `inputs` is not empty, and has one target. Returns the operations that wait for stored rows.
    pub fn shape(&mut self, snapshot: &Snapshot, inputs: &[Input<'_>], rows: &mut Rows, notes: &mut Notes) -> Vec<u32> {
        let arena = Arena::new();
        let failure = match self.try_shape(snapshot, &arena, inputs, rows, notes) {
            Err(error) if inputs.iter().any(|input| input.op.number != inputs[0].op.number) => error,
            outcome => return self.conclude(outcome, inputs, rows, notes),
        };
        // Inputs share limits on memory, so one can fail them all.
        let (mut spent, mut waiting) = (arena.allocated_bytes(), Vec::new());
        drop(arena);
        for input in inputs.chunk_by(|a, b| a.op.number == b.op.number) {
            let arena = Arena::new();
            let outcome = match spent < MOST_BYTES_ONE_BY_ONE {
                true => self.try_shape(snapshot, &arena, input, rows, notes),
                false => Err(Error::overloaded("the documents sent with this one took too much memory")
                    .caused_by(failure.clone())),
            };
            spent += arena.allocated_bytes();
            waiting.extend(self.conclude(outcome, input, rows, notes));
        }
        waiting
    }

    fn conclude(
        &mut self,
        is_done: Result<bool>,
        inputs: &[Input<'_>],
        rows: &mut Rows,
        notes: &mut Notes,
    ) -> Vec<u32> {
        let numbers = || inputs.iter().map(|input| input.op.number);
        if is_done != Ok(true) {
            numbers().for_each(|number| rows.withdraw(number));
        }
        // A pipeline may have split the last operation over several tables.
        self.stored.values_mut().for_each(|stored| stored.take_back(rows));
        if let Err(error) = &is_done {
            notes.verdicts.extend(numbers().map(|number| (number, Verdict::Refused(error.clone()))));
        }
        numbers().filter(|_| is_done == Ok(false)).collect()
    }

    /// Returns false if the inputs wait for stored rows. After that or an error, nothing has been added.
    fn try_shape(
        &mut self,
        snapshot: &Snapshot,
        arena: &Arena,
        inputs: &[Input<'_>],
        rows: &mut Rows,
        notes: &mut Notes,
    ) -> Result<bool> {
        let index = &inputs[0].target.index;
        let step = self.steps.of(snapshot, index)?.ok_or_else(|| Error::index_not_found(&index.name))?;
        let shaped = step.run(arena, &inputs.iter().map(|input| input.text).collect::<Vec<_>>())?;
        let mut stored = (step.clash() == Clash::Merge).then(|| self.stored_rows(index));
        if stored.as_mut().is_some_and(|stored| !stored.has_all(&shaped.rows)) {
            return Ok(false);
        }
        notes.counts.add(shaped.counts);
        let (mut finished, mut flaws) = (&shaped.rows[..], shaped.flaws.into_iter().peekable());
        let mut table = Table { arena, step: &step, stored, rows, last: None };
        for (place, input) in inputs.iter().enumerate() {
            let own;
            (own, finished) = finished.split_at(finished.iter().take_while(|row| row.input == place).count());
            let verdict = match (table.add_all(input, own), flaws.next_if(|flaw| flaw.input == place)) {
                (Err(error), _) => Verdict::Rejected(error),
                (_, Some(flaw)) if flaw.is_fatal => Verdict::Rejected(flaw.error),
                (_, Some(flaw)) => Verdict::Flawed(flaw.error),
                (Ok(false), None) => Verdict::Dropped,
                (Ok(true), None) => continue,
            };
            if matches!(verdict, Verdict::Rejected(_)) {
                table.rows.withdraw(input.op.number);
            }
            notes.verdicts.push((input.op.number, verdict));
        }
        Ok(true)
    }

    fn stored_rows(&mut self, index: &Arc<IndexRecord>) -> &mut StoredRows {
        self.stored.entry(index.uuid.clone()).or_insert_with(|| StoredRows::new(index.clone()))
    }

    pub fn lacks_stored_rows(&self) -> bool {
        self.stored.values().any(StoredRows::lacks_any)
    }

    pub async fn fetch_stored_rows(&mut self, writer: &Writer, batch: &Batch) -> Result<()> {
        for rows in self.stored.values_mut().filter(|rows| rows.lacks_any()) {
            rows.fetch(writer, batch).await?;
        }
        Ok(())
    }
}

/// Adds finished rows to one table.
struct Table<'a, 'r> {
    arena: &'a Arena,
    step: &'a Step,
    stored: Option<&'r mut StoredRows>,
    rows: &'r mut Rows,
    /// The operation that gave the last row, and the number of that row among its own.
    last: Option<(u32, u32)>,
}

impl<'a> Table<'a, '_> {
    /// Returns whether any row was added.
    fn add_all(&mut self, input: &Input<'_>, rows: &[ShapedRow<'a>]) -> Result<bool> {
        self.stored.iter_mut().for_each(|stored| stored.take_back(self.rows));
        let mut added = false;
        for (element, row) in (0..).zip(rows) {
            let earlier = self.stored.as_mut().zip(row.id).and_then(|(stored, id)| stored.source_before(input.op, id));
            let earlier = earlier.map(|source| self.arena.str(source));
            if let Some(row) = earlier.map_or(Ok(Some(*row)), |source| self.step.merge(self.arena, source, row))? {
                self.add(input, &row, element)?;
                added = true;
            }
        }
        Ok(added)
    }

    fn add(&mut self, input: &Input<'_>, row: &ShapedRow<'a>, element: u32) -> Result<()> {
        let Input {
            op, metadata: Metadata { id, routing, version, version_type, if_seq_no, if_primary_term, .. }, ..
        } = *input;
        if if_seq_no.is_some() || (row.id.is_some() && version.is_some()) {
            return Err(Error::unsupported(
                "[if_seq_no] and _update_by_query on a table, or versions on one that goes by its primary key; use a \
                 backfill, or send whole rows",
            ));
        }
        let (arena, part) = (self.arena, self.last.filter(|last| last.0 == op.number).map(|last| last.1 + 1));
        self.last = Some((op.number, part.unwrap_or(0)));
        let given =
            id.map(|id| if element == 0 { arena.str(id) } else { arena.str(&IdSeries::derived(id).id(element)) });
        let metadata = Metadata {
            id: row.id.or(given),
            routing: routing.map(|routing| arena.str(routing)),
            version_type: version_type.map(|name| arena.str(name)),
            version,
            if_seq_no,
            if_primary_term,
            ..Metadata::default()
        };
        let arrival = Arrival { root: row.root, metadata, target: input.target.clone() };
        let (write, builder) = self.rows.add(arena, op, &arrival, part, None)?;
        builder.attach(row.attached);
        let is_mark = row.deletes && self.step.remembers_deletes();
        if is_mark {
            builder.attach(&[(MARK_COLUMN, sluicer_mapping::Stored::Long(1))]);
        }
        let Some(id) = row.id else { return Ok(()) };
        go_by_key(write, self.step.clash(), row);
        if let Some(stored) = &mut self.stored {
            write.operation = stored.replace(op.number, id, json::to_string(Value::Map(row.root))?);
        }
        if row.deletes && !is_mark {
            write.operation = shard::Operation { kind: OperationKind::Delete.into(), id: id.into(), ..write.operation };
            // A load stages the row, to stand for the deletion.
            write.row = write.row.filter(|_| op.load().is_some());
        }
        Ok(())
    }
}

/// Leaves it to the table, and not to the request, what happens to a row whose key is taken.
fn go_by_key(write: &mut Write, clash: Clash, row: &ShapedRow<'_>) {
    let mut operation = shard::Operation { kind: OperationKind::Index.into(), ..Default::default() };
    match clash {
        Clash::Replace | Clash::Merge => {}
        Clash::KeepFirst => {
            write.clash = shard::Clash::KeepFirst;
            operation.set_kind(OperationKind::Create);
        }
        Clash::GreatestVersion => {
            (write.clash, operation.version) = (shard::Clash::GreatestVersion, row.version);
            operation.set_version_type(VersionType::ExternalGte);
        }
    }
    write.operation = operation;
}
