//! A transform runs with the privileges that its creator has now. Without them it waits and says why, where it would
//! otherwise take a source for deleted, or count its writes as rejected.

use sluicer_catalog::{Follower, IndexRecord, Privilege, Snapshot, selector};
use sluicer_error::{Error, Result};
use sluicer_rpc::CallContext;

use super::definition::Definition;
use super::destination;
use super::record::Record;

pub fn check(catalog: &Snapshot, definition: &Definition) -> Result<()> {
    if catalog.caller_rights()?.is_unlimited() {
        return Ok(());
    }
    let principal = CallContext::current().principal;
    let names = definition.indices.iter().flat_map(|list| list.split(','));
    for name in names.filter(|name| !name.starts_with('-')) {
        unless_refused(catalog.resolve(&selector([name]), &principal, Privilege::Read))?;
    }
    let deletes = definition.is_continuous || definition.retention.is_some();
    let needed = [Privilege::Read, Privilege::Overwrite].into_iter().chain(deletes.then_some(Privilege::Delete));
    needed.into_iter().try_for_each(|privilege| unless_refused(destination::find(catalog, definition, privilege)))
}

/// Other faults are reported where they matter.
fn unless_refused<T>(outcome: Result<T>) -> Result<()> {
    outcome.err().filter(|error: &Error| error.error_type() == "security_exception").map_or(Ok(()), Err)
}

/// Whoever updates a transform takes it over, with the summaries in its state.
pub fn check_takeover(catalog: &Snapshot, record: &Record) -> Result<()> {
    let (rights, Some(follower)) = (catalog.caller_rights()?, catalog.get::<Follower>(&record.build.uuid)?) else {
        return Ok(());
    };
    let is_hidden =
        |index: &IndexRecord| follower.indices.contains_key(&index.uuid) && !rights.allows(Privilege::Read, index);
    match catalog.list::<IndexRecord>()?.iter().any(|(_, index)| is_hidden(index)) {
        true => Err(rights.refusal_on(Privilege::Read, &record.definition.indices.join(","))),
        false => Ok(()),
    }
}
