//! Keeps the changes that watchers have yet to see, or may ask for again after a broken connection.
//!
//! All watchers of a shard on one node share one named cursor, which trails the slowest of them. So a client that vanishes leaves
//! nothing behind. sled lists the shards that have the cursor, so that it is dropped even after a restart.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prost::Message;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::shard::v1::shard_service_client::ShardServiceClient;
use sluicer_proto::internal::shard::v1::{DropCursorRequest, SetCursorRequest, ShardCursor, ShardId};
use sluicer_rpc::{Node, Sled, blocking, client, from_status};

const LISTED: &str = "watched.v1";
/// How long after it was last in use a cursor can be resumed from.
const GRACE: Duration = Duration::from_mins(5);
const ROUND: Duration = Duration::from_secs(20);

/// For each shard, the oldest place in use during each recent round. `None` holds the cursor where it is.
type Places = HashMap<ShardId, Vec<(Instant, Option<u64>)>>;

#[derive(Clone)]
pub struct Holds {
    node: Node,
    sled: Sled,
    places: Arc<Mutex<Places>>,
    /// Held while the named cursor is set or dropped, so that a late drop cannot undo a registration.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Holds {
    pub fn start(node: &Node, sled: Sled) -> Result<Self> {
        let mut places = Places::new();
        for key in sled.with(LISTED, |tree| tree.iter().keys().collect::<sled::Result<Vec<_>>>())? {
            let shard = ShardId::decode(&*key).map_err(Error::internal)?;
            places.insert(shard, vec![(Instant::now(), None)]);
        }
        let holds = Self { node: node.clone(), sled, places: Arc::new(places.into()), turn: Arc::default() };
        node.spawn(holds.clone().follow());
        Ok(holds)
    }

    /// Call it before each snapshot, and at least once a minute.
    pub async fn hold(&self, shards: &[ShardCursor]) -> Result<()> {
        let ids = shards.iter().filter_map(|wanted| wanted.shard.as_ref());
        let _turn = self.turn.lock().await;
        let new: Vec<_> = ids.filter(|id| !self.places.lock().contains_key(id)).cloned().collect();
        if !new.is_empty() {
            let (sled, keys): (_, Vec<_>) = (self.sled.clone(), new.iter().map(Message::encode_to_vec).collect());
            blocking(move || sled.with(LISTED, |tree| keys.iter().try_for_each(|key| tree.insert(key, &[]).map(drop))))
                .await?;
            self.set(new.into_iter().map(|id| ShardCursor { shard: Some(id), cursor: None }).collect()).await?;
        }
        let mut places = self.places.lock();
        for ShardCursor { shard, cursor } in shards {
            // From cursor 0, only the live rows are needed.
            let (own, cursor) =
                (places.entry(shard.clone().unwrap_or_default()).or_default(), cursor.filter(|&at| at > 0));
            match own.last_mut().filter(|(since, _)| since.elapsed() < ROUND) {
                Some((_, oldest)) => *oldest = cursor.min(*oldest),
                None => own.push((Instant::now(), cursor)),
            }
        }
        Ok(())
    }

    async fn set(&self, shards: Vec<ShardCursor>) -> Result<()> {
        let request = SetCursorRequest { name: self.node.own_name("watch"), shards };
        client!(self.node, ShardServiceClient).set_cursor(request).await.map(drop).map_err(from_status)
    }

    async fn follow(self) {
        loop {
            tokio::time::sleep(ROUND).await;
            let shards: Vec<_> = self.places.lock().keys().cloned().collect();
            for shard in shards {
                if let Err(error) = self.advance(shard).await
                    && error.kind() != Kind::NotFound
                {
                    tracing::warn!(%error, "cannot move the cursor of watchers");
                }
            }
        }
    }

    async fn advance(&self, shard: ShardId) -> Result<()> {
        let _turn = self.turn.lock().await;
        let oldest = self.places.lock().get_mut(&shard).and_then(|own| {
            own.retain(|(since, _)| since.elapsed() < GRACE + ROUND);
            own.iter().map(|(_, cursor)| *cursor).min()
        });
        if let Some(cursor) = oldest {
            return self.set(vec![ShardCursor { shard: Some(shard), cursor }]).await;
        }
        let request = DropCursorRequest { name: self.node.own_name("watch"), shards: vec![shard.clone()] };
        client!(self.node, ShardServiceClient).drop_cursor(request).await.map_err(from_status)?;
        self.places.lock().remove(&shard);
        let sled = self.sled.clone();
        blocking(move || sled.with(LISTED, |tree| tree.remove(shard.encode_to_vec())).map(drop)).await
    }
}
