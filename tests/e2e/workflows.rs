//! `sluicer run` and its companions, and `WorkflowService`.

#[path = "workflows/server.rs"]
mod server;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rand::prelude::*;
use tempfile::TempDir;

const SETTINGS: &str = "name: shop
parameters: { who: ann, top: 2 }
sources:
  orders:
    file: data/*.csv
    columns: { id: long, who: string, day: date, price: double }
  people: { file: people.json, columns: { who: string, town: string } }
";
const ORDERS: &str = "id,who,day,price
5,bob,2024-01-02,4
1,ann,2024-01-01,10
4,cy,2024-01-02,
2,bob,2024-01-01,4
3,ann,2024-01-02,7.5
";
const PEOPLE: &str = r#"[{"who": "ann", "town": "Oslo"}, {"who": "bob", "town": "=1+1"}, {"who": "di"}]"#;
const LOADS: &str = "tasks:\n  orders: { load: orders }\n  people: { load: people }\n";

struct Project(TempDir);

impl Project {
    /// `tasks` follow the two loads, from line 4 of `workflows/w.yaml`.
    fn new(tasks: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        for (path, text) in [("sluicer.yaml", SETTINGS), ("data/a.csv", ORDERS), ("people.json", PEOPLE)] {
            project.write(path, text);
        }
        project.set_tasks(tasks);
        project
    }

    fn set_tasks(&self, tasks: &str) {
        let tasks: String = tasks.lines().map(|line| format!("  {}\n", line.trim().replace('~', "  "))).collect();
        self.write("workflows/w.yaml", &format!("{LOADS}{tasks}"));
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    /// The lines of a file, with spaces between.
    #[track_caller]
    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap().lines().collect::<Vec<_>>().join(" ")
    }

    /// What the command printed, or its error.
    fn call(&self, arguments: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sluicer"));
        let output =
            command.args(arguments.split(' ')).current_dir(&self.0).env_remove("SLUICER_SERVER").output().unwrap();
        let [printed, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() { Ok(printed) } else { Err(error) }
    }

    /// The tasks that did work.
    #[track_caller]
    fn run(&self, arguments: &str) -> Vec<String> {
        let printed = self.call(format!("run {arguments}").trim()).unwrap();
        let done = printed.lines().filter_map(|line| line.trim().strip_prefix("done")?.split_whitespace().next());
        let mut names: Vec<String> = done.map(|name| name.trim_start_matches("w.").into()).collect();
        names.sort();
        names
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in {text}");
}

/// Each task with its result, worked out by hand.
const CASES: &[(&str, &str)] = &[
    ("from: orders, select: [id, {twice: price * 2}]", "id,twice 5,8.0 1,20.0 4, 2,8.0 3,15.0"),
    (
        "from: people, derive: {who: upper(who), n: length(who), m: n + 1}",
        "who,town,n,m ANN,Oslo,3,4 BOB,'=1+1,3,4 DI,,2,3",
    ),
    ("from: orders, filter: who = $who AND day = $date", "id,who,day,price 3,ann,2024-01-02,7.5"),
    (
        "from: orders, aggregate: {by: who, columns: {n: count(*), sum: sum(price)}}",
        "who,n,sum ann,2,17.5 bob,2,8.0 cy,1,",
    ),
    (
        "from: orders, aggregate: {columns: {top: max(price), sum: sum(price) FILTER (WHERE id > 1)}}",
        "top,sum 10.0,15.5",
    ),
    ("from: prices, rank: {by: price, method: first}", "id,price,rank 5,4.0,1 2,4.0,2 3,7.5,3 1,10.0,4 4,,"),
    ("from: prices, rank: {by: price, method: min}", "id,price,rank 5,4.0,1 2,4.0,1 3,7.5,3 1,10.0,4 4,,"),
    ("from: prices, rank: {by: price, method: max, order: desc}", "id,price,rank 1,10.0,1 3,7.5,2 5,4.0,4 2,4.0,4 4,,"),
    ("from: prices, rank: {by: price, method: dense}", "id,price,rank 5,4.0,1 2,4.0,1 3,7.5,2 1,10.0,3 4,,"),
    ("from: prices, rank: {by: price, method: average}", "id,price,rank 5,4.0,1.5 2,4.0,1.5 3,7.5,3.0 1,10.0,4.0 4,,"),
    ("from: names, rank: {by: id, groups: who, as: nth}", "id,who,nth 1,ann,1 3,ann,2 2,bob,1 5,bob,2 4,cy,1"),
    ("from: prices, sort: price desc", "id,price 1,10.0 3,7.5 5,4.0 2,4.0 4,"),
    ("from: prices, sort: [price nulls first, id]", "id,price 4, 2,4.0 5,4.0 3,7.5 1,10.0"),
    ("from: names, sort: {by: [who, id], order: desc}", "id,who 4,cy 5,bob 2,bob 3,ann 1,ann"),
    ("from: names, aggregate: {by: {odd: (id + 2) % 2}, columns: {x: sum(id * 2) - 1}}", "odd,x 0,11 1,17"),
    (
        "from: newest, aggregate: {by: who, columns: {ids: array_agg(id)}}",
        "who,ids ann,\"[3, 1]\" bob,\"[5, 2]\" cy,[4]",
    ),
    (
        "from: money, select: [{up: 'round(m * 1.15, 2)'}, {more: m + 0.1}, {is: m * (1 + 0.1) = 1.21}]",
        "up,more,is 1.27,1.20,true",
    ),
    ("from: zeros, rank: {by: zero, method: max}", "zero,rank 0.0,3 -0.0,3 0.0,3"),
    ("from: times, filter: CAST(at AS DATE) = $date", "at 2024-01-02T00:00:00Z 2024-01-02T12:00:00Z"),
    ("sql: 'SELECT id * 0 AS k, count(*) AS n FROM orders GROUP BY ROLLUP(id * 0) ORDER BY k'", "k,n 0,5 ,5"),
    ("from: prices, limit: $top", "id,price 5,4.0 1,10.0"),
    ("from: orders, distinct: who", "who ann bob cy"),
    ("union: [people, turned]", "who,town ann,Oslo bob,'=1+1 di, ed,Rome"),
    ("from: joined, sort: [who, id]", "id,who,town 1,ann,Oslo 3,ann,Oslo 2,bob,'=1+1 5,bob,'=1+1 4,cy, ,di,"),
    ("from: names, join: {with: people, on: who, how: anti}", "id,who 4,cy"),
    ("from: turned, join: {with: turned, on: who}", "town,who,town_right Rome,ed,Rome"),
    ("from: turned, assert: [who = 'ed', count(*) = 1]", "town,who Rome,ed"),
    ("sql: SELECT id FROM orders WHERE price > (SELECT avg(price) FROM orders) ORDER BY price", "id 3 1"),
    ("from: nonzero, filter: 12 / gap > 5", "gap 2 1"),
    ("from: names, filter: id > 9", "id,who"),
    (
        "from: names, pipeline: {processors: [{drop: {if: ctx.id > 2}}, {set: {field: a.b, value: '{{who}}!'}}], columns: {a.b: string}}",
        "id,who,a.b 1,ann,ann! 2,bob,bob!",
    ),
];

#[test]
fn every_kind_of_task_gives_its_rows_in_order() {
    let mut tasks = String::from(
        "prices: {from: orders, select: [id, price]}
        names: {from: orders, select: [id, who]}
        turned: {sql: \"SELECT 'Rome' AS town, 'ed' AS who\"}
        joined: {from: names, join: {with: people, on: who, how: full}}
        newest: {from: names, sort: id desc}
        money: {sql: 'SELECT CAST(1.1 AS DECIMAL(9, 2)) AS m'}
        zeros: {sql: 'SELECT round((id - 3) * 0.001, 1) AS zero FROM orders WHERE id IN (5, 1, 4)'}
        times: {from: orders, select: {at: 'to_timestamp_micros((id - 3) * 43200000000 + 1704196800000000)'}}
        gaps: {from: orders, select: {gap: id - 3}}
        nonzero: {from: gaps, filter: gap <> 0}\n",
    );
    for (number, (task, _)) in CASES.iter().enumerate() {
        writeln!(tasks, "t{number}: {{{task}}}\nw{number}: {{from: t{number}, write: {{file: out/{number}.csv}}}}")
            .unwrap();
    }
    let project = Project::new(&tasks);
    project.run("--date 2024-01-02");
    for (number, (task, rows)) in CASES.iter().enumerate() {
        assert_eq!(project.read(&format!("out/{number}.csv")), *rows, "{task}");
    }
}

#[test]
fn a_fault_is_found_before_any_work_with_its_line_and_the_nearest_name() {
    let project = Project::new("");
    for (tasks, told) in [
        ("a: {from: orders, filter: prise > 1}", ["w.yaml:4:29:", "did you mean [price]"]),
        ("a:\n~from: orders\n~derive:\n~~x: id + 1\n~~y: who * 2", ["w.yaml:8:10:", "string * long"]),
        ("a: {from: orders, filter: who = 5}", ["w.yaml:4:29:", "[who] is a string"]),
        ("a: {from: orders, join: {with: people, on: {id: who}}}", ["w.yaml:4:", "[id] is a long"]),
        ("a:\n~sql: |\n~~SELECT id\n~~FROM orders\n~~WHERE Day = $date", ["w.yaml:8:13:", "did you mean [day]"]),
        ("a:\n~sql: |\n~~SELECT id\n~~FROM order_", ["w.yaml:7:12:", "did you mean [orders]"]),
        ("a:\n~sql: |\n~~SELECT id FROM orders\n~~WHERE id > > 1", ["w.yaml:7:18:", "found: >"]),
        ("a:\n~sql: |\n~~SELECT sum(id),\n~~sum(who) FROM orders", ["w.yaml:7:7:", "[sum] cannot take a string"]),
        ("a: {from: orders, aggregate: {columns: {x: id}}}", ["w.yaml:4:", "each column there needs one"]),
        ("a: {sql: EXPLAIN SELECT 1}", ["w.yaml:4:", "must be a SELECT"]),
        ("a: {from: orders, derive: {x: 'coalesce(who, 0)'}}", ["w.yaml:4:", "[who] is a string"]),
        ("a: {from: orders, derive: {x: lag(id) OVER (PARTITION BY who)}}", ["w.yaml:4:", "add ORDER BY"]),
        ("a: {from: orders, sort: 2 desc}", ["w.yaml:4:", "unknown column [2]"]),
        ("a: {from: orders, write: {index: Orders}}", ["w.yaml:4:", "must be lowercase"]),
        ("a: {sql: SELECT $dat}", ["w.yaml:4:", "did you mean [date]"]),
        ("a: {sql: DROP TABLE orders}", ["w.yaml:4:", "only reads"]),
        ("a: {from: orders, filter: true) OR (false}", ["w.yaml:4:", "stray"]),
        ("a: {from: orders, pipeline: {processors: [{nope: {}}]}}", ["w.yaml:4:", "nope"]),
        ("a: {from: b, limit: 1}\nb: {from: a, limit: 1}", ["w.yaml:5:", "w.a needs w.b needs w.a"]),
    ] {
        project.set_tasks(&format!("{tasks}\nfine: {{from: orders, write: {{file: out.csv}}}}"));
        assert_has(&project.call("run").unwrap_err(), &told);
        assert!(!project.path("out.csv").exists());
    }
    project.set_tasks("");
    project.write("data/b.csv", "id,who,day,prize\n");
    assert_has(&project.call("check").unwrap_err(), &["sluicer.yaml:6:", "data/b.csv", "prize"]);
}

#[test]
fn a_run_that_fails_leaves_every_output_as_it_was() {
    let project = Project::new(
        "copy: {from: people, write: {file: out/people.ndjson}}
        checked: {from: orders, assert: id < 100}
        all: {from: checked, write: {file: out/orders.csv}}",
    );
    project.run("");
    let outputs = || {
        (
            project.read("out/people.ndjson"),
            project.read("out/orders.csv"),
            project.path("out").read_dir().unwrap().count(),
        )
    };
    let before = outputs();
    project.write("people.json", "[]");
    project.write("data/b.csv", "id,who,day,price\n6,ed,2024-01-03,1\n7,ed,2024-01-03,free\n");
    assert_has(&project.call("run").unwrap_err(), &["data/b.csv: line 3, column `price`", "free"]);
    project.write("data/b.csv", "id,who,day,price\n600,ed,2024-01-03,1\n");
    assert_has(&project.call("run").unwrap_err(), &["w.yaml:5:", "[id < 100] is not true", "id=600"]);
    assert_eq!(outputs(), before);

    project.write("data/b.csv", &format!("id,who,day,price\n{},ed,,\n", i64::MAX));
    for (task, told) in [
        ("derive: {x: id + 1}", "overflow"),
        ("aggregate: {columns: {x: sum(id)}}", "too large"),
        ("derive: {x: sum(id) OVER ()}", "too large"),
        ("write: {index: i, id: who}", "an id of its own"),
    ] {
        project.set_tasks(&format!("a: {{from: orders, {task}}}"));
        assert_has(&project.call("run").unwrap_err(), &["w.yaml:4:", told]);
    }

    let rows = String::from_iter((0..20_000).map(|id| format!("{id},ed,,\n")));
    project.write("data/b.csv", &format!("id,who,day,price\n{rows}"));
    project.set_tasks("a: {from: orders, derive: {x: cardinality(array_agg(id) OVER (ORDER BY id))}}");
    assert_has(&project.call("run").unwrap_err(), &["w.yaml:4:", "more memory than it may use"]);
}

#[test]
fn only_work_whose_input_changed_is_repeated() {
    let tasks = "sums: {from: orders, aggregate: {by: who, columns: {sum: sum(price)}}}
        mine: {from: sums, filter: who = $who}
        report: {from: mine, write: {file: mine.csv}}";
    let project = Project::new(tasks);
    assert_eq!(project.run(""), ["mine", "orders", "people", "report", "sums"]);
    assert_eq!(project.run(""), [""; 0]);
    assert_eq!(project.run("--param who=bob"), ["mine", "report"]);
    assert_eq!(project.run("--param who=bob'OR'1'='1"), ["mine", "report"]);
    assert_eq!(project.read("mine.csv"), "who,sum");

    project.run("");
    project.write("mine.csv", "edited");
    assert_eq!(project.run(""), ["mine", "report"]);
    assert_eq!(project.read("mine.csv"), "who,sum ann,17.5");

    let file = fs::File::open(project.path("data/a.csv")).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    project.write("data/a.csv", &ORDERS.replace("7.5", "8.5"));
    file.set_modified(time).unwrap();
    project.run("");
    assert_eq!(project.read("mine.csv"), "who,sum ann,18.5");
    project.write("data/b.csv", "who,price,id,day\nann,1,9,\n");
    project.run("");
    assert_eq!(project.read("mine.csv"), "who,sum ann,19.5");
    assert_eq!(project.run("--no-cache").len(), 5);

    project.set_tasks(&format!("{tasks}\nclock: {{sql: SELECT now()}}"));
    assert_eq!([project.run(""), project.run("")], [["clock"]; 2]);
}

/// The join can read no order until the sums are complete, so the shared rows must wait on disk.
#[test]
fn rows_that_are_joined_to_their_own_totals_are_read_once_and_all_arrive() {
    let project = Project::new(
        "sums: {from: orders, aggregate: {by: who, columns: {sum: sum(price)}}}
        both: {from: orders, join: {with: sums, on: who}}
        shares: {from: both, aggregate: {by: who, columns: {ids: sum(id), sum: max(sum), last: max(day)}}}
        report: {from: shares, write: {file: shares.csv}}",
    );
    let (mut random, mut text, mut model) =
        (StdRng::seed_from_u64(8), String::from("id,who,day,price\n"), BTreeMap::new());
    for id in 0..400_000_u64 {
        let (who, cents) = (random.random_range(0..7), random.random_range(0..1000_u32));
        writeln!(text, "{id},{who},2024-01-01,{}", f64::from(cents) / 100.0).unwrap();
        let (ids, sum): &mut (u64, u32) = model.entry(who).or_default();
        (*ids, *sum) = (*ids + id, *sum + cents);
    }
    project.write("data/a.csv", &text);
    assert_has(&project.call("run").unwrap(), &["400,000 rows"]);
    // A plain sum of doubles would be off in its last digits.
    let rows =
        model.iter().map(|(who, (ids, cents))| format!(" {who},{ids},{:?},2024-01-01", f64::from(*cents) / 100.0));
    assert_eq!(project.read("shares.csv"), format!("who,ids,sum,last{}", rows.collect::<String>()));
}

#[test]
fn rows_get_through_a_long_chain_of_tasks() {
    let chain: String =
        (1..=150).map(|step| format!("t{step}: {{from: t{}, derive: {{n: n + 1}}}}\n", step - 1)).collect();
    let project = Project::new(&format!(
        "t0: {{from: orders, select: {{n: id}}}}\n{chain}end: {{from: t150, write: {{file: n.csv}}}}"
    ));
    project.run("");
    assert_eq!(project.read("n.csv"), "n 155 151 154 152 153");
}

#[test]
fn every_output_format_reads_back_the_same() {
    let formats = ["csv", "tsv", "json", "ndjson", "parquet"];
    let columns = "{n: long, text: string, at: timestamp, day: date, yes: boolean, money: \"decimal(9,2)\"}";
    let original =
        "n,text,at,day,yes,money\n-1,\"a, \"\"b\"\"\",2024-01-02 03:04:05.678,2024-01-02,true,0.10\n2,,,,,\n";
    let project = Project::new("");
    project.write("in.csv", original);
    for (from, to) in [("in".to_owned(), "mid"), ("mid".to_owned(), "end")] {
        let (mut settings, mut tasks) = (String::from("name: formats\nsources:\n"), String::from("tasks:\n"));
        for format in formats {
            let (read, written) =
                if to == "mid" { ("csv".into(), format.into()) } else { (format.to_owned(), format!("{format}.csv")) };
            writeln!(settings, "  {format}: {{file: {from}.{read}, columns: {columns}}}").unwrap();
            writeln!(
                tasks,
                "  {format}: {{load: {format}}}\n  w_{format}: {{from: {format}, write: {{file: {to}.{written}}}}}"
            )
            .unwrap();
        }
        project.write("sluicer.yaml", &settings);
        project.write("workflows/w.yaml", &tasks);
        project.run("");
    }
    for format in formats {
        assert_eq!(project.read(&format!("end.{format}.csv")), project.read("in.csv"), "{format}");
    }
}

#[test]
fn no_link_leads_out_of_the_project() {
    let (project, outside) = (Project::new("copy: {from: orders, write: {file: out/copy.csv}}"), Project::new(""));
    std::os::unix::fs::symlink(outside.path("data"), project.path("out")).unwrap();
    assert_has(&project.call("run").unwrap_err(), &["out/copy.csv", "leads out"]);
    assert!(!outside.path("data/copy.csv").exists());
    project.set_tasks("");
    std::os::unix::fs::symlink(outside.path("data/a.csv"), project.path("data/b.csv")).unwrap();
    assert_has(&project.call("run").unwrap_err(), &["data/b.csv", "leads out"]);
}

#[test]
fn what_new_makes_runs_as_it_is() {
    let project = Project(tempfile::tempdir().unwrap());
    for command in ["new project . --name fresh", "new workflow report.hello", "new flow hello report.hello"] {
        project.call(command).unwrap();
        assert_has(&project.call(command).unwrap_err(), &["already"]);
    }
    project.run("--flow hello --from 2024-02-28 --to 2024-03-01");
    assert_eq!(project.read("out/2024-02-29/report.hello.csv"), "day,message 2024-02-29,hello");
    assert!(!project.path("out/2024-02-29/best_sellers.csv").exists());
    project.run("--date 2024-02-29");
    assert_eq!(
        project.read("out/2024-02-29/best_sellers.csv"),
        "product,revenue,place teapot,73.5,1 mug,37.5,2 tray,12.0,3"
    );
}

#[test]
fn the_plan_shows_that_columns_and_filters_reach_the_source() {
    let project = Project::new(
        "dear: {from: orders, derive: {twice: price * 2}}\nlate: {from: dear, filter: id > 3}\nfew: {from: late, select: twice}",
    );
    let loaded = "w.orders: load data/*.csv\n    only columns: price\n    only rows: id > 3\n";
    assert_has(&project.call("plan").unwrap(), &[loaded, "w.few: select twice\n    from: w.late"]);
    assert_has(&project.call("plan --format mermaid").unwrap(), &["flowchart TD", "t0 --> t2", "filter id #62; 3"]);
    assert!(!project.path(".sluicer").exists());
}
