//! One search: a scan that counts, keeps the top hits and aggregates, and then the merge and the fetch.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use sluicer_aggregate::State;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::query::v1::SearchResponse;

use crate::aggregations::Aggregations;
use crate::exec::Worker;
use crate::filter::Filter;
use crate::hits::{Entry, Fetcher, Order, Top};
use crate::request::{FieldRequest, SortBy, SortSpec};
use crate::{Consumer, Environment, Query, Request, Rows, ScanOptions, Selection, Session, Slice, View, bind};

/// How a search is being used.
#[derive(Clone, Debug, Default)]
pub struct Paging {
    /// Continues from the [`Page::last_key`] of the same search over the same view.
    pub after: Option<Vec<u8>>,
    pub typed_keys: bool,
    /// Lifts `index.max_result_window`, for Sluicer's own scans.
    pub unlimited: bool,
}

pub struct Page {
    pub response: SearchResponse,
    pub last_key: Option<Vec<u8>>,
}

impl Session {
    pub async fn search(
        &self,
        view: Arc<View>,
        request: Request,
        environment: Environment,
        paging: Paging,
    ) -> Result<Page> {
        let (search, slices) = self.prepare(view, request, environment, paging).await?;
        let partials = self.own_partials(&search, &slices).await?;
        self.finish(search, partials).await
    }

    /// The first step of a search. Also gives the slices that it must scan.
    pub async fn prepare(
        &self,
        view: Arc<View>,
        request: Request,
        environment: Environment,
        paging: Paging,
    ) -> Result<(Arc<Search>, Vec<Slice>)> {
        let prepare = move |worker: &Worker| {
            worker.forget_charges();
            let search = Search::new(worker, view, request, environment, paging).map_err(shard_failure)?;
            let slices = search.selection.slices(worker, search.scan_options())?;
            Ok((Arc::new(search), slices))
        };
        self.run(prepare).await
    }

    /// The second step, which any node that has prepared the same search can take for some of the slices.
    pub fn partials(&self, search: &Arc<Search>, slices: &[Slice]) -> Result<BoxStream<'static, Result<Bytes>>> {
        self.collect(search, slices, false)
    }

    /// A faster second step, whose results mean something only to this very `search`. Take it once, for all slices.
    pub async fn own_partials(&self, search: &Arc<Search>, slices: &[Slice]) -> Result<Vec<Bytes>> {
        self.collect(search, slices, true)?.try_collect().await
    }

    fn collect(
        &self,
        search: &Arc<Search>,
        slices: &[Slice],
        is_own: bool,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let shared = search.clone();
        let start = move || Collector::new(&shared, is_own);
        Ok(self.scan_slices(&search.selection, slices, search.scan_options(), start)?.map_err(shard_failure).boxed())
    }

    /// The last step, with the partial results of all the slices.
    pub async fn finish(&self, search: Arc<Search>, partials: Vec<Bytes>) -> Result<Page> {
        self.run(move |worker| search.finish(worker, partials)).await.map_err(shard_failure)
    }
}

/// Elasticsearch finds these faults on its shards, and wraps them. It finds faults of syntax before that.
pub(crate) fn shard_failure(cause: Error) -> Error {
    const WRAPPER: &str = "search_phase_execution_exception";
    let is_syntax = ["parsing_exception", "x_content_parse_exception"].contains(&cause.error_type());
    if cause.kind() != Kind::Invalid || is_syntax || cause.error_type() == WRAPPER {
        return cause;
    }
    let failure = serde_json::json!([{"shard": 0, "index": cause.details().get("index"), "reason": cause.to_json()}]);
    let error = Error::invalid(WRAPPER, "all shards failed");
    error.with("phase", "query").with("grouped", true).with("failed_shards", failure).caused_by(cause)
}

/// A request, bound to a view.
pub struct Search {
    request: Request,
    paging: Paging,
    selection: Arc<Selection>,
    post_filters: Vec<Filter>,
    order: Arc<Order>,
    fetcher: Fetcher,
    aggregations: Option<Aggregations>,
    memory_limit: usize,
}

impl Search {
    fn new(
        worker: &Worker,
        view: Arc<View>,
        mut request: Request,
        environment: Environment,
        mut paging: Paging,
    ) -> Result<Self> {
        if let Some((id, count)) = request.slice {
            request.query = Query::all_of(vec![std::mem::take(&mut request.query), Query::Slice { id, count }]);
        }
        let selection = Selection::new(view, &request.query, &request.runtime_mappings, environment)?;
        if !paging.unlimited {
            let window = request.from.saturating_add(request.size);
            selection
                .for_each_index(|index| index.check_limit("index.max_result_window", 10_000, "from + size", window))?;
        }
        let ends_with_address = matches!(request.sort.last(), None | Some(SortSpec { by: SortBy::Address, .. }));
        let omits_tiebreaker = request.search_after.as_ref().is_some_and(|after| after.len() == request.sort.len());
        if request.point_in_time.is_some() && !ends_with_address && !omits_tiebreaker {
            request.sort.push(SortSpec::ascending(SortBy::Address));
        }
        let order = Arc::new(Order::new(&selection, &request.sort, request.collapse.as_deref())?);
        if let Some(values) = &request.search_after {
            paging.after = Some(order.key_after(values)?);
        }
        let mut shape = request.shape.clone();
        shape.docvalue_fields.extend(request.collapse.clone().map(FieldRequest::named));
        let post_filter = request.post_filter.take().unwrap_or_default();
        Ok(Self {
            post_filters: selection.for_each_index(|index| bind::query(index, None, &post_filter))?,
            fetcher: Fetcher::new(
                &selection,
                shape,
                &request.query,
                &[request.query.named(), post_filter.named()].concat(),
            )?,
            aggregations: request
                .aggregations
                .take()
                .map(|json| Aggregations::new(worker, &selection, json, &request.query))
                .transpose()?,
            selection: Arc::new(selection),
            memory_limit: worker.memory_limit,
            request,
            paging,
            order,
        })
    }

    pub fn selection(&self) -> &Arc<Selection> {
        &self.selection
    }

    /// Not if its rows must be seen in order, or if it reads no column, as a count of all documents does.
    pub fn is_worth_spreading(&self) -> bool {
        let Request { query, size, terminate_after, .. } = &self.request;
        let sorts = *size > 0 && !self.order.is_by_address();
        terminate_after.is_none() && (self.aggregations.is_some() || sorts || !matches!(query, Query::All))
    }

    fn scan_options(&self) -> ScanOptions {
        let plan = self.aggregations.as_ref().map(|aggregations| &aggregations.plan);
        let stops_early = plan.is_none() && self.order.is_by_address() && self.request.total_limit != Some(u64::MAX);
        ScanOptions {
            every_slice: plan.is_some_and(|plan| plan.needs_all_rows()),
            short_slices: stops_early,
            one_partition: self.request.terminate_after.is_some(),
            newest_first: self.order.starts_descending(),
            ..ScanOptions::default()
        }
    }

    fn top(&self) -> Top {
        let kept = if self.request.size == 0 { 0 } else { self.request.from.saturating_add(self.request.size) };
        Top::new(self.order.clone(), kept, self.paging.after.clone())
    }

    fn finish(&self, worker: &Worker, partials: Vec<Bytes>) -> Result<Page> {
        let request = &self.request;
        let mut partials =
            partials.into_iter().map(Partial::decode).collect::<Result<Vec<_>, _>>().map_err(Error::internal)?;
        let mut top = self.top();
        partials.iter_mut().flat_map(|partial| partial.entries.drain(..)).for_each(|entry| top.push(entry));
        let mut entries = top.take();
        entries.drain(..request.from.min(entries.len()));
        let addresses: Vec<_> = entries.iter().map(Entry::address).collect();
        let mut hits = self.fetcher.fetch(worker, &self.selection, &addresses)?;
        let has_scores = request.track_scores || request.sort.iter().any(|key| matches!(key.by, SortBy::Score));
        for (hit, entry) in hits.iter_mut().zip(&entries) {
            hit.score = (has_scores || request.sort.is_empty()).then_some(1.0);
            hit.sort = self.order.values_in(&entry.key)?;
        }
        let count: u64 = partials.iter().map(|partial| partial.count).sum();
        let states: Vec<_> = partials.iter().map(|partial| &partial.aggregations[..]).collect();
        let aggregate = |all: &Aggregations| all.finish(worker, &self.selection, &states, self.paging.typed_keys);
        let response = SearchResponse {
            shards: self.selection.view().snapshot().shards.len() as u32,
            total: request.total_limit.map(|limit| count.min(limit)),
            total_is_lower_bound: request.total_limit.is_some_and(|limit| count > limit),
            aggregations: self.aggregations.as_ref().map(aggregate).transpose()?.filter(|object| object != "{}"),
            terminated_early: request.terminate_after.map(|_| partials.iter().any(|partial| partial.terminated)),
            hits,
            ..SearchResponse::default()
        };
        Ok(Page { response, last_key: entries.pop().map(|entry| entry.key) })
    }
}

/// What one partition found.
#[derive(Message)]
struct Partial {
    #[prost(uint64, tag = 1)]
    count: u64,
    #[prost(bool, tag = 2)]
    terminated: bool,
    #[prost(message, repeated, tag = 3)]
    entries: Vec<Entry>,
    #[prost(bytes = "bytes", tag = 4)]
    aggregations: Bytes,
}

struct Collector {
    search: Arc<Search>,
    top: Top,
    state: Option<State>,
    /// Whether `search` itself will merge the state.
    is_own: bool,
    partial: Partial,
    /// With `terminate_after`, how many more rows each shard may give.
    allowances: Option<Vec<u64>>,
}

impl Collector {
    fn new(search: &Arc<Search>, is_own: bool) -> Self {
        let shards = search.selection.view().snapshot().shards.len();
        Self {
            top: search.top(),
            state: search.aggregations.as_ref().map(|all| State::new(&all.plan, search.memory_limit)),
            is_own,
            partial: Partial::default(),
            allowances: search.request.terminate_after.map(|limit| vec![limit; shards]),
            search: search.clone(),
        }
    }

    fn within_allowance(&mut self, rows: &Rows<'_>, matched: &BooleanBuffer) -> BooleanBuffer {
        let Some(allowances) = &mut self.allowances else { return matched.clone() };
        let allowance = &mut allowances[rows.place().shard];
        let end = matched.set_indices().nth(*allowance as usize);
        self.partial.terminated |= end.is_some();
        *allowance = allowance.saturating_sub(matched.count_set_bits() as u64);
        matched & &BooleanBuffer::collect_bool(matched.len(), |row| end.is_none_or(|end| row < end))
    }
}

impl Consumer for Collector {
    fn skips(&mut self, rows: &Rows<'_>) -> Result<bool> {
        if let Some(allowances) = &self.allowances {
            return Ok(self.partial.terminated && allowances[rows.place().shard] == 0);
        }
        let has_counted = self.search.request.total_limit.is_none_or(|limit| self.partial.count > limit);
        Ok(self.state.is_none() && has_counted && self.top.is_beyond(rows)?)
    }

    fn consume(&mut self, rows: &Rows<'_>, matched: &BooleanBuffer) -> Result<Option<Vec<u8>>> {
        let matched = self.within_allowance(rows, matched);
        if let Some((aggregations, state)) = self.search.aggregations.as_ref().zip(self.state.as_mut()) {
            aggregations.update(state, rows, &matched)?;
        }
        let hits = self.search.post_filters[rows.place().index].select(rows, None, &matched)?;
        self.partial.count += hits.count_set_bits() as u64;
        self.top.add(rows, &hits).map(|()| None)
    }

    fn finish(&mut self) -> Result<Option<Vec<u8>>> {
        self.partial.entries = self.top.take();
        if let Some((aggregations, state)) = self.search.aggregations.as_ref().zip(self.state.take()) {
            self.partial.aggregations =
                if self.is_own { aggregations.hand_over(state)? } else { state.encode() }.into();
        }
        Ok(Some(self.partial.encode_to_vec()))
    }

    fn memory(&self) -> usize {
        self.top.memory() + self.state.as_ref().map_or(0, State::memory)
    }
}
