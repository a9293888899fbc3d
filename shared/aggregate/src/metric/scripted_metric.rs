//! `scripted_metric`.
//!
//! The state keeps what the map script reads of each row, and all four scripts run when a group is finished, over its
//! rows in order. So they behave as on an index with one shard however the rows were split, and rows can be retracted.

use serde_json::{Map, Value as JsonValue};
use sluicer_document::{Arena, List, Value, json};
use sluicer_error::{Error, Result};
use sluicer_mapping::Stored;
use sluicer_painless::{Context, DocValues, Heap, Inputs, Script};

use super::Metric;
use crate::codec::damaged;
use crate::compile::Request;
use crate::json::Json;
use crate::key::{self, Direction, word_to_long};
use crate::level::{Aggregation, Deduced};
use crate::outcome::{Compound, Outcome};
use crate::scan::{Scan, Scope, Selection};
use crate::sort::Sort;
use crate::source::{Source, Terms, ValueType, check_aggregatable, to_script};
use crate::store::{Group, Multisets};

const WITH_STATE: Context = Context::Search(&["state"]);

struct ScriptedMetric {
    init: Option<Script>,
    map: Script,
    combine: Script,
    reduce: Script,
    /// The fields that the map script may read. One that no index maps has no source.
    fields: Vec<(String, Option<Source>)>,
    scope: Scope,
}

pub(crate) fn build(request: &mut Request) -> Result<Aggregation> {
    let shared = request.options.map("params")?.unwrap_or_default();
    let mut compile = |key: &str, context| -> Result<Option<(Script, Map<String, JsonValue>)>> {
        let Some(mut spec) = request.script_spec(key)? else { return Ok(None) };
        spec.params.extend(shared.clone());
        Ok(Some((request.compiler.script(&spec, context, &[])?, spec.params)))
    };
    let init = compile("init_script", WITH_STATE)?.map(|(script, _)| script);
    let mut require =
        |key, context| compile(key, context)?.ok_or_else(|| Error::illegal_argument(format!("Required [{key}]")));
    let (map, params) = require("map_script", WITH_STATE)?;
    let (combine, _) = require("combine_script", WITH_STATE)?;
    let (reduce, _) = require("reduce_script", Context::Search(&["states"]))?;
    let mut fields = Vec::new();
    for name in map.doc_fields().map_or_else(|| likely_fields(&map, params, request), <[_]>::to_vec) {
        let is_mapped = !request.compiler.schema.fields(&name).is_empty();
        let source = is_mapped.then(|| Source::of_field(Some(name.clone()), ValueType::Text, request.compiler));
        fields.push((name, source.transpose()?));
    }
    let metric = ScriptedMetric { init, map, combine, reduce, fields, scope: request.compiler.scope.clone() };
    Ok(metric.into_aggregation(request.kind, Deduced::Dynamic))
}

/// For a script that computes the names: the strings in its text and its parameters that could name a field.
fn likely_fields(script: &Script, params: Map<String, JsonValue>, request: &Request) -> Vec<String> {
    let text = format!("{} {}", script.source(), JsonValue::Object(params));
    let mut names: Vec<_> = text.split(['\'', '"']).map(String::from).collect();
    names.retain(|name| request.compiler.schema.fields(name).iter().all(|field| check_aggregatable(field).is_ok()));
    names.sort();
    names.dedup();
    names
}

impl Metric for ScriptedMetric {
    /// A row is a key: its address and place, and then for each field a missing value, the name and the values.
    type State = Multisets;

    fn start(&self) -> Multisets {
        Multisets::new(Terms::of_bytes())
    }

    fn update(&self, kept: &mut Multisets, scan: &Scan, Selection { rows, groups }: Selection) -> Result<()> {
        let addresses = Sort { clauses: Vec::new(), newest_first: false }.keys(scan, rows, &self.scope, |_, _| true)?;
        let sources = self.fields.iter().filter_map(|(name, source)| Some((name, source.as_ref()?)));
        let reads = sources
            .map(|(name, source)| source.read(scan, rows).map(|read| (name, read.owners.runs(rows.len()), read)));
        let reads = reads.collect::<Result<Vec<_>>>()?;
        let (plain, mut record) = (Direction::default(), Vec::new());
        for (position, &row) in rows.iter().enumerate() {
            record.clear();
            record.extend_from_slice(addresses.get(position));
            plain.write(Some(&Stored::Long(word_to_long(scan.place(row, &self.scope)?.into()))), &mut record);
            // Only fields with values are named, so that the state stays valid when another becomes mapped.
            for (name, runs, read) in reads.iter().filter(|(_, runs, _)| !runs.of(position).is_empty()) {
                plain.write(None, &mut record);
                plain.write(Some(&Stored::Text(name.as_str().into())), &mut record);
                runs.of(position).for_each(|at| plain.write(Some(&read.get(at)), &mut record));
            }
            if self.map.reads_source() {
                plain.write(None, &mut record);
                plain.write(Some(&Stored::Text(SOURCE.into())), &mut record);
                plain.write(Some(&Stored::Text(scan.source(row, &self.scope)?.into())), &mut record);
            }
            let word = kept.terms.strings.intern(&record).into();
            kept.add(&groups[position..=position], [word]);
        }
        Ok(())
    }

    fn finish(&self, kept: &Multisets, group: Group) -> Result<Outcome<'_>> {
        let mut records: Vec<_> =
            kept.counts.entries(group).map(|(id, count)| (kept.terms.strings.get(id as u32), count)).collect();
        records.sort_unstable();
        let arena = Arena::new();
        let (heap, state) = (Heap::new(&arena), [Value::Map(arena.map())]);
        let inputs = Inputs { variables: &state, heap: Some(&heap), ..Inputs::default() };
        if let Some(init) = &self.init {
            init.run_with(&arena, inputs)?;
        }
        for (record, count) in records {
            let row = KeptRow { arena: &arena, metric: self, values: key::read(record)? };
            (0..count).try_for_each(|_| self.map.run_with(&arena, Inputs { doc: Some(&row), ..inputs }).map(drop))?;
        }
        let states = [Value::List(List::collect(&arena, [self.combine.run_with(&arena, inputs)?]))];
        let result = heap.export(self.reduce.run_with(&arena, Inputs { variables: &states, ..inputs })?)?;
        Ok(Outcome::Compound(Box::new(ScriptResult(json::to_serde(result)?))))
    }
}

const SOURCE: &str = "_source";

struct KeptRow<'a, 'm> {
    arena: &'a Arena,
    metric: &'m ScriptedMetric,
    values: key::KeyValues<'m>,
}

impl KeptRow<'_, '_> {
    fn values_of(&self, field: &str) -> impl Iterator<Item = &Stored<'_>> {
        let is_named = |run: &&[Option<Stored>]| matches!(run.first(), Some(Some(Stored::Text(name))) if name == field);
        self.values.split(Option::is_none).find(is_named).into_iter().flatten().skip(1).flatten()
    }
}

impl<'a> DocValues<'a> for KeptRow<'a, '_> {
    fn values(&self, field: &str) -> Result<Option<List<'a>>> {
        let Some((_, source)) = self.metric.fields.iter().find(|(name, _)| name == field) else {
            return Err(Error::unsupported(format_args!(
                "reading [{field}] in a [map_script] unless it has doc values and the script or its [params] name it"
            )));
        };
        let values = |source: &Source| {
            List::collect(
                self.arena,
                self.values_of(field).map(|value| to_script(self.arena, source.value_type, value)),
            )
        };
        Ok(source.as_ref().map(values))
    }

    fn source(&self) -> Result<Value<'a>> {
        let Some(Stored::Text(text)) = self.values_of(SOURCE).next() else { return Err(damaged()) };
        json::parse(self.arena, self.arena.str(text))
    }
}

struct ScriptResult(JsonValue);

impl Compound for ScriptResult {
    fn number(&self, key: &str) -> Option<f64> {
        let mut steps = key.strip_prefix("value").unwrap_or(key).split('.').filter(|step| !step.is_empty());
        let found = steps.try_fold(&self.0, |value, step| value.get(step)).unwrap_or(&JsonValue::Null);
        found.as_f64().or(found.is_null().then_some(f64::NAN))
    }

    fn write_reply(&self, out: &mut Json) {
        out.key("value").value(&self.0);
    }

    fn write_summary(&self, out: &mut Json) {
        out.value(&self.0);
    }
}
