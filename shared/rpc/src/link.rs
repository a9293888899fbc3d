//! The connection to one other node.

use std::error::Error as StdError;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body::Frame;
use sluicer_error::{Error, Kind, Result};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::body::Body;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{ConnectError, Status};
use tower::ServiceExt;

use crate::status;

/// How much of one call may be on its way between nodes.
pub const STREAM_WINDOW: u32 = 4 << 20;

/// Names the node that a request is meant for, since addresses are used again. On a reply, it is another's refusal.
pub(crate) const ADDRESSEE: HeaderName = HeaderName::from_static("sluicer-addressee");

const NODE_LOST: &str = "node_disconnected_exception";

/// Says that a node has gone or no longer has the work, so that the call can be made again elsewhere.
pub fn node_lost(reason: impl Into<String>) -> Error {
    Error::new(Kind::Unavailable, NODE_LOST, reason)
}

pub fn is_node_lost(error: &Error) -> bool {
    std::iter::successors(Some(error), |&error| error.cause()).any(|error| error.error_type() == NODE_LOST)
}

/// A call that got no answer.
pub(crate) struct Lost {
    pub reason: String,
    pub may_have_arrived: bool,
}

#[derive(Clone)]
pub(crate) struct Link {
    pub address: String,
    addressee: Option<HeaderValue>,
    channel: Channel,
    /// Ends the calls in progress. A node that is paused or cut off would otherwise keep them waiting.
    pub severed: CancellationToken,
}

impl Link {
    pub fn new(address: &str, id: Option<&str>, tls: Option<&ClientTlsConfig>) -> Result<Self> {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(|_| Error::illegal_argument(format!("[{address}] is not a host and port")))?;
        if let Some(tls) = tls {
            endpoint = endpoint.tls_config(tls.clone().timeout(Duration::from_secs(5))).map_err(Error::internal)?;
        }
        let channel = endpoint
            .connect_timeout(Duration::from_secs(2))
            .http2_keep_alive_interval(Duration::from_secs(10))
            .initial_stream_window_size(STREAM_WINDOW)
            // The most that HTTP/2 allows, so that replies which are not being read never stall the others.
            .initial_connection_window_size((1 << 31) - 1)
            .max_frame_size(1 << 20)
            .connect_lazy();
        let addressee = id.map(HeaderValue::from_str).transpose().map_err(Error::internal)?;
        Ok(Self { address: address.into(), addressee, channel, severed: CancellationToken::new() })
    }

    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, Lost> {
        request.headers_mut().remove(ADDRESSEE);
        request.headers_mut().extend(self.addressee.clone().map(|id| (ADDRESSEE, id)));
        let lost = |cause: &dyn std::fmt::Display, may_have_arrived| Lost {
            reason: format!("the node at {} did not answer: {cause}", self.address),
            may_have_arrived,
        };
        match self.severed.run_until_cancelled(self.channel.clone().oneshot(request)).await {
            None => Err(lost(&"it has left the cluster", true)),
            Some(Ok(response)) if response.headers().contains_key(ADDRESSEE) => {
                Err(lost(&"another node has its address", false))
            }
            Some(Ok(response)) => Ok(response.map(|body| {
                let severed = Box::pin(self.severed.clone().cancelled_owned());
                Body::new(Severable { body: Some(body), severed, address: self.address.clone() })
            })),
            Some(Err(error)) => {
                let causes =
                    || std::iter::successors(Some(&error as &(dyn StdError + 'static)), |&error| error.source());
                let cause = causes().last().unwrap_or(&error);
                let is_unsent = causes().any(|cause| cause.is::<ConnectError>());
                // That is how TLS fails. Only an address that the operator gave is sure to be meant for this cluster.
                let fails_tls = causes().filter_map(|cause| cause.downcast_ref()).any(is_invalid_data);
                if is_unsent && fails_tls && self.addressee.is_none() {
                    let reason =
                        format!("the node at {} cannot prove that it is of this cluster: {cause}", self.address);
                    return Ok(status(Error::new(Kind::Unauthenticated, "security_exception", reason)).into_http());
                }
                Err(lost(cause, !is_unsent))
            }
        }
    }
}

fn is_invalid_data(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::InvalidData
}

/// A reply that ends with a proper status if its node is lost halfway.
struct Severable {
    body: Option<Body>,
    severed: Pin<Box<WaitForCancellationFutureOwned>>,
    address: String,
}

impl http_body::Body for Severable {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        match Pin::new(body).poll_frame(context) {
            Poll::Ready(Some(Err(_))) => {}
            Poll::Ready(frame) => return Poll::Ready(frame),
            Poll::Pending => ready!(self.severed.as_mut().poll(context)),
        }
        self.body = None;
        let (mut trailers, error) =
            (HeaderMap::new(), node_lost(format!("the node at {} was lost during its reply", self.address)));
        Poll::Ready(Some(status(error).add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }
}
