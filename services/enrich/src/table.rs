//! One table's blocks in a sled tree. Every method here may wait for the disk.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use sluicer_document::{Arena, json};
use sluicer_error::{Error, Kind, Result};
use sluicer_lookup::{FORMAT, Layout, MAX_MATCHES, Question, Relation};
use sluicer_proto::enrich::v1::Matches;
use sluicer_proto::internal::enrich::v1 as pb;
use sluicer_rpc::{Tree, error_to_proto};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::rows::{Maker, Rows};

/// Up to this size, ingest nodes hold a table whole.
const HELD_BYTES: u64 = 128 << 20;
const MAX_ANSWER_BYTES: usize = 256 << 20;
/// It sorts after every block's key.
const STATE_KEY: &[u8] = b"\xffstate";

pub fn block_key(number: u32) -> [u8; 4] {
    number.to_be_bytes()
}

/// An empty block is the same as none.
pub fn digest(key: &[u8], block: &[u8]) -> u64 {
    if block.is_empty() { 0 } else { xxh3_64_with_seed(block, xxh3_64(key)) }
}

/// Written after the blocks, or in one batch with them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    format: u32,
    pub layout: Layout,
    pub rows: u64,
    pub bytes: u64,
    /// Of all the blocks, by exclusive or. A damaged sled store can open with some of them missing or out of date.
    pub digest: u64,
    /// Where a live table stands, if that is known.
    pub position: Option<Position>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Position {
    /// In the sources' change feed.
    pub cursor: String,
    /// The copy has the same rows as the blocks if it has had just this many operations.
    pub copy_operations: u64,
}

impl State {
    /// `None` if the tree is unfinished, unreadable or not as it was written.
    pub fn load(tree: &Tree) -> Option<Self> {
        let state: Self = serde_json::from_slice(&tree.with(|tree| tree.get(STATE_KEY)).ok()??).ok()?;
        let add =
            |all, block: sled::Result<(sled::IVec, sled::IVec)>| block.map(|(key, bytes)| all ^ digest(&key, &bytes));
        let found = tree.with(|tree| tree.range(..STATE_KEY).try_fold(0, add)).ok()?;
        (state.format == FORMAT && state.digest == found).then_some(state)
    }

    pub fn save(&self, tree: &Tree, mut batch: sled::Batch) -> Result<()> {
        batch.insert(STATE_KEY, serde_json::to_vec(&Self { format: FORMAT, ..self.clone() }).map_err(Error::internal)?);
        tree.with(|tree| tree.apply_batch(batch))
    }
}

pub struct Table {
    pub uuid: String,
    pub maker: Arc<Maker>,
    pub version: watch::Sender<pb::Version>,
    /// Cancelled before the tree is emptied, and when sled fails.
    pub retired: CancellationToken,
    tree: Tree,
    /// Its lock also keeps readers of the tree from seeing two revisions.
    content: RwLock<Content>,
    /// A copy of the content's state that can be read with no wait.
    state: RwLock<State>,
}

struct Content {
    layout: Layout,
    /// The revision that last changed each block, for those that have changed.
    changed: HashMap<u32, u64>,
}

impl Table {
    pub fn new(
        uuid: String,
        generation: u64,
        maker: Arc<Maker>,
        (tree, state): (Tree, State),
        retired: CancellationToken,
    ) -> Self {
        let epoch = if maker.recipe.policy.live { rand::random() } else { 0 };
        let content = RwLock::new(Content { layout: state.layout, changed: HashMap::new() });
        let version = watch::Sender::new(pb::Version { generation, epoch, revision: 0 });
        Self { uuid, maker, version, retired, tree, content, state: RwLock::new(state) }
    }

    pub fn state(&self) -> State {
        self.state.read().clone()
    }

    pub fn is_held(&self) -> bool {
        self.maker.recipe.policy.preload && self.state.read().bytes <= HELD_BYTES
    }

    fn block(&self, number: u32) -> Result<sled::IVec> {
        let block = self.tree.with(|tree| tree.get(block_key(number)));
        block.map(Option::unwrap_or_default).inspect_err(|_| self.retired.cancel())
    }

    pub fn find(&self, questions: &[pb::Question]) -> Result<pb::FindResponse> {
        let (content, mut arena, mut bytes) = (self.content.read(), Arena::new(), 0);
        let mut answer = |question| {
            arena.reset();
            let matches = match self.rows_for(&content.layout, &arena, question) {
                Ok(rows) => Matches { rows, error: None },
                Err(error) if error.kind() == Kind::Invalid => {
                    Matches { rows: Vec::new(), error: Some(error_to_proto(&error)) }
                }
                Err(error) => return Err(error),
            };
            bytes += matches.rows.iter().map(String::len).sum::<usize>();
            if bytes > MAX_ANSWER_BYTES {
                let reason = "the matching rows take more than 256 MB; look up fewer keys at a time";
                return Err(Error::new(Kind::TooLarge, "circuit_breaking_exception", reason));
            }
            Ok(matches)
        };
        let matches = questions.iter().map(&mut answer).collect::<Result<_>>()?;
        Ok(pb::FindResponse { version: Some(*self.version.borrow()), matches })
    }

    fn rows_for(&self, layout: &Layout, arena: &Arena, question: &pb::Question) -> Result<Vec<String>> {
        let values = question.key.iter().flat_map(|key| &key.values).map(|text| json::parse(arena, text));
        let question = Question {
            values: &values.collect::<Result<Vec<_>>>()?,
            max_matches: (question.max_matches as usize).clamp(1, MAX_MATCHES),
            relation: Relation::named(&question.shape_relation).unwrap_or_default(),
        };
        let hits = self.maker.schema.find(layout, |number| self.block(number), arena, &question)?;
        hits.iter().map(|hit| hit.row().map(String::from)).collect()
    }

    /// What a caller needs to catch up, if it has all the blocks of the version `held`.
    pub fn blocks_since(&self, held: Option<pb::Version>) -> Result<pb::SyncResponse> {
        let content = self.content.read();
        let version = *self.version.borrow();
        if !self.is_held() {
            return Ok(pb::SyncResponse { version: Some(version), ..pb::SyncResponse::default() });
        }
        let held = held.filter(|held| (held.generation, held.epoch) == (version.generation, version.epoch));
        let numbers: Vec<u32> = match held {
            Some(held) => {
                content.changed.iter().filter(|(_, at)| **at > held.revision).map(|(number, _)| *number).collect()
            }
            None => (0..content.layout.blocks()).collect(),
        };
        let block = |number| Ok(pb::Block { number, data: Bytes::from_owner(self.block(number)?) });
        Ok(pb::SyncResponse {
            version: Some(version),
            layout: serde_json::to_string(&(FORMAT, self.maker.schema.fields(), content.layout))
                .map_err(Error::internal)?,
            partial: held.is_some(),
            blocks: numbers.into_iter().map(block).collect::<Result<_>>()?,
        })
    }

    /// Makes the next revision. Only the table's follower calls it.
    pub fn edit(&self, removed: &Rows, added: &Rows, position: Position) -> Result<()> {
        let (mut state, mut batch) = (self.state(), sled::Batch::default());
        let read = |number| {
            let old = self.block(number)?;
            state.bytes = state.bytes.saturating_sub(old.len() as u64);
            state.digest ^= digest(&block_key(number), &old);
            Ok(old)
        };
        let blocks = state.layout.edit(&removed.entries, &added.entries, read)?;
        for (number, bytes) in &blocks {
            state.bytes += bytes.len() as u64;
            state.digest ^= digest(&block_key(*number), bytes);
            batch.insert(&block_key(*number), &**bytes);
        }
        state.rows = (state.rows + added.ranks.len() as u64).saturating_sub(removed.ranks.len() as u64);
        state.position = Some(position);

        let mut content = self.content.write();
        state.save(&self.tree, batch).inspect_err(|_| self.retired.cancel())?;
        content.layout = state.layout;
        *self.state.write() = state;
        if !blocks.is_empty() {
            let revision = self.version.borrow().revision + 1;
            content.changed.extend(blocks.iter().map(|(number, _)| (*number, revision)));
            self.version.send_modify(|version| version.revision = revision);
        }
        Ok(())
    }
}
