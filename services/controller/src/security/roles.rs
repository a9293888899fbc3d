//! Roles, and questions about privileges.

use std::collections::BTreeMap;

use sluicer_catalog::access::{IndexGrant, RoleRecord, built_in_roles};
use sluicer_catalog::{Snapshot, Transaction};
use sluicer_error::{Error, Result};
use sluicer_proto::controller::v1 as pb;
use sluicer_proto::page;

use super::{check_name, metadata_text, parse_metadata, users};

const MAX_QUESTIONS: usize = 10_000;

pub fn describe(name: &str, role: &RoleRecord) -> pb::Role {
    let RoleRecord { cluster, indices, description, metadata } = role.clone();
    let indices = indices.into_iter().map(|IndexGrant { names, privileges }| pb::IndexPrivileges { names, privileges });
    pb::Role { name: name.into(), cluster, indices: indices.collect(), description, metadata: metadata_text(&metadata) }
}

pub fn parse(role: pb::Role) -> Result<(String, RoleRecord)> {
    let pb::Role { name, cluster, indices, description, metadata } = role;
    check_name("role's name", &name)?;
    let indices = indices.into_iter().map(|pb::IndexPrivileges { names, privileges }| IndexGrant { names, privileges });
    let role = RoleRecord { cluster, indices: indices.collect(), description, metadata: parse_metadata(&metadata)? };
    role.check().map(|()| (name, role))
}

fn check_not_built_in(name: &str) -> Result<()> {
    if built_in_roles().contains_key(name) {
        return Err(Error::validation(format_args!("role [{name}] is reserved and cannot be changed")));
    }
    Ok(())
}

pub fn put(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    request: &pb::PutRoleRequest,
) -> Result<pb::PutRoleResponse> {
    let (name, role) = parse(request.role.clone().unwrap_or_default())?;
    check_not_built_in(&name)?;
    transaction.put(&name, &role)?;
    Ok(pb::PutRoleResponse { created: snapshot.get::<RoleRecord>(&name)?.is_none() })
}

pub fn list(snapshot: &Snapshot, request: pb::ListRolesRequest) -> Result<pb::ListRolesResponse> {
    let mut all = built_in_roles().clone().into_iter().collect::<BTreeMap<&str, _>>();
    all.extend(snapshot.list::<RoleRecord>()?.into_iter().map(|(name, role)| (name, role.value)));
    let mut roles: Vec<_> = all.iter().map(|(name, role)| describe(name, role)).collect();
    roles.retain(|role| request.names.is_empty() || request.names.contains(&role.name));
    let (roles, next_page_token) = page(roles, request.page_size, &request.page_token, |role| role.name.clone());
    Ok(pb::ListRolesResponse { roles, next_page_token })
}

pub fn delete(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    pb::DeleteRoleRequest { name }: &pb::DeleteRoleRequest,
) -> Result<pb::DeleteRoleResponse> {
    check_not_built_in(name)?;
    let found = snapshot.get::<RoleRecord>(name)?.is_some();
    if found {
        transaction.delete::<RoleRecord>(name);
    }
    Ok(pb::DeleteRoleResponse { found })
}

pub fn check_privileges(
    snapshot: &Snapshot,
    request: pb::CheckPrivilegesRequest,
) -> Result<pb::CheckPrivilegesResponse> {
    let on_indices: usize = request.indices.iter().map(|asked| asked.names.len() * asked.privileges.len()).sum();
    if !(1..=MAX_QUESTIONS).contains(&(request.cluster.len() + on_indices)) {
        return Err(Error::validation(format_args!("ask about 1 to {MAX_QUESTIONS} privileges")));
    }
    let rights = snapshot.caller_rights()?;
    let mut response = pb::CheckPrivilegesResponse { username: users::caller_name(), ..Default::default() };
    for privilege in request.cluster {
        response.cluster.insert(privilege.clone(), rights.has_named(&privilege)?);
    }
    for pb::IndexPrivileges { names, privileges } in request.indices {
        for name in names {
            let held = &mut response.indices.entry(name.clone()).or_default().privileges;
            for privilege in &privileges {
                held.insert(privilege.clone(), rights.has_named_on(privilege, &name)?);
            }
        }
    }
    let on_indices = response.indices.values().flat_map(|held| held.privileges.values());
    Ok(pb::CheckPrivilegesResponse { has_all: response.cluster.values().chain(on_indices).all(|has| *has), ..response })
}
