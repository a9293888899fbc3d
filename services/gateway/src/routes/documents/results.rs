//! Writes the results of operations straight to bytes.
//!
//! A bulk reply has thousands of items, so `filter_path` is applied once to each kind of member, not to the reply.

use std::time::Duration;

use serde_json::json;
use sluicer_document::json::write_str;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::{Action, BulkResponse, FailureStoreStatus, OperationDetails, OperationResult, Outcome};
use sluicer_rpc::error_from_proto;

use crate::rest::{FilterPath, Reply};

const ONE_SHARD: &[u8] = br#"{"total":1,"successful":1,"failed":0}"#;
const NO_SHARD: &[u8] = br#"{"total":0,"successful":0,"failed":0}"#;

/// A JSON object that is being written.
pub struct Object<'o> {
    out: &'o mut Vec<u8>,
    start: usize,
}

impl<'o> Object<'o> {
    pub fn new(out: &'o mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { start: out.len(), out }
    }

    /// Starts a member whose name needs no escaping, and returns the place for its value.
    #[inline]
    pub fn key(&mut self, name: &str) -> &mut Vec<u8> {
        self.out.extend_from_slice(if self.out.len() == self.start { b"\"" } else { b",\"" });
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }

    #[inline]
    pub fn raw(&mut self, name: &str, json: &[u8]) {
        self.key(name).extend_from_slice(json);
    }

    #[inline]
    pub fn text(&mut self, name: &str, text: &str) {
        write_str(self.key(name), text);
    }

    #[inline]
    pub fn number(&mut self, name: &str, number: impl itoa::Integer) {
        self.raw(name, itoa::Buffer::new().format(number).as_bytes());
    }

    pub fn flag(&mut self, name: &str, flag: bool) {
        self.raw(name, if flag { b"true" } else { b"false" });
    }

    /// Returns whether it has any member.
    #[inline]
    pub fn finish(self) -> bool {
        self.out.push(b'}');
        self.out.len() > self.start + 1
    }
}

/// The members that the items of one action show.
struct Shape<'f> {
    action: &'static str,
    filter: Option<&'f FilterPath>,
    index: bool,
    id: bool,
    version: bool,
    result: bool,
    forced_refresh: bool,
    seq_no: bool,
    primary_term: bool,
    status: bool,
    one_shard: Option<Vec<u8>>,
    no_shard: Option<Vec<u8>>,
}

impl<'f> Shape<'f> {
    fn new(action: &'static str, filter: Option<&'f FilterPath>, forced_refresh: bool) -> Result<Self> {
        let keeps = |name| filter.is_none_or(|filter| filter.keeps(&["items", action, name]));
        Ok(Self {
            action,
            filter,
            index: keeps("_index"),
            id: keeps("_id"),
            version: keeps("_version"),
            result: keeps("result"),
            forced_refresh: forced_refresh && keeps("forced_refresh"),
            seq_no: keeps("_seq_no"),
            primary_term: keeps("_primary_term"),
            status: keeps("status"),
            one_shard: filtered(filter, action, "_shards", ONE_SHARD)?,
            no_shard: filtered(filter, action, "_shards", NO_SHARD)?,
        })
    }

    /// Returns whether the item has any member.
    fn write(&self, out: &mut Vec<u8>, result: &OperationResult, indices: &[String]) -> Result<bool> {
        let mut item = Object::new(out);
        if self.index {
            item.text("_index", indices.get(result.index_position as usize).map_or("", String::as_str));
        }
        match self.id {
            true if result.id.is_empty() && result.outcome() == Outcome::Noop => item.text("_id", "auto-generated"),
            true if result.id.is_empty() => item.raw("_id", b"null"),
            true => item.text("_id", &result.id),
            false => {}
        }
        let error = error_of(result);
        if error.is_none() {
            self.write_change(&mut item, result);
        }
        if self.status {
            item.number("status", error.as_ref().map_or(status(result), |error| error.kind().http_status()));
        }
        for (name, value) in result.details.iter().flat_map(|details| rare_members(result, details, error.as_ref())) {
            filtered(self.filter, self.action, name, &value)?.inspect(|value| item.raw(name, value));
        }
        Ok(item.finish())
    }

    fn write_change(&self, item: &mut Object<'_>, result: &OperationResult) {
        let is_noop = result.outcome() == Outcome::Noop;
        if self.version {
            item.number("_version", result.version);
        }
        if self.result {
            item.raw("result", outcome_json(result.outcome()));
        }
        if self.forced_refresh && !is_noop {
            item.flag("forced_refresh", true);
        }
        if let Some(shards) = if is_noop { &self.no_shard } else { &self.one_shard } {
            item.raw("_shards", shards);
        }
        if self.seq_no && result.primary_term > 0 {
            item.number("_seq_no", result.seq_no);
        }
        if self.primary_term && result.primary_term > 0 {
            item.number("_primary_term", result.primary_term);
        }
    }
}

/// What `filter` leaves of one member of an item.
fn filtered(filter: Option<&FilterPath>, action: &str, name: &str, value: &[u8]) -> Result<Option<Vec<u8>>> {
    let Some(filter) = filter else { return Ok(Some(value.into())) };
    let head = format!(r#"{{"items.{action}.{name}":"#);
    let kept = filter.apply(&[head.as_bytes(), value, b"}"].concat())?;
    Ok(kept.strip_prefix(head.as_bytes()).and_then(|rest| rest.strip_suffix(b"}")).map(Vec::from))
}

fn rare_members(
    result: &OperationResult,
    details: &OperationDetails,
    error: Option<&Error>,
) -> impl Iterator<Item = (&'static str, Vec<u8>)> + use<> {
    let get = details.source.as_ref().map(|source| {
        let mut out = Vec::new();
        let mut get = Object::new(&mut out);
        get.number("_seq_no", result.seq_no);
        get.number("_primary_term", result.primary_term);
        get.flag("found", true);
        get.raw("_source", source);
        get.finish();
        out
    });
    let bytes = |json: serde_json::Value| json.to_string().into_bytes();
    let executed = Some(&details.executed_pipelines).filter(|names| !names.is_empty());
    let members = [
        ("get", get),
        ("executed_pipelines", executed.map(|names| bytes(json!(names)))),
        ("failure_store", failure_store(details).map(|status| bytes(json!(status)))),
        ("error", error.map(|error| bytes(error.to_json()))),
    ];
    members.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

fn error_of(result: &OperationResult) -> Option<Error> {
    result.error().cloned().map(error_from_proto)
}

fn failure_store(details: &OperationDetails) -> Option<&'static str> {
    match details.failure_store() {
        FailureStoreStatus::Unspecified => None,
        FailureStoreStatus::Used => Some("used"),
        FailureStoreStatus::NotEnabled => Some("not_enabled"),
        FailureStoreStatus::Failed => Some("failed"),
    }
}

fn outcome_json(outcome: Outcome) -> &'static [u8] {
    match outcome {
        Outcome::Created => br#""created""#,
        Outcome::Updated => br#""updated""#,
        Outcome::Deleted => br#""deleted""#,
        Outcome::NotFound => br#""not_found""#,
        Outcome::Noop | Outcome::Failed | Outcome::Unspecified => br#""noop""#,
    }
}

fn status(result: &OperationResult) -> u16 {
    match result.outcome() {
        Outcome::Created => 201,
        Outcome::NotFound => 404,
        _ => 200,
    }
}

pub fn single(response: BulkResponse, forced_refresh: bool) -> Result<Reply> {
    let result = response.results.first().ok_or_else(|| Error::internal("the operation has no result"))?;
    if let Some(error) = error_of(result) {
        let kept = result.details.as_deref().and_then(failure_store);
        return Err(kept.into_iter().fold(error, |error, status| error.with("failure_store", status)));
    }
    let mut out = Vec::with_capacity(256);
    Shape { status: false, ..Shape::new("", None, forced_refresh)? }.write(&mut out, result, &response.indices)?;
    Ok(Reply::raw_json(out).status(status(result)))
}

pub fn bulk(
    response: &BulkResponse,
    actions: &[Action],
    filter: Option<&FilterPath>,
    forced_refresh: bool,
    took: Duration,
) -> Result<Vec<u8>> {
    let keeps = |name| filter.is_none_or(|filter| filter.keeps(&[name]));
    let mut out = Vec::with_capacity(64 + actions.len() * if filter.is_some() { 32 } else { 224 });
    let mut reply = Object::new(&mut out);
    if keeps("errors") {
        reply.flag("errors", response.errors);
    }
    let times = [("took", Some(took.as_millis() as u64)), ("ingest_took", response.ingest_took_millis)];
    for (name, millis) in times.into_iter().filter(|(name, _)| keeps(name)) {
        millis.inspect(|millis| reply.number(name, *millis));
    }
    let without_items = reply.out.len();
    if !write_items(reply.key("items"), response, actions, |action| Shape::new(action, filter, forced_refresh))? {
        reply.out.truncate(without_items);
    }
    reply.finish();
    Ok(out)
}

/// Returns whether the filter left any item.
fn write_items<'f>(
    out: &mut Vec<u8>,
    response: &BulkResponse,
    actions: &[Action],
    shape: impl Fn(&'static str) -> Result<Shape<'f>>,
) -> Result<bool> {
    let (index, create, update, delete) = (shape("index")?, shape("create")?, shape("update")?, shape("delete")?);
    let start = out.len();
    for (result, action) in response.results.iter().zip(actions) {
        let shape = match action {
            Action::Create => &create,
            Action::Update => &update,
            Action::Delete => &delete,
            _ => &index,
        };
        let before = out.len();
        out.push(if before == start { b'[' } else { b',' });
        let mut item = Object::new(out);
        let is_shown = shape.write(item.key(shape.action), result, &response.indices)?;
        item.finish();
        if !is_shown {
            out.truncate(before);
        }
    }
    out.push(b']');
    Ok(out.len() > start + 1)
}

#[cfg(test)]
mod tests {
    use sluicer_rpc::error_to_proto;

    use super::*;

    fn reply(filter: Option<&FilterPath>) -> Vec<u8> {
        let created = OperationResult {
            outcome: Outcome::Created.into(),
            id: "a\"b".into(),
            version: 1,
            seq_no: 7,
            primary_term: 1,
            ..OperationResult::default()
        };
        let details = OperationDetails {
            error: Some(error_to_proto(&Error::illegal_argument("why"))),
            failure_store: FailureStoreStatus::Used.into(),
            ..OperationDetails::default()
        };
        let failed =
            OperationResult { outcome: Outcome::Failed.into(), details: Some(details.into()), ..Default::default() };
        let (results, indices) = (vec![created, failed], vec!["logs".into()]);
        let response = BulkResponse { results, indices, errors: true, ingest_took_millis: None };
        bulk(&response, &[Action::Index, Action::Create], filter, false, Duration::from_millis(3)).unwrap()
    }

    #[test]
    fn a_bulk_reply_has_the_shape_of_elasticsearch() {
        let expected = json!({"errors": true, "took": 3, "items": [
            {"index": {
                "_index": "logs", "_id": "a\"b", "_version": 1, "result": "created", "_seq_no": 7, "_primary_term": 1,
                "_shards": {"total": 1, "successful": 1, "failed": 0}, "status": 201,
            }},
            {"create": {
                "_index": "logs", "_id": null, "status": 400, "failure_store": "used",
                "error": {"type": "illegal_argument_exception", "reason": "why"},
            }},
        ]});
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&reply(None)).unwrap(), expected);
    }

    #[test]
    fn filtering_while_writing_equals_filtering_afterwards() {
        for paths in [
            "errors,items.*.error,items.*.status",
            "items.*._index,items.*.failure_store,items.*.error.type",
            "items.create.error.reason",
            "**.total",
            "-items.*._shards.failed,-took",
            "took",
            "absent",
        ] {
            let filter = FilterPath::parse(paths).unwrap();
            let (direct, afterwards) = (reply(Some(&filter)), filter.apply(&reply(None)).unwrap());
            assert_eq!(String::from_utf8(direct), String::from_utf8(afterwards), "{paths}");
        }
    }
}
