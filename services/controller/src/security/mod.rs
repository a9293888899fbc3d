//! `SecurityService`. Each change is a function from a snapshot to a transaction. The gate has already checked the
//! cluster privilege, so what is left here is whose user, key or session a call may touch.

mod keys;
mod roles;
mod sessions;
mod users;

use std::sync::Arc;

use serde_json::{Map, Value};
use sluicer_catalog::access::forbidden;
use sluicer_catalog::{Catalog, Snapshot, Transaction};
use sluicer_document::json::parse_definition;
use sluicer_error::{Error, Result};
use sluicer_proto::controller::v1 as pb;
use sluicer_proto::controller::v1::security_service_server::SecurityService;
use sluicer_rpc::{CallContext, IntoStatus, Principal, status};
use tonic::{Request, Response, Status};

const LONGEST_NAME: usize = 507;
/// Every node holds the whole catalog, and a user with few privileges can add API keys to it.
const LARGEST_REQUEST_BYTES: usize = 64 << 10;

pub struct Security(pub Catalog);

type Reply<T> = Result<Response<T>, Status>;

impl Security {
    async fn read<R, T>(&self, request: Request<R>, answer: fn(&Snapshot, R) -> Result<T>) -> Reply<T> {
        self.0.current().await.and_then(|snapshot| answer(&snapshot, request.into_inner())).into_status()
    }

    async fn change<R: prost::Message, T>(
        &self,
        request: Request<R>,
        decide: impl Fn(&Snapshot, &mut Transaction, &R) -> Result<T>,
    ) -> Reply<T> {
        let request = request.into_inner();
        if request.encoded_len() > LARGEST_REQUEST_BYTES {
            let problem = format_args!("a user, a role or an API key may have at most {LARGEST_REQUEST_BYTES} bytes");
            return Err(status(Error::validation(problem)));
        }
        self.0.update(|snapshot, transaction| decide(snapshot, transaction, &request)).await.into_status()
    }
}

/// `None` for a caller with no credentials, while security is off.
fn caller_with_password(action: &str) -> Result<Option<Arc<str>>> {
    match CallContext::current().principal {
        Principal::User { api_key: Some(_), .. } => Err(forbidden(format!("an API key cannot {action}"))),
        Principal::User { name, .. } => Ok(Some(name)),
        _ => Ok(None),
    }
}

/// A username goes before a colon in credentials, and names are listed with commas.
fn check_name(kind: &str, name: &str) -> Result<()> {
    let is_allowed = |byte: u8| (b' '..=b'~').contains(&byte) && !b":,".contains(&byte);
    if (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(is_allowed) && name.trim() == name {
        return Ok(());
    }
    Err(Error::validation(format_args!(
        "a {kind} must have 1 to {LONGEST_NAME} printable ASCII characters, no [:] or [,], and no space at either end"
    )))
}

fn parse_metadata(text: &str) -> Result<Map<String, Value>> {
    match parse_definition(if text.is_empty() { "{}" } else { text })? {
        Value::Object(members) if !members.keys().any(|key| key.starts_with('_')) => Ok(members),
        _ => Err(Error::validation("[metadata] must be an object whose keys do not start with [_]")),
    }
}

fn metadata_text(metadata: &Map<String, Value>) -> String {
    Value::Object(metadata.clone()).to_string()
}

#[tonic::async_trait]
impl SecurityService for Security {
    async fn authenticate(&self, request: Request<pb::AuthenticateRequest>) -> Reply<pb::AuthenticateResponse> {
        self.read(request, |snapshot, _| users::caller(snapshot)).await
    }

    async fn check_privileges(
        &self,
        request: Request<pb::CheckPrivilegesRequest>,
    ) -> Reply<pb::CheckPrivilegesResponse> {
        self.read(request, roles::check_privileges).await
    }

    async fn put_user(&self, mut request: Request<pb::PutUserRequest>) -> Reply<pb::PutUserResponse> {
        let hash = match request.get_mut().password.take() {
            Some(password) => Some(self.0.hash_password(password).await.map_err(status)?),
            None => None,
        };
        self.change(request, |snapshot, transaction, own| users::put(snapshot, transaction, own, hash.clone())).await
    }

    async fn list_users(&self, request: Request<pb::ListUsersRequest>) -> Reply<pb::ListUsersResponse> {
        self.read(request, users::list).await
    }

    async fn delete_user(&self, request: Request<pb::DeleteUserRequest>) -> Reply<pb::DeleteUserResponse> {
        self.change(request, users::delete).await
    }

    async fn change_password(&self, request: Request<pb::ChangePasswordRequest>) -> Reply<pb::ChangePasswordResponse> {
        users::change_password(&self.0, request.into_inner()).await.into_status()
    }

    async fn set_user_enabled(&self, request: Request<pb::SetUserEnabledRequest>) -> Reply<pb::SetUserEnabledResponse> {
        self.change(request, users::set_enabled).await
    }

    async fn put_role(&self, request: Request<pb::PutRoleRequest>) -> Reply<pb::PutRoleResponse> {
        self.change(request, roles::put).await
    }

    async fn list_roles(&self, request: Request<pb::ListRolesRequest>) -> Reply<pb::ListRolesResponse> {
        self.read(request, roles::list).await
    }

    async fn delete_role(&self, request: Request<pb::DeleteRoleRequest>) -> Reply<pb::DeleteRoleResponse> {
        self.change(request, roles::delete).await
    }

    async fn create_api_key(&self, request: Request<pb::CreateApiKeyRequest>) -> Reply<pb::CreateApiKeyResponse> {
        self.change(request, keys::create).await
    }

    async fn list_api_keys(&self, request: Request<pb::ListApiKeysRequest>) -> Reply<pb::ListApiKeysResponse> {
        self.read(request, keys::list).await
    }

    async fn invalidate_api_keys(
        &self,
        request: Request<pb::InvalidateApiKeysRequest>,
    ) -> Reply<pb::InvalidateApiKeysResponse> {
        self.change(request, keys::invalidate).await
    }

    async fn create_session(&self, request: Request<pb::CreateSessionRequest>) -> Reply<pb::CreateSessionResponse> {
        self.change(request, |snapshot, transaction, _| sessions::create(snapshot, transaction)).await
    }

    async fn delete_session(&self, request: Request<pb::DeleteSessionRequest>) -> Reply<pb::DeleteSessionResponse> {
        self.change(request, sessions::delete).await
    }
}
