//! Works out each column's type and notation from the shapes of its cells.
//!
//! A survey keeps the first example of each shape, so surveys of pieces merge into that of the file, and every doubt
//! and note can quote a line.

use sluicer_error::{Error, Result};

use super::shape::Shape::{self, *};
use crate::batch::{shown, unreadable};
use crate::value::{Marks, Notation, Reading, serial};
use crate::{BadRow, Column, ColumnType, DateOrder};

const NUMBERS: &[Shape] = &[
    Integer,
    WideInteger,
    Exponent,
    PointFraction,
    PointInteger,
    CommaFraction,
    CommaInteger,
    DoubtfulPoint,
    DoubtfulComma,
    DateOrInteger,
];
const DATES: &[Shape] = &[Date, DateOrInteger, DayFirst, MonthFirst, DoubtfulOrder];
const POINTS: &[Shape] = &[PointFraction, PointInteger];
const COMMAS: &[Shape] = &[CommaFraction, CommaInteger];
const EXAMPLE_CHARACTERS: usize = 100;
/// One cell of text settles a column's type, but it takes a few to tell a column of text from a few strays.
const ENOUGH_TEXTS: u64 = 20;

#[derive(Clone)]
struct Example {
    shape: Shape,
    line: u64,
    text: String,
}

/// What one column holds.
#[derive(Clone)]
pub struct Survey {
    name: String,
    declared: Option<ColumnType>,
    /// In the order of their lines.
    examples: Vec<Example>,
    counts: [u64; Shape::COUNT],
    has_time: bool,
    /// `None` unless the column is meant for dates, and each of its numbers could be one of Excel's.
    serials: Option<Serials>,
}

#[derive(Clone, Copy, Default)]
struct Serials {
    latest: f64,
    has_time: bool,
}

impl Serials {
    fn and(self, other: Self) -> Self {
        Self { latest: self.latest.max(other.latest), has_time: self.has_time || other.has_time }
    }
}

/// What a file says about its decimal mark, for a column that does not show its own.
#[derive(Clone, Copy)]
pub struct Custom {
    delimiter: u8,
    has_points: bool,
    has_commas: bool,
}

impl Custom {
    pub fn of(surveys: &[Survey], delimiter: u8) -> Self {
        let numeric = || surveys.iter().filter(|survey| survey.declared.is_some() || survey.only(NUMBERS));
        let shows = |shapes| numeric().any(|survey| survey.first(shapes).is_some());
        Self { delimiter, has_points: shows(POINTS), has_commas: shows(COMMAS) }
    }
}

impl Survey {
    pub fn new(name: &str, declared: Option<ColumnType>) -> Self {
        let is_for_dates = declared.map_or_else(|| serial::says_date(name), ColumnType::is_temporal);
        let serials = is_for_dates.then(Serials::default);
        Self { name: name.to_owned(), declared, examples: Vec::new(), counts: [0; _], has_time: false, serials }
    }

    /// For a column whose type is inferred, and whose destination holds dates.
    pub fn expect_dates(&mut self) {
        self.serials = self.serials.or(self.declared.is_none().then(Serials::default));
    }

    /// Whether more cells could change nothing.
    #[inline]
    pub fn is_settled(&self) -> bool {
        match self.declared {
            Some(kind) => matches!(kind, ColumnType::String | ColumnType::Boolean),
            None => self.counts[Text as usize] >= ENOUGH_TEXTS || self.counts[Code as usize] > 0,
        }
    }

    pub fn add(&mut self, line: u64, cell: &str, notation: &Notation) {
        let (shape, has_time) = Shape::of(cell, notation);
        self.has_time |= has_time;
        if let Some(serials) = self.serials
            && NUMBERS.contains(&shape)
        {
            let text = cell.trim_ascii();
            let days = serial::days(text).filter(|_| notation.has_serials || serial::is_likely(text));
            let days = days.filter(|_| shape != DateOrInteger);
            self.serials = days.map(|days| serials.and(Serials { latest: days, has_time: days.fract() != 0.0 }));
        }
        self.counts[shape as usize] += 1;
        if self.counts[shape as usize] == 1 {
            self.examples.push(Example { shape, line, text: cell.chars().take(EXAMPLE_CHARACTERS).collect() });
        }
    }

    /// Adds the survey of later rows.
    pub fn merge(&mut self, later: Self) {
        self.has_time |= later.has_time;
        self.serials = self.serials.zip(later.serials).map(|(own, later)| own.and(later));
        let is_new = |example: &Example| self.counts[example.shape as usize] == 0;
        self.examples.extend(later.examples.into_iter().filter(is_new));
        self.counts.iter_mut().zip(later.counts).for_each(|(count, more)| *count += more);
    }

    pub fn is_empty(&self) -> bool {
        self.declared.is_none() && self.examples.is_empty()
    }

    /// Whether a declared column shows a notation that only the whole file can confirm.
    pub fn needs_whole_file(&self, notation: &Notation, delimiter: u8) -> bool {
        let is_unusual = |shapes| self.first(shapes).is_some();
        match self.declared {
            Some(ColumnType::Long | ColumnType::Double | ColumnType::Decimal { .. })
                if notation.marks == Marks::Plain =>
            {
                is_unusual(&[PointInteger, CommaFraction, CommaInteger, DoubtfulComma])
                    || delimiter == b';' && !is_unusual(POINTS)
            }
            Some(ColumnType::Date | ColumnType::Timestamp) => {
                is_unusual(&[DoubtfulOrder]) && !is_unusual(&[DayFirst, MonthFirst])
            }
            _ => false,
        }
    }

    fn first(&self, shapes: &[Shape]) -> Option<&Example> {
        self.examples.iter().find(|example| shapes.contains(&example.shape))
    }

    fn only(&self, shapes: &[Shape]) -> bool {
        self.examples.iter().all(|example| shapes.contains(&example.shape))
    }

    /// How to read the column. `notes` gets the reason if it is text against expectation.
    pub fn decide(&self, options: &Notation, custom: Custom, notes: &mut Vec<String>) -> Result<Reading> {
        let mut notation = options.clone();
        let kind = match self.declared.or(self.serial_type(options)?) {
            Some(kind @ (ColumnType::String | ColumnType::Boolean)) => kind,
            Some(kind @ (ColumnType::Date | ColumnType::Timestamp)) => {
                notation.order = self.order(options)?;
                kind
            }
            Some(kind) => {
                notation.marks = self.marks(options, custom)?;
                kind
            }
            None => match self.misfit(options) {
                Some(example) => {
                    notes.extend(self.note(example));
                    ColumnType::String
                }
                None if self.only(&[Boolean]) => ColumnType::Boolean,
                // A column of nothing but `1E5` and `2E3` holds codes: programs give an exponent a sign.
                None if self.only(&[Exponent]) && !self.examples[0].text.contains(['-', '+']) => ColumnType::String,
                None if self.only(DATES) => {
                    notation.order = self.order(options)?;
                    if self.has_time { ColumnType::Timestamp } else { ColumnType::Date }
                }
                None => {
                    notation.marks = self.marks(options, custom)?;
                    self.number_type(notation.marks, notes)
                }
            },
        };
        Ok(Reading { column: Column::new(&self.name, kind), notation })
    }

    /// The type of a column of dates that Excel has written as numbers, which only the user can confirm.
    fn serial_type(&self, options: &Notation) -> Result<Option<ColumnType>> {
        let serials = self.serials.filter(|_| self.first(&[Text, Code, Boolean]).is_none());
        let Some((serials, example)) = serials.zip(self.first(NUMBERS)) else { return Ok(None) };
        if options.has_serials {
            return Ok(Some(if serials.has_time || self.has_time { ColumnType::Timestamp } else { ColumnType::Date }));
        }
        if serials.latest < serial::RECENT_DAY {
            return Ok(None);
        }
        let as_numbers = format!("type={}={}", self.name, if serials.has_time { "double" } else { "long" });
        let advice = format!("{}, or keep the numbers with {}", serial::ADVICE, shown(&as_numbers));
        Err(unreadable(BadRow::cell(example.line, &self.name, &example.text, &advice, "")))
    }

    /// The first value that shares no type with those before it.
    fn misfit(&self, options: &Notation) -> Option<&Example> {
        let (points, commas) = (options.marks != Marks::Comma, options.marks != Marks::Point);
        let mut families = vec![
            (&[Boolean][..], &[][..], true),
            (NUMBERS, COMMAS, points),
            (NUMBERS, POINTS, commas),
            (DATES, &[DayFirst], true),
            (DATES, &[MonthFirst], true),
        ];
        self.examples.iter().find(|Example { shape, .. }| {
            families.retain(|(members, but, is_open)| *is_open && members.contains(shape) && !but.contains(shape));
            families.is_empty()
        })
    }

    fn number_type(&self, marks: Marks, notes: &mut Vec<String>) -> ColumnType {
        let doubtful = if marks == Marks::Comma { DoubtfulComma } else { DoubtfulPoint };
        match (self.first(&[Exponent, PointFraction, CommaFraction, doubtful]), self.first(&[WideInteger])) {
            (None, _) => ColumnType::Long,
            (Some(_), None) => ColumnType::Double,
            (Some(fraction), Some(wide)) => {
                notes.extend(self.note(if wide.line > fraction.line { wide } else { fraction }));
                ColumnType::String
            }
        }
    }

    /// Says why the column is text, if that may come as a surprise.
    fn note(&self, misfit: &Example) -> Option<String> {
        let quoted = |example: &Example| format!("line {} has {}", example.line, shown(&example.text));
        let usual = self.examples.iter().max_by_key(|example| self.counts[example.shape as usize])?;
        let odd = self.first(&[Text]).unwrap_or(if misfit.shape == usual.shape { &self.examples[0] } else { misfit });
        let texts = self.counts[Text as usize];
        let reason = if self.counts[Code as usize] > 0 {
            return None;
        } else if 4 * texts < self.counts.iter().sum() && odd.shape != usual.shape {
            format!("{} and {}. The options `null` and `type` change that", quoted(usual), quoted(odd))
        } else {
            let amount = odd.text.trim_matches(['$', '€', '£', '¥', '%', ' ']);
            let is_amount = amount != odd.text
                && [Marks::Point, Marks::Comma].iter().any(|marks| marks.canonical(amount).is_some());
            is_amount.then(|| format!("{}, with a unit", quoted(odd)))?
        };
        Some(format!("column {} is text, because {reason}", shown(&self.name)))
    }

    fn marks(&self, options: &Notation, custom: Custom) -> Result<Marks> {
        const ADVICE: &str = "has more than one reading. Set `decimal=point` (1,234.5) or `decimal=comma` (1.234,5)";
        if options.marks != Marks::Plain {
            return Ok(options.marks);
        }
        let (has_semicolons, first) = (custom.delimiter == b';', |shape| self.first(&[shape]));
        let (only_points, only_commas) =
            (custom.has_points && !custom.has_commas, custom.has_commas && !custom.has_points);
        match (self.first(POINTS), self.first(COMMAS), first(DoubtfulComma), first(DoubtfulPoint)) {
            // A declared column, in which the values with commas become bad cells.
            (Some(_), Some(_), ..) => Ok(Marks::Plain),
            (Some(_), None, ..) => Ok(Marks::Point),
            // Between commas, `"1,2"` may well be a list.
            (None, Some(example), ..) if custom.delimiter == b',' => Err(self.doubt(example, ADVICE)),
            (None, Some(_), ..) => Ok(Marks::Comma),
            (.., None, None) => Ok(Marks::Plain),
            _ if has_semicolons && only_commas => Ok(Marks::Comma),
            (.., Some(_), _) if !has_semicolons && only_points => Ok(Marks::Point),
            (.., None, Some(_)) if only_points || !has_semicolons && !custom.has_commas => Ok(Marks::Plain),
            (.., Some(example), _) | (.., Some(example)) => Err(self.doubt(example, ADVICE)),
        }
    }

    fn order(&self, options: &Notation) -> Result<Option<DateOrder>> {
        const ADVICE: &str = "has more than one reading. Set `date_order=dmy`, `date_order=mdy` or `date_order=ymd`";
        match (self.first(&[DayFirst]), self.first(&[MonthFirst]), self.first(&[DoubtfulOrder])) {
            (Some(_), None, _) => Ok(Some(DateOrder::DayFirst)),
            (None, Some(_), _) => Ok(Some(DateOrder::MonthFirst)),
            (.., Some(example)) => Err(self.doubt(example, ADVICE)),
            (.., None) => Ok(options.order),
        }
    }

    fn doubt(&self, example: &Example, advice: &str) -> Error {
        let advice = match self.declared {
            Some(_) => advice.to_owned(),
            None => format!("{advice}, or keep the text with {}", shown(&format!("type={}=string", self.name))),
        };
        unreadable(BadRow::cell(example.line, &self.name, &example.text, &advice, ""))
    }
}
