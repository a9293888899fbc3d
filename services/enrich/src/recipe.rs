//! A policy as it applies to the indices that exist: what one table is built from.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sluicer_catalog::{IndexRecord, Privilege, Snapshot, selector};
use sluicer_error::{Error, Kind, Result};
use sluicer_lookup::KeyField;
use sluicer_mapping::{FieldType, Mapping};
use sluicer_proto::internal::query::v1::{ScanRequest, ScannedDocument};
use sluicer_proto::query::v1::WatchRequest;

use crate::policy::{Policy, PolicyType};

/// A rank is a source's number, a sequence number and a shard's number, in that order.
const SHARD_BITS: u32 = 10;
const SEQ_NO_BITS: u32 = 42;
const MAX_SOURCES: usize = (1 << (u64::BITS - SEQ_NO_BITS - SHARD_BITS)) - 1;

#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub policy: Policy,
    pub key: Vec<KeyField>,
    /// Oldest first, without their settings, mappings and aliases.
    sources: Vec<IndexRecord>,
}

impl Recipe {
    pub fn new(snapshot: &Snapshot, policy: Policy) -> Result<Self> {
        let mut resolved = snapshot.resolve(&selector(&policy.indices), policy.creator.principal(), Privilege::Read)?;
        if resolved.is_empty() {
            return Err(Error::index_not_found(&policy.indices.join(",")));
        }
        if resolved.len() > MAX_SOURCES {
            return Err(Error::illegal_argument(format!("a policy can read at most {MAX_SOURCES} indices")));
        }
        resolved.sort_by_key(|one| one.index.created_millis);
        let indices: Vec<&IndexRecord> = resolved.iter().map(|one| &*one.index).collect();
        let mappings = indices.iter().map(|index| Ok((&*index.name, Mapping::parse(&index.mapping)?)));
        let mappings: Vec<_> = mappings.collect::<Result<_>>()?;
        for (index, mapping) in &mappings {
            let mut fields = policy.match_fields.iter().chain(&policy.enrich_fields);
            fields.try_for_each(|field| check_not_nested(index, mapping, field))?;
        }
        let key = (0..policy.match_fields.len()).map(|at| key_field(&policy, at, &mappings)).collect::<Result<_>>()?;
        let bare = |index: &IndexRecord| {
            let (settings, mapping, aliases) = Default::default();
            IndexRecord { settings, mapping, aliases, ..index.clone() }
        };
        let sources = indices.into_iter().map(bare).collect();
        Ok(Self { policy, key, sources })
    }

    pub fn scan_request(&self) -> ScanRequest {
        let fields: Vec<_> = self.key.iter().map(|field| &field.path).chain(&self.policy.enrich_fields).collect();
        ScanRequest {
            indices: Some(selector(&self.policy.indices)),
            query: self.policy.query.as_ref().map(Json::to_string).unwrap_or_default(),
            source: json!(fields).to_string(),
            ..ScanRequest::default()
        }
    }

    /// With no cursor, the feed starts with all the rows that there are.
    pub fn watch_request(&self, cursor: String) -> WatchRequest {
        let ScanRequest { indices, query, source, .. } = self.scan_request();
        WatchRequest { indices, query, source, include_current: cursor.is_empty(), cursor, include_replaced: true }
    }

    pub fn reads(&self, index: &str) -> bool {
        self.sources.iter().any(|source| source.name == index)
    }

    /// Names one version of a source document. It is higher for a later write, and for a younger index.
    pub fn rank(&self, document: &ScannedDocument) -> Result<u64> {
        let number = self.sources.iter().position(|source| source.name == document.index).ok_or_else(|| {
            let reason =
                format!("index [{}] appeared while the table was built; execute the policy again", document.index);
            Error::new(Kind::Conflict, "status_exception", reason)
        })?;
        let shard = self.sources[number].shard_for(document.routing.as_ref().unwrap_or(&document.id));
        Ok(((number as u64) << SEQ_NO_BITS | document.seq_no as u64) << SHARD_BITS | u64::from(shard))
    }
}

fn check_not_nested(index: &str, mapping: &Mapping, field: &str) -> Result<()> {
    let mut parents = field.match_indices('.').filter_map(|(dot, _)| mapping.object(&field[..dot]));
    parents.find(|object| object.nested).map_or(Ok(()), |object| {
        let reason = format!("field [{field}] of index [{index}] is inside the nested field [{}]", object.path);
        Err(Error::illegal_argument(reason))
    })
}

/// The match field at a position, which every source must map in the same way.
fn key_field(policy: &Policy, position: usize, mappings: &[(&str, Mapping)]) -> Result<KeyField> {
    let name = &policy.match_fields[position];
    let unmapped =
        |index| Error::illegal_argument(format!("the match field [{name}] is not mapped in index [{index}]"));
    let mut mapped = Vec::new();
    for (index, mapping) in mappings {
        match mapping.field(name).filter(|_| !["_id", "_routing", "_seq_no", "_version", "_ignored"].contains(&&**name))
        {
            Some(field) => mapped.push((index, mapping.source_path(&field).to_owned(), field)),
            // A live policy also follows an index that has had no document yet.
            None if policy.live => {}
            None => return Err(unmapped(index)),
        }
    }
    let (first_index, path, field) = mapped.first().ok_or_else(|| unmapped(&mappings[0].0))?;
    let kept = ["format", "locale", "orientation", "coerce"];
    let differs = mapped.iter().find(|(_, other_path, other)| {
        (other_path, other.field_type) != (path, field.field_type)
            || kept.iter().any(|key| other.parameter(key) != field.parameter(key))
    });
    if let Some((index, ..)) = differs {
        let reason = format!("the match field [{name}] is mapped differently in [{first_index}] and in [{index}]");
        return Err(Error::illegal_argument(reason));
    }
    let compared_as = if position + 1 == policy.match_fields.len() { policy.policy_type } else { PolicyType::Match };
    let as_mapped = || {
        let parameters = kept.into_iter().filter_map(|key| Some((key, field.parameter(key)?.clone())));
        [("type", field.field_type.name().into())].into_iter().chain(parameters).collect()
    };
    let mapping = match (compared_as, field.field_type) {
        // A longer key cannot be searched for in the copy, but it is still looked up.
        (PolicyType::Match, _) => json!({"type": "keyword", "ignore_above": 8191}),
        (PolicyType::Range, _) if field.kind() == sluicer_mapping::Kind::Range => as_mapped(),
        (PolicyType::GeoMatch, FieldType::GeoPoint | FieldType::GeoShape) => as_mapped(),
        (PolicyType::GeoMatch, FieldType::Keyword | FieldType::Text) => json!({"type": "geo_shape"}),
        (policy_type, field_type) => {
            let (field_type, policy_type) = (field_type.name(), policy_type.name());
            let reason =
                format!("the match field [{name}] has type [{field_type}], which a {policy_type} policy cannot use");
            return Err(Error::illegal_argument(reason));
        }
    };
    let ignore_malformed =
        mapped.iter().any(|(.., field)| field.parameter("ignore_malformed") == Some(&Json::Bool(true)));
    Ok(KeyField { path: path.clone(), mapping, ignore_malformed })
}
