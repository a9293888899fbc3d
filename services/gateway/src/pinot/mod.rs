//! Pinot's routes. Each is one RPC.

mod query;
mod reply;
mod request;
mod schemas;
mod segments;
mod tables;

use axum::extract::{DefaultBodyLimit, State};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use sluicer_proto::ingest::v1::ListSchemasRequest;
use sluicer_proto::ingest::v1::table_service_client::TableServiceClient;
use sluicer_rpc::{CallContext, Node, Peers, Principal, client};

pub use self::reply::Refusal;

pub fn routes(node: Node) -> axum::Router {
    axum::Router::new()
        .route("/health", get(health))
        .route("/schemas", get(schemas::list).post(schemas::add))
        .route("/schemas/{name}", get(schemas::get).put(schemas::update).delete(schemas::delete))
        .route("/tables", get(tables::list).post(tables::add))
        .route("/tables/{name}", get(tables::get).put(tables::update).delete(tables::delete))
        .route("/tables/{name}/schema", get(tables::schema))
        .route("/tables/{name}/preview", post(tables::preview))
        .route("/tables/{name}/backfill", post(tables::backfill))
        .route("/ingestFromFile", post(segments::upload).layer(DefaultBodyLimit::disable()))
        .route("/segments/{table}", get(segments::list).delete(segments::delete_many))
        .route("/segments/{table}/{segment}", delete(segments::delete_one))
        .merge(query::routes())
        .with_state(node)
}

fn service(node: &Node) -> TableServiceClient<Peers> {
    client!(node, TableServiceClient)
}

/// Anyone may ask, since it tells only whether ingest answers.
async fn health(State(node): State<Node>) -> reply::Reply {
    let context = CallContext { principal: Principal::Operator, ..CallContext::current() };
    context.scope(service(&node).list_schemas(ListSchemasRequest::default())).await?;
    Ok("OK".into_response())
}
