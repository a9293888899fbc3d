//! Answers stay the same while segments go from being scanned to having word indexes and lexicons.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::bulk_body;
use crate::support::{Cluster, Layout, files_in, wait_until};

#[test]
fn repeated_text_queries_keep_their_answers() {
    let cluster = Cluster::start(Layout::OneProcess);
    let (rest, mut random) = (&cluster.rest, StdRng::seed_from_u64(4));
    let mut text = |_| [(); 4].map(|()| *["red", "Fox", "foxes", "hen", "old"].choose(&mut random).unwrap()).join(" ");
    let texts: Vec<String> = (0..3_000).map(&mut text).collect();
    rest.ok(
        "POST",
        "/notes/_bulk",
        bulk_body(texts.iter().enumerate().map(|(n, text)| (None, json!({"n": n, "text": text})))),
    );
    rest.ok("POST", "/notes/_flush", "");
    rest.ok("POST", "/notes/_delete_by_query", json!({"query": {"range": {"n": {"lt": 100}}}}));

    let cases = [
        (json!({"match": {"text": "fox"}}), "Fox "),
        (json!({"term": {"text.keyword": "hen hen old red"}}), "hen hen old red"),
        (json!({"prefix": {"text": "foxe"}}), "foxes"),
        (json!({"match_phrase": {"text": "red fox"}}), "red Fox "),
    ];
    for _ in 0..15 {
        for (query, spelling) in &cases {
            let expected = texts[100..].iter().filter(|text| format!("{text} ").contains(spelling)).count();
            assert_eq!(rest.ok("POST", "/notes/_count", json!({"query": query}))["count"], expected, "{query}");
        }
    }
}

fn word(random: &mut StdRng) -> String {
    let number = (random.random::<f64>().powi(4) * 3_000.0) as u32;
    format!("{}{number}{}", ["w", "W", "é"][number as usize % 3], ["", "", "s", "ing", "'s"].choose(random).unwrap())
}

fn text_query(random: &mut StdRng, texts: &[String]) -> Value {
    let field = *["text", "text.english", "text.spaces"].choose(random).unwrap();
    let phrase = texts.choose(random).unwrap().split(' ').skip(1).take(2).collect::<Vec<_>>().join(" ");
    match random.random_range(0..7) {
        0 => json!({"match": {field: format!("{} {}", word(random), word(random))}}),
        1 => json!({"match": {field: {"query": phrase, "operator": "and"}}}),
        2 | 3 => json!({"match_phrase": {field: phrase}}),
        4 => json!({"prefix": {field: format!("w{}", random.random_range(0..40))}}),
        5 => json!({"wildcard": {field: format!("*{}s", random.random_range(0..400))}}),
        _ => json!({"bool": {"must_not": {"term": {field: word(random)}}}}),
    }
}

fn files(cluster: &Cluster, ending: &str) -> Vec<PathBuf> {
    files_in(cluster.folder.path()).into_iter().filter(|path| path.to_string_lossy().ends_with(ending)).collect()
}

#[test]
fn word_files_change_no_answer_and_go_with_their_segments() {
    let (mut cluster, mut random) = (Cluster::start(Layout::OneProcess), StdRng::seed_from_u64(7));
    let analyzed = |analyzer| json!({"type": "text", "analyzer": analyzer});
    let mapping = |fields| json!({"properties": {"text": {"type": "text", "fields": fields}}});
    let fields = json!({"english": analyzed("english"), "spaces": analyzed("whitespace")});
    // The padding makes the column large, and a dictionary no help.
    let text = |n| format!("{} {n} {}", [(); 5].map(|()| word(&mut random)).join(" "), "x".repeat(450));
    let texts: Vec<String> = (0..4_800).map(text).collect();
    // Segments of this size have no index, so they show what a scan finds.
    for (index, segment_rows) in [("scanned", 1_600), ("indexed", 2_400)] {
        cluster.rest.ok("PUT", &format!("/{index}"), json!({"mappings": mapping(fields.clone())}));
        for first in (0..texts.len()).step_by(segment_rows) {
            let document = |n: usize| (Some(n.to_string()), json!({"n": n, "text": texts[n]}));
            cluster.rest.ok("POST", &format!("/{index}/_bulk"), bulk_body((first..first + segment_rows).map(document)));
            cluster.rest.ok("POST", &format!("/{index}/_flush"), "");
        }
        cluster.rest.ok("POST", &format!("/{index}/_delete_by_query"), json!({"query": {"range": {"n": {"lt": 99}}}}));
    }
    let answer = |cluster: &Cluster, index: &str, query: &Value| {
        let body = json!({"size": 0, "query": query, "aggs": {"n": {"stats": {"field": "n"}}}});
        cluster.rest.ok("POST", &format!("/{index}/_search"), body)["aggregations"].take()
    };
    let queries = (0..30).map(|_| text_query(&mut random, &texts));
    let cases: Vec<_> = queries.map(|query| (answer(&cluster, "scanned", &query), query)).collect();
    assert!(cases.iter().filter(|(expected, _)| expected["n"]["count"] != 0).count() > 20);
    let check = |cluster: &Cluster, count: usize| {
        for (expected, query) in &cases[..count] {
            assert_eq!(answer(cluster, "indexed", query), *expected, "{query}");
        }
    };
    wait_until(|| files(&cluster, ".words").len() == 2);
    check(&cluster, 30);

    cluster.kill();
    let [damaged, lost] = <[_; 2]>::try_from(files(&cluster, ".words")).unwrap();
    let mut bytes = std::fs::read(&damaged).unwrap();
    bytes[1_000..].fill(0);
    std::fs::write(&damaged, bytes).and_then(|()| std::fs::remove_file(&lost)).unwrap();
    let orphan = lost.with_file_name("0-0.parquet.words");
    std::fs::write(&orphan, "").unwrap();
    cluster.launch();
    check(&cluster, 8);
    wait_until(|| lost.exists());

    cluster.kill();
    let whole = std::fs::read(&lost).unwrap();
    std::fs::write(&lost, &whole[..20]).unwrap();
    cluster.launch();
    check(&cluster, 1);
    wait_until(|| std::fs::read(&lost).is_ok_and(|replaced| replaced == whole));

    cluster.rest.ok("POST", "/indexed/_forcemerge?max_num_segments=1", "");
    wait_until(|| [&damaged, &lost, &orphan].iter().all(|old| !old.exists()) && files(&cluster, ".words").len() == 1);
    check(&cluster, 30);
    cluster.rest.ok("DELETE", "/indexed", "");
    wait_until(|| files(&cluster, ".words").is_empty());
}

#[test]
fn repeated_aggregations_of_keywords_keep_their_answers_as_segments_come_and_the_mapping_changes() {
    let (cluster, mut random) = (Cluster::start(Layout::OneProcess), StdRng::seed_from_u64(2));
    let mapping = |limit: usize| json!({"properties": {"key": {"type": "keyword", "ignore_above": limit}}});
    cluster.rest.ok("PUT", "/keys", json!({"mappings": mapping(5_000)}));
    let mut rows: Vec<Vec<String>> = Vec::new();
    // The long keys are too much for a segment's dictionary.
    for (count, length, most_keys, limit) in [(900, 4_000, 1, 5_000), (300, 3, 3, 5_000), (300, 2, 1, 100)] {
        let mut keys = |_| {
            let numbers = rand::seq::index::sample(&mut random, 9_000, 3).into_iter().take(most_keys);
            numbers.filter(|number| number % 7 > 0).map(|number| format!("{number:-<length$}")).collect::<Vec<_>>()
        };
        let new: Vec<_> = (0..count).map(&mut keys).collect();
        cluster.rest.ok("POST", "/keys/_bulk", bulk_body(new.iter().map(|keys| (None, json!({"key": keys})))));
        cluster.rest.ok("POST", "/keys/_flush", "");
        cluster.rest.ok("PUT", "/keys/_mapping", mapping(limit));
        rows.extend(new);

        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for keys in &rows {
            let seen: Vec<_> = keys.iter().map(String::as_str).filter(|key| key.len() <= limit).collect();
            seen.iter().chain(seen.is_empty().then_some(&"none")).for_each(|key| *counts.entry(key).or_default() += 1);
        }
        let mut top: Vec<_> = counts.iter().collect();
        top.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let top: Vec<_> = top[..10].iter().map(|(key, count)| json!({"key": key, "doc_count": count})).collect();
        let aggs =
            json!({"top": {"terms": {"field": "key", "missing": "none"}}, "all": {"cardinality": {"field": "key"}}});
        for _ in 0..8 {
            let found =
                cluster.rest.ok("POST", "/keys/_search", json!({"size": 0, "aggs": aggs}))["aggregations"].take();
            assert_eq!((&found["top"]["buckets"], &found["all"]["value"]), (&json!(top), &json!(counts.len() - 1)));
        }
    }
}
