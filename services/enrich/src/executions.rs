//! Queues executions, and remembers the recent ones. Those of one policy run in the order of their requests.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use sluicer_catalog::now_millis;
use sluicer_error::{Error, Result};
use sluicer_proto::enrich::v1::{self as pb, Phase};
use sluicer_rpc::metrics::ENRICH_EXECUTIONS;
use sluicer_rpc::{CallContext, error_to_proto};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::Enrich;
use crate::execute::Order;

const RUNNING_AT_ONCE: usize = 4;
const MAX_UNFINISHED: usize = 1000;
const REMEMBERED: usize = 1000;

pub struct Executions {
    /// Oldest first.
    recent: Mutex<VecDeque<Arc<Execution>>>,
    slots: Semaphore,
}

impl Default for Executions {
    fn default() -> Self {
        Self { recent: Mutex::default(), slots: Semaphore::new(RUNNING_AT_ONCE) }
    }
}

pub struct Execution {
    pub state: watch::Sender<pb::Execution>,
    pub cancelled: CancellationToken,
}

fn has_ended(state: &pb::Execution) -> bool {
    !matches!(state.phase(), Phase::Scheduled | Phase::Running)
}

impl Execution {
    pub fn describe(&self) -> pb::Execution {
        let mut state = self.state.borrow().clone();
        if !has_ended(&state) {
            state.took_millis = (now_millis() - state.start_millis).max(0) as u64;
        }
        state
    }

    pub async fn ended(&self) -> pb::Execution {
        // It holds the sender itself, so the wait cannot fail.
        drop(self.state.subscribe().wait_for(has_ended).await);
        self.describe()
    }
}

impl Executions {
    pub fn get(&self, id: &str) -> Result<Arc<Execution>> {
        let found = self.recent.lock().iter().find(|execution| execution.state.borrow().id == id).cloned();
        found.ok_or_else(|| Error::not_found(format!("task [{id}] isn't running and hasn't stored its results")))
    }

    pub fn unfinished(&self) -> Vec<Arc<Execution>> {
        self.recent.lock().iter().filter(|execution| !has_ended(&execution.state.borrow())).cloned().collect()
    }

    pub fn has_unfinished(&self, policy: &str) -> bool {
        self.unfinished().iter().any(|execution| execution.state.borrow().policy == policy)
    }

    pub fn cancel_all(&self, policy: &str) {
        let of_policy = self.unfinished().into_iter().filter(|execution| execution.state.borrow().policy == policy);
        of_policy.for_each(|execution| execution.cancelled.cancel());
    }

    /// Adds an execution, and returns it with those of the same policy that it must wait for.
    fn add(&self, policy: &str) -> Result<(Arc<Execution>, Vec<Arc<Execution>>)> {
        let state = pb::Execution {
            id: format!("enrich:{}", rand::random::<u64>() >> 11),
            policy: policy.into(),
            phase: Phase::Scheduled.into(),
            start_millis: now_millis(),
            ..pb::Execution::default()
        };
        let mut recent = self.recent.lock();
        let mut earlier: Vec<_> = recent.iter().filter(|other| !has_ended(&other.state.borrow())).cloned().collect();
        if earlier.len() >= MAX_UNFINISHED {
            return Err(Error::overloaded(format!("{MAX_UNFINISHED} executions of policies are waiting already")));
        }
        if recent.len() - earlier.len() >= REMEMBERED {
            let oldest = recent.iter().position(|other| has_ended(&other.state.borrow()));
            oldest.and_then(|position| recent.remove(position));
        }
        earlier.retain(|other| other.state.borrow().policy == policy);
        let execution = Arc::new(Execution { state: watch::Sender::new(state), cancelled: CancellationToken::new() });
        recent.push_back(execution.clone());
        Ok((execution, earlier))
    }
}

impl Enrich {
    pub fn start_execution(self: &Arc<Self>, policy: &str, order: Order) -> Result<Arc<Execution>> {
        let (execution, earlier) = self.executions.add(policy)?;
        let (enrich, policy, own) = (self.clone(), policy.to_owned(), execution.clone());
        let context = CallContext { deadline: None, ..CallContext::system() };
        self.node.spawn(context.scope(async move {
            let turn = async {
                for other in earlier {
                    other.ended().await;
                }
                enrich.executions.slots.acquire().await
            };
            let outcome = match own.cancelled.run_until_cancelled(turn).await {
                None => Ok(Phase::Cancelled),
                Some(_slot) => {
                    own.state.send_modify(|state| state.set_phase(Phase::Running));
                    ENRICH_EXECUTIONS.time(enrich.execute(&policy, order, &own)).await
                }
            };
            let (phase, error) =
                (outcome.clone().unwrap_or(Phase::Failed).into(), outcome.err().as_ref().map(error_to_proto));
            own.state.send_replace(pb::Execution { phase, error, ..own.describe() });
        }));
        Ok(execution)
    }
}
