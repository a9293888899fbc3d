//! The port on which any node answers a scraper. Its token gives no other right, and needs no catalog.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use sluicer_error::Result;
use sluicer_rpc::Node;
use subtle::ConstantTimeEq;

use crate::rest::refuse_other_sites;
use crate::{Listener, metrics_routes};

/// Serves until the node shuts down. Without a token, the listener must be on loopback.
pub async fn serve_metrics(node: Node, listener: Listener, token: Option<String>) -> Result<()> {
    let expected = token.map(|token| format!("Bearer {token}").into());
    listener.serve_http(metrics_routes().layer(from_fn_with_state(expected, admit)), node.shutdown().clone()).await
}

async fn admit(State(expected): State<Option<Arc<str>>>, request: Request, next: Next) -> Response {
    if let Err(refusal) = refuse_other_sites(request.headers(), expected.is_none()) {
        return (StatusCode::FORBIDDEN, refusal.to_string()).into_response();
    }
    let given = request.headers().get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    if expected.is_some_and(|expected| expected.as_bytes().ct_ne(given).into()) {
        let advice = "send the header [Authorization: Bearer TOKEN], with the node's SLUICER_METRICS_TOKEN";
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], advice).into_response();
    }
    next.run(request).await
}
