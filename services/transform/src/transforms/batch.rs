//! A batch run: all groups of one snapshot, with no stored state.
//!
//! Groups that do not fit in memory together are computed in several passes, each over the keys of one hash partition.
//!
//! `latest` first finds where each key's newest row is, from columns alone. Its passes then each take a run of those
//! rows, so that no source is read twice and most are never read. Each row is a whole group, so each page is written as
//! it comes.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use serde_json::json;
use sluicer_aggregate::{Grouping, Groups};
use sluicer_catalog::now_millis;
use sluicer_error::Result;
use sluicer_proto::internal::query::v1::{GroupScan, ScanTotals};
use sluicer_rpc::blocking;

use super::destination::{self, Target, version_at};
use super::output::Rows;
use super::record::Record;
use super::source::Source;
use super::worker::{Worker, millis_since};
use super::{MOST_MEMORY, output};

/// A pass whose groups grow past this is split.
const PASS_MEMORY: usize = 64 << 20;
/// A pass is split in four.
const SPLIT_BITS: u32 = 2;
/// Fewer groups are large because of what they hold, and splitting them further would not end.
const FEWEST_TO_SPLIT: usize = 16;
/// How many located rows a pass takes.
const PASS_ROWS: usize = 1 << 18;

pub struct Passes {
    pub source: Source,
    pub grouping: Arc<Grouping>,
    pending: Vec<GroupScan>,
    /// Whether a scan of located rows has pages left.
    is_copying: bool,
    is_planned: bool,
    /// Of the whole source.
    totals: ScanTotals,
    scans: u64,
    pages: u64,
}

impl Passes {
    pub fn new((source, grouping): (Source, Arc<Grouping>)) -> Self {
        let (pending, totals) = Default::default();
        Self { source, grouping, pending, is_copying: false, is_planned: false, totals, scans: 0, pages: 0 }
    }

    /// Some of the groups, each of them whole.
    pub async fn next(&mut self) -> Result<Option<Groups>> {
        if !std::mem::replace(&mut self.is_planned, true) {
            let of_run = |run: &[u64]| GroupScan { locations: run.into(), ..GroupScan::default() };
            self.pending = match self.locate().await? {
                Some(locations) => locations.chunks(PASS_ROWS).rev().map(of_run).collect(),
                None => vec![GroupScan::default()],
            };
        }
        loop {
            if self.is_copying
                && let Some(page) = self.source.next_page().await?
            {
                return self.merge(Groups::new(&self.grouping, MOST_MEMORY), page).await.map(Some);
            }
            let Some(scan) = self.pending.pop_if(|scan| !scan.locations.is_empty()) else { break };
            self.start(scan);
            self.is_copying = true;
        }
        self.is_copying = false;
        self.next_pass().await
    }

    /// The ascending locations of the rows to copy, if there are any and each stands for exactly one whole group.
    async fn locate(&mut self) -> Result<Option<Vec<u64>>> {
        if !self.grouping.copies_rows() {
            return Ok(None);
        }
        self.pending = vec![GroupScan { locates: true, ..GroupScan::default() }];
        let (mut all, mut memberships) = (Vec::new(), 0);
        while let Some(groups) = self.next_pass().await? {
            memberships += groups.ids().map(|group| groups.doc_count(group)).sum::<u64>();
            let found =
                blocking(move || groups.ids().map(|group| groups.location(group)).collect::<Result<Option<_>>>());
            let Some::<Vec<u64>>(found) = found.await? else { return Ok(None) };
            all.extend(found);
        }
        // A row with several values in a key belongs to several groups.
        if all.is_empty() || memberships != self.totals.rows {
            return Ok(None);
        }
        blocking(move || {
            all.sort_unstable();
            Ok(Some(all))
        })
        .await
    }

    async fn next_pass(&mut self) -> Result<Option<Groups>> {
        while let Some(scan) = self.pending.pop() {
            self.start(scan.clone());
            if let Some(groups) = self.gather(&scan).await? {
                // Whatever its partition, a pass sees every row.
                self.totals = self.source.totals;
                return Ok(Some(groups));
            }
            self.source.abandon().await?;
            self.pending.extend((0..1 << SPLIT_BITS).map(|more: u64| GroupScan {
                partition_bits: scan.partition_bits + SPLIT_BITS,
                partition: scan.partition | more << scan.partition_bits,
                ..scan.clone()
            }));
        }
        Ok(None)
    }

    fn start(&mut self, scan: GroupScan) {
        self.scans += 1;
        self.source.scan(scan);
    }

    /// `None` if there are too many.
    async fn gather(&mut self, scan: &GroupScan) -> Result<Option<Groups>> {
        let new = if scan.locates { Groups::locating } else { Groups::new };
        let mut groups = new(&self.grouping, MOST_MEMORY);
        while let Some(page) = self.source.next_page().await? {
            if groups.memory() > PASS_MEMORY && groups.ids().len() >= FEWEST_TO_SPLIT {
                return Ok(None);
            }
            groups = self.merge(groups, page).await?;
        }
        Ok(Some(groups))
    }

    async fn merge(&mut self, mut groups: Groups, page: Bytes) -> Result<Groups> {
        self.pages += 1;
        blocking(move || groups.merge(&page).map(|()| groups)).await
    }
}

async fn put_all(worker: &Worker, passes: &mut Passes, mut rows: Rows) -> Result<Rows> {
    let mut started = Instant::now();
    while let Some(groups) = passes.next().await? {
        worker.count(|stats| {
            stats.documents_without_key = passes.totals.keyless_rows;
            stats.pages_processed += std::mem::take(&mut passes.pages);
            stats.search_total += std::mem::take(&mut passes.scans);
            stats.search_time_in_ms += millis_since(started);
        });
        rows = rows.fill(move |rows| groups.ids().try_for_each(|group| rows.put_unless_absent(&groups, group))).await?;
        started = Instant::now();
    }
    Ok(rows)
}

pub async fn run(worker: &Worker, record: &Record) -> Result<()> {
    let (env, version) = (&worker.env, version_at(now_millis()));
    let mut checkpoint = worker.begin_checkpoint();
    let mut passes = Passes::new(Source::open_whole(&env.node, &record.definition).await?);
    let target = Target::prepare(env, record, &passes.grouping).await?;
    let grouping = passes.grouping.clone();
    checkpoint.documents_indexed =
        output::write(worker, record, (&target, version), &grouping, |rows| put_all(worker, &mut passes, rows)).await?;
    checkpoint.documents_processed = passes.totals.rows;
    // An attempt that was cut short may have written groups that are gone by now.
    if destination::sharer(&*env.catalog.current().await?, record)?.is_none() {
        let earlier_attempts =
            json!({"range": {"_version": {"gte": version_at(record.build.since_millis), "lt": version}}});
        output::delete_matching(worker, &target.name, earlier_attempts).await?;
    }
    target.publish(env, record).await?;
    worker.count(|stats| stats.documents_processed += checkpoint.documents_processed);
    worker.end_checkpoint(checkpoint, passes.source.opened.position.take().unwrap_or_default());
    output::apply_retention(worker, record).await
}
