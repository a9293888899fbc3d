//! Parquet and Avro.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Date32Array, Decimal128Array, Float32Array, Int64Array, ListArray, RecordBatch, StringArray,
    StructArray, TimestampMillisecondArray,
};
use arrow::datatypes::Int32Type;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroOcfFormat;
use parquet::arrow::ArrowWriter;
use serde_json::json;
use sluicer_files::Typing;

use crate::{file, gzip};

fn batch() -> RecordBatch {
    let city: ArrayRef = Arc::new(StringArray::from(vec![Some("Oslo"), None]));
    let columns: [(_, ArrayRef); 8] = [
        ("id", Arc::new(Int64Array::from(vec![9_007_199_254_740_993, 2]))),
        ("share", Arc::new(Float32Array::from(vec![Some(0.1), None]))),
        ("cost", Arc::new(Decimal128Array::from(vec![1250, 300]).with_precision_and_scale(9, 2).unwrap())),
        ("day", Arc::new(Date32Array::from(vec![Some(31), None]))),
        ("at", Arc::new(TimestampMillisecondArray::from(vec![Some(1500), None]).with_timezone("+00:00"))),
        ("raw", Arc::new(BinaryArray::from(vec![Some(&b"\x01\xff"[..]), None]))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]))),
        ("home", Arc::new(StructArray::try_from(vec![("city", city)]).unwrap())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn parquet() -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch().schema(), None).unwrap();
    (0..2).for_each(|_| writer.write(&batch()).unwrap());
    writer.into_inner().unwrap()
}

fn avro(codec: Option<CompressionCodec>) -> Vec<u8> {
    let builder = WriterBuilder::new(batch().schema().as_ref().clone()).with_compression(codec);
    let mut writer = builder.build::<_, AvroOcfFormat>(Vec::new()).unwrap();
    (0..2).for_each(|_| writer.write(&batch()).unwrap());
    writer.finish().unwrap();
    writer.into_inner()
}

#[test]
fn parquet_and_avro_keep_their_types() {
    for bytes in [parquet(), gzip(parquet()), avro(None), avro(Some(CompressionCodec::Deflate))] {
        let stored = file("upload", bytes);
        let read = stored.read();
        let first = json!({"id": 9_007_199_254_740_993_i64, "share": 0.1, "cost": 12.5, "day": "1970-02-01",
            "at": "1970-01-01T00:00:01.500Z", "raw": "Af8=", "list": [1, null], "home": {"city": "Oslo"}});
        assert_eq!(read.rows[2..], [first, json!({"id": 2, "cost": 3.0, "home": {}})]);
        assert_eq!(
            read.types,
            ["id:long", "share:double", "cost:decimal(9,2)", "day:date", "at:timestamp", "list:long"]
        );

        let pinot = stored.try_documents(Typing::Text).unwrap().rows.remove(0);
        assert_eq!(json!(["cost", "day", "at", "raw"].map(|name| &pinot[name])), json!(["12.50", 31, 1500, "01ff"]));

        let read = stored.columns(&["at:timestamp", "id:string", "share:double"]).unwrap();
        assert_eq!(read.rows[0], json!(["1970-01-01T00:00:01.500", "9007199254740993", "0.1"]));
        let read = stored.columns(&["cost:long"]).unwrap();
        assert_eq!((&read.rows[0], &read.lines[..], read.bad_lines()), (&json!(["3"]), &[2, 4][..], vec![1, 3]));
        assert_eq!(stored.columns(&[]).unwrap().lines, [1, 2, 3, 4]);
    }
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    for (bytes, words) in [(parquet(), "Parquet"), (avro(None), "cut short")] {
        for missing in [1, 20] {
            file("upload", &bytes[..bytes.len() - missing]).fails_with(words);
        }
    }
}

#[test]
fn a_page_that_claims_a_huge_size_is_refused() {
    // The first page's header follows the magic bytes. Its type and its size, which is 1 GB here, are zigzag varints.
    let mut bytes = parquet();
    assert_eq!((bytes[4], bytes[6]), (0x15, 0x15));
    let start = [0x15, 0, 0x15, 0x80, 0x80, 0x80, 0x80, 0x08, 0x15, 0xfe, 0x7f, 0];
    bytes[4..4 + start.len()].copy_from_slice(&start);
    file("upload", bytes).fails_with("larger than the limit of 512 MiB");
}
