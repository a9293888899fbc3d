//! Gives a segment's string field a word index once it is searched often.
//!
//! An index costs as much to build as many scans, and most logs are never searched. So ingest builds none. It is built
//! in the background when scans have shown the need, and lives in the column cache, where it is far smaller than the text.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::buffer::BooleanBuffer;
use sluicer_error::{Error, Result};
use sluicer_mapping::{Column, Field, ID};
use sluicer_segment::PartReader;
use tokio::sync::Semaphore;

use super::Predicate;
use crate::Rows;
use crate::index::{Origin, Source};
use crate::text::{Analyzer, TermTest, WordIndex};

const SCANS_BEFORE_INDEXING: usize = 5;
/// Fewer rows are scanned in no time.
const SMALLEST_INDEXED: usize = 2_048;

/// One at a time, so that building never takes more than a core from queries and ingest.
static BUILDING: Semaphore = Semaphore::const_new(1);

enum Words {
    /// How many rows have been scanned.
    Scanned(AtomicUsize),
    Indexed(Box<WordIndex>),
}

/// Those of `candidates` that match, or `None` if they have to be scanned.
pub(super) fn select(
    rows: &Rows<'_>,
    source: &Source,
    predicate: &Predicate,
    candidates: &BooleanBuffer,
) -> Result<Option<BooleanBuffer>> {
    let Source { field, origin: Origin::Column } = source else { return Ok(None) };
    match predicate {
        Predicate::Text(matcher) => {
            let Some(found) = rows_with_terms(rows, field, (matcher.analyzer(), matcher.tests()), candidates) else {
                return Ok(None);
            };
            let is_certain = matcher.tests().len() == 1 || !found.has_true();
            Ok(Some(if is_certain { found } else { predicate.select(&rows.column(source, None, &found)?, &found) }))
        }
        // Other tests would try every term, which is no faster than a scan. Ids are unique, so their index is huge.
        Predicate::Term(test @ (TermTest::Is(_) | TermTest::In(_))) if field.column != ID => {
            Ok(rows_with_terms(rows, field, (Analyzer::KEYWORD, std::iter::once(test)), candidates))
        }
        _ => Ok(None),
    }
}

/// Those of `candidates` that have a term for each of `tests`, or `None` if the field has no index yet.
fn rows_with_terms<'t>(
    rows: &Rows<'_>,
    field: &Arc<Field>,
    (analyzer, tests): (Analyzer, impl Iterator<Item = &'t TermTest>),
    candidates: &BooleanBuffer,
) -> Option<BooleanBuffer> {
    let part = rows.sealed_part().filter(|part| part.row_count() as usize >= SMALLEST_INDEXED)?;
    // All that the terms depend on and that a mapping update can change.
    let key =
        format!("{} {} {:?} {:?}", field.name, field.column, (field.ignore_above, field.constant_value()), analyzer);
    let words = part.derived(&key).unwrap_or_else(|| part.keep_derived(&key, Words::Scanned(0.into()), 0));
    match &*words {
        Words::Indexed(index) => {
            let with = |test| index.rows_with(test).slice(rows.span().rows.start as usize, rows.count());
            Some(tests.fold(candidates.clone(), |left, test| &left & &with(test)))
        }
        Words::Scanned(scanned) => {
            let (enough, now) = (SCANS_BEFORE_INDEXING * part.row_count() as usize, candidates.count_set_bits());
            let before = scanned.fetch_add(now, Ordering::Relaxed);
            if before < enough && before + now >= enough {
                rows.worker.spawn(build(part.clone(), field.clone(), analyzer, key));
            }
            None
        }
    }
}

/// If it fails, as when the segment has been merged away, searches go on scanning.
async fn build(part: PartReader, field: Arc<Field>, analyzer: Analyzer, key: String) -> Result<()> {
    let _turn = BUILDING.acquire().await;
    let (array, rows) = (part.columns(&[&field.column]).await?.pop().flatten(), part.row_count() as usize);
    let column = Column::new(&field, array.as_ref(), rows)?;
    let index = tokio::task::spawn_blocking(move || WordIndex::build(analyzer, &column, rows))
        .await
        .map_err(Error::internal)?;
    let bytes = index.bytes();
    part.keep_derived(&key, Words::Indexed(index.into()), bytes);
    Ok(())
}
