//! Rewrites a table's rows with some columns worked out again.
//!
//! It goes a batch at a time, and replaces a row only if that is still as it was read. So it can run beside other writes,
//! and can simply be run again if it is cut short. A row keeps its id, its segment and its version.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use futures::TryStreamExt;
use sluicer_catalog::Privilege;
use sluicer_document::Arena;
use sluicer_error::{Error, Result};
use sluicer_mapping::{BatchBuilder, ID, Mapping, ROUTING, Row, SEQ_NO, SOURCE, Stored, VERSION};
use sluicer_proto::ingest::v1 as pb;
use sluicer_proto::internal::shard::v1::{Operation, OperationKind};
use sluicer_table::{ARRIVAL, ARRIVED, ELEMENT, ShapedRow, Step};

use super::rows::{self, Rows, if_unchanged, number, text};
use super::{Opened, Pinot, definitions};
use crate::shard::LOAD_COLUMN;

const KEPT_NUMBERS: [&str; 3] = [LOAD_COLUMN, ARRIVAL, ELEMENT];

struct Backfill {
    step: Arc<Step>,
    mapping: Arc<Mapping>,
    columns: Vec<usize>,
    /// The digest and the text of the last input, if it has several rows. More of them may follow in the next batch.
    unfinished: Option<(i64, String)>,
    rows_read: u64,
    rows_changed: u64,
    rows_left: u64,
    errors: u64,
    first_error: Option<Error>,
}

impl Pinot {
    pub(super) async fn backfill(&self, request: pb::BackfillTableRequest) -> Result<pb::BackfillTableResponse> {
        let Opened { step, index } = self.open(&request.table, Privilege::Overwrite).await?;
        let stale = definitions::record_of(&*self.0.catalog.current().await?, &index.name)?.stale_columns;
        let names = if request.columns.is_empty() { stale.into_iter().collect() } else { request.columns };
        if names.is_empty() {
            let warnings = vec!["No column was added or changed since the last backfill.".into()];
            return Ok(pb::BackfillTableResponse { warnings, ..Default::default() });
        }
        let mut backfill = Backfill::new(&step, Mapping::parse(&index.mapping)?, &names)?;
        let stored = Rows::open(&self.0.node, &index).await?;
        let mut batches = stored.stream(&[&[SOURCE, VERSION, ROUTING, ARRIVED][..], &KEPT_NUMBERS].concat());
        while let Some(batch) = batches.try_next().await? {
            let (rewritten, operations);
            (backfill, (rewritten, operations)) =
                self.0.node.cpu(move || backfill.rewrite(&batch).map(|changes| (backfill, changes))).await?;
            rows::apply(&self.0.node, &index, rewritten, operations).await?;
        }
        if backfill.errors > 0 && !step.table().config.continues_on_error() {
            return Ok(backfill.into_response(names));
        }
        let update = self.0.catalog.update(|snapshot, transaction| {
            let mut record = definitions::record_of(snapshot, &index.name)?;
            let present = self.0.steps.compile(&record)?;
            let changed_again = present.columns_changed_since(&step);
            record.stale_columns.retain(|column| !names.contains(column) || changed_again.contains(column));
            definitions::store(transaction, present.table(), &record)
        });
        update.await.map(|()| backfill.into_response(names))
    }
}

impl Backfill {
    fn new(step: &Arc<Step>, mapping: Mapping, names: &[String]) -> Result<Self> {
        let (columns, step, mapping) = (step.backfillable(names)?, step.clone(), Arc::new(mapping));
        let (rows_read, rows_changed, rows_left, errors) = Default::default();
        Ok(Self {
            step,
            mapping,
            columns,
            unfinished: None,
            rows_read,
            rows_changed,
            rows_left,
            errors,
            first_error: None,
        })
    }

    fn rewrite(&mut self, batch: &RecordBatch) -> Result<(Option<RecordBatch>, Vec<Operation>)> {
        let (step, earlier, arena) = (self.step.clone(), self.unfinished.take(), Arena::new());
        let (inputs, input_of_row) = self.inputs(batch, earlier.as_ref());
        let (fresh, flaws) = step.rerun(&arena, &inputs, &self.columns)?;
        self.errors += flaws.len() as u64;
        self.first_error = self.first_error.take().or(flaws.into_iter().next().map(|flaw| flaw.error));
        let sources = batch.column_by_name(SOURCE).and_then(|sources| sources.as_binary_opt::<i32>());
        let sources = sources.ok_or_else(|| Error::internal("a part has no sources"))?;
        let (mut output, element) = (Output::new(batch, self.mapping.clone()), number(batch, ELEMENT));
        for (row, input) in input_of_row.into_iter().enumerate() {
            let fresh = input.and_then(|input| {
                let first = fresh.partition_point(|own| own.input < input);
                fresh.get(first + element(row).unwrap_or(0) as usize).filter(|own| own.input == input)
            });
            let source = str::from_utf8(sources.value(row)).map_err(Error::internal)?;
            let (refilled, is_changed) = step.refill(&arena, source, fresh, &self.columns)?;
            self.rows_read += 1;
            self.rows_changed += u64::from(is_changed);
            self.rows_left += u64::from(fresh.is_none());
            if is_changed || step.unnests() {
                output.add(&arena, row, &refilled)?;
            }
        }
        Ok((output.builder.finish()?.batches.pop().flatten(), output.operations))
    }

    /// The inputs of a batch's rows, and the place of each row's input among them, if it is still there.
    fn inputs<'b>(
        &mut self,
        batch: &'b RecordBatch,
        earlier: Option<&'b (i64, String)>,
    ) -> (Vec<&'b str>, Vec<Option<usize>>) {
        let (arrived, arrival) = (text(batch, ARRIVED), number(batch, ARRIVAL));
        let (mut last_arrival, mut inputs): (_, Vec<_>) =
            (earlier.map(|(digest, _)| *digest), earlier.iter().map(|(_, text)| &**text).collect());
        let input_of_row = (0..batch.num_rows()).map(|row| {
            if let Some(text) = arrived(row) {
                inputs.push(text);
                last_arrival = arrival(row);
            }
            (arrived(row).is_some() || arrival(row).is_some() && arrival(row) == last_arrival).then(|| inputs.len() - 1)
        });
        let input_of_row = input_of_row.collect();
        self.unfinished = last_arrival.zip(inputs.last()).map(|(digest, text)| (digest, (*text).into()));
        (inputs, input_of_row)
    }

    fn into_response(self, columns: Vec<String>) -> pb::BackfillTableResponse {
        let Self { rows_read, rows_changed, rows_left, errors, .. } = self;
        let failed = self.first_error.map(|first| format!("{errors} input(s) had errors. The first: {first}"));
        let left = (rows_left > 0).then(|| {
            format!(
                "{rows_left} row(s) were left as they were: their input was deleted, or has an error in one of these \
                 columns. A backfill of only the other columns reaches those with errors."
            )
        });
        pb::BackfillTableResponse {
            rows_read,
            rows_changed,
            warnings: failed.into_iter().chain(left).collect(),
            columns,
        }
    }
}

/// The new versions of some rows of a batch.
struct Output<'b> {
    old: &'b RecordBatch,
    numbers: [Box<dyn Fn(usize) -> Option<i64>>; 5],
    builder: BatchBuilder,
    operations: Vec<Operation>,
}

impl<'b> Output<'b> {
    fn new(old: &'b RecordBatch, mapping: Arc<Mapping>) -> Self {
        let [load, arrival, element] = KEPT_NUMBERS;
        let numbers = [SEQ_NO, VERSION, load, arrival, element].map(|name| Box::new(number(old, name)) as Box<_>);
        Self { old, numbers, builder: BatchBuilder::new(mapping, 1), operations: Vec::new() }
    }

    fn add<'a>(&mut self, arena: &'a Arena, row: usize, new: &ShapedRow<'a>) -> Result<()> {
        let [seq_no, version, kept @ ..] = &self.numbers;
        let [id, routing, arrived] = [ID, ROUTING, ARRIVED].map(|name| text(self.old, name)(row));
        self.builder.add(arena, Row { shard: 0, id: id.unwrap_or_default(), routing, root: new.root, source: None })?;
        let numbers =
            KEPT_NUMBERS.iter().zip(kept).filter_map(|(name, value)| Some((*name, Stored::Long(value(row)?))));
        let hidden: Vec<_> = numbers.chain(arrived.map(|text| (ARRIVED, Stored::Text(text.into())))).collect();
        self.builder.attach(new.attached);
        self.builder.attach(&hidden);
        self.operations.push(if_unchanged(OperationKind::Index, seq_no(row), version(row)));
        Ok(())
    }
}
