//! Finds terms in a segment's word index, if it has one or has been searched often enough to get one.
//!
//! Ingest stores the indexes of large text fields when it has time to spare. Any other costs as much to build as many
//! scans, so it is built in the background when scans have shown the need, and lives in the column cache.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::buffer::BooleanBuffer;
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::ID;
use sluicer_segment::PartReader;
use sluicer_text::{AnalyzedField, WordIndex};

use super::Predicate;
use crate::Rows;
use crate::bits::unset_bits;
use crate::index::{Origin, Source};
use crate::text::{Analyzer, TermTest};

const SCANS_BEFORE_INDEXING: usize = 5;
/// Fewer rows get no index in memory. If their text is long, they have a stored one.
const SMALLEST_INDEXED: usize = 2_048;
/// Looking for a word file costs a call to the store.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// Reading one row alone costs about as much as reading this many with their whole column.
const ROWS_IN_A_PAGE: usize = 512;
/// Testing every term of a segment costs about as much as scanning one of its rows in this many.
const ROWS_FOR_A_WALK: usize = 8;

/// What is known of one field in one segment.
struct Words {
    index: Option<WordIndex>,
    /// The rows that have been scanned without an index, or read one by one with it.
    rows_read: AtomicUsize,
    /// When to look for a stored index. `None` once it has proved damaged.
    look_at: Mutex<Option<Instant>>,
}

impl Words {
    fn keep(part: &PartReader, key: &str, index: Option<WordIndex>, look_at: Option<Instant>) -> Arc<Self> {
        let bytes = index.as_ref().map_or(0, WordIndex::bytes);
        part.keep_derived(key, Self { index, rows_read: 0.into(), look_at: Mutex::new(look_at) }, bytes)
    }

    fn of(rows: &Rows<'_>, part: &PartReader, field: &AnalyzedField, key: &str) -> Result<Arc<Self>> {
        let words = part.derived(key).unwrap_or_else(|| Self::keep(part, key, None, Some(Instant::now())));
        let look_at = || words.look_at.lock().map_err(Error::internal);
        if look_at()?.is_some_and(|time| time <= Instant::now()) {
            if let Some(index) = rows.worker.wait(async { Ok(WordIndex::stored(part, field).await) })? {
                return Ok(Self::keep(part, key, Some(index), None));
            }
            *look_at()? = Some(Instant::now() + LOOK_AGAIN_AFTER);
        }
        Ok(words)
    }

    /// Adds to the rows that have been read, and gives their number before.
    fn count(&self, rows: usize) -> usize {
        self.rows_read.fetch_add(rows, Ordering::Relaxed)
    }
}

/// Those of `candidates` that match, or `None` if they have to be scanned.
pub(super) fn select(
    rows: &Rows<'_>,
    source: &Source,
    predicate: &Predicate,
    candidates: &BooleanBuffer,
) -> Result<Option<BooleanBuffer>> {
    let Source { field, origin: Origin::Column } = source else { return Ok(None) };
    let Some(part) = rows.sealed_part() else { return Ok(None) };
    let (analyzer, tests) = match predicate {
        Predicate::Text(matcher) => (matcher.analyzer(), matcher.tests().collect()),
        // Other tests would try every term, which is no faster than a scan. Ids are unique, so their index is huge.
        Predicate::Term(test @ (TermTest::Is(_) | TermTest::In(_))) if field.column != ID => {
            (Analyzer::KEYWORD, vec![test])
        }
        _ => return Ok(None),
    };
    let field = AnalyzedField { field: field.clone(), analyzer };
    let (key, part_rows) = (field.key(), part.row_count() as usize);
    let words = Words::of(rows, part, &field, &key)?;
    let Some(index) = &words.index else {
        let (enough, now) = (SCANS_BEFORE_INDEXING * part_rows, candidates.count_set_bits());
        if part_rows >= SMALLEST_INDEXED && (enough.saturating_sub(now)..enough).contains(&words.count(now)) {
            rows.worker.spawn(build(part.clone(), field, key));
        }
        return Ok(None);
    };
    let walks = |test: &&TermTest| !matches!(test, TermTest::Is(_) | TermTest::In(_) | TermTest::Prefix(_));
    if tests.iter().any(walks) && candidates.count_set_bits() * ROWS_FOR_A_WALK < part_rows {
        return Ok(None);
    }
    let mut found = candidates.clone();
    for test in &tests {
        let with_term = match rows.worker.wait(async { Ok(rows_with(index, part, test).await) })? {
            Ok(with_term) => with_term,
            Err(error) => {
                let may_pass = error.kind() == Kind::Unavailable;
                Words::keep(part, &key, None, may_pass.then(|| Instant::now() + LOOK_AGAIN_AFTER));
                return Ok(None);
            }
        };
        found = &found & &with_term.slice(rows.span().rows.start as usize, rows.count());
    }
    // Only the text itself can tell whether several terms form a phrase.
    if tests.len() == 1 || !found.has_true() {
        return Ok(Some(found));
    }
    let count = found.count_set_bits();
    if (words.count(count) + count) * ROWS_IN_A_PAGE < part_rows {
        return check_each(rows, source, predicate, &found).map(Some);
    }
    Ok(Some(predicate.select(&rows.column(source, None, &found)?, &found)))
}

async fn rows_with(index: &WordIndex, part: &PartReader, test: &TermTest) -> Result<BooleanBuffer> {
    match test {
        TermTest::Is(term) => index.rows_with(part, vec![term]).await,
        TermTest::In(terms) => index.rows_with(part, terms.iter().map(String::as_str).collect()).await,
        TermTest::Prefix(prefix) => index.rows_where(part, prefix, |term| test.matches(term)).await,
        _ => index.rows_where(part, "", |term| test.matches(term)).await,
    }
}

/// Reads only the pages of `few`, and gives those of them that pass.
fn check_each(rows: &Rows<'_>, source: &Source, predicate: &Predicate, few: &BooleanBuffer) -> Result<BooleanBuffer> {
    let in_part = few.set_indices_u32().map(|row| rows.span().rows.start + row).collect();
    let picked = Rows::picked(rows.worker, rows.selection, rows.span().part, in_part);
    let all = BooleanBuffer::new_set(picked.count());
    let (passed, mut matched) = (predicate.select(&picked.column(source, None, &all)?, &all), unset_bits(few.len()));
    few.set_indices().zip(&passed).for_each(|(row, has_passed)| matched.set_bit(row, has_passed));
    Ok(matched.finish())
}

/// If it fails, as when the segment has been merged away, searches go on scanning.
async fn build(part: PartReader, field: AnalyzedField, key: String) -> Result<()> {
    Words::keep(&part, &key, Some(WordIndex::build(&part, &field).await?), None);
    Ok(())
}
