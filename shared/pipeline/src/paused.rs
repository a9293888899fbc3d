//! A run that waits before its pipeline's first lookup, so that the runtime can prepare for several documents at once.

use serde_json::Value as Json;
use sluicer_error::Result;
use smallvec::SmallVec;

use crate::flow::Flow;
use crate::pipeline::conclude;
use crate::runner::Run;
use crate::stats::Meter;
use crate::{Document, Outcome, Pipeline, Runtime, metadata};

/// No run pauses after these, or after a processor that holds one. A runtime counts on getting one document's lookups
/// with no other's in between, and each part of a split document runs to its end before the next part starts.
const NOT_BEFORE_A_PAUSE: [&str; 3] = ["enrich", "pipeline", "unnest"];

/// If it is dropped, only its time counts in the pipeline's statistics.
pub struct Paused<'a> {
    pub pipeline: &'a Pipeline,
    pub document: Document<'a>,
    run: Run<'a>,
    meter: Meter<'a>,
    /// What came of the steps before `next_step`.
    flow: Flow<'a>,
    next_step: usize,
}

pub(crate) fn step_to_pause_at(processors: &[Json]) -> Option<usize> {
    let bars_a_later_pause = |kind: &str, body: &Json| {
        let text = body.to_string();
        NOT_BEFORE_A_PAUSE.iter().any(|name| kind == *name || text.contains(&format!("\"{name}\":")))
    };
    let mut steps = processors.iter().filter_map(Json::as_object).flatten().enumerate();
    let (position, (kind, _)) = steps.find(|(_, (kind, body))| bars_a_later_pause(kind, body))?;
    (kind == "enrich").then_some(position)
}

impl Pipeline {
    pub fn pauses(&self) -> bool {
        self.pause.is_some()
    }

    /// The first half of [`Self::run`]. A run is large, so it is made in its `place`. That stays empty if there is no
    /// pause on this document's way, and then nothing has run.
    #[inline(always)]
    pub fn run_to_pause<'a>(
        &'a self,
        document: Document<'a>,
        runtime: &'a dyn Runtime,
        place: &mut Option<Paused<'a>>,
    ) {
        let Some(next_step) = self.pause.filter(|_| metadata::first_in(document.root).is_none()) else { return };
        let (run, meter) = (Run::counted(document.arena, runtime), Meter::default());
        place.insert(Paused { pipeline: self, document, run, meter, flow: Ok(()), next_step }).start();
    }
}

impl<'a> Paused<'a> {
    fn start(&mut self) {
        let Self { pipeline, document, run, meter, flow, next_step } = self;
        *meter = run.enter(pipeline, document);
        let (started, step) = (meter.start(), &pipeline.steps[*next_step]);
        *flow = run.heard_by(pipeline.on_failure.as_ref(), |run| {
            run.steps(&pipeline.steps[..*next_step], meter.next(), document)?;
            run.next_verdict = step.condition.as_ref().map(|condition| condition.test(document));
            if matches!(run.next_verdict, None | Some(Ok(true))) {
                // A failure here is left for the step itself to meet again.
                let explained = document.explains_failures.replace(false);
                run.next_request = step.processor.request(document).ok().flatten();
                document.explains_failures.set(explained);
            }
            Ok(())
        });
        meter.stop(started);
    }

    /// Tells the runtime what these runs, which are all of one pipeline, will look up.
    pub fn look_ahead<'p>(runs: impl IntoIterator<Item = &'p Self>, runtime: &dyn Runtime)
    where
        'a: 'p,
    {
        let (mut requests, mut timed) = (SmallVec::<[_; 16]>::new(), SmallVec::<[_; 2]>::new());
        for Self { run, meter, next_step, .. } in runs {
            let Some(request) = &run.next_request else { continue };
            requests.push(request);
            if meter.is_timed() {
                timed.extend([*meter, meter.of_step(*next_step)]);
            }
        }
        let started = timed.first().and_then(|meter| meter.start());
        runtime.look_ahead(&requests);
        if let Some(share) = started.map(|started| started.elapsed() / requests.len() as u32) {
            timed.iter().for_each(|meter| meter.add_time(share));
        }
    }

    /// The second half of [`Pipeline::run`]. Call it once.
    pub fn resume(&mut self) -> Result<Outcome<'a>> {
        let Self { pipeline, document, run, meter, flow, next_step } = self;
        let flow = run.leave_after(pipeline, *meter, document, |run| {
            std::mem::replace(flow, Ok(()))?;
            run.steps(&pipeline.steps[*next_step..], meter.of_step(*next_step), document)
        });
        run.commit_counts(&flow);
        conclude(document, flow)
    }
}
