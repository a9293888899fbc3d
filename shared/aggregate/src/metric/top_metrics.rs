//! `top_metrics`: some fields of the first rows by a sort.

use serde_json::{Map, Value};
use sluicer_error::Result;

use super::Metric;
use crate::compile::Request;
use crate::json::Json;
use crate::key::{self, Direction};
use crate::level::{Aggregation, Deduced};
use crate::outcome::{Compound, Outcome};
use crate::scan::{Scan, Scope, Selection};
use crate::sort::{By, Sort};
use crate::source::{Accept, Source};
use crate::store::{Group, Tops};

/// Elasticsearch's `index.top_metrics_max_size`.
const MAX_SIZE: usize = 10;

struct TopMetrics {
    sort: Sort,
    size: usize,
    scope: Scope,
    metrics: Vec<(String, Source)>,
}

pub(crate) fn build(request: &mut Request) -> Result<Aggregation> {
    let sort = Sort::parse(Some(request.required("sort")?), request)?;
    let size = request.positive("size")?.unwrap_or(1);
    if size > MAX_SIZE {
        return Err(request.invalid(format_args!("[size] must not be more than [{MAX_SIZE}] but was [{size}]")));
    }
    let bodies = match request.required("metrics")? {
        Value::Array(bodies) => bodies,
        body => vec![body],
    };
    let mut metrics = Vec::new();
    for body in bodies {
        let name = body["field"].as_str().unwrap_or_default().to_owned();
        metrics.push((name, request.within(body, |metric| metric.source(Accept::Terms))?));
    }
    let types = metrics.iter().map(|(name, source)| (name.clone(), source.deduced().unwrap_or(Deduced::Dynamic)));
    let (deduced, scope) = (Deduced::Members(types.collect()), request.compiler.scope.clone());
    Ok(TopMetrics { sort, size, scope, metrics }.into_aggregation(request.kind, deduced))
}

impl Metric for TopMetrics {
    type State = Tops;

    fn start(&self) -> Tops {
        Tops::new(self.size)
    }

    fn update(&self, tops: &mut Tops, scan: &Scan, selection: Selection) -> Result<()> {
        let payload = |row| {
            let mut payload = Vec::new();
            for (_, source) in &self.metrics {
                let read = source.read(scan, &[row])?;
                Direction::default().write(read.iter().next().as_ref(), &mut payload);
            }
            Ok(payload)
        };
        self.sort.offer(tops, (scan, selection, &self.scope), payload)
    }

    fn finish(&self, tops: &Tops, group: Group) -> Result<Outcome<'_>> {
        let mut top = Top::default();
        for entry in tops.get(group) {
            let sort =
                self.sort.clauses.iter().zip(key::read(&entry.key)?).map(|(clause, value)| match (&clause.by, value) {
                    (By::Values(source), Some(value)) => source.display(&value),
                    (_, value) => clause.show(value.as_ref()),
                });
            let mut metrics = Map::new();
            for ((name, source), value) in self.metrics.iter().zip(key::read(&entry.payload)?) {
                if top.rows.is_empty() {
                    top.numbers.push((name, value.as_ref().map_or(f64::NAN, |value| source.value_type.double(value))));
                }
                metrics.insert(name.clone(), value.map_or(Value::Null, |value| source.display(&value)));
            }
            top.rows.push((sort.collect(), metrics.into()));
        }
        top.numbers.extend(self.metrics.iter().map(|(name, _)| (name.as_str(), f64::NAN)));
        Ok(Outcome::Compound(Box::new(top)))
    }
}

#[derive(Default)]
struct Top<'s> {
    /// The sort values and the metrics of each row.
    rows: Vec<(Value, Value)>,
    /// The first with a name counts.
    numbers: Vec<(&'s str, f64)>,
}

impl Compound for Top<'_> {
    fn number(&self, key: &str) -> Option<f64> {
        super::find_number(self.numbers.iter().copied(), key)
    }

    fn write_reply(&self, out: &mut Json) {
        out.key("top").raw("[");
        for (sort, metrics) in &self.rows {
            out.item().raw("{").key("sort").value(sort).key("metrics").value(metrics).raw("}");
        }
        out.raw("]");
    }

    fn write_summary(&self, out: &mut Json) {
        out.value(self.rows.first().map_or(&Value::Null, |(_, metrics)| metrics));
    }
}
