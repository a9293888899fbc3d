//! A stream lasts only as long as its caller could open it.

use futures::channel::mpsc;
use serde_json::json;
use sluicer_catalog::selector;
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{BulkRequest, Operation, StreamBulkRequest};
use sluicer_proto::query::v1::change_service_client::ChangeServiceClient;
use sluicer_proto::query::v1::sql_service_client::SqlServiceClient;
use sluicer_proto::query::v1::{ExecuteSqlRequest, WatchRequest};
use tonic::transport::Channel;
use tonic::{Code, Streaming};

use super::{PASSWORD, Server, from, role, secured_fleet, with};
use crate::bulk_body;
use crate::support::{Rest, basic};

/// The code of the refusal that ends a stream, and the messages before it.
async fn refusal<T>(mut messages: Streaming<T>) -> (Code, Vec<T>) {
    let mut before = Vec::new();
    loop {
        match messages.message().await {
            Ok(message) => before.push(message.expect("the stream ended well")),
            Err(status) => return (status.code(), before),
        }
    }
}

/// Opens a stream of writes and a watch, and makes `change`. Neither may then pass on anything more.
async fn both_end(admin: &Rest, channel: &Channel, authorization: &str, change: impl FnOnce(), code: Code) {
    let operations = vec![Operation { source: "{}".into(), ..Operation::default() }];
    let batch =
        StreamBulkRequest { batch: Some(BulkRequest { index: "mine".into(), operations, ..Default::default() }) };
    let (batches, requests) = mpsc::unbounded();
    batches.unbounded_send(batch.clone()).unwrap();
    let mut documents = DocumentServiceClient::new(channel.clone());
    let mut answers = documents.stream_bulk(with(authorization, requests)).await.unwrap().into_inner();
    answers.message().await.unwrap().unwrap();
    let watch = with(authorization, WatchRequest { indices: Some(selector(["mine"])), ..Default::default() });
    let mut changes = ChangeServiceClient::new(channel.clone()).watch(watch).await.unwrap().into_inner();
    changes.message().await.unwrap().unwrap();

    let before = admin.count("mine");
    change();
    batches.unbounded_send(batch).unwrap();
    assert_eq!(answers.message().await.unwrap_err().code(), code);
    assert_eq!(admin.count("mine"), before);
    admin.ok("POST", "/mine/_doc", "{}");
    assert_eq!(changes.message().await.unwrap_err().code(), code);
}

async fn streams_end(admin: &Rest, channel: Channel) {
    admin.ok("PUT", "/mine", "");
    let changes = [
        ("POST /_security/user/ann/_password", json!({"password": "another"}).to_string(), Code::Unauthenticated),
        ("PUT /_security/user/ann/_disable", String::new(), Code::Unauthenticated),
        ("DELETE /_security/user/ann", String::new(), Code::Unauthenticated),
        ("PUT /_security/role/ann", role("monitor", &[]).to_string(), Code::PermissionDenied),
    ];
    for (request, body, code) in changes {
        admin.ok("PUT", "/_security/role/ann", role("", &[("mine", "read write")]));
        admin.ok("PUT", "/_security/user/ann", json!({"password": PASSWORD, "roles": ["ann"]}));
        let (method, path) = request.split_once(' ').unwrap();
        both_end(admin, &channel, &basic("ann", PASSWORD), || drop(admin.ok(method, path, body)), code).await;
    }
    let key = admin.ok("POST", "/_security/api_key", json!({"name": "key"}));
    let invalidate = || drop(admin.ok("DELETE", "/_security/api_key", json!({"ids": [key["id"]]})));
    let authorization = format!("ApiKey {}", key["encoded"].as_str().unwrap());
    both_end(admin, &channel, &authorization, invalidate, Code::Unauthenticated).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_ends_with_its_credentials_or_its_privilege() {
    let server = Server::secured();
    streams_end(&server.admin, server.channel().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_to_another_node_ends_too() {
    let fleet = secured_fleet();
    let channel = Channel::from_shared(fleet.grpc.clone()).unwrap().connect_lazy();
    streams_end(&fleet.rest.with(&basic("elastic", PASSWORD)), channel).await;
}

/// Each reply is far larger than what can be on its way.
#[tokio::test(flavor = "multi_thread")]
async fn a_long_reply_ends_with_the_privilege_on_its_index() {
    let server = Server::secured().with_data();
    let mappings = json!({"dynamic": false, "properties": {"n": {"type": "long"}}});
    server.admin.ok("PUT", "/wide", json!({"mappings": mappings}));
    let documents = (0..12_000).map(|n| (None, json!({"n": n, "text": "x".repeat(1000)})));
    server.admin.ok("POST", "/wide/_bulk", bulk_body(documents));
    server.user("ann", "", &[("mine wide", "read")]);

    let query = "SELECT n, REPEAT('x', 2000) FROM wide".into();
    let mut sql = SqlServiceClient::new(server.channel().await);
    let mut rows =
        sql.execute_sql(from("ann", ExecuteSqlRequest { query, ..Default::default() })).await.unwrap().into_inner();
    let watch = WatchRequest { indices: Some(selector(["wide"])), include_current: true, ..Default::default() };
    let mut changes =
        ChangeServiceClient::new(server.channel().await).watch(from("ann", watch)).await.unwrap().into_inner();
    rows.message().await.unwrap().unwrap();
    changes.message().await.unwrap().unwrap();

    server.grant("ann", "", &[("mine", "read")]);
    assert_eq!(refusal(rows).await.0, Code::PermissionDenied);
    let (code, sent) = refusal(changes).await;
    assert!(code == Code::PermissionDenied && sent.iter().all(|message| message.cursor.is_empty()), "{code}");
}
