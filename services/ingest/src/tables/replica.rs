//! Follows one policy's table. The last version stays in use while the enrich service is away.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use sluicer_document::Arena;
use sluicer_document::json::{Unread, write_outlined};
use sluicer_error::{Error, Kind, Result};
use sluicer_lookup::{FORMAT, Hits, Layout, Question, Relation, Schema, rewrite_rows};
use sluicer_pipeline::{Lookup, Rows};
use sluicer_proto::internal::enrich::v1::table_service_client::TableServiceClient;
use sluicer_proto::internal::enrich::v1::{SyncRequest, SyncResponse, Version};
use sluicer_rpc::{Node, client, from_status};
use tokio::sync::watch;

use super::{PATIENCE, RETRY_PAUSE, is_passing, out_of_patience};

/// The early answers of a whole group of documents are in memory at once.
const LARGEST_EARLY_ANSWER: usize = 16 << 10;

/// What this node has of one version of a table.
pub struct Replica {
    pub version: Version,
    /// `None` if the table is large.
    pub held: Option<Held>,
}

pub struct Held {
    schema: Schema,
    layout: Layout,
    /// Versions of a live table share the blocks that did not change.
    blocks: Vec<Arc<[u8]>>,
}

impl Held {
    #[inline]
    pub fn find<'a>(&self, request: &Lookup<'a>) -> Result<Rows<'a>> {
        if let Some(rows) = request.found.get() {
            return Ok(rows);
        }
        let read = |number| Ok(&*self.blocks[number as usize]);
        copy_rows(request.arena, &self.schema.find(&self.layout, read, request.arena, &question(request))?)
    }

    /// Leaves the answer in each request that is plain and has small rows.
    pub fn find_together(&self, requests: &[&Lookup<'_>]) {
        let questions = requests.iter().map(|request| (request.arena, question(request)));
        self.schema.find_together(&self.layout, &self.blocks, questions, |number, hits| {
            if hits.iter().map(|hit| hit.bytes().len()).sum::<usize>() <= LARGEST_EARLY_ANSWER {
                requests[number].found.set(copy_rows(requests[number].arena, hits).ok());
            }
        });
    }
}

#[inline]
fn question<'a>(request: &Lookup<'a>) -> Question<'a, 'a> {
    let Lookup { values, max_matches, shape_relation, .. } = *request;
    Question { values, max_matches, relation: Relation::named(shape_relation).unwrap_or_default() }
}

#[inline]
fn copy_rows<'a>(arena: &'a Arena, hits: &Hits<&[u8]>) -> Result<Rows<'a>> {
    let rows = arena.bump().alloc_slice_fill_copy(hits.len(), Unread::default());
    for (row, hit) in rows.iter_mut().zip(hits) {
        *row = Unread::from_bytes(arena.bump().alloc_slice_copy(hit.bytes()))?;
    }
    Ok(rows)
}

impl Replica {
    fn after(previous: Option<&Self>, response: SyncResponse) -> Result<Self> {
        let version = response.version.unwrap_or_default();
        if response.layout.is_empty() {
            return Ok(Self { version, held: None });
        }
        let Ok((FORMAT, fields, layout)) = serde_json::from_str::<(_, _, Layout)>(&response.layout) else {
            return Err(Error::unavailable("the enrich node keeps its tables in the format of another version"));
        };
        let schema = Schema::new(fields)?;
        let kept = previous.and_then(|previous| previous.held.as_ref()).filter(|_| response.partial);
        let mut blocks = kept.map(|held| held.blocks.clone()).unwrap_or_default();
        blocks.resize(layout.blocks() as usize, Arc::default());
        for block in response.blocks {
            let place =
                blocks.get_mut(block.number as usize).ok_or_else(|| Error::corrupt("a block is outside its table"))?;
            // A shape's coordinates take long to read. For other rows, an outline is not worth its memory.
            *place = match schema.has_shapes() {
                true => rewrite_rows(&block.data, write_outlined)?.into(),
                false => Arc::from(&*block.data),
            };
        }
        Ok(Self { version, held: Some(Held { schema, layout, blocks }) })
    }
}

pub struct Follower {
    pub policy: String,
    /// Misses and hits that have not been reported yet.
    pub counts: [AtomicU64; 2],
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    replica: Option<Arc<Replica>>,
    /// Why the last call failed.
    problem: Option<Error>,
}

impl State {
    fn replica(&self, generation: u64) -> Option<Arc<Replica>> {
        self.replica.clone().filter(|replica| replica.version.generation >= generation)
    }
}

impl Follower {
    pub fn new(policy: &str) -> Self {
        Self { policy: policy.into(), counts: Default::default(), state: watch::Sender::default() }
    }

    /// The newest replica, unless it is older than the table that the catalog version `generation` published.
    pub fn replica(&self, generation: u64) -> Option<Arc<Replica>> {
        self.state.borrow().replica(generation)
    }

    pub async fn wait_for_replica(&self, generation: u64) -> Result<Arc<Replica>> {
        let is_hopeless = |state: &State| state.problem.as_ref().is_some_and(|problem| !is_passing(problem));
        let mut states = self.state.subscribe();
        let settled = states.wait_for(|state| state.replica(generation).is_some() || is_hopeless(state));
        drop(tokio::time::timeout(PATIENCE, settled).await);
        let state = self.state.borrow();
        state.replica(generation).ok_or_else(|| match state.problem.clone() {
            Some(problem) if is_hopeless(&state) => problem,
            problem => out_of_patience(&self.policy, problem),
        })
    }

    /// Returns once the policy is gone.
    pub async fn follow(&self, node: &Node) {
        loop {
            match self.next_replica(node).await {
                Ok(replica) => drop(self.state.send_replace(State { replica: Some(Arc::new(replica)), problem: None })),
                Err(error) => {
                    let is_gone = error.kind() == Kind::NotFound;
                    self.state.send_modify(|state| state.problem = Some(error));
                    if is_gone {
                        return;
                    }
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn next_replica(&self, node: &Node) -> Result<Replica> {
        let previous = self.replica(0);
        let request = SyncRequest {
            policy: self.policy.clone(),
            known: previous.as_ref().map(|replica| replica.version),
            held: previous.as_ref().is_some_and(|replica| replica.held.is_some()),
        };
        let response = client!(node, TableServiceClient).sync(request).await.map_err(from_status)?.into_inner();
        // Not on the CPU pool, where a live change would queue behind every batch of documents.
        tokio::task::spawn_blocking(move || Replica::after(previous.as_deref(), response))
            .await
            .map_err(Error::internal)?
    }
}
