//! Transforms, enrich policies and workflows run with their creator's privileges.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sluicer_proto::enrich::v1::LookupRequest;
use sluicer_proto::enrich::v1::enrich_service_client::EnrichServiceClient;
use sluicer_proto::transform::v1::workflow_service_client::WorkflowServiceClient;
use sluicer_proto::transform::v1::{self as pb, ProjectSpec, RunState};
use tonic::Code;

use super::{Server, assert_forbidden, from};
use crate::support::{Rest, wait_until};

fn sums(source: &str, dest: &str) -> Value {
    let pivot =
        json!({"group_by": {"who": {"terms": {"field": "who.keyword"}}}, "aggs": {"sum": {"sum": {"field": "n"}}}});
    json!({"source": {"index": source}, "dest": {"index": dest}, "pivot": pivot, "sync": {"time": {"field": "n"}}})
}

fn first(rest: &Rest, index: &str, field: &str) -> Value {
    rest.call("GET", &format!("/{index}/_search"), "").1["hits"]["hits"][0]["_source"][field].clone()
}

fn policy(source: &str) -> Value {
    json!({"match": {"indices": source, "match_field": "who", "enrich_fields": ["n"], "refresh": "live"}})
}

fn enriching(policy: &str) -> Value {
    json!({"processors": [{"enrich": {"policy_name": policy, "field": "who", "target_field": "found"}}]})
}

#[test]
fn a_transform_sees_and_writes_only_what_its_creator_may() {
    let server = Server::secured().with_data();
    let (admin, grants) = (&server.admin, [("mine", "read"), ("sums", "read write create_index")]);
    let ann = server.user("ann", "manage_transform", &grants);
    assert_forbidden(&ann, "PUT /_transform/t", sums("pay", "sums"));
    assert_forbidden(&ann, "PUT /_transform/t", sums("mine", "pay"));
    assert_forbidden(&ann, "POST /_transform/_preview", sums("pay", "sums"));
    ann.ok("PUT", "/_transform/deferred?defer_validation=true", sums("pay", "sums"));
    assert_forbidden(admin, "POST /_transform/deferred/_start", "");

    ann.ok("PUT", "/_transform/t", sums("mi*,pa*", "sums"));
    admin.ok("POST", "/_transform/t/_start", "");
    wait_until(|| first(admin, "sums", "sum") == 1.0);
    let mut pivot = sums("", "")["pivot"].take();
    pivot["aggs"]["most"] = json!({"max": {"field": "n"}});
    ann.ok("POST", "/_transform/t/_update", json!({"pivot": pivot}));
    wait_until(|| first(admin, "sums", "most") == 1);

    server.grant("ann", "manage_transform", &grants[..1]);
    admin.ok("POST", "/mine/_doc", json!({"who": "ann", "n": 2}));
    wait_until(|| admin.ok("GET", "/_transform/t/_stats", "").to_string().contains("unauthorized for user [ann]"));
    assert_eq!(first(admin, "sums", "sum"), 1.0);
    server.grant("ann", "manage_transform", &grants);
    wait_until(|| first(admin, "sums", "sum") == 3.0);

    admin.ok("POST", "/_transform/t/_update", json!({"description": "now the administrator's"}));
    wait_until(|| first(admin, "sums", "sum") == 90_003.0);
    assert_forbidden(&ann, "POST /_transform/t/_update", json!({"description": "and back"}));
}

#[test]
fn a_preview_shows_only_what_its_caller_may_read() {
    let server = Server::secured().with_data();
    let (admin, ann) = (&server.admin, server.user("ann", "manage_transform", &[("mine", "read")]));
    let preview = |body: Value| ann.ok("POST", "/_transform/_preview", body)["preview"].take();
    assert_eq!(preview(sums("mi*,pa*", "sums")), json!([{"who": "ann", "sum": 1.0}]));
    admin.ok("PUT", "/_transform/wages", sums("pay", "sums"));
    admin.ok("PUT", "/_transform/all", sums("mi*,pa*", "sums"));
    assert_forbidden(&ann, "GET /_transform/wages/_preview", "");
    assert_eq!(ann.ok("GET", "/_transform/all/_preview", "")["preview"][0]["sum"], 1.0);
    let reader = server.user("bob", "monitor_transform", &[("mine", "read")]);
    assert_forbidden(&reader, "POST /_transform/_preview", sums("mine", "sums"));

    // The destination's pipeline is simulated, for which `manage_transform` is enough.
    admin.ok("PUT", "/_ingest/pipeline/marked", json!({"processors": [{"set": {"field": "mark", "value": 1}}]}));
    admin.ok("PUT", "/_enrich/policy/wages", policy("pay"));
    admin.ok("POST", "/_enrich/policy/wages/_execute", "");
    admin.ok("PUT", "/_ingest/pipeline/wages", enriching("wages"));
    let through = |pipeline: &str| {
        let mut definition = sums("mine", "sums");
        definition["dest"]["pipeline"] = pipeline.into();
        definition
    };
    assert_eq!(preview(through("marked"))[0]["mark"], 1);
    let shows =
        |rest: &Rest| rest.call("POST", "/_transform/_preview", through("wages")).1.to_string().contains("90000");
    assert!(shows(admin) && !shows(&ann));
}

#[tokio::test(flavor = "multi_thread")]
async fn enrich_shows_nobody_an_index_that_they_may_not_read() {
    let server = Server::secured().with_data();
    let (admin, ann) =
        (&server.admin, server.user("ann", "manage_enrich manage_pipeline", &[("mine .enrich-*", "all")]));
    assert_forbidden(&ann, "PUT /_enrich/policy/wide", policy("pay"));
    ann.ok("PUT", "/_enrich/policy/wide", policy("*"));
    admin.ok("POST", "/_enrich/policy/wide/_execute", "");
    let trial = |policy| json!({"pipeline": enriching(policy), "docs": [{"_source": {"who": "ann"}}]});
    assert_eq!(
        ann.ok("POST", "/_ingest/pipeline/_simulate", trial("wide"))["docs"][0]["doc"]["_source"]["found"]["n"],
        1
    );

    admin.ok("PUT", "/_enrich/policy/wages", policy("pay"));
    admin.ok("POST", "/_enrich/policy/wages/_execute", "");
    admin.ok("PUT", "/_ingest/pipeline/wages", enriching("wages"));
    assert_forbidden(&ann, "PUT /_ingest/pipeline/own", enriching("wages"));
    let docs = json!([{"_index": "mine", "_source": {"who": "ann"}}]);
    let trials = [
        ("/_ingest/pipeline/_simulate", trial("wages")),
        ("/_ingest/pipeline/wages/_simulate", json!({"docs": docs})),
        ("/_ingest/_simulate?pipeline=p", json!({"docs": docs, "pipeline_substitutions": {"p": enriching("wages")}})),
        ("/.enrich-*/_search", json!({})),
    ];
    for (path, body) in trials {
        let shows = |rest: &Rest| rest.call("POST", path, &body).1.to_string().contains("90000");
        assert!(shows(admin) && !shows(&ann), "{path}");
    }
    let mut enrich = EnrichServiceClient::new(server.channel().await);
    let lookup = |policy: &str| from("ann", LookupRequest { policy: policy.into(), ..Default::default() });
    enrich.lookup(lookup("wide")).await.unwrap();
    assert_eq!(enrich.lookup(lookup("wages")).await.unwrap_err().code(), Code::PermissionDenied);
}

#[test]
fn a_policy_gains_no_source_that_the_author_of_a_pipeline_may_not_read() {
    let server = Server::secured().with_data();
    let (admin, ann) = (&server.admin, server.user("ann", "manage_enrich manage_pipeline", &[("mine", "all")]));
    admin.ok("PUT", "/_enrich/policy/p", policy("mine"));
    admin.ok("POST", "/_enrich/policy/p/_execute", "");
    ann.ok("PUT", "/_ingest/pipeline/own", enriching("p"));
    admin.ok("PUT", "/_enrich/policy/p", policy("pay"));
    assert_forbidden(&ann, "POST /_enrich/policy/p/_execute", "");
    ann.ok("PUT", "/mine/_doc/2?pipeline=own", json!({"who": "ann"}));
    assert_eq!(ann.ok("GET", "/mine/_source/2", "")["found"]["n"], 1);
    admin.ok("PUT", "/_ingest/pipeline/own", enriching("p"));
    admin.ok("POST", "/_enrich/policy/p/_execute", "");
}

#[test]
fn no_side_way_gives_more_than_the_privileges() {
    let server = Server::secured().with_data();
    let (admin, ann) = (&server.admin, server.user("ann", "monitor", &[("mine", "read index"), ("pay", "read")]));
    assert_forbidden(&ann, "POST /mine/_update/1", json!({"script": "ctx.op = 'delete'"}));

    admin.ok("PUT", "/pay/_doc/2", json!({"who": "secret", "n": 1}));
    let page = ann.ok("POST", "/_sql", json!({"query": "SELECT n FROM pay", "fetch_size": 1}));
    server.grant("ann", "monitor", &[("mine", "read")]);
    assert_forbidden(&ann, "POST /_sql", json!({"cursor": page["cursor"]}));

    admin.ok("PUT", "/sums", json!({"mappings": {"properties": {"who": {"type": "long"}}}}));
    admin.ok("PUT", "/_transform/t", sums("pay", "sums"));
    admin.ok("POST", "/_transform/t/_start", "");
    let shows_value = |rest: &Rest| rest.ok("GET", "/_transform/t/_stats", "").to_string().contains("Preview of field");
    wait_until(|| shows_value(admin));
    assert!(!shows_value(&ann));

    server.grant("ann", "monitor", &[("mine*", "manage")]);
    ann.ok("PUT", "/mine/_alias/mine-ones", json!({"filter": {"term": {"n": 1}}}));
}

fn copying(source: &str) -> Option<ProjectSpec> {
    let settings = format!("name: copy\nsources:\n  rows: {{index: \"{source}\"}}\n");
    let tasks =
        "tasks:\n  rows: {load: rows}\n  some: {from: rows, select: [n]}\n  out: {from: some, write: {index: copy}}\n";
    let definitions = [("sluicer.yaml".into(), settings), ("workflows/copy.yaml".into(), tasks.into())].into();
    Some(ProjectSpec { definitions, ..ProjectSpec::default() })
}

/// Due once, for today.
fn deployment(source: &str) -> pb::DeployProjectRequest {
    let schedule = Some(pb::Schedule { cron: "0 0 * * *".into(), ..Default::default() });
    pb::DeployProjectRequest { spec: copying(source), schedule, from_date: chrono::Utc::now().date_naive().to_string() }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_workflow_has_its_creators_privileges_and_its_runs_and_uploads_are_private() {
    let server = Server::secured().with_data();
    for name in ["ann", "bob"] {
        server.user(name, "manage_workflow", &[("mine", "read"), ("copy", "write create_index")]);
    }
    let mut workflows = WorkflowServiceClient::new(server.channel().await);
    let refusal = workflows.deploy_project(from("ann", deployment("pay"))).await.unwrap_err();
    assert!(refusal.message().contains("unauthorized for user [ann]"), "{refusal}");
    workflows.deploy_project(from("ann", deployment("*i*e,pa*"))).await.unwrap();
    let run = loop {
        let runs = workflows.list_runs(from("ann", pb::ListRunsRequest::default())).await.unwrap().into_inner().runs;
        match runs.into_iter().find(|run| !matches!(run.state(), RunState::Waiting | RunState::Running)) {
            Some(run) => break run,
            None => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
        }
    };
    assert_eq!(run.state(), RunState::Succeeded, "{run:?}");
    assert_eq!((server.admin.count("copy"), first(&server.admin, "copy", "n")), (1, json!(1)));

    let digest = format!("{:x}", Sha256::digest("a,b"));
    let upload = pb::UploadFileRequest { digest: digest.clone(), data: "a,b".into() };
    workflows.upload_file(from("ann", futures::stream::iter([upload]))).await.unwrap();
    for (user, is_own) in [("ann", true), ("bob", false)] {
        let asked = pb::FindMissingFilesRequest { digests: vec![digest.clone()] };
        let missing = workflows.find_missing_files(from(user, asked)).await.unwrap().into_inner().digests;
        let listed = workflows.list_runs(from(user, pb::ListRunsRequest::default())).await.unwrap().into_inner().runs;
        let asked = pb::WatchRunRequest { project: run.project.clone(), id: run.id.clone() };
        let watched = async { workflows.watch_run(from(user, asked)).await?.into_inner().message().await }.await;
        assert_eq!([missing.is_empty(), !listed.is_empty(), watched.is_ok()], [is_own; 3], "{user}");
    }
}

#[test]
fn what_was_defined_while_security_was_off_goes_on_running() {
    let server = Server::start(tempfile::tempdir().unwrap(), false).with_data();
    server.admin.ok("PUT", "/_transform/t", sums("pay", "sums"));
    server.admin.ok("POST", "/_transform/t/_start", "");
    server.admin.ok("PUT", "/_enrich/policy/wages", policy("pay"));
    server.admin.ok("POST", "/_enrich/policy/wages/_execute", "");

    let server = server.restart(true);
    server.admin.ok("PUT", "/pay/_doc/1", json!({"who": "ann", "n": 5}));
    wait_until(|| first(&server.admin, "sums", "sum") == 5.0 && first(&server.admin, ".enrich-wages*", "n") == 5);
}
