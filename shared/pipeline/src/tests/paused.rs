use rand::prelude::*;
use serde_json::{Value as Json, json};
use sluicer_document::Arena;
use sluicer_error::Result;

use super::{Host, document, show_outcome};
use crate::Paused;

fn enrich(policy: &str, options: Json) -> Json {
    let mut body = json!({"policy_name": policy, "field": "id", "target_field": "user"});
    body.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    json!({"enrich": body})
}

fn run_together(host: &Host, sources: &[Json]) -> Vec<Result<Json>> {
    let arenas: Vec<_> = sources.iter().map(|_| Arena::new()).collect();
    let mut runs: Vec<_> = sources.iter().map(|_| None).collect();
    for ((arena, source), run) in arenas.iter().zip(sources).zip(&mut runs) {
        host.pipelines["main"].run_to_pause(document(arena, source), host, run);
    }
    Paused::look_ahead(runs.iter().flatten(), host);
    let finish = |(run, source): (Option<Paused<'_>>, _)| match run {
        Some(mut run) => run.resume().map(|outcome| show_outcome(&run.document, outcome)),
        None => host.run("main", source),
    };
    runs.into_iter().zip(sources).map(finish).collect()
}

#[test]
fn a_pause_changes_no_result_and_no_count() {
    let report = json!({"append": {"field": "log", "value": "{{_ingest.pipeline}}: {{_ingest.on_failure_message}}"}});
    let others = [
        report.clone(),
        json!({"convert": {"field": "id", "type": "integer"}}),
        json!({"convert": {"field": "id", "type": "integer", "on_failure": [report]}}),
        json!({"drop": {"if": "ctx.id == 2"}}),
        json!({"terminate": {"if": "ctx.id == 3"}}),
        json!({"reroute": {"if": "ctx.id == '1'", "destination": "other"}}),
        json!({"unnest": {"field": "id", "if": "ctx.id instanceof List"}}),
        json!({"set": {"field": "_routing", "value": "{{user.name}}"}}),
        json!({"remove": {"field": "user.id"}}),
    ];
    let lookups = [
        enrich("users", json!({})),
        enrich("users", json!({"ignore_missing": true, "max_matches": 2})),
        enrich("users", json!({"override": false, "ignore_failure": true})),
        enrich("users", json!({"if": "ctx.id != 1"})),
        enrich("users", json!({"if": "ctx.id > 1"})),
        enrich(
            "users",
            json!({"field": "user.id", "target_field": "again", "on_failure": [enrich("users", json!({}))]}),
        ),
        enrich("pairs", json!({"field": ["id", "_index"]})),
        enrich("away", json!({"if": "ctx.id == 3"})),
    ];
    let ids = [json!(1), json!(2), json!(3), json!("1"), json!("x"), json!([2, 1]), json!([3, 1]), json!(null)];
    let mut sources: Vec<_> = ids.iter().map(|id| json!({"id": id})).collect();
    sources.extend([json!({}), json!({"id": 1, "user": {"id": 2}}), json!({"id": 1, "_id": "in the source"})]);

    let (mut random, mut looked_ahead) = (StdRng::seed_from_u64(1), 0);
    for round in 0..300 {
        let mut processors = Vec::new();
        for (choices, counts) in [(&others[..], 0..3), (&lookups, 1..3), (&others, 0..3)] {
            let count = random.random_range(counts);
            processors.extend(choices.choose_multiple(&mut random, count));
        }
        let mut definition = json!({"processors": processors});
        match round % 3 {
            0 => definition["on_failure"] = json!([report, lookups[1]]),
            1 => definition["on_failure"] = json!([{"set": {"field": "failed", "value": true}}]),
            _ => {}
        }
        let hosts = [(); 2].map(|()| Host::default().with("main", definition.clone()));
        hosts.iter().for_each(|host| host.tables_are_unloaded.set(round % 10 == 9));
        let alone: Vec<_> = sources.iter().map(|source| hosts[0].run("main", source)).collect();
        assert_eq!(format!("{:?}", run_together(&hosts[1], &sources)), format!("{alone:?}"), "{definition}");
        let [expected, counts] = hosts.each_ref().map(|host| {
            let stats = host.pipelines["main"].stats();
            let counts = stats.processors.iter().map(|processor| processor.counts).chain([stats.total]);
            counts.map(|counts| (counts.count, counts.failed)).collect::<Vec<_>>()
        });
        assert_eq!(counts, expected, "{definition}");
        looked_ahead += hosts[1].looked_ahead.get();
    }
    assert!(looked_ahead > 500, "{looked_ahead}");
}

#[test]
fn nothing_is_looked_up_for_a_document_that_the_condition_leaves_out() {
    let host = Host::default().with("main", json!({"processors": [enrich("users", json!({"if": "ctx.id == 2"}))]}));
    let results = run_together(&host, &[json!({"id": 1}), json!({"id": 2})]);
    let names: Vec<_> = results.into_iter().map(|result| result.unwrap()["user"]["name"].clone()).collect();
    assert_eq!((names, host.looked_ahead.get()), (vec![json!(null), json!("Bo")], 1));
}

#[test]
fn a_condition_is_tested_once() {
    let host =
        Host::default().with("main", json!({"processors": [enrich("users", json!({"if": "Math.random() < 0.5"}))]}));
    let failures = run_together(&host, &vec![json!({}); 1000]).iter().filter(|result| result.is_err()).count();
    // Six standard deviations on each side of a half.
    assert!((405..595).contains(&failures), "{failures}");
}

#[test]
fn no_lookup_comes_before_a_pause() {
    let (lookup, trim) = (enrich("users", json!({})), json!({"trim": {"field": "a"}}));
    let pauses = |first: Json| {
        let host = Host::default().with("main", json!({"processors": [first, lookup]}));
        host.pipelines["main"].pauses()
    };
    assert!(pauses(trim) && pauses(lookup.clone()));
    assert!(!pauses(json!({"pipeline": {"name": "other"}})));
    assert!(!pauses(json!({"foreach": {"field": "a", "processor": lookup}})));
    assert!(!pauses(json!({"trim": {"field": "a", "on_failure": [lookup]}})));
}
