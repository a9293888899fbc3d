//! An object that stays text until something looks into it. Writing it is then a copy.

use sluicer_error::{Error, Result};

use super::{Outline, Parser};
use crate::{Arena, Map, Value};

/// The text of an object that [`super::write`] made, and its [`Outline`] if it has one.
#[derive(Clone, Copy, Default)]
pub struct Unread<'a> {
    pub(super) text: &'a str,
    pub(super) outline: &'a [u8],
}

impl<'a> From<&'a str> for Unread<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self { text, outline: &[] }
    }
}

/// A map's own JSON.
pub(crate) struct Written<'a> {
    pub arena: &'a Arena,
    pub text: &'a str,
    outline: &'a [u8],
    /// Whether it is a member of another such object.
    is_inner: bool,
}

/// The text is not checked beyond its first byte: other text would be written as it is, and read as an empty map.
#[inline]
pub fn unread_object<'a>(arena: &'a Arena, object: impl Into<Unread<'a>>) -> Result<Map<'a>> {
    let Unread { text, outline } = object.into();
    Written { arena, text, outline, is_inner: false }.into_map()
}

pub(super) fn damaged() -> Error {
    Error::corrupt("a stored object is damaged")
}

impl<'a> Written<'a> {
    #[inline]
    fn into_map(self) -> Result<Map<'a>> {
        match self.text.as_bytes() {
            b"{}" => Ok(self.arena.map()),
            [b'{', ..] => Ok(Map::unread(self)),
            _ => Err(damaged()),
        }
    }

    #[inline]
    pub fn parser(&self) -> Parser<'a> {
        Parser::new(self.arena, self.text)
    }

    #[inline]
    pub fn outline(&self) -> Option<Outline<'a>> {
        Outline::read(Unread { text: self.text, outline: self.outline })
    }

    /// Objects at the top level stay text in their turn. Deeper ones do not, since each level would scan them again.
    pub fn parse(&self) -> Option<Map<'a>> {
        let (arena, map) = (self.arena, Map::with_capacity(self.arena, 4));
        let read = self.parser().members(|parser, key| {
            let value = match parser.peek_token() {
                Some(b'{') if !self.is_inner => {
                    Value::Map(Self { arena, text: parser.inner_text()?, outline: &[], is_inner: true }.into_map()?)
                }
                _ => parser.inner_value()?,
            };
            map.insert(key, value);
            Ok(())
        });
        read.ok().map(|()| map)
    }

    /// True only if it has at most so many levels. It may be false although it has.
    #[inline]
    pub fn nests_within(&self, levels: usize) -> bool {
        // A container that follows another in a list is no deeper than that one. The windows leave out the object's
        // own brace, hence `<`.
        let may_go_deeper = |bytes: &&[u8]| !matches!(bytes, [b']' | b'}', b',', _]) && matches!(bytes[2], b'[' | b'{');
        self.text.len() / 2 <= levels || self.text.as_bytes().windows(3).filter(may_go_deeper).count() < levels
    }
}
