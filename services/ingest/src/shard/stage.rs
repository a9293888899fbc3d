//! Staging: rows that must appear whole, in all their shards.
//!
//! ```text
//! Stage ... Stage --> Prepare --> one commit in the catalog --> publish
//! segments that       a journal   the decision: see `fate`      a journal entry, before the
//! nothing lists       entry                                     shard serves anything else
//! ```
//!
//! Staged rows skip the journal and go straight to segments, numbered from 0. Publishing gives the segments their place
//! by an offset, so it rewrites nothing, and ordinary writes go on until then. A load counts as one operation, which
//! happens at that moment.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::internal::shard::v1::{PrepareRequest, PrepareResponse, StageRequest, StoredDocument};
use sluicer_segment::{Detail, SEQ_NO, VERSION, bitmap};
use tokio::sync::Mutex as AsyncMutex;
use tokio::task::JoinHandle;

use super::change::{Batch, Change, with_columns};
use super::clash::Outcome;
use super::fate::Fate;
use super::format::{Prepare, Record};
use super::group::check_columns;
use super::live::Shard;
use super::part::{Part, encode_seq_nos};
use super::plan::Input;
use super::read::find_in;
use super::sets::{LOAD_COLUMN, set_key};

/// The type of the error for a stage that a restart or a move has taken. The load may start again.
pub const STAGE_LOST: &str = "stage_lost_exception";
/// How many segments of one stage may be on their way to the store while it takes more rows.
const SEGMENTS_IN_FLIGHT: usize = 2;

/// A shard's stages by load, each with a version of the catalog in which the load was open.
pub type Stages = Mutex<HashMap<String, (u64, Arc<AsyncMutex<Stage>>)>>;

#[derive(Default)]
pub struct Stage {
    rows: u64,
    /// In order. The tasks in `sealing` swap segments in.
    parts: Arc<Mutex<Vec<Part>>>,
    /// The last parts, which no task has taken yet.
    waiting: Vec<Part>,
    sealing: VecDeque<JoinHandle<Result<()>>>,
    deletions: RoaringTreemap,
    /// Saves publishing from working out again what preparing did.
    outcome: Option<Outcome>,
}

impl Stage {
    fn expect(&self, rows: u64) -> Result<()> {
        if self.rows == rows {
            return Ok(());
        }
        let reason = format!("the shard should have [{rows}] staged rows and has [{}]", self.rows);
        Err(Error::new(Kind::Conflict, STAGE_LOST, reason))
    }

    async fn wait_until_sealing(&mut self, at_most: usize) -> Result<()> {
        while self.sealing.len() > at_most
            && let Some(task) = self.sealing.pop_front()
        {
            task.await.map_err(Error::internal)??;
        }
        Ok(())
    }

    fn waiting_bytes(&self) -> u64 {
        self.waiting.iter().map(|part| part.rows.decoded_bytes).sum()
    }

    /// The load has nothing else left to do, so a large rest is sealed in halves, on two cores.
    async fn seal_rest(&mut self, shard: &Arc<Shard>) -> Result<()> {
        if self.waiting_bytes() > shard.env.limits.segment_bytes / 2 {
            self.seal_first(self.waiting.len() / 2, shard).await?;
        }
        self.seal_first(self.waiting.len(), shard).await?;
        self.wait_until_sealing(0).await
    }

    async fn seal_first(&mut self, count: usize, shard: &Arc<Shard>) -> Result<()> {
        if count > 0 {
            self.wait_until_sealing(SEGMENTS_IN_FLIGHT - 1).await?;
            let (run, parts) = (self.waiting.drain(..count).collect(), self.parts.clone());
            self.sealing.push_back(tokio::spawn(shard.clone().seal_staged(run, parts)));
        }
        Ok(())
    }
}

impl Shard {
    fn stage_of(&self, load: &str, open_at: u64) -> Arc<AsyncMutex<Stage>> {
        self.stages.lock().entry(load.into()).or_insert_with(|| (open_at, Arc::default())).1.clone()
    }

    pub async fn stage(self: &Arc<Self>, request: StageRequest, open_at: u64) -> Result<()> {
        let mut stage = self.stage_of(&request.load, open_at).lock_owned().await;
        stage.expect(request.rows_before)?;
        let (part, deletions) = (self.staged_part(&request)?, bitmap::decode(&request.deletions)?);
        stage.deletions |= part.seq_nos_of(&deletions);
        stage.rows += u64::from(part.row_count());
        stage.parts.lock().push(part.clone());
        stage.waiting.push(part);
        if stage.waiting_bytes() * u64::from(request.shards.max(1)) >= self.env.limits.segment_bytes {
            let count = stage.waiting.len();
            stage.seal_first(count, self).await?;
        }
        Ok(())
    }

    fn staged_part(&self, request: &StageRequest) -> Result<Part> {
        let batch = Batch::decode(request.batch.clone())?;
        check_columns(&batch)?;
        let count = batch.rows.num_rows();
        if count == 0 {
            return Err(Error::illegal_argument("a staged batch has no rows"));
        }
        let numbers = request.rows_before..request.rows_before + count as u64;
        let versions = if request.versions.is_empty() { vec![1; count] } else { request.versions.clone() };
        let added = [
            (SEQ_NO, numbers.clone().map(|number| number as i64).collect()),
            (VERSION, versions),
            (LOAD_COLUMN, vec![set_key(&request.set); count]),
        ];
        let bytes = batch.bytes() + added.len() * size_of::<i64>() * count;
        let mut seq_nos = RoaringTreemap::new();
        seq_nos.insert_range(numbers);
        Ok(Part::unsealed(&self.env, with_columns(&batch.rows, added)?, seq_nos, bytes as u64))
    }

    async fn seal_staged(self: Arc<Self>, run: Vec<Part>, parts: Arc<Mutex<Vec<Part>>>) -> Result<()> {
        let _slot = self.env.seal_slots.acquire().await;
        let (count, path) = (run.len(), self.new_segment_path().await?);
        let _pin = self.env.pin(&path);
        let inputs = run.into_iter().map(|part| Input { kept: part.live_from(0), part }).collect();
        let sealed = Part::sealed(&self.env, &self.write_segment(path, inputs).await?)?;
        let mut parts = parts.lock();
        let start = parts.partition_point(|part| part.rows.first_seq_no < sealed.rows.first_seq_no);
        parts.splice(start..start + count, [sealed]);
        Ok(())
    }

    /// As [`Self::find`], but a load's last staged row with an id comes first.
    pub async fn find_staged(&self, load: &str, ids: &[&str], detail: Detail) -> Result<Vec<Option<StoredDocument>>> {
        let stored = self.find(ids, detail).await?;
        let Some((_, stage)) = self.stages.lock().get(load).cloned() else { return Ok(stored) };
        let stage = stage.lock().await;
        let parts = stage.parts.lock().clone();
        let newest = find_in(&parts, ids, detail).await?.into_iter().zip(stored).map(|found| match found {
            (Some(staged), _) if stage.deletions.contains(staged.seq_no as u64) => None,
            (staged, stored) => staged.or(stored),
        });
        Ok(newest.collect())
    }

    pub async fn prepare(self: &Arc<Self>, request: PrepareRequest, open_at: u64) -> Result<PrepareResponse> {
        let mut stage = self.stage_of(&request.load, open_at).lock_owned().await;
        stage.expect(request.rows)?;
        stage.seal_rest(self).await?;
        let parts = stage.parts.lock().clone();
        let stored = parts.iter().map(Part::to_stored).collect::<Option<_>>();
        let prepare = Prepare {
            load: request.load,
            open_at,
            parts: stored.ok_or_else(|| Error::new(Kind::Conflict, STAGE_LOST, "a staged segment was not written"))?,
            deletions: encode_seq_nos(stage.deletions.clone()),
            sets: request.sets,
            clash: request.clash,
        };
        let mut outcome = Outcome::new(&prepare, parts).await?;
        outcome.catch_up(self, &prepare).await?;
        let change = Change::new(&self.env, Record::Prepare(prepare), Vec::new())?;
        self.commit(&mut *self.journal().await?, vec![change]).await?;
        Ok(stage.outcome.insert(outcome).counts())
    }

    /// Every load that has a stage here, with a version of the catalog in which it was open.
    pub fn loads(&self) -> HashMap<String, u64> {
        let mut loads: HashMap<_, _> = self.stages.lock().iter().map(|(load, (at, _))| (load.clone(), *at)).collect();
        loads.extend(self.state.read().prepared.iter().map(|(load, (prepare, _))| (load.clone(), prepare.open_at)));
        loads
    }

    /// Does nothing if the load has no stage here, or no longer.
    pub async fn conclude(&self, load: &str, fate: Fate) -> Result<()> {
        match fate {
            Fate::Undecided => return Ok(()),
            Fate::Abandoned => self.discard(load).await?,
            Fate::Committed(catalog_version) => self.publish(load, catalog_version).await?,
        }
        self.stages.lock().remove(load);
        Ok(())
    }

    async fn discard(&self, load: &str) -> Result<()> {
        let mut journal = self.journal().await?;
        if !self.state.read().prepared.contains_key(load) {
            return Ok(());
        }
        self.commit(&mut journal, vec![Change::new(&self.env, Record::Discard(load.into()), Vec::new())?]).await
    }

    async fn publish(&self, load: &str, catalog_version: u64) -> Result<()> {
        let prepared = || self.state.read().prepared.get(load).cloned();
        let mut stage = self.stage_of(load, catalog_version).lock_owned().await;
        let Some((prepare, parts)) = prepared() else { return Ok(()) };
        let mut outcome = match stage.outcome.take() {
            Some(outcome) => outcome,
            None => Outcome::new(&prepare, parts).await?,
        };
        // Most of the work is done while writes go on. They wait only for the look at those that came meanwhile.
        outcome.catch_up(self, &prepare).await?;
        let mut journal = self.journal().await?;
        if prepared().is_none() {
            return Ok(());
        }
        outcome.catch_up(self, &prepare).await?;
        let record = Record::Publish(outcome.into_record(prepare, catalog_version));
        let change = Change::new(&self.env, record, Vec::new())?;
        // Until this is stored, the shard cannot be read.
        while let Err(error) = self.commit(&mut journal, vec![change.clone()]).await {
            self.env.store.make_room(error).await?;
        }
        Ok(())
    }

    /// Removes the segments of stages that are gone, also of those that an earlier owner lost.
    pub async fn remove_dead_stages(&self) -> Result<()> {
        self.claim().await?;
        self.tidy(self.tidying.clone().lock_owned().await).await
    }
}
