//! The rows of a table that merges, as the operations of a batch leave them one after another.
//!
//! They are worked out before any write is sent. So each write carries a condition under which that holds, and the shard
//! refuses it if someone else came between.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;
use sluicer_catalog::{IndexRecord, Privilege};
use sluicer_error::Result;
use sluicer_proto::ingest::v1::{Action, VersionType};
use sluicer_proto::internal::shard::v1::{self as shard, GetRequest, OperationKind};
use sluicer_rpc::from_status;
use sluicer_table::ShapedRow;

use super::batch::{Batch, Op};
use super::rows::Rows;
use super::target::{Targets, shard_id};
use super::{PRIMARY_TERM, Writer};

pub struct StoredRows {
    index: Arc<IndexRecord>,
    missing: IndexSet<String>,
    by_id: HashMap<String, Stored>,
    /// For each id, the numbers of the deletes that are still to come, the latest first.
    deletes: HashMap<String, Vec<u32>>,
    /// What the operation that wrote last has replaced.
    replaced: Vec<(u32, String, Stored)>,
}

struct Stored {
    source: Option<String>,
    version: i64,
    /// What the next write of the id must check.
    condition: shard::Operation,
}

impl StoredRows {
    pub fn new(index: Arc<IndexRecord>) -> Self {
        let (missing, by_id, deletes, replaced) = Default::default();
        Self { index, missing, by_id, deletes, replaced }
    }

    /// Notes the ids that it lacks.
    pub fn has_all(&mut self, rows: &[ShapedRow<'_>]) -> bool {
        let ids = rows.iter().filter_map(|row| row.id);
        self.missing.extend(ids.filter(|id| !self.by_id.contains_key(*id)).map(String::from));
        !self.lacks_any()
    }

    pub fn lacks_any(&self) -> bool {
        !self.missing.is_empty()
    }

    pub async fn fetch(&mut self, writer: &Writer, batch: &Batch) -> Result<()> {
        self.note_deletes(writer, batch).await?;
        let ids = Vec::from_iter(std::mem::take(&mut self.missing));
        let load = batch.load.as_ref().map(|load| load.name.clone()).unwrap_or_default();
        // A table has one shard.
        let request = GetRequest { shard: Some(shard_id(&self.index, 0)), ids: ids.clone(), skip_source: false, load };
        let documents = writer.shards().get(request).await.map_err(from_status)?.into_inner().documents;
        self.by_id.extend(ids.into_iter().zip(documents.iter().map(Stored::of)));
        Ok(())
    }

    /// Those of the missing ids that will reach the shard.
    async fn note_deletes(&mut self, writer: &Writer, batch: &Batch) -> Result<()> {
        let snapshot = writer.catalog.current().await?;
        let mut targets = Targets::new(snapshot, &writer.mappings, &batch.principal, Privilege::Delete);
        for op in batch.ops().filter(|op| op.action() == Action::Delete && op.validate().is_ok()) {
            if let Some(id) = op.id().filter(|id| self.missing.contains(*id))
                && let Ok(target) = targets.get(op.index())
                && target.index.uuid == self.index.uuid
                && target.admit(Action::Delete, op.options()).is_ok()
            {
                self.deletes.entry(id.into()).or_default().push(op.number);
            }
        }
        self.deletes.values_mut().for_each(|numbers| numbers.sort_unstable_by(|a, b| b.cmp(a)));
        Ok(())
    }

    /// The row that `op` finds under an id that has been fetched.
    pub fn source_before(&mut self, op: Op<'_>, id: &str) -> Option<&str> {
        let stored = self.by_id.get_mut(id)?;
        while let Some(delete) = self.deletes.get_mut(id).and_then(|numbers| numbers.pop_if(|own| *own < op.number)) {
            if stored.yields_to(op.batch().op(delete)) {
                *stored = Stored::of(&shard::StoredDocument::default());
            }
        }
        stored.source.as_deref()
    }

    /// Gives the condition for the write.
    pub fn replace(&mut self, op: u32, id: &str, source: String) -> shard::Operation {
        let version = self.by_id.get(id).map_or(0, |stored| stored.version).saturating_add(1);
        let condition = shard::Operation { kind: OperationKind::Index.into(), chained: true, ..Default::default() };
        let before = self.by_id.insert(id.into(), Stored { source: Some(source), version, condition });
        let before = before.expect("a row is merged only once its id is fetched");
        if self.replaced.last().is_some_and(|(last, ..)| *last != op) {
            self.replaced.clear();
        }
        let condition = before.condition.clone();
        self.replaced.push((op, id.into(), before));
        condition
    }

    /// Forgets the rows of the operation that wrote last, if they will not be stored.
    pub fn take_back(&mut self, rows: &Rows) {
        while let Some((_, id, before)) = self.replaced.pop_if(|(op, ..)| rows.is_withdrawn(*op)) {
            self.by_id.insert(id, before);
        }
    }
}

impl Stored {
    fn of(document: &shard::StoredDocument) -> Self {
        // The mark of a deleted key is not `found`, but has its source.
        let exists = !document.source.is_empty();
        let kind = if exists { OperationKind::Index } else { OperationKind::Create };
        let (if_seq_no, if_primary_term) = exists.then_some((document.seq_no, PRIMARY_TERM)).unzip();
        Self {
            source: exists.then(|| String::from_utf8_lossy(&document.source).into()),
            version: document.version,
            condition: shard::Operation { kind: kind.into(), if_seq_no, if_primary_term, ..Default::default() },
        }
    }

    fn yields_to(&self, delete: Op<'_>) -> bool {
        let (options, own) = (delete.options(), &self.condition);
        match options.version_type() {
            VersionType::External => options.version > Some(self.version),
            VersionType::ExternalGte => options.version >= Some(self.version),
            VersionType::Unspecified if options.if_seq_no.is_none() => true,
            VersionType::Unspecified => {
                (options.if_seq_no, options.if_primary_term) == (own.if_seq_no, own.if_primary_term)
            }
        }
    }
}
