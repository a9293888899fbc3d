//! For each RPC, which node of its role must get it, and whether it can be sent again.
//!
//! This is all that services need for several nodes: a handler sees only the calls that are its node's to answer.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;

use bytes::Bytes;
use prost::Message;
use serde::de::IgnoredAny;
use sluicer_proto::enrich::v1 as enrich;
use sluicer_proto::ingest::v1 as ingest;
use sluicer_proto::internal::enrich::v1 as table;
use sluicer_proto::query::v1 as query;
use sluicer_proto::transform::v1 as transform;

use crate::{Role, Roster};

/// Besides those that only read. `Bulk` and `Commit` carry ids by which a repeat is known.
const REPEATABLE: &[&str] = &[
    "Bulk",
    "CloseCursors",
    "CloseSqlCursor",
    "Commit",
    "DropCursor",
    "ExecuteScript",
    "ExecuteSql",
    "MultiSearch",
    "OpenPointInTime",
    "PlanTasks",
    "ReadPart",
    "Release",
    "Renew",
    "ScheduleTransform",
    "Seal",
    "SetCursor",
    "SetUpgradeMode",
    "Snapshot",
    "Stats",
    "StopTransforms",
    "Sync",
    "TakeTurn",
];
const HELD_BACK_ROW_BYTES: usize = 1 << 20;
const READING_VERBS: &[&str] = &[
    "BatchGet", "Check", "Count", "Fetch", "Find", "Get", "List", "Lookup", "Preview", "Resolve", "Scan", "Search",
    "Simulate", "Validate", "Wait", "Watch",
];

pub const FLIGHT_SERVICE: &str = "arrow.flight.protocol.FlightService";

/// The standard services, which are not in our descriptors. Each has its unary methods, and those that take a stream.
const STANDARD: [(&str, &str, &str); 2] = [
    (
        FLIGHT_SERVICE,
        "ListFlights GetFlightInfo PollFlightInfo GetSchema DoGet DoAction ListActions",
        "Handshake DoPut DoExchange",
    ),
    ("opentelemetry.proto.collector.logs.v1.LogsService", "Export", ""),
];

pub struct Method {
    service: String,
    name: String,
    pub streams_requests: bool,
    streams_replies: bool,
    /// How much of the reply to wait for before any is passed on. Until then, the call can still be sent again.
    pub held_back_bytes: usize,
    pub is_repeatable: bool,
    /// Counts calls, so that the nodes get them in turn.
    pub turn: AtomicUsize,
}

pub enum Aim {
    Any,
    /// The node on which this name is placed.
    Owner(String),
    /// The one node that knows a cursor or a job. All are asked, and the others answer `NOT_FOUND`.
    Holder,
    /// Every node, with a way to make one reply of theirs.
    All(fn(Replies, &Roster) -> Vec<u8>),
}

/// Each node's id and message.
pub type Replies = Vec<(String, Bytes)>;

static METHODS: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
    let mut methods = HashMap::new();
    for file in read::<prost_types::FileDescriptorSet>(sluicer_proto::DESCRIPTORS).file {
        for (service, rpc) in
            file.service.iter().flat_map(|service| service.method.iter().map(move |rpc| (service, rpc)))
        {
            let name = rpc.name();
            let method = Method {
                service: service.name().into(),
                name: name.into(),
                streams_requests: rpc.client_streaming(),
                streams_replies: rpc.server_streaming(),
                held_back_bytes: match name {
                    "ExecuteSql" => HELD_BACK_ROW_BYTES,
                    _ if rpc.server_streaming() => 0,
                    _ => usize::MAX,
                },
                is_repeatable: REPEATABLE.contains(&name) || READING_VERBS.iter().any(|verb| name.starts_with(verb)),
                turn: AtomicUsize::new(usize::from(rand::random::<u16>())),
            };
            methods.insert(format!("/{}.{}/{name}", file.package(), service.name()), method);
        }
    }
    for (service, unary, streaming) in STANDARD {
        for name in unary.split_whitespace().chain(streaming.split_whitespace()) {
            let streams_requests = streaming.contains(name);
            let method = Method {
                service: service.into(),
                name: name.into(),
                streams_requests,
                streams_replies: service == FLIGHT_SERVICE,
                held_back_bytes: if streams_requests { 0 } else { HELD_BACK_ROW_BYTES },
                // Flight only reads, and its tickets suit any node.
                is_repeatable: service == FLIGHT_SERVICE,
                turn: AtomicUsize::new(0),
            };
            methods.insert(format!("/{service}/{name}"), method);
        }
    }
    methods
});

impl Method {
    pub fn at(path: &str) -> Option<&'static Self> {
        METHODS.get(path)
    }

    /// Such as `sluicer.query.v1.SqlService/ExecuteSql`.
    pub fn full_name(path: &str) -> Option<&'static str> {
        METHODS.get_key_value(path).map(|(path, _)| &path[1..])
    }

    pub fn aim(&self, message: impl Fn() -> Bytes) -> Aim {
        macro_rules! owner {
            ($request:ty, $field:ident) => {
                Aim::Owner(read::<$request>(&message()).$field)
            };
        }
        match (&*self.service, &*self.name) {
            ("QueryService", "Scroll") => Aim::Holder,
            ("QueryService", "Search") if names_point_in_time(&read(&message())) => Aim::Holder,
            ("QueryService", "CloseCursors") => Aim::All(|replies, _| {
                fold(replies, |all: &mut query::CloseCursorsResponse, _, own| all.closed += own.closed)
            }),
            ("SqlService", "ExecuteSql") if !read::<query::ExecuteSqlRequest>(&message()).cursor.is_empty() => {
                Aim::Holder
            }
            ("SqlService", "CloseSqlCursor") => Aim::All(|replies, _| {
                fold(replies, |all: &mut query::CloseSqlCursorResponse, _, own| all.closed |= own.closed)
            }),

            ("PipelineService", "GetPipelineStats") => Aim::All(|replies, _| fold(replies, add_pipeline_stats)),

            ("EnrichService", "ExecutePolicy") => owner!(enrich::ExecutePolicyRequest, name),
            ("EnrichService", "DeletePolicy") => owner!(enrich::DeletePolicyRequest, name),
            ("EnrichService", "Lookup") => owner!(enrich::LookupRequest, policy),
            ("EnrichService", "GetExecution" | "CancelExecution") => Aim::Holder,
            ("EnrichService", "GetStats") => Aim::All(|replies, _| fold(replies, add_enrich_stats)),
            ("TableService", "Sync") => owner!(table::SyncRequest, policy),
            ("TableService", "Find") => owner!(table::FindRequest, policy),
            ("TableService", "Report") => Aim::All(|_, _| Vec::new()),

            ("JobService", "GetJob" | "CancelJob" | "ThrottleJob") => Aim::Holder,
            ("JobService", "ListJobs") => Aim::All(|replies, _| {
                fold(replies, |all: &mut transform::ListJobsResponse, _, own| all.jobs.extend(own.jobs))
            }),
            ("TransformService", "StartTransform") => owner!(transform::StartTransformRequest, id),
            ("TransformService", "StopTransforms") => {
                Aim::Owner(read::<transform::StopTransformsRequest>(&message()).ids.concat())
            }
            ("TransformService", "UpdateTransform") => owner!(transform::UpdateTransformRequest, id),
            ("TransformService", "ResetTransform") => owner!(transform::ResetTransformRequest, id),
            ("TransformService", "ScheduleTransform") => owner!(transform::ScheduleTransformRequest, id),
            ("TransformService", "DeleteTransform") => owner!(transform::DeleteTransformRequest, id),
            ("TransformService", "SetUpgradeMode") => Aim::All(|_, _| Vec::new()),
            ("TransformService", "ListTransforms") => Aim::All(transforms_by_their_owners),
            ("WorkflowService", "WatchRun") => owner!(transform::WatchRunRequest, project),
            ("WorkflowService", "GetRun") => owner!(transform::GetRunRequest, project),
            ("WorkflowService", "ListRuns") => owner!(transform::ListRunsRequest, project),
            ("WorkflowService", "CancelRun") => owner!(transform::CancelRunRequest, project),
            ("WorkflowService", "FetchOutput") => owner!(transform::FetchOutputRequest, project),
            ("WorkflowService", "GetProject") => owner!(transform::GetProjectRequest, name),
            ("WorkflowService", "DeleteProject") => owner!(transform::DeleteProjectRequest, name),
            _ => Aim::Any,
        }
    }
}

/// Whichever node gets a request that cannot be read says what is wrong with it.
fn read<M: Message + Default>(bytes: &[u8]) -> M {
    M::decode(bytes).unwrap_or_default()
}

/// Whether the RPC at `path` is one of Sluicer's own that takes a single message.
pub fn takes_one_message(path: &str) -> bool {
    Method::at(path).is_some_and(|method| !method.streams_requests)
}

/// Whether the RPC at `path` may take or give several messages.
pub fn is_stream(path: &str) -> bool {
    Method::at(path).is_some_and(|method| method.streams_requests || method.streams_replies)
}

pub fn names_point_in_time(search: &query::SearchRequest) -> bool {
    let members = || serde_json::from_str::<HashMap<String, IgnoredAny>>(&search.body);
    search.body.contains("\"pit\"") && members().is_ok_and(|members| members.contains_key("pit"))
}

/// Adds each further reply to the first.
fn fold<R: Message + Default>(replies: Replies, mut add: impl FnMut(&mut R, &str, R)) -> Vec<u8> {
    let mut all = replies.first().map(|(_, first)| read::<R>(first)).unwrap_or_default();
    replies.iter().skip(1).for_each(|(node, own)| add(&mut all, node, read(own)));
    all.encode_to_vec()
}

/// Every node lists every transform, and only its owner knows how it is doing.
fn transforms_by_their_owners(replies: Replies, roster: &Roster) -> Vec<u8> {
    fold(replies, |all: &mut transform::ListTransformsResponse, node, own| {
        let is_owned = |id: &str| roster.owner(Role::Transform, id).is_some_and(|owner| owner.id == node);
        for transform in own.transforms.into_iter().filter(|transform| is_owned(&transform.id)) {
            if let Ok(at) = all.transforms.binary_search_by(|other| other.id.cmp(&transform.id)) {
                all.transforms[at] = transform;
            }
        }
    })
}

/// Every node has the reports of all the caches.
fn add_enrich_stats(all: &mut enrich::GetStatsResponse, _: &str, own: enrich::GetStatsResponse) {
    all.executing.extend(own.executing);
    all.tables.extend(own.tables);
    all.tables.sort_by(|a, b| a.policy.cmp(&b.policy));
}

fn add_pipeline_stats(all: &mut ingest::GetPipelineStatsResponse, _: &str, own: ingest::GetPipelineStatsResponse) {
    let add = |sum: &mut Option<ingest::RunCounts>, more: Option<ingest::RunCounts>| {
        let (sum, more) = (sum.get_or_insert_default(), more.unwrap_or_default());
        sum.count += more.count;
        sum.failed += more.failed;
        sum.time_nanos += more.time_nanos;
    };
    for pipeline in own.pipelines {
        let Some(sum) = all.pipelines.iter_mut().find(|other| other.id == pipeline.id) else {
            all.pipelines.push(pipeline);
            continue;
        };
        add(&mut sum.total, pipeline.total);
        sum.processors.iter_mut().zip(pipeline.processors).for_each(|(sum, more)| add(&mut sum.counts, more.counts));
    }
}
