//! The HTTP side of the REST API: everything that is the same for every route.

mod body;
mod call;
mod filter_path;
mod guard;
mod pretty;
mod reply;
mod router;

use std::sync::Arc;

use axum::body::Body;
use axum::serve::ListenerExt;
pub use body::read as read_body;
pub use call::{Call, parse_expand_wildcards};
pub use filter_path::FilterPath;
pub use guard::refuse_other_sites;
use http::{Request, Response};
pub use reply::Reply;
pub use router::Router;
use sluicer_error::{Error, Result};
use sluicer_rpc::{CallContext, Node};
use tokio::net::TcpListener;
use tracing::Instrument;

use self::call::Params;
use self::reply::Presentation;
use crate::observe::{Route, observe};

struct Rest {
    node: Node,
    router: Router,
    is_loopback: bool,
}

/// Serves Elasticsearch's API until the node shuts down.
pub async fn serve_rest(node: Node, listener: TcpListener) -> Result<()> {
    let is_loopback = listener.local_addr().map_err(Error::internal)?.ip().is_loopback();
    serve_http(&node, listener, routes(node.clone(), is_loopback)).await
}

/// Elasticsearch's API, for requests made in this process.
pub fn rest_service(node: Node) -> axum::Router {
    routes(node, false)
}

fn routes(node: Node, is_loopback: bool) -> axum::Router {
    let rest = Arc::new(Rest { node, router: crate::routes::all(), is_loopback });
    axum::Router::new().fallback(async move |request| rest.respond(request).await)
}

pub async fn serve_http(node: &Node, listener: TcpListener, routes: axum::Router) -> Result<()> {
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let routes = routes.layer(axum::middleware::from_fn(observe));
    let server = axum::serve(listener, routes.into_make_service());
    server.with_graceful_shutdown(node.shutdown().clone().cancelled_owned()).await.map_err(Error::internal)
}

impl Rest {
    async fn respond(&self, request: Request<Body>) -> Response<Body> {
        let params = Params::parse(request.uri().query());
        let presentation = Presentation::new(&params, request.headers());
        let mut route = Route("");
        let reply = self.handle(request, params, &mut route).await.unwrap_or_else(|error| Reply::error(&error));
        let mut response = presentation.render(reply);
        response.extensions_mut().insert(route);
        response
    }

    async fn handle(&self, request: Request<Body>, mut params: Params, route: &mut Route) -> Result<Reply> {
        let (head, body) = request.into_parts();
        refuse_other_sites(&head.headers, self.is_loopback)?;
        // Even for a request that will be refused: a client that is still sending would not see the answer.
        let body = body::read(&self.node, &head.headers, body).await?;
        let body = if body.is_empty() { params.take_source().unwrap_or(body) } else { body };
        let found = match self.router.find(&head.method, &head.uri) {
            Ok(found) => found,
            Err(refusal) => return Ok(refusal),
        };
        *route = Route(found.pattern);
        params.check(head.uri.path(), found.params)?;
        let context = CallContext::from_client(&head.headers);
        let span = context.span(found.pattern, &head.headers);
        let call = Call::new(self.node.clone(), head, found.captures, params, body);
        context.scope((found.handler)(call)).instrument(span).await
    }
}
