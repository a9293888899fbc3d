//! CSV, TSV and anything else with a header and a delimiter.

mod layout;
mod scan;
mod shape;
mod survey;

use std::sync::Arc;

use sluicer_document::json::write_str;
use sluicer_error::Result;

pub use self::layout::Layout;
use self::scan::Scanner;
use self::survey::{Custom, Survey};
use crate::batch::{DocumentWriter, shown, write_list};
use crate::column::position_of;
use crate::pieces::Piece;
use crate::text::{Chunk, PIECE_BYTES, Text, count, skip_lines, whole_lines};
use crate::value::{Marks, Notation, Reading, RowsBuilder};
use crate::{BadRow, Column, ColumnType, DocumentBatch, Documents, Pieces, ReadOptions, RowBatch, Typing};

/// How much is surveyed when every type is declared, unless that leaves a doubt.
const SAMPLE_BYTES: usize = 32 * 1024;
const TOTAL_LABELS: [&str; 6] = ["total", "totals", "grand total", "sum", "summe", "gesamt"];

pub struct Table {
    pub text: Text,
    pub layout: Layout,
    pub options: ReadOptions,
}

/// A column of a document.
struct Member {
    position: usize,
    /// `"name":`
    key: Vec<u8>,
    reading: Reading,
    list_delimiter: Option<char>,
    /// The type is only expected, so the value stays text.
    is_respelled: bool,
}

impl Table {
    pub fn documents(self: &Arc<Self>, typing: Typing) -> Result<Documents> {
        let (names, options) = (&self.layout.names, &self.options);
        let mut declared = vec![(typing == Typing::Text).then_some(ColumnType::String); names.len()];
        let expected = |name| options.expected.get(name).filter(|_| typing == Typing::Text);
        for (kind, name) in declared.iter_mut().zip(names) {
            *kind = expected(name).copied().or(*kind);
        }
        for (name, kind) in options.types.iter().filter(|_| !names.is_empty()) {
            declared[position_of(name, names)?] = Some(*kind);
        }
        let mut surveys: Vec<_> = names.iter().zip(declared).map(|(name, kind)| Survey::new(name, kind)).collect();
        let is_for_dates = |name| options.expected.get(name).is_some_and(|kind| kind.is_temporal());
        surveys.iter_mut().zip(names).filter(|(_, name)| is_for_dates(*name)).for_each(|(own, _)| own.expect_dates());
        let positions: Vec<_> = (0..names.len()).collect();
        let surveys = match typing {
            Typing::Inferred => self.survey(&positions, surveys, None)?,
            Typing::Text => self.survey_declared(&positions, surveys)?,
        };

        let mut notes: Vec<_> = self.layout.note.iter().cloned().collect();
        let readings = self.decide(&surveys, &mut notes)?;
        let members = readings.into_iter().enumerate().filter(|(position, _)| !surveys[*position].is_empty());
        let members: Vec<_> =
            members.map(|(position, reading)| Member::new(position, reading, typing, options)).collect();
        let columns = members.iter().map(|member| member.reading.column.clone()).collect();
        // Every document repeats the names, so long ones make for shorter pieces.
        let piece_bytes = PIECE_BYTES / (1 + names.iter().map(String::len).max().unwrap_or(0) / 64);
        let pieces = self.pieces(piece_bytes, move |table, chunk| table.decode_documents(&members, chunk))?;
        Ok(Documents { columns, notes, pieces })
    }

    pub fn rows(self: &Arc<Self>, columns: &[Column]) -> Result<Pieces<RowBatch>> {
        let names = &self.layout.names;
        let positions = columns.iter().map(|column| position_of(&column.name, names)).collect::<Result<Vec<_>>>()?;
        let blank: Vec<_> = columns.iter().map(|column| Survey::new(&column.name, Some(column.kind))).collect();
        let surveys = self.survey_declared(&positions, blank)?;
        let readings = self.decide(&surveys, &mut Vec::new())?;
        self.pieces(PIECE_BYTES, move |table, chunk| {
            let most_rows =
                (count(b'\n', &chunk.bytes) as usize).min(chunk.bytes.len() / table.layout.names.len().max(1));
            let mut rows = RowsBuilder::new(&readings, most_rows + 1);
            let bad = table.visit(chunk, |row| rows.push(row.line, row.raw(), |column| row.cell(positions[column])))?;
            rows.finish(bad)
        })
    }

    /// Surveys a sample, and the whole file only if that leaves a notation open.
    fn survey_declared(self: &Arc<Self>, positions: &[usize], blank: Vec<Survey>) -> Result<Vec<Survey>> {
        let sampled = self.survey(positions, blank.clone(), Some(SAMPLE_BYTES))?;
        let (notation, delimiter) = (Notation::new(&self.options)?, self.layout.dialect.delimiter);
        let is_open = sampled.iter().any(|survey| survey.needs_whole_file(&notation, delimiter));
        if is_open { self.survey(positions, blank, None) } else { Ok(sampled) }
    }

    /// Fills in the surveys of the columns at `positions`, from the whole file or from a sample of so many bytes.
    fn survey(
        self: &Arc<Self>,
        positions: &[usize],
        mut surveys: Vec<Survey>,
        sample: Option<usize>,
    ) -> Result<Vec<Survey>> {
        let (positions, blank, notation) = (positions.to_vec(), surveys.clone(), Notation::new(&self.options)?);
        let pieces = self.pieces(sample.unwrap_or(PIECE_BYTES), move |table, chunk| {
            let mut surveys = blank.clone();
            table.visit(chunk, |row| {
                for (survey, position) in surveys.iter_mut().zip(&positions).filter(|(survey, _)| !survey.is_settled())
                {
                    let cell =
                        row.cell(*position).filter(|cell| !cell.trim_ascii().is_empty() && !notation.is_null(cell));
                    cell.inspect(|cell| survey.add(row.line, cell, &notation));
                }
            })?;
            Ok(surveys)
        })?;
        for later in pieces.first(sample.map_or(usize::MAX, |_| 1)).decoded() {
            surveys.iter_mut().zip(later?).for_each(|(survey, later)| survey.merge(later));
        }
        Ok(surveys)
    }

    fn decide(&self, surveys: &[Survey], notes: &mut Vec<String>) -> Result<Vec<Reading>> {
        let (notation, custom) = (Notation::new(&self.options)?, Custom::of(surveys, self.layout.dialect.delimiter));
        surveys.iter().map(|survey| survey.decide(&notation, custom, notes)).collect()
    }

    fn pieces<T: 'static>(
        self: &Arc<Self>,
        piece_bytes: usize,
        decode: impl Fn(&Self, &Chunk) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Pieces<T>> {
        let (table, decode, dialect) = (self.clone(), Arc::new(decode), self.layout.dialect);
        let (mut reader, first_line) = (self.text.reader(piece_bytes)?, self.layout.first_line);
        Ok(Pieces::new(move || {
            // The lines above the data are cut as plain lines, since a title need not keep to the rules of quoting.
            let above = if dialect.is_sheet { 0 } else { first_line.saturating_sub(reader.line) };
            let cut = |bytes: &[u8], _| {
                let start = skip_lines(bytes, above);
                if start == bytes.len() { whole_lines(bytes) } else { start + dialect.whole_rows(&bytes[start..]) }
            };
            let Some(chunk) = reader.chunk(cut)? else { return Ok(None) };
            if dialect.is_sheet {
                let (text, _) = chunk.decode()?;
                let mut scanner = Scanner::new(dialect, &text, chunk.line);
                while scanner.advance() {}
                reader.line = scanner.next_line();
            }
            let (table, decode) = (table.clone(), decode.clone());
            Ok(Some(Piece::new(chunk.progress, move || decode(&table, &chunk))))
        }))
    }

    /// Shows each sound row of data to `visit`, and returns the others.
    #[inline]
    fn visit(&self, chunk: &Chunk, mut visit: impl FnMut(&Scanner<'_>)) -> Result<Vec<BadRow>> {
        let Layout { dialect, first_line, least_width, ref names, .. } = self.layout;
        let (text, damage) = chunk.decode()?;
        let above = if dialect.is_sheet { 0 } else { first_line.saturating_sub(chunk.line) };
        let mut row = Scanner::new(dialect, &text[skip_lines(text.as_bytes(), above)..], chunk.line + above);
        let mut bad = Vec::new();
        while row.advance() {
            if row.line < first_line {
                continue;
            }
            if chunk.is_last && self.options.keep_total_row != Some(true) && row.is_final() && is_total(&row) {
                let reason = "this looks like a row of totals. Set `total_row=skip` or `total_row=keep`";
                bad.extend(self.options.keep_total_row.is_none().then(|| BadRow::new(row.line, reason, row.raw())));
            } else if row.has_stray_quote {
                let reason = "a quote opens a field and does not close it. If quotes are plain text, set `quote=none`";
                bad.push(BadRow::new(row.line, reason, row.raw()));
            } else if row.width() < least_width
                || row.width() > scan::MAX_COLUMNS
                || (names.len()..row.width()).any(|extra| row.is_filled(extra))
            {
                let (found, wanted, raw) = (row.width(), names.len(), row.raw());
                let advice =
                    if wanted == 1 { ". If that is one value, set another `delimiter`, such as `;`" } else { "" };
                let reason = format!("the header has {wanted} fields and this row has {found}: {}{advice}", shown(raw));
                bad.push(BadRow::new(row.line, reason, raw));
            } else if let Some(damaged) = damage.in_row(row.line, row.raw()) {
                bad.push(damaged);
            } else {
                visit(&row);
            }
        }
        Ok(bad)
    }

    fn decode_documents(&self, members: &[Member], chunk: &Chunk) -> Result<DocumentBatch> {
        let mut writer = DocumentWriter::with_capacity(3 * chunk.bytes.len());
        let bad = self.visit(chunk, |row| {
            writer.push(row.line, |out| members.iter().try_for_each(|member| member.write(out, row)));
        })?;
        Ok(writer.finish(bad))
    }
}

impl Member {
    fn new(position: usize, reading: Reading, typing: Typing, options: &ReadOptions) -> Self {
        let Column { name, kind } = &reading.column;
        let mut key = Vec::new();
        write_str(&mut key, name);
        key.push(b':');
        let is_respelled =
            typing == Typing::Text && options.expected.contains_key(name) && !options.types.contains_key(name);
        let is_list = (*kind == ColumnType::String || is_respelled) && !options.single_valued.contains(name);
        Self { position, key, list_delimiter: options.multi_value_delimiter.filter(|_| is_list), is_respelled, reading }
    }

    /// Appends `"name":value,` unless the cell is empty.
    fn write(&self, out: &mut Vec<u8>, row: &Scanner<'_>) -> Result<(), BadRow> {
        let is_text = self.reading.column.kind == ColumnType::String;
        let has_value = |cell: &str| !self.reading.notation.is_null(cell) && (is_text || !cell.trim_ascii().is_empty());
        let Some(cell) = row.cell(self.position).filter(|cell| has_value(cell)) else { return Ok(()) };
        out.extend(&self.key);
        if let Some(delimiter) = self.list_delimiter.filter(|delimiter| cell.contains(*delimiter)) {
            write_list(out, cell.split(delimiter).filter(|item| !item.is_empty()), write_str);
        } else if self.is_respelled {
            write_str(out, self.reading.respelled(&cell).as_deref().unwrap_or(&cell));
        } else if self.reading.write_json(out, &cell).is_none() {
            return Err(self.reading.bad_row(row.line, &cell, row.raw()));
        }
        out.push(b',');
        Ok(())
    }
}

/// A label such as `Total`, and then nothing but numbers.
fn is_total(row: &Scanner<'_>) -> bool {
    let mut cells = (0..row.width()).filter_map(|position| row.cell(position)).peekable();
    let is_label = |cell: &str| TOTAL_LABELS.iter().any(|label| label.eq_ignore_ascii_case(cell.trim_end_matches(':')));
    let is_number = |cell: &str| [Marks::Point, Marks::Comma].iter().any(|marks| marks.canonical(cell).is_some());
    cells.next().is_some_and(|cell| is_label(&cell)) && cells.peek().is_some() && cells.all(|cell| is_number(&cell))
}
