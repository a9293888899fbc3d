//! A cache from the keys of documents to columns. It only holds keys that this batch has met.

use std::sync::Arc;

use foldhash::HashMap;
use sluicer_document::same_key;

use super::columns::{Columns, Place};
use super::plan::Plan;
use crate::mapping::{Node, join};
use crate::{Field, FieldType, Mapping, Object};

pub(super) const ROOT: usize = 0;
/// A key that no document has. It stands before the first key of the root.
const NO_KEY: usize = 0;

pub(super) struct Routes {
    pub objects: Vec<ObjectRoute>,
    pub leaves: Vec<Leaf>,
    /// Whether documents are looked into at all.
    pub is_enabled: bool,
    /// Grows whenever a key may have come to lead elsewhere.
    pub revision: u64,
    keys: Vec<Key>,
}

pub(super) struct ObjectRoute {
    pub path: String,
    /// The length of the path of the nearest object that the mapping has. Usually that is this one.
    pub mapped_length: usize,
    /// The nested object that its members belong to.
    pub scope: Option<usize>,
    pub is_nested: bool,
    pub splits_dots: bool,
    /// A key that stands before its first one.
    pub start: usize,
    pub plan: Plan,
    keys: HashMap<Box<str>, usize>,
}

struct Key {
    text: Box<str>,
    object: usize,
    /// The key that followed it last time.
    next: usize,
    target: Target,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    Leaf(usize),
    Object(usize),
    /// The key has a dot at this position.
    Dotted(usize),
    Ignored,
    /// Not known yet. It may depend on the value.
    Unknown,
}

pub(super) struct Leaf {
    /// The field, and then its multi-fields.
    pub sinks: Vec<Sink>,
    pub shortcut: Shortcut,
}

impl Leaf {
    #[inline]
    pub fn holds_points(&self) -> bool {
        matches!(self.shortcut, Shortcut::None) && self.sinks[0].field.field_type == FieldType::GeoPoint
    }
}

/// The values that need nothing but one push.
#[derive(Clone, Copy)]
pub(super) enum Shortcut {
    None,
    Text {
        place: Place,
        longest: usize,
    },
    /// Any 32-bit integer.
    Integer(Place),
    /// Any 64-bit integer.
    Long(Place),
    /// Any finite double.
    Double(Place),
}

pub(super) struct Sink {
    pub field: Arc<Field>,
    /// `None` if it shares its parent's column, or is a constant.
    pub place: Option<Place>,
}

impl Routes {
    pub(super) fn new(mapping: &Mapping) -> Self {
        let is_enabled = mapping.object("").is_some_and(Object::is_enabled);
        let mut routes = Self { objects: Vec::new(), leaves: Vec::new(), is_enabled, revision: 0, keys: Vec::new() };
        routes.add_object(String::new(), mapping.object(""), None, None);
        routes
    }

    /// The number of `text` among the keys of `object`, given the number of the key before it.
    #[inline]
    pub(super) fn key_after(&mut self, previous: usize, object: usize, text: &str) -> usize {
        let predicted = self.keys[previous].next;
        if self.keys[predicted].object == object && same_key(&self.keys[predicted].text, text) {
            return predicted;
        }
        let key = self.key(object, text);
        self.keys[previous].next = key;
        key
    }

    pub(super) fn key(&mut self, object: usize, text: &str) -> usize {
        self.objects[object].keys.get(text).copied().unwrap_or_else(|| {
            let key = self.add_key(object, text);
            self.objects[object].keys.insert(text.into(), key);
            key
        })
    }

    /// The number of `text` in the object that `key` is in.
    pub(super) fn sibling(&mut self, key: usize, text: &str) -> usize {
        self.key(self.keys[key].object, text)
    }

    pub(super) fn forget_leaves(&mut self) {
        let leaves = self.keys.iter_mut().filter(|key| matches!(key.target, Target::Leaf(_)));
        leaves.for_each(|key| key.target = Target::Unknown);
        self.revision += 1;
    }

    fn add_key(&mut self, object: usize, text: &str) -> usize {
        self.keys.push(Key { text: text.into(), object, next: NO_KEY, target: Target::Unknown });
        self.keys.len() - 1
    }

    #[inline]
    pub(super) fn target(&self, key: usize) -> Target {
        self.keys[key].target
    }

    pub(super) fn set_target(&mut self, key: usize, target: Target) {
        self.keys[key].target = target;
        self.revision += 1;
    }

    /// The object that a key is in, and the key's full path.
    pub(super) fn locate(&self, key: usize) -> (usize, String) {
        let Key { text, object, .. } = &self.keys[key];
        (*object, join(&self.objects[*object].path, text))
    }

    /// Without `mapped`, it only lends its name to the dotted names of its members.
    pub(super) fn add_object(
        &mut self,
        path: String,
        mapped: Option<&Object>,
        parent: Option<usize>,
        scope: Option<usize>,
    ) -> Target {
        let parent = parent.map(|parent| &self.objects[parent]);
        let route = ObjectRoute {
            mapped_length: if mapped.is_some() { path.len() } else { parent.map_or(0, |parent| parent.mapped_length) },
            splits_dots: mapped.map_or(parent.is_some_and(|parent| parent.splits_dots), Object::has_subobjects),
            is_nested: mapped.is_some_and(|object| object.nested),
            start: self.add_key(usize::MAX, ""),
            plan: Plan::default(),
            keys: HashMap::default(),
            path,
            scope,
        };
        self.objects.push(route);
        Target::Object(self.objects.len() - 1)
    }

    pub(super) fn add_leaf(
        &mut self,
        mapping: &Mapping,
        field: &Arc<Field>,
        scope: Option<usize>,
        columns: &mut Columns,
    ) -> Target {
        let multi_fields = mapping.members(&field.name).filter_map(|(.., node)| match node {
            Node::Field(multi_field) => Some(multi_field),
            _ => None,
        });
        let sink = |field: &Arc<Field>| {
            let has_column = field.column == field.name && field.field_type != FieldType::ConstantKeyword;
            Sink { field: field.clone(), place: has_column.then(|| columns.place(&field.column, field.kind(), scope)) }
        };
        let sinks: Vec<Sink> = std::iter::once(field).chain(multi_fields).map(sink).collect();
        let is_one_column = field.copy_to.is_empty() && sinks.iter().all(|sink| sink.field.column == field.column);
        let shortcut = match sinks[0].place.filter(|_| is_one_column) {
            Some(place) if field.holds_plain_strings() => {
                let longest = sinks.iter().filter_map(|sink| sink.field.ignore_above).min().unwrap_or(usize::MAX);
                Shortcut::Text { place, longest }
            }
            Some(place) if field.field_type == FieldType::Integer => Shortcut::Integer(place),
            Some(place) if field.field_type == FieldType::Long => Shortcut::Long(place),
            Some(place) if field.field_type == FieldType::Double => Shortcut::Double(place),
            _ => Shortcut::None,
        };
        self.leaves.push(Leaf { sinks, shortcut });
        Target::Leaf(self.leaves.len() - 1)
    }
}
