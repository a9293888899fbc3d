//! Passwords, API keys and sessions.

use serde_json::{Value, json};

use super::{PASSWORD, Server, assert_forbidden, role, secured_fleet};
use crate::support::{Rest, basic, wait_until};

fn status(rest: &Rest) -> u16 {
    rest.call("GET", "/mine/_count", "").0
}

fn api_key(creator: &Rest, body: Value) -> (Rest, Value) {
    let mut key = creator.ok("POST", "/_security/api_key", body);
    (creator.with(&format!("ApiKey {}", key["encoded"].as_str().unwrap())), key["id"].take())
}

#[test]
fn a_change_to_a_user_or_a_role_applies_to_the_next_call() {
    let server = Server::secured().with_data();
    let (admin, ann) = (&server.admin, server.user("ann", "", &[("mine", "read")]));
    assert_eq!(
        [status(&ann), status(&ann.with(&basic("ann", "wrong!"))), status(&ann.with("Basic ?"))],
        [200, 401, 401]
    );
    let caller = ann.ok("GET", "/_security/_authenticate", "");
    assert_eq!((&caller["username"], &caller["roles"]), (&json!("ann"), &json!(["ann"])));
    let asked = json!({"cluster": ["monitor"], "index": [{"names": ["mine", "mi*"], "privileges": ["read", "write"]}]});
    let held = ann.ok("POST", "/_security/user/_has_privileges", asked);
    assert_eq!((&held["has_all_requested"], &held["cluster"]), (&json!(false), &json!({"monitor": false})));
    assert_eq!(held["index"], json!({"mine": {"read": true, "write": false}, "mi*": {"read": false, "write": false}}));

    server.grant("ann", "", &[("other", "read")]);
    assert_eq!(status(&ann), 403);
    server.grant("ann", "", &[("m*", "read")]);
    admin.ok("PUT", "/_security/user/ann/_disable", "");
    assert_eq!(status(&ann), 401);
    admin.ok("PUT", "/_security/user/ann/_enable", "");
    assert_forbidden(&ann, "POST /_security/user/elastic/_password", json!({"password": "mine now"}));
    ann.ok("POST", "/_security/user/_password", json!({"password": "second one"}));
    let renewed = ann.with(&basic("ann", "second one"));
    assert_eq!([status(&ann), status(&renewed)], [401, 200]);
    assert!(!admin.ok("GET", "/_security/user", "").to_string().contains("argon"));

    let server = server.restart(false);
    let renewed = server.admin.with(&basic("ann", "second one"));
    assert_eq!([status(&renewed), status(&renewed.with(""))], [200, 401], "security stays on");
    server.admin.ok("DELETE", "/_security/user/ann", "");
    assert_eq!([status(&renewed), server.admin.call("DELETE", "/_security/user/elastic", "").0], [401, 400]);
}

#[test]
fn what_would_restrict_a_role_and_is_lacking_is_refused_by_name() {
    let server = Server::secured();
    let entry = |key: &str, value| json!({"indices": [{"names": ["a"], "privileges": ["read"], key: value}]});
    let roles = [
        ("query", entry("query", json!({"term": {"team": 1}}))),
        ("field_security", entry("field_security", json!({"grant": []}))),
        ("/a.*/", entry("names", json!(["/a.*/"]))),
        ("reed", entry("privileges", json!(["reed"]))),
        ("run_as", json!({"run_as": ["ann"]})),
    ];
    for (name, role) in roles {
        let key = json!({"name": "key", "role_descriptors": {"role": role}});
        for (path, body) in [("/_security/role/role", &role), ("/_security/api_key", &key)] {
            let (status, reply) = server.admin.call("PUT", path, body);
            assert!(status == 400 && reply["error"]["reason"].as_str().unwrap().contains(name), "{reply}");
        }
    }
    let shown = server.admin.ok("GET", "/_security/role/transform_admin", "");
    assert_eq!(shown["transform_admin"]["cluster"], json!(["manage_transform"]));
    assert_eq!(server.admin.call("PUT", "/_security/role/superuser", "{}").0, 400);
}

#[test]
fn an_api_key_may_do_only_what_both_it_and_its_creator_may() {
    let server = Server::secured().with_data();
    let ann = server.user("ann", "manage_own_api_key", &[("mine", "read write")]);
    let (whole, _) = api_key(&ann, json!({"name": "whole"}));
    let descriptors = json!({"wide": role("all", &[("*", "read")])});
    let (reader, id) = api_key(&ann, json!({"name": "reader", "role_descriptors": descriptors}));
    whole.ok("POST", "/mine/_doc", "{}");
    assert_eq!(reader.count("*"), 2);
    for request in ["POST /mine/_doc", "GET /pay/_count", "GET /_security/user"] {
        assert_forbidden(&reader, request, "{}");
    }
    assert_forbidden(&reader, "POST /_security/api_key", json!({"name": "wider"}));
    assert_forbidden(&reader, "POST /_security/user/_password", json!({"password": "mine now"}));
    assert_eq!(status(&ann.with(&basic(id.as_str().unwrap(), "guess").replace("Basic", "ApiKey"))), 401);

    let (admins, admins_id) = api_key(&server.admin, json!({"name": "admin's"}));
    let listed = |rest: &Rest| rest.ok("GET", "/_security/api_key", "")["api_keys"].as_array().unwrap().len();
    assert_eq!([listed(&reader), listed(&ann), listed(&server.admin)], [1, 2, 3]);
    let ended = ann.ok("DELETE", "/_security/api_key", json!({"ids": [id, admins_id]}));
    assert_eq!((&ended["invalidated_api_keys"], status(&reader), status(&admins)), (&json!([id]), 401, 200));

    let (brief, _) = api_key(&ann, json!({"name": "brief", "expiration": "100ms"}));
    wait_until(|| status(&brief) == 401);
    server.grant("ann", "", &[]);
    assert_eq!(status(&whole), 403);
    server.admin.ok("DELETE", "/_security/user/ann", "");
    server.user("ann", "", &[("mine", "read")]);
    assert_eq!(status(&whole), 401, "a new user of that name has none of the old one's keys");
}

#[test]
fn with_security_off_only_credentials_that_name_a_user_count() {
    let server = Server::start(tempfile::tempdir().unwrap(), false).with_data();
    let ann = server.user("ann", "", &[("mine", "read")]);
    assert_eq!([ann.with("").count("*"), server.admin.count("*"), ann.count("*")], [2, 2, 1]);
    assert_eq!(status(&ann.with(&basic("ann", "wrong!"))), 401);
}

/// The status, and the value of one header.
fn browse(method: &str, url: String, cookie: &str, form: &str, header: &str) -> (u16, String) {
    let config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
    let request =
        http::Request::builder().method(method).uri(url).header("cookie", cookie).header("accept", "text/html");
    let request = request.header("content-type", "application/x-www-form-urlencoded").body(form).unwrap();
    let response = ureq::Agent::from(config.build()).run(request).unwrap();
    (response.status().as_u16(), response.headers().get(header).map_or("", |value| value.to_str().unwrap()).into())
}

#[test]
fn in_a_cluster_privileges_hold_in_every_service_and_a_session_at_every_gateway() {
    let mut fleet = secured_fleet();
    let first = fleet.web.url().to_owned();
    fleet.add("gateway");
    let (admin, second) = (fleet.rest.with(&basic("elastic", PASSWORD)), fleet.web.url());
    admin.ok("PUT", "/_security/role/reader", role("", &[("mine", "read")]));
    admin.ok("PUT", "/_security/user/ann", json!({"password": "secret", "roles": ["reader"]}));
    ["/mine/_doc", "/pay/_doc"].iter().for_each(|path| drop(admin.ok("POST", path, "{}")));
    assert_eq!(admin.with(&basic("ann", "secret")).count("*"), 1);

    let page = |url: &str, cookie: &str| browse("GET", format!("{url}/ui/sql?a=1"), cookie, "", "location");
    let log_in = |form: &str, header| browse("POST", format!("{first}/ui/login"), "", form, header).1;
    let session = || log_in("username=ann&password=secret", "set-cookie");
    assert_eq!(page(&first, ""), (303, "/ui/login?next=%2Fui%2Fsql%3Fa%3D1".into()));
    assert_eq!(log_in("username=ann&password=guess", "set-cookie"), "");
    assert_eq!(log_in("username=ann&password=secret&next=//other.example/", "location"), "/ui/");
    let (cookie, other) = (session(), session());
    assert!(cookie.contains("; HttpOnly; SameSite=Lax"), "{cookie}");
    assert_eq!([page(&first, &cookie).0, page(second, &cookie).0], [200, 200]);

    browse("POST", format!("{second}/ui/logout"), &cookie, "", "location");
    assert_eq!([page(&first, &cookie).0, page(&first, &other).0], [303, 200]);
    admin.ok("POST", "/_security/user/ann/_password", json!({"password": "another"}));
    assert_eq!(page(&first, &other).0, 303);
}
