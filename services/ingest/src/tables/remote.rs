//! Lookups in large tables: one call for a batch's missing keys, and a cache of the answers by version.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use foldhash::HashMap;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use sluicer_document::json;
use sluicer_error::Result;
use sluicer_pipeline::{Lookup, Rows};
use sluicer_proto::enrich::v1::{CacheStats, Key, Matches};
use sluicer_proto::internal::enrich::v1::table_service_client::TableServiceClient;
use sluicer_proto::internal::enrich::v1::{FindRequest, FindResponse, Question, Version};
use sluicer_rpc::{Node, client, error_from_proto, from_status};

use super::{PATIENCE, RETRY_PAUSE, is_passing, out_of_patience};

const CACHE_BYTES: u64 = 64 << 20;
/// What an answer takes besides its text.
const ANSWER_OVERHEAD: usize = 200;
const VERSION_BYTES: usize = 24;

/// The node's cache. A key is a table's version and then a question.
pub struct Remote {
    cache: Cache<Box<[u8]>, Arc<Matches>, Size>,
    hits: AtomicU64,
    misses: AtomicU64,
    requests: AtomicU64,
    request_micros: AtomicU64,
}

#[derive(Clone)]
struct Size;

impl Weighter<Box<[u8]>, Arc<Matches>> for Size {
    fn weight(&self, key: &Box<[u8]>, matches: &Arc<Matches>) -> u64 {
        (ANSWER_OVERHEAD + key.len() + matches.rows.iter().map(|row| size_of::<String>() + row.len()).sum::<usize>())
            as u64
    }
}

impl Default for Remote {
    fn default() -> Self {
        let [hits, misses, requests, request_micros] = Default::default();
        let cache = Cache::with_weighter(CACHE_BYTES as usize / (2 * ANSWER_OVERHEAD), CACHE_BYTES, Size);
        Self { cache, hits, misses, requests, request_micros }
    }
}

impl Remote {
    pub fn stats(&self, node: &str) -> CacheStats {
        let (entries, misses) = (self.cache.len() as u64, self.misses.load(Relaxed));
        CacheStats {
            node: node.into(),
            entries,
            bytes: self.cache.weight(),
            hits: self.hits.load(Relaxed),
            misses,
            evictions: misses.saturating_sub(entries),
            requests: self.requests.load(Relaxed),
            request_millis: self.request_micros.load(Relaxed) / 1000,
        }
    }

    async fn find(&self, node: &Node, request: FindRequest) -> Result<FindResponse> {
        let started = Instant::now();
        let response = loop {
            match client!(node, TableServiceClient).find(request.clone()).await.map_err(from_status) {
                Err(error) if !is_passing(&error) => return Err(error),
                Err(error) if started.elapsed() > PATIENCE => {
                    return Err(out_of_patience(&request.policy, Some(error)));
                }
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
                Ok(response) => break response.into_inner(),
            }
        };
        self.requests.fetch_add(1, Relaxed);
        self.misses.fetch_add(request.questions.len() as u64, Relaxed);
        self.request_micros.fetch_add(started.elapsed().as_micros() as u64, Relaxed);
        Ok(response)
    }
}

/// One batch's questions to one table. All the answers are from `version`.
#[derive(Default)]
pub struct Answers {
    version: Version,
    /// `None` for those that wait to be fetched.
    by_question: HashMap<Box<[u8]>, Option<Arc<Matches>>>,
    cache_key: Vec<u8>,
}

impl Answers {
    pub fn new(version: Version) -> Self {
        Self { version, ..Self::default() }
    }

    fn start_cache_key(&mut self) {
        let Version { generation, epoch, revision } = self.version;
        self.cache_key.clear();
        self.cache_key.extend([generation, epoch, revision].map(u64::to_le_bytes).as_flattened());
    }

    pub fn find<'a>(&mut self, remote: &Remote, request: &Lookup<'a>) -> Result<Option<Rows<'a>>> {
        self.start_cache_key();
        write_question(&mut self.cache_key, request)?;
        let question = &self.cache_key[VERSION_BYTES..];
        let matches = match self.by_question.get(question) {
            Some(known) => known,
            None => {
                let cached = remote.cache.get(&self.cache_key[..]);
                remote.hits.fetch_add(cached.is_some().into(), Relaxed);
                self.by_question.entry(question.into()).or_insert(cached)
            }
        };
        match matches.as_deref() {
            Some(Matches { error: Some(error), .. }) => Err(error_from_proto(error.clone())),
            Some(Matches { rows, .. }) => Ok(Some(
                request.arena.bump().alloc_slice_fill_iter(rows.iter().map(|row| request.arena.str(row).into())),
            )),
            None => Ok(None),
        }
    }

    /// If the table has changed since the earlier answers, everything is asked again in one call.
    pub async fn fetch(&mut self, remote: &Remote, node: &Node, policy: &str) -> Result<()> {
        let mut asks_all = false;
        loop {
            let wanted = self.by_question.iter().filter(|(_, answer)| asks_all || answer.is_none());
            let wanted: Vec<Box<[u8]>> = wanted.map(|(question, _)| question.clone()).collect();
            if wanted.is_empty() {
                return Ok(());
            }
            let questions = wanted.iter().map(|question| read_question(question)).collect();
            let response = remote.find(node, FindRequest { policy: policy.into(), questions }).await?;
            let version = response.version.unwrap_or_default();
            asks_all = version != self.version && wanted.len() < self.by_question.len();
            if asks_all {
                continue;
            }
            self.version = version;
            self.start_cache_key();
            for (question, matches) in wanted.into_iter().zip(response.matches.into_iter().map(Arc::new)) {
                remote.cache.insert([&self.cache_key, &*question].concat().into(), matches.clone());
                self.by_question.insert(question, Some(matches));
            }
            return Ok(());
        }
    }
}

/// A byte for the most rows, a line for the relation, and a line of JSON for each value.
fn write_question(out: &mut Vec<u8>, request: &Lookup<'_>) -> Result<()> {
    out.push(request.max_matches as u8);
    out.extend(request.shape_relation.as_bytes());
    request.values.iter().try_for_each(|value| {
        out.push(b'\n');
        json::write(out, *value)
    })
}

fn read_question(bytes: &[u8]) -> Question {
    let text = String::from_utf8_lossy(&bytes[1..]);
    let mut lines = text.lines().map(String::from);
    let shape_relation = lines.next().unwrap_or_default();
    Question { key: Some(Key { values: lines.collect() }), max_matches: bytes[0].into(), shape_relation }
}
