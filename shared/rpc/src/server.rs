//! The server stack that every service shares: context, tracing, the deadline, privileges, a limit on calls, and error mapping.

use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use sluicer_error::{Error, Kind, Result};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};

use crate::messages::{MAX_PUBLIC_MESSAGE_BYTES, metered};
use crate::version::CatalogVersion;
use crate::{Budget, CallContext, MAX_MESSAGE_BYTES, Peers, Role, status};

/// For each service. Past it, a call is refused at once.
const MAX_CALLS_IN_PROGRESS: usize = 2048;

pub type GrpcService = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// Says whether the current caller may call a public RPC. An internal one needs no check, since only nodes reach it.
pub type Gate = Arc<dyn Fn(Uri) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// The gRPC services of this process.
pub struct Services {
    by_name: HashMap<&'static str, GrpcService>,
    catalog_version: CatalogVersion,
    gate: Gate,
    /// For the requests of all the public services.
    budget: Budget,
}

impl Services {
    pub fn new(peers: &Peers, gate: Gate) -> Self {
        Self {
            by_name: HashMap::new(),
            catalog_version: peers.catalog_version().clone(),
            gate,
            budget: Budget::default(),
        }
    }

    #[doc(hidden)]
    pub fn message_limit<S: NamedService>(_: &S) -> usize {
        message_limit(S::NAME)
    }

    /// Use the `serve!` macro, which also sets the server's limits.
    pub fn add<S>(&mut self, server: S)
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + NamedService,
        S: Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
    {
        self.add_boxed(S::NAME, BoxCloneSyncService::new(server));
    }

    fn add_boxed(&mut self, name: &'static str, server: GrpcService) {
        let server = if Role::is_public(name) { metered(server, self.budget.clone()) } else { server };
        let limited = ServiceBuilder::new().load_shed().concurrency_limit(MAX_CALLS_IN_PROGRESS).service(server);
        let catalog_version = self.catalog_version.clone();
        let gate = Role::is_public(name).then(|| self.gate.clone());
        let stack = service_fn(move |request: Request<Body>| {
            let (limited, catalog_version) = (limited.clone(), catalog_version.clone());
            let context = CallContext::from_peer(request.headers());
            let (deadline, admitted) = (context.deadline, gate.as_ref().map(|gate| gate(request.uri().clone())));
            catalog_version.read(request.headers());
            let is_stream = crate::is_stream(request.uri().path());
            let call = async move {
                let handled = async {
                    if let Some(admitted) = admitted {
                        admitted.await?;
                    }
                    limited.oneshot(request).await.map_err(|_| too_many_calls(name))
                };
                let response = guard(handled, deadline).await.unwrap_or_else(|error| status(error).into_http());
                Ok(catalog_version.write_reply(response, is_stream))
            };
            context.scope(call)
        });
        let role = Role::serving(name).unwrap_or(Role::Gateway);
        self.by_name.insert(name, crate::observe_grpc(role, BoxCloneSyncService::new(stack)));
    }

    pub(crate) fn into_map(self) -> HashMap<&'static str, GrpcService> {
        self.by_name
    }
}

fn message_limit(service: &str) -> usize {
    if Role::is_public(service) { MAX_PUBLIC_MESSAGE_BYTES } else { MAX_MESSAGE_BYTES }
}

fn too_many_calls(service: &str) -> Error {
    Error::overloaded(format!("{service} already has {MAX_CALLS_IN_PROGRESS} calls in progress"))
}

/// Ends a call at its deadline, and keeps a panic from taking the connection with it.
async fn guard<T>(call: impl Future<Output = Result<T>>, deadline: Option<tokio::time::Instant>) -> Result<T> {
    let caught = AssertUnwindSafe(call).catch_unwind();
    let call = caught.map(|outcome| outcome.unwrap_or_else(|_| Err(Error::internal("the call panicked; see the log"))));
    let Some(deadline) = deadline else { return call.await };
    let late = || Error::new(Kind::Timeout, "timeout_exception", "the call's deadline passed");
    tokio::time::timeout_at(deadline, call).await.unwrap_or_else(|_| Err(late()))
}

/// `/package.Service/Method` gives `package.Service`.
pub fn service_name(request: &Request<Body>) -> &str {
    request.uri().path().split('/').nth(1).unwrap_or_default()
}

pub(crate) fn unknown_service(name: &str) -> Status {
    Status::unimplemented(format!("there is no service [{name}] at this address"))
}
