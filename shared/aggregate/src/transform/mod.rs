//! A transform's `pivot` or `latest`: rows in groups by key, and one document for each group.

mod bindings;
mod groups;
mod layout;
mod page;

use std::sync::Arc;

pub use bindings::Bindings;
pub use groups::{GroupId, Groups};
use layout::Layout;
pub use page::{PageWriter, read_page};
use serde_json::{Map, Value, json};
use sluicer_document::Options;
use sluicer_error::{Error, Result};

use crate::compile::{Compiler, PARSE_ERROR, Parent, Request, take_aggs};
use crate::keys::KeySource;
use crate::level::{Aggregation, Level};
use crate::metric::top_hits::{build_latest, build_locator};
use crate::outcome::Label;
use crate::plan::Purpose;
use crate::{Plan, Schema, key};

/// A compiled `pivot` or `latest`.
pub struct Grouping {
    plan: Plan,
    keys: Vec<KeySource>,
    /// `None` for `latest`, whose documents are copies.
    layout: Option<Layout>,
    /// Only for `latest`: what [`Groups::locating`] computes.
    locator: Option<Arc<Level>>,
}

impl Grouping {
    /// Compiles `{"group_by": ..., "aggregations": ...}`.
    pub fn pivot(pivot: Value, dates_as_epoch_millis: bool, schema: &dyn Schema) -> Result<Arc<Self>> {
        let mut options = Options::new(PARSE_ERROR, "pivot", pivot)?;
        let group_by = options.map("group_by")?.filter(|group_by| !group_by.is_empty());
        let group_by = group_by.ok_or_else(|| Error::illegal_argument("Required [group_by]"))?;
        let aggs = take_aggs(&mut options)?.ok_or_else(|| Error::illegal_argument("Required [aggregations]"))?;
        options.usize("max_page_search_size")?;
        options.finish()?;
        let mut compiler = Compiler::new(schema, Purpose::Transform);
        let mut keys = Vec::new();
        for (name, definition) in group_by {
            let key = KeySource::parse(name, definition, &mut compiler)?;
            keys.push(key.formatting_dates(!dates_as_epoch_millis));
        }
        let top = compiler.level(aggs, Parent::Groups)?;
        let layout = Some(Layout::new(&keys, &top)?);
        Ok(Arc::new(Self { plan: Plan { top, needs: compiler.needs }, keys, layout, locator: None }))
    }

    /// Compiles `{"unique_key": [...], "sort": ..., "delete_when": ...}`.
    pub fn latest(latest: Value, schema: &dyn Schema) -> Result<Arc<Self>> {
        let mut compiler = Compiler::new(schema, Purpose::Transform);
        let mut request = Request::new("latest", "latest", latest, &mut compiler)?;
        let fields = request.options.require("unique_key", Options::strings)?;
        let is_repeated = |at: usize| fields[..at].contains(&fields[at]);
        if fields.is_empty() || fields.contains(&String::new()) || (0..fields.len()).any(is_repeated) {
            return Err(Error::validation("latest.unique_key must be a list of distinct field names, and not empty"));
        }
        let (sort, delete_when) =
            (request.options.require("sort", Options::string)?, request.options.take("delete_when"));
        let newest = build_latest(&sort, delete_when, &mut request)?;
        let locator = build_locator(&sort, &mut request)?;
        request.finish()?;
        let key = |field: String| {
            let definition = json!({"terms": {"field": field, "missing_bucket": true}});
            KeySource::parse(field, definition, &mut compiler)
        };
        let keys = fields.into_iter().map(key).collect::<Result<_>>()?;
        let level = |aggregation: Aggregation| {
            let label = Label { name: sort.clone(), type_name: aggregation.type_name, meta: None };
            Arc::new(Level { aggregations: vec![(label, aggregation)], ..Level::default() })
        };
        let (top, locator) = (level(newest), Some(level(locator)));
        Ok(Arc::new(Self { plan: Plan { top, needs: compiler.needs }, keys, layout: None, locator }))
    }

    /// The queries that a scan must compile, and the types that stored states depend on.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Whether each document is the copy of one row, which [`Groups::locating`] can find without reading sources.
    pub fn copies_rows(&self) -> bool {
        self.locator.is_some()
    }

    /// The names of `group_by`, or the fields of `unique_key`.
    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|key| key.name.as_str())
    }

    /// The values in a group's key, in the order of [`Grouping::key_names`]. A date is its milliseconds, a tile is
    /// `zoom/x/y`, and a missing value is null.
    pub fn key_values(&self, key: &[u8]) -> Result<Vec<Value>> {
        Ok(self.keys.iter().zip(key::read(key)?).map(|(by, value)| by.show_with(value.as_ref(), false)).collect())
    }

    /// The deduced type of each field of the destination, by its dotted path. A field that is left out is dynamic.
    pub fn deduced_types(&self) -> Map<String, Value> {
        let mut types = Map::new();
        if self.layout.is_some() {
            let keys = self.keys.iter().map(|key| (key.name.clone(), key.deduced()));
            keys.chain(self.plan.top.deduced()).for_each(|(name, deduced)| deduced.collect(&name, &mut types));
        }
        types
    }
}
