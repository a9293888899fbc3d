//! How every command reaches a server and says who it is, and how it words what went wrong.

use std::net::IpAddr;
use std::path::PathBuf;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use http::header::AUTHORIZATION;
use http::uri::Authority;
use http::{HeaderValue, Request};
use rustls::CertificateError;
use sluicer_gateway::escape_controls;
use sluicer_rpc::{Peers, from_status};
use tonic::body::Body;
use tonic::codegen::{Service, StdError};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

use crate::secrets;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

const ABOUT_CA: &str = "Give the certificate of its authority with --ca FILE. A server that made its own has it as \
                        tls/ca.pem in its data folder";

#[derive(clap::Args, Clone)]
pub struct Remote {
    /// The server's gRPC address. Without http:// or https://, TLS is used off loopback and with --ca
    #[arg(long, env = "SLUICER_SERVER", value_name = "ADDR", default_value = "127.0.0.1:9400")]
    pub server: String,
    #[command(flatten)]
    pub login: Login,
}

#[derive(clap::Args, Clone, Default)]
pub struct Login {
    /// The authority of the server's certificate, in PEM [default: those of the system]
    #[arg(long, env = "SLUICER_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The user whose password is in SLUICER_PASSWORD or SLUICER_PASSWORD_FILE. For an API key, set SLUICER_API_KEY or
    /// SLUICER_API_KEY_FILE instead [default: elastic]
    #[arg(long, env = "SLUICER_USER", value_name = "NAME")]
    user: Option<String>,
}

impl Login {
    fn authorization(&self) -> Result<Option<HeaderValue>> {
        let user = self.user.as_deref();
        let text = match (secrets::read("SLUICER_PASSWORD")?, secrets::read("SLUICER_API_KEY")?) {
            _ if user.is_some_and(|user| user.contains(':')) => {
                bail!("--user takes only a name; put the password in SLUICER_PASSWORD")
            }
            (Some(_), Some(_)) => bail!("set only one of SLUICER_PASSWORD and SLUICER_API_KEY"),
            (Some(password), None) => {
                let user = user.unwrap_or(sluicer_catalog::ADMINISTRATOR);
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
            }
            (None, _) if user.is_some() => bail!("--user needs SLUICER_PASSWORD or SLUICER_PASSWORD_FILE"),
            (None, Some(key)) => format!("ApiKey {key}"),
            (None, None) => return Ok(None),
        };
        let mut value = HeaderValue::try_from(text).context("SLUICER_API_KEY must be the key's [encoded] value")?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    fn tls(&self) -> Result<ClientTlsConfig> {
        let tls = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        let Some(file) = &self.ca else { return Ok(tls.with_enabled_roots()) };
        let pem = secrets::read_text(file)?;
        anyhow::ensure!(pem.contains("BEGIN CERTIFICATE"), "{} holds no certificate in PEM", file.display());
        Ok(tls.ca_certificate(Certificate::from_pem(pem)))
    }
}

impl Remote {
    pub async fn connect(&self) -> Result<Connection> {
        let authorization = self.login.authorization()?;
        let channel = self.open(|host| self.login.ca.is_some() || !is_loopback(host)).await?;
        Ok(Connection { channel, authorization })
    }

    /// For health checks, which every gRPC port answers in clear text too, and to anyone.
    pub async fn connect_anonymously(&self) -> Result<Channel> {
        self.open(|_| false).await
    }

    /// `prefers_tls` decides for an address that has no scheme.
    async fn open(&self, prefers_tls: impl Fn(&str) -> bool) -> Result<Channel> {
        let (scheme, address) = self.server.split_once("://").unwrap_or(("", &self.server));
        anyhow::ensure!(!address.contains('@'), "--server takes no credentials; use --user and SLUICER_PASSWORD");
        let malformed = || anyhow!("--server takes HOST:PORT, not {:?}", self.server);
        let address: Authority = address.trim_end_matches('/').parse().map_err(|_| malformed())?;
        let endpoint = match scheme {
            "https" | "" if scheme == "https" || prefers_tls(address.host()) => {
                let secured = Endpoint::from_shared(format!("https://{address}"))?.tls_config(self.login.tls()?);
                secured.map_err(|error| anyhow!("cannot set up TLS ({}). {ABOUT_CA}", anyhow!(error).root_cause()))?
            }
            "http" | "" => Endpoint::from_shared(format!("http://{address}"))?,
            _ => return Err(malformed()),
        };
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await;
        channel.map_err(|error| self.cannot_connect(&address, &anyhow!(error)))
    }

    fn cannot_connect(&self, address: &Authority, error: &anyhow::Error) -> anyhow::Error {
        use CertificateError::{BadSignature, NotValidForName, NotValidForNameContext, UnknownIssuer};
        let of_tls = error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref());
        match of_tls {
            Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)) => {
                anyhow!("the certificate of {address} is not from an authority that is trusted here. {ABOUT_CA}")
            }
            Some(cause @ rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                anyhow!("{cause}. Use one of its names, or start the server with --tls-name {}", address.host())
            }
            Some(rustls::Error::InvalidMessage(_)) => {
                anyhow!("{address} does not use TLS. To call it in clear text, write --server http://{address}")
            }
            Some(cause) => anyhow!("cannot use TLS with {address}: {cause}"),
            None => self.no_server(error.root_cause()),
        }
    }

    pub fn explain(&self, status: Status) -> anyhow::Error {
        let code = status.code();
        if matches!(code, Code::Unknown | Code::Internal | Code::Cancelled) && status.details().is_empty() {
            return self.no_server(status.message());
        }
        let reason = from_status(status).to_string().lines().map(escape_controls).collect::<Vec<_>>().join("\n");
        match code {
            Code::Unauthenticated => {
                anyhow!("{reason}. Commands log in with --user and SLUICER_PASSWORD, or with SLUICER_API_KEY")
            }
            _ => anyhow!(reason),
        }
    }

    fn no_server(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!(
            "no Sluicer answers at {} ({cause}). Start one with `sluicer serve`, or give its gRPC address with \
             --server: by default that has port 9400, not 9200",
            self.server
        )
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A channel for any tonic client, which adds the user's credentials to each call.
#[derive(Clone)]
pub struct Connection {
    channel: Channel,
    authorization: Option<HeaderValue>,
}

impl Service<Request<Body>> for Connection {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = <Channel as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        self.channel.call(request)
    }
}

/// To a server, or to the roles in this process.
#[derive(Clone)]
pub enum Link {
    Server(Connection),
    Here(Peers),
}

impl Service<Request<Body>> for Link {
    type Response = http::Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<'static, Result<Self::Response, StdError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        match self {
            Self::Server(channel) => channel.poll_ready(context).map_err(Into::into),
            Self::Here(peers) => peers.poll_ready(context).map_err(Into::into),
        }
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self {
            Self::Server(channel) => channel.call(request).err_into().boxed(),
            Self::Here(peers) => peers.call(request).err_into().boxed(),
        }
    }
}
