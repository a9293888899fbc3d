//! Elasticsearch's routes, one module for each area.

mod cat;
mod cluster;
mod documents;
mod enrich;
mod indices;
mod jobs;
mod pipelines;
mod search;
mod security;
mod sql;
mod templates;
mod transforms;

pub use self::documents::Lines;
use crate::rest::Router;

pub fn all() -> Router {
    let mut router = Router::default();
    cat::add(&mut router);
    cluster::add(&mut router);
    indices::add(&mut router);
    templates::add(&mut router);
    documents::add(&mut router);
    enrich::add(&mut router);
    jobs::add(&mut router);
    pipelines::add(&mut router);
    search::add(&mut router);
    security::add(&mut router);
    sql::add(&mut router);
    transforms::add(&mut router);
    crate::otlp::add_routes(&mut router);
    router
}
