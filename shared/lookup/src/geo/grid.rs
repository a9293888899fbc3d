//! The globe as a tree of square cells, each with 16 children. Columns wrap around at the antimeridian.
//!
//! A shape is filed at the lowest level whose cells are larger than its bounds, so under at most four cells. A point
//! can only lie in the shapes of its own cell at each level. An area is searched from the root down, along signposts
//! that lead to each cell that has shapes.

use sluicer_mapping::Position;

use super::shape::{Bounds, TOLERANCE};
use crate::block::Margins;
use crate::{LEVEL_BITS, level_for};

const ROOT_LEVEL: u32 = 9;
/// The cells of level 0 around the equator. Each is about 150 metres wide.
const COLUMNS: i64 = 1 << (LEVEL_BITS * ROOT_LEVEL);
const CHILD_MASK: u32 = (1 << LEVEL_BITS) - 1;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Cell {
    pub level: u32,
    column: u32,
    row: u32,
}

impl Cell {
    pub const ROOT: Self = Self { level: ROOT_LEVEL, column: 0, row: 0 };

    pub fn number(self) -> u128 {
        u128::from(self.column) << 32 | u128::from(self.row)
    }

    /// The cell above, and this one's place in it.
    pub fn parent(self) -> Option<(Self, u8)> {
        let parent = Self { level: self.level + 1, column: self.column >> LEVEL_BITS, row: self.row >> LEVEL_BITS };
        let place = (self.column & CHILD_MASK) << LEVEL_BITS | self.row & CHILD_MASK;
        (self.level < ROOT_LEVEL).then_some((parent, place as u8))
    }

    pub fn child(self, place: u8) -> Option<Self> {
        Some(Self {
            level: self.level.checked_sub(1)?,
            column: self.column << LEVEL_BITS | u32::from(place) >> LEVEL_BITS,
            row: self.row << LEVEL_BITS | u32::from(place) & CHILD_MASK,
        })
    }
}

/// Bounds in cells of level 0, inclusive. `east` may run on past the antimeridian.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    west: i64,
    south: i64,
    east: i64,
    north: i64,
}

impl Extent {
    #[inline]
    pub fn of(bounds: Bounds) -> Self {
        // A whole turn is added so that the cast rounds down.
        let step = |degrees: f64| ((degrees + 540.0) * (COLUMNS as f64 / 360.0)) as i64 - COLUMNS;
        Self { west: step(bounds.west), south: step(bounds.south), east: step(bounds.east), north: step(bounds.north) }
    }

    #[inline]
    pub fn at(point: Position) -> Self {
        Self::of(Bounds::at(point))
    }

    /// The cells that a shape with these bounds is filed under.
    pub fn homes(bounds: Bounds) -> impl Iterator<Item = (Cell, Margins)> {
        let extent = Self::of(bounds.grown(TOLERANCE));
        extent.cells(level_for((extent.east - extent.west).max(extent.north - extent.south) as u128).min(ROOT_LEVEL))
    }

    /// Each with the margins that the extent leaves in it.
    fn cells(self, level: u32) -> impl Iterator<Item = (Cell, Margins)> {
        let shift = LEVEL_BITS * level;
        // An extent that comes round to its first column again counts as the whole turn.
        let goes_round = (self.east >> shift) - (self.west >> shift) >= COLUMNS >> shift;
        let extent = if goes_round { Self { west: 0, east: COLUMNS - 1, ..self } } else { self };
        (extent.west >> shift..=extent.east >> shift).flat_map(move |column| {
            (extent.south >> shift..=extent.north >> shift).map(move |row| extent.in_cell(level, column, row))
        })
    }

    /// The first of [`Self::cells`], and a point's only one.
    #[inline]
    pub fn first_cell(self, level: u32) -> (Cell, Margins) {
        self.in_cell(level, self.west >> (LEVEL_BITS * level), self.south >> (LEVEL_BITS * level))
    }

    #[inline]
    fn in_cell(self, level: u32, column: i64, row: i64) -> (Cell, Margins) {
        let shift = LEVEL_BITS * level;
        let (west, south, last) = (column << shift, row << shift, (1 << shift) - 1);
        let gaps = [self.west - west, self.south - south, west + last - self.east, south + last - self.north];
        let margins = Margins::new(gaps.map(|gap| (gap.max(0) << Margins::BITS >> shift) as u16));
        (Cell { level, column: (column & ((COLUMNS >> shift) - 1)) as u32, row: row as u32 }, margins)
    }

    pub fn overlaps(self, cell: Cell) -> bool {
        let shift = LEVEL_BITS * cell.level;
        let (west, east) = (self.west >> shift, self.east >> shift);
        (self.south >> shift..=self.north >> shift).contains(&cell.row.into())
            && (i64::from(cell.column) - west).rem_euclid(COLUMNS >> shift) <= east - west
    }
}
