//! The parts that a process can play.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::methods::FLIGHT_SERVICE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Controller,
    Ingest,
    Query,
    Enrich,
    Transform,
    Gateway,
}

impl Role {
    /// In the order in which they start.
    pub const ALL: [Role; 6] =
        [Self::Controller, Self::Ingest, Self::Query, Self::Enrich, Self::Transform, Self::Gateway];

    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Ingest => "ingest",
            Self::Query => "query",
            Self::Enrich => "enrich",
            Self::Transform => "transform",
            Self::Gateway => "gateway",
        }
    }

    /// The role that answers a service such as `sluicer.query.v1.QueryService`.
    pub fn serving(service: &str) -> Option<Self> {
        if service == FLIGHT_SERVICE {
            return Some(Self::Query);
        }
        let package = service.strip_prefix("sluicer.")?;
        match package.strip_prefix("internal.").unwrap_or(package).split_once('.')?.0 {
            "shard" => Some(Self::Ingest),
            name => name.parse().ok().filter(|role| *role != Self::Gateway),
        }
    }

    /// Whether clients may call the service through the gateway.
    pub fn is_public(service: &str) -> bool {
        Self::serving(service).is_some() && !service.starts_with("sluicer.internal.")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|role| role.name() == name);
        known.ok_or_else(|| format!("the roles are {}", Self::ALL.map(Self::name).join(", ")))
    }
}
