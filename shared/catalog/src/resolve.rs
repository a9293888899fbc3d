//! From the names in a request to indices. Every service resolves names here, so the checks here cannot be avoided.
//!
//! A wildcard finds only what the caller has the privilege for. A name without that privilege is refused, in the same
//! words whether or not anything has it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sluicer_document::wildcard_match;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::common::v1::{Expand, IndexSelector};
use sluicer_rpc::Principal;

use crate::{Alias, IndexRecord, Privilege, Rights, Snapshot, Versioned, now_millis};

const FAILURES_SUFFIX: &str = "::failures";

#[derive(Clone, Debug)]
pub struct Resolved {
    pub index: Versioned<IndexRecord>,
    /// A query that limits what may be seen, if the index was reached only through filtered aliases.
    pub filter: Option<Value>,
}

/// The one index that a write to a name, or a get from it, goes to.
#[derive(Clone, Debug)]
pub struct WriteTarget {
    pub index: Versioned<IndexRecord>,
    /// Set if the name is an alias.
    pub alias: Option<Alias>,
}

/// The indices behind each alias and data stream, in the order of their names.
pub(crate) type Groups = BTreeMap<String, Vec<Versioned<IndexRecord>>>;

/// A selector with default options.
pub fn selector(patterns: impl IntoIterator<Item = impl Into<String>>) -> IndexSelector {
    IndexSelector { patterns: patterns.into_iter().map(Into::into).collect(), ..IndexSelector::default() }
}

impl Snapshot {
    /// The selected indices, in the order of their names.
    pub fn resolve(
        &self,
        selector: &IndexSelector,
        principal: &Principal,
        privilege: Privilege,
    ) -> Result<Vec<Resolved>> {
        let mut patterns: Vec<&str> = selector.patterns.iter().flat_map(|list| list.split(',')).collect();
        patterns.retain(|pattern| !pattern.is_empty());
        if patterns.is_empty() {
            patterns.push("*");
        }
        let (rights, mut found) = (self.rights(principal)?, Found::default());
        let mut after_wildcard = false;
        for pattern in &patterns {
            let pattern = &*expand_date_math(if *pattern == "_all" { "*" } else { pattern })?;
            if let Some(excluded) = pattern.strip_prefix('-').filter(|_| after_wildcard) {
                let excluded = &*expand_date_math(excluded)?;
                match excluded.strip_suffix(FAILURES_SUFFIX) {
                    Some(owner) => found.exclude(&IndexRecord::failure_store_name(owner)),
                    None => found.exclude(excluded.strip_suffix("::data").unwrap_or(excluded)),
                }
                continue;
            }
            after_wildcard |= pattern.contains('*');
            found.extend(self.find_allowed(pattern, selector, &rights, privilege)?);
        }
        let mut resolved = found.into_resolved();
        if selector.ignore_unavailable && privilege.touches_documents() {
            resolved.retain(|one| !one.index.closed);
        }
        if resolved.is_empty() && selector.allow_no_indices == Some(false) {
            return Err(Error::index_not_found(&patterns.join(",")));
        }
        resolved.iter().try_for_each(|one| check_state(&one.index, principal, privilege))?;
        Ok(resolved)
    }

    /// The single index behind `name`, or `None` if nothing has that name. For writing, an alias or a data stream gives
    /// its write index; otherwise it must stand for just one.
    pub fn resolve_one(&self, name: &str, principal: &Principal, privilege: Privilege) -> Result<Option<WriteTarget>> {
        let name = expand_date_math(name)?;
        let name = name
            .strip_suffix(FAILURES_SUFFIX)
            .map_or(name.clone(), |name| IndexRecord::failure_store_name(name).into());
        let found = match (self.get::<IndexRecord>(&name)?, self.members(&name)?) {
            (Some(index), _) => Ok(Some(index)),
            (None, []) => Ok(None),
            (None, members) if privilege.writes() => write_index(&name, members).cloned().map(Some),
            (None, [only]) => Ok(Some(only.clone())),
            (None, members) => {
                let names = members.iter().map(|index| &*index.name).collect::<Vec<_>>().join(", ");
                Err(Error::illegal_argument(format!(
                    "alias [{name}] has more than one index associated with it [{names}], can't execute a single index op"
                )))
            }
        };
        let index = self.authorize(&name, found, principal, privilege)?;
        Ok(index.map(|index| WriteTarget { alias: index.aliases.get(&*name).cloned(), index }))
    }

    /// The index that an alias or a data stream writes to. `None` if there is neither of that name.
    pub fn write_index(
        &self,
        name: &str,
        principal: &Principal,
        privilege: Privilege,
    ) -> Result<Option<Versioned<IndexRecord>>> {
        match self.members(name)? {
            [] => self.resolve_one(name, principal, privilege).map(|_| None),
            members => self.authorize(name, write_index(name, members).cloned().map(Some), principal, privilege),
        }
    }

    /// The index that takes copies of stored documents. Its blocks do not apply, so the caller must be able to lift them.
    pub fn resolve_for_copies(&self, name: &str, principal: &Principal) -> Result<WriteTarget> {
        let index = self.write_index(name, principal, Privilege::Manage)?.or(self.get(name)?);
        let index = index.ok_or_else(|| Error::index_not_found(name))?;
        self.rights(principal)?.require_on(Privilege::Write, &index)?;
        check_usable(&index, principal, Privilege::Write)?;
        Ok(WriteTarget { alias: index.aliases.get(name).cloned(), index })
    }

    /// Lets the caller learn what was `found` under a name, even that it was nothing, only with the privilege.
    fn authorize(
        &self,
        name: &str,
        found: Result<Option<Versioned<IndexRecord>>>,
        principal: &Principal,
        privilege: Privilege,
    ) -> Result<Option<Versioned<IndexRecord>>> {
        let rights = self.rights(principal)?;
        match &found {
            Ok(Some(index)) if rights.allows(privilege, index) => check_state(index, principal, privilege)?,
            Ok(Some(_)) => return Err(rights.refusal_on(privilege, name)),
            _ => rights.require_name(privilege, name)?,
        }
        found
    }

    /// The indices behind an alias or a data stream. Empty if there is neither of that name.
    pub fn members(&self, name: &str) -> Result<&[Versioned<IndexRecord>]> {
        Ok(self.groups()?.get(name).map_or(&[], Vec::as_slice))
    }

    fn groups(&self) -> Result<&Groups> {
        let build = || {
            let mut groups = Groups::new();
            for (_, index) in self.list::<IndexRecord>()? {
                for name in index.aliases.keys().chain(&index.data_stream) {
                    groups.entry(name.clone()).or_default().push(index.clone());
                }
            }
            Ok(groups)
        };
        self.groups.get_or_init(build).as_ref().map_err(Error::clone)
    }

    fn find_allowed(
        &self,
        pattern: &str,
        selector: &IndexSelector,
        rights: &Rights,
        privilege: Privilege,
    ) -> Result<Found> {
        let (mut found, data) = (Found::default(), pattern.strip_suffix("::data").unwrap_or(pattern));
        let (name, outcome) = match pattern.strip_suffix(FAILURES_SUFFIX) {
            Some(owner) => {
                (IndexRecord::failure_store_name(owner), self.find_failure_stores(owner, selector, &mut found))
            }
            None => (data.into(), self.find(data, selector, &mut found)),
        };
        let all = found.0.len();
        found.0.retain(|_, (index, _)| rights.allows(privilege, index));
        let is_refused = found.0.len() < all || (all == 0 && !rights.allows_name(privilege, &name));
        if is_refused && !pattern.contains('*') && !selector.ignore_unavailable {
            return Err(rights.refusal_on(privilege, &name));
        }
        outcome.map(|()| found)
    }

    fn find(&self, pattern: &str, selector: &IndexSelector, found: &mut Found) -> Result<()> {
        if pattern.contains('*') {
            return self.find_by_wildcard(pattern, selector, found);
        }
        let (index, members) = (self.get::<IndexRecord>(pattern)?, self.members(pattern)?);
        if index.is_none() && members.is_empty() && !selector.ignore_unavailable {
            return Err(if pattern.starts_with('_') {
                reserved_name(pattern)
            } else {
                Error::index_not_found(pattern)
            });
        }
        index.iter().chain(members).for_each(|index| found.add(index, pattern));
        Ok(())
    }

    fn find_by_wildcard(&self, pattern: &str, selector: &IndexSelector, found: &mut Found) -> Result<()> {
        let expands = |kind| selector.expand_wildcards().any(|listed| listed == kind);
        let open = selector.expand_wildcards.is_empty() || expands(Expand::Open);
        let in_state = |index: &IndexRecord| if index.closed { expands(Expand::Closed) } else { open };
        // As in a shell, a pattern that starts with a dot finds hidden names that do.
        let shows_hidden = expands(Expand::Hidden) || pattern.starts_with('.');
        for (name, index) in self.list::<IndexRecord>()? {
            let is_visible = !index.is_failure_store() && (shows_hidden || !index.is_hidden());
            if is_visible && in_state(&index) && wildcard_match(pattern, name) {
                found.add(&index, name);
            }
        }
        for (name, members) in self.groups()?.iter().filter(|(name, _)| wildcard_match(pattern, name)) {
            let is_hidden = |index: &IndexRecord| index.aliases.get(name).is_some_and(|a| a.is_hidden == Some(true));
            let visible = members.iter().filter(|index| in_state(index) && (shows_hidden || !is_hidden(index)));
            visible.for_each(|index| found.add(index, name));
        }
        Ok(())
    }

    /// A failure store appears with the first failure, which may come before its index exists.
    fn find_failure_stores(&self, pattern: &str, selector: &IndexSelector, found: &mut Found) -> Result<()> {
        let own_pattern = IndexRecord::failure_store_name(pattern);
        let mut stores = self.list::<IndexRecord>()?;
        stores.retain(|(_, index)| index.is_failure_store());
        let has_own = stores.iter().any(|(name, _)| *name == own_pattern);
        let mut owners = Found::default();
        let lenient = IndexSelector { ignore_unavailable: selector.ignore_unavailable || has_own, ..selector.clone() };
        self.find(pattern, &lenient, &mut owners)?;
        let of_owners: Vec<String> = owners.0.keys().map(|name| IndexRecord::failure_store_name(name)).collect();
        for (name, store) in stores {
            if wildcard_match(&own_pattern, name) || of_owners.iter().any(|of_owner| of_owner == name) {
                found.add(&store, name);
            }
        }
        Ok(())
    }
}

/// Each index with the names that it was reached by.
#[derive(Default)]
struct Found(BTreeMap<String, (Versioned<IndexRecord>, Vec<String>)>);

impl Found {
    fn add(&mut self, index: &Versioned<IndexRecord>, reached_by: &str) {
        self.0.entry(index.name.clone()).or_insert_with(|| (index.clone(), Vec::new())).1.push(reached_by.into());
    }

    fn extend(&mut self, more: Self) {
        for (name, (index, reached_by)) in more.0 {
            self.0.entry(name).or_insert_with(|| (index, Vec::new())).1.extend(reached_by);
        }
    }

    fn exclude(&mut self, pattern: &str) {
        self.0.retain(|name, (_, reached_by)| {
            reached_by.retain(|way| !wildcard_match(pattern, way));
            !reached_by.is_empty() && !wildcard_match(pattern, name)
        });
    }

    fn into_resolved(self) -> Vec<Resolved> {
        let resolve = |(index, reached_by): (Versioned<IndexRecord>, Vec<String>)| {
            let filters: Option<Vec<&Value>> =
                reached_by.iter().map(|way| index.aliases.get(way)?.filter.as_ref()).collect();
            let filter = filters.map(|filters| json!({"bool": {"should": filters, "minimum_should_match": 1}}));
            Resolved { filter, index }
        };
        self.0.into_values().map(resolve).collect()
    }
}

fn expand_date_math(name: &str) -> Result<std::borrow::Cow<'_, str>> {
    sluicer_datetime::resolve_index_name(name, now_millis())
}

fn write_index<'a>(name: &str, members: &'a [Versioned<IndexRecord>]) -> Result<&'a Versioned<IndexRecord>> {
    let flag = |index: &IndexRecord| index.aliases.get(name).and_then(|alias| alias.is_write_index);
    let chosen = match members {
        [.., newest] if newest.data_stream.as_deref() == Some(name) => Some(newest),
        [only] if flag(only).is_none() => Some(only),
        _ => members.iter().find(|index| flag(index) == Some(true)),
    };
    chosen.ok_or_else(|| {
        Error::illegal_argument(format!(
            "no write index is defined for alias [{name}]. The write index may be explicitly disabled using \
             is_write_index=false or the alias points to multiple indices without one being designated as a write index"
        ))
    })
}

fn reserved_name(name: &str) -> Error {
    let reason = format!("Invalid index name [{name}], must not start with '_'.");
    Error::invalid("invalid_index_name_exception", reason).with("index", name)
}

/// Refuses what the index is in no state for, whatever the caller's privileges.
fn check_state(index: &IndexRecord, principal: &Principal, privilege: Privilege) -> Result<()> {
    const READ_ONLY: (&str, &str) = ("index.blocks.read_only", "5/index read-only (api)");
    const ALLOW_DELETE: (&str, &str) =
        ("index.blocks.read_only_allow_delete", "12/index read-only / allow delete (api)");
    let blocks: &[(&str, &str)] = match privilege {
        Privilege::Read => &[("index.blocks.read", "7/index read (api)")],
        _ if privilege.writes() => &[("index.blocks.write", "8/index write (api)"), READ_ONLY, ALLOW_DELETE],
        _ => return Ok(()),
    };
    check_usable(index, principal, privilege)?;
    if let Some((_, block)) = blocks.iter().find(|(setting, _)| index.is_set(setting)) {
        let reason = format!("index [{}] blocked by: [FORBIDDEN/{block}];", index.name);
        return Err(Error::new(Kind::Forbidden, "cluster_block_exception", reason));
    }
    Ok(())
}

fn check_usable(index: &IndexRecord, principal: &Principal, privilege: Privilege) -> Result<()> {
    if index.closed {
        let error = Error::invalid("index_closed_exception", "closed");
        return Err(error.with("index_uuid", &*index.uuid).with("index", &*index.name));
    }
    if privilege.writes() && index.is_failure_store() && *principal != Principal::System {
        let reason = format!("only Sluicer writes to the failure store [{}]", index.name);
        return Err(Error::new(Kind::Forbidden, "security_exception", reason));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
