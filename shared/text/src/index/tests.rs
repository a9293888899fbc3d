use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use rand::prelude::*;
use serde_json::json;
use sluicer_journal::Store;
use sluicer_journal::faults::FaultyStore;
use sluicer_mapping::{ColumnBuilder, ID, Kind, Mapping, SOURCE, Stored};
use sluicer_segment::{Reader, SegmentWriter, word_file_of};

use super::*;

/// Each row has up to two texts.
fn texts(rows: usize, mut piece: impl FnMut(&mut StdRng) -> String) -> Vec<Vec<String>> {
    let mut random = StdRng::seed_from_u64(5);
    let mut text = || (0..random.random_range(0..7)).map(|_| piece(&mut random)).collect();
    (0..rows).map(|row| (0..row % 3).map(|_| text()).collect()).collect()
}

async fn segment(store: &Store, rows: &[Vec<String>]) -> PartReader {
    let mut builder = ColumnBuilder::new(Kind::Text);
    for (row, texts) in rows.iter().enumerate() {
        texts.iter().for_each(|text| builder.push(row, &Stored::Text(text.into())));
    }
    let ids: ArrayRef = Arc::new(StringArray::from_iter_values((0..rows.len()).map(|row| row.to_string())));
    let sources: ArrayRef = Arc::new(BinaryArray::from_iter_values(rows.iter().map(|_| "{}")));
    let columns = [(ID, ids), (SOURCE, sources), ("body", builder.finish(rows.len()).unwrap())];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = SegmentWriter::new(batch.schema(), rows.len() as u32).unwrap();
    writer.write(&batch).unwrap();
    let (segment, file) = writer.finish("a.parquet".into()).unwrap();
    store.create(&segment.path, vec![file]).await.unwrap();
    Reader::new(store.clone(), 64 << 20).segment(segment, rows.len() as u32)
}

fn mapping() -> Mapping {
    let fields =
        json!({"letters": {"type": "text", "analyzer": "simple"}, "odd": {"type": "text", "analyzer": "thai"}});
    Mapping::parse(&json!({"properties": {"body": {"type": "text", "fields": fields}}})).unwrap()
}

fn field(name: &str, analyzer: &str) -> AnalyzedField {
    AnalyzedField { field: mapping().field(name).unwrap(), analyzer: Analyzer::named(analyzer, &[]).unwrap() }
}

async fn check(index: &WordIndex, part: &PartReader, analyzer: Analyzer, rows: &[Vec<String>]) {
    let mut model: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (row, texts) in rows.iter().enumerate() {
        let terms = texts.iter().flat_map(|text| analyzer.terms(text));
        terms.for_each(|(_, term)| model.entry(term).or_default().push(row));
    }
    let expected = |passes: &dyn Fn(&str) -> bool| -> BTreeSet<usize> {
        model.iter().filter(|(term, _)| passes(term)).flat_map(|(_, rows)| rows.iter().copied()).collect()
    };
    let at_edges = index.directory.entries.iter().map(|entry| &*entry.floor);
    let sample = model.keys().step_by(model.len().div_ceil(10)).map(String::as_str);
    let terms: Vec<_> = at_edges.chain(sample).chain(["fox", "hope", "the", "absent", "\u{10ffff}"]).collect();
    for wanted in terms.chunks(1).chain([&terms[..]]) {
        let found = index.rows_with(part, wanted.to_vec()).await.unwrap();
        let rows: BTreeSet<_> = wanted.iter().filter_map(|term| model.get(*term)).flatten().copied().collect();
        assert!(found.set_indices().eq(rows), "{analyzer}: {wanted:?}");
    }
    for prefix in ["", "f", "fox", "1", "é", "zz"] {
        let passes = |term: &str| term.starts_with(prefix) && term.len().is_multiple_of(3);
        let found = index.rows_where(part, prefix, passes).await.unwrap();
        assert!(found.set_indices().eq(expected(&passes)), "{analyzer}: {prefix}");
    }
}

#[tokio::test]
async fn an_index_agrees_with_analyzing_each_text() {
    let pieces = ["fox", "FOX", "foxes", "hoping", "the", "s", "1", " ", " ", ".", "'", "-", "_", "é", "è", "\u{301}"];
    let rows = texts(1_001, |random| pieces.choose(random).unwrap().to_string());
    let part = segment(&FaultyStore::new(0).store(), &rows).await;
    for analyzer in ["standard", "simple", "stop", "whitespace", "keyword", "english"] {
        let field = field("body", analyzer);
        check(&WordIndex::build(&part, &field).await.unwrap(), &part, field.analyzer, &rows).await;
    }
    assert_eq!(build_word_file(&part, &mapping(), &BTreeMap::new()).await, Ok(None), "the column is small");
}

#[tokio::test]
async fn a_word_file_serves_only_the_fields_that_it_was_made_for_and_only_while_it_is_whole() {
    let rows = texts(6_000, |random| format!("{:x}{} fox ", random.random::<u32>(), "9".repeat(50)));
    let (store, settings) = (FaultyStore::new(0).store(), BTreeMap::new());
    let (part, path) = (segment(&store, &rows).await, word_file_of("a.parquet"));
    let standard = field("body", "standard");
    assert!(WordIndex::stored(&part, &standard).await.is_none());

    let file = build_word_file(&part, &mapping(), &settings).await.unwrap().unwrap().concat();
    let replace = async |file: Vec<u8>| {
        store.delete(vec![path.clone()]).await.unwrap();
        store.create(&path, vec![file.into()]).await.unwrap();
    };
    for at in [0, 5, 9, 20, file.len() / 2] {
        let mut flipped = file.clone();
        flipped[at] ^= 2;
        for damaged in [flipped, file[..at].to_vec()] {
            replace(damaged).await;
            let Some(index) = WordIndex::stored(&part, &standard).await else { continue };
            assert!(index.rows_where(&part, "", |_| true).await.is_err(), "{at}");
        }
    }

    replace(file).await;
    assert_eq!(build_word_file(&part, &mapping(), &settings).await, Ok(None), "it has one");
    assert!(WordIndex::stored(&part, &field("body", "english")).await.is_none());
    assert!(WordIndex::stored(&part, &standard).await.unwrap().directory.entries.len() > 10);
    for field in [standard, field("body.letters", "simple")] {
        check(&WordIndex::stored(&part, &field).await.unwrap(), &part, field.analyzer, &rows).await;
    }
}
