//! Random writes, loads, seals, merges, crashes and store failures, compared with a map.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use sluicer_journal::faults::Faults;
use sluicer_proto::internal::shard::v1::{Clash, Outcome, PrepareRequest, RowSet, StageRequest, VersionType};
use sluicer_segment::Detail;
use tokio::task::JoinSet;

use super::*;
use crate::shard::fate::Fate;

const FAULTS: Faults = Faults { before_write: 0.1, after_write: 0.1, late_write: 0.1, read: 0.05 };
const IDS: u32 = 25;

#[derive(Clone, Default)]
struct Model {
    documents: Documents,
    /// A test is over long before a deletion is forgotten.
    deleted_versions: BTreeMap<String, i64>,
    cursor: u64,
    /// The set of each row that a load stored, by sequence number.
    sets: BTreeMap<i64, String>,
}

/// A load on its way.
struct Load {
    name: String,
    set: String,
    clash: Clash,
    rows: Vec<StagedRow>,
    is_prepared: bool,
}

#[derive(Clone)]
struct StagedRow {
    id: String,
    source: String,
    version: i64,
    deletes: bool,
}

impl Model {
    fn version(&self, id: &str) -> Option<i64> {
        self.documents.get(id).map(|document| document.version).or(self.deleted_versions.get(id).copied())
    }

    /// Removes the load's set, and then applies its rows one after another.
    fn publish(&mut self, load: &Load) {
        self.documents.retain(|_, document| self.sets.get(&document.seq_no) != Some(&load.set));
        let mut deleting = Vec::new();
        for (seq_no, StagedRow { id, source, version, deletes }) in (self.cursor as i64..).zip(load.rows.clone()) {
            match (load.clash, self.documents.get(&id)) {
                (Clash::KeepFirst, Some(_)) => continue,
                (Clash::GreatestVersion, Some(old)) if old.version > version => continue,
                _ => self.documents.insert(id, Document { seq_no, version, source }),
            };
            self.sets.insert(seq_no, load.set.clone());
            deleting.extend(deletes.then_some(seq_no));
        }
        self.documents.retain(|_, document| !deleting.contains(&document.seq_no));
        self.cursor += load.rows.len().max(1) as u64;
    }

    fn apply(&mut self, operation: &Operation, source: &str) -> (Outcome, i64, i64) {
        let (id, kind) = (&operation.id, operation.kind());
        let (live, latest) = (self.documents.get(id).map(|document| document.seq_no), self.version(id));
        if (kind == OperationKind::Create && live.is_some())
            || (operation.if_seq_no.is_some() && operation.if_seq_no != live)
            || (operation.version.is_some() && operation.version <= latest)
        {
            return (Outcome::Unspecified, 0, 0);
        }
        let (seq_no, version) = (self.cursor as i64, operation.version.unwrap_or(latest.unwrap_or(0) + 1));
        self.cursor += 1;
        let outcome = if kind == OperationKind::Delete {
            self.deleted_versions.insert(id.clone(), version);
            self.documents.remove(id).map_or(Outcome::NotFound, |_| Outcome::Deleted)
        } else {
            let document = Document { seq_no, version, source: source.into() };
            self.documents.insert(id.clone(), document).map_or(Outcome::Created, |_| Outcome::Updated)
        };
        (outcome, seq_no, version)
    }
}

struct Run {
    rig: Rig,
    random: StdRng,
    model: Model,
    history: Vec<Model>,
    named_cursor: Option<u64>,
    answered: Vec<(AppendRequest, AppendResponse)>,
    /// The last check's snapshot, which must stay as it was.
    held: (Arc<Vec<Part>>, Documents),
    background: JoinSet<Result<()>>,
    loads: Vec<Load>,
}

impl Run {
    async fn step(&mut self, step: usize) {
        match self.random.random_range(0..130) {
            100..120 => self.advance_a_load(step).await,
            120..130 => self.end_a_load().await,
            0..50 => self.write(step).await,
            50..75 => self.start_background_work().await,
            75..79 => self.crash().await,
            79..84 => self.move_cursor().await,
            84..88 => self.repeat_a_request().await,
            88..93 => drop(self.background.join_next().await.map(Result::unwrap)),
            _ => self.check().await,
        }
    }

    fn random_operation(&mut self) -> Operation {
        let kinds = [OperationKind::Index, OperationKind::Index, OperationKind::Create, OperationKind::Delete];
        let id = format!("id{}", self.random.random_range(0..IDS));
        let mut operation = operation(*kinds.choose(&mut self.random).unwrap(), &id);
        match self.random.random_range(0..8) {
            0 => operation.if_seq_no = Some(self.model.documents.get(&id).map_or(0, |document| document.seq_no)),
            1 => {
                let version = self.model.version(&id).unwrap_or(1) + self.random.random_range(0..3);
                (operation.version, operation.version_type) = (Some(version), VersionType::External.into());
            }
            _ => {}
        }
        operation
    }

    async fn write(&mut self, step: usize) {
        let (generated, count) = (self.random.random_bool(0.15), self.random.random_range(1..8));
        let operations: Vec<_> = (0..count)
            .map(|n| match generated {
                true => operation(OperationKind::Generated, &format!("new{step}-{n}")),
                false => self.random_operation(),
            })
            .collect();
        let source = format!("source{step}");
        let mut request = AppendRequest { request_id: source.clone(), ..request(operations.clone(), &source) };
        request.operations.retain(|_| !generated);
        let Some(response) = self.send(&request).await else { return };

        assert_eq!(response.first_seq_no, self.model.cursor as i64);
        let expected: Vec<_> = operations.iter().map(|operation| self.model.apply(operation, &source)).collect();
        let results: Vec<_> = response.results.iter().map(|r| (r.outcome(), r.seq_no, r.version)).collect();
        assert_eq!(results, if generated { Vec::new() } else { expected });
        self.history.push(self.model.clone());
        self.answered.push((request, response));
    }

    /// Gives up after a plain failure, which must leave no trace. Retries one in doubt, perhaps across a crash.
    async fn send(&mut self, request: &AppendRequest) -> Option<AppendResponse> {
        let mut in_doubt = false;
        loop {
            match self.rig.append(request.clone()).await {
                Ok(response) => return Some(response),
                Err(error) => {
                    assert_eq!(error.kind(), sluicer_error::Kind::Unavailable, "{error}");
                    in_doubt |= error.reason().contains("may still take effect");
                }
            }
            if !in_doubt {
                return None;
            }
            if self.random.random_bool(0.2) {
                self.crash().await;
            }
        }
    }

    /// Starts a load, or stages more rows of one, or prepares it. Any failure abandons it.
    async fn advance_a_load(&mut self, step: usize) {
        let open = self.loads.iter().position(|load| !load.is_prepared).filter(|_| self.random.random_bool(0.85));
        let mut load = open.map(|place| self.loads.remove(place)).unwrap_or_else(|| {
            let clashes = [Clash::Unspecified, Clash::Replace, Clash::KeepFirst, Clash::GreatestVersion];
            let (set, clash) = (format!("set{}", self.random.random_range(0..3)), clashes.choose(&mut self.random));
            Load { name: format!("load{step}"), set, clash: *clash.unwrap(), rows: Vec::new(), is_prepared: false }
        });
        let advanced = match self.random.random_bool(0.35) {
            true => self.prepare(&mut load).await,
            false => self.stage(&mut load, step).await,
        };
        match advanced {
            Ok(()) => self.loads.push(load),
            Err(_) => self.conclude(&load, Fate::Abandoned).await,
        }
    }

    async fn stage(&mut self, load: &mut Load, step: usize) -> Result<()> {
        let (source, rows_before) = (format!("staged{step}"), load.rows.len());
        for number in rows_before..rows_before + self.random.random_range(1..8) {
            let id = match load.clash {
                Clash::Unspecified => format!("{}-{number}", load.set),
                _ => format!("id{}", self.random.random_range(0..IDS)),
            };
            let version = if load.clash == Clash::GreatestVersion { self.random.random_range(1..9) } else { 1 };
            load.rows.push(StagedRow { id, source: source.clone(), version, deletes: self.random.random_bool(0.1) });
        }
        let rows = &load.rows[rows_before..];
        let deletions = (0..).zip(rows).filter(|(_, row)| row.deletes).map(|(number, _)| number);
        let request = StageRequest {
            load: load.name.clone(),
            rows_before: rows_before as u64,
            batch: batch(&rows.iter().map(|row| &*row.id).collect::<Vec<_>>(), &source),
            set: load.set.clone(),
            versions: rows.iter().map(|row| row.version).collect(),
            deletions: bitmap::encode(&deletions.collect()),
            // So many shards leave each no room, and the rows become a segment at once.
            shards: if self.random.random_bool(0.5) { u32::MAX } else { 1 },
            ..StageRequest::default()
        };
        self.rig.try_shard().await?.stage(request, 0).await
    }

    async fn prepare(&mut self, load: &mut Load) -> Result<()> {
        load.is_prepared = true;
        let (sets, rows) =
            (vec![RowSet { name: load.set.clone(), listed: true, ..RowSet::default() }], load.rows.len());
        let request =
            PrepareRequest { shard: None, load: load.name.clone(), rows: rows as u64, sets, clash: load.clash.into() };
        let response = self.rig.try_shard().await?.prepare(request, 0).await?;
        let mut after = self.model.clone();
        after.publish(load);
        let added = after.documents.values().filter(|document| document.seq_no >= self.model.cursor as i64).count();
        let removed = self.model.documents.len() + added - after.documents.len();
        assert_eq!((response.added, response.removed), (added as u64, removed as u64));
        Ok(())
    }

    async fn end_a_load(&mut self) {
        let Some(place) = self.loads.iter().position(|load| load.is_prepared) else { return };
        let load = self.loads.remove(place);
        if self.random.random_bool(0.2) {
            return self.conclude(&load, Fate::Abandoned).await;
        }
        self.conclude(&load, Fate::Committed(1)).await;
        let before = self.model.clone();
        self.model.publish(&load);
        // Versions need only go up, so the model takes the shard's word for how far.
        self.rig.store.set(Faults { read: 0.0, ..FAULTS });
        for (id, stored) in self.rig.documents().await {
            let is_counted = stored.seq_no >= before.cursor as i64 && load.clash != Clash::GreatestVersion;
            let Some(expected) = self.model.documents.get_mut(&id).filter(|_| is_counted) else { continue };
            let replaced = before.documents.get(&id).filter(|_| load.clash == Clash::Replace);
            assert!(stored.version > replaced.map_or(0, |old| old.version));
            expected.version = stored.version;
        }
        self.history.push(self.model.clone());
        self.check().await;
    }

    /// A decision stands, whatever fails or crashes before the shard has acted on it.
    async fn conclude(&mut self, load: &Load, fate: Fate) {
        while async { self.rig.try_shard().await?.conclude(&load.name, fate).await }.await.is_err() {
            if self.random.random_bool(0.3) {
                self.crash().await;
            }
        }
    }

    async fn repeat_a_request(&mut self) {
        let Some((request, first)) = self.answered.choose(&mut self.random) else { return };
        if let Ok(again) = self.rig.append(request.clone()).await {
            assert_eq!(again, AppendResponse { replayed: true, ..first.clone() });
        }
    }

    /// The work overlaps the steps that follow.
    async fn start_background_work(&mut self) {
        let Ok(shard) = self.rig.try_shard().await else { return };
        match self.random.random_range(0..10) {
            0..5 => self.background.spawn(seal(shard)),
            5..7 => self.background.spawn(merge(shard, Effort::Routine)),
            7 => self.background.spawn(merge(shard, Effort::Forced)),
            _ => self.background.spawn(tidy(shard)),
        };
    }

    async fn crash(&mut self) {
        self.background.shutdown().await;
        let old = Arc::downgrade(&self.rig.registry.env);
        (self.rig, self.held) = (self.rig.restarted(), Default::default());
        // Staged segments are written by tasks of their own, and a dead process has none.
        while old.strong_count() > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        if self.random.random_bool(0.5) {
            self.rig.registry.env.working.forget(FOLDER).await;
        }
    }

    async fn move_cursor(&mut self) {
        let position = self.random.random_bool(0.7).then_some(self.model.cursor);
        let attempt = async |shard: Arc<Shard>| match position {
            Some(_) => shard.set_cursor("feed".into(), position).await,
            None => shard.drop_cursor("feed".into()).await,
        };
        while async { attempt(self.rig.try_shard().await?).await }.await.is_err() {}
        self.named_cursor = position;
    }

    async fn check(&mut self) {
        self.rig.store.set(Faults { read: 0.0, ..FAULTS });
        let (shard, expected) = (self.rig.shard().await, &self.model.documents);
        assert_eq!(&self.rig.documents().await, expected);
        assert_eq!(shard.state.read().stats().docs, expected.len() as u64);

        let (parts, then) = std::mem::replace(&mut self.held, (shard.snapshot(None).1, expected.clone()));
        assert_eq!(read(&parts, parts.iter().map(|part| part.live_from(0))).await, then);

        let listed = shard.list_sets(&[]).await.unwrap();
        for (set, rows) in listed.sets.iter().zip(listed.rows) {
            let members = expected.values().filter(|document| self.model.sets.get(&document.seq_no) == Some(&set.name));
            assert_eq!(rows, members.count() as u64);
        }

        let ids = expected.keys().chain(self.model.deleted_versions.keys());
        let ids: Vec<_> = ids.map(String::as_str).chain(["unknown"]).collect();
        for (id, found) in ids.iter().zip(shard.find(&ids, Detail::Source).await.unwrap()) {
            let found = found.map(|found| (found.seq_no, found.version, found.source));
            assert_eq!(found, expected.get(*id).map(|d| (d.seq_no, d.version, d.source.clone().into())));
        }

        let at_named_cursor = self.history.iter().find(|past| Some(past.cursor) == self.named_cursor);
        for past in self.history.choose_multiple(&mut self.random, 2).chain(at_named_cursor) {
            let without = |all: &Documents, others: &Documents| -> Documents {
                all.clone().into_iter().filter(|(id, document)| others.get(id) != Some(document)).collect()
            };
            match changes(&shard, past.cursor).await {
                Some(feed) => {
                    assert_eq!(feed, (without(expected, &past.documents), without(&past.documents, expected)))
                }
                None => assert!(self.named_cursor.is_none_or(|named| past.cursor < named)),
            }
        }
        self.rig.store.set(FAULTS);
    }

    /// With a healthy store, the shard ends with no file and no deleted row that it does not need.
    async fn finish(mut self) {
        self.check().await;
        self.rig.store.set(Faults::default());
        // This lands a write that is still on its way.
        self.rig.store.store().create("other", Vec::new()).await.unwrap();
        self.crash().await;
        let shard = self.rig.shard().await;
        for load in shard.loads().keys() {
            shard.conclude(load, Fate::Abandoned).await.unwrap();
        }
        shard.set_cursor("feed".into(), None).await.unwrap();
        shard.drop_cursor("feed".into()).await.unwrap();
        seal(shard.clone()).await.unwrap();
        merge(shard.clone(), Effort::Forced).await.unwrap();
        tidy(shard.clone()).await.unwrap();

        let stats = shard.state.read().stats();
        assert_eq!((stats.deleted, stats.unsealed_rows, stats.cursor), (0, 0, self.model.cursor));
        assert_eq!(self.rig.files("segments").await.len() as u64, stats.segments);
        assert_eq!(self.rig.registry.env.unsealed.total(), 0);
        assert_eq!(self.rig.restarted().documents().await, self.model.documents);
    }
}

/// `SLUICER_SEEDS=1000` makes a long run.
#[tokio::test]
async fn a_shard_agrees_with_a_map_through_loads_seals_merges_crashes_and_faults() {
    for seed in 0..std::env::var("SLUICER_SEEDS").map_or(8, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let mut run = Run {
            rig: Rig::new(seed, Limits { merge_parts: 3, ..Limits::default() }),
            random: StdRng::seed_from_u64(seed),
            model: Model::default(),
            history: vec![Model::default()],
            named_cursor: None,
            answered: Vec::new(),
            held: Default::default(),
            background: JoinSet::new(),
            loads: Vec::new(),
        };
        run.rig.store.set(FAULTS);
        for step in 0..320 {
            run.step(step).await;
        }
        run.finish().await;
    }
}
