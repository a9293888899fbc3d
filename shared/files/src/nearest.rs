//! The known name that a misspelt one most likely stands for.

/// Comparing two names takes the product of their lengths.
const MAX_COMPARED_BYTES: usize = 256;

pub struct Nearest<'a> {
    pub name: &'a str,
    /// Whether the two differ by no more than a slip would make.
    pub is_close: bool,
}

/// The first of those that take the fewest changes of letters, whatever their case.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<Nearest<'a>> {
    let plain = |text: &str| text[..text.floor_char_boundary(MAX_COMPARED_BYTES)].to_lowercase();
    let wanted = plain(name);
    let distances = known.into_iter().map(|other| (strsim::osa_distance(&wanted, &plain(other)), other));
    let (distance, name) = distances.min_by_key(|(distance, _)| *distance)?;
    Some(Nearest { name, is_close: distance <= 2.max(wanted.len() / 3) })
}
