//! `PipelineService`.

use std::sync::Arc;

use sluicer_catalog::{PipelineRecord, ScriptRecord};
use sluicer_document::{json, wildcard_match};
use sluicer_error::{Error, Result};
use sluicer_pipeline::{Counts, Pipeline};
use sluicer_proto::ingest::v1::pipeline_service_server::PipelineService;
use sluicer_proto::ingest::v1::{self as pb};
use sluicer_proto::page;
use sluicer_rpc::{IntoStatus, status};
use tonic::{Request, Response, Status};

use super::records::{self, check_id};
use super::{PipelineSet, scripts, simulate};
use crate::write::Writer;

type Reply<T> = Result<Response<T>, Status>;

pub struct Pipelines(pub Arc<Writer>);

impl Pipelines {
    async fn on_cpu<T: Send + 'static>(
        &self,
        work: impl FnOnce(&PipelineSet) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let pipelines = self.0.pipelines().await.map_err(status)?;
        self.0.node.cpu(move || work(&pipelines)).await.map_err(status)
    }
}

#[tonic::async_trait]
impl PipelineService for Pipelines {
    async fn put_pipeline(&self, request: Request<pb::PutPipelineRequest>) -> Reply<pb::PutPipelineResponse> {
        let pb::PutPipelineRequest { pipeline, if_version } = request.into_inner();
        let pb::Pipeline { id, definition } = pipeline.unwrap_or_default();
        let compile = self.on_cpu(move |pipelines| {
            check_id("pipeline", &id)?;
            let definition = json::parse_definition(definition)?;
            Ok((Pipeline::compile(&id, &definition, &pipelines.surroundings())?, definition))
        });
        let (compiled, definition) = compile.await?;
        let update = self.0.catalog.update(|snapshot, transaction| {
            records::put_pipeline(snapshot, transaction, &compiled, definition.clone(), if_version)
        });
        update.await.map(|()| pb::PutPipelineResponse {}).into_status()
    }

    async fn list_pipelines(&self, request: Request<pb::ListPipelinesRequest>) -> Reply<pb::ListPipelinesResponse> {
        let pb::ListPipelinesRequest { ids, page_size, page_token } = request.into_inner();
        let snapshot = self.0.catalog.current().await.map_err(status)?;
        let mut found = snapshot.list::<PipelineRecord>().map_err(status)?;
        found.retain(|(id, _)| ids.is_empty() || ids.iter().any(|pattern| wildcard_match(pattern, id)));
        let (found, next_page_token) = page(found, page_size, &page_token, |(id, _)| id.to_string());
        let pipelines = found
            .into_iter()
            .map(|(id, record)| pb::Pipeline { id: id.into(), definition: record.definition.to_string() });
        Ok(Response::new(pb::ListPipelinesResponse { pipelines: pipelines.collect(), next_page_token }))
    }

    async fn delete_pipeline(&self, request: Request<pb::DeletePipelineRequest>) -> Reply<pb::DeletePipelineResponse> {
        let id = request.into_inner().id;
        let update =
            self.0.catalog.update(|snapshot, transaction| records::delete_pipelines(snapshot, transaction, &id));
        update.await.map(|()| pb::DeletePipelineResponse {}).into_status()
    }

    async fn simulate_pipeline(
        &self,
        request: Request<pb::SimulatePipelineRequest>,
    ) -> Reply<pb::SimulatePipelineResponse> {
        let docs = simulate::pipeline(&self.0, request.into_inner()).await;
        docs.map(|docs| pb::SimulatePipelineResponse { docs }).into_status()
    }

    async fn simulate_ingest(&self, request: Request<pb::SimulateIngestRequest>) -> Reply<pb::SimulateIngestResponse> {
        let docs = simulate::ingest(&self.0, request.into_inner()).await;
        docs.map(|docs| pb::SimulateIngestResponse { docs }).into_status()
    }

    async fn get_pipeline_stats(&self, _: Request<pb::GetPipelineStatsRequest>) -> Reply<pb::GetPipelineStatsResponse> {
        let mut pipelines: Vec<_> = self.on_cpu(|pipelines| Ok(pipelines.all().map(stats).collect())).await?;
        pipelines.sort_by(|a: &pb::PipelineStats, b| a.id.cmp(&b.id));
        Ok(Response::new(pb::GetPipelineStatsResponse { pipelines }))
    }

    async fn list_processors(&self, _: Request<pb::ListProcessorsRequest>) -> Reply<pb::ListProcessorsResponse> {
        let names = sluicer_pipeline::processor_names().map(String::from).collect();
        Ok(Response::new(pb::ListProcessorsResponse { names }))
    }

    async fn list_grok_patterns(
        &self,
        request: Request<pb::ListGrokPatternsRequest>,
    ) -> Reply<pb::ListGrokPatternsResponse> {
        let is_ecs = match &*request.into_inner().ecs_compatibility {
            "" | "disabled" => false,
            "v1" => true,
            other => {
                return Err(status(Error::illegal_argument(format!("unsupported ECS compatibility mode [{other}]"))));
            }
        };
        let patterns = sluicer_grok::builtin_patterns(is_ecs).iter();
        let patterns = patterns.map(|(name, pattern)| (name.to_string(), pattern.to_string())).collect();
        Ok(Response::new(pb::ListGrokPatternsResponse { patterns }))
    }

    async fn put_script(&self, request: Request<pb::PutScriptRequest>) -> Reply<pb::PutScriptResponse> {
        let request = request.into_inner();
        let id = request.id.clone();
        check_id("script", &id).map_err(status)?;
        let check = move |pipelines: &_| scripts::check(pipelines, &request.id, &request.definition, &request.context);
        let record = self.on_cpu(check).await?;
        let update = self.0.catalog.update(|_, transaction| transaction.put(&id, &record));
        update.await.map(|()| pb::PutScriptResponse {}).into_status()
    }

    async fn get_script(&self, request: Request<pb::GetScriptRequest>) -> Reply<pb::GetScriptResponse> {
        let snapshot = self.0.catalog.current().await.map_err(status)?;
        Ok(Response::new(pb::GetScriptResponse { source: snapshot.stored_script(&request.into_inner().id) }))
    }

    async fn list_scripts(&self, request: Request<pb::ListScriptsRequest>) -> Reply<pb::ListScriptsResponse> {
        let (request, snapshot) = (request.into_inner(), self.0.catalog.current().await.map_err(status)?);
        let found = snapshot.list::<ScriptRecord>().map_err(status)?;
        let (found, next_page_token) = page(found, request.page_size, &request.page_token, |(id, _)| id.to_string());
        let scripts = found.into_iter().map(|(id, record)| pb::Script { id: id.into(), source: record.source.clone() });
        Ok(Response::new(pb::ListScriptsResponse { scripts: scripts.collect(), next_page_token }))
    }

    async fn delete_script(&self, request: Request<pb::DeleteScriptRequest>) -> Reply<pb::DeleteScriptResponse> {
        let id = request.into_inner().id;
        let update = self.0.catalog.update(|snapshot, transaction| scripts::delete(snapshot, transaction, &id));
        update.await.map(|()| pb::DeleteScriptResponse {}).into_status()
    }

    async fn execute_script(&self, request: Request<pb::ExecuteScriptRequest>) -> Reply<pb::ExecuteScriptResponse> {
        let definition = request.into_inner().definition;
        let result = self.on_cpu(move |pipelines| scripts::execute(pipelines.snapshot(), &definition)).await?;
        Ok(Response::new(pb::ExecuteScriptResponse { result }))
    }
}

fn stats(pipeline: &Pipeline) -> pb::PipelineStats {
    let counts =
        |Counts { count, failed, time }| Some(pb::RunCounts { count, failed, time_nanos: time.as_nanos() as u64 });
    let stats = pipeline.stats();
    let processors = stats.processors.into_iter().map(|processor| pb::ProcessorStats {
        name: processor.name,
        r#type: processor.processor_type.into(),
        counts: counts(processor.counts),
    });
    pb::PipelineStats { id: pipeline.id().into(), total: counts(stats.total), processors: processors.collect() }
}
