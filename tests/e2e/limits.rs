//! Limits and overload, through every port of a server whose memory is capped.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::sync::mpsc;

use bytes::Bytes;
use flate2::write::GzEncoder;
use futures::stream::{self, FuturesUnordered};
use futures::{Stream, StreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{BulkRequest, Operation};
use tempfile::TempDir;
use tonic::transport::Channel;
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceExt;

use crate::bulk_body;
use crate::support::{Cluster, Rest, until_ready};

const MB: usize = 1 << 20;
/// It counts address space that is reserved and never used, such as the stacks of SQL's threads.
const CAP_MB: usize = 3072;
const MOST_RESIDENT_MB: usize = 768;
const BULK: &str = "/sluicer.ingest.v1.DocumentService/Bulk";
const STREAM_BULK: &str = "/sluicer.ingest.v1.DocumentService/StreamBulk";
const LOAD: &str = "/sluicer.ingest.v1.LoadService/Load";
const SEARCH: &str = "/sluicer.query.v1.QueryService/Search";

struct Capped {
    process: Child,
    rest: Rest,
    web: Rest,
    rest_address: String,
    web_address: String,
    grpc_address: String,
    _folder: TempDir,
}

impl Capped {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (serve, mut capped) = (Cluster::command(folder.path()), Command::new("sh"));
        capped.args(["-c", &format!("ulimit -d {} && exec \"$@\"", CAP_MB << 10), "sh"]);
        capped.arg(serve.get_program()).args(serve.get_args());
        capped.env("TOKIO_WORKER_THREADS", "2").env("RAYON_NUM_THREADS", "2");
        let (process, printed) = until_ready(capped);
        let [rest_address, web_address, grpc_address] =
            ["REST", "Web", "gRPC"].map(|port| printed[port].trim_start_matches("http://").to_owned());
        let (rest, web) = (Rest::new(&printed["REST"]), Rest::new(&printed["Web"]));
        Self { process, rest, web, rest_address, web_address, grpc_address, _folder: folder }
    }

    async fn channel(&self) -> Channel {
        Channel::from_shared(format!("http://{}", self.grpc_address)).unwrap().connect().await.unwrap()
    }

    #[track_caller]
    fn refuses(&self, method: &str, path: &str, body: impl ToString, limit: &str) {
        let (status, reply) = self.rest.call(method, path, body);
        assert!(matches!(status, 400 | 413 | 429) && reply.to_string().contains(limit), "{path}: {status} {reply}");
    }

    fn assert_sound(&self) {
        self.rest.ok("GET", "/_cluster/health", "");
        self.web.ok("GET", "/health", "");
        if cfg!(target_os = "linux") {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
            let megabytes = peak.trim().parse::<usize>().unwrap() >> 10;
            assert!(megabytes < MOST_RESIDENT_MB, "the server took {megabytes} MB");
        }
    }
}

impl Drop for Capped {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

/// Announces `length` bytes, and sends those that are given.
fn post(address: &str, path: &str, header: &str, length: usize, body: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    let head = format!("POST {path} HTTP/1.1\r\nHost: {address}\r\n{header}\r\nContent-Length: {length}\r\n\r\n");
    socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
    socket
}

/// The head and the start of the body.
fn reply(mut socket: TcpStream) -> String {
    let mut text = String::new();
    while text.split_once("\r\n\r\n").is_none_or(|(_, body)| body.is_empty()) {
        let mut piece = [0; 4096];
        let Ok(length @ 1..) = socket.read(&mut piece) else { break };
        text += &String::from_utf8_lossy(&piece[..length]);
    }
    text
}

/// A gRPC call made of raw bytes, which are followed by `rest`.
async fn call(
    channel: Channel,
    path: &str,
    start: Vec<u8>,
    rest: impl Stream<Item = Bytes> + Send + 'static,
) -> Status {
    let frames = stream::iter([start.into()]).chain(rest).map(|bytes| Ok::<_, Status>(Frame::data(bytes)));
    let request = http::Request::post(path).header("content-type", "application/grpc").header("grpc-encoding", "gzip");
    let request = request.body(tonic::body::Body::new(StreamBody::new(frames))).unwrap();
    let (head, body) = channel.oneshot(request).await.unwrap().into_parts();
    match Status::from_header_map(&head.headers) {
        Some(status) => status,
        None => Status::from_header_map(body.collect().await.unwrap().trailers().unwrap()).unwrap(),
    }
}

fn framed(is_compressed: bool, length: usize, message: &[u8]) -> Vec<u8> {
    [&[u8::from(is_compressed)][..], &(length as u32).to_be_bytes(), message].concat()
}

/// `megabytes` of `unit`, as one gzip member for each.
fn gzipped(unit: &[u8], megabytes: usize) -> Vec<u8> {
    let mut member = GzEncoder::new(Vec::new(), flate2::Compression::default());
    member.write_all(&unit.repeat(MB / unit.len())).unwrap();
    member.finish().unwrap().repeat(megabytes)
}

#[tokio::test]
async fn no_port_takes_a_body_past_its_limit() {
    let (server, huge) = (Capped::start(), 4000 * MB);
    let (gzip, bomb) = ("Content-Encoding: gzip", gzipped(b" ", 4000));
    let (rest, web) = (&*server.rest_address, &*server.web_address);
    let form = "Content-Type: multipart/form-data; boundary=b";
    for (socket, status, limit) in [
        (post(rest, "/_bulk", "Accept: */*", huge, b""), 413, "limit of 100 MB"),
        (post(rest, "/_bulk", gzip, bomb.len(), &bomb), 413, "limit of 100 MB"),
        (post(rest, "/v1/logs", "Accept: */*", huge, b""), 413, "limit of 100 MB"),
        (post(web, "/query/sql", "Accept: */*", huge, b""), 413, "limit of 100 MB"),
        (post(web, "/ui/sql", gzip, bomb.len(), &bomb), 413, "limit of 16 MB"),
        (post(web, "/ingestFromFile?tableNameWithType=t", form, 100_000, &[b'x'; 100_000]), 400, "limit of 64 KB"),
    ] {
        let reply = reply(socket);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")) && reply.contains(limit), "{reply}");
    }
    let values = gzipped(b"0,", 8);
    assert!(reply(post(rest, "/_search", gzip, values.len(), &values)).contains("limit of 4000000 operations"));

    // The field `operations`, with no bytes.
    let operations = gzipped(&prost::Message::encode_to_vec(&bulk(1, "")), 8);
    for (path, start, limit) in [
        (BULK, framed(false, huge, b""), "limit of 125 MB"),
        (STREAM_BULK, framed(false, huge, b""), "limit of 125 MB"),
        (LOAD, framed(false, huge, b""), "limit of 125 MB"),
        (SEARCH, framed(true, bomb.len(), &bomb), "limit of 125 MB"),
        (BULK, framed(true, operations.len(), &operations), "limit of 4000000 operations"),
    ] {
        let status = call(server.channel().await, path, start, stream::empty()).await;
        assert!(status.code() == Code::OutOfRange && status.message().contains(limit), "{path}: {status}");
    }
    server.assert_sound();
}

fn bulk(count: usize, source: &'static str) -> BulkRequest {
    let operation = Operation { source: source.into(), ..Operation::default() };
    BulkRequest { operations: vec![operation; count], ..BulkRequest::default() }
}

fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    format!("{}{inner}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn each_refusal_names_its_limit() {
    let server = Capped::start();
    server.rest.ok("PUT", "/t/_doc/1", json!({"n": 0, "text": "x".repeat(MB)}));
    server.rest.ok("PUT", "/t/_doc/2", json!({"n": 1e9}));

    server.refuses("POST", "/t/_doc", nested("{\"a\":", "1", "}", 100_000), "(200)");
    server.refuses("POST", "/t/_doc", nested("{\"a\":", "1", "}", 30), "depth [20]");
    let query = |depth| format!("{{\"query\":{}}}", nested("{\"bool\":{\"must\":", "{\"match_all\":{}}", "}}", depth));
    server.refuses("POST", "/t/_search", query(100_000), "(200)");
    server.refuses("POST", "/t/_search", query(40), "maximum, 30");
    let script = json!({"script": {"source": nested("(", "1", ")", 20_000)}});
    server.refuses("POST", "/_scripts/painless/_execute", script, "nested too deeply");
    let deep_sql = format!("SELECT {}", nested("(", "1", ")", 5000));
    server.refuses("POST", "/_sql", json!({"query": deep_sql}), "[64] levels");
    assert!(
        server.web.ok("POST", "/query/sql", json!({"sql": deep_sql}))["exceptions"].to_string().contains("[64] levels")
    );

    let fields: Value = (0..100_000).map(|number| (format!("f{number}"), number)).collect();
    server.refuses("POST", "/t/_doc", fields, "total fields [1000]");
    server.refuses("POST", "/t/_search", json!({"aggs": {"h": {"histogram": {"field": "n", "interval": 1}}}}), "65536");
    server.rest.ok("PUT", "/_ingest/pipeline/p", json!({"processors": [{"unnest": {"field": "list"}}]}));
    server.refuses("POST", "/t/_doc?pipeline=p", json!({"list": vec![0; 10_001]}), "10000 documents");
    server.refuses("POST", "/t/_mget", json!({"ids": vec!["1"; 10_000]}), "limit of 512 MB");
    let repeating =
        "SELECT MAX(CASE WHEN value = 0 THEN (SELECT text FROM t WHERE n = 0) END) OVER () FROM range(100000)";
    server.refuses("POST", "/_sql", json!({"query": repeating}), "circuit_breaking_exception");

    let open_until_refused = |path: &str, body: Value, most: usize| {
        (0..most).for_each(|_| drop(server.rest.ok("POST", path, &body)));
        server.refuses("POST", path, &body, &format!("[{most}]"));
    };
    open_until_refused("/t/_pit?keep_alive=10m", json!({}), 500);
    open_until_refused("/_sql", json!({"query": "VALUES (1), (2)", "fetch_size": 1, "page_timeout": "10m"}), 100);
    server.assert_sound();
}

/// Each client announces a large body and then stalls, which fills a budget without sending what would.
#[tokio::test(flavor = "multi_thread")]
async fn the_excess_is_refused_and_stalled_senders_keep_nobody_out() {
    const CLIENTS: usize = 100;
    /// Those that fit into the budget.
    const ADMITTED: usize = 256 / 20;
    let server = Capped::start();
    let (sender, replies) = mpsc::channel();
    let mut calls = FuturesUnordered::new();
    for client in 0..CLIENTS {
        let (socket, sender) = (post(&server.rest_address, "/_bulk", "Accept: */*", 20 * MB, b"{"), sender.clone());
        std::thread::spawn(move || sender.send(reply(socket)));
        let path = [BULK, STREAM_BULK, LOAD][client % 3];
        calls.push(tokio::spawn(call(server.channel().await, path, framed(false, 20 * MB, b"\n"), stream::pending())));
    }
    server.assert_sound();
    HealthClient::new(server.channel().await).check(HealthCheckRequest::default()).await.unwrap();
    let ordinary = || bulk_body((0..5000).map(|number| (None, json!({"n": number}))));
    assert_eq!(server.rest.ok("POST", "/t/_bulk", ordinary())["errors"], false);
    let ordinary = BulkRequest { index: "t".into(), ..bulk(5000, r#"{"n": 1000000000000}"#) };
    assert!(!DocumentServiceClient::new(server.channel().await).bulk(ordinary).await.unwrap().into_inner().errors);

    for _ in ADMITTED..CLIENTS {
        let (reply, status) = (replies.recv().unwrap(), calls.next().await.unwrap().unwrap());
        assert!(reply.starts_with("HTTP/1.1 429"), "{reply}");
        assert_eq!(status.code(), Code::ResourceExhausted, "{status}");
    }
    // Only stalled senders are left, and they must give way.
    let large = format!("{{\"index\":{{}}}}\n{{\"n\":1{}}}\n", " ".repeat(19 * MB));
    assert_eq!(server.rest.ok("POST", "/t/_bulk", large)["errors"], false);
    assert_eq!(server.rest.count("t"), 10_001);
    server.assert_sound();
}
