//! The gRPC face of the engine.

use std::sync::Arc;
use std::time::Instant;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use sluicer_error::{Error, Kind};
use sluicer_proto::internal::query::v1::scan_service_server::ScanService;
use sluicer_proto::internal::query::v1::{ScanRequest, ScanResponse};
use sluicer_proto::query::v1 as pb;
use sluicer_proto::query::v1::multi_search_response::Item;
use sluicer_proto::query::v1::multi_search_response::item::Outcome;
use sluicer_proto::query::v1::query_service_client::QueryServiceClient;
use sluicer_proto::query::v1::query_service_server::QueryService;
use sluicer_rpc::{IntoStatus, client, error_to_proto, from_status, names_point_in_time, status};
use tonic::{Request, Response, Status};

use crate::engine::Engine;

/// How many searches of one call run at once.
const CONCURRENT_SEARCHES: usize = 4;
/// For the replies of one call together. A search's memory is no longer counted once it has its reply.
const MAX_REPLIES_BYTES: usize = 512 << 20;

type Reply<T> = Result<Response<T>, Status>;

pub struct Service(pub Arc<Engine>);

impl Service {
    /// A point in time may be another node's.
    async fn search_anywhere(&self, search: pb::SearchRequest) -> sluicer_error::Result<pb::SearchResponse> {
        if !names_point_in_time(&search) {
            return self.0.search(search).await;
        }
        client!(self.0.node, QueryServiceClient).search(search).await.map(Response::into_inner).map_err(from_status)
    }
}

#[tonic::async_trait]
impl QueryService for Service {
    async fn search(&self, request: Request<pb::SearchRequest>) -> Reply<pb::SearchResponse> {
        self.0.search(request.into_inner()).await.into_status()
    }

    async fn multi_search(&self, request: Request<pb::MultiSearchRequest>) -> Reply<pb::MultiSearchResponse> {
        let started = Instant::now();
        let searches = stream::iter(request.into_inner().searches).map(|search| self.search_anywhere(search));
        let outcomes = searches.buffered(CONCURRENT_SEARCHES);
        let outcomes = outcomes
            .map(|outcome| outcome.map_or_else(|error| Outcome::Error(error_to_proto(&error)), Outcome::Response));
        let mut bytes = 0;
        let within_limit = |item: Item| {
            bytes += item.encoded_len();
            let reason =
                || format!("the replies are larger than the limit of {} MB for one call", MAX_REPLIES_BYTES >> 20);
            let too_large = || Error::new(Kind::TooLarge, "content_too_long_exception", reason());
            if bytes > MAX_REPLIES_BYTES { Err(too_large()) } else { Ok(item) }
        };
        let items = outcomes.map(|outcome| Item { outcome: Some(outcome) }).map(within_limit);
        let items = items.try_collect().await.map_err(status)?;
        Ok(Response::new(pb::MultiSearchResponse { items, took_millis: started.elapsed().as_millis() as u64 }))
    }

    async fn count(&self, request: Request<pb::CountRequest>) -> Reply<pb::CountResponse> {
        self.0.count(request.into_inner()).await.into_status()
    }

    async fn validate_query(&self, request: Request<pb::ValidateQueryRequest>) -> Reply<pb::ValidateQueryResponse> {
        self.0.validate_query(request.into_inner()).await.into_status()
    }

    async fn scroll(&self, request: Request<pb::ScrollRequest>) -> Reply<pb::ScrollResponse> {
        self.0.scroll(request.into_inner()).await.into_status()
    }

    async fn open_point_in_time(
        &self,
        request: Request<pb::OpenPointInTimeRequest>,
    ) -> Reply<pb::OpenPointInTimeResponse> {
        self.0.open_point_in_time(request.into_inner()).await.into_status()
    }

    async fn close_cursors(&self, request: Request<pb::CloseCursorsRequest>) -> Reply<pb::CloseCursorsResponse> {
        self.0.close_cursors(request.into_inner()).await.into_status()
    }
}

#[tonic::async_trait]
impl ScanService for Service {
    type ScanStream = BoxStream<'static, Result<ScanResponse, Status>>;

    async fn scan(&self, request: Request<ScanRequest>) -> Reply<Self::ScanStream> {
        self.0.scan(request.into_inner()).await.map(|messages| messages.map_err(status).boxed()).into_status()
    }
}
