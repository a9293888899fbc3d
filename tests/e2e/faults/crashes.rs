//! Seeded runs. Each takes random steps on a store in trouble, dies on one side of one commit, recovers and goes on.
//!
//! The seed fixes the steps, the kinds of trouble and the place of the crash. Which calls meet trouble also depends on
//! how the server's threads take turns.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::prelude::*;

use super::client::Client;
use super::referee::{Commit, Referee, Side, Trouble};
use super::server::{ROLES, Server, copy_folder, eventually};
use super::step::Kind::{self, *};
use super::step::Step;

/// Each commit, with steps that lead to it. A merge follows a seal, so that it has nothing to seal itself.
const COMMITS: [(Commit, &[Kind]); 18] = [
    (Commit::Journal, &[Write]),
    (Commit::SealSegment, &[Write, Seal]),
    (Commit::SealEntry, &[Write, Seal]),
    (Commit::SealManifest, &[Write, Seal]),
    (Commit::CompactionSegment, &[Seal, Write, Seal, Merge]),
    (Commit::CompactionEntry, &[Seal, Write, Seal, Merge]),
    (Commit::CleanUpJournal, &[Write, Seal]),
    (Commit::CleanUpSegment, &[Seal, Write, Seal, Merge]),
    (Commit::CleanUpIndex, &[Scratch, Scratch]),
    (Commit::Catalog, &[Define]),
    (Commit::EnrichSwap, &[Rename, Execute]),
    (Commit::Checkpoint, &[Write, CatchUp]),
    (Commit::CheckpointOutput, &[Write, CatchUp]),
    (Commit::UploadPrepare, &[Upload]),
    (Commit::UploadDecision, &[Upload]),
    (Commit::UploadPublish, &[Upload]),
    (Commit::ReplayWrite, &[Write, Replay]),
    (Commit::ReplayRemoval, &[Write, Replay]),
];
const PLACES: u64 = 2 * COMMITS.len() as u64;
const TROUBLES: [Trouble; 5] =
    [Trouble::Fails, Trouble::Stalls, Trouble::FillsUp, Trouble::FailsAfterSucceeding, Trouble::SucceedsLate];

#[test]
fn nothing_is_lost_on_either_side_of_any_commit() {
    run_all(0..PLACES, 2);
}

/// What has really happened.
#[derive(Default)]
struct Tally {
    crashes: BTreeMap<Commit, [u64; 2]>,
    troubles: BTreeMap<Trouble, u64>,
    failed_seeds: Vec<u64>,
}

pub fn run_all(seeds: Range<u64>, runs_for_each_core: usize) {
    let (origin, started) = (Server::started(), Instant::now());
    let mut client = Client::set_up(&origin, "sales", 0);
    client.take(&origin, &[Upload, Write, Seal, Write]);
    let indices = ["sales", "sales-totals"].map(|index| origin.uuid(index));
    origin.process.kill();

    let (waiting, tally) = (Mutex::new(seeds.clone()), Mutex::new(Tally::default()));
    let next_seed = || waiting.lock().next();
    let work = || {
        while let Some(seed) = next_seed() {
            let run = || Run::new(seed, &origin, &client, &indices).play(seed, &tally);
            if catch_unwind(AssertUnwindSafe(run)).is_err() {
                eprintln!("Seed {seed} failed. To repeat it: SLUICER_SEED={seed} SLUICER_SEEDS=1 SLUICER_KILLS=0");
                tally.lock().failed_seeds.push(seed);
            }
        }
    };
    let workers = runs_for_each_core * thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));

    let Tally { crashes, troubles, failed_seeds } = tally.into_inner();
    println!("Seeds {seeds:?} took {:.0?}. Crashes before and after each commit: {crashes:?}", started.elapsed());
    println!("Trouble in the store: {troubles:?}");
    assert!(failed_seeds.is_empty(), "these seeds failed: {failed_seeds:?}");
    if seeds.end - seeds.start >= PLACES {
        assert_eq!(crashes.values().flatten().filter(|count| **count > 0).count() as u64, PLACES);
        assert_eq!(troubles.len(), TROUBLES.len());
    }
}

struct Run {
    server: Server,
    referee: Referee,
    client: Client,
    random: StdRng,
    troubles: Vec<Trouble>,
}

impl Run {
    fn new(seed: u64, origin: &Server, client: &Client, indices: &[String; 2]) -> Self {
        let (mut server, mut client, mut random) = (Server::new(), client.clone(), StdRng::seed_from_u64(seed));
        copy_folder(&origin.path("store"), &server.path("store"));
        let referee = Referee::of(&mut server, random.random());
        referee.plan().indices.clone_from(indices);
        client.random = StdRng::from_rng(&mut random);
        let troubles = TROUBLES.into_iter().filter(|_| random.random()).collect();
        server.start();
        Self { server, referee, client, random, troubles }
    }

    fn play(mut self, seed: u64, tally: &Mutex<Tally>) {
        let (commit, steps) = COMMITS[(seed % PLACES / 2) as usize];
        let side = [Side::Before, Side::After][(seed % 2) as usize];
        self.wander();
        self.crash_at(commit, side, steps);
        self.wander();
        self.calm_down();
        self.client.check(&self.server);

        let mut tally = tally.lock();
        tally.crashes.entry(commit).or_default()[side as usize] += 1;
        self.referee.plan().caused.iter().for_each(|(kind, count)| *tally.troubles.entry(*kind).or_default() += count);
    }

    fn wander(&mut self) {
        for _ in 0..self.random.random_range(1..6) {
            let kind = Kind::random(&mut self.random);
            self.take(kind);
        }
    }

    /// Returns once the server has died there and recovered.
    fn crash_at(&mut self, commit: Commit, side: Side, steps: &[Kind]) {
        let (last, first) = steps.split_last().unwrap();
        for _ in 0..20 {
            first.iter().for_each(|kind| self.take(*kind));
            self.referee.plan().target = Some((commit, side));
            self.take(*last);
            // Some commits are made in the background.
            let started = Instant::now();
            while self.referee.plan().target.is_some() && started.elapsed() < Duration::from_secs(1) {
                thread::sleep(Duration::from_millis(10));
            }
            if self.referee.plan().target.take().is_some() {
                continue;
            }
            if self.server.process.was_killed() {
                self.restart();
                self.client.check_reads(&self.server);
            }
            return;
        }
        panic!("the steps never led to {commit:?}");
    }

    fn take(&mut self, kind: Kind) {
        let (step, mut failures) = (self.client.plan(kind), 0);
        eventually(|| {
            if failures < 4 {
                self.referee.plan().troubles.clone_from(&self.troubles);
            }
            self.referee.plan().step = Some(kind);
            self.client.send(&self.server, &step).inspect_err(|_| {
                failures += 1;
                self.after_failure(&step);
            })
        });
    }

    fn after_failure(&mut self, step: &Step) {
        self.calm_down();
        let may_die = self.referee.plan().target.is_some();
        if self.server.process.was_killed() {
            self.restart();
        } else if may_die || self.random.random() {
            // A look would settle what is in doubt, and the retry must cope without that too.
            return;
        }
        self.client.check_in_doubt(&self.server, step);
    }

    fn calm_down(&self) {
        let mut plan = self.referee.plan();
        (plan.troubles, plan.full_for) = (Vec::new(), 0);
    }

    fn restart(&mut self) {
        self.calm_down();
        for role in ROLES.iter().filter(|_| self.random.random_bool(0.3)) {
            std::fs::remove_dir_all(self.server.path(role)).unwrap();
        }
        self.server.start();
    }
}
