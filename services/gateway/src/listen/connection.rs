//! One connection, from its handshake to its end.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use sluicer_error::Error;
use sluicer_rpc::{STREAM_WINDOW, takes_one_message};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tower::ServiceExt;

use super::pace::{Activity, PacedBody, WatchedBody, WatchedStream};
use super::{Door, Place, Port, refusal, tls};

/// The first byte of a TLS connection. No HTTP request starts with it.
const TLS_HANDSHAKE: u8 = 0x16;

/// How long a connection past the limit has to ask and be answered.
const SPARE_TIME: Duration = Duration::from_secs(3);

/// What a client may send ahead of the reader, which no budget counts.
const CLIENT_STREAM_WINDOW: u32 = 1 << 20;
/// Calls that wait unread must leave room for the others on their connection.
const STREAM_WINDOWS_IN_A_CONNECTION: u32 = 64;
const CLIENT_CALLS_ON_A_CONNECTION: u32 = 1_024;

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

enum Standing {
    Client,
    /// It is trusted to be as slow as it needs.
    Node,
    Refused(Error),
}

pub async fn serve(door: Arc<Door>, stream: TcpStream, place: Place) {
    let greeting = timeout(if place.is_spare { SPARE_TIME } else { door.limits.timeout }, greet(&door, stream));
    let (stream, standing) = match door.shutdown.run_until_cancelled(greeting).await {
        Some(Ok(Ok(greeted))) => greeted,
        Some(Ok(Err(error))) => return tracing::debug!(%error, "a handshake failed"),
        Some(Err(_)) | None => return,
    };
    match standing {
        Standing::Node => {
            drop(place);
            converse(door, stream, standing).await;
        }
        _ if place.is_spare => {
            let standing = Standing::Refused(refusal::too_many_connections(door.limits.connections));
            drop(timeout(SPARE_TIME, converse(door, stream, standing)).await);
        }
        _ => converse(door, stream, standing).await,
    }
}

async fn greet(door: &Door, stream: TcpStream) -> std::io::Result<(Stream, Standing)> {
    stream.set_nodelay(true)?;
    let is_for_nodes = door.port == Port::Nodes;
    let Some(tls) = &door.tls else {
        return Ok((Either::Left(stream), if is_for_nodes { Standing::Node } else { Standing::Client }));
    };
    let mut first = [0];
    stream.peek(&mut first).await?;
    let stream = match first {
        [TLS_HANDSHAKE] => Either::Right(Box::new(tls.accept(stream).await?)),
        _ => Either::Left(stream),
    };
    let standing = match &stream {
        Either::Right(stream) if is_for_nodes && tls::is_node(stream) => Standing::Node,
        _ if is_for_nodes => Standing::Refused(refusal::not_a_node()),
        Either::Right(_) => Standing::Client,
        Either::Left(_) => Standing::Refused(refusal::needs_tls()),
    };
    Ok((stream, standing))
}

async fn converse(door: Arc<Door>, stream: Stream, standing: Standing) {
    let (is_node, patience) = (matches!(standing, Standing::Node), door.limits.timeout);
    let (activity, shutdown) = (Arc::new(Activity::default()), door.shutdown.clone());
    let stream = TokioIo::new(WatchedStream::new(stream, activity.clone()));
    let watched = activity.clone();
    let service = hyper::service::service_fn(move |request| {
        let (turn, reply) = (watched.our_turn(), answer(&door, &standing, request));
        async move { reply.await.map(|response| response.map(|body| WatchedBody::new(body, turn))) }
    });
    let builder = builder(is_node);
    let mut connection = pin!(builder.serve_connection(stream, service));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = shutdown.cancelled() => {}
        () = activity.stalled(patience, patience), if !is_node => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = activity.stalled(Duration::ZERO, patience), if !is_node => {}
    }
}

fn builder(is_node: bool) -> Builder<TokioExecutor> {
    let window = if is_node { STREAM_WINDOW } else { CLIENT_STREAM_WINDOW };
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(window)
        .initial_connection_window_size(STREAM_WINDOWS_IN_A_CONNECTION * window)
        .max_frame_size(1 << 20)
        .max_concurrent_streams((!is_node).then_some(CLIENT_CALLS_ON_A_CONNECTION))
        .keep_alive_interval(Duration::from_secs(60));
    builder
}

fn answer(
    door: &Door,
    standing: &Standing,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response<axum::body::Body>, Infallible>> + use<> {
    let refused = match standing {
        _ if refusal::is_health_check(door.port, &request) => None,
        Standing::Refused(reason) => Some(reason.clone()),
        _ => refusal::of_other_protocols(door.port, &request),
    };
    if let Some(reason) = refused {
        return Either::Left(std::future::ready(Ok(refusal::render(&reason, &request))));
    }
    let is_grpc = door.port.speaks_grpc();
    if !is_grpc {
        // HTTP/2 has the host in the address, and routes look for the header.
        let host = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
        request.headers_mut().extend(host.map(|host| (HOST, host)));
    }
    let may_pause = matches!(standing, Standing::Node) || is_grpc && !takes_one_message(request.uri().path());
    let patience = (!may_pause).then_some(door.limits.timeout);
    Either::Right(door.routes.clone().oneshot(request.map(|body| PacedBody::new(body, patience, is_grpc))))
}
