//! Some rows of one part, whose columns are read when they are first asked for.

use std::cell::{OnceCell, RefCell};

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::buffer::BooleanBuffer;
use foldhash::HashMap;
use roaring::RoaringBitmap;
use sluicer_error::{Error, Result};
use sluicer_mapping::{Children, Column, Field, Stored};
use sluicer_segment::{Bounds, PartReader, SOURCE, bitmap};

use crate::bits::unset_bits;
use crate::exec::Worker;
use crate::index::{Index, Origin, Source};
use crate::view::{Address, address};
use crate::{Place, Selection, Slice, script};

/// The path of the nested objects that rows stand for. `None` means whole documents.
pub(crate) type Scope<'a> = Option<&'a str>;

/// Columns by name, not yet cut to a slice.
pub(crate) type Arrays = HashMap<String, Option<ArrayRef>>;

pub struct Rows<'a> {
    pub(crate) worker: &'a Worker,
    pub(crate) selection: &'a Selection,
    reader: PartReader,
    slice: Slice,
    /// A few rows, which are read without the cache. Otherwise all rows of the slice.
    picked: Option<RoaringBitmap>,
    arrays: RefCell<Arrays>,
    /// By name, and by whether its rows are nested objects.
    columns: RefCell<HashMap<(String, bool), Column>>,
    sources: OnceCell<BinaryArray>,
}

impl<'a> Rows<'a> {
    /// `arrays` are those that an earlier slice of the same part has read.
    pub(crate) fn slice(worker: &'a Worker, selection: &'a Selection, slice: Slice, arrays: Arrays) -> Self {
        let reader = worker.parts.open(selection.view().part(slice.part));
        let (columns, sources) = Default::default();
        Self { worker, selection, reader, slice, picked: None, arrays: RefCell::new(arrays), columns, sources }
    }

    /// The rows are numbered anew, in ascending order.
    pub(crate) fn picked(worker: &'a Worker, selection: &'a Selection, part: usize, rows: RoaringBitmap) -> Self {
        let slice = Slice { part, rows: 0..rows.len() as u32 };
        Self { picked: Some(rows), ..Self::slice(worker, selection, slice, Arrays::default()) }
    }

    pub(crate) fn into_arrays(self) -> Arrays {
        self.arrays.into_inner()
    }

    pub fn count(&self) -> usize {
        self.slice.rows.len()
    }

    pub fn place(&self) -> Place {
        self.selection.view().place(self.slice.part)
    }

    /// Where these rows lie. Row 0 here is the first of the slice.
    pub fn span(&self) -> &Slice {
        &self.slice
    }

    /// The part, if it is a segment and these rows are a run of it.
    pub(crate) fn sealed_part(&self) -> Option<&PartReader> {
        let is_sealed = self.selection.view().part(self.slice.part).segment.is_some();
        (is_sealed && self.picked.is_none()).then_some(&self.reader)
    }

    pub(crate) fn index(&self) -> &'a Index {
        &self.selection.indices()[self.place().index]
    }

    pub(crate) fn address(&self, row: usize) -> Address {
        address(self.slice.part, self.slice.rows.start + row as u32)
    }

    /// The rows that are not deleted.
    pub(crate) fn live(&self) -> Result<BooleanBuffer> {
        let deleted = bitmap::decode(&self.selection.view().part(self.slice.part).deleted)?;
        Ok(if deleted.is_empty() { BooleanBuffer::new_set(self.count()) } else { !&self.among(&deleted) })
    }

    /// Those of these rows that are at one of some ascending [locations](sluicer_aggregate::Part::location).
    pub fn at(&self, locations: &[u64]) -> BooleanBuffer {
        let (mut bits, first) = (unset_bits(self.count()), self.address(0));
        let rows = locations[locations.partition_point(|&at| at < first)..].iter().map(|at| (at - first) as usize);
        rows.take_while(|&row| row < self.count()).for_each(|row| bits.set_bit(row, true));
        bits.finish()
    }

    /// Those of these rows that are in a set of the part's rows.
    pub(crate) fn among(&self, set: &RoaringBitmap) -> BooleanBuffer {
        let mut bits = unset_bits(self.count());
        set.range(self.slice.rows.clone()).for_each(|row| bits.set_bit((row - self.slice.rows.start) as usize, true));
        bits.finish()
    }

    pub(crate) fn bounds(&self, column: &str) -> Result<Bounds> {
        self.worker.wait(self.worker.parts.bounds(self.selection.view().part(self.slice.part), column))
    }

    fn read(&self, names: &[&str]) -> impl Future<Output = Result<Vec<Option<ArrayRef>>>> + Send + use<> {
        let (reader, picked) = (self.reader.clone(), self.picked.clone());
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        async move {
            let Some(picked) = picked else { return reader.columns(&names).await };
            let batch = reader.rows(&names, &picked).await?;
            Ok(names.iter().map(|name| batch.column_by_name(name).cloned()).collect())
        }
    }

    fn keep(&self, names: &[&str], arrays: Vec<Option<ArrayRef>>) {
        self.arrays.borrow_mut().extend(names.iter().map(|name| name.to_string()).zip(arrays));
    }

    /// Reads some columns of each of several parts, side by side.
    pub(crate) fn load(all: &[(Self, Vec<&str>)]) -> Result<()> {
        let Some((first, _)) = all.first() else { return Ok(()) };
        let arrays = first.worker.wait_for_all(all.iter().map(|(rows, names)| rows.read(names)))?;
        all.iter().zip(arrays).for_each(|((rows, names), arrays)| rows.keep(names, arrays));
        Ok(())
    }

    pub(crate) fn has_read(&self, name: &str) -> bool {
        self.arrays.borrow().contains_key(name)
    }

    /// A column as it is stored, if the part has it.
    pub fn array(&self, name: &str) -> Result<Option<ArrayRef>> {
        if !self.has_read(name) {
            self.keep(&[name], self.worker.wait(self.read(&[name]))?);
        }
        Ok(self.arrays.borrow()[name].as_ref().map(|whole| whole.slice(self.slice.rows.start as usize, self.count())))
    }

    /// The JSON text of a row.
    pub fn source(&self, row: usize) -> Result<&[u8]> {
        if let Some(sources) = self.sources.get() {
            return Ok(sources.value(row));
        }
        let sources = match self.picked {
            Some(_) => self.as_sources(self.array(SOURCE)?.as_ref())?,
            None => self.sources_of(&bitmap::span(self.slice.rows.clone()))?,
        };
        Ok(self.sources.get_or_init(|| sources).value(row))
    }

    /// The sources of some of the part's rows. They are too large for the cache of columns.
    pub(crate) fn sources_of(&self, rows: &RoaringBitmap) -> Result<BinaryArray> {
        self.as_sources(self.worker.wait(self.reader.rows(&[SOURCE], rows))?.column_by_name(SOURCE))
    }

    fn as_sources(&self, array: Option<&ArrayRef>) -> Result<BinaryArray> {
        let sources = array.and_then(|array| array.as_binary_opt().cloned());
        sources.ok_or_else(|| Error::corrupt(format!("part [{}] has no sources", self.reader.name())))
    }

    pub(crate) fn children(&self, path: &str) -> Result<Children> {
        let array = if self.index().is_nested(path) { self.array(path)? } else { None };
        Children::new(array.as_ref(), self.count())
    }

    /// How many rows there are in a scope.
    pub(crate) fn count_in(&self, scope: Scope<'_>) -> Result<usize> {
        scope.map_or(Ok(self.count()), |path| Ok(self.children(path)?.len()))
    }

    /// A field's values. A runtime field is computed only for the `wanted` rows.
    pub(crate) fn column(&self, source: &Source, scope: Scope<'_>, wanted: &BooleanBuffer) -> Result<Column> {
        match &source.origin {
            Origin::Column => self.stored_column(&source.field, scope),
            Origin::IndexName => Ok(Column::constant(self.index().name(), self.count_in(scope)?)),
            Origin::Runtime(_) if scope.is_some() => Column::raw(source.field.kind(), None, self.count_in(scope)?),
            Origin::Runtime(_) => script::runtime_column(self, source, wanted),
        }
    }

    /// Has `column`, which has the same values, stand for a field of whole documents from now on.
    pub(crate) fn substitute(&self, field: &Field, column: Column) {
        self.columns.borrow_mut().insert((field.name.clone(), false), column);
    }

    pub(crate) fn stored_column(&self, field: &Field, scope: Scope<'_>) -> Result<Column> {
        if scope.is_some() && scope != field.nested_parent.as_deref() {
            return Column::raw(field.kind(), None, self.count_in(scope)?);
        }
        let key = (field.name.clone(), scope.is_some());
        if let Some(column) = self.columns.borrow().get(&key) {
            return Ok(column.clone());
        }
        let values = self.array(&field.column)?;
        let column = match scope {
            None => Column::new(field, values.as_ref(), self.count())?,
            Some(path) => {
                self.children(path)?.column(field, values.as_ref(), self.array(&field.owner_column())?.as_ref())?
            }
        };
        self.columns.borrow_mut().insert(key, column.clone());
        Ok(column)
    }
}

/// Reads the metadata columns, which have at most one value in a row.
pub trait SingleValued {
    fn first_text(&self, row: usize) -> Option<&str>;
    fn first_long(&self, row: usize) -> Option<i64>;
}

impl SingleValued for Column {
    fn first_text(&self, row: usize) -> Option<&str> {
        self.text(self.slots(row).next()?)
    }

    fn first_long(&self, row: usize) -> Option<i64> {
        if let Stored::Long(number) = self.get(self.slots(row).next()?) { Some(number) } else { None }
    }
}
