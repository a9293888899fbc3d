//! What every call carries besides its message.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::time::Instant;

use crate::{Principal, Trace};

const PRINCIPAL: HeaderName = HeaderName::from_static("sluicer-principal");
const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

tokio::task_local! {
    static CURRENT: CallContext;
}

/// It follows the task, so a spawned task must take it along: see [`CallContext::inherit`]. A task that has none acts
/// as an anonymous client with no deadline.
#[derive(Clone, Debug, Default)]
pub struct CallContext {
    pub principal: Principal,
    pub deadline: Option<Instant>,
    /// Names the call in logs and traces.
    pub request_id: Option<Arc<str>>,
    pub trace: Trace,
}

impl CallContext {
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// `None` in a task that has no context.
    pub(crate) fn caller() -> Option<Principal> {
        CURRENT.try_with(|context| context.principal.clone()).ok()
    }

    /// A context with no deadline, for work on someone's behalf. It stays in the current trace.
    pub fn of(principal: Principal) -> Self {
        Self { principal, deadline: None, ..Self::current() }
    }

    /// The current context with Sluicer's own rights.
    pub fn system() -> Self {
        Self { principal: Principal::System, ..Self::current() }
    }

    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self, future)
    }

    /// Gives a future that will be spawned the context of the current task.
    pub fn inherit<F: Future>(future: F) -> impl Future<Output = F::Output> + use<F> {
        Self::current().scope(future)
    }

    /// Reads the context of a call from outside, whose claim to a principal is not believed.
    pub fn from_client(headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        let request_id = text(REQUEST_ID).filter(|id| id.len() <= 128).map(Arc::from);
        Self {
            principal: Principal::Anonymous,
            deadline: text(TIMEOUT).and_then(parse_timeout).map(|timeout| Instant::now() + timeout),
            request_id: request_id.or_else(|| Some(format!("{:016x}", rand::random::<u64>()).into())),
            trace: Trace::read(headers),
        }
    }

    pub(crate) fn from_peer(headers: &HeaderMap) -> Self {
        let principal = headers.get(PRINCIPAL).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Self { principal: principal.into(), ..Self::from_client(headers) }
    }

    /// Replaces whatever `headers` say about the context.
    pub(crate) fn write(&self, headers: &mut HeaderMap) {
        headers.remove(PRINCIPAL);
        let mut set = |name, value: String| drop(HeaderValue::try_from(value).map(|value| headers.insert(name, value)));
        set(PRINCIPAL, self.principal.to_string());
        if let Some(id) = &self.request_id {
            set(REQUEST_ID, id.to_string());
        }
        if let Some(deadline) = self.deadline {
            set(TIMEOUT, format_timeout(deadline.saturating_duration_since(Instant::now())));
        }
        self.trace.write(headers);
    }
}

/// gRPC allows eight digits.
const LARGEST_TIMEOUT: u64 = 99_999_999;

fn parse_timeout(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count = digits.parse().ok().filter(|count| *count <= LARGEST_TIMEOUT)?;
    match unit {
        "H" => Some(Duration::from_hours(count)),
        "M" => Some(Duration::from_mins(count)),
        "S" => Some(Duration::from_secs(count)),
        "m" => Some(Duration::from_millis(count)),
        "u" => Some(Duration::from_micros(count)),
        "n" => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

fn format_timeout(left: Duration) -> String {
    match left.as_millis() {
        millis if millis <= LARGEST_TIMEOUT.into() => format!("{millis}m"),
        _ => format!("{}S", left.as_secs().min(LARGEST_TIMEOUT)),
    }
}
