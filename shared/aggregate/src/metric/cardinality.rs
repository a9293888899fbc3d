//! `cardinality`, exact at any size. A transform also counts each value, so that it can retract one.

use sluicer_error::Result;

use super::Metric;
use crate::compile::Request;
use crate::level::{Aggregation, Deduced};
use crate::outcome::Outcome;
use crate::scan::{Scan, Selection};
use crate::source::{Accept, Source, Terms};
use crate::store::{Group, Multisets, Sets};

struct Cardinality(Source);

struct Retractable(Source);

pub(crate) fn build(request: &mut Request) -> Result<Aggregation> {
    request.options.usize("precision_threshold")?;
    request.accept_hints(&["execution_hint", "rehash"]);
    let (source, deduced) = (request.terms(Accept::Anything)?, Deduced::Type("long"));
    Ok(if request.is_transform() {
        Retractable(source).into_aggregation(request.kind, deduced)
    } else {
        Cardinality(source).into_aggregation(request.kind, deduced)
    })
}

impl Metric for Cardinality {
    type State = Sets;

    fn start(&self) -> Sets {
        Sets::new(Terms::of(&self.0))
    }

    fn update(&self, sets: &mut Sets, scan: &Scan, selection: Selection) -> Result<()> {
        let words = sets.terms.words(self.0.read(scan, selection.rows)?);
        sets.add(&words.owners.pick(selection.groups), &words.items);
        Ok(())
    }

    fn finish(&self, sets: &Sets, group: Group) -> Result<Outcome<'_>> {
        Ok(Outcome::Count(sets.len(group) as u64))
    }
}

impl Metric for Retractable {
    type State = Multisets;

    fn start(&self) -> Multisets {
        Multisets::new(Terms::of(&self.0))
    }

    fn update(&self, sets: &mut Multisets, scan: &Scan, selection: Selection) -> Result<()> {
        let words = sets.terms.words(self.0.read(scan, selection.rows)?);
        sets.add(&words.owners.pick(selection.groups), words.items);
        Ok(())
    }

    fn finish(&self, sets: &Multisets, group: Group) -> Result<Outcome<'_>> {
        Ok(Outcome::Count(sets.counts.len(group) as u64))
    }
}
