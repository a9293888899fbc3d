//! The client side: one channel that reaches every role.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Request, Response};
use sluicer_error::{Error, Result};
use tokio::net::lookup_host;
use tokio::sync::watch;
use tonic::body::Body;
use tonic::transport::ClientTlsConfig;
use tower::util::BoxCloneSyncService;
use tower::{Service, service_fn};

use crate::call::{ATTEMPT, Call};
use crate::link::{ADDRESSEE, Link, Lost};
use crate::methods::{Method, is_stream};
use crate::server::{service_name, unknown_service};
use crate::version::CatalogVersion;
use crate::{CallContext, GrpcService, Member, Role, Roster, Services, node_lost, status};

/// The id of a process that runs alone.
const ALONE: &str = "local";

/// How long a call waits for a role that has not started yet.
const START_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) enum Route {
    Local,
    Remote(Link),
    /// With the reason.
    None(String),
}

#[derive(Default)]
struct Routes {
    local: HashMap<Role, HashMap<&'static str, GrpcService>>,
    roster: Arc<Roster>,
    /// To each member but this one, by its id.
    links: HashMap<String, Link>,
    controller: Option<Route>,
}

/// A tower service that any tonic client can wrap: see the `client!` macro.
#[derive(Clone)]
pub struct Peers {
    routes: Arc<watch::Sender<Routes>>,
    own: Arc<Member>,
    /// The addresses at which to look for the controller. `None` for a process that runs alone.
    controllers: Option<Arc<[String]>>,
    catalog_version: CatalogVersion,
    /// Sends every call this way, and only once.
    pinned: Option<Arc<Route>>,
    /// How this node and the ones that it calls prove that they belong to the cluster.
    tls: Option<Arc<ClientTlsConfig>>,
}

impl Peers {
    /// For a process that runs alone, and will [host](Self::host) `local_roles`.
    pub fn new(local_roles: &[Role]) -> Self {
        let own = Member { id: ALONE.into(), address: String::new(), roles: local_roles.into(), is_draining: false };
        let routes = Routes { roster: Arc::new(Roster::new(vec![own.clone()])), ..Routes::default() };
        Self { routes: Arc::new(watch::Sender::new(routes)), controllers: None, ..Self::in_cluster(own, Vec::new()) }
    }

    pub fn in_cluster(own: Member, controllers: Vec<String>) -> Self {
        let (routes, catalog_version, pinned, tls) = Default::default();
        Self { routes, own: Arc::new(own), controllers: Some(controllers.into()), catalog_version, pinned, tls }
    }

    pub fn with_tls(self, tls: Option<ClientTlsConfig>) -> Self {
        Self { tls: tls.map(Arc::new), ..self }
    }

    pub fn is_alone(&self) -> bool {
        self.controllers.is_none()
    }

    /// This process, as it joins the cluster.
    pub fn own(&self) -> &Member {
        &self.own
    }

    pub fn id(&self) -> &str {
        &self.own.id
    }

    /// By the address too, in case a copy of this node's folder runs elsewhere.
    pub fn is_own(&self, member: &Member) -> bool {
        member.id == self.own.id && member.address == self.own.address
    }

    pub(crate) fn hosts(&self, role: Role) -> bool {
        self.own.roles.contains(&role)
    }

    /// At least as new as this process's catalog.
    pub fn roster(&self) -> Arc<Roster> {
        self.routes.borrow().roster.clone()
    }

    /// Makes a role's services answer in this process.
    pub fn host(&self, role: Role, services: Services) {
        self.routes.send_modify(|routes| drop(routes.local.insert(role, services.into_map())));
    }

    /// Drops the hosted services, which hold clones of this value and would otherwise never be freed.
    pub fn close(&self) {
        self.routes.send_replace(Routes::default());
    }

    /// Connects to the nodes that have joined, and ends the calls to those that have left.
    pub fn set_roster(&self, roster: Roster) -> Result<()> {
        if self.is_alone() || *self.roster() == roster {
            return Ok(());
        }
        let (mut old, mut links) = (self.routes.borrow().links.clone(), HashMap::new());
        for Member { id, address, .. } in roster.members().iter().filter(|member| !self.is_own(member)) {
            let is_known = old.get(id).is_some_and(|link| link.address == *address);
            let known = is_known.then(|| old.remove(id)).flatten();
            links.insert(id.clone(), known.map_or_else(|| self.link(address, Some(id)), Ok)?);
        }
        self.routes.send_modify(|routes| (routes.roster, routes.links) = (Arc::new(roster), links));
        old.values().for_each(|link| link.severed.cancel());
        Ok(())
    }

    fn link(&self, address: &str, id: Option<&str>) -> Result<Link> {
        Link::new(address, id, self.tls.as_deref())
    }

    /// A way to each process that may be the active controller. A name stands for all of its addresses.
    pub async fn possible_controllers(&self) -> Result<Vec<Self>> {
        let mut routes = Vec::from_iter(self.hosts(Role::Controller).then_some(Route::Local));
        for address in self.named_controllers().await {
            routes.push(Route::Remote(self.link(&address.to_string(), None)?));
        }
        for member in self.roster().with_role(Role::Controller).filter(|member| !self.is_own(member)) {
            routes.push(Route::Remote(self.link(&member.address, Some(&member.id))?));
        }
        Ok(routes.into_iter().map(|route| self.pin(route)).collect())
    }

    /// Whether `--controller` leads to this process. If not, other nodes can find it only once it has joined.
    pub async fn is_named_controller(&self) -> bool {
        let named = self.named_controllers().await;
        lookup_host(&self.own.address).await.is_ok_and(|mut own| own.any(|address| named.contains(&address)))
    }

    async fn named_controllers(&self) -> Vec<SocketAddr> {
        let mut addresses = Vec::new();
        for name in self.controllers.iter().flat_map(|names| names.iter()) {
            addresses.extend(lookup_host(name).await.into_iter().flatten());
        }
        addresses
    }

    /// Sends the controller's calls to one of the [possible](Self::possible_controllers) ones, or makes them wait.
    pub fn set_controller(&self, chosen: Option<&Self>) {
        self.routes.send_modify(|routes| {
            let chosen = chosen.and_then(|peers| peers.pinned.as_deref().cloned());
            if let Some(Route::Remote(link)) = std::mem::replace(&mut routes.controller, chosen) {
                link.severed.cancel();
            }
        });
    }

    pub(crate) fn pin(&self, route: Route) -> Self {
        Self { pinned: Some(Arc::new(route)), ..self.clone() }
    }

    pub(crate) fn route_to(&self, id: &str) -> Route {
        match self.routes.borrow().links.get(id) {
            Some(link) => Route::Remote(link.clone()),
            None if id == self.id() => Route::Local,
            None => Route::None(format!("the node [{id}] has left the cluster")),
        }
    }

    pub(crate) fn route_to_owner(&self, role: Role, name: &str) -> Route {
        self.roster().owner(role, name).map_or_else(|| Route::None(missing(role)), |owner| self.route_to(&owner.id))
    }

    /// A role that is hosted here stays here.
    pub(crate) fn any_route(&self, role: Role, turn: usize) -> Route {
        if role == Role::Controller {
            return self
                .routes
                .borrow()
                .controller
                .clone()
                .unwrap_or_else(|| Route::None("no controller answers".into()));
        }
        if self.hosts(role) {
            return Route::Local;
        }
        let roster = self.roster();
        let chosen = roster.serving(role).nth(turn % roster.serving(role).count().max(1));
        chosen.map_or_else(|| Route::None(missing(role)), |member| self.route_to(&member.id))
    }

    /// Waits a little for every role but the gateway to have a node.
    pub async fn all_joined(&self) -> Result<()> {
        for role in Role::ALL.into_iter().filter(|role| *role != Role::Gateway) {
            let is_elsewhere = |routes: &Routes| !self.hosts(role) && routes.roster.with_role(role).next().is_some();
            self.wait_for(role, |routes| routes.local.contains_key(&role) || is_elsewhere(routes)).await?;
        }
        Ok(())
    }

    async fn wait_for(&self, role: Role, is_there: impl FnMut(&Routes) -> bool) -> Result<()> {
        match tokio::time::timeout(START_WAIT, self.routes.subscribe().wait_for(is_there)).await {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::unavailable(missing(role))),
        }
    }

    pub(crate) fn catalog_version(&self) -> &CatalogVersion {
        &self.catalog_version
    }

    pub fn minimum_catalog_version(&self) -> u64 {
        self.catalog_version.get()
    }

    pub fn saw_catalog_version(&self, version: u64) {
        self.catalog_version.raise_to(version);
    }

    /// The services hosted here, for calls from other nodes.
    pub fn hosted(&self) -> GrpcService {
        let peers = self.clone();
        BoxCloneSyncService::new(service_fn(move |request: Request<Body>| {
            let peers = peers.clone();
            async move {
                let Some(id) = request.headers().get(ADDRESSEE).filter(|id| *id != peers.id()) else {
                    return Ok(peers.send_here(request).await);
                };
                let mut refusal = status(node_lost("another node has this address")).into_http();
                refusal.headers_mut().insert(ADDRESSEE, id.clone());
                Ok(refusal)
            }
        }))
    }

    async fn send_here(&self, request: Request<Body>) -> Response<Body> {
        let name = service_name(&request).to_owned();
        let Some(role) = Role::serving(&name).filter(|role| self.hosts(*role)) else {
            return unknown_service(&name).into_http();
        };
        if let Err(error) = self.wait_for(role, |routes| routes.local.contains_key(&role)).await {
            return status(error).into_http();
        }
        let service = self.routes.borrow().local.get(&role).and_then(|services| services.get(&*name).cloned());
        match service {
            Some(service) => crate::local::call(service, request).await,
            None => unknown_service(&name).into_http(),
        }
    }

    pub(crate) async fn send(&self, route: &Route, mut request: Request<Body>) -> Result<Response<Body>, Lost> {
        CallContext::current().write(request.headers_mut());
        self.catalog_version.write(request.headers_mut());
        let is_stream = is_stream(request.uri().path());
        let response = match route {
            Route::Local => self.send_here(request).await,
            Route::Remote(link) => link.send(request).await?,
            Route::None(reason) => return Err(Lost { reason: reason.clone(), may_have_arrived: false }),
        };
        Ok(self.catalog_version.read_reply(response, is_stream))
    }

    async fn dispatch(&self, mut request: Request<Body>) -> Result<Response<Body>> {
        // The gateway passes a client's headers on, and only a node may say that a call is a repeat.
        request.headers_mut().remove(ATTEMPT);
        if let Some(route) = self.pinned.as_deref().or(self.is_alone().then_some(&Route::Local)) {
            return self.send(route, request).await.map_err(|lost| node_lost(lost.reason));
        }
        match Role::serving(service_name(&request)).zip(Method::at(request.uri().path())) {
            Some((role, method)) => {
                Box::pin(async { Call::read(self, role, method, request).await?.run().await }).await
            }
            None => Ok(unknown_service(request.uri().path()).into_http()),
        }
    }
}

fn missing(role: Role) -> String {
    format!("no {role} node has joined; start one with --role {role}")
}

impl Service<Request<Body>> for Peers {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let peers = self.clone();
        Box::pin(async move { Ok(peers.dispatch(request).await.unwrap_or_else(|error| status(error).into_http())) })
    }
}
