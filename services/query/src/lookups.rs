//! Reads a search's JSON, and replaces each terms lookup by the terms that it names.

use serde_json::{Value as Json, json};
use sluicer_catalog::selector;
use sluicer_document::{Options, json::parse_definition};
use sluicer_error::Result;
use sluicer_rpc::blocking;
use sluicer_search::{Paging, Request, values_at};

use crate::engine::Engine;

/// Parsing more than this would hold up an async thread.
const INLINE_BYTES: usize = 16 * 1024;

/// Empty text is an empty object.
pub async fn parse(text: String) -> Result<Json> {
    match text.trim().len() {
        0 => Ok(json!({})),
        1..INLINE_BYTES => parse_definition(text.as_bytes()),
        _ => blocking(move || parse_definition(text.as_bytes())).await,
    }
}

impl Engine {
    pub async fn resolve_lookups(&self, mut json: Json) -> Result<Json> {
        let mut lookups = Vec::new();
        find_lookups(&mut json, &mut lookups);
        for lookup in lookups {
            *lookup = self.look_up(lookup.take()).await?.into();
        }
        Ok(json)
    }

    async fn look_up(&self, lookup: Json) -> Result<Vec<Json>> {
        let mut options = Options::new("x_content_parse_exception", "terms_lookup", lookup)?;
        let [index, id, path] = ["index", "id", "path"].map(|key| options.require(key, Options::string));
        let (path, routing) = (path?, options.string("routing")?);
        options.finish()?;
        let opened = self.open(Some(selector([index?])), routing.as_slice()).await?;
        let request =
            Request::parse(json!({"query": {"ids": {"values": [id?]}}, "size": 1, "track_total_hits": false}))?;
        let page = opened.search(request, Paging::default()).await?;
        let source = parse(page.response.hits.into_iter().find_map(|hit| hit.source).unwrap_or_default()).await?;
        Ok(values_at(&source, &path).into_iter().filter(|value| !value.is_null()).cloned().collect())
    }
}

fn find_lookups<'j>(json: &'j mut Json, found: &mut Vec<&'j mut Json>) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(|item| find_lookups(item, found)),
        Json::Object(members) => {
            let is_lookup = |value: &Json| ["index", "id", "path"].iter().all(|key| value.get(key).is_some());
            for (key, member) in members {
                let has_lookup =
                    key == "terms" && member.as_object().is_some_and(|fields| fields.values().any(is_lookup));
                if has_lookup {
                    let fields = member.as_object_mut().into_iter().flat_map(|fields| fields.values_mut());
                    found.extend(fields.filter(|value| is_lookup(value)));
                } else if key != "params" {
                    // A script's parameters are the user's own data.
                    find_lookups(member, found);
                }
            }
        }
        _ => {}
    }
}
