use std::cell::Cell;

use sluicer_document::json;
use sluicer_error::Kind;

use super::prelude::*;
use crate::Lookup;

pub const SPEC: Spec = Spec {
    name: "enrich",
    summary: "Adds the rows of an enrich policy that match a field. Without a match, nothing changes. In the \
        examples, the policy `users` has the rows `{\"id\":1,\"name\":\"Ann\"}` and `{\"id\":2,\"name\":\"Bo\"}`.",
    options: &[
        ("policy_name", "required", "A policy that has been executed."),
        (
            "field",
            "required",
            "The field to match, or a list with one field for each of the policy's match fields. Templates. If a \
             value is a list, any element may match.",
        ),
        ("target_field", "required", "Where the rows go. A template."),
        ("ignore_missing", "`false`", "Do nothing if a field is absent. A null never fails."),
        ("override", "`true`", "Replace `target_field` if it is there."),
        ("max_matches", "`1`", "Up to 128. Above 1, the target is always a list."),
        ("shape_relation", "`intersects`", "For a `geo_match` policy. Also `disjoint`, `within` or `contains`."),
    ],
    build,
    examples: &[
        (
            r#"{"policy_name":"users","field":"id","target_field":"user"}"#,
            r#"{"id":1}"#,
            Ok(r#"{"id":1,"user":{"id":1,"name":"Ann"}}"#),
        ),
        (
            r#"{"policy_name":"users","field":"id","target_field":"id","max_matches":8}"#,
            r#"{"id":[2,3]}"#,
            Ok(r#"{"id":[{"id":2,"name":"Bo"}]}"#),
        ),
        (r#"{"policy_name":"users","field":"id","target_field":"user"}"#, r#"{"id":3}"#, Ok(r#"{"id":3}"#)),
    ],
};

const MAX_MATCHES: i64 = 128;
const SHAPE_RELATIONS: [&str; 4] = ["intersects", "disjoint", "within", "contains"];

struct Enrich {
    policy: String,
    fields: Vec<FieldName>,
    target: FieldName,
    ignore_missing: bool,
    replace: bool,
    max_matches: usize,
    shape_relation: &'static str,
}

fn build(config: &mut Config) -> Result<Box<dyn Processor>> {
    let name = config.require("policy_name", Config::string)?;
    let policy = config.compiler.definitions.enrich_policy(&name);
    let policy = policy
        .ok_or_else(|| Error::illegal_argument(format!("no enrich index exists for policy with name [{name}]")))?;
    config.compiler.references.enrich_policies.insert(name.clone());
    let fields = config.some_strings("field")?;
    if fields.len() != policy.key_fields {
        let problem = format!("has {} fields, but policy [{name}] matches on {}", fields.len(), policy.key_fields);
        return Err(property_error("field", problem));
    }
    let max_matches = config.integer("max_matches")?.unwrap_or(1);
    if !(1..=MAX_MATCHES).contains(&max_matches) {
        return Err(property_error("max_matches", format_args!("should be between 1 and {MAX_MATCHES}")));
    }
    let shape_relation = config.choice("shape_relation", &SHAPE_RELATIONS.map(|relation| (relation, relation)))?;
    if shape_relation.is_some() && !policy.is_geo_match {
        return Err(property_error("shape_relation", format_args!("needs a geo_match policy, which [{name}] is not")));
    }
    Ok(Box::new(Enrich {
        policy: name,
        fields: fields.iter().map(|field| FieldName::compile(field)).collect::<Result<_>>()?,
        target: config.require("target_field", Config::field_name)?,
        ignore_missing: config.flag("ignore_missing", false)?,
        replace: config.flag("override", true)?,
        max_matches: max_matches as usize,
        shape_relation: shape_relation.unwrap_or(SHAPE_RELATIONS[0]),
    }))
}

impl Processor for Enrich {
    fn run<'a>(&'a self, document: &Document<'a>, run: &mut Run<'a>) -> Flow<'a> {
        let request = if run.next_request.is_some() { run.next_request.take() } else { self.request(document)? };
        let Some(request) = request else { return Ok(()) };
        let rows = match run.runtime.lookup(&request) {
            Ok(rows) => rows.ok_or(Stop::NeedsLookup)?,
            Err(error) if error.kind() == Kind::Invalid => return Err(error.into()),
            Err(error) => return Err(Stop::Aborted(error)),
        };
        let object = |row: &json::Unread<'a>| json::unread_object(document.arena, *row).map(Value::Map);
        let value = match rows {
            [] => return Ok(()),
            [first, ..] if self.max_matches == 1 => object(first)?,
            _ => {
                let list = List::with_capacity(document.arena, rows.len());
                rows.iter().take(self.max_matches).try_for_each(|row| object(row).map(|row| list.push(row)))?;
                Value::List(list)
            }
        };
        document.set(self.target.path(document)?, value)
    }

    fn request<'a>(&'a self, document: &Document<'a>) -> Flow<'a, Option<Lookup<'a>>> {
        let Self { max_matches, shape_relation, .. } = *self;
        let arena = document.arena;
        let values = arena.bump().alloc_slice_fill_copy(self.fields.len(), Value::Null);
        for (value, field) in values.iter_mut().zip(&self.fields) {
            let path = field.path(document)?;
            *value =
                if self.ignore_missing { document.get(path).unwrap_or_default() } else { document.require(path)? };
        }
        let target = self.target.path(document)?;
        if values.iter().any(|value| value.is_null()) || (!self.replace && document.get(target).is_some()) {
            return Ok(None);
        }
        Ok(Some(Lookup { arena, policy: &self.policy, values, max_matches, shape_relation, found: Cell::new(None) }))
    }
}
