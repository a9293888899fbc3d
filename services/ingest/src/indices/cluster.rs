//! Changes to the cluster's settings, and what they say about creating and destroying indices.

use sluicer_catalog::{ClusterSettings, Snapshot, Transaction};
use sluicer_document::wildcard_match;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::ingest::v1 as pb;

use super::settings::{self, Settings, Type};
use super::{definition, to_text};

const AUTO_CREATE: &str = "action.auto_create_index";
const REQUIRES_NAME: &str = "action.destructive_requires_name";
pub const POLL_INTERVAL: &str = "indices.lifecycle.poll_interval";

/// The settings that Sluicer acts on, with their defaults. To leave out `REQUIRES_NAME` is a third choice.
const EFFECTIVE: [(&str, Type, Option<&str>); 6] = [
    (AUTO_CREATE, Type::Text, Some("true")),
    (REQUIRES_NAME, Type::Flag, None),
    (POLL_INTERVAL, Type::Time, Some("1m")),
    ("search.default_keep_alive", Type::Time, Some("5m")),
    ("search.max_keep_alive", Type::Time, Some("24h")),
    ("search.rows_per_node", Type::Count(1, i64::MAX), Some("250000")),
];

/// Notes, and the tuning of things that Sluicer lacks. They are kept.
const TUNING: &str = "cluster.metadata. cluster.routing. cluster.info. cluster.max_shards_per_node indices.breaker. \
    indices.recovery. ingest.geoip.downloader. logger. script.max_compilations_rate script.cache. script.context.";

fn type_of(key: &str) -> Option<Type> {
    let effective = EFFECTIVE.iter().find(|setting| setting.0 == key).map(|setting| setting.1);
    effective.or_else(|| settings::is_among(TUNING, key).then_some(Type::Text))
}

fn load(snapshot: &Snapshot) -> Result<ClusterSettings> {
    Ok(snapshot.get::<ClusterSettings>(ClusterSettings::NAME)?.map(|record| (*record).clone()).unwrap_or_default())
}

fn describe(settings: &ClusterSettings) -> Result<Option<pb::ClusterSettings>> {
    Ok(Some(pb::ClusterSettings {
        persistent: to_text(&settings.persistent)?,
        transient: to_text(&settings.transient)?,
    }))
}

pub fn get(snapshot: &Snapshot) -> Result<pb::GetClusterSettingsResponse> {
    let set = load(snapshot)?;
    let unset =
        EFFECTIVE.iter().filter(|(key, ..)| !set.persistent.contains_key(*key) && !set.transient.contains_key(*key));
    let defaults: Settings = unset.filter_map(|&(key, _, default)| Some((key.into(), default?.into()))).collect();
    Ok(pb::GetClusterSettingsResponse { settings: describe(&set)?, defaults: to_text(&defaults)? })
}

pub fn update(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    changes: &pb::ClusterSettings,
) -> Result<pb::UpdateClusterSettingsResponse> {
    let (mut all, mut set) = (load(snapshot)?, ClusterSettings::default());
    set.persistent = change(&mut all.persistent, &changes.persistent)?;
    set.transient = change(&mut all.transient, &changes.transient)?;
    transaction.put(ClusterSettings::NAME, &all)?;
    Ok(pb::UpdateClusterSettingsResponse { settings: describe(&set)? })
}

/// Returns those that it set.
fn change(group: &mut Settings, changes: &str) -> Result<Settings> {
    let mut changes = settings::flatten(&definition(changes)?)?;
    for (key, value) in &changes {
        settings::check(key, type_of(key), value)?;
        if value.is_array() {
            return Err(Error::illegal_argument(format!("the setting [{key}] takes one value, but got {value}")));
        }
        // An index's settings take `-1` for "never", which none of these can mean.
        if matches!(type_of(key), Some(Type::Time)) && value == "-1" {
            return Err(Error::illegal_argument(format!("the setting [{key}] must be a time such as [30s], not [-1]")));
        }
        settings::set(group, key, value);
    }
    changes.retain(|_, value| !value.is_null());
    Ok(changes)
}

/// The setting is `true`, `false`, or patterns of which the first match decides, as in `-tmp-*,+*`.
pub fn check_auto_create(snapshot: &Snapshot, name: &str) -> Result<()> {
    let Some(setting) = snapshot.cluster_setting(AUTO_CREATE)?.filter(|setting| setting != "true") else {
        return Ok(());
    };
    let verdict =
        |pattern: &str| wildcard_match(pattern.trim_start_matches(['+', '-']), name).then(|| !pattern.starts_with('-'));
    if setting != "false" && setting.split(',').map(str::trim).find_map(verdict) == Some(true) {
        return Ok(());
    }
    let reason = format!("no such index [{name}] and [{AUTO_CREATE}] is [{setting}]");
    Err(Error::new(Kind::NotFound, "index_not_found_exception", reason).with("index", name))
}

/// Whether `patterns` may choose the indices to open or close, or the data streams to delete.
pub fn check_named(snapshot: &Snapshot, patterns: &[String]) -> Result<()> {
    match snapshot.cluster_setting(REQUIRES_NAME)?.as_deref() {
        Some("true") => refuse_wildcards(patterns, |pattern| pattern.contains('*')),
        _ => Ok(()),
    }
}

/// The same for deleting indices, where all of them at once must be allowed outright.
pub fn check_deletion(snapshot: &Snapshot, patterns: &[String]) -> Result<()> {
    match snapshot.cluster_setting(REQUIRES_NAME)? {
        Some(_) => check_named(snapshot, patterns),
        None => refuse_wildcards(patterns, |pattern| wildcard_match(pattern, "")),
    }
}

fn refuse_wildcards(patterns: &[String], is_too_wide: fn(&str) -> bool) -> Result<()> {
    let mut each = patterns.iter().flat_map(|list| list.split(','));
    if patterns.is_empty() || each.any(|pattern| pattern == "_all" || is_too_wide(pattern)) {
        return Err(Error::illegal_argument(format!(
            "Wildcard expressions or all indices are not allowed: name the indices, or set [{REQUIRES_NAME}] to false"
        )));
    }
    Ok(())
}
