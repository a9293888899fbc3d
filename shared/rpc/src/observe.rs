//! Counts, times and traces the calls that this process serves.
//!
//! Names and attributes come from fixed tables. No path, message or text of an error gets into them.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body::Frame;
use opentelemetry::KeyValue;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::{ServiceExt, service_fn};

use crate::methods::Method;
use crate::metrics::{self, Raised, Timer, label};
use crate::trace::ServerSpan;
use crate::{CallContext, GrpcService, Role};

/// What OpenTelemetry calls a method that is not known.
const OTHER: &str = "_OTHER";
const HTTP_METHODS: [&str; 7] = ["GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "OPTIONS"];
const REQUEST_ID: &str = "x-request-id";

/// By their numbers.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// The status that proxies give a request whose client left.
const CLIENT_LEFT: u16 = 499;

struct Serving {
    started: Instant,
    span: Option<ServerSpan>,
    _in_progress: Raised,
}

impl Serving {
    fn start(role: Role, headers: &mut HeaderMap) -> Self {
        let mut span = ServerSpan::start(headers, role == Role::Gateway);
        if let Some(span) = &mut span
            && let Some(id) = CallContext::from_client(headers).request_id
        {
            // If it was made up just now, the calls that follow must have the same.
            headers.extend(HeaderValue::from_str(&id).map(|id| (http::HeaderName::from_static(REQUEST_ID), id)));
            span.add([label("request_id", id)]);
        }
        Self { started: Instant::now(), span, _in_progress: metrics::CALLS_IN_PROGRESS.raise(Some(role_label(role))) }
    }

    fn end(&mut self, timer: &Timer, labels: &[KeyValue], name: impl FnOnce() -> String, is_failure: bool) {
        timer.record(self.started.elapsed(), labels);
        if let Some(mut span) = self.span.take() {
            span.add(labels.iter().cloned());
            span.end(name(), is_failure);
        }
    }
}

fn role_label(role: Role) -> KeyValue {
    label("sluicer.role", role.name())
}

/// An HTTP request, which is recorded when this is dropped.
pub struct HttpRequest {
    serving: Serving,
    method: &'static str,
    route: Option<&'static str>,
    status: u16,
}

impl HttpRequest {
    pub fn start<B>(request: &mut Request<B>) -> Self {
        let method = HTTP_METHODS.into_iter().find(|known| *known == request.method()).unwrap_or(OTHER);
        Self { serving: Serving::start(Role::Gateway, request.headers_mut()), method, route: None, status: CLIENT_LEFT }
    }

    /// `route` is a pattern, such as `/{index}/_search`.
    pub fn answered(mut self, status: StatusCode, route: Option<&'static str>) {
        (self.status, self.route) = (status.as_u16(), route);
    }
}

impl Drop for HttpRequest {
    fn drop(&mut self) {
        let (method, route) = (self.method, self.route.unwrap_or_default());
        let labels = [
            label("http.request.method", method),
            label("http.response.status_code", i64::from(self.status)),
            label("http.route", route),
        ];
        let name = || format!("{method} {route}").trim_end().into();
        self.serving.end(&metrics::HTTP_REQUESTS, &labels, name, self.status >= 500);
    }
}

/// Records each call to `service`, up to the end of its reply.
pub fn observe_grpc(role: Role, service: GrpcService) -> GrpcService {
    GrpcService::new(service_fn(move |mut request: Request<Body>| {
        let method = Method::full_name(request.uri().path()).unwrap_or(OTHER);
        let serving = Serving::start(role, request.headers_mut());
        let (mut call, service) = (GrpcCall { serving, role, method, code: Code::Cancelled }, service.clone());
        async move {
            let response = service.oneshot(request).await?;
            Ok(match call.take_status(response.headers()) {
                true => response,
                false => response.map(|body| Body::new(Reply { body, call: Some(call) })),
            })
        }
    }))
}

/// It is recorded when it is dropped.
struct GrpcCall {
    serving: Serving,
    role: Role,
    method: &'static str,
    code: Code,
}

impl GrpcCall {
    /// Returns whether `headers` end the call.
    fn take_status(&mut self, headers: &HeaderMap) -> bool {
        headers.get(Status::GRPC_STATUS).inspect(|code| self.code = Code::from_bytes(code.as_bytes())).is_some()
    }
}

impl Drop for GrpcCall {
    fn drop(&mut self) {
        use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unimplemented, Unknown};
        let (method, code) = (self.method, CODES[self.code as usize]);
        let labels = [label("rpc.method", method), label("rpc.response.status_code", code), role_label(self.role)];
        let is_failure =
            [Unknown, DeadlineExceeded, Unimplemented, Internal, Unavailable, DataLoss].contains(&self.code);
        if let Some(span) = &mut self.serving.span {
            span.add([label("rpc.system.name", "grpc")]);
        }
        self.serving.end(&metrics::RPC_CALLS, &labels, || method.into(), is_failure);
    }
}

struct Reply {
    body: Body,
    call: Option<GrpcCall>,
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(context));
        let is_data = matches!(&next, Some(Ok(frame)) if frame.is_data());
        if let Some(mut call) = self.call.take_if(|_| !is_data) {
            call.code = Code::Unknown;
            match &next {
                Some(Ok(frame)) => drop(frame.trailers_ref().map(|trailers| call.take_status(trailers))),
                Some(Err(status)) => call.code = status.code(),
                None => {}
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
