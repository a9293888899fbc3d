//! Notes that are kept for a while: the versions of deleted ids, and the responses to requests with ids.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use sluicer_catalog::now_millis;

use super::format::Note;

/// What a note's bookkeeping takes.
const NOTE_BYTES: usize = 100;

/// Notes go when they are too old, or oldest first when they are too many.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub age: Duration,
    pub bytes: usize,
}

#[derive(Clone, Default)]
pub struct Recent {
    in_order: BTreeMap<u64, Note>,
    places: HashMap<String, u64>,
    bytes: usize,
}

impl Recent {
    pub fn get(&self, key: &str) -> Option<&Bytes> {
        Some(&self.in_order.get(self.places.get(key)?)?.value)
    }

    pub fn extend(&mut self, notes: impl IntoIterator<Item = Note>) {
        for note in notes {
            let place = self.in_order.last_key_value().map_or(0, |(last, _)| last + 1);
            let replaced = self.places.insert(note.key.clone(), place).and_then(|old| self.in_order.remove(&old));
            self.bytes = self.bytes + weight(&note) - replaced.as_ref().map_or(0, weight);
            self.in_order.insert(place, note);
        }
    }

    /// The newest note stays for its whole age, however large it is.
    pub fn expire(&mut self, window: Window) {
        let oldest_allowed = (now_millis() as u64).saturating_sub(window.age.as_millis() as u64);
        while let Some(oldest) = self.in_order.first_entry()
            && (oldest.get().epoch_millis < oldest_allowed || (self.bytes > window.bytes && self.places.len() > 1))
        {
            let note = oldest.remove();
            self.places.remove(&note.key);
            self.bytes -= weight(&note);
        }
    }

    pub fn to_vec(&self) -> Vec<Note> {
        self.in_order.values().cloned().collect()
    }
}

fn weight(note: &Note) -> usize {
    NOTE_BYTES + 2 * note.key.len() + note.value.len()
}

pub fn note(key: &str, value: impl Into<Bytes>) -> Note {
    Note { key: key.into(), epoch_millis: now_millis() as u64, value: value.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_leave_by_age_and_then_oldest_first() {
        let mut recent = Recent::default();
        recent.extend([Note { epoch_millis: 0, ..note("old", "") }, note("a", "1"), note("b", "2"), note("a", "3")]);
        let keys = |recent: &Recent| recent.to_vec().into_iter().map(|note| note.key).collect::<Vec<_>>();
        recent.expire(Window { age: Duration::from_secs(600), bytes: 10_000 });
        assert_eq!(keys(&recent), ["b", "a"]);
        recent.expire(Window { age: Duration::from_secs(600), bytes: 0 });
        assert_eq!((recent.get("a"), recent.get("b")), (Some(&Bytes::from("3")), None));
    }
}
