//! Searches, counts and the calls on cursors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::DateTime;
use serde_json::{Value as Json, json};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::query::v1 as pb;
use sluicer_proto::query::v1::validate_query_response::Verdict;
use sluicer_rpc::{Creator, blocking, error_to_proto};
use sluicer_search::{Page, Paging, PointInTime, Query, Request, Selection, View};

use crate::cursors::{Cursor, Cursors, Scroll, missing, parse_keep_alive};
use crate::engine::{Engine, Opened};
use crate::lookups::parse;
use crate::searching::Asked;

impl Engine {
    pub async fn search(&self, call: pb::SearchRequest) -> Result<pb::SearchResponse> {
        let started = Instant::now();
        let body = self.resolve_lookups(parse(call.body).await?).await?;
        let scroll = self.keep_alive(call.scroll.as_deref()).await?.map(|keep_alive| (body.to_string(), keep_alive));
        let disables_total = body.get("track_total_hits").is_some_and(|track| track != true && track != "true");
        let asked = self.read_search(body)?;
        let paging = Paging { typed_keys: call.typed_keys, ..Paging::default() };
        let names_indices =
            call.indices.as_ref().is_some_and(|indices| !indices.patterns.is_empty()) || !call.routing.is_empty();
        let response = match (asked.request.point_in_time.clone(), scroll) {
            (Some(_), Some(_)) => {
                return Err(Error::validation("using [point in time] is not allowed in a scroll context"));
            }
            (Some(_), None) if names_indices => {
                return Err(Error::validation("[indices] and [routing] cannot be used with point in time"));
            }
            (Some(point), None) => self.search_point_in_time(point, asked, paging).await?,
            (None, Some((body, keep_alive))) => {
                check_scrollable(&asked.request, disables_total)?;
                self.start_scroll(self.open(call.indices, &call.routing).await?, body, asked, paging, keep_alive)
                    .await?
            }
            (None, None) => self.open(call.indices, &call.routing).await?.search(asked, paging).await?.response,
        };
        Ok(pb::SearchResponse { took_millis: started.elapsed().as_millis() as u64, ..response })
    }

    async fn keep_alive(&self, text: Option<&str>) -> Result<Option<Duration>> {
        let Some(text) = text else { return Ok(None) };
        parse_keep_alive(text, &*self.catalog.current().await?).map(Some)
    }

    async fn with_cursors<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Cursors) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cursors = self.cursors.clone();
        blocking(move || work(&cursors)).await
    }

    async fn create_cursor(&self, opened: Opened, scroll: Option<Scroll>, keep_alive: Duration) -> Result<String> {
        let (view, creator) = (opened.view.clone(), Creator::current());
        let lease = view.snapshot().lease.clone();
        let id = self.with_cursors(move |cursors| cursors.create(&view, scroll, keep_alive, creator)).await?;
        opened.leave_leased();
        self.renew(&lease, keep_alive).await.map(|()| id)
    }

    async fn resume_cursor(&self, id: &str, keep_alive: Option<&str>) -> Result<(Cursor, Opened)> {
        let catalog = self.catalog.current().await?;
        let wanted = parse_keep_alive(keep_alive.unwrap_or_default(), &catalog)?;
        let own_id = id.to_owned();
        let (mut cursor, view) = self.with_cursors(move |cursors| cursors.get(&own_id)).await?;
        if !Creator::current().owns(&cursor.creator()) {
            return Err(missing(id));
        }
        self.check_readable(&view).await?;
        // The default never shortens what an earlier call asked for.
        cursor.keep_for(if keep_alive.is_some() { wanted } else { wanted.max(cursor.time_left()) });
        let renewed = self.renew(&cursor.lease, cursor.time_left()).await;
        renewed.map_err(|error| if error.kind() == Kind::NotFound { missing(id) } else { error })?;
        Ok((cursor, self.reopen(view).await?))
    }

    async fn save_cursor(&self, id: String, cursor: Cursor) -> Result<()> {
        self.with_cursors(move |cursors| cursors.update(&id, &cursor)).await
    }

    async fn search_point_in_time(
        &self,
        point: PointInTime,
        asked: Asked,
        paging: Paging,
    ) -> Result<pb::SearchResponse> {
        let (cursor, opened) = self.resume_cursor(&point.id, point.keep_alive.as_deref()).await?;
        if cursor.scroll.is_some() {
            return Err(missing(&point.id));
        }
        self.save_cursor(point.id.clone(), cursor).await?;
        Ok(pb::SearchResponse { pit_id: Some(point.id), ..opened.search(asked, paging).await?.response })
    }

    pub async fn open_point_in_time(&self, call: pb::OpenPointInTimeRequest) -> Result<pb::OpenPointInTimeResponse> {
        let keep_alive = self.keep_alive(Some(&*call.keep_alive).filter(|text| !text.is_empty())).await?;
        let keep_alive = keep_alive.ok_or_else(|| Error::validation("[keep_alive] is not specified"))?;
        let opened = self.open(call.indices, &call.routing).await?;
        let shards = opened.view.snapshot().shards.len() as u32;
        Ok(pb::OpenPointInTimeResponse { id: self.create_cursor(opened, None, keep_alive).await?, shards })
    }

    async fn start_scroll(
        &self,
        opened: Opened,
        body: String,
        mut asked: Asked,
        paging: Paging,
        keep_alive: Duration,
    ) -> Result<pb::SearchResponse> {
        asked.request.total_limit = Some(u64::MAX);
        let Page { response, last_key } = opened.search(asked, paging).await?;
        let scroll = Scroll {
            body,
            now_millis: opened.environment.now.timestamp_millis(),
            total: response.total(),
            after: last_key,
        };
        Ok(pb::SearchResponse {
            scroll_id: Some(self.create_cursor(opened, Some(scroll), keep_alive).await?),
            ..response
        })
    }

    pub async fn scroll(&self, call: pb::ScrollRequest) -> Result<pb::ScrollResponse> {
        let (started, id) = (Instant::now(), call.scroll_id);
        if id.is_empty() {
            return Err(Error::validation("scrollId is missing"));
        }
        let (mut cursor, mut opened) = self.resume_cursor(&id, call.scroll.as_deref()).await?;
        let scroll = cursor.scroll.as_mut().ok_or_else(|| missing(&id))?;
        opened.environment.now = DateTime::from_timestamp_millis(scroll.now_millis).unwrap_or_default();
        let asked = self.read_search(parse(scroll.body.clone()).await?)?.for_later_page();
        let page = opened.search(asked, Paging { after: scroll.after.clone(), ..Paging::default() }).await?;
        scroll.after = page.last_key.or(scroll.after.take());
        let (total, scroll_id) = (Some(scroll.total), Some(id.clone()));
        match call.scroll {
            Some(_) => self.save_cursor(id, cursor).await?,
            None => drop(self.close_cursors(pb::CloseCursorsRequest { ids: vec![id], all_scrolls: false }).await?),
        }
        let took_millis = started.elapsed().as_millis() as u64;
        Ok(pb::ScrollResponse { page: Some(pb::SearchResponse { total, scroll_id, took_millis, ..page.response }) })
    }

    pub async fn close_cursors(&self, call: pb::CloseCursorsRequest) -> Result<pb::CloseCursorsResponse> {
        let may_close = self.catalog.overseer().await?;
        let remove = move |cursors: &Cursors| {
            let is_chosen =
                |cursor: &Cursor| may_close(&cursor.creator()) && (!call.all_scrolls || cursor.scroll.is_some());
            let mut ids = cursors.ids_where(is_chosen)?;
            ids.retain(|id| call.all_scrolls || call.ids.contains(id));
            ids.iter().filter_map(|id| cursors.remove(id).transpose()).collect::<Result<Vec<_>>>()
        };
        let removed = self.with_cursors(remove).await?;
        let closed = removed.len() as u32;
        futures::future::join_all(removed.into_iter().map(|cursor| self.release(cursor.lease))).await;
        Ok(pb::CloseCursorsResponse { closed })
    }

    /// A query's JSON. Empty text matches every document.
    pub async fn query_json(&self, text: String) -> Result<Json> {
        if text.trim().is_empty() {
            Ok(json!({"match_all": {}}))
        } else {
            self.resolve_lookups(parse(text).await?).await
        }
    }

    pub async fn count(&self, call: pb::CountRequest) -> Result<pb::CountResponse> {
        let mut body = json!({"size": 0, "track_total_hits": true, "terminate_after": call.terminate_after});
        body["query"] = self.query_json(call.query).await?;
        let asked = self.read_search(body)?;
        let found = self.open(call.indices, &call.routing).await?.search(asked, Paging::default()).await?.response;
        Ok(pb::CountResponse { count: found.total(), shards: found.shards, terminated_early: found.terminated_early })
    }

    pub async fn validate_query(&self, call: pb::ValidateQueryRequest) -> Result<pb::ValidateQueryResponse> {
        let opened = self.open_shards(self.resolve(&call.indices.unwrap_or_default()).await?, Vec::new()).await?;
        let query = match self.query_json(call.query).await.and_then(Query::parse) {
            Ok(query) => query,
            Err(error) => {
                return Ok(pb::ValidateQueryResponse { error: Some(error_to_proto(&error)), verdicts: Vec::new() });
            }
        };
        let (view, environment) = (opened.view.clone(), opened.environment.clone());
        let verdict = move |target: &sluicer_search::Target| {
            let alone = Arc::new(View::new(vec![target.clone()], Default::default())?);
            let error = Selection::new(alone, &query, &Default::default(), environment.clone()).err();
            Ok(Verdict { index: target.record.name.clone(), error: error.as_ref().map(error_to_proto) })
        };
        let verdicts = opened.session.run(move |_| view.targets().iter().map(verdict).collect()).await?;
        Ok(pb::ValidateQueryResponse { error: None, verdicts })
    }
}

fn check_scrollable(request: &Request, disables_total: bool) -> Result<()> {
    let refused = [
        ("disabling [track_total_hits]", disables_total),
        ("[from]", request.from > 0),
        ("a [size] of [0]", request.size == 0),
        ("[search_after]", request.search_after.is_some()),
        ("[collapse]", request.collapse.is_some()),
    ];
    let problem = refused.iter().find(|(_, is_used)| *is_used);
    problem
        .map_or(Ok(()), |(what, _)| Err(Error::validation(format_args!("{what} is not allowed in a scroll context"))))
}
