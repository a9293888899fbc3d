//! What a caller can be allowed to do, and what each of Elasticsearch's privileges allows.

use sluicer_error::{Error, Result};

/// What the caller means to do with an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    /// Read documents.
    Read,
    /// Add documents.
    Write,
    /// Replace or update documents.
    Overwrite,
    /// Delete documents.
    Delete,
    /// Read settings, mappings and statistics.
    Monitor,
    /// Refresh, flush and merge.
    Maintain,
    /// Change settings, mappings or aliases. Which blocks apply is left to the caller.
    Manage,
    Create,
    /// Have the index created by a first write.
    AutoCreate,
    /// Delete the index.
    Drop,
    ReadFailures,
    ManageFailures,
}

/// What the caller means to do that concerns no index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterPrivilege {
    Monitor,
    /// Change cluster settings and stored scripts, and see everyone's jobs and runs.
    Manage,
    ReadPipeline,
    ManagePipeline,
    MonitorEnrich,
    ManageEnrich,
    MonitorTransform,
    ManageTransform,
    MonitorWorkflow,
    ManageWorkflow,
    ManageTemplates,
    ReadLifecycle,
    ManageLifecycle,
    ReadSecurity,
    ManageSecurity,
    ManageApiKey,
    ManageOwnApiKey,
    /// Something that Elasticsearch has and Sluicer lacks. Roles written for it name these, and they open nothing.
    Unused,
}

/// One bit for each [`Privilege`], or for each [`ClusterPrivilege`].
pub type Bits = u32;

macro_rules! bits {
    ($($privilege:ident)|+) => { $(1 << $privilege as Bits)|+ };
}

const UNUSED: [&str; 14] = [
    "create_snapshot",
    "manage_ccr",
    "manage_inference",
    "manage_logstash_pipelines",
    "manage_ml",
    "manage_rollup",
    "manage_slm",
    "manage_watcher",
    "monitor_inference",
    "monitor_ml",
    "monitor_rollup",
    "monitor_snapshot",
    "monitor_watcher",
    "read_slm",
];

impl Privilege {
    pub(super) fn bit(self) -> Bits {
        bits!(self)
    }

    /// The least that a role must say to allow it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "create_doc",
            Self::Overwrite => "index",
            Self::Delete => "delete",
            Self::Monitor => "view_index_metadata",
            Self::Maintain => "maintenance",
            Self::Manage => "manage",
            Self::Create => "create_index",
            Self::AutoCreate => "auto_configure",
            Self::Drop => "delete_index",
            Self::ReadFailures => "read_failure_store",
            Self::ManageFailures => "manage_failure_store",
        }
    }

    pub(super) fn allowed_by(name: &str) -> Result<Bits> {
        use Privilege::*;
        Ok(match name {
            "none" => 0,
            "read" => bits!(Read | Monitor),
            "create_doc" => bits!(Write),
            "create" | "index" => bits!(Write | Overwrite),
            "delete" => bits!(Delete),
            "write" => bits!(Write | Overwrite | Delete),
            "monitor" | "view_index_metadata" | "manage_ilm" => bits!(Monitor),
            "maintenance" => bits!(Maintain),
            "create_index" => bits!(Create | AutoCreate),
            "auto_configure" => bits!(AutoCreate),
            "delete_index" => bits!(Drop),
            "manage" => bits!(Monitor | Maintain | Manage | Create | AutoCreate | Drop),
            "read_failure_store" => bits!(ReadFailures),
            "manage_failure_store" => bits!(ManageFailures),
            "all" => Bits::MAX,
            _ => return Err(Error::unsupported(format_args!("the index privilege [{name}]"))),
        })
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Overwrite | Self::Delete)
    }

    /// Whether it is about documents, and not about the index that holds them.
    pub(crate) fn touches_documents(self) -> bool {
        self == Self::Read || self.writes()
    }

    /// What the same act needs of an index when it is done to that index's failure store.
    pub(super) fn on_failures(self) -> Self {
        if matches!(self, Self::Read | Self::Monitor) { Self::ReadFailures } else { Self::ManageFailures }
    }
}

impl ClusterPrivilege {
    pub(super) fn bit(self) -> Bits {
        bits!(self)
    }

    /// The least that a role must say to allow it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Monitor => "monitor",
            Self::Manage | Self::Unused => "manage",
            Self::ReadPipeline => "read_pipeline",
            Self::ManagePipeline => "manage_pipeline",
            Self::MonitorEnrich => "monitor_enrich",
            Self::ManageEnrich => "manage_enrich",
            Self::MonitorTransform => "monitor_transform",
            Self::ManageTransform => "manage_transform",
            Self::MonitorWorkflow => "monitor_workflow",
            Self::ManageWorkflow => "manage_workflow",
            Self::ManageTemplates => "manage_index_templates",
            Self::ReadLifecycle => "read_ilm",
            Self::ManageLifecycle => "manage_ilm",
            Self::ReadSecurity => "read_security",
            Self::ManageSecurity => "manage_security",
            Self::ManageApiKey => "manage_api_key",
            Self::ManageOwnApiKey => "manage_own_api_key",
        }
    }

    pub(super) fn allowed_by(name: &str) -> Result<Bits> {
        use ClusterPrivilege::*;
        const SECURITY: Bits = bits!(ReadSecurity | ManageSecurity | ManageApiKey | ManageOwnApiKey);
        Ok(match name {
            "none" => 0,
            "monitor" => bits!(Monitor | MonitorEnrich | MonitorTransform | MonitorWorkflow),
            "read_pipeline" => bits!(ReadPipeline),
            "manage_pipeline" | "manage_ingest_pipelines" => bits!(ReadPipeline | ManagePipeline),
            "monitor_enrich" => bits!(MonitorEnrich),
            "manage_enrich" => bits!(MonitorEnrich | ManageEnrich),
            "monitor_transform" => bits!(MonitorTransform),
            "manage_transform" => bits!(MonitorTransform | ManageTransform),
            "monitor_workflow" => bits!(MonitorWorkflow),
            // A workflow's pipeline step is a simulation.
            "manage_workflow" => bits!(MonitorWorkflow | ManageWorkflow | ReadPipeline),
            "manage_index_templates" => bits!(ManageTemplates),
            "read_ilm" => bits!(ReadLifecycle),
            "manage_ilm" => bits!(ReadLifecycle | ManageLifecycle),
            "read_security" => bits!(ReadSecurity),
            "manage_own_api_key" => bits!(ManageOwnApiKey),
            "manage_api_key" => bits!(ManageApiKey | ManageOwnApiKey),
            "manage_security" => SECURITY,
            "manage" => !SECURITY,
            "all" => Bits::MAX,
            _ if UNUSED.contains(&name) => bits!(Unused),
            _ => return Err(Error::unsupported(format_args!("the cluster privilege [{name}]"))),
        })
    }
}
