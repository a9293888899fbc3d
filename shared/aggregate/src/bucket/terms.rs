//! `terms` and `rare_terms`. Every term is counted, so the error bound is always 0.

use std::sync::Arc;

use sluicer_error::{Error, Result};
use sluicer_mapping::Stored;

use super::include::TermSet;
use super::order::Order;
use super::{Assignment, Bucketing, Child, FLATTENED, Found};
use crate::compile::{Parent, Request};
use crate::level::{Aggregation, Level};
use crate::outcome::{Bucket, Members, Outcome};
use crate::scan::{Scan, Selection};
use crate::source::{Accept, Source, Terms, ValueType};
use crate::store::EMPTY;

const ERROR_BOUND: &str = "doc_count_error_upper_bound";

/// Which buckets `terms` and `multi_terms` show.
pub(super) struct Choice {
    order: Order,
    size: usize,
    pub min_doc_count: u64,
    /// Only `rare_terms` has one.
    max_doc_count: Option<u64>,
    shows_errors: bool,
}

impl Choice {
    pub fn parse(request: &mut Request, level: &Level) -> Result<Self> {
        request.accept_hints(&["shard_size", "shard_min_doc_count", "collect_mode", "execution_hint"]);
        Ok(Self {
            order: Order::parse(request, level)?.unwrap_or(Order::by_count(true)),
            size: request.positive("size")?.unwrap_or(10),
            min_doc_count: request.options.usize("min_doc_count")?.unwrap_or(1) as u64,
            max_doc_count: None,
            shows_errors: request.options.bool("show_term_doc_count_error")?.unwrap_or(false),
        })
    }

    /// Chooses among `children`. `key` is only asked about those that have a chance. `describe` gives a bucket's name
    /// and members.
    pub fn finish<'s, T, K: PartialOrd>(
        &self,
        found: &Found<'s, '_>,
        children: impl Iterator<Item = (T, Child)>,
        key: impl Fn(T) -> K,
        describe: impl Fn(&K) -> Result<(String, Members)>,
    ) -> Result<Outcome<'s>> {
        let allowed = self.min_doc_count..=self.max_doc_count.unwrap_or(u64::MAX);
        let mut all: Vec<_> = children.filter(|(_, child)| allowed.contains(&child.doc_count)).collect();
        let total = documents(&all);
        self.order.shortlist(&mut all, self.size);
        let all = all.into_iter().map(|(term, child)| (key(term), child)).collect();
        let chosen = self.order.first(found, all, self.size)?;
        let members = match self.max_doc_count {
            None => vec![(ERROR_BOUND, 0.into()), ("sum_other_doc_count", (total - documents(&chosen)).into())],
            Some(_) => Vec::new(),
        };
        let bucket = |(key, child): &(K, Child)| -> Result<Bucket<'s>> {
            let (name, mut members) = describe(key)?;
            members.extend(self.shows_errors.then_some((ERROR_BOUND, 0.into())));
            found.bucket(*child, name, members)
        };
        found.outcome(members, false, chosen.iter().map(bucket))
    }
}

fn documents<K>(buckets: &[(K, Child)]) -> u64 {
    buckets.iter().map(|(_, child)| child.doc_count).sum()
}

struct ByTerm {
    source: Arc<Source>,
    choice: Choice,
    include: Option<TermSet>,
    exclude: Option<TermSet>,
    /// Where the terms of rows that do not match are collected, for `min_doc_count: 0`.
    vocabulary: Option<usize>,
}

pub(crate) fn build(request: &mut Request) -> Result<Aggregation> {
    let level = request.sub_aggregations(Parent::Buckets)?;
    let terms = ByTerm::parse(Choice::parse(request, &level)?, request)?;
    let type_name = match terms.source.value_type {
        ValueType::Double => "dterms",
        numeric if numeric.is_numeric() => "lterms",
        _ => "sterms",
    };
    Ok(terms.into_buckets(type_name, level, FLATTENED))
}

pub(crate) fn build_rare(request: &mut Request) -> Result<Aggregation> {
    request.accept_hints(&["precision"]);
    let max_doc_count = Some(request.positive("max_doc_count")?.unwrap_or(1) as u64);
    let choice = Choice {
        order: Order::by_count(false),
        size: usize::MAX,
        min_doc_count: 1,
        max_doc_count,
        shows_errors: false,
    };
    let terms = ByTerm::parse(choice, request)?;
    let type_name = if terms.source.value_type.is_numeric() { "lrareterms" } else { "srareterms" };
    Ok(terms.into_buckets(type_name, request.sub_aggregations(Parent::Buckets)?, FLATTENED))
}

impl ByTerm {
    fn parse(choice: Choice, request: &mut Request) -> Result<Self> {
        let source = Arc::new(request.terms(Accept::Terms)?);
        let (include, exclude) =
            (TermSet::parse("include", &source, request)?, TermSet::parse("exclude", &source, request)?);
        let mut vocabulary = None;
        if choice.min_doc_count == 0 {
            if request.is_transform() {
                return Err(Error::unsupported("[min_doc_count] 0 for [terms] in a transform"));
            }
            vocabulary = Some(request.compiler.needs.vocabularies.len());
            request.compiler.needs.vocabularies.push(source.clone());
        }
        Ok(Self { source, choice, include, exclude, vocabulary })
    }

    fn admits(&self, term: &Stored) -> bool {
        self.include.as_ref().is_none_or(|set| set.contains(term))
            && !self.exclude.as_ref().is_some_and(|set| set.contains(term))
    }
}

impl Bucketing for ByTerm {
    fn terms(&self) -> Terms {
        Terms::of(&self.source)
    }

    fn assign(&self, scan: &Scan, selection: Selection, terms: &mut Terms) -> Result<Assignment> {
        let read = self.source.read(scan, selection.rows)?;
        Ok(if read.may_repeat() { terms.words(read).distinct() } else { terms.words(read) }.into())
    }

    fn finish<'s>(&'s self, found: Found<'s, '_>) -> Result<Outcome<'s>> {
        let (terms, describe) = (found.terms(), |term: &Stored| Ok(self.source.describe(term)));
        let Some(vocabulary) = self.vocabulary else {
            let admits_all = self.include.is_none() && self.exclude.is_none();
            let children = found.children().filter(|child| admits_all || self.admits(&terms.value(child.key)));
            let children = children.map(|child| (child.key, child));
            return self.choice.finish(&found, children, |word| terms.value(word), describe);
        };
        let child = |term: &Stored| terms.word(term).map_or(found.described(0, EMPTY), |word| found.child(word));
        let all = found.finish.vocabularies[vocabulary].values().filter(|term| self.admits(term));
        self.choice.finish(&found, all.map(|term| (term.clone(), child(&term))), |term| term, describe)
    }
}
