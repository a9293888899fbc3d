//! The ingestion step: from the JSON text of arriving rows to the rows of a table, in Pinot's order.
//!
//! ```text
//! read ─ prepare ─ flatten and unnest ─ prepare ─ transforms ─ filter ─ types and defaults ─ keys
//! ```
//!
//! Until it is given its type, a value is a slice of JSON text in a [`frame::Frame`]. A row's result never depends on
//! the other rows of its batch.

mod backfill;
mod finish;
mod flatten;
mod frame;
mod keys;
mod plan;
mod report;

use sluicer_document::{Arena, Map};
use sluicer_error::{Error, Result};
use sluicer_mapping::Stored;

pub use backfill::{ARRIVAL, ARRIVED, ELEMENT};
pub use finish::LIKELY_MILLIS;
pub use keys::Clash;
pub use report::Counts;

use self::frame::Frame;
use self::keys::Keying;
use self::plan::Plan;
use crate::{Compiler, Table};

/// A table, compiled.
pub struct Step {
    table: Table,
    plan: Plan,
    keying: Keying,
    time_column: Option<usize>,
    /// For each column, the name of its exact stored column, if it has one.
    exact_columns: Vec<Option<String>>,
}

pub struct Shaped<'a> {
    /// In the order of their inputs: none for one that is filtered out, several for one that is unnested.
    pub rows: Vec<ShapedRow<'a>>,
    /// At most one for each input, in their order.
    pub flaws: Vec<Flaw>,
    /// The input of each row that the filter dropped.
    pub filtered: Vec<usize>,
    pub counts: Counts,
}

#[derive(Clone, Copy)]
pub struct ShapedRow<'a> {
    pub input: usize,
    /// The finished row, which becomes `_source`.
    pub root: Map<'a>,
    /// For [`sluicer_mapping::BatchBuilder::attach`].
    pub attached: &'a [(&'a str, Stored<'a>)],
    pub id: Option<&'a str>,
    /// For [`Clash::GreatestVersion`]. It is not negative.
    pub version: Option<i64>,
    /// It removes the row with its id, and no reader sees it. See [`Step::remembers_deletes`].
    pub deletes: bool,
}

pub struct Flaw {
    pub input: usize,
    /// With the details `column` and `value`, where there are such.
    pub error: Error,
    /// The input gives no rows. Otherwise its rows have a null in place of the bad value.
    pub is_fatal: bool,
}

impl Step {
    pub fn compile(table: Table, compiler: &dyn Compiler) -> Result<Self> {
        let columns = &table.schema.columns;
        Ok(Self {
            plan: Plan::compile(&table, compiler)?,
            keying: Keying::compile(&table)?,
            time_column: columns.iter().position(|column| Some(&column.name) == table.config.time_column.as_ref()),
            exact_columns: columns.iter().map(|column| column.exact_column()).collect(),
            table,
        })
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// `inputs` need not be valid JSON. An error fails them all.
    pub fn run<'a>(&'a self, arena: &'a Arena, inputs: &[&'a str]) -> Result<Shaped<'a>> {
        let mut frame = self.transform(arena, inputs, None)?;
        let filtered = self.plan.filter.as_ref().map(|filter| frame.drop_where(filter)).transpose()?;
        let rows = self.finish(&mut frame, inputs);
        self.note_misplaced_columns(&mut frame, inputs);
        let (flaws, mut counts) = frame.into_report();
        let filtered = filtered.unwrap_or_default();
        counts.count(report::ROWS, rows.len());
        counts.count(report::FILTERED, filtered.len());
        Ok(Shaped { rows, flaws, filtered, counts })
    }

    /// With `columns`, only the errors that bear on them count.
    fn transform<'a>(&'a self, arena: &'a Arena, inputs: &[&'a str], columns: Option<&[usize]>) -> Result<Frame<'a>> {
        let mut frame = Frame::read(arena, &self.plan.slots, inputs, self.table.config.continues_on_error());
        frame.watched = columns.map(|columns| self.plan.needed_for(columns));
        frame.apply_all(&self.plan.before_flattening)?;
        if let Some(flattener) = &self.plan.flattener {
            flattener.apply(&mut frame)?;
        }
        frame.apply_all(&self.plan.after_flattening)?;
        Ok(frame)
    }
}
