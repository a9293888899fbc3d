//! On whose behalf a call runs, and on whose behalf something was made. What they may do is the catalog's to say.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::CallContext;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Principal {
    /// A client with no credentials. It has every privilege until security is turned on, and none after that.
    #[default]
    Anonymous,
    /// Whoever runs the server, with every privilege that a user can have.
    Operator,
    /// A client whose credentials a gateway has checked.
    User { name: Arc<str>, api_key: Option<Arc<str>> },
    /// Sluicer itself, which may also write to the indices that it keeps for its own use.
    System,
}

/// This text goes between nodes, and is stored with definitions.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anonymous => f.write_str("anonymous"),
            Self::Operator => f.write_str("operator"),
            Self::User { name, api_key: None } => write!(f, "user:{name}"),
            Self::User { name, api_key: Some(id) } => write!(f, "user:{name}:{id}"),
            Self::System => f.write_str("system"),
        }
    }
}

impl From<&str> for Principal {
    fn from(text: &str) -> Self {
        let mut parts = text.splitn(3, ':');
        match (parts.next(), parts.next()) {
            (Some("user"), Some(name)) => Self::User { name: name.into(), api_key: parts.next().map(Arc::from) },
            (Some("operator"), None) => Self::Operator,
            (Some("system"), None) => Self::System,
            _ => Self::Anonymous,
        }
    }
}

/// Who made a definition, a job or a cursor. What is made while security is off is the operator's, so that it goes on
/// running once security is on. That is also the default, for records that name nobody.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Creator(Principal);

impl Creator {
    pub fn current() -> Self {
        match CallContext::caller() {
            Some(Principal::Anonymous) => Self::default(),
            // A task that has lost its context must not gain the operator's privileges.
            caller => Self(caller.unwrap_or_default()),
        }
    }

    pub fn principal(&self) -> &Principal {
        &self.0
    }

    /// A context for work with the creator's privileges.
    pub fn context(&self) -> CallContext {
        CallContext::of(self.0.clone())
    }

    /// Whether what `maker` made is this one's. A user owns what the user's API keys made, and a key only its own.
    pub fn owns(&self, maker: &Self) -> bool {
        match (&self.0, &maker.0) {
            (Principal::User { name, api_key: None }, Principal::User { name: other, .. }) => name == other,
            (own, other) => own == other,
        }
    }
}

impl Default for Creator {
    fn default() -> Self {
        Self(Principal::Operator)
    }
}

impl From<String> for Creator {
    fn from(text: String) -> Self {
        if text.is_empty() { Self::default() } else { Self(Principal::from(&*text)) }
    }
}

impl From<Creator> for String {
    fn from(creator: Creator) -> Self {
        creator.0.to_string()
    }
}
