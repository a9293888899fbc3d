//! The shape of a pivot's documents. A dotted name becomes nested objects, so the text between values is worked out once.

use sluicer_error::{Error, Result};

use crate::json::Json;
use crate::keys::KeySource;
use crate::level::Level;
use crate::outcome::Results;

enum Content {
    Key(usize),
    /// By its position in the level.
    Aggregation(usize),
    /// The result of a pipeline, which a group may lack.
    Derived(String),
}

pub(super) struct Layout {
    /// Each value, with the text that comes before it.
    fields: Vec<(Vec<u8>, Content)>,
    closing: String,
}

impl Layout {
    pub fn new(keys: &[KeySource], level: &Level) -> Result<Self> {
        let keys = keys.iter().enumerate().map(|(at, key)| (key.name.clone(), Content::Key(at)));
        let results = level.deduced().into_iter().enumerate().map(|(at, (name, _))| {
            (
                name.clone(),
                if at < level.aggregations.len() { Content::Aggregation(at) } else { Content::Derived(name) },
            )
        });
        let mut named: Vec<_> = keys.chain(results).collect();
        // The members of an object must stand together. Otherwise the request's order is kept.
        let names: Vec<String> = named.iter().map(|(name, _)| name.clone()).collect();
        named.sort_by_cached_key(|(name, _)| {
            let ends = name.match_indices('.').map(|(dot, _)| dot).chain([name.len()]);
            ends.map(|end| names.iter().position(|other| is_within(other, &name[..end]))).collect::<Vec<_>>()
        });
        let (mut fields, mut previous) = (Vec::new(), None::<String>);
        for (name, content) in named {
            fields.push((text_between(previous.as_deref(), &name)?, content));
            previous = Some(name);
        }
        Ok(Self { fields, closing: "}".repeat(previous.map_or(0, |name| name.split('.').count())) })
    }

    pub fn write(&self, write_key: impl Fn(usize, &mut Json), results: &Results, out: &mut Json) {
        for (before, content) in &self.fields {
            out.raw(before);
            match content {
                Content::Key(at) => write_key(*at, out),
                Content::Aggregation(at) => results[*at].1.write_summary(out),
                Content::Derived(name) => match results.iter().find(|(label, _)| label.name == *name) {
                    Some((_, outcome)) => outcome.write_summary(out),
                    None => _ = out.raw("null"),
                },
            }
        }
        out.raw(&self.closing);
    }
}

fn is_within(name: &str, object: &str) -> bool {
    name.strip_prefix(object).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Closes the objects around `previous` that `name` is not in, and opens those that it is.
fn text_between(previous: Option<&str>, name: &str) -> Result<Vec<u8>> {
    if name.split('.').any(str::is_empty) {
        return Err(Error::validation(format_args!(
            "field [{name}] must not start or end with a dot, or have two in a row"
        )));
    }
    let mut text = Vec::new();
    let (mut out, mut shared) = (Json(&mut text), 0);
    if let Some(previous) = previous {
        if previous == name {
            return Err(Error::validation(format_args!("duplicate field [{name}] detected")));
        }
        if let Some((_, object)) = [(name, previous), (previous, name)].into_iter().find(|(a, b)| is_within(a, b)) {
            return Err(Error::validation(format_args!("field [{object}] cannot be both an object and a field")));
        }
        shared = previous.split('.').zip(name.split('.')).take_while(|(a, b)| a == b).count();
        out.raw("}".repeat(previous.split('.').count() - shared - 1));
    }
    for (depth, step) in name.split('.').skip(shared).enumerate() {
        out.raw(if depth == 0 && previous.is_some() { "," } else { "{" }).text(step).raw(":");
    }
    Ok(text)
}
