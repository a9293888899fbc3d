//! One REST request, as a route sees it.

use std::str::FromStr;

use bytes::Bytes;
use http::Method;
use http::request::Parts;
use sluicer_document::json;
use sluicer_error::{Error, Result};
use sluicer_proto::common::v1::{Expand, IndexSelector};
use sluicer_rpc::Node;

use super::FilterPath;
use crate::routes::Lines;

/// Every route takes these. The timeouts bound waits for a master or for replicas, which Sluicer does not have.
const COMMON_PARAMS: [&str; 8] =
    ["pretty", "human", "error_trace", "filter_path", "format", "timeout", "master_timeout", "cluster_manager_timeout"];

pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(query: Option<&str>) -> Self {
        Self(form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    /// Takes out `source`, which stands in for the body where a client cannot send one with `GET`.
    pub fn take_source(&mut self) -> Option<Bytes> {
        let source = self.get("source")?.to_owned();
        self.0.retain(|(name, _)| name != "source" && name != "source_content_type");
        Some(source.into())
    }

    pub fn check(&self, path: &str, allowed: &[&str]) -> Result<()> {
        if let Some(format) = self.get("format").filter(|format| matches!(*format, "yaml" | "cbor" | "smile")) {
            return Err(Error::unsupported(format_args!("replies in [{format}]")));
        }
        match self.0.iter().find(|(name, _)| !allowed.contains(&&**name) && !COMMON_PARAMS.contains(&&**name)) {
            Some((name, _)) => {
                Err(Error::illegal_argument(format!("request [{path}] contains unrecognized parameter: [{name}]")))
            }
            None => Ok(()),
        }
    }
}

pub fn parse_expand_wildcards(names: Vec<String>) -> Result<Vec<i32>> {
    let mut expand_wildcards = Vec::new();
    for kind in names {
        let kinds: &[Expand] = match &*kind {
            "all" => &[Expand::Open, Expand::Closed, Expand::Hidden],
            "open" => &[Expand::Open],
            "closed" => &[Expand::Closed],
            "hidden" => &[Expand::Hidden],
            "none" => &[Expand::None],
            _ => return Err(Error::illegal_argument(format!("No valid expand wildcard value [{kind}]"))),
        };
        expand_wildcards.extend(kinds.iter().map(|kind| i32::from(*kind)));
    }
    Ok(expand_wildcards)
}

pub struct Call {
    /// For `client!(call.node, ..)`.
    pub node: Node,
    pub lines: Lines,
    /// Already decompressed.
    pub body: Bytes,
    head: Parts,
    captures: Vec<(&'static str, String)>,
    params: Params,
}

impl Call {
    /// The parameters that [`Call::selector`] reads.
    pub const SELECTOR: &str = "ignore_unavailable allow_no_indices expand_wildcards ignore_throttled";

    pub(super) fn new(
        (node, lines): (Node, Lines),
        head: Parts,
        captures: Vec<(&'static str, String)>,
        params: Params,
        body: Bytes,
    ) -> Self {
        Self { node, lines, body, head, captures, params }
    }

    pub fn method(&self) -> &Method {
        &self.head.method
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// A variable of the path, or a query parameter.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.captures.iter().find(|(own, _)| *own == name).map(|(_, value)| &**value).or_else(|| self.params.get(name))
    }

    /// The same, or empty: the form that a proto field takes.
    pub fn string(&self, name: &str) -> String {
        self.param(name).unwrap_or_default().into()
    }

    /// A parameter with commas between its items.
    pub fn list(&self, name: &str) -> Vec<String> {
        let items = self.param(name).unwrap_or_default().split(',').map(str::trim);
        items.filter(|item| !item.is_empty()).map(String::from).collect()
    }

    /// A parameter that is true when it has no value.
    pub fn bool(&self, name: &str) -> Result<Option<bool>> {
        match self.param(name) {
            None => Ok(None),
            Some("" | "true") => Ok(Some(true)),
            Some("false") => Ok(Some(false)),
            Some(other) => Err(Error::illegal_argument(format!(
                "Failed to parse value [{other}] of parameter [{name}] as only [true] or [false] are allowed."
            ))),
        }
    }

    /// The same, and false by default.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.bool(name)?.unwrap_or(false))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let invalid = |text| Error::illegal_argument(format!("Failed to parse parameter [{name}] with value [{text}]"));
        self.param(name).map(|text| text.parse().map_err(|_| invalid(text))).transpose()
    }

    /// The indices that `{index}` and the [`Call::SELECTOR`] parameters choose.
    pub fn selector(&self) -> Result<IndexSelector> {
        Ok(IndexSelector {
            patterns: self.list("index"),
            ignore_unavailable: self.flag("ignore_unavailable")?,
            allow_no_indices: self.bool("allow_no_indices")?,
            expand_wildcards: parse_expand_wildcards(self.list("expand_wildcards"))?,
        })
    }

    /// The body as text, for a service to parse. It is empty if there is none.
    pub fn text(&self) -> Result<String> {
        let text = std::str::from_utf8(&self.body).map_err(|error| {
            let reason = format!("Invalid UTF-8 at byte {}: JSON must be UTF-8", error.valid_up_to());
            Error::invalid("x_content_parse_exception", reason)
        })?;
        Ok(if text.trim_ascii().is_empty() { String::new() } else { text.into() })
    }

    /// The same, for a route that needs a body.
    pub fn required_text(&self) -> Result<String> {
        let text = self.text()?;
        if text.is_empty() { Err(Error::invalid("parse_exception", "request body is required")) } else { Ok(text) }
    }

    /// The body parsed, or `{}` if there is none.
    pub fn json(&self) -> Result<serde_json::Value> {
        json::parse_definition(if self.body.trim_ascii().is_empty() { b"{}" } else { &*self.body })
    }

    /// For a route that filters its own reply: see [`super::Reply::already_filtered`].
    pub fn filter_path(&self) -> Option<FilterPath> {
        FilterPath::parse(self.params.get("filter_path")?)
    }
}
