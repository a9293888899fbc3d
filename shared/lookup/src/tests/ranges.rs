use std::cmp::Reverse;

use rand::prelude::*;
use serde_json::{Value as Json, json};

use super::Table;
use crate::Relation;

/// Ranges of every width, some open at an end, under two exact keys. `value` gives an integer in the field's form.
fn matches_a_scan(field_type: &str, value: impl Fn(i64) -> Json) {
    let mut random = StdRng::seed_from_u64(3);
    let mut spans = Vec::new();
    let mut row = |n: u64| {
        let mut span = || {
            let (low, bits) = (random.random_range(-3000..3000i64), random.random_range(0..13));
            (low, low + random.random_range(0..1 << bits))
        };
        let own = if n.is_multiple_of(5) { vec![span(), span()] } else { vec![span()] };
        let written: Json = own.iter().map(|(low, high)| json!({"gte": value(*low), "lte": value(*high)})).collect();
        spans.push(own);
        json!({"n": n, "side": n % 2, "span": written})
    };
    let rows: Vec<_> = (0..900).map(&mut row).collect();
    let (table, rows) =
        Table::edited(&[("side", json!({"type": "keyword"})), ("span", json!({"type": field_type}))], &rows);
    let mut found = 0;
    for (max_matches, side) in [(1, 0), (1, 1), (4, 0), (128, 1)].repeat(100) {
        let (low, high) = spans.choose(&mut random).unwrap()[0];
        let points = [*[low - 1, low, high, high + 1].choose(&mut random).unwrap(), random.random_range(-9000..30_000)];
        let points = &points[..random.random_range(1..=2)];
        let narrowest = |n: u64| {
            let around =
                spans[n as usize].iter().filter(|(low, high)| points.iter().any(|point| (low..=high).contains(&point)));
            Some((around.map(|(low, high)| high - low).min()?, Reverse(n)))
        };
        let mut expected: Vec<_> =
            rows.iter().filter(|row| row["side"] == side).filter_map(|row| narrowest(row["n"].as_u64()?)).collect();
        expected.sort_unstable();
        let expected: Vec<_> = expected.iter().take(max_matches).map(|(_, n)| n.0).collect();
        let asked =
            if let [point] = points { value(*point) } else { points.iter().map(|point| value(*point)).collect() };
        assert_eq!(table.find(&[json!(side), asked], max_matches), expected, "{points:?}");
        found += expected.len();
    }
    assert!(found > 1000 && table.answered_together.get() > 300);
}

#[test]
fn every_type_of_range_matches_a_scan() {
    matches_a_scan("integer_range", Json::from);
    matches_a_scan("long_range", |number| json!((number << 40).to_string()));
    matches_a_scan("float_range", |number| json!(number as f64 / 8.0));
    matches_a_scan("double_range", |number| json!(number as f64 / 1024.0));
    matches_a_scan("date_range", |number| json!(1_700_000_000_000 + number * 1000));
    matches_a_scan("ip_range", |number| json!(std::net::Ipv4Addr::from((0x0a00_0000 + number * 7) as u32)));
}

fn table(mapping: Json, spans: Json) -> Table {
    let rows: Vec<_> =
        spans.as_array().unwrap().iter().zip(0..).map(|(span, n)| json!({"n": n, "span": span})).collect();
    Table::new(&[("span", mapping)], &rows)
}

#[test]
fn the_longest_prefix_comes_first() {
    let table =
        table(json!({"type": "ip_range"}), json!(["10.1.2.3/32", "10.1.0.0/16", "0.0.0.0/0", "::/0", "2001:db8::/32"]));
    assert_eq!(table.find(&[json!("10.1.2.3")], 8), [0, 1, 2, 3]);
    assert_eq!(table.find(&[json!("10.2.0.0")], 1), [2]);
    assert_eq!(table.find(&[json!("2001:DB8:0::1")], 8), [4, 3]);
    let error = table.try_find(&[json!("ten")], 1, Relation::Intersects).unwrap_err();
    assert_eq!(error.reason(), "'ten' is not an IP string literal.");
}

#[test]
fn ends_may_be_open_or_excluded() {
    let spans = json!([{"gt": 1, "lt": 5}, {"gte": 5}, {"lte": 1}, {}]);
    let whole = table(json!({"type": "integer_range"}), spans.clone());
    assert_eq!(
        [1, 2, 5, 1i64 << 40].map(|number| whole.find(&[json!(number)], 8)),
        [vec![2, 3], vec![0, 3], vec![1, 3], vec![]]
    );
    assert!(whole.try_find(&[json!(4.5)], 1, Relation::Intersects).is_err());
    let decimal = table(json!({"type": "double_range"}), spans);
    assert_eq!([1.0, 4.5, 5.0].map(|number| decimal.find(&[json!(number)], 8)), [[3, 2], [0, 3], [3, 1]]);
}

#[test]
fn floats_and_dates_are_read_as_the_field_reads_them() {
    let floats = table(json!({"type": "float_range"}), json!([{"gte": 0.1, "lte": 0.7}]));
    assert_eq!([0.1, 0.7, 0.71].map(|number| floats.find(&[json!(number)], 1).len()), [1, 1, 0]);
    let dates = table(
        json!({"type": "date_range", "format": "dd/MM/yyyy"}),
        json!([{"gte": "01/02/2024", "lt": "01/03/2024"}]),
    );
    assert_eq!(["29/02/2024", "01/03/2024"].map(|date| dates.find(&[json!(date)], 1).len()), [1, 0]);
}
