//! Gives a keyword field a [`Lexicon`] once it is aggregated often.
//!
//! Searches count the words that they had to hash. When that has cost several times as much as a new lexicon would, one
//! is built in the background, for the segments that were read. It lives in the column cache, under the first segment
//! of the view, which stays while new ones come. It depends on no query, and holds no result.

use std::sync::{Arc, Mutex};

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use foldhash::HashSet;
use sluicer_aggregate::Lexicon;
use sluicer_error::{Error, Result};
use sluicer_mapping::{Column, Kind, Values};
use sluicer_segment::PartReader;

use crate::exec::Worker;
use crate::index::{Index, Origin};
use crate::{Rows, Selection};

/// How many times its cost is spent on hashing before a lexicon is built.
const PATIENCE: usize = 3;
/// The same, if the last one had no room for all segments.
const PATIENCE_WHEN_FULL: usize = 100;
/// Older segments are left out past this size.
const MOST_BYTES: usize = 64 << 20;

/// A field's lexicon, and the need for the next.
#[derive(Default)]
struct Kept {
    lexicon: Option<Arc<Lexicon>>,
    demand: Mutex<Demand>,
}

#[derive(Default)]
struct Demand {
    /// The dictionaries that the lexicon lacked, and their total length.
    lacking: HashSet<String>,
    lacking_words: usize,
    hashed_words: usize,
    is_building: bool,
}

/// One search's use of the lexicon of one field.
pub(crate) struct FieldLexicon {
    pub field: String,
    home: PartReader,
    kept: Arc<Kept>,
}

impl FieldLexicon {
    /// `None` if the view has no segment.
    pub fn open(worker: &Worker, selection: &Selection, field: &str) -> Option<Self> {
        let view = selection.view();
        let first = (0..view.part_count()).map(|part| view.part(part)).find(|part| part.segment.is_some())?;
        let (home, key) = (worker.parts.open(first), cache_key(field));
        let kept = home.derived(&key).unwrap_or_else(|| home.keep_derived(&key, Kept::default(), 0));
        Some(Self { field: field.into(), home, kept })
    }

    pub fn lexicon(&self) -> Option<Arc<Lexicon>> {
        self.kept.lexicon.clone()
    }

    /// Takes note of rows that have been aggregated.
    pub fn note(&self, rows: &Rows<'_>, matched: &BooleanBuffer) -> Result<()> {
        let Some((part, column)) = rows.sealed_part().zip(column_of(rows.index(), &self.field)) else { return Ok(()) };
        let (name, lexicon) = (dictionary_name(part, &column), self.kept.lexicon.as_deref());
        if self.covers(&name) || !rows.has_read(&column) {
            return Ok(());
        }
        let values = Column::raw(Kind::Text, rows.array(&column)?.as_ref(), rows.count())?;
        let Values::Dictionary { words, .. } = values.values() else { return Ok(()) };
        let mut demand = self.kept.demand.lock().map_err(Error::internal)?;
        demand.hashed_words += words.len().min(matched.count_set_bits());
        if demand.lacking.insert(name) {
            demand.lacking_words += words.len();
        }
        let is_full = lexicon.is_some_and(|lexicon| lexicon.memory() > MOST_BYTES);
        let cost = demand.lacking_words + lexicon.map_or(0, Lexicon::entries);
        if !demand.is_building && demand.hashed_words > cost * if is_full { PATIENCE_WHEN_FULL } else { PATIENCE } {
            demand.is_building = true;
            rows.worker.spawn(build(self.home.clone(), self.field.clone(), self.next_columns(rows, &demand)));
        }
        Ok(())
    }

    fn covers(&self, name: &str) -> bool {
        self.kept.lexicon.as_ref().is_some_and(|lexicon| lexicon.ids(name).is_some())
    }

    /// Those that are still in the view, and that the lexicon has or lacked. The newest come first.
    fn next_columns(&self, rows: &Rows<'_>, demand: &Demand) -> Vec<(PartReader, String)> {
        let (view, indices) = (rows.selection.view(), rows.selection.indices());
        let if_wanted = |number: usize| {
            let part = rows.worker.parts.open(view.part(number));
            let column = column_of(&indices[view.place(number).index], &self.field)?;
            let name = dictionary_name(&part, &column);
            (demand.lacking.contains(&name) || self.covers(&name)).then_some((part, column))
        };
        (0..view.part_count()).rev().filter_map(if_wanted).collect()
    }
}

fn cache_key(field: &str) -> String {
    format!("lexicon of {field}")
}

/// The column whose dictionary a field has, if its values come from one.
pub(crate) fn column_of(index: &Index, field: &str) -> Option<String> {
    let source = index.field(field).filter(|source| matches!(source.origin, Origin::Column))?;
    source.field.constant_value().is_none().then(|| source.field.column.clone())
}

pub(crate) fn dictionary_name(part: &PartReader, column: &str) -> String {
    format!("{} {column}", part.name())
}

async fn build(home: PartReader, field: String, columns: Vec<(PartReader, String)>) -> Result<()> {
    let mut lexicon = Lexicon::default();
    for (part, column) in columns {
        if lexicon.memory() > MOST_BYTES {
            break;
        }
        // The segment may have been merged away meanwhile.
        let Ok(mut arrays) = part.columns(&[&column]).await else { continue };
        let values = Column::raw(Kind::Text, arrays.pop().flatten().as_ref(), part.row_count() as usize)?;
        let add = move || {
            if let Values::Dictionary { words, .. } = values.values() {
                lexicon.add(dictionary_name(&part, &column), words);
            }
            lexicon
        };
        lexicon = tokio::task::spawn_blocking(add).await.map_err(Error::internal)?;
    }
    let bytes = lexicon.memory();
    home.keep_derived(&cache_key(&field), Kept { lexicon: Some(Arc::new(lexicon)), ..Kept::default() }, bytes);
    Ok(())
}
