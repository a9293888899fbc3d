//! The state of a search's aggregations.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use sluicer_error::Result;

use crate::codec::{Reader, Writer};
use crate::level::Accumulators;
use crate::outcome::Finish;
use crate::plan::Purpose;
use crate::scan::{MemoryLimit, Scan, for_each_chunk};
use crate::source::Vocabulary;
use crate::store::{Group, Sign, Store};
use crate::{Part, Plan, Reply};

/// The one group that the top level has.
const ROOT: Group = 1;

/// After an error, a state must be dropped.
pub struct State {
    plan: Arc<Plan>,
    limit: MemoryLimit,
    top: Accumulators,
    vocabularies: Vec<Vocabulary>,
}

impl State {
    /// Past `memory_limit` bytes, updates and merges fail with a `circuit_breaking_exception`.
    pub fn new(plan: &Arc<Plan>, memory_limit: usize) -> Self {
        let mut top = Accumulators::new(&plan.top);
        top.resize(ROOT as usize + 1);
        let vocabularies = plan.needs.vocabularies.iter().map(|source| Vocabulary::new(source)).collect();
        Self { plan: plan.clone(), limit: MemoryLimit(memory_limit), top, vocabularies }
    }

    /// Adds the rows of `part` that are set in `matched`.
    pub fn update(&mut self, part: &dyn Part, matched: &BooleanBuffer) -> Result<()> {
        let scan = Scan::new(part, self.limit);
        for_each_chunk(matched, ROOT, |selection| {
            self.top.update(&scan, selection, false)?;
            self.limit.check(self.memory())
        })?;
        if !self.plan.needs_all_rows() {
            return Ok(());
        }
        for_each_chunk(&part.live()?, ROOT, |selection| {
            self.top.update(&scan, selection, true)?;
            for (terms, source) in self.vocabularies.iter_mut().zip(&self.plan.needs.vocabularies) {
                terms.learn(source, &scan, selection.rows)?;
            }
            self.limit.check(self.memory())
        })
    }

    /// For a state of the same request, in any process.
    pub fn encode(&self) -> Vec<u8> {
        self.message(false)
    }

    /// Only for a state that was made from the very same [`Plan`], which can merge it much faster.
    pub fn encode_for_same_plan(&self) -> Vec<u8> {
        self.message(true)
    }

    fn message(&self, is_for_same_plan: bool) -> Vec<u8> {
        let mut message = Vec::new();
        let mut out = Writer::sharing(&mut message, is_for_same_plan);
        self.top.encode(ROOT, &mut out);
        self.vocabularies.iter().for_each(|terms| terms.encode(&mut out));
        message
    }

    /// Adds what another state of the same plan encoded.
    pub fn merge(&mut self, message: &[u8]) -> Result<()> {
        let mut input = Reader::new(message)?;
        _ = self.top.merge(ROOT, &mut input, Sign::Add)?;
        self.vocabularies.iter_mut().try_for_each(|terms| terms.merge(&mut input))?;
        input.finish()?;
        self.limit.check(self.memory())
    }

    /// In bytes.
    pub fn memory(&self) -> usize {
        self.top.memory() + self.vocabularies.iter().map(Vocabulary::memory).sum::<usize>()
    }

    /// Fails with a `too_many_buckets_exception` past [`MAX_BUCKETS`](crate::MAX_BUCKETS).
    pub fn finish(&self) -> Result<Reply<'_>> {
        self.top.finish(ROOT, &Finish::new(Purpose::Search, &self.vocabularies)).map(Reply)
    }
}
