//! ShardService: checks shards against the catalog, and hands each call to them.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::future::select_all;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sluicer_catalog::{Catalog, IndexRecord, Snapshot, Staged};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::shard::v1::shard_service_server::ShardService;
use sluicer_proto::internal::shard::v1::*;
use sluicer_rpc::status;
use sluicer_segment::{Detail, bitmap};
use tonic::{Request, Response, Status};

use super::fate::{Fate, LoadRecord};
use super::live::Shard;
use super::part::Part;
use super::plan::Effort;
use super::read::disputed_load;
use super::registry::{Registry, index_of};
use super::stage::STAGE_LOST;

/// How many shards one call works on at a time.
const CONCURRENT_SHARDS: usize = 16;

const CATALOG_WAIT: Duration = Duration::from_secs(10);

/// The number of shards of each uuid, at a version of the catalog.
type ShardCounts = (u64, HashMap<String, u32>);

pub struct Service {
    registry: Arc<Registry>,
    catalog: Catalog,
    shard_counts: Mutex<ShardCounts>,
}

impl Service {
    pub fn new(registry: Arc<Registry>, catalog: Catalog) -> Self {
        Self { registry, catalog, shard_counts: Mutex::default() }
    }

    /// Returns the number of shards in the index.
    pub fn check(&self, catalog: &Snapshot, id: &ShardId) -> Result<u32> {
        let mut counts = self.shard_counts.lock();
        if counts.0 < catalog.version() {
            let named = catalog.list::<IndexRecord>()?.into_iter().map(|(_, index)| (index.uuid.clone(), index.shards));
            let staged = catalog.list::<Staged>()?.into_iter().map(|(uuid, index)| (uuid.into(), index.shards));
            *counts = (catalog.version(), named.chain(staged).collect());
        }
        match counts.1.get(&id.index_uuid) {
            Some(&count) if id.number < count => Ok(count),
            Some(_) => Err(Error::illegal_argument(format!("index [{}] has no shard [{}]", id.index_uuid, id.number))),
            None => Err(Error::index_not_found(&id.index_uuid)),
        }
    }

    async fn shard(&self, id: Option<&ShardId>) -> Result<Arc<Shard>> {
        self.shard_at(&*self.catalog.current().await?, id).await
    }

    /// The shard, with all that any node has acknowledged.
    async fn shard_at(&self, catalog: &Snapshot, id: Option<&ShardId>) -> Result<Arc<Shard>> {
        let shard = self.open(catalog, id).await?;
        shard.check_owner().await?;
        Self::with_loads(catalog, shard).await
    }

    async fn open(&self, catalog: &Snapshot, id: Option<&ShardId>) -> Result<Arc<Shard>> {
        let id = id.ok_or_else(|| Error::illegal_argument("[shard] is missing"))?;
        self.check(catalog, id)?;
        self.registry.shard(id).await
    }

    /// The shard, with every load that the catalog has committed.
    async fn with_loads(catalog: &Snapshot, shard: Arc<Shard>) -> Result<Arc<Shard>> {
        let fates = shard.loads().into_iter().map(|(load, open_at)| Ok((Fate::of(catalog, &load, open_at)?, load)));
        let mut fates = fates.collect::<Result<Vec<_>>>()?;
        fates.sort();
        for (fate, load) in fates.into_iter().filter(|(fate, _)| *fate != Fate::Undecided) {
            let shard = shard.clone();
            match to_completion(async move { shard.conclude(&load, fate).await }).await {
                // No reader sees that stage, so a full store must not keep anyone from the shard.
                Err(error) if fate == Fate::Abandoned => tracing::warn!(%error, "cannot discard a stage"),
                concluded => concluded?,
            }
        }
        Ok(shard)
    }

    /// The shard, and a version of the catalog in which the load is open.
    async fn shard_for_load(&self, id: Option<&ShardId>, load: &str) -> Result<(Arc<Shard>, u64)> {
        let catalog = self.catalog.current().await?;
        if Fate::of(&catalog, load, 0)? != Fate::Undecided {
            return Err(Error::new(Kind::Conflict, STAGE_LOST, format!("the load [{load}] has ended")));
        }
        Ok((self.shard_at(&catalog, id).await?, catalog.version()))
    }

    async fn stage_rows(&self, request: StageRequest) -> Result<StageResponse> {
        let (shard, open_at) = self.shard_for_load(request.shard.as_ref(), &request.load).await?;
        to_completion(async move { shard.stage(request, open_at).await }).await.map(|()| StageResponse {})
    }

    async fn prepare_stage(&self, request: PrepareRequest) -> Result<PrepareResponse> {
        let (shard, open_at) = self.shard_for_load(request.shard.as_ref(), &request.load).await?;
        to_completion(async move { shard.prepare(request, open_at).await }).await
    }

    async fn finish_loads(&self, request: FinishRequest) -> Result<FinishResponse> {
        let shard = self.shard(request.shard.as_ref()).await?;
        to_completion(async move { shard.remove_dead_stages().await }).await.map(|()| FinishResponse {})
    }

    async fn count(&self, id: ShardId) -> Result<ShardStats> {
        self.check(&*self.catalog.current().await?, &id)?;
        match self.registry.stats_unopened(&id).await? {
            Some(stats) => Ok(stats),
            None => Ok(self.shard(Some(&id)).await?.state.read().stats()),
        }
    }

    async fn append_rows(&self, request: AppendRequest) -> Result<AppendResponse> {
        if request.recall_only {
            let shard = self.shard(request.shard.as_ref()).await?;
            return to_completion(async move { shard.recall(&request).await }).await;
        }
        // An append finds out by itself whether the shard has another owner.
        let catalog = self.catalog.current().await?;
        let shard = self.open(&catalog, request.shard.as_ref()).await.map_err(|error| match error.kind() {
            Kind::NotFound if !request.index_name.is_empty() => Error::index_not_found(&request.index_name),
            _ => error,
        })?;
        loop {
            let (appending, catalog) = (shard.appending.read().await, self.catalog.current().await?);
            if !LoadRecord::any_holds(&catalog, index_of(&shard.folder))? {
                return Self::with_loads(&catalog, shard.clone()).await?.append(request).await;
            }
            drop(appending);
            self.catalog.newer_than(catalog.version()).await;
        }
    }

    async fn get_documents(&self, request: GetRequest) -> Result<GetResponse> {
        let ids: Vec<_> = request.ids.iter().map(String::as_str).collect();
        let detail = if request.skip_source { Detail::Routing } else { Detail::Source };
        let shard = self.shard(request.shard.as_ref()).await?;
        if !request.load.is_empty() {
            // The load must see the appends that began before it took hold.
            drop(shard.appending.write().await);
        }
        let found = shard.find_staged(&request.load, &ids, detail).await?;
        Ok(GetResponse { documents: found.into_iter().map(Option::unwrap_or_default).collect() })
    }

    async fn take_snapshots(&self, request: SnapshotRequest) -> Result<SnapshotResponse> {
        let (shards, parts) = loop {
            let taken = each(request.shards.clone(), |wanted| self.take_snapshot(wanted));
            let (shards, parts): (Vec<_>, Vec<_>) = taken.await?.into_iter().unzip();
            let Some(load_version) = disputed_load(&shards) else { break (shards, parts) };
            let caught_up = tokio::time::timeout(CATALOG_WAIT, self.catalog.newer_than(load_version - 1)).await;
            caught_up.map_err(|_| Error::unavailable("this node's catalog is older than one of its shards"))?;
        };
        let lease = self.registry.leases.grant(parts.iter().flat_map(|parts| parts.iter()), request.keep_alive_ms)?;
        Ok(SnapshotResponse { lease, shards })
    }

    async fn take_snapshot(&self, wanted: ShardCursor) -> Result<(ShardSnapshot, Arc<Vec<Part>>)> {
        let (env, catalog) = (&self.registry.env, self.catalog.current().await?);
        let shard = self.shard_at(&catalog, wanted.shard.as_ref()).await?;
        // Leases hold too many rows in memory, so this one gets segments only, unless the store is full.
        if env.resident.total() > env.limits.unsealed_bytes * 3 / 2 {
            seal(shard.clone(), false).await.ok();
        }
        let (snapshot, parts) = shard.snapshot(wanted.cursor);
        Ok((ShardSnapshot { shard: wanted.shard, catalog_version: catalog.version(), ..snapshot }, parts))
    }

    async fn read_unsealed(&self, request: ReadPartRequest) -> Result<ReadPartResponse> {
        let part = self.registry.leases.unsealed_part(&request.lease, &request.part)?;
        let rows =
            if request.rows.is_empty() { bitmap::span(0..part.row_count()) } else { bitmap::decode(&request.rows)? };
        Ok(ReadPartResponse { batch: sluicer_mapping::encode_batch(&part.rows(&request.columns, &rows).await?)? })
    }

    async fn wait_for_change(&self, request: WaitRequest) -> Result<WaitResponse> {
        let watches = each(request.shards, async |wanted| {
            Ok((self.shard(wanted.shard.as_ref()).await?.progress.subscribe(), wanted.cursor.unwrap_or(0)))
        });
        let mut watches = watches.await?;
        let moves = watches.iter_mut().map(|(progress, cursor)| {
            // A shard that closes also ends the wait.
            Box::pin(async move { drop(progress.wait_for(|now| now > cursor).await) })
        });
        let (moves, timeout) = (moves.collect::<Vec<_>>(), Duration::from_millis(request.timeout_ms));
        let any_move =
            async { if moves.is_empty() { std::future::pending().await } else { drop(select_all(moves).await) } };
        tokio::time::timeout(timeout, any_move).await.ok();
        Ok(WaitResponse { cursors: watches.iter().map(|(progress, _)| *progress.borrow()).collect() })
    }
}

/// Runs `work` for each item, a few at a time, and returns the results in order.
async fn each<T, R, F: Future<Output = Result<R>>>(items: Vec<T>, work: impl FnMut(T) -> F) -> Result<Vec<R>> {
    stream::iter(items).map(work).buffered(CONCURRENT_SHARDS).try_collect().await
}

/// Runs work that writes to a journal, which must finish even if its caller goes away.
async fn to_completion<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(Error::internal)?
}

async fn seal(shard: Arc<Shard>, merge: bool) -> Result<()> {
    to_completion(async move {
        shard.seal(shard.sealing.clone().lock_owned().await).await?;
        if merge {
            shard.merge(shard.merging.clone().lock_owned().await, Effort::Forced).await?;
        }
        Ok(())
    })
    .await
}

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(status)
}

#[tonic::async_trait]
impl ShardService for Service {
    async fn append(&self, request: Request<AppendRequest>) -> Reply<AppendResponse> {
        reply(self.append_rows(request.into_inner()).await)
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        reply(self.get_documents(request.into_inner()).await)
    }

    async fn snapshot(&self, request: Request<SnapshotRequest>) -> Reply<SnapshotResponse> {
        reply(self.take_snapshots(request.into_inner()).await)
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Reply<RenewResponse> {
        let RenewRequest { lease, keep_alive_ms } = request.into_inner();
        reply(self.registry.leases.renew(&lease, keep_alive_ms).map(|()| RenewResponse {}))
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Reply<ReleaseResponse> {
        reply(Ok(ReleaseResponse { found: self.registry.leases.release(&request.get_ref().lease) }))
    }

    async fn read_part(&self, request: Request<ReadPartRequest>) -> Reply<ReadPartResponse> {
        reply(self.read_unsealed(request.into_inner()).await)
    }

    async fn set_cursor(&self, request: Request<SetCursorRequest>) -> Reply<SetCursorResponse> {
        let SetCursorRequest { name, shards } = request.into_inner();
        let set = each(shards, async |wanted| {
            let (shard, name) = (self.shard(wanted.shard.as_ref()).await?, name.clone());
            to_completion(async move { shard.set_cursor(name, wanted.cursor).await }).await
        });
        reply(set.await.map(|_| SetCursorResponse {}))
    }

    async fn drop_cursor(&self, request: Request<DropCursorRequest>) -> Reply<DropCursorResponse> {
        let DropCursorRequest { name, shards } = request.into_inner();
        let dropped = each(shards, async |id| match (self.shard(Some(&id)).await, name.clone()) {
            (Ok(shard), name) => to_completion(async move { shard.drop_cursor(name).await }).await,
            (Err(error), _) if error.kind() == Kind::NotFound => Ok(()),
            (Err(error), _) => Err(error),
        });
        reply(dropped.await.map(|_| DropCursorResponse {}))
    }

    async fn wait(&self, request: Request<WaitRequest>) -> Reply<WaitResponse> {
        reply(self.wait_for_change(request.into_inner()).await)
    }

    async fn stats(&self, request: Request<StatsRequest>) -> Reply<StatsResponse> {
        let stats = each(request.into_inner().shards, |id| self.count(id));
        reply(stats.await.map(|shards| StatsResponse { shards }))
    }

    async fn seal(&self, request: Request<SealRequest>) -> Reply<SealResponse> {
        let SealRequest { shards, merge } = request.into_inner();
        let sealed = each(shards, async |id| seal(self.shard(Some(&id)).await?, merge).await);
        reply(sealed.await.map(|_| SealResponse {}))
    }

    async fn stage(&self, request: Request<StageRequest>) -> Reply<StageResponse> {
        reply(self.stage_rows(request.into_inner()).await)
    }

    async fn prepare(&self, request: Request<PrepareRequest>) -> Reply<PrepareResponse> {
        reply(self.prepare_stage(request.into_inner()).await)
    }

    async fn finish(&self, request: Request<FinishRequest>) -> Reply<FinishResponse> {
        reply(self.finish_loads(request.into_inner()).await)
    }

    async fn list_sets(&self, request: Request<ListSetsRequest>) -> Reply<ListSetsResponse> {
        let ListSetsRequest { shard, names } = request.into_inner();
        reply(async { self.shard(shard.as_ref()).await?.list_sets(&names).await }.await)
    }
}
