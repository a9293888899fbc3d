//! OTLP's JSON encoding.

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::logs::v1::SeverityNumber;
use serde_json::{Map, Value, json};
use sluicer_error::Result;
use sluicer_rpc::{json_parts, weigh_parts};

use super::not_logs;

pub fn decode(body: Bytes) -> Result<ExportLogsServiceRequest> {
    weigh_parts(json_parts(&body))?;
    let mut request: Map<_, _> =
        serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)).map_err(not_logs)?;
    normalise("", &mut request);
    serde_json::from_value(request.into()).map_err(not_logs)
}

/// Protobuf's JSON has several ways to write some things, and the library's types read only one of them.
fn normalise(name: &str, message: &mut Map<String, Value>) {
    message.retain(|_, value| !value.is_null());
    for (name, value) in message.iter_mut() {
        let inner = match value {
            Value::Array(items) => &mut items[..],
            other => std::slice::from_mut(other),
        };
        inner.iter_mut().filter_map(Value::as_object_mut).for_each(|inner| normalise(name, inner));
    }
    let (required, default) = match name {
        "" => ("resourceLogs", json!([])),
        "arrayValue" | "kvlistValue" => ("values", json!([])),
        _ => ("key", json!("")),
    };
    message.entry(required).or_insert(default);
    for name in ["doubleValue", "severityNumber", "flags", "droppedAttributesCount"] {
        let Some(text) = message.get(name).and_then(Value::as_str) else { continue };
        let severity = SeverityNumber::from_str_name(text).map(|severity| i32::from(severity).into());
        if let Some(number) = severity.or_else(|| text.parse::<serde_json::Number>().ok()) {
            message.insert(name.into(), number.into());
        }
    }
    // What is left is NaN or an infinity, which a document can only hold as text.
    if let Some(text) = message.get("doubleValue").filter(|value| value.is_string()).cloned() {
        *message = Map::from_iter([("key".into(), json!("")), ("stringValue".into(), text)]);
    }
}
