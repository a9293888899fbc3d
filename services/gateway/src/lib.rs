//! The front door: every public gRPC service on one address, Elasticsearch's REST API on another, and Pinot's with the
//! console on a third.
//!
//! The gateway keeps nothing and links no engine. A gRPC call is passed on as it is, and a REST route becomes one RPC.

mod grpc;
mod observe;
mod pinot;
mod rest;
mod routes;
mod sql_text;
mod web;

pub use grpc::{public_grpc, with_health};
pub use observe::metrics_routes;
pub use rest::{rest_service, serve_rest};
pub use sql_text::{SqlText, escape_controls};
pub use web::serve_web;
