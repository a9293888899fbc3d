//! Roles: those that are stored, and those that are built in.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sluicer_error::{Error, Result};

use super::{ClusterPrivilege, Privilege};
use crate::{Entry, Snapshot};

pub const SUPERUSER: &str = "superuser";

/// Each with its cluster privileges, and its privileges on every index.
const BUILT_IN: [(&str, &str, &str); 7] = [
    (SUPERUSER, "all", "all"),
    ("viewer", "monitor read_pipeline read_ilm", "read view_index_metadata"),
    ("ingest_admin", "manage_index_templates manage_pipeline", ""),
    ("enrich_user", "manage_enrich manage_ingest_pipelines monitor", ""),
    ("transform_admin", "manage_transform", ""),
    ("transform_user", "monitor_transform", ""),
    ("workflow_admin", "manage_workflow", ""),
];

/// Stored under the role's name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RoleRecord {
    pub cluster: Vec<String>,
    pub indices: Vec<IndexGrant>,
    pub description: Option<String>,
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexGrant {
    pub names: Vec<String>,
    pub privileges: Vec<String>,
}

impl Entry for RoleRecord {
    const KIND: &'static str = "role";
}

impl RoleRecord {
    /// Refuses whatever would not mean what it says.
    pub fn check(&self) -> Result<()> {
        self.cluster.iter().try_for_each(|name| ClusterPrivilege::allowed_by(name).map(drop))?;
        for IndexGrant { names, privileges } in &self.indices {
            if names.is_empty() || privileges.is_empty() {
                return Err(Error::validation("each entry of [indices] needs [names] and [privileges]"));
            }
            privileges.iter().try_for_each(|name| Privilege::allowed_by(name).map(drop))?;
            let is_odd = |name: &&String| name.starts_with('-') || name.contains(['/', '?', '\\', ',', ':', '<']);
            if let Some(name) = names.iter().find(is_odd) {
                return Err(Error::unsupported(format_args!("the pattern [{name}] in a role; use names and [*]")));
            }
        }
        Ok(())
    }
}

pub fn built_in_roles() -> &'static BTreeMap<&'static str, Arc<RoleRecord>> {
    static ROLES: LazyLock<BTreeMap<&str, Arc<RoleRecord>>> = LazyLock::new(|| {
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        let role = |(name, cluster, on_all): (_, _, &str)| {
            let grant = (!on_all.is_empty()).then(|| IndexGrant { names: words("*"), privileges: words(on_all) });
            let (indices, metadata) = (Vec::from_iter(grant), Map::from_iter([("_reserved".into(), true.into())]));
            (name, Arc::new(RoleRecord { cluster: words(cluster), indices, description: None, metadata }))
        };
        BUILT_IN.map(role).into()
    });
    &ROLES
}

impl Snapshot {
    pub(super) fn role(&self, name: &str) -> Result<Option<Arc<RoleRecord>>> {
        Ok(self.get(name)?.map(|stored| stored.value).or_else(|| built_in_roles().get(name).cloned()))
    }
}
