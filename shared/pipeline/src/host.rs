//! What a pipeline needs from the service that runs it.

use std::cell::Cell;
use std::path::Path;

use sluicer_document::json::Unread;
use sluicer_document::{Arena, Value};
use sluicer_error::Result;

use crate::Pipeline;

/// What is consulted once, while a pipeline is compiled.
pub trait Definitions {
    /// The Painless source of a stored script.
    fn stored_script(&self, id: &str) -> Option<String>;

    /// `None` unless the policy has been executed.
    fn enrich_policy(&self, name: &str) -> Option<EnrichPolicy>;

    /// The operator's folder of MaxMind databases. A pipeline can only name a file directly in it.
    fn geoip_folder(&self) -> Option<&Path>;
}

/// The shape of an executed policy's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EnrichPolicy {
    pub is_geo_match: bool,
    /// How many match fields it has.
    pub key_fields: usize,
}

/// What is consulted for each document.
pub trait Runtime {
    fn pipeline(&self, name: &str) -> Option<&Pipeline>;

    /// The matching rows, best first, or `None` if they are not loaded yet, which ends the run with
    /// [`Outcome::NeedsLookup`](crate::Outcome::NeedsLookup).
    ///
    /// `on_failure` and `ignore_failure` catch only errors of the kind `Invalid`, so that no document is stored
    /// unenriched because a table was away.
    fn lookup<'a>(&'a self, request: &Lookup<'a>) -> Result<Option<Rows<'a>>>;

    /// Says that these requests, all to one policy, are about to come. The runtime may answer them now, in `found`.
    fn look_ahead(&self, requests: &[&Lookup<'_>]);
}

/// One document's question to an enrich table.
pub struct Lookup<'a> {
    /// The document's. Rows that the runtime cannot lend go into it.
    pub arena: &'a Arena,
    pub policy: &'a str,
    /// One value for each field of the key. None is null, and any may be a list.
    pub values: &'a [Value<'a>],
    pub max_matches: usize,
    /// `intersects`, `disjoint`, `within` or `contains`.
    pub shape_relation: &'a str,
    /// What [`Runtime::look_ahead`] leaves for [`Runtime::lookup`].
    pub found: Cell<Option<Rows<'a>>>,
}

/// Rows as objects that `json::write` wrote. A document parses its own copy, if at all, so none can change another's.
pub type Rows<'a> = &'a [Unread<'a>];
