//! Shapes as bytes that are compared where they lie, with no unpacking.
//!
//! ```text
//! part: kind u8 | west, south, east, north f64 | count u32 | count × (lon, lat f64)
//! ```
//!
//! A part is a point (its position twice), a line or a polygon, whose rings are parted by a position of NaN. Its
//! western bound is on the globe, and its eastern one runs on past 180 if it crosses the antimeridian.

use sluicer_document::{Arena, List, Value, json};
use sluicer_error::Result;
use sluicer_mapping::{Field, FieldType, GeoPoint, Position, Shape, Stored};
use smallvec::SmallVec;

use super::Relation;
use crate::key::for_each_item;

/// Positions this many degrees apart, a tenth of a millimetre, are the same.
pub(super) const TOLERANCE: f64 = 1e-9;

/// The kinds of part, besides 0 for a point or a line. A box is a polygon that fills its bounds.
const POLYGON: u8 = 1;
const BOX: u8 = 2;

const POSITION_BYTES: usize = 16;
const GAP: Position = [f64::NAN; 2];

pub(super) type Edge = [Position; 2];

/// Any number of points and shapes, taken as one. A single point needs no allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figure(SmallVec<[u8; 128]>);

impl Figure {
    /// Reads a point, a shape, or a list of them. A row's shapes are read as its `field` reads them.
    pub(crate) fn read<'a>(arena: &'a Arena, value: Value<'a>, field: Option<&Field>) -> Result<Self> {
        let mut figure = Self::default();
        for_each_item(value, &is_position, &mut |item| {
            if !is_shape(item) {
                return GeoPoint::from_value(item)?.validate().map(|point| figure.add_point(point));
            }
            let shape_field = field.filter(|field| field.field_type == FieldType::GeoShape);
            figure.add_shape(&match shape_field.map(|field| field.convert(arena, item)).transpose()? {
                Some(Some(Stored::Text(text))) => Shape::from_stored(&text)?,
                _ => Shape::from_json(&json::to_serde(item)?)?,
            });
            Ok(())
        })?;
        Ok(figure)
    }

    pub fn add_point(&mut self, GeoPoint { lat, lon }: GeoPoint) {
        self.add_part(0, [[lon, lat]; 2].into_iter());
    }

    pub fn add_shape(&mut self, shape: &Shape) {
        shape.points.iter().for_each(|&[lon, lat]| self.add_point(GeoPoint { lat, lon }));
        shape.lines.iter().for_each(|line| self.add_part(0, line.iter().copied()));
        for rings in &shape.polygons {
            let kind = if matches!(&rings[..], [ring] if is_box(ring)) { BOX } else { POLYGON };
            self.add_part(kind, rings.iter().flat_map(|ring| [GAP].into_iter().chain(ring.iter().copied())).skip(1));
        }
    }

    fn add_part(&mut self, kind: u8, positions: impl Iterator<Item = Position> + Clone) {
        let Bounds { west, south, east, north } = Bounds::around(positions.clone());
        let turn = if west.abs() > 180.0 { 360f64.copysign(-west) } else { 0.0 };
        let bytes = |[lon, lat]: Position| [(lon + turn).to_le_bytes(), lat.to_le_bytes()];
        self.0.push(kind);
        self.0.extend_from_slice([[west, south], [east, north]].map(bytes).as_flattened().as_flattened());
        self.0.extend_from_slice(&(positions.clone().count() as u32).to_le_bytes());
        positions.for_each(|position| self.0.extend_from_slice(bytes(position).as_flattened()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this figure lies so to `asked`. An empty one is in no relation to anything.
    pub fn relates(&self, relation: Relation, asked: &Self) -> bool {
        !self.is_empty() && !asked.is_empty() && relation.holds(self.geometry(), asked.geometry())
    }

    pub(crate) fn geometry(&self) -> Geometry<'_> {
        Geometry(&self.0)
    }
}

fn is_box(ring: &[Position]) -> bool {
    let &[first, second, opposite, fourth, last] = ring else { return false };
    let (one, other) = ([first[0], opposite[1]], [opposite[0], first[1]]);
    first == last && ([second, fourth] == [one, other] || [second, fourth] == [other, one])
}

/// `None` for all that needs a [`Figure`], and for what is not valid.
#[inline]
pub(crate) fn single_point(value: Value<'_>) -> Option<Position> {
    if is_shape(value) || value.is_null() || value.as_list().is_some_and(|list| !is_position(list)) {
        return None;
    }
    GeoPoint::from_value(value).and_then(GeoPoint::validate).ok().map(|GeoPoint { lat, lon }| [lon, lat])
}

#[inline]
fn is_position(list: List<'_>) -> bool {
    list.get(0).and_then(Value::as_f64).is_some()
}

/// GeoJSON or WKT, and not one of the other forms of a point.
fn is_shape(value: Value<'_>) -> bool {
    match value {
        Value::Map(map) => map.contains("type"),
        Value::Str(text) => text.contains('('),
        _ => false,
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub west: f64,
    pub south: f64,
    pub east: f64,
    pub north: f64,
}

impl Bounds {
    #[inline]
    pub fn at([lon, lat]: Position) -> Self {
        Self { west: lon, south: lat, east: lon, north: lat }
    }

    pub fn around(positions: impl IntoIterator<Item = Position>) -> Self {
        let nothing = Self { west: f64::MAX, south: f64::MAX, east: f64::MIN, north: f64::MIN };
        positions.into_iter().fold(nothing, |Self { west, south, east, north }, [lon, lat]| Self {
            west: west.min(lon),
            south: south.min(lat),
            east: east.max(lon),
            north: north.max(lat),
        })
    }

    #[inline]
    pub fn grown(self, by: f64) -> Self {
        Self { west: self.west - by, south: self.south - by, east: self.east + by, north: self.north + by }
    }

    #[inline]
    pub fn is_point(self) -> bool {
        self.west == self.east && self.south == self.north
    }

    /// Whether they overlap once `other` is moved east by `turn`.
    #[inline]
    pub fn overlap(self, other: Self, turn: f64) -> bool {
        let Self { west, south, east, north } = self.grown(TOLERANCE);
        (south <= other.north) & (other.south <= north) & (west <= other.east + turn) & (other.west + turn <= east)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Geometry<'b>(pub &'b [u8]);

#[derive(Clone, Copy)]
pub(crate) struct Part<'b> {
    pub is_area: bool,
    pub is_box: bool,
    pub bounds: Bounds,
    positions: &'b [[u8; POSITION_BYTES]],
}

impl<'b> Geometry<'b> {
    #[inline]
    pub fn parts(self) -> impl Iterator<Item = Part<'b>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let kind = *rest.split_off_first()?;
            let (corners, after) = rest.split_first_chunk::<{ 2 * POSITION_BYTES }>()?;
            let (count, after) = after.split_first_chunk()?;
            let (positions, after) = after.split_at_checked(u32::from_le_bytes(*count) as usize * POSITION_BYTES)?;
            let [[west, south], [east, north]] = [0, 1].map(|corner| position(&corners.as_chunks().0[corner]));
            rest = after;
            Some(Part {
                is_area: kind != 0,
                is_box: kind == BOX,
                bounds: Bounds { west, south, east, north },
                positions: positions.as_chunks().0,
            })
        })
    }

    pub fn bounds(self) -> Bounds {
        let corners = |Part { bounds, .. }| [[bounds.west, bounds.south], [bounds.east, bounds.north]];
        Bounds::around(self.parts().flat_map(corners))
    }
}

impl<'b> Part<'b> {
    /// Its edges, moved east by `turn`.
    #[inline]
    pub(super) fn edges(self, turn: f64) -> impl Iterator<Item = Edge> + 'b {
        let moved = move |bytes| {
            let [lon, lat] = position(bytes);
            [lon + turn, lat]
        };
        let pairs = self.positions.windows(2).map(move |ends| [moved(&ends[0]), moved(&ends[1])]);
        pairs.filter(|[from, to]| !from[1].is_nan() && !to[1].is_nan())
    }
}

#[inline]
fn position(bytes: &[u8; POSITION_BYTES]) -> Position {
    let both = u128::from_le_bytes(*bytes);
    [f64::from_bits(both as u64), f64::from_bits((both >> 64) as u64)]
}
