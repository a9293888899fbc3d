//! Deciding the requests of one group commit. Each sees those before it, and the shard sees none until all are durable.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use prost::Message;
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::is_packed;
use sluicer_proto::internal::shard::v1::{
    AppendRequest, AppendResponse, Operation, OperationKind, OperationResult, Outcome, VersionType,
};
use sluicer_rpc::error_to_proto;
use sluicer_segment::{Detail, ID, SEQ_NO, SOURCE, VERSION};

use super::change::{Batch, Change};
use super::format::{Receipt, Record, Removal, Write, corrupt};
use super::live::Shard;
use super::recent::note;
use super::rules::{Current, next_version};

/// A request whose rows are decoded and agree with its operations.
pub struct Append {
    request: AppendRequest,
    batches: Vec<Batch>,
    rows: usize,
}

impl Append {
    pub fn new(mut request: AppendRequest) -> Result<Self> {
        let batches: Vec<_> = request.batches.drain(..).map(Batch::decode).collect::<Result<_>>()?;
        batches.iter().try_for_each(check_columns)?;
        request.operations.iter().try_for_each(check_operation)?;
        let rows = batches.iter().map(|batch| batch.rows.num_rows()).sum();
        let wanted = request.operations.iter().filter(|operation| operation.kind() != OperationKind::Delete).count();
        if !request.operations.is_empty() && wanted != rows {
            return Err(Error::illegal_argument(format!(
                "the operations need [{wanted}] rows, and there are [{rows}]"
            )));
        }
        Ok(Self { request, batches, rows })
    }

    /// Each operation with its id.
    fn operations(&self) -> Vec<(&Operation, &str)> {
        let columns = self.batches.iter().filter_map(|batch| batch.rows.column_by_name(ID));
        let mut row_ids = columns.flat_map(|ids| ids.as_string::<i32>().iter().flatten());
        let operations = self.request.operations.iter().map(|operation| match operation.kind() {
            OperationKind::Delete => (operation, operation.id.as_str()),
            _ => (operation, row_ids.next().expect("the rows were counted")),
        });
        operations.collect()
    }
}

pub fn check_columns(batch: &Batch) -> Result<()> {
    for (name, wanted) in [(ID, DataType::Utf8), (SOURCE, DataType::Binary)] {
        let column = batch.rows.column_by_name(name);
        let column = column.filter(|own| *own.data_type() == wanted || (name == SOURCE && is_packed(own.data_type())));
        if column.is_none_or(|column| column.null_count() > 0) {
            return Err(Error::illegal_argument(format!("every row needs a value of type [{wanted}] in [{name}]")));
        }
    }
    match [SEQ_NO, VERSION].into_iter().find(|name| batch.rows.column_by_name(name).is_some()) {
        Some(name) => Err(Error::illegal_argument(format!("only the shard may write the column [{name}]"))),
        None => Ok(()),
    }
}

fn check_operation(operation: &Operation) -> Result<()> {
    if operation.kind() == OperationKind::Unspecified {
        return Err(Error::illegal_argument("an operation has no [kind]"));
    }
    if operation.version_type() != VersionType::Unspecified && operation.version.is_none() {
        return Err(Error::illegal_argument("an operation with an external [version_type] has no [version]"));
    }
    Ok(())
}

pub struct Group<'a> {
    shard: &'a Shard,
    next_seq_no: u64,
    /// The ids and request ids that the group has written so far.
    written: HashMap<&'a str, Current>,
    receipts: HashMap<&'a str, Bytes>,
    pub changes: Vec<Change>,
}

/// The ids of one request as its operations change them.
type Ids<'a> = HashMap<&'a str, Current>;

impl<'a> Group<'a> {
    /// The caller holds the shard's journal until the group is committed, so the shard does not change meanwhile.
    pub fn new(shard: &'a Shard) -> Self {
        let next_seq_no = shard.state.read().next_seq_no;
        Self { shard, next_seq_no, written: HashMap::default(), receipts: HashMap::default(), changes: Vec::new() }
    }

    /// After an error, the group is as it was.
    pub async fn add(&mut self, append: &'a Append) -> Result<AppendResponse> {
        let request = &append.request;
        if let Some(response) = self.replay(request)? {
            return Ok(response);
        }
        let first_seq_no = self.next_seq_no;
        let mut write = Write { first_seq_no, next_seq_no: first_seq_no, ..Write::default() };
        let operations = append.operations();
        let mut ids = self.look_up(&operations).await?;
        let results = decide(request, &operations, &mut ids, &mut write);
        if operations.is_empty() {
            write.next_seq_no += append.rows as u64;
        }
        if results.iter().all(|result| result.outcome() == Outcome::Created && result.version == 1) {
            (write.row_offsets, write.row_versions) = Default::default();
        }
        let response = AppendResponse { results, first_seq_no: first_seq_no as i64, ..AppendResponse::default() };
        let receipt = (!request.request_id.is_empty()).then(|| {
            let response = AppendResponse { replayed: true, memo: request.memo.clone(), ..response.clone() };
            Bytes::from(Receipt { fingerprint: request.fingerprint.clone(), response }.encode_to_vec())
        });
        let next_seq_no = write.next_seq_no;
        if next_seq_no > first_seq_no || receipt.is_some() {
            write.batches = append.batches.len() as u32;
            write.receipt = receipt.clone().map(|receipt| note(&request.request_id, receipt));
            self.changes.push(Change::new(&self.shard.env, Record::Write(write), append.batches.clone())?);
        }
        self.next_seq_no = next_seq_no;
        match self.written.is_empty() {
            true => self.written = ids,
            false => self.written.extend(ids),
        }
        self.receipts.extend(receipt.map(|receipt| (request.request_id.as_str(), receipt)));
        Ok(response)
    }

    pub fn replay(&self, request: &AppendRequest) -> Result<Option<AppendResponse>> {
        let id = request.request_id.as_str();
        let Some(receipt) =
            self.receipts.get(id).cloned().or_else(|| self.shard.state.read().receipts.get(id).cloned())
        else {
            return Ok(None);
        };
        let receipt = Receipt::decode(receipt).map_err(|cause| corrupt(&self.shard.folder, cause))?;
        if receipt.fingerprint != request.fingerprint {
            return Err(Error::illegal_argument(format!("request id [{id}] was already used with other content")));
        }
        Ok(Some(receipt.response))
    }

    async fn look_up(&self, operations: &[(&Operation, &'a str)]) -> Result<Ids<'a>> {
        let mut ids = Ids::with_capacity_and_hasher(operations.len(), Default::default());
        let mut unknown = Vec::new();
        for &(operation, id) in operations {
            let written = self.written.get(id).copied();
            let is_first = ids.insert(id, written.unwrap_or_default()).is_none();
            if is_first && written.is_none() && operation.kind() != OperationKind::Generated {
                unknown.push(id);
            }
        }
        let found = self.shard.find(&unknown, Detail::Version).await?;
        let state = self.shard.state.read();
        for (id, found) in unknown.into_iter().zip(found) {
            let tombstone = || Some(i64::from_le_bytes(*state.tombstones.get(id)?.first_chunk()?));
            match found {
                Some(live) => ids.insert(id, Current::Live { seq_no: live.seq_no as u64, version: live.version }),
                None => tombstone().and_then(|version| ids.insert(id, Current::Deleted { version })),
            };
        }
        Ok(ids)
    }
}

fn decide<'a>(
    request: &AppendRequest,
    operations: &[(&Operation, &'a str)],
    ids: &mut Ids<'a>,
    write: &mut Write,
) -> Vec<OperationResult> {
    let mut failed = HashSet::default();
    let results = operations.iter().map(|&(operation, id)| {
        let current = ids.entry(id).or_default();
        let after_failure = !failed.is_empty() && failed.remove(id);
        let version = if operation.chained && after_failure {
            Err("the previous operation on this document failed".into())
        } else {
            next_version(operation, *current)
        };
        let takes_row = operation.kind() != OperationKind::Delete;
        if takes_row {
            write.row_offsets.push(if version.is_ok() { (write.next_seq_no - write.first_seq_no) as i64 } else { -1 });
            write.row_versions.push(*version.as_ref().unwrap_or(&0));
        }
        match version {
            Ok(version) => accept(write, id, current, version, takes_row),
            Err(reason) => {
                failed.insert(id);
                OperationResult { error: Some(error_to_proto(&conflict(request, id, &reason))), ..Default::default() }
            }
        }
    });
    results.collect()
}

fn accept(write: &mut Write, id: &str, current: &mut Current, version: i64, takes_row: bool) -> OperationResult {
    let seq_no = write.next_seq_no;
    write.next_seq_no += 1;
    let outcome = match (*current, takes_row) {
        (Current::Live { .. }, true) => Outcome::Updated,
        (Current::Live { .. }, false) => Outcome::Deleted,
        (_, true) => Outcome::Created,
        (_, false) => Outcome::NotFound,
    };
    if let Current::Live { seq_no: row, .. } = *current {
        write.removals.push(Removal { at: seq_no, row });
    }
    if takes_row {
        *current = Current::Live { seq_no, version };
    } else {
        *current = Current::Deleted { version };
        write.tombstones.push(note(id, version.to_le_bytes().to_vec()));
    }
    OperationResult { outcome: outcome.into(), seq_no: seq_no as i64, version, error: None }
}

fn conflict(request: &AppendRequest, id: &str, reason: &str) -> Error {
    let shard = request.shard.clone().unwrap_or_default();
    Error::new(Kind::Conflict, "version_conflict_engine_exception", format!("[{id}]: version conflict, {reason}"))
        .with("index_uuid", shard.index_uuid)
        .with("shard", shard.number.to_string())
        .with("index", request.index_name.as_str())
}
