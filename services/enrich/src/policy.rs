//! Policies: their syntax, and storing, listing and deleting them.

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sluicer_catalog::{EnrichTable, Entry, IndexRecord, Snapshot, Transaction, Versioned, key};
use sluicer_document::json::parse_definition;
use sluicer_document::{Options, wildcard_match};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::enrich::v1 as pb;
use sluicer_proto::internal::query::v1::ScanRequest;
use sluicer_rpc::Creator;

use crate::Enrich;
use crate::recipe::Recipe;
use crate::rows::scan;

const PARSE_ERROR: &str = "x_content_parse_exception";
/// Leaves room for the rest of the name of the policy's index.
const LONGEST_NAME: usize = 230;
const MAX_MATCH_FIELDS: usize = 16;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PolicyType {
    Match,
    Range,
    GeoMatch,
}

impl PolicyType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Match => "match",
            Self::Range => "range",
            Self::GeoMatch => "geo_match",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Policy {
    pub policy_type: PolicyType,
    pub indices: Vec<String>,
    /// All are compared as text, except the last of a `range` or `geo_match` policy.
    pub match_fields: Vec<String>,
    pub enrich_fields: Vec<String>,
    pub query: Option<Json>,
    pub live: bool,
    /// Whether ingest nodes hold the table whole while it is small.
    pub preload: bool,
    /// Its sources are read with this one's privileges, whoever executes it.
    #[serde(default)]
    pub creator: Creator,
}

impl Entry for Policy {
    const KIND: &'static str = "enrich_policy";
}

impl Policy {
    fn parse(definition: Json) -> Result<Self> {
        let mut outer = Options::new(PARSE_ERROR, "policy", definition)?;
        let mut bodies = Vec::new();
        for policy_type in [PolicyType::Match, PolicyType::Range, PolicyType::GeoMatch] {
            bodies.extend(outer.nested(policy_type.name())?.map(|body| (policy_type, body)));
        }
        let wrong = outer.error("must have exactly one of [match], [range] and [geo_match]");
        outer.finish()?;
        let [(policy_type, mut body)] = bodies.try_into().map_err(|_| wrong)?;
        // What GET shows can be put back.
        body.string("name")?;
        let policy = Self {
            policy_type,
            indices: names(&mut body, "indices")?,
            match_fields: names(&mut body, "match_field")?,
            enrich_fields: body.require("enrich_fields", Options::strings)?,
            query: body.map("query")?.map(Json::Object),
            live: match body.string("refresh")?.as_deref() {
                None | Some("manual") => false,
                Some("live") => true,
                Some(other) => {
                    return Err(body.error(format_args!("[refresh] must be [manual] or [live], but is [{other}]")));
                }
            },
            preload: body.bool("preload")?.unwrap_or(true),
            creator: Creator::current(),
        };
        let fields = &policy.match_fields;
        if fields.len() > MAX_MATCH_FIELDS || (1..fields.len()).any(|at| fields[..at].contains(&fields[at])) {
            return Err(body.error(format_args!("[match_field] takes at most {MAX_MATCH_FIELDS} fields, each once")));
        }
        body.finish().map(|()| policy)
    }

    fn to_json(&self, name: &str) -> Json {
        let match_field = if let [only] = &self.match_fields[..] { json!(only) } else { json!(self.match_fields) };
        let members = [
            ("name", Some(name.into())),
            ("query", self.query.clone()),
            ("indices", Some(json!(self.indices))),
            ("match_field", Some(match_field)),
            ("enrich_fields", Some(json!(self.enrich_fields))),
            ("refresh", self.live.then(|| "live".into())),
            ("preload", (!self.preload).then(|| false.into())),
        ];
        let body: Json = members.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        json!({self.policy_type.name(): body})
    }

    pub fn find(snapshot: &Snapshot, name: &str) -> Result<Versioned<Self>> {
        snapshot.get(name)?.ok_or_else(|| Error::not_found(format!("policy [{name}] does not exist")))
    }

    pub fn is_geo_match(&self) -> bool {
        self.policy_type == PolicyType::GeoMatch
    }

    /// A processor is compiled for the shape of its policy's key, so that must stay while one uses it.
    pub fn check_fits_pipelines(&self, snapshot: &Snapshot, name: &str) -> Result<()> {
        let fits = |table: &EnrichTable| {
            (table.key_fields, table.is_geo_match) == (self.match_fields.len(), self.is_geo_match())
        };
        match snapshot.get::<EnrichTable>(name)? {
            Some(table) if !fits(&table) => check_unused(snapshot, name, "change the shape of the key of"),
            _ => Ok(()),
        }
    }
}

fn names(body: &mut Options, key: &str) -> Result<Vec<String>> {
    let names = body.require(key, Options::strings)?;
    if names.is_empty() || names.iter().any(|name| name.trim_matches(',').is_empty()) {
        return Err(body.error(format_args!("[{key}] must not be empty")));
    }
    Ok(names)
}

fn check_name(name: &str) -> Result<()> {
    const FORBIDDEN: &str = " \"*,/<>?\\|#:";
    let problem = if name.is_empty() || name.len() > LONGEST_NAME {
        format!("must have 1 to {LONGEST_NAME} bytes")
    } else if name.contains(|letter: char| letter.is_control() || FORBIDDEN.contains(letter)) {
        format!("must not contain any of [{FORBIDDEN}]")
    } else if name.starts_with(['_', '-', '+']) || name == "." || name == ".." {
        "must not start with '_', '-' or '+', or be '.' or '..'".into()
    } else if name.to_lowercase() != name {
        "must be lowercase".into()
    } else {
        return Ok(());
    };
    Err(Error::illegal_argument(format!("Invalid policy name [{name}], {problem}")))
}

fn check_unused(snapshot: &Snapshot, name: &str, action: &str) -> Result<()> {
    let key = key::<Policy>(name);
    let pipelines: Vec<_> =
        snapshot.referrers(&key).filter_map(|referrer| referrer.strip_prefix("pipeline/")).collect();
    if pipelines.is_empty() {
        return Ok(());
    }
    let reason =
        format!("Could not {action} policy [{name}] because a pipeline is referencing it [{}]", pipelines.join(", "));
    Err(Error::new(Kind::Conflict, "status_exception", reason))
}

/// Removes a policy's table and its copy, if it has them.
pub fn drop_table(snapshot: &Snapshot, transaction: &mut Transaction, name: &str) -> Result<()> {
    let Some(table) = snapshot.get::<EnrichTable>(name)? else { return Ok(()) };
    transaction.delete::<EnrichTable>(name);
    snapshot.get::<IndexRecord>(&table.index)?.map_or(Ok(()), |index| transaction.drop_index(&index))
}

impl Enrich {
    pub async fn put_policy(&self, pb::PutPolicyRequest { name, definition }: pb::PutPolicyRequest) -> Result<()> {
        check_name(&name)?;
        let policy = Policy::parse(parse_definition(definition)?)?;
        let recipe = Recipe::new(&*self.catalog.current().await?, policy.clone())?;
        if policy.query.is_some() {
            // Only the query service can tell whether the query is sound.
            scan(&self.node, ScanRequest { max_docs: Some(0), ..recipe.scan_request() }).await?.try_next().await?;
        }
        let put = |snapshot: &Snapshot, transaction: &mut Transaction| {
            policy.check_fits_pipelines(snapshot, &name)?;
            transaction.put(&name, &policy)
        };
        self.catalog.update(put).await
    }

    pub async fn policies(&self, patterns: &[String]) -> Result<Vec<pb::Policy>> {
        let snapshot = self.catalog.current().await?;
        let mut policies = snapshot.list::<Policy>()?;
        policies
            .retain(|(name, _)| patterns.is_empty() || patterns.iter().any(|pattern| wildcard_match(pattern, name)));
        let describe = |(name, policy): (&str, Versioned<Policy>)| pb::Policy {
            name: name.into(),
            definition: policy.to_json(name).to_string(),
        };
        Ok(policies.into_iter().map(describe).collect())
    }

    pub async fn delete_policy(&self, name: &str) -> Result<()> {
        let delete = |snapshot: &Snapshot, transaction: &mut Transaction| {
            Policy::find(snapshot, name)?;
            check_unused(snapshot, name, "delete")?;
            transaction.delete::<Policy>(name);
            drop_table(snapshot, transaction, name)
        };
        self.catalog.update(delete).await?;
        self.executions.cancel_all(name);
        self.stats.forget(name);
        Ok(())
    }
}
