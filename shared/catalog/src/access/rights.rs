//! What one principal may do, in one version of the catalog.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::RwLock;
use sluicer_document::wildcard_match;
use sluicer_error::{Error, Kind, Result};
use sluicer_rpc::{CallContext, Creator, Principal};

use super::credentials::missing_credentials;
use super::privileges::Bits;
use super::roles::SUPERUSER;
use super::{ADMINISTRATOR, ApiKeyRecord, ClusterPrivilege, Privilege, RoleRecord, UserRecord};
use crate::index::FAILURE_STORE_PREFIX;
use crate::{Alias, Catalog, IndexRecord, Snapshot};

/// An enrich table's index is a copy of others, whose names its own does not tell.
const ENRICH_PREFIX: &str = ".enrich-";

/// What a privilege on an alias gives on the indices behind it.
const THROUGH_ALIASES: [Privilege; 5] =
    [Privilege::Read, Privilege::Write, Privilege::Overwrite, Privilege::Delete, Privilege::Monitor];

pub type RightsByPrincipal = RwLock<HashMap<Principal, Arc<Rights>>>;

pub struct Rights {
    principal: Principal,
    /// Each must allow an act: the user's roles, and an API key's. With none, everything is allowed.
    limits: Vec<Grants>,
}

/// The sum of some roles.
#[derive(Default)]
struct Grants {
    cluster: Bits,
    by_pattern: Vec<(String, Bits)>,
}

impl Grants {
    fn of<'r>(roles: impl Iterator<Item = &'r RoleRecord>) -> Self {
        // A name that only a later version knows allows nothing.
        let sum = |names: &[String], bits: fn(&str) -> Result<Bits>| {
            names.iter().fold(0, |sum, name| sum | bits(name).unwrap_or(0))
        };
        let mut grants = Self::default();
        for role in roles {
            grants.cluster |= sum(&role.cluster, ClusterPrivilege::allowed_by);
            for grant in &role.indices {
                let bits = sum(&grant.privileges, Privilege::allowed_by);
                grants.by_pattern.extend(grant.names.iter().map(|pattern| (pattern.clone(), bits)));
            }
        }
        grants
    }

    /// `name` may be a pattern too. Only a `*` matches a `*`, so the answer then holds for all that it matches.
    fn on(&self, name: &str) -> Bits {
        let matching = self.by_pattern.iter().filter(|(pattern, _)| wildcard_match(pattern, name));
        matching.fold(0, |sum, (_, bits)| sum | bits)
    }

    fn allows(&self, privilege: Privilege, index: &IndexRecord) -> bool {
        let has = |name: &str| self.on(name) & privilege.bit() != 0;
        // A filter is not a wall: a get or an update goes past it.
        let passes_on = |alias: &Alias| {
            let takes_it = !privilege.writes() || alias.is_write_index != Some(false);
            alias.filter.is_none() && takes_it && THROUGH_ALIASES.contains(&privilege)
        };
        has(index.stands_for.as_ref().unwrap_or(&index.name))
            || index.data_stream.as_deref().is_some_and(has)
            || index.aliases.iter().any(|(name, alias)| passes_on(alias) && has(name))
    }
}

impl Rights {
    pub fn is_unlimited(&self) -> bool {
        self.limits.is_empty()
    }

    /// Whether the caller may do anything besides logging in.
    pub fn has_any(&self) -> bool {
        self.limits.iter().all(|grants| grants.cluster != 0 || grants.by_pattern.iter().any(|(_, bits)| *bits != 0))
    }

    pub fn has(&self, privilege: ClusterPrivilege) -> bool {
        self.limits.iter().all(|grants| grants.cluster & privilege.bit() != 0)
    }

    pub fn require(&self, privilege: ClusterPrivilege, action: &str) -> Result<()> {
        let need = format_args!("the cluster privilege [{}]", privilege.name());
        if self.has(privilege) { Ok(()) } else { Err(self.refusal(action, need)) }
    }

    /// Whether the caller has all that a cluster privilege of this name allows.
    pub fn has_named(&self, privilege: &str) -> Result<bool> {
        let wanted = ClusterPrivilege::allowed_by(privilege)?;
        Ok(self.limits.iter().all(|grants| grants.cluster & wanted == wanted))
    }

    /// The same for an index privilege, on a name or on all that a pattern matches.
    pub fn has_named_on(&self, privilege: &str, name: &str) -> Result<bool> {
        let wanted = Privilege::allowed_by(privilege)?;
        Ok(self.limits.iter().all(|grants| grants.on(name) & wanted == wanted))
    }

    pub(super) fn has_anywhere(&self, privilege: Privilege) -> bool {
        let wanted = privilege.bit() | privilege.on_failures().bit();
        self.limits.iter().all(|grants| grants.by_pattern.iter().any(|(_, bits)| bits & wanted != 0))
    }

    /// Judges a name alone, whether or not anything has it.
    pub fn allows_name(&self, privilege: Privilege, name: &str) -> bool {
        let (privilege, name) = match name.strip_prefix(FAILURE_STORE_PREFIX) {
            Some(owner) => (privilege.on_failures(), owner),
            None if name.starts_with(ENRICH_PREFIX) => (privilege, "*"),
            None => (privilege, name),
        };
        self.limits.iter().all(|grants| grants.on(name) & privilege.bit() != 0)
    }

    /// Judges an index by its name, its data stream and its aliases.
    pub fn allows(&self, privilege: Privilege, index: &IndexRecord) -> bool {
        if index.is_failure_store() || index.name.starts_with(ENRICH_PREFIX) {
            return self.allows_name(privilege, &index.name);
        }
        self.limits.iter().all(|grants| grants.allows(privilege, index))
    }

    pub fn require_name(&self, privilege: Privilege, name: &str) -> Result<()> {
        if self.allows_name(privilege, name) { Ok(()) } else { Err(self.refusal_on(privilege, name)) }
    }

    /// The refusal names the index, so this is for one that the caller already knows of.
    pub fn require_on(&self, privilege: Privilege, index: &IndexRecord) -> Result<()> {
        if self.allows(privilege, index) { Ok(()) } else { Err(self.refusal_on(privilege, &index.name)) }
    }

    /// An alias passes its privileges on, so it may not give its maker any that the maker lacks.
    pub fn check_alias(&self, alias: &str, index: &IndexRecord) -> Result<()> {
        self.require_name(Privilege::Manage, alias)?;
        for privilege in THROUGH_ALIASES {
            // Not even the user behind an API key may gain.
            let gains = |grants: &Grants| grants.on(alias) & privilege.bit() != 0 && !grants.allows(privilege, index);
            if self.limits.iter().any(gains) {
                return Err(self.refusal_on(privilege, &index.name));
            }
        }
        Ok(())
    }

    /// The same for a template that gives aliases to whatever index matches `pattern`.
    pub fn check_aliases_of_template(&self, pattern: &str) -> Result<()> {
        THROUGH_ALIASES.into_iter().try_for_each(|privilege| self.require_name(privilege, pattern))
    }

    /// It repeats the name that the caller gave, and is the same whether or not anything has that name.
    pub fn refusal_on(&self, privilege: Privilege, name: &str) -> Error {
        let (privilege, name) =
            name.strip_prefix(FAILURE_STORE_PREFIX).map_or((privilege, name), |owner| (privilege.on_failures(), owner));
        let (privilege, who) = (privilege.name(), describe(&self.principal));
        forbidden(format!("action is unauthorized for {who} on indices [{name}]: it needs the privilege [{privilege}]"))
    }

    pub(crate) fn refusal(&self, action: &str, need: impl Display) -> Error {
        forbidden(format!("action [{action}] is unauthorized for {}: it needs {need}", describe(&self.principal)))
    }
}

pub fn forbidden(reason: impl Into<String>) -> Error {
    Error::new(Kind::Forbidden, "security_exception", reason)
}

fn describe(principal: &Principal) -> String {
    match principal {
        Principal::User { name, api_key: Some(id) } => format!("API key id [{id}] of user [{name}]"),
        Principal::User { name, api_key: None } => format!("user [{name}]"),
        other => other.to_string(),
    }
}

impl Snapshot {
    /// Fails for a principal that may do nothing at all, such as a user who was deleted.
    pub fn rights(&self, principal: &Principal) -> Result<Arc<Rights>> {
        if let Some(known) = self.rights.read().get(principal) {
            return Ok(known.clone());
        }
        let limits = match principal {
            Principal::Anonymous if self.is_secured() => return Err(missing_credentials()),
            Principal::Anonymous | Principal::Operator | Principal::System => Vec::new(),
            Principal::User { name, api_key } => self.limits_of(name, api_key.as_deref())?.ok_or_else(|| {
                forbidden(format!("{} has been deleted, disabled or invalidated", describe(principal)))
            })?,
        };
        let rights = Arc::new(Rights { principal: principal.clone(), limits });
        self.rights.write().insert(principal.clone(), rights.clone());
        Ok(rights)
    }

    /// The rights of the current call. The CPU pool has no current call, so take them before going there.
    pub fn caller_rights(&self) -> Result<Arc<Rights>> {
        self.rights(&CallContext::current().principal)
    }

    /// A key's expiry only ends its logins. The transforms and schedules that it made go on until it is invalidated.
    fn limits_of(&self, name: &str, api_key: Option<&str>) -> Result<Option<Vec<Grants>>> {
        let mut limits = Vec::new();
        match self.get::<UserRecord>(name)? {
            // A key that was made while security was off.
            None if name == ADMINISTRATOR => {}
            Some(user) if user.is_disabled => return Ok(None),
            Some(user) if user.roles.iter().any(|role| role == SUPERUSER) => {}
            Some(user) => {
                let roles = user.roles.iter().map(|role| self.role(role)).collect::<Result<Vec<_>>>()?;
                limits.push(Grants::of(roles.iter().flatten().map(|role| &**role)));
            }
            None => return Ok(None),
        }
        let Some(id) = api_key else { return Ok(Some(limits)) };
        let Some(key) = self.get::<ApiKeyRecord>(id)?.filter(|key| key.invalidated_millis.is_none()) else {
            return Ok(None);
        };
        limits.extend((!key.roles.is_empty()).then(|| Grants::of(key.roles.values())));
        Ok(Some(limits))
    }
}

impl Catalog {
    /// Whether the caller may see and stop what `maker` started: the caller's own, and everyone's for a manager.
    pub async fn overseer(&self) -> Result<impl Fn(&Creator) -> bool + Clone + use<>> {
        let manages = self.current().await?.caller_rights()?.has(ClusterPrivilege::Manage);
        let caller = Creator::current();
        Ok(move |maker: &Creator| manages || caller.owns(maker))
    }

    /// For a route that answers without calling a service.
    pub async fn require(&self, privilege: ClusterPrivilege) -> Result<()> {
        self.current().await?.caller_rights()?.require(privilege, "monitoring")
    }
}
