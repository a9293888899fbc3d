//! Bounds how many queries work at once, since the batches between their operators are not counted as memory.
//!
//! A query's turn ends with its first rows. By then its sorts and groups are done, and it goes no faster than its client
//! reads, so a client that reads slowly keeps nobody waiting.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use sluicer_error::{Error, Result};
use sluicer_sql::Answer;
use tokio::sync::Semaphore;

const MAX_WORKING: usize = 32;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_WORKING)))
    }
}

impl Turns {
    pub async fn run(&self, start: impl Future<Output = Result<Answer>>) -> Result<Answer> {
        let busy = |_| Error::overloaded(format!("the limit of {MAX_WORKING} SQL queries at work is reached"));
        let mut turn = tokio::time::timeout(PATIENCE, self.0.clone().acquire_owned()).await.map_err(busy)?.ok();
        let answer = start.await?;
        Ok(Answer { batches: answer.batches.inspect(move |_| drop(turn.take())).boxed(), ..answer })
    }
}
