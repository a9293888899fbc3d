//! Parquet's own reader must give back what was encoded, whole and as single rows.

use std::sync::Arc;

use arrow::array::{
    BinaryArray, Float64Array, ListArray, ListBuilder, RecordBatch, StringArray, StringBuilder, UInt32Array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::Float64Type;
use rand::prelude::*;
use roaring::RoaringBitmap;

use super::*;
use crate::tests::stored;
use crate::{Bounds, ID, PartReader, SOURCE, SegmentWriter};

type Lists<T> = Vec<Option<Vec<Option<T>>>>;

async fn sealed(array: &ArrayRef) -> PartReader {
    let rows = array.len();
    let columns: [(&str, ArrayRef); 3] = [
        (ID, Arc::new(StringArray::from_iter_values((0..rows).map(|row| row.to_string())))),
        (SOURCE, Arc::new(BinaryArray::from_iter_values(vec!["{}"; rows]))),
        ("field", array.clone()),
    ];
    let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|(name, own)| (name, own, true))).unwrap();
    let mut writer = SegmentWriter::new(batch.schema(), rows as u32).unwrap();
    (0..rows).step_by(3001).for_each(|first| writer.write(&batch.slice(first, 3001.min(rows - first))).unwrap());
    let (segment, file) = writer.finish("s.parquet".into()).unwrap();
    stored(segment, file, rows as u32).await.2
}

/// Returns whether the column is read as a dictionary, and its bounds.
async fn round_trip(array: impl Array + 'static) -> (bool, Bounds) {
    let array: ArrayRef = Arc::new(array);
    let part = sealed(&array).await;
    let whole = part.columns(&["field"]).await.unwrap().remove(0).unwrap();
    assert!(*cast(&whole, array.data_type()).unwrap() == *array);
    let rows = RoaringBitmap::from_iter((0..array.len() as u32).rev().step_by(1733));
    let picked = take(&array, &UInt32Array::from_iter_values(&rows), None).unwrap();
    assert_eq!(part.rows(&["field"], &rows).await.unwrap().column(0), &picked);
    (whole.data_type() != array.data_type(), part.bounds("field").await.unwrap())
}

fn firsts<T: Clone>(lists: &Lists<T>) -> Vec<Option<T>> {
    lists.iter().map(|list| list.as_ref()?.first()?.clone()).collect()
}

fn bounds(numbers: impl Iterator<Item = f64> + Clone) -> Bounds {
    let numbers = numbers.filter(|number| !number.is_nan());
    let both = numbers.clone().reduce(f64::min).zip(numbers.reduce(f64::max));
    both.map_or(Bounds::Unknown, |(least, greatest)| Bounds::Float(least, greatest))
}

async fn check_decimals(lists: Lists<f64>) {
    let (flat, expected) = (firsts(&lists), bounds(lists.iter().flatten().flatten().flatten().copied()));
    assert_eq!(round_trip(ListArray::from_iter_primitive::<Float64Type, _, _>(lists)).await.1, expected);
    assert_eq!(round_trip(Float64Array::from(flat.clone())).await.1, bounds(flat.into_iter().flatten()));
}

/// Whether the lists, and their first items alone, have a dictionary.
async fn check_texts(lists: Lists<String>) -> [bool; 2] {
    let (flat, mut builder) = (StringArray::from(firsts(&lists)), ListBuilder::new(StringBuilder::new()));
    builder.extend(lists);
    [round_trip(builder.finish()).await.0, round_trip(flat).await.0]
}

fn random_lists<T>(distinct: i32, longest: usize, value: impl Fn(i32) -> T) -> Lists<T> {
    let mut random = StdRng::seed_from_u64(distinct as u64);
    let list = |_| {
        let (length, is_there) = (random.random_range(0..=longest), random.random_bool(0.9));
        is_there.then(|| (0..length).map(|_| Some(value(random.random_range(0..distinct)))).collect())
    };
    (0..2 * PAGE_ROWS + 5).map(list).collect()
}

fn list<T: Clone>(values: &[T]) -> Option<Vec<Option<T>>> {
    Some(values.iter().cloned().map(Some).collect())
}

#[tokio::test]
async fn decimals_come_back_whether_their_dictionary_fills_at_once_later_or_never() {
    for (distinct, longest) in [(2, 3), (3, 20), (256, 3), (257, 3), (8192, 12), (8193, 12), (9000, 3), (1 << 30, 9)] {
        check_decimals(random_lists(distinct, longest, |number| f64::from(number - 100) / 7.0)).await;
    }
}

#[tokio::test]
async fn odd_decimals_come_back() {
    let long = Vec::from_iter((0..PAGE_BYTES as u32 / 4).map(f64::from));
    for lists in [
        vec![None],
        vec![list(&[]), None],
        vec![list(&[f64::NAN])],
        vec![list(&[0.0, -0.0]), list(&[f64::NAN, 0.0])],
        vec![list(&[f64::INFINITY])],
        vec![list(&[f64::NEG_INFINITY, f64::MIN_POSITIVE])],
        vec![Some(vec![Some(1.5), None])],
        vec![list(&[0.5]), list(&long), None, list(&long)],
        [vec![None; PAGE_ROWS], vec![list(&long)]].concat(),
    ] {
        check_decimals(lists).await;
    }
}

#[tokio::test]
async fn texts_come_back_and_have_a_dictionary_if_they_fit_in_one() {
    for (distinct, longest) in [(1, 1), (3, 4), (257, 3), (100_000, 14)] {
        let lists = random_lists(distinct, longest, |number| format!("{}é{number}", "x".repeat(number as usize % 5)));
        assert_eq!(check_texts(lists).await, [true; 2], "{distinct}");
    }
    assert_eq!(check_texts(random_lists(20_000, 4, |number| format!("{number:0150}"))).await, [false, true]);
    assert_eq!(check_texts(random_lists(i32::MAX, 2, |number| number.to_string())).await, [true; 2]);
}

#[tokio::test]
async fn texts_after_a_full_dictionary_come_back() {
    let after_full = |rest: Lists<String>| [vec![list(&["b".repeat(TEXT_DICTIONARY_BYTES)])], rest].concat();
    let uneven = |number: i32| "é".repeat(if number % 500 == 0 { 70_000 } else { number as usize % 40 });
    for rest in [
        vec![None],
        vec![list(&[]), list(&[String::new()])],
        random_lists(1, 3, |_| "same".into()),
        random_lists(2000, 3, uneven),
    ] {
        assert_eq!(check_texts(after_full(rest)).await, [false; 2]);
    }
    // The lengths end at, and next to, the ends of their blocks and of those blocks' parts.
    for count in [2, 32, 33, 34, 128, 129, 130, 257] {
        check_texts(after_full((0..count).map(|row| list(&["x".repeat(row * row % 37)])).collect())).await;
    }
}

#[tokio::test]
async fn odd_texts_come_back() {
    let texts = |texts: &[&str]| list(&Vec::from_iter(texts.iter().map(|text| text.to_string())));
    for lists in [
        vec![None],
        vec![texts(&[]), None],
        vec![texts(&["", "\0", ""]), texts(&["\0\0"])],
        vec![Some(vec![Some("a".into()), None])],
        vec![texts(&["a"]), texts(&[&"b".repeat(TEXT_DICTIONARY_BYTES)])],
        [vec![None; PAGE_ROWS], vec![texts(&["a"])], vec![None; 2 * PAGE_ROWS]].concat(),
    ] {
        check_texts(lists).await;
    }
}
