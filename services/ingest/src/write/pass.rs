//! One pass over the operations of a chunk: each is parsed, goes through its pipelines, and becomes rows.

use std::sync::Arc;

use sluicer_document::{Arena, Value, json};
use sluicer_error::Result;
use sluicer_mapping::ID;

use super::batch::{Batch, Op};
use super::journey::{Arrival, Halt, Journey, parse_source};
use super::load::key_of;
use super::prepare::{Notes, Verdict, metadata_of};
use super::rows::Rows;
use super::shape::{Input, Shaper};
use super::target::{Target, Targets};
use crate::pipelines::Runner;

/// How many documents a table's ingestion config takes at once.
const TABLE_GROUP: usize = 1024;

pub struct Pass<'p> {
    pub runner: &'p Runner,
    pub batch: &'p Batch,
    pub targets: Targets,
    pub rows: Rows,
    pub notes: &'p mut Notes,
    pub shaper: &'p mut Shaper,
}

impl<'p> Pass<'p> {
    /// Returns the operations that wait for enrich rows or for stored documents.
    pub fn run(&mut self, numbers: &[u32]) -> Vec<u32> {
        let (batch, mut arena, mut waiting) = (self.batch, Arena::new(), Vec::new());
        for run in numbers.chunk_by(|a, b| batch.op(*a).index() == batch.op(*b).index()) {
            let is_table = self.targets.get(batch.op(run[0]).index()).is_ok_and(|target| target.is_table);
            for group in run.chunks(if is_table { TABLE_GROUP } else { 1 }) {
                arena.reset();
                let mut inputs = Vec::with_capacity(if is_table { group.len() } else { 0 });
                waiting.extend(group.iter().filter(|number| !self.operation(&arena, batch.op(**number), &mut inputs)));
                for inputs in inputs.chunk_by(|a, b| a.target.position == b.target.position) {
                    let snapshot = self.runner.pipelines.snapshot();
                    waiting.extend(self.shaper.shape(snapshot, inputs, &mut self.rows, self.notes));
                }
            }
        }
        waiting.sort_unstable();
        waiting.dedup();
        waiting
    }

    /// Returns false if the operation needs enrich rows that are not loaded.
    fn operation<'a>(&mut self, arena: &'a Arena, op: Op<'a>, inputs: &mut Vec<Input<'a>>) -> bool
    where
        'p: 'a,
    {
        let verdict = match self.targets.get(op.index()).map(|target| self.document(arena, op, target, inputs)) {
            Ok(Ok(true)) => return true,
            Ok(Err(Halt::NeedsLookup)) => return false,
            Ok(Ok(false)) => Verdict::Dropped,
            Ok(Err(Halt::Failed(error))) => {
                self.rows.withdraw(op.number);
                while inputs.pop_if(|input| input.op.number == op.number).is_some() {}
                Verdict::Rejected(error)
            }
            Err(error) => Verdict::Refused(error),
        };
        self.notes.verdicts.push((op.number, verdict));
        true
    }

    /// Returns whether the document gave any row. Those for tables are left in `inputs`.
    fn document<'a>(
        &mut self,
        arena: &'a Arena,
        op: Op<'a>,
        target: Arc<Target>,
        inputs: &mut Vec<Input<'a>>,
    ) -> Result<bool, Halt>
    where
        'p: 'a,
    {
        let id_column = op.load().and_then(|load| load.id_column.as_deref());
        // A table parses for itself.
        if target.is_table
            && id_column.is_none()
            && !target.has_pipelines(op.pipeline())
            && let Ok(text) = simdutf8::basic::from_utf8(op.source())
        {
            inputs.push(Input { op, metadata: metadata_of(arena, op), target, text });
            return Ok(true);
        }
        let (mut source, mut metadata) = (parse_source(arena, op.source())?, metadata_of(arena, op));
        if let Some(column) = id_column {
            metadata.id = key_of(arena, source.root, column).ok();
        }
        // An export's ids stay its ids. No document may have a field of that name.
        if op.load().is_some() && source.root.contains(ID) {
            metadata.id = if id_column.is_some() { metadata.id } else { Some(key_of(arena, source.root, ID)?) };
            source.root.remove(ID);
            source.text = None;
        }
        let mut journey = Journey::new(arena, self.runner, Some(&mut self.targets));
        journey.travel(Arrival { root: source.root, metadata, target }, op.pipeline())?;
        self.notes.ran_pipelines |= !journey.executed.is_empty();
        if self.batch.request.list_executed_pipelines {
            let names = journey.executed.iter().map(|name| (*name).to_owned());
            self.notes.executed_pipelines.push((op.number, names.collect()));
        }
        let text = source.text.filter(|_| journey.executed.is_empty());
        for (part, arrival) in (0..).zip(&mut journey.arrivals) {
            // A pipeline may be what gives the row its key.
            if let (Some(column), None) = (id_column, arrival.metadata.id) {
                arrival.metadata.id = Some(key_of(arena, arrival.root, column)?);
            }
            if arrival.target.is_table {
                let written = || json::to_string(Value::Map(arrival.root)).map(|text| arena.str(&text));
                let text = text.map_or_else(written, Ok)?;
                inputs.push(Input { op, metadata: arrival.metadata, target: arrival.target.clone(), text });
            } else {
                self.rows.add(arena, op, arrival, journey.was_split.then_some(part), text)?;
            }
        }
        Ok(!journey.arrivals.is_empty())
    }
}
