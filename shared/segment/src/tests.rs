use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Float64Array, Int64Array, ListBuilder, RecordBatch, StringArray, StringBuilder, UInt32Array,
};
use arrow::compute::{cast, concat_batches, take_record_batch};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use roaring::RoaringBitmap;
use sluicer_error::{Kind, Result};
use sluicer_journal::faults::{Faults, FaultyStore};
use sluicer_mapping::pack_sources;
use sluicer_proto::internal::shard::v1::{Part, ReadPartRequest, ReadPartResponse, Segment};

use crate::*;

const ROWS: u32 = 10_000;
const COLUMNS: [&str; 7] = [ID, SOURCE, VERSION, "url.path", "method", "price", "tags"];

fn source(n: u32) -> String {
    format!(r#"{{"n":{n},"padding":"{:040}"}}"#, u64::from(n) * 2_654_435_761)
}

fn sample() -> RecordBatch {
    let strings = |value: fn(u32) -> Option<String>| Arc::new(StringArray::from_iter((0..ROWS).map(value))) as ArrayRef;
    let mut tags = ListBuilder::new(StringBuilder::new());
    (0..ROWS).for_each(|n| tags.append_value((0..n % 3).map(|tag| Some(format!("tag{tag}")))));
    let columns = [
        strings(|n| Some(format!("id{n}"))),
        Arc::new(BinaryArray::from_iter_values((0..ROWS).map(source))),
        Arc::new(Int64Array::from_iter_values((0..ROWS).map(|n| i64::from(n) + 1))),
        strings(|n| Some(format!("/{n:0250}"))),
        strings(|n| ["GET", "PUT"].get(n as usize % 3).map(|&method| method.into())),
        Arc::new(Float64Array::from_iter((0..ROWS).map(|n| (n % 2 == 1).then_some(f64::from(n) / 2.0)))),
        Arc::new(tags.finish()),
    ];
    RecordBatch::try_from_iter_with_nullable(COLUMNS.into_iter().zip(columns).map(|(name, own)| (name, own, true)))
        .unwrap()
}

fn encode(batch: &RecordBatch) -> (Segment, Bytes) {
    let mut writer = SegmentWriter::new(batch.schema(), ROWS).unwrap();
    writer.write(&batch.slice(0, 100)).unwrap();
    // Packed rows: whole blocks, and then some of their rows.
    writer.write(&pack_sources(batch.slice(100, 5000)).unwrap()).unwrap();
    writer.write(&pack_sources(batch.clone()).unwrap().slice(5100, ROWS as usize - 5100)).unwrap();
    writer.finish("s.parquet".into()).unwrap()
}

pub async fn stored(segment: Segment, file: Bytes, rows: u32) -> (Arc<FaultyStore>, Reader, PartReader) {
    let store = FaultyStore::new(0);
    store.store().create(&segment.path, vec![file]).await.unwrap();
    let reader = Reader::new(store.store(), 16 << 20);
    let part = reader.segment(segment, rows);
    (store, reader, part)
}

#[async_trait]
impl Unsealed for PartReader {
    async fn read(&self, request: ReadPartRequest) -> Result<ReadPartResponse> {
        let rows = if request.rows.is_empty() { bitmap::span(0..ROWS) } else { bitmap::decode(&request.rows)? };
        Ok(ReadPartResponse { batch: sluicer_mapping::encode_batch(&self.rows(&request.columns, &rows).await?)? })
    }
}

#[tokio::test]
async fn every_kind_of_part_gives_back_the_rows_it_was_given() {
    let batch = sample();
    let (segment, file) = encode(&batch);
    let (_, reader, sealed) = stored(segment, file, ROWS).await;
    let local = reader.batch("local", pack_sources(batch.clone()).unwrap());
    let remote = reader.part(&Part { name: "remote".into(), rows: ROWS, ..Part::default() }, Arc::new(local.clone()));
    let mut random = StdRng::seed_from_u64(1);
    for part in [sealed, local, remote] {
        for (column, expected) in part.columns(&COLUMNS).await.unwrap().into_iter().zip(batch.columns()) {
            assert_eq!(&cast(&column.unwrap(), expected.data_type()).unwrap(), expected);
        }
        assert_eq!(part.columns(&["absent"]).await.unwrap(), [None]);
        for share in [0.0005, 0.5, 1.0] {
            let rows: RoaringBitmap = (0..ROWS).filter(|_| random.random_bool(share)).collect();
            let expected = take_record_batch(&batch, &UInt32Array::from_iter_values(&rows)).unwrap();
            assert_eq!(part.rows(&COLUMNS, &rows).await.unwrap(), expected);
            assert_eq!(part.rows(&["absent"], &rows).await.unwrap().num_rows(), expected.num_rows());
            let streamed: Vec<_> = part.stream(&COLUMNS, rows).try_collect().await.unwrap();
            assert_eq!(concat_batches(&batch.schema(), &streamed).unwrap(), expected);
        }
        assert_eq!(part.rows(&COLUMNS, &bitmap::span(0..ROWS + 1)).await.unwrap_err().kind(), Kind::Invalid);
    }
}

#[tokio::test]
async fn a_segment_has_bounds_and_dictionaries_and_caches_its_columns() {
    let (segment, file) = encode(&sample());
    let (store, _, part) = stored(segment, file, ROWS).await;
    assert_eq!(part.bounds(VERSION).await.unwrap(), Bounds::Integer(1, 10_000));
    assert_eq!(part.bounds("price").await.unwrap(), Bounds::Float(0.5, 4999.5));
    assert_eq!(part.bounds("method").await.unwrap(), Bounds::Unknown);
    assert_eq!(part.bounds("absent").await.unwrap(), Bounds::Absent);

    let columns = part.columns(&["method", "url.path"]).await.unwrap();
    assert!(matches!(columns[0].as_ref().unwrap().data_type(), DataType::Dictionary(..)));
    assert_eq!(columns[1].as_ref().unwrap().data_type(), &DataType::Utf8);
    store.set(Faults { read: 1.0, ..Faults::default() });
    assert_eq!(part.columns(&["method", "url.path"]).await.unwrap(), columns);
}

#[tokio::test]
async fn ids_are_found_unless_deleted() {
    let (segment, file) = encode(&sample());
    let (_, reader, sealed) = stored(segment, file, ROWS).await;
    let all: Vec<_> = (0..2 * ROWS).map(|n| format!("id{n}")).collect();
    let all = Wanted::new(all.iter().map(String::as_str));
    for part in [sealed, reader.batch("local", sample())] {
        let ids = Wanted::new(["other", "id9999", "id7"].into_iter());
        let found = part.find(&ids, &RoaringBitmap::from([7]), Detail::Source).await.unwrap();
        let found: Vec<_> = found.into_iter().map(|found| (found.id, found.row, found.version, found.source)).collect();
        assert_eq!(found, [(1, 9999, 10_000, source(9999).into())]);

        let found = part.find(&all, &RoaringBitmap::new(), Detail::Version).await.unwrap();
        assert!(found.iter().map(|found| (found.id as u32, found.row)).eq((0..ROWS).zip(0..ROWS)));
    }
}

#[tokio::test]
async fn ids_are_found_on_any_page_of_the_index_with_a_cache_that_holds_few() {
    // One id fills three pages, which moves every other from where its hash would put it.
    const MANY: u32 = 70_000;
    let id = |row: u32| if row.is_multiple_of(3) { "often".to_owned() } else { format!("id{row}") };
    let columns: [(&str, ArrayRef); 3] = [
        (ID, Arc::new(StringArray::from_iter_values((0..MANY).map(id)))),
        (SOURCE, Arc::new(BinaryArray::from_iter_values((0..MANY).map(|_| "{}")))),
        (VERSION, Arc::new(Int64Array::from_value(1, MANY as usize))),
    ];
    let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|(name, own)| (name, own, true))).unwrap();
    let mut writer = SegmentWriter::new(batch.schema(), MANY).unwrap();
    writer.write(&batch).unwrap();
    let ((segment, file), store) = (writer.finish("s.parquet".into()).unwrap(), FaultyStore::new(0).store());
    store.create(&segment.path, vec![file]).await.unwrap();
    let part = Reader::new(store, 200 << 10).segment(segment, MANY);

    let some = (1..MANY).step_by(3 * 701).map(|row| vec![id(row)]);
    let all = Vec::from_iter((0..2 * MANY).filter(|row| row % 3 != 0).map(id));
    for ids in some.chain([vec![id(0)], all]) {
        let wanted = Wanted::new(ids.iter().map(String::as_str));
        let found = part.find(&wanted, &RoaringBitmap::new(), Detail::Version).await.unwrap();
        let asked = std::collections::HashSet::<&String>::from_iter(&ids);
        assert!(found.iter().map(|found| found.row).eq((0..MANY).filter(|row| asked.contains(&id(*row)))));
        assert!(found.iter().all(|found| ids[found.id] == id(found.row)));
    }
}

#[tokio::test]
async fn damage_anywhere_is_reported_by_name() {
    let (segment, file) = encode(&sample());
    let ids = Vec::from_iter((0..20).map(|n| format!("id{n}")));
    let ids = Wanted::new(ids.iter().map(String::as_str));
    for at in (0..file.len()).step_by(file.len() / 12).chain([segment.tail_offset as usize - 1, file.len() - 1]) {
        let mut damaged = file.to_vec();
        damaged[at] ^= 1;
        let (_, _, part) = stored(segment.clone(), damaged.into(), ROWS).await;
        let error = async {
            part.find(&ids, &RoaringBitmap::new(), Detail::Version).await?;
            part.columns(&COLUMNS).await
        };
        let error = error.await.unwrap_err();
        assert!(error.kind() == Kind::Corrupt && error.reason().contains("[s.parquet]"), "{at}: {error}");
    }
}

#[test]
fn a_segment_is_an_ordinary_parquet_file() {
    let batch = sample();
    let mut reader = ParquetRecordBatchReader::try_new(encode(&batch).1, ROWS as usize).unwrap();
    assert_eq!(reader.next().unwrap().unwrap(), batch);
}
