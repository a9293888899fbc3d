//! Copies a store while it is in use, and back.
//!
//! A backup is the store as a power cut at one instant would have left it, and every service recovers from that. A
//! [`Hold`] stops all deletions, objects do not change meanwhile, and so that state is just the objects written up to the instant.
//! The store's own clock says which those are: a write that began after another had ended is never stamped earlier.
//!
//! ```text
//! objects/<path>    each object
//! manifest          a version, then the CRC-32, size and path of each object. It is written last.
//! ```

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use sluicer_error::{Error, Result};
use tokio::io::AsyncWriteExt;

use crate::check_version;
use crate::hold::{HOLDS, Hold};
use crate::store::{FORMATS, PROBE, RESTORING, Store, failed};

const MANIFEST: &str = "manifest";
const HEADING: &str = "sluicer backup ";
const VERSION: u32 = 1;
const CONCURRENT_COPIES: usize = 16;
/// S3's clock shows whole seconds.
const CLOCK_POLL: Duration = Duration::from_millis(300);

/// What was copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub objects: u64,
    pub bytes: u64,
}

#[derive(Debug, PartialEq)]
struct Item {
    checksum: u32,
    bytes: u64,
    path: Path,
}

/// The copy has all that was acknowledged before this call. `target` must be empty.
pub async fn back_up(store: &Store, target: &Store) -> Result<Totals> {
    if store.get(PROBE).await?.is_none() {
        return Err(Error::not_found("there is no Sluicer store there"));
    }
    require_empty(target).await?;
    let mut hold = Hold::take(store).await?;
    let copied = copy_held(store, target, &mut hold).await;
    let released = hold.release().await;
    let items = copied?;
    let mut manifest = format!("{HEADING}{VERSION} {}\n", items.len());
    for Item { checksum, bytes, path } in &items {
        let _ = writeln!(manifest, "{checksum:08x} {bytes} {path}");
    }
    target.create(MANIFEST, vec![manifest.into()]).await?;
    released.map(|()| totals(&items))
}

async fn copy_held(store: &Store, target: &Store, hold: &mut Hold) -> Result<Vec<Item>> {
    // What is there already counts whatever its stamp, in case the clock was once set back.
    let mut paths = hold.keep_during(written_until(store, None)).await?;
    let instant = hold.renew().await?;
    while hold.renew().await? <= instant {
        tokio::time::sleep(CLOCK_POLL).await;
    }
    paths.extend(hold.keep_during(written_until(store, Some(instant))).await?);
    let copies = stream::iter(paths).map(async |path| {
        let copied = copy((store, &path), (target, &inside(&path))).await?;
        // A deletion that began before the hold may end after the listing.
        Ok(copied.map(|(checksum, bytes)| Item { checksum, bytes, path }))
    });
    let items: Vec<_> = hold.keep_during(copies.buffered(CONCURRENT_COPIES).try_collect()).await?;
    hold.renew().await.map(|_| items.into_iter().flatten().collect())
}

async fn written_until(store: &Store, instant: Option<SystemTime>) -> Result<BTreeSet<Path>> {
    let wanted = store.objects.list(None).try_filter_map(async |object| {
        let is_data = object.location.as_ref() != PROBE && !object.location.prefix_matches(&HOLDS.into());
        let is_in_time = instant.is_none_or(|instant| SystemTime::from(object.last_modified) <= instant);
        Ok((is_data && is_in_time).then_some(object.location))
    });
    wanted.try_collect().await.map_err(|cause| failed("list", "", &cause))
}

/// Fills an empty store, and calls `adapt` on it. Until that is done, the store does not open, and this can be repeated.
pub async fn restore(backup: &Store, store: &Store, adapt: impl Future<Output = Result<()>>) -> Result<Totals> {
    let manifest = backup.get(MANIFEST).await?;
    let manifest =
        manifest.ok_or_else(|| Error::not_found("there is no finished backup there: it has no [manifest]"))?;
    let items = parse_manifest(&manifest)?;
    let mark = crc32fast::hash(&manifest).to_string();
    if store.get(RESTORING).await?.is_none_or(|begun| begun != mark) {
        require_empty(store).await?;
        store.create(RESTORING, vec![mark.into()]).await?;
    }
    let copies = stream::iter(&items).map(async |Item { checksum, bytes, path }| {
        match copy((backup, &inside(path)), (store, path)).await? {
            Some(found) if found == (*checksum, *bytes) => Ok(()),
            Some(_) => Err(Error::corrupt(format!("[{}] is damaged in the backup", inside(path)))),
            None => Err(Error::corrupt(format!("[{}] is missing from the backup", inside(path)))),
        }
    });
    copies.buffer_unordered(CONCURRENT_COPIES).try_collect::<()>().await?;
    adapt.await?;
    store.delete_now(vec![RESTORING.into()]).await.map(|()| totals(&items))
}

fn parse_manifest(manifest: &[u8]) -> Result<Vec<Item>> {
    let damaged = || Error::corrupt("the backup's [manifest] is damaged");
    let mut lines = str::from_utf8(manifest).map_err(|_| damaged())?.lines();
    let (version, count) =
        lines.next().and_then(|line| line.strip_prefix(HEADING)?.split_once(' ')).ok_or_else(damaged)?;
    check_version(MANIFEST, version.parse().map_err(|_| damaged())?, VERSION)?;
    let item = |line: &str| {
        let mut words = line.splitn(3, ' ');
        let (checksum, bytes) = (u32::from_str_radix(words.next()?, 16).ok()?, words.next()?.parse().ok()?);
        Some(Item { checksum, bytes, path: Path::parse(words.next()?).ok()? })
    };
    lines.map(item).collect::<Option<Vec<_>>>().filter(|items| count.parse() == Ok(items.len())).ok_or_else(damaged)
}

fn inside(path: &Path) -> Path {
    Path::from("objects").parts().chain(path.parts()).collect()
}

async fn require_empty(store: &Store) -> Result<()> {
    let is_data = |path: &Path| path.as_ref() != PROBE && !path.prefix_matches(&FORMATS.into());
    let other = store.objects.list(None).try_filter(|object| std::future::ready(is_data(&object.location)));
    match other.boxed().try_next().await.map_err(|cause| failed("list", "", &cause))? {
        Some(object) => {
            Err(Error::already_exists(format!("the destination is not empty: it has [{}]", object.location)))
        }
        None => Ok(()),
    }
}

/// Returns the object's checksum and size, or `None` if it is not there.
async fn copy(from: (&Store, &Path), to: (&Store, &Path)) -> Result<Option<(u32, u64)>> {
    let copied = async {
        let mut chunks = match from.0.objects.get(from.1).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found?.into_stream(),
        };
        let mut writer = BufWriter::new(to.0.objects.clone(), to.1.clone()).with_max_concurrency(2);
        let (mut checksum, mut bytes) = (crc32fast::Hasher::new(), 0);
        while let Some(chunk) = chunks.try_next().await? {
            checksum.update(&chunk);
            bytes += chunk.len() as u64;
            writer.put(chunk).await?;
        }
        Ok::<_, object_store::Error>(Some((writer, (checksum.finalize(), bytes))))
    };
    let Some((mut writer, summary)) = copied.await.map_err(|cause| failed("copy", from.1.as_ref(), &cause))? else {
        return Ok(None);
    };
    writer.shutdown().await.map_err(|cause| failed("write", to.1.as_ref(), &cause)).map(|()| Some(summary))
}

fn totals(items: &[Item]) -> Totals {
    Totals { objects: items.len() as u64, bytes: items.iter().map(|item| item.bytes).sum() }
}

#[cfg(test)]
mod tests {
    use sluicer_error::Kind;

    use super::*;
    use crate::faults::FaultyStore;

    #[tokio::test]
    async fn a_restore_refuses_a_damaged_backup_and_a_store_in_use_and_can_be_repeated() {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("file://{}", folder.path().display());
        let [store, backup] = [0, 1].map(|seed| FaultyStore::new(seed).store());
        for (path, content) in [(PROBE, "id"), ("a/1", "one"), ("b/two words", "two")] {
            store.create(path, vec![content.into()]).await.unwrap();
        }
        assert_eq!(back_up(&store, &backup).await.unwrap(), Totals { objects: 2, bytes: 6 });
        assert_eq!(back_up(&store, &backup).await.unwrap_err().kind(), Kind::AlreadyExists);
        let into = async |store: &Store| restore(&backup, store, async { Ok(()) }).await;
        assert_eq!(into(&store).await.unwrap_err().kind(), Kind::AlreadyExists);

        let restored = Store::open(&url).await.unwrap();
        backup.objects.put(&"objects/a/1".into(), "0ne".into()).await.unwrap();
        assert_eq!(into(&restored).await.unwrap_err().reason(), "[objects/a/1] is damaged in the backup");
        assert!(Store::open(&url).await.unwrap_err().reason().contains("restore"));
        backup.objects.put(&"objects/a/1".into(), "one".into()).await.unwrap();
        into(&restored).await.unwrap();
        let reopened = Store::open(&url).await.unwrap();
        assert_eq!(reopened.get("a/1").await.unwrap().unwrap(), "one");
        assert_eq!(reopened.get("b/two words").await.unwrap().unwrap(), "two");
    }
}
