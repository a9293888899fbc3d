//! Starts runs, retries them, and answers for them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use sluicer_catalog::now_millis;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::query::v1::Tasks;
use sluicer_proto::transform::v1::workflow_service_client::WorkflowServiceClient;
use sluicer_proto::transform::v1::{
    CancelRunRequest, GetRunRequest, ListRunsRequest, ListRunsResponse, RunState, Schedule, TaskRun, WorkflowRun,
};
use sluicer_rpc::{CallContext, Node, client, error_to_proto, from_status};
use sluicer_workflow::Project;
use tokio::sync::watch;

use super::Workflows;
use super::attempt::Attempt;
use super::history::{History, no_run};
use crate::jobs::Control;

const ACTION: &str = "cluster:workflow/run";
/// A lost query node is no fault of the project, so it costs none of its retries.
const FREE_RETRIES: u32 = 3;
const FREE_RETRY_PAUSE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 200;

type Turn = tokio::sync::Mutex<()>;

/// The runs on this node that have not ended.
#[derive(Default)]
pub struct Active {
    runs: Mutex<BTreeMap<(String, String), Live>>,
    turns: Mutex<HashMap<String, Weak<Turn>>>,
}

#[derive(Clone)]
pub struct Live {
    run: watch::Receiver<WorkflowRun>,
    control: Control,
}

pub struct Order {
    pub project: Project,
    pub tasks: Tasks,
    /// What is known of the tasks beforehand.
    pub planned: Vec<TaskRun>,
    /// Only its retries matter.
    pub schedule: Schedule,
    pub is_scheduled: bool,
}

impl Live {
    pub fn run(&self) -> WorkflowRun {
        let run = self.run.borrow().clone();
        WorkflowRun { took_millis: if has_ended(&run) { run.took_millis } else { age(&run) }, ..run }
    }

    pub async fn cancel(self) -> WorkflowRun {
        self.control.update(|job| job.cancelled = true);
        self.ended().await
    }

    pub async fn ended(mut self) -> WorkflowRun {
        drop(self.run.wait_for(has_ended).await);
        self.run()
    }
}

fn has_ended(run: &WorkflowRun) -> bool {
    !matches!(run.state(), RunState::Waiting | RunState::Running)
}

fn age(run: &WorkflowRun) -> u64 {
    (now_millis() - run.start_millis).max(0).cast_unsigned()
}

/// Gives a run its last state, and stops the tasks that had not ended.
fn end(run: &mut WorkflowRun, state: RunState) {
    run.set_state(state);
    let open = run.tasks.iter_mut().filter(|task| matches!(task.state(), RunState::Waiting | RunState::Running));
    open.for_each(|task| task.set_state(RunState::Cancelled));
}

impl Active {
    fn get(&self, project: &str, id: &str) -> Option<Live> {
        self.runs.lock().get(&(id.into(), project.into())).cloned()
    }

    fn turn(&self, project: &str) -> Arc<Turn> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(project).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(project.into(), Arc::downgrade(&turn));
        turn
    }
}

impl Workflows {
    fn history(&self) -> History<'_> {
        History(&self.shelves.history)
    }

    pub fn start(self: &Arc<Self>, mut order: Order) -> Result<Live> {
        let spec = order.tasks.spec.as_ref();
        let (sender, run) = watch::channel(WorkflowRun {
            project: order.project.name.clone(),
            date: order.tasks.date.clone(),
            flow: spec.map(|spec| spec.flow.clone()).unwrap_or_default(),
            parameters: spec.map(|spec| spec.parameters.clone()).unwrap_or_default(),
            scheduled: order.is_scheduled,
            state: RunState::Waiting.into(),
            start_millis: now_millis(),
            tasks: std::mem::take(&mut order.planned),
            ..WorkflowRun::default()
        });
        let description = format!("project [{}], date [{}]", order.project.name, order.tasks.date);
        let control = self.runner.start(ACTION, description, |control| {
            order.tasks.run_id = control.job().id.replace(|letter: char| !letter.is_ascii_digit(), "");
            sender.send_modify(|run| run.id.clone_from(&order.tasks.run_id));
            let key = (order.tasks.run_id.clone(), order.project.name.clone());
            self.active.runs.lock().insert(key.clone(), Live { run: run.clone(), control: control.clone() });
            let workflows = self.clone();
            async move {
                let outcome = workflows.conduct(&order, &sender, &control).await;
                workflows.active.runs.lock().remove(&key);
                outcome
            }
        })?;
        Ok(Live { run, control })
    }

    async fn conduct(&self, order: &Order, run: &watch::Sender<WorkflowRun>, control: &Control) -> Result<()> {
        let queued = run.borrow().clone();
        let working = async {
            tokio::select! {
                outcome = self.try_until_done(order, run) => Some(outcome),
                () = control.wait_until(|job| job.cancelled) => None,
            }
        };
        let (outcome, ()) = tokio::join!(working, self.record(queued));
        let mut ended = run.borrow().clone();
        ended.took_millis = age(&ended);
        ended.error = outcome.as_ref().and_then(|outcome| outcome.as_ref().err()).map(error_to_proto);
        end(
            &mut ended,
            outcome.as_ref().map_or(RunState::Cancelled, |outcome| match outcome {
                Ok(()) => RunState::Succeeded,
                Err(_) => RunState::Failed,
            }),
        );
        self.record(ended.clone()).await;
        run.send_replace(ended);
        outcome.unwrap_or(Ok(()))
    }

    async fn record(&self, run: WorkflowRun) {
        let (history, project, is_last) = (self.history(), run.project.clone(), has_ended(&run));
        let recorded = async {
            history.put(self.node.id(), run).await?;
            if is_last { Ok(()) } else { history.trim(&project).await }
        };
        if let Err(error) = recorded.await {
            tracing::warn!(%error, project, "a run is missing from the history");
        }
    }

    async fn try_until_done(&self, order: &Order, run: &watch::Sender<WorkflowRun>) -> Result<()> {
        let Order { project, tasks, schedule, .. } = order;
        let (turn, attempt) = (self.active.turn(&project.name), Attempt { node: &self.node, project, tasks });
        let (mut retries, mut free_retries) = (0..schedule.retries, 0..FREE_RETRIES);
        loop {
            let own_turn = turn.lock().await;
            run.send_modify(|run| {
                run.set_state(RunState::Running);
                run.attempts += 1;
            });
            let report = |tasks: Vec<TaskRun>| {
                if !tasks.is_empty() {
                    run.send_modify(|run| run.tasks = tasks);
                }
            };
            let Err(error) = attempt.run(report).await else { return Ok(()) };
            drop(own_turn);
            let is_lost_node = error.kind() == Kind::Unavailable && error.error_type() != "i_o_exception";
            let pause = match is_lost_node && free_retries.next().is_some() {
                true => FREE_RETRY_PAUSE,
                false if retries.next().is_some() => Duration::from_secs(schedule.retry_delay_seconds.into()),
                false => return Err(error),
            };
            run.send_modify(|run| {
                run.set_state(RunState::Waiting);
                run.error = Some(error_to_proto(&error));
            });
            tokio::time::sleep(pause).await;
        }
    }

    /// A run that is active here, and that the caller may see.
    async fn live(&self, project: &str, id: &str) -> Result<Option<Live>> {
        match self.active.get(project, id) {
            Some(live) if !self.catalog.overseer().await?(&live.control.creator) => Err(no_run(project, id)),
            live => Ok(live),
        }
    }

    /// A run that is not active here, and the node that still works on it if one does.
    async fn recorded(&self, project: &str, id: &str) -> Result<(WorkflowRun, Option<Node>)> {
        let record = self.history().get(project, id).await?;
        if !self.catalog.overseer().await?(&record.creator.into()) {
            return Err(no_run(project, id));
        }
        let mut run = record.run;
        if has_ended(&run) {
            return Ok((run, None));
        }
        if record.node != self.node.id() && self.node.peers().roster().has(&record.node) {
            return Ok((run, Some(self.node.at(&record.node))));
        }
        run.error = Some(error_to_proto(&Error::unavailable("the node stopped before the run had ended")));
        end(&mut run, RunState::Failed);
        Ok((run, None))
    }

    pub async fn get(&self, project: String, id: String) -> Result<WorkflowRun> {
        if let Some(live) = self.live(&project, &id).await? {
            return Ok(live.run());
        }
        let (run, other) = self.recorded(&project, &id).await?;
        let Some(other) = other else { return Ok(run) };
        let asked = client!(other, WorkflowServiceClient).get_run(GetRunRequest { project, id }).await;
        Ok(asked.ok().and_then(|reply| reply.into_inner().run).unwrap_or(run))
    }

    pub async fn cancel(&self, project: String, id: String) -> Result<WorkflowRun> {
        if let Some(live) = self.live(&project, &id).await? {
            return Ok(live.cancel().await);
        }
        match self.recorded(&project, &id).await? {
            (run, None) => Ok(run),
            (run, Some(other)) => {
                let asked = client!(other, WorkflowServiceClient).cancel_run(CancelRunRequest { project, id }).await;
                Ok(asked.map_err(from_status)?.into_inner().run.unwrap_or(run))
            }
        }
    }

    pub fn watch(self: Arc<Self>, project: String, id: String) -> BoxStream<'static, Result<WorkflowRun>> {
        let context = CallContext::current();
        let next = move |is_first: Option<bool>| {
            let (workflows, project, id) = (self.clone(), project.clone(), id.clone());
            context.clone().scope(async move {
                match (is_first, workflows.active.get(&project, &id)) {
                    (None, _) => return Ok(None),
                    (Some(true), _) => {}
                    (Some(false), Some(live)) => drop(tokio::time::timeout(POLL_INTERVAL, live.ended()).await),
                    (Some(false), None) => tokio::time::sleep(POLL_INTERVAL).await,
                }
                let run = workflows.get(project, id).await?;
                let goes_on = (!has_ended(&run)).then_some(false);
                Ok(Some((run, goes_on)))
            })
        };
        stream::try_unfold(Some(true), next).boxed()
    }

    pub async fn list(&self, request: ListRunsRequest) -> Result<ListRunsResponse> {
        let size =
            if request.page_size == 0 { DEFAULT_PAGE_SIZE } else { request.page_size.min(MAX_PAGE_SIZE) } as usize;
        let mut ids = self.history().ids(&request.project).await?;
        // A run that has just been queued may not be in the store yet.
        let is_wanted = |(_, project): &&(String, String)| request.project.is_empty() || *project == request.project;
        ids.extend(self.active.runs.lock().keys().filter(is_wanted).cloned());
        let token = |(id, project): &(String, String)| format!("{id}/{project}");
        let ids: Vec<_> = ids
            .into_iter()
            .rev()
            .filter(|key| request.page_token.is_empty() || token(key) < request.page_token)
            .collect();
        let runs = stream::iter(ids).map(|(id, project)| self.get(project, id)).buffered(16);
        let seen =
            runs.filter(|run| std::future::ready(!run.as_ref().is_err_and(|error| error.kind() == Kind::NotFound)));
        let mut runs: Vec<_> =
            seen.take(size + 1).map_ok(|run| WorkflowRun { tasks: Vec::new(), ..run }).try_collect().await?;
        let has_more = runs.drain(size.min(runs.len())..).count() > 0;
        let last = runs.last().filter(|_| has_more);
        let next_page_token = last.map(|run| token(&(run.id.clone(), run.project.clone()))).unwrap_or_default();
        Ok(ListRunsResponse { runs, next_page_token })
    }
}
