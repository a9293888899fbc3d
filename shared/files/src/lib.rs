//! Reads users' files as JSON documents or as Arrow columns.
//!
//! [`Source::open`] settles a file's format and layout. A read then cuts the file into [`Piece`]s of whole rows, about
//! half a megabyte each. Cutting is sequential and cheap; decoding is most of the work, and pieces decode on any thread in
//! any order. Everything here blocks, so call it off the async threads.
//!
//! An `Err` ends a read: the file is damaged, or its meaning is in doubt and the reason names the option that settles
//! it. A row that cannot be read is a [`BadRow`] in its batch, and the caller decides whether to go on.

mod batch;
mod column;
mod columnar;
mod delimited;
mod input;
mod json;
mod lines;
mod nearest;
mod options;
mod pieces;
mod source;
mod text;
mod value;
mod workbook;

pub use batch::{BadRow, Document, DocumentBatch, RowBatch};
pub use column::{Column, ColumnType};
pub use nearest::{Nearest, nearest};
pub use options::{DateOrder, Format, ReadOptions};
pub use pieces::{Piece, Pieces};
pub use source::{Documents, Source, Typing};
