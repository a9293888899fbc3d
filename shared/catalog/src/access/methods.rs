//! What each public RPC needs before its handler runs. One that is not listed is refused.

use std::sync::Arc;

use futures::FutureExt;
use sluicer_error::Result;
use sluicer_rpc::Gate;

use super::{ClusterPrivilege, Privilege, Rights, forbidden};
use crate::Catalog;

#[derive(Clone, Copy)]
pub(super) enum Need {
    /// Only credentials: the call is about the caller.
    Login,
    Cluster(ClusterPrivilege),
    /// On some index at least. Name resolution then checks those that the request names.
    Indices(Privilege),
}

/// Any one of the needs is enough.
pub(super) fn needs(service: &str, method: &str) -> Option<&'static [Need]> {
    use ClusterPrivilege as C;
    use Need::{Cluster, Indices, Login};
    use Privilege as I;
    Some(match (service, method) {
        ("ClusterService", "GetCluster") => &[Cluster(C::Monitor)],

        ("SecurityService", "Authenticate" | "CheckPrivileges" | "ChangePassword") => &[Login],
        ("SecurityService", "CreateSession" | "DeleteSession") => &[Login],
        ("SecurityService", "ListUsers" | "ListRoles") => &[Cluster(C::ReadSecurity)],
        ("SecurityService", "PutUser" | "DeleteUser" | "SetUserEnabled") => &[Cluster(C::ManageSecurity)],
        ("SecurityService", "PutRole" | "DeleteRole") => &[Cluster(C::ManageSecurity)],
        ("SecurityService", "CreateApiKey" | "InvalidateApiKeys") => &[Cluster(C::ManageOwnApiKey)],
        ("SecurityService", "ListApiKeys") => &[Cluster(C::ManageOwnApiKey), Cluster(C::ReadSecurity)],

        ("DocumentService", "Bulk" | "StreamBulk") => &[Indices(I::Write), Indices(I::Delete)],
        ("DocumentService", "GetDocument" | "BatchGetDocuments") => &[Indices(I::Read)],

        ("LoadService", "Load") => &[Indices(I::Overwrite)],
        ("LoadService", "ListLoads") => &[Indices(I::Monitor)],
        ("LoadService", "DeleteLoads") => &[Indices(I::Delete)],

        ("IndexService", "CreateIndex" | "CreateDataStream") => &[Indices(I::Create)],
        ("IndexService", "DeleteIndices" | "DeleteDataStreams") => &[Indices(I::Drop)],
        ("IndexService", "TidyIndices") => &[Indices(I::Maintain)],
        ("IndexService", "ListIndices" | "ListAliases" | "ListDataStreams" | "ResolveNames") => &[Indices(I::Monitor)],
        ("IndexService", "ListFieldMappings" | "ListFieldCapabilities") => &[Indices(I::Monitor)],
        ("IndexService", "UpdateSettings" | "UpdateMapping" | "UpdateAliases") => &[Indices(I::Manage)],
        ("IndexService", "SetIndicesClosed" | "Rollover" | "SetDataStreamLifecycle") => &[Indices(I::Manage)],
        ("IndexService", "GetClusterSettings") => &[Cluster(C::Monitor)],
        ("IndexService", "UpdateClusterSettings") => &[Cluster(C::Manage)],

        ("TemplateService", "ListTemplates") => &[Cluster(C::Monitor), Cluster(C::ManageTemplates)],
        ("TemplateService", "PutTemplate" | "DeleteTemplates" | "SimulateTemplate") => &[Cluster(C::ManageTemplates)],
        ("TemplateService", "ListLifecyclePolicies") => &[Cluster(C::ReadLifecycle)],
        ("TemplateService", "PutLifecyclePolicy" | "DeleteLifecyclePolicy") => &[Cluster(C::ManageLifecycle)],

        ("PipelineService", "PutPipeline" | "DeletePipeline") => &[Cluster(C::ManagePipeline)],
        ("PipelineService", "ListPipelines" | "ExecuteScript") => &[Cluster(C::ReadPipeline)],
        // A transform's preview is a simulation.
        ("PipelineService", "SimulatePipeline") => &[Cluster(C::ReadPipeline), Cluster(C::ManageTransform)],
        ("PipelineService", "GetScript" | "ListScripts" | "ListGrokPatterns") => &[Cluster(C::ReadPipeline)],
        ("PipelineService", "GetPipelineStats" | "ListProcessors") => &[Cluster(C::Monitor), Cluster(C::ReadPipeline)],
        ("PipelineService", "SimulateIngest") => &[Indices(I::Write)],
        // A stored script runs in other people's searches and jobs.
        ("PipelineService", "PutScript" | "DeleteScript") => &[Cluster(C::Manage)],

        ("TableService", "PutSchema" | "PutTable" | "DeleteSchema") => &[Indices(I::Create)],
        ("TableService", "ListSchemas" | "ListTables" | "ListSegments" | "PreviewTable") => &[Indices(I::Monitor)],
        ("TableService", "DeleteTable") => &[Indices(I::Drop)],
        ("TableService", "AppendRows") => &[Indices(I::Write)],
        ("TableService", "UploadSegment" | "BackfillTable") => &[Indices(I::Overwrite)],
        ("TableService", "DeleteSegments") => &[Indices(I::Delete)],

        ("EnrichService", "GetPolicies" | "GetStats" | "GetExecution") => &[Cluster(C::MonitorEnrich)],
        ("EnrichService", "PutPolicy" | "DeletePolicy") => &[Cluster(C::ManageEnrich)],
        ("EnrichService", "ExecutePolicy" | "CancelExecution") => &[Cluster(C::ManageEnrich)],
        ("EnrichService", "Lookup" | "StreamLookup") => &[Indices(I::Read)],

        ("QueryService", "Search" | "MultiSearch" | "Count") => &[Indices(I::Read)],
        // It also checks an alias's filter.
        ("QueryService", "ValidateQuery") => &[Indices(I::Read), Indices(I::Manage)],
        ("QueryService", "Scroll" | "OpenPointInTime" | "CloseCursors") => &[Indices(I::Read)],
        ("SqlService", "ExecuteSql" | "CloseSqlCursor") | ("ChangeService", "Watch") => &[Indices(I::Read)],
        ("FlightService", "Handshake" | "ListFlights" | "GetFlightInfo" | "PollFlightInfo" | "GetSchema")
        | ("FlightService", "DoGet" | "DoPut" | "DoExchange" | "DoAction" | "ListActions") => &[Indices(I::Read)],

        ("JobService", "Reindex" | "UpdateByQuery" | "DeleteByQuery" | "Replay") => &[Indices(I::Read)],
        // Whoever can start a job can follow it. The handlers show only the caller's own.
        ("JobService", "GetJob" | "ListJobs" | "CancelJob" | "ThrottleJob") => {
            &[Cluster(C::Monitor), Cluster(C::ManageWorkflow), Indices(I::Read)]
        }

        ("TransformService", "ListTransforms") => &[Cluster(C::MonitorTransform)],
        ("TransformService", "CreateTransform" | "UpdateTransform" | "DeleteTransform" | "PreviewTransform")
        | ("TransformService", "StartTransform" | "StopTransforms" | "ResetTransform" | "ScheduleTransform")
        | ("TransformService", "SetUpgradeMode") => &[Cluster(C::ManageTransform)],

        ("WorkflowService", "ListProjects" | "GetProject" | "ListRuns" | "GetRun" | "WatchRun") => {
            &[Cluster(C::MonitorWorkflow)]
        }
        ("WorkflowService", "CheckProject" | "DeployProject" | "DeleteProject" | "StartRun" | "CancelRun")
        | ("WorkflowService", "FindMissingFiles" | "UploadFile" | "FetchOutput") => &[Cluster(C::ManageWorkflow)],

        _ => return None,
    })
}

impl Rights {
    /// `path` is `/package.Service/Method`.
    fn admit(&self, path: &str) -> Result<()> {
        let action = path.rsplit('.').next().unwrap_or_default();
        let needs = action.split_once('/').and_then(|(service, method)| needs(service, method));
        let needs = needs.ok_or_else(|| forbidden(format!("no privilege allows the action [{action}]")))?;
        let is_met = |need: &Need| match *need {
            Need::Login => true,
            Need::Cluster(privilege) => self.has(privilege),
            Need::Indices(privilege) => self.has_anywhere(privilege),
        };
        if needs.iter().any(is_met) {
            return Ok(());
        }
        let describe = |need: &Need| match need {
            Need::Login => "credentials".into(),
            Need::Cluster(privilege) => format!("the cluster privilege [{}]", privilege.name()),
            Need::Indices(privilege) => format!("the index privilege [{}]", privilege.name()),
        };
        Err(self.refusal(action, needs.iter().map(describe).collect::<Vec<_>>().join(" or ")))
    }
}

impl Catalog {
    /// The check that the server stack makes of every public RPC.
    pub fn gate(&self) -> Gate {
        let catalog = Arc::new(self.clone());
        Arc::new(move |uri| {
            let catalog = catalog.clone();
            async move { catalog.current().await?.caller_rights()?.admit(uri.path()) }.boxed()
        })
    }
}
