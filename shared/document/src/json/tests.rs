use rand::prelude::*;
use serde_json::{Value as Json, json};

use super::*;
use crate::{Arena, List, MAX_DEPTH, Map, Value};

fn random_json(random: &mut StdRng, depth: u32) -> Json {
    let text = |random: &mut StdRng| -> String {
        let alphabet = ['a', 'b', ' ', '"', '\\', '/', '\n', '\u{1}', '\u{7f}', 'é', '한', '😀'];
        (0..random.random_range(0..20)).map(|_| *alphabet.choose(random).unwrap()).collect()
    };
    match random.random_range(0..if depth == 0 { 5 } else { 7 }) {
        0 => [Json::Null, json!(true), json!(false)].choose(random).unwrap().clone(),
        1 => json!(random.random::<i64>() >> random.random_range(0..64)),
        2 => json!((random.random::<f64>() - 0.5) * 10f64.powi(random.random_range(-20..20))),
        3 | 4 => json!(text(random)),
        5 => (0..random.random_range(0..5)).map(|_| random_json(random, depth - 1)).collect(),
        _ => (0..random.random_range(0..5)).map(|_| (text(random), random_json(random, depth - 1))).collect(),
    }
}

#[test]
fn members_are_visited_only_in_what_serde_takes_for_an_object() {
    let whole = r#" {"a" : [1, {"b\n":-0.5e3}, "x\"y"], "\u0063":{ }, "d":[], "e":null} "#;
    let damaged = (0..whole.len())
        .flat_map(|at| ["", "/**/", ",", "0"].map(|new| [&whole[..at], new, &whole[at + 1..]].concat()));
    for text in damaged.chain([whole.into()]) {
        let (arena, mut found) = (Arena::new(), serde_json::Map::new());
        let mut texts = Vec::new();
        let visited = visit_members(&arena, &text, |key, value| texts.push((key, value)));
        if visited.is_ok() {
            found.extend(texts.iter().map(|(key, value)| ((*key).into(), serde_json::from_str(value).unwrap())));
        }
        assert_eq!(visited.ok().map(|()| found), serde_json::from_str(&text).ok(), "{text}");
    }
}

#[test]
fn reads_and_writes_what_serde_json_does() {
    let mut random = StdRng::seed_from_u64(7);
    for _ in 0..2_000 {
        let expected = random_json(&mut random, 3);
        let (arena, text) = (Arena::new(), serde_json::to_string_pretty(&expected).unwrap());
        let value = parse(&arena, &text).unwrap();
        assert_eq!(value, Value::from_serde(&arena, &expected), "{text}");
        assert_eq!(serde_json::from_str::<Json>(&to_string(value).unwrap()).unwrap(), expected);
    }
}

#[test]
fn accepts_damaged_text_only_if_serde_json_does() {
    let mut random = StdRng::seed_from_u64(8);
    for _ in 0..10_000 {
        let mut text: Vec<char> = random_json(&mut random, 2).to_string().chars().collect();
        let at = random.random_range(0..text.len());
        text[at] = *['"', '\\', '{', ']', ',', ':', '0', '-', '.', 'u', 'é', ' '].choose(&mut random).unwrap();
        let text: String = text.into_iter().collect();
        let expected = serde_json::from_str::<serde_json::Value>(&text);
        // Only we take comments and numbers beyond a double.
        let has_comment = text.contains("//") && expected.is_err();
        if !has_comment && !expected.as_ref().is_err_and(|error| error.to_string().contains("out of range")) {
            assert_eq!(parse_lenient(&Arena::new(), &text).is_ok(), expected.is_ok(), "{text}");
        }
    }
}

#[test]
fn keeps_large_integers_and_decodes_surrogates() {
    let arena = Arena::new();
    let value = parse(&arena, r#"[123456789012345678901234567890,"\ud83d\ude00","\ud83d\u0041"]"#).unwrap();
    assert_eq!(to_string(value).unwrap(), "[123456789012345678901234567890,\"😀\",\"\u{fffd}A\"]");
}

#[test]
fn a_document_keeps_its_text_unless_it_has_comments() {
    let arena = Arena::new();
    assert_eq!(parse_document(&arena, b"\xef\xbb\xbf {\"a\": 1.50}\r\n").unwrap().text, Some(r#"{"a": 1.50}"#));
    let commented = parse_document(&arena, b"{/* one */ \"a\": 1 // two\n}").unwrap();
    assert_eq!((commented.text, commented.root.get("a")), (None, Some(Value::Int(1))));
}

#[test]
fn errors_name_the_place_and_the_cause() {
    let deep = "[".repeat(100_000);
    let cases: [(&[u8], &str); 6] = [
        (b"{\"a\":\"x\r\"}", "carriage return"),
        (b"{\"a\":1,\n\"a\":2}", "[2:6] Duplicate field 'a'"),
        (b"{\"a\":1", "[1:7] Unexpected end-of-input"),
        (b"{\"a\":\"\xe9\"}", "Invalid UTF-8 at byte 6"),
        (b"[1]", "must be a JSON object"),
        (deep.as_bytes(), "Nesting depth"),
    ];
    for (bytes, cause) in cases {
        let error = parse_document(&Arena::new(), bytes).err().unwrap();
        assert!(error.reason().contains(cause), "{error}");
    }
}

#[test]
fn short_numbers_are_read_and_written_as_the_standard_library_does() {
    let (mut random, arena) = (StdRng::seed_from_u64(9), Arena::new());
    for _ in 0..20_000 {
        let [whole, fraction] = [0, 1].map(|least| random.random_range(least..11));
        let mut digits = |count| random.random_range(0..10_u64.pow(count));
        let (sign, width) = (["", "-"][digits(1) as usize % 2], fraction as usize);
        let text = format!("{sign}{}.{:0width$}", digits(whole), digits(fraction));
        let expected: f64 = text.parse().unwrap();
        assert_eq!(parse(&arena, arena.str(&text)).unwrap(), Value::Double(expected), "{text}");
        if crate::java::is_written_plainly(expected) {
            assert_eq!(to_string(Value::Double(expected)).unwrap(), format!("{expected:?}"));
        }
    }
}

#[test]
fn an_object_is_written_as_its_text_only_while_that_is_true() {
    const TEXT: &str = r#"{"a":1,"b":{"c":[2]}}"#;
    let arena = Arena::new();
    let fresh = || unread_object(&arena, TEXT).unwrap();
    let inner_list = |map| Map::get(map, "b").unwrap().as_map().unwrap().get("c").unwrap().as_list().unwrap();
    let cases: [(&dyn Fn(_), &str); 6] = [
        (&|_| {}, TEXT),
        (&|map| inner_list(map).push(Value::Null), r#"{"a":1,"b":{"c":[2,null]}}"#),
        (&|map: Map| _ = map.insert("a", Value::Null), r#"{"a":null,"b":{"c":[2]}}"#),
        (&|map: Map| _ = map.insert("d", Value::Null), r#"{"a":1,"b":{"c":[2]},"d":null}"#),
        (&|map: Map| _ = map.remove("b"), r#"{"a":1}"#),
        (&|map: Map| map.clear(), "{}"),
    ];
    for (change, expected) in cases {
        let map = fresh();
        change(map);
        assert_eq!(to_string(Value::Map(map)).unwrap(), expected);
    }
    let wrap = |inner, _| Value::List(List::collect(&arena, [inner]));
    let within = |lists| to_string((0..lists).fold(Value::Map(fresh()), wrap));
    assert!(within(MAX_DEPTH - 3).is_ok() && within(MAX_DEPTH - 2).is_err());
}

#[test]
fn an_unread_object_is_written_exactly_as_deep_as_a_parsed_one() {
    let arena = Arena::new();
    let ring = vec!["[1.5,2.5]"; 400].join(",");
    let tower = format!("{}{}", "[".repeat(40), "]".repeat(40));
    let wrap = |inner, _| Value::List(List::collect(&arena, [inner]));
    for inside in [format!("[[{ring}]]"), format!("[[],{tower},{tower}]"), format!(r#"["],[",{{"a":{tower}}}]"#), tower]
    {
        let text = arena.str(&format!(r#"{{"":{inside}}}"#));
        for lists in 0..=MAX_DEPTH {
            let objects = [Value::Map(unread_object(&arena, text).unwrap()), parse(&arena, text).unwrap()];
            let [unread, parsed] = objects.map(|object| to_string((0..lists).fold(object, wrap)).ok());
            assert_eq!(unread, parsed, "{lists} lists around {text}");
        }
    }
    let polygon = unread_object(&arena, arena.str(&format!(r#"{{"rings":[[{ring}]]}}"#))).unwrap();
    to_string(Value::Map(polygon)).unwrap();
    assert!(polygon.unread_text().is_some(), "a long list is no reason to read it");
}

/// What a shortcut gives for the first of two members. The second must be found afterwards, whatever it gave.
fn by_shortcut<T>(value: &str, shortcut: impl Fn(&mut Parser<'_>) -> Option<T>) -> Option<T> {
    let (arena, text, mut found) = (Arena::new(), format!(r#"{{"a":{value},"b":7}}"#), None);
    let mut members = 0;
    let read = Parser::new(&arena, &text).members(|parser, key| {
        members += 1;
        if key == "a" {
            found = shortcut(parser);
        }
        if key == "a" && found.is_some() { Ok(()) } else { parser.inner_value().map(drop) }
    });
    assert!(read.is_ok() && members == 2, "{text}");
    found
}

#[test]
fn shortcuts_give_what_serde_gives_or_leave_the_value_alone() {
    let (mut random, mut taken) = (StdRng::seed_from_u64(5), [0; 2]);
    for _ in 0..3000 {
        let value = random_json(&mut random, 1);
        let text = value.to_string();
        let string = by_shortcut(&text, |parser| parser.plain_string(4).map(String::from));
        assert_eq!(string.as_deref(), value.as_str().filter(|own| own.len() <= 4 && !text.contains('\\')));
        let integer = by_shortcut(&text, |parser| parser.small_integer());
        assert_eq!(integer, value.as_i64().filter(|number| (0..1_000_000_000).contains(number)));
        taken = [taken[0] + usize::from(string.is_some()), taken[1] + usize::from(integer.is_some())];
    }
    assert!(taken.iter().all(|count| *count > 40), "{taken:?}");
}

#[test]
fn decimals_are_rounded_as_the_standard_library_rounds_them() {
    let read = |text: &str| {
        by_shortcut(text, |parser| {
            let mut found = Vec::new();
            parser.decimals(2, &mut found).map(|()| Vec::from_iter(found.into_iter().map(f64::to_bits)))
        })
    };
    let mut random = StdRng::seed_from_u64(6);
    let mut decimal = |_| {
        let (whole, places) = (random.random::<u64>() >> random.random_range(0..64), random.random_range(1..20));
        let fraction = String::from_iter((0..places).map(|_| random.random_range('0'..='9')));
        let [sign, exponent] = [["", "", "-"], ["", "", "E-7"]].map(|all| *all.choose(&mut random).unwrap());
        format!("{sign}{whole}.{fraction}{exponent}")
    };
    for _ in 0..3000 {
        let [a, b, c] = [0; 3].map(&mut decimal);
        let expected = [&a, &b, &c].map(|text| text.parse::<f64>().unwrap().to_bits());
        assert_eq!(read(&format!("[[{a},{b}],{c}]")).unwrap(), expected, "{a} {b} {c}");
        assert_eq!(read(&a).unwrap(), expected[..1]);
    }
    assert_eq!(read("-0.0").unwrap(), [(-0f64).to_bits()]);
    for other in ["1", "[]", "[1.5,2]", "[1.5,[]]", "[[[1.5]]]", "[1.5,null]", r#"[1.5,"2.5"]"#, "[1.0E999]", "{}"] {
        assert_eq!(read(other), None, "{other}");
    }
}

fn with_outline<T>(text: &str, look: impl FnOnce(Option<Outline<'_>>) -> T) -> T {
    let (arena, mut bytes) = (Arena::new(), Vec::new());
    write_outlined(&mut bytes, text.as_bytes());
    let map = unread_object(&arena, Unread::from_bytes(&bytes).unwrap()).unwrap();
    assert_eq!(to_string(Value::Map(map)).unwrap(), text);
    look(map.unread_outline())
}

#[test]
fn an_outline_has_the_shape_and_the_values() {
    with_outline(r#"{"a\"":{"é":"one","at":[[2.5,-1.0],[0.25]]},"n":70000,"s":""}"#, |outline| {
        let (mut outline, mut decimals) = (outline.unwrap(), Vec::new());
        assert_eq!((outline.shape, outline.longest_string), (r#"{"a\"":{"é":s,"at":d},"n":i,"s":s}"#.as_bytes(), 3));
        assert_eq!(outline.string(), Some("one"));
        outline.decimals(&mut decimals).unwrap();
        assert_eq!(decimals, [-1.0, 0.25, 2.5]);
        assert_eq!((outline.integer(), outline.string(), outline.integer()), (Some(70_000), Some(""), None));
    });
}

#[test]
fn only_small_objects_of_plain_values_have_an_outline() {
    let has_one = |value: &str| with_outline(&format!(r#"{{"a":{value}}}"#), |outline| outline.is_some());
    let deep = |levels: usize| format!("{}1.5{}", "[".repeat(levels), "]".repeat(levels));
    let long = |count: usize| format!("[{}]", vec!["1.5"; count].join(","));
    assert!(has_one(&deep(Outline::LEVELS - 1)) && has_one(&long(2000)));
    for other in ["true", "null", "-1", "[1]", r#"["a"]"#, r#""\n""#, &deep(Outline::LEVELS), &long(20_000)] {
        assert!(!has_one(other), "{other}");
    }
}
