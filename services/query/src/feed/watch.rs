//! `Watch`: the change feed as documents.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use prost::Message;
use serde_json::{Map, Value as Json};
use sluicer_document::SourceFilter;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::query::v1::{FeedPosition, ScannedDocument};
use sluicer_proto::internal::shard::v1::WaitRequest;
use sluicer_proto::internal::shard::v1::shard_service_client::ShardServiceClient;
use sluicer_proto::query::v1::change_service_server::ChangeService;
use sluicer_proto::query::v1::{Change, ChangeKind, WatchRequest, WatchResponse};
use sluicer_rpc::{client, from_status};
use sluicer_search::RowSet;
use tokio::time::Instant;
use tonic::{Request, Response, Status};
use xxhash_rust::xxh3::xxh3_128;

use super::{Feed, Outbox, shard_cursors, stream_from};
use crate::engine::Engine;
use crate::lookups::parse;
use crate::scan::{DEFAULT_BATCH_SIZE, RowsByPart, matching_rows, read_rows, split};
use crate::service::Service;

/// Changes that come closer together than this share a round.
const SHORTEST_ROUND: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// The same, for a query that uses `now`.
const TICK: Duration = Duration::from_secs(1);

#[tonic::async_trait]
impl ChangeService for Service {
    type WatchStream = BoxStream<'static, Result<WatchResponse, Status>>;

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(stream_from(&self.0.node, |outbox| watch(self.0.clone(), request.into_inner(), outbox))))
    }
}

async fn watch(engine: Arc<Engine>, request: WatchRequest, outbox: Outbox<WatchResponse>) -> Result<()> {
    let source = if request.source.is_empty() { Json::Bool(true) } else { parse(request.source.clone()).await? };
    let mut since = match &*request.cursor {
        "" => request.include_current.then(FeedPosition::default),
        cursor => Some(decode_cursor(cursor)?),
    };
    let watcher = Watcher { engine, request, source: SourceFilter::parse(source)?, outbox };
    let mut is_first = true;
    loop {
        let (started, version) = (Instant::now(), watcher.engine.catalog.current().await?.version());
        let (feed, cleared_indices) = match watcher.open(since.clone()).await {
            // An index went away between being resolved and being read.
            Err(error)
                if error.kind() == Kind::NotFound && watcher.engine.catalog.current().await?.version() > version =>
            {
                continue;
            }
            opened => opened?,
        };
        if is_first || feed.follows_clock || since.as_ref().is_none_or(|since| since.indices != feed.position.indices) {
            watcher.send_changes(&feed, cleared_indices, is_first).await?;
        }
        let (position, timeout) = (feed.position.clone(), if feed.follows_clock { TICK } else { LONGEST_WAIT });
        drop(feed);
        tokio::time::sleep_until(started + SHORTEST_ROUND).await;
        tokio::select! {
            waited = watcher.wait(&position, timeout) => waited?,
            _ = watcher.engine.catalog.newer_than(version) => {}
        }
        (since, is_first) = (Some(position), false);
    }
}

fn decode_cursor(cursor: &str) -> Result<FeedPosition> {
    let position = URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|bytes| FeedPosition::decode(&*bytes).ok());
    let position = position.filter(|position| position.now_millis > 0);
    position.ok_or_else(|| Error::illegal_argument(format!("[{cursor:.100}] is not a cursor that Watch returned")))
}

struct Watcher {
    engine: Arc<Engine>,
    request: WatchRequest,
    source: Option<SourceFilter>,
    outbox: Outbox<WatchResponse>,
}

impl Watcher {
    /// Also names the indices that the client must forget. Those that still exist are read from the start.
    async fn open(&self, mut since: Option<FeedPosition>) -> Result<(Feed, Vec<String>)> {
        let (engine, mut cleared) = (&self.engine, Vec::new());
        loop {
            let indices = engine.resolve(&self.request.indices.clone().unwrap_or_default()).await?;
            engine.holds.hold(&shard_cursors(&indices, since.as_ref())).await?;
            let query = engine.query_json(self.request.query.clone()).await?;
            let feed = Feed::open(engine, indices, (query, Map::new()), since.as_ref()).await?;
            let Some(since) = &mut since else { return Ok((feed, cleared)) };
            let known = since.indices.len();
            since.indices.retain(|uuid, then| {
                let is_whole = feed.position.indices.get(uuid).is_some_and(|now| now.name == then.name)
                    && !feed.gaps.contains(uuid);
                cleared.extend((!is_whole).then(|| then.name.clone()));
                is_whole
            });
            if since.indices.len() == known {
                return Ok((feed, cleared));
            }
        }
    }

    async fn send_changes(&self, feed: &Feed, cleared_indices: Vec<String>, is_first: bool) -> Result<()> {
        let selection = feed.select(feed.position.now_millis).await?;
        let added = matching_rows(&feed.opened, &selection, RowSet::Added).await?;
        let removed = matching_rows(&feed.opened, &selection, RowSet::Removed).await?;
        let mut replaced = HashSet::new();
        if !removed.is_empty() && !self.request.include_replaced {
            let mut ids = read_rows(feed.opened.clone(), added.clone(), None);
            while let Some(documents) = ids.try_next().await? {
                replaced.extend(documents.iter().map(identity));
            }
        }
        let is_idle = added.is_empty() && removed.is_empty() && cleared_indices.is_empty();
        // The last message waits for the cursor.
        let mut last = WatchResponse { cleared_indices, ..WatchResponse::default() };
        self.send_rows(feed, removed, ChangeKind::Delete, &replaced, &mut last).await?;
        self.send_rows(feed, added, ChangeKind::Upsert, &HashSet::new(), &mut last).await?;
        if is_idle && feed.follows_clock && !is_first {
            return Ok(());
        }
        self.outbox.send(WatchResponse { cursor: URL_SAFE_NO_PAD.encode(feed.position.encode_to_vec()), ..last }).await
    }

    async fn send_rows(
        &self,
        feed: &Feed,
        rows: RowsByPart,
        kind: ChangeKind,
        skipped: &HashSet<u128>,
        last: &mut WatchResponse,
    ) -> Result<()> {
        let mut batches = read_rows(feed.opened.clone(), rows, self.source.clone());
        while let Some(mut documents) = batches.try_next().await? {
            documents.retain(|document| skipped.is_empty() || !skipped.contains(&identity(document)));
            for documents in split(documents, DEFAULT_BATCH_SIZE) {
                self.engine.check_readable(&feed.opened.view).await?;
                if !last.changes.is_empty() {
                    self.outbox.send(std::mem::take(last)).await?;
                }
                let change = |ScannedDocument { index, id, routing, source, seq_no, version }| Change {
                    kind: kind.into(),
                    index,
                    id,
                    routing,
                    source,
                    seq_no,
                    version,
                };
                last.changes = documents.into_iter().map(change).collect();
            }
        }
        Ok(())
    }

    async fn wait(&self, position: &FeedPosition, timeout: Duration) -> Result<()> {
        let request = WaitRequest { shards: position.shard_cursors(), timeout_ms: timeout.as_millis() as u64 };
        match client!(self.engine.node, ShardServiceClient).wait(request).await.map_err(from_status) {
            Err(error) if error.kind() != Kind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

fn identity(document: &ScannedDocument) -> u128 {
    let routing = document.routing.as_deref().unwrap_or_default();
    xxh3_128(format!("{}/{}/{routing}{}", document.index, routing.len(), document.id).as_bytes())
}
