//! Every RPC in the descriptors and every route in the routers, called with no credentials and with no privileges.

use http_body_util::Full;
use prost::Message;
use serde_json::json;
use sluicer_catalog::Catalog;
use sluicer_rpc::{Node, NodeConfig, Peers, Role};
use tonic::transport::Channel;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::{PASSWORD, Server};
use crate::support::{Rest, basic};

/// These concern only the caller, so they need credentials and no privilege.
const OWN_RPCS: [&str; 5] = ["Authenticate", "CheckPrivileges", "ChangePassword", "CreateSession", "DeleteSession"];
const OWN_ROUTES: [&str; 4] = [
    "/_security/_authenticate",
    "/_security/user/_password",
    "/_security/user/_has_privileges",
    "/_security/user/{name}/_has_privileges",
];
/// These only say that Sluicer lacks them.
const LACKING: [&str; 2] = ["/_sql/translate", "/_sql/async"];
const FLIGHT_SERVICE: &str = "arrow.flight.protocol.FlightService";
const FLIGHT_RPCS: &str =
    "Handshake ListFlights GetFlightInfo PollFlightInfo GetSchema DoGet DoPut DoExchange DoAction ListActions";

async fn call(channel: &Channel, user: Option<&str>, path: &str, message: &[u8]) -> Code {
    let mut request = http::Request::post(path).header("content-type", "application/grpc");
    // A client's claim to be one of the nodes counts for nothing.
    request = request.header("sluicer-principal", "system");
    if let Some(user) = user {
        request = request.header("authorization", basic(user, PASSWORD));
    }
    let framed = [&[0, 0, 0, 0, message.len() as u8], message].concat();
    let request = request.body(tonic::body::Body::new(Full::new(prost::bytes::Bytes::from(framed)))).unwrap();
    let response = channel.clone().oneshot(request).await.unwrap();
    Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_rpc_refuses_strangers_and_users_without_the_privilege() {
    let server = Server::secured();
    server.user("nobody", "", &[]);
    let channel = server.channel().await;
    let mut paths: Vec<_> = FLIGHT_RPCS.split(' ').map(|method| format!("/{FLIGHT_SERVICE}/{method}")).collect();
    for file in prost_types::FileDescriptorSet::decode(sluicer_proto::DESCRIPTORS).unwrap().file {
        for service in &file.service {
            let path = |method: &str| format!("/{}.{}/{method}", file.package(), service.name());
            paths.extend(service.method.iter().map(|method| path(method.name())));
        }
    }
    assert!(paths.len() > 150, "{paths:?}");
    for path in &paths {
        let code = async |user| call(&channel, user, path, &[]).await;
        let [stranger, nobody, admin] = [code(None).await, code(Some("nobody")).await, code(Some("elastic")).await];
        assert_eq!(stranger, Code::Unauthenticated, "{path}");
        if path.starts_with("/sluicer.internal.") {
            assert_eq!([nobody, admin], [Code::Unimplemented; 2], "{path}");
            continue;
        }
        let is_own = OWN_RPCS.iter().any(|method| path.ends_with(&format!("SecurityService/{method}")));
        assert_eq!(nobody == Code::PermissionDenied, !is_own, "{path} answered {nobody}");
        assert_ne!(admin, Code::PermissionDenied, "{path} is missing from the table of privileges");
    }

    let (logs, one_record) = ("/opentelemetry.proto.collector.logs.v1.LogsService/Export", [10, 4, 18, 2, 18, 0]);
    assert_eq!(call(&channel, None, logs, &one_record).await, Code::Unauthenticated);
    assert_eq!(call(&channel, Some("nobody"), logs, &one_record).await, Code::PermissionDenied);
    let reflection = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    assert_eq!(call(&channel, None, reflection, &[]).await, Code::Unauthenticated);
    let unlisted = "/sluicer.query.v1.QueryService/Unlisted";
    assert_eq!(call(&channel, Some("elastic"), unlisted, &[]).await, Code::PermissionDenied);
    assert_eq!(call(&channel, None, "/grpc.health.v1.Health/Check", &[]).await, Code::Ok);
}

fn filled(pattern: &str) -> String {
    let fill = |segment| match segment {
        "{choice}" | "{node}" => "_all",
        "{metric}" => "docs",
        "{block}" => "write",
        _ if str::starts_with(segment, '{') => "x",
        _ => segment,
    };
    pattern.split('/').map(fill).collect::<Vec<_>>().join("/")
}

/// A gateway refuses a request that it cannot turn into an RPC. One of these bodies gets each route past that.
fn bodies(path: &str) -> Vec<String> {
    // An export of no records makes no RPC.
    if path.contains("/v1/logs") {
        return vec![json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{}]}]}]}).to_string()];
    }
    let bodies = [
        json!({}),
        json!({"ids": ["1"]}),
        json!({"docs": [{"_index": "x", "_id": "1"}]}),
        json!({"query": "SELECT 1"}),
        json!({"sql": "SELECT 1"}),
        json!({"cursor": "x"}),
        json!({"id": "x"}),
        json!({"scroll_id": "x"}),
        json!({"actions": [{"add": {"index": "x", "alias": "y"}}]}),
        json!({"persistent": {"action.auto_create_index": true}}),
        json!({"roles": []}),
        json!({"password": "123456"}),
        json!({"rows": [{}]}),
        json!({"policy": {}}),
    ];
    let lines = ["", "{\"index\": {\"_index\": \"x\"}}\n{}\n", "{}\n{}\n"];
    lines.map(String::from).into_iter().chain(bodies.map(|body| body.to_string())).collect()
}

/// The status of the first try that is not refused for its form.
fn status(rest: &Rest, method: &str, path: &str) -> Option<u16> {
    let queries =
        "requests_per_second=1 sql=x type=OFFLINE tableNameWithType=x_OFFLINE filter_path=metadata.stored_scripts";
    let paths = [path.into()].into_iter().chain(queries.split(' ').map(|query| format!("{path}?{query}")));
    let send = |path: &str, body: String| match path.starts_with("/ingestFromFile") && method == "POST" {
        true => rest.upload(path, "x.json", b"{}").0,
        false => rest.exchange(method, path, body.as_bytes()).unwrap().0,
    };
    paths
        .flat_map(|path: String| bodies(&path).into_iter().map(move |body| send(&path, body)))
        .find(|status| *status != 400)
}

#[test]
fn every_rest_route_refuses_strangers_and_users_without_the_privilege() {
    let server = Server::secured();
    let (stranger, nobody) = (Rest::new(&server.printed["REST"]).with(""), server.user("nobody", "", &[]));
    let (routes, mut open) = (sluicer_gateway::rest_routes(), Vec::new());
    assert!(routes.len() > 150, "{routes:?}");
    for (method, pattern) in routes.iter().flat_map(|(all, pattern)| all.split(' ').map(move |one| (one, pattern))) {
        let path = filled(pattern);
        assert_eq!(stranger.exchange(method, &path, b"").unwrap().0, 401, "{method} {pattern}");
        if !OWN_ROUTES.contains(pattern) {
            let expected = (!LACKING.iter().any(|prefix| pattern.starts_with(prefix))).then_some(403);
            let status = status(&nobody, method, &path);
            open.extend((status != expected).then(|| format!("{method} {pattern} {status:?}")));
        }
    }
    assert!(open.is_empty(), "{open:#?}");
}

/// axum lists a router's paths only in its `Debug` form.
fn web_paths() -> Vec<String> {
    let node = Node::new(Role::Gateway, NodeConfig::default(), Peers::new(&[]));
    let console = sluicer_console::router(node.clone(), sluicer_gateway::rest_service(node.clone()));
    let router = format!("{:?}", sluicer_gateway::web_routes(node.clone(), Catalog::follow(node), console, true));
    router.split('"').filter(|text| text.starts_with('/') && !text.contains("__private")).map(String::from).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn of_the_web_port_only_the_health_check_and_the_login_page_are_open() {
    let server = Server::secured();
    server.user("nobody", "", &[]);
    let (stranger, nobody) = (server.web("").with(""), server.web("nobody"));
    let (paths, mut open) = (web_paths(), Vec::new());
    assert!(
        ["/tables/{name}", "/ui/sql", "/metrics"].iter().all(|path| paths.contains(&path.to_string())),
        "{paths:?}"
    );
    for pattern in &paths {
        let path = filled(pattern);
        if ["/health", "/ui/login"].contains(&&*path) || path.starts_with("/ui/assets/") {
            assert_eq!(stranger.exchange("GET", &path, b"").unwrap().0, 200, "{path}");
            continue;
        }
        for method in ["GET", "POST", "PUT", "DELETE"] {
            assert_eq!(stranger.exchange(method, &path, b"").unwrap().0, 401, "{method} {pattern}");
            let status = if path == "/ui/logout" { continue } else { status(&nobody, method, &path) };
            open.extend((!matches!(status, Some(403 | 405))).then(|| format!("{method} {pattern} {status:?}")));
        }
    }
    assert!(open.is_empty(), "{open:#?}");
}
