//! An object that is still text, with an outline or without, is mapped as it is once parsed.

use rand::prelude::*;
use sluicer_document::{Value, json};

use super::*;

#[derive(Clone, Copy)]
enum Form {
    Parsed,
    Text,
    Outlined,
}

fn random_value(random: &mut StdRng, depth: usize) -> Json {
    let scalars = [json!(1), json!(2.5), json!(5_000_000_000_u64), json!("7"), json!("a\"b"), json!(true), json!(null)];
    match random.random_range(0..if depth == 0 { 1 } else { 4 }) {
        0 | 1 => scalars.choose(random).unwrap().clone(),
        2 => (0..random.random_range(0..3)).map(|_| random_value(random, depth - 1)).collect(),
        _ => random_object(random, depth - 1),
    }
}

fn random_object(random: &mut StdRng, depth: usize) -> Json {
    let count = random.random_range(0..3);
    let keys: Vec<_> = ["a", "b", "a.b", "lat", "lon"].choose_multiple(random, count).collect();
    keys.into_iter().map(|key| (*key, random_value(random, depth))).collect()
}

/// The columns, the new fields and the errors.
type Outcome = (Option<RecordBatch>, Option<Json>, Vec<Option<String>>);

fn outcome(mapping: &Mapping, rows: &[String], form: Form) -> Outcome {
    let mut builder = BatchBuilder::new(Arc::new(mapping.clone()), 1);
    let mut add = |text: &String| {
        let (arena, mut outlined) = (Arena::new(), Vec::new());
        json::write_outlined(&mut outlined, text.as_bytes());
        let row = match form {
            Form::Parsed => json::parse(&arena, text),
            Form::Text => json::unread_object(&arena, &**text).map(Value::Map),
            Form::Outlined => json::unread_object(&arena, json::Unread::from_bytes(&outlined).unwrap()).map(Value::Map),
        };
        let root = arena.map();
        root.insert("row", row.unwrap());
        let added = builder.add(&arena, Row { shard: 0, id: "1", routing: None, root, source: None });
        added.err().map(|error| error.to_string())
    };
    let errors = rows.iter().map(&mut add).collect();
    let mut built = builder.finish().unwrap();
    let grown = built.growth.and_then(|growth| match mapping.absorb(&growth) {
        Absorbed::Grown(grown) => Some(grown.to_json()),
        _ => None,
    });
    (built.batches.remove(0), grown, errors)
}

fn same_outcome(mapping: &Mapping, rows: &[String]) -> Outcome {
    let parsed = outcome(mapping, rows, Form::Parsed);
    for form in [Form::Text, Form::Outlined] {
        assert_eq!(outcome(mapping, rows, form), parsed, "{} {rows:?}", mapping.to_json());
    }
    parsed
}

/// Runs of rows that have one shape, and values that differ.
fn similar_rows(random: &mut StdRng) -> Vec<String> {
    let kinds: [&[&str]; 4] = [
        &["1", "20", "999999999"],
        &["2.5", "[0.5,-3.25,0.5]", "[[2.0,1.0E-7],[-0.0,0.0]]"],
        &[r#""7""#, r#""""#, r#""é89""#, r#""longer""#],
        &["{}"],
    ];
    let shapes = [r#"{"a":A,"b":B}"#, r#"{"b":B,"a":{"b":A}}"#, r#"{"a.b":A,"a":{"b":B}}"#, r#"{"a":{"a":A,"b":B}}"#];
    let mut rows = Vec::new();
    let shape = shapes.choose(random).unwrap();
    let runs = [0; 2].map(|_| [0; 2].map(|_| kinds.choose(random).unwrap()));
    for [a, b] in runs.repeat(2) {
        rows.extend(
            (0..5).map(|_| shape.replace('A', a.choose(random).unwrap()).replace('B', b.choose(random).unwrap())),
        );
    }
    rows
}

#[test]
fn columns_fields_and_errors_are_the_same() {
    let fields = [
        json!({"type": "long"}),
        json!({"type": "double", "ignore_malformed": true}),
        json!({"type": "keyword", "copy_to": "all"}),
        json!({"type": "keyword", "ignore_above": 3}),
        json!({"type": "text", "fields": {"raw": {"type": "keyword"}}}),
        json!({"type": "geo_point", "ignore_malformed": true}),
        json!({"type": "flattened"}),
        json!({"type": "nested"}),
        json!({"type": "object", "enabled": false}),
        json!({"type": "object", "dynamic": "strict"}),
        json!({"type": "object", "subobjects": false}),
    ];
    let (mut random, mut stored, mut refused) = (StdRng::seed_from_u64(1), 0, 0);
    for round in 0..800 {
        let mapping = match round % 4 {
            0 => Mapping::default(),
            1 => properties(json!({"row": fields.choose(&mut random)})),
            _ => properties(json!({"row": {"properties": {"a": fields.choose(&mut random)}}})),
        };
        let mut rows: Vec<_> = (0..12).map(|_| random_object(&mut random, 3).to_string()).collect();
        rows.extend(
            [r#"{"a":[1.5,2.5]}"#, r#"{"a":[[1.5,2],[3,4.5]]}"#, r#"{"a":[[[-0.5,1.0E-7],[]],[8.25]],"b":1}"#]
                .map(String::from),
        );
        if round % 8 >= 4 {
            rows = similar_rows(&mut random);
        }
        let parsed = same_outcome(&mapping, &rows);
        refused += parsed.2.iter().flatten().count();
        stored += parsed.0.map_or(0, |batch| batch.num_rows());
    }
    assert!(stored > 2000 && refused > 500, "{stored} and {refused}");
}

#[test]
fn the_deepest_objects_fit_on_the_stack() {
    let deep = |open: &str, close: &str| format!(r#"{{"a":{}1.5{}}}"#, open.repeat(197), close.repeat(197));
    // The second of each finds its routes known.
    for text in [deep("[", "]"), deep(r#"{"a":"#, "}")] {
        let (mapping, rows) = (parse(json!({"dynamic": "runtime"})), [text.clone(), text]);
        assert_eq!(same_outcome(&mapping, &rows).2, [None, None]);
    }
}
