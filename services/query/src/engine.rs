//! From the names in a request to a view that can be scanned.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::Utc;
use sluicer_catalog::{Catalog, IndexRecord, Privilege, Resolved};
use sluicer_document::wildcard_match;
use sluicer_error::{Error, Kind, Result};
use sluicer_journal::Store;
use sluicer_proto::common::v1::IndexSelector;
use sluicer_proto::internal::shard::v1::shard_service_client::ShardServiceClient;
use sluicer_proto::internal::shard::v1::{
    Part, ReadPartRequest, ReadPartResponse, ReleaseRequest, RenewRequest, ShardCursor, ShardId, SnapshotRequest,
};
use sluicer_rpc::{CallContext, Node, client, from_status, node_lost};
use sluicer_search::{Environment, Executor, Parts, Session, Target, View};
use sluicer_segment::{Bounds, PartReader, Reader, Unsealed};
use sluicer_sql::Crew;
use tokio::sync::oneshot;

use crate::cursors::Cursors;
use crate::feed::Holds;
use crate::summaries::Summaries;

const MIB: usize = 1 << 20;
/// For decoded columns, lexicons and word indexes.
const CACHE_BYTES: usize = 320 * MIB;
const QUERY_BYTES: usize = 512 * MIB;
const ALL_QUERIES_BYTES: usize = 1024 * MIB;

/// A running query renews its lease three times within this.
const LEASE: Duration = Duration::from_mins(1);

pub struct Engine {
    pub node: Node,
    pub catalog: Catalog,
    pub executor: Executor,
    reader: Reader,
    pub cursors: Cursors,
    pub summaries: Summaries,
    pub holds: Holds,
}

/// A view, and what running anything over it needs. Dropping it stops that work.
pub struct Opened {
    pub view: Arc<View>,
    pub session: Session,
    pub environment: Environment,
    /// The nodes over which a large scan is spread.
    pub crew: Option<Crew>,
    /// Dropping this releases the lease. Sending on it leaves the lease to a cursor.
    keeper: Option<oneshot::Sender<()>>,
}

impl Opened {
    /// Lets the lease outlive this value.
    pub fn leave_leased(mut self) {
        self.keeper.take().map(|keeper| keeper.send(()));
    }
}

impl Engine {
    pub async fn start(node: Node, catalog: Catalog) -> Result<Self> {
        let sled = node.open_sled()?;
        let store = Store::open(&node.config().store_url).await?;
        let store = store.cached(node.folder().join("segments"), node.config().cache_bytes)?;
        Ok(Self {
            reader: Reader::new(store, CACHE_BYTES as u64),
            executor: Executor::new(QUERY_BYTES, ALL_QUERIES_BYTES)?,
            cursors: Cursors(sled.clone()),
            summaries: Summaries(sled.clone()),
            holds: Holds::start(&node, sled)?,
            node,
            catalog,
        })
    }

    pub async fn resolve(&self, selector: &IndexSelector) -> Result<Vec<Resolved>> {
        self.catalog.current().await?.resolve(selector, &CallContext::current().principal, Privilege::Read)
    }

    /// For a cursor or a stream, whose caller may have lost a privilege since it was opened.
    pub async fn check_readable(&self, view: &View) -> Result<()> {
        let rights = self.catalog.current().await?.caller_rights()?;
        view.targets().iter().try_for_each(|target| rights.require_on(Privilege::Read, &target.record))
    }

    /// Opens the selected indices as they are now. With routing values, only the shards that those lead to.
    pub async fn open(&self, selector: Option<IndexSelector>, routing: &[String]) -> Result<Opened> {
        let selector = selector.unwrap_or_default();
        let indices = self.resolve(&selector).await?;
        let mut shards = Vec::new();
        for Resolved { index, .. } in &indices {
            let limits = [routing.iter().map(String::as_str).collect(), alias_routing(index, &selector)];
            let allows = |values: &Vec<&str>, number| {
                values.is_empty() || values.iter().any(|value| index.shard_for(value) == number)
            };
            let is_wanted = |number: &u32| limits.iter().all(|values| allows(values, *number));
            let id = |number| ShardId { index_uuid: index.uuid.clone(), number };
            shards.extend(
                (0..index.shards).filter(is_wanted).map(|number| ShardCursor { shard: Some(id(number)), cursor: None }),
            );
        }
        self.open_shards(indices, shards).await
    }

    /// Opens some shards of `indices`. Where a shard has a cursor, a scan can also read what changed since it.
    pub async fn open_shards(&self, indices: Vec<Resolved>, shards: Vec<ShardCursor>) -> Result<Opened> {
        let request = SnapshotRequest { shards, keep_alive_ms: LEASE.as_millis() as u64 };
        let snapshot =
            client!(self.node, ShardServiceClient).snapshot(request).await.map_err(from_status)?.into_inner();
        let keeper = Some(self.keep_leased(snapshot.lease.clone()));
        // The rows may use fields that were mapped while the snapshot was being taken.
        let catalog = self.catalog.current().await?;
        let target = |Resolved { index, filter }| {
            let index =
                catalog.get::<IndexRecord>(&index.name)?.filter(|newer| newer.uuid == index.uuid).unwrap_or(index);
            Ok(Target { record: index.value, version: index.version, filter })
        };
        let view = View::new(indices.into_iter().map(target).collect::<Result<_>>()?, snapshot)?;
        Ok(Opened { keeper, ..self.open_view(view, false).await? })
    }

    /// Opens a view whose lease someone else keeps.
    pub async fn reopen(&self, view: View) -> Result<Opened> {
        self.open_view(view, true).await
    }

    pub async fn open_view(&self, view: View, is_cursor: bool) -> Result<Opened> {
        let lease = view.snapshot().lease.clone();
        let unsealed = Arc::new(Leased { node: self.node.clone(), context: CallContext::current(), lease, is_cursor });
        let parts = Storage { reader: self.reader.clone(), unsealed, summaries: self.summaries.clone() };
        let catalog = self.catalog.current().await?;
        Ok(Opened {
            crew: Crew::gather(&self.node, &catalog, &view)?,
            view: Arc::new(view),
            session: self.executor.session(Arc::new(parts)),
            environment: Environment { now: Utc::now(), catalog },
            keeper: None,
        })
    }

    fn keep_leased(&self, lease: String) -> oneshot::Sender<()> {
        let ((keeper, mut ended), node) = (oneshot::channel(), self.node.clone());
        self.node.spawn(async move {
            loop {
                match tokio::time::timeout(LEASE / 3, &mut ended).await {
                    // If this fails, so will the next read, and that error reaches the caller.
                    Err(_still_running) => drop(renew(&node, &lease, LEASE).await),
                    Ok(Err(_dropped)) => return release(&node, lease).await,
                    Ok(Ok(())) => return,
                }
            }
        });
        keeper
    }

    pub async fn renew(&self, lease: &str, keep_alive: Duration) -> Result<()> {
        // A search may start just before its cursor expires.
        renew(&self.node, lease, keep_alive + LEASE).await
    }

    pub async fn release(&self, lease: String) {
        release(&self.node, lease).await;
    }
}

/// The routing values that limit a search of `index`, if it was reached only through aliases that have them.
fn alias_routing<'i>(index: &'i IndexRecord, selector: &IndexSelector) -> Vec<&'i str> {
    let patterns = || selector.patterns.iter().flat_map(|list| list.split(','));
    let is_named = |name: &String| patterns().any(|pattern| wildcard_match(pattern, name));
    let used = index.aliases.iter().filter(|(name, _)| is_named(name));
    let lists: Option<Vec<&str>> = used.map(|(_, alias)| alias.search_routing.as_deref()).collect();
    let lists = lists.filter(|_| !is_named(&index.name) && !index.data_stream.iter().any(is_named));
    lists.into_iter().flatten().flat_map(|list| list.split(',')).collect()
}

async fn renew(node: &Node, lease: &str, keep_alive: Duration) -> Result<()> {
    let request = RenewRequest {
        lease: lease.into(),
        keep_alive_ms: keep_alive.min(Duration::from_hours(24)).as_millis() as u64,
    };
    client!(node, ShardServiceClient).renew(request).await.map(drop).map_err(from_status)
}

/// A lease that cannot be released expires.
async fn release(node: &Node, lease: String) {
    drop(client!(node, ShardServiceClient).release(ReleaseRequest { lease }).await);
}

struct Leased {
    node: Node,
    context: CallContext,
    lease: String,
    is_cursor: bool,
}

#[async_trait]
impl Unsealed for Leased {
    async fn read(&self, request: ReadPartRequest) -> Result<ReadPartResponse, Error> {
        let (mut shards, request) =
            (client!(self.node, ShardServiceClient), ReadPartRequest { lease: self.lease.clone(), ..request });
        match self.context.clone().scope(shards.read_part(request)).await.map_err(from_status) {
            // A query that took its own snapshot can simply start again.
            Err(error) if error.kind() == Kind::NotFound && !self.is_cursor => {
                Err(node_lost("an ingest node was lost during the query").caused_by(error))
            }
            reply => reply.map(tonic::Response::into_inner),
        }
    }
}

struct Storage {
    reader: Reader,
    unsealed: Arc<Leased>,
    summaries: Summaries,
}

/// These run on a query's own blocking threads, so they may call sled.
#[async_trait]
impl Parts for Storage {
    fn open(&self, part: &Part) -> PartReader {
        self.reader.part(part, self.unsealed.clone())
    }

    async fn bounds(&self, part: &Part, column: &str) -> Result<Bounds> {
        if part.segment.is_none() {
            return Ok(Bounds::Unknown);
        }
        if let Some(known) = self.summaries.get(&part.name, column)? {
            return Ok(known);
        }
        let bounds = self.open(part).bounds(column).await?;
        self.summaries.put(&part.name, column, bounds).map(|()| bounds)
    }
}
