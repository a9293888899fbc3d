//! How two shapes lie to each other, in the plane of longitude and latitude. A shape includes its outline.

use sluicer_mapping::Position;

use super::shape::{Bounds, Edge, Geometry, Part, TOLERANCE};

/// A shape is compared as it is, and moved once around the globe in each direction.
const TURNS: [f64; 3] = [0.0, 360.0, -360.0];
/// How far beside an edge the ground is sampled, in degrees: about a centimetre.
const BESIDE: f64 = 100.0 * TOLERANCE;

/// How a row's shape must lie to the one that is looked up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Relation {
    #[default]
    Intersects,
    Disjoint,
    Within,
    Contains,
}

impl Relation {
    /// By its name in lower case.
    #[inline]
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "intersects" => Some(Self::Intersects),
            "disjoint" => Some(Self::Disjoint),
            "within" => Some(Self::Within),
            "contains" => Some(Self::Contains),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn holds(self, row: Geometry<'_>, asked: Geometry<'_>) -> bool {
        let intersects = || row.parts().any(|one| asked.parts().any(|other| meet(one, other)));
        match self {
            Self::Intersects => intersects(),
            Self::Disjoint => !intersects(),
            Self::Within => row.parts().all(|part| covers_part(asked, part)),
            Self::Contains => asked.parts().all(|part| covers_part(row, part)),
        }
    }
}

impl Geometry<'_> {
    #[inline]
    pub fn has(self, [lon, lat]: Position) -> bool {
        self.parts().any(|part| TURNS.iter().any(|turn| has(part, [lon + turn, lat])))
    }
}

#[inline]
fn meet(one: Part<'_>, other: Part<'_>) -> bool {
    TURNS.into_iter().any(|turn| one.bounds.overlap(other.bounds, turn) && meet_at(one, other, turn))
}

/// Either an outline crosses the other, or one has the other's first position.
fn meet_at(one: Part<'_>, other: Part<'_>, turn: f64) -> bool {
    let starts_in = |part: Part<'_>, turn, outer| part.edges(turn).next().is_some_and(|[start, _]| has(outer, start));
    let outlines_cross = || {
        let near: Vec<Edge> = edges_near(other, turn, one.bounds).collect();
        edges_near(one, 0.0, Bounds::around(near.iter().flatten().copied()))
            .any(|edge| near.iter().any(|other| cuts(edge, *other).next().is_some()))
    };
    starts_in(other, turn, one) || (!other.bounds.is_point() && (starts_in(one, -turn, other) || outlines_cross()))
}

fn edges_near(part: Part<'_>, turn: f64, bounds: Bounds) -> impl Iterator<Item = Edge> {
    part.edges(turn).filter(move |edge| bounds.overlap(Bounds::around(*edge), 0.0))
}

/// The edges of both, cut wherever they meet, divide the ground into patches that are wholly covered or wholly not.
/// Each patch lies beside some piece of an edge, so it is enough to sample there.
fn covers_part(outer: Geometry<'_>, part: Part<'_>) -> bool {
    if !part.edges(0.0).all(|[from, to]| outer.has(from) && (part.is_area || outer.has(to))) {
        return false;
    }
    if part.bounds.is_point() {
        return true;
    }
    let mut edges: Vec<Edge> = part.edges(0.0).collect();
    let own_edges = edges.len();
    edges.extend(
        outer.parts().flat_map(|own| TURNS.into_iter().flat_map(move |turn| edges_near(own, turn, part.bounds))),
    );
    let is_gap = |position| has(part, position) && !outer.has(position);
    edges[..if part.is_area { edges.len() } else { own_edges }].iter().all(|&edge| {
        let [[x1, y1], [x2, y2]] = edge;
        let mut stops: Vec<f64> = edges.iter().flat_map(|other| cuts(edge, *other)).chain([0.0, 1.0]).collect();
        stops.sort_unstable_by(f64::total_cmp);
        stops.dedup();
        let step = BESIDE / (x2 - x1).hypot(y2 - y1).max(TOLERANCE);
        stops.windows(2).all(|piece| {
            let middle = piece[0].midpoint(piece[1]);
            let [x, y] = [x1 + middle * (x2 - x1), y1 + middle * (y2 - y1)];
            ![0.0, step, -step].iter().any(|side| is_gap([x + side * (y2 - y1), y - side * (x2 - x1)]))
        })
    })
}

#[inline]
fn has(part: Part<'_>, position: Position) -> bool {
    let [x, y] = position;
    let crosses_ray = |[[x1, y1], [x2, y2]]: &Edge| (*y1 > y) != (*y2 > y) && x < x1 + (y - y1) / (y2 - y1) * (x2 - x1);
    part.bounds.overlap(Bounds::at(position), 0.0)
        && (part.is_box
            || (part.is_area && part.edges(0.0).filter(crosses_ray).count() % 2 == 1)
            || part.edges(0.0).any(|edge| place_on(edge, position).is_some()))
}

/// How far along the edge a position is, from 0 to 1, if it is on it.
#[inline]
fn place_on([[x1, y1], [x2, y2]]: Edge, [x, y]: Position) -> Option<f64> {
    let (across, up) = (x2 - x1, y2 - y1);
    let along =
        (((x - x1) * across + (y - y1) * up) / (across * across + up * up).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
    ((x1 + along * across - x).abs() <= TOLERANCE && (y1 + along * up - y).abs() <= TOLERANCE).then_some(along)
}

/// The places along `edge` where `other` crosses it, touches it, or starts or stops running along it.
fn cuts(edge: Edge, other: Edge) -> impl Iterator<Item = f64> {
    let side = |[[x1, y1], [x2, y2]]: Edge, [x, y]: Position| (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1);
    let places = || {
        let [before, after] = edge.map(|end| side(other, end));
        let crosses = before * after < 0.0 && side(edge, other[0]) * side(edge, other[1]) < 0.0;
        let [start, end] = edge.map(|end| place_on(other, end));
        let crossing = crosses.then(|| before / (before - after));
        [crossing, place_on(edge, other[0]), place_on(edge, other[1]), start.and(Some(0.0)), end.and(Some(1.0))]
    };
    Bounds::around(edge).overlap(Bounds::around(other), 0.0).then(places).into_iter().flatten().flatten()
}
