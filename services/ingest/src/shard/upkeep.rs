//! Decides, a few times a second and on demand, which shards seal, merge and tidy in the background.

use std::sync::Arc;
use std::time::Duration;

use sluicer_error::Result;
use sluicer_rpc::metrics::{UPKEEP, label, outcome};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::env::Env;
use super::live::Shard;
use super::plan::Effort;
use super::rewrite::Turn;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub fn start_due_work(env: &Env, shards: &[Arc<Shard>]) {
    let now = Instant::now();
    let mut waiting = Vec::new();
    for shard in shards {
        shard.state.write().expire(&env.limits);
        let chores = shard.chores.lock();
        if now < chores.paused_until {
            continue;
        }
        if chores.is_full(env) || (chores.entries > 0 && now >= chores.last_write + env.limits.idle) {
            seal(shard);
        } else if shard.sealing.try_lock().is_ok() {
            waiting.push((chores.unsealed.bytes(), shard));
        }
        if chores.merge_at.is_some_and(|at| now >= at) {
            start(shard, &shard.merging, "merge", async |shard, turn| {
                shard.chores.lock().merge_at = None;
                shard
                    .merge(turn, Effort::Routine)
                    .await
                    .inspect_err(|_| shard.consider_merging(Duration::from_secs(60)))
            });
        }
        let may_have_orphans = chores.epoch.is_some() && !chores.orphans_collected;
        let has_garbage = now >= chores.tidy_at && chores.garbage.iter().any(|path| !env.is_pinned(path));
        if chores.in_doubt || may_have_orphans || has_garbage {
            start(shard, &shard.tidying, "tidy", async |shard, turn| shard.tidy(turn).await);
        }
    }
    relieve_memory(env, waiting);
}

/// Seals the largest shards until the others use at most half of the budget, so that appends seldom wait.
fn relieve_memory(env: &Env, mut waiting: Vec<(u64, &Arc<Shard>)>) {
    let mut total: u64 = waiting.iter().map(|&(bytes, _)| bytes).sum();
    waiting.sort_unstable_by_key(|&(bytes, _)| bytes);
    while total > env.limits.unsealed_bytes / 2
        && let Some((bytes, shard)) = waiting.pop()
    {
        seal(shard);
        total -= bytes;
    }
}

fn seal(shard: &Arc<Shard>) {
    start(shard, &shard.sealing, "seal", async |shard, turn| shard.seal(turn).await);
}

/// Does nothing if such work is already running.
fn start<F>(shard: &Arc<Shard>, lock: &Arc<Mutex<()>>, what: &'static str, work: impl FnOnce(Arc<Shard>, Turn) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let Ok(turn) = lock.clone().try_lock_owned() else { return };
    let (work, shard) = (work(shard.clone(), turn), shard.clone());
    tokio::spawn(async move {
        let started = Instant::now();
        let result = work.await;
        UPKEEP.record(started.elapsed(), &[label("work", what), outcome(result.is_ok() || shard.is_closed())]);
        match result {
            Ok(()) if shard.chores.lock().is_full(&shard.env) => shard.env.wake.notify_one(),
            Err(error) if !shard.is_closed() => {
                tracing::warn!(shard = shard.folder, %error, "cannot {what}; trying again later");
                shard.chores.lock().paused_until = Instant::now() + PAUSE_AFTER_FAILURE;
            }
            _ => {}
        }
    });
}
