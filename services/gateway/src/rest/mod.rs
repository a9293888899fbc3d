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
pub use body::{read as read_body, skip as discard_body};
pub use call::{Call, parse_expand_wildcards};
pub use filter_path::FilterPath;
pub use guard::{refuse_other_sites, relies_on_loopback};
use http::request::Parts;
use http::{Request, Response};
pub use reply::Reply;
pub use router::Router;
use sluicer_catalog::Catalog;
use sluicer_error::{Error, Kind, Result};
use sluicer_rpc::{CallContext, Node};

use self::call::Params;
use self::reply::Presentation;
use crate::Listener;
use crate::observe::{Route, observe};
use crate::routes::Lines;

/// Some clients send their password only when asked.
pub const CHALLENGE: &str = r#"Basic realm="security", charset="UTF-8""#;

struct Rest {
    node: Node,
    /// `None` for requests made in this process, whose caller is known already.
    catalog: Option<Catalog>,
    router: Router,
    lines: Lines,
    is_loopback: bool,
}

/// Serves Elasticsearch's API until the node shuts down.
pub async fn serve_rest(node: Node, catalog: Catalog, listener: Listener) -> Result<()> {
    let is_loopback = listener.is_loopback();
    serve_http(&node, listener, routes(node.clone(), Some(catalog), is_loopback)).await
}

/// Elasticsearch's API, for requests made in this process.
pub fn rest_service(node: Node) -> axum::Router {
    routes(node, None, false)
}

/// The methods and the pattern of each of its routes.
pub fn rest_routes() -> Vec<(&'static str, &'static str)> {
    crate::routes::all().routes().map(|(methods, pattern, _)| (methods, pattern)).collect()
}

fn routes(node: Node, catalog: Option<Catalog>, is_loopback: bool) -> axum::Router {
    let rest = Arc::new(Rest { node, catalog, router: crate::routes::all(), lines: Lines::default(), is_loopback });
    axum::Router::new().fallback(async move |request| rest.respond(request).await)
}

pub async fn serve_http(node: &Node, listener: Listener, routes: axum::Router) -> Result<()> {
    listener.serve_http(routes.layer(axum::middleware::from_fn(observe)), node.shutdown().clone()).await
}

/// For a request that is refused before it reaches the routes.
pub fn render_error(error: &Error, headers: &http::HeaderMap) -> Response<Body> {
    Presentation::new(&Params::parse(None), headers).render(Reply::error(error))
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

    async fn identify(&self, head: &Parts) -> Result<CallContext> {
        let Some(catalog) = &self.catalog else { return Ok(CallContext::current()) };
        refuse_other_sites(&head.headers, relies_on_loopback(catalog, self.is_loopback).await)?;
        let principal = catalog.authenticate(&head.headers).await?;
        Ok(CallContext { principal, ..CallContext::from_client(&head.headers) })
    }

    async fn handle(&self, request: Request<Body>, mut params: Params, route: &mut Route) -> Result<Reply> {
        let (head, body) = request.into_parts();
        let context = match self.identify(&head).await {
            Ok(context) => context,
            Err(error) => {
                discard_body(&head, body);
                let (reply, asks) = (Reply::error(&error), error.kind() == Kind::Unauthenticated);
                return Ok(if asks { reply.header("www-authenticate", CHALLENGE) } else { reply });
            }
        };
        // Even for a request that will be refused: a client that is still sending would not see the answer.
        let body = body::read(&head, body, sluicer_rpc::MAX_BODY_BYTES).await?;
        let body = if body.is_empty() { params.take_source().unwrap_or(body) } else { body };
        let found = match self.router.find(&head.method, &head.uri) {
            Ok(found) => found,
            Err(refusal) => return Ok(refusal),
        };
        *route = Route(found.pattern);
        params.check(head.uri.path(), found.params)?;
        let call = Call::new((self.node.clone(), self.lines.clone()), head, found.captures, params, body);
        context.scope((found.handler)(call)).await
    }
}
