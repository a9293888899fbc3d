//! The accept loop of every port: TLS, who may call, and the limits on clients.
//!
//! A connection's standing is settled once, before its first request. One that may not call is still answered, so that
//! it learns why: health checks pass, and every other request gets the reason. That is so for clear text on a TLS port,
//! for a stranger on the nodes' port, and for a few connections past the limit.

mod connection;
mod pace;
mod refusal;
mod tls;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use sluicer_error::Result;
use sluicer_rpc::GrpcService;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use self::pace::PacedBody;
pub use self::tls::{Identity, NODE_NAME, Tls};

/// Connections past the limit that are told so. Any more are closed without a word.
const SPARE_CONNECTIONS: usize = 64;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Rest,
    Web,
    Grpc,
    Nodes,
    Metrics,
}

impl Port {
    fn speaks_grpc(self) -> bool {
        matches!(self, Self::Grpc | Self::Nodes)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ClientLimits {
    pub timeout: Duration,
    pub connections: usize,
}

/// Without TLS, whoever reaches [`Port::Nodes`] counts as a node.
pub struct Listener {
    pub socket: TcpListener,
    pub address: SocketAddr,
    pub port: Port,
    pub tls: Option<Tls>,
    pub limits: ClientLimits,
}

type Routes = BoxCloneSyncService<Request<PacedBody>, Response<axum::body::Body>, Infallible>;

/// What the connections of one listener share.
struct Door {
    port: Port,
    tls: Option<Tls>,
    limits: ClientLimits,
    routes: Routes,
    shutdown: CancellationToken,
}

struct Place {
    _permit: OwnedSemaphorePermit,
    is_spare: bool,
}

impl Listener {
    pub fn is_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until `shutdown`, and then until the calls in progress end.
    pub async fn serve_grpc(self, service: GrpcService, shutdown: CancellationToken) -> Result<()> {
        let routes = service
            .map_request(|request: Request<PacedBody>| request.map(tonic::body::Body::new))
            .map_response(|response: Response<_>| response.map(axum::body::Body::new));
        self.serve(Routes::new(routes), shutdown).await
    }

    pub async fn serve_http(self, routes: axum::Router, shutdown: CancellationToken) -> Result<()> {
        // Given its state, a router builds each route once and not for every request.
        self.serve(Routes::new(routes.with_state::<()>(())), shutdown).await
    }

    async fn serve(self, routes: Routes, shutdown: CancellationToken) -> Result<()> {
        let Self { socket, address, port, tls, limits } = self;
        let door = Arc::new(Door { port, tls, limits, routes, shutdown });
        let [places, spares] = [limits.connections, SPARE_CONNECTIONS].map(|count| Arc::new(Semaphore::new(count)));
        let take = |from: &Arc<Semaphore>, is_spare| {
            from.clone().try_acquire_owned().map(|permit| Place { _permit: permit, is_spare })
        };
        let connections = TaskTracker::new();
        while let Some(accepted) = door.shutdown.run_until_cancelled(socket.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    if let Ok(place) = take(&places, false).or_else(|_| take(&spares, true)) {
                        connections.spawn(connection::serve(door.clone(), stream, place));
                    }
                }
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%address, %error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
        drop(socket);
        connections.close();
        connections.wait().await;
        Ok(())
    }
}
