//! Aliases. Each lives in the records of the indices that it names.

use serde_json::Value;
use sluicer_catalog::{Alias, IndexRecord, Privilege, Snapshot, Transaction, now_millis, selector};
use sluicer_datetime::resolve_index_name;
use sluicer_document::{Options, wildcard_match};
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::common::v1::{Expand, IndexSelector};
use sluicer_proto::ingest::v1::{self as pb, AliasActionKind};
use sluicer_proto::query::v1::ValidateQueryRequest;
use sluicer_proto::query::v1::query_service_client::QueryServiceClient;
use sluicer_rpc::{client, error_from_proto, from_status};

use super::describe::{self, expanding};
use super::draft::check_name;
use super::update::{check_unblocked, delete_indices, select_directly};
use super::{Draft, Indices, PARSE_ERROR, definition, matches_any};

pub fn parse_alias(definition: Value) -> Result<Alias> {
    let mut options = Options::new(PARSE_ERROR, "alias", definition)?;
    let routing = options.string("routing")?;
    let alias = Alias {
        filter: options.map("filter")?.filter(|filter| !filter.is_empty()).map(Value::from),
        index_routing: options.string("index_routing")?.or(routing.clone()),
        search_routing: options.string("search_routing")?.or(routing),
        is_write_index: options.bool("is_write_index")?,
        is_hidden: options.bool("is_hidden")?,
    };
    if alias.index_routing.as_ref().is_some_and(|routing| routing.contains(',')) {
        return Err(Error::illegal_argument("an alias cannot have several index routing values"));
    }
    options.finish()?;
    Ok(alias)
}

impl Indices {
    /// Asks the query service whether it can read these aliases' filters.
    pub(super) async fn check_filters(&self, aliases: Vec<Alias>) -> Result<()> {
        for filter in aliases.into_iter().filter_map(|alias| alias.filter) {
            let indices = Some(expanding(selector(["*"]), &[Expand::None]));
            let request = ValidateQueryRequest { indices, query: filter.to_string() };
            let reply = client!(self.node, QueryServiceClient).validate_query(request).await.map_err(from_status)?;
            if let Some(cause) = reply.into_inner().error.map(error_from_proto) {
                let reason = format!("failed to parse the filter of an alias: {}", cause.reason());
                return Err(Error::illegal_argument(reason).caused_by(cause));
            }
        }
        Ok(())
    }
}

pub fn update(snapshot: &Snapshot, transaction: &mut Transaction, actions: &[pb::AliasAction]) -> Result<()> {
    if actions.is_empty() {
        return Err(Error::validation("Must specify at least one alias action"));
    }
    let (mut draft, mut has_effect) = (Draft::new(snapshot), false);
    for action in actions {
        let needs_aliases = action.kind() != AliasActionKind::RemoveIndex;
        if action.indices.is_empty() || (needs_aliases && action.aliases.is_empty()) {
            return Err(Error::validation("an alias action needs [index] or [indices], and [alias] or [aliases]"));
        }
        has_effect |= match action.kind() {
            AliasActionKind::Add => add(&mut draft, action).map(|()| true)?,
            AliasActionKind::Remove => remove(&mut draft, action)?,
            AliasActionKind::RemoveIndex => delete_indices(&mut draft, &indices_of(action)).map(|()| true)?,
            AliasActionKind::Unspecified => return Err(Error::validation("an alias action needs a kind")),
        };
    }
    if !has_effect && actions.iter().any(|action| action.must_exist.is_none()) {
        return Err(missing(actions.iter().flat_map(|action| action.aliases.clone()).collect()));
    }
    draft.commit(transaction)
}

fn indices_of(action: &pb::AliasAction) -> IndexSelector {
    expanding(
        IndexSelector { allow_no_indices: Some(false), ..selector(&action.indices) },
        &[Expand::Open, Expand::Closed],
    )
}

fn add(draft: &mut Draft, action: &pb::AliasAction) -> Result<()> {
    let alias = parse_alias(definition(&action.definition)?)?;
    let rights = draft.snapshot.caller_rights()?;
    for index in select_directly(draft.snapshot, &indices_of(action), true, Privilege::Manage)? {
        check_unblocked(&index)?;
        // An alias of a data stream is an alias of all its indices, and only the newest takes writes.
        let is_superseded = index.data_stream.is_some() && !super::streams::is_write_index(draft.snapshot, &index)?;
        let alias = Alias { is_write_index: alias.is_write_index.map(|flag| flag && !is_superseded), ..alias.clone() };
        for name in &action.aliases {
            let name = resolve_index_name(name, now_millis())?;
            check_name("alias", &name)?;
            rights.check_alias(&name, &index)?;
            draft.edit(&index)?.aliases.insert(name.into_owned(), alias.clone());
        }
    }
    Ok(())
}

/// Returns whether it removed any.
fn remove(draft: &mut Draft, action: &pb::AliasAction) -> Result<bool> {
    let mut has_effect = false;
    for index in select_directly(draft.snapshot, &indices_of(action), true, Privilege::Manage)? {
        let aliases = &mut draft.edit(&index)?.aliases;
        if aliases.extract_if(.., |name, _| matches_any(&action.aliases, name)).count() > 0 {
            check_unblocked(&index)?;
            has_effect = true;
        }
    }
    if !has_effect && action.must_exist == Some(true) { Err(missing(action.aliases.clone())) } else { Ok(has_effect) }
}

fn missing(names: Vec<String>) -> Error {
    let reason = format!("aliases [{}] missing", names.join(", "));
    Error::new(Kind::NotFound, "aliases_not_found_exception", reason)
        .with("resource.type", "aliases")
        .with("resource.id", names)
}

pub fn list(snapshot: &Snapshot, request: pb::ListAliasesRequest) -> Result<pb::ListAliasesResponse> {
    let all = [Expand::Open, Expand::Closed, Expand::Hidden];
    let indices = expanding(request.indices.unwrap_or_default(), &all);
    let shows_hidden = indices.expand_wildcards().any(|kind| kind == Expand::Hidden);
    let names = Names(&request.names);
    let mut response = pb::ListAliasesResponse::default();
    let mut missing: Vec<&String> =
        request.names.iter().filter(|name| !name.contains('*') && *name != "_all" && names.choose(name)).collect();
    for index in describe::select(snapshot, &indices, Privilege::Monitor)? {
        let is_listed = |name: &str, alias: &Alias| {
            names.choose(name)
                && (shows_hidden || alias.is_hidden != Some(true) || request.names.iter().any(|own| own == name))
        };
        let aliases = described(&index, is_listed)?;
        missing.retain(|name| !index.aliases.contains_key(*name));
        if request.names.is_empty() || !aliases.is_empty() {
            response.indices.push(pb::IndexAliases { index: index.name.clone(), aliases });
        }
    }
    response.missing = missing.into_iter().cloned().collect();
    Ok(response)
}

pub fn described(index: &IndexRecord, is_listed: impl Fn(&str, &Alias) -> bool) -> Result<Vec<pb::Alias>> {
    let listed = index.aliases.iter().filter(|(name, alias)| is_listed(name, alias));
    listed.map(|(name, alias)| Ok(pb::Alias { name: name.clone(), definition: super::to_text(alias)? })).collect()
}

struct Names<'n>(&'n [String]);

impl Names<'_> {
    /// The last pattern that matches decides.
    fn choose(&self, name: &str) -> bool {
        let verdict = |pattern: &String| match pattern.strip_prefix('-') {
            Some(excluded) => (name == pattern || wildcard_match(excluded, name)).then_some(false),
            None => (pattern == "_all" || wildcard_match(pattern, name)).then_some(true),
        };
        self.0.iter().rev().find_map(verdict).unwrap_or(self.0.is_empty())
    }
}
