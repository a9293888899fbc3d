//! Keeps a web page on another site from using the reader's browser to call Sluicer.

use std::net::IpAddr;

use http::HeaderMap;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use sluicer_catalog::Catalog;
use sluicer_error::{Error, Kind, Result};

/// Whether nothing but its address keeps strangers from a port. If credentials do, a proxy may give it any name.
pub async fn relies_on_loopback(catalog: &Catalog, is_loopback: bool) -> bool {
    is_loopback && !catalog.current().await.is_ok_and(|snapshot| snapshot.is_secured())
}

pub fn refuse_other_sites(headers: &HeaderMap, relies_on_loopback: bool) -> Result<()> {
    let text = |name| headers.get(name).map(|value: &http::HeaderValue| value.to_str().unwrap_or("?"));
    let refuse = |reason: String| Err(Error::new(Kind::Forbidden, "security_exception", reason));
    let host = text(HOST);
    if let Some(origin) = text(ORIGIN).filter(|origin| origin.split_once("://").map(|parts| parts.1) != host) {
        return refuse(format!("requests from the web page at [{origin}] are not allowed"));
    }
    // A picture or a script is fetched with no origin. A link may be followed, since its page cannot see the answer.
    let marked = |name: &str| headers.get(name).map_or(&[][..], http::HeaderValue::as_bytes);
    if matches!(marked("sec-fetch-site"), b"cross-site" | b"same-site") && marked("sec-fetch-dest") != b"document" {
        return refuse("requests from web pages on other sites are not allowed".into());
    }
    // A page can point its own name at 127.0.0.1, and so become the same origin.
    match host.filter(|host| relies_on_loopback && !is_local_name(host)) {
        Some(host) => refuse(format!("Sluicer listens on loopback, so use localhost or 127.0.0.1, not [{host}]")),
        None => Ok(()),
    }
}

fn is_local_name(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(host: &str, origin: Option<&str>, is_loopback: bool) -> bool {
        let mut headers = HeaderMap::from_iter([(HOST, host.parse().unwrap())]);
        headers.extend(origin.map(|origin| (ORIGIN, origin.parse().unwrap())));
        refuse_other_sites(&headers, is_loopback).is_ok()
    }

    #[test]
    fn another_site_may_link_to_us_but_load_nothing() {
        let allows = |site: &str, destination: &str| {
            let marks = [("sec-fetch-site", site), ("sec-fetch-dest", destination)];
            let headers = marks.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            refuse_other_sites(&HeaderMap::from_iter(headers), true).is_ok()
        };
        assert!(allows("cross-site", "document") && allows("same-origin", "script") && allows("none", "document"));
        assert!(!allows("cross-site", "image") && !allows("same-site", "iframe"));
    }

    #[test]
    fn only_programs_and_our_own_pages_get_in() {
        assert!(allows("localhost:9200", None, true));
        assert!(allows("[::1]:9200", Some("http://[::1]:9200"), true));
        assert!(allows("sluicer.example:9200", None, false));
        assert!(!allows("127.0.0.1:9200", Some("https://other.example"), true));
        assert!(!allows("127.0.0.1:9200", Some("null"), false));
        assert!(!allows("other.example:9200", Some("http://other.example:9200"), true));
    }
}
