//! The one error type that crosses crates, services and the wire.
//!
//! An [`Error`] has a [`Kind`], which tells the caller what to do and fixes the HTTP and gRPC status, and
//! Elasticsearch's error type, which clients match on. Nothing downstream ever parses a reason.

use std::borrow::Cow;
use std::fmt;

use serde_json::{Map, Value, json};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Fix the request.
    Invalid,
    /// Send credentials.
    Unauthenticated,
    /// The caller, or the state of the index, does not allow this.
    Forbidden,
    /// Create the thing first.
    NotFound,
    /// Pick another name.
    AlreadyExists,
    /// Read the current state and decide again.
    Conflict,
    /// Send less.
    TooLarge,
    /// Retry after a pause.
    Overloaded,
    /// Retry: a service or the store is away.
    Unavailable,
    /// The deadline passed. A write may still have happened.
    Timeout,
    /// Stored data is damaged. Retrying will not help.
    Corrupt,
    /// A fault in Sluicer, or a failure that Elasticsearch reports as one.
    Internal,
}

impl Kind {
    pub fn http_status(self) -> u16 {
        match self {
            Self::Invalid | Self::AlreadyExists => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Conflict => 409,
            Self::TooLarge => 413,
            Self::Overloaded => 429,
            Self::Corrupt | Self::Internal => 500,
            Self::Unavailable => 503,
            Self::Timeout => 504,
        }
    }
}

/// Boxed, so that a `Result` on a hot path stays small.
#[derive(Clone, PartialEq)]
pub struct Error(Box<Parts>);

#[derive(Clone, PartialEq)]
struct Parts {
    kind: Kind,
    error_type: Cow<'static, str>,
    reason: String,
    details: Map<String, Value>,
    cause: Option<Error>,
}

impl Error {
    #[cold]
    pub fn new(kind: Kind, error_type: impl Into<Cow<'static, str>>, reason: impl Into<String>) -> Self {
        let (error_type, reason) = (error_type.into(), reason.into());
        Self(Box::new(Parts { kind, error_type, reason, details: Map::new(), cause: None }))
    }

    pub fn invalid(error_type: impl Into<Cow<'static, str>>, reason: impl Into<String>) -> Self {
        Self::new(Kind::Invalid, error_type, reason)
    }

    pub fn illegal_argument(reason: impl Into<String>) -> Self {
        Self::invalid("illegal_argument_exception", reason)
    }

    /// A request that is well formed but incomplete or contradictory.
    pub fn validation(problem: impl fmt::Display) -> Self {
        Self::invalid("action_request_validation_exception", format!("Validation Failed: 1: {problem};"))
    }

    /// Refuses, by name, something that Elasticsearch has and Sluicer lacks.
    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::illegal_argument(format!("Sluicer does not support {what}"))
    }

    pub fn not_found(reason: impl Into<String>) -> Self {
        Self::new(Kind::NotFound, "resource_not_found_exception", reason)
    }

    pub fn already_exists(reason: impl Into<String>) -> Self {
        Self::new(Kind::AlreadyExists, "resource_already_exists_exception", reason)
    }

    pub fn index_not_found(index: &str) -> Self {
        Self::new(Kind::NotFound, "index_not_found_exception", format!("no such index [{index}]"))
            .with("resource.type", "index_or_alias")
            .with("resource.id", index)
            .with("index_uuid", "_na_")
            .with("index", index)
    }

    pub fn overloaded(reason: impl Into<String>) -> Self {
        Self::new(Kind::Overloaded, "es_rejected_execution_exception", reason)
    }

    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(Kind::Unavailable, "node_not_connected_exception", reason)
    }

    pub fn corrupt(reason: impl Into<String>) -> Self {
        Self::new(Kind::Corrupt, "corrupt_index_exception", reason)
    }

    pub fn internal(reason: impl fmt::Display) -> Self {
        Self::new(Kind::Internal, "exception", reason.to_string())
    }

    /// Adds a member to the error's JSON object, such as `index` or `processor_type`.
    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.details.insert(key.into(), value.into());
        self
    }

    #[must_use]
    pub fn caused_by(mut self, cause: Error) -> Self {
        self.0.cause = Some(cause);
        self
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn error_type(&self) -> &str {
        &self.0.error_type
    }

    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    pub fn details(&self) -> &Map<String, Value> {
        &self.0.details
    }

    pub fn cause(&self) -> Option<&Error> {
        self.0.cause.as_ref()
    }

    /// The form used in a bulk item: `type`, `reason`, the details and `caused_by`.
    pub fn to_json(&self) -> Value {
        let mut object = self.own_members();
        if let Some(cause) = self.cause() {
            object.insert("caused_by".into(), cause.to_json());
        }
        Value::Object(object)
    }

    /// The form used for a whole request, which adds `root_cause`.
    pub fn to_json_with_root_cause(&self) -> Value {
        let mut object = self.to_json();
        if let Value::Object(members) = &mut object {
            members.shift_insert(0, "root_cause".into(), json!([self.root_cause().own_members()]));
        }
        object
    }

    /// Elasticsearch looks through the types that only say where a failure happened.
    fn root_cause(&self) -> &Error {
        let is_wrapper = self.error_type() == "search_phase_execution_exception";
        match self.cause() {
            Some(cause) if is_wrapper || cause.error_type() == "script_exception" => cause.root_cause(),
            _ => self,
        }
    }

    fn is_about_the_system(&self) -> bool {
        match self.kind() {
            Kind::Overloaded | Kind::Unavailable | Kind::Timeout | Kind::Corrupt => true,
            // Other types stand for a processor's or a script's failure.
            Kind::Internal => self.error_type() == "exception",
            _ => false,
        }
    }

    fn own_members(&self) -> Map<String, Value> {
        let mut object = Map::new();
        object.insert("type".into(), self.error_type().into());
        object.insert("reason".into(), self.reason().into());
        object.extend(self.details().clone());
        object
    }
}

/// The log formats with the flag `-`, as in `{:-}`. That leaves out any reason that may quote a document or a request.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.sign_minus() {
            f.write_str(if self.is_about_the_system() { self.reason() } else { self.error_type() })?;
            return self.cause().map_or(Ok(()), |cause| write!(f, ": {cause:-}"));
        }
        f.write_str(self.reason())?;
        self.cause().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.sign_minus() {
            return fmt::Display::fmt(self, f);
        }
        write!(f, "{:?} {}", self.kind(), self.to_json())
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_error_has_the_shape_of_elasticsearch() {
        let error = Error::invalid("document_parsing_exception", "failed to parse")
            .with("index", "logs")
            .caused_by(Error::illegal_argument("not a number"));
        let own = json!({"type": "document_parsing_exception", "reason": "failed to parse", "index": "logs"});
        let mut expected = own.clone();
        expected["root_cause"] = json!([own]);
        expected["caused_by"] = json!({"type": "illegal_argument_exception", "reason": "not a number"});
        assert_eq!(error.to_json_with_root_cause(), expected);
    }

    #[test]
    fn the_log_gets_only_the_reasons_that_cannot_quote_input() {
        let error = Error::unavailable("no node").caused_by(Error::illegal_argument("[secret] is not a date"));
        assert_eq!(format!("{error:-}"), "no node: illegal_argument_exception");
        assert_eq!(format!("{error:-?}"), "no node: illegal_argument_exception");
        assert_eq!(format!("{error}"), "no node: [secret] is not a date");
    }

    #[test]
    fn the_root_cause_of_a_search_failure_is_what_it_wraps() {
        let error = Error::invalid("search_phase_execution_exception", "all shards failed")
            .caused_by(Error::illegal_argument("bad field"));
        assert_eq!(error.to_json_with_root_cause()["root_cause"][0]["reason"], "bad field");
    }
}
