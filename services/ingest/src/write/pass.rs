//! One pass over the operations of a chunk: each is parsed, goes through its pipelines, and becomes rows.

use std::sync::Arc;

use sluicer_document::json::{self, Source};
use sluicer_document::{Arena, Value};
use sluicer_error::Result;
use sluicer_mapping::ID;
use sluicer_pipeline::{Metadata, Paused, Pipeline};

use super::batch::{Batch, Op};
use super::journey::{Arrival, Halt, Journey, first_document, parse_source};
use super::load::key_of;
use super::prepare::{Notes, Verdict, metadata_of};
use super::rows::Rows;
use super::shape::{Input, Shaper};
use super::target::{Target, Targets};
use crate::pipelines::Runner;

/// How many documents a table's ingestion config takes at once.
const TABLE_GROUP: usize = 1024;
/// How many documents wait for memory together in their first lookup.
const LOOKUP_GROUP: usize = 16;
/// A group ends early once it has taken this much memory, before a pause or after it. That also bounds the memory limit
/// of a table's documents, which grows with the arena that they start in.
const GROUP_BYTES: usize = 4 << 20;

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
        let (batch, runner) = (self.batch, self.runner);
        let (mut arenas, mut waiting) = (<[Arena; LOOKUP_GROUP]>::default(), Vec::new());
        let way = |number: &u32| (batch.op(*number).index(), batch.op(*number).pipeline());
        for mut left in numbers.chunk_by(|a, b| way(a) == way(b)) {
            let (index, requested) = way(&left[0]);
            let target = self.targets.get(index).ok();
            let first = target.as_ref().and_then(|target| runner.pipelines.get(target.first_pipeline(requested)?).ok());
            let mut width = LOOKUP_GROUP;
            while !left.is_empty() {
                let taken = match (&target, first) {
                    (Some(target), _) if target.is_table => {
                        self.in_one_arena(&arenas[0], &left[..left.len().min(TABLE_GROUP)], &mut waiting)
                    }
                    (Some(target), Some(first)) if first.pauses() && left.len() > 1 => {
                        let taken = self.side_by_side(&arenas[..width], left, target, first, &mut waiting);
                        arenas[1..width].iter_mut().for_each(Arena::reset);
                        // A group that ends early has wasted work, so the next is hardly larger than what was done.
                        width = LOOKUP_GROUP.min(taken + 1);
                        taken
                    }
                    _ => self.in_one_arena(&arenas[0], &left[..1], &mut waiting),
                };
                arenas[0].reset();
                left = &left[taken..];
            }
        }
        waiting.sort_unstable();
        waiting.dedup();
        waiting
    }

    /// Does the first operations, one after another, and returns how many.
    fn in_one_arena(&mut self, arena: &Arena, numbers: &[u32], waiting: &mut Vec<u32>) -> usize {
        let (mut inputs, mut taken) = (Vec::with_capacity(if numbers.len() > 1 { numbers.len() } else { 0 }), 0);
        for &number in numbers {
            self.operation(arena, self.batch.op(number), None, &mut inputs, waiting);
            taken += 1;
            if arena.allocated_bytes() > GROUP_BYTES {
                break;
            }
        }
        self.shape(&inputs, waiting);
        taken
    }

    /// Does the first operations, which pause in `pipeline` for each other, and returns how many.
    fn side_by_side(
        &mut self,
        arenas: &[Arena],
        numbers: &[u32],
        target: &Target,
        pipeline: &'p Pipeline,
        waiting: &mut Vec<u32>,
    ) -> usize {
        let (batch, mut runs, mut bytes) = (self.batch, <[Option<Paused<'_>>; LOOKUP_GROUP]>::default(), 0);
        let mut started = 0;
        for ((arena, &number), run) in arenas.iter().zip(numbers).zip(&mut runs) {
            // What does not get this far starts again below, and fails there.
            if let Ok((Source { root, .. }, metadata)) = read(arena, batch.op(number)) {
                pipeline.run_to_pause(first_document(arena, root, metadata, target), self.runner, run);
            }
            (started, bytes) = (started + 1, bytes + arena.allocated_bytes());
            if bytes > GROUP_BYTES {
                break;
            }
        }
        Paused::look_ahead(runs.iter().flatten(), self.runner);
        let (mut taken, mut growth) = (0, 0);
        for ((arena, &number), paused) in arenas.iter().zip(numbers).zip(&mut runs[..started]) {
            let (mut inputs, before) = (Vec::new(), arena.allocated_bytes());
            self.operation(arena, batch.op(number), paused.as_mut(), &mut inputs, waiting);
            self.shape(&inputs, waiting);
            (taken, growth) = (taken + 1, growth + arena.allocated_bytes() - before);
            // The others start again in the next group, once this memory is free.
            if growth > GROUP_BYTES {
                break;
            }
        }
        taken
    }

    #[inline]
    fn shape(&mut self, inputs: &[Input<'_>], waiting: &mut Vec<u32>) {
        for inputs in inputs.chunk_by(|a, b| a.target.position == b.target.position) {
            waiting.extend(self.shaper.shape(self.runner.pipelines.snapshot(), inputs, &mut self.rows, self.notes));
        }
    }

    #[inline]
    fn operation<'a>(
        &mut self,
        arena: &'a Arena,
        op: Op<'a>,
        paused: Option<&mut Paused<'a>>,
        inputs: &mut Vec<Input<'a>>,
        waiting: &mut Vec<u32>,
    ) where
        'p: 'a,
    {
        let target = self.targets.get(op.index());
        let verdict = match target.map(|target| self.document(arena, op, target, paused, inputs)) {
            Ok(Ok(true)) => return,
            Ok(Err(Halt::NeedsLookup)) => return waiting.push(op.number),
            Ok(Ok(false)) => Verdict::Dropped,
            Ok(Err(Halt::Failed(error))) => {
                self.rows.withdraw(op.number);
                while inputs.pop_if(|input| input.op.number == op.number).is_some() {}
                Verdict::Rejected(error)
            }
            Err(error) => Verdict::Refused(error),
        };
        self.notes.verdicts.push((op.number, verdict));
    }

    /// Returns whether the document gave any row. Those for tables are left in `inputs`.
    fn document<'a>(
        &mut self,
        arena: &'a Arena,
        op: Op<'a>,
        target: Arc<Target>,
        paused: Option<&mut Paused<'a>>,
        inputs: &mut Vec<Input<'a>>,
    ) -> Result<bool, Halt>
    where
        'p: 'a,
    {
        let id_column = id_column(op);
        // A table parses for itself.
        if target.is_table
            && id_column.is_none()
            && !target.has_pipelines(op.pipeline())
            && let Ok(text) = simdutf8::basic::from_utf8(op.source())
        {
            inputs.push(Input { op, metadata: metadata_of(arena, op), target, text });
            return Ok(true);
        }
        let mut journey = Journey::new(arena, self.runner, Some(&mut self.targets));
        let text = match paused {
            Some(paused) => journey.resume(paused, &target).map(|()| None)?,
            None => {
                let (Source { root, text }, metadata) = read(arena, op)?;
                journey.travel(Arrival { root, metadata, target }, op.pipeline())?;
                text.filter(|_| journey.executed.is_empty())
            }
        };
        self.notes.ran_pipelines |= !journey.executed.is_empty();
        if self.batch.request.list_executed_pipelines {
            let names = journey.executed.iter().map(|name| (*name).to_owned());
            self.notes.executed_pipelines.push((op.number, names.collect()));
        }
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

fn id_column(op: Op<'_>) -> Option<&str> {
    op.load().and_then(|load| load.id_column.as_deref())
}

/// The operation's document, and its text if that can be stored as it is.
#[inline]
fn read<'a>(arena: &'a Arena, op: Op<'a>) -> Result<(Source<'a>, Metadata<'a>)> {
    let (Source { root, mut text }, mut metadata) = (parse_source(arena, op.source())?, metadata_of(arena, op));
    if let Some(column) = id_column(op) {
        metadata.id = key_of(arena, root, column).ok();
    }
    // An export's ids stay its ids. No document may have a field of that name.
    if op.load().is_some() && root.contains(ID) {
        metadata.id = if id_column(op).is_some() { metadata.id } else { Some(key_of(arena, root, ID)?) };
        root.remove(ID);
        text = None;
    }
    Ok((Source { root, text }, metadata))
}
