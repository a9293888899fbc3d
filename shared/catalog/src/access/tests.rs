use serde_json::json;
use sluicer_error::{Kind, Result};
use sluicer_rpc::Principal;

use super::*;
use crate::{Alias, IndexRecord, Snapshot, Transaction, selector};

/// `ann` has a role with these privileges, each entry being patterns and privileges.
fn catalog(grants: &[(&str, &str)]) -> Snapshot {
    let mut transaction = Transaction::default();
    let words = |text: &str| text.split(' ').map(String::from).collect();
    let indices =
        grants.iter().map(|(names, own)| IndexGrant { names: words(names), privileges: words(own) }).collect();
    transaction.put("role", &RoleRecord { indices, ..RoleRecord::default() }).unwrap();
    transaction.put("ann", &UserRecord { roles: words("role"), ..UserRecord::default() }).unwrap();
    transaction.put(ADMINISTRATOR, &UserRecord::default()).unwrap();
    for name in ["logs-1", "logs-2", "pay", "shut", ".fs-logs-1", ".fs-pay", ".enrich-pay-1", ".ds-web-1"] {
        let mut index = IndexRecord { closed: name == "shut", ..IndexRecord::new(name) };
        index.data_stream = name.starts_with(".ds-").then(|| "web".into());
        if name == "pay" {
            let filtered = Alias { filter: Some(json!({"term": {"team": 1}})), ..Alias::default() };
            index.aliases.extend([("wages".into(), Alias::default()), ("team".into(), filtered)]);
        }
        transaction.put(name, &index).unwrap();
    }
    Snapshot::default().apply(transaction.into_changes(1))
}

fn ann() -> Principal {
    "user:ann".into()
}

fn read(grants: &[(&str, &str)], patterns: &str) -> Result<String> {
    let found = catalog(grants).resolve(&selector([patterns]), &ann(), Privilege::Read)?;
    Ok(found.iter().map(|one| &*one.index.name).collect::<Vec<_>>().join(" "))
}

#[test]
fn names_resolve_to_what_the_caller_may_read() {
    let cases = [
        (("logs-*", "read"), "*", Some("logs-1 logs-2")),
        (("logs-*", "write"), "*", Some("")),
        (("logs-*", "read"), "logs-1,pay", None),
        (("logs-*", "read"), "wages", None),
        (("web", "read"), "w*", Some(".ds-web-1")),
        (("wages", "read"), "wages", Some("pay")),
        (("team", "read"), "team", None),
        (("team", "read"), "t*", Some("")),
        (("*", "read"), "logs-1::failures", None),
        (("*", "read"), ".fs-logs-1", None),
        (("*", "read"), "*::failures", Some("")),
        ((".fs-*", "all"), ".fs-pay", None),
        (("logs-*", "read_failure_store"), "*::failures", Some(".fs-logs-1")),
        (("logs-*", "read_failure_store"), "logs-1", None),
        (("wages", "all"), "wages::failures", None),
        ((".enrich-*", "read"), ".enrich-pay-1", None),
        (("*", "read"), ".enrich-pay-1", Some(".enrich-pay-1")),
    ];
    for (grant, patterns, expected) in cases {
        let found = read(&[grant], patterns).inspect_err(|error| assert_eq!(error.kind(), Kind::Forbidden, "{error}"));
        assert_eq!(found.ok().as_deref(), expected, "{patterns} with {grant:?}");
    }
}

#[test]
fn a_refusal_is_the_same_whatever_exists() {
    let grants = [("logs-*", "all")];
    for suffix in ["", "::failures"] {
        let refusals = |name: &str| {
            let name = format!("{name}{suffix}");
            let one = catalog(&grants).resolve_one(&name, &ann(), Privilege::Write).unwrap_err();
            [read(&grants, &name).unwrap_err(), one].map(|error| format!("{error:?}"))
        };
        for name in ["pay", "wages", "shut", "web"] {
            assert_eq!(refusals(name), refusals("nothing").map(|text| text.replace("nothing", name)));
        }
    }
    assert_eq!(read(&grants, "logs-3").unwrap_err().kind(), Kind::NotFound);
}

#[test]
fn an_alias_gives_its_maker_nothing_new() {
    let may_add = |grants: &[(&str, &str)]| {
        catalog(grants).rights(&ann()).unwrap().check_alias("mine", &IndexRecord::new("pay")).is_ok()
    };
    assert!(may_add(&[("pay mine", "manage")]));
    assert!(may_add(&[("pay mine", "manage read")]));
    assert!(!may_add(&[("pay", "manage"), ("mine", "manage read")]));
    assert!(!may_add(&[("pay", "all")]));
}

#[test]
fn a_secured_catalog_knows_no_strangers() {
    let kind = |principal: &str| catalog(&[]).rights(&principal.into()).err().map(|error| error.kind());
    assert_eq!(kind("anonymous"), Some(Kind::Unauthenticated));
    assert_eq!([kind("user:bob"), kind("user:ann:no-such-key")], [Some(Kind::Forbidden); 2]);
    assert_eq!([kind("user:ann"), kind("operator")], [None; 2]);
    assert!(Snapshot::default().rights(&Principal::Anonymous).unwrap().is_unlimited());
}

#[test]
fn the_built_in_roles_are_valid() {
    built_in_roles().values().for_each(|role| role.check().unwrap());
}
