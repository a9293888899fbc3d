//! Cuts a query's batches into the messages of one call.

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sluicer_catalog::Catalog;
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::encode_batch;
use sluicer_proto::query::v1::{ExecuteSqlResponse, SqlEncoding};
use sluicer_rpc::Node;
use sluicer_sql::{Answer, Progress};

use super::cursors::Cursors;
use super::indices::Read;
use super::values;

/// Well under the 4 MB that gRPC clients take by default.
const MESSAGE_BYTES: usize = 1 << 20;
/// A page ends early with the message that takes it past this, since REST holds a page whole.
const PAGE_BYTES: usize = 32 << 20;
const BYTES_A_VALUE: usize = 8;

/// How long a call may still wait for its query. Time spent waiting for the client does not count.
pub struct Budget {
    whole: Duration,
    left: Duration,
    /// What the caller sets it with.
    setting: &'static str,
}

impl Budget {
    pub fn new(whole: Duration) -> Self {
        Self { whole, left: whole, setting: "request_timeout" }
    }

    /// What has been spent stays spent.
    pub fn set_by_option(&mut self, whole: Duration) {
        *self = Self { whole, left: whole.saturating_sub(self.whole - self.left), setting: "timeoutMs" };
    }

    pub async fn spend<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        let outcome = tokio::time::timeout(self.left, work).await.ok().filter(|_| !self.left.is_zero());
        self.left = self.left.saturating_sub(started.elapsed());
        let reason =
            || format!("the query was stopped after [{:?}]; a longer [{}] allows more", self.whole, self.setting);
        outcome.unwrap_or_else(|| Err(Error::new(Kind::Timeout, "timeout_exception", reason())))
    }
}

pub struct Running {
    answer: Answer,
    /// Rows that have been computed and not sent.
    held: Option<RecordBatch>,
    pub page_size: usize,
    pub read: Read,
}

impl Running {
    pub fn new(answer: Answer, read: Read) -> Self {
        Self { answer, held: None, page_size: usize::MAX, read }
    }

    pub fn own_timeout(&self) -> Option<Duration> {
        self.answer.progress.as_ref()?.timeout
    }
}

pub struct Page {
    pub running: Running,
    pub budget: Budget,
    pub encoding: SqlEncoding,
    pub keep_alive: Duration,
    pub node: Node,
    pub cursors: Cursors,
    pub creator: sluicer_rpc::Creator,
    pub catalog: Catalog,
    /// In this version of the catalog, the caller could read the query's indices.
    pub checked_version: u64,
}

#[derive(Default)]
struct Sent {
    rows: usize,
    bytes: usize,
}

impl Page {
    pub fn messages(self) -> Result<BoxStream<'static, Result<ExecuteSqlResponse>>> {
        let schema = &self.running.answer.schema;
        let first = encode(&RecordBatch::new_empty(schema.clone()), self.encoding)?;
        let first = ExecuteSqlResponse { columns: values::columns(schema), ..first };
        let rest = stream::try_unfold(Some((self, Sent::default())), |state| async {
            let Some((page, sent)) = state else { return Ok(None) };
            page.next(sent).await
        });
        Ok(stream::iter([Ok(first)]).chain(rest).boxed())
    }

    async fn next(mut self, mut sent: Sent) -> Result<Option<(ExecuteSqlResponse, Option<(Self, Sent)>)>> {
        let running = &mut self.running;
        if running.held.is_none() {
            running.held = self.budget.spend(running.answer.batches.try_next()).await?;
        }
        let Some(batch) = &running.held else {
            let statistics = running.answer.progress.as_ref().map(Progress::statistics);
            return Ok(statistics.is_some().then(|| (ExecuteSqlResponse { statistics, ..Default::default() }, None)));
        };
        if sent.rows >= running.page_size || (sent.bytes > PAGE_BYTES && running.page_size < usize::MAX) {
            let cursor = self.cursors.put(self.running, self.keep_alive, self.creator)?;
            return Ok(Some((ExecuteSqlResponse { cursor, ..Default::default() }, None)));
        }
        let catalog = self.catalog.current().await?;
        if std::mem::replace(&mut self.checked_version, catalog.version()) != catalog.version() {
            running.read.check(&*catalog.rights(self.creator.principal())?)?;
        }
        let mut rows = batch.slice(0, batch.num_rows().min(running.page_size - sent.rows));
        while rows.num_rows() > 1 && size(&rows) > MESSAGE_BYTES {
            rows = rows.slice(0, rows.num_rows() / 2);
        }
        let (count, encoding) = (rows.num_rows(), self.encoding);
        running.held = Some(batch.slice(count, batch.num_rows() - count)).filter(|rest| rest.num_rows() > 0);
        (sent.rows, sent.bytes) = (sent.rows + count, sent.bytes + size(&rows));
        let message = self.node.cpu(move || encode(&rows, encoding)).await?;
        Ok(Some((message, Some((self, sent)))))
    }
}

fn size(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|array| values::size(array) + BYTES_A_VALUE * array.len()).sum()
}

fn encode(rows: &RecordBatch, encoding: SqlEncoding) -> Result<ExecuteSqlResponse> {
    Ok(match encoding {
        SqlEncoding::Arrow => ExecuteSqlResponse { arrow_ipc: encode_batch(rows)?, ..Default::default() },
        _ => ExecuteSqlResponse { rows: values::rows(rows).map_err(Error::internal)?, ..Default::default() },
    })
}
