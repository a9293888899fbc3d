//! Shapes: reading them, filing them under cells of the globe, and how two lie to each other.

mod grid;
mod relate;
mod shape;

pub(crate) use grid::{Cell, Extent};
pub use relate::Relation;
pub use shape::Figure;
pub(crate) use shape::{Geometry, single_point};
