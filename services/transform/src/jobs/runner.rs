//! Starts jobs and keeps track of them.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use parking_lot::Mutex;
use sluicer_catalog::now_millis;
use sluicer_error::{Error, Result};
use sluicer_proto::transform::v1::{Job, Progress};
use sluicer_rpc::metrics::{self, JOBS, JOBS_RUNNING, label};
use sluicer_rpc::{CallContext, Creator, Node, Sled, error_to_proto};
use tokio::sync::watch;

use super::history::History;

const MAX_RUNNING: usize = 256;

/// A running job's state, shared between its work and those who ask about it.
#[derive(Clone)]
pub struct Control {
    job: watch::Sender<Job>,
    started: Instant,
    pub creator: Creator,
}

impl Control {
    pub fn job(&self) -> Job {
        let job = self.job.borrow().clone();
        Job { took_millis: if job.done { job.took_millis } else { self.started.elapsed().as_millis() as u64 }, ..job }
    }

    pub fn progress(&self) -> Progress {
        self.job.borrow().progress.unwrap_or_default()
    }

    pub fn is_cancelled(&self) -> bool {
        self.job.borrow().cancelled
    }

    pub fn update(&self, change: impl FnOnce(&mut Job)) {
        self.job.send_modify(change);
    }

    pub fn count(&self, change: impl FnOnce(&mut Progress)) {
        self.update(|job| change(job.progress.get_or_insert_default()));
    }

    pub async fn wait_until(&self, holds: impl FnMut(&Job) -> bool) {
        // The sender is ours, so the channel cannot close.
        drop(self.job.subscribe().wait_for(holds).await);
    }
}

#[derive(Default)]
struct Running {
    jobs: BTreeMap<String, Control>,
    last_number: i64,
}

#[derive(Clone)]
pub struct Runner {
    node: Node,
    history: History,
    running: Arc<Mutex<Running>>,
}

impl Runner {
    pub fn new(node: Node, db: Sled) -> Self {
        Self { node, history: History(db), running: Arc::default() }
    }

    /// Runs `work` in the background, with the caller's rights but without its deadline.
    pub fn start<F>(&self, action: &str, description: String, work: impl FnOnce(Control) -> F) -> Result<Control>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let control = self.register(action, description)?;
        let principal = control.creator.principal().clone();
        let work = CallContext { principal, deadline: None, ..CallContext::current() }.scope(work(control.clone()));
        self.node.spawn(self.clone().supervise(control.clone(), work));
        Ok(control)
    }

    fn register(&self, action: &str, description: String) -> Result<Control> {
        let mut running = self.running.lock();
        if running.jobs.len() >= MAX_RUNNING {
            return Err(Error::overloaded(format!("{MAX_RUNNING} jobs are already running")));
        }
        // From the clock, so that an id is not used again after a restart, even on a new disk. Chance keeps nodes apart.
        let start_millis = now_millis();
        running.last_number = (running.last_number + 1).max(start_millis * 1_000 + rand::random_range(0..1_000));
        let (id, progress) = (format!("sluicer:{}", running.last_number), Some(Progress::default()));
        let job = Job { id: id.clone(), action: action.into(), description, start_millis, progress, ..Job::default() };
        let control = Control { job: watch::Sender::new(job), started: Instant::now(), creator: Creator::current() };
        running.jobs.insert(id, control.clone());
        Ok(control)
    }

    async fn supervise(self, control: Control, work: impl Future<Output = Result<()>>) {
        // What the history says if this process dies before the job ends.
        let interrupted = Error::unavailable("the node stopped while the job was running; what it wrote stays written");
        self.remember(Job { done: true, error: Some(error_to_proto(&interrupted)), ..control.job() }, &control).await;

        let running = JOBS_RUNNING.raise(None);
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        drop(running);
        let error = outcome.unwrap_or_else(|_| Err(Error::internal("the job panicked; see the log"))).err();
        let ended = Job { done: true, error: error.as_ref().map(error_to_proto), ..control.job() };
        JOBS.record(
            control.started.elapsed(),
            &[label("action", ended.action.clone()), metrics::outcome(error.is_none())],
        );
        self.remember(ended.clone(), &control).await;
        self.running.lock().jobs.remove(&ended.id);
        control.update(|job| *job = ended);
    }

    async fn remember(&self, job: Job, control: &Control) {
        if let Err(error) = self.history.record(job, control.creator.clone()).await {
            tracing::warn!(%error, "a job is missing from the history");
        }
    }

    pub fn running(&self, may_see: impl Fn(&Creator) -> bool) -> Vec<Job> {
        self.running.lock().jobs.values().filter(|control| may_see(&control.creator)).map(Control::job).collect()
    }

    pub fn control(&self, id: &str, may_see: impl Fn(&Creator) -> bool) -> Result<Control> {
        let found = self.running.lock().jobs.get(id).filter(|control| may_see(&control.creator)).cloned();
        found.ok_or_else(|| Error::not_found(format!("task [{id}] is not running")))
    }

    pub async fn get(&self, id: &str, wait: bool, may_see: impl Fn(&Creator) -> bool) -> Result<Job> {
        let Ok(control) = self.control(id, &may_see) else {
            let unknown = || Error::not_found(format!("task [{id}] isn't running and hasn't stored its results"));
            let found = self.history.get(id).await?.filter(|(_, creator)| may_see(creator));
            return found.map(|(job, _)| job).ok_or_else(unknown);
        };
        control.wait_until(|job| job.done || !wait).await;
        Ok(control.job())
    }
}
