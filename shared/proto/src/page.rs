//! Paging for the `List` calls.
//!
//! A token is the key of the last entry sent, so entries that come or go between pages shift no others.

/// The page of `entries`, in the order of their unique keys, that follows `token`, and the token of the next one.
/// A `size` of 0 means all that are left.
pub fn page<T>(mut entries: Vec<T>, size: u32, token: &str, key: impl Fn(&T) -> String) -> (Vec<T>, String) {
    entries.retain(|entry| token.is_empty() || key(entry).as_str() > token);
    entries.sort_by_cached_key(&key);
    if size == 0 || entries.len() <= size as usize {
        return (entries, String::new());
    }
    entries.truncate(size as usize);
    let next = entries.last().map(key).unwrap_or_default();
    (entries, next)
}
