//! A search's reply as JSON. Sources and aggregations are JSON already, and are copied without being parsed.

use std::fmt::{Display, Write};

use serde_json::{Value, json};
use sluicer_error::Result;
use sluicer_proto::query::v1::multi_search_response::item::Outcome;
use sluicer_proto::query::v1::{Hit, MultiSearchResponse, SearchResponse, SearchStage};
use sluicer_rpc::error_from_proto;

use crate::rest::{Call, Reply};

#[derive(Clone, Copy)]
pub struct Style {
    pub total_as_int: bool,
}

pub fn shards(count: u32) -> Value {
    json!({"total": count, "successful": count, "skipped": 0, "failed": 0})
}

impl Style {
    pub fn new(call: &Call) -> Result<Self> {
        Ok(Self { total_as_int: call.flag("rest_total_hits_as_int")? })
    }

    pub fn search(self, response: &SearchResponse) -> Reply {
        let mut out = Writer::default();
        self.write(&mut out, response, None);
        Reply::raw_json(out.0)
    }

    pub fn multi_search(self, response: MultiSearchResponse) -> Reply {
        let mut out = Writer::default();
        out.item('{').raw("took", Some(response.took_millis)).raw("responses", Some('['));
        for outcome in response.items.into_iter().filter_map(|item| item.outcome) {
            match outcome {
                Outcome::Response(response) => self.write(&mut out, &response, Some(200)),
                Outcome::Error(error) => {
                    let error = error_from_proto(error);
                    out.item(json!({"error": error.to_json_with_root_cause(), "status": error.kind().http_status()}));
                }
            }
        }
        out.close("]}");
        Reply::raw_json(out.0)
    }

    fn write(self, out: &mut Writer, response: &SearchResponse, status: Option<u16>) {
        let total = match response.total {
            total if self.total_as_int => Some(total.map_or(json!(-1), Value::from)),
            total => total.map(
                |value| json!({"value": value, "relation": if response.total_is_lower_bound { "gte" } else { "eq" }}),
            ),
        };
        out.item('{').text("_scroll_id", response.scroll_id.as_deref()).text("pit_id", response.pit_id.as_deref());
        out.raw("took", Some(response.took_millis)).raw("timed_out", Some(false));
        out.raw("terminated_early", response.terminated_early).raw("_shards", Some(shards(response.shards)));
        out.raw("hits", Some('{')).raw("total", total);
        out.raw("max_score", Some(json!(response.hits.first().and_then(|hit| hit.score)))).raw("hits", Some('['));
        response.hits.iter().for_each(|hit| write_hit(out, hit));
        out.close("]}").raw("aggregations", response.aggregations.as_ref()).raw("profile", profile(&response.stages));
        out.raw("status", status).close("}");
    }
}

/// Elasticsearch's clients expect `shards`, which has Lucene's timings there.
fn profile(stages: &[SearchStage]) -> Option<Value> {
    let stage = |SearchStage { name, node, rows }: &SearchStage| json!({"name": name, "node": node, "rows": rows});
    (!stages.is_empty()).then(|| json!({"shards": [], "stages": Vec::from_iter(stages.iter().map(stage))}))
}

fn write_hit(out: &mut Writer, hit: &Hit) {
    let list = |items: &[String]| (!items.is_empty()).then(|| json!(items));
    out.item('{').text("_index", Some(&hit.index)).text("_id", hit.id.as_deref());
    out.raw("_version", hit.version).raw("_seq_no", hit.seq_no).raw("_primary_term", hit.primary_term);
    out.raw("_score", Some(json!(hit.score)))
        .text("_routing", hit.routing.as_deref())
        .raw("_ignored", list(&hit.ignored));
    out.raw("_source", hit.source.as_ref())
        .raw("fields", hit.fields.as_ref())
        .raw("highlight", hit.highlight.as_ref())
        .raw("sort", hit.sort.as_ref());
    out.raw("matched_queries", list(&hit.matched_queries)).close("}");
}

/// Puts in the commas, and leaves out the members that are `None`.
#[derive(Default)]
struct Writer(String);

impl Writer {
    fn item(&mut self, json: impl Display) -> &mut Self {
        let comma = if self.0.is_empty() || self.0.ends_with(['{', '[']) { "" } else { "," };
        write!(self.0, "{comma}{json}").expect("writing to a string cannot fail");
        self
    }

    fn raw(&mut self, key: &str, json: Option<impl Display>) -> &mut Self {
        match json {
            Some(json) => self.item(format_args!("\"{key}\":{json}")),
            None => self,
        }
    }

    fn text(&mut self, key: &str, text: Option<&str>) -> &mut Self {
        self.raw(key, text.map(Value::from))
    }

    fn close(&mut self, brackets: &str) -> &mut Self {
        self.0.push_str(brackets);
        self
    }
}
