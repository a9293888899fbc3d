//! One execution: stage a copy, fill it and the blocks from the sources, and publish both.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sluicer_catalog::{Dropped, EnrichTable, IndexRecord, Snapshot, Staged, Transaction, key, new_uuid};
use sluicer_error::{Error, Result};
use sluicer_proto::enrich::v1::Phase;
use sluicer_rpc::blocking;

use crate::executions::Execution;
use crate::live::Feed;
use crate::policy::{Policy, drop_table};
use crate::recipe::Recipe;
use crate::rows::{Maker, Origin, scan};
use crate::table::Position;
use crate::{Enrich, copy};

/// One is converted while another is written.
const BATCHES_IN_FLIGHT: usize = 3;

/// What to build.
pub enum Order {
    /// The policy as it is stored when the execution gets its turn.
    Stored,
    /// A live table again, under the policy that it was built with, unless another has replaced it.
    Again { uuid: String, policy: Box<Policy> },
}

impl Enrich {
    /// Returns the last phase.
    pub async fn execute(self: &Arc<Self>, name: &str, order: Order, execution: &Execution) -> Result<Phase> {
        let snapshot = self.catalog.current().await?;
        let policy = match order {
            Order::Stored => Policy::clone(&Policy::find(&snapshot, name)?.value),
            Order::Again { uuid, policy } if snapshot.enrich_table(name)?.uuid == uuid => *policy,
            Order::Again { .. } => return Ok(Phase::Cancelled),
        };
        let (maker, uuid) = (Maker::new(Recipe::new(&snapshot, policy)?)?, new_uuid());
        let staged = Staged { shards: 1, owner: key::<Policy>(name) };
        let attempt = async {
            self.catalog.update(|_, transaction| transaction.put(&uuid, &staged)).await?;
            let Some(filled) = execution.cancelled.run_until_cancelled(self.fill(&uuid, &maker, execution)).await
            else {
                return Ok(Phase::Cancelled);
            };
            filled?;
            self.catalog.update(|snapshot, transaction| publish(snapshot, transaction, name, &uuid, &maker)).await?;
            self.reconcile(&*self.catalog.current().await?)?;
            Ok(Phase::Complete)
        };
        let outcome = attempt.await;
        if let Err(error) = self.drop_staged(|own, _| own == uuid).await {
            tracing::warn!(policy = name, %error, "an unfinished enrich table stays until the next sweep");
        }
        outcome
    }

    async fn fill(&self, uuid: &str, maker: &Arc<Maker>, execution: &Execution) -> Result<()> {
        let (node, mut cursor) = (&self.node, None);
        let documents = if maker.recipe.policy.live {
            let feed = Feed::open(node, &maker.recipe, String::new()).await?;
            let first_round = stream::try_unfold((feed, &mut cursor), |(mut feed, cursor)| async move {
                if cursor.is_some() {
                    return Ok(None);
                }
                let changes = feed.next().await?;
                *cursor = changes.cursor;
                Ok(Some((changes.added, (feed, cursor))))
            });
            first_round.boxed()
        } else {
            maker.recipe.policy.creator.context().scope(scan(node, maker.recipe.scan_request())).await?
        };
        let copied = documents.map_ok(|documents| async move {
            execution.state.send_modify(|state| state.documents += documents.len() as u64);
            let rows = maker.rows(node, documents, Origin::Added).await?;
            copy::append(node, uuid, &rows).await.map(|()| rows)
        });
        let (tree, mut state) = self.build(uuid, copied.try_buffer_unordered(BATCHES_IN_FLIGHT)).await?;
        copy::seal(node, uuid).await?;
        state.position = cursor.map(|cursor| Position { cursor, copy_operations: state.rows });
        blocking(move || state.save(&tree, sled::Batch::default())).await
    }

    /// Drops the unpublished copies that `is_over` picks by their uuid and policy.
    pub async fn drop_staged(&self, is_over: impl Fn(&str, &str) -> bool) -> Result<()> {
        let prefix = key::<Policy>("");
        let is_picked = |uuid: &str, staged: &Staged| {
            staged.owner.strip_prefix(&prefix).is_some_and(|policy| is_over(uuid, policy))
        };
        let drop = |snapshot: &Snapshot, transaction: &mut Transaction| {
            for (uuid, staged) in
                snapshot.list::<Staged>()?.into_iter().filter(|(uuid, staged)| is_picked(uuid, staged))
            {
                transaction.delete::<Staged>(uuid);
                transaction.put(uuid, &Dropped { shards: staged.shards })?;
            }
            Ok(())
        };
        self.catalog.update(drop).await
    }
}

fn publish(snapshot: &Snapshot, transaction: &mut Transaction, name: &str, uuid: &str, maker: &Maker) -> Result<()> {
    let policy = &maker.recipe.policy;
    Policy::find(snapshot, name)?;
    policy.check_fits_pipelines(snapshot, name)?;
    snapshot.get::<Staged>(uuid)?.ok_or_else(|| Error::unavailable("another enrich node has taken over"))?;
    let previous = snapshot.get::<EnrichTable>(name)?;
    let index = copy::record(snapshot, name, uuid, &maker.mapping, previous.as_ref().map(|table| &*table.index))?;
    let table = EnrichTable {
        index: index.name.clone(),
        uuid: uuid.into(),
        is_geo_match: policy.is_geo_match(),
        key_fields: policy.match_fields.len(),
        recipe: serde_json::to_value(&maker.recipe).map_err(Error::internal)?,
    };
    snapshot.check_new_enrich_sources(name, &table)?;
    drop_table(snapshot, transaction, name)?;
    transaction.delete::<Staged>(uuid);
    transaction.put(&index.name, &index)?;
    transaction.put_referring(name, &table, vec![key::<Policy>(name), key::<IndexRecord>(&index.name)])
}
