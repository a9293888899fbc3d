//! Walks one document and sends each value to its columns.

use std::sync::Arc;

use sluicer_document::json::{Outline, Parser};
use sluicer_document::{Arena, List, MAX_DEPTH, Map, Value};
use sluicer_error::{Error, Result};

use super::columns::Place;
use super::plan::Plan;
use super::routes::{ROOT, Shortcut, Sink, Target};
use super::{BatchBuilder, Row};
use crate::field::{FLATTENED_SEPARATOR, is_fraction, is_longer};
use crate::mapping::{Discovery, Dynamic, Node, is_metadata, join};
use crate::refusal::{DOCUMENT_PARSING, bad_value};
use crate::{DOC_COUNT, Field, FieldType, Stored, TIMESTAMP};

struct Walk<'w, 'a> {
    batch: &'w mut BatchBuilder,
    arena: &'a Arena,
    id: &'w str,
    templates: &'w [(String, String)],
    depth: usize,
    /// Whether the value is on its way to a `copy_to` target, from where it is not copied again.
    is_copying: bool,
    /// While an outlined object is mapped from its text: the shortcuts taken, unless anything else was needed.
    trail: Option<Vec<Shortcut>>,
}

impl BatchBuilder {
    pub(super) fn walk<'a>(
        &mut self,
        arena: &'a Arena,
        row: &Row<'_, 'a>,
        templates: &[(String, String)],
    ) -> Result<()> {
        self.columns.start_row(self.shards.len());
        if self.routes.is_enabled {
            Walk { batch: self, arena, id: row.id, templates, depth: 0, is_copying: false, trail: None }
                .members(ROOT, row.root)?;
        }
        let problem = match self.requires_timestamp.then(|| self.columns.timestamps_in_row()) {
            None | Some(1) => return Ok(()),
            Some(0) => "is missing",
            Some(_) => "encountered multiple values",
        };
        Err(failed_to_parse(Error::illegal_argument(format!("data stream timestamp field [{TIMESTAMP}] {problem}"))))
    }
}

impl<'a> Walk<'_, 'a> {
    fn members(&mut self, object: usize, map: Map<'a>) -> Result<()> {
        if let Some(mut parser) = map.unread_text() {
            return match map.unread_outline().filter(|_| self.depth + Outline::LEVELS < MAX_DEPTH) {
                Some(outline) => self.outlined_members(object, outline, &mut parser),
                None => self.unread_members(object, &mut parser),
            };
        }
        let mut key = self.batch.routes.objects[object].start;
        for (text, value) in map.fields(self.arena) {
            key = self.batch.routes.key_after(key, object, text);
            self.member(key, text, value)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn member(&mut self, key: usize, text: &'a str, value: Value<'a>) -> Result<()> {
        match (self.batch.routes.target(key), value) {
            (Target::Ignored, _) => Ok(()),
            (Target::Leaf(leaf), Value::List(list)) => self.deeper(|walk| walk.leaf_list(leaf, key, text, list)),
            (Target::Leaf(leaf), _) if self.take_shortcut(leaf, value) => Ok(()),
            (Target::Leaf(leaf), _) => self.any_leaf(leaf, value),
            (target, _) => self.deeper(|walk| walk.other_member(target, key, text, value)),
        }
    }

    #[inline(never)]
    fn outlined_members(&mut self, object: usize, outline: Outline<'a>, parser: &mut Parser<'a>) -> Result<()> {
        let (plan, revision) = (&self.batch.routes.objects[object].plan, self.batch.routes.revision);
        if plan.fits(&outline, revision) {
            let followed = plan.follow(outline, &mut self.batch.columns);
            return followed.ok_or_else(|| Error::internal("an outline does not have the values of its shape"));
        }
        self.trail = Some(Vec::new());
        self.unread_members(object, parser)?;
        if let Some(shortcuts) = self.trail.take() {
            self.batch.routes.objects[object].plan = Plan::learn(&outline, revision, shortcuts);
        }
        Ok(())
    }

    /// As [`Self::members`], but from text. Mapped objects and lists of plain values are not built.
    fn unread_members(&mut self, object: usize, parser: &mut Parser<'a>) -> Result<()> {
        let mut key = self.batch.routes.objects[object].start;
        parser.members(|parser, text| {
            key = self.batch.routes.key_after(key, object, text);
            match (parser.peek_token(), self.batch.routes.target(key)) {
                (_, Target::Leaf(leaf)) if self.take_unread_shortcut(leaf, parser).is_some() => Ok(()),
                (Some(b'{'), Target::Object(inner)) => {
                    self.trail.take_if(|_| self.batch.routes.objects[inner].is_nested);
                    self.deeper(|walk| walk.enter(inner).and_then(|()| walk.unread_members(inner, parser)))
                }
                _ => self.other_unread_member(key, text, parser),
            }
        })
    }

    /// As [`Self::take_shortcut`], and also for the coordinates of a shape. With `None`, it has read nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_unread_shortcut(&mut self, leaf: usize, parser: &mut Parser<'a>) -> Option<()> {
        let (columns, shortcut) = (&mut self.batch.columns, self.batch.routes.leaves[leaf].shortcut);
        self.trail.iter_mut().for_each(|trail| trail.push(shortcut));
        match shortcut {
            Shortcut::Text { place, longest } => {
                parser.plain_string(longest).map(|text| columns.push(place, &Stored::Text(text.into())))
            }
            Shortcut::Integer(place) | Shortcut::Long(place) => {
                parser.small_integer().map(|number| columns.push(place, &Stored::Long(number)))
            }
            Shortcut::Double(place) => {
                columns.push_doubles(place, |found| parser.decimals(MAX_DEPTH - self.depth, found))
            }
            Shortcut::None => None,
        }
    }

    #[inline(never)]
    fn other_unread_member(&mut self, key: usize, text: &'a str, parser: &mut Parser<'a>) -> Result<()> {
        self.trail = None;
        match (parser.peek_token(), self.batch.routes.target(key)) {
            (Some(b'['), Target::Leaf(leaf)) if !self.batch.routes.leaves[leaf].holds_points() => {
                self.deeper(|walk| walk.unread_list(leaf, key, text, parser))
            }
            _ => self.member(key, text, parser.inner_value()?),
        }
    }

    fn unread_list(&mut self, leaf: usize, key: usize, text: &'a str, parser: &mut Parser<'a>) -> Result<()> {
        parser.items(|parser| match parser.peek_token() {
            Some(b'[') => self.deeper(|walk| walk.unread_list(leaf, key, text, parser)),
            _ => self.item(leaf, key, text, parser.inner_value()?),
        })
    }

    #[inline]
    fn deeper(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return Err(Error::invalid(
                DOCUMENT_PARSING,
                format!("the document is nested more than {MAX_DEPTH} levels deep"),
            ));
        }
        self.depth += 1;
        let outcome = step(self);
        self.depth -= 1;
        outcome
    }

    #[inline(never)]
    fn other_member(&mut self, target: Target, key: usize, text: &'a str, value: Value<'a>) -> Result<()> {
        match (target, value) {
            (Target::Object(object), Value::Map(map)) => self.enter(object).and_then(|()| self.members(object, map)),
            (Target::Object(_), Value::Null) => Ok(()),
            (Target::Object(_), Value::List(list)) => list.iter().try_for_each(|item| self.member(key, text, item)),
            (Target::Dotted(dot), _) => {
                let rest = Map::with_capacity(self.arena, 1);
                rest.push_new(Value::Str(&text[dot + 1..]), value);
                let first = self.batch.routes.sibling(key, &text[..dot]);
                self.member(first, &text[..dot], Value::Map(rest))
            }
            _ => match (self.resolve(key, text, value).map_err(failed_to_parse)?, value) {
                (Some(target), _) => {
                    self.batch.routes.set_target(key, target);
                    match target {
                        Target::Object(_) | Target::Dotted(_) => self.other_member(target, key, text, value),
                        _ => self.member(key, text, value),
                    }
                }
                (None, Value::List(list)) => list.iter().try_for_each(|item| self.member(key, text, item)),
                (None, _) => Ok(()),
            },
        }
    }

    #[inline]
    fn enter(&mut self, object: usize) -> Result<()> {
        let route = &self.batch.routes.objects[object];
        // A copy joins the child that it comes from.
        if let Some(scope) = route.scope.filter(|_| route.is_nested)
            && !(self.is_copying && self.batch.columns.is_open(scope))
        {
            self.batch.columns.open_child(scope).map_err(failed_to_parse)?;
        }
        Ok(())
    }

    /// Finds where a key leads, and maps it if need be. `None` if this value does not settle it.
    #[cold]
    fn resolve(&mut self, key: usize, text: &str, value: Value<'a>) -> Result<Option<Target>> {
        let (object, path) = self.batch.routes.locate(key);
        let route = &self.batch.routes.objects[object];
        if let Some(dot) = text.find('.').filter(|_| route.splits_dots) {
            return Ok(Some(Target::Dotted(dot)));
        }
        if let Some(target) = self.mapped_target(object, &path, value)? {
            return Ok(Some(target));
        }
        let route = &self.batch.routes.objects[object];
        let (parent, scope) = (&path[..route.mapped_length], route.scope);
        let name = &path[parent.len() + usize::from(!parent.is_empty())..];
        match self.batch.mapping.dynamic(parent) {
            Dynamic::Ignore => return Ok(Some(Target::Ignored)),
            // Where dots are part of names, this may only be the start of one that is mapped.
            Dynamic::Strict if !route.splits_dots && value.as_map().is_some() => {}
            Dynamic::Strict => return Err(not_allowed(name, parent)),
            _ if value.is_null() => return Ok(None),
            Dynamic::Map | Dynamic::Runtime => {
                let template = self.templates.iter().find(|pair| pair.0 == path).map(|pair| pair.1.as_str());
                let found = Discovery { parent, name, value, template };
                Arc::make_mut(&mut self.batch.mapping).discover(&found, &mut self.batch.changes)?;
            }
        }
        Ok(match (self.mapped_target(object, &path, value)?, value) {
            (Some(target), _) => Some(target),
            (None, Value::Map(_)) => Some(self.batch.routes.add_object(path, None, Some(object), scope)),
            (None, Value::List(_)) => None,
            (None, _) => {
                // There is no room for more fields, and the index is set to carry on without them.
                self.batch.columns.note_ignored(&path);
                None
            }
        })
    }

    fn mapped_target(&mut self, object: usize, path: &str, value: Value<'a>) -> Result<Option<Target>> {
        let BatchBuilder { mapping, routes, columns, .. } = &mut *self.batch;
        let scope = routes.objects[object].scope;
        let problem = match mapping.node(path) {
            Some(Node::Field(field)) if mapping.source_path(field) == path => {
                return Ok(Some(routes.add_leaf(mapping, field, scope, columns)));
            }
            Some(Node::Object(inner)) if !inner.is_enabled() => return Ok(Some(Target::Ignored)),
            Some(Node::Object(inner)) if matches!(value, Value::Map(_) | Value::List(_) | Value::Null) => {
                let scope = if inner.nested { Some(columns.scope(path, scope)) } else { scope };
                return Ok(Some(routes.add_object(path.into(), Some(inner), Some(object), scope)));
            }
            Some(Node::Object(_)) => {
                let name = path.rsplit('.').next().unwrap_or(path);
                format!(
                    "object mapping for [{path}] tried to parse field [{name}] as object, but found a concrete value"
                )
            }
            Some(Node::Field(_)) => format!("Cannot write to the multi-field [{path}]."),
            Some(Node::Alias(_)) => format!("Cannot write to a field alias [{path}]."),
            None if path == DOC_COUNT => {
                return Ok(mapping.field(path).map(|field| routes.add_leaf(mapping, &field, None, columns)));
            }
            None if is_metadata(path) => format!(
                "Field [{path}] is a metadata field and cannot be added inside a document. Use the index API request parameters."
            ),
            None => {
                return Ok((mapping.runtime_fields().contains_key(path) && value.as_map().is_none())
                    .then_some(Target::Ignored));
            }
        };
        Err(Error::invalid(DOCUMENT_PARSING, problem))
    }

    fn leaf_list(&mut self, leaf: usize, key: usize, text: &'a str, list: List<'a>) -> Result<()> {
        if self.batch.routes.leaves[leaf].holds_points() && list.get(0).and_then(Value::as_f64).is_some() {
            return self.any_leaf(leaf, Value::List(list));
        }
        list.iter().try_for_each(|item| self.item(leaf, key, text, item))
    }

    #[inline(always)]
    fn item(&mut self, leaf: usize, key: usize, text: &'a str, item: Value<'a>) -> Result<()> {
        if self.take_shortcut(leaf, item) { Ok(()) } else { self.member(key, text, item) }
    }

    /// Returns false if the value needs more than one push.
    // Unoptimised, it would add many kilobytes to each level of the recursion.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_shortcut(&mut self, leaf: usize, value: Value<'a>) -> bool {
        let columns = &mut self.batch.columns;
        match (value, self.batch.routes.leaves[leaf].shortcut) {
            (Value::Str(text), Shortcut::Text { place, longest }) if text.len() <= longest => {
                columns.push(place, &Stored::Text(text.into()));
            }
            (Value::Int(number), Shortcut::Integer(place) | Shortcut::Long(place)) => {
                columns.push(place, &Stored::Long(number.into()))
            }
            (Value::Long(number), Shortcut::Long(place)) => columns.push(place, &Stored::Long(number)),
            (Value::Double(number), Shortcut::Double(place)) if number.is_finite() => {
                columns.push(place, &Stored::Double(number));
            }
            _ => return false,
        }
        true
    }

    #[inline(never)]
    fn any_leaf(&mut self, leaf: usize, value: Value<'a>) -> Result<()> {
        for sink in 0..self.batch.routes.leaves[leaf].sinks.len() {
            let Err(cause) = self.store(leaf, sink, value) else { continue };
            let field = &self.batch.routes.leaves[leaf].sinks[sink].field;
            let is_misplaced_object = value.as_map().is_some() && !field.field_type.takes_objects();
            if !field.ignore_malformed || is_misplaced_object {
                return Err(bad_value(field, self.id, value).caused_by(cause));
            }
            self.batch.columns.note_ignored(&field.name);
        }
        let field = &self.batch.routes.leaves[leaf].sinks[0].field;
        if field.copy_to.is_empty() || self.is_copying { Ok(()) } else { self.copy(&field.clone(), value) }
    }

    fn copy(&mut self, field: &Field, value: Value<'a>) -> Result<()> {
        self.is_copying = true;
        for target in &field.copy_to {
            let key = self.batch.routes.key(ROOT, target);
            self.member(key, self.arena.str(target), value)?;
        }
        self.is_copying = false;
        Ok(())
    }

    #[inline]
    fn store(&mut self, leaf: usize, sink: usize, value: Value<'a>) -> Result<()> {
        if self.batch.routes.leaves[leaf].sinks[sink].field.widens && is_fraction(value) {
            self.widen(leaf);
        }
        let Sink { field, place } = &self.batch.routes.leaves[leaf].sinks[sink];
        match (field.field_type, *place) {
            (FieldType::ConstantKeyword, _) => return self.constant(leaf, sink, value),
            (FieldType::Flattened, Some(place)) if !value.is_null() => {
                value.as_map().ok_or_else(|| Error::illegal_argument("Expected an object"))?;
                return self.flatten(&field.clone(), place, "", value, 0);
            }
            (FieldType::Flattened, _) => return Ok(()),
            _ => {}
        }
        let Some(stored) = field.convert(self.arena, value)? else { return Ok(()) };
        if let (Stored::Text(text), Some(limit)) = (&stored, field.ignore_above)
            && is_longer(text, limit)
        {
            self.batch.columns.note_ignored(&field.name);
        }
        if let Some(place) = *place {
            self.batch.columns.push(place, &stored);
        }
        Ok(())
    }

    #[cold]
    fn widen(&mut self, leaf: usize) {
        let Sink { field, place } = &self.batch.routes.leaves[leaf].sinks[0];
        let mut wide = Field::clone(field);
        (wide.field_type, wide.widens) = (FieldType::Double, false);
        place.iter().for_each(|&place| self.batch.columns.widen(place, self.batch.changes.len()));
        self.replace_field(leaf, 0, wide);
    }

    /// The first document gives a constant its value, and the others must agree.
    fn constant(&mut self, leaf: usize, sink: usize, value: Value<'a>) -> Result<()> {
        let field = &self.batch.routes.leaves[leaf].sinks[sink].field;
        match (field.convert(self.arena, value)?, field.constant_value()) {
            (Some(Stored::Text(text)), Some(constant)) if text == constant => {}
            (Some(Stored::Text(text)), None) => {
                self.replace_field(leaf, sink, field.with_parameter("value", text.into()))
            }
            (_, constant) => {
                let (name, constant) = (&field.name, constant.unwrap_or_default());
                return Err(Error::illegal_argument(format!(
                    "[constant_keyword] field [{name}] only accepts values that are equal to the value defined in the \
                     mappings [{constant}], but got [{value}]"
                )));
            }
        }
        Ok(())
    }

    /// The same field may be reached by several routes, so all of them are forgotten. The current one is still in use.
    fn replace_field(&mut self, leaf: usize, sink: usize, field: Field) {
        let route = &mut self.batch.routes.leaves[leaf];
        (route.sinks[sink].field, route.shortcut) = (Arc::new(field.clone()), Shortcut::None);
        self.batch.routes.forget_leaves();
        self.batch.changes.push(Arc::make_mut(&mut self.batch.mapping).replace_field(field));
    }

    fn flatten(&mut self, field: &Field, place: Place, key: &str, value: Value<'a>, depth: usize) -> Result<()> {
        match value {
            Value::Map(_) if depth >= field.number("depth_limit").unwrap_or(20) => Err(Error::illegal_argument(
                format!("The provided [flattened] field [{}] exceeds the maximum depth limit", field.name),
            )),
            Value::Map(map) => map.fields(self.arena).try_for_each(|(name, inner)| {
                self.deeper(|walk| walk.flatten(field, place, &join(key, name), inner, depth + 1))
            }),
            Value::List(list) => {
                list.iter().try_for_each(|item| self.deeper(|walk| walk.flatten(field, place, key, item, depth)))
            }
            _ if key.contains(FLATTENED_SEPARATOR) => {
                Err(Error::illegal_argument("Keys in [flattened] fields cannot contain the reserved character \\0"))
            }
            _ => {
                if let Some(Stored::Text(text)) = field.convert(self.arena, value)?
                    && !field.ignore_above.is_some_and(|limit| is_longer(&text, limit))
                {
                    self.batch.columns.push(place, &Stored::Text(format!("{key}{FLATTENED_SEPARATOR}{text}").into()));
                }
                Ok(())
            }
        }
    }
}

fn failed_to_parse(cause: Error) -> Error {
    if [DOCUMENT_PARSING, "strict_dynamic_mapping_exception"].contains(&cause.error_type()) {
        return cause;
    }
    Error::invalid(DOCUMENT_PARSING, format!("failed to parse: {}", cause.reason())).caused_by(cause)
}

fn not_allowed(name: &str, parent: &str) -> Error {
    let parent = if parent.is_empty() { "_doc" } else { parent };
    let reason = format!("mapping set to strict, dynamic introduction of [{name}] within [{parent}] is not allowed");
    Error::invalid("strict_dynamic_mapping_exception", reason)
}
