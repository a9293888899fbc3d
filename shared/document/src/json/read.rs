//! The JSON parser.

mod trusted;

use sluicer_error::{Error, Result};

use super::end_of_plain;
use crate::{Arena, List, MAX_DEPTH, Map, Value};

/// A number with up to this many digits is exact as a double, and so are these. One division then rounds it correctly.
const POWERS_OF_TEN: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// A parsed document.
pub struct Source<'a> {
    pub root: Map<'a>,
    /// The text as it arrived, without surrounding space. `None` if it has comments and so is not plain JSON.
    pub text: Option<&'a str>,
}

/// Parses any JSON value.
pub fn parse<'a>(arena: &'a Arena, text: &'a str) -> Result<Value<'a>> {
    Parser::new(arena, text).whole()
}

/// Parses any JSON value. Of two equal keys, the later wins.
pub fn parse_lenient<'a>(arena: &'a Arena, text: &'a str) -> Result<Value<'a>> {
    Parser { allow_duplicates: true, ..Parser::new(arena, text) }.whole()
}

/// Parses a document, which must be one object in UTF-8.
pub fn parse_document<'a>(arena: &'a Arena, bytes: &'a [u8]) -> Result<Source<'a>> {
    let mut parser = Parser::new(arena, utf8(bytes)?);
    match parser.whole()? {
        Value::Map(root) => Ok(Source { root, text: (!parser.saw_comment).then(|| parser.text.trim_ascii()) }),
        _ => Err(syntax_error("[1:1] Malformed content, a document must be a JSON object".into())),
    }
}

/// Checks that `text` is one object without comments, and visits each of its keys with the text of the value.
pub fn visit_members<'a>(arena: &'a Arena, text: &'a str, mut visit: impl FnMut(&'a str, &'a str)) -> Result<()> {
    let mut parser = Parser::new(arena, text);
    if parser.peek_token() != Some(b'{') {
        return Err(parser.unexpected("an object"));
    }
    parser.members(|parser, key| parser.inner_text().map(|value| visit(key, value)))?;
    parser.end()?;
    if parser.saw_comment { Err(syntax_error("it has a comment".into())) } else { Ok(()) }
}

/// Parses a request body or a stored definition into an owned tree.
pub fn parse_definition(bytes: impl AsRef<[u8]>) -> Result<serde_json::Value> {
    let arena = Arena::new();
    super::to_serde(parse(&arena, utf8(bytes.as_ref())?)?)
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    let text = simdutf8::compat::from_utf8(bytes)
        .map_err(|error| syntax_error(format!("Invalid UTF-8 at byte {}: JSON must be UTF-8", error.valid_up_to())))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

fn syntax_error(reason: String) -> Error {
    Error::invalid("x_content_parse_exception", reason)
}

/// Reads JSON from front to back.
pub struct Parser<'a> {
    arena: &'a Arena,
    text: &'a str,
    at: usize,
    allow_duplicates: bool,
    saw_comment: bool,
}

/// What passing over a number finds out.
struct Number {
    /// All but those of the exponent, as one integer. It wraps around.
    digits: u64,
    whole_digits: usize,
    fraction_digits: usize,
    has_exponent: bool,
}

impl<'a> Parser<'a> {
    #[inline]
    pub(super) fn new(arena: &'a Arena, text: &'a str) -> Self {
        Self { arena, text, at: 0, allow_duplicates: false, saw_comment: false }
    }

    fn whole(&mut self) -> Result<Value<'a>> {
        let value = self.value(MAX_DEPTH)?;
        self.end().map(|()| value)
    }

    fn end(&mut self) -> Result<()> {
        match self.peek_token() {
            None => Ok(()),
            Some(_) => Err(self.unexpected("nothing more after the value")),
        }
    }

    pub(super) fn passed(&self) -> &'a [u8] {
        &self.text.as_bytes()[..self.at]
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// The first byte of what comes next.
    #[inline(always)]
    pub fn peek_token(&mut self) -> Option<u8> {
        match self.peek()? {
            byte @ (b'"'..=b'.' | b'0'..) => Some(byte),
            _ => self.peek_past_space(),
        }
    }

    fn peek_past_space(&mut self) -> Option<u8> {
        loop {
            match self.peek()? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                b'/' if self.skip_comment() => {}
                byte => return Some(byte),
            }
        }
    }

    #[cold]
    fn skip_comment(&mut self) -> bool {
        let rest = &self.text[self.at..];
        let length = match rest.strip_prefix("/*") {
            Some(body) => body.find("*/").map(|end| end + 4),
            None => rest.starts_with("//").then(|| rest.find('\n').unwrap_or(rest.len())),
        };
        self.at += length.unwrap_or(0);
        self.saw_comment |= length.is_some();
        length.is_some()
    }

    #[inline(always)]
    fn eat(&mut self, token: u8) -> bool {
        let found = self.peek_token() == Some(token);
        self.at += usize::from(found);
        found
    }

    /// The next value, which is inside another.
    #[inline(always)]
    pub fn inner_value(&mut self) -> Result<Value<'a>> {
        self.value(MAX_DEPTH - 1)
    }

    /// The text of the next value, which is inside another.
    #[inline(always)]
    pub(super) fn inner_text(&mut self) -> Result<&'a str> {
        self.peek_token();
        let start = self.at;
        self.skip(MAX_DEPTH - 1).map(|()| &self.text[start..self.at])
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Result<Value<'a>> {
        match self.peek_token() {
            Some(b'"') => {
                self.at += 1;
                self.string().map(Value::Str)
            }
            Some(b'{' | b'[') if depth == 0 => {
                Err(self.error(format_args!("Nesting depth exceeds the maximum allowed ({MAX_DEPTH})")))
            }
            Some(b'{') => self.object(depth - 1).map(Value::Map),
            Some(b'[') => self.array(depth - 1).map(Value::List),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ => self.keyword(),
        }
    }

    fn keyword(&mut self) -> Result<Value<'a>> {
        for (word, value) in [("true", Value::Bool(true)), ("false", Value::Bool(false)), ("null", Value::Null)] {
            if self.text[self.at..].starts_with(word) {
                self.at += word.len();
                return Ok(value);
            }
        }
        Err(self.unexpected("a JSON string, number, array, object, 'null', 'true' or 'false'"))
    }

    fn object(&mut self, depth: usize) -> Result<Map<'a>> {
        // Pipelines mostly add to the top level, so leave room there.
        let capacity = if depth + 1 == MAX_DEPTH { 24 } else { 4 };
        let map = Map::with_capacity(self.arena, if self.is_followed_by(b'}') { 0 } else { capacity });
        self.members(|parser, key| match map.insert(key, parser.value(depth)?) {
            Some(_) if !parser.allow_duplicates => Err(parser.error(format_args!("Duplicate field '{key}'"))),
            _ => Ok(()),
        })?;
        Ok(map)
    }

    fn array(&mut self, depth: usize) -> Result<List<'a>> {
        let list = List::with_capacity(self.arena, if self.is_followed_by(b']') { 0 } else { 2 });
        self.items(|parser| parser.value(depth).map(|item| list.push(item)))?;
        Ok(list)
    }

    fn is_followed_by(&self, byte: u8) -> bool {
        self.text.as_bytes().get(self.at + 1) == Some(&byte)
    }

    /// Checks a value, and builds nothing for its objects and arrays.
    #[inline(always)]
    fn skip(&mut self, depth: usize) -> Result<()> {
        match self.peek_token() {
            Some(b'"') => {
                self.at += 1;
                self.string().map(drop)
            }
            Some(b'-' | b'0'..=b'9') => self.pass_number().map(drop),
            _ => self.skip_other(depth),
        }
    }

    fn skip_other(&mut self, depth: usize) -> Result<()> {
        match self.peek() {
            Some(b'{') if depth > 0 => self.members(|parser, _| parser.skip(depth - 1)),
            Some(b'[') if depth > 0 => self.items(|parser| parser.skip(depth - 1)),
            _ => self.value(depth).map(drop),
        }
    }

    /// Passes over the object that comes next. `read_value` is called after each key and its colon.
    #[inline(always)]
    pub fn members(&mut self, mut read_value: impl FnMut(&mut Self, &'a str) -> Result<()>) -> Result<()> {
        self.at += 1;
        if self.eat(b'}') {
            return Ok(());
        }
        loop {
            if !self.eat(b'"') {
                return Err(self.unexpected("a double quote to start a field name"));
            }
            let key = self.string()?;
            if !self.eat(b':') {
                return Err(self.unexpected("a colon between a field name and its value"));
            }
            read_value(self, key)?;
            if !self.eat(b',') {
                return if self.eat(b'}') { Ok(()) } else { Err(self.unexpected("a comma or '}'")) };
            }
        }
    }

    /// Passes over the array that comes next.
    #[inline(always)]
    pub fn items(&mut self, mut read_item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.at += 1;
        if self.eat(b']') {
            return Ok(());
        }
        loop {
            read_item(self)?;
            if !self.eat(b',') {
                return if self.eat(b']') { Ok(()) } else { Err(self.unexpected("a comma or ']'")) };
            }
        }
    }

    #[inline(always)]
    fn plain_run(&mut self) -> &'a str {
        let start = self.at;
        self.at = end_of_plain(self.text.as_bytes(), start);
        &self.text[start..self.at]
    }

    #[inline(always)]
    fn string(&mut self) -> Result<&'a str> {
        let run = self.plain_run();
        if self.peek() == Some(b'"') {
            self.at += 1;
            return Ok(run);
        }
        self.escaped_string(run)
    }

    #[inline(never)]
    fn escaped_string(&mut self, first_run: &str) -> Result<&'a str> {
        let mut text = self.arena.string(first_run.len() + (self.text.len() - self.at).min(256));
        text.push_str(first_run);
        loop {
            match self.peek() {
                Some(b'"') => {
                    self.at += 1;
                    return Ok(text.into_bump_str());
                }
                Some(b'\\') => text.push(self.escape()?),
                Some(control) => return Err(self.raw_control(control)),
                None => return Err(self.unexpected("a closing quote")),
            }
            text.push_str(self.plain_run());
        }
    }

    fn escape(&mut self) -> Result<char> {
        self.at += 1;
        let plain = match self.peek() {
            Some(byte @ (b'"' | b'\\' | b'/')) => char::from(byte),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            Some(b'u') => return self.unicode_escape(),
            _ => return Err(self.unexpected("a character escape after the backslash")),
        };
        self.at += 1;
        Ok(plain)
    }

    /// Half of a surrogate pair becomes U+FFFD, as it does when Elasticsearch indexes it.
    fn unicode_escape(&mut self) -> Result<char> {
        let unit_at = |at: usize| {
            let digits = self.text.get(at..at + 4).filter(|digits| !digits.starts_with('+'))?;
            u16::from_str_radix(digits, 16).ok()
        };
        let first =
            unit_at(self.at + 1).ok_or_else(|| self.error(format_args!("Expected four hex digits after \\u")))?;
        self.at += 5;
        let second = self.text[self.at..].starts_with("\\u").then(|| unit_at(self.at + 2)).flatten();
        let decoded = char::decode_utf16(std::iter::once(first).chain(second)).next().and_then(Result::ok);
        let decoded = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
        self.at += 6 * (decoded.len_utf16() - 1);
        Ok(decoded)
    }

    /// Appends digits to `number`, and returns how many there were.
    #[inline(always)]
    fn digits(&mut self, number: &mut u64) -> Result<usize> {
        let (start, mut end) = (self.at, self.at);
        while let Some(digit @ b'0'..=b'9') = self.text.as_bytes().get(end) {
            *number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
            end += 1;
        }
        self.at = end;
        if end == start { Err(self.unexpected("a digit")) } else { Ok(end - start) }
    }

    #[inline(always)]
    fn number(&mut self) -> Result<Value<'a>> {
        let (start, sign) = (self.at, if self.peek() == Some(b'-') { -1 } else { 1 });
        let Number { digits, whole_digits, fraction_digits, has_exponent } = self.pass_number()?;
        match fraction_digits {
            _ if has_exponent || whole_digits + fraction_digits >= POWERS_OF_TEN.len() => {
                self.long_number(&self.text[start..self.at], fraction_digits == 0 && !has_exponent)
            }
            0 => Ok(Value::integer(sign * digits as i64)),
            _ => Ok(Value::Double(sign as f64 * (digits as i64 as f64 / POWERS_OF_TEN[fraction_digits]))),
        }
    }

    fn long_number(&self, literal: &'a str, is_integer: bool) -> Result<Value<'a>> {
        if is_integer {
            return Ok(literal.parse().map_or(Value::BigInt(literal), Value::integer));
        }
        literal.parse().map(Value::Double).map_err(|_| self.error(format_args!("Invalid numeric value: {literal}")))
    }

    #[inline(always)]
    fn pass_number(&mut self) -> Result<Number> {
        self.at += usize::from(self.peek() == Some(b'-'));
        let (starts_with_zero, mut digits, mut fraction_digits) = (self.peek() == Some(b'0'), 0, 0);
        let whole_digits = self.digits(&mut digits)?;
        if whole_digits > 1 && starts_with_zero {
            return Err(self.error(format_args!("Invalid numeric value: Leading zeroes not allowed")));
        }
        if self.peek() == Some(b'.') {
            self.at += 1;
            fraction_digits = self.digits(&mut digits)?;
        }
        let has_exponent = matches!(self.peek(), Some(b'e' | b'E'));
        if has_exponent {
            self.at += 1;
            self.at += usize::from(matches!(self.peek(), Some(b'+' | b'-')));
            self.digits(&mut 0)?;
        }
        Ok(Number { digits, whole_digits, fraction_digits, has_exponent })
    }

    #[cold]
    fn raw_control(&self, code: u8) -> Error {
        let hint = match code {
            b'\r' => " It is a carriage return: does the input have Windows (CRLF) line ends?",
            b'\n' => " It is a line break.",
            b'\t' => " It is a tab.",
            _ => "",
        };
        self.error(format_args!(
            "Illegal unquoted character ((CTRL-CHAR, code {code})): has to be escaped using backslash to be included \
             in string value.{hint}"
        ))
    }

    #[cold]
    fn unexpected(&self, wanted: &str) -> Error {
        match self.text[self.at..].chars().next() {
            Some(found) => {
                let (shown, code) = (found.escape_debug(), u32::from(found));
                self.error(format_args!("Unexpected character ('{shown}' (code {code})): was expecting {wanted}"))
            }
            None => self.error(format_args!("Unexpected end-of-input: was expecting {wanted}")),
        }
    }

    #[cold]
    fn error(&self, message: std::fmt::Arguments<'_>) -> Error {
        let before = &self.text[..self.at];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        syntax_error(format!("[{line}:{column}] {message}"))
    }
}
