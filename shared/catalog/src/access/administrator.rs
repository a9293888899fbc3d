//! The first user, whose existence turns security on. Only the process that serves can create it, and nobody can delete it.

use sluicer_error::Result;

use super::roles::SUPERUSER;
use super::{SessionRecord, UserRecord, new_secret};
use crate::{Catalog, Snapshot, Transaction};

/// Elasticsearch's name for it, which clients' examples use.
pub const ADMINISTRATOR: &str = "elastic";

impl Snapshot {
    pub fn is_secured(&self) -> bool {
        // A record that cannot be read must not open the doors.
        !matches!(self.get::<UserRecord>(ADMINISTRATOR), Ok(None))
    }
}

/// A session must not outlive the password that began it.
pub fn end_sessions(snapshot: &Snapshot, transaction: &mut Transaction, name: &str) -> Result<()> {
    let sessions = snapshot.list::<SessionRecord>()?;
    for (digest, _) in sessions.iter().filter(|(_, session)| session.username == name) {
        transaction.delete::<SessionRecord>(digest);
    }
    Ok(())
}

impl Catalog {
    /// Turns security on, unless it is. Gives the administrator's password if it had to make one up.
    pub async fn ensure_administrator(&self, configured: Option<&str>) -> Result<Option<String>> {
        if self.current().await?.is_secured() {
            return Ok(None);
        }
        self.put_administrator(configured, false).await
    }

    /// The same, and an administrator who exists gets the new password too.
    pub async fn reset_administrator(&self, configured: Option<&str>) -> Result<Option<String>> {
        self.put_administrator(configured, true).await
    }

    async fn put_administrator(&self, configured: Option<&str>, replaces: bool) -> Result<Option<String>> {
        let password = configured.map_or_else(new_secret, String::from);
        let user = UserRecord {
            password_hash: self.hash_password(password.clone()).await?,
            roles: vec![SUPERUSER.into()],
            metadata: [("_reserved".into(), true.into())].into_iter().collect(),
            ..UserRecord::default()
        };
        // Two gateways may start at once.
        let put = self.update(|snapshot, transaction| {
            if snapshot.is_secured() && !replaces {
                return Ok(false);
            }
            end_sessions(snapshot, transaction, ADMINISTRATOR)?;
            transaction.put(ADMINISTRATOR, &user).map(|()| true)
        });
        Ok((put.await? && configured.is_none()).then_some(password))
    }
}
