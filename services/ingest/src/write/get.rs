//! Reads documents by id.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use indexmap::{IndexMap, IndexSet};
use serde_json::Value as Json;
use sluicer_catalog::{IndexRecord, Privilege};
use sluicer_datetime::Zone;
use sluicer_document::{SourceFilter, json};
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::Mapping;
use sluicer_proto::ingest::v1::{GetDocumentRequest, GetDocumentResponse, SourceSelection};
use sluicer_proto::internal::shard::v1::{GetRequest, StoredDocument};
use sluicer_rpc::{CallContext, from_status};

use super::bulk::FAN_OUT;
use super::results::conflict;
use super::target::{Target, Targets, shard_id};
use super::{PRIMARY_TERM, Writer};

const MAX_SOURCES_BYTES: usize = 512 << 20;

/// A document's address.
pub struct Address<'r> {
    pub index: &'r str,
    pub id: &'r str,
    pub routing: &'r str,
}

pub type Found = Result<(Arc<Target>, StoredDocument)>;

/// One result for each request.
pub async fn get(writer: &Writer, requests: &[GetDocumentRequest]) -> Result<Vec<Result<GetDocumentResponse>>> {
    if requests.is_empty() {
        return Err(Error::validation("no documents to get"));
    }
    if let Some(position) = requests.iter().position(|request| request.index.is_empty() || request.id.is_empty()) {
        let missing = if requests[position].index.is_empty() { "index" } else { "id" };
        return Err(Error::validation(format_args!("{missing} is missing for doc {position}")));
    }
    let (snapshot, principal) = (writer.catalog.current().await?, CallContext::current().principal);
    let mut targets = Targets::new(snapshot, &writer.mappings, &principal, Privilege::Read);
    let addresses: Vec<_> =
        requests.iter().map(|r| Address { index: &r.index, id: &r.id, routing: &r.routing }).collect();
    let found = find(writer, &mut targets, &addresses, false).await;
    if found.iter().flatten().map(|(_, stored)| stored.source.len()).sum::<usize>() > MAX_SOURCES_BYTES {
        let reason = format!("the documents are larger than the limit of {} MB for one call", MAX_SOURCES_BYTES >> 20);
        return Err(Error::new(Kind::TooLarge, "content_too_long_exception", reason));
    }
    let shape = |(found, request): (Found, _)| found.and_then(|(target, stored)| respond(request, &target, stored));
    Ok(found.into_iter().zip(requests).map(shape).collect())
}

/// Reads each address, with one call to each shard. An id that is repeated is read once.
pub async fn find(writer: &Writer, targets: &mut Targets, addresses: &[Address<'_>], skip_source: bool) -> Vec<Found> {
    let mut by_shard: IndexMap<(usize, u32), (Arc<Target>, Vec<usize>)> = IndexMap::new();
    let mut found = Vec::with_capacity(addresses.len());
    for (position, Address { index, id, routing }) in addresses.iter().enumerate() {
        found.push(targets.existing(index).and_then(|target| {
            let (shard, _) = target.route(id, Some(routing))?;
            by_shard.entry((target.position, shard)).or_insert_with(|| (target.clone(), Vec::new())).1.push(position);
            Ok((target, StoredDocument::default()))
        }));
    }
    let reads = by_shard.into_iter().map(|((_, shard), (target, positions))| async move {
        let mut ids = IndexSet::new();
        let places: Vec<_> = positions.into_iter().map(|at| (at, ids.insert_full(addresses[at].id).0)).collect();
        let ids = ids.into_iter().map(String::from).collect();
        (read_shard(writer, &target.index, shard, ids, skip_source).await, target, places)
    });
    let mut reads = futures::stream::iter(reads.collect::<Vec<_>>()).buffer_unordered(FAN_OUT);
    while let Some((read, target, places)) = reads.next().await {
        for (at, place) in places {
            found[at] = read.as_ref().map(|documents| (target.clone(), documents[place].clone())).map_err(Error::clone);
        }
    }
    found
}

pub async fn read_shard(
    writer: &Writer,
    index: &IndexRecord,
    shard: u32,
    ids: Vec<String>,
    skip_source: bool,
) -> Result<Vec<StoredDocument>> {
    let request = GetRequest { shard: Some(shard_id(index, shard)), ids, skip_source, load: String::new() };
    Ok(writer.shards().get(request).await.map_err(from_status)?.into_inner().documents)
}

fn respond(request: &GetDocumentRequest, target: &Target, stored: StoredDocument) -> Result<GetDocumentResponse> {
    let (index, id) = (target.index.name.clone(), request.id.clone());
    let StoredDocument { found: true, seq_no, version, source, routing } = stored else {
        return Ok(GetDocumentResponse { index, id, ..GetDocumentResponse::default() });
    };
    if let Some(wanted) = request.version.filter(|wanted| *wanted != version) {
        let problem = format_args!("current version [{version}] is different than the one provided [{wanted}]");
        return Err(conflict(&index, &id, problem));
    }
    let names = &request.stored_fields;
    let by_default = SourceSelection {
        none: !names.is_empty() && !names.iter().any(|name| name == "_source"),
        ..Default::default()
    };
    let selection = request.source.as_ref().unwrap_or(&by_default);
    let fields = if names.is_empty() { BTreeMap::new() } else { stored_fields(&target.mapping, names, &source)? };
    let source = if target.mapping.source_enabled() { select(selection, source)? } else { None };
    let routing = routing.unwrap_or_default();
    Ok(GetDocumentResponse {
        index,
        id,
        found: true,
        version,
        seq_no,
        primary_term: PRIMARY_TERM,
        routing,
        source,
        fields,
    })
}

pub fn select(selection: &SourceSelection, source: Bytes) -> Result<Option<Bytes>> {
    let filter = SourceFilter { includes: selection.includes.clone(), excludes: selection.excludes.clone() };
    if selection.none || filter.keeps_everything() {
        return Ok((!selection.none).then_some(source));
    }
    Ok(Some(filter.apply_to_text(std::str::from_utf8(&source).map_err(Error::internal)?)?.into()))
}

/// The source is always kept, so a stored field is read from there.
fn stored_fields(mapping: &Mapping, patterns: &[String], source: &[u8]) -> Result<BTreeMap<String, String>> {
    let source = json::parse_definition(source)?;
    let mut fields = BTreeMap::new();
    for (name, field) in patterns.iter().flat_map(|pattern| mapping.fields_matching(pattern)) {
        let mut values = Vec::new();
        if field.is_stored() {
            collect_at(&source, mapping.source_path(&field), &mut values);
        }
        let shown = |value: &Json| {
            field.stored(value).map_or_else(|_| value.clone(), |own| field.output(&own, None, Zone::UTC))
        };
        if !values.is_empty() {
            fields.insert(name.to_string(), values.into_iter().map(shown).collect::<Json>().to_string());
        }
    }
    Ok(fields)
}

/// Finds the values at a dotted path, whether the source spells it with objects or with dots.
fn collect_at<'j>(value: &'j Json, path: &str, found: &mut Vec<&'j Json>) {
    match value {
        Json::Null => {}
        Json::Array(items) => items.iter().for_each(|item| collect_at(item, path, found)),
        _ if path.is_empty() => found.push(value),
        Json::Object(members) => {
            for (key, member) in members {
                let rest = path
                    .strip_prefix(&**key)
                    .and_then(|rest| rest.strip_prefix('.').or((rest.is_empty()).then_some("")));
                rest.inspect(|rest| collect_at(member, rest, found));
            }
        }
        _ => {}
    }
}
