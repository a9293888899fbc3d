//! The first page: how the cluster is doing, and how data flows through it.

mod flow;
mod rate;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::routing::get;
use axum::{Extension, Router};
use maud::{Markup, html};
use parking_lot::Mutex;
use serde_json::json;
use sluicer_catalog::selector;
use sluicer_error::Result;
use sluicer_proto::common::v1::{Expand, IndexSelector};
use sluicer_proto::controller::v1::cluster_service_client::ClusterServiceClient;
use sluicer_proto::controller::v1::{GetClusterRequest, GetClusterResponse};
use sluicer_proto::ingest::v1::index_service_client::IndexServiceClient;
use sluicer_proto::ingest::v1::{Index, ListIndicesRequest};
use sluicer_proto::transform::v1::TransformState;
use sluicer_rpc::Node;

use self::flow::Stores;
use self::rate::Meters;
use super::enrich::Policy;
use super::explore;
use super::pipelines::{self, failures};
use super::transforms::Listed;
use crate::ui::{self, OVERVIEW, Page, Tone, format};
use crate::{data, draw};

const MOST_INDICES: usize = 10;

pub fn routes() -> Router<Node> {
    Router::new().route("/ui/", get(page).layer(Extension(Arc::<Mutex<Meters>>::default())))
}

async fn indices(node: &Node) -> Result<Vec<Index>> {
    // The indices of a data stream are hidden.
    let indices =
        IndexSelector { expand_wildcards: vec![Expand::Open.into(), Expand::Hidden.into()], ..selector(["*"]) };
    let request = ListIndicesRequest { indices: Some(indices), include_stats: true, ..Default::default() };
    let mut indices = call!(node, IndexServiceClient.list_indices(request)).await?.indices;
    indices.retain(|index| !index.hidden || !index.data_stream.is_empty());
    Ok(indices)
}

/// A part whose service is away says so, and the rest is still shown. One that the user may not see is left empty.
async fn page(node: State<Node>, Extension(meter): Extension<Arc<Mutex<Meters>>>) -> Page {
    let (indices, pipelines, policies, transforms, failed, cluster) = tokio::join!(
        indices(&node),
        pipelines::all(&node),
        Policy::all(&node),
        Listed::find(&node, Vec::new()),
        data::search(&node, failures::STORES, json!({"size": 0, "track_total_hits": true})),
        call!(node, ClusterServiceClient.get_cluster(GetClusterRequest::default())),
    );
    let errors = [
        indices.as_ref().err(),
        pipelines.as_ref().err(),
        policies.as_ref().err(),
        transforms.as_ref().err(),
        failed.as_ref().err(),
    ];
    let problem =
        errors.into_iter().flatten().find(|error| error.error_type() != "security_exception").map(ui::problem);
    let rates = indices.as_ref().map(|indices| meter.lock().look(Instant::now(), indices)).unwrap_or_default();
    let stores = flow::stores(indices.as_deref().unwrap_or_default());
    let graph = flow::graph(
        &stores,
        &pipelines.unwrap_or_default(),
        &policies.unwrap_or_default(),
        transforms.as_deref().unwrap_or_default(),
    );
    let (documents, bytes) =
        stores.values().fold((0, 0), |sums, store| (sums.0 + store.documents, sums.1 + store.bytes));
    let known = |count: Option<u64>| count.map_or("–".into(), format::count);
    let rate = html! {
        @match rates.last() {
            Some(rate) => { (format::count(rate.round() as u64)) (draw::sparkline(&rates)) },
            None => "…",
        }
    };
    Page::main(&OVERVIEW, 0).body(html! {
        div #figures .stack data-region data-follows {
            @if let Some(problem) = problem { (problem) }
            div.figures {
                (ui::figure("Ingest rate", rate, "Documents a second"))
                (ui::figure("Documents", known(indices.is_ok().then_some(documents)), format::bytes(bytes)))
                (ui::figure(
                    "Failed documents",
                    known(failed.ok().map(|found| found.total())),
                    html! { a href=(failures::PATH) { "Fix and replay" } },
                ))
                (ui::figure(
                    "Transform lag",
                    known(transforms.as_deref().ok().map(lag)),
                    html! { a href="/ui/transforms" { "Writes not yet read" } },
                ))
            }
        }
        div #flow data-region data-follows {
            (if graph.is_empty() { ui::no_data() } else { ui::card("Data flow", graph.draw()) })
        }
        div #lists .halves data-region data-follows {
            @if !stores.is_empty() { (largest(&stores)) }
            (ui::card("Nodes", ui::or_problem(cluster.map(nodes))))
        }
    })
}

fn lag(transforms: &[Listed]) -> u64 {
    let started = transforms
        .iter()
        .map(|listed| &listed.transform)
        .filter(|transform| transform.state() != TransformState::Stopped);
    started.filter_map(|transform| transform.operations_behind).sum()
}

fn largest(stores: &Stores) -> Markup {
    let mut stores: Vec<_> = stores.iter().collect();
    stores.sort_by_key(|(_, store)| std::cmp::Reverse(store.documents));
    let rows = html! {
        @for (name, store) in stores.iter().take(MOST_INDICES) {
            tr {
                td { a href=(explore::address(name)) { (name) } }
                td.number { (format::count(store.documents)) }
                td.number { (format::bytes(store.bytes)) }
            }
        }
    };
    ui::card(
        if stores.len() > MOST_INDICES { "Largest indices" } else { "Indices" },
        ui::table(&["Name", "#Documents", "#Size"], rows),
    )
}

fn nodes(cluster: GetClusterResponse) -> Markup {
    let rows = html! {
        @for node in &cluster.nodes {
            tr {
                td {
                    @if node.address.is_empty() { "This process" } @else { (node.address) }
                    small { (node.roles.join(", ")) }
                }
                td.tight { div.row.end {
                    @if node.leading && cluster.nodes.len() > 1 { (ui::badge(Tone::Plain, "leader")) }
                    (if node.draining { ui::badge(Tone::Warning, "draining") } else { ui::badge(Tone::Good, "up") })
                } }
            }
        }
    };
    html! {
        (ui::table(&["Node", "#State"], rows))
        small { "Sluicer " (cluster.version) ", " (format::counted(cluster.shards.into(), "shard")) }
    }
}
