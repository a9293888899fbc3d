//! The login page. The gateway takes its form, since only the gateway sees credentials.

use axum::Router;
use axum::response::Html;
use axum::routing::get;
use maud::{DOCTYPE, html};
use sluicer_rpc::Node;

use crate::assets::address;
use crate::params::Params;
use crate::ui;

const PATH: &str = "/ui/login";

pub fn routes() -> Router<Node> {
    Router::new().route(PATH, get(page))
}

async fn page(params: Params) -> Html<String> {
    let problem = match params.get("problem") {
        "" => None,
        "wrong" => Some("The username or the password is wrong."),
        _ => Some("Sluicer cannot log you in just now. Try again in a moment."),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (ui::head("Log in"))
            body.login {
                main {
                    form.card method="post" action=(PATH) data-plain {
                        h1.brand { img src=(address("icon.svg")) alt="" width="24" height="24"; "Sluicer" }
                        @if let Some(problem) = problem { div.problem role="alert" { (problem) } }
                        label.stack { "Username" input name="username" autocomplete="username" autocapitalize="none" required autofocus; }
                        label.stack { "Password" input name="password" type="password" autocomplete="current-password" required; }
                        (params.hidden(&["next"]))
                        button.primary { "Log in" }
                    }
                }
            }
        }
    };
    Html(page.into_string())
}
