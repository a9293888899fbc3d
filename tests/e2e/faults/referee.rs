//! Oversees every call that a server makes to its store: see `sluicer_journal::referee`.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use parking_lot::{Mutex, MutexGuard};
use rand::prelude::*;
use sluicer_journal::referee::{FAIL, GO_ON, NO_SPACE, records};

use super::server::{Process, Server};
use super::step::Kind;

/// The chance that a call meets trouble.
const TROUBLE: f64 = 0.06;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Commit {
    Journal,
    SealSegment,
    SealEntry,
    SealManifest,
    CompactionSegment,
    CompactionEntry,
    CleanUpJournal,
    CleanUpSegment,
    CleanUpIndex,
    Catalog,
    EnrichSwap,
    Checkpoint,
    CheckpointOutput,
    UploadPrepare,
    UploadDecision,
    UploadPublish,
    ReplayWrite,
    ReplayRemoval,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Before,
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Fails,
    Stalls,
    FillsUp,
    FailsAfterSucceeding,
    /// A write reports failure, and takes effect just before the next one.
    SucceedsLate,
}

pub struct Plan {
    /// Where to kill the server. It is taken when that is done.
    pub target: Option<(Commit, Side)>,
    pub troubles: Vec<Trouble>,
    /// How many of the next writes find no space.
    pub full_for: u32,
    /// The step in progress, and the uuids of the client's sales and totals. They tell some commits apart.
    pub step: Option<Kind>,
    pub indices: [String; 2],
    pub caused: BTreeMap<Trouble, u64>,
    random: StdRng,
    late: Option<Call>,
    is_over: bool,
}

struct Call {
    verb: String,
    path: String,
    content: Vec<u8>,
}

pub struct Referee(Arc<Shared>);

struct Shared {
    plan: Mutex<Plan>,
    process: Process,
    store: PathBuf,
}

impl Referee {
    /// Call it before the server starts. At first, it lets everything pass.
    pub fn of(server: &mut Server, seed: u64) -> Self {
        let (store, random) = (server.path("store"), StdRng::seed_from_u64(seed));
        server.arguments = vec![format!("--store=refereed://{}", store.display()), "--commit-interval=0".into()];
        let listener = UnixListener::bind(store.with_extension("referee")).unwrap();
        let (target, troubles, full_for, step, indices, caused, late, is_over) = Default::default();
        let plan = Mutex::new(Plan { target, troubles, full_for, step, indices, caused, random, late, is_over });
        let referee = Self(Arc::new(Shared { plan, process: server.process.clone(), store }));
        let shared = referee.0.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !shared.plan.lock().is_over) {
                let shared = shared.clone();
                // An error means that the server has gone.
                thread::spawn(move || shared.oversee(&socket).ok());
            }
        });
        referee
    }

    pub fn plan(&self) -> MutexGuard<'_, Plan> {
        self.0.plan.lock()
    }
}

impl Drop for Referee {
    fn drop(&mut self) {
        self.plan().is_over = true;
        UnixStream::connect(self.0.store.with_extension("referee")).ok();
    }
}

impl Shared {
    fn oversee(&self, mut socket: &UnixStream) -> io::Result<()> {
        let call = Call::read(socket)?;
        let (commit, trouble, is_full) = self.plan.lock().judge(&call);
        self.kill_at(commit, Side::Before);
        if call.verb == "put" {
            self.land_late_write()?;
        }
        match trouble {
            _ if is_full => return socket.write_all(&[NO_SPACE]),
            Some(Trouble::Fails) => return socket.write_all(&[FAIL]),
            Some(Trouble::SucceedsLate) => {
                self.plan.lock().late = Some(call);
                return socket.write_all(&[FAIL]);
            }
            Some(Trouble::Stalls) => {
                let millis = self.plan.lock().random.random_range(1..300);
                thread::sleep(Duration::from_millis(millis));
            }
            _ => {}
        }
        socket.write_all(&[GO_ON])?;
        socket.read_exact(&mut [0])?;
        self.kill_at(commit, Side::After);
        socket.write_all(&[if trouble == Some(Trouble::FailsAfterSucceeding) { FAIL } else { GO_ON }])
    }

    fn kill_at(&self, commit: Option<Commit>, side: Side) {
        let mut plan = self.plan.lock();
        if plan.target.take_if(|target| Some(*target) == commit.zip(Some(side))).is_some() {
            self.process.kill();
        }
    }

    fn land_late_write(&self) -> io::Result<()> {
        let Some(Call { path, content, .. }) = self.plan.lock().late.take() else { return Ok(()) };
        let (path, mut file) = (self.store.join(path), tempfile::NamedTempFile::new_in(self.store.join(".."))?);
        file.write_all(&content).and_then(|()| fs::create_dir_all(path.parent().unwrap()))?;
        file.persist_noclobber(path).ok();
        Ok(())
    }
}

impl Plan {
    fn judge(&mut self, call: &Call) -> (Option<Commit>, Option<Trouble>, bool) {
        let is_put = call.verb == "put";
        let trouble = self.troubles.choose(&mut self.random).copied().filter(|_| self.random.random_bool(TROUBLE));
        let trouble = trouble.filter(|trouble| match trouble {
            Trouble::FillsUp | Trouble::SucceedsLate => is_put,
            Trouble::FailsAfterSucceeding => is_put || call.verb == "delete",
            Trouble::Fails | Trouble::Stalls => true,
        });
        trouble.inspect(|trouble| *self.caused.entry(*trouble).or_default() += 1);
        if trouble == Some(Trouble::FillsUp) {
            self.full_for = self.random.random_range(1..6);
        }
        let is_full = is_put && self.full_for > 0;
        self.full_for -= u32::from(is_full);
        (self.classify(call), trouble, is_full)
    }

    fn classify(&self, call: &Call) -> Option<Commit> {
        // After its version, a shard's record starts with one of these protobuf tags.
        const WRITE: u8 = 0x0a;
        const REWRITE: u8 = 0x12;
        const PREPARE: u8 = 0x22;
        const PUBLISH: u8 = 0x2a;

        let record = records(&call.path, &call.content).and_then(|records| records.into_iter().next());
        let has = |text: &str| record.as_ref().is_some_and(|record| String::from_utf8_lossy(record).contains(text));
        let parts: Vec<_> = call.path.split('/').collect();
        let [in_sales, in_totals] = self.indices.each_ref().map(|uuid| parts.get(1) == Some(&uuid.as_str()));
        let tag = record.as_ref().and_then(|record| record.get(4).copied());
        Some(match (&*call.verb, &*parts, tag, self.step) {
            ("delete", ["indices", _], ..) => Commit::CleanUpIndex,
            ("delete", ["indices", _, _, "log", _], ..) => Commit::CleanUpJournal,
            ("delete", ["indices", _, _, "segments", _], ..) => Commit::CleanUpSegment,
            ("put", ["catalog", "log", _], ..) if has("-marker") => Commit::Catalog,
            ("put", ["catalog", "log", _], ..) if has("enrich_table/") => Commit::EnrichSwap,
            ("put", ["catalog", "log", _], ..) if has(r#""state":"committed""#) => Commit::UploadDecision,
            ("put", ["transforms", _, "journal", "log", _], Some(_), _) => Commit::Checkpoint,
            ("put", ["indices", _, _, "log", _], Some(WRITE), step) => match step {
                _ if in_totals => Commit::CheckpointOutput,
                Some(Kind::Replay) if in_sales => Commit::ReplayWrite,
                Some(Kind::Replay) => Commit::ReplayRemoval,
                _ if in_sales => Commit::Journal,
                _ => return None,
            },
            ("put", ["indices", _, _, kind, _], tag, step) if in_sales => match (*kind, tag, step?) {
                ("log", Some(PREPARE), _) => Commit::UploadPrepare,
                ("log", Some(PUBLISH), _) => Commit::UploadPublish,
                ("segments", _, Kind::Seal) => Commit::SealSegment,
                ("log", Some(REWRITE), Kind::Seal) => Commit::SealEntry,
                ("snapshots", ..) => Commit::SealManifest,
                ("segments", _, Kind::Merge) => Commit::CompactionSegment,
                ("log", Some(REWRITE), Kind::Merge) => Commit::CompactionEntry,
                _ => return None,
            },
            _ => return None,
        })
    }
}

impl Call {
    fn read(socket: &UnixStream) -> io::Result<Self> {
        let (mut reader, mut line) = (BufReader::new(socket), String::new());
        reader.read_line(&mut line)?;
        let [verb, length, path] = line.trim_end_matches('\n').splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let mut content = vec![0; length.parse().map_err(io::Error::other)?];
        reader.read_exact(&mut content).map(|()| Self { verb: verb.into(), path: path.into(), content })
    }
}
