//! What a port answers to a request that it does not pass on.

use axum::body::Body;
use http::header::{CONNECTION, CONTENT_TYPE, ORIGIN};
use http::{HeaderValue, Request, Response, Version};
use sluicer_error::{Error, Kind};

use super::Port;
use crate::rest::render_error;

pub fn needs_tls() -> Error {
    Error::invalid("security_exception", "this port takes only TLS: write https:// before its address")
}

pub fn not_a_node() -> Error {
    let reason = "this port is only for the cluster's nodes, which need its SLUICER_CLUSTER_SECRET or a certificate \
                  from its --node-ca; clients call a gateway";
    Error::new(Kind::Unauthenticated, "security_exception", reason)
}

pub fn too_many_connections(limit: usize) -> Error {
    Error::overloaded(format!("this port has reached its limit of {limit} connections (--max-connections)"))
}

pub fn is_health_check<B>(port: Port, request: &Request<B>) -> bool {
    match port {
        Port::Grpc | Port::Nodes => request.uri().path().starts_with("/grpc.health.v1.Health/"),
        Port::Web => request.uri().path() == "/health",
        Port::Rest | Port::Metrics => false,
    }
}

/// Keeps browsers off the gRPC ports. tonic would take a call of any content type, which a web page can send.
pub fn of_other_protocols<B>(port: Port, request: &Request<B>) -> Option<Error> {
    if !port.speaks_grpc() {
        None
    } else if request.headers().contains_key(ORIGIN) {
        Some(Error::new(Kind::Forbidden, "security_exception", "requests from web pages are not allowed on this port"))
    } else {
        let reason = "this port speaks gRPC; the REST API is at the address of --http, by default on port 9200";
        (!is_grpc(request)).then(|| Error::illegal_argument(reason))
    }
}

fn is_grpc<B>(request: &Request<B>) -> bool {
    let has_type = |value: &HeaderValue| value.as_bytes().starts_with(b"application/grpc");
    request.version() == Version::HTTP_2 && request.headers().get(CONTENT_TYPE).is_some_and(has_type)
}

/// In the protocol that the client speaks, whichever port it has found.
pub fn render<B>(reason: &Error, request: &Request<B>) -> Response<Body> {
    if is_grpc(request) {
        return sluicer_rpc::status(reason.clone()).into_http();
    }
    let mut response = render_error(reason, request.headers());
    if request.version() != Version::HTTP_2 {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
