//! Inferred and declared types.

use rand::prelude::*;
use serde_json::{Value, json};

use crate::{File, csv};

/// A file with one column, `v`, beside a label.
fn column(delimiter: char, cells: &[&str]) -> File {
    csv(cells.iter().fold(format!("k{delimiter}v\n"), |text, cell| format!("{text}x{delimiter}\"{cell}\"\n")))
}

#[track_caller]
fn assert_reads(file: File, kind: &str, values: Value) {
    let read = file.read();
    assert_eq!(read.rows.iter().map(|row| row["v"].clone()).collect::<Value>(), values);
    assert_eq!(read.types[1], format!("v:{kind}"));
}

#[test]
fn a_column_gets_the_type_that_fits_every_value() {
    let cases: [(&[&str], _, _); 12] = [
        (&["1", "", "-9007199254740993"], "long", json!([1, null, -9_007_199_254_740_993_i64])),
        (&["1", ".5", "2e3", "−1.25"], "double", json!([1.0, 0.5, 2000.0, -1.25])),
        (&["1.234"], "double", json!([1.234])),
        (&["1,234", "1,234,567"], "long", json!([1234, 1_234_567])),
        (&["1,234", "2.5", "1'000.5"], "double", json!([1234.0, 2.5, 1000.5])),
        (&["TRUE", "false"], "boolean", json!([true, false])),
        (&["2024-01-31", "2024/2/1", "3 Feb 2024"], "date", json!(["2024-01-31", "2024-02-01", "2024-02-03"])),
        (&["03/04/2024", "13/04/2024"], "date", json!(["2024-04-03", "2024-04-13"])),
        (&["03.04.2024"], "date", json!(["2024-04-03"])),
        (
            &["3/4/2024 12:05 AM", "4/13/2024 1:00:09 pm"],
            "timestamp",
            json!(["2024-03-04T00:05:00Z", "2024-04-13T13:00:09Z"]),
        ),
        (
            &["2024-01-01", "2024-01-01T03:00:00.25+05:30"],
            "timestamp",
            json!(["2024-01-01T00:00:00Z", "2023-12-31T21:30:00.250Z"]),
        ),
        (&["2024-01-01 10:00:00.123456789 UTC"], "timestamp", json!(["2024-01-01T10:00:00.123456789Z"])),
    ];
    cases.into_iter().for_each(|(cells, kind, values)| assert_reads(column(',', cells), kind, values));
    assert_reads(column(';', &["1.234", "1.234,5", "7\u{a0}000,25"]), "double", json!([1234.0, 1234.5, 7000.25]));
}

#[test]
fn what_a_type_would_change_stays_text() {
    let cases: [&[&str]; 12] = [
        &["1E5", "2E3"],
        &["99501", "01234"],
        &["+15551234567"],
        &["1", "12345678901234567890123"],
        &["0.5", "9007199254740993"],
        &["1", "1e999"],
        &["2.5", "2,5"],
        &["192.168.100.200"],
        &["1.2.10", "2024.1.2"],
        &["2023-02-29"],
        &["13/04/2024", "04/13/2024"],
        &["true", "1"],
    ];
    cases.into_iter().for_each(|cells| assert_reads(column(';', cells), "string", json!(cells)));
}

#[test]
fn doubt_stops_with_the_option_that_settles_it() {
    column(',', &["1", "1,234"])
        .fails_with("line 3, column `v`: `1,234` has more than one reading. Set `decimal=point`");
    column(';', &["1.234"]).fails_with("decimal=comma");
    column(',', &["1,2"]).fails_with("type=v=string");
    column(',', &["03/04/2024"]).fails_with("date_order=dmy");
    column(',', &["13/04/24"]).fails_with("date_order=ymd");
    assert_reads(column(',', &["1,234"]).with("decimal", "point"), "long", json!([1234]));
    assert_reads(column(',', &["1,234"]).with("decimal", "comma"), "double", json!([1.234]));
    assert_reads(column(',', &["1,2"]).with("type", "v=string"), "string", json!(["1,2"]));
    assert_reads(column(',', &["03/04/2024"]).with("date-order", "mdy"), "date", json!(["2024-03-04"]));
    assert_reads(column(',', &["13/04/24"]).with("date_order", "dmy"), "date", json!(["2024-04-13"]));
    assert_reads(column(',', &["20240403"]).with("date_format", "yyyyMMdd"), "date", json!(["2024-04-03"]));
    assert_reads(column(',', &["1", "n/a"]).with("null", "n/a"), "long", json!([1, null]));
    let summer = column(',', &["2024-07-01 12:00"]).with("timezone", "Europe/Berlin");
    assert_reads(summer, "timestamp", json!(["2024-07-01T10:00:00Z"]));
}

/// Microsoft documents 39448 as the first of January 2008.
#[test]
fn dates_that_excel_wrote_as_numbers_are_named_and_can_be_read() {
    let dated = |name: &str| csv(format!("{name},price\n39448,39448\n39449.75,39449\n"));
    for name in ["date", "Order Date", "shipDate", "created_at", "Bestelldatum"] {
        dated(name).fails_with(&format!("line 2, column `{name}`: `39448` looks like a date as Excel stores it"));
    }
    for name in ["updates", "date_id", "sales_to_date"] {
        assert_eq!(dated(name).read().types[0], format!("{name}:double"));
    }
    assert_eq!(csv("date,n\n20240131,1\n").read().types[0], "date:long");
    assert_eq!(dated("date").with("type", "date=double").documents()[1]["date"], 39449.75);
    assert!(dated("when").columns(&["when:date"]).unwrap_err().reason().contains("date_format=excel"));
    assert_eq!(
        dated("date").with("date_format", "excel").documents(),
        json!([{"date": "2008-01-01T00:00:00Z", "price": 39448}, {"date": "2008-01-02T18:00:00Z", "price": 39449}])
    );
}

#[test]
fn a_late_value_widens_its_column() {
    let read = csv(format!("a,b,c\n{}2.5,n/a,13/01/2024\n", "1,2,02/01/2024\n".repeat(50_000))).read();
    assert_eq!(read.types, ["a:double", "b:string", "c:date"]);
    assert_eq!(read.rows[0], json!({"a": 1.0, "b": "2", "c": "2024-01-02"}));
    assert_eq!(read.rows[50_000], json!({"a": 2.5, "b": "n/a", "c": "2024-01-13"}));
    assert!(read.notes[0].contains("line 50002 has `n/a`"), "{:?}", read.notes);
}

#[test]
fn a_column_that_is_text_against_expectation_gets_a_note() {
    let notes = |cells| column(',', cells).read().notes.concat();
    assert!(notes(&["n/a", "1", "2", "3", "4"]).contains("line 3 has `1` and line 2 has `n/a`"));
    assert!(notes(&["$5", "$6"]).contains("line 2 has `$5`, with a unit"));
    assert_eq!(notes(&["7", "A", "B"]), "");
    assert_eq!(notes(&["99501", "01234"]), "");
}

#[test]
fn declared_columns_are_read_or_reported_by_cell() {
    let text = "N,x,ok,day,at,cost,other\n\
                007,1.5,yes,2024-01-31,2024-01-31 08:26:00,12.5,?\n\
                1.5,1,no,,,,\n\
                3.0,NaN,,,,1.234,\n\
                ,,0,,2024-01-31T08:26+01,-1e2,\n";
    let columns = ["n:long", "x:double", "ok:boolean", "day:date", "at:timestamp", "cost:decimal(5,2)"];
    let read = csv(text).columns(&columns).unwrap();
    let expected = [
        json!(["7", "1.5", "true", "2024-01-31", "2024-01-31T08:26:00", "12.50"]),
        json!([null, null, "false", null, "2024-01-31T07:26:00", "-100.00"]),
    ];
    assert_eq!((&read.rows[..], &read.lines[..]), (&expected[..], &[2, 5][..]));
    assert_eq!(read.bad[0].to_error("a.csv").reason(), "a.csv: line 3, column `n`: `1.5` does not fit a long");
    assert_eq!((read.bad[1].column.as_deref(), read.bad[1].value.as_deref()), (Some("cost"), Some("1.234")));
    assert_eq!(csv(text).columns(&[]).unwrap().lines, [2, 3, 4, 5]);
    let missing = csv(text).columns(&["cots:long"]).unwrap_err();
    assert_eq!(missing.reason(), "a.csv: there is no column `cots`. The nearest is `cost`");
    assert_eq!(missing.details()["column"], "cots");
}

#[test]
fn a_declared_column_finds_its_notation_late_in_the_file() {
    let text = format!("x;day\n{}2,5;13/01/2024\n", "1.000;02/01/2024\n".repeat(5000));
    let read = csv(text).columns(&["x:double", "day:date"]).unwrap();
    assert_eq!((&read.rows[0], &read.rows[5000]), (&json!(["1000.0", "2024-01-02"]), &json!(["2.5", "2024-01-13"])));
    let late = csv(format!("x,y\n{}\"1,234\",a\n", "25,a\n".repeat(20_000))).columns(&["x:double"]).unwrap();
    assert!(late.bad[0].reason.contains("`decimal`"), "{:?}", late.bad);
}

#[test]
fn doubles_round_as_the_standard_library_does() {
    let mut random = StdRng::seed_from_u64(9);
    let mut digits = || (0..random.random_range(1..11)).map(|_| random.random_range('0'..='9')).collect::<String>();
    let cells: Vec<_> = (0..5000).map(|_| format!("-{}.{}", digits(), digits())).collect();
    let read = csv(format!("v\n{}", cells.join("\n"))).columns(&["v:double"]).unwrap();
    let found: Vec<f64> = read.rows.iter().map(|row| row[0].as_str().unwrap().parse().unwrap()).collect();
    assert_eq!(found, cells.iter().map(|cell| cell.parse().unwrap()).collect::<Vec<f64>>());
}
