//! Queries that wait for a call for their next page. Each keeps its plan running, so it lives in this process only.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sluicer_catalog::new_uuid;
use sluicer_error::{Error, Result};
use sluicer_rpc::{Creator, Node};
use tokio::sync::oneshot;

use super::reply::Running;
use crate::cursors::missing;

const MAX_OPEN: usize = 100;

struct Waiting {
    running: Running,
    creator: Creator,
    /// Dropping it ends the timer.
    _timer: oneshot::Sender<()>,
}

#[derive(Clone)]
pub struct Cursors {
    node: Node,
    open: Arc<Mutex<HashMap<String, Waiting>>>,
}

impl Cursors {
    pub fn new(node: Node) -> Self {
        Self { node, open: Arc::default() }
    }

    /// Returns the new cursor.
    pub fn put(&self, running: Running, keep_alive: Duration, creator: Creator) -> Result<String> {
        let (id, (timer, taken), mut open) = (new_uuid(), oneshot::channel(), self.open.lock());
        if open.len() >= MAX_OPEN {
            return Err(Error::overloaded(format!(
                "Trying to open too many SQL cursors: the limit is [{MAX_OPEN}]. Close them, or use LIMIT"
            )));
        }
        open.insert(id.clone(), Waiting { running, creator, _timer: timer });
        let (cursors, own_id) = (self.clone(), id.clone());
        self.node.spawn(async move {
            drop(tokio::time::timeout(keep_alive, taken).await);
            let expired = cursors.open.lock().remove(&own_id);
            drop(expired);
        });
        Ok(id)
    }

    pub fn take(&self, id: &str) -> Result<Running> {
        match self.open.lock().entry(id.into()) {
            Entry::Occupied(waiting) if Creator::current().owns(&waiting.get().creator) => Ok(waiting.remove().running),
            _ => Err(missing(id)),
        }
    }
}
