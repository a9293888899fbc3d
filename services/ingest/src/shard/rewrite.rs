//! Seals and merges, and the removal of the files that they leave behind.
//!
//! Both write a segment from the parts as they were at one moment, while appends go on, and then commit it through the
//! journal. Applying that record carries over the deletions that came meanwhile.

use std::time::Duration;

use futures::TryStreamExt;
use roaring::{RoaringBitmap, RoaringTreemap};
use sluicer_error::Result;
use sluicer_mapping::unify;
use sluicer_rpc::blocking;
use sluicer_segment::{SegmentWriter, segment_of, word_file_of};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::change::Change;
use super::format::{self, Record, Rewrite, SealedPart};
use super::live::Shard;
use super::part::describe;
use super::plan::{Effort, Input, Plan};
use super::registry::index_of;

/// The leases of an earlier owner that died are unknown. This is how long one lasts without being renewed.
const INHERITED_FILES_STAY: Duration = Duration::from_secs(60);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// Proof that the caller has the shard's `sealing`, `merging` or `tidying` lock.
pub type Turn = OwnedMutexGuard<()>;

impl Shard {
    /// Writes all the unsealed rows to segments, and trims the journal.
    pub async fn seal(&self, _turn: Turn) -> Result<()> {
        let _slot = self.env.seal_slots.acquire().await;
        let mut journal = self.journal().await?;
        let (covers, entries) = (journal.cut(), self.chores.lock().entries);
        if entries == 0 {
            return Ok(());
        }
        let mut frozen = self.state.read().clone();
        drop(journal);

        // The manifest is the state of that earlier moment, sealed. Later entries replay on top of it, this seal too.
        for plan in Plan::seal(&frozen, &self.env.limits) {
            frozen.apply(&self.env, self.rewrite(plan).await?);
        }
        self.consider_merging(Duration::ZERO);
        let manifest = blocking(move || Ok(format::to_bytes(&frozen.to_manifest()))).await?;
        let saving = self.journal().await?.snapshot(covers, manifest);
        saving.await?;
        self.chores.lock().entries -= entries;
        Ok(())
    }

    /// Merges until nothing more is worth the effort.
    pub async fn merge(&self, _turn: Turn, effort: Effort) -> Result<()> {
        // Deletions that keep coming could keep a merge going for ever.
        let rounds = 2 * self.state.read().sealed_parts();
        for _ in 0..rounds {
            let _slot = self.env.merge_slots.acquire().await;
            // A plan must not miss a merge whose commit is in doubt.
            drop(self.journal().await?);
            let Some(plan) = Plan::merge(&self.state.read(), &self.env.limits, effort) else { break };
            self.rewrite(plan).await?;
        }
        Ok(())
    }

    async fn rewrite(&self, Plan { mut inputs, keep_from }: Plan) -> Result<Change> {
        let from = inputs.first().map_or(0, |input| input.part.rows.first_seq_no);
        let to = inputs.last().map_or(0, |input| input.part.rows.last_seq_no + 1);
        inputs.retain(|input| !input.kept.is_empty());

        let path = self.new_segment_path().await?;
        let _pin = self.env.pin(&path);
        let part = if inputs.is_empty() { None } else { Some(self.write_segment(path, inputs).await?) };
        let change = Change::new(&self.env, Record::Rewrite(Rewrite { from, to, part, keep_from }), Vec::new())?;
        self.commit(&mut *self.journal().await?, vec![change.clone()]).await?;
        self.save_summary().await;
        Ok(change)
    }

    /// The epoch in the name lets a later owner tell that the file will never be committed.
    pub async fn new_segment_path(&self) -> Result<String> {
        Ok(format!("{}/{}-{:016x}.parquet", self.segments_folder(), self.claim().await?, rand::random::<u64>()))
    }

    pub async fn claim(&self) -> Result<u64> {
        let mut journal = self.journal().await?;
        let claimed = journal.claim().await;
        self.observe(&journal, claimed)
    }

    pub async fn write_segment(&self, path: String, inputs: Vec<Input>) -> Result<SealedPart> {
        let mut schemas = Vec::new();
        for input in &inputs {
            schemas.push(input.part.rows.reader.schema().await?);
        }
        let schema = unify(schemas.iter().map(AsRef::as_ref))?;
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let (seq_nos, decoded_bytes) = (kept_seq_nos(&inputs), inputs.iter().map(Input::kept_bytes).sum());
        let marks = kept_marks(&inputs);

        let mut writer = SegmentWriter::new(schema.clone(), seq_nos.len() as u32)?;
        for Input { part, kept } in inputs {
            let mut batches = part.rows.reader.to_rewrite(&names, kept);
            while let Some(batch) = batches.try_next().await? {
                writer = blocking(move || writer.write(&batch).map(|()| writer)).await?;
            }
        }
        let (segment, file) = blocking(move || writer.finish(path)).await?;
        self.chores.lock().garbage.insert(segment.path.clone());
        // The name is random, so a file that is there already is the work of the store's own retry.
        self.env.store.create(&segment.path, vec![file]).await?;
        Ok(describe(segment, seq_nos, &marks, decoded_bytes))
    }

    /// Settles an append in doubt, and removes the files that nothing needs.
    pub async fn tidy(&self, _turn: Turn) -> Result<()> {
        self.collect_orphans().await?;
        let journal = self.journal().await?;
        let unused: Vec<_> =
            self.chores.lock().garbage.iter().filter(|path| !self.env.is_pinned(path)).cloned().collect();
        drop(journal);
        let unused = self.unread_elsewhere(unused).await;
        self.env.check_term().await?;
        self.env.store.delete(unused.iter().flat_map(|path| [path.clone(), word_file_of(path)]).collect()).await?;
        self.chores.lock().garbage.retain(|path| unused.binary_search(path).is_err());
        Ok(())
    }

    /// Leaves out the files that other nodes' readers may need.
    async fn unread_elsewhere(&self, mut files: Vec<String>) -> Vec<String> {
        if self.env.cluster.is_none() || files.is_empty() {
            return files;
        }
        let (count, pins) = (files.len(), self.env.pins_elsewhere(index_of(&self.folder)).await);
        let mut chores = self.chores.lock();
        let is_recent_heir =
            |path: &str| chores.opened.elapsed() < INHERITED_FILES_STAY && epoch_of(path) != chores.epoch;
        files.retain(|path| pins.as_ref().is_ok_and(|pins| !pins.contains(path)) && !is_recent_heir(path));
        if files.len() < count {
            chores.tidy_at = Instant::now() + ASK_AGAIN_AFTER;
        }
        files
    }

    /// Finds what earlier owners left. They are fenced, so a file of theirs that is not listed now never will be,
    /// unless a prepared stage has it, and that pins it.
    async fn collect_orphans(&self) -> Result<()> {
        let epoch = Some(self.chores.lock()).and_then(|chores| chores.epoch.filter(|_| !chores.orphans_collected));
        let Some(epoch) = epoch else { return Ok(()) };
        let folder = self.segments_folder();
        self.env.store.remove_abandoned_writes(&folder).await;
        let mut files = self.env.store.list(&folder).await?;
        files.retain(|file| epoch_of(&file.path).is_some_and(|written_in| written_in < epoch));

        let state = self.state.read();
        let listed: foldhash::HashSet<_> = state.parts.iter().filter_map(|part| Some(&part.segment()?.path)).collect();
        let mut chores = self.chores.lock();
        let segments = files.iter().map(|file| segment_of(&file.path).to_owned());
        chores.garbage.extend(segments.filter(|path| !listed.contains(path)));
        chores.orphans_collected = true;
        Ok(())
    }

    fn segments_folder(&self) -> String {
        format!("{}/segments", self.folder)
    }
}

fn epoch_of(segment_path: &str) -> Option<u64> {
    segment_path.rsplit('/').next()?.split_once('-')?.0.parse().ok()
}

fn kept_seq_nos(inputs: &[Input]) -> RoaringTreemap {
    inputs.iter().fold(RoaringTreemap::new(), |all, Input { part, kept }| all | part.seq_nos_of(kept))
}

/// Their places among all the rows that are kept.
fn kept_marks(inputs: &[Input]) -> RoaringBitmap {
    let (mut marks, mut before) = (RoaringBitmap::new(), 0);
    for Input { part, kept } in inputs {
        marks.extend((kept & &part.rows.marks).iter().map(|row| (before + kept.rank(row) - 1) as u32));
        before += kept.len();
    }
    marks
}
