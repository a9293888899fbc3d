//! Collects the rows of one pass over a chunk, by index and shard.

use std::sync::Arc;

use foldhash::HashSet;
use sluicer_document::Arena;
use sluicer_error::{Error, Result};
use sluicer_mapping::{BatchBuilder, Built, Row, pack_sources};
use sluicer_proto::ingest::v1::Action;
use sluicer_proto::internal::shard::v1::{self as shard, Clash, OperationKind};

use super::append::Write;
use super::batch::{Op, check_id};
use super::ids::IdSeries;
use super::journey::Arrival;
use super::prepare::conditions;
use super::target::Target;

/// The rows that one pass built for one target, and their writes, both by shard.
pub struct Delivery {
    pub target: Arc<Target>,
    pub built: Built,
    pub writes: Vec<Vec<Write>>,
}

pub struct Rows {
    /// The first destination makes room for them all, since it is usually the only one.
    expected_rows: usize,
    /// By the position of their target.
    destinations: Vec<Option<Destination>>,
    withdrawn: HashSet<u32>,
}

struct Destination {
    target: Arc<Target>,
    builder: BatchBuilder,
    row_counts: Vec<u32>,
    writes: Vec<Vec<Write>>,
}

impl Rows {
    pub fn new(expected_rows: usize) -> Self {
        Self { expected_rows, destinations: Vec::new(), withdrawn: HashSet::default() }
    }

    /// `part` numbers the parts of a split document, and `text` is the source if no pipeline can have changed it.
    pub fn add<'a>(
        &mut self,
        arena: &'a Arena,
        op: Op<'_>,
        arrival: &Arrival<'a>,
        part: Option<u32>,
        text: Option<&'a str>,
    ) -> Result<(&mut Write, &mut BatchBuilder)> {
        let Arrival { root, metadata, target } = arrival;
        target.admit(op.action(), op.options())?;
        let id = match (metadata.id, part) {
            (None, None) => op.generated_id(),
            (None, Some(part)) => IdSeries::derived(&op.generated_id()).id(part),
            (Some(id), _) => id.to_owned(),
        };
        check_id(&id)?;
        let (shard, routing) = target.route(&id, metadata.routing)?;
        let operation = operation_of(op, arrival, &id)?;
        let Destination { builder, row_counts, writes, .. } = self.destination(target);
        let row = Row { shard: shard as usize, id: &id, routing, root: *root, source: text };
        builder.add_with_templates(arena, row, &arrival.dynamic_templates())?;
        let (count, writes) = (&mut row_counts[shard as usize], &mut writes[shard as usize]);
        let clash = if metadata.id.is_some() { Clash::Replace } else { Clash::Unspecified };
        let place = writes.len();
        writes.push(Write { op: op.number, id, row: Some(*count), clash, operation });
        *count += 1;
        Ok((&mut writes[place], builder))
    }

    fn destination(&mut self, target: &Arc<Target>) -> &mut Destination {
        if self.destinations.len() <= target.position {
            self.destinations.resize_with(target.position + 1, || None);
        }
        self.destinations[target.position].get_or_insert_with(|| {
            let shards = target.index.shards as usize;
            let mut builder =
                BatchBuilder::new(target.mapping.clone(), shards).refusing_growth(target.refusal_of_growth.clone());
            let expected_rows = std::mem::take(&mut self.expected_rows);
            builder.expect_rows(expected_rows);
            let writes = std::iter::repeat_with(|| Vec::with_capacity(expected_rows / shards)).take(shards).collect();
            Destination { target: target.clone(), builder, row_counts: vec![0; shards], writes }
        })
    }

    /// A split document is stored whole or not at all. Rows without a write are left out of the append.
    pub fn withdraw(&mut self, op: u32) {
        self.withdrawn.insert(op);
    }

    pub fn is_withdrawn(&self, op: u32) -> bool {
        self.withdrawn.contains(&op)
    }

    pub fn finish(self) -> impl Iterator<Item = Result<Delivery>> {
        self.destinations.into_iter().flatten().map(move |Destination { target, builder, mut writes, .. }| {
            if !self.withdrawn.is_empty() {
                writes.iter_mut().for_each(|writes| writes.retain(|write| !self.withdrawn.contains(&write.op)));
            }
            let Built { batches, growth } = builder.finish()?;
            let batches = batches.into_iter().map(|rows| rows.map(pack_sources).transpose()).collect::<Result<_>>()?;
            Ok(Delivery { target, built: Built { batches, growth }, writes })
        })
    }
}

fn operation_of(op: Op<'_>, Arrival { metadata, target, .. }: &Arrival<'_>, id: &str) -> Result<shard::Operation> {
    if op.load().is_some() && (metadata.version.is_some() || metadata.if_seq_no.is_some()) {
        return Err(Error::unsupported("[_version] and [_if_seq_no] in a load"));
    }
    let kind = match (op.action(), metadata.id) {
        (_, None) if !op.may_be_repeated() => OperationKind::Generated,
        (Action::Index, Some(_)) => OperationKind::Index,
        _ => OperationKind::Create,
    };
    let mut operation = conditions(kind, metadata)?;
    if let Some(replay) = op.replay() {
        replay.guard(&target.index, id, &mut operation);
    }
    Ok(operation)
}
