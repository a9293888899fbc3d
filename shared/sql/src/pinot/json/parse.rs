//! Reads a JSON path in Jayway's syntax.

use sluicer_error::Result;
use sluicer_pattern::abbreviate;

use super::path::{Operand, Path, Step, Test, orders};
use super::raw::Key;
use crate::error::verification;
use crate::pinot::value::Value;

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 16;

impl Path {
    /// The leading `$.` may be left out.
    pub fn parse(text: &str) -> Result<Self> {
        let whole = match text.trim().strip_prefix(['$', '@']) {
            Some(steps) => steps.to_owned(),
            None => format!(".{}", text.trim()),
        };
        let mut parser = Parser { rest: &whole, depth: 0 };
        let path = (text.len() <= MAX_BYTES).then(|| parser.path()).flatten().filter(|_| parser.rest.is_empty());
        path.ok_or_else(|| {
            let (text, rest) = (abbreviate(text), abbreviate(parser.rest));
            verification(format!("the JSON path [{text}] is invalid, or Sluicer does not support it, at [{rest}]"))
        })
    }
}

struct Parser<'p> {
    rest: &'p str,
    /// Of filters and their parentheses.
    depth: usize,
}

impl<'p> Parser<'p> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'p str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|own| !belongs(own)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn path(&mut self) -> Option<Path> {
        let mut path = Path::default();
        while !path.counts {
            let is_deep = self.eat("..");
            path.steps.extend(is_deep.then_some(Step::Descendants));
            path.counts = !is_deep && (self.eat(".length()") || self.eat(".size()"));
            let has_dot = is_deep || !path.counts && self.eat(".");
            if !path.counts && self.eat("[") {
                path.steps.push(self.bracket(is_deep)?);
                self.eat("]").then_some(())?;
            } else if has_dot {
                path.steps.push(if self.eat("*") { Step::Children } else { self.key()? });
            } else {
                break;
            }
        }
        Some(path)
    }

    fn key(&mut self) -> Option<Step> {
        let ends = if self.depth > 0 { ".[( )=!<>&|" } else { ".[( " };
        let key = self.take_while(|own| !ends.contains(own));
        (!key.is_empty()).then(|| Step::Key(Box::new(Key::new(key.into()))))
    }

    fn bracket(&mut self, is_deep: bool) -> Option<Step> {
        if self.eat("*") {
            return Some(Step::Children);
        }
        if self.eat("?") {
            return self.single().map(if is_deep { Step::Keep } else { Step::Filter });
        }
        if let Some(key) = self.quoted() {
            return Some(Step::Key(Box::new(Key::new(key))));
        }
        let numbers = self.take_while(|own| own != ']');
        let bound = |text: &str, open| if text.trim().is_empty() { Some(open) } else { text.trim().parse().ok() };
        match numbers.split_once(':') {
            Some((from, to)) => Some(Step::Slice(bound(from, 0)?, bound(to, i64::MAX)?)),
            None => numbers.split(',').map(|at| at.trim().parse().ok()).collect::<Option<_>>().map(Step::Indices),
        }
    }

    fn quoted(&mut self) -> Option<String> {
        let mut letters = self.rest.trim_start().chars();
        let (quote, mut text) = (letters.next().filter(|own| matches!(own, '\'' | '"'))?, String::new());
        loop {
            match letters.next()? {
                '\\' => text.push(letters.next().filter(|own| !own.is_alphanumeric())?),
                letter if letter == quote => break,
                letter => text.push(letter),
            }
        }
        self.rest = letters.as_str();
        Some(text)
    }

    fn joined(&mut self, joiner: &str, part: fn(&mut Self) -> Option<Test>) -> Option<Vec<Test>> {
        let mut parts = vec![part(self)?];
        while self.eat(joiner) {
            parts.push(part(self)?);
        }
        Some(parts)
    }

    fn single(&mut self) -> Option<Test> {
        self.depth += 1;
        let test = if self.depth > MAX_DEPTH {
            None
        } else if self.eat("!") {
            self.single().map(|test| Test::Not(test.into()))
        } else if self.eat("(") {
            let any = self.joined("||", |parser| parser.joined("&&", Self::single).map(Test::All));
            any.filter(|_| self.eat(")")).map(Test::Any)
        } else {
            self.comparison()
        };
        self.depth -= 1;
        test
    }

    fn comparison(&mut self) -> Option<Test> {
        let left = self.operand()?;
        self.rest = self.rest.trim_start();
        match (self.take_while(|own| "=!<>".contains(own)), left) {
            ("", Operand::Relative(path)) => Some(Test::Exists(path)),
            ("!=", left) => Some(Test::Not(Test::Compare(left, orders("==")?, self.operand()?).into())),
            (operator, left) => Some(Test::Compare(left, orders(operator)?, self.operand()?)),
        }
    }

    fn operand(&mut self) -> Option<Operand> {
        if self.eat("@") {
            return self.path().map(Operand::Relative);
        }
        if self.eat("$") {
            return self.path().map(Operand::Absolute);
        }
        if let Some(text) = self.quoted() {
            return Some(Operand::Constant(text.into()));
        }
        self.rest = self.rest.trim_start();
        Some(Operand::Constant(match self.take_while(|own| own.is_ascii_alphanumeric() || "+-.".contains(own)) {
            "null" => Value::Null,
            "true" => true.into(),
            "false" => false.into(),
            digits => number(digits)?,
        }))
    }
}

pub(super) fn number(digits: &str) -> Option<Value<'static>> {
    digits.parse().map(Value::Long).ok().or_else(|| digits.parse().map(Value::Double).ok())
}
