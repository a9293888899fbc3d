//! The transform RPCs.

use std::sync::Arc;

use serde_json::{Value, json};
use sluicer_catalog::{Privilege, Snapshot, selector};
use sluicer_document::json::parse_definition;
use sluicer_error::{Error, Result};
use sluicer_proto::common::v1::IndexSelector;
use sluicer_proto::internal::query::v1::FeedPosition;
use sluicer_proto::internal::shard::v1::shard_service_client::ShardServiceClient;
use sluicer_proto::internal::shard::v1::{ShardId, StatsRequest};
use sluicer_proto::transform::v1::transform_service_server::TransformService;
use sluicer_proto::transform::v1::{self as pb, TransformState};
use sluicer_rpc::{CallContext, Creator, IntoStatus, client, from_status};
use tonic::{Request, Response, Status};

use super::definition::Definition;
use super::manage::select;
use super::preview::preview;
use super::record::{Record, UpgradeMode, Wish};
use super::supervisor::Supervisor;
use super::worker;

pub struct Service(pub Arc<Supervisor>);

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    async fn describe(&self, catalog: &Snapshot, record: &Record, basic: bool) -> Result<pb::Transform> {
        let worker = self.0.worker(&record.id).filter(|worker| worker.uuid == record.build.uuid);
        let stored = || worker::Status { progress: record.progress.clone(), ..worker::Status::default() };
        let status = worker.as_ref().map_or_else(stored, |worker| worker.status.borrow().clone());
        let (progress, mut issues) = (status.progress, Vec::from_iter(status.trouble.map(|(issue, _)| issue)));
        let (state, reason) = match &record.wish {
            Wish::Failed(reason) => {
                let (kind, issue) = ("transform_task_failed".into(), "Transform task state is [failed]".into());
                issues = vec![pb::HealthIssue {
                    r#type: kind,
                    issue,
                    details: reason.clone(),
                    count: 1,
                    ..Default::default()
                }];
                (TransformState::Failed, reason.clone())
            }
            Wish::Stopped if worker.is_some_and(|worker| !worker.ended.is_cancelled()) => {
                (TransformState::Stopping, String::new())
            }
            Wish::Stopped => (TransformState::Stopped, String::new()),
            Wish::Started if UpgradeMode::is_on(catalog)? => (TransformState::Waiting, "upgrade mode is on".into()),
            Wish::Started if status.next.is_some() => (TransformState::Indexing, String::new()),
            Wish::Started => (TransformState::Started, String::new()),
        };
        issues.extend(progress.rejections);
        // Errors quote documents.
        let rights = catalog.caller_rights()?;
        let mut sources = record.definition.indices.iter().flat_map(|list| list.split(','));
        let may_read = Creator::current().owns(&record.creator)
            || sources.all(|name| name.starts_with('-') || rights.allows_name(Privilege::Read, name));
        let hidden = || "the details need [read] on the source".to_owned();
        issues.iter_mut().filter(|_| !may_read).for_each(|issue| issue.details = hidden());
        let reason = if may_read || state != TransformState::Failed { reason } else { hidden() };
        Ok(pb::Transform {
            id: record.id.clone(),
            definition: record.definition.json.to_string(),
            created_millis: record.created_millis,
            state: state.into(),
            reason,
            issues,
            stats: Some(progress.stats),
            last_checkpoint: Some(progress.last),
            next_checkpoint: status.next.filter(|_| state == TransformState::Indexing),
            operations_behind: if basic { None } else { self.behind(catalog, record, &progress.position).await.ok() },
        })
    }

    async fn behind(&self, catalog: &Snapshot, record: &Record, position: &FeedPosition) -> Result<u64> {
        let indices = IndexSelector { ignore_unavailable: true, ..selector(&record.definition.indices) };
        let (mut shards, mut read) = (Vec::new(), 0);
        for source in catalog.resolve(&indices, &CallContext::current().principal, Privilege::Read)? {
            let known = position.indices.get(&source.index.uuid);
            if known.is_some() || !source.index.expired {
                shards.extend(
                    (0..source.index.shards).map(|number| ShardId { index_uuid: source.index.uuid.clone(), number }),
                );
                read += known.map_or(0, |known| known.cursors.iter().sum());
            }
        }
        let stats =
            client!(self.0.env.node, ShardServiceClient).stats(StatsRequest { shards }).await.map_err(from_status)?;
        Ok(stats.into_inner().shards.iter().map(|shard| shard.cursor).sum::<u64>().saturating_sub(read))
    }

    async fn list(&self, request: pb::ListTransformsRequest) -> Result<pb::ListTransformsResponse> {
        let (catalog, mut transforms) = (self.0.env.catalog.current().await?, Vec::new());
        let found = select(&catalog, &request.ids, request.require_match)?;
        let (found, next_page_token) =
            sluicer_proto::page(found, request.page_size, &request.page_token, |record| record.id.clone());
        for record in found {
            transforms.push(self.describe(&catalog, &record, request.basic).await?);
        }
        Ok(pb::ListTransformsResponse { transforms, next_page_token })
    }

    async fn preview(&self, request: pb::PreviewTransformRequest) -> Result<pb::PreviewTransformResponse> {
        let definition = match (request.id.is_empty(), request.definition.is_empty()) {
            (false, true) => Record::get(&*self.0.env.catalog.current().await?, &request.id)?.definition.clone(),
            (true, false) => Definition::try_from(with_any_destination(parse_definition(request.definition)?))?,
            _ => {
                return Err(Error::validation("Please provide either a transform id or a config object, but not both"));
            }
        };
        preview(&self.0.env.node, "transform-preview", &definition).await
    }
}

fn with_any_destination(mut definition: Value) -> Value {
    let dest = definition.as_object_mut().map(|members| members.entry("dest").or_insert(json!({})));
    if let Some(dest) = dest.and_then(Value::as_object_mut) {
        dest.entry("index").or_insert("unused-transform-preview-index".into());
    }
    definition
}

#[tonic::async_trait]
impl TransformService for Service {
    async fn create_transform(
        &self,
        request: Request<pb::CreateTransformRequest>,
    ) -> Answer<pb::CreateTransformResponse> {
        let pb::CreateTransformRequest { id, definition, defer_validation } = request.into_inner();
        let created = async { self.0.create(&id, parse_definition(definition)?, defer_validation).await };
        created.await.map(|()| pb::CreateTransformResponse {}).into_status()
    }

    async fn list_transforms(&self, request: Request<pb::ListTransformsRequest>) -> Answer<pb::ListTransformsResponse> {
        self.list(request.into_inner()).await.into_status()
    }

    async fn preview_transform(
        &self,
        request: Request<pb::PreviewTransformRequest>,
    ) -> Answer<pb::PreviewTransformResponse> {
        self.preview(request.into_inner()).await.into_status()
    }

    async fn start_transform(&self, request: Request<pb::StartTransformRequest>) -> Answer<pb::StartTransformResponse> {
        let pb::StartTransformRequest { id, wait } = request.into_inner();
        let started = async {
            self.0.start_transform(&id).await?;
            if wait { self.0.catch_up(&id).await } else { Ok(()) }
        };
        started.await.map(|()| pb::StartTransformResponse {}).into_status()
    }

    async fn stop_transforms(&self, request: Request<pb::StopTransformsRequest>) -> Answer<pb::StopTransformsResponse> {
        let pb::StopTransformsRequest { ids, require_match, force, wait_for_checkpoint } = request.into_inner();
        let stopped = async {
            let records = select(&*self.0.env.catalog.current().await?, &ids, require_match)?;
            self.0.stop_anywhere(records, force, wait_for_checkpoint).await
        };
        stopped.await.map(|()| pb::StopTransformsResponse {}).into_status()
    }

    async fn update_transform(
        &self,
        request: Request<pb::UpdateTransformRequest>,
    ) -> Answer<pb::UpdateTransformResponse> {
        let pb::UpdateTransformRequest { id, changes, defer_validation, force } = request.into_inner();
        let updated = async {
            self.0.update(&id, parse_definition(changes)?, defer_validation, force).await?;
            let catalog = self.0.env.catalog.current().await?;
            self.describe(&catalog, &*Record::get(&catalog, &id)?, true).await
        };
        updated.await.map(|transform| pb::UpdateTransformResponse { transform: Some(transform) }).into_status()
    }

    async fn reset_transform(&self, request: Request<pb::ResetTransformRequest>) -> Answer<pb::ResetTransformResponse> {
        let pb::ResetTransformRequest { id, force } = request.into_inner();
        self.0.reset(&id, force).await.map(|()| pb::ResetTransformResponse {}).into_status()
    }

    async fn schedule_transform(
        &self,
        request: Request<pb::ScheduleTransformRequest>,
    ) -> Answer<pb::ScheduleTransformResponse> {
        let pb::ScheduleTransformRequest { id, wait } = request.into_inner();
        let scheduled = async {
            Record::get(&*self.0.env.catalog.current().await?, &id)?;
            if wait {
                return self.0.catch_up(&id).await;
            }
            self.0.worker(&id).inspect(|worker| drop(worker.catch_up()));
            Ok(())
        };
        scheduled.await.map(|()| pb::ScheduleTransformResponse {}).into_status()
    }

    async fn delete_transform(
        &self,
        request: Request<pb::DeleteTransformRequest>,
    ) -> Answer<pb::DeleteTransformResponse> {
        let pb::DeleteTransformRequest { id, force, delete_dest_index } = request.into_inner();
        self.0.delete(&id, force, delete_dest_index).await.map(|()| pb::DeleteTransformResponse {}).into_status()
    }

    async fn set_upgrade_mode(
        &self,
        request: Request<pb::SetUpgradeModeRequest>,
    ) -> Answer<pb::SetUpgradeModeResponse> {
        self.0.set_upgrade_mode(request.get_ref().enabled).await.map(|()| pb::SetUpgradeModeResponse {}).into_status()
    }
}
