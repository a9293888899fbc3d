//! `IndexService`.

use sluicer_catalog::{Privilege, Snapshot, Transaction, now_millis};
use sluicer_error::{Error, Result};
use sluicer_proto::common::v1::Expand;
use sluicer_proto::ingest::v1::index_service_server::IndexService;
use sluicer_proto::ingest::v1::{self as pb, Tidying};
use sluicer_proto::internal::shard::v1::SealRequest;
use sluicer_proto::internal::shard::v1::shard_service_client::ShardServiceClient;
use sluicer_proto::page;
use sluicer_rpc::{IntoStatus, client, status};
use tonic::{Request, Response, Status};

use super::create::create_index;
use super::describe::{self, expanding, select, shard_ids};
use super::lifecycle::POLICY_SETTING;
use super::parts::Parts;
use super::rollover::Rollover;
use super::streams::{self, StreamLifecycle};
use super::{Draft, Indices, aliases, cluster, definition, fields, settings, to_text, update};

pub type Reply<T> = Result<Response<T>, Status>;

impl Indices {
    /// Answers from the catalog as it is.
    pub(super) async fn read<T>(&self, answer: impl FnOnce(&Snapshot) -> Result<T>) -> Reply<T> {
        self.catalog.current().await.and_then(|snapshot| answer(&snapshot)).into_status()
    }

    /// Commits a change, and answers with an empty message.
    pub(super) async fn change<T: Default>(
        &self,
        decide: impl FnMut(&Snapshot, &mut Transaction) -> Result<()>,
    ) -> Reply<T> {
        self.catalog.update(decide).await.map(|()| T::default()).into_status()
    }

    async fn describe_streams(&self, request: pb::ListDataStreamsRequest) -> Result<pb::ListDataStreamsResponse> {
        let (snapshot, mut described) = (self.catalog.current().await?, Vec::new());
        let wanted = pb::ListIndicesRequest { include_stats: request.include_stats, ..Default::default() };
        let found = streams::find(&snapshot, &request.names, Privilege::Monitor)?;
        let (found, next_page_token) =
            page(found, request.page_size, &request.page_token, |(name, _)| name.to_string());
        for (name, stream) in found {
            let indices = streams::indices(&snapshot, name, Privilege::Monitor)?;
            described.push(pb::DataStream {
                name: name.into(),
                template: stream.template.clone(),
                generation: stream.generation,
                lifecycle: stream.lifecycle.as_ref().map(to_text).transpose()?.unwrap_or_default(),
                lifecycle_policy: indices
                    .last()
                    .and_then(|index| index.setting(POLICY_SETTING))
                    .unwrap_or_default()
                    .into(),
                meta: stream.meta.as_ref().map(to_text).transpose()?.unwrap_or_default(),
                indices: self.describe(&indices, &wanted).await?,
            });
        }
        Ok(pb::ListDataStreamsResponse { data_streams: described, next_page_token })
    }
}

#[tonic::async_trait]
impl IndexService for Indices {
    async fn create_index(&self, request: Request<pb::CreateIndexRequest>) -> Reply<pb::CreateIndexResponse> {
        let request = request.into_inner();
        let parts = Parts::of_request(&request.definition).map_err(status)?;
        self.check_filters(parts.aliases.values().cloned().collect()).await.map_err(status)?;
        let name = self
            .catalog
            .update(|snapshot, transaction| create_index(snapshot, transaction, &request.name, &parts, now_millis()))
            .await;
        name.map(|name| pb::CreateIndexResponse { name }).into_status()
    }

    async fn list_indices(&self, request: Request<pb::ListIndicesRequest>) -> Reply<pb::ListIndicesResponse> {
        let request = request.into_inner();
        let selector = expanding(request.indices.clone().unwrap_or_default(), &[Expand::Open, Expand::Closed]);
        let indices = self.read(|snapshot| select(snapshot, &selector, Privilege::Monitor)).await?.into_inner();
        let (indices, next_page_token) =
            page(indices, request.page_size, &request.page_token, |index| index.name.clone());
        self.describe(&indices, &request)
            .await
            .map(|indices| pb::ListIndicesResponse { indices, next_page_token })
            .into_status()
    }

    async fn delete_indices(&self, request: Request<pb::DeleteIndicesRequest>) -> Reply<pb::DeleteIndicesResponse> {
        let selector = request.into_inner().indices.unwrap_or_default();
        let change = self.change(|snapshot, transaction| {
            let mut draft = Draft::new(snapshot);
            update::delete_indices(&mut draft, &selector)?;
            draft.commit(transaction)
        });
        change.await
    }

    async fn set_indices_closed(
        &self,
        request: Request<pb::SetIndicesClosedRequest>,
    ) -> Reply<pb::SetIndicesClosedResponse> {
        let names = self
            .catalog
            .update(|snapshot, transaction| update::set_closed(snapshot, transaction, request.get_ref()))
            .await;
        names.map(|names| pb::SetIndicesClosedResponse { names }).into_status()
    }

    async fn tidy_indices(&self, request: Request<pb::TidyIndicesRequest>) -> Reply<pb::TidyIndicesResponse> {
        let (tidying, selector) = (request.get_ref().tidying(), request.into_inner().indices.unwrap_or_default());
        let indices = self.read(|snapshot| select(snapshot, &selector, Privilege::Maintain)).await?.into_inner();
        if let Some(closed) = indices.iter().find(|index| index.closed && !selector.ignore_unavailable) {
            return Err(status(Error::invalid("index_closed_exception", "closed").with("index", &*closed.name)));
        }
        let shards: Vec<_> = indices.iter().filter(|index| !index.closed).flat_map(|index| shard_ids(index)).collect();
        let response = pb::TidyIndicesResponse { shards: shards.len() as u32 };
        if tidying != Tidying::Unspecified {
            client!(self.node, ShardServiceClient)
                .seal(SealRequest { shards, merge: tidying == Tidying::Merge })
                .await?;
        }
        Ok(Response::new(response))
    }

    async fn update_settings(&self, request: Request<pb::UpdateSettingsRequest>) -> Reply<pb::UpdateSettingsResponse> {
        let request = request.into_inner();
        let json = definition(&request.settings).map_err(status)?;
        let wrapped = json.get("settings").filter(|_| json.as_object().is_some_and(|members| members.len() == 1));
        let changes = settings::parse(wrapped.unwrap_or(&json)).map_err(status)?;
        let names = self
            .catalog
            .update(|snapshot, transaction| update::update_settings(snapshot, transaction, &request, &changes))
            .await;
        names.map(|names| pb::UpdateSettingsResponse { names }).into_status()
    }

    async fn update_mapping(&self, request: Request<pb::UpdateMappingRequest>) -> Reply<pb::UpdateMappingResponse> {
        let mapping = definition(&request.get_ref().mapping).map_err(status)?;
        self.change(|snapshot, transaction| update::update_mapping(snapshot, transaction, request.get_ref(), &mapping))
            .await
    }

    async fn list_field_mappings(
        &self,
        request: Request<pb::ListFieldMappingsRequest>,
    ) -> Reply<pb::ListFieldMappingsResponse> {
        let request = request.into_inner();
        let answer = self.read(|snapshot| {
            let indices = select(snapshot, &request.indices.unwrap_or_default(), Privilege::Monitor)?;
            let indices =
                indices.iter().map(|index| fields::definitions(index, &request.fields)).collect::<Result<_>>()?;
            Ok(pb::ListFieldMappingsResponse { indices })
        });
        answer.await
    }

    async fn list_field_capabilities(
        &self,
        request: Request<pb::ListFieldCapabilitiesRequest>,
    ) -> Reply<pb::ListFieldCapabilitiesResponse> {
        let request = request.into_inner();
        let selector = request.indices.clone().unwrap_or_default();
        let indices = self.read(|snapshot| select(snapshot, &selector, Privilege::Monitor)).await?.into_inner();
        self.node.cpu(move || fields::capabilities(&indices, &request)).await.into_status()
    }

    async fn update_aliases(&self, request: Request<pb::UpdateAliasesRequest>) -> Reply<pb::UpdateAliasesResponse> {
        let actions = request.into_inner().actions;
        let added = actions.iter().map(|action| aliases::parse_alias(definition(&action.definition)?));
        self.check_filters(added.collect::<Result<_>>().map_err(status)?).await.map_err(status)?;
        self.change(|snapshot, transaction| aliases::update(snapshot, transaction, &actions)).await
    }

    async fn list_aliases(&self, request: Request<pb::ListAliasesRequest>) -> Reply<pb::ListAliasesResponse> {
        self.read(|snapshot| aliases::list(snapshot, request.into_inner())).await
    }

    async fn resolve_names(&self, request: Request<pb::ResolveNamesRequest>) -> Reply<pb::ResolveNamesResponse> {
        self.read(|snapshot| describe::resolve_names(snapshot, &request.into_inner().names.unwrap_or_default())).await
    }

    async fn rollover(&self, request: Request<pb::RolloverRequest>) -> Reply<pb::RolloverResponse> {
        self.roll_over(&Rollover::parse(request.into_inner()).map_err(status)?, now_millis()).await.into_status()
    }

    async fn create_data_stream(
        &self,
        request: Request<pb::CreateDataStreamRequest>,
    ) -> Reply<pb::CreateDataStreamResponse> {
        self.change(|snapshot, transaction| {
            streams::create(snapshot, transaction, &request.get_ref().name, now_millis())
        })
        .await
    }

    async fn list_data_streams(
        &self,
        request: Request<pb::ListDataStreamsRequest>,
    ) -> Reply<pb::ListDataStreamsResponse> {
        self.describe_streams(request.into_inner()).await.into_status()
    }

    async fn delete_data_streams(
        &self,
        request: Request<pb::DeleteDataStreamsRequest>,
    ) -> Reply<pb::DeleteDataStreamsResponse> {
        self.change(|snapshot, transaction| streams::delete(snapshot, transaction, &request.get_ref().names)).await
    }

    async fn set_data_stream_lifecycle(
        &self,
        request: Request<pb::SetDataStreamLifecycleRequest>,
    ) -> Reply<pb::SetDataStreamLifecycleResponse> {
        let pb::SetDataStreamLifecycleRequest { names, lifecycle } = request.into_inner();
        let lifecycle = (!lifecycle.is_empty())
            .then(|| StreamLifecycle::parse(definition(&lifecycle)?))
            .transpose()
            .map_err(status)?;
        self.change(|snapshot, transaction| streams::set_lifecycle(snapshot, transaction, &names, lifecycle.as_ref()))
            .await
    }

    async fn get_cluster_settings(
        &self,
        _: Request<pb::GetClusterSettingsRequest>,
    ) -> Reply<pb::GetClusterSettingsResponse> {
        self.read(cluster::get).await
    }

    async fn update_cluster_settings(
        &self,
        request: Request<pb::UpdateClusterSettingsRequest>,
    ) -> Reply<pb::UpdateClusterSettingsResponse> {
        let changes = request.into_inner().settings.unwrap_or_default();
        self.catalog
            .update(|snapshot, transaction| cluster::update(snapshot, transaction, &changes))
            .await
            .into_status()
    }
}
