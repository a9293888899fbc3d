//! What a route answers, and how that becomes an HTTP response.

use axum::body::Body;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};
use sluicer_error::Error;

use super::FilterPath;
use super::call::Params;
use super::pretty::pretty;

const VENDOR_JSON: &str = "application/vnd.elasticsearch+json;compatible-with=8";

pub struct Reply {
    status: u16,
    body: Vec<u8>,
    is_json: bool,
    is_filtered: bool,
    headers: Vec<(&'static str, HeaderValue)>,
}

impl Reply {
    pub fn json(value: &Value) -> Self {
        Self::raw_json(value.to_string())
    }

    /// JSON that is already text.
    pub fn raw_json(body: impl Into<Vec<u8>>) -> Self {
        Self { status: 200, body: body.into(), is_json: true, is_filtered: false, headers: Vec::new() }
    }

    pub fn text(body: String) -> Self {
        Self { is_json: false, ..Self::raw_json(body) }
    }

    pub fn bytes(body: Vec<u8>, content_type: &str) -> Self {
        Self { is_json: false, ..Self::raw_json(body) }.header("content-type", content_type)
    }

    pub fn acknowledged() -> Self {
        Self::json(&json!({"acknowledged": true}))
    }

    /// The answer to a `HEAD` request.
    pub fn exists(found: bool) -> Self {
        Self::raw_json("").status(if found { 200 } else { 404 })
    }

    pub fn error(error: &Error) -> Self {
        let status = error.kind().http_status();
        Self::json(&json!({"error": error.to_json_with_root_cause(), "status": status}))
            .status(status)
            .already_filtered()
    }

    #[must_use]
    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    /// Sets a header, in place of the usual one if there is one.
    #[must_use]
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.extend(HeaderValue::from_str(value).map(|value| (name, value)));
        self
    }

    /// Keeps `filter_path` from being applied.
    #[must_use]
    pub fn already_filtered(self) -> Self {
        Self { is_filtered: true, ..self }
    }
}

/// How the client wants any reply shown.
pub struct Presentation {
    pretty: bool,
    filter: Option<FilterPath>,
    wants_vendor_type: bool,
}

impl Presentation {
    pub fn new(params: &Params, headers: &HeaderMap) -> Self {
        let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Self {
            pretty: params.get("pretty").is_some_and(|value| value != "false"),
            filter: params.get("filter_path").and_then(FilterPath::parse),
            wants_vendor_type: accept.contains("application/vnd.elasticsearch+"),
        }
    }

    pub fn render(self, mut reply: Reply) -> Response<Body> {
        let has_json = reply.is_json && !reply.body.is_empty();
        if let Some(filter) = self.filter.filter(|_| has_json && !reply.is_filtered) {
            reply = filter.apply(&reply.body).map_or_else(|error| Reply::error(&error), |body| Reply { body, ..reply });
        }
        let content_type = match (reply.is_json, self.wants_vendor_type) {
            (true, true) => VENDOR_JSON,
            (true, false) => "application/json",
            (false, _) => "text/plain; charset=UTF-8",
        };
        let mut response =
            Response::new(Body::from(if self.pretty && has_json { pretty(&reply.body) } else { reply.body }));
        *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        // Elasticsearch's clients refuse a server that does not say this.
        headers.insert("x-elastic-product", HeaderValue::from_static("Elasticsearch"));
        headers.insert("x-content-type-options", HeaderValue::from_static("nosniff"));
        for (name, value) in reply.headers {
            headers.insert(name, value);
        }
        response
    }
}
