//! Open scrolls and points in time.
//!
//! A cursor is a view and a lease on its parts, kept in sled, so an idle one takes no memory. A scroll adds its search
//! and the sort key of its last hit. Each page is a new search that starts after that key.

use std::time::Duration;

use prost::Message;
use sluicer_catalog::{Snapshot, new_uuid, now_millis};
use sluicer_datetime::parse_duration;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::shard::v1::SnapshotResponse;
use sluicer_rpc::{Creator, Sled};
use sluicer_search::View;

const CURSORS: &str = "cursors.v1";
const VIEWS: &str = "views.v1";
const MAX_OPEN: usize = 500;
const DEFAULT_KEEP_ALIVE: Duration = Duration::from_mins(5);
const MAX_KEEP_ALIVE: Duration = Duration::from_hours(24);

/// The part of a cursor that changes.
#[derive(Clone, Message)]
pub struct Cursor {
    #[prost(int64, tag = 1)]
    expires_millis: i64,
    #[prost(string, tag = 2)]
    pub lease: String,
    /// Absent for a point in time.
    #[prost(message, optional, tag = 3)]
    pub scroll: Option<Scroll>,
    #[prost(string, tag = 4)]
    creator: String,
}

#[derive(Clone, Message)]
pub struct Scroll {
    /// The search, as JSON.
    #[prost(string, tag = 1)]
    pub body: String,
    /// `now` means the same on every page.
    #[prost(int64, tag = 2)]
    pub now_millis: i64,
    #[prost(uint64, tag = 3)]
    pub total: u64,
    #[prost(bytes, optional, tag = 4)]
    pub after: Option<Vec<u8>>,
}

#[derive(Message)]
struct StoredView {
    #[prost(string, tag = 1)]
    targets_json: String,
    #[prost(message, required, tag = 2)]
    snapshot: SnapshotResponse,
}

impl Cursor {
    pub fn creator(&self) -> Creator {
        self.creator.clone().into()
    }

    pub fn keep_for(&mut self, keep_alive: Duration) {
        self.expires_millis = now_millis() + keep_alive.as_millis() as i64;
    }

    pub fn time_left(&self) -> Duration {
        Duration::from_millis((self.expires_millis - now_millis()).max(0) as u64)
    }
}

/// The cluster setting `search.max_keep_alive` may lower the limit. An empty `text` asks for the default.
pub fn parse_keep_alive(text: &str, catalog: &Snapshot) -> Result<Duration> {
    let setting = |name| catalog.cluster_setting(name)?.as_deref().map(parse_duration).transpose();
    let limit = setting("search.max_keep_alive")?.map_or(MAX_KEEP_ALIVE, |limit| limit.min(MAX_KEEP_ALIVE));
    if text.is_empty() {
        return Ok(setting("search.default_keep_alive")?.unwrap_or(DEFAULT_KEEP_ALIVE).min(limit));
    }
    let too_long = || {
        Error::illegal_argument(format!(
            "Keep alive for request ({text}) is too large. It must be at most ({limit:?})."
        ))
    };
    Some(parse_duration(text)?).filter(|keep_alive| *keep_alive <= limit).ok_or_else(too_long)
}

pub fn missing(id: &str) -> Error {
    let cause = Error::new(
        Kind::NotFound,
        "search_context_missing_exception",
        format!("No search context found for id [{id}]"),
    );
    Error::new(Kind::NotFound, "search_phase_execution_exception", "all shards failed").caused_by(cause)
}

#[derive(Clone)]
pub struct Cursors(pub Sled);

impl Cursors {
    fn count(&self) -> Result<usize> {
        self.0.with(CURSORS, |tree| tree.iter().try_fold(0, |count, entry| entry.map(|_| count + 1)))
    }

    /// Returns the new cursor's id.
    pub fn create(
        &self,
        view: &View,
        scroll: Option<Scroll>,
        keep_alive: Duration,
        creator: Creator,
    ) -> Result<String> {
        if self.count()? >= MAX_OPEN && self.sweep()? >= MAX_OPEN {
            return Err(Error::overloaded(format!(
                "Trying to open too many scrolls and points in time: the limit is [{MAX_OPEN}]"
            )));
        }
        let targets_json = serde_json::to_string(view.targets()).map_err(Error::internal)?;
        let stored = StoredView { targets_json, snapshot: view.snapshot().clone() };
        let (id, lease) = (new_uuid(), stored.snapshot.lease.clone());
        let mut cursor = Cursor { expires_millis: 0, lease, scroll, creator: creator.into() };
        cursor.keep_for(keep_alive);
        self.0.with(CURSORS, |tree| tree.insert(&id, cursor.encode_to_vec()))?;
        self.0.with(VIEWS, |tree| tree.insert(&id, stored.encode_to_vec()))?;
        Ok(id)
    }

    pub fn get(&self, id: &str) -> Result<(Cursor, View)> {
        if id.len() != new_uuid().len() {
            return Err(Error::illegal_argument(format!(
                "Cannot parse [{id}] as the id of a scroll or a point in time"
            )));
        }
        let cursor =
            decode::<Cursor>(self.0.with(CURSORS, |tree| tree.get(id)))?.filter(|cursor| !cursor.time_left().is_zero());
        let (cursor, stored) =
            cursor.zip(decode::<StoredView>(self.0.with(VIEWS, |tree| tree.get(id)))?).ok_or_else(|| missing(id))?;
        let targets = serde_json::from_str(&stored.targets_json).map_err(Error::internal)?;
        Ok((cursor, View::new(targets, stored.snapshot)?))
    }

    /// Does nothing if the cursor was closed meanwhile.
    pub fn update(&self, id: &str, cursor: &Cursor) -> Result<()> {
        self.0.with(CURSORS, |tree| tree.update_and_fetch(id, |old| old.map(|_| cursor.encode_to_vec()))).map(drop)
    }

    /// Gives the cursor if it was still open.
    pub fn remove(&self, id: &str) -> Result<Option<Cursor>> {
        self.0.with(VIEWS, |tree| tree.remove(id))?;
        Ok(decode::<Cursor>(self.0.with(CURSORS, |tree| tree.remove(id)))?
            .filter(|cursor| !cursor.time_left().is_zero()))
    }

    pub fn ids_where(&self, wanted: impl Fn(&Cursor) -> bool) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for (id, value) in self.0.with(CURSORS, |tree| tree.iter().collect::<sled::Result<Vec<_>>>())? {
            if wanted(&Cursor::decode(&*value).unwrap_or_default()) {
                ids.push(String::from_utf8_lossy(&id).into_owned());
            }
        }
        Ok(ids)
    }

    /// Removes the expired cursors, and counts the others.
    pub fn sweep(&self) -> Result<usize> {
        self.ids_where(|cursor| cursor.time_left().is_zero())?.iter().try_for_each(|id| self.remove(id).map(drop))?;
        self.count()
    }
}

fn decode<T: Message + Default>(found: Result<Option<sled::IVec>>) -> Result<Option<T>> {
    Ok(found?.and_then(|value| T::decode(&*value).ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expired_cursors_are_gone_and_make_room() {
        let cursors = Cursors(Sled::temporary().unwrap());
        let view = View::new(Vec::new(), SnapshotResponse { lease: "lease".into(), shards: Vec::new() }).unwrap();
        let create = |keep_alive| cursors.create(&view, None, keep_alive, Creator::default());
        let expired = create(Duration::ZERO).unwrap();
        assert_eq!(cursors.get(&expired).unwrap_err().kind(), Kind::NotFound);
        let open: Vec<_> = (0..MAX_OPEN).map(|_| create(MAX_KEEP_ALIVE).unwrap()).collect();
        assert_eq!(create(MAX_KEEP_ALIVE).unwrap_err().kind(), Kind::Overloaded);

        let (cursor, _) = cursors.get(&open[0]).unwrap();
        assert_eq!(cursors.remove(&open[0]).unwrap().unwrap().lease, "lease");
        cursors.update(&open[0], &cursor).unwrap();
        assert!(cursors.remove(&open[0]).unwrap().is_none(), "an update must not bring a closed cursor back");
    }
}
