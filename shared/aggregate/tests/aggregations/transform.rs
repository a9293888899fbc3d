//! Pivots and `latest`.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::prelude::*;
use serde_json::{Value, json};
use sluicer_aggregate::{GroupId, Grouping, Groups, Retraction};

use crate::fixture::{Index, NO_LIMIT};
use crate::recorded::{cases, first_difference, random_parts};

fn groups_of(index: &Index, grouping: &Arc<Grouping>, positions: &[usize]) -> Groups {
    let (part, mut groups) = (index.part(grouping.plan(), positions), Groups::new(grouping, NO_LIMIT));
    groups.update(&part, &part.every_row()).unwrap();
    groups
}

fn document(groups: &Groups, group: GroupId) -> Option<Value> {
    let mut text = Vec::new();
    groups.write_document(group, &mut text).unwrap().then(|| serde_json::from_slice(&text).unwrap())
}

fn state(groups: &Groups, group: GroupId) -> Vec<u8> {
    let mut state = Vec::new();
    groups.encode_group(group, &mut state);
    state
}

/// In the order of their keys.
fn documents(groups: &Groups) -> Vec<Value> {
    let by_key: BTreeMap<_, _> = groups.ids().map(|group| (groups.key(group), group)).collect();
    by_key.into_values().filter_map(|group| document(groups, group)).collect()
}

fn orders() -> Index {
    let properties = json!({
        "who": {"type": "keyword"}, "at": {"type": "date", "format": "epoch_second"}, "qty": {"type": "integer"},
        "price": {"type": "double"}, "gone": {"type": "boolean"}, "_hidden": {"type": "long"},
    });
    let rows = [
        json!({"who": "ann", "at": 0, "qty": 1, "price": 0.5}),
        json!({"who": ["ann", "bob"], "at": 60, "qty": 3, "price": 12.0, "_hidden": 1}),
        json!({"at": 120, "qty": 9, "price": 1e20}),
        json!({"who": "bob", "at": 60, "qty": 5, "gone": true}),
    ];
    Index::new(properties, rows)
}

#[test]
fn a_pivot_writes_documents_and_deduces_their_types() {
    let index = orders();
    let pivot = json!({
        "group_by": {"user.name": {"terms": {"field": "who"}}, "day": {"date_histogram": {"field": "at", "calendar_interval": "1d"}}},
        "aggs": {
            "qty.max": {"max": {"field": "qty"}},
            "user.last": {"max": {"field": "at"}},
            "qty.sum": {"sum": {"field": "qty"}},
            "median": {"percentiles": {"field": "qty", "percents": [50, 12.5]}},
            "prices": {"range": {"field": "price", "ranges": [{"to": 10.5}, {"from": 10}]}},
            "by_qty": {"terms": {"field": "qty"}, "aggs": {"p": {"avg": {"field": "price"}}}},
            "unpriced": {"missing": {"field": "price"}},
            "first": {"top_hits": {"size": 1, "sort": "qty", "_source": ["qty"]}},
            "half": {"bucket_script": {"buckets_path": {"q": "qty.sum"}, "script": "params.q / 2"}},
            "large": {"bucket_selector": {"buckets_path": {"q": "qty.sum.value"}, "script": "params.q > 4"}},
        },
    });
    let grouping = Grouping::pivot(pivot, false, &index).unwrap();
    let groups = groups_of(&index, &grouping, &index.all());
    let bob = json!({
        "user": {"name": "bob", "last": "1970-01-01T00:01:00.000Z"}, "day": "1970-01-01T00:00:00.000Z",
        "qty": {"max": 5, "sum": 8.0}, "median": {"12_5": 3.25, "50": 4.0}, "prices": {"*-10_5": 0, "10-*": 1},
        "by_qty": {"3": {"p": 12.0}, "5": {"p": null}}, "unpriced": 1, "first": {"qty": 3}, "half": 4.0,
    });
    assert_eq!((documents(&groups), groups.keyless_rows()), (vec![bob], 1));
    assert_eq!(grouping.key_values(groups.key(0)).unwrap(), [json!("ann"), json!(0)]);
    let types = json!({
        "user.name": "keyword", "day": "date", "qty.max": "integer", "user.last": "date", "qty.sum": "double",
        "median.12_5": "double", "median.50": "double", "prices.*-10_5": "long", "prices.10-*": "long",
        "by_qty": "flattened", "unpriced": "long",
    });
    assert_eq!(Value::from(grouping.deduced_types()), types);
}

#[test]
fn a_name_cannot_be_both_a_field_and_an_object() {
    let pivot = json!({"group_by": {"a.b": {"terms": {"field": "who"}}}, "aggs": {"a": {"sum": {"field": "qty"}}}});
    let error = Grouping::pivot(pivot, false, &orders()).err().unwrap();
    assert!(error.reason().contains("field [a] cannot be both an object and a field"), "{error}");
}

#[test]
fn latest_copies_the_newest_document_unless_it_asks_for_deletion() {
    let index = orders();
    let latest = json!({"unique_key": ["who"], "sort": "at", "delete_when": {"term": {"gone": true}}});
    let grouping = Grouping::latest(latest, &index).unwrap();
    let ann = json!({"who": ["ann", "bob"], "at": 60, "qty": 3, "price": 12.0});
    let nobody = json!({"at": 120, "qty": 9, "price": 1e20});
    let mut groups = groups_of(&index, &grouping, &index.all());
    assert_eq!(documents(&groups), [nobody, ann]);
    let mut retract = |position| groups.retract_group(0, &state(&groups_of(&index, &grouping, &[position]), 0));
    assert_eq!([retract(0), retract(1)], [Ok(Retraction::Exact), Ok(Retraction::Stale)]);
}

#[test]
fn the_newest_row_is_located_unless_two_shards_tie() {
    let index = orders();
    let grouping = Grouping::latest(json!({"unique_key": ["who"], "sort": "at"}), &index).unwrap();
    let locate = |shards: &[&[usize]]| {
        let mut groups = Groups::locating(&grouping, NO_LIMIT);
        for part in shards.iter().map(|positions| index.part(grouping.plan(), positions)) {
            groups.update(&part, &part.every_row()).unwrap();
        }
        groups.ids().map(|group| groups.location(group).unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(locate(&[&[0, 1], &[2, 3]]), [Some(1), Some(3), Some(2)]);
    assert_eq!(locate(&[&[0, 3], &[3], &[0, 1]]), [Some(1), None]);
}

fn total_price(index: &Index) -> Arc<Grouping> {
    let all = json!({"all": {"histogram": {"field": "qty", "interval": 100}}});
    let aggs = json!({"total": {"sum": {"field": "price"}}, "who": {"terms": {"field": "who"}}});
    Grouping::pivot(json!({"group_by": all, "aggs": aggs}), false, index).unwrap()
}

#[test]
fn a_huge_value_leaves_no_trace() {
    let (index, expected) = (orders(), json!({"all": 0, "total": 12.5, "who": {"ann": 2, "bob": 2}}));
    let grouping = total_price(&index);
    let mut groups = groups_of(&index, &grouping, &index.all());
    assert_eq!(groups.retract_group(0, &state(&groups_of(&index, &grouping, &[2]), 0)), Ok(Retraction::Exact));
    assert_eq!(documents(&groups), [expected]);
}

#[test]
fn a_state_of_version_1_is_read_and_a_damaged_one_is_refused() {
    let grouping = total_price(&orders());
    // The version, 3 documents, a sum of 0.5 with no low part, and one term: "ann", in 3 documents.
    let stored = [&[1, 3, 0][..], &0.5f64.to_le_bytes(), &[1, 0, 3], b"ann", &[3]].concat();
    let read = |state: &[u8]| {
        let mut groups = Groups::new(&grouping, NO_LIMIT);
        let group = groups.insert(&[0]);
        groups.merge_group(group, state).map(|()| document(&groups, group))
    };
    assert_eq!(read(&stored), Ok(Some(json!({"all": null, "total": 0.5, "who": {"ann": 3}}))));
    for length in 0..stored.len() {
        assert_eq!(read(&stored[..length]).unwrap_err().kind(), sluicer_error::Kind::Corrupt);
    }
    assert!(read(&[2]).unwrap_err().reason().contains("version [2]"));
}

#[test]
fn retraction_equals_recomputation_whenever_it_claims_to_be_exact() {
    let (index, mut random) = (Index::sample(), StdRng::seed_from_u64(2));
    let more = json!({
        "p": {"percentiles": {"field": "price"}}, "b": {"boxplot": {"field": "sizes"}},
        "t": {"top_metrics": {"metrics": {"field": "colour"}, "sort": {"n": "desc"}}},
    });
    let (mut exact, mut stale) = (0, 0);
    for aggs in cases().into_iter().map(|mut case| case["aggs"].take()).chain([more]) {
        let group_by = json!({"key": {"terms": {"field": "tags", "missing_bucket": true}}});
        let grouping = match Grouping::pivot(json!({"group_by": group_by, "aggs": aggs}), false, &index) {
            Err(error) if error.reason().ends_with("in a transform") => continue,
            grouping => grouping.unwrap(),
        };
        let mut groups = Groups::new(&grouping, NO_LIMIT);
        for part in random_parts(&index.all(), &mut random) {
            let partial = groups_of(&index, &grouping, &part);
            let mut unsent = partial.ids();
            std::iter::from_fn(|| partial.encode(&mut unsent, 100)).for_each(|page| groups.merge(&page).unwrap());
        }
        let mut positions = index.all();
        positions.shuffle(&mut random);
        let [removed, kept] = [&positions[..5], &positions[5..]].map(|some| groups_of(&index, &grouping, some));
        for gone in removed.ids() {
            let group = groups.find(removed.key(gone)).unwrap();
            if groups.retract_group(group, &state(&removed, gone)).unwrap() == Retraction::Stale {
                stale += 1;
                continue;
            }
            exact += 1;
            let expected = kept.find(removed.key(gone)).and_then(|group| document(&kept, group));
            assert_eq!(document(&groups, group), expected, "{aggs}");
        }
    }
    assert!(exact > 4 * stale && stale > 0, "{exact} exact and {stale} stale");
}

#[test]
fn only_the_named_groups_are_computed_again() {
    let index = orders();
    let pivot = json!({"group_by": {"who": {"terms": {"field": "who"}}}, "aggs": {"s": {"stats": {"field": "qty"}}}});
    let grouping = Grouping::pivot(pivot, false, &index).unwrap();
    let mut groups = Groups::new(&grouping, NO_LIMIT).only([groups_of(&index, &grouping, &[3]).key(0)]);
    let part = index.part(grouping.plan(), &index.all());
    groups.update(&part, &part.every_row()).unwrap();
    let bob = json!([{"who": "bob", "s": {"count": 2, "min": 3.0, "max": 5.0, "avg": 4.0, "sum": 8.0}}]);
    assert_eq!(first_difference("", &documents(&groups).into(), &bob), None);
}
