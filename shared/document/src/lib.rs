//! The value type that serves JSON documents and Painless alike.
//!
//! A [`Value`] is `Copy`. Strings borrow from the input, from a compiled pipeline or from the [`Arena`], so a grok
//! capture or a constant key costs no copy. Maps and lists are handles into the arena: copying one makes an alias, as
//! in Java. Resetting the arena frees a whole document at once, and its size is the document's memory account.

mod arena;
mod filter;
mod formula;
mod java;
pub mod json;
mod list;
mod map;
mod options;
mod value;
mod wildcard;

pub use arena::Arena;
pub use filter::SourceFilter;
pub use formula::is_formula;
pub use java::{JavaDouble, JavaFloat, parse_java_decimal};
pub use list::List;
pub use map::{Map, same_key};
pub use options::Options;
pub use value::{MAX_DEPTH, Value};
pub use wildcard::wildcard_match;
