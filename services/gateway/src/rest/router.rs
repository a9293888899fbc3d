//! Finds the route for a request.
//!
//! A literal segment beats a variable, from the left. A variable in first place stands for index names, so it does not
//! match a word that starts with `_`, and `/_nonsense` is an unknown API rather than a missing index.

use futures::future::BoxFuture;
use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use serde_json::json;
use sluicer_error::{Error, Result};

use super::{Call, Reply};

type Handler = dyn Fn(Call) -> BoxFuture<'static, Result<Reply>> + Send + Sync;

struct Route {
    methods: &'static str,
    pattern: &'static str,
    segments: Vec<&'static str>,
    params: Vec<&'static str>,
    handler: Box<Handler>,
}

#[derive(Default)]
pub struct Router(Vec<Route>);

pub struct Found<'a> {
    pub pattern: &'static str,
    pub params: &'a [&'static str],
    pub captures: Vec<(&'static str, String)>,
    pub handler: &'a Handler,
}

impl Router {
    /// `methods`, `patterns` and `params` are lists with spaces between:
    /// `router.add("GET POST", "/_count /{index}/_count", &[SELECTOR, "q df"], count)`.
    /// Any other query parameter is refused before `handler` runs, except those that every route takes.
    pub fn add<F>(
        &mut self,
        methods: &'static str,
        patterns: &'static str,
        params: &[&'static str],
        handler: fn(Call) -> F,
    ) where
        F: Future<Output = Result<Reply>> + Send + 'static,
    {
        for pattern in patterns.split_whitespace() {
            let route = Route {
                methods,
                pattern,
                segments: segments(pattern).collect(),
                params: params.iter().flat_map(|names| names.split_whitespace()).collect(),
                handler: Box::new(move |call| Box::pin(handler(call))),
            };
            let at = self.0.partition_point(|other| other.variables().le(route.variables()));
            self.0.insert(at, route);
        }
    }

    /// Each route's methods, pattern and parameters.
    pub fn routes(&self) -> impl Iterator<Item = (&'static str, &'static str, &[&str])> {
        self.0.iter().map(|route| (route.methods, route.pattern, &*route.params))
    }

    pub(super) fn find(&self, method: &Method, uri: &Uri) -> Result<Found<'_>, Reply> {
        let decoded: Result<Vec<_>, _> =
            segments(uri.path()).map(|part| percent_decode_str(part).decode_utf8()).collect();
        let not_utf8 = |_| Reply::error(&Error::illegal_argument(format!("the path [{}] is not UTF-8", uri.path())));
        let parts = decoded.map_err(not_utf8)?;
        let matching = || self.0.iter().filter(|route| route.matches(&parts));
        let Some(route) = matching().find(|route| route.methods.split(' ').any(|own| own == method)) else {
            return Err(no_route(method, uri, matching().flat_map(|route| route.methods.split(' ')).collect()));
        };
        let captures =
            route.segments.iter().zip(parts).filter_map(|(own, part)| Some((variable(own)?, part.into_owned())));
        Ok(Found {
            pattern: route.pattern,
            params: &route.params,
            captures: captures.collect(),
            handler: &*route.handler,
        })
    }
}

impl Route {
    fn variables(&self) -> impl Iterator<Item = bool> {
        self.segments.iter().map(|segment| variable(segment).is_some())
    }

    fn matches(&self, parts: &[impl AsRef<str>]) -> bool {
        let fits = |(at, (own, part)): (usize, (&&str, &str))| match variable(own) {
            None => *own == part,
            // Elasticsearch 5's `/{index}/{type}` must not swallow APIs that we lack.
            Some("type") => !part.starts_with('_'),
            // Creating `/_name` gets the more helpful error about index names.
            Some(_) => at > 0 || !part.starts_with('_') || part == "_all" || parts.len() == 1,
        };
        self.segments.len() == parts.len()
            && self.segments.iter().zip(parts.iter().map(AsRef::as_ref)).enumerate().all(fits)
    }
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

fn variable(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

fn no_route(method: &Method, uri: &Uri, mut allowed: Vec<&str>) -> Reply {
    allowed.sort_unstable();
    allowed.dedup();
    if allowed.is_empty() {
        return Reply::json(&json!({"error": format!("no handler found for uri [{uri}] and method [{method}]")}))
            .status(400);
    }
    let error =
        format!("Incorrect HTTP method for uri [{uri}] and method [{method}], allowed: [{}]", allowed.join(", "));
    Reply::json(&json!({"error": error, "status": 405})).status(405)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(method: Method, path: &str) -> Option<(&'static str, Vec<String>)> {
        let mut router = Router::default();
        let patterns = "/{index}/{type} /{index}/_doc/{id} /{index}/_search /_search/scroll /_alias/{name}";
        router.add("GET POST", patterns, &[], |_| async { Ok(Reply::acknowledged()) });
        let found = router.find(&method, &path.parse().unwrap()).ok()?;
        Some((found.pattern, found.captures.into_iter().map(|capture| capture.1).collect()))
    }

    #[test]
    fn literals_win_and_variables_are_decoded() {
        assert_eq!(find(Method::GET, "/a/_search/").unwrap().0, "/{index}/_search");
        assert_eq!(find(Method::GET, "/_all/_search").unwrap().1, ["_all"]);
        assert_eq!(find(Method::GET, "/_alias/_search").unwrap().0, "/_alias/{name}");
        assert_eq!(find(Method::POST, "/a/station").unwrap().0, "/{index}/{type}");
        assert_eq!(find(Method::GET, "/a/_doc/x%2Fy+%C3%A9").unwrap().1, ["a", "x/y+é"]);
        assert_eq!(find(Method::POST, "/a/_unknown"), None);
        assert_eq!(find(Method::PUT, "/a/_search"), None);
    }
}
