//! Runs steps: conditions, failure handlers, nested pipelines and the limits on one document's run.

use bumpalo::collections::Vec as BumpVec;
use sluicer_document::{Arena, Value};
use sluicer_error::{Error, Result};
use smallvec::SmallVec;

use crate::flow::{Flow, Stop, then};
use crate::scripting::DocumentScript;
use crate::stats::{Counter, Meter};
use crate::step::{Handler, Step, name_processor};
use crate::trace::Trace;
use crate::{Document, Lookup, Pipeline, Runtime};

/// How deeply pipelines, handlers, `foreach` and `unnest` may nest. It protects the stack.
const MAX_NESTING: usize = 100;
const MAX_PROCESSOR_RUNS: usize = 2_000_000;

/// The keys in `_ingest` that describe a failure, and the details of the error that they come from.
const FAILURE_DETAILS: [(&str, &str); 3] = [
    ("on_failure_processor_type", "processor_type"),
    ("on_failure_processor_tag", "processor_tag"),
    ("on_failure_pipeline", "pipeline"),
];
const FAILURE_MESSAGE: &str = "on_failure_message";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Nobody,
    /// An `on_failure` block, which gets Elasticsearch's message.
    Handler,
    Client,
}

/// The state of one document's run, shared by the documents that it is split into.
pub(crate) struct Run<'a> {
    pub runtime: &'a dyn Runtime,
    pub trace: Option<Trace>,
    /// How many documents `unnest` has made.
    pub parts: usize,
    /// What the condition of the very next step gave, if it has been tested.
    pub next_verdict: Option<Result<bool>>,
    /// What the very next step looks up, if that is known.
    pub next_request: Option<Lookup<'a>>,
    /// The pipelines that are running, outermost first.
    stack: SmallVec<[&'a str; 4]>,
    nesting: usize,
    processor_runs: usize,
    /// Who would see the error of a failure here.
    audience: Audience,
    /// Each counter to raise, and whether for a failure. They wait because a run that needs a lookup is repeated.
    counts: Option<BumpVec<'a, (&'a Counter, bool)>>,
}

impl<'a> Run<'a> {
    pub fn counted(arena: &'a Arena, runtime: &'a dyn Runtime) -> Self {
        Self { counts: Some(BumpVec::with_capacity_in(32, arena.bump())), ..Self::simulated(runtime, None) }
    }

    pub fn simulated(runtime: &'a dyn Runtime, trace: Option<Trace>) -> Self {
        let stack = SmallVec::new();
        Self {
            runtime,
            trace,
            parts: 0,
            next_verdict: None,
            next_request: None,
            stack,
            nesting: 0,
            processor_runs: 0,
            audience: Audience::Client,
            counts: None,
        }
    }

    pub fn audience(&self) -> Audience {
        if self.trace.is_some() { Audience::Client } else { self.audience }
    }

    pub fn commit_counts(&self, flow: &Flow<'a>) {
        if !matches!(flow, Err(Stop::NeedsLookup)) {
            self.counts.iter().flatten().for_each(|(counter, failed)| counter.add(*failed));
        }
    }

    pub fn pipeline(&mut self, pipeline: &'a Pipeline, document: &Document<'a>) -> Flow<'a> {
        let id = pipeline.id.as_str();
        if self.stack.contains(&id) {
            let reason = || format!("Cycle detected for pipeline: {id}");
            return Err(document.fail_with(|| Error::invalid("graph_structure_exception", reason())));
        }
        let meter = self.enter(pipeline, document);
        self.leave_after(pipeline, meter, document, |run| run.steps(&pipeline.steps, meter.next(), document))
    }

    #[inline]
    pub fn enter(&mut self, pipeline: &'a Pipeline, document: &Document<'a>) -> Meter<'a> {
        self.stack.push(&pipeline.id);
        document.set_pipeline(Some(&pipeline.id));
        if self.counts.is_some() { pipeline.stripes.meter() } else { Meter::default() }
    }

    /// Does the rest of the work of the pipeline that was entered last.
    #[inline]
    pub fn leave_after(
        &mut self,
        pipeline: &'a Pipeline,
        meter: Meter<'a>,
        document: &Document<'a>,
        work: impl FnOnce(&mut Self) -> Flow<'a>,
    ) -> Flow<'a> {
        let flow = self.measured(meter, |run| run.guarded(pipeline.on_failure.as_ref(), document, work));
        self.stack.pop();
        then(document, flow, |document, flow| {
            document.set_pipeline(self.stack.last().copied());
            if matches!(flow, Err(Stop::Terminated)) { Ok(()) } else { flow }
        })
    }

    pub fn steps(&mut self, steps: &'a [Step], meter: Meter<'a>, document: &Document<'a>) -> Flow<'a> {
        if self.nesting == MAX_NESTING {
            return Err(over_limit(format!("pipelines and processors are nested more than {MAX_NESTING} levels deep")));
        }
        self.nesting += 1;
        let flow = self.steps_in_order(steps, meter, document);
        self.nesting -= 1;
        flow
    }

    fn steps_in_order(&mut self, mut steps: &'a [Step], mut meter: Meter<'a>, document: &Document<'a>) -> Flow<'a> {
        while let Some((step, rest)) = steps.split_first() {
            let flow = self.step(step, meter, document);
            (steps, meter) = (rest, meter.next());
            if flow.is_err() {
                return then(document, flow, |part, flow| flow.and_then(|()| self.steps(steps, meter, part)));
            }
        }
        Ok(())
    }

    fn step(&mut self, step: &'a Step, meter: Meter<'a>, document: &Document<'a>) -> Flow<'a> {
        self.processor_runs += 1;
        if self.processor_runs > MAX_PROCESSOR_RUNS {
            let reason = format!("the document went through more than {MAX_PROCESSOR_RUNS} processors");
            return Err(self.blame(step, over_limit(reason)));
        }
        let test = |condition: &'a DocumentScript| self.next_verdict.take().unwrap_or_else(|| condition.test(document));
        match step.condition.as_ref().map(test) {
            None | Some(Ok(true)) => self.measured(meter, |run| {
                run.guarded(step.handler.as_ref(), document, |run| run.processor(step, document))
            }),
            Some(Ok(false)) => {
                self.trace.iter_mut().for_each(|trace| trace.skipped(step));
                Ok(())
            }
            // As in Elasticsearch, a processor's own handler does not cover its condition.
            Some(Err(error)) => {
                self.trace.iter_mut().for_each(|trace| trace.condition_failed(step, &error));
                self.measured(meter, |run| Err(run.blame(step, error.into())))
            }
        }
    }

    fn processor(&mut self, step: &'a Step, document: &Document<'a>) -> Flow<'a> {
        let explained = document.explains_failures.replace(self.audience() != Audience::Nobody);
        let entry = self.trace.as_mut().map(|trace| trace.begin(step));
        let flow = step.processor.run(document, self).and_then(|()| document.check_memory());
        document.explains_failures.set(explained);
        if let (Some(trace), Some(entry)) = (&mut self.trace, entry) {
            trace.end(entry, step, document, &flow).map_err(Stop::Aborted)?;
        }
        flow.map_err(|stop| self.blame(step, stop))
    }

    #[inline]
    fn measured(&mut self, meter: Meter<'a>, work: impl FnOnce(&mut Self) -> Flow<'a>) -> Flow<'a> {
        let started = meter.start();
        let flow = work(self);
        if let (Some(counter), Some(counts)) = (meter.stop(started), &mut self.counts) {
            counts.push((counter, flow.as_ref().is_err_and(Stop::is_failure)));
        }
        flow
    }

    #[inline]
    fn guarded(
        &mut self,
        handler: Option<&'a Handler>,
        document: &Document<'a>,
        work: impl FnOnce(&mut Self) -> Flow<'a>,
    ) -> Flow<'a> {
        let Some(handler) = handler else { return work(self) };
        let flow = self.heard_by(Some(handler), work);
        then(document, flow, |document, flow| match flow {
            Err(Stop::Failed(error)) => self.recover(handler, error.filter(|_| handler.reads_error), document),
            other => other,
        })
    }

    /// Does work whose failure `handler` will get.
    #[inline]
    pub fn heard_by(&mut self, handler: Option<&Handler>, work: impl FnOnce(&mut Self) -> Flow<'a>) -> Flow<'a> {
        let outer = self.audience;
        if let Some(handler) = handler {
            self.audience = if handler.reads_error { Audience::Handler } else { Audience::Nobody };
        }
        let flow = work(self);
        self.audience = outer;
        flow
    }

    fn recover(&mut self, handler: &'a Handler, error: Option<Error>, document: &Document<'a>) -> Flow<'a> {
        let Some(error) = error else { return self.steps(&handler.steps, Meter::default(), document) };
        let (ingest, arena) = (document.ingest(), document.arena);
        let root_cause = std::iter::successors(Some(&error), |error| error.cause()).last().unwrap_or(&error);
        ingest.insert(FAILURE_MESSAGE, Value::Str(arena.str(root_cause.reason())));
        for (key, detail) in FAILURE_DETAILS {
            let text = error.details().get(detail).and_then(|text| text.as_str());
            ingest.insert(key, text.map_or(Value::Null, |text| Value::Str(arena.str(text))));
        }
        let flow = self.steps(&handler.steps, Meter::default(), document);
        then(document, flow, |document, flow| {
            for key in FAILURE_DETAILS.map(|(key, _)| key).into_iter().chain([FAILURE_MESSAGE]) {
                document.ingest().remove(key);
            }
            flow
        })
    }

    /// Says where an error happened, unless a processor further in has.
    fn blame(&self, step: &Step, stop: Stop<'a>) -> Stop<'a> {
        let locate = |error: Error| {
            if error.details().contains_key("pipeline") {
                return error;
            }
            name_processor(error, step.kind, step.tag.as_deref())
                .with("pipeline", self.stack.last().copied())
                .with("pipeline_trace", self.stack.to_vec())
        };
        match stop {
            Stop::Failed(error) => Stop::Failed(error.filter(|_| self.audience != Audience::Nobody).map(locate)),
            Stop::Aborted(error) => Stop::Aborted(locate(error)),
            other => other,
        }
    }
}

pub(crate) fn over_limit<'a>(reason: String) -> Stop<'a> {
    Stop::Aborted(Error::illegal_argument(reason))
}
