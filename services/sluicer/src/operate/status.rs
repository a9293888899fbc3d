//! `sluicer status`: the nodes, what is placed on each, and how far behind anything is.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use sluicer_gateway::SqlText;
use sluicer_proto::controller::v1::cluster_service_client::ClusterServiceClient;
use sluicer_proto::controller::v1::{GetClusterRequest, GetClusterResponse, Node};
use sluicer_proto::query::v1::sql_value::Kind;
use sluicer_proto::query::v1::{SqlColumn, SqlList, SqlValue};
use sluicer_proto::transform::v1::transform_service_client::TransformServiceClient;
use sluicer_proto::transform::v1::{ListTransformsRequest, Transform};
use sluicer_rpc::{MAX_MESSAGE_BYTES, Role};

use crate::remote::Remote;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    remote: Remote,
    /// Also list the node of every shard
    #[arg(long)]
    shards: bool,
}

pub async fn run(Options { remote, shards }: Options) -> Result<()> {
    let channel = remote.connect().await?;
    let mut controller = ClusterServiceClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let cluster = controller.get_cluster(GetClusterRequest { with_placements: true }).await;
    let cluster = cluster.map_err(|status| remote.explain(status))?.into_inner();
    let mut out = std::io::stdout();
    let GetClusterResponse { uuid, version, indices, shards: shard_count, .. } = &cluster;
    writeln!(out, "Cluster {uuid}, version {version}: {indices} indices, {shard_count} shards\n\n{}", nodes(&cluster))?;

    let has_node = |role: &Role| cluster.nodes.iter().any(|node| node.roles.iter().any(|own| own == role.name()));
    let mut transforms = Vec::new();
    if has_node(&Role::Transform) {
        let mut client = TransformServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let request = ListTransformsRequest { basic: !has_node(&Role::Ingest), ..ListTransformsRequest::default() };
        transforms =
            client.list_transforms(request).await.map_err(|status| remote.explain(status))?.into_inner().transforms;
    }
    write!(out, "{}", work(&cluster, &transforms, shards))?;

    let missing: Vec<_> = Role::ALL.iter().filter(|role| !has_node(role)).map(|role| role.name()).collect();
    anyhow::ensure!(missing.is_empty(), "these roles have no node: {}", missing.join(", "));
    Ok(())
}

fn nodes(cluster: &GetClusterResponse) -> String {
    let mut shards = BTreeMap::<&str, usize>::new();
    for placement in cluster.placements.iter().filter(|placement| placement.kind == "shard") {
        *shards.entry(&placement.node).or_default() += 1;
    }
    let row = |node: &Node| {
        let roles = node.roles.iter().map(|role| match (role.as_str(), node.leading) {
            ("controller", false) => "controller (standby)",
            (role, _) => role,
        });
        let state = match node.silent_millis / 1000 {
            _ if node.draining => "draining".into(),
            0 => "up".into(),
            seconds => format!("silent for {seconds} s"),
        };
        let (roles, shards) = (roles.collect::<Vec<_>>().join(", "), shards.get(&*node.id).unwrap_or(&0));
        [roles, node.id.clone(), node.address.clone(), state, shards.to_string(), node.catalog_lag.to_string()]
    };
    let mut rows: Vec<_> = cluster.nodes.iter().map(row).collect();
    rows.sort();
    table(["roles", "node", "address", "state", "shards", "catalog lag"], rows)
}

fn work(cluster: &GetClusterResponse, transforms: &[Transform], with_shards: bool) -> String {
    let mut rows = Vec::new();
    for placement in cluster.placements.iter().filter(|placement| with_shards || placement.kind != "shard") {
        let transform = transforms.iter().find(|own| placement.kind == "transform" && own.id == placement.name);
        let state =
            transform.map(|own| own.state().as_str_name().trim_start_matches("TRANSFORM_STATE_").to_lowercase());
        let behind = transform.and_then(|own| own.operations_behind).map(|count| count.to_string());
        let name = match &*placement.kind {
            "shard" => format!("{}/{}", placement.name, placement.shard),
            _ => placement.name.clone(),
        };
        rows.push([
            placement.kind.clone(),
            name,
            placement.node.clone(),
            state.unwrap_or_default(),
            behind.unwrap_or_default(),
        ]);
    }
    if rows.is_empty() { String::new() } else { table(["kind", "name", "node", "state", "operations behind"], rows) }
}

pub fn table<const N: usize>(names: [&str; N], rows: Vec<[String; N]>) -> String {
    let columns = names.map(|name| SqlColumn { name: name.into(), ..SqlColumn::default() });
    let list =
        |row: [String; N]| SqlList { values: row.map(|text| SqlValue { kind: Some(Kind::TextValue(text)) }).into() };
    SqlText::new(columns.into()).table(rows.into_iter().map(list).collect(), true)
}
