//! The lookups of one batch.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sluicer_catalog::Snapshot;
use sluicer_error::Result;
use sluicer_pipeline::{Lookup, Rows};

use super::Tables;
use super::remote::Answers;
use super::replica::{Follower, Replica};

/// Answers on one thread at a time, and remembers what it could not answer.
pub struct Lookups {
    tables: Tables,
    snapshot: Arc<Snapshot>,
    pins: RefCell<Vec<Pin>>,
}

/// The one version of a table that the batch sees.
struct Pin {
    follower: Arc<Follower>,
    /// That of the table in the batch's catalog. No older one will do.
    generation: u64,
    replica: Option<Arc<Replica>>,
    answers: Answers,
    /// Misses and hits: those of the current document, which may have to run again, and those before it.
    document_counts: [u64; 2],
    counts: [u64; 2],
}

impl Lookups {
    pub(super) fn new(tables: Tables, snapshot: Arc<Snapshot>) -> Self {
        Self { tables, snapshot, pins: RefCell::default() }
    }

    /// `None` if the rows are not loaded: the document is run again after [`Lookups::fetch_missing`].
    pub fn lookup<'a>(&'a self, request: &Lookup<'a>) -> Result<Option<Rows<'a>>> {
        let mut pins = self.pins.borrow_mut();
        let pin = self.pin(&mut pins, request.policy)?;
        let rows = match pin.replica.as_deref() {
            None => None,
            Some(Replica { held: Some(held), .. }) => Some(held.find(request)?),
            Some(_) => pin.answers.find(&self.tables.0.remote, request)?,
        };
        match &rows {
            Some(rows) => pin.document_counts[usize::from(!rows.is_empty())] += 1,
            None => pins.iter_mut().for_each(|pin| pin.document_counts = [0; 2]),
        }
        Ok(rows)
    }

    /// Prepares for requests to one policy, if its table is held. A failure is left for [`Self::lookup`] to meet.
    pub fn look_ahead(&self, requests: &[&Lookup<'_>]) {
        let mut pins = self.pins.borrow_mut();
        if let Some(Ok(pin)) = requests.first().map(|request| self.pin(&mut pins, request.policy))
            && let Some(Replica { held: Some(held), .. }) = pin.replica.as_deref()
        {
            held.find_together(requests);
        }
    }

    #[inline]
    fn pin<'p>(&self, pins: &'p mut Vec<Pin>, policy: &str) -> Result<&'p mut Pin> {
        if let Some(position) = pins.iter().position(|pin| pin.follower.policy == policy) {
            return Ok(&mut pins[position]);
        }
        let (generation, follower) = (self.snapshot.enrich_table(policy)?.version, self.tables.follower(policy));
        let (replica, answers, document_counts, counts) = Default::default();
        let mut pin = Pin { follower, generation, replica, answers, document_counts, counts };
        pin.follower.replica(generation).into_iter().for_each(|replica| pin.set(replica));
        Ok(pins.push_mut(pin))
    }

    /// Counts the lookups of the last document, since it has not stopped for one.
    pub fn next_document(&self) {
        for pin in self.pins.borrow_mut().iter_mut() {
            let [misses, hits] = std::mem::take(&mut pin.document_counts);
            pin.counts = [pin.counts[0] + misses, pin.counts[1] + hits];
        }
    }

    /// Loads all that was missing, and keeps it for the life of the handle.
    pub async fn fetch_missing(&mut self) -> Result<()> {
        let shared = &self.tables.0;
        for pin in self.pins.get_mut() {
            if pin.replica.is_none() {
                pin.set(pin.follower.wait_for_replica(pin.generation).await?);
            }
            pin.answers.fetch(&shared.remote, &shared.node, &pin.follower.policy).await?;
        }
        Ok(())
    }
}

impl Pin {
    fn set(&mut self, replica: Arc<Replica>) {
        self.answers = Answers::new(replica.version);
        self.replica = Some(replica);
    }
}

impl Drop for Lookups {
    fn drop(&mut self) {
        self.next_document();
        for pin in self.pins.get_mut() {
            for (total, count) in pin.follower.counts.iter().zip(pin.counts) {
                total.fetch_add(count, Ordering::Relaxed);
            }
        }
    }
}
