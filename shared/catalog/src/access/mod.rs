//! Who may do what.
//!
//! Security is on exactly when the catalog holds the [`ADMINISTRATOR`]. A gateway turns credentials into a principal
//! (`credentials`), and only that name travels with a call. Each service looks up the principal's [`Rights`] in its own
//! copy of the catalog, so a change to a user, a role or a key applies to the very next call.
//!
//! There are two checks. Before a handler runs, `methods` says what its RPC needs. Then name resolution says which
//! indices the caller may touch.

mod administrator;
mod credentials;
mod methods;
mod passwords;
mod privileges;
mod records;
mod rights;
mod roles;

pub use administrator::{ADMINISTRATOR, end_sessions};
pub use credentials::{digest, new_secret};
pub(crate) use passwords::Passwords;
pub use privileges::{ClusterPrivilege, Privilege};
pub use records::{ApiKeyRecord, SessionRecord, UserRecord};
pub(crate) use rights::RightsByPrincipal;
pub use rights::{Rights, forbidden};
pub use roles::{IndexGrant, RoleRecord, SUPERUSER, built_in_roles};

#[cfg(test)]
mod tests;
