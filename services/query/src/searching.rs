//! Runs one search over an open view. A large one is scanned by several nodes, and merged on this one.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use serde_json::Value as Json;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::query::v1::SearchStage;
use sluicer_search::{Page, Paging, Request, Search, Slice};
use sluicer_sql::Crew;

use crate::engine::{Engine, Opened};
use crate::lookups::parse;
use crate::spread::{Errand, Messages};

/// With more partial results than this, one node alone needs less memory, since it has fewer partitions.
const MOST_GATHERED_BYTES: usize = 256 << 20;

/// A search, with what other nodes would need to read it.
pub struct Asked {
    pub request: Request,
    /// Without it, the search stays on this node.
    body: Option<String>,
    is_later_page: bool,
    /// This node's id, if the reply must list the stages.
    profiler: Option<String>,
}

impl From<Request> for Asked {
    fn from(request: Request) -> Self {
        Self { request, body: None, is_later_page: false, profiler: None }
    }
}

impl Asked {
    pub fn for_later_page(self) -> Self {
        Self { request: self.request.for_later_page(), is_later_page: true, ..self }
    }
}

impl Engine {
    /// `body` has no lookups left.
    pub fn read_search(&self, mut body: Json) -> Result<Asked> {
        let profile = body.get_mut("profile").filter(|wanted| **wanted == true || **wanted == "true");
        let profiler = profile.map(|wanted| *wanted = false.into()).map(|()| self.node.id().into());
        let text = (!self.node.peers().is_alone()).then(|| body.to_string());
        Ok(Asked { request: Request::parse(body)?, body: text, is_later_page: false, profiler })
    }
}

/// The partial results of a search, and how many rows each node was given.
type Scanned = (Vec<Bytes>, Vec<(String, usize)>);

impl Opened {
    /// Sluicer never answers with part of a result, so a search that runs out of time fails.
    pub async fn search(&self, asked: impl Into<Asked>, paging: Paging) -> Result<Page> {
        let asked = asked.into();
        let Some(timeout) = asked.request.timeout else { return self.answer(asked, paging).await };
        let late = |_| {
            Error::new(Kind::Timeout, "search_timeout_exception", format!("the search took more than [{timeout:?}]"))
        };
        tokio::time::timeout(timeout, Box::pin(self.answer(asked, paging))).await.map_err(late)?
    }

    async fn answer(&self, Asked { request, body, is_later_page, profiler }: Asked, paging: Paging) -> Result<Page> {
        let (total_limit, session) = (request.total_limit, &self.session);
        let errand = body.map(|body| SearchErrand { body, total_limit, is_later_page, after: paging.after.clone() });
        let (search, slices) = session.prepare(self.view.clone(), request, self.environment.clone(), paging).await?;
        let gathered = match self.crew.as_ref().filter(|crew| crew.nodes_for(&slices) > 1).zip(errand) {
            Some((crew, errand)) if search.is_worth_spreading() => gather(crew, &search, &slices, errand).await?,
            _ => None,
        };
        let (partials, scans) = match gathered {
            Some((partials, scans)) => (partials, Some(scans)),
            None => (session.own_partials(&search, &slices).await?, None),
        };
        let mut page = session.finish(search, partials).await?;
        if let Some(own) = profiler {
            let stage =
                |name: &str, (node, rows): (String, usize)| SearchStage { name: name.into(), node, rows: rows as u64 };
            let scans = scans.unwrap_or_else(|| vec![(own.clone(), Slice::count(&slices))]);
            page.response.stages.extend(scans.into_iter().map(|scan| stage("scan", scan)));
            page.response.stages.push(stage("merge", (own, 0)));
        }
        Ok(page)
    }
}

/// `None` if this node should scan by itself after all.
async fn gather(crew: &Crew, search: &Search, slices: &[Slice], errand: SearchErrand) -> Result<Option<Scanned>> {
    let (selection, slices, errand) =
        (search.selection().clone(), Arc::<[Slice]>::from(slices), Errand::Search(errand).into_bytes());
    let attempt = move |crew: Crew| {
        let (selection, assigned, errand) = (selection.clone(), crew.assign(selection.view(), &slices), errand.clone());
        async move {
            if assigned.is_empty() {
                return Ok(stream::empty().boxed());
            }
            let scans = assigned.iter().map(|(node, slices)| (node.clone(), Slice::count(slices))).collect();
            let (mut messages, mut partials, mut bytes) =
                (crew.run(&selection, assigned, errand).await?, Vec::new(), 0);
            while let Some(partial) = messages.try_next().await? {
                bytes += partial.len();
                if bytes > MOST_GATHERED_BYTES {
                    return Ok(stream::empty().boxed());
                }
                partials.push(partial);
            }
            Ok(stream::iter([Ok((partials, scans))]).boxed())
        }
    };
    crew.clone().persist(attempt).try_next().await
}

#[derive(Message)]
pub struct SearchErrand {
    #[prost(string, tag = 1)]
    body: String,
    #[prost(uint64, optional, tag = 2)]
    total_limit: Option<u64>,
    #[prost(bool, tag = 3)]
    is_later_page: bool,
    #[prost(bytes = "vec", optional, tag = 4)]
    after: Option<Vec<u8>>,
}

impl SearchErrand {
    pub async fn run(self, opened: &Opened, slices: &[Slice]) -> Result<Messages> {
        let request = Request::parse(parse(self.body).await?)?;
        let mut request = if self.is_later_page { request.for_later_page() } else { request };
        request.total_limit = self.total_limit;
        let (view, paging) = (opened.view.clone(), Paging { after: self.after, ..Paging::default() });
        let (search, _) = opened.session.prepare(view, request, opened.environment.clone(), paging).await?;
        opened.session.partials(&search, slices)
    }
}
