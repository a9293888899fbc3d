//! The web console: pages rendered here, from calls to the public gRPC API.
//!
//! - A view is its address. Whatever chooses what a page shows is a parameter, and a GET changes nothing.
//! - A change is a POST that answers [`Done`](reply::Done) or a [`Problem`](reply::Problem). The script sends it, so a
//!   form that is refused keeps what was typed.
//! - All text goes through maud's escaping, and the content security policy allows no inline script or style.

/// A unary call, as a future that gives the response or the service's own error.
macro_rules! call {
    ($node:expr, $client:ident.$method:ident($request:expr)) => {{
        let (mut client, request) = (sluicer_rpc::client!($node, $client), $request);
        async move { client.$method(request).await.map(tonic::Response::into_inner).map_err(sluicer_rpc::from_status) }
    }};
}

mod assets;
mod data;
mod draw;
mod pages;
mod params;
mod reply;
mod ui;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::{Redirect, Response};
use axum::routing::{any, get};
use sluicer_error::Error;
use sluicer_rpc::Node;

pub use crate::pages::dashboards::create_dashboard;
use crate::reply::Problem;

/// The script asks the one other host for map tiles, and only once the user has turned them on.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' https://tile.openstreetmap.org; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// `rest` is Elasticsearch's API, for the request console.
pub fn router(node: Node, rest: Router) -> Router {
    let home = get(async || Redirect::temporary("/ui/"));
    Router::new()
        .route("/", home.clone())
        .route("/ui", home)
        .route("/ui/{*unknown}", any(async || Problem::from(Error::not_found("There is no page at this address."))))
        .merge(assets::routes())
        .merge(pages::routes(rest))
        .layer(map_response(protect))
        .with_state(node)
}

async fn protect(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("strict-origin"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
