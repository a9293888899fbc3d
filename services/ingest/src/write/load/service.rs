//! `LoadService`.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::load_request::Step;
use sluicer_proto::ingest::v1::load_response::News;
use sluicer_proto::ingest::v1::load_service_server::LoadService;
use sluicer_proto::ingest::v1::{self as pb, LoadRequest, LoadResponse, LoadSummary};
use sluicer_rpc::{CallContext, IntoStatus, from_status, status};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::attempt::{Attempt, Stop};
use super::report::Client;
use super::spool::{Spool, Steps, next_step};
use super::staging::can_start_again;
use super::{named, request};
use crate::write::Writer;

/// A load counts as the megabytes of its files, up to where its memory stops growing. So two large ones run at a time,
/// with room beside them for small ones.
pub const ROOM: usize = 160;
const LARGEST_SHARE: u64 = 64;
const MAX_RESTARTS: usize = 5;

type Reply<T> = Result<Response<T>, Status>;

pub struct Loader(pub Arc<Writer>);

impl Loader {
    /// Gives the load's news. Dropping that abandons the load.
    pub fn start(self, steps: Steps) -> mpsc::Receiver<Result<LoadResponse, Status>> {
        let (client, news) = mpsc::channel(4);
        // In a task of its own, the load still cleans up after a client that goes away.
        tokio::spawn(CallContext::inherit(async move {
            let summary = self.run(steps, &client).await.map_err(status);
            client.send(summary.map(|summary| LoadResponse { news: Some(News::Summary(summary)) })).await.ok();
        }));
        news
    }

    async fn run(&self, mut steps: Steps, client: &Client) -> Result<LoadSummary> {
        let writer = &self.0;
        let received = async {
            let Step::Header(header) = next_step(&mut steps).await? else {
                return Err(Error::validation("a load starts with its header"));
            };
            // A mistake should not cost an upload.
            request::Request::new(writer, header.clone()).await?;
            let spool = Spool::receive(&writer.node, &mut steps).await?;
            let share = (1 + (spool.bytes() >> 20)).min(LARGEST_SHARE) as u32;
            Ok((header, spool, writer.load_room.acquire_many(share).await.map_err(Error::internal)?))
        };
        let (header, spool, _room) = tokio::select! {
            received = received => received?,
            error = self.interrupted(client) => return Err(error),
        };
        let (mut as_text, mut restarts) = (BTreeSet::new(), 0..MAX_RESTARTS);
        loop {
            let request = request::Request::new(writer, header.clone()).await?;
            match Attempt::new(writer, request, &spool, &as_text, client).run(self.interrupted(client)).await {
                Ok(summary) => return Ok(summary),
                Err(Stop::Retype(columns)) => as_text.extend(columns),
                Err(Stop::Failed(error)) if can_start_again(&error) && restarts.next().is_some() => {}
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
    }

    async fn interrupted(&self, client: &Client) -> Error {
        tokio::select! {
            () = client.closed() => Error::unavailable("the client has gone"),
            () = self.0.node.shutdown().cancelled() => Error::unavailable("the server is stopping, so nothing was stored"),
        }
    }
}

#[tonic::async_trait]
impl LoadService for Loader {
    type LoadStream = ReceiverStream<Result<LoadResponse, Status>>;

    async fn load(&self, request: Request<Streaming<LoadRequest>>) -> Reply<Self::LoadStream> {
        let step_of =
            |request: LoadRequest| request.step.ok_or_else(|| Error::validation("a message of a load has no step"));
        let steps = request.into_inner().map(move |request| request.map_err(from_status).and_then(step_of));
        Ok(Response::new(ReceiverStream::new(Self(self.0.clone()).start(steps.boxed()))))
    }

    async fn list_loads(&self, request: Request<pb::ListLoadsRequest>) -> Reply<pb::ListLoadsResponse> {
        named::list(&self.0, request.get_ref()).await.into_status()
    }

    async fn delete_loads(&self, request: Request<pb::DeleteLoadsRequest>) -> Reply<pb::DeleteLoadsResponse> {
        let deleted = tokio::spawn(CallContext::inherit(named::delete(self.0.clone(), request.into_inner())));
        deleted.await.map_err(Error::internal).flatten().into_status()
    }
}
