//! Works out a round of updates from the documents that were read, on the CPU pool.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashMap;
use prost::Message;
use sluicer_catalog::{IndexRecord, Privilege};
use sluicer_document::{Arena, Map, Value, json};
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::{BatchBuilder, Growth, Row};
use sluicer_painless::Script;
use sluicer_pipeline::Metadata;
use sluicer_proto::ingest::v1::{OperationDetails, OperationResult, Outcome};
use sluicer_proto::internal::shard::v1::{self as shard, OperationKind, StoredDocument};

use super::body::{Body, Scripts};
use super::edit::{Edit, merge, run_script, script_failed};
use crate::pipelines::Runner;
use crate::write::PRIMARY_TERM;
use crate::write::append::Parcel;
use crate::write::batch::{Batch, Op};
use crate::write::get::select;
use crate::write::journey::{Arrival, Halt, Journey};
use crate::write::prepare::is_brief;
use crate::write::results::{conflict, dropped, failed};
use crate::write::target::{Mappings, Target, Targets};

/// It is journalled, so its tags must not change.
#[derive(Message)]
pub struct Plan {
    #[prost(message, repeated, tag = 1)]
    pub steps: Vec<Step>,
}

#[derive(Message)]
pub struct Step {
    #[prost(uint32, tag = 1)]
    pub op: u32,
    /// Without an outcome, the step is the append's next operation.
    #[prost(message, optional, tag = 2)]
    pub result: Option<OperationResult>,
}

pub struct Planner {
    pub batch: Arc<Batch>,
    pub index: Arc<IndexRecord>,
    pub numbers: Vec<u32>,
    pub stored: HashMap<String, StoredDocument>,
    pub mappings: Arc<Mappings>,
    pub scripts: Arc<Scripts>,
    /// Why the new fields of an earlier draft could not be committed.
    pub refusal_of_growth: Option<Error>,
}

pub struct Draft {
    pub target: Arc<Target>,
    pub growth: Option<Growth>,
    pub plan: Plan,
    pub parcel: Parcel,
}

impl Planner {
    fn targets(&self, runner: &Runner) -> Targets {
        Targets::new(runner.pipelines.snapshot().clone(), &self.mappings, &self.batch.principal, Privilege::Write)
    }

    /// Whether the updates are small, and run no script or pipeline.
    pub fn is_brief(&self, runner: &Runner) -> bool {
        let (stored_bytes, arena) = (self.stored.values().map(|stored| stored.source.len()).sum(), Arena::new());
        let has_no_script =
            |number: &u32| Body::parse(&arena, self.batch.op(*number)).is_ok_and(|body| body.script.is_none());
        is_brief(self.targets(runner), &self.batch, &self.numbers, stored_bytes)
            && self.numbers.iter().all(has_no_script)
    }

    /// `None` if any update needs enrich rows that are not loaded.
    pub fn draft(&self, runner: &Runner) -> Result<Option<Draft>> {
        let mut targets = self.targets(runner);
        let target = targets.existing(&self.index.name)?;
        let builder = BatchBuilder::new(target.mapping.clone(), 1).refusing_growth(self.refusal_of_growth.clone());
        let (changed, operations) = Default::default();
        let mut pass = Pass { planner: self, runner, targets, target, builder, changed, operations };
        let (mut arena, mut steps) = (Arena::new(), Vec::with_capacity(self.numbers.len()));
        for &op in &self.numbers {
            arena.reset();
            match pass.update(&arena, self.batch.op(op)) {
                Ok(result) => steps.push(Step { op, result: Some(result) }),
                Err(Halt::Failed(error)) => steps.push(Step { op, result: Some(failed(&error)) }),
                Err(Halt::NeedsLookup) => {}
            }
        }
        let built = pass.builder.finish()?;
        let rows = built.batches.into_iter().flatten().collect();
        let parcel = Parcel { rows, operations: pass.operations, memo: Default::default() };
        let is_whole = steps.len() == self.numbers.len();
        Ok(is_whole.then_some(Draft { target: pass.target, growth: built.growth, plan: Plan { steps }, parcel }))
    }
}

struct Pass<'p> {
    planner: &'p Planner,
    runner: &'p Runner,
    targets: Targets,
    target: Arc<Target>,
    builder: BatchBuilder,
    /// The documents as the writes planned so far leave them.
    changed: HashMap<&'p str, StoredDocument>,
    operations: Vec<shard::Operation>,
}

impl<'p> Pass<'p> {
    fn update(&mut self, arena: &Arena, op: Op<'p>) -> Result<OperationResult, Halt> {
        let id = op.id().unwrap_or_default();
        let is_chained = self.changed.contains_key(id);
        let current = self.changed.get(id).or(self.planner.stored.get(id)).cloned().unwrap_or_default();
        let (named, script) = (self.targets.get(op.index())?, OnceCell::new());
        let metadata = Metadata {
            index: &self.planner.index.name,
            id: Some(id),
            routing: named.route(id, op.routing())?.1.or(current.routing.as_deref()),
            version: current.found.then_some(current.version),
            ..Metadata::default()
        };
        let body = Body::parse(arena, op)?;
        self.check(op, &body, &current, is_chained)?;
        let editor = Editor { arena, op, body: &body, metadata, runner: self.runner, target: &self.target };
        let (kind, next) = match editor.edit(&current, &self.planner.scripts, &script)? {
            Edit::Noop if current.found => {
                return Ok(OperationResult { details: details(&body, &current)?, ..noop(&current) });
            }
            Edit::Noop => return Ok(dropped()),
            Edit::Delete => {
                let rights = self.runner.pipelines.snapshot().rights(&self.planner.batch.principal)?;
                rights.require_on(Privilege::Delete, &self.target.index)?;
                (OperationKind::Delete, StoredDocument::default())
            }
            Edit::Store(root) => {
                let (text, routing) = (json::to_string(Value::Map(root))?, metadata.routing);
                self.builder.add(arena, Row { shard: 0, id, routing, root, source: Some(&text) })?;
                let (routing, version) = (routing.map(String::from), current.version.saturating_add(1));
                let kind = if current.found { OperationKind::Index } else { OperationKind::Create };
                (kind, StoredDocument { found: true, source: text.into(), routing, version, seq_no: 0 })
            }
        };
        let if_seq_no = (current.found && !is_chained).then_some(current.seq_no);
        self.operations.push(shard::Operation {
            kind: kind.into(),
            id: if next.found { String::new() } else { id.into() },
            if_seq_no,
            if_primary_term: if_seq_no.map(|_| PRIMARY_TERM),
            chained: is_chained,
            ..shard::Operation::default()
        });
        // The row is built, so nothing may fail from here on.
        let details = details(&body, &next).unwrap_or_default();
        self.changed.insert(id, next);
        Ok(OperationResult { details, ..OperationResult::default() })
    }

    /// Refuses an update whose document is not the one that it was meant for.
    fn check(&self, op: Op<'_>, body: &Body<'_>, current: &StoredDocument, is_chained: bool) -> Result<()> {
        let (index, id) = (&self.target.index, op.id().unwrap_or_default());
        if !current.found && body.upsert.is_none() && !body.doc_as_upsert {
            let error = Error::new(Kind::NotFound, "document_missing_exception", format!("[{id}]: document missing"));
            return Err(error.with("index_uuid", &*index.uuid).with("index", &*index.name));
        }
        let seq_no = current.found.then_some(current.seq_no);
        if op.replay().is_some_and(|replay| is_chained || replay.seq_no_of(index, id) != seq_no) {
            return Err(conflict(&index.name, id, "the document has changed since the failure"));
        }
        let Some(required) = body.if_seq_no else { return Ok(()) };
        let term = body.if_primary_term.unwrap_or(PRIMARY_TERM);
        let found = match current.seq_no {
            _ if is_chained => "an earlier operation of this request changes the document".into(),
            own if own == required && term == PRIMARY_TERM => return Ok(()),
            own => format!("current document has seqNo [{own}] and primary term [{PRIMARY_TERM}]"),
        };
        Err(conflict(&index.name, id, format_args!("required seqNo [{required}], primary term [{term}]. {found}")))
    }
}

fn noop(current: &StoredDocument) -> OperationResult {
    let StoredDocument { version, seq_no, .. } = *current;
    OperationResult { outcome: Outcome::Noop.into(), version, seq_no, primary_term: PRIMARY_TERM, ..Default::default() }
}

fn details(body: &Body<'_>, document: &StoredDocument) -> Result<Option<Box<OperationDetails>>> {
    let Some(selection) = body.return_source.as_ref().filter(|_| document.found) else { return Ok(None) };
    Ok(Some(Box::new(OperationDetails { source: select(selection, document.source.clone())?, ..Default::default() })))
}

/// Makes one update's new source.
struct Editor<'a, 'e> {
    arena: &'a Arena,
    op: Op<'e>,
    body: &'e Body<'a>,
    metadata: Metadata<'a>,
    runner: &'a Runner,
    target: &'e Arc<Target>,
}

impl<'a> Editor<'a, '_> {
    /// `slot` keeps the script alive for as long as the values that it makes.
    fn edit(
        &self,
        current: &'a StoredDocument,
        scripts: &Scripts,
        slot: &'a OnceCell<Arc<Script>>,
    ) -> Result<Edit<'a>, Halt> {
        let body = self.body;
        let stored = current.found.then(|| json::parse_document(self.arena, &current.source)).transpose()?;
        let run = |script: Value<'a>, source| {
            let compiled = scripts.compile(self.runner.pipelines.snapshot(), script).map_err(script_failed)?;
            let params = script.as_map().and_then(|script| script.get("params")?.as_map());
            run_script(self.arena, slot.get_or_init(|| compiled), params, &self.metadata, source)
        };
        // Shippers send raw events as `doc_as_upsert` in bulk, and their pipelines expect just the event.
        let pipelines_first = body.doc_as_upsert && !self.op.options().pipelines_after_merge;
        let doc = match body.doc {
            Some(doc) if pipelines_first => self.through_pipelines(doc)?,
            doc => doc,
        };
        let upsert = if body.doc_as_upsert { doc } else { body.upsert };
        let edit = match (stored.map(|stored| stored.root), body.script, doc, upsert) {
            (Some(source), Some(script), ..) => run(script, source)?,
            (Some(source), None, Some(doc), _) if merge(source, doc) || !body.detect_noop => Edit::Store(source),
            (None, Some(script), _, Some(upsert)) if body.scripted_upsert => run(script, upsert)?,
            (None, .., Some(upsert)) => Edit::Store(upsert),
            _ => Edit::Noop,
        };
        Ok(match edit {
            Edit::Store(source) if !pipelines_first => self.through_pipelines(source)?.map_or(Edit::Noop, Edit::Store),
            edit => edit,
        })
    }

    /// `None` if the document was dropped. Its address is the update's, whatever the pipelines say.
    fn through_pipelines(&self, root: Map<'a>) -> Result<Option<Map<'a>>, Halt> {
        let mut journey = Journey::new(self.arena, self.runner, None);
        let metadata = Metadata { version: None, ..self.metadata };
        journey.travel(Arrival { root, metadata, target: self.target.clone() }, self.op.pipeline())?;
        if journey.was_split {
            return Err(Error::illegal_argument("a pipeline cannot split the document of an update").into());
        }
        Ok(journey.arrivals.pop().map(|arrival| arrival.root))
    }
}
