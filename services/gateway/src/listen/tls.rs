//! The server's side of TLS.

use std::fmt::Display;
use std::sync::Arc;

use rustls::client::verify_server_name;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use sluicer_error::{Error, Result};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// The name in every node's certificate. It tells nodes from whatever else their authority has signed, and lets a node
/// have any address.
pub const NODE_NAME: &str = "sluicer-node";

/// A certificate with its chain, and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub chain: String,
    pub key: String,
}

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    pub fn for_clients(identity: &Identity) -> Result<Self> {
        Self::new(identity, WebPkiClientVerifier::no_client_auth())
    }

    /// Asks for a certificate from `authority`, and lets a caller that has none go on as a stranger.
    pub fn for_nodes(identity: &Identity, authority: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(authority, "authority's")?);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        let verifier = verifier.allow_unauthenticated().build().map_err(unusable)?;
        let chain = certificates(&identity.chain, "certificate's")?;
        verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).map_err(|cause| {
            unusable(format_args!("the authority does not vouch for the certificate as a client's: {cause}"))
        })?;
        if !names_a_node(&chain[0]) {
            return Err(unusable(format_args!("the certificate lacks the DNS name [{NODE_NAME}]")));
        }
        Self::new(identity, verifier)
    }

    fn new(identity: &Identity, verifier: Arc<dyn ClientCertVerifier>) -> Result<Self> {
        let chain = certificates(&identity.chain, "certificate's")?;
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())
            .map_err(|_| unusable("the key's file holds no private key in PEM, or one with a passphrase"))?;
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config =
            builder.and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key));
        let mut config = config.map_err(|cause| match cause {
            rustls::Error::InconsistentKeys(_) => unusable("the key is not that of the first certificate"),
            cause => unusable(cause),
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
        self.0.accept(stream).await
    }
}

/// The handshake has checked the chain, if there is one.
pub fn is_node(stream: &TlsStream<TcpStream>) -> bool {
    stream.get_ref().1.peer_certificates().and_then(<[_]>::first).is_some_and(names_a_node)
}

fn names_a_node(certificate: &CertificateDer<'_>) -> bool {
    let checked = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(NODE_NAME).ok());
    checked.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
}

/// At least one.
fn certificates(pem: &str, whose: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| unusable(format_args!("the {whose} file holds no certificate in PEM")))
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn unusable(cause: impl Display) -> Error {
    Error::illegal_argument(cause.to_string())
}
