use serde_json::{Value, json};
use sluicer_document::Arena;
use sluicer_mapping::Stored;

use super::{compile, run, specs, step, transforms};
use crate::{ARRIVED, TimeFormat};

fn read(data_type: &str, given: &str) -> Result<Value, String> {
    let outcome = run(&step(&format!("v:{data_type}"), json!({})), &format!(r#"{{"v": {given}}}"#));
    outcome.errors.first().map_or_else(|| Ok(outcome.rows[0]["v"].clone()), |(.., error)| Err(error.clone()))
}

#[test]
fn values_take_the_types_of_their_columns() {
    for (data_type, given, expected) in [
        ("INT", r#"" 12 ""#, json!(12)),
        ("INT", r#""12.0""#, json!(12)),
        ("INT", "-7.9", json!(-7)),
        ("INT", "-0.5", json!(0)),
        ("INT", "[5]", json!(5)),
        ("LONG", "9007199254740993", json!(9_007_199_254_740_993_i64)),
        ("LONG", "1.7117904E12", json!(1_711_790_400_000_i64)),
        ("FLOAT", "0.1", json!(0.1)),
        ("DOUBLE", r#""1e3""#, json!(1000.0)),
        ("DOUBLE", r#""NaN""#, Value::Null),
        ("BIG_DECIMAL", "12345678901234567890.123456789010", json!("12345678901234567890.12345678901")),
        ("BIG_DECIMAL", r#""-1.5e-3""#, json!("-0.0015")),
        ("BIG_DECIMAL", "12E2", json!("1200")),
        ("BOOLEAN", r#""TRUE""#, json!(true)),
        ("BOOLEAN", "0", json!(false)),
        ("TIMESTAMP", r#""2024-03-30 09:20:00.5""#, json!(1_711_790_400_500_i64)),
        ("TIMESTAMP", r#""2024-03-30T10:20:00+01:00""#, json!(1_711_790_400_000_i64)),
        ("TIMESTAMP", "2024", json!(2024)),
        ("STRING", r#""a\n\u00e9""#, json!("a\né")),
        ("STRING", "1.50", json!("1.50")),
        ("JSON", r#"{ "a b": [1, "x\" y"] }"#, json!(r#"{"a b":[1,"x\" y"]}"#)),
        ("JSON", r#""[1, 2]""#, json!("[1,2]")),
        ("JSON", r#""plain""#, json!(r#""plain""#)),
        ("BYTES", r#""0A1b""#, json!("0a1b")),
        ("INT[]", r#"[3, null, "1", 3]"#, json!([3, 1, 3])),
        ("STRING[]", r#""a;b""#, json!(["a;b"])),
    ] {
        assert_eq!(read(data_type, given), Ok(expected), "{given} as {data_type}");
    }
}

#[test]
fn a_value_that_does_not_fit_is_an_error_with_its_column_and_value() {
    for (data_type, given) in [
        ("INT", "2147483648"),
        ("INT", r#""1.5""#),
        ("INT", r#""""#),
        ("INT", "[1,2]"),
        ("LONG", "1e19"),
        ("LONG", "{}"),
        ("FLOAT", "1e39"),
        ("DOUBLE", r#""Infinity""#),
        ("BIG_DECIMAL", "1e999999999"),
        ("BOOLEAN", r#""yes""#),
        ("TIMESTAMP", r#""03/04/2024""#),
        ("BYTES", r#""abc""#),
        ("INT[]", r#"[1,"x"]"#),
    ] {
        let error = read(data_type, given).unwrap_err();
        assert!(error.starts_with(&format!("column [v] cannot take the value {given}: ")), "{error}");
    }
}

#[test]
fn nulls_become_the_defaults_of_pinot() {
    let mut dimensions =
        specs("i:INT l:LONG d:DOUBLE n:BIG_DECIMAL b:BOOLEAN t:TIMESTAMP s:STRING j:JSON y:BYTES m:INT[] own:INT");
    dimensions[10]["defaultNullValue"] = "-1".into();
    let schema = json!({"dimensionFieldSpecs": dimensions, "metricFieldSpecs": specs("count:LONG sum:DOUBLE")});
    let expected = json!([{
        "i": i32::MIN, "l": i64::MIN, "n": "0", "b": false, "t": 0, "s": "null", "j": "null", "y": "", "m": [i32::MIN],
        "own": -1, "count": 0, "sum": 0.0,
    }]);
    assert_eq!(run(&compile(schema.clone(), json!({})).unwrap(), r#"{"i": null, "m": []}"#).rows, expected);
    let keeps_nulls = compile(schema, json!({"tableIndexConfig": {"nullHandlingEnabled": true}})).unwrap();
    assert_eq!(run(&keeps_nulls, "{}").rows, json!([{}]));
}

#[test]
fn only_a_schema_that_asks_for_a_limit_has_one() {
    let mut dimensions = specs("free:STRING cut:STRING");
    dimensions[1]["maxLength"] = 2.into();
    let step = compile(json!({"dimensionFieldSpecs": dimensions}), json!({})).unwrap();
    let outcome = run(&step, &json!({"free": "x".repeat(600), "cut": "äöü"}).to_string());
    assert_eq!(outcome.rows, json!([{"free": "x".repeat(600), "cut": "äö"}]));
    assert!(outcome.warnings[0].starts_with("1 value(s) of [cut] were longer"));
}

#[test]
fn time_formats_have_two_spellings() {
    for (format, value, millis) in [
        ("1:DAYS:EPOCH", "2", 172_800_000),
        ("EPOCH|MINUTES|5", "3", 900_000),
        ("EPOCH|MICROSECONDS", "2500", 2),
        ("1:SECONDS:TIMESTAMP", "7", 7),
        ("1:DAYS:SIMPLE_DATE_FORMAT:yyyyMMdd", "19700103", 172_800_000),
        ("1:HOURS:SIMPLE_DATE_FORMAT:yyyy-MM-dd HH:mm tz(Asia/Tokyo)", "1970-01-01 10:00", 3_600_000),
        ("SIMPLE_DATE_FORMAT|yyyy-MM-dd|America/New_York", "1970-01-01", 18_000_000),
        ("SIMPLE_DATE_FORMAT", "1970-01-01T00:00:01Z", 1000),
    ] {
        assert_eq!(TimeFormat::parse(format).unwrap().to_millis(value).unwrap(), millis, "{format}");
    }
    for format in ["", "0:DAYS:EPOCH", "1:WEEKS:EPOCH", "EPOCH|DAYS|1|2", "SIMPLE_DATE_FORMAT|yyyy|Mars"] {
        assert!(TimeFormat::parse(format).is_err(), "{format}");
    }
}

#[test]
fn a_missing_time_is_the_present_and_an_unlikely_one_is_reported() {
    let schema = json!({"dateTimeFieldSpecs": [{"name": "day", "dataType": "INT", "format": "1:DAYS:EPOCH"}]});
    let with = |ingestion| json!({"segmentsConfig": {"timeColumnName": "day"}, "ingestionConfig": ingestion});
    let today = sluicer_catalog::now_millis() / 86_400_000;
    let outcome = run(&compile(schema.clone(), with(json!({}))).unwrap(), "{}\n{\"day\": 3}");
    assert!((today..=today + 1).contains(&outcome.rows[0]["day"].as_i64().unwrap()));
    assert_eq!(outcome.warnings, ["In 1 row(s), [day] is not a time from 1971 to 2070. Check its format."]);
    let checked = run(&compile(schema, with(json!({"rowTimeValueCheck": true}))).unwrap(), "{\"day\": 3}");
    assert_eq!((checked.rows, checked.errors.len()), (json!([]), 1));
}

#[test]
fn transforms_run_in_dependency_order_and_the_filter_sees_their_results() {
    let configs = transforms(&[("c", "double(between)"), ("between", "double(a)")]);
    let step =
        step("a:INT c:INT", json!({"transformConfigs": configs, "filterConfig": {"filterFunction": "negative(c)"}}));
    let outcome = run(&step, "{\"a\": 1}\n{\"a\": -1}\n{\"a\": 2, \"c\": 5}\n{\"a\": 3, \"c\": null}");
    assert_eq!(outcome.rows, json!([{"a": 1, "c": 4}, {"a": 2, "c": 5}, {"a": 3, "c": 12}]));
    assert_eq!(
        outcome.warnings,
        ["The transform of [c] was skipped in 1 row(s), because the input already had that column."]
    );
}

#[test]
fn continue_on_error_turns_a_bad_value_into_the_default() {
    let lines = "{\"a\": \"x\", \"n\": 1}\n{\"a\": 1, \"n\": \"y\"}\n[1]\n{\"a\": 2, \"n\": 2}";
    let config =
        |continues| json!({"transformConfigs": transforms(&[("b", "double(a)")]), "continueOnError": continues});
    let strict = run(&step("b:INT n:INT", config(false)), lines);
    assert_eq!(strict.rows, json!([{"b": 4, "n": 2}]));
    assert_eq!(strict.errors[0], (0, true, r#"column [b]: [double(a)] failed on "x": not a number"#.into()));
    let lenient = run(&step("b:INT n:INT", config(true)), lines);
    assert_eq!(lenient.rows, json!([{"b": i32::MIN, "n": 1}, {"b": 2, "n": i32::MIN}, {"b": 4, "n": 2}]));
    let flawed: Vec<_> = lenient.errors.iter().map(|(input, is_fatal, _)| (*input, *is_fatal)).collect();
    assert_eq!(flawed, [(0, false), (1, false), (2, true)]);
}

#[test]
fn a_column_that_no_row_supplied_is_reported_with_the_field_that_looks_like_it() {
    let outcome = run(&step("score:STRING", json!({})), r#"{"details": {"Score": 98}}"#);
    let expected = "No row supplied [score], so it is its default, null. The input has [details.Score], which a transform could read.";
    assert_eq!(outcome.warnings, [expected]);
}

#[test]
fn unnesting_gives_a_row_for_each_combination() {
    let flattening = json!({"complexTypeConfig": {"fieldsToUnnest": ["o.items.tags", "o.items", "sizes"]}});
    let step = step("o.id:STRING o.items.n:STRING o.items.tags:STRING sizes:STRING", flattening);
    let input =
        json!({"o": {"id": 7, "items": [{"n": "a", "tags": ["x", "y"]}, {"n": "b", "tags": []}]}, "sizes": [1, 2]});
    let rows = run(&step, &format!("{input}\n{{\"o\": {{\"id\": 8, \"items\": []}}}}")).rows;
    let cells = |row: &Value| row.as_object().unwrap().values().filter_map(Value::as_str).collect::<Vec<_>>().join(" ");
    let rows: Vec<_> = rows.as_array().unwrap().iter().map(cells).collect();
    assert_eq!(rows, ["7 a x 1", "7 a x 2", "7 a y 1", "7 a y 2", "7 b null 1", "7 b null 2", "8 null null null"]);
}

#[test]
fn flattening_renames_prefixes_and_turns_other_arrays_into_text() {
    let config = json!({"complexTypeConfig": {"delimiter": "_", "prefixesToRename": {"after_": ""}}});
    let step = step("user_name:STRING list:STRING numbers:INT[] after:JSON", config);
    let after = json!({"user": {"name": "Ann"}, "list": [{"a": 1}, {"a": 2}], "numbers": [2, 1]});
    let expected =
        json!({"user_name": "Ann", "list": r#"[{"a":1},{"a":2}]"#, "numbers": [2, 1], "after": after.to_string()});
    assert_eq!(run(&step, &json!({"after": after}).to_string()).rows, json!([expected]));
}

#[test]
fn a_generated_column_can_be_unnested_and_a_source_field_can_be_cast() {
    let generate = json!({"fieldToFunctionMap": {"items": "parse(text)"}});
    let config = json!({
        "enrichmentConfigs": [{"enricherType": "generateColumn", "properties": generate, "preComplexTypeTransform": true}],
        "complexTypeConfig": {"fieldsToUnnest": ["items"]},
        "sourceFieldConfigs": [{"name": "items.n", "dataType": "INT"}],
        "transformConfigs": transforms(&[("twice", "double(items.n)")]),
    });
    let input = json!({"text": r#"[{"n": "1"}, {"n": "2"}]"#});
    assert_eq!(run(&step("twice:INT", config), &input.to_string()).rows, json!([{"twice": 2}, {"twice": 4}]));
}

#[test]
fn an_input_is_kept_once_and_lists_keep_their_order() {
    let step = step("a:INT m:INT[]", json!({"complexTypeConfig": {"fieldsToUnnest": ["a"]}}));
    let (arena, input) = (Arena::new(), r#"{"a": [1, 2], "m": [3, 1, 3]}"#);
    let rows = step.run(&arena, &[input]).unwrap().rows;
    let attached = |row: usize, name: &str| -> Vec<_> {
        rows[row].attached.iter().filter(|(own, _)| *own == name).map(|(_, value)| value.clone()).collect()
    };
    assert_eq!((attached(0, ARRIVED), attached(1, ARRIVED)), (vec![Stored::Text(input.into())], vec![]));
    assert_eq!(attached(1, &step.table().schema.columns[1].exact_field().column), [3, 1, 3].map(Stored::Long));
}

#[test]
fn unnesting_without_bound_is_refused() {
    let step = step("a:INT b:INT text:STRING", json!({"complexTypeConfig": {"fieldsToUnnest": ["a", "b"]}}));
    let input = json!({"a": vec![1; 2000], "b": vec![1; 2000], "text": "x".repeat(100_000)}).to_string();
    assert!(step.run(&Arena::new(), &[&input]).err().unwrap().reason().starts_with("unnesting gives more than 256 MB"));
}

#[test]
fn a_function_sees_what_an_earlier_one_made_of_its_input() {
    let generate = json!({"fieldToFunctionMap": {"a": "double(a)"}});
    let config = json!({
        "enrichmentConfigs": [{"enricherType": "generateColumn", "properties": generate}],
        "transformConfigs": transforms(&[("b", "double(a)"), ("c", "copy(a)")]),
    });
    let rows = run(&step("b:INT c:INT", config), "{\"a\": 1, \"c\": 7}\n{\"a\": 5}").rows;
    assert_eq!(rows, json!([{"b": 4, "c": 7}, {"b": 20, "c": 10}]));
}
