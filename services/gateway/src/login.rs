//! The console's sessions. The console draws the login page; the form and the cookie are handled here, with all other
//! credentials. Scripts cannot read the cookie, and another site's page cannot make a browser post with it.

use axum::Form;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use http::header::{COOKIE, ORIGIN, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use sluicer_catalog::{Catalog, now_millis};
use sluicer_error::{Kind, Result};
use sluicer_proto::controller::v1::security_service_client::SecurityServiceClient;
use sluicer_proto::controller::v1::{CreateSessionRequest, CreateSessionResponse, DeleteSessionRequest};
use sluicer_rpc::{CallContext, Node, client, from_status};

use crate::pinot::Refusal;

pub const LOGIN: &str = "/ui/login";
pub const LOGOUT: &str = "/ui/logout";
const HOME: &str = "/ui/";
const COOKIE_NAME: &str = "sluicer_session";

pub fn routes(node: Node, catalog: Catalog) -> axum::Router {
    axum::Router::new().route(LOGIN, post(log_in)).route(LOGOUT, post(log_out)).with_state((node, catalog))
}

pub fn session_token(headers: &HeaderMap) -> Option<&str> {
    let mut cookies = headers.get_all(COOKIE).iter().flat_map(|list| list.to_str().unwrap_or_default().split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('='))
}

/// The login page, which leads on to `next`.
pub fn to_login(next: &str, problem: Option<&str>) -> Response {
    let pairs = [("next", next)].into_iter().chain(problem.map(|problem| ("problem", problem)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    Redirect::to(&format!("{LOGIN}?{query}")).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    username: String,
    password: String,
    next: String,
}

async fn log_in(
    State((node, catalog)): State<(Node, Catalog)>,
    headers: HeaderMap,
    Form(form): Form<Login>,
) -> Response {
    // A link to the login page must not lead on to another site.
    let is_own = form.next.starts_with(HOME) && form.next.bytes().all(|byte| byte.is_ascii_graphic());
    let next = if is_own { &form.next } else { HOME };
    match start_session(&node, &catalog, &form).await {
        Ok(CreateSessionResponse { token, expires_millis }) => {
            with_cookie(Redirect::to(next), &headers, &token, (expires_millis - now_millis()) / 1000)
        }
        Err(error) => to_login(next, Some(if error.kind() == Kind::Unauthenticated { "wrong" } else { "busy" })),
    }
}

async fn start_session(node: &Node, catalog: &Catalog, form: &Login) -> Result<CreateSessionResponse> {
    let principal = catalog.authenticate_password(&form.username, &form.password).await?;
    let mut service = client!(node, SecurityServiceClient);
    let created =
        CallContext { principal, ..CallContext::current() }.scope(service.create_session(CreateSessionRequest {}));
    Ok(created.await.map_err(from_status)?.into_inner())
}

async fn log_out(State((node, _)): State<(Node, Catalog)>, headers: HeaderMap) -> Result<Response, Refusal> {
    let token = session_token(&headers).unwrap_or_default().into();
    client!(node, SecurityServiceClient).delete_session(DeleteSessionRequest { token }).await?;
    Ok(with_cookie(Redirect::to(LOGIN), &headers, "", 0))
}

/// The browser's origin tells whether it uses TLS, even where a proxy ends that.
fn with_cookie(redirect: Redirect, request: &HeaderMap, token: &str, seconds: i64) -> Response {
    let is_secure = request.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_secure { "; Secure" } else { "" };
    let cookie = format!("{COOKIE_NAME}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
    let mut response = redirect.into_response();
    response.headers_mut().extend(HeaderValue::try_from(cookie).ok().map(|cookie| (SET_COOKIE, cookie)));
    response
}
