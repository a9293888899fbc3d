//! Groups rows by several sources at once, for `composite`, `multi_terms` and a transform's `group_by`.

use serde_json::Value;
use sluicer_error::{Error, Result};
use sluicer_mapping::Stored;

use crate::binning::{Bins, Grid};
use crate::compile::{Compiler, Request, only_member};
use crate::format::Format;
use crate::geo::Area;
use crate::json::Json;
use crate::key::Direction;
use crate::level::Deduced;
use crate::scan::Scan;
use crate::sort::is_descending;
use crate::source::{Accept, DictionaryMemo, REFUSED, Read, Source, ValueType, Values};
use crate::store::Interner;

const PENDING_BYTES: usize = 32 << 10;

enum Binning {
    Terms,
    Bins(Bins),
    Tiles(Area),
}

pub(crate) struct KeySource {
    pub name: String,
    pub source: Source,
    binning: Binning,
    direction: Direction,
    missing_bucket: bool,
    /// Whether dates show as text. They are milliseconds otherwise.
    formats_dates: bool,
}

impl KeySource {
    pub fn terms(source: Source) -> Self {
        let (name, direction) = (String::new(), Direction::default());
        Self { name, source, binning: Binning::Terms, direction, missing_bucket: false, formats_dates: true }
    }

    /// Reads a definition such as `{"terms": {"field": "a"}}`.
    pub fn parse(name: String, definition: Value, compiler: &mut Compiler) -> Result<Self> {
        let members = sluicer_document::Options::new("parsing_exception", &name, definition)?.into_rest();
        let (kind, body) = only_member(&name, members)?;
        let kinds = ["terms", "histogram", "date_histogram", "geotile_grid"];
        let Some(kind) = kinds.into_iter().find(|known| *known == kind) else {
            return Err(Error::invalid("parsing_exception", format!("invalid source type [{kind}] in [{name}]")));
        };
        let formats_dates = !body["format"].is_null();
        let mut request = Request::new(&name, kind, body, compiler)?;
        let (source, binning) = Self::parse_binning(&mut request)?;
        let descending = is_descending(&mut request.options)?.unwrap_or(false);
        let missing_bucket = request.options.bool("missing_bucket")?.unwrap_or(false);
        let missing_last = match request.options.string("missing_order")?.as_deref() {
            None | Some("default") => descending,
            Some(_) if !missing_bucket => return Err(request.invalid("[missing_order] needs [missing_bucket]")),
            Some("first") => false,
            Some("last") => true,
            Some(other) => return Err(request.invalid(format_args!("unknown [missing_order] [{other}]"))),
        };
        request.finish()?;
        let direction = Direction { descending, missing_last };
        Ok(Self { name, source, binning, direction, missing_bucket, formats_dates })
    }

    pub fn formatting_dates(self, formats_dates: bool) -> Self {
        Self { formats_dates, ..self }
    }

    fn parse_binning(request: &mut Request) -> Result<(Source, Binning)> {
        Ok(match request.kind {
            "terms" => (request.source(Accept::Terms)?, Binning::Terms),
            "histogram" => (request.source(Accept::Numbers)?, Binning::Bins(Bins::parse_numbers(request)?)),
            "date_histogram" => {
                let source = request.source(Accept::Dates)?;
                let (bins, ..) = Bins::parse_dates(request, &source)?;
                (source, Binning::Bins(bins))
            }
            _ => {
                let grid = Grid::parse_geotile(request)?;
                (request.source(Accept::Points)?, Binning::Tiles(Area::parse(grid, request)?))
            }
        })
    }

    fn read(&self, scan: &Scan, rows: &[u32]) -> Result<Read> {
        Ok(match &self.binning {
            Binning::Terms => self.source.read(scan, rows)?,
            Binning::Bins(bins) => {
                Read::made(bins.assign(&self.source, scan, rows)?.map(|bin| bins.start(bin)), ValueType::Double)
            }
            Binning::Tiles(area) => Read::made(
                area.assign(&self.source, scan, rows)?.map(|cell| Stored::Long(cell as i64)),
                ValueType::Long,
            ),
        })
    }

    pub fn show(&self, value: Option<&Stored>) -> Value {
        self.show_with(value, self.formats_dates)
    }

    pub fn show_with(&self, value: Option<&Stored>, formats_dates: bool) -> Value {
        let is_date =
            self.source.value_type == ValueType::Date || matches!(self.binning, Binning::Bins(Bins::Dates(_)));
        match (&self.binning, value) {
            (_, None) => Value::Null,
            (Binning::Tiles(area), Some(Stored::Long(cell))) => area.grid.name(*cell as u64).into(),
            (_, Some(value)) if is_date && !formats_dates => self.source.key(value),
            (_, Some(value)) => self.source.display(value),
        }
    }

    /// Appends the key of a value that [`KeySource::show`] could have given.
    pub fn write_shown(&self, shown: &Value, key: &mut Vec<u8>) -> Result<()> {
        let wrong = || Error::illegal_argument(format!("Invalid value for [after.{}]: [{shown}]", self.name));
        let value = match &self.binning {
            _ if shown.is_null() => self.missing_bucket.then_some(None).ok_or_else(wrong)?,
            Binning::Terms => Some(self.source.parse(shown)?),
            Binning::Bins(Bins::Numbers { .. }) => Some(Stored::Double(self.source.parse_number(shown)?)),
            Binning::Bins(Bins::Dates(_)) => Some(Stored::Long(self.source.parse_number(shown)? as i64)),
            Binning::Tiles(area) => {
                Some(Stored::Long(shown.as_str().and_then(|name| area.grid.parse_tile(name)).ok_or_else(wrong)? as i64))
            }
        };
        self.direction.write(value.as_ref(), key);
        Ok(())
    }

    /// The mapping of the key in a transform's row.
    pub fn deduced(&self) -> Deduced {
        match self.binning {
            Binning::Tiles(_) => Deduced::Type("geo_shape"),
            Binning::Bins(Bins::Dates(_)) if self.source.value_type != ValueType::Date => Deduced::Type("date"),
            // An integer field would cut the fraction off a bin's start.
            Binning::Bins(Bins::Numbers { width, offset })
                if width.fract() != 0.0 || offset.fract() != 0.0 || self.source.value_type != ValueType::Long =>
            {
                self.source
                    .deduced()
                    .filter(|_| self.source.value_type == ValueType::Double)
                    .unwrap_or(Deduced::Type("double"))
            }
            Binning::Terms if !self.source.has_script() => self.source.deduced().unwrap_or(Deduced::Type("keyword")),
            _ => self.source.deduced().unwrap_or(Deduced::Dynamic),
        }
    }

    /// The key in a transform's row: a tile is its outline, and a whole bin of an integer field has no fraction.
    pub fn write_summary(&self, value: Option<&Stored>, out: &mut Json) {
        match (&self.binning, value) {
            (_, Some(Stored::Text(text))) => out.text(text),
            (Binning::Tiles(area), Some(Stored::Long(cell))) => out.value(&area.grid.outline(*cell as u64)),
            (_, Some(Stored::Double(start)))
                if matches!(self.source.format, Format::Integer) && start.fract() == 0.0 =>
            {
                out.integer(*start as i64)
            }
            (Binning::Bins(Bins::Numbers { .. }), Some(start)) => out.value(&self.source.key(start)),
            _ => out.value(&self.show(value)),
        };
    }
}

/// Keys that wait for their numbers, end to end.
#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Pending {
    #[inline]
    fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    /// Moves the keys into `known`, and appends the id of each to `ids`, or `REFUSED`.
    fn number(&mut self, known: &mut Interner, admits: &impl Fn(&[u8], &Interner) -> bool, ids: &mut Vec<u32>) {
        let (mut start, first, mut admitted) = (0, ids.len(), Vec::with_capacity(self.ends.len()));
        for end in self.ends.drain(..) {
            let key = Some(&self.bytes[std::mem::replace(&mut start, end)..end]).filter(|key| admits(key, known));
            ids.push(key.map_or(REFUSED, |_| 0));
            admitted.extend(key);
        }
        let waiting = ids[first..].iter_mut().filter(|id| **id != REFUSED);
        waiting.zip(known.intern_all(&admitted)).for_each(|(place, id)| *place = id);
        self.bytes.clear();
    }
}

/// Gives the ids in `known` of each row's keys: one for every combination of its values. `admits` may turn a key down,
/// for good.
///
/// Also counts the rows that lack a value for some source, and so have no key.
pub(crate) fn assign(
    sources: &[KeySource],
    (scan, rows): (&Scan, &[u32]),
    (known, dictionary): (&mut Interner, &mut DictionaryMemo),
    admits: impl Fn(&[u8], &Interner) -> bool,
) -> Result<(Values<u64>, u64)> {
    let mut reads = sources.iter().map(|source| source.read(scan, rows)).collect::<Result<Vec<_>>>()?;
    let (mut pending, mut ids) = (Pending::default(), Vec::new());
    if let [source] = sources {
        let keyless = (rows.len() - reads[0].owners.distinct_count()) as u64;
        let number = |words: &[&[u8]]| {
            words.iter().for_each(|word| pending.push(|out| source.direction.write_text(word, out)));
            pending.number(known, &admits, &mut ids);
            std::mem::take(&mut ids)
        };
        if (keyless == 0 || !source.missing_bucket)
            && let Some(items) = dictionary.number(&reads[0], number)
        {
            return Ok((admitted(Values { items, owners: reads.remove(0).owners }), keyless));
        }
    }
    let runs: Vec<_> = reads.iter().map(|read| read.owners.runs(rows.len())).collect();
    let (mut places, mut keyless) = (Values::with_capacity(rows.len()), 0);
    for position in 0..rows.len() {
        let choices = sources.iter().zip(&runs).map(|(by, runs)| runs.of(position).len().max(by.missing_bucket.into()));
        let combinations = choices.fold(1, usize::saturating_mul);
        if combinations > 1 {
            scan.limit.check_values(combinations.saturating_add(places.items.len()))?;
        }
        keyless += u64::from(combinations == 0);
        for mut combination in 0..combinations {
            pending.push(|key| {
                for ((source, read), runs) in sources.iter().zip(&reads).zip(&runs) {
                    let mut run = runs.of(position);
                    if run.len() > 1 {
                        (run.start, combination) = (run.start + combination % run.len(), combination / run.len());
                    }
                    source.direction.write(run.next().map(|at| read.get(at)).as_ref(), key);
                }
            });
            places.extend(position, [()]);
            if pending.bytes.len() > PENDING_BYTES {
                pending.number(known, &admits, &mut ids);
            }
        }
    }
    pending.number(known, &admits, &mut ids);
    Ok((admitted(Values { items: ids.into_iter().map(u64::from).collect(), owners: places.owners }), keyless))
}

fn admitted(ids: Values<u64>) -> Values<u64> {
    let refused = u64::from(REFUSED);
    if ids.items.contains(&refused) { ids.flat_map(|id| (id != refused).then_some(id)) } else { ids }.distinct()
}
