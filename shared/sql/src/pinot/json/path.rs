//! What a path selects, as in Jayway's JsonPath.

use std::cell::Cell;
use std::cmp::Ordering;

use sluicer_error::Result;

use super::raw::{Key, Rest, children};
use crate::error::bad_value;
use crate::pinot::value::{MAX_BYTES, Value, check_growth, check_items, items};

/// How often a path may read its document, beyond [`MAX_BYTES`] in all. `..` reads it once for each level.
const MAX_PASSES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::pinot) struct Path {
    pub(super) steps: Vec<Step>,
    /// It ends in `.length()`.
    pub(super) counts: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Key(Box<Key>),
    /// Negative numbers count from the end, here and in a slice.
    Indices(Vec<i64>),
    Slice(i64, i64),
    Children,
    /// The node itself, and all the objects and arrays in it.
    Descendants,
    /// The elements of an array that pass, or an object if it does.
    Filter(Test),
    /// The node, if it passes.
    Keep(Test),
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::pinot) enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    /// Holds for something that the path selects.
    Within(Path, Box<Test>),
    Exists(Path),
    /// Holds if both have a value, and they are in one of these orders.
    Compare(Operand, &'static [Ordering], Operand),
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::pinot) enum Operand {
    Relative(Path),
    Absolute(Path),
    Constant(Value<'static>),
}

impl Path {
    /// A path that could select several things gives a list, and any other gives the thing or null.
    pub fn read<'t>(&self, document: &'t str) -> Result<Value<'t>> {
        Walk::new(document).read(self, document)
    }

    fn is_definite(&self) -> bool {
        self.steps.iter().all(|step| matches!(step, Step::Key(_)) || matches!(step, Step::Indices(at) if at.len() == 1))
    }
}

impl Test {
    pub fn holds(&self, document: &str) -> Result<bool> {
        Walk::new(document).test(self, document)
    }
}

struct Walk<'t> {
    root: &'t str,
    bytes_left: Cell<usize>,
}

impl<'t> Walk<'t> {
    fn new(root: &'t str) -> Self {
        Self { root, bytes_left: Cell::new(MAX_BYTES + MAX_PASSES * root.len()) }
    }

    fn charge(&self, node: &str) -> Result<()> {
        let left = self.bytes_left.get().checked_sub(node.len() + 1);
        let too_slow = || bad_value(format!("the JSON path would read its document more than [{MAX_PASSES}] times"));
        left.map(|left| self.bytes_left.set(left)).ok_or_else(too_slow)
    }

    fn read(&self, path: &Path, start: &'t str) -> Result<Value<'t>> {
        let value_of = |node: &'t str| match path.counts {
            true if node.starts_with(['[', '{']) => Value::Long(children(node).count() as i64),
            true => Value::Null,
            false => Value::from_json(node),
        };
        if path.is_definite() {
            self.charge(start)?;
            let found = path.steps.iter().try_fold(Rest::new(start), |node, step| match step {
                Step::Key(key) => node.member(key),
                Step::Indices(at) => node.element(position(at[0], || children(node.value()).count())?),
                _ => None,
            });
            return Ok(found.map_or(Value::Null, |node| value_of(node.value())));
        }
        let found = self.select(path, start)?;
        check_growth(found.iter().map(|node| node.len()).sum::<usize>().saturating_sub(start.len()))?;
        Ok(Value::List(found.into_iter().map(value_of).collect()))
    }

    fn select(&self, path: &Path, start: &'t str) -> Result<Vec<&'t str>> {
        path.steps.iter().try_fold(vec![start], |nodes, step| {
            let mut found = Vec::new();
            for node in nodes {
                self.charge(node)?;
                found.extend(self.step(step, node)?);
                check_items(found.len())?;
            }
            Ok(found)
        })
    }

    fn step(&self, step: &Step, node: &'t str) -> Result<Vec<&'t str>> {
        let (values, is_array) = (|| children(node).map(|(_, value)| value), node.starts_with('['));
        match step {
            Step::Key(key) => Ok(Rest::new(node).member(key).map(Rest::value).into_iter().collect()),
            Step::Children => items(values()),
            Step::Indices(_) | Step::Slice(..) if !is_array => Ok(Vec::new()),
            Step::Indices(indices) => {
                let all = items(values())?;
                Ok(indices.iter().filter_map(|at| all.get(position(*at, || all.len())?).copied()).collect())
            }
            Step::Slice(from, to) => {
                let [from, to] = [from, to].map(|at| position(*at, || values().count()).unwrap_or(0));
                items(values().take(to).skip(from))
            }
            Step::Descendants => self.descendants(node),
            Step::Filter(test) if is_array => self.passing(test, items(values())?),
            Step::Filter(test) | Step::Keep(test) => self.passing(test, vec![node]),
        }
    }

    fn descendants(&self, top: &'t str) -> Result<Vec<&'t str>> {
        let (mut found, mut pending) = (Vec::new(), vec![top]);
        while let Some(node) = pending.pop() {
            self.charge(node)?;
            found.push(node);
            let inner = items(children(node).map(|(_, value)| value).filter(|value| value.starts_with(['[', '{'])))?;
            pending.extend(inner.into_iter().rev());
            check_items(found.len() + pending.len())?;
        }
        Ok(found)
    }

    fn passing(&self, test: &Test, nodes: Vec<&'t str>) -> Result<Vec<&'t str>> {
        nodes
            .into_iter()
            .filter_map(|node| self.test(test, node).map(|passes| passes.then_some(node)).transpose())
            .collect()
    }

    fn test(&self, test: &Test, node: &'t str) -> Result<bool> {
        let any_is = |tests: &[Test], wanted: bool| {
            tests.iter().try_fold(false, |found, test| Ok(found || self.test(test, node)? == wanted))
        };
        match test {
            Test::All(tests) => any_is(tests, false).map(|fails| !fails),
            Test::Any(tests) => any_is(tests, true),
            Test::Not(test) => Ok(!self.test(test, node)?),
            Test::Within(path, test) => Ok(!self.passing(test, self.select(path, node)?)?.is_empty()),
            Test::Exists(path) => Ok(self.select(path, node)?.iter().any(|found| *found != "null")),
            Test::Compare(one, orders, other) => {
                let order = match (self.operand(one, node)?, self.operand(other, node)?) {
                    (Value::Null, Value::Null) => Some(Ordering::Equal),
                    (one, other) => one.compare(&other).ok(),
                };
                Ok(order.is_some_and(|order| orders.contains(&order)))
            }
        }
    }

    fn operand<'o>(&self, operand: &'o Operand, node: &'t str) -> Result<Value<'o>>
    where
        't: 'o,
    {
        match operand {
            Operand::Relative(path) => self.read(path, node),
            Operand::Absolute(path) => self.read(path, self.root),
            Operand::Constant(value) => Ok(value.borrowed()),
        }
    }
}

fn position(at: i64, length: impl FnOnce() -> usize) -> Option<usize> {
    usize::try_from(if at < 0 { at + length() as i64 } else { at }).ok()
}

/// The orders that satisfy a comparison.
pub(super) fn orders(operator: &str) -> Option<&'static [Ordering]> {
    use Ordering::{Equal, Greater, Less};
    Some(match operator {
        "=" | "==" => &[Equal],
        "<>" => &[Less, Greater],
        "<" => &[Less],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        ">=" => &[Greater, Equal],
        _ => return None,
    })
}
