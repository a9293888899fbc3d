//! The first documents of a batch run, in the order of their keys.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sluicer_aggregate::Groups;
use sluicer_document::json::parse_definition;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::SimulatePipelineRequest;
use sluicer_proto::ingest::v1::pipeline_service_client::PipelineServiceClient;
use sluicer_proto::transform::v1::PreviewTransformResponse;
use sluicer_rpc::{Node, blocking, client, from_status};

use super::batch::Passes;
use super::definition::Definition;
use super::destination::generated_index;
use super::document_id::IdMaker;
use super::source::Source;

const DOCUMENTS: usize = 100;

/// From a key to its document.
type First = BTreeMap<Vec<u8>, String>;

pub async fn preview(node: &Node, id: &str, definition: &Definition) -> Result<PreviewTransformResponse> {
    let (mut passes, mut first) = (Passes::new(Source::open_whole(node, definition).await?), First::new());
    while let Some(groups) = passes.next().await? {
        first = blocking(move || add_first(&groups, first)).await?;
    }
    let documents = match definition.dest.pipeline.is_empty() || first.is_empty() {
        true => first.into_values().collect(),
        false => through_pipeline(node, definition, &passes, first).await?,
    };
    let mut index = generated_index(id, definition, &passes.grouping);
    index["aliases"] = definition.dest.aliases.iter().map(|(alias, _)| (alias.clone(), json!({}))).collect();
    Ok(PreviewTransformResponse { documents, generated_dest_index: index.to_string() })
}

fn add_first(groups: &Groups, mut first: First) -> Result<First> {
    let (mut order, mut added): (Vec<_>, _) = (groups.ids().collect(), 0);
    order.sort_unstable_by_key(|&group| groups.key(group));
    for group in order {
        let mut document = Vec::new();
        if added == DOCUMENTS {
            break;
        } else if groups.write_document(group, &mut document)? {
            first.insert(groups.key(group).into(), String::from_utf8(document).map_err(Error::internal)?);
            added += 1;
        }
    }
    Ok(first.into_iter().take(DOCUMENTS).collect())
}

async fn through_pipeline(
    node: &Node,
    Definition { dest, .. }: &Definition,
    passes: &Passes,
    first: First,
) -> Result<Vec<String>> {
    let (mut ids, mut docs) = (IdMaker::new(passes.grouping.key_names()), Vec::new());
    for (key, source) in first {
        let id = ids.id(&passes.grouping.key_values(&key)?);
        docs.push(format!(r#"{{"_index":{},"_id":"{id}","_source":{source}}}"#, json!(dest.index)));
    }
    let definition = format!(r#"{{"docs":[{}]}}"#, docs.join(","));
    let request = SimulatePipelineRequest { id: dest.pipeline.clone(), definition, verbose: false };
    let outcomes =
        client!(node, PipelineServiceClient).simulate_pipeline(request).await.map_err(from_status)?.into_inner();
    let mut documents = Vec::new();
    for outcome in outcomes.docs {
        let outcome: Value = parse_definition(outcome)?;
        if let Some(reason) = outcome["error"]["reason"].as_str() {
            return Err(Error::illegal_argument(format!(
                "the pipeline [{}] rejects a document: {reason}",
                dest.pipeline
            )));
        }
        documents.extend(outcome["doc"].get("_source").map(Value::to_string));
    }
    Ok(documents)
}
