//! Users and their passwords.

use sluicer_catalog::access::{ApiKeyRecord, SUPERUSER, UserRecord, end_sessions};
use sluicer_catalog::{ADMINISTRATOR, Catalog, ClusterPrivilege, Snapshot, Transaction};
use sluicer_error::{Error, Result};
use sluicer_proto::controller::v1 as pb;
use sluicer_proto::page;
use sluicer_rpc::{CallContext, Principal};

use super::{caller_with_password, check_name, keys, metadata_text, parse_metadata};

const ANONYMOUS: &str = "_anonymous";

fn describe(name: &str, user: &UserRecord) -> pb::User {
    pb::User {
        username: name.into(),
        roles: user.roles.clone(),
        full_name: user.full_name.clone(),
        email: user.email.clone(),
        metadata: metadata_text(&user.metadata),
        disabled: user.is_disabled,
    }
}

fn existing(snapshot: &Snapshot, name: &str) -> Result<UserRecord> {
    let user = snapshot.get::<UserRecord>(name)?;
    Ok(UserRecord::clone(&*user.ok_or_else(|| Error::not_found(format!("the user [{name}] does not exist")))?))
}

fn check_not_reserved(name: &str) -> Result<()> {
    if [ADMINISTRATOR, ANONYMOUS].contains(&name) {
        return Err(Error::validation(format_args!("user [{name}] is reserved and only the password can be changed")));
    }
    Ok(())
}

pub fn caller_name() -> String {
    match CallContext::current().principal {
        Principal::User { name, .. } => name.to_string(),
        _ => ANONYMOUS.into(),
    }
}

pub fn caller(snapshot: &Snapshot) -> Result<pb::AuthenticateResponse> {
    let name = caller_name();
    // Only while security is off does a caller get this far without a record.
    let unnamed = || UserRecord { roles: vec![SUPERUSER.into()], ..UserRecord::default() }.into();
    let user = snapshot.get::<UserRecord>(&name)?.map_or_else(unnamed, |user| user.value);
    let api_key = match CallContext::current().principal {
        Principal::User { api_key: Some(id), .. } => snapshot.get(&id)?.map(|key| keys::describe(&id, &key)),
        _ => None,
    };
    Ok(pb::AuthenticateResponse { user: Some(describe(&name, &user)), api_key })
}

pub fn put(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    request: &pb::PutUserRequest,
    new_hash: Option<String>,
) -> Result<pb::PutUserResponse> {
    let pb::User { username, roles, full_name, email, metadata, disabled } = request.user.clone().unwrap_or_default();
    check_name("username", &username).and(check_not_reserved(&username))?;
    roles.iter().try_for_each(|role| check_name("role's name", role))?;
    if new_hash.is_some() || disabled {
        end_sessions(snapshot, transaction, &username)?;
    }
    let old = snapshot.get::<UserRecord>(&username)?;
    let password_hash = new_hash.or_else(|| Some(old.as_ref()?.password_hash.clone()));
    let password_hash = password_hash.ok_or_else(|| Error::validation("a new user needs a [password]"))?;
    let metadata = parse_metadata(&metadata)?;
    transaction
        .put(&username, &UserRecord { password_hash, roles, full_name, email, metadata, is_disabled: disabled })?;
    Ok(pb::PutUserResponse { created: old.is_none() })
}

pub fn list(snapshot: &Snapshot, request: pb::ListUsersRequest) -> Result<pb::ListUsersResponse> {
    let mut users: Vec<_> = snapshot.list()?.iter().map(|(name, user)| describe(name, user)).collect();
    users.retain(|user| request.usernames.is_empty() || request.usernames.contains(&user.username));
    let (users, next_page_token) = page(users, request.page_size, &request.page_token, |user| user.username.clone());
    Ok(pb::ListUsersResponse { users, next_page_token })
}

/// The keys go too, or they would work again for the next user of that name.
pub fn delete(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    pb::DeleteUserRequest { username }: &pb::DeleteUserRequest,
) -> Result<pb::DeleteUserResponse> {
    check_not_reserved(username)?;
    let found = snapshot.get::<UserRecord>(username)?.is_some();
    if found {
        transaction.delete::<UserRecord>(username);
        end_sessions(snapshot, transaction, username)?;
        for (id, _) in snapshot.list::<ApiKeyRecord>()?.iter().filter(|(_, key)| key.username == *username) {
            transaction.delete::<ApiKeyRecord>(id);
        }
    }
    Ok(pb::DeleteUserResponse { found })
}

pub async fn change_password(
    catalog: &Catalog,
    pb::ChangePasswordRequest { username, password }: pb::ChangePasswordRequest,
) -> Result<pb::ChangePasswordResponse> {
    let name = if username.is_empty() { caller_name() } else { username };
    if !caller_with_password("").is_ok_and(|caller| caller.as_deref() == Some(&name)) {
        catalog.current().await?.caller_rights()?.require(ClusterPrivilege::ManageSecurity, "change password")?;
    }
    let hash = catalog.hash_password(password).await?;
    let change = catalog.update(|snapshot, transaction| {
        end_sessions(snapshot, transaction, &name)?;
        transaction.put(&name, &UserRecord { password_hash: hash.clone(), ..existing(snapshot, &name)? })
    });
    change.await.map(|()| pb::ChangePasswordResponse {})
}

pub fn set_enabled(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    pb::SetUserEnabledRequest { username, enabled }: &pb::SetUserEnabledRequest,
) -> Result<pb::SetUserEnabledResponse> {
    if *username == caller_name() {
        return Err(Error::illegal_argument("users may not update the enabled status of their own account"));
    }
    if !enabled {
        end_sessions(snapshot, transaction, username)?;
    }
    transaction.put(username, &UserRecord { is_disabled: !enabled, ..existing(snapshot, username)? })?;
    Ok(pb::SetUserEnabledResponse {})
}
