//! The web port: Pinot's API and the console.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::Limited;
use sluicer_catalog::access::forbidden;
use sluicer_catalog::{Catalog, ClusterPrivilege};
use sluicer_error::{Error, Kind, Result};
use sluicer_rpc::{CallContext, Node, Principal};

use crate::Listener;
use crate::login::{self, LOGIN, LOGOUT};
use crate::pinot::Refusal;
use crate::rest::{CHALLENGE, discard_body, refuse_other_sites, relies_on_loopback, serve_http};

/// Anyone may send one.
pub const MAX_OPEN_BODY_BYTES: usize = 64 << 10;

/// Serves until the node shuts down.
pub async fn serve_web(node: Node, catalog: Catalog, listener: Listener, console: axum::Router) -> Result<()> {
    let routes = web_routes(node.clone(), catalog, console, listener.is_loopback());
    serve_http(&node, listener, routes).await
}

pub fn web_routes(node: Node, catalog: Catalog, console: axum::Router, is_loopback: bool) -> axum::Router {
    crate::pinot::routes(node.clone())
        .merge(console)
        .merge(login::routes(node, catalog.clone()))
        .merge(crate::metrics_routes())
        .layer(from_fn(crate::forms::bound_body))
        .layer(from_fn_with_state((catalog, is_loopback), admit))
}

async fn admit(State((catalog, is_loopback)): State<(Catalog, bool)>, request: Request, next: Next) -> Response {
    let checks_host = relies_on_loopback(&catalog, is_loopback).await;
    if let Err(refusal) = refuse_other_sites(request.headers(), checks_host) {
        return (StatusCode::FORBIDDEN, refusal.to_string()).into_response();
    }
    let (head, body) = request.into_parts();
    match identify(&catalog, &head).await {
        Ok(principal) => {
            let context = CallContext { principal, ..CallContext::from_client(&head.headers) };
            let body = if is_open(head.uri.path()) { Body::new(Limited::new(body, MAX_OPEN_BODY_BYTES)) } else { body };
            context.scope(next.run(Request::from_parts(head, body))).await
        }
        Err(error) => {
            discard_body(&head, body);
            refuse(&head, error)
        }
    }
}

pub fn is_open(path: &str) -> bool {
    matches!(path, "/health" | LOGIN) || path.starts_with("/ui/assets/")
}

pub fn is_console(path: &str) -> bool {
    matches!(path, "/" | "/ui") || path.starts_with("/ui/")
}

/// The services check privileges. The checks here are for what answers without calling one.
async fn identify(catalog: &Catalog, head: &Parts) -> Result<Principal> {
    let path = head.uri.path();
    if is_open(path) {
        return Ok(Principal::Anonymous);
    }
    let snapshot = catalog.current().await?;
    let principal = match login::session_token(&head.headers).filter(|_| !head.headers.contains_key(AUTHORIZATION)) {
        Some(token) => snapshot.authenticate_session(token)?,
        None => catalog.authenticate(&head.headers).await?,
    };
    let rights = snapshot.rights(&principal)?;
    if path == "/metrics" {
        rights.require(ClusterPrivilege::Monitor, "metrics")?;
    } else if is_console(path) && path != LOGOUT && !rights.has_any() {
        return Err(forbidden(format!("You have no privileges. Ask for a role, or log in again at {LOGIN}.")));
    }
    Ok(principal)
}

/// The console sends no challenge, which would make a browser show a login box of its own.
fn refuse(head: &Parts, error: Error) -> Response {
    let lacks_credentials = error.kind() == Kind::Unauthenticated;
    if !is_console(head.uri.path()) {
        let mut response = Refusal::from(error).into_response();
        let challenge = lacks_credentials.then(|| (WWW_AUTHENTICATE, HeaderValue::from_static(CHALLENGE)));
        response.headers_mut().extend(challenge);
        return response;
    }
    let wants_page = head.headers.get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/html"));
    match lacks_credentials {
        true if wants_page && head.method == Method::GET => {
            login::to_login(head.uri.path_and_query().map_or("", |own| own.as_str()), None)
        }
        true if wants_page => login::to_login("", None),
        true => (StatusCode::UNAUTHORIZED, "You are not logged in. Reload the page to log in.").into_response(),
        false => {
            (StatusCode::from_u16(error.kind().http_status()).unwrap_or_default(), error.to_string()).into_response()
        }
    }
}
