//! How services run and call each other.
//!
//! A service adds its tonic servers to [`Services`], which wraps each in the one server stack. It calls others through
//! [`Peers`], which carries the [`CallContext`] along and picks the role from the package name. A role in the same
//! process is reached through that same stack, with no socket. Among several nodes of a role, `methods.rs`
//! says which must get a call, and `call.rs` sends it again when a node is lost.

mod budget;
mod call;
mod context;
mod intake;
mod link;
mod local;
mod messages;
mod methods;
pub mod metrics;
mod node;
mod observe;
mod parts;
mod peers;
mod principal;
mod role;
mod roster;
mod server;
mod status;
mod trace;
mod version;
mod working;

pub use budget::{Budget, Share};
pub use call::{Attempt, Patience};
pub use context::CallContext;
pub use intake::{Compression, Intake};
pub use link::{STREAM_WINDOW, is_node_lost, node_lost};
pub use messages::metered;
pub use methods::{is_stream, names_point_in_time, takes_one_message};
pub use node::{Node, NodeConfig, blocking};
pub use observe::{HttpRequest, observe_grpc};
pub use parts::{json_parts, message_parts, weigh_parts};
pub use peers::Peers;
pub use principal::{Creator, Principal};
pub use role::Role;
pub use roster::{Member, Roster};
pub use server::{Gate, GrpcService, Services, service_name};
pub use status::{IntoStatus, error_from_proto, error_to_proto, from_status, status};
pub use trace::{Trace, start_tracing};
pub use working::{Sled, Tree};

/// The largest request body that a client may send, after decompression.
pub const MAX_BODY_BYTES: usize = 100 * 1024 * 1024;

/// The largest message between services. A body grows when it is parsed into columns.
pub const MAX_MESSAGE_BYTES: usize = 1024 * 1024 * 1024;

/// A tonic client for any service: `client!(node, DocumentServiceClient)`. It is cheap to make.
#[macro_export]
macro_rules! client {
    ($node:expr, $($client:ident)::+) => {
        $($client)::+::new($node.peers().clone()).max_decoding_message_size($crate::MAX_MESSAGE_BYTES)
    };
}

/// Adds a tonic server: `serve!(services, DocumentServiceServer::new(service))`.
#[macro_export]
macro_rules! serve {
    ($services:expr, $server:expr) => {{
        let server = $server;
        let limit = $crate::Services::message_limit(&server);
        $services.add(server.max_decoding_message_size(limit).accept_compressed($crate::GZIP))
    }};
}

#[doc(hidden)]
pub const GZIP: tonic::codec::CompressionEncoding = tonic::codec::CompressionEncoding::Gzip;
