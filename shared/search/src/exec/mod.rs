//! Where queries run: their threads, their memory and their way to storage.
//!
//! All work on rows is ordinary blocking code on Tokio's blocking threads, which waits for a column when it first needs
//! it. So a clause that no row reaches reads nothing, and the async threads stay free. A semaphore bounds those threads.

mod scan;
mod share;

use std::sync::Arc;
use std::thread::available_parallelism;

use async_trait::async_trait;
use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion_execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use futures::{StreamExt, TryStreamExt, stream};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::shard::v1::Part;
use sluicer_segment::{Bounds, PartReader};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

pub use self::scan::{Consumer, LastRead, RowSet, ScanOptions, Slice};
pub use self::share::{Share, divide};

/// More threads than cores, since some wait for storage.
const THREADS_A_CORE: usize = 4;

/// The way to the rows of a view.
#[async_trait]
pub trait Parts: Send + Sync {
    fn open(&self, part: &Part) -> PartReader;

    async fn bounds(&self, part: &Part, column: &str) -> Result<Bounds> {
        self.open(part).bounds(column).await
    }
}

/// What the queries of one process share.
pub struct Executor {
    config: SessionConfig,
    runtime: Arc<RuntimeEnv>,
    threads: Arc<Semaphore>,
    query_bytes: usize,
}

impl Executor {
    /// A query is refused once it needs more than `query_bytes`, or all queries together more than `total_bytes`.
    pub fn new(query_bytes: usize, total_bytes: usize) -> Result<Self> {
        let cores = available_parallelism().map_or(1, usize::from);
        Ok(Self {
            config: SessionConfig::new().with_target_partitions(cores),
            runtime: RuntimeEnvBuilder::new()
                .with_memory_limit(total_bytes, 1.0)
                .build_arc()
                .map_err(Error::internal)?,
            threads: Arc::new(Semaphore::new(cores * THREADS_A_CORE)),
            query_bytes,
        })
    }

    /// The pool of all queries, and how much of it one may use.
    pub fn memory(&self) -> (Arc<dyn MemoryPool>, usize) {
        (self.runtime.memory_pool.clone(), self.query_bytes)
    }

    pub fn session(&self, parts: Arc<dyn Parts>) -> Session {
        let stop = CancellationToken::new();
        let worker = Arc::new(Worker {
            parts,
            handle: Handle::current(),
            threads: self.threads.clone(),
            stop: stop.clone(),
            memory: MemoryConsumer::new("query").register(&self.runtime.memory_pool),
            memory_limit: self.query_bytes,
        });
        let (config, runtime) = (self.config.clone().with_extension(worker.clone()), self.runtime.clone());
        let (scalar, higher_order, aggregate, window) = Default::default();
        let context = TaskContext::new(None, String::new(), config, scalar, higher_order, aggregate, window, runtime);
        Session { context: Arc::new(context), worker, _stops: stop.drop_guard() }
    }
}

/// One query's use of the executor. Dropping it stops the query's work.
pub struct Session {
    context: Arc<TaskContext>,
    worker: Arc<Worker>,
    _stops: DropGuard,
}

impl Session {
    /// Runs `work` off the async threads.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Worker) -> Result<T> + Send + 'static) -> Result<T> {
        self.worker.run(work).await
    }

    pub fn open(&self, part: &Part) -> PartReader {
        self.worker.parts.open(part)
    }
}

const READS_AT_ONCE: usize = 16;

/// What blocking code may ask for.
pub struct Worker {
    pub(crate) parts: Arc<dyn Parts>,
    handle: Handle,
    threads: Arc<Semaphore>,
    stop: CancellationToken,
    memory: MemoryReservation,
    pub(crate) memory_limit: usize,
}

impl Worker {
    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (worker, permit) = (self.clone(), self.threads.clone().acquire_owned().await.map_err(Error::internal)?);
        let running = self.handle.spawn_blocking(move || {
            let _permit = permit;
            worker.check().and_then(|()| work(&worker))
        });
        running.await.map_err(Error::internal)?
    }

    /// Fails once nobody waits for the result.
    pub(crate) fn check(&self) -> Result<()> {
        if self.stop.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }

    pub(crate) fn wait<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        self.handle.block_on(self.stop.run_until_cancelled(read)).unwrap_or_else(|| Err(cancelled()))
    }

    /// Runs the reads as tasks of their own, and gives their results in order.
    pub(crate) fn wait_for_all<T: Send + 'static>(
        &self,
        reads: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
    ) -> Result<Vec<T>> {
        let tasks = reads.map(|read| AbortOnDropHandle::new(self.handle.spawn(read)));
        let results = stream::iter(tasks).buffered(READS_AT_ONCE);
        self.wait(results.map(|result| result.map_err(Error::internal).flatten()).try_collect())
    }

    /// Queues work that outlives the query. One runs at a time, which bounds the cores and the memory that it takes.
    pub(crate) fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        static TURN: Semaphore = Semaphore::const_new(1);
        self.handle.spawn(async {
            let _turn = TURN.acquire().await;
            work.await;
        });
    }

    /// Charges the query for `bytes` more, until it ends.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<()> {
        let wanted = self.memory.size() + bytes;
        let limit = match wanted > self.memory_limit {
            true => format!("the limit of [{}] bytes for one query", self.memory_limit),
            false if self.memory.try_grow(bytes).is_ok() => return Ok(()),
            false => "what other queries have left".into(),
        };
        let reason =
            format!("[request] Data too large, the query would need [{wanted}] bytes, which is more than {limit}");
        let error = Error::new(Kind::Overloaded, "circuit_breaking_exception", reason);
        Err(error.with("bytes_wanted", wanted).with("bytes_limit", self.memory_limit).with("durability", "TRANSIENT"))
    }

    /// What an earlier search of this session held has been dropped or sent.
    pub(crate) fn forget_charges(&self) {
        self.memory.free();
    }

    /// Changes a charge of `held` bytes into one of `bytes`.
    pub(crate) fn recharge(&self, held: &mut usize, bytes: usize) -> Result<()> {
        match bytes.checked_sub(*held) {
            Some(more) => self.reserve(more)?,
            None => drop(self.memory.try_shrink(*held - bytes)),
        }
        *held = bytes;
        Ok(())
    }
}

fn cancelled() -> Error {
    Error::new(Kind::Timeout, "task_cancelled_exception", "the search was cancelled")
}
