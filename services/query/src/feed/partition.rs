//! The partial stage of a transform's scan, on the node that has the source open or on one of its workers.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use prost::Message;
use serde_json::Value as Json;
use sluicer_aggregate::{Bindings, GroupId, Grouping, Groups};
use sluicer_error::{Error, Result};
use sluicer_mapping::{Column, Kind, SEQ_NO};
use sluicer_proto::internal::query::v1::read_groups_response::Answer;
use sluicer_proto::internal::query::v1::{GroupScan, GroupedRows, ReadGroupsResponse, ScanTotals};
use sluicer_search::{
    AggregationInput, Consumer, Query, RowSet, Rows, ScanOptions, Selection, Session, SingleValued, Slice,
};

use crate::engine::Opened;
use crate::spread::Messages;

/// A partition sends its groups, and starts afresh, once they take its share of this much memory. Its tables grow by
/// doubling, so twice this must fit in the memory of one query.
const SCAN_MEMORY: usize = 192 << 20;
/// No share is larger than if there were this many partitions.
const FEWEST_SHARES: usize = 3;
/// Small pages stay in the processor's cache, and one is merged while the next is written.
const PAGE_BYTES: usize = 256 << 10;
/// What one slice of rows may add to a share.
const MOST_MEMORY: usize = 512 << 20;

pub type Answers = BoxStream<'static, Result<Answer>>;

/// A grouping, bound to the rows that it groups.
pub struct Grouper {
    pub selection: Arc<Selection>,
    grouping: Arc<Grouping>,
    input: AggregationInput,
    reads_sources: bool,
}

impl Grouper {
    pub fn new(selection: Arc<Selection>, grouping: Arc<Grouping>, definition: &Json) -> Result<Arc<Self>> {
        let (input, text) = (AggregationInput::new(&selection, grouping.plan())?, definition.to_string());
        let reads_sources = ["\"latest\"", "\"top_hits\"", "_source"].iter().any(|word| text.contains(word));
        Ok(Arc::new(Self { selection, grouping, input, reads_sources }))
    }

    pub fn options(&self, scan: &GroupScan) -> ScanOptions {
        let rows = match scan.rows() {
            GroupedRows::Unspecified => RowSet::Live,
            GroupedRows::Added => RowSet::Added,
            GroupedRows::Removed => RowSet::Removed,
        };
        // Rows mostly come in order of time. Once a key's newest row is known, its older ones cost little.
        let newest_first = self.grouping.copies_rows();
        ScanOptions { rows, short_slices: self.reads_sources && !scan.locates, newest_first, ..ScanOptions::default() }
    }

    /// The pages of these slices, and then their totals.
    pub fn scan(self: Arc<Self>, session: &Session, scan: GroupScan, slices: &[Slice]) -> Result<Answers> {
        let options = self.options(&scan);
        let shares = session.partitions(&self.selection, slices, options).len().max(FEWEST_SHARES);
        // The groups of one long slice could be several times a small share.
        let options = ScanOptions { short_slices: options.short_slices || shares > FEWEST_SHARES, ..options };
        // Each located row is a whole group, so holding it back would save nothing.
        let share = if scan.locations.is_empty() { SCAN_MEMORY / shares } else { PAGE_BYTES };
        let task = Arc::new(Task { grouper: self.clone(), scan, share, totals: Mutex::default() });
        let shared = task.clone();
        let partition = move || Partition { task: shared.clone(), groups: None, empty_memory: 0, unsent: 0..0 };
        let pages = session.scan_slices(&self.selection, slices, options, partition)?.map_ok(Answer::Page);
        Ok(pages.chain(stream::once(async move { Ok(Answer::Totals(*task.totals.lock())) })).boxed())
    }
}

#[derive(Message)]
pub struct GroupErrand {
    /// The query, the runtime fields, the grouping and its bindings, as a JSON list.
    #[prost(string, tag = 1)]
    pub source: String,
    #[prost(message, required, tag = 2)]
    pub scan: GroupScan,
}

impl GroupErrand {
    /// Each message is a `ReadGroupsResponse`.
    pub async fn run(self, opened: &Opened, slices: &[Slice]) -> Result<Messages> {
        let (view, environment) = (opened.view.clone(), opened.environment.clone());
        let compile = move |_: &_| {
            let (query, runtime_mappings, definition, bindings): (_, _, Json, String) =
                serde_json::from_str(&self.source).map_err(Error::internal)?;
            let grouping = Bindings::parse(&bindings)?.compile(&definition, environment.now)?;
            let selection = Selection::new(view, &Query::parse(query)?, &runtime_mappings, environment)?;
            Grouper::new(Arc::new(selection), grouping, &definition)
        };
        let answers = opened.session.run(compile).await?.scan(&opened.session, self.scan, slices)?;
        Ok(answers.map_ok(|answer| ReadGroupsResponse { answer: Some(answer) }.encode_to_vec().into()).boxed())
    }
}

/// One scan, which its partitions share.
struct Task {
    grouper: Arc<Grouper>,
    scan: GroupScan,
    /// The memory that the groups of one partition may take.
    share: usize,
    totals: Mutex<ScanTotals>,
}

impl Task {
    fn new_groups(&self) -> Groups {
        let new = if self.scan.locates { Groups::locating } else { Groups::new };
        let groups = new(&self.grouper.grouping, MOST_MEMORY).partition(self.scan.partition_bits, self.scan.partition);
        if self.scan.keys.is_empty() { groups } else { groups.only(&self.scan.keys) }
    }
}

struct Partition {
    task: Arc<Task>,
    groups: Option<Groups>,
    /// What the wanted keys take before any row has come.
    empty_memory: usize,
    /// Empty unless the groups are being sent.
    unsent: Range<GroupId>,
}

impl Consumer for Partition {
    fn skips(&mut self, rows: &Rows<'_>) -> Result<bool> {
        let Task { grouper, scan, .. } = &*self.task;
        let index = &grouper.selection.view().targets()[rows.place().index].record.uuid;
        Ok((!scan.indices.is_empty() && !scan.indices.contains(index))
            || (!scan.locations.is_empty() && !rows.at(&scan.locations).has_true()))
    }

    fn consume(&mut self, rows: &Rows<'_>, matched: &BooleanBuffer) -> Result<Option<Vec<u8>>> {
        let locations = &self.task.scan.locations;
        let matched = &if locations.is_empty() { matched.clone() } else { matched & &rows.at(locations) };
        let groups = self.groups.get_or_insert_with(|| {
            let groups = self.task.new_groups();
            self.empty_memory = groups.memory();
            groups
        });
        // Few groupings ask for addresses, so the column is read only when one does. A failure to read it shows below.
        let seq_nos = std::cell::OnceCell::new();
        let read = || Column::raw(Kind::Long, rows.array(SEQ_NO)?.as_ref(), rows.count());
        let address =
            |row| seq_nos.get_or_init(read).as_ref().ok().and_then(|column| column.first_long(row)).unwrap_or(0) as u64;
        groups.update(&self.task.grouper.input.part(rows, matched, &address)?, matched)?;
        seq_nos.into_inner().transpose()?;
        self.task.totals.lock().rows += matched.count_set_bits() as u64;
        if groups.memory() > self.empty_memory + self.task.share { self.finish() } else { Ok(None) }
    }

    fn finish(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(groups) = self.groups.take() else { return Ok(None) };
        if !self.has_more_to_send() {
            self.task.totals.lock().keyless_rows += groups.keyless_rows();
            self.unsent = groups.ids();
        }
        let page = groups.encode(&mut self.unsent, PAGE_BYTES);
        self.groups = self.has_more_to_send().then_some(groups);
        Ok(page)
    }

    fn has_more_to_send(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn memory(&self) -> usize {
        self.groups.as_ref().map_or(0, Groups::memory)
    }
}
