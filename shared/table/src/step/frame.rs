//! The rows of a batch on their way through the step: a cell of JSON text for each slot, which is empty for null.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{StringArray, StringBuilder};
use sluicer_document::{Arena, List, Value, json};
use sluicer_error::{Error, Result};

use super::Flaw;
use super::plan::{Function, Operation, Slots, Work};
use super::report::{self, Counts};
use crate::{DataType, raw};

pub struct Frame<'a> {
    pub arena: &'a Arena,
    pub slots: &'a Slots,
    pub rows: Vec<Row<'a>>,
    pub counts: Counts,
    /// If set, a bad value in any other slot is only a null.
    pub watched: Option<BTreeSet<usize>>,
    flaws: BTreeMap<usize, Flaw>,
    continues_on_error: bool,
}

pub struct Row<'a> {
    pub input: usize,
    /// Its place among the rows that were unnested from its input, if there are several.
    pub element: Option<usize>,
    pub cells: &'a mut [&'a str],
}

/// By slot, the cells of all rows, for the next function that reads them.
type Gathered = BTreeMap<usize, StringArray>;

#[inline]
pub fn cell(value: &str) -> &str {
    if value == "null" { "" } else { value }
}

impl<'a> Frame<'a> {
    pub fn read(arena: &'a Arena, slots: &'a Slots, inputs: &[&'a str], continues_on_error: bool) -> Self {
        let (rows, counts, flaws) = (Vec::with_capacity(inputs.len()), Counts::default(), BTreeMap::new());
        let mut frame = Self { arena, slots, rows, counts, watched: None, flaws, continues_on_error };
        for (input, text) in inputs.iter().enumerate() {
            let cells = arena.bump().alloc_slice_fill_copy(slots.names.len(), "");
            let read = raw::members(arena, text, |name, value| {
                if let Some(slot) = slots.get(name) {
                    cells[slot] = cell(value);
                }
            });
            match read {
                Ok(()) => frame.rows.push(Row { input, element: None, cells }),
                Err(error) => frame.reject(input, error),
            }
        }
        frame
    }

    /// Notes a bad value, which `continueOnError` turns into a null. The filter has no slot.
    pub fn flaw(&mut self, input: usize, slot: Option<usize>, error: Error) {
        if self.watched.as_ref().zip(slot).is_some_and(|(watched, slot)| !watched.contains(&slot)) {
            return;
        }
        self.flaws.entry(input).or_insert(Flaw { input, error, is_fatal: !self.continues_on_error });
    }

    /// Notes that an input can give no rows.
    pub fn reject(&mut self, input: usize, error: Error) {
        let flaw = self.flaws.entry(input).or_insert_with(|| Flaw { input, error: error.clone(), is_fatal: true });
        if !flaw.is_fatal {
            *flaw = Flaw { input, error, is_fatal: true };
        }
    }

    pub fn is_rejected(&self, input: usize) -> bool {
        self.flaws.get(&input).is_some_and(|flaw| flaw.is_fatal)
    }

    pub fn into_report(self) -> (Vec<Flaw>, Counts) {
        (self.flaws.into_values().collect(), self.counts)
    }

    pub fn apply_all(&mut self, operations: &[Operation]) -> Result<()> {
        let mut gathered = Gathered::new();
        for operation in operations {
            self.apply(operation, &mut gathered)?;
            gathered.remove(&operation.target);
        }
        Ok(())
    }

    fn apply(&mut self, operation: &Operation, gathered: &mut Gathered) -> Result<()> {
        let (target, mut rows) = (operation.target, (0..self.rows.len()).collect::<Vec<_>>());
        let column = &self.slots.names[target];
        let function = match &operation.work {
            Work::Cast(data_type) => return rows.into_iter().try_for_each(|row| self.cast(row, target, *data_type)),
            Work::Generate(function) => function,
            Work::Transform(function) => {
                let held = |row: &usize| self.rows[*row].cells[target];
                rows.retain(|row| held(row).is_empty() || raw::is_nested(held(row)));
                self.counts.count_for(report::SKIPPED, column, self.rows.len() - rows.len());
                function
            }
        };
        let values = self.evaluate(function, &rows, Some(target), gathered)?;
        for (row, value) in rows.into_iter().zip(&values) {
            match value {
                Some(value) => self.rows[row].cells[target] = cell(self.arena.str(value)),
                None if matches!(operation.work, Work::Generate(_)) => self.rows[row].cells[target] = "",
                None => {}
            }
        }
        Ok(())
    }

    fn cast(&mut self, row: usize, slot: usize, data_type: DataType) -> Result<()> {
        let (arena, given) = (self.arena, std::mem::take(&mut self.rows[row].cells[slot]));
        let read = |value| if cell(value).is_empty() { Ok(Value::Null) } else { data_type.read(arena, value) };
        let value = if given.starts_with('[') && data_type != DataType::Json {
            let values: Result<Vec<_>> = raw::elements(given)?.into_iter().map(read).collect();
            values.map(|values| Value::List(List::collect(arena, values)))
        } else {
            read(given)
        };
        match value {
            Ok(value) => self.rows[row].cells[slot] = cell(arena.str(&json::to_string(value)?)),
            Err(cause) => self.flaw(self.rows[row].input, Some(slot), bad_value(&self.slots.names[slot], given, cause)),
        }
        Ok(())
    }

    /// Gives the input of each row that it drops. A row on which the filter fails is kept.
    pub fn drop_where(&mut self, filter: &Function) -> Result<Vec<usize>> {
        let verdicts = self.evaluate(filter, &(0..self.rows.len()).collect::<Vec<_>>(), None, &mut Gathered::new())?;
        let mut verdicts = verdicts.iter().map(|verdict| matches!(verdict, Some("true" | "\"true\"")));
        Ok(self.rows.extract_if(.., |_| verdicts.next() == Some(true)).map(|row| row.input).collect())
    }

    /// `target` is `None` for the filter.
    fn evaluate(
        &mut self,
        function: &Function,
        rows: &[usize],
        target: Option<usize>,
        gathered: &mut Gathered,
    ) -> Result<StringArray> {
        if rows.is_empty() {
            return Ok(StringArray::new_null(0));
        }
        let input = |&slot: &usize| match rows.len() == self.rows.len() {
            true => gathered.entry(slot).or_insert_with(|| self.gather(slot, rows)).clone(),
            false => self.gather(slot, rows),
        };
        let inputs: Vec<_> = function.inputs.iter().map(input).collect();
        let evaluated = function.expression.evaluate(&inputs, rows.len())?;
        let column = target.map(|slot| &*self.slots.names[slot]);
        for (place, cause) in evaluated.failures {
            let row = &self.rows[rows[place]];
            let given = function.inputs.iter().map(|slot| row.cells[*slot]).filter(|given| !given.is_empty());
            let given = raw::shown(&given.map(raw::shown).collect::<Vec<_>>().join(", "));
            let owner = column.map_or("the filter".into(), |column| format!("column [{column}]"));
            let reason = format!("{owner}: [{}] failed on {given}: {cause}", function.text);
            let error = Error::invalid(BAD_ROW, reason).with("value", given);
            self.flaw(row.input, target, column.into_iter().fold(error, |error, column| error.with("column", column)));
        }
        Ok(evaluated.values)
    }

    fn gather(&self, slot: usize, rows: &[usize]) -> StringArray {
        let cells = rows.iter().map(|row| self.rows[*row].cells[slot]);
        let mut array = StringBuilder::with_capacity(rows.len(), cells.clone().map(str::len).sum());
        cells.for_each(|cell| array.append_option((!cell.is_empty()).then_some(cell)));
        array.finish()
    }
}

const BAD_ROW: &str = "document_parsing_exception";

/// `value` is JSON text.
pub fn bad_value(column: &str, value: &str, problem: impl std::fmt::Display) -> Error {
    let value = if value.is_empty() { "null".into() } else { raw::shown(value) };
    let reason = format!("column [{column}] cannot take the value {value}: {problem}");
    Error::invalid(BAD_ROW, reason).with("column", column).with("value", value)
}
