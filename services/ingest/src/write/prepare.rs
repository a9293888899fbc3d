//! Turns the sources of index and create operations into rows, on the CPU pool.
//!
//! A large batch is cut into chunks that are built at the same time. Their new fields are committed in order, so the
//! first document that has a field decides its type, however the batch was cut.

use std::sync::Arc;

use futures::future::try_join_all;
use sluicer_catalog::{Catalog, IndexRecord, Privilege};
use sluicer_document::{Arena, Map, Value};
use sluicer_error::{Error, Result};
use sluicer_mapping::Growth;
use sluicer_pipeline::Metadata;
use sluicer_proto::ingest::v1::VersionType;
use sluicer_proto::internal::shard::v1::{self as shard, OperationKind};
use sluicer_table::Counts;

use super::Writer;
use super::append::Loads;
use super::batch::{Batch, Op};
use super::pass::Pass;
use super::rows::{Delivery, Rows};
use super::shape::Shaper;
use super::target::{Mappings, Pins, Target, Targets};
use crate::pipelines::{Runner, run_until_loaded};

/// Below this, a second core would cost more than it saves.
const SMALLEST_CHUNK_BYTES: usize = 256 << 10;
/// Above this, a chunk would keep small requests waiting for the pool.
const LARGEST_CHUNK_BYTES: usize = 4 << 20;
/// So little is built on the async thread.
const BRIEF_BYTES: usize = 32 << 10;
const BRIEF_OPERATIONS: usize = 128;
pub const MAX_REBUILDS: usize = 20;

/// What became of an operation that did not simply give rows.
pub enum Verdict {
    Dropped,
    /// Its target refuses writes, or cannot be created.
    Refused(Error),
    Rejected(Error),
    /// A table took it without its bad values. It belongs in the failure store all the same.
    Flawed(Error),
}

#[derive(Default)]
pub struct Prepared {
    pub loads: Loads,
    pub notes: Notes,
}

/// What there is to say about operations besides their rows.
#[derive(Default)]
pub struct Notes {
    pub verdicts: Vec<(u32, Verdict)>,
    pub executed_pipelines: Vec<(u32, Vec<String>)>,
    pub ran_pipelines: bool,
    pub counts: Counts,
}

/// Where new indices and fields go before rows use them: to the catalog, or to a load's own copy of it.
pub trait Ledger: Send {
    fn pins(&self) -> Pins;

    /// As [`Target::settle`].
    fn settle(
        &mut self,
        target: &Arc<Target>,
        growth: Option<&Growth>,
    ) -> impl Future<Output = Result<Option<Arc<IndexRecord>>>> + Send;
}

impl Ledger for &Catalog {
    fn pins(&self) -> Pins {
        Pins::default()
    }

    async fn settle(&mut self, target: &Arc<Target>, growth: Option<&Growth>) -> Result<Option<Arc<IndexRecord>>> {
        target.settle(self, growth).await
    }
}

/// `may_cut` is false if documents depend on those before them.
pub async fn prepare(writer: &Writer, batch: &Arc<Batch>, numbers: &[u32], may_cut: bool) -> Result<Prepared> {
    let bytes = if may_cut { source_bytes(batch, numbers) } else { 0 };
    let chunks = (bytes / SMALLEST_CHUNK_BYTES).min(rayon::current_num_threads()).max(bytes / LARGEST_CHUNK_BYTES);
    let chunks = numbers.chunks(numbers.len().div_ceil(chunks.max(1)).max(1));
    let built =
        try_join_all(chunks.clone().map(|numbers| Chunk::build(writer, batch, numbers, Pins::default()))).await?;
    let mut prepared = Prepared::default();
    for (numbers, chunk) in chunks.zip(built) {
        prepared.take(writer, chunk, numbers, &mut &writer.catalog).await?;
    }
    Ok(prepared)
}

fn source_bytes(batch: &Batch, numbers: &[u32]) -> usize {
    numbers.iter().map(|number| batch.op(*number).source().len()).sum()
}

/// Whether the operations are small, with `stored_bytes` that they read, and meet no pipeline or table.
pub fn is_brief(mut targets: Targets, batch: &Batch, numbers: &[u32], stored_bytes: usize) -> bool {
    let is_plain = |op: Op<'_>| {
        targets.get(op.index()).is_ok_and(|target| !target.is_table && !target.has_pipelines(op.pipeline()))
    };
    numbers.len() <= BRIEF_OPERATIONS
        && source_bytes(batch, numbers) + stored_bytes <= BRIEF_BYTES
        && numbers.iter().map(|number| batch.op(*number)).all(is_plain)
}

pub fn changing_too_fast() -> Error {
    Error::overloaded("other requests keep changing the mapping; nothing was written")
}

impl Prepared {
    /// Settles a chunk's new fields and takes its rows. It builds `numbers` again if another change came first, or to
    /// leave out the documents whose new fields were refused.
    pub async fn take(
        &mut self,
        writer: &Writer,
        mut chunk: Chunk,
        numbers: &[u32],
        ledger: &mut impl Ledger,
    ) -> Result<()> {
        let mut fixed = Vec::new();
        for _ in 0..=MAX_REBUILDS {
            if let Some(indices) = chunk.settle(ledger, &mut fixed).await {
                self.add(chunk, indices);
                return Ok(());
            }
            let mut pins = ledger.pins();
            fixed.iter().for_each(|own| drop(Arc::make_mut(&mut pins).insert(own.name.clone(), own.clone())));
            chunk = Chunk::build(writer, &chunk.batch, numbers, pins).await?;
        }
        Err(changing_too_fast())
    }

    fn add(&mut self, chunk: Chunk, indices: Vec<Result<Arc<IndexRecord>>>) {
        self.notes.verdicts.extend(chunk.notes.verdicts);
        self.notes.executed_pipelines.extend(chunk.notes.executed_pipelines);
        self.notes.ran_pipelines |= chunk.notes.ran_pipelines;
        self.notes.counts.add(chunk.notes.counts);
        for (delivery, index) in chunk.deliveries.into_iter().zip(indices) {
            for (number, (rows, writes)) in (0..).zip(delivery.built.batches.into_iter().zip(delivery.writes)) {
                match (&index, rows) {
                    (Ok(index), Some(rows)) => self.loads.of(index, number).add_rows(rows, writes),
                    (Ok(_), None) => {}
                    (Err(error), _) => {
                        let refused = writes.iter().map(|write| (write.op, Verdict::Refused(error.clone())));
                        self.notes.verdicts.extend(refused);
                    }
                }
            }
        }
    }
}

pub struct Chunk {
    batch: Arc<Batch>,
    mappings: Arc<Mappings>,
    pins: Pins,
    shaper: Shaper,
    /// The operations that still need a pass.
    pending: Vec<u32>,
    deliveries: Vec<Delivery>,
    notes: Notes,
}

impl Chunk {
    pub async fn build(writer: &Writer, batch: &Arc<Batch>, numbers: &[u32], pins: Pins) -> Result<Self> {
        let (mappings, shaper, pending) =
            (writer.mappings.clone(), Shaper::new(writer.steps.clone()), numbers.to_vec());
        let (deliveries, notes) = Default::default();
        let mut chunk = Self { batch: batch.clone(), mappings, pins, shaper, pending, deliveries, notes };
        while !chunk.pending.is_empty() {
            chunk.shaper.fetch_stored_rows(writer, batch).await?;
            let mut runner = Runner::new(writer.pipelines().await?, &writer.tables);
            runner.is_brief = is_brief(chunk.targets(&runner), batch, &chunk.pending, 0);
            let outcome;
            (chunk, outcome) = run_until_loaded(&writer.node, runner, chunk, Self::pass).await;
            if let Err(error) = outcome {
                chunk
                    .notes
                    .verdicts
                    .extend(chunk.pending.drain(..).map(|number| (number, Verdict::Rejected(error.clone()))));
            }
        }
        Ok(chunk)
    }

    fn targets(&self, runner: &Runner) -> Targets {
        let (snapshot, batch) = (runner.pipelines.snapshot().clone(), &self.batch);
        let targets = Targets::new(snapshot, &self.mappings, &batch.principal, Privilege::Write);
        targets.with_pins(self.pins.clone()).for_stored_documents(batch.request.as_stored)
    }

    /// Gives `None` if it should run again once the missing enrich rows are loaded.
    fn pass(&mut self, runner: &Runner) -> Result<Option<()>> {
        let targets = self.targets(runner);
        let Self { batch, shaper, pending, deliveries, notes, .. } = self;
        let mut pass = Pass { runner, batch, targets, rows: Rows::new(pending.len()), notes, shaper };
        let waiting = pass.run(pending);
        deliveries.extend(pass.rows.finish().collect::<Result<Vec<_>>>()?);
        *pending = waiting;
        Ok((pending.is_empty() || shaper.lacks_stored_rows()).then_some(()))
    }

    /// The index that takes each delivery, or `None` if the chunk must be built again. `fixed` gains the targets that
    /// refuse new fields.
    async fn settle(&self, ledger: &mut impl Ledger, fixed: &mut Vec<Target>) -> Option<Vec<Result<Arc<IndexRecord>>>> {
        let mut indices = Vec::with_capacity(self.deliveries.len());
        for Delivery { target, built, .. } in &self.deliveries {
            match ledger.settle(target, built.growth.as_ref()).await.transpose()? {
                Err(refusal) if target.exists && built.growth.is_some() => {
                    fixed.push(Target { refusal_of_growth: Some(refusal), ..Target::clone(target) });
                }
                index => indices.push(index),
            }
        }
        (indices.len() == self.deliveries.len()).then_some(indices)
    }
}

pub fn metadata_of<'a>(arena: &'a Arena, op: Op<'a>) -> Metadata<'a> {
    let options = op.options();
    let dynamic_templates = (!options.dynamic_templates.is_empty()).then(|| {
        let templates = Map::with_capacity(arena, options.dynamic_templates.len());
        options
            .dynamic_templates
            .iter()
            .for_each(|(path, name)| templates.push_new(Value::Str(path), Value::Str(name)));
        templates
    });
    Metadata {
        index: op.index(),
        id: op.id(),
        routing: op.routing(),
        version: options.version,
        version_type: match options.version_type() {
            VersionType::Unspecified => None,
            VersionType::External => Some("external"),
            VersionType::ExternalGte => Some("external_gte"),
        },
        if_seq_no: options.if_seq_no,
        if_primary_term: options.if_primary_term,
        dynamic_templates,
    }
}

/// What the shard is to check before it applies a change.
pub fn conditions(kind: OperationKind, metadata: &Metadata<'_>) -> Result<shard::Operation> {
    let version_type = match (metadata.version_type, metadata.version) {
        (None | Some("internal"), _) => shard::VersionType::Unspecified,
        (Some("external"), Some(0..)) => shard::VersionType::External,
        (Some(_), Some(0..)) => shard::VersionType::ExternalGte,
        (Some(name), _) => {
            return Err(Error::validation(format_args!("[{name}] needs a version that is not negative")));
        }
    };
    let Metadata { version, if_seq_no, if_primary_term, .. } = *metadata;
    let (kind, version_type) = (kind.into(), version_type.into());
    Ok(shard::Operation { kind, version, version_type, if_seq_no, if_primary_term, ..shard::Operation::default() })
}
