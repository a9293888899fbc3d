//! One try at a load: reads its files in order, stages their rows, and commits.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::TryStreamExt;
use sluicer_error::{Error, Result};
use sluicer_files::{ColumnType, Documents};
use sluicer_mapping::{ID, Mapping};
use sluicer_proto::ingest::v1::LoadSummary;
use sluicer_proto::internal::shard::v1::PrepareResponse;

use super::columns::{mapping_for, misfits};
use super::ending::renew_forever;
use super::named::{former_holders, refuse_repeats};
use super::open::open;
use super::report::{Client, Report};
use super::request::Request;
use super::rows::{Bad, Read, Reader};
use super::spool::{Spool, Spooled};
use super::staging::Staging;
use crate::write::batch::{LoadRules, non_empty};
use crate::write::{Writer, failures};

/// Enough to keep the CPU pool busy while the piece before them is staged.
const MOST_PIECES_AHEAD: usize = 32;

/// Why an attempt gives no summary.
pub enum Stop {
    /// These columns must be read as text from the start.
    Retype(BTreeSet<String>),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Attempt<'l> {
    writer: &'l Arc<Writer>,
    request: Arc<Request>,
    spool: &'l Spool,
    as_text: &'l BTreeSet<String>,
    /// The mapping before any file added to it.
    first_mapping: Arc<Mapping>,
    staging: Staging,
    report: Report,
    bytes_read: u64,
}

impl<'l> Attempt<'l> {
    pub fn new(
        writer: &'l Arc<Writer>,
        request: Request,
        spool: &'l Spool,
        as_text: &'l BTreeSet<String>,
        client: &Client,
    ) -> Self {
        let staging = Staging::new(writer.clone(), format!("{}-{:08x}", spool.id, rand::random::<u32>()));
        Self {
            writer,
            first_mapping: request.target.mapping.clone(),
            request: Arc::new(request),
            spool,
            as_text,
            staging,
            report: Report::new(client.clone()),
            bytes_read: 0,
        }
    }

    /// Until the commit, `interrupted` can end it.
    pub async fn run(mut self, interrupted: impl Future<Output = Error>) -> Result<LoadSummary, Stop> {
        let (writer, name, request) = (self.writer, self.staging.name.clone(), self.request.clone());
        let mut _claim = None;
        let work = async {
            if request.merges() {
                _claim = Some(writer.claim_for_merging(std::slice::from_ref(&request.target.index.uuid)).await);
            }
            self.prepare().await
        };
        let prepared = tokio::select! {
            prepared = work => prepared,
            error = interrupted => Err(error.into()),
            never = renew_forever(writer, &name) => match never {},
        };
        match prepared {
            Ok(Some(_)) => self.staging.commit().await?,
            _ => self.staging.abandon().await,
        }
        writer.failures_added.notify_one();
        Ok(self.report.finish(&request, prepared?))
    }

    /// Gives `None` if bad rows stop the load.
    async fn prepare(&mut self) -> Result<Option<PrepareResponse>, Stop> {
        let (request, spool) = (self.request.clone(), self.spool);
        if request.merges() {
            // What it builds on must not change, and the claim only keeps this node's loads away.
            self.staging.open_alone(&request.target).await?;
        }
        self.staging.open(&request.target).await?;
        if let Some(mapping) = &request.mapping {
            self.staging.declare(&request.target, mapping.clone())?;
            self.first_mapping = self.staging.mapping_of(&request.target);
            self.staging.enlist(&request.target.index).await?;
        }
        let sets = request.sets(&spool.files);
        if request.accumulates() {
            refuse_repeats(self.writer, &request.target.index, &sets, &spool.files).await?;
        }
        for former in former_holders(self.writer, &request.target, &sets).await? {
            self.staging.open_former(former).await?;
        }
        for ((number, file), set) in spool.files.iter().enumerate().zip(sets.iter().cycle()) {
            // With the uuid, no document that was copied from another index can have one of these ids.
            let seed = format!("{}/{}/{}", request.target.index.uuid, set.name, if set.listed { number } else { 0 });
            if !self.load_file(file, &set.name, seed).await? {
                return Ok(None);
            }
            self.bytes_read += file.bytes;
        }
        Ok(Some(self.staging.prepare(&sets).await?))
    }

    /// Returns whether the load goes on.
    async fn load_file(&mut self, file: &Spooled, set: &str, seed: String) -> Result<bool, Stop> {
        let (documents, request) = (self.open(file).await?, self.request.clone());
        let id_column = non_empty(&request.header.id_column).map(String::from);
        let rules = Arc::new(LoadRules { name: self.staging.name.clone(), id_column });
        let reader = Reader {
            writer: self.writer.clone(),
            request: request.clone(),
            rules,
            pins: self.staging.watch_pins(),
            seed,
        };
        // Rows that are merged must see those before them.
        let ahead = if request.merges() { 1 } else { (2 * rayon::current_num_threads()).min(MOST_PIECES_AHEAD) };
        let rows_before = self.report.rows_read();
        let mut pieces = reader.read(documents.pieces, ahead);
        while let Some((mut read, chunk)) = pieces.try_next().await? {
            let mut sorted = read.sort(self.writer, chunk, &mut self.staging).await?;
            self.report.count(&file.name, &mut sorted);
            if !request.header.keep_going && sorted.bad.iter().any(|bad| bad.is_lost) {
                return Ok(false);
            }
            self.staging.stage(sorted.loads, set).await?;
            self.keep_bad_rows(&read, sorted.bad, file, set).await?;
            let bytes = self.bytes_read as f64 + read.progress * file.bytes as f64;
            self.report.progress(&file.name, bytes / self.spool.bytes().max(1) as f64);
        }
        if self.report.rows_read() == rows_before {
            self.report.warn([format!("{} has no rows", file.name)]);
        }
        Ok(true)
    }

    async fn keep_bad_rows(&mut self, read: &Read, bad: Vec<Bad>, file: &Spooled, set: &str) -> Result<()> {
        if bad.is_empty() {
            return Ok(());
        }
        if !failures::is_enabled(&self.request.target) {
            self.report.warn(["the index has its failure store turned off, so the bad rows were not kept".into()]);
            return Ok(());
        }
        let records = read.records(self.writer, &self.request, bad, &file.name, &mut self.staging).await?;
        self.staging.stage(records, set).await
    }

    /// Also takes what the file's columns say into the mapping and the report.
    async fn open(&mut self, file: &Spooled) -> Result<Documents, Stop> {
        let (path, name) = (file.path.clone(), file.name.clone());
        let (request, mapping, as_text) = (self.request.clone(), self.first_mapping.clone(), self.as_text.clone());
        let opened = tokio::task::spawn_blocking(move || open(&path, &name, &request, &mapping, &as_text));
        let (format, mut documents) = opened.await.map_err(Error::internal)??;
        let (request, columns) = (self.request.clone(), &documents.columns);
        self.report.warn(std::mem::take(&mut documents.notes));
        let mut disputed = self.report.columns.add(columns);
        // As numbers, the keys 1.1 and 1.10 would be one.
        let keys = columns.iter().filter(|column| [&request.header.id_column, ID].contains(&&*column.name));
        disputed.extend(keys.filter(|key| key.kind == ColumnType::Double).map(|key| key.name.clone()));
        if !disputed.is_subset(self.as_text) {
            return Err(Stop::Retype(disputed));
        }
        if request.is_direct() {
            let mapping = self.staging.mapping_of(&request.target);
            self.report.warn(misfits(&mapping, columns));
            if let Some(declared) = mapping_for(&mapping, format, columns) {
                let unfit = |error: Error| {
                    Error::illegal_argument(format!("{}: the index cannot have these columns", file.name))
                        .caused_by(error)
                };
                self.staging.declare(&request.target, declared).map_err(unfit)?;
            }
        }
        Ok(documents)
    }
}
