//! Keeps open the tables that are placed on this node, and drops the trees that the catalog does not name.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use sluicer_catalog::{EnrichTable, Snapshot, Staged, Versioned, selector};
use sluicer_error::{Error, Result};
use sluicer_proto::internal::query::v1::ScanRequest;
use sluicer_rpc::{Tree, blocking, node_lost};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::recipe::Recipe;
use crate::rows::{Maker, Origin, scan};
use crate::table::{State, Table};
use crate::{Enrich, copy};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// `None` while the table is being opened.
type Opened = Option<Result<Arc<Table>>>;

#[derive(Default)]
pub struct Tables(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    catalog_version: u64,
    by_policy: HashMap<String, Slot>,
}

struct Slot {
    generation: u64,
    opened: watch::Receiver<Opened>,
    _retire: DropGuard,
}

impl Enrich {
    /// The policy's newest table, if it is open by now.
    pub fn table_if_open(&self, policy: &str) -> Opened {
        self.tables.0.lock().by_policy.get(policy)?.opened.borrow().clone()
    }

    /// The policy's newest table. It waits while that is built again from its copy.
    pub async fn table(self: &Arc<Self>, policy: &str) -> Result<Arc<Table>> {
        while !self.node.shutdown().is_cancelled() {
            let snapshot = self.catalog.current().await?;
            snapshot.enrich_table(policy)?;
            if !self.node.owns(policy) {
                return Err(node_lost(format!("the table of [{policy}] has moved to another node")));
            }
            self.reconcile(&snapshot)?;
            let opened = self.tables.0.lock().by_policy.get(policy).map(|slot| slot.opened.clone());
            if let Some(mut opened) = opened
                && let Ok(Some(outcome)) = opened.wait_for(Option::is_some).await.as_deref()
            {
                return outcome.clone();
            }
            tokio::task::yield_now().await;
        }
        Err(node_lost("the enrich service is stopping"))
    }

    /// Reads a policy's table, or the next one if that replaced it meanwhile: a retired table loses its blocks.
    pub async fn read_table<T: Send + 'static>(
        self: &Arc<Self>,
        policy: &str,
        read: impl Fn(&Table) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let read = Arc::new(read);
        loop {
            let (table, read) = (self.table(policy).await?, read.clone());
            let retired = table.retired.clone();
            let outcome = blocking(move || read(&table)).await;
            if !retired.is_cancelled() {
                return outcome;
            }
        }
    }

    pub fn reconcile(self: &Arc<Self>, snapshot: &Snapshot) -> Result<()> {
        let mut slots = self.tables.0.lock();
        if slots.catalog_version >= snapshot.version() {
            return Ok(());
        }
        let mut records: HashMap<_, _> = snapshot.list::<EnrichTable>()?.into_iter().collect();
        records.retain(|policy, _| self.node.owns(policy));
        slots.catalog_version = snapshot.version();
        slots
            .by_policy
            .retain(|policy, slot| records.get(&**policy).is_some_and(|record| record.version == slot.generation));
        for (policy, record) in records {
            slots.by_policy.entry(policy.into()).or_insert_with(|| {
                let ((sender, opened), retired) = (watch::channel(None), self.node.shutdown().child_token());
                let slot = Slot { generation: record.version, opened, _retire: retired.clone().drop_guard() };
                let serve = self.clone().serve(policy.into(), record, sender, retired.clone());
                self.node.spawn(async move { retired.run_until_cancelled(serve).await.unwrap_or_default() });
                slot
            });
        }
        Ok(())
    }

    async fn serve(
        self: Arc<Self>,
        policy: String,
        record: Versioned<EnrichTable>,
        sender: watch::Sender<Opened>,
        retired: CancellationToken,
    ) {
        while !retired.is_cancelled() {
            let outcome = self.open(&record, retired.child_token()).await;
            sender.send_replace(Some(outcome.clone()));
            match outcome {
                Ok(table) => {
                    if table.maker.recipe.policy.live {
                        table.retired.run_until_cancelled(self.follow_sources(&policy, &table)).await;
                    }
                    // A table whose sled store fails retires by itself, and is opened again.
                    table.retired.cancelled().await;
                    sender.send_replace(None);
                }
                Err(error) => tracing::warn!(policy, %error, "cannot open an enrich table yet"),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn open(&self, record: &Versioned<EnrichTable>, retired: CancellationToken) -> Result<Arc<Table>> {
        let recipe = Recipe::deserialize(&record.recipe).map_err(|error| Error::corrupt(error.to_string()))?;
        let (maker, db, uuid) = (Maker::new(recipe)?, self.db.clone(), record.uuid.clone());
        let load = move || db.tree(uuid).map(|tree| State::load(&tree).map(|state| (tree, state)));
        let mut stored = blocking(load).await?;
        if let Some((_, State { position, .. })) = &stored
            && maker.recipe.policy.live
            && let Some(position) = position
            && position.copy_operations != copy::operations(&self.node, &record.uuid).await?
        {
            // The copy is written first, so it has changes that a crash kept from sled.
            stored = None;
        }
        let stored = match stored {
            Some(stored) => stored,
            None => self.restore(record, &maker).await?,
        };
        Ok(Arc::new(Table::new(record.uuid.clone(), record.version, maker, stored, retired)))
    }

    async fn restore(&self, record: &EnrichTable, maker: &Arc<Maker>) -> Result<(Tree, State)> {
        tracing::info!(index = record.index, "building an enrich table again from its index");
        let documents =
            scan(&self.node, ScanRequest { indices: Some(selector([&record.index])), ..ScanRequest::default() });
        let rows = documents.await?.map_ok(|documents| maker.rows(&self.node, documents, Origin::Copy));
        let (tree, state) = self.build(&record.uuid, rows.try_buffer_unordered(2)).await?;
        blocking(move || state.save(&tree, sled::Batch::default()).map(|()| (tree, state))).await
    }

    pub async fn follow_catalog(self: Arc<Self>) {
        let mut version = 0;
        loop {
            version = self.catalog.newer_than(version).await.version();
            if let Err(error) = self.sweep().await {
                tracing::warn!(%error, "cannot tidy the enrich tables");
            }
        }
    }

    async fn sweep(self: &Arc<Self>) -> Result<()> {
        self.drop_staged(|_, policy| self.node.owns(policy) && !self.executions.has_unfinished(policy)).await?;
        // A tree is made after its uuid is staged, so a snapshot that is taken after this list knows all of them.
        let db = self.db.clone();
        let mut trees = blocking(move || db.tree_names()).await?;
        let snapshot = self.catalog.current().await?;
        self.reconcile(&snapshot)?;
        let (published, staged) = (snapshot.list::<EnrichTable>()?, snapshot.list::<Staged>()?);
        let uuids = published.iter().map(|(_, table)| &*table.uuid).chain(staged.iter().map(|(uuid, _)| *uuid));
        let wanted: HashSet<&[u8]> = uuids.map(str::as_bytes).collect();
        trees.retain(|name| !wanted.contains(&**name));
        for name in trees {
            let db = self.db.clone();
            blocking(move || db.tree(name)?.remove()).await?;
        }
        Ok(())
    }
}
