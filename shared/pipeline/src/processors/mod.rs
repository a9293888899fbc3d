//! The registry of processors.
//!
//! A processor is one file and one line here. Its [`Spec`] builds it, and is also its reference page and its tests.

mod append;
pub(crate) mod bytes;
pub(crate) mod community_id;
mod convert;
mod csv;
mod date;
mod date_index_name;
mod dissect;
mod dot_expander;
mod drop;
mod enrich;
mod fail;
mod fingerprint;
mod foreach;
mod geoip;
mod grok;
mod gsub;
mod html_strip;
mod join;
pub(crate) mod json;
mod kv;
pub(crate) mod lowercase;
mod network_direction;
mod pipeline;
mod redact;
mod registered_domain;
mod remove;
mod rename;
mod reroute;
mod script;
mod set;
mod sort;
mod split;
mod terminate;
mod trim;
mod unnest;
pub(crate) mod uppercase;
pub(crate) mod uri_parts;
pub(crate) mod urldecode;
mod user_agent;

use sluicer_error::{Error, Result};

use crate::config::Config;
use crate::flow::Flow;
use crate::runner::Run;
use crate::{Document, Lookup};

pub(crate) const REGISTRY: &[Spec] = &[
    append::SPEC,
    bytes::SPEC,
    community_id::SPEC,
    convert::SPEC,
    csv::SPEC,
    date::SPEC,
    date_index_name::SPEC,
    dissect::SPEC,
    dot_expander::SPEC,
    drop::SPEC,
    enrich::SPEC,
    fail::SPEC,
    fingerprint::SPEC,
    foreach::SPEC,
    geoip::SPEC,
    grok::SPEC,
    gsub::SPEC,
    html_strip::SPEC,
    geoip::IP_LOCATION_SPEC,
    join::SPEC,
    json::SPEC,
    kv::SPEC,
    lowercase::SPEC,
    network_direction::SPEC,
    pipeline::SPEC,
    redact::SPEC,
    registered_domain::SPEC,
    remove::SPEC,
    rename::SPEC,
    reroute::SPEC,
    script::SPEC,
    set::SPEC,
    sort::SPEC,
    split::SPEC,
    terminate::SPEC,
    trim::SPEC,
    unnest::SPEC,
    uppercase::SPEC,
    uri_parts::SPEC,
    urldecode::SPEC,
    user_agent::SPEC,
];

/// Elasticsearch has these, and Sluicer does not.
const UNSUPPORTED: [&str; 5] = ["attachment", "circle", "geo_grid", "inference", "set_security_user"];

pub(crate) trait Processor: Send + Sync {
    fn run<'a>(&'a self, document: &Document<'a>, run: &mut Run<'a>) -> Flow<'a>;

    /// What [`Self::run`] would look up, if anything.
    fn request<'a>(&'a self, _document: &Document<'a>) -> Flow<'a, Option<Lookup<'a>>> {
        Ok(None)
    }
}

#[cfg_attr(not(test), expect(dead_code, reason = "a test generates the reference page and runs the examples"))]
pub(crate) struct Spec {
    pub name: &'static str,
    pub summary: &'static str,
    pub options: &'static [OptionDoc],
    pub build: fn(&mut Config) -> Result<Box<dyn Processor>>,
    pub examples: &'static [Example],
}

/// An option's name, default and meaning.
pub(crate) type OptionDoc = (&'static str, &'static str, &'static str);

/// The options, a source, and the resulting source or the reason of the error.
pub(crate) type Example = (&'static str, &'static str, Result<&'static str, &'static str>);

pub fn processor_names() -> impl Iterator<Item = &'static str> {
    REGISTRY.iter().map(|spec| spec.name)
}

pub(crate) fn find(name: &str) -> Result<&'static Spec> {
    REGISTRY.iter().find(|spec| spec.name == name).ok_or_else(|| {
        if UNSUPPORTED.contains(&name) {
            return Error::unsupported(format_args!("the [{name}] processor"));
        }
        Error::invalid("parse_exception", format!("No processor type exists with name [{name}]"))
    })
}

/// What nearly every processor's file needs.
mod prelude {
    pub(super) use sluicer_document::{Arena, List, Map, Value};
    pub(super) use sluicer_error::{Error, Result};

    pub(super) use super::{OptionDoc, Processor, Spec};
    pub(super) use crate::Document;
    pub(super) use crate::config::{Config, property_error};
    pub(super) use crate::flow::{Flow, Stop};
    pub(super) use crate::input::{EachString, FIELD, IGNORE_MISSING, IN_PLACE_OPTIONS, Input, TARGET_FIELD};
    pub(super) use crate::path::{Path, PathBuf};
    pub(super) use crate::runner::Run;
    pub(super) use crate::template::{FieldName, Template};
}
