//! Makes what runs agree with the catalog and the placement, and clears up after builds that are over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use sluicer_catalog::{Follower, IndexRecord, Snapshot, Versioned};
use sluicer_error::Result;
use sluicer_proto::transform::v1::StopTransformsRequest;
use sluicer_proto::transform::v1::transform_service_client::TransformServiceClient;
use sluicer_rpc::metrics::{TRANSFORM_FAILED, TRANSFORM_LAG, label};
use sluicer_rpc::{client, from_status};

use super::destination::{STAGING_PREFIX, staging_name};
use super::record::{Record, UpgradeMode, Wish};
use super::worker::Worker;
use super::{Env, continuous};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Supervisor {
    pub env: Env,
    workers: Mutex<BTreeMap<String, Worker>>,
    /// The failed transforms that are placed on this node.
    failed: Mutex<Vec<String>>,
    turn: tokio::sync::Mutex<()>,
}

impl Supervisor {
    pub fn start(env: Env) -> Arc<Self> {
        let (workers, failed, turn) = Default::default();
        let supervisor = Arc::new(Self { env, workers, failed, turn });
        let named = |id: &String| Some(label("transform", id.clone()));
        TRANSFORM_LAG.follow(&supervisor, move |own| {
            Vec::from_iter(own.workers.lock().iter().map(|(id, worker)| (worker.lag().as_secs_f64(), named(id))))
        });
        TRANSFORM_FAILED
            .follow(&supervisor, move |own| Vec::from_iter(own.failed.lock().iter().map(|id| (1.0, named(id)))));
        supervisor.env.node.spawn(supervisor.clone().follow_catalog());
        let draining = supervisor.clone();
        supervisor.env.node.on_drain(async move { drop(draining.sync().await) });
        supervisor
    }

    /// Has each transform stopped by its own node, which alone can wait for its worker.
    pub async fn stop_anywhere(
        &self,
        records: Vec<Versioned<Record>>,
        force: bool,
        wait_for_checkpoint: bool,
    ) -> Result<()> {
        let (own, others): (Vec<_>, Vec<_>) = records.into_iter().partition(|record| self.env.node.owns(&record.id));
        self.stop(&own, force, wait_for_checkpoint).await?;
        for record in others {
            let request = StopTransformsRequest {
                ids: vec![record.id.clone()],
                require_match: false,
                force,
                wait_for_checkpoint,
            };
            client!(self.env.node, TransformServiceClient).stop_transforms(request).await.map_err(from_status)?;
        }
        Ok(())
    }

    pub fn worker(&self, id: &str) -> Option<Worker> {
        self.workers.lock().get(id).cloned()
    }

    async fn follow_catalog(self: Arc<Self>) {
        let mut seen = 0;
        loop {
            self.env.catalog.newer_than(seen).await;
            let round = async {
                let catalog = self.sync().await?;
                self.clear_up(&catalog).await.map(|()| catalog.version())
            };
            match round.await {
                Ok(version) => seen = version,
                Err(error) => {
                    tracing::debug!(%error, "cannot bring transforms in line with the catalog");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Stops and starts workers. Returns the catalog that they now agree with.
    pub async fn sync(&self) -> Result<Arc<Snapshot>> {
        let _turn = self.turn.lock().await;
        loop {
            let catalog = self.env.catalog.current().await?;
            let (mut wanted, is_paused) = (catalog.list::<Record>()?, UpgradeMode::is_on(&catalog)?);
            wanted.retain(|(id, _)| self.env.node.owns(id));
            let failed = wanted.iter().filter(|(_, record)| matches!(record.wish, Wish::Failed(_)));
            *self.failed.lock() = failed.map(|(id, _)| id.to_string()).collect();
            wanted.retain(|(_, record)| record.wish == Wish::Started && !is_paused);
            let uuids: BTreeSet<_> = wanted.iter().map(|(_, record)| &record.build.uuid).collect();
            let is_over = |worker: &&Worker| {
                worker.stop.is_cancelled() || worker.ended.is_cancelled() || !uuids.contains(&worker.uuid)
            };
            let over: Vec<_> = self.workers.lock().values().filter(is_over).cloned().collect();
            if over.is_empty() {
                for (id, record) in &wanted {
                    self.workers
                        .lock()
                        .entry(id.to_string())
                        .or_insert_with(|| Worker::start(self.env.clone(), record));
                }
                return Ok(catalog.clone());
            }
            try_join_all(over.iter().map(|worker| self.retire(worker))).await?;
        }
    }

    async fn retire(&self, worker: &Worker) -> Result<()> {
        worker.stop.cancel();
        worker.ended.cancelled().await;
        worker.save(|_| ()).await?;
        self.workers.lock().remove(&worker.id);
        Ok(())
    }

    /// No worker of a build that `catalog` lacks is still running here, and no uuid comes back.
    async fn clear_up(&self, catalog: &Snapshot) -> Result<()> {
        let records = catalog.list::<Record>()?;
        for (uuid, follower) in catalog.list::<Follower>()? {
            if self.env.node.owns(uuid) && !records.iter().any(|(_, record)| record.build.uuid == uuid) {
                continuous::discard(&self.env, uuid, &follower).await?;
            }
        }
        let (failures_prefix, mut abandoned) = (IndexRecord::failure_store_name(""), catalog.list::<IndexRecord>()?);
        abandoned.retain(|(name, _)| {
            let name = name.strip_prefix(&failures_prefix).unwrap_or(name);
            name.starts_with(STAGING_PREFIX)
                && !records.iter().any(|(_, record)| record.build.is_staged && staging_name(record) == name)
        });
        let drop_all = self.env.catalog.update(|current, transaction| {
            for (name, _) in &abandoned {
                current.get::<IndexRecord>(name)?.map(|index| transaction.drop_index(&index)).transpose()?;
            }
            Ok(())
        });
        drop_all.await
    }
}
