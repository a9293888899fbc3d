//! Sets: the rows that a load stored under a name, which the next load of that name replaces.
//!
//! A row carries its set in a column that no mapping knows. So it stays in the set through merges, and leaves it when an
//! ordinary write replaces it.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use foldhash::{HashMap, HashSet};
use roaring::RoaringBitmap;
use sluicer_error::Result;
use sluicer_proto::internal::shard::v1::{ListSetsResponse, RowSet};
use sluicer_segment::Bounds;
use xxhash_rust::xxh3::xxh3_64;

use super::live::Shard;
use super::part::Part;

/// Holds the key of a row's set. No field's name starts with a dot.
pub const LOAD_COLUMN: &str = ".load";

/// Stored rows depend on it: it must never change.
pub fn set_key(name: &str) -> i64 {
    xxh3_64(name.as_bytes()).cast_signed()
}

/// The part's live rows that are in any of the sets.
pub async fn members(part: &Part, sets: &[RowSet]) -> Result<RoaringBitmap> {
    let keys: HashSet<_> = sets.iter().map(|set| set_key(&set.name)).collect();
    if let Bounds::Integer(least, greatest) = part.rows.reader.bounds(LOAD_COLUMN).await?
        && !keys.iter().any(|key| (least..=greatest).contains(key))
    {
        return Ok(RoaringBitmap::new());
    }
    let column = column_of(part).await?;
    Ok(live_keys(part, column.as_ref()).filter(|(_, key)| keys.contains(key)).map(|(row, _)| row).collect())
}

async fn column_of(part: &Part) -> Result<Option<ArrayRef>> {
    Ok(part.rows.reader.columns(&[LOAD_COLUMN]).await?.pop().flatten())
}

fn live_keys(part: &Part, column: Option<&ArrayRef>) -> impl Iterator<Item = (u32, i64)> {
    let keys = column.and_then(|column| column.as_primitive_opt::<Int64Type>()).into_iter().flatten();
    (0..).zip(keys).filter_map(|(row, key)| Some((row, key?))).filter(|(row, _)| !part.deleted.contains(*row))
}

impl Shard {
    /// The sets with these names or, with no names, the listed ones.
    pub async fn list_sets(&self, names: &[String]) -> Result<ListSetsResponse> {
        let (sets, parts): (Vec<_>, _) = {
            let state = self.state.read();
            let listed = state.sets.values().filter(|set| names.is_empty() && set.listed);
            (listed.chain(names.iter().filter_map(|name| state.sets.get(name))).cloned().collect(), state.parts.clone())
        };
        let mut counts: HashMap<i64, u64> = HashMap::default();
        for part in parts.iter().filter(|_| !sets.is_empty()) {
            let column = column_of(part).await?;
            let seen = live_keys(part, column.as_ref()).filter(|(row, _)| !part.rows.marks.contains(*row));
            seen.for_each(|(_, key)| *counts.entry(key).or_default() += 1);
        }
        let rows = sets.iter().map(|set| counts.get(&set_key(&set.name)).copied().unwrap_or(0)).collect();
        Ok(ListSetsResponse { sets, rows })
    }
}
