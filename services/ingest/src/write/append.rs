//! Sends rows and deletes to their shards.
//!
//! A request with an id may be a retry, and may then build other rows than it did at first. So each append journals a
//! memo of the operations that it holds, and results are read by that memo, not by what was sent this time.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use bytes::Bytes;
use indexmap::IndexMap;
use prost::Message;
use sluicer_catalog::IndexRecord;
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::{SOURCE, concat, encode_batch, is_packed};
use sluicer_proto::ingest::v1::OperationResult;
use sluicer_proto::internal::shard::v1::{self as shard, AppendRequest, AppendResponse, Clash, OperationKind};
use sluicer_rpc::from_status;

use super::Writer;
use super::batch::Batch;
use super::results::{Results, dropped, failed, from_shard, is_conflict};
use super::target::shard_id;

pub const REQUEST_ID_REUSED: &str = "request_id_reused_exception";

/// One change to one document.
pub struct Write {
    pub op: u32,
    pub id: String,
    /// Its row among those of its load. A delete has none.
    pub row: Option<u32>,
    /// What happens if its id is taken. Unspecified for a generated id.
    pub clash: Clash,
    pub operation: shard::Operation,
}

impl Write {
    pub fn is_generated(&self) -> bool {
        self.clash == Clash::Unspecified
    }

    /// A conflict is no failure where a table chooses between two rows, or where a replay was stored before.
    pub fn judge(&self, batch: &Batch, result: OperationResult) -> OperationResult {
        let may_lose = || match self.clash {
            Clash::Unspecified => batch.op(self.op).replay().is_some(),
            Clash::Replace => false,
            Clash::KeepFirst | Clash::GreatestVersion => true,
        };
        if is_conflict(&result) && may_lose() { dropped() } else { result }
    }
}

/// All that a batch has for one shard.
pub struct Load {
    pub index: Arc<IndexRecord>,
    pub shard: u32,
    batches: Vec<RecordBatch>,
    row_count: u32,
    pub writes: Vec<Write>,
    /// The numbers of the update operations, in order.
    pub updates: Vec<u32>,
}

#[derive(Default)]
pub struct Loads(pub IndexMap<(String, u32), Load>);

impl Loads {
    pub fn of(&mut self, index: &Arc<IndexRecord>, shard: u32) -> &mut Load {
        self.0.entry((index.uuid.clone(), shard)).or_insert_with(|| {
            let (batches, writes, updates) = Default::default();
            Load { index: index.clone(), shard, batches, row_count: 0, writes, updates }
        })
    }
}

/// For each write, how far its operation's number is from that of the write before.
#[derive(Message)]
struct Memo {
    #[prost(uint32, repeated, tag = 1)]
    steps: Vec<u32>,
}

impl Memo {
    fn of(writes: &[Write]) -> Self {
        let steps = writes.iter().scan(0, |last, write| Some(write.op - std::mem::replace(last, write.op)));
        Self { steps: steps.collect() }
    }

    fn operations(&self) -> impl Iterator<Item = u32> {
        self.steps.iter().scan(0, |number, step| {
            *number += step;
            Some(*number)
        })
    }
}

impl Load {
    pub fn add_rows(&mut self, rows: RecordBatch, mut writes: Vec<Write>) {
        writes.iter_mut().for_each(|write| write.row = write.row.map(|row| row + self.row_count));
        self.row_count += rows.num_rows() as u32;
        self.batches.push(rows);
        self.writes.append(&mut writes);
    }

    /// Sends one append.
    pub async fn send(&self, writer: &Writer, batch: &Batch, step: &str, parcel: Parcel) -> Result<AppendResponse> {
        let request = AppendRequest {
            shard: Some(shard_id(&self.index, self.shard)),
            index_name: self.index.name.clone(),
            batches: parcel.rows.iter().map(encode_batch).collect::<Result<_>>()?,
            operations: parcel.operations,
            memo: parcel.memo,
            ..AppendRequest::default()
        };
        drop(parcel.rows);
        send(writer, batch, step, request).await
    }

    /// Applies `writes`, which are in the order of their operations.
    pub async fn append(&mut self, writer: &Writer, batch: &Batch, wave: usize, mut writes: Vec<Write>) -> Appended {
        let response = async {
            let parcel = self.pack(&mut writes, batch)?;
            self.send(writer, batch, &wave.to_string(), parcel).await
        };
        Appended { response: response.await, writes }
    }

    fn pack(&mut self, writes: &mut [Write], batch: &Batch) -> Result<Parcel> {
        let is_all_new = writes.iter().all(|write| write.operation.kind() == OperationKind::Generated);
        let operations = writes.iter_mut().filter(|_| !is_all_new).map(|write| std::mem::take(&mut write.operation));
        let operations = operations.collect();
        let memo = if batch.fingerprint.is_empty() { Bytes::new() } else { Memo::of(writes).encode_to_vec().into() };
        Ok(Parcel { rows: self.rows_of(writes)?, operations, memo })
    }

    /// The rows of `writes`, in their order.
    pub fn rows_of(&mut self, writes: &[Write]) -> Result<Vec<RecordBatch>> {
        let wanted = || writes.iter().filter_map(|write| write.row);
        Ok(match wanted().next() {
            None => Vec::new(),
            Some(_) if wanted().eq(0..self.row_count) => std::mem::take(&mut self.batches),
            Some(_) => {
                // Rows that are picked from a packed column would take all its blocks along.
                if self.batches.len() > 1 || is_packed(self.batches[0][SOURCE].data_type()) {
                    self.batches = vec![concat(&self.batches)?];
                }
                let wanted = UInt32Array::from_iter_values(wanted());
                vec![take_record_batch(&self.batches[0], &wanted).map_err(Error::internal)?]
            }
        })
    }
}

/// Sends `request` under the batch's id. `step` tells the appends of one batch to a shard apart.
async fn send(writer: &Writer, batch: &Batch, step: &str, mut request: AppendRequest) -> Result<AppendResponse> {
    let request_id = &batch.request.request_id;
    if !request_id.is_empty() {
        (request.request_id, request.fingerprint) = (format!("{step}:{request_id}"), batch.fingerprint.clone());
    }
    match writer.shards().append(request).await.map_err(from_status) {
        // The operations are checked already, so that leaves the id for a shard to find fault with.
        Err(error) if error.kind() == Kind::Invalid && !request_id.is_empty() => {
            let reason = format!("request id [{request_id}] was already used with other content");
            Err(Error::invalid(REQUEST_ID_REUSED, reason).caused_by(error))
        }
        response => response.map(tonic::Response::into_inner),
    }
}

/// What a shard answered to this step of an earlier try of the request, if it had one.
pub async fn ask_for(
    writer: &Writer,
    batch: &Batch,
    index: &IndexRecord,
    shard: u32,
    step: &str,
) -> Result<Option<AppendResponse>> {
    let request = AppendRequest { shard: Some(shard_id(index, shard)), recall_only: true, ..Default::default() };
    match send(writer, batch, step, request).await {
        Err(error) if error.kind() == Kind::NotFound => Ok(None),
        response => Ok(Some(response?).filter(|response| response.replayed)),
    }
}

/// The result of each write, in order. It goes on for ever, since new rows are only counted.
fn outcomes(response: AppendResponse) -> impl Iterator<Item = OperationResult> {
    let created = (response.first_seq_no..).map(|seq_no| shard::OperationResult {
        outcome: shard::Outcome::Created.into(),
        seq_no,
        version: 1,
        error: None,
    });
    response.results.into_iter().chain(created).map(from_shard)
}

/// Each operation that the first request with this id held, and its result.
pub fn replayed_results(response: AppendResponse) -> Result<Vec<(u32, OperationResult)>> {
    let memo = Memo::decode(response.memo.clone()).map_err(Error::internal)?;
    Ok(memo.operations().zip(outcomes(response)).collect())
}

pub fn left_out() -> OperationResult {
    let reason = "the first request with this id did not apply this operation; send it with a new id";
    failed(&Error::new(Kind::Unavailable, "operation_left_out_exception", reason))
}

/// The content of one append.
pub struct Parcel {
    pub rows: Vec<RecordBatch>,
    pub operations: Vec<shard::Operation>,
    pub memo: Bytes,
}

pub struct Appended {
    writes: Vec<Write>,
    response: Result<AppendResponse>,
}

impl Appended {
    pub fn report(self, batch: &Batch, index: &str, results: &mut Results) {
        let index_position = results.position_of(index);
        let mut set = |op, id, result| results.set(op, OperationResult { index_position, id, ..result });
        let replayed = match self.response {
            Ok(response) if !response.replayed => {
                for (write, result) in self.writes.into_iter().zip(outcomes(response)) {
                    let result = write.judge(batch, result);
                    set(write.op, write.id, result);
                }
                return;
            }
            response => response.and_then(replayed_results),
        };
        let replayed = match replayed {
            Ok(replayed) => replayed,
            Err(error) => return self.writes.into_iter().for_each(|write| set(write.op, write.id, failed(&error))),
        };
        let mut writes = self.writes.into_iter().peekable();
        for (number, result) in replayed {
            while let Some(write) = writes.next_if(|write| write.op < number) {
                set(write.op, write.id, left_out());
            }
            let op = batch.op(number);
            let (result, id) = match writes.next_if(|write| write.op == number) {
                Some(write) => (write.judge(batch, result), write.id),
                None => (result, op.id().map_or_else(|| op.generated_id(), String::from)),
            };
            set(number, id, result);
        }
        writes.for_each(|write| set(write.op, write.id, left_out()));
    }
}
