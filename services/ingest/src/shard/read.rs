//! Reading a shard: documents by id, snapshots and the change feed.

use std::sync::Arc;

use sluicer_error::Result;
use sluicer_proto::internal::shard::v1::{self as pb, ShardSnapshot, StoredDocument};
use sluicer_segment::{Detail, Wanted, bitmap};

use super::live::Shard;
use super::part::{Part, rows_by_part};

impl Shard {
    /// The live document with each id, all as of one moment.
    pub async fn find(&self, ids: &[&str], detail: Detail) -> Result<Vec<Option<StoredDocument>>> {
        let parts = self.state.read().parts.clone();
        find_in(&parts, ids, detail).await
    }

    /// Describes the shard, with the changes since a cursor. The parts stay readable while they are held.
    pub fn snapshot(&self, since: Option<u64>) -> (ShardSnapshot, Arc<Vec<Part>>) {
        let state = self.state.read();
        let (parts, cursor, load_version) = (state.parts.clone(), state.next_seq_no, state.load_version);
        let known = since.filter(|&since| state.knows_changes_since(since));
        // A row that came and went after the cursor is no change.
        let removed = known.map(|since| state.removed_since(since).filter(|&row| row < since).collect::<Vec<_>>());
        drop(state);

        let mut described: Vec<_> = parts.iter().map(describe).collect();
        if let (Some(since), Some(removed)) = (known, removed) {
            for ((description, part), removed) in described.iter_mut().zip(&*parts).zip(rows_by_part(&parts, removed)) {
                description.added = bitmap::encode(&(part.live_from(since) - &part.rows.marks));
                description.removed = bitmap::encode(&(removed - &part.rows.marks));
            }
        }
        let too_old = known != since;
        (ShardSnapshot { cursor, parts: described, too_old, load_version, ..ShardSnapshot::default() }, parts)
    }
}

/// The last live row with each id. A mark is given whole, but not as `found`.
pub async fn find_in(parts: &[Part], ids: &[&str], detail: Detail) -> Result<Vec<Option<StoredDocument>>> {
    let mut documents = vec![None; ids.len()];
    let mut missing = Wanted::new(ids.iter().copied());
    for part in parts.iter().rev() {
        if missing.is_empty() {
            break;
        }
        let found = part.rows.reader.find(&missing, &part.deleted, detail).await?;
        if found.is_empty() {
            continue;
        }
        for row in found {
            let (seq_no, version) = (part.seq_no(row.row) as i64, row.version);
            let found = !part.rows.marks.contains(row.row);
            documents[row.id] =
                Some(StoredDocument { found, seq_no, version, source: row.source, routing: row.routing });
        }
        missing.retain(|place| documents[place].is_none());
    }
    Ok(documents)
}

/// The catalog version of a load that one snapshot has and another may lack. Take them again at that version or later.
pub fn disputed_load(shards: &[ShardSnapshot]) -> Option<u64> {
    let newest = shards.iter().map(|shard| shard.load_version).max()?;
    shards.iter().any(|shard| shard.catalog_version < newest).then_some(newest)
}

fn describe(part: &Part) -> pb::Part {
    pb::Part {
        name: part.rows.reader.name().into(),
        rows: part.row_count(),
        segment: part.segment().cloned(),
        deleted: bitmap::encode(&part.hidden()),
        ..pb::Part::default()
    }
}
