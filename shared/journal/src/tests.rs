use bytes::Bytes;
use futures::TryStreamExt;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sluicer_error::{Kind, Result};

use crate::faults::{Faults, FaultyStore};
use crate::hold::Hold;
use crate::{Claim, Journal, Store};

/// The journals of these tests hold text, and their state is all of it joined.
async fn open(store: &Store, claim: Claim) -> Result<(Journal, String)> {
    let (journal, recovery) = Journal::open(store, "j", claim).await?;
    let entries: Vec<_> = recovery.entries.try_collect().await?;
    let pieces = recovery.snapshot.into_iter().chain(entries.into_iter().flat_map(|entry| entry.records));
    Ok((journal, String::from_utf8(pieces.flatten().collect()).unwrap()))
}

async fn append(journal: &mut Journal, text: &str) -> Result<u64> {
    journal.append(vec![Bytes::from(text.to_owned())]).await
}

async fn replace(store: &Store, path: &str, bytes: Vec<u8>) {
    store.delete(vec![path.into()]).await.unwrap();
    store.create(path, vec![bytes.into()]).await.unwrap();
}

const SECOND: &str = "j/log/00000000000000000002";

#[tokio::test]
async fn a_local_folder_keeps_snapshots_and_later_entries() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("file://{}/new%20folder", folder.path().display());
    let (mut journal, _) = open(&Store::open(&url).await.unwrap(), Claim::Now).await.unwrap();
    append(&mut journal, "a").await.unwrap();
    journal.snapshot(journal.position(), "A".into()).await.unwrap();
    let long = "c".repeat(100_000);
    journal.append(vec!["b".into(), Bytes::new(), long.clone().into()]).await.unwrap();

    assert!(!folder.path().join("new folder").join(SECOND).exists());
    assert_eq!(open(&Store::open(&url).await.unwrap(), Claim::Now).await.unwrap().1, format!("Ab{long}"));
}

/// A store in a folder, whose journal has a marker and then "a", "b" and "c" in one run.
async fn with_a_run() -> (tempfile::TempDir, Store, Journal) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&format!("file://{}", folder.path().display())).await.unwrap();
    let (mut journal, _) = open(&store, Claim::OnFirstAppend).await.unwrap();
    journal.write_in_runs();
    for text in ["a", "b", "c"] {
        append(&mut journal, text).await.unwrap();
    }
    (folder, store, journal)
}

async fn names_in_log(store: &Store) -> Vec<String> {
    let mut names = Vec::from_iter(store.list("j/log").await.unwrap().into_iter().map(|object| object.name));
    names.sort();
    names.iter().map(|name| name.trim_start_matches('0').into()).collect()
}

#[tokio::test]
async fn a_run_goes_once_a_snapshot_covers_all_of_it() {
    let (_folder, store, mut journal) = with_a_run().await;
    journal.snapshot(3, "AB".into()).await.unwrap();
    assert_eq!(open(&store, Claim::OnFirstAppend).await.unwrap().1, "ABc");
    assert!(Journal::ends_at(&store, "j", 4).await.unwrap() && !Journal::ends_at(&store, "j", 3).await.unwrap());

    let covers = journal.cut();
    append(&mut journal, "d").await.unwrap();
    assert_eq!(names_in_log(&store).await, ["1", "2.run", "5.run"]);
    journal.snapshot(covers, "ABC".into()).await.unwrap();
    assert_eq!(names_in_log(&store).await, ["1", "5.run"]);
    assert_eq!(open(&store, Claim::Now).await.unwrap().1, "ABCd");
}

#[tokio::test]
async fn a_run_that_a_crash_tore_keeps_its_whole_entries_and_damage_to_one_is_named() {
    let (folder, store, _) = with_a_run().await;
    let (name, marker) = (format!("{SECOND}.run"), |number: usize| format!("j/log/{number:020}"));
    let (path, good) = (folder.path().join(&name), store.get(&name).await.unwrap().unwrap().to_vec());
    let is_named = async || open(&store, Claim::OnFirstAppend).await.is_err_and(|error| error.reason().contains(&name));
    for at in 0..good.len() {
        let whole = at / (good.len() / 3);
        for torn in [good[..at].to_vec(), [&good[..at], &vec![0; good.len() - at]].concat()] {
            std::fs::write(&path, torn).unwrap();
            assert_eq!(open(&store, Claim::OnFirstAppend).await.unwrap().1, "abc"[..whole], "at {at}");
        }
        let mut flipped = good.clone();
        flipped[at] ^= 2;
        std::fs::write(&path, flipped).unwrap();
        assert!(is_named().await, "at {at}");
    }

    std::fs::write(&path, &good[..good.len() - 1]).unwrap();
    let (mut heir, _) = open(&store, Claim::Now).await.unwrap();
    append(&mut heir, "d").await.unwrap();
    assert!(store.get(&marker(4)).await.unwrap().is_some());
    // The marker has settled that "c" does not count, even if it arrives after all.
    std::fs::write(&path, &good).unwrap();
    assert_eq!(open(&store, Claim::OnFirstAppend).await.unwrap().1, "abd");
    std::fs::write(&path, &good[..good.len() / 2]).unwrap();
    assert!(is_named().await);
}

#[tokio::test]
async fn a_sector_of_zeros_is_a_tear_only_in_the_last_frame() {
    let (folder, store, mut journal) = with_a_run().await;
    let (path, mut random) = (folder.path().join(format!("{SECOND}.run")), StdRng::seed_from_u64(1));
    let start = std::fs::read(&path).unwrap().len();
    append(&mut journal, &Alphanumeric.sample_string(&mut random, 3000)).await.unwrap();
    let ending_there = std::fs::read(&path).unwrap();
    append(&mut journal, "e").await.unwrap();
    for (good, expected) in [(std::fs::read(&path).unwrap(), None), (ending_there, Some("abc".into()))] {
        for hole in [start..512, 1024..1536] {
            let mut bytes = good.clone();
            bytes[hole].fill(0);
            std::fs::write(&path, bytes).unwrap();
            assert_eq!(open(&store, Claim::OnFirstAppend).await.ok().map(|opened| opened.1), expected);
        }
    }
}

#[tokio::test]
async fn a_run_does_not_grow_while_the_store_is_held_and_a_failed_entry_stays_out() {
    let (folder, store, mut journal) = with_a_run().await;
    let hold = Hold::take(&store).await.unwrap();
    for text in ["d", "e"] {
        append(&mut journal, text).await.unwrap();
    }
    hold.release().await.unwrap();
    append(&mut journal, "f").await.unwrap();
    assert_eq!(names_in_log(&store).await, ["1", "2.run", "5", "6", "7.run"]);

    let (run, aside) = (folder.path().join(format!("j/log/{:020}.run", 7)), folder.path().join("aside"));
    std::fs::rename(&run, &aside).unwrap();
    assert!(append(&mut journal, "x").await.is_err() && !journal.is_in_doubt());
    std::fs::rename(&aside, &run).unwrap();
    append(&mut journal, "g").await.unwrap();
    assert_eq!(open(&store, Claim::Now).await.unwrap().1, "abcdefg");
}

#[tokio::test]
async fn other_stores_are_refused_by_name() {
    assert_eq!(Store::open("gs://b/p").await.unwrap_err().reason(), "Sluicer does not support the store scheme [gs]");
    assert_eq!(Store::open("data").await.unwrap_err().kind(), Kind::Invalid);
}

#[tokio::test]
async fn an_old_writer_stays_fenced_after_trimming() {
    let store = FaultyStore::new(0).store();
    let (mut old, _) = open(&store, Claim::Now).await.unwrap();
    append(&mut old, "a").await.unwrap();
    old.check_owner().await.unwrap();
    let (mut new, _) = open(&store, Claim::Now).await.unwrap();
    append(&mut new, "b").await.unwrap();
    new.snapshot(new.position(), "ab".into()).await.unwrap();

    assert!(new.epoch() > old.epoch());
    assert!(append(&mut old, "x").await.is_err() && old.is_fenced());
    assert!(old.check_owner().await.is_err());
    append(&mut new, "c").await.unwrap();
    assert_eq!(open(&store, Claim::Now).await.unwrap().1, "abc");
}

#[tokio::test]
async fn a_late_claim_on_a_trimmed_number_is_fenced() {
    let store = FaultyStore::new(0).store();
    let (mut owner, _) = open(&store, Claim::Now).await.unwrap();
    let (mut late, _) = open(&store, Claim::OnFirstAppend).await.unwrap();
    append(&mut owner, "a").await.unwrap();
    append(&mut owner, "b").await.unwrap();
    owner.snapshot(owner.position(), "ab".into()).await.unwrap();

    assert!(append(&mut late, "x").await.is_err() && late.is_fenced());
    append(&mut owner, "c").await.unwrap();
    assert_eq!(open(&store, Claim::Now).await.unwrap().1, "abc");
}

#[tokio::test]
async fn damage_gaps_and_newer_formats_are_reported_by_name() {
    let store = FaultyStore::new(0).store();
    let (mut journal, _) = open(&store, Claim::Now).await.unwrap();
    append(&mut journal, "some text").await.unwrap();
    append(&mut journal, "more").await.unwrap();
    let good = store.get(SECOND).await.unwrap().unwrap().to_vec();
    let error_type = async || {
        let error = open(&store, Claim::OnFirstAppend).await.err().unwrap();
        assert!(error.kind() == Kind::Corrupt && error.reason().contains(SECOND), "{error}");
        error.error_type().to_owned()
    };

    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 2;
        for damaged in [flipped, good[..at].to_vec()] {
            replace(&store, SECOND, damaged).await;
            assert_eq!(error_type().await, "corrupt_index_exception");
        }
    }
    let mut newer = good;
    newer[8] = 2;
    let checksum = crc32fast::hash(&newer[8..]);
    newer[4..8].copy_from_slice(&checksum.to_le_bytes());
    replace(&store, SECOND, newer).await;
    assert_eq!(error_type().await, "index_format_too_new_exception");
    store.delete(vec![SECOND.into()]).await.unwrap();
    assert_eq!(error_type().await, "corrupt_index_exception");
}

#[tokio::test]
async fn on_a_failing_store_the_journal_holds_exactly_what_its_writer_was_told() {
    for seed in 0..100 {
        let (faulty, mut random) = (FaultyStore::new(seed), StdRng::seed_from_u64(seed));
        let store = faulty.store();
        let (mut journal, mut expected) = open(&store, Claim::OnFirstAppend).await.unwrap();
        faulty.set(Faults { before_write: 0.2, after_write: 0.2, late_write: 0.2, read: 0.2 });
        for step in 0..40 {
            let text = format!("{step},");
            let mut stored = append(&mut journal, &text).await.is_ok();
            while journal.is_in_doubt() {
                stored = matches!(journal.settle().await, Ok(Some(_)));
            }
            if stored {
                expected += &text;
            }
            if random.random_bool(0.1) {
                journal.snapshot(journal.position(), expected.clone().into()).await.ok();
            }
        }
        faulty.set(Faults::default());
        append(&mut journal, "end").await.unwrap();
        assert_eq!(open(&store, Claim::Now).await.unwrap().1, expected + "end", "seed {seed}");
    }
}
