//! Requests that must be refused, with a reason, and without harm.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value as Json, json};
use sluicer_error::{Kind, Result};
use sluicer_search::{Consumer, Executor, Query, Rows, ScanOptions, Selection};

use crate::fixture::{Fixture, ONE_BATCH, environment};

async fn notes() -> Fixture {
    let properties =
        json!({"id": {"type": "long"}, "note": {"type": "text"}, "french": {"type": "text", "analyzer": "french"}});
    let documents: Vec<_> = (0..100).map(|id| json!({"id": id, "note": "é word ".repeat(200)})).collect();
    Fixture::new().with_index("notes", properties, &documents, ONE_BATCH).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_names_its_cause() {
    let deep = (0..40).fold(json!({"match_all": {}}), |inner, _| json!({"bool": {"must": inner}}));
    let runtime = |source: &str| json!({"loop": {"type": "long", "script": source}});
    let cases = [
        (json!({"quary": {}}), "unknown field [quary]"),
        (json!({"query": {"turm": {"id": 1}}}), "unknown query [turm]"),
        (json!({"query": {"term": {"id": {"value": 1, "bost": 2}}}}), "unknown field [bost]"),
        (json!({"query": {"function_score": {}}}), "does not support the [function_score] query"),
        (json!({"query": {"term": {"id": "seven"}}}), "seven"),
        (
            json!({"query": {"query_string": {"query": "mot", "fields": ["french"], "lenient": true}}}),
            "analyzer [french]",
        ),
        (json!({"query": deep}), "nested depth"),
        (json!({"query": {"query_string": {"query": "(".repeat(100_000)}}}), "parentheses nest"),
        (json!({"query": {"simple_query_string": {"query": "a | b + ".repeat(10_000)}}}), "nests more than"),
        (json!({"query": {"query_string": {"query": "id:1 OR ".repeat(20_000) + "id:2"}}}), "more than 16384 clauses"),
        (json!({"sort": "note"}), "Fielddata is disabled on [note]"),
        (json!({"sort": "nothing"}), "No mapping found for [nothing]"),
        (json!({"from": 9_999, "size": 2}), "index.max_result_window"),
        (json!({"runtime_mappings": runtime("emit(doc['loop'].value)"), "sort": "loop"}), "cycle"),
    ];
    let fixture = notes().await;
    for (body, cause) in cases {
        let error = fixture.search(body).await.unwrap_err();
        assert!(error.kind() == Kind::Invalid && error.to_string().contains(cause), "{cause}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_past_its_memory_is_refused_and_gives_it_back() {
    let mut fixture = notes().await;
    fixture.executor = Executor::new(100_000, 100_000).unwrap();
    for _ in 0..3 {
        assert_eq!(fixture.search(json!({"size": 100})).await.unwrap_err().error_type(), "circuit_breaking_exception");
        assert_eq!(fixture.search(json!({"size": 20})).await.unwrap().hits.len(), 20);
    }
}

/// Holds 60,000 bytes, and never runs out of messages.
struct Endless;

impl Consumer for Endless {
    fn consume(&mut self, _: &Rows<'_>, _: &BooleanBuffer) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn finish(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(Some(vec![1]))
    }

    fn has_more_to_send(&self) -> bool {
        true
    }

    fn memory(&self) -> usize {
        60_000
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_that_is_dropped_halfway_leaves_its_memory_to_the_next() {
    let mut fixture = notes().await;
    fixture.executor = Executor::new(100_000, 100_000).unwrap();
    let (session, pool) = (fixture.session(), fixture.executor.memory().0);
    let all = Query::parse(json!({"match_all": {}})).unwrap();
    let selection = Arc::new(Selection::new(fixture.view(), &all, &Default::default(), environment()).unwrap());
    for _ in 0..3 {
        let mut messages = session.scan(&selection, ScanOptions::default(), || Endless).await.unwrap();
        assert!(messages.try_next().await.unwrap().is_some());
        assert_eq!(pool.reserved(), 60_000);
        drop(messages);
        assert_eq!(pool.reserved(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_query_string_causes_a_fault() {
    let pieces: Vec<_> = r#"a é 1 note: id: AND OR NOT TO && + - ! ( ) [ ] { } " / \ * ? ~ ^ : < >= | . @ #"#.split(' ').chain([" "; 6]).collect();
    let properties = json!({"id": {"type": "long"}, "note": {"type": "text"}});
    let fixture = Fixture::new().with_index("notes", properties, &[json!({"id": 1, "note": "a é"})], ONE_BATCH).await;
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..400 {
        let text: String = (0..random.random_range(1..8)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let search = |kind: &str| -> Json { json!({"size": 0, "query": {kind: {"query": text}}}) };
        let strict = fixture.search(search("query_string")).await;
        assert!(strict.as_ref().err().is_none_or(|error| error.kind() == Kind::Invalid), "{text}: {strict:?}");
        assert!(fixture.search(search("simple_query_string")).await.is_ok(), "{text}");
    }
}
