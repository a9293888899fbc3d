//! Log records as documents, with the names and the routing of Elasticsearch's OpenTelemetry mode.
//!
//! No attribute is ever an object: the members of a map get dotted names. The built-in template gives such names no
//! structure and skips values that do not suit their field, so attributes cannot clash in a way that fails a record.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, SecondsFormat, Utc};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Held;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use serde_json::{Map, Value, json};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::ingest::v1::{Action, BulkRequest, Operation};
use sluicer_rpc::MAX_BODY_BYTES;

const MAX_NAME_PART_BYTES: usize = 100;
const NANOS_A_SECOND: u64 = 1_000_000_000;

pub fn to_batch(request: &ExportLogsServiceRequest) -> Result<BulkRequest> {
    let (mut operations, mut room, now) = (Vec::new(), Room(MAX_BODY_BYTES), Utc::now());
    for group in &request.resource_logs {
        let resource = group.resource.clone().unwrap_or_default();
        let resource_json = object([
            ("attributes", attributes(&resource.attributes, &mut room)?),
            ("dropped_attributes_count", resource.dropped_attributes_count.into()),
            ("schema_url", group.schema_url.as_str().into()),
        ]);
        let by_resource = Routing::default().under(&resource.attributes);
        for group in &group.scope_logs {
            let scope = group.scope.clone().unwrap_or_default();
            let scope_json = object([
                ("name", scope.name.as_str().into()),
                ("version", scope.version.as_str().into()),
                ("attributes", attributes(&scope.attributes, &mut room)?),
                ("dropped_attributes_count", scope.dropped_attributes_count.into()),
                ("schema_url", group.schema_url.as_str().into()),
            ]);
            let by_scope = by_resource.under(&scope.attributes);
            let shared = object([("resource", resource_json.clone()), ("scope", scope_json)]).to_string();
            room.take(shared.len().saturating_mul(group.log_records.len().max(1)))?;
            for record in &group.log_records {
                let routing = by_scope.under(&record.attributes);
                let (index, data_stream) = routing.target();
                let own = fields(record, now, attributes(&record.attributes, &mut room)?, data_stream).to_string();
                room.take(own.len())?;
                let (source, pipeline) = (joined(own, &shared), routing.pipeline.unwrap_or_default().to_owned());
                let action = Action::Create.into();
                operations.push(Operation { action, index, pipeline, source: source.into(), ..Operation::default() });
            }
        }
    }
    Ok(BulkRequest { operations, ..BulkRequest::default() })
}

/// The members of two JSON objects, of which the first has some.
fn joined(mut first: String, second: &str) -> String {
    if second != "{}" {
        first.pop();
        first.extend([",", &second[1..]]);
    }
    first
}

/// Each document repeats its resource, and each dotted name its prefix, so a small request can make much.
struct Room(usize);

impl Room {
    fn take(&mut self, bytes: usize) -> Result<()> {
        self.0 = self.0.checked_sub(bytes).ok_or_else(|| {
            let reason = format!("as documents, the records take over {} MB; send fewer at once", MAX_BODY_BYTES >> 20);
            Error::new(Kind::TooLarge, "content_too_long_exception", reason)
        })?;
        Ok(())
    }
}

/// What the attributes say about where a record goes. A record's win over its scope's, and those over its resource's.
#[derive(Clone, Copy, Default)]
struct Routing<'a> {
    dataset: Option<&'a str>,
    namespace: Option<&'a str>,
    index: Option<&'a str>,
    pipeline: Option<&'a str>,
}

impl<'a> Routing<'a> {
    fn under(mut self, attributes: &'a [KeyValue]) -> Self {
        for KeyValue { key, value, .. } in attributes {
            let Some(Held::StringValue(text)) = held(value.as_ref()) else { continue };
            let choice = match key.as_str() {
                _ if text.is_empty() => continue,
                "data_stream.dataset" => &mut self.dataset,
                "data_stream.namespace" => &mut self.namespace,
                "elasticsearch.index" => &mut self.index,
                "elasticsearch.ingest_pipeline" => &mut self.pipeline,
                _ => continue,
            };
            *choice = Some(text);
        }
        self
    }

    /// The name to write to, and the document's `data_stream`.
    fn target(&self) -> (String, Value) {
        if let Some(index) = self.index {
            return (index.into(), Value::Null);
        }
        let dataset = name_part(self.dataset.unwrap_or("generic")).replace('-', "_");
        let dataset = format!("{}.otel", dataset.trim_end_matches(".otel"));
        let namespace = name_part(self.namespace.unwrap_or("default"));
        (format!("logs-{dataset}-{namespace}"), json!({"type": "logs", "dataset": dataset, "namespace": namespace}))
    }
}

fn name_part(given: &str) -> String {
    let lower = given[..given.floor_char_boundary(MAX_NAME_PART_BYTES)].to_lowercase();
    lower.replace(|letter: char| letter.is_control() || "\\/*?\"<>| ,#:".contains(letter), "_")
}

fn fields(record: &LogRecord, now: DateTime<Utc>, attributes: Value, data_stream: Value) -> Value {
    let observed = moment(record.observed_time_unix_nano).unwrap_or(now);
    let text = |moment: DateTime<Utc>| moment.to_rfc3339_opts(SecondsFormat::AutoSi, true).into();
    let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
    let id = |id: &[u8]| if id.iter().all(|byte| *byte == 0) { Value::Null } else { hex(id) };
    let body = match plain(record.body.as_ref()) {
        Value::Null => Value::Null,
        members @ Value::Object(_) => json!({"structured": members}),
        items @ Value::Array(_) => json!({"structured": {"value": items}}),
        Value::String(text) => json!({"text": text}),
        other => json!({"text": other.to_string()}),
    };
    object([
        ("@timestamp", text(moment(record.time_unix_nano).unwrap_or(observed))),
        ("observed_timestamp", text(observed)),
        ("severity_text", record.severity_text.as_str().into()),
        ("severity_number", record.severity_number.into()),
        ("event_name", record.event_name.as_str().into()),
        ("body", body),
        ("trace_id", id(&record.trace_id)),
        ("span_id", id(&record.span_id)),
        ("flags", record.flags.into()),
        ("attributes", attributes),
        ("dropped_attributes_count", record.dropped_attributes_count.into()),
        ("data_stream", data_stream),
    ])
}

fn moment(nanos: u64) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp((nanos / NANOS_A_SECOND) as i64, (nanos % NANOS_A_SECOND) as u32).filter(|_| nanos > 0)
}

/// Leaves out what has protobuf's default value.
fn object<const N: usize>(members: [(&str, Value); N]) -> Value {
    members.into_iter().filter(|(_, value)| !is_unset(value)).collect()
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value == 0 || value.as_object().is_some_and(Map::is_empty)
}

fn attributes(pairs: &[KeyValue], room: &mut Room) -> Result<Value> {
    let mut flat = Map::new();
    flatten("", pairs, &mut flat, room)?;
    Ok(flat.into())
}

fn flatten(prefix: &str, pairs: &[KeyValue], flat: &mut Map<String, Value>, room: &mut Room) -> Result<()> {
    for KeyValue { key, value, .. } in pairs {
        room.take(prefix.len())?;
        let starts_blank = prefix.is_empty() && key.split('.').next().unwrap_or_default().trim().is_empty();
        let name = format!("{}{key}", if starts_blank { "_" } else { prefix });
        match held(value.as_ref()) {
            Some(Held::KvlistValue(map)) if !map.values.is_empty() => {
                flatten(&format!("{name}."), &map.values, flat, room)?;
            }
            _ => add(flat, name, without_objects(plain(value.as_ref()))),
        }
    }
    Ok(())
}

/// A map that has no name of its own becomes its JSON text.
fn without_objects(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_objects).collect(),
        Value::Object(_) => value.to_string().into(),
        other => other,
    }
}

/// A name that comes twice gets both values.
fn add(members: &mut Map<String, Value>, name: String, value: Value) {
    match members.get_mut(&name) {
        Some(Value::Array(earlier)) => earlier.push(value),
        Some(earlier) => *earlier = json!([earlier.take(), value]),
        None => drop(members.insert(name, value)),
    }
}

fn held(value: Option<&AnyValue>) -> Option<&Held> {
    value?.value.as_ref()
}

fn plain(value: Option<&AnyValue>) -> Value {
    match held(value) {
        // Only profiles have a table of strings.
        None | Some(Held::StringValueStrindex(_)) => Value::Null,
        Some(Held::StringValue(text)) => text.as_str().into(),
        Some(Held::BoolValue(flag)) => (*flag).into(),
        Some(Held::IntValue(number)) => (*number).into(),
        Some(Held::DoubleValue(number)) if number.is_finite() => (*number).into(),
        Some(Held::DoubleValue(number)) => number.to_string().replace("inf", "Infinity").into(),
        Some(Held::BytesValue(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        Some(Held::ArrayValue(array)) => array.values.iter().map(|item| plain(Some(item))).collect(),
        Some(Held::KvlistValue(map)) => {
            let mut members = Map::new();
            map.values.iter().for_each(|pair| add(&mut members, pair.key.clone(), plain(pair.value.as_ref())));
            members.into()
        }
    }
}
