//! Shards on a store in memory, with helpers to write and read documents.

mod cases;
mod model;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use roaring::RoaringBitmap;
use sluicer_error::Result;
use sluicer_journal::faults::FaultyStore;
use sluicer_proto::internal::shard::v1::{AppendRequest, AppendResponse, Operation, OperationKind, ShardId};
use sluicer_segment::{ID, SEQ_NO, SOURCE, VERSION, bitmap};

use super::env::{Env, Limits};
use super::live::Shard;
use super::part::Part;
use super::plan::Effort;
use super::registry::Registry;
use super::working::Working;

const FOLDER: &str = "indices/uuid/0";

#[derive(Clone, Debug, PartialEq)]
struct Document {
    seq_no: i64,
    version: i64,
    source: String,
}

type Documents = BTreeMap<String, Document>;

struct Rig {
    store: Arc<FaultyStore>,
    registry: Arc<Registry>,
}

impl Rig {
    fn new(seed: u64, limits: Limits) -> Self {
        let working = Working(sluicer_rpc::Sled::temporary().unwrap());
        let store = FaultyStore::new(seed);
        Self { registry: Arc::new(Registry::new(Env::new(store.store(), working, limits))), store }
    }

    /// Another process with the same store and sled folder.
    fn restarted(&self) -> Self {
        let old = &self.registry.env;
        let env = Env::new(self.store.store(), old.working.clone(), old.limits.clone());
        Self { store: self.store.clone(), registry: Arc::new(Registry::new(env)) }
    }

    async fn try_shard(&self) -> Result<Arc<Shard>> {
        self.registry.shard(&shard_id()).await
    }

    async fn shard(&self) -> Arc<Shard> {
        self.try_shard().await.unwrap()
    }

    async fn append(&self, request: AppendRequest) -> Result<AppendResponse> {
        self.try_shard().await?.append(request).await
    }

    async fn put(&self, id: &str, source: &str) -> Result<AppendResponse> {
        self.append(request(vec![operation(OperationKind::Index, id)], source)).await
    }

    async fn documents(&self) -> Documents {
        let parts = self.shard().await.snapshot(None).1;
        read(&parts, parts.iter().map(|part| part.live_from(0))).await
    }

    async fn files(&self, folder: &str) -> Vec<String> {
        let files = self.store.store().list(&format!("{FOLDER}/{folder}")).await.unwrap();
        files.into_iter().map(|file| format!("{FOLDER}/{folder}/{}", file.name)).collect()
    }
}

async fn seal(shard: Arc<Shard>) -> Result<()> {
    shard.seal(shard.sealing.clone().lock_owned().await).await
}

async fn merge(shard: Arc<Shard>, effort: Effort) -> Result<()> {
    shard.merge(shard.merging.clone().lock_owned().await, effort).await
}

async fn tidy(shard: Arc<Shard>) -> Result<()> {
    shard.tidy(shard.tidying.clone().lock_owned().await).await
}

fn shard_id() -> ShardId {
    ShardId { index_uuid: "uuid".into(), number: 0 }
}

/// The tests keep every operation's id in it, from which [`request`] makes the rows.
fn operation(kind: OperationKind, id: &str) -> Operation {
    Operation { kind: kind.into(), id: id.into(), ..Operation::default() }
}

/// Every row gets `source`. They come in batches of up to three.
fn request(operations: Vec<Operation>, source: &str) -> AppendRequest {
    let with_rows = operations.iter().filter(|operation| operation.kind() != OperationKind::Delete);
    let ids: Vec<_> = with_rows.map(|operation| operation.id.as_str()).collect();
    let batches = ids.chunks(3).map(|ids| batch(ids, source)).collect();
    AppendRequest { shard: Some(shard_id()), batches, operations, index_name: "logs".into(), ..Default::default() }
}

/// One column changes its shape from batch to batch, in each of the ways that a mapping allows.
fn batch(ids: &[&str], source: &str) -> Bytes {
    let mut columns: Vec<(_, ArrayRef)> = vec![
        (ID, Arc::new(StringArray::from(ids.to_vec()))),
        (SOURCE, Arc::new(BinaryArray::from(vec![source.as_bytes(); ids.len()]))),
    ];
    match source.bytes().last().unwrap_or(0) % 4 {
        0 => columns.push(("n", Arc::new(Int64Array::from(vec![1; ids.len()])))),
        1 => columns.push(("n", Arc::new(Float64Array::from(vec![1.5; ids.len()])))),
        2 => {
            let lists = ids.iter().map(|_| Some([Some(1), Some(2)]));
            columns.push(("n", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))));
        }
        _ => {}
    }
    sluicer_mapping::encode_batch(&RecordBatch::try_from_iter(columns).unwrap()).unwrap()
}

/// Fails if an id is there twice.
async fn read(parts: &[Part], rows: impl Iterator<Item = RoaringBitmap>) -> Documents {
    let mut documents = Documents::new();
    for (part, rows) in parts.iter().zip(rows) {
        let batch = part.rows.reader.rows(&[ID, SOURCE, SEQ_NO, VERSION], &rows).await.unwrap();
        for row in 0..batch.num_rows() {
            let source = String::from_utf8(batch[SOURCE].as_binary::<i32>().value(row).into()).unwrap();
            let number = |name| batch[name].as_primitive::<Int64Type>().value(row);
            let document = Document { seq_no: number(SEQ_NO), version: number(VERSION), source };
            assert_eq!(documents.insert(batch[ID].as_string::<i32>().value(row).into(), document), None);
        }
    }
    documents
}

/// The documents added and removed since a cursor, or `None` if it is too old.
async fn changes(shard: &Shard, since: u64) -> Option<(Documents, Documents)> {
    let (snapshot, parts) = shard.snapshot(Some(since));
    let added = read(&parts, snapshot.parts.iter().map(|part| bitmap::decode(&part.added).unwrap())).await;
    let removed = read(&parts, snapshot.parts.iter().map(|part| bitmap::decode(&part.removed).unwrap())).await;
    (!snapshot.too_old).then_some((added, removed))
}
