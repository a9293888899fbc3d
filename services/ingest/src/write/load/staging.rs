//! All that a load will change, kept from everyone else until its commit.
//!
//! The load works on its own copy of each index's record, with the fields that it has added. A missing index gets a uuid
//! to stage rows under, and its name only with the commit. `crate::shard::fate` explains the record that decides.

use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use serde_json::Value as Json;
use sluicer_catalog::{IndexRecord, Privilege, Snapshot, Staged, Transaction, key};
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::{Absorbed, Growth, Mapping, concat, encode_batch};
use sluicer_proto::internal::shard::v1::{Clash, OperationKind, PrepareRequest, PrepareResponse, RowSet, StageRequest};
use sluicer_rpc::{CallContext, Principal, from_status};
use sluicer_segment::bitmap;
use tokio::sync::watch;

use super::ending::{self, lease_end};
use crate::indices;
use crate::shard::{LoadRecord, LoadState, STAGE_LOST};
use crate::write::append::{Load, Loads};
use crate::write::bulk::FAN_OUT;
use crate::write::prepare::Ledger;
use crate::write::target::{Pins, Target, shard_id};
use crate::write::{Writer, failures};

/// The type of the error that says that an index is no longer what the load built on.
const OVERTAKEN: &str = "load_conflict_exception";

pub struct Staging {
    writer: Arc<Writer>,
    /// The name of its record in the catalog.
    pub name: String,
    pins: watch::Sender<Pins>,
    /// By uuid.
    destinations: IndexMap<String, Destination>,
}

struct Destination {
    target: Arc<Target>,
    mapping: Arc<Mapping>,
    additions: Vec<Addition>,
    /// How many each shard has staged. Empty until the load's record lists the index.
    rows: Vec<u64>,
    clash: Clash,
    /// The load only takes rows out of it.
    is_former: bool,
}

enum Addition {
    Declared(Json),
    Grown(Growth),
}

pub fn can_start_again(error: &Error) -> bool {
    [OVERTAKEN, STAGE_LOST].contains(&error.error_type())
}

impl Staging {
    pub fn new(writer: Arc<Writer>, name: String) -> Self {
        Self { writer, name, pins: watch::Sender::default(), destinations: IndexMap::new() }
    }

    pub fn watch_pins(&self) -> watch::Receiver<Pins> {
        self.pins.subscribe()
    }

    /// From now on, the target's name means this index to the load.
    fn pin(&mut self, target: &Arc<Target>) -> &mut Destination {
        let destination = self.destinations.entry(target.index.uuid.clone()).or_insert_with(|| {
            let (target, mapping) = (target.clone(), target.mapping.clone());
            Destination {
                target,
                mapping,
                additions: Vec::new(),
                rows: Vec::new(),
                clash: Clash::Unspecified,
                is_former: false,
            }
        });
        if !self.pins.borrow().contains_key(&target.name) {
            let pinned = Target { mapping: destination.mapping.clone(), ..Target::clone(target) };
            self.pins.send_modify(|pins| drop(Arc::make_mut(pins).insert(target.name.clone(), pinned)));
        }
        destination
    }

    pub fn mapping_of(&mut self, target: &Arc<Target>) -> Arc<Mapping> {
        self.pin(target).mapping.clone()
    }

    pub fn declare(&mut self, target: &Arc<Target>, mapping: Json) -> Result<()> {
        let merged = self.mapping_of(target).merge(&mapping)?;
        self.add_fields(target, merged, Addition::Declared(mapping));
        Ok(())
    }

    fn add_fields(&mut self, target: &Arc<Target>, mapping: Mapping, addition: Addition) {
        let (destination, mapping) = (self.pin(target), Arc::new(mapping));
        destination.mapping = mapping.clone();
        destination.additions.push(addition);
        self.pins.send_modify(|pins| {
            let pinned = Arc::make_mut(pins).values_mut().filter(|pinned| pinned.index.uuid == target.index.uuid);
            pinned.for_each(|pinned| pinned.mapping = mapping.clone());
        });
    }

    /// Takes the target, and its failure store, into the load even if they get no rows: they may have some to lose.
    pub async fn open(&mut self, target: &Arc<Target>) -> Result<()> {
        let store = Arc::new(failures::store_of(&*self.writer.catalog.current().await?, target)?);
        for target in [target, &store] {
            self.pin(target);
            if target.exists {
                self.enlist(&target.index).await?;
            }
        }
        Ok(())
    }

    /// Takes in an index that only has rows to lose.
    pub async fn open_former(&mut self, former: Target) -> Result<()> {
        let former = Arc::new(former);
        self.pin(&former).is_former = true;
        self.enlist(&former.index).await
    }

    /// Waits until no other load, on any node, has the target, and takes it. Call it first.
    pub async fn open_alone(&mut self, target: &Arc<Target>) -> Result<()> {
        self.pin(target);
        while let Some(version) = self.try_enlist(&target.index, true).await? {
            self.writer.catalog.newer_than(version).await;
        }
        Ok(())
    }

    /// Lists a pinned index in the load's record, so that whoever ends the load can find its stages.
    pub async fn enlist(&mut self, index: &IndexRecord) -> Result<()> {
        self.try_enlist(index, false).await.map(drop)
    }

    /// Gives a version of the catalog in which another load has the index, if that stands in the way.
    async fn try_enlist(&mut self, index: &IndexRecord, alone: bool) -> Result<Option<u64>> {
        let (name, destination) = (&self.name, &self.destinations[&index.uuid]);
        if !destination.rows.is_empty() {
            return Ok(None);
        }
        let is_first = self.enlisted().next().is_none();
        let listed = self.writer.catalog.update(|snapshot, transaction| {
            let has_it = |load: &LoadRecord| load.state == LoadState::Open && load.indices.contains_key(&index.uuid);
            if alone && snapshot.list::<LoadRecord>()?.iter().any(|(_, load)| has_it(load)) {
                return Ok(Some(snapshot.version()));
            }
            let holds = alone.then(|| index.uuid.clone());
            let new = || Ok(LoadRecord { state: LoadState::Open, expires_millis: 0, indices: [].into(), holds });
            let mut record = if is_first { new() } else { open_record(snapshot, name) }?;
            record.indices.insert(index.uuid.clone(), index.shards);
            if !destination.target.exists {
                transaction.put(&index.uuid, &Staged { shards: index.shards, owner: key::<LoadRecord>(name) })?;
            }
            transaction.put(name, &LoadRecord { expires_millis: lease_end(), ..record })?;
            Ok(None)
        });
        let taken_at = listed.await?;
        if taken_at.is_none() {
            self.destinations[&index.uuid].rows = vec![0; index.shards as usize];
        }
        Ok(taken_at)
    }

    fn enlisted(&self) -> impl Iterator<Item = &Destination> {
        self.destinations.values().filter(|destination| !destination.rows.is_empty())
    }

    pub async fn stage(&mut self, loads: Loads, set: &str) -> Result<()> {
        let mut requests = Vec::new();
        for load in loads.0.into_values().filter(|load| !load.writes.is_empty()) {
            self.enlist(&load.index).await?;
            requests.push(self.request_for(load, set)?);
        }
        let writer = &*self.writer;
        let staged = requests.into_iter().map(|request| async move { writer.shards().stage(request).await });
        try_join_all(staged).await.map(drop).map_err(from_status)
    }

    fn request_for(&mut self, mut load: Load, set: &str) -> Result<StageRequest> {
        let mut writes = std::mem::take(&mut load.writes);
        writes.sort_by_key(|write| write.op);
        let batch = match &*load.rows_of(&writes)? {
            [only] => encode_batch(only)?,
            several => encode_batch(&concat(several)?)?,
        };
        let shards = self.enlisted().map(|destination| destination.rows.len() as u32).sum();
        let destination = &mut self.destinations[&load.index.uuid];
        destination.clash = writes.iter().map(|write| write.clash).fold(destination.clash, Clash::max);
        let rows = &mut destination.rows[load.shard as usize];
        let deletions = (0..).zip(&writes).filter(|(_, write)| write.operation.kind() == OperationKind::Delete);
        Ok(StageRequest {
            shard: Some(shard_id(&load.index, load.shard)),
            load: self.name.clone(),
            rows_before: std::mem::replace(rows, *rows + writes.len() as u64),
            batch,
            set: set.into(),
            versions: writes.iter().filter_map(|write| write.operation.version).collect(),
            deletions: bitmap::encode(&deletions.map(|(row, _)| row).collect()),
            shards,
        })
    }

    /// Makes every stage durable. Returns what the commit will do, apart from failure stores.
    pub async fn prepare(&self, sets: &[RowSet]) -> Result<PrepareResponse> {
        let shards = self.enlisted().flat_map(|destination| (0..destination.rows.len()).map(move |n| (destination, n)));
        let calls = shards.map(|(destination, number)| self.prepare_shard(destination, number, sets));
        let sum = |sum: PrepareResponse, one: PrepareResponse| {
            std::future::ready(Ok(PrepareResponse { added: sum.added + one.added, removed: sum.removed + one.removed }))
        };
        let calls = stream::iter(calls.collect::<Vec<_>>()).buffer_unordered(FAN_OUT);
        calls.try_fold(PrepareResponse::default(), sum).await
    }

    async fn prepare_shard(
        &self,
        destination: &Destination,
        number: usize,
        sets: &[RowSet],
    ) -> Result<PrepareResponse> {
        let index = &destination.target.index;
        let is_left = destination.is_former && destination.rows.iter().all(|rows| *rows == 0);
        let request = PrepareRequest {
            shard: Some(shard_id(index, number as u32)),
            load: self.name.clone(),
            rows: destination.rows[number],
            sets: sets.iter().map(|set| RowSet { listed: set.listed && !is_left, ..set.clone() }).collect(),
            clash: destination.clash.into(),
        };
        let response = self.writer.shards().prepare(request).await.map_err(from_status)?.into_inner();
        Ok(if index.is_failure_store() { PrepareResponse::default() } else { response })
    }

    /// Commits a prepared load, and returns when every shard shows its rows.
    pub async fn commit(self) -> Result<()> {
        if self.enlisted().next().is_none() {
            return Ok(());
        }
        let decided = self.writer.catalog.update(|snapshot, transaction| {
            let record = LoadRecord {
                state: LoadState::Committed,
                expires_millis: lease_end(),
                ..open_record(snapshot, &self.name)?
            };
            self.enlisted().try_for_each(|destination| destination.commit(snapshot, transaction))?;
            transaction.put(&self.name, &record)
        });
        let decided = decided.await;
        // An error may only mean that the answer was lost.
        if ending::end(&self.writer, &self.name).await { Ok(()) } else { decided }
    }

    pub async fn abandon(self) {
        ending::end(&self.writer, &self.name).await;
    }
}

impl Ledger for Staging {
    fn pins(&self) -> Pins {
        self.pins.borrow().clone()
    }

    async fn settle(&mut self, target: &Arc<Target>, growth: Option<&Growth>) -> Result<Option<Arc<IndexRecord>>> {
        if self.pins().get(&target.name).is_some_and(|pinned| pinned.index.uuid != target.index.uuid) {
            return Ok(None);
        }
        let mapping = self.mapping_of(target);
        match growth.map(|growth| (mapping.absorb(growth), growth)) {
            Some((Absorbed::Conflict, _)) => return Ok(None),
            Some((Absorbed::Grown(grown), growth)) => self.add_fields(target, *grown, Addition::Grown(growth.clone())),
            Some((Absorbed::Unchanged, _)) | None => {}
        }
        Ok(Some(target.index.clone()))
    }
}

impl Destination {
    fn commit(&self, snapshot: &Snapshot, transaction: &mut Transaction) -> Result<()> {
        let Target { name, index, exists, .. } = &*self.target;
        let principal = if index.is_failure_store() { Principal::System } else { CallContext::current().principal };
        // A load replaces rows wherever its pipelines sent them, and one of no rows is a deletion.
        let only_deletes =
            self.rows.iter().all(|rows| *rows == 0) && snapshot.rights(&principal)?.allows(Privilege::Delete, index);
        let privilege = if only_deletes { Privilege::Delete } else { Privilege::Overwrite };
        let current = snapshot.resolve_one(if *exists { &index.name } else { name }, &principal, privilege)?;
        match current.map(|current| current.index) {
            Some(current) if current.uuid == index.uuid => self.commit_fields(&current, transaction),
            None if *exists => Err(Error::index_not_found(&index.name)),
            None => {
                let index = IndexRecord { mapping: self.mapping.to_stored_json(), ..IndexRecord::clone(index) };
                transaction.delete::<Staged>(&index.uuid);
                match index.is_failure_store() {
                    true => transaction.put(name, &index),
                    false => indices::create_planned(snapshot, transaction, name, index),
                }
            }
            Some(_) => Err(overtaken(name, "was created")),
        }
    }

    fn commit_fields(&self, current: &IndexRecord, transaction: &mut Transaction) -> Result<()> {
        let mut mapping = Mapping::parse(&current.mapping)?;
        let conflict = || overtaken(&current.name, "got another mapping");
        for addition in &self.additions {
            match addition {
                Addition::Declared(declared) => mapping = mapping.merge(declared).map_err(|_| conflict())?,
                Addition::Grown(growth) => match mapping.absorb(growth) {
                    Absorbed::Grown(grown) => mapping = *grown,
                    Absorbed::Unchanged => {}
                    Absorbed::Conflict => return Err(conflict()),
                },
            }
        }
        let mapping = mapping.to_stored_json();
        if self.additions.is_empty() || mapping == current.mapping {
            return Ok(());
        }
        indices::check_unblocked(current)?;
        transaction.put(&current.name, &IndexRecord { mapping, ..current.clone() })
    }
}

fn open_record(snapshot: &Snapshot, name: &str) -> Result<LoadRecord> {
    let record = snapshot.get::<LoadRecord>(name)?.filter(|record| record.state == LoadState::Open);
    let ended =
        || Error::new(Kind::Conflict, STAGE_LOST, "the load was silent for too long, and another node ended it");
    Ok(LoadRecord::clone(&*record.ok_or_else(ended)?))
}

fn overtaken(index: &str, what: &str) -> Error {
    Error::new(Kind::Conflict, OVERTAKEN, format!("[{index}] {what} during the load, so nothing was stored"))
}
