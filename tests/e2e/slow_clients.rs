//! Clients that stall, and too many of them. Each test waits for the server to give up, however long that takes.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{BulkRequest, Operation, StreamBulkRequest};
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::Endpoint;
use tonic::{Code, Status};

use crate::doors::Server;
use crate::support::Rest;

fn send(url: &str, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(url.rsplit('/').next().unwrap()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    stream
}

#[track_caller]
fn until_closed(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    let outcome = stream.read_to_end(&mut bytes).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(_) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
    String::from_utf8_lossy(&bytes).into()
}

#[test]
fn a_stalled_handshake_head_or_body_and_an_idle_connection_are_closed() {
    let folder = tempfile::tempdir().unwrap();
    let plain = Server::start(folder.path(), "--client-timeout 1");
    let secured = Server::start(folder.path(), "--client-timeout 1 --tls on --data other");
    let rest = &plain.printed["REST"];
    let silent = [
        send(&secured.printed["REST"], ""),
        send(&secured.printed["gRPC"], [0x16, 3, 1]),
        send(&plain.printed["Web"], "GET / HTTP/1.1\r\nHost: local"),
        send(&plain.printed["gRPC"], "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
    ];
    let idle = send(rest, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let head = "POST /logs/_doc HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n{";
    let (stalled, mut dripping) = (send(rest, head), send(rest, head));
    assert!((0..1_000).any(|_| {
        sleep(Duration::from_millis(100));
        dripping.write_all(b" ").is_err()
    }));
    silent.into_iter().for_each(|stream| drop(until_closed(stream)));
    assert!(until_closed(idle).starts_with("HTTP/1.1 200"));
    assert!(until_closed(stalled).contains("--client-timeout"));
}

#[test]
fn past_the_limit_only_health_checks_answer_until_a_client_that_does_not_read_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path(), "");
    Rest::new(&server.printed["REST"]).ok("PUT", "/big/_doc/1", json!({"text": "x".repeat(1 << 20)}));
    drop(server);

    let ask = |url: &str, path: &str| {
        until_closed(send(url, format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")))
    };
    let server = Server::start(folder.path(), "--max-connections 1 --client-timeout 600");
    let (web, _holder) = (&server.printed["Web"], send(&server.printed["Web"], ""));
    let refusal = ask(web, "/tables");
    assert!(refusal.starts_with("HTTP/1.1 429") && refusal.contains("--max-connections"), "{refusal}");
    assert!(ask(web, "/health").starts_with("HTTP/1.1 200"));
    drop(server);

    // More replies than the sockets' buffers hold.
    let server = Server::start(folder.path(), "--max-connections 1 --client-timeout 1");
    let rest = &server.printed["REST"];
    let reader = send(rest, "GET /big/_doc/1 HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(64));
    assert!((0..1_000).any(|_| {
        sleep(Duration::from_millis(100));
        ask(rest, "/").starts_with("HTTP/1.1 200")
    }));
    assert!(until_closed(reader).len() < 64 << 20);
}

#[tokio::test]
async fn a_grpc_stream_may_pause_but_a_single_message_may_not() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path(), "--client-timeout 1");
    let mut channel = Endpoint::from_shared(format!("http://{}", server.printed["gRPC"])).unwrap().connect_lazy();

    let late = futures::stream::once(async {
        tokio::time::sleep(Duration::from_secs(4)).await;
        let operations = vec![Operation { source: "{}".into(), ..Default::default() }];
        StreamBulkRequest { batch: Some(BulkRequest { index: "logs".into(), operations, ..Default::default() }) }
    });
    let answers = DocumentServiceClient::new(channel.clone()).stream_bulk(late).await.unwrap().into_inner();
    assert!(matches!(answers.collect::<Vec<_>>().await[..], [Ok(_)]));
    assert_eq!(Rest::new(&server.printed["REST"]).count("logs"), 1);

    let never = StreamBody::new(futures::stream::pending::<Result<Frame<Bytes>, Status>>());
    let request =
        http::Request::post("/sluicer.ingest.v1.DocumentService/Bulk").header("content-type", "application/grpc");
    std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    let response = channel.call(request.body(Body::new(never)).unwrap()).await.unwrap();
    let status = Status::from_header_map(response.headers()).unwrap();
    assert!(status.code() == Code::DeadlineExceeded && status.message().contains("--client-timeout"), "{status}");
}
