//! What a table is keyed by, and how the values of rows and of lookups become keys.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use sluicer_document::{Arena, List, MAX_DEPTH, Value};
use sluicer_error::{Error, Result};
use sluicer_mapping::{Field, FieldType, Kind, Stored};
use smallvec::{SmallVec, smallvec};

use crate::range::Ranges;

/// When several fields of a key hold lists, each combination is a key.
const MAX_COMBINATIONS: usize = 65_536;
const MAX_KEY_BYTES: usize = 64 << 20;

pub(crate) type Keys<'a> = SmallVec<[&'a [u8]; 2]>;

/// One of a policy's match fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyField {
    /// Where its values are in a row.
    pub path: String,
    /// `{"type": "keyword"}`, or for the last field also a range or a geo type.
    pub mapping: Json,
    /// Whether a row with a malformed value is left out, where it would be an error.
    pub ignore_malformed: bool,
}

/// What the last field is, if it is not compared as text.
pub(crate) enum Place {
    None,
    Range(Box<Ranges>),
    Geo(Box<Field>),
}

/// The compiled match fields.
pub struct Schema {
    pub(crate) fields: Vec<KeyField>,
    pub(crate) place: Place,
    keyword: Field,
}

impl Schema {
    pub fn new(fields: Vec<KeyField>) -> Result<Self> {
        let last = fields.last().ok_or_else(|| Error::illegal_argument("a key needs a field"))?;
        let field = Field::standalone(&last.path, &last.mapping)?;
        let place = match field.field_type {
            FieldType::GeoPoint | FieldType::GeoShape => Place::Geo(Box::new(field)),
            _ if field.kind() == Kind::Range => Place::Range(Box::new(Ranges::new(field)?)),
            _ => Place::None,
        };
        Ok(Self { fields, place, keyword: Field::plain("key", FieldType::Keyword) })
    }

    pub fn fields(&self) -> &[KeyField] {
        &self.fields
    }

    pub fn has_shapes(&self) -> bool {
        matches!(&self.place, Place::Geo(field) if field.field_type == FieldType::GeoShape)
    }

    /// Every combination of the values that are compared as text. `values` has one for each field.
    #[inline]
    pub(crate) fn keys<'a>(&self, arena: &'a Arena, values: &[Value<'a>]) -> Result<Keys<'a>> {
        let exact = &values[..values.len() - usize::from(!matches!(self.place, Place::None))];
        match exact {
            [] => Ok(smallvec![&[][..]]),
            [Value::Str(text)] => Ok(smallvec![text.as_bytes()]),
            [first, others @ ..] => others.iter().try_fold(self.texts(arena, *first)?, |heads, value| {
                combine(arena, &heads, &self.texts(arena, *value)?)
            }),
        }
    }

    fn texts<'a>(&self, arena: &'a Arena, value: Value<'a>) -> Result<Keys<'a>> {
        let mut texts = Keys::new();
        for_each_item(value, &|_| false, &mut |item| {
            if let Some(Stored::Text(text)) = self.keyword.convert(arena, item)? {
                texts.push(arena.str(&text).as_bytes());
            }
            Ok(())
        })?;
        texts.sort_unstable();
        texts.dedup();
        Ok(texts)
    }
}

/// The head's length comes last, so that no two pairs give the same key.
fn combine<'a>(arena: &'a Arena, heads: &[&[u8]], tails: &[&[u8]]) -> Result<Keys<'a>> {
    check_combinations(heads.len(), tails.len())?;
    let bytes = |texts: &[&[u8]], repeats: usize| texts.iter().map(|text| text.len()).sum::<usize>() * repeats;
    check_key_bytes(bytes(heads, tails.len()) + bytes(tails, heads.len()))?;
    let join = |head: &[u8], tail: &[u8]| {
        let key = arena.bump().alloc_slice_fill_copy(head.len() + tail.len() + 4, 0);
        let (start, rest) = key.split_at_mut(head.len());
        start.copy_from_slice(head);
        rest[..tail.len()].copy_from_slice(tail);
        rest[tail.len()..].copy_from_slice(&(head.len() as u32).to_le_bytes());
        &*key
    };
    Ok(heads.iter().flat_map(|head| tails.iter().map(move |tail| join(head, tail))).collect())
}

#[inline]
pub(crate) fn check_combinations(some: usize, others: usize) -> Result<()> {
    if some > 1 && others > 1 && some.saturating_mul(others) > MAX_COMBINATIONS {
        return Err(Error::illegal_argument(format!(
            "the lists in a key give more than {MAX_COMBINATIONS} combinations"
        )));
    }
    Ok(())
}

pub(crate) fn check_key_bytes(bytes: usize) -> Result<()> {
    if bytes > MAX_KEY_BYTES {
        return Err(Error::illegal_argument("the combinations of the lists in a key take more than 64 MB"));
    }
    Ok(())
}

/// Visits a value, or the items of a list at any depth, except nulls. A list that `is_item` is not opened.
#[inline]
pub(crate) fn for_each_item<'a>(
    value: Value<'a>,
    is_item: &impl Fn(List<'a>) -> bool,
    visit: &mut impl FnMut(Value<'a>) -> Result<()>,
) -> Result<()> {
    fn walk<'a>(
        value: Value<'a>,
        depth: usize,
        is_item: &impl Fn(List<'a>) -> bool,
        visit: &mut impl FnMut(Value<'a>) -> Result<()>,
    ) -> Result<()> {
        match value {
            Value::Null => Ok(()),
            Value::List(_) if depth > MAX_DEPTH => Err(Error::illegal_argument("a key's lists are nested too deeply")),
            Value::List(list) if !is_item(list) => {
                list.iter().try_for_each(|item| walk(item, depth + 1, is_item, visit))
            }
            item => visit(item),
        }
    }
    walk(value, 0, is_item, visit)
}

/// Adds what a row has at a dotted path, through lists of objects and through keys with dots in them.
pub(crate) fn collect_at<'a>(value: Value<'a>, path: &str, found: List<'a>) {
    match value {
        Value::List(list) => list.iter().for_each(|item| collect_at(item, path, found)),
        Value::Map(map) => {
            map.get(path).into_iter().for_each(|value| found.push(value));
            for (dot, _) in path.match_indices('.') {
                map.get(&path[..dot]).into_iter().for_each(|inner| collect_at(inner, &path[dot + 1..], found));
            }
        }
        _ => {}
    }
}
