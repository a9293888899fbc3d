//! Keeps a live table equal to its sources.
//!
//! Each round of the change feed is applied whole: first to the copy, then to the blocks together with the feed's
//! cursor. Whenever that cannot go on exactly (the place in the feed is lost, the set of sources has changed, a round
//! is very large), the policy is executed again. The table goes on serving meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sluicer_error::{Error, Result};
use sluicer_proto::internal::query::v1::ScannedDocument;
use sluicer_proto::query::v1::change_service_client::ChangeServiceClient;
use sluicer_proto::query::v1::{Change, ChangeKind, WatchResponse};
use sluicer_rpc::{Node, blocking, client, error_from_proto, from_status};
use tonic::Streaming;

use crate::execute::Order;
use crate::executions::Execution;
use crate::recipe::Recipe;
use crate::rows::Origin;
use crate::table::{Position, Table};
use crate::{Enrich, copy};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A round rewrites a block for each change, and all of them are in memory at once.
const MAX_ROUND_CHANGES: usize = 50_000;
const MAX_ROUND_BYTES: usize = 32 << 20;

pub struct Feed(Streaming<WatchResponse>);

#[derive(Default)]
pub struct Changes {
    pub added: Vec<ScannedDocument>,
    removed: Vec<ScannedDocument>,
    clears_an_index: bool,
    /// Set if they end a round.
    pub cursor: Option<String>,
}

impl Feed {
    pub async fn open(node: &Node, recipe: &Recipe, cursor: String) -> Result<Self> {
        let mut changes = client!(node, ChangeServiceClient);
        let reply = recipe.policy.creator.context().scope(changes.watch(recipe.watch_request(cursor))).await;
        Ok(Self(reply.map_err(from_status)?.into_inner()))
    }

    pub async fn next(&mut self) -> Result<Changes> {
        let message = self.0.message().await.map_err(from_status)?;
        let message = message.ok_or_else(|| Error::unavailable("the query service ended the change feed"))?;
        let mut changes = Changes {
            clears_an_index: !message.cleared_indices.is_empty(),
            cursor: Some(message.cursor).filter(|cursor| !cursor.is_empty()),
            ..Changes::default()
        };
        for change in message.changes {
            let list = if change.kind() == ChangeKind::Delete { &mut changes.removed } else { &mut changes.added };
            let Change { index, id, routing, source, seq_no, version, .. } = change;
            list.push(ScannedDocument { index, id, routing, source, seq_no, version });
        }
        Ok(changes)
    }

    /// A whole round, or `None` if it cannot be applied as an edit.
    async fn round(&mut self, recipe: &Recipe) -> Result<Option<Changes>> {
        let (mut round, mut bytes) = (Changes::default(), 0);
        while round.cursor.is_none() {
            let changes = self.next().await?;
            let documents = || changes.added.iter().chain(&changes.removed);
            bytes += documents().map(|document| document.source.len()).sum::<usize>();
            if changes.clears_an_index || !documents().all(|document| recipe.reads(&document.index)) {
                return Ok(None);
            }
            round.added.extend(changes.added);
            round.removed.extend(changes.removed);
            round.cursor = changes.cursor;
            if bytes > MAX_ROUND_BYTES || round.added.len() + round.removed.len() > MAX_ROUND_CHANGES {
                return Ok(None);
            }
        }
        Ok(Some(round))
    }
}

impl Enrich {
    /// Runs until the table is retired.
    pub async fn follow_sources(self: &Arc<Self>, policy: &str, table: &Arc<Table>) {
        loop {
            let mut pause = RETRY_PAUSE;
            let problem = match self.apply_rounds(policy, table).await {
                Err(error) => Some(error),
                Ok(()) => {
                    let started = Instant::now();
                    let ended = async { Ok(self.build_again(policy, table)?.ended().await) }.await;
                    // An execution that keeps failing must not take the node over.
                    pause += 4 * started.elapsed();
                    ended.map_or_else(Some, |execution| execution.error.map(error_from_proto))
                }
            };
            self.stats.set_problem(policy, table, problem);
            tokio::time::sleep(pause).await;
        }
    }

    fn build_again(self: &Arc<Self>, policy: &str, table: &Table) -> Result<Arc<Execution>> {
        self.start_execution(
            policy,
            Order::Again { uuid: table.uuid.clone(), policy: table.maker.recipe.policy.clone().into() },
        )
    }

    /// Returns `Ok` if the table has to be built again.
    async fn apply_rounds(self: &Arc<Self>, policy: &str, table: &Arc<Table>) -> Result<()> {
        let (node, maker) = (&self.node, &table.maker);
        let Some(Position { cursor, mut copy_operations }) = table.state().position else { return Ok(()) };
        if copy_operations != copy::operations(node, &table.uuid).await? {
            return Ok(());
        }
        let (mut feed, mut is_regrowing) = (Feed::open(node, &maker.recipe, cursor).await?, false);
        while let Some(round) = feed.round(&maker.recipe).await? {
            self.stats.fall_behind(policy);
            let removed = maker.rows(node, round.removed, Origin::Removed).await?;
            let added = maker.rows(node, round.added, Origin::Added).await?;
            let operations = (removed.ranks.len() + added.ranks.len()) as u64;
            copy_operations += operations;
            // Another count means that a write which seemed to have failed did not.
            if operations > 0 && copy_operations != copy::edit(node, &table.uuid, &removed, &added).await? {
                break;
            }
            let (edited, position) =
                (table.clone(), Position { cursor: round.cursor.unwrap_or_default(), copy_operations });
            blocking(move || edited.edit(&removed, &added, position)).await?;
            self.stats.set_problem(policy, table, None);
            let state = table.state();
            if !is_regrowing && state.layout.is_outgrown_at(state.bytes) {
                is_regrowing = self.build_again(policy, table).is_ok();
            }
        }
        Ok(())
    }
}
