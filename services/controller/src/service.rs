//! The catalog's RPCs.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use sluicer_error::Error;
use sluicer_proto::internal::controller::v1::catalog_service_server::CatalogService;
use sluicer_proto::internal::controller::v1::{
    CheckTermRequest, CheckTermResponse, CommitRequest, CommitResponse, RenewLeaseRequest, RenewLeaseResponse,
    TakeTurnRequest, TakeTurnResponse, WatchRequest, WatchResponse,
};
use sluicer_rpc::{IntoStatus, status};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::Instant;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Request, Response, Status, Streaming};

use crate::keeper::Watcher;
use crate::office::{Lease, Office};

const LONGEST_TURN: Duration = Duration::from_secs(2);

pub struct Service {
    office: Office,
    turn: Arc<Mutex<()>>,
}

impl Service {
    pub fn new(office: Office) -> Self {
        Self { office, turn: Arc::default() }
    }
}

#[tonic::async_trait]
impl CatalogService for Service {
    type TakeTurnStream = ReceiverStream<Result<TakeTurnResponse, Status>>;
    type WatchStream = BoxStream<'static, Result<WatchResponse, Status>>;

    async fn commit(&self, request: Request<CommitRequest>) -> Result<Response<CommitResponse>, Status> {
        let term = self.office.term().map_err(status)?;
        if Instant::now() < term.commits_from {
            tokio::time::sleep_until(term.commits_from).await;
        }
        let mut keeper = term.keeper.clone().lock_owned().await;
        // In a task of its own, so that a caller who goes away cannot stop a commit halfway.
        let commit = tokio::spawn(async move { keeper.commit(request.into_inner()).await });
        commit.await.map_err(Error::internal).flatten().into_status()
    }

    async fn take_turn(&self, _: Request<TakeTurnRequest>) -> Result<Response<Self::TakeTurnStream>, Status> {
        self.office.term().map_err(status)?;
        let turn = self.turn.clone().lock_owned().await;
        let (caller, stream) = mpsc::channel(1);
        self.office.node.spawn(async move {
            drop(tokio::time::timeout(LONGEST_TURN, caller.closed()).await);
            drop(turn);
        });
        Ok(Response::new(stream.into()))
    }

    async fn watch(&self, request: Request<Streaming<WatchRequest>>) -> Result<Response<Self::WatchStream>, Status> {
        let term = self.office.term().map_err(status)?;
        let (commits, to_send) = mpsc::unbounded_channel();
        let (report, applied) = watch::channel(0);
        let mut progress = request.into_inner();
        self.office.node.spawn(async move {
            while let Ok(Some(message)) = progress.message().await {
                report.send_replace(message.applied_version);
            }
        });
        let added = term.keeper.lock().await.add_watcher(Watcher { commits, applied }).await;
        let stream = UnboundedReceiverStream::new(to_send).map(|changes| Ok(WatchResponse { changes: Some(changes) }));
        added.map(|()| stream.take_until(term.ended.clone().cancelled_owned()).boxed()).into_status()
    }

    async fn check_term(&self, _: Request<CheckTermRequest>) -> Result<Response<CheckTermResponse>, Status> {
        let (asked, term) = (Instant::now(), self.office.term().map_err(status)?);
        let check = tokio::spawn(async move { term.keeper.lock().await.check_owner(asked).await });
        check.await.map_err(Error::internal).flatten().map(|()| CheckTermResponse {}).into_status()
    }

    async fn renew_lease(&self, request: Request<RenewLeaseRequest>) -> Result<Response<RenewLeaseResponse>, Status> {
        let RenewLeaseRequest { node, catalog_version } = request.into_inner();
        let catalog_lag = self.office.node.peers().minimum_catalog_version().saturating_sub(catalog_version);
        self.office.term().map_err(status)?.leases.lock().insert(node, Lease { missed_beats: 0, catalog_lag });
        Ok(Response::new(RenewLeaseResponse {}))
    }
}
