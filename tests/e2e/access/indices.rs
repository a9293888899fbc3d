//! What a user with privileges on some indices can do with the others: nothing.

use serde_json::{Value, json};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{Action, BulkRequest, Operation};

use super::{Server, assert_forbidden, from};
use crate::support::Rest;

fn mentions_pay(rest: &Rest, method: &str, path: &str, body: impl ToString) -> bool {
    let reply = rest.ok(method, path, body).to_string();
    reply.contains("pay") || reply.contains("90000")
}

#[test]
fn no_way_of_reading_shows_another_index_or_that_it_exists() {
    let server = Server::secured().with_data();
    server.admin.ok("PUT", "/_index_template/t", json!({"index_patterns": ["*-stream"], "data_stream": {}}));
    server.admin.ok("PUT", "/_data_stream/pay-stream", "");
    server.admin.ok("PUT", "/pay/_alias/payroll", "");
    let schema = json!({"schemaName": "payments", "dimensionFieldSpecs": [{"name": "who", "dataType": "STRING"}]});
    server.web("elastic").ok("POST", "/schemas", schema);
    server.web("elastic").ok("POST", "/tables", json!({"tableName": "payments", "tableType": "OFFLINE"}));
    let ann = server.user("ann", "monitor", &[("mine*", "all")]);

    for path in ["/_search", "/_cat/indices", "/_aliases", "/_mapping", "/_data_stream", "/_resolve/index/*", "/_stats"]
    {
        assert!(mentions_pay(&server.admin, "GET", path, "") && !mentions_pay(&ann, "GET", path, ""), "{path}");
    }
    for path in ["/tables", "/schemas", "/ui/", "/ui/explore"] {
        let mentions = |user| mentions_pay(&server.web(user), "GET", path, "");
        assert!(mentions("elastic") && !mentions("ann"), "{path}");
    }
    assert!(!mentions_pay(&ann, "POST", "/_sql", json!({"query": "SHOW TABLES"})));
    assert_eq!(ann.ok("GET", "/mine,pay/_count?ignore_unavailable=true", "")["count"], 1);

    let lookup = |index| json!({"query": {"terms": {"who": {"index": index, "id": "1", "path": "list"}}}});
    let answers = |index: &str| {
        let calls = [
            ann.call("GET", &format!("/{index}/_search"), ""),
            ann.call("GET", &format!("/{index}/_doc/1"), ""),
            ann.call("GET", &format!("/{index}/_settings"), ""),
            ann.call("GET", &format!("/_data_stream/{index}"), ""),
            ann.call("PUT", &format!("/{index}"), ""),
            ann.call("DELETE", &format!("/{index}"), ""),
            ann.call("POST", &format!("/{index}/_doc"), "{}"),
            ann.call("POST", &format!("/{index}/_rollover"), ""),
            ann.call("POST", "/mine/_search", lookup(index.to_owned())),
            ann.call("POST", "/_sql", json!({"query": format!("SELECT * FROM \"{index}\"")})),
            ann.call("POST", "/_reindex", json!({"source": {"index": index}, "dest": {"index": "mine-2"}})),
            server.web("ann").call("GET", &format!("/tables/{index}"), ""),
            server.web("ann").call("POST", "/query/sql", json!({"sql": format!("SELECT * FROM \"{index}\"")})),
        ];
        calls.map(|(status, reply)| (status, reply.to_string().replace(index, "NAME")))
    };
    let for_nothing = answers("nothing");
    assert!(for_nothing.iter().all(|(status, _)| *status == 403), "{for_nothing:#?}");
    for index in ["pay", "payroll", "pay-stream", "payments"] {
        assert_eq!(answers(index), for_nothing, "{index}");
    }
    let joined = json!({"sql": "SELECT lookUp('payments', 'who', 'who', who) FROM mine"});
    assert_eq!(server.web("ann").call("POST", "/query/sql", joined).0, 403);
}

#[test]
fn each_write_needs_its_own_privilege_wherever_pipelines_send_it() {
    let server = Server::secured().with_data();
    let put = |id: &str, processor| {
        server.admin.ok("PUT", &format!("/_ingest/pipeline/{id}"), json!({"processors": [processor]}))
    };
    put("away", json!({"reroute": {"destination": "pay"}}));
    put("rename", json!({"set": {"field": "_index", "value": "pay"}}));
    put("clobber", json!({"set": {"field": "_id", "value": "1"}}));
    let shipper = server.user("shipper", "", &[("mine*", "create_doc")]);
    shipper.ok("POST", "/mine/_doc", "{}");
    shipper.ok("PUT", "/mine/_create/2", "{}");
    for request in ["PUT /mine/_doc/1", "DELETE /mine/_doc/1", "GET /mine/_doc/1", "POST /mine-new/_doc"] {
        assert_forbidden(&shipper, request, "{}");
    }
    assert_forbidden(&shipper, "POST /mine/_update/1", json!({"doc": {}}));
    for pipeline in ["away", "rename"] {
        assert_forbidden(&shipper, &format!("POST /mine/_doc?pipeline={pipeline}"), "{}");
    }
    assert!(shipper.call("POST", "/mine/_doc?pipeline=clobber", "{}").0 >= 400);
    let bulk = "{\"index\":{\"_index\":\"pay\"}}\n{}\n{\"index\":{}}\n{}\n{\"index\":{\"_id\":\"1\"}}\n{}\n";
    let items = shipper.ok("POST", "/mine/_bulk", bulk)["items"].take();
    assert_eq!([0, 1, 2].map(|at| items[at]["index"]["status"].as_u64().unwrap()), [403, 201, 403]);
    assert_eq!((server.admin.count("pay"), &server.admin.ok("GET", "/mine/_source/1", "")["n"]), (1, &json!(1)));

    server.grant("shipper", "", &[("mine*", "create_doc auto_configure")]);
    shipper.ok("POST", "/mine-new/_doc", "{}");
    let ann = server.user("ann", "", &[("*", "read"), ("mine", "delete")]);
    assert_eq!(ann.ok("POST", "/*/_delete_by_query", json!({"query": {"term": {"who": "ann"}}}))["deleted"], 1);
    assert_eq!(server.admin.count("pay"), 1);
}

#[test]
fn a_table_has_the_privileges_of_its_index() {
    let server = Server::secured();
    server.user("ann", "", &[("mine", "create_index index"), ("pay", "all")]);
    server.user("bob", "", &[("mine", "delete"), ("pay", "all")]);
    let (ann, bob) = (server.web("ann"), server.web("bob"));
    let schema = json!({"schemaName": "Mine", "dimensionFieldSpecs": [{"name": "who", "dataType": "STRING"}]});
    for (path, body) in [("/schemas", schema), ("/tables", json!({"tableName": "Mine", "tableType": "OFFLINE"}))] {
        assert_eq!([&bob, &ann].map(|user| user.call("POST", path, &body).0), [403, 200], "{path}");
    }
    let upload =
        |user: &Rest| user.upload("/ingestFromFile?tableNameWithType=Mine_OFFLINE", "a.json", br#"{"who": "x"}"#).0;
    assert_eq!(([&bob, &ann].map(upload), server.admin.count("mine")), ([403, 200], 1));
    assert_eq!([&ann, &bob].map(|user| user.call("DELETE", "/segments/Mine?type=OFFLINE", "").0), [403, 200]);
    assert_eq!((server.admin.count("mine"), ann.call("DELETE", "/tables/Mine", "").0), (0, 403));
}

#[test]
fn the_failure_store_has_its_own_privileges() {
    let server = Server::secured().with_data();
    let ann = server.user("ann", "", &[("*", "read write manage")]);
    for index in ["mine", "pay"] {
        assert_eq!(ann.call("POST", &format!("/{index}/_doc"), json!({"n": "many"})).0, 400);
    }
    let all = json!({"query": {"match_all": {}}});
    for request in ["GET /mine::failures/_search", "GET /.fs-mine/_search", "POST /mine::failures/_delete_by_query"] {
        assert_forbidden(&ann, request, &all);
    }
    assert_eq!(ann.count("*::failures"), 0);
    server.grant("ann", "", &[("*", "read_failure_store"), ("mine", "manage_failure_store")]);
    assert_eq!(ann.count("*::failures"), 2);
    assert_forbidden(&ann, "GET /mine/_search", "");
    assert_eq!(ann.ok("POST", "/*::failures/_delete_by_query", all)["deleted"], 1);
    assert_eq!(ann.count("pay::failures"), 1);
}

#[test]
fn aliases_and_templates_give_no_way_round() {
    let server = Server::secured().with_data();
    let ann = server.user("ann", "manage_index_templates", &[("mine*", "all"), ("pay*", "manage")]);
    let aliases = json!({"aliases": {"mine-too": {}}});
    assert_forbidden(&ann, "PUT /pay/_alias/mine-too", "");
    assert_forbidden(&ann, "PUT /pay-2", &aliases);
    assert_forbidden(&ann, "PUT /_index_template/t", json!({"index_patterns": ["pay-*"], "template": aliases}));
    assert_forbidden(&ann, "PUT /_component_template/t", json!({"template": aliases}));
    assert_forbidden(&ann, "PUT /_template/t", json!({"index_patterns": ["pay-*"], "aliases": {"mine-too": {}}}));
    ann.ok("PUT", "/mine-1", &aliases);
    assert_forbidden(&ann, "POST /mine-too/_rollover/pay-3", "");
    ann.ok("POST", "/mine-too/_rollover", "");

    server.admin.ok("PUT", "/pay/_alias/mine-filtered", json!({"filter": {"term": {"who": "bob"}}}));
    assert_forbidden(&ann, "GET /mine-filtered/_doc/1", "");
    server.admin.ok("PUT", "/pay/_alias/mine-granted", "");
    assert_eq!(ann.count("mine-granted"), 1);
}

#[test]
fn cursors_and_jobs_belong_to_their_creator() {
    let server = Server::secured().with_data();
    server.admin.ok("POST", "/mine/_doc", json!({"n": 2}));
    let [ann, bob] = ["ann", "bob"].map(|name| server.user(name, "monitor", &[("mine*", "all")]));
    let scroll =
        json!({"scroll": "1m", "scroll_id": ann.ok("GET", "/mine/_search?scroll=1m&size=1", "")["_scroll_id"]});
    let point = json!({"pit": {"id": ann.ok("POST", "/mine/_pit?keep_alive=1m", "")["id"]}});
    let page =
        json!({"cursor": ann.ok("POST", "/_sql", json!({"query": "SELECT n FROM mine", "fetch_size": 1}))["cursor"]});
    let copy = json!({"source": {"index": "mine", "size": 1}, "dest": {"index": "mine-2"}});
    let job = ann.ok("POST", "/_reindex?wait_for_completion=false&requests_per_second=0.001", copy)["task"].take();
    let task = format!("/_tasks/{}", job.as_str().unwrap());
    let cancel = format!("{task}/_cancel");

    assert!(!bob.ok("GET", "/_tasks", "").to_string().contains("reindex"));
    assert!(server.admin.ok("GET", "/_tasks", "").to_string().contains("reindex"));
    bob.call("DELETE", "/_search/scroll/_all", "");
    let (wait, none) = (format!("{task}?wait_for_completion=true"), &Value::Object(Default::default()));
    let calls = [
        ("POST", "/_search/scroll", &scroll),
        ("POST", "/_search", &point),
        ("POST", "/_sql", &page),
        ("POST", &cancel, none),
        ("GET", &wait, none),
        ("GET", &task, none),
    ];
    for (method, path, body) in calls {
        assert_eq!([bob.call(method, path, body).0, ann.call(method, path, body).0], [404, 200], "{path}");
    }
    server.grant("ann", "", &[("other", "read")]);
    assert_forbidden(&ann, "POST /_search", point);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_manager_of_an_index_stores_documents_past_its_pipelines_and_blocks() {
    let server = Server::secured();
    let settings = json!({"default_pipeline": "absent", "final_pipeline": "absent", "blocks.write": true});
    ["/mine", "/mine-closed"].iter().for_each(|path| drop(server.admin.ok("PUT", path, json!({"settings": settings}))));
    server.admin.ok("POST", "/mine-closed/_close", "");
    server.user("ann", "", &[("mine*", "write manage")]);
    server.user("writer", "", &[("mine*", "write")]);
    server.user("manager", "", &[("mine*", "manage"), ("other", "write")]);
    let mut documents = DocumentServiceClient::new(server.channel().await);
    for (user, index, action, error) in [
        ("writer", "mine", Action::Index, "security_exception"),
        ("manager", "mine", Action::Index, "security_exception"),
        ("ann", "mine-closed", Action::Index, "index_closed_exception"),
        ("ann", "mine-absent", Action::Index, "index_not_found_exception"),
        ("ann", "mine", Action::Delete, "action_request_validation_exception"),
        ("ann", "mine", Action::Create, ""),
    ] {
        let (id, source) = (Some("1".into()), r#"{"n": 1}"#.into());
        let operations = vec![Operation { action: action.into(), id, source, ..Operation::default() }];
        let request = BulkRequest { index: index.into(), operations, as_stored: true, ..BulkRequest::default() };
        let results = documents.bulk(from(user, request)).await.unwrap().into_inner().results;
        assert_eq!(results[0].error().map_or("", |own| &own.r#type), error, "{user} on {index}");
    }
    assert_eq!(server.admin.ok("GET", "/mine/_source/1", ""), json!({"n": 1}));
}
