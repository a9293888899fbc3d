//! A module for each section of the menu.

pub mod dashboards;
mod enrich;
mod explore;
mod login;
mod overview;
mod pipelines;
mod query;
mod tables;
mod transforms;
mod workflows;

use axum::Router;
use sluicer_rpc::Node;

pub fn routes(rest: Router) -> Router<Node> {
    Router::new()
        .merge(login::routes())
        .merge(overview::routes())
        .merge(explore::routes())
        .merge(dashboards::routes())
        .merge(query::routes(rest))
        .merge(pipelines::routes())
        .merge(enrich::routes())
        .merge(transforms::routes())
        .merge(tables::routes())
        .merge(workflows::routes())
}
