//! The `order` of buckets. The key settles ties.

use std::cmp::Ordering;

use sluicer_error::{Error, Result};

use super::{Child, Found};
use crate::compile::Request;
use crate::level::Level;
use crate::outcome::{Bucket, Finish};
use crate::path::{Path, Target};
use crate::sort::{is_descending, sort_clauses};

enum Criterion {
    Count,
    Key,
    /// With the position of the sub-aggregation where the path starts.
    Metric(Path, usize),
}

/// Each criterion, and whether it descends.
pub(super) struct Order(Vec<(Criterion, bool)>);

impl Order {
    pub fn by_count(descending: bool) -> Self {
        Self(vec![(Criterion::Count, descending)])
    }

    pub fn by_key() -> Self {
        Self(Vec::new())
    }

    pub fn parse(request: &mut Request, level: &Level) -> Result<Option<Self>> {
        let mut criteria = Vec::new();
        for (text, body) in sort_clauses(request.options.take("order"))? {
            let descending = request.within(body, |clause| is_descending(&mut clause.options))?.unwrap_or(false);
            let path = Path::parse(&text);
            let criterion = match path.target(level) {
                Some(Target::Bucket) if text == "_count" => Criterion::Count,
                Some(Target::Bucket) if text == "_key" => Criterion::Key,
                Some(Target::Aggregation(position)) if path.exists_in(level) => Criterion::Metric(path, position),
                _ => {
                    return Err(Error::illegal_argument(format!(
                        "Invalid aggregation order path [{text}]. It must name a sub-aggregation of [{}] that is not a \
                         pipeline",
                        request.name
                    )));
                }
            };
            criteria.push((criterion, descending));
        }
        Ok((!criteria.is_empty()).then_some(Self(criteria)))
    }

    /// Drops the buckets that their counts alone keep out of the first `size`.
    pub fn shortlist<T>(&self, all: &mut Vec<(T, Child)>, size: usize) {
        let Some(&(Criterion::Count, descending)) = self.0.first().filter(|_| size < all.len()) else { return };
        let rank = |(_, child): &(T, Child)| if descending { !child.doc_count } else { child.doc_count };
        let worst = *all.iter().map(rank).collect::<Vec<_>>().select_nth_unstable(size - 1).1;
        all.retain(|bucket| rank(bucket) <= worst);
    }

    /// The first `size` buckets, in order.
    pub fn first<K: PartialOrd>(&self, found: &Found, all: Vec<(K, Child)>, size: usize) -> Result<Vec<(K, Child)>> {
        let measure = |(criterion, _): &(Criterion, bool)| match criterion {
            Criterion::Metric(path, position) => {
                all.iter().map(|(_, child)| metric(found, path, *position, child)).collect()
            }
            Criterion::Count | Criterion::Key => Ok(Vec::new()),
        };
        let metrics = self.0.iter().map(measure).collect::<Result<Vec<Vec<f64>>>>()?;
        let compare = |(at_a, (key_a, a)): &(usize, (K, Child)), (at_b, (key_b, b)): &(usize, (K, Child))| {
            let by_key = || key_a.partial_cmp(key_b).unwrap_or(Ordering::Equal);
            let orderings = self.0.iter().zip(&metrics).map(|((criterion, descending), numbers)| {
                let directed = |ordering: Ordering| if *descending { ordering.reverse() } else { ordering };
                match criterion {
                    Criterion::Count => directed(a.doc_count.cmp(&b.doc_count)),
                    Criterion::Key => directed(by_key()),
                    Criterion::Metric(..) => {
                        // A bucket without a value comes last in both directions.
                        let (a, b) = (numbers[*at_a], numbers[*at_b]);
                        a.partial_cmp(&b).map_or(a.is_nan().cmp(&b.is_nan()), directed)
                    }
                }
            });
            orderings.into_iter().find(|ordering| ordering.is_ne()).unwrap_or_else(by_key)
        };
        let mut ranked: Vec<_> = all.into_iter().enumerate().collect();
        if size < ranked.len() {
            ranked.select_nth_unstable_by(size, compare);
            ranked.truncate(size);
        }
        ranked.sort_unstable_by(compare);
        Ok(ranked.into_iter().map(|(_, bucket)| bucket).collect())
    }
}

fn metric(found: &Found, path: &Path, position: usize, child: &Child) -> Result<f64> {
    // What is finished only for its number does not count towards the reply's buckets.
    let aside = Finish::new(found.finish.purpose, found.finish.vocabularies);
    let results = vec![found.state.groups.states.finish_one(position, child.group, &aside)?];
    path.number(&Bucket { results, ..Bucket::default() })
}
