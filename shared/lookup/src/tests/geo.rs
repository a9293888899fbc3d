use std::collections::HashSet;

use rand::prelude::*;
use serde_json::{Value as Json, json};

use super::Table;
use crate::Relation::{self, Contains, Disjoint, Intersects, Within};

/// Shapes whose edges lie on a grid. One covers another exactly if it has all the other's points at half steps.
struct Grid {
    origin: [f64; 2],
    step: f64,
    random: StdRng,
}

type Samples = HashSet<[i32; 2]>;

impl Grid {
    fn position(&self, x: i32, y: i32) -> Json {
        let lon = self.origin[0] + f64::from(x) * self.step;
        json!([if lon > 180.0 { lon - 360.0 } else { lon }, self.origin[1] + f64::from(y) * self.step])
    }

    fn ring(&self, [west, south, east, north]: [i32; 4]) -> Json {
        [(west, south), (east, south), (east, north), (west, north), (west, south)]
            .map(|(x, y)| self.position(x, y))
            .into()
    }

    /// A point, a line from south to north, a box, or a box with a hole.
    fn part(&mut self) -> (Json, Samples) {
        let [west, south, width, height, kind] =
            [0..14, 0..14, 1..9, 1..9, 0..6].map(|range| self.random.random_range(range));
        let (east, north) =
            (if kind < 2 { west } else { west + width }, if kind == 0 { south } else { south + height });
        let mut samples: Samples =
            (2 * west..=2 * east).flat_map(|x| (2 * south..=2 * north).map(move |y| [x, y])).collect();
        let mut rings = vec![self.ring([west, south, east, north])];
        if kind == 2 && width > 2 && height > 2 {
            rings.push(self.ring([west + 1, south + 1, east - 1, north - 1]));
            samples
                .retain(|&[x, y]| x <= 2 * west + 2 || x >= 2 * east - 2 || y <= 2 * south + 2 || y >= 2 * north - 2);
        }
        let ends = [self.position(west, south), self.position(east, north)];
        let shape = match kind {
            0 => json!({"type": "Point", "coordinates": ends[0]}),
            1 => json!({"type": "LineString", "coordinates": ends}),
            _ => json!({"type": "Polygon", "coordinates": rings}),
        };
        (shape, samples)
    }

    fn shape(&mut self) -> (Json, Samples) {
        let parts = *[1, 1, 1, 4].choose(&mut self.random).unwrap();
        let (shapes, samples): (Vec<_>, Vec<_>) = (0..parts).map(|_| self.part()).unzip();
        (json!({"type": "GeometryCollection", "geometries": shapes}), samples.into_iter().flatten().collect())
    }
}

#[test]
fn every_relation_matches_a_scan() {
    let places = [
        ([13.3, 52.4], 0.001),
        ([-10.0, -10.0], 1.0),
        ([170.0, 60.0], 1.0),
        ([179.9, -0.1], 0.01),
        ([140.0, -90.0], 4.0),
    ];
    for (seed, (origin, step)) in (0..).zip(places) {
        let mut grid = Grid { origin, step, random: StdRng::seed_from_u64(seed) };
        let (rows, samples): (Vec<_>, Vec<_>) =
            (0..90).map(|n| (n, grid.shape())).map(|(n, (at, samples))| (json!({"n": n, "at": at}), samples)).unzip();
        let (table, rows) = Table::edited(&[("at", json!({"type": "geo_shape"}))], &rows);
        let mut found = [0; 4];
        for max_matches in [128, 128, 2].repeat(15) {
            let (shape, asked) = grid.shape();
            for (relation, found) in [Intersects, Disjoint, Within, Contains].into_iter().zip(&mut found) {
                let holds = |n: &u64| match (relation, &samples[*n as usize]) {
                    (Intersects, row) => !row.is_disjoint(&asked),
                    (Disjoint, row) => row.is_disjoint(&asked),
                    (Within, row) => row.is_subset(&asked),
                    (Contains, row) => row.is_superset(&asked),
                };
                let expected: Vec<_> =
                    rows.iter().rev().filter_map(|row| row["n"].as_u64()).filter(holds).take(max_matches).collect();
                let answer = table.try_find(std::slice::from_ref(&shape), max_matches, relation).unwrap();
                assert_eq!(answer, expected, "{relation:?} {shape}");
                *found += answer.len();
            }
        }
        assert!(found.iter().all(|count| *count > 10), "{found:?}");
    }
}

#[test]
fn points_in_triangles_match_a_scan() {
    let mut random = StdRng::seed_from_u64(9);
    let mut corner = || [0; 2].map(|_| random.random_range(-12..=12i32));
    let side = |[x1, y1]: [i32; 2], [x2, y2]: [i32; 2], [x, y]: [i32; 2]| (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1);
    let triangles: Vec<_> =
        (0..100).map(|_| [corner(), corner(), corner()]).filter(|[a, b, c]| side(*a, *b, *c) != 0).collect();
    let degrees = |point: [i32; 2]| point.map(|steps| f64::from(steps) * 0.1);
    let row = |(n, [a, b, c]): (usize, &[[i32; 2]; 3])| json!({"n": n, "at": {"type": "Polygon", "coordinates": [([*a, *b, *c, *a].map(degrees))]}});
    let table =
        Table::new(&[("at", json!({"type": "geo_shape"}))], &triangles.iter().enumerate().map(row).collect::<Vec<_>>());
    for point in (0..400).map(|_| corner()) {
        let has_point = |n: &u64| {
            let [a, b, c] = triangles[*n as usize];
            [(a, b), (b, c), (c, a)].iter().all(|(from, to)| side(*from, *to, point) * side(a, b, c) >= 0)
        };
        let expected: Vec<_> = (0..triangles.len() as u64).rev().filter(has_point).collect();
        assert_eq!(table.find(&[json!(degrees(point))], 128), expected, "{point:?}");
    }
    assert_eq!(table.answered_together.get(), 800);
}

#[test]
fn shapes_come_in_every_form_and_may_cross_the_antimeridian() {
    let shapes = [
        json!({"type": "envelope", "coordinates": [[170, 10], [-170, -10]]}),
        json!("MULTIPOLYGON(((175 0, 180 0, 180 5, 175 5, 175 0)), ((-180 0, -175 0, -175 5, -180 5, -180 0)))"),
        json!("BBOX(-180, 180, 90, -90)"),
        json!("LINESTRING(0 0, 10 10)"),
    ];
    let rows: Vec<_> = shapes.iter().zip(0..).map(|(at, n)| json!({"n": n, "at": at})).collect();
    let table = Table::new(&[("at", json!({"type": "geo_shape"}))], &rows);
    let cases: [(Json, Relation, &[u64]); 11] = [
        (json!([-179, 1]), Intersects, &[2, 1, 0]),
        (json!({"lat": 1, "lon": 180}), Contains, &[2, 1, 0]),
        (json!("8,171"), Intersects, &[2, 0]),
        (json!("POINT(5 5)"), Intersects, &[3, 2]),
        (json!([0, 90]), Intersects, &[2]),
        (json!([[5, 5], "8,171"]), Intersects, &[3, 2, 0]),
        (json!([[5, 5], "8,171"]), Contains, &[2]),
        (json!("LINESTRING(0 10, 10 0)"), Disjoint, &[1, 0]),
        (json!("BBOX(178, -178, 2, 1)"), Contains, &[2, 1, 0]),
        (json!("BBOX(160, -160, 20, -20)"), Within, &[1, 0]),
        (json!([]), Disjoint, &[]),
    ];
    for (asked, relation, expected) in cases {
        assert_eq!(
            table.try_find(std::slice::from_ref(&asked), 8, relation).unwrap(),
            expected,
            "{relation:?} {asked}"
        );
    }
    assert_eq!(table.try_find(&[json!([0, 91])], 1, Intersects).unwrap_err().reason(), "illegal latitude value [91.0]");
}

#[test]
fn a_point_finds_each_box_that_it_is_in_or_on() {
    for (seed, (origin, step)) in (0..).zip([([0.0, 0.0], 0.0003), ([179.5, 3.0], 0.02), ([100.0, -80.0], 2.0)]) {
        let mut grid = Grid { origin, step, random: StdRng::seed_from_u64(seed) };
        let mut bounds = || {
            let [west, south, width, height] =
                [0..50, 0..50, 1..25, 1..25].map(|range| grid.random.random_range(range));
            [west, south, west + width, south + height]
        };
        let boxes: Vec<_> = (0..100).map(|_| bounds()).collect();
        let row = |(n, own): (usize, &_)| json!({"n": n, "at": {"type": "Polygon", "coordinates": [grid.ring(*own)]}});
        let table =
            Table::new(&[("at", json!({"type": "geo_shape"}))], &Vec::from_iter(boxes.iter().enumerate().map(row)));
        for (x, y) in (0..75).flat_map(|x| (0..75).step_by(4).map(move |y| (x, y))) {
            let has = |[west, south, east, north]: [i32; 4]| (west..=east).contains(&x) && (south..=north).contains(&y);
            let expected: Vec<_> = (0..100).rev().filter(|n| has(boxes[*n as usize])).collect();
            assert_eq!(table.find(&[grid.position(x, y)], 128), expected, "{x}, {y} from {origin:?}");
        }
    }
}

#[test]
fn four_corners_are_not_enough_for_a_box() {
    let rings =
        ["0 0, 4 0, 4 4, 0 4", "0 0, 0 4, 4 4, 4 0", "0 0, 4 0, 4 4, 2 4", "0 0, 2 4, 4 4, 4 0", "0 2, 2 0, 4 2, 2 4"];
    let row = |(ring, n): (&str, u32)| json!({"n": n, "at": format!("POLYGON(({ring}, {}))", &ring[..3])});
    let table =
        Table::new(&[("at", json!({"type": "geo_shape"}))], &Vec::from_iter(rings.into_iter().zip(0..).map(row)));
    assert_eq!(table.find(&[json!([0.5, 3.5])], 8), [1, 0]);
    assert_eq!(table.find(&[json!([2, 2])], 8), [4, 3, 2, 1, 0]);
}

#[test]
fn rewritten_rows_are_found_where_they_were() {
    // The long row is shared by its four cells.
    let row = |(n, length): (u32, usize)| json!({"n": n, "at": "BBOX(-1, 1, 1, -1)", "text": "x".repeat(length)});
    let mut table = Table::new(&[("at", json!({"type": "geo_shape"}))], &[(1, 0), (2, 3000)].map(row));
    let renumber =
        |out: &mut Vec<u8>, row: &[u8]| out.extend(str::from_utf8(row).unwrap().replacen(':', ":7", 1).bytes());
    table.blocks.iter_mut().for_each(|block| *block = crate::rewrite_rows(block, renumber).unwrap());
    for asked in [json!([0.5, -0.5]), json!("BBOX(-9, 9, 9, -9)")] {
        assert_eq!(table.find(&[asked], 8), [72, 71]);
    }
}

#[test]
fn a_point_finds_boxes_of_every_size() {
    let row = |n: i32| {
        let far = 0.001 * 4f64.powi(n);
        let ring = [[0.0, 0.0], [far, 0.0], [far, far], [0.0, far], [0.0, 0.0]];
        json!({"n": n, "at": {"type": "Polygon", "coordinates": [ring]}})
    };
    let table = Table::new(&[("at", json!({"type": "geo_shape"}))], &Vec::from_iter((0..9).map(row)));
    for smallest in 0..9 {
        let point = [0.0005 * 4f64.powi(smallest); 2];
        assert_eq!(table.find(&[json!(point)], 128), Vec::from_iter((smallest as u64..9).rev()));
    }
    assert_eq!(table.answered_together.get(), 2 * 9);
}
