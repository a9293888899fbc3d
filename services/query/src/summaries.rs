//! The least and greatest value of a column in a segment, remembered so that a query can skip the segment without
//! opening it, also after a restart.
//!
//! Segments never change, so a summary is never wrong. Nothing says when a segment is gone, so summaries expire, and
//! those still needed are read again.

use sluicer_catalog::now_millis;
use sluicer_error::Result;
use sluicer_rpc::Sled;
use sluicer_segment::Bounds;

const TREE: &str = "summaries.v1";
const LIFETIME_MILLIS: i64 = 7 * 24 * 3600 * 1000;

/// A value is four words: the time of writing, the kind of bounds, and the two bounds.
#[derive(Clone)]
pub struct Summaries(pub Sled);

impl Summaries {
    pub fn get(&self, segment: &str, column: &str) -> Result<Option<Bounds>> {
        let value = self.0.with(TREE, |tree| tree.get(key(segment, column)))?;
        Ok(value.as_deref().and_then(words).map(|[_, kind, min, max]| match kind {
            1 => Bounds::Absent,
            2 => Bounds::Integer(min, max),
            3 => Bounds::Float(f64::from_bits(min as u64), f64::from_bits(max as u64)),
            _ => Bounds::Unknown,
        }))
    }

    pub fn put(&self, segment: &str, column: &str, bounds: Bounds) -> Result<()> {
        let (kind, min, max) = match bounds {
            Bounds::Unknown => (0, 0, 0),
            Bounds::Absent => (1, 0, 0),
            Bounds::Integer(min, max) => (2, min, max),
            Bounds::Float(min, max) => (3, min.to_bits() as i64, max.to_bits() as i64),
        };
        let value = [now_millis(), kind, min, max].map(i64::to_le_bytes);
        self.0.with(TREE, |tree| tree.insert(key(segment, column), value.as_flattened())).map(drop)
    }

    pub fn sweep(&self) -> Result<()> {
        let oldest = now_millis() - LIFETIME_MILLIS;
        self.0.with(TREE, |tree| {
            for entry in tree {
                let (key, value) = entry?;
                if words(&value).is_none_or(|[written, ..]| written < oldest) {
                    tree.remove(key)?;
                }
            }
            Ok(())
        })
    }
}

fn key(segment: &str, column: &str) -> String {
    format!("{segment}\0{column}")
}

fn words(value: &[u8]) -> Option<[i64; 4]> {
    <[[u8; 8]; 4]>::try_from(value.as_chunks().0).ok().map(|words| words.map(i64::from_le_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fresh_summaries_read_back_and_survive_a_sweep() {
        let summaries = Summaries(Sled::temporary().unwrap());
        let all = [Bounds::Unknown, Bounds::Absent, Bounds::Integer(i64::MIN, 7), Bounds::Float(-0.5, 1e300)];
        let columns = ["a", "b", "c", "d"];
        columns.iter().zip(all).for_each(|(column, bounds)| summaries.put("segment", column, bounds).unwrap());
        summaries.0.with(TREE, |tree| tree.insert(key("old", "a"), &[0; 32])).unwrap();
        summaries.sweep().unwrap();
        assert_eq!(columns.map(|column| summaries.get("segment", column).unwrap()), all.map(Some));
        assert_eq!(summaries.get("old", "a").unwrap(), None);
    }
}
