//! Counts the messages of a public gRPC call against a budget, before tonic reads them.
//!
//! tonic keeps a stream's buffer at the size of its largest message, so a call's share only grows.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, Stream, TryStreamExt};
use http::Request;
use http::request::Parts;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use sluicer_error::{Error, Result};
use tonic::body::Body;
use tower::{ServiceExt, service_fn};

use crate::local::PREFIX_BYTES;
use crate::parts::{json_parts, message_parts, weigh_parts};
use crate::{Budget, Compression, GrpcService, Intake, MAX_BODY_BYTES, Share, from_status, status};

/// A body of short documents grows a little when each becomes a message.
pub(crate) const MAX_PUBLIC_MESSAGE_BYTES: usize = MAX_BODY_BYTES + MAX_BODY_BYTES / 4;

/// Their documents and files are parsed one by one. Any JSON in other calls is a definition, which is parsed whole.
const CARRYING_DOCUMENTS: [&str; 6] = ["Bulk", "StreamBulk", "Load", "UploadSegment", "UploadFile", "Export"];

/// Gives `service` only messages that are within the limits, have room in `budget`, and are not compressed.
pub fn metered(service: GrpcService, budget: Budget) -> GrpcService {
    GrpcService::new(service_fn(move |request: Request<Body>| {
        let ((head, body), share) = (request.into_parts(), Arc::new(budget.share()));
        let messages = Messages::new(&head, body, share.clone());
        let call = service.clone().oneshot(Request::from_parts(head, messages.into_body()));
        async move {
            let _until_answered = share;
            call.await
        }
    }))
}

type Pieces = Box<dyn Stream<Item = Result<Bytes>> + Unpin + Send>;

pub(crate) struct Messages {
    intake: Intake<Pieces>,
    is_gzip: bool,
    has_definitions: bool,
}

impl Messages {
    pub fn new(head: &Parts, body: Body, share: Arc<Share>) -> Self {
        let method = head.uri.path().rsplit('/').next().unwrap_or_default();
        Self {
            intake: Intake::new(
                Box::new(body.into_data_stream().map_err(from_status)),
                share,
                MAX_PUBLIC_MESSAGE_BYTES,
            ),
            is_gzip: head.headers.get("grpc-encoding").is_some_and(|name| name == "gzip"),
            has_definitions: !CARRYING_DOCUMENTS.contains(&method),
        }
    }

    /// A message's prefix, and the message.
    pub async fn next(&mut self) -> Result<Option<[Bytes; 2]>> {
        let cut_short = || Error::illegal_argument("the request ends in the middle of a message");
        let prefix = self.intake.take(PREFIX_BYTES).await?;
        let Some((&flag, length)) = prefix.split_first() else { return Ok(None) };
        let length = u32::from_be_bytes(length.try_into().map_err(|_| cut_short())?) as usize;
        let message = self.intake.take(length).await?;
        if message.len() < length {
            return Err(cut_short());
        }
        if flag != 1 || !self.is_gzip {
            return Ok(Some([prefix, message]));
        }
        let plain = self.intake.inflate(message, Compression::Gzip).await?;
        Ok(Some([[&[0][..], &(plain.len() as u32).to_be_bytes()].concat().into(), plain]))
    }

    async fn make_room_to_parse(&mut self, message: &[u8]) -> Result<()> {
        let parts = message_parts(message) + if self.has_definitions { json_parts(message) } else { 0 };
        let share = self.intake.share();
        share.resize(share.bytes().max(message.len() + weigh_parts(parts)?)).await
    }

    fn into_body(self) -> Body {
        let framed = stream::try_unfold(self, async |mut messages| {
            let Some(pieces) = messages.next().await? else { return Ok(None) };
            messages.make_room_to_parse(&pieces[1]).await?;
            Ok(Some((stream::iter(pieces.map(|piece| Ok::<_, Error>(Frame::data(piece)))), messages)))
        });
        Body::new(StreamBody::new(framed.try_flatten().map_err(status)))
    }
}
