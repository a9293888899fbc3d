//! The front door: every public gRPC service on one address, Elasticsearch's REST API on another, and Pinot's with the
//! console on a third.
//!
//! The gateway keeps nothing and links no engine. A gRPC call is passed on as it is, and a REST route becomes one RPC.

mod forms;
mod grpc;
mod listen;
mod login;
mod metrics_port;
mod observe;
mod otlp;
mod pinot;
#[cfg(test)]
mod reference;
mod rest;
mod routes;
mod sql_text;
mod streams;
mod web;

pub use grpc::{public_grpc, with_health};
pub use listen::{ClientLimits, Identity, Listener, NODE_NAME, Port, Tls};
pub use metrics_port::serve_metrics;
pub use observe::metrics_routes;
pub use rest::{rest_routes, rest_service, serve_rest};
pub use sql_text::{SqlText, escape_controls};
pub use web::{serve_web, web_routes};
