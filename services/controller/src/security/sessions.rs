//! Sessions. They are in the catalog, so every gateway knows them, and one that has ended has ended everywhere.

use sluicer_catalog::access::{SessionRecord, digest, new_secret};
use sluicer_catalog::{Snapshot, Transaction, now_millis};
use sluicer_error::Result;
use sluicer_proto::controller::v1 as pb;

use super::caller_with_password;

const LIFETIME_MILLIS: i64 = 12 * 3_600_000;
/// Past it, the user's oldest session ends.
const MAX_FOR_A_USER: usize = 1000;

/// While security is off, a caller with no name gets a token that stands for nobody.
pub fn create(snapshot: &Snapshot, transaction: &mut Transaction) -> Result<pb::CreateSessionResponse> {
    let (token, now) = (new_secret(), now_millis());
    let expires_millis = now + LIFETIME_MILLIS;
    if let Some(username) = caller_with_password("start a session")? {
        let (mut sessions, mut own) = (snapshot.list::<SessionRecord>()?, 1);
        sessions.sort_by_key(|(_, session)| std::cmp::Reverse(session.expires_millis));
        for (name, session) in sessions {
            let is_own = session.username == *username;
            own += usize::from(is_own);
            if session.expires_millis <= now || (is_own && own > MAX_FOR_A_USER) {
                transaction.delete::<SessionRecord>(name);
            }
        }
        transaction.put(&digest(&token), &SessionRecord { username: username.to_string(), expires_millis })?;
    }
    Ok(pb::CreateSessionResponse { token, expires_millis })
}

pub fn delete(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    request: &pb::DeleteSessionRequest,
) -> Result<pb::DeleteSessionResponse> {
    let name = digest(&request.token);
    if snapshot.get::<SessionRecord>(&name)?.is_some() {
        transaction.delete::<SessionRecord>(&name);
    }
    Ok(pb::DeleteSessionResponse {})
}
