//! The metrics and spans of HTTP requests, and the page from which Prometheus reads all metrics.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus::{TEXT_FORMAT, TextEncoder};
use sluicer_rpc::HttpRequest;

/// In a response, the pattern of the route that gave it.
#[derive(Clone, Copy)]
pub struct Route(pub &'static str);

/// The outermost layer, so that refusals count too.
pub async fn observe(mut request: Request, next: Next) -> Response {
    let observed = HttpRequest::start(&mut request);
    let response = next.run(request).await;
    observed.answered(response.status(), response.extensions().get().map(|Route(pattern)| *pattern));
    response
}

/// Serves `/metrics` to anyone. Whoever adds it to a listener guards it.
pub fn metrics_routes() -> axum::Router {
    axum::Router::new().route("/metrics", get(page))
}

async fn page() -> Response {
    match TextEncoder::new().encode_to_string(&prometheus::gather()) {
        Ok(text) => ([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
