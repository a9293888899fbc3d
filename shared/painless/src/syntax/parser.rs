//! The parser's state, and what statements and expressions share: tokens, types and the bound on nesting.

use super::lexer::{Sort, Token, tokens};
use super::tree::{Function, Source, Variable};
use crate::class::Type;
use crate::fault::{Fault, Outcome};

/// Elasticsearch's default for `script.max_size_in_bytes`.
const MAX_SOURCE_BYTES: usize = 65_535;
/// A link of a chain such as `a + b + c` adds one to the height of the tree.
const MAX_HEIGHT: usize = 256;
/// A bracket or a block takes more stack than a link.
const HEIGHT_OF_NESTING: usize = 4;
/// `java.util.AbstractMap.SimpleEntry`, and room for Elasticsearch's packages.
const MAX_NAME_PARTS: usize = 5;

pub struct Parser<'s> {
    tokens: Vec<Token<'s>>,
    next: usize,
    /// How far the current construct is from the root.
    depth: usize,
    /// How far from the root the current construct reaches.
    reach: usize,
    pub statement_offsets: Vec<usize>,
}

pub fn parse(source: &str) -> Outcome<Source<'_>> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Fault::illegal(format!(
            "a script may have {MAX_SOURCE_BYTES} bytes, but this has {}",
            source.len()
        )));
    }
    let mut parser = Parser { tokens: tokens(source)?, next: 0, depth: 0, reach: 0, statement_offsets: Vec::new() };
    let (mut functions, mut body) = (Vec::new(), Vec::new());
    while parser.type_ahead(0).is_some_and(|(_, end)| parser.peek(end).sort == Sort::Name && parser.is(end + 1, "(")) {
        let name = parser.variable()?;
        parser.expect("(")?;
        functions.push(Function { name, parameters: parser.list(")", Parser::variable)?, body: parser.block()? });
    }
    while parser.peek(0).sort != Sort::End {
        body.push(parser.statement()?);
    }
    Ok(Source { functions, body, statement_offsets: parser.statement_offsets })
}

impl<'s> Parser<'s> {
    pub fn peek(&self, ahead: usize) -> Token<'s> {
        self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    pub fn is(&self, ahead: usize, symbol: &str) -> bool {
        let token = self.peek(ahead);
        token.sort == Sort::Symbol && token.text == symbol
    }

    /// Skips `count` tokens and returns the first.
    pub fn advance(&mut self, count: usize) -> Token<'s> {
        let token = self.peek(0);
        self.next += count;
        token
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        let is_next = self.is(0, symbol);
        self.next += usize::from(is_next);
        is_next
    }

    pub fn expect(&mut self, symbol: &str) -> Outcome<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected(&format!("['{symbol}']"))) }
    }

    pub fn unexpected(&self, wanted: &str) -> Fault {
        let token = self.peek(0);
        Fault::illegal(format!("unexpected token ['{}'] was expecting {wanted}.", token.text)).at(token.at)
    }

    pub fn name(&mut self) -> Outcome<Token<'s>> {
        if self.peek(0).sort == Sort::Name { Ok(self.advance(1)) } else { Err(self.unexpected("a name")) }
    }

    /// Items separated by commas, up to and including `close`.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.unexpected(&format!("[',', '{close}']")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The type that starts `ahead` tokens from here, and how far ahead it ends.
    pub fn type_ahead(&self, ahead: usize) -> Option<(Type, usize)> {
        let (mut name, mut longest) = (String::new(), None);
        for at in (ahead..).step_by(2).take(MAX_NAME_PARTS).take_while(|&at| self.peek(at).sort == Sort::Name) {
            name.push_str(self.peek(at).text);
            longest = Type::named(&name).map(|found| (found, at + 1)).or(longest);
            if !self.is(at + 1, ".") {
                break;
            }
            name.push('.');
        }
        let (mut found, mut end) = longest?;
        while self.is(end, "[") && self.is(end + 1, "]") {
            (found, end) = (found.array(), end + 2);
        }
        Some((found, end))
    }

    pub fn type_name(&mut self) -> Outcome<Type> {
        let token = self.peek(0);
        let unknown = || Fault::illegal(format!("cannot resolve type [{}]", token.text)).at(token.at);
        let (found, end) = self.type_ahead(0).ok_or_else(unknown)?;
        self.advance(end);
        Ok(found)
    }

    /// A type and a name.
    pub fn variable(&mut self) -> Outcome<Variable<'s>> {
        let of = self.type_name()?;
        self.variable_of(of)
    }

    pub fn variable_of(&mut self, of: Type) -> Outcome<Variable<'s>> {
        self.name().map(|token| Variable { name: token.text, of, at: token.at })
    }

    /// Parses something that may hold more of its kind.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.depth += HEIGHT_OF_NESTING;
        let outer_reach = std::mem::replace(&mut self.reach, self.depth);
        self.link()?;
        let parsed = parse(self);
        self.depth -= HEIGHT_OF_NESTING;
        self.reach = self.reach.max(outer_reach);
        parsed
    }

    /// Parses one of many operands that end up side by side, so that their heights do not add up.
    pub fn sibling<T>(&mut self, parse: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let outer_reach = std::mem::replace(&mut self.reach, self.depth);
        let parsed = parse(self);
        self.reach = self.reach.max(outer_reach);
        parsed
    }

    /// Notes that a new node goes on top of what was just parsed.
    pub fn link(&mut self) -> Outcome<()> {
        self.reach += 1;
        if self.reach > MAX_HEIGHT {
            let limit = format!("{} levels, or {MAX_HEIGHT} links of a chain", MAX_HEIGHT / HEIGHT_OF_NESTING);
            return Err(
                Fault::illegal(format!("the script is nested too deeply: the limit is {limit}")).at(self.peek(0).at)
            );
        }
        Ok(())
    }
}
