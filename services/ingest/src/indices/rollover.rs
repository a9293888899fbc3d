//! Gives an alias or a data stream a new write index, if its present one is old or large enough.

use serde_json::Value;
use sluicer_catalog::{Alias, IndexRecord, Privilege, Snapshot, Transaction, Versioned};
use sluicer_datetime::parse_duration;
use sluicer_document::Options;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::ingest::v1 as pb;
use sluicer_proto::internal::shard::v1::ShardStats;
use sluicer_rpc::CallContext;

use super::create::{Plan, check_aliases, plain_index};
use super::parts::Parts;
use super::settings::{PROVIDED_NAME, parse_size};
use super::streams::StreamRecord;
use super::templates::Templates;
use super::update::check_unblocked;
use super::{Draft, Indices, PARSE_ERROR};

/// Any `max_` condition starts a rollover, and every `min_` condition must allow it.
#[derive(Clone, Debug, Default)]
pub struct Conditions(Vec<Condition>);

#[derive(Clone, Debug)]
struct Condition {
    /// As replies show it, such as `[max_docs: 5]`.
    label: String,
    is_maximum: bool,
    measure: &'static str,
    threshold: u64,
}

impl Conditions {
    pub fn parse(definition: Value) -> Result<Self> {
        let (mut options, mut conditions) = (Options::new(PARSE_ERROR, "conditions", definition)?, Vec::new());
        for measure in ["age", "docs", "size", "primary_shard_docs", "primary_shard_size"] {
            for bound in ["max", "min"] {
                let key = format!("{bound}_{measure}");
                let Some(text) = options.string(&key)? else { continue };
                let threshold = match measure {
                    "age" => parse_duration(&text)?.as_millis() as u64,
                    "size" | "primary_shard_size" => parse_size(&text)?,
                    _ => text
                        .parse()
                        .map_err(|_| options.error(format_args!("[{key}] must be a count, but is [{text}]")))?,
                };
                conditions.push(Condition {
                    label: format!("[{key}: {text}]"),
                    is_maximum: bound == "max",
                    measure,
                    threshold,
                });
            }
        }
        options.finish()?;
        if !conditions.is_empty() && !conditions.iter().any(|condition| condition.is_maximum) {
            return Err(Error::validation(
                "at least one max_* rollover condition must be set when using min_* conditions",
            ));
        }
        Ok(Self(conditions))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether to roll over, and whether each condition is met.
    pub fn evaluate(&self, age_millis: u64, shards: &[ShardStats]) -> (bool, Vec<(String, bool)>) {
        let (documents, bytes) = (shards.iter().map(|shard| shard.docs), shards.iter().map(|shard| shard.bytes));
        let is_met = |condition: &Condition| {
            let measured = match condition.measure {
                "age" => age_millis,
                "docs" => documents.clone().sum(),
                "size" => bytes.clone().sum(),
                "primary_shard_docs" => documents.clone().max().unwrap_or(0),
                _ => bytes.clone().max().unwrap_or(0),
            };
            measured >= condition.threshold
        };
        let (maxima, minima): (Vec<_>, Vec<_>) = self.0.iter().partition(|condition| condition.is_maximum);
        let is_due = (maxima.is_empty() || maxima.into_iter().any(is_met)) && minima.into_iter().all(is_met);
        (is_due, self.0.iter().map(|condition| (condition.label.clone(), is_met(condition))).collect())
    }
}

#[derive(Default)]
pub struct Rollover {
    pub target: String,
    pub new_index: Option<String>,
    pub conditions: Conditions,
    pub parts: Parts,
    pub dry_run: bool,
}

impl Rollover {
    pub fn parse(request: pb::RolloverRequest) -> Result<Self> {
        let mut options = Options::new(PARSE_ERROR, "rollover", super::definition(&request.definition)?)?;
        let conditions = options.take("conditions").map(Conditions::parse).transpose()?.unwrap_or_default();
        let parts = Parts::take(&mut options)?;
        options.finish()?;
        let new_index = Some(request.new_index).filter(|name| !name.is_empty());
        Ok(Self { target: request.target, new_index, conditions, parts, dry_run: request.dry_run })
    }

    /// Puts the rollover of `old` into the transaction, and returns the new index's name.
    pub fn apply(
        &self,
        snapshot: &Snapshot,
        transaction: &mut Transaction,
        old: &IndexRecord,
        now: i64,
    ) -> Result<String> {
        check_unblocked(old)?;
        let (templates, mut draft) = (Templates::load(snapshot)?, Draft::new(snapshot));
        let retired = draft.edit(old)?;
        retired.rolled_over_millis = Some(now);
        let new = match &old.data_stream {
            Some(stream) => self.next_in_stream(snapshot, transaction, &templates, stream, retired, now)?,
            None => self.next_under_alias(&templates, retired, now)?,
        };
        if old.data_stream.is_none() {
            let rights = snapshot.caller_rights()?;
            rights.require_name(Privilege::Create, &new.name)?;
            check_aliases(&rights, self.parts.aliases.keys().chain([&self.target]), &new)?;
        }
        let name = new.name.clone();
        draft.add(new)?;
        draft.commit(transaction)?;
        Ok(name)
    }

    fn next_under_alias(&self, templates: &Templates, old: &mut IndexRecord, now: i64) -> Result<IndexRecord> {
        let provided =
            self.new_index.clone().map_or_else(|| next_name(old.setting(PROVIDED_NAME).unwrap_or(&old.name)), Ok)?;
        let mut new = plain_index(templates, &provided, &self.parts, now)?;
        let alias = old.aliases.remove(&self.target).unwrap_or_default();
        // An alias with an explicit write index goes on reading the old ones. Any other alias just moves.
        if alias.is_write_index.is_some() {
            old.aliases.insert(self.target.clone(), Alias { is_write_index: Some(false), ..alias.clone() });
        }
        if new.aliases.insert(self.target.clone(), alias).is_some() {
            let reason = format!(
                "Rollover alias [{}] can point to multiple indices: a template or the request also gives it",
                self.target
            );
            return Err(Error::illegal_argument(reason));
        }
        Ok(new)
    }

    fn next_in_stream(
        &self,
        snapshot: &Snapshot,
        transaction: &mut Transaction,
        templates: &Templates,
        name: &str,
        old: &mut IndexRecord,
        now: i64,
    ) -> Result<IndexRecord> {
        let Parts { settings, mappings, aliases, .. } = &self.parts;
        if self.new_index.is_some() || !settings.is_empty() || mappings.is_some() || !aliases.is_empty() {
            let reason =
                "a new index name, aliases, mappings and settings may not be specified when rolling over a data stream";
            return Err(Error::illegal_argument(reason));
        }
        let stream = snapshot.get::<StreamRecord>(name)?.ok_or_else(|| Error::index_not_found(name))?;
        let generation = stream.generation + 1;
        transaction.put(name, &StreamRecord { generation, ..StreamRecord::clone(&stream) })?;
        // The newest index is the one whose name sorts last, so its date must not go back with the clock.
        let mut new = Plan::stream(templates, name, generation, now.max(old.created_millis))?.index;
        new.aliases.clone_from(&old.aliases);
        old.aliases.values_mut().for_each(|alias| alias.is_write_index = alias.is_write_index.and(Some(false)));
        Ok(new)
    }
}

/// `logs-7` gives `logs-000008`, and `<logs-{now/d}-7>` gives `<logs-{now/d}-000008>`.
fn next_name(name: &str) -> Result<String> {
    let (body, end) = name.strip_suffix('>').map_or((name, ""), |body| (body, ">"));
    let parts =
        body.rsplit_once('-').and_then(|(stem, number)| Some((stem, number.parse::<u64>().ok()?.checked_add(1)?)));
    let unnumbered = || Error::illegal_argument(format!("index name [{name}] does not match pattern '^.*-\\d+$'"));
    parts.map(|(stem, number)| format!("{stem}-{number:06}{end}")).ok_or_else(unnumbered)
}

/// The index that an alias or a data stream writes to. `None` if `name` is neither.
pub fn write_index(snapshot: &Snapshot, name: &str) -> Result<Option<Versioned<IndexRecord>>> {
    snapshot.write_index(name, &CallContext::current().principal, Privilege::Manage)
}

impl Indices {
    pub(super) async fn roll_over(&self, rollover: &Rollover, now: i64) -> Result<pb::RolloverResponse> {
        let (snapshot, target) = (self.catalog.current().await?, &rollover.target);
        let Some(old) = write_index(&snapshot, target)? else {
            return Err(Error::illegal_argument(format!(
                "rollover target [{target}] is neither an alias nor a data stream"
            )));
        };
        // A trial, so that a bad name is reported whether or not the time has come.
        let mut new_index = rollover.apply(&snapshot, &mut Transaction::default(), &old, now)?;
        let shards = if rollover.conditions.is_empty() { Vec::new() } else { self.shard_stats(&old).await? };
        let (is_due, conditions) =
            rollover.conditions.evaluate(now.saturating_sub(old.created_millis).max(0) as u64, &shards);
        let rolled_over = is_due && !rollover.dry_run;
        if rolled_over {
            let update = self.catalog.update(|snapshot, transaction| match write_index(snapshot, target)? {
                Some(current) if current.uuid == old.uuid => rollover.apply(snapshot, transaction, &current, now),
                _ => Err(Error::new(
                    Kind::Conflict,
                    "illegal_state_exception",
                    format!("[{target}] has just been rolled over"),
                )),
            });
            new_index = update.await?;
        }
        Ok(pb::RolloverResponse {
            old_index: old.name.clone(),
            new_index,
            rolled_over,
            conditions: conditions.into_iter().collect(),
        })
    }
}
