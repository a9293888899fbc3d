//! Gives a keyword field a [`Lexicon`] once it is aggregated again.
//!
//! Searches count the strings that they had to hash. One that finds that this has cost as much as a new lexicon would,
//! has one built in the background, for the segments that were read. It lives in the column cache, under the first
//! segment of the view, which stays while new ones come. It depends on no query, and holds no result.

use std::sync::{Arc, Mutex};

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use foldhash::HashSet;
use sluicer_aggregate::{Lexicon, LexiconBuilder};
use sluicer_error::{Error, Result};
use sluicer_mapping::{Column, Field, Values};
use sluicer_segment::PartReader;

use crate::exec::Worker;
use crate::index::{Index, Origin};
use crate::{Rows, Selection};

/// Hashing a string costs about as much as renumbering this many keys.
const KEYS_FOR_A_HASH: usize = 8;
/// A dictionary with a word for this many rows is hashed in so little time that a copy is not worth its memory.
const ROWS_FOR_A_WORD: usize = 32;
/// How many times its cost is spent on hashing before a lexicon that had no room for all segments is built again.
const PATIENCE_WHEN_FULL: usize = 100;
/// Older segments are left out past this size.
const MOST_BYTES: usize = 160 << 20;

/// A field's lexicon, and the need for the next.
#[derive(Default)]
struct Kept {
    lexicon: Option<Arc<Lexicon>>,
    is_full: bool,
    demand: Mutex<Demand>,
}

/// Costs are in strings hashed.
#[derive(Default)]
struct Demand {
    /// The columns that the lexicon lacked, and the cost of adding them.
    lacking: HashSet<String>,
    cost: usize,
    spent: usize,
    is_building: bool,
}

impl Kept {
    fn has(&self, name: &str) -> bool {
        self.lexicon.as_ref().is_some_and(|lexicon| lexicon.has(name))
    }

    fn is_worth_building(&self, demand: &Demand) -> bool {
        let copying = |lexicon: &Lexicon| lexicon.word_count() + lexicon.row_count() / KEYS_FOR_A_HASH;
        let cost = || demand.cost + self.lexicon.as_deref().map_or(0, copying);
        let patience = if self.is_full { PATIENCE_WHEN_FULL } else { 1 };
        !demand.is_building && demand.spent > 0 && demand.spent >= cost() * patience
    }
}

/// One search's use of the lexicon of one field.
pub(crate) struct FieldLexicon {
    pub field: String,
    kept: Arc<Kept>,
}

impl FieldLexicon {
    /// `None` if the view has no segment.
    pub fn open(worker: &Worker, selection: &Selection, field: &str) -> Option<Self> {
        let view = selection.view();
        let first = (0..view.part_count()).map(|part| view.part(part)).find(|part| part.segment.is_some())?;
        let (home, key) = (worker.parts.open(first), format!("lexicon of {field}"));
        let kept: Arc<Kept> = home.derived(&key).unwrap_or_else(|| home.keep_derived(&key, Kept::default(), 0));
        let mut demand = kept.demand.lock().ok()?;
        if kept.is_worth_building(&demand) {
            demand.is_building = true;
            let if_wanted = |number: usize| {
                let part = worker.parts.open(view.part(number));
                let field = stored_field(&selection.indices()[view.place(number).index], field)?;
                let name = column_name(&part, &field);
                (demand.lacking.contains(&name) || kept.has(&name)).then_some((part, field))
            };
            let (newest_first, old) = ((0..view.part_count()).rev().filter_map(if_wanted).collect(), kept.clone());
            worker.spawn(async move {
                // After a failure, the count starts again.
                let new = build(newest_first, &old).await.unwrap_or_default();
                let bytes = new.lexicon.as_deref().map_or(0, Lexicon::memory);
                home.keep_derived(&key, new, bytes);
            });
        }
        drop(demand);
        Some(Self { field: field.into(), kept })
    }

    pub fn lexicon(&self) -> Option<Arc<Lexicon>> {
        self.kept.lexicon.clone()
    }

    fn column_in(&self, rows: &Rows<'_>) -> Option<(String, Arc<Field>)> {
        let (part, field) = (rows.sealed_part()?, stored_field(rows.index(), &self.field)?);
        Some((column_name(part, &field), field))
    }

    /// Gives rows that are about to be aggregated the lexicon's column, so that the segment's own is not even read.
    pub fn offer(&self, rows: &Rows<'_>) -> Result<()> {
        let span = rows.span().rows.start as usize..rows.span().rows.end as usize;
        if let Some((lexicon, (name, field))) = self.kept.lexicon.as_ref().zip(self.column_in(rows))
            && let Some(column) = lexicon.column(&name, span)
        {
            rows.substitute(&field, column?);
        }
        Ok(())
    }

    /// Takes note of rows that have been aggregated.
    pub fn note(&self, rows: &Rows<'_>, matched: &BooleanBuffer) -> Result<()> {
        let was_hashed = |(name, field): &(String, Arc<Field>)| !self.kept.has(name) && rows.has_read(&field.column);
        let Some((name, field)) = self.column_in(rows).filter(was_hashed) else { return Ok(()) };
        let part_rows = rows.selection.view().part(rows.span().part).rows as usize;
        let strings = match rows.stored_column(&field, None)?.values() {
            Values::Dictionary { words, .. } if words.len() * ROWS_FOR_A_WORD > part_rows => words.len(),
            Values::Text(texts) if !texts.is_empty() => part_rows,
            _ => return Ok(()),
        };
        let mut demand = self.kept.demand.lock().map_err(Error::internal)?;
        demand.spent += strings.min(matched.count_set_bits());
        if demand.lacking.insert(name) {
            demand.cost += strings.max(part_rows / KEYS_FOR_A_HASH);
        }
        Ok(())
    }
}

/// The field, if whole documents have its values in a column.
fn stored_field(index: &Index, name: &str) -> Option<Arc<Field>> {
    let source = index.field(name).filter(|source| matches!(source.origin, Origin::Column))?;
    Some(source.field).filter(|field| field.in_root && field.constant_value().is_none())
}

/// It has all that the values depend on and that a mapping update can change.
fn column_name(part: &PartReader, field: &Field) -> String {
    format!("{} {:?}", part.name(), (&field.column, &field.flattened_key, field.ignore_above))
}

async fn build(columns: Vec<(PartReader, Arc<Field>)>, old: &Kept) -> Result<Kept> {
    let (mut lexicon, mut is_full) = (LexiconBuilder::default(), false);
    for (part, field) in columns {
        is_full = lexicon.memory() > MOST_BYTES;
        if is_full {
            break;
        }
        let (name, rows) = (column_name(&part, &field), part.row_count() as usize);
        let column = match old.lexicon.as_ref().and_then(|old| old.column(&name, 0..rows)) {
            Some(column) => column?,
            None => match part.columns(&[&field.column]).await {
                Ok(mut arrays) => Column::new(&field, arrays.pop().flatten().as_ref(), rows)?,
                // The segment may have been merged away meanwhile.
                Err(_) => continue,
            },
        };
        let add = move || lexicon.add(name, field, column).map(|()| lexicon);
        lexicon = tokio::task::spawn_blocking(add).await.map_err(Error::internal)??;
    }
    let lexicon = tokio::task::spawn_blocking(|| lexicon.finish()).await.map_err(Error::internal)??;
    Ok(Kept { lexicon: Some(Arc::new(lexicon)), is_full, ..Kept::default() })
}
