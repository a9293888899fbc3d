//! `top_hits`, and the newest row of a `latest` transform.
//!
//! A search keeps addresses and has the documents fetched at the end. A transform's state outlives any address, so it
//! keeps the source itself.

use std::borrow::Cow;

use serde_json::{Value, json};
use sluicer_document::SourceFilter;
use sluicer_error::Result;
use sluicer_mapping::Stored;

use super::Metric;
use crate::codec::damaged;
use crate::compile::Request;
use crate::json::Json;
use crate::level::{Aggregation, Deduced};
use crate::outcome::Outcome;
use crate::scan::{Scan, Scope, Selection};
use crate::sort::{By, Sort};
use crate::store::{Counts, Group, Tops};
use crate::{Embedded, HitRef, key};

/// Elasticsearch's `index.max_inner_result_window`.
const MAX_WINDOW: usize = 100;

enum Payload {
    /// For a search: the position of the hit's shape.
    Address(usize),
    Source(SourceFilter),
    /// The whole source, or nothing if the row matches this query.
    SourceUnless(usize),
    /// The locations of all the rows that tie for the first place.
    Locations,
}

struct TopHits {
    sort: Sort,
    from: usize,
    size: usize,
    scope: Scope,
    payload: Payload,
    shows_scores: bool,
}

pub(crate) fn build(request: &mut Request) -> Result<Aggregation> {
    let (from, size) = (request.options.usize("from")?.unwrap_or(0), request.positive("size")?.unwrap_or(3));
    if from.saturating_add(size) > MAX_WINDOW {
        return Err(request.invalid(format_args!("[from] + [size] must be less than or equal to [{MAX_WINDOW}]")));
    }
    let sort = Sort::parse(request.options.take("sort"), request)?;
    let sorts_by_score = sort.clauses.is_empty() || sort.clauses.iter().any(|clause| matches!(clause.by, By::Score));
    let shows_scores = request.options.bool("track_scores")?.unwrap_or(false) || sorts_by_score;
    let scope = request.compiler.scope.clone();
    let payload = if request.is_transform() {
        if scope.is_some() {
            return Err(sluicer_error::Error::unsupported("[top_hits] of nested objects in a transform"));
        }
        Payload::Source(parse_source_filter(request)?)
    } else {
        let shape = Embedded { json: request.take_rest()?.into(), nested_path: scope.clone() };
        request.compiler.needs.hit_shapes.push(shape);
        Payload::Address(request.compiler.needs.hit_shapes.len() - 1)
    };
    Ok(TopHits { sort, from, size, scope, payload, shows_scores }.into_aggregation(request.kind, Deduced::Dynamic))
}

fn parse_source_filter(request: &mut Request) -> Result<SourceFilter> {
    let filter = SourceFilter::parse(request.options.take("_source").unwrap_or(Value::Bool(true)))?;
    Ok(filter.unwrap_or_else(|| SourceFilter { includes: Vec::new(), excludes: vec!["*".into()] }))
}

/// The source of the row with the greatest value of `field`. Among equals, the one written last wins.
///
/// If that row matches `delete_when`, the result is empty.
pub(crate) fn build_latest(field: &str, delete_when: Option<Value>, request: &mut Request) -> Result<Aggregation> {
    let payload = delete_when
        .map_or(Payload::Source(SourceFilter::default()), |query| Payload::SourceUnless(request.query(query)));
    newest(field, payload, request)
}

/// Where the row is that [`build_latest`] would give.
pub(crate) fn build_locator(field: &str, request: &mut Request) -> Result<Aggregation> {
    newest(field, Payload::Locations, request)
}

fn newest(field: &str, payload: Payload, request: &mut Request) -> Result<Aggregation> {
    let clause = json!({field: {"order": "desc", "unmapped_type": "date"}});
    let sort = Sort { newest_first: true, ..Sort::parse(Some(clause), request)? };
    let latest = TopHits { sort, from: 0, size: 1, scope: None, payload, shows_scores: false };
    Ok(latest.into_aggregation("top_hits", Deduced::Dynamic))
}

impl TopHits {
    fn payload<'a>(&self, scan: &Scan<'a>, row: u32) -> Result<Cow<'a, [u8]>> {
        Ok(match (&self.payload, &self.scope) {
            (Payload::Address(_), None) => Cow::default(),
            (Payload::Address(_), Some(_)) => scan.place(row, &self.scope)?.to_be_bytes().to_vec().into(),
            (Payload::Locations, _) => scan.part.location(row)?.to_be_bytes().to_vec().into(),
            (Payload::SourceUnless(query), _) if scan.matches(*query)?.value(row as usize) => Cow::default(),
            (Payload::SourceUnless(_), _) => scan.part.source(row)?.into(),
            (Payload::Source(filter), _) if filter.keeps_everything() => scan.part.source(row)?.into(),
            (Payload::Source(filter), _) => filter.apply_to_text(scan.source(row, &None)?)?.into_bytes().into(),
        })
    }
}

impl Metric for TopHits {
    type State = (Counts, Tops);

    fn start(&self) -> Self::State {
        let is_locating = matches!(self.payload, Payload::Locations);
        (Counts::default(), if is_locating { Tops::first_with_ties() } else { Tops::new(self.from + self.size) })
    }

    fn update(&self, (totals, tops): &mut Self::State, scan: &Scan, selection: Selection) -> Result<()> {
        totals.add(selection.groups);
        self.sort.offer(tops, (scan, selection, &self.scope), |row| self.payload(scan, row))
    }

    fn finish<'s>(&'s self, (totals, tops): &'s Self::State, group: Group) -> Result<Outcome<'s>> {
        let entries = tops.get(group).into_iter().skip(self.from);
        let hits = entries.map(|entry| {
            let mut hit = Hit { address: 0, sort: Vec::new(), payload: &entry.payload };
            if let Payload::Address(_) = self.payload {
                let values = key::read(&entry.key)?;
                let Some(Some(Stored::Long(address))) = values.last() else { return Err(damaged()) };
                hit.address = key::long_to_word(*address);
                hit.sort = self.sort.clauses.iter().zip(&values).map(|(by, value)| by.show(value.as_ref())).collect();
            }
            Ok(hit)
        });
        Ok(Outcome::Hits(Hits { definition: self, total: totals.get(group), hits: hits.collect::<Result<_>>()? }))
    }
}

struct Hit<'s> {
    address: u64,
    sort: Vec<Value>,
    payload: &'s [u8],
}

pub(crate) struct Hits<'s> {
    definition: &'s TopHits,
    total: u64,
    hits: Vec<Hit<'s>>,
}

impl<'s> Hits<'s> {
    pub fn references(&self) -> impl Iterator<Item = HitRef<'s>> {
        let TopHits { payload, scope, .. } = self.definition;
        self.hits.iter().filter_map(move |hit| {
            let Payload::Address(shape) = *payload else { return None };
            let nested = scope.as_deref().zip(hit.payload.try_into().ok().map(u32::from_be_bytes));
            Some(HitRef { shape, address: hit.address, nested })
        })
    }

    pub fn write_reply(&self, fetched: &mut impl Iterator<Item = Value>, out: &mut Json) {
        let TopHits { sort, shows_scores, .. } = self.definition;
        let score = json!((*shows_scores && !self.hits.is_empty()).then_some(1.0));
        let sorts_by_score_alone = matches!(&sort.clauses[..], [only] if matches!(only.by, By::Score));
        out.key("hits").raw("{").key("total").value(&json!({"value": self.total, "relation": "eq"}));
        out.key("max_score").value(&score).key("hits").raw("[");
        for (hit, mut object) in self.hits.iter().zip(fetched) {
            if let Value::Object(members) = &mut object {
                members.insert("_score".into(), score.clone());
                if !hit.sort.is_empty() && !sorts_by_score_alone {
                    members.insert("sort".into(), hit.sort.as_slice().into());
                }
            }
            out.item().value(&object);
        }
        out.raw("]}");
    }

    /// The source itself if one hit is asked for, and otherwise a list of sources.
    pub fn write_summary(&self, out: &mut Json) {
        if self.definition.size == 1 {
            out.raw(self.hits.first().map_or(b"null".as_slice(), |hit| hit.payload));
            return;
        }
        out.raw("[");
        self.hits.iter().for_each(|hit| _ = out.item().raw(hit.payload));
        out.raw("]");
    }
}
