//! One node's share of a scan that is spread over several.
//!
//! A node decodes and caches a part's columns whole. So each part goes to the node with which it hashes highest, among
//! those that have room, and is cut only if it fits nowhere.

use std::cmp::Reverse;
use std::sync::Arc;

use chrono::DateTime;
use prost::Message;
use sluicer_catalog::{ScriptRecord, Snapshot};
use sluicer_error::{Error, Result};
use sluicer_proto::internal::shard::v1::{Part, SnapshotResponse};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::scan::ALIGNMENT;
use crate::{Environment, Selection, Slice, View};

/// To keep a part whole, a node takes up to one part in this many more than its even share.
const SLACK: usize = 32;

/// The slices of each of `nodes`, which get about as many rows each.
pub fn divide(view: &View, slices: &[Slice], nodes: &[String]) -> Vec<Vec<Slice>> {
    divide_named(slices.iter().map(|slice| (&*view.part(slice.part).name, slice.clone())).collect(), nodes)
}

fn divide_named(mut slices: Vec<(&str, Slice)>, nodes: &[String]) -> Vec<Vec<Slice>> {
    let even = slices.iter().map(|(_, slice)| slice.rows.len()).sum::<usize>().div_ceil(nodes.len());
    let (mut shares, mut loads) = (vec![Vec::new(); nodes.len()], vec![0; nodes.len()]);
    let seeds: Vec<u64> = nodes.iter().map(|node| xxh3_64(node.as_bytes())).collect();
    slices.sort_by_key(|(_, slice)| Reverse(slice.rows.len()));
    for (name, Slice { part, mut rows }) in slices {
        let mut ranked: Vec<usize> = (0..nodes.len()).collect();
        ranked.sort_by_cached_key(|&node| Reverse(xxh3_64_with_seed(name.as_bytes(), seeds[node])));
        let with_room = ranked.iter().copied().find(|&node| loads[node] + rows.len() <= even + even / SLACK);
        for node in with_room.into_iter().chain(ranked) {
            let room = even.saturating_sub(loads[node]).next_multiple_of(ALIGNMENT);
            let count = if with_room.is_some() { rows.len() } else { rows.len().min(room) };
            if count > 0 {
                shares[node].push(Slice { part, rows: rows.start..rows.start + count as u32 });
                loads[node] += count;
                rows.start += count as u32;
            }
        }
    }
    shares.iter_mut().for_each(|share| share.sort_by_key(|slice| slice.part));
    shares
}

/// All that another node needs to scan some slices as this one would. The view's lease stays with the sender.
#[derive(Clone, Message)]
pub struct Share {
    #[prost(string, tag = 1)]
    targets_json: String,
    /// The parts of other shares are blank, and keep only their places.
    #[prost(message, required, tag = 2)]
    snapshot: SnapshotResponse,
    #[prost(int64, tag = 3)]
    now_seconds: i64,
    #[prost(uint32, tag = 4)]
    now_nanos: u32,
    #[prost(uint64, repeated, tag = 5)]
    script_versions: Vec<u64>,
    /// A part, a start and an end for each slice.
    #[prost(uint32, repeated, tag = 6)]
    slices: Vec<u32>,
}

impl Share {
    pub fn new(selection: &Selection, slices: &[Slice]) -> Result<Self> {
        let (view, Environment { now, catalog }) = (selection.view(), &selection.environment);
        let mut is_read = vec![false; view.part_count()];
        slices.iter().for_each(|slice| is_read[slice.part] = true);
        let mut snapshot = view.snapshot().clone();
        let parts = snapshot.shards.iter_mut().flat_map(|shard| &mut shard.parts);
        parts.zip(is_read).filter(|(_, is_read)| !is_read).for_each(|(part, _)| *part = Part::default());
        Ok(Self {
            targets_json: serde_json::to_string(view.targets()).map_err(Error::internal)?,
            snapshot,
            now_seconds: now.timestamp(),
            now_nanos: now.timestamp_subsec_nanos(),
            script_versions: script_versions(catalog)?,
            slices: slices.iter().flat_map(|slice| [slice.part as u32, slice.rows.start, slice.rows.end]).collect(),
        })
    }

    pub fn view(&self) -> Result<View> {
        View::new(serde_json::from_str(&self.targets_json).map_err(Error::internal)?, self.snapshot.clone())
    }

    /// `None` if `catalog` has other stored scripts than the sender had.
    pub fn environment(&self, catalog: Arc<Snapshot>) -> Result<Option<Environment>> {
        let now = DateTime::from_timestamp(self.now_seconds, self.now_nanos).unwrap_or_default();
        Ok((script_versions(&catalog)? == self.script_versions).then_some(Environment { now, catalog }))
    }

    pub fn slices(&self) -> Vec<Slice> {
        let slice = |&[part, start, end]: &[u32; 3]| Slice { part: part as usize, rows: start..end };
        self.slices.as_chunks().0.iter().map(slice).collect()
    }
}

fn script_versions(catalog: &Snapshot) -> Result<Vec<u64>> {
    Ok(catalog.list::<ScriptRecord>()?.iter().map(|(_, script)| script.version).collect())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn divided(sizes: &[u32], nodes: usize) -> Vec<Vec<Slice>> {
        let names: Vec<String> = (0..sizes.len()).map(|part| format!("part-{part}")).collect();
        let slices = sizes.iter().enumerate().map(|(part, &rows)| (&*names[part], Slice { part, rows: 0..rows }));
        divide_named(slices.collect(), &Vec::from_iter((0..nodes).map(|node| format!("node-{node}"))))
    }

    #[test]
    fn each_row_goes_to_one_node_and_no_node_gets_much_more_than_another() {
        for seed in 0..300 {
            let mut random = StdRng::seed_from_u64(seed);
            let (nodes, parts) = (random.random_range(1..9), random.random_range(1..20));
            let sizes: Vec<u32> = (0..parts).map(|_| random.random_range(1..1 << 21) >> (seed % 20)).collect();
            let shares = divided(&sizes, nodes);
            let even = sizes.iter().sum::<u32>() as usize / nodes;
            let most = even + even / SLACK + ALIGNMENT + 1;
            assert!(shares.iter().all(|share| Slice::count(share) <= most), "seed {seed}");

            let (mut slices, mut ends) = (shares.concat(), vec![0; parts]);
            slices.sort_by_key(|slice| slice.rows.start);
            for Slice { part, rows } in slices {
                assert!(rows.start == ends[part] && (rows.start as usize).is_multiple_of(ALIGNMENT), "seed {seed}");
                ends[part] = rows.end;
            }
            assert_eq!(ends, sizes, "seed {seed}");
        }
    }

    #[test]
    fn most_parts_stay_on_their_node_when_others_come() {
        let (before, after) = (divided(&[1000; 400], 4), divided(&[1000; 420], 4));
        let stayed = |(old, new): (&Vec<Slice>, &Vec<Slice>)| old.iter().filter(|slice| new.contains(slice)).count();
        assert!(before.iter().zip(&after).map(stayed).sum::<usize>() > 360);
    }
}
