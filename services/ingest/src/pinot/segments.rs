//! Segments, in Pinot's sense: each is a named load, and all the other rows of a table are one more.
//!
//! A segment's name has its first and last time, which are known only after its load. So the load has a random name,
//! and a record in the catalog gives it the one that people see. A load that lacks the record goes by its own name.

use foldhash::HashSet;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use sluicer_catalog::{Entry, IndexRecord, Privilege, Snapshot, Transaction, now_millis};
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1 as pb;
use sluicer_proto::ingest::v1::load_service_client::LoadServiceClient;
use sluicer_rpc::{client, from_status};
use sluicer_table::Counts;
use xxhash_rust::xxh3::xxh3_128;

use super::rows::{self, Rows};
use super::{Opened, Pinot, definitions};
use crate::shard::{LOAD_COLUMN, MARK_COLUMN, set_key};

const FILE_PREFIX: &str = "loaded_file_";

/// Stored under the uuid of its index, a slash, and the name of its load.
#[derive(Serialize, Deserialize)]
struct SegmentRecord {
    name: String,
    latest_millis: Option<i64>,
}

impl Entry for SegmentRecord {
    const KIND: &'static str = "table_segment";
}

pub struct Segment {
    pub load: pb::NamedLoad,
    pub name: String,
    /// Its greatest time, if that is known.
    pub latest_millis: Option<i64>,
}

impl Segment {
    pub fn is_loaded_file(&self) -> bool {
        self.name.starts_with(FILE_PREFIX)
    }
}

/// A table that adds rows up has a segment for each file of an unnamed load, and so knows the files that it has taken.
pub fn file_segment_name(identity: &str) -> String {
    format!("{FILE_PREFIX}{:032x}", xxh3_128(identity.as_bytes()))
}

fn record_name(index: &IndexRecord, load: &str) -> String {
    format!("{}/{load}", index.uuid)
}

fn appended_name(opened: &Opened) -> String {
    format!("{}__appended", opened.step.table().config.name)
}

/// Deletes the records of the index's loads whose names are chosen.
pub fn forget(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    index: &IndexRecord,
    is_chosen: impl Fn(&str) -> bool,
) -> Result<()> {
    let prefix = record_name(index, "");
    for (name, _) in snapshot.list::<SegmentRecord>()? {
        if name.strip_prefix(&prefix).is_some_and(&is_chosen) {
            transaction.delete::<SegmentRecord>(name);
        }
    }
    Ok(())
}

/// Tells the rows that belong to none of `segments`, by their value of [`LOAD_COLUMN`].
pub fn outside<'s>(segments: impl IntoIterator<Item = &'s Segment>) -> impl Fn(Option<i64>) -> bool {
    let keys: HashSet<_> = segments.into_iter().map(|segment| set_key(&segment.load.name)).collect();
    move |key| key.is_none_or(|key| !keys.contains(&key))
}

impl Pinot {
    pub(super) async fn name_segment(&self, opened: &Opened, load: &str, counts: &Counts) -> Result<String> {
        let times = counts.times().map(|(earliest, latest)| format!("{earliest}_{latest}_")).unwrap_or_default();
        let (prefix, now) = (format!("{}_{times}", opened.step.table().config.name), now_millis());
        let update = self.0.catalog.update(|snapshot, transaction| {
            let records = snapshot.list::<SegmentRecord>()?;
            let mut names = (now..).map(|millis| format!("{prefix}{millis}"));
            let name = names.find(|name| records.iter().all(|(_, record)| record.name != *name)).unwrap_or_default();
            let record = SegmentRecord { name, latest_millis: opened.step.latest_millis(counts) };
            transaction.put(&record_name(&opened.index, load), &record).map(|()| record.name)
        });
        // The rows are stored, so an error now would invite a second upload of them.
        Ok(update.await.inspect_err(|error| tracing::warn!(%error, "cannot name a segment")).unwrap_or(load.into()))
    }

    /// Oldest first.
    pub(super) async fn segments(&self, index: &IndexRecord) -> Result<Vec<Segment>> {
        let request = pb::ListLoadsRequest { index: index.name.clone(), ..Default::default() };
        // Opening the table checked the caller's privilege, which need not be the one for listing.
        let mut service = client!(self.0.node, LoadServiceClient);
        let listed = sluicer_rpc::CallContext::system().scope(service.list_loads(request)).await;
        let mut loads = listed.map_err(from_status)?.into_inner().loads;
        loads.sort_by_key(|load| load.loaded_at_millis);
        let snapshot = self.0.catalog.current().await?;
        let segment = |load: pb::NamedLoad| {
            let record = snapshot.get::<SegmentRecord>(&record_name(index, &load.name))?;
            let name = record.as_ref().map_or(&load.name, |record| &record.name).clone();
            Ok(Segment { load, name, latest_millis: record.and_then(|record| record.latest_millis) })
        };
        loads.into_iter().map(segment).collect()
    }

    pub(super) async fn describe_segments(
        &self,
        request: &pb::ListSegmentsRequest,
    ) -> Result<pb::ListSegmentsResponse> {
        let opened = self.open(&request.table, Privilege::Monitor).await?;
        // Counted first, so that an upload which lands in between is not taken for appended rows.
        let all_rows = Rows::open(&self.0.node, &opened.index).await?.count()?;
        let describe = |Segment { load, name, .. }| pb::TableSegment {
            name,
            rows: load.rows,
            created_millis: load.loaded_at_millis,
        };
        let mut segments: Vec<_> = self.segments(&opened.index).await?.into_iter().map(describe).collect();
        let rows = all_rows.saturating_sub(segments.iter().map(|segment| segment.rows).sum());
        segments.push(pb::TableSegment { name: appended_name(&opened), rows, created_millis: 0 });
        segments.retain(|segment| segment.rows > 0);
        // The appended rows have no time, and come last.
        let place = |segment: &pb::TableSegment| format!("{:020}{}", (segment.created_millis - 1) as u64, segment.name);
        let (segments, next_page_token) = sluicer_proto::page(segments, request.page_size, &request.page_token, place);
        Ok(pb::ListSegmentsResponse {
            r#type: definitions::describe_type(opened.step.table()).into(),
            segments,
            next_page_token,
        })
    }

    pub(super) async fn remove_segments(&self, request: pb::DeleteSegmentsRequest) -> Result<u64> {
        let opened = self.open(&request.table, Privilege::Delete).await?;
        // Opened first, so that the rows of an upload which lands in between are not among them.
        let stored = Rows::open(&self.0.node, &opened.index).await?;
        let (segments, appended) = (self.segments(&opened.index).await?, appended_name(&opened));
        let is_known = |name: &&String| **name == appended || segments.iter().any(|segment| segment.name == **name);
        if let Some(name) = request.segments.iter().find(|name| !is_known(name)) {
            return Err(Error::not_found(format!("the table [{}] has no segment [{name}]", request.table)));
        }
        let is_chosen = |name: &String| request.all || request.segments.contains(name);
        let mut deleted = self.drop_segments(&opened.index, segments.iter().filter(|own| is_chosen(&own.name))).await?;
        if is_chosen(&appended) {
            let (is_appended, mut batches) = (outside(&segments), stored.stream(&[LOAD_COLUMN]));
            while let Some(batch) = batches.try_next().await? {
                let load = rows::number(&batch, LOAD_COLUMN);
                deleted += rows::delete(&self.0.node, &opened.index, &batch, |row| is_appended(load(row))).await?;
            }
            if opened.step.remembers_deletes() {
                let mut batches = stored.stream_hidden(&[LOAD_COLUMN, MARK_COLUMN]);
                while let Some(batch) = batches.try_next().await? {
                    let (load, mark) = (rows::number(&batch, LOAD_COLUMN), rows::number(&batch, MARK_COLUMN));
                    let is_doomed = |row| mark(row).is_some() && is_appended(load(row));
                    rows::delete(&self.0.node, &opened.index, &batch, is_doomed).await?;
                }
            }
        }
        Ok(deleted)
    }

    /// Gives how many rows they had.
    pub(super) async fn drop_segments(
        &self,
        index: &IndexRecord,
        segments: impl Iterator<Item = &Segment>,
    ) -> Result<u64> {
        let names: Vec<_> = segments.map(|segment| segment.load.name.clone()).collect();
        if names.is_empty() {
            return Ok(0);
        }
        let request = pb::DeleteLoadsRequest { index: index.name.clone(), names: names.clone() };
        let reply =
            client!(self.0.node, LoadServiceClient).delete_loads(request).await.map_err(from_status)?.into_inner();
        let is_gone = |load: &str| names.iter().any(|name| name == load);
        self.0.catalog.update(|snapshot, transaction| forget(snapshot, transaction, index, is_gone)).await?;
        Ok(reply.rows_deleted)
    }
}
