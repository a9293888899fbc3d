//! Trials of pipelines, which store and count nothing.

use std::sync::Arc;

use chrono::Utc;
use serde_json::Value as Json;
use sluicer_document::{Options, json};
use sluicer_error::{Error, Result};
use sluicer_pipeline::Simulation;
use sluicer_proto::ingest::v1::{SimulateIngestRequest, SimulatePipelineRequest};

use super::{Runner, run_until_loaded};
use crate::write::{Trial, Writer};

pub async fn pipeline(writer: &Writer, request: SimulatePipelineRequest) -> Result<Vec<String>> {
    let pipelines = writer.pipelines().await?;
    let runner = Runner::for_trial(pipelines.clone(), &writer.tables)?;
    let SimulatePipelineRequest { id, definition, verbose } = request;
    let parse = move || Simulation::parse(json::parse_definition(definition)?, &pipelines.surroundings());
    let state = (writer.node.cpu(parse).await?, id, verbose);
    let run = run_until_loaded(&writer.node, runner, state, |(simulation, id, verbose), runner| {
        let stored = (!id.is_empty()).then(|| runner.pipelines.get(id)).transpose()?;
        let reply = simulation.run(stored, runner, *verbose, Utc::now())?;
        Ok(reply.map(|reply| reply["docs"].as_array().into_iter().flatten().map(Json::to_string).collect()))
    });
    run.await.1
}

pub async fn ingest(writer: &Writer, request: SimulateIngestRequest) -> Result<Vec<String>> {
    let (pipelines, mappings) = (writer.pipelines().await?, writer.mappings.clone());
    let principal = sluicer_rpc::CallContext::current().principal;
    let parse = move || {
        let mut body = Options::new("parse_exception", "simulate", json::parse_definition(request.definition)?)?;
        body.refuse(&["component_template_substitutions", "index_template_substitutions"])?;
        let pipelines = pipelines.for_trial(body.map("pipeline_substitutions")?.unwrap_or_default())?;
        let (docs, mapping_addition) = (body.require("docs", Options::array)?, body.take("mapping_addition"));
        body.finish()?;
        if docs.is_empty() {
            return Err(Error::illegal_argument("must specify at least one document in [docs]"));
        }
        let (index, pipeline) = (request.index, request.pipeline);
        Ok((pipelines, Trial { index, pipeline, docs, mapping_addition, mappings, principal }))
    };
    let (pipelines, trial) = writer.node.cpu(parse).await?;
    let runner = Runner::for_trial(Arc::new(pipelines), &writer.tables)?;
    run_until_loaded(&writer.node, runner, trial, |trial, runner| trial.run(runner)).await.1
}
