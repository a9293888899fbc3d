//! Counts of lookups, from this node and from the reports of ingest nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sluicer_catalog::EnrichTable;
use sluicer_error::{Error, Result};
use sluicer_proto::enrich::v1 as pb;
use sluicer_proto::internal::enrich::v1::{PolicyCounts, ReportRequest};
use sluicer_rpc::error_to_proto;
use sluicer_rpc::metrics::{Reading, label};

use crate::Enrich;
use crate::table::Table;

#[derive(Default)]
pub struct Stats {
    policies: Mutex<BTreeMap<String, PolicyStats>>,
    caches: Mutex<BTreeMap<String, pb::CacheStats>>,
}

#[derive(Clone, Default)]
struct PolicyStats {
    hits: u64,
    misses: u64,
    /// Why the live table with this uuid is falling behind.
    problem: Option<(String, Error)>,
    behind_since: Option<Instant>,
}

impl Stats {
    pub fn count(&self, PolicyCounts { policy, hits, misses }: PolicyCounts) {
        let mut policies = self.policies.lock();
        let stats = policies.entry(policy).or_default();
        stats.hits += hits;
        stats.misses += misses;
    }

    pub fn report(&self, report: ReportRequest) {
        report.policies.into_iter().for_each(|counts| self.count(counts));
        self.caches.lock().extend(report.cache.map(|cache| (cache.node.clone(), cache)));
    }

    /// Lasts until there is [no problem](Self::set_problem).
    pub fn fall_behind(&self, policy: &str) {
        self.policies.lock().entry(policy.into()).or_default().behind_since.get_or_insert_with(Instant::now);
    }

    pub fn set_problem(&self, policy: &str, table: &Table, problem: Option<Error>) {
        let mut policies = self.policies.lock();
        let PolicyStats { problem: known, behind_since, .. } = policies.entry(policy.into()).or_default();
        *behind_since = problem.as_ref().map(|_| behind_since.unwrap_or_else(Instant::now));
        if let (None, Some(error)) = (&known, &problem) {
            tracing::warn!(policy, %error, "a live enrich table cannot follow its sources");
        }
        *known = problem.map(|error| (table.uuid.clone(), error));
    }

    pub fn forget(&self, policy: &str) {
        self.policies.lock().remove(policy);
    }
}

impl Enrich {
    /// For each live table of this node, the seconds for which it has been behind.
    pub fn lags(&self) -> Vec<Reading> {
        let policies = self.stats.policies.lock().clone();
        let is_live =
            |policy: &str| matches!(self.table_if_open(policy), Some(Ok(own)) if own.maker.recipe.policy.live);
        let live = policies.into_iter().filter(|(policy, _)| is_live(policy));
        let seconds = |since: Option<Instant>| since.map_or(0.0, |since| since.elapsed().as_secs_f64());
        live.map(|(policy, stats)| (seconds(stats.behind_since), Some(label("policy", policy)))).collect()
    }

    pub async fn describe_stats(self: &Arc<Self>) -> Result<pb::GetStatsResponse> {
        let snapshot = self.catalog.current().await?;
        self.reconcile(&snapshot)?;
        let mut tables = Vec::new();
        for (policy, record) in snapshot.list::<EnrichTable>()?.into_iter().filter(|(policy, _)| self.node.owns(policy))
        {
            let PolicyStats { hits, misses, problem, .. } =
                self.stats.policies.lock().get(policy).cloned().unwrap_or_default();
            let opened = self.table_if_open(policy).transpose();
            let problem = problem.filter(|(uuid, _)| *uuid == record.uuid).map(|(_, error)| error);
            let error = opened.as_ref().err().or(problem.as_ref()).map(error_to_proto);
            let table = opened.ok().flatten();
            let state = table.as_ref().map(|table| table.state()).unwrap_or_default();
            tables.push(pb::TableStats {
                policy: policy.into(),
                index: record.index.clone(),
                rows: state.rows,
                bytes: state.bytes,
                held_whole: table.as_ref().is_some_and(|table| table.is_held()),
                live: table.is_some_and(|table| table.maker.recipe.policy.live),
                hits,
                misses,
                error,
            });
        }
        let executing = self.executions.unfinished().iter().map(|execution| execution.describe()).collect();
        Ok(pb::GetStatsResponse { executing, tables, caches: self.stats.caches.lock().values().cloned().collect() })
    }
}
