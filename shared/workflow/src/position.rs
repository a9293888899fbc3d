//! Places in a project's files, and the errors that point at them.

use std::fmt::{self, Display};
use std::sync::Arc;

use sluicer_error::Error;
use sluicer_files::{Nearest, nearest};

const MAX_LISTED: usize = 12;

pub(crate) struct File {
    pub path: String,
    pub text: String,
}

/// Where a value is written. Lines and columns count from 1.
#[derive(Clone)]
pub struct At {
    pub(crate) file: Arc<File>,
    pub line: usize,
    pub column: usize,
    pub(crate) last_line: usize,
}

/// A scalar of a file, as it was written: `007` and `no` are text until something asks for more.
#[derive(Clone, Debug)]
pub struct Text {
    pub value: String,
    pub at: At,
}

impl At {
    pub fn file(&self) -> &str {
        &self.file.path
    }

    pub fn error(&self, problem: impl Display) -> Error {
        self.blame(Error::invalid("workflow_exception", problem.to_string()))
    }

    /// The same error, said of this place.
    pub fn blame(&self, error: Error) -> Error {
        Error::new(error.kind(), error.error_type().to_owned(), format!("{self:?}: {error}"))
            .with("file", self.file())
            .with("line", self.line)
            .with("column", self.column)
    }

    /// Refuses a name, and offers the nearest of those that are valid.
    pub fn unknown<'a>(&self, what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
        self.error(unknown(what, name, known))
    }

    /// Where a whole word first stands within the value.
    pub fn find(&self, word: &str) -> Option<At> {
        let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
        let mut lines = self.file.text.lines().zip(1..=self.last_line).skip(self.line - 1);
        lines.find_map(|(text, line)| {
            let alone = text.match_indices(word).map(|(start, _)| start).filter(|&start| {
                !text[..start].ends_with(is_in_word) && !text[start + word.len()..].starts_with(is_in_word)
            });
            let mut columns = alone.map(|start| text[..start].chars().count() + 1);
            let column = columns.find(|&column| line > self.line || column >= self.column)?;
            Some(At { line, column, ..self.clone() })
        })
    }

    /// The place of a line and a column that are counted within the value.
    pub fn within(&self, line: usize, column: usize) -> At {
        let line = (self.line + line.saturating_sub(1)).min(self.last_line);
        At { line, column: self.column + column.saturating_sub(1), ..self.clone() }
    }
}

impl fmt::Debug for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file(), self.line, self.column)
    }
}

impl Text {
    pub fn as_str(&self) -> &str {
        &self.value
    }

    /// What this name stands for.
    pub(crate) fn choose<T: Copy>(&self, what: &str, choices: &[(&'static str, T)]) -> Result<T, Error> {
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&self.value));
        let unknown = || self.at.unknown(what, &self.value, choices.iter().map(|(name, _)| *name));
        chosen.map(|(_, meaning)| *meaning).ok_or_else(unknown)
    }
}

/// If no valid name is much like `name`, the others are listed as well.
pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(name, known.iter().copied()) {
        None => format!("unknown {what} [{name}]; there is none to choose from"),
        Some(Nearest { name: nearest, is_close }) if is_close || known.len() == 1 => {
            format!("unknown {what} [{name}]; did you mean [{nearest}]?")
        }
        Some(Nearest { name: nearest, .. }) => {
            let more = if known.len() > MAX_LISTED { ", …" } else { "" };
            let listed = known[..known.len().min(MAX_LISTED)].join(", ");
            format!("unknown {what} [{name}]; the nearest is [{nearest}], out of {listed}{more}")
        }
    }
}
