//! The public gRPC address.

use http::Request;
use prost::Message;
use sluicer_catalog::Catalog;
use sluicer_error::{Error, Result};
use sluicer_rpc::{CallContext, GrpcService, Node, Role};
use tonic::body::Body;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tower::{ServiceExt, service_fn};

use crate::streams::Pass;

/// Passes calls to public services on to their roles, and answers reflection.
pub fn public_grpc(node: &Node, catalog: Catalog) -> Result<GrpcService> {
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(sluicer_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        public_services()
            .into_iter()
            .fold(builder.with_service_name(HEALTH), |builder, name| builder.with_service_name(name))
    };
    let (current, older) = (reflection().build_v1(), reflection().build_v1alpha());
    let own = Routes::new(current.map_err(Error::internal)?).add_service(older.map_err(Error::internal)?).prepare();
    let (peers, logs) = (node.peers().clone(), crate::otlp::service(node));
    let service = GrpcService::new(service_fn(move |mut request: Request<Body>| {
        let (own, peers, logs, catalog) = (own.clone(), peers.clone(), logs.clone(), catalog.clone());
        async move {
            let context = match catalog.authenticate(request.headers()).await {
                Ok(principal) => CallContext { principal, ..CallContext::from_client(request.headers()) },
                Err(error) => return Ok(sluicer_rpc::status(error).into_http()),
            };
            let is_stream = sluicer_rpc::is_stream(request.uri().path());
            let pass = is_stream.then(|| Pass::new(catalog, context.clone(), &request));
            // Credentials go no further, and the connection to the role has its own authority.
            request.headers_mut().remove(http::header::AUTHORIZATION);
            request.headers_mut().remove(http::header::HOST);
            match sluicer_rpc::service_name(&request) {
                crate::otlp::SERVICE => context.scope(logs.oneshot(request)).await,
                name if Role::is_public(name) => match pass {
                    Some(pass) => context.scope(pass.call(peers, request)).await,
                    None => context.scope(peers.oneshot(request)).await,
                },
                _ => own.oneshot(request).await,
            }
        }
    }));
    Ok(sluicer_rpc::observe_grpc(Role::Gateway, service))
}

const HEALTH: &str = tonic_health::pb::health_server::SERVICE_NAME;
/// Strangers may ask, and no budget counts what they send.
const MAX_HEALTH_REQUEST_BYTES: usize = 1024;

/// Adds the standard health service, which says `SERVING` once every role is known.
pub async fn with_health(node: &Node, service: GrpcService) -> GrpcService {
    let (reporter, health) = tonic_health::server::health_reporter();
    let health = health.max_decoding_message_size(MAX_HEALTH_REQUEST_BYTES);
    reporter.set_service_status("", ServingStatus::NotServing).await;
    let peers = node.peers().clone();
    node.spawn(async move {
        while peers.all_joined().await.is_err() {}
        for name in public_services().into_iter().chain([String::new()]) {
            reporter.set_service_status(name, ServingStatus::Serving).await;
        }
    });
    GrpcService::new(service_fn(move |request: Request<Body>| {
        let (health, service) = (health.clone(), service.clone());
        async move {
            match sluicer_rpc::service_name(&request) {
                HEALTH => health.oneshot(request).await,
                _ => service.oneshot(request).await,
            }
        }
    }))
}

fn public_services() -> Vec<String> {
    let files = prost_types::FileDescriptorSet::decode(sluicer_proto::DESCRIPTORS).unwrap_or_default().file;
    let names = files
        .iter()
        .flat_map(|file| file.service.iter().map(|service| format!("{}.{}", file.package(), service.name())));
    names.filter(|name| Role::is_public(name)).collect()
}
