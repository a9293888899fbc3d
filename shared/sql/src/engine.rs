//! Runs statements on SQL's own threads, and hands their rows back.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::memory::MemoryStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sluicer_error::{Error, Kind, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{self, error::SendTimeoutError};

use crate::error::from_plan;
use crate::memory::QueryPool;
use crate::planner::{Planner, base_state};
use crate::syntax::{self, Statement};
use crate::table::Tables;
use crate::{Indices, Progress, Request, pinot, show};

/// A query whose rows nobody asks for in this long gives up its memory and its snapshots.
pub const MAX_IDLE: Duration = Duration::from_mins(10);
/// For all queries together.
const SPILL_BYTES: u64 = 20 << 30;
/// Only address space, until it is used. It holds the deepest statement that `syntax` lets through.
const STACK_BYTES: usize = 128 << 20;

static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().thread_name("sql").thread_stack_size(STACK_BYTES).enable_time().build()
});

/// It does no work until the first statement.
pub struct Engine {
    pool: Arc<dyn MemoryPool>,
    query_bytes: usize,
    spill_folder: PathBuf,
    shared: OnceLock<Result<(SessionState, RuntimeEnv)>>,
}

pub struct Answer {
    pub schema: SchemaRef,
    /// None is empty. Dropping the stream stops the query.
    pub batches: BoxStream<'static, Result<RecordBatch>>,
    /// In Pinot's dialect.
    pub progress: Option<Progress>,
}

impl Engine {
    /// Each query may take `query_bytes` from `pool`. Whatever is in `spill_folder` will be removed.
    pub fn new(pool: Arc<dyn MemoryPool>, query_bytes: usize, spill_folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { pool, query_bytes, spill_folder, shared: OnceLock::new() })
    }

    pub async fn execute(self: &Arc<Self>, request: Request, indices: Arc<dyn Indices>) -> Result<Answer> {
        let engine = self.clone();
        let start = async move {
            match &request.pinot {
                Some(options) => {
                    pinot::start(&engine, &request, options, &*indices).await.map(|(rows, own)| (rows, Some(own)))
                }
                None => engine.start(request, indices).await.map(|rows| (rows, None)),
            }
        };
        let (rows, progress) = spawn(start)?.await.map_err(Error::internal)??;
        let (schema, (sender, receiver)) = (rows.schema(), mpsc::channel(1));
        let batches = stream::try_unfold((receiver, spawn(send_all(rows, sender))?), |(mut receiver, task)| async {
            match receiver.recv().await {
                Some(batch) => Ok(Some((batch, (receiver, task)))),
                None => task.await.map_err(Error::internal)?.map(|()| None),
            }
        });
        Ok(Answer { schema, batches: batches.boxed(), progress })
    }

    async fn start(self: Arc<Self>, request: Request, indices: Arc<dyn Indices>) -> Result<SendableRecordBatchStream> {
        let (state, runtime, query_bytes) = self.session()?;
        let listing = match syntax::parse(&request.text, request.params.len())? {
            Statement::ShowTables(pattern) => show::tables(indices.list().await?, pattern)?,
            Statement::ShowFunctions(pattern) => show::functions(&state, pattern)?,
            Statement::ShowColumns(name) => show::columns(&Tables::open([&name], &request, &*indices).await?)?,
            Statement::Select(select) => {
                let mut tables = Tables::open(select.indices(), &request, &*indices).await?;
                let statement = select.rewrite(&mut tables, &request.params)?;
                let planner = Planner::new(state, tables, query_bytes);
                let plan = planner.logical(statement).map_err(from_plan)?;
                return planner.start(plan, runtime).await.map_err(from_plan);
            }
        };
        let schema = listing.schema();
        Ok(Box::pin(MemoryStream::try_new(vec![listing], schema, None).map_err(from_plan)?))
    }

    /// What one query starts from: the functions, a runtime with its share of the memory, and the size of that.
    pub(crate) fn session(&self) -> Result<(SessionState, RuntimeEnv, usize)> {
        Ok((self.shared()?.0.clone(), self.runtime()?, self.query_bytes))
    }

    pub(crate) fn runtime(&self) -> Result<RuntimeEnv> {
        let memory_pool = Arc::new(QueryPool::new(&self.pool, self.query_bytes));
        Ok(RuntimeEnv { memory_pool, ..self.shared()?.1.clone() })
    }

    fn shared(&self) -> Result<&(SessionState, RuntimeEnv)> {
        self.shared.get_or_init(|| self.prepare()).as_ref().map_err(Error::clone)
    }

    fn prepare(&self) -> Result<(SessionState, RuntimeEnv)> {
        // A crash may have left files. Most of the time there is no folder.
        drop(std::fs::remove_dir_all(&self.spill_folder));
        std::fs::create_dir_all(&self.spill_folder)
            .map_err(|cause| Error::internal(format!("cannot create {}: {cause}", self.spill_folder.display())))?;
        let runtime =
            RuntimeEnvBuilder::new().with_temp_file_path(&self.spill_folder).with_max_temp_directory_size(SPILL_BYTES);
        Ok((base_state(), runtime.build().map_err(from_plan)?))
    }
}

/// The task ends when its handle is dropped.
pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<SpawnedTask<T>> {
    let _entered = THREADS.as_ref().map_err(Error::internal)?.enter();
    Ok(SpawnedTask::spawn(work))
}

async fn send_all(mut rows: SendableRecordBatchStream, sender: mpsc::Sender<RecordBatch>) -> Result<()> {
    while let Some(batch) = rows.try_next().await.map_err(from_plan)? {
        if batch.num_rows() > 0
            && let Err(SendTimeoutError::Timeout(_)) = sender.send_timeout(batch, MAX_IDLE).await
        {
            let reason = format!("the query was stopped, since its rows were not read for {MAX_IDLE:?}");
            return Err(Error::new(Kind::Timeout, "timeout_exception", reason));
        }
    }
    Ok(())
}
