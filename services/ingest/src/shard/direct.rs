//! Write's way to the shards. The two always share a process, so rows need not be encoded and copied on the way.

use std::sync::Arc;

use sluicer_proto::internal::shard::v1::shard_service_server::ShardService;
use sluicer_proto::internal::shard::v1::*;
use tonic::{Request, Response, Status};

/// Behind it is the service that other processes call.
pub struct Shards(pub(super) Arc<dyn ShardService>);

macro_rules! calls {
    ($($name:ident($request:ty) -> $response:ty;)*) => {
        impl Shards {$(
            pub async fn $name(&self, request: $request) -> Result<Response<$response>, Status> {
                self.0.$name(Request::new(request)).await
            }
        )*}
    };
}

calls! {
    append(AppendRequest) -> AppendResponse;
    get(GetRequest) -> GetResponse;
    snapshot(SnapshotRequest) -> SnapshotResponse;
    read_part(ReadPartRequest) -> ReadPartResponse;
    release(ReleaseRequest) -> ReleaseResponse;
    stage(StageRequest) -> StageResponse;
    prepare(PrepareRequest) -> PrepareResponse;
    finish(FinishRequest) -> FinishResponse;
    list_sets(ListSetsRequest) -> ListSetsResponse;
}
