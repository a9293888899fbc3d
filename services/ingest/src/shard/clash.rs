//! Working out what publishing a stage does: which of its rows stay, and which of the shard's go.
//!
//! The staged rows are first compared with each other, so that each id is left once. Then they are compared with the
//! shard's rows. That can be repeated for just the rows that the shard has gained since.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use foldhash::HashMap;
use roaring::{RoaringBitmap, RoaringTreemap};
use sluicer_error::Result;
use sluicer_proto::internal::shard::v1::{Clash, PrepareResponse, Segment};
use sluicer_rpc::blocking;
use sluicer_segment::{Detail, ID, VERSION, Wanted, bitmap};

use super::format::{Prepare, Publish, SealedPart};
use super::live::Shard;
use super::part::{Part, decode_seq_nos, describe, encode_seq_nos};
use super::sets::members;

pub struct Outcome {
    /// The shard's rows before this are accounted for.
    cursor: u64,
    /// The rows that have lost are deleted.
    staged: Vec<Part>,
    /// The same, before any lost to the shard's rows.
    distinct: Vec<Part>,
    /// The shard's rows that staged ones have lost to.
    winners: RoaringTreemap,
    deletions: RoaringTreemap,
    removed: RoaringTreemap,
    /// The shard's marks, which no count includes.
    marks: RoaringTreemap,
    /// The greatest version that a staged row replaces. All count on from it, so that no version goes down.
    replaced_version: i64,
}

/// A row among several parts.
#[derive(Clone, Copy)]
struct Row {
    place: usize,
    row: u32,
    version: i64,
}

impl Outcome {
    pub async fn new(prepare: &Prepare, mut staged: Vec<Part>) -> Result<Self> {
        let clash = prepare.clash();
        for place in (0..staged.len()).filter(|_| clash != Clash::Unspecified) {
            let rows = ids_of(&staged[place], &staged[place].live_from(0)).await?;
            staged[place].deleted = Arc::new(blocking(move || Ok(repeats(&rows, clash))).await?);
            for (later, earlier) in same_ids(&staged[place], place, &staged[..place]).await? {
                delete(&mut staged, if later_wins(clash, earlier.version, later.version) { earlier } else { later });
            }
        }
        let deletions = decode_seq_nos(&prepare.load, &prepare.deletions)?;
        Ok(Self::uncompared(staged, deletions))
    }

    fn uncompared(distinct: Vec<Part>, deletions: RoaringTreemap) -> Self {
        let (winners, removed, marks) = Default::default();
        Self { cursor: 0, staged: distinct.clone(), distinct, winners, deletions, removed, marks, replaced_version: 0 }
    }

    pub async fn catch_up(&mut self, shard: &Shard, prepare: &Prepare) -> Result<()> {
        let (parts, cursor, repeats_a_set) = {
            let state = shard.state.read();
            let repeats_a_set = prepare.sets.iter().any(|set| state.sets.contains_key(&set.name));
            (state.parts.clone(), state.next_seq_no, repeats_a_set)
        };
        // A staged row gets another chance if the row that it lost to is gone.
        let live_winners = parts.iter().map(|part| part.rows_among(&self.winners).difference_len(&part.deleted));
        if live_winners.sum::<u64>() < self.winners.len() {
            *self = Self::uncompared(std::mem::take(&mut self.distinct), std::mem::take(&mut self.deletions));
        }
        let mut gained: Vec<_> = parts.iter().filter(|part| part.rows.last_seq_no >= self.cursor).cloned().collect();
        let clash = prepare.clash();
        for part in &mut gained {
            self.marks |= part.seq_nos_of(&part.rows.marks);
            part.deleted = Arc::new(bitmap::span(0..part.row_count()) - part.live_from(self.cursor));
            if repeats_a_set {
                let members = members(part, &prepare.sets).await?;
                self.removed |= part.seq_nos_of(&members);
                // They go whatever their ids, and matter only where versions must count on from theirs.
                if clash != Clash::Replace {
                    *Arc::make_mut(&mut part.deleted) |= members;
                }
            }
        }
        if repeats_a_set || clash != Clash::Unspecified {
            self.compare(&gained, clash).await?;
        }
        self.cursor = cursor;
        Ok(())
    }

    /// Looks up the ids of the smaller side in the larger.
    async fn compare(&mut self, stored: &[Part], clash: Clash) -> Result<()> {
        let from_stored = live_rows(stored) < live_rows(&self.staged);
        for place in 0..if from_stored { stored.len() } else { self.staged.len() } {
            let pairs = match from_stored {
                true => same_ids(&stored[place], place, &self.staged).await?,
                false => same_ids(&self.staged[place], place, stored).await?,
            };
            for (old, new) in pairs.into_iter().map(|(a, b)| if from_stored { (a, b) } else { (b, a) }) {
                let seq_no = stored[old.place].seq_no(old.row);
                if !later_wins(clash, old.version, new.version) {
                    self.winners.insert(seq_no);
                    delete(&mut self.staged, new);
                    continue;
                }
                self.removed.insert(seq_no);
                if clash != Clash::GreatestVersion {
                    self.replaced_version = self.replaced_version.max(old.version.min(i64::MAX - 1));
                }
            }
        }
        Ok(())
    }

    fn unpublished(&self, part: &Part) -> RoaringBitmap {
        part.rows_among(&self.deletions) | &*part.deleted
    }

    pub fn counts(&self) -> PrepareResponse {
        let added = |part: &Part| u64::from(part.row_count()) - self.unpublished(part).union_len(&part.rows.marks);
        PrepareResponse {
            added: self.staged.iter().map(added).sum(),
            removed: self.removed.difference_len(&self.marks),
        }
    }

    /// The shard must not have changed since the last [`Self::catch_up`].
    pub fn into_record(self, prepare: Prepare, catalog_version: u64) -> Publish {
        let first_seq_no = self.cursor;
        let placed = self.staged.iter().zip(prepare.parts).map(|(part, SealedPart { segment, .. })| {
            let (seq_no_offset, version_offset) = (first_seq_no as i64, self.replaced_version);
            let mut seq_nos = RoaringTreemap::new();
            seq_nos.insert_range(first_seq_no + part.rows.first_seq_no..=first_seq_no + part.rows.last_seq_no);
            let placed = describe(
                Segment { seq_no_offset, version_offset, ..segment },
                seq_nos,
                &part.rows.marks,
                part.rows.decoded_bytes,
            );
            SealedPart { deleted: bitmap::encode(&self.unpublished(part)), ..placed }
        });
        // A load with no rows takes a number all the same, so that the change feed sees what it removes.
        let numbers = self.staged.last().map_or(1, |last| last.rows.last_seq_no + 1);
        Publish {
            parts: placed.collect(),
            load: prepare.load,
            catalog_version,
            next_seq_no: first_seq_no + numbers,
            removed: encode_seq_nos(self.removed),
            sets: prepare.sets,
        }
    }
}

fn later_wins(clash: Clash, earlier_version: i64, later_version: i64) -> bool {
    match clash {
        Clash::Unspecified | Clash::Replace => true,
        Clash::KeepFirst => false,
        Clash::GreatestVersion => later_version >= earlier_version,
    }
}

fn delete(parts: &mut [Part], loser: Row) {
    Arc::make_mut(&mut parts[loser.place].deleted).insert(loser.row);
}

fn live_rows(parts: &[Part]) -> u64 {
    parts.iter().map(|part| u64::from(part.row_count()) - part.deleted.len()).sum()
}

async fn ids_of(part: &Part, rows: &RoaringBitmap) -> Result<RecordBatch> {
    part.rows.reader.rows(&[ID, VERSION], rows).await
}

/// The rows that lose to another row of the batch.
fn repeats(rows: &RecordBatch, clash: Clash) -> RoaringBitmap {
    let (ids, versions) = (rows[ID].as_string::<i32>(), rows[VERSION].as_primitive::<Int64Type>());
    let mut winners = HashMap::with_capacity_and_hasher(rows.num_rows(), Default::default());
    let losers = (0..rows.num_rows()).filter_map(|row| match winners.entry(ids.value(row)) {
        Entry::Vacant(first) => {
            first.insert(row);
            None
        }
        Entry::Occupied(mut best) if later_wins(clash, versions.value(*best.get()), versions.value(row)) => {
            Some(best.insert(row))
        }
        Entry::Occupied(_) => Some(row),
    });
    losers.map(|row| row as u32).collect()
}

/// Pairs each live row of `part`, which is at `place` among its own, with the live row of `others` that has its id.
async fn same_ids(part: &Part, place: usize, others: &[Part]) -> Result<Vec<(Row, Row)>> {
    let live = part.live_from(0);
    if live.is_empty() || live_rows(others) == 0 {
        return Ok(Vec::new());
    }
    let (batch, rows) = (ids_of(part, &live).await?, Vec::from_iter(&live));
    let ids = Wanted::new(batch[ID].as_string::<i32>().iter().flatten());
    let (versions, mut pairs) = (batch[VERSION].as_primitive::<Int64Type>(), Vec::new());
    for (other_place, other) in others.iter().enumerate() {
        for found in other.rows.reader.find(&ids, &other.deleted, Detail::Version).await? {
            let own = Row { place, row: rows[found.id], version: versions.value(found.id) };
            pairs.push((own, Row { place: other_place, row: found.row, version: found.version }));
        }
        // With everything in the cache, nothing above would let another task run.
        tokio::task::yield_now().await;
    }
    Ok(pairs)
}
