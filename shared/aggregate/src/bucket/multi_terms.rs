//! `multi_terms`.

use serde_json::Value;
use sluicer_document::Options;
use sluicer_error::Result;

use super::terms::Choice;
use super::{Assignment, Bucketing, FLATTENED, Found};
use crate::compile::{Parent, Request};
use crate::key;
use crate::keys::{self, KeySource};
use crate::level::Aggregation;
use crate::outcome::Outcome;
use crate::scan::{Scan, Selection};
use crate::source::{Accept, Terms};

struct MultiTerms {
    sources: Vec<KeySource>,
    choice: Choice,
}

pub(crate) fn build(request: &mut Request) -> Result<Aggregation> {
    let bodies = request.options.require("terms", Options::array)?;
    if bodies.len() < 2 {
        return Err(request.invalid("[terms] must have at least 2 terms"));
    }
    let sources = bodies.into_iter().map(|body| request.within(body, |term| term.source(Accept::Terms)));
    let sources = sources.map(|source| source.map(KeySource::terms)).collect::<Result<_>>()?;
    let level = request.sub_aggregations(Parent::Buckets)?;
    let choice = Choice::parse(request, &level)?;
    if choice.min_doc_count == 0 {
        return Err(request.invalid("[min_doc_count] must be greater than 0"));
    }
    Ok(MultiTerms { sources, choice }.into_buckets(request.kind, level, FLATTENED))
}

impl Bucketing for MultiTerms {
    fn terms(&self) -> Terms {
        Terms::of_bytes()
    }

    fn assign(&self, scan: &Scan, selection: Selection, terms: &mut Terms) -> Result<Assignment> {
        let known = (&mut terms.strings, &mut terms.dictionary);
        Ok(keys::assign(&self.sources, (scan, selection.rows), known, |_, _| true)?.0.into())
    }

    fn finish<'s>(&'s self, found: Found<'s, '_>) -> Result<Outcome<'s>> {
        let all = found.children().map(|child| (child.key as u32, child));
        self.choice.finish(
            &found,
            all,
            |id| found.terms().strings.get(id),
            |key| {
                let values = key::read(key)?;
                let values = self.sources.iter().zip(values.iter().flatten());
                let (key, texts): (Vec<Value>, Vec<String>) =
                    values.map(|(by, value)| (by.show(Some(value)), by.source.text(value))).unzip();
                let name = texts.join("|");
                Ok((name.clone(), vec![("key", key.into()), ("key_as_string", name.into())]))
            },
        )
    }
}
