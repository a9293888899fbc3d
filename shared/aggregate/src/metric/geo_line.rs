//! `geo_line`: a group's points in order, as a GeoJSON line.

use serde_json::{Value, json};
use sluicer_error::{Error, Result};
use sluicer_mapping::{GeoPoint, Stored};

use super::Metric;
use crate::codec::damaged;
use crate::compile::Request;
use crate::json::Json;
use crate::key::{self, Direction};
use crate::level::{Aggregation, Deduced};
use crate::outcome::{Compound, Outcome};
use crate::scan::{Scan, Selection};
use crate::sort::parse_direction;
use crate::source::{Accept, Source};
use crate::store::{Counts, Group, Tops};

const MAX_SIZE: usize = 10_000;

struct GeoLine {
    point: Source,
    sort: Source,
    direction: Direction,
    size: usize,
    include_sort: bool,
}

pub(crate) fn build(request: &mut Request) -> Result<Aggregation> {
    let mut read = |key, accept| request.required(key).and_then(|body| request.within(body, |it| it.source(accept)));
    let (point, sort) = (read("point", Accept::Points)?, read("sort", Accept::Numbers)?);
    let descending = request.options.string("sort_order")?.map_or(Ok(false), |order| parse_direction(&order))?;
    let size = request.positive("size")?.unwrap_or(MAX_SIZE);
    if size > MAX_SIZE {
        return Err(request.invalid(format_args!("[size] must not be more than [{MAX_SIZE}] but was [{size}]")));
    }
    let include_sort = request.options.bool("include_sort")?.unwrap_or(false);
    let line = GeoLine { point, sort, direction: Direction { descending, missing_last: true }, size, include_sort };
    Ok(line.into_aggregation(request.kind, Deduced::Type("geo_shape")))
}

impl Metric for GeoLine {
    type State = (Counts, Tops);

    fn start(&self) -> Self::State {
        (Counts::default(), Tops::new(self.size))
    }

    fn update(&self, (counts, tops): &mut Self::State, scan: &Scan, selection: Selection) -> Result<()> {
        let (points, sorts) = (self.point.read(scan, selection.rows)?, self.sort.read(scan, selection.rows)?);
        let [point_runs, sort_runs] = [&points, &sorts].map(|read| read.owners.runs(selection.rows.len()));
        let (mut groups, mut keys) = (Vec::new(), Vec::new());
        for (position, &group) in selection.groups.iter().enumerate() {
            let (point, sort) = (point_runs.of(position), sort_runs.of(position));
            if point.len() > 1 || sort.len() > 1 {
                return Err(Error::illegal_argument("[geo_line] found several points or sort values in one document"));
            }
            for (point, sort) in point.zip(sort) {
                let mut key = Vec::new();
                self.direction.write(Some(&Stored::Double(sorts.double(sort))), &mut key);
                self.direction.write(Some(&points.get(point)), &mut key);
                groups.push(group);
                keys.push(key);
            }
        }
        counts.add(&groups);
        tops.add(&groups, |at| &keys[at], |_| Ok([0_u8; 0]))
    }

    fn finish(&self, (counts, tops): &Self::State, group: Group) -> Result<Outcome<'_>> {
        let (mut coordinates, mut sort_values) = (Vec::new(), Vec::new());
        for entry in tops.get(group) {
            let [Some(Stored::Double(sort)), Some(Stored::Long(point))] = key::read(&entry.key)?[..] else {
                return Err(damaged());
            };
            let point = GeoPoint::unpack(point);
            coordinates.push([point.lon, point.lat].map(|degrees| (degrees * 1e6).round() / 1e6));
            sort_values.push(sort);
        }
        let geometry = match coordinates[..] {
            [] => Value::Null,
            [point] => json!({"type": "Point", "coordinates": point}),
            _ => json!({"type": "LineString", "coordinates": coordinates}),
        };
        let mut properties = json!({"complete": counts.get(group) <= self.size as u64});
        if self.include_sort {
            properties["sort_values"] = sort_values.into();
        }
        Ok(Outcome::Compound(Box::new(Line { geometry, properties })))
    }
}

struct Line {
    geometry: Value,
    properties: Value,
}

impl Compound for Line {
    fn write_reply(&self, out: &mut Json) {
        out.key("type").text("Feature").key("geometry").value(&self.geometry).key("properties").value(&self.properties);
    }

    fn write_summary(&self, out: &mut Json) {
        out.value(&self.geometry);
    }
}
