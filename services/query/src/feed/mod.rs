//! The change feed: the rows that have begun or ceased to match a query since an earlier position.
//!
//! The shards say which rows were added and removed. That is the whole answer as long as the query means the same as it
//! did. If it uses `now`, the rows that match are listed at both times and compared. If its meaning changed in any other
//! way, the index has a gap, as when its cursor is too old, and must be read again from the start.

mod groups;
mod holds;
mod partition;
mod watch;

use std::sync::Arc;

use chrono::DateTime;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
pub use holds::Holds;
pub use partition::GroupErrand;
use roaring::RoaringBitmap;
use serde_json::{Map, Value as Json, json};
use sluicer_catalog::{Resolved, Snapshot};
use sluicer_datetime::mentions_now;
use sluicer_error::{Error, Result};
use sluicer_proto::internal::query::v1::group_service_server::GroupServiceServer;
use sluicer_proto::internal::query::v1::{FeedPosition, IndexPosition};
use sluicer_proto::internal::shard::v1::{ShardCursor, ShardId};
use sluicer_proto::query::v1::change_service_server::ChangeServiceServer;
use sluicer_rpc::{CallContext, Node, Services, serve, status};
use sluicer_search::{Environment, Query, RowSet, Selection, Target, View};
use sluicer_segment::bitmap;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use xxhash_rust::xxh3::Xxh3;

use crate::engine::{Engine, Opened};
use crate::scan::matching_rows;
use crate::service::Service;

pub fn serve(engine: &Arc<Engine>, services: &mut Services) {
    serve!(services, GroupServiceServer::new(Service(engine.clone())));
    serve!(services, ChangeServiceServer::new(Service(engine.clone())));
}

/// Some indices at one moment, with the rows that changed since a position.
struct Feed {
    opened: Arc<Opened>,
    view: Arc<View>,
    /// In the DSL.
    query: Json,
    runtime_mappings: Map<String, Json>,
    position: FeedPosition,
    /// The uuids of the indices whose changes are not known.
    gaps: Vec<String>,
    follows_clock: bool,
}

impl Feed {
    /// Without `since`, only the live rows can be scanned.
    async fn open(
        engine: &Engine,
        indices: Vec<Resolved>,
        (query, runtime_mappings): (Json, Map<String, Json>),
        since: Option<&FeedPosition>,
    ) -> Result<Self> {
        let shards = shard_cursors(&indices, since);
        let opened = Arc::new(engine.open_shards(indices, shards).await?);
        let (view, Environment { now, catalog }) = (opened.view.clone(), &opened.environment);
        let (mut position, mut gaps) =
            (FeedPosition { now_millis: now.timestamp_millis(), ..Default::default() }, Vec::new());
        let (mut shards, mut common) = (view.snapshot().shards.iter(), Xxh3::new());
        digest(&query, catalog, &mut common);
        runtime_mappings.values().for_each(|field| digest(field, catalog, &mut common));
        for Target { record, filter, .. } in view.targets() {
            let (own, mut meaning): (Vec<_>, _) =
                (shards.by_ref().take(record.shards as usize).collect(), common.clone());
            filter.iter().chain([&record.mapping["runtime"]]).for_each(|json| digest(json, catalog, &mut meaning));
            let (earlier, meaning) = (since.and_then(|since| since.indices.get(&record.uuid)), meaning.digest());
            if own.iter().any(|shard| shard.too_old) || earlier.is_some_and(|earlier| earlier.meaning != meaning) {
                gaps.push(record.uuid.clone());
            }
            let cursors = own.iter().map(|shard| shard.cursor).collect();
            position.indices.insert(record.uuid.clone(), IndexPosition { name: record.name.clone(), cursors, meaning });
        }
        let filters = view.targets().iter().flat_map(|target| &target.filter);
        let follows_clock = filters.chain([&query]).any(|query| mentions_now(&query.to_string()));
        let then_millis = since.unwrap_or(&position).now_millis;
        let feed = Self { opened, view, query, runtime_mappings, position, gaps, follows_clock };
        if follows_clock { feed.settle_time(then_millis).await } else { Ok(feed) }
    }

    /// `now` is for whatever else is bound to the selection: the query no longer depends on it.
    async fn select(&self, now_millis: i64) -> Result<Arc<Selection>> {
        let now = DateTime::from_timestamp_millis(now_millis).unwrap_or_default();
        let environment = Environment { now, ..self.opened.environment.clone() };
        let (view, runtime_mappings) = (self.view.clone(), self.runtime_mappings.clone());
        let query = Query::parse(self.query.clone())?;
        self.opened
            .session
            .run(move |_| Selection::new(view, &query, &runtime_mappings, environment).map(Arc::new))
            .await
    }

    /// Runs the query at both times, and leaves a view in which rows that do not match are deleted.
    async fn settle_time(self, then_millis: i64) -> Result<Self> {
        let (now, then) = (self.select(self.position.now_millis).await?, self.select(then_millis).await?);
        let mut matching = matching_rows(&self.opened, &now, RowSet::Live).await?;
        let mut surviving = matching_rows(&self.opened, &then, RowSet::Live).await?;
        let mut removed = matching_rows(&self.opened, &then, RowSet::Removed).await?;
        let mut snapshot = self.view.snapshot().clone();
        for (number, part) in snapshot.shards.iter_mut().flat_map(|shard| &mut shard.parts).enumerate() {
            let [matching, surviving, removed]: [RoaringBitmap; 3] =
                [&mut matching, &mut surviving, &mut removed].map(|rows| rows.remove(&number).unwrap_or_default());
            let matched = (surviving - bitmap::decode(&part.added)?) | removed;
            part.added = bitmap::encode(&(&matching - &matched));
            part.removed = bitmap::encode(&(matched - &matching));
            part.deleted = bitmap::encode(&(bitmap::span(0..part.rows) - matching));
        }
        let targets = self.view.targets().iter().map(|target| Target { filter: None, ..target.clone() }).collect();
        Ok(Self { view: Arc::new(View::new(targets, snapshot)?), query: json!({"match_all": {}}), ..self })
    }
}

fn shard_cursors(indices: &[Resolved], since: Option<&FeedPosition>) -> Vec<ShardCursor> {
    let mut shards = Vec::new();
    for Resolved { index, .. } in indices {
        let known = since.map(|since| since.indices.get(&index.uuid).map_or(&[][..], |index| &index.cursors));
        shards.extend((0..index.shards).map(|number| ShardCursor {
            shard: Some(ShardId { index_uuid: index.uuid.clone(), number }),
            cursor: known.map(|cursors| cursors.get(number as usize).copied().unwrap_or(0)),
        }));
    }
    shards
}

/// Digests a definition, and the stored scripts that it may name.
fn digest(json: &Json, catalog: &Snapshot, hasher: &mut Xxh3) {
    hasher.update(json.to_string().as_bytes());
    let mut pending = vec![json];
    while let Some(json) = pending.pop() {
        let script = json["id"].as_str().and_then(|id| catalog.stored_script(id));
        hasher.update(script.unwrap_or_default().as_bytes());
        pending.extend(json.as_array().into_iter().flatten());
        pending.extend(json.as_object().into_iter().flat_map(Map::values));
    }
}

/// Where a task puts the messages of a stream.
struct Outbox<T>(mpsc::Sender<Result<T>>);

impl<T> Outbox<T> {
    async fn send(&self, message: T) -> Result<()> {
        self.0.send(Ok(message)).await.map_err(|_| Error::unavailable("the caller has hung up"))
    }
}

/// Streams what `work` sends, no faster than the caller reads. The work is dropped when the caller hangs up.
fn stream_from<T: Send + 'static, F>(
    node: &Node,
    work: impl FnOnce(Outbox<T>) -> F,
) -> BoxStream<'static, Result<T, Status>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    let work = CallContext::inherit(work(Outbox(sender.clone())));
    node.spawn(async move {
        tokio::select! {
            Err(error) = work => drop(sender.send(Err(error)).await),
            () = sender.closed() => {}
        }
    });
    let stopped = stream::once(async { Err(Error::unavailable("the query service is stopping")) });
    ReceiverStream::new(receiver).chain(stopped).map_err(status).boxed()
}
