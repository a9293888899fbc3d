//! Ends a gRPC stream whose caller could no longer open it.
//!
//! Only a name travels on from the gateway, so no service can know of a new password or an expiry. The gateway checks the
//! credentials and the RPC's privilege again before it passes on anything, in either direction. Services do the same for
//! the indices that a stream reads or writes.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream;
use http::{HeaderMap, Request, Response, Uri};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use sluicer_catalog::Catalog;
use sluicer_error::Result;
use sluicer_rpc::{CallContext, Gate, Peers, status};
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

/// What opened a stream.
pub struct Pass {
    catalog: Catalog,
    gate: Gate,
    credentials: HeaderMap,
    context: CallContext,
    method: Uri,
}

type Next = Result<Frame<Bytes>, Status>;

impl Pass {
    pub fn new(catalog: Catalog, context: CallContext, request: &Request<Body>) -> Arc<Self> {
        let (credentials, method) = (request.headers().clone(), request.uri().clone());
        Arc::new(Self { gate: catalog.gate(), catalog, credentials, context, method })
    }

    /// The service sees a broken request, so it finishes nothing. Whatever it then answers, the client gets the reason.
    pub async fn call(self: Arc<Self>, peers: Peers, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let response = peers.oneshot(request.map(|body| self.clone().guard(body, Err))).await?;
        if response.headers().contains_key(Status::GRPC_STATUS) {
            return Ok(self.check().await.map_or_else(|error| status(error).into_http(), |()| response));
        }
        Ok(response.map(|body| self.guard(body, as_trailers)))
    }

    /// A user who is gone has no privilege either. So the credentials are checked last, and their refusal counts first.
    async fn check(&self) -> Result<()> {
        let admitted = self.context.clone().scope((self.gate)(self.method.clone())).await;
        self.catalog.authenticate(&self.credentials).await.and(admitted)
    }

    /// The end of a body is checked too, since that is what commits a load.
    fn guard(self: Arc<Self>, body: Body, refuse: fn(Status) -> Next) -> Body {
        let frames = stream::unfold(Some((self, body)), move |state| async move {
            let (pass, mut body) = state?;
            let frame = body.frame().await;
            match pass.check().await {
                Ok(()) => Some((frame?, Some((pass, body)))),
                Err(error) => Some((refuse(status(error)), None)),
            }
        });
        Body::new(StreamBody::new(frames))
    }
}

fn as_trailers(status: Status) -> Next {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
}
