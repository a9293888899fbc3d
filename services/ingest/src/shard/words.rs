//! Gives segments their word files, with time that nothing else wants.
//!
//! Indexing text costs about half as much as ingesting it. So it is no part of a seal: one segment is indexed after
//! each moment in which the process was nearly idle. Nothing records which are done, since the file itself says so.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use sluicer_catalog::{Catalog, IndexRecord};
use sluicer_error::{Kind, Result};
use sluicer_mapping::Mapping;
use sluicer_segment::word_file_of;
use sluicer_text::build_word_file;

use super::env::Env;
use super::live::Shard;
use super::part::Part;
use super::registry::{Registry, index_of};

const MOMENT: Duration = Duration::from_millis(150);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// Far longer, so that a segment that keeps failing does not hold up the others.
const RETRY_AFTER: Duration = Duration::from_hours(1);
/// More new rows than this in a moment are a bulk ingest, also if other processes leave it little CPU time.
const BULK_BYTES: u64 = 2 << 20;

/// Runs for ever.
pub async fn index_when_idle(registry: Arc<Registry>, catalog: Catalog) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
    loop {
        let (cpu, unsealed) = (ProcessTime::now(), registry.env.unsealed.total());
        tokio::time::sleep(MOMENT).await;
        let is_bulk = unsealed.abs_diff(registry.env.unsealed.total()) > BULK_BYTES;
        if is_bulk || cpu.elapsed() > MOMENT * cores / 3 {
            continue;
        }
        if let Err(error) = index_one(&registry, &catalog).await {
            tracing::warn!(%error, "cannot index the words of a segment; searches will scan it");
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

async fn index_one(registry: &Registry, catalog: &Catalog) -> Result<()> {
    for shard in registry.open_shards() {
        if next_segment(&shard).is_none() {
            continue;
        }
        let (snapshot, uuid) = (catalog.current().await?, index_of(&shard.folder));
        let Some((_, index)) = snapshot.list::<IndexRecord>()?.into_iter().find(|(_, index)| index.uuid == uuid) else {
            continue;
        };
        let mapping = Mapping::parse(&index.mapping)?;
        while let Some(part) = next_segment(&shard) {
            let stored = store_words(&shard.env, &part, &mapping, &index).await;
            let may_pass = stored.as_ref().is_err_and(|error| error.kind() == Kind::Unavailable);
            *part.rows.words_due.lock() = may_pass.then(|| Instant::now() + RETRY_AFTER);
            if stored? {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The newest come first, as they are searched most.
fn next_segment(shard: &Shard) -> Option<Part> {
    let now = Instant::now();
    let is_due = |part: &&Part| part.segment().is_some() && part.rows.words_due.lock().is_some_and(|due| due <= now);
    shard.state.read().parts.iter().rfind(is_due).cloned()
}

/// Returns whether it had to. `part` pins its segment, so the file is there before they are removed together.
async fn store_words(env: &Env, part: &Part, mapping: &Mapping, index: &IndexRecord) -> Result<bool> {
    let file = build_word_file(&part.rows.reader, mapping, &index.settings).await?;
    let Some((segment, file)) = part.segment().zip(file) else { return Ok(false) };
    let path = word_file_of(&segment.path);
    if !env.store.create(&path, file.clone()).await? {
        tracing::warn!(path, "replacing a word file that does not open");
        env.store.delete(vec![path.clone()]).await?;
        env.store.create(&path, file).await?;
    }
    Ok(true)
}
