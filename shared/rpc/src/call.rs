//! One call in a cluster: it goes to the right nodes, and again while they are being replaced.
//!
//! A call is sent again if it never arrived, or if its method is repeatable. Whoever runs out of patience returns a
//! plain `UNAVAILABLE`, which nobody further out retries, so the waits of nested calls do not add up.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::stream::{self, FuturesUnordered, StreamExt};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use parking_lot::Mutex;
use sluicer_error::{Error, Result};
use tokio::time::Instant;
use tonic::body::Body;
use tonic::{Code, Status};

use crate::link::Lost;
use crate::local::PREFIX_BYTES;
use crate::messages::Messages;
use crate::methods::{Aim, Method, Replies};
use crate::peers::Route;
use crate::server::service_name;
use crate::{Budget, Peers, Role, Roster, Share, from_status, is_node_lost, status};

/// Long enough for a standby to take over and a lease to run out.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);

/// For the clients' requests that this process keeps for sending again.
static KEPT: LazyLock<Budget> = LazyLock::new(Budget::default);

pub(crate) const ATTEMPT: HeaderName = HeaderName::from_static("sluicer-attempt");

/// Paces the retries of one piece of work.
#[derive(Default)]
pub struct Patience(Option<Instant>);

impl Patience {
    /// Waits for the next try, or gives `reason` as the final error. The first retry is at once.
    pub async fn wait(&mut self, reason: &str) -> Result<()> {
        match self.0 {
            None => self.0 = Some(Instant::now()),
            Some(since) if since.elapsed() > PATIENCE => return Err(Error::unavailable(reason)),
            Some(_) => tokio::time::sleep(PAUSE).await,
        }
        Ok(())
    }
}

/// Lets a handler know a call that is sent again because its first node was lost.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// The same in every attempt of one call.
    pub id: String,
    /// The caller's, when it made the first attempt.
    pub catalog_version: u64,
    pub is_repeat: bool,
}

impl Attempt {
    /// `None` for a call from the same process, which is never lost.
    pub fn of<T>(request: &tonic::Request<T>) -> Option<Self> {
        let mut words = request.metadata().get(ATTEMPT.as_str())?.to_str().ok()?.split(' ');
        Some(Self {
            id: words.next()?.into(),
            catalog_version: words.next()?.parse().ok()?,
            is_repeat: words.next()?.parse().ok()?,
        })
    }

    fn header(&self) -> Option<HeaderValue> {
        format!("{} {} {}", self.id, self.catalog_version, self.is_repeat).try_into().ok()
    }
}

enum Payload {
    /// The prefix and the message, which is not compressed.
    Whole([Bytes; 2]),
    /// The first attempt that reads from it takes it.
    Stream(Arc<Mutex<Option<Body>>>),
}

pub(crate) struct Call<'a> {
    peers: &'a Peers,
    role: Role,
    method: &'static Method,
    head: Parts,
    payload: Payload,
    attempt: Attempt,
    _share: Arc<Share>,
}

type Outcome = Result<Response<Body>, Lost>;

/// The replies so far to a call for every node, by node. No node that has answered is asked again.
type Answers = BTreeMap<String, Response<Body>>;

impl<'a> Call<'a> {
    pub async fn read(peers: &'a Peers, role: Role, method: &'static Method, request: Request<Body>) -> Result<Self> {
        let is_public = Role::is_public(service_name(&request));
        let ((head, body), share) = (request.into_parts(), Arc::new(KEPT.share()));
        let payload = if method.streams_requests {
            Payload::Stream(Arc::new(Mutex::new(Some(body))))
        } else if is_public {
            let message = Messages::new(&head, body, share.clone()).next().await?;
            Payload::Whole(message.ok_or_else(|| Error::illegal_argument("the request has no message"))?)
        } else {
            let whole = body.collect().await.map_err(from_status)?.to_bytes();
            Payload::Whole([whole.slice(..PREFIX_BYTES), unframed(&whole)])
        };
        let (id, catalog_version) = (format!("{:032x}", rand::random::<u128>()), peers.minimum_catalog_version());
        let attempt = Attempt { id, catalog_version, is_repeat: false };
        Ok(Self { peers, role, method, head, payload, attempt, _share: share })
    }

    pub async fn run(mut self) -> Result<Response<Body>> {
        let (mut patience, mut turn) = (Patience::default(), self.method.turn.fetch_add(1, Ordering::Relaxed));
        let mut answers = Answers::new();
        loop {
            let Lost { reason, may_have_arrived } = match self.try_once(turn, &mut answers).await {
                Ok(response) => return Ok(response),
                Err(lost) => lost,
            };
            let is_spent = matches!(&self.payload, Payload::Stream(body) if may_have_arrived || body.lock().is_none());
            if is_spent || (may_have_arrived && !self.method.is_repeatable) {
                return Err(Error::unavailable(format!("{reason}; the call may have taken effect")));
            }
            patience.wait(&reason).await?;
            self.attempt.is_repeat |= may_have_arrived;
            turn += 1;
        }
    }

    async fn try_once(&self, turn: usize, answers: &mut Answers) -> Outcome {
        let (role, roster) = (self.role, self.peers.roster());
        let has_choice = roster.with_role(role).any(|member| member.id != self.peers.id())
            && (self.peers.hosts(role) || roster.with_role(role).nth(1).is_some());
        let everyone = || roster.with_role(role).map(|member| (&member.id, self.peers.route_to(&member.id)));
        match if has_choice || !answers.is_empty() { self.method.aim(|| self.message()) } else { Aim::Any } {
            Aim::Any => self.send(self.peers.any_route(role, turn)).await,
            Aim::Owner(name) => self.send(self.peers.route_to_owner(role, &name)).await,
            Aim::Holder => found_by_one(everyone().map(|(_, route)| self.send(route)).collect()).await,
            Aim::All(merge) => {
                let unanswered = everyone().filter(|(id, _)| !answers.contains_key(*id));
                let sent = join_all(unanswered.map(|(id, route)| async move { (id, self.send(route).await) }));
                let mut failure = None;
                for (id, outcome) in sent.await {
                    match outcome {
                        Ok(response) => drop(answers.insert(id.clone(), response)),
                        Err(lost) if lost.may_have_arrived => failure = Some(lost),
                        Err(lost) => failure = failure.or(Some(lost)),
                    }
                }
                match failure {
                    Some(lost) => Err(lost),
                    None => Ok(merged(std::mem::take(answers), merge, &roster).await),
                }
            }
        }
    }

    async fn send(&self, route: Route) -> Outcome {
        let mut request = Request::from_parts(self.head.clone(), self.body());
        if matches!(route, Route::Remote(_)) {
            request.headers_mut().extend(self.attempt.header().map(|value| (ATTEMPT, value)));
        }
        let response = self.peers.send(&route, request).await?;
        check_not_lost(Some(response.headers()))?;
        if self.method.held_back_bytes == 0 || error_code(&response).is_some() {
            return Ok(response);
        }
        let ((head, mut body), mut frames, mut bytes) = (response.into_parts(), Vec::new(), 0);
        while bytes < self.method.held_back_bytes
            && let Some(frame) = body.frame().await
        {
            let frame = frame.map_err(|status| Lost { reason: status.message().into(), may_have_arrived: true })?;
            check_not_lost(frame.trailers_ref())?;
            bytes = frame.data_ref().map_or(usize::MAX, |data| bytes + data.len());
            frames.push(Ok(frame));
        }
        Ok(Response::from_parts(head, Body::new(StreamBody::new(stream::iter(frames).chain(BodyStream::new(body))))))
    }

    fn body(&self) -> Body {
        match &self.payload {
            Payload::Whole(pieces) => {
                Body::new(StreamBody::new(stream::iter(pieces.clone().map(|own| Ok::<_, Status>(Frame::data(own))))))
            }
            Payload::Stream(body) => {
                let body = body.clone();
                let taken = stream::once(async move { BodyStream::new(body.lock().take().unwrap_or_default()) });
                Body::new(StreamBody::new(taken.flatten()))
            }
        }
    }

    fn message(&self) -> Bytes {
        if let Payload::Whole([_, message]) = &self.payload { message.clone() } else { Bytes::new() }
    }
}

fn unframed(bytes: &Bytes) -> Bytes {
    bytes.slice(PREFIX_BYTES.min(bytes.len())..)
}

/// A call that fails before its first message has its status in the headers.
fn error_code(response: &Response<Body>) -> Option<Code> {
    response.headers().get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

/// The node may have answered that it lost another.
fn check_not_lost(headers: Option<&HeaderMap>) -> Result<(), Lost> {
    let unavailable = headers.and_then(Status::from_header_map).filter(|status| status.code() == Code::Unavailable);
    match unavailable.map(from_status).filter(is_node_lost) {
        Some(error) => Err(Lost { reason: error.to_string(), may_have_arrived: true }),
        None => Ok(()),
    }
}

/// The first success, or else the failure that says most.
async fn found_by_one(mut outcomes: FuturesUnordered<impl Future<Output = Outcome>>) -> Outcome {
    let mut failures = Vec::new();
    while let Some(outcome) = outcomes.next().await {
        let weight = match outcome.as_ref().map(error_code) {
            Ok(None) => return outcome,
            Ok(Some(Code::NotFound)) => 0,
            Err(lost) => 1 + u8::from(lost.may_have_arrived),
            Ok(Some(_)) => 3,
        };
        failures.push((weight, outcome));
    }
    let nobody = || Err(Lost { reason: "no node has the role".into(), may_have_arrived: false });
    failures.into_iter().max_by_key(|(weight, _)| *weight).map_or_else(nobody, |(_, outcome)| outcome)
}

async fn merged(responses: Answers, merge: fn(Replies, &Roster) -> Vec<u8>, roster: &Roster) -> Response<Body> {
    let (mut replies, mut last) = (Replies::new(), None);
    for (node, response) in responses {
        if error_code(&response).is_some() {
            return response;
        }
        let (head, body) = response.into_parts();
        let whole = match body.collect().await {
            Ok(whole) => whole,
            Err(broken) => return broken.into_http(),
        };
        last = Some((head, whole.trailers().cloned().unwrap_or_default()));
        replies.push((node, unframed(&whole.to_bytes())));
    }
    let Some((head, trailers)) = last else { return status(Error::unavailable("no node has the role")).into_http() };
    let message = merge(replies, roster);
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let frames = [Frame::data(Bytes::from(framed)), Frame::trailers(trailers)].map(Ok::<_, Status>);
    Response::from_parts(head, Body::new(StreamBody::new(stream::iter(frames))))
}
