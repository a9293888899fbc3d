//! A call's place in a trace, and the span of a call that is being served.
//!
//! The place is the two headers of W3C's Trace Context, kept as they came. It travels in the
//! [`CallContext`](crate::CallContext), so a task or a job that keeps its caller's rights also stays in its trace.

use std::sync::OnceLock;

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::global::{BoxedSpan, BoxedTracer};
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{Span, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;

const PARENT: HeaderName = HeaderName::from_static("traceparent");
const STATE: HeaderName = HeaderName::from_static("tracestate");

/// Empty unless this process exports traces.
static TRACER: OnceLock<BoxedTracer> = OnceLock::new();

/// Makes spans with the global provider from now on.
pub fn start_tracing() {
    TRACER.get_or_init(|| opentelemetry::global::tracer("sluicer"));
}

#[derive(Clone, Debug, Default)]
pub struct Trace {
    parent: Option<HeaderValue>,
    state: Option<HeaderValue>,
}

impl Trace {
    pub fn read(headers: &HeaderMap) -> Self {
        Self { parent: headers.get(PARENT).cloned(), state: headers.get(STATE).cloned() }
    }

    pub(crate) fn write(&self, headers: &mut HeaderMap) {
        for (name, value) in [(PARENT, &self.parent), (STATE, &self.state)] {
            if let Some(value) = value {
                headers.insert(name, value.clone());
            }
        }
    }

    /// The ids of the trace and of the span, in hexadecimal.
    pub fn ids(&self) -> Option<(String, String)> {
        let context = self.context();
        let span = context.span().span_context().clone();
        span.is_valid().then(|| (span.trace_id().to_string(), span.span_id().to_string()))
    }

    /// Whether the call is being recorded.
    pub fn is_sampled(&self) -> bool {
        self.parent.is_some() && self.context().span().span_context().is_sampled()
    }

    fn context(&self) -> Context {
        TraceContextPropagator::new().extract_with_context(&Context::new(), self)
    }
}

impl Extractor for Trace {
    fn get(&self, key: &str) -> Option<&str> {
        if key == PARENT { &self.parent } else { &self.state }.as_ref()?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent", "tracestate"]
    }
}

impl Injector for Trace {
    fn set(&mut self, key: &str, value: String) {
        *if key == PARENT { &mut self.parent } else { &mut self.state } = value.try_into().ok();
    }
}

/// A span that is being recorded.
pub(crate) struct ServerSpan(BoxedSpan);

impl ServerSpan {
    /// Makes the new span the parent in `headers`. Only a client's call begins a trace, so the calls that nodes make
    /// all day by themselves have none.
    pub fn start(headers: &mut HeaderMap, is_from_client: bool) -> Option<Self> {
        let tracer = TRACER.get().filter(|_| is_from_client || headers.contains_key(PARENT))?;
        let mut trace = Trace::read(headers);
        let span = tracer.span_builder("").with_kind(SpanKind::Server).start_with_context(tracer, &trace.context());
        let own = Context::new().with_remote_span_context(span.span_context().clone());
        TraceContextPropagator::new().inject_context(&own, &mut trace);
        trace.write(headers);
        span.is_recording().then_some(Self(span))
    }

    pub fn add(&mut self, attributes: impl IntoIterator<Item = KeyValue>) {
        attributes.into_iter().for_each(|attribute| self.0.set_attribute(attribute));
    }

    /// A failure has no description, since the text of an error may quote a document.
    pub fn end(mut self, name: String, is_failure: bool) {
        self.0.update_name(name);
        if is_failure {
            self.0.set_status(Status::error(""));
        }
        self.0.end();
    }
}
