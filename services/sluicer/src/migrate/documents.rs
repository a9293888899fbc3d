//! Copies the documents of one index or data stream, as they are stored.
//!
//! They have been through their pipelines, so none may run again. Each keeps its id, which makes a second copy harmless.
//! No setting of the index is changed, so a copy that is killed leaves nothing to put right.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{HumanCount, ProgressBar};
use reqwest::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sluicer_catalog::selector;
use sluicer_proto::common::v1::ErrorKind;
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::stream_bulk_response::Answer;
use sluicer_proto::ingest::v1::{Action, BulkRequest, Operation, OperationOptions, StreamBulkRequest};
use sluicer_proto::query::v1::query_service_client::QueryServiceClient;
use sluicer_proto::query::v1::{CountRequest, SearchRequest};
use sluicer_rpc::error_from_proto;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::object::{Key, Kind};
use super::source::Source;
use super::target::{Target, call};
use crate::remote::Remote;

const KEEP_ALIVE: &str = "5m";
const BATCH_BYTES: usize = 8 << 20;
const LISTED_REJECTIONS: usize = 5;

#[derive(Clone, Copy)]
pub struct Copier<'a> {
    pub source: &'a Source,
    pub target: &'a Target,
    pub remote: &'a Remote,
    pub page_size: u16,
    pub overwrites: bool,
}

#[derive(Default)]
pub struct Tally {
    pub in_source: u64,
    pub copied: u64,
    pub rejected: u64,
    pub first_rejections: Vec<String>,
    pub in_target: u64,
}

#[derive(Deserialize)]
struct Page {
    #[serde(rename = "_scroll_id")]
    scroll_id: Option<String>,
    #[serde(rename = "_shards")]
    shards: Value,
    hits: Hits,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Hit>,
    total: Value,
}

#[derive(Deserialize)]
struct Hit {
    #[serde(rename = "_id")]
    id: String,
    #[serde(rename = "_routing")]
    routing: Option<String>,
    #[serde(rename = "_source")]
    source: Option<Box<RawValue>>,
}

impl Copier<'_> {
    pub async fn copy(&self, key: &Key) -> Result<Tally> {
        let skips_stored = key.kind == Kind::DataStream && self.count(key).await? > 0;
        let (batches, requests) = mpsc::channel(2);
        let (in_source, tally) = tokio::try_join!(self.read(key, skips_stored, batches), self.write(key, requests))?;
        Ok(Tally { in_source, in_target: self.count(key).await?, ..tally })
    }

    async fn count(&self, key: &Key) -> Result<u64> {
        let request = CountRequest { indices: Some(selector([&key.name])), ..CountRequest::default() };
        Ok(call!(self.target, QueryServiceClient.count(request)).map_err(|status| self.remote.explain(status))?.count)
    }

    /// Returns the number of documents in the source.
    async fn read(&self, key: &Key, skips_stored: bool, batches: mpsc::Sender<StreamBulkRequest>) -> Result<u64> {
        let first = json!({"size": self.page_size, "sort": ["_doc"], "track_total_hits": true});
        let mut page = self.page(&[&key.name, "_search"], &first).await?;
        let (total, mut read) = (page.hits.total["value"].as_u64().context("the source gave no total")?, 0);
        while !page.hits.hits.is_empty() {
            read += page.hits.hits.len() as u64;
            if skips_stored {
                self.drop_stored(key, &mut page.hits.hits).await?;
            }
            for batch in self.batches(key, page.hits.hits)? {
                if batches.send(StreamBulkRequest { batch: Some(batch) }).await.is_err() {
                    // The call has ended, and `write` has the reason.
                    return Ok(total);
                }
            }
            page = self.page(&["_search", "scroll"], &json!({"scroll_id": page.scroll_id})).await?;
        }
        // It expires otherwise.
        drop(self.source.call(Method::DELETE, &["_search", "scroll"], "", &json!({"scroll_id": page.scroll_id})).await);
        ensure!(read == total, "the source has {total} documents, and sent {read}");
        Ok(total)
    }

    async fn page(&self, path: &[&str], body: &Value) -> Result<Page> {
        let reply = self.source.call(Method::POST, path, &format!("scroll={KEEP_ALIVE}"), body).await?;
        let page: Page = serde_json::from_slice(&reply).context("cannot read the source's documents")?;
        ensure!(page.shards["failed"] == 0, "some of the source's shards failed: {}", page.shards);
        Ok(page)
    }

    /// A data stream notices a repeated id only in its newest index.
    async fn drop_stored(&self, key: &Key, hits: &mut Vec<Hit>) -> Result<()> {
        let ids: Vec<_> = hits.iter().map(|hit| &hit.id).collect();
        let body = json!({"query": {"ids": {"values": ids}}, "size": 10_000, "_source": false}).to_string();
        let request = SearchRequest { indices: Some(selector([&key.name])), body, ..SearchRequest::default() };
        let found =
            call!(self.target, QueryServiceClient.search(request)).map_err(|status| self.remote.explain(status))?;
        let stored: HashSet<_> = found.hits.into_iter().filter_map(|hit| hit.id).collect();
        hits.retain(|hit| !stored.contains(&hit.id));
        Ok(())
    }

    fn batches(&self, key: &Key, hits: Vec<Hit>) -> Result<Vec<BulkRequest>> {
        let action = if self.overwrites && key.kind == Kind::Index { Action::Index } else { Action::Create };
        let (mut batches, mut room) = (Vec::<BulkRequest>::new(), 0);
        for Hit { id, routing, source } in hits {
            let source = source.with_context(|| format!("the source keeps no _source for the document [{id}]"))?;
            let source = Box::<str>::from(source).into_boxed_bytes();
            if source.len() > room {
                let index = key.name.clone();
                batches.push(BulkRequest {
                    index,
                    as_stored: true,
                    skip_failure_store: true,
                    ..BulkRequest::default()
                });
                room = BATCH_BYTES;
            }
            room = room.saturating_sub(source.len());
            let options = routing.map(|routing| Box::new(OperationOptions { routing, ..OperationOptions::default() }));
            let operation = Operation {
                action: action.into(),
                id: Some(id),
                source: source.into(),
                options,
                ..Operation::default()
            };
            batches.last_mut().expect("the first document starts a batch").operations.push(operation);
        }
        Ok(batches)
    }

    async fn write(&self, key: &Key, requests: mpsc::Receiver<StreamBulkRequest>) -> Result<Tally> {
        let (explain, mut tally, bar) =
            (|status| self.remote.explain(status), Tally::default(), ProgressBar::new_spinner());
        let mut answers =
            call!(self.target, DocumentServiceClient.stream_bulk(ReceiverStream::new(requests))).map_err(explain)?;
        while let Some(message) = answers.message().await.map_err(explain)? {
            let results = match message.answer.context("the server sent no answer")? {
                Answer::Batch(reply) => reply.results,
                Answer::Error(error) => bail!(error_from_proto(error)),
            };
            for result in results {
                match result.error() {
                    None => tally.copied += 1,
                    Some(error) if error.kind() == ErrorKind::Conflict => {}
                    Some(error) => {
                        tally.rejected += 1;
                        if tally.first_rejections.len() < LISTED_REJECTIONS {
                            tally.first_rejections.push(format!(
                                "[{}]: {}",
                                result.id,
                                error_from_proto(error.clone())
                            ));
                        }
                    }
                }
            }
            bar.set_message(format!("{} documents into {}", HumanCount(tally.copied), key.name.escape_debug()));
        }
        bar.finish_and_clear();
        Ok(tally)
    }
}
