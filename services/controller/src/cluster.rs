//! The public description of the cluster.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sluicer_catalog::{Catalog, Entry, HEARTBEAT, IndexRecord, Privilege, Snapshot, new_uuid};
use sluicer_error::Result;
use sluicer_proto::controller::v1 as pb;
use sluicer_proto::controller::v1::cluster_service_server::ClusterService;
use sluicer_rpc::{IntoStatus, Member, Role, Roster};
use tokio::sync::SetOnce;
use tonic::{Request, Response, Status};

use crate::office::Office;

/// The kinds of record whose names are placed, each with the role that does its work.
const PLACED: [(&str, Role); 3] =
    [("transform", Role::Transform), ("workflow", Role::Transform), ("enrich_policy", Role::Enrich)];

#[derive(Serialize, Deserialize)]
struct Identity {
    uuid: String,
}

impl Entry for Identity {
    const KIND: &'static str = "cluster";
}

const IDENTITY: &str = "identity";

/// It reads the catalog as any node does, which it can only do once the controller's services are up.
#[derive(Clone)]
pub struct Cluster {
    office: Office,
    attached: Arc<SetOnce<(Catalog, String)>>,
}

impl Cluster {
    pub fn new(office: Office) -> Self {
        Self { office, attached: Arc::default() }
    }

    pub async fn attach(&self, catalog: &Catalog) -> Result<()> {
        let uuid = catalog.update(|snapshot, transaction| match snapshot.get::<Identity>(IDENTITY)? {
            Some(identity) => Ok(identity.uuid.clone()),
            None => {
                let identity = Identity { uuid: new_uuid() };
                transaction.put(IDENTITY, &identity).map(|()| identity.uuid)
            }
        });
        drop(self.attached.set((catalog.clone(), uuid.await?)));
        Ok(())
    }

    async fn describe(&self, request: pb::GetClusterRequest) -> Result<pb::GetClusterResponse> {
        let (term, (catalog, uuid)) = (self.office.term()?, self.attached.wait().await);
        let (snapshot, roster) = (catalog.current().await?, self.office.node.peers().roster());
        let describe = |member: &Member| {
            let lease = term.leases.lock().get(&member.id).copied().unwrap_or_default();
            pb::Node {
                id: member.id.clone(),
                address: member.address.clone(),
                roles: member.roles.iter().map(Role::to_string).collect(),
                leading: member.id == self.office.node.id(),
                draining: member.is_draining,
                silent_millis: (HEARTBEAT * lease.missed_beats.saturating_sub(1)).as_millis() as u64,
                catalog_lag: lease.catalog_lag,
            }
        };
        let indices = snapshot.list::<IndexRecord>()?;
        Ok(pb::GetClusterResponse {
            uuid: uuid.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            indices: indices.len() as u32,
            shards: indices.iter().map(|(_, index)| index.shards).sum(),
            nodes: roster.members().iter().map(describe).collect(),
            placements: if request.with_placements { placements(&snapshot, &roster)? } else { Vec::new() },
        })
    }
}

fn placements(snapshot: &Snapshot, roster: &Roster) -> Result<Vec<pb::Placement>> {
    let mut placements = Vec::new();
    let mut add = |kind: &str, name: &str, shard, owner: Option<&Member>| {
        let node = owner.map(|owner| owner.id.clone()).unwrap_or_default();
        placements.push(pb::Placement { kind: kind.into(), name: name.into(), shard, node });
    };
    let (rights, mut indices) = (snapshot.caller_rights()?, snapshot.list::<IndexRecord>()?);
    indices.retain(|(_, index)| rights.allows(Privilege::Monitor, index));
    for (name, index) in indices {
        let owners = roster.spread(Role::Ingest, &index.uuid, index.shards);
        (0..index.shards).for_each(|shard| add("shard", name, shard, owners.get(shard as usize).copied()));
    }
    for (kind, name) in snapshot.records().filter_map(|record| record.key.split_once('/')) {
        if let Some((_, role)) = PLACED.iter().find(|(placed, _)| *placed == kind) {
            add(kind, name, 0, roster.owner(*role, name));
        }
    }
    Ok(placements)
}

#[tonic::async_trait]
impl ClusterService for Cluster {
    async fn get_cluster(
        &self,
        request: Request<pb::GetClusterRequest>,
    ) -> Result<Response<pb::GetClusterResponse>, Status> {
        self.describe(request.into_inner()).await.into_status()
    }
}
