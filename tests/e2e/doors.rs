//! The first start, TLS, trust between nodes, and the CLI's connection.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Child, Command};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::RequestBuilder;
use serde_json::Value;
use sluicer::serve::Authority;
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::{BulkRequest, Operation};
use sluicer_proto::internal::shard::v1::StatsRequest;
use sluicer_proto::internal::shard::v1::shard_service_client::ShardServiceClient;
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::support::until_ready;

const PASSWORD: &str = "correct horse";
const SECRET: &str = "0123456789abcdef0123456789abcdef";

/// A server in a folder, from a line of `NAME=value` settings and flags. Ports that it does not name are on loopback.
pub struct Server {
    process: Child,
    pub printed: HashMap<String, String>,
}

impl Server {
    pub fn start(folder: &Path, line: &str) -> Self {
        let (process, printed) = until_ready(sluicer(folder, &format!("serve {line}")));
        Self { process, printed }
    }

    fn url(&self, label: &str, path: &str) -> String {
        format!("{}{path}", self.printed[label].replace("0.0.0.0", "127.0.0.1"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

fn sluicer(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sluicer"));
    command.current_dir(folder).envs(["SLUICER_HTTP", "SLUICER_WEB", "SLUICER_GRPC"].map(|name| (name, "127.0.0.1:0")));
    for word in line.split_whitespace() {
        match word.split_once('=') {
            Some((name, value)) => command.env(format!("SLUICER_{name}"), value),
            None => command.arg(word),
        };
    }
    command
}

#[track_caller]
fn fails(folder: &Path, line: &str, advice: &str) {
    let output = sluicer(folder, line).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains(advice), "{line}: {message}");
}

#[track_caller]
fn succeeds(folder: &Path, line: &str) -> String {
    let output = sluicer(folder, line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn trusting(authority: &Path) -> reqwest::Client {
    let authority = reqwest::Certificate::from_pem(&fs::read(authority).unwrap()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap()
}

async fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// Writes `ca.pem`, and `NAME.pem` and `NAME.key` for each name, as a Windows editor would save them.
fn operators_certificates(folder: &Path, names: &[&str]) {
    let save = |name: &str, pem: String| fs::write(folder.join(name), format!("\u{feff}{}", pem.replace('\n', "\r\n")));
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "A company");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    fs::write(folder.join("ca.pem"), authority.pem()).unwrap();
    for name in names {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_string()]).unwrap().signed_by(&key, &authority).unwrap();
        save(&format!("{name}.pem"), certificate.pem()).unwrap();
        save(&format!("{name}.key"), key.serialize_pem()).unwrap();
    }
    save("password", format!("{PASSWORD}\n")).unwrap();
}

#[tokio::test]
async fn a_port_off_loopback_gets_tls_and_an_administrator_who_stays() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let server = Server::start(folder, "--http 0.0.0.0:0");
    let (client, password) = (trusting(Path::new(&server.printed["CA"])), server.printed["Password"].clone());
    let status = async |server: &Server, password: &str| {
        answer(client.get(server.url("REST", "/")).basic_auth("elastic", Some(password))).await.0
    };
    assert!(server.printed["REST"].starts_with("https://") && server.printed["Web"].starts_with("http://"));
    assert_eq!(answer(client.get(server.url("REST", "/"))).await.0, 401);
    assert_eq!(answer(client.get(server.url("Web", "/tables"))).await.0, 401);
    assert_eq!(status(&server, &password).await, 200);
    let in_clear = client.get(server.url("REST", "/").replace("https", "http")).basic_auth("elastic", Some(&password));
    assert!(matches!(answer(in_clear).await, (400, text) if text.contains("takes only TLS")));
    drop(server);

    let server = Server::start(folder, "");
    assert!(!server.printed.contains_key("Password"));
    assert_eq!(answer(client.get(server.url("REST", "/")).header("host", "proxy.example")).await.0, 401);
    assert_eq!(status(&server, &password).await, 200);
    drop(server);

    // The client still has the authority's first certificate.
    let server = Server::start(folder, "--tls on --reset-password");
    assert_eq!((status(&server, &password).await, status(&server, &server.printed["Password"]).await), (401, 200));
    drop(server);
    fails(folder, "serve --role controller", "its nodes need a secret");
}

#[tokio::test]
async fn commands_log_in_over_the_operators_certificate_and_say_what_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    operators_certificates(folder, &["localhost"]);
    let server = Server::start(folder, "ADMIN_PASSWORD_FILE=password --tls-cert localhost.pem --tls-key localhost.key");
    assert!(!server.printed.contains_key("Password") && !server.printed.contains_key("CA"));
    let by_name = |label, path| server.url(label, path).replace("127.0.0.1", "localhost");
    let client = trusting(&folder.join("ca.pem"));
    assert_eq!(answer(client.get(by_name("Web", "/tables")).basic_auth("elastic", Some(PASSWORD))).await.0, 200);
    let request = client.post(by_name("REST", "/_security/api_key")).basic_auth("elastic", Some(PASSWORD));
    let key: Value = serde_json::from_str(&answer(request.body(r#"{"name":"cli"}"#)).await.1).unwrap();

    let (url, by_ip) = (by_name("gRPC", ""), server.url("gRPC", ""));
    let bare = url.trim_start_matches("https://");
    let trusted = format!("SERVER={bare} CA=ca.pem");
    succeeds(folder, &format!("status {trusted} PASSWORD_FILE=password"));
    fs::write(folder.join("rows.csv"), "n\n20\n22\n").unwrap();
    let with_key = format!("{trusted} API_KEY={}", key["encoded"].as_str().unwrap());
    succeeds(folder, &format!("load rows.csv --index rows {with_key}"));
    let sum = sluicer(folder, &format!("sql {with_key}")).arg("SELECT SUM(n) FROM rows").output().unwrap();
    assert!(String::from_utf8_lossy(&sum.stdout).contains("42"), "{sum:?}");
    succeeds(folder, &format!("health --server {bare}"));

    for (line, advice) in [
        (trusted.clone(), "SLUICER_PASSWORD"),
        (format!("{trusted} PASSWORD=wrong-one"), "unable to authenticate"),
        (format!("{trusted} --user ann"), "--user needs"),
        (format!("{trusted} PASSWORD_FILE=missing"), "cannot read missing"),
        (format!("--server {bare}"), "write https://"),
        (format!("--server {url}"), "--ca FILE"),
        (format!("--server {by_ip} --ca ca.pem"), "--tls-name 127.0.0.1"),
        (format!("--server {url} --ca password"), "holds no certificate"),
    ] {
        fails(folder, &format!("status {line}"), advice);
    }
}

#[test]
fn a_start_that_would_be_open_or_could_not_work_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    operators_certificates(folder, &["localhost", "other"]);
    for (line, advice) in [
        ("--role controller --grpc 0.0.0.0:0 --advertise localhost", "its nodes need a secret"),
        ("--internal 127.0.0.1:0 --web 0.0.0.0:0", "its nodes need a secret"),
        ("--role controller CLUSTER_SECRET=short", "at least 32"),
        ("--metrics 0.0.0.0:0", "SLUICER_METRICS_TOKEN"),
        ("ADMIN_PASSWORD=abcdefg ADMIN_PASSWORD_FILE=password", "only one of"),
        ("--tls-cert localhost.pem --tls-key other.key", "the key is not that of"),
        ("--tls-cert localhost.key --tls-key localhost.pem", "holds no certificate"),
        ("--tls-cert localhost.pem --tls-key localhost.key --tls off", "--tls off"),
        ("--role controller --node-cert other.pem --node-key other.key --node-ca ca.pem", "sluicer-node"),
    ] {
        fails(folder, &format!("serve {line}"), advice);
    }
    assert!(
        !succeeds(folder, &format!("serve --help CLUSTER_SECRET={SECRET} ADMIN_PASSWORD={SECRET}")).contains(SECRET)
    );
    // No refused start has left an administrator whose password nobody saw.
    let server = Server::start(folder, "");
    succeeds(folder, &format!("status --server {}", server.printed["gRPC"]));
    fails(folder, &format!("status --server https://{} --ca ca.pem", server.printed["gRPC"]), "does not use TLS");
}

/// Calls an internal RPC as Sluicer itself.
async fn call_as_system(address: &str, tls: Option<ClientTlsConfig>) -> Result<(), Code> {
    let endpoint = match tls {
        Some(tls) => Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap(),
        None => Endpoint::from_shared(format!("http://{address}")).unwrap(),
    };
    let mut request = tonic::Request::new(StatsRequest::default());
    request.metadata_mut().insert("sluicer-principal", "system".parse().unwrap());
    let reply = ShardServiceClient::new(endpoint.connect_lazy()).stats(request).await;
    reply.map(drop).map_err(|status| status.code())
}

fn to_nodes(authority: &str, identity: Option<(&str, &str)>) -> Option<ClientTlsConfig> {
    let tls = ClientTlsConfig::new().domain_name("sluicer-node").ca_certificate(Certificate::from_pem(authority));
    Some(identity.into_iter().fold(tls, |tls, (chain, key)| tls.identity(Identity::from_pem(chain, key))))
}

/// The gateway in one process, and every other role in another.
fn cluster(folder: &Path, trust: &str) -> (Server, Server) {
    let back = Server::start(folder, &format!("{trust} --role controller,ingest,query,enrich,transform"));
    let joining = format!("--role gateway --controller {}", back.printed["Cluster"]);
    let gateway = Server::start(folder, &format!("{trust} {joining} ADMIN_PASSWORD={SECRET}"));
    let status = succeeds(folder, &format!("status --server {} PASSWORD={SECRET}", gateway.printed["gRPC"]));
    assert!(status.contains(&back.printed["Cluster"]), "{status}");
    (back, gateway)
}

#[tokio::test]
async fn only_nodes_that_have_the_clusters_secret_reach_a_node() {
    let folder = tempfile::tempdir().unwrap();
    let (back, gateway) = cluster(folder.path(), &format!("CLUSTER_SECRET={SECRET}"));
    let (node, authority) = (&back.printed["Cluster"], Authority::for_nodes(SECRET).unwrap());
    let call_with = async |signer: Authority| {
        let identity = signer.certify_node().unwrap();
        call_as_system(node, to_nodes(&authority.pem(), Some((&identity.chain, &identity.key)))).await
    };
    assert_eq!(call_with(Authority::for_nodes(SECRET).unwrap()).await, Ok(()));
    assert!(call_with(Authority::for_nodes("another cluster's").unwrap()).await.is_err());
    assert!(call_with(Authority::for_clients(SECRET).unwrap()).await.is_err());
    assert_eq!(call_as_system(node, None).await, Err(Code::Unauthenticated));
    assert_eq!(call_as_system(node, to_nodes(&authority.pem(), None)).await, Err(Code::Unauthenticated));
    assert!(call_as_system(&gateway.printed["gRPC"], None).await.is_err());
    fails(folder.path(), &format!("status --server {node} PASSWORD={SECRET}"), "only for the cluster's nodes");
    succeeds(folder.path(), &format!("health --server {node}"));
    for secret in [String::new(), SECRET.to_uppercase()] {
        let line = format!("serve --role gateway --controller {node} CLUSTER_SECRET={secret}");
        fails(folder.path(), &line, "every node needs the same SLUICER_CLUSTER_SECRET");
    }
}

#[tokio::test]
async fn the_operators_authority_makes_a_node_only_of_a_certificate_with_the_nodes_name() {
    let folder = tempfile::tempdir().unwrap();
    operators_certificates(folder.path(), &["sluicer-node", "printer"]);
    let (back, _gateway) =
        cluster(folder.path(), "--node-cert sluicer-node.pem --node-key sluicer-node.key --node-ca ca.pem");
    let read = |name: String| sluicer::secrets::read_text(&folder.path().join(name)).unwrap();
    for (name, outcome) in [("sluicer-node", Ok(())), ("printer", Err(Code::Unauthenticated))] {
        let (chain, key) = (read(format!("{name}.pem")), read(format!("{name}.key")));
        let tls = to_nodes(&read("ca.pem".into()), Some((&chain, &key)));
        assert_eq!(call_as_system(&back.printed["Cluster"], tls).await, outcome);
    }
}

#[tokio::test]
async fn generated_secrets_are_kept_and_let_a_scraper_in() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let token = |of: &str| {
        succeeds(folder, &format!("secrets {of}"));
        fs::read_to_string(folder.join(of).join("metrics/token")).unwrap()
    };
    assert!(token("ours") == token("ours") && token("ours") != token("theirs"));
    fails(folder, "secrets ours/metrics", "other users can enter");

    let files = "CLUSTER_SECRET_FILE=ours/cluster/secret METRICS_TOKEN_FILE=ours/metrics/token";
    let server = Server::start(folder, &format!("{files} --role controller --metrics 0.0.0.0:0"));
    let client = trusting(&folder.join("ours/tls/ca.pem"));
    let scrape = || client.get(server.url("Metrics", ""));
    assert_eq!((answer(scrape()).await.0, answer(scrape().bearer_auth(token("theirs"))).await.0), (401, 401));
    assert!(matches!(answer(scrape().bearer_auth(token("ours"))).await, (200, page) if page.contains("# TYPE")));
}

#[tokio::test]
async fn a_web_page_cannot_call_a_grpc_port() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path(), "--internal 127.0.0.1:0");
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for address in [&server.printed["gRPC"], &server.printed["Cluster"]] {
        let (status, text) = answer(client.post(format!("http://{address}/")).body("text")).await;
        assert!(status == 400 && text.contains("speaks gRPC"), "{text}");
        let mut request = tonic::Request::new(StatsRequest::default());
        request.metadata_mut().insert("origin", "https://other.example".parse().unwrap());
        let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy();
        assert_eq!(ShardServiceClient::new(channel).stats(request).await.unwrap_err().code(), Code::PermissionDenied);
    }
}

#[tokio::test]
async fn a_client_cannot_send_a_large_health_check_or_speak_as_a_node() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path(), "");
    let channel = Endpoint::from_shared(format!("http://{}", server.printed["gRPC"])).unwrap().connect_lazy();
    let large = HealthClient::new(channel.clone()).check(HealthCheckRequest { service: "x".repeat(2000) }).await;
    assert_eq!(large.unwrap_err().code(), Code::OutOfRange);

    // From a node, this header would make the second call a repeat of the first.
    let write = async || {
        let operations = vec![Operation { source: "{}".into(), ..Operation::default() }];
        let mut request = tonic::Request::new(BulkRequest { index: "a".into(), operations, ..Default::default() });
        request.metadata_mut().insert("sluicer-attempt", "id 0 true".parse().unwrap());
        DocumentServiceClient::new(channel.clone()).bulk(request).await.unwrap().into_inner().results.remove(0).id
    };
    assert_ne!(write().await, write().await);
}
