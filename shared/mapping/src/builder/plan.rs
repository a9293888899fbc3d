//! Where the values of an outlined object go. It is learnt from one of the same shape that was mapped from its text.

use sluicer_document::json::Outline;

use super::columns::Columns;
use super::routes::Shortcut;
use crate::Stored;

#[derive(Default)]
pub(super) struct Plan {
    /// Empty until one is learnt.
    shape: Vec<u8>,
    /// Of the routes that it was learnt from.
    revision: u64,
    /// One for each value.
    shortcuts: Vec<Shortcut>,
    longest_string: usize,
}

impl Plan {
    /// Each of the outline's values was mapped by one of `shortcuts`, and in that order.
    pub fn learn(outline: &Outline<'_>, revision: u64, shortcuts: Vec<Shortcut>) -> Self {
        let longest = |shortcut: &Shortcut| match *shortcut {
            Shortcut::Text { longest, .. } => longest,
            _ => usize::MAX,
        };
        let longest_string = shortcuts.iter().map(longest).min().unwrap_or(0);
        Self { shape: outline.shape.into(), revision, shortcuts, longest_string }
    }

    #[inline]
    pub fn fits(&self, outline: &Outline<'_>, revision: u64) -> bool {
        self.revision == revision && outline.longest_string <= self.longest_string && self.shape == outline.shape
    }

    /// The outline must fit.
    #[inline]
    pub fn follow(&self, mut outline: Outline<'_>, columns: &mut Columns) -> Option<()> {
        self.shortcuts.iter().try_for_each(|shortcut| match *shortcut {
            Shortcut::Text { place, .. } => {
                outline.string().map(|text| columns.push(place, &Stored::Text(text.into())))
            }
            Shortcut::Integer(place) | Shortcut::Long(place) => {
                outline.integer().map(|number| columns.push(place, &Stored::Long(number)))
            }
            Shortcut::Double(place) => columns.push_doubles(place, |found| outline.decimals(found)),
            Shortcut::None => None,
        })
    }
}
