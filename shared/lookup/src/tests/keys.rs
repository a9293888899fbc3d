use rand::prelude::*;
use serde_json::{Value as Json, json};

use super::Table;
use crate::Relation;

fn keyword() -> Json {
    json!({"type": "keyword"})
}

#[test]
fn keys_are_compared_as_exact_text() {
    let rows = [
        json!({"n": 1, "a": {"b": 42}}),
        json!({"n": 2, "a.b": "Ann"}),
        json!({"n": 3, "a": [{"b": ["x", null]}, {"b": true}]}),
        json!({"n": 4, "a": {"b": "42"}}),
        json!({"n": 5, "a": {"b": ""}}),
        json!({"n": 6}),
    ];
    let table = Table::new(&[("a.b", keyword())], &rows);
    let cases: [(Json, &[u64]); 9] = [
        (json!(42), &[4, 1]),
        (json!("42"), &[4, 1]),
        (json!(42.0), &[]),
        (json!("Ann"), &[2]),
        (json!("ann"), &[]),
        (json!(""), &[5]),
        (json!([]), &[]),
        (json!(["x", "true", ["Ann"], null]), &[3, 2]),
        (json!(["Ann", 42, "Ann"]), &[4, 2, 1]),
    ];
    for (value, expected) in cases {
        assert_eq!(table.find(std::slice::from_ref(&value), 8), expected, "{value}");
    }
    assert_eq!(table.answered_together.get(), 2 * 6, "each value that is no list");
    assert!(table.try_find(&[json!({"b": 42})], 1, Relation::Intersects).is_err());
    assert!(table.try_find(&[json!(1), json!(2)], 1, Relation::Intersects).is_err());
}

#[test]
fn keys_of_several_fields_match_a_scan() {
    let mut random = StdRng::seed_from_u64(1);
    // These give equal keys if fields are simply joined.
    let mut words = || -> Vec<&str> {
        (0..random.random_range(1..3))
            .map(|_| *["", "a", "aa", "\u{1}\0\0\0", "b"].choose(&mut random).unwrap())
            .collect()
    };
    let rows: Vec<_> = (0..600).map(|n| json!({"n": n, "x": words(), "y": words(), "z": words()})).collect();
    let (table, rows) = Table::edited(&[("x", keyword()), ("y", keyword()), ("z", keyword())], &rows);
    for max_matches in [1, 3, 128].repeat(60) {
        let key = [words(), words(), words()];
        let matches = |row: &&Json| {
            ["x", "y", "z"]
                .iter()
                .zip(&key)
                .all(|(field, asked)| asked.iter().any(|word| row[field].as_array().unwrap().contains(&json!(word))))
        };
        let expected: Vec<_> =
            rows.iter().rev().filter(matches).take(max_matches).map(|row| row["n"].as_u64().unwrap()).collect();
        assert_eq!(table.find(&key.each_ref().map(|words| json!(words)), max_matches), expected, "{key:?}");
    }
}

#[test]
fn too_many_combinations_are_refused() {
    let table = Table::new(&[("x", keyword()), ("y", keyword())], &[]);
    let many: Json = (0..300).collect();
    let error = table.try_find(&[many.clone(), many], 1, Relation::Intersects).unwrap_err();
    assert!(error.reason().contains("65536 combinations"));
}

#[test]
fn damaged_blocks_cause_no_panic() {
    let mut random = StdRng::seed_from_u64(2);
    let rows: Vec<_> = (0..50).map(|n| json!({"n": n, "at": format!("BBOX({n}, 60, 10, 0)")})).collect();
    let mut table = Table::new(&[("at", json!({"type": "geo_shape"}))], &rows);
    for _ in 0..40 {
        for block in table.blocks.iter_mut().filter(|block| !block.is_empty()) {
            *block.choose_mut(&mut random).unwrap() = random.random();
        }
        for relation in [Relation::Intersects, Relation::Disjoint, Relation::Within] {
            let found = table.try_find(&[json!("BBOX(5, 70, 20, -5)")], 128, relation);
            assert!(found.is_ok() || found.is_err_and(|error| error.kind() == sluicer_error::Kind::Corrupt));
        }
    }
}

#[test]
fn a_row_with_many_keys_is_stored_once() {
    let rows = [7, 8].map(|n| json!({"n": n, "x": (0..5000).collect::<Json>()}));
    let mut table = Table::new(&[("x", keyword())], &rows);
    let bytes = |table: &Table| table.blocks.iter().map(Vec::len).sum::<usize>();
    assert!(bytes(&table) < 2 * 5000 * 40, "{}", bytes(&table));
    assert_eq!(table.find(&[json!(4999)], 4), [8, 7]);
    table.edit(&rows[1..], &[]);
    assert_eq!(table.find(&[json!(0)], 4), [7]);
    table.edit(&rows[..1], &[]);
    assert_eq!(bytes(&table), 0);
}
