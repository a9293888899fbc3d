//! Replies and errors in the shape of Pinot's controller.

use axum::extract::multipart::{MultipartError, MultipartRejection};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use serde_json::{Value, json};
use sluicer_error::{Error, Kind};

pub type Reply = Result<Response, Refusal>;

pub struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<tonic::Status> for Refusal {
    fn from(status: tonic::Status) -> Self {
        Self(sluicer_rpc::from_status(status))
    }
}

impl From<MultipartError> for Refusal {
    fn from(error: MultipartError) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&cause| cause.source());
        let reason = causes.last().map(ToString::to_string).unwrap_or_default();
        Self(Error::illegal_argument(format!("cannot read the form: {reason}")))
    }
}

impl From<MultipartRejection> for Refusal {
    fn from(_: MultipartRejection) -> Self {
        Self(Error::illegal_argument("send the file as multipart/form-data, as `curl -F file=@data.json` does"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let kind = self.0.kind();
        let code = if kind == Kind::AlreadyExists { 409 } else { kind.http_status() };
        let mut body = json!({"code": code, "error": self.0.to_string()});
        for key in ["row", "column", "value"] {
            if let Some(detail) = self.0.details().get(key) {
                body[key] = detail.clone();
            }
        }
        json(StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), &body)
    }
}

pub fn json(status: StatusCode, body: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body.to_string())
        .into_response()
}

pub fn ok(body: Value) -> Reply {
    Ok(json(StatusCode::OK, &body))
}

pub fn done(status: String) -> Reply {
    ok(json!({"status": status}))
}

/// Unknown keys are among the warnings.
pub fn stored(status: String, warnings: Vec<String>) -> Reply {
    ok(json!({"unrecognizedProperties": {}, "status": status, "warnings": warnings}))
}
