//! The partial states of a transform's groups, from any number of scans over one snapshot.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use serde_json::{Value as Json, json};
use sluicer_aggregate::Bindings;
use sluicer_error::{Error, Result};
use sluicer_proto::internal::query::v1::group_service_server::GroupService;
use sluicer_proto::internal::query::v1::read_groups_request::Step;
use sluicer_proto::internal::query::v1::read_groups_response::Answer;
use sluicer_proto::internal::query::v1::{
    GroupScan, GroupSource, GroupedRows, OpenedSource, ReadGroupsRequest, ReadGroupsResponse, ScanTotals,
};
use sluicer_rpc::from_status;
use sluicer_search::Slice;
use sluicer_sql::Crew;
use tonic::{Request, Response, Status, Streaming};

use super::partition::{Answers, GroupErrand, Grouper};
use super::{Feed, Outbox, stream_from};
use crate::engine::Engine;
use crate::lookups::parse;
use crate::service::Service;
use crate::spread::Errand;

#[tonic::async_trait]
impl GroupService for Service {
    type ReadGroupsStream = BoxStream<'static, Result<ReadGroupsResponse, Status>>;

    async fn read_groups(
        &self,
        request: Request<Streaming<ReadGroupsRequest>>,
    ) -> Result<Response<Self::ReadGroupsStream>, Status> {
        Ok(Response::new(stream_from(&self.0.node, |outbox| converse(self.0.clone(), request.into_inner(), outbox))))
    }
}

async fn converse(
    engine: Arc<Engine>,
    mut steps: Streaming<ReadGroupsRequest>,
    outbox: Outbox<ReadGroupsResponse>,
) -> Result<()> {
    let Some(Step::Open(source)) = next_step(&mut steps).await? else {
        return Err(Error::illegal_argument("the first message must open a source"));
    };
    let (source, opened) = Source::open(&engine, source).await?;
    let answer = |answer| outbox.send(ReadGroupsResponse { answer: Some(answer) });
    answer(Answer::Opened(opened)).await?;
    while let Some(step) = next_step(&mut steps).await? {
        let Step::Scan(scan) = step else { continue };
        let mut totals = ScanTotals::default();
        let send_pages = async {
            let mut answers = source.clone().scan(scan).await?;
            while let Some(next) = answers.try_next().await? {
                match next {
                    Answer::Totals(own) => {
                        totals.rows += own.rows;
                        totals.keyless_rows += own.keyless_rows;
                    }
                    page => answer(page).await?,
                }
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            sent = send_pages => sent?,
            _abandoned = steps.message() => {}
        }
        answer(Answer::Totals(totals)).await?;
    }
    Ok(())
}

async fn next_step(steps: &mut Streaming<ReadGroupsRequest>) -> Result<Option<Step>> {
    Ok(steps.message().await.map_err(from_status)?.and_then(|request| request.step))
}

struct Source {
    feed: Feed,
    grouper: Arc<Grouper>,
    /// The resolved definition of the grouping.
    definition: Json,
    bindings: String,
}

impl Source {
    async fn open(engine: &Engine, source: GroupSource) -> Result<(Arc<Self>, OpenedSource)> {
        let mut indices = engine.resolve(&source.indices.unwrap_or_default()).await?;
        indices.retain(|resolved| !source.skipped.contains(&resolved.index.uuid));
        let Json::Object(runtime_mappings) = parse(source.runtime_mappings).await? else {
            return Err(Error::illegal_argument("[runtime_mappings] must be an object"));
        };
        let query = engine.query_json(source.query).await?;
        let feed = Feed::open(engine, indices, (query, runtime_mappings), source.since.as_ref()).await?;
        let definition = engine.resolve_lookups(parse(source.grouping).await?).await?;
        let (selection, opened) = (feed.select(source.grouping_now_millis).await?, feed.opened.clone());
        let compile = move |_: &_| {
            let former = Bindings::parse(&source.former_bindings)?;
            let (grouping, bindings) = former.record(&definition, &*selection, source.keeps_former_types)?;
            let described = OpenedSource {
                position: Some(feed.position.clone()),
                has_gap: !feed.gaps.is_empty(),
                follows_clock: feed.follows_clock,
                bindings: bindings.to_text(),
            };
            let grouper = Grouper::new(selection, grouping, &definition)?;
            Ok((Arc::new(Self { feed, grouper, definition, bindings: described.bindings.clone() }), described))
        };
        opened.session.run(compile).await
    }

    /// The pages of one scan, and the totals of each node that took part.
    async fn scan(self: Arc<Self>, scan: GroupScan) -> Result<Answers> {
        let opened = &self.feed.opened;
        let slices = opened.session.slices(&self.grouper.selection, self.grouper.options(&scan)).await?;
        // The rows that have changed are mostly few, however large their parts are.
        let Some(crew) = opened.crew.clone().filter(|_| scan.rows() == GroupedRows::Unspecified) else {
            return self.grouper.clone().scan(&opened.session, scan, &slices);
        };
        Ok(crew.persist(move |crew| self.clone().spread(crew, scan.clone(), slices.clone())))
    }

    async fn spread(self: Arc<Self>, crew: Crew, scan: GroupScan, slices: Vec<Slice>) -> Result<Answers> {
        let Self { feed, grouper, definition, bindings } = &*self;
        let assigned = crew.assign(&feed.view, &slices);
        if assigned.is_empty() {
            return grouper.clone().scan(&feed.opened.session, scan, &slices);
        }
        let source = json!([feed.query, feed.runtime_mappings, definition, bindings]).to_string();
        let messages =
            crew.run(&grouper.selection, assigned, Errand::Groups(GroupErrand { source, scan }).into_bytes());
        let answer = |message| ReadGroupsResponse::decode(message).map(|own| own.answer).map_err(Error::internal);
        Ok(messages.await?.try_filter_map(move |message| std::future::ready(answer(message))).boxed())
    }
}
