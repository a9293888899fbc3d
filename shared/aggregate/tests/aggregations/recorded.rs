//! Requests with the replies that OpenSearch 3.5 gave. `data/record.py` records them.

use rand::prelude::*;
use serde_json::Value;

use crate::fixture::{Index, lines};

pub fn cases() -> Vec<Value> {
    lines(include_str!("data/recorded.ndjson"))
}

/// Numbers may differ in their last digits, since the peer's sums are not exact.
pub fn first_difference(path: &str, actual: &Value, expected: &Value) -> Option<String> {
    let differs = || Some(format!("{path}: {actual} is not {expected}"));
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            actual.keys().chain(expected.keys()).find_map(|key| match (actual.get(key), expected.get(key)) {
                (Some(actual), Some(expected)) => first_difference(&format!("{path}.{key}"), actual, expected),
                _ => differs(),
            })
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            let mut pairs = actual.iter().zip(expected).enumerate();
            pairs.find_map(|(at, (actual, expected))| first_difference(&format!("{path}[{at}]"), actual, expected))
        }
        _ if actual == expected => None,
        _ if actual.is_f64() && expected.is_f64() => {
            let (actual, expected) = (actual.as_f64()?, expected.as_f64()?);
            if (actual - expected).abs() <= 1e-12 * expected.abs().max(1.0) { None } else { differs() }
        }
        _ => differs(),
    }
}

#[test]
fn replies_equal_those_of_the_peer() {
    let index = Index::sample();
    let check = |case: &Value| {
        let problem = match index.search_in_parts(&case["aggs"], &[index.all()], true) {
            Ok(reply) => first_difference("", &reply, &case["reply"])?,
            Err(error) => error.to_string(),
        };
        Some(format!("{}\n  {problem}", case["aggs"]))
    };
    let problems: Vec<_> = cases().iter().filter_map(check).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

pub fn random_parts(positions: &[usize], random: &mut StdRng) -> Vec<Vec<usize>> {
    let mut parts = vec![Vec::new(); random.random_range(2..8)];
    positions.iter().for_each(|&position| parts.choose_mut(random).unwrap().push(position));
    parts.retain(|part| !part.is_empty());
    parts
}

#[test]
fn any_split_into_parts_gives_exactly_the_same_reply_whichever_are_in_lexicons() {
    let (plain, mut index, mut random) = (Index::sample(), Index::sample(), StdRng::seed_from_u64(1));
    for case in cases() {
        let whole = plain.search_in_parts(&case["aggs"], &[index.all()], false);
        for share in [0.0, 0.5, 1.0] {
            let parts = random_parts(&index.all(), &mut random);
            index.in_lexicons = parts.iter().filter(|_| random.random_bool(share)).cloned().collect();
            assert_eq!(index.search_in_parts(&case["aggs"], &parts, false), whole, "{} in {parts:?}", case["aggs"]);
        }
    }
}
