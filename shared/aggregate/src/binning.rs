//! Maps values to the bins of a histogram or a map grid, for those aggregations and for `group_by` alike.

use std::f64::consts::PI;

use serde_json::{Value, json};
use sluicer_datetime::{Interval, Rounding, Unit, parse_offset};
use sluicer_error::Result;
use sluicer_mapping::{GeoPoint, Stored};

use crate::compile::Request;
use crate::key::{double_to_word, long_to_word, word_to_double, word_to_long};
use crate::scan::Scan;
use crate::source::{Source, Values};

/// Bins along a line. A bin is named by the word of its start.
#[derive(Clone, Copy)]
pub(crate) enum Bins {
    Numbers { width: f64, offset: f64 },
    Dates(Rounding),
}

impl Bins {
    pub fn parse_numbers(request: &mut Request) -> Result<Self> {
        let width = request.options.f64("interval")?.filter(|width| *width > 0.0 && width.is_finite());
        let width = width.ok_or_else(|| request.invalid("[interval] must be greater than 0"))?;
        let offset = request.options.f64("offset")?.unwrap_or(0.0);
        if !offset.is_finite() {
            return Err(request.invalid("[offset] must be finite"));
        }
        Ok(Self::Numbers { width, offset })
    }

    /// Also gives the interval and the offset.
    pub fn parse_dates(request: &mut Request, source: &Source) -> Result<(Self, Interval, i64)> {
        let options = &mut request.options;
        let interval = match (options.string("calendar_interval")?, options.string("fixed_interval")?) {
            (Some(text), None) => Interval::calendar(&text)?,
            (None, Some(text)) => Interval::fixed(&text)?,
            _ => return Err(request.invalid("exactly one of [calendar_interval] and [fixed_interval] must be set")),
        };
        let offset = options.string("offset")?.map_or(Ok(0), |text| text.parse().or_else(|_| parse_offset(&text)))?;
        Ok((Self::Dates(Rounding::new(interval, source.zone, offset)), interval, offset))
    }

    #[inline]
    pub fn of(self, value: f64) -> u64 {
        match self {
            // Adding zero turns a negative zero into a positive one.
            Self::Numbers { width, offset } => {
                double_to_word(((value - offset) / width).floor() * width + offset + 0.0)
            }
            Self::Dates(rounding) => long_to_word(rounding.round(value as i64)),
        }
    }

    pub fn next(self, bin: u64) -> u64 {
        match self {
            Self::Numbers { width, .. } => self.of(word_to_double(bin) + width + width / 2.0),
            Self::Dates(rounding) => long_to_word(rounding.next(word_to_long(bin))),
        }
    }

    pub fn start(self, bin: u64) -> Stored<'static> {
        match self {
            Self::Numbers { .. } => Stored::Double(word_to_double(bin)),
            Self::Dates(_) => Stored::Long(word_to_long(bin)),
        }
    }

    /// The bin of each value.
    pub fn assign(self, source: &Source, scan: &Scan, rows: &[u32]) -> Result<Values<u64>> {
        let Self::Dates(rounding) = self else { return Ok(source.doubles(scan, rows)?.map(|value| self.of(value))) };
        let times = source.longs(scan, rows)?;
        let mut calendars = scan.calendars.borrow_mut();
        let own = calendars.iter().position(|calendar| calendar.rounding == rounding).unwrap_or_else(|| {
            calendars.push(Calendar { rounding, starts: Vec::new() });
            calendars.len() - 1
        });
        Ok(calendars[own].assign(times))
    }
}

/// The starts of some consecutive bins. Searching them is much faster than the arithmetic of calendars and zones.
pub(crate) struct Calendar {
    rounding: Rounding,
    starts: Vec<i64>,
}

impl Calendar {
    fn assign(&mut self, times: Values<i64>) -> Values<u64> {
        let (first, last) = times.items.iter().fold((i64::MAX, i64::MIN), |(min, max), &at| (min.min(at), max.max(at)));
        if times.items.is_empty() || self.cover(first, last, times.items.len() / 4) {
            // Rows mostly come in order of time, so a row is mostly in the bin of the one before.
            let mut bin = 0..0;
            times.map(|time| {
                if !bin.contains(&time) {
                    let next = self.starts.partition_point(|&start| start <= time);
                    bin = self.starts[next - 1]..self.starts[next];
                }
                long_to_word(bin.start)
            })
        } else {
            times.map(|time| long_to_word(self.rounding.round(time)))
        }
    }

    /// Lists the bins from `first` to `last` and a little beyond, unless there are more than about `most`.
    fn cover(&mut self, first: i64, last: i64, most: usize) -> bool {
        let covers = |starts: &[i64]| matches!(starts, [start, .., end] if *start <= first && last < *end);
        if covers(&self.starts) {
            return true;
        }
        let span = last.saturating_sub(first);
        let width = self.rounding.next(first).saturating_sub(self.rounding.round(first)).max(1);
        if span / width >= most as i64 {
            return false;
        }
        let (start, end) = (self.rounding.round(first.saturating_sub(span / 16)), last.saturating_add(span / 16));
        let starts = std::iter::successors(Some(start), |&start| (start <= end).then(|| self.rounding.next(start)));
        self.starts = starts.take(2 * most + 2).collect();
        covers(&self.starts)
    }
}

/// The length of a `unit` such as `day` or `5m`.
pub(crate) fn unit_millis(text: &str) -> Result<i64> {
    Interval::calendar(text).or_else(|_| Interval::fixed(text)).map(interval_millis)
}

/// Java's months and years have their average length.
pub(crate) fn interval_millis(interval: Interval) -> i64 {
    const YEAR: i64 = 31_556_952_000;
    match interval {
        Interval::Calendar(Unit::Year) => YEAR,
        Interval::Calendar(Unit::Quarter) => YEAR / 4,
        Interval::Calendar(Unit::Month) => YEAR / 12,
        Interval::Calendar(unit) => unit.millis(),
        Interval::Fixed(millis) => millis,
    }
}

/// The cells of a map, at some precision.
#[derive(Clone, Copy)]
pub(crate) enum Grid {
    Geohash(u32),
    Geotile(u32),
}

const MAX_ZOOM: u32 = 29;
const MAX_GEOHASH: u32 = 12;

impl Grid {
    pub fn parse_geotile(request: &mut Request) -> Result<Self> {
        match request.options.i64("precision")?.unwrap_or(7) {
            zoom if (0..=MAX_ZOOM.into()).contains(&zoom) => Ok(Self::Geotile(zoom as u32)),
            zoom => {
                Err(request.options.error(format_args!("[precision] must be from 0 to {MAX_ZOOM}, but is [{zoom}]")))
            }
        }
    }

    pub fn parse_geohash(request: &mut Request) -> Result<Self> {
        let text = request.options.string("precision")?.unwrap_or_else(|| "5".into());
        let length = text.parse().ok().or_else(|| crate::geo::parse_distance(&text).map(geohash_length_within));
        let wrong =
            || request.options.error(format_args!("[precision] must be from 1 to {MAX_GEOHASH}, but is [{text}]"));
        length.filter(|length| (1..=MAX_GEOHASH).contains(length)).map(Self::Geohash).ok_or_else(wrong)
    }

    /// The column and the row of a point's cell.
    #[inline]
    pub fn position(self, point: GeoPoint) -> (u64, u64) {
        let step = |fraction: f64, bits: u32| ((fraction * (1u64 << bits) as f64) as u64).min((1 << bits) - 1);
        let east = (point.lon + 180.0) / 360.0;
        match self {
            Self::Geohash(length) => {
                (step(east, (5 * length).div_ceil(2)), step((point.lat + 90.0) / 180.0, 5 * length / 2))
            }
            Self::Geotile(zoom) => {
                let sine = point.lat.to_radians().sin();
                (step(east, zoom), step(0.5 - ((1.0 + sine) / (1.0 - sine)).ln() / (4.0 * PI), zoom))
            }
        }
    }

    #[inline]
    pub fn cell(self, (column, row): (u64, u64)) -> u64 {
        match self {
            // A geohash starts with a bit of longitude, so its length decides which kind it ends with.
            Self::Geohash(length) if length % 2 == 1 => spread_bits(column) | spread_bits(row) << 1,
            Self::Geohash(_) => spread_bits(column) << 1 | spread_bits(row),
            Self::Geotile(_) => column << MAX_ZOOM | row,
        }
    }

    pub fn name(self, cell: u64) -> String {
        const DIGITS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        match self {
            Self::Geohash(length) => {
                (0..length).rev().map(|at| DIGITS[(cell >> (5 * at)) as usize % 32] as char).collect()
            }
            Self::Geotile(zoom) => format!("{zoom}/{}/{}", cell >> MAX_ZOOM, cell % (1 << MAX_ZOOM)),
        }
    }

    /// A tile as a GeoJSON polygon.
    pub fn outline(self, cell: u64) -> Value {
        let Self::Geotile(zoom) = self else { return self.name(cell).into() };
        let edges = |index: u64| [index, index + 1].map(|edge| edge as f64 / (1u64 << zoom) as f64);
        let [west, east] = edges(cell >> MAX_ZOOM).map(|x| x * 360.0 - 180.0);
        let [north, south] = edges(cell % (1 << MAX_ZOOM)).map(|y| (PI * (1.0 - 2.0 * y)).sinh().atan().to_degrees());
        let ring = [[east, south], [west, south], [west, north], [east, north], [east, south]];
        json!({"type": "polygon", "coordinates": [ring]})
    }

    /// The cell of a tile named `zoom/x/y`.
    pub fn parse_tile(self, name: &str) -> Option<u64> {
        let numbers = name.split('/').map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>()?;
        let [_, column, row] = numbers[..] else { return None };
        Some(self.cell((column.into(), row.into())))
    }
}

/// Moves bit `n` to bit `2n`.
#[inline]
fn spread_bits(bits: u64) -> u64 {
    let steps = [16, 8, 4, 2, 1];
    steps.into_iter().fold(bits, |bits, shift| (bits | bits << shift) & (u64::MAX / ((1 << shift) + 1)))
}

/// The shortest geohash whose cells have a diagonal of at most `meters`.
fn geohash_length_within(meters: f64) -> u32 {
    const EQUATOR: f64 = 2.0 * PI * 6_378_137.0;
    const POLE_TO_POLE: f64 = PI * 6_356_752.314_245;
    let ratio = 1.0 + POLE_TO_POLE / EQUATOR;
    let parts = (EQUATOR / (meters * meters / (ratio * ratio)).sqrt()).ceil();
    let level = parts.log2().ceil() as u32;
    (level / 5 * 2).saturating_add(match level % 5 {
        0 => 0,
        1..=3 => 1,
        _ => 2,
    })
}
