//! The columns of a batch being built, and the numbering of nested children.

use arrow::array::ArrayRef;
use foldhash::HashMap;
use sluicer_error::{Error, Result};

use super::Checkpoint;
use crate::field::owner_column;
use crate::{ColumnBuilder, IGNORED, Kind, Mapping, Stored, TIMESTAMP};

/// Where a field's values go.
#[derive(Clone, Copy)]
pub(super) struct Place {
    column: usize,
    /// The nested object that the field is in.
    scope: Option<usize>,
}

/// One nested path.
struct Scope {
    column: usize,
    outer: Option<usize>,
    /// How many children it has so far in the current row.
    children: u32,
}

pub(super) struct Columns {
    /// The row being added.
    row: usize,
    builders: Vec<ColumnBuilder>,
    by_name: HashMap<String, usize>,
    scopes: Vec<Scope>,
    scopes_by_path: HashMap<(String, Option<usize>), usize>,
    /// The scopes that have children in the current row, once for each child.
    opened: Vec<usize>,
    most_children: usize,
    /// Columns as they were before they widened, each with the position of that change.
    narrow: Vec<(usize, usize, ColumnBuilder)>,
}

impl Columns {
    pub(super) fn new(mapping: &Mapping) -> Self {
        Self {
            row: 0,
            builders: Vec::new(),
            by_name: HashMap::default(),
            scopes: Vec::new(),
            scopes_by_path: HashMap::default(),
            opened: Vec::new(),
            most_children: mapping.limit("nested_objects", 10_000),
            narrow: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn start_row(&mut self, row: usize) {
        self.row = row;
        self.opened.drain(..).for_each(|scope| self.scopes[scope].children = 0);
    }

    pub(super) fn reserve_times(&mut self, times: usize) {
        self.builders.iter_mut().for_each(|builder| builder.reserve_times(times));
    }

    pub(super) fn place(&mut self, name: &str, kind: Kind, scope: Option<usize>) -> Place {
        let column = self.by_name.get(name).copied().unwrap_or_else(|| {
            self.builders.push(ColumnBuilder::new(kind));
            self.by_name.insert(name.into(), self.builders.len() - 1);
            self.builders.len() - 1
        });
        // A document that failed may have left an empty column of another kind.
        if self.builders[column].is_empty() {
            self.builders[column] = ColumnBuilder::new(kind);
        }
        Place { column, scope }
    }

    pub(super) fn scope(&mut self, path: &str, outer: Option<usize>) -> usize {
        let column = self.place(path, Kind::Long, None).column;
        *self.scopes_by_path.entry((path.into(), outer)).or_insert_with(|| {
            self.scopes.push(Scope { column, outer, children: 0 });
            self.scopes.len() - 1
        })
    }

    #[inline(always)]
    pub(super) fn push(&mut self, place: Place, value: &Stored<'_>) {
        self.builders[place.column].push(self.row, value);
        if let Some(scope) = place.scope {
            self.builders[place.column].push_owner(self.scopes[scope].current_child());
        }
    }

    /// See [`ColumnBuilder::push_doubles`]. It declines inside a nested object.
    #[inline]
    pub(super) fn push_doubles(&mut self, place: Place, fill: impl FnOnce(&mut Vec<f64>) -> Option<()>) -> Option<()> {
        if place.scope.is_some() { None } else { self.builders[place.column].push_doubles(self.row, fill) }
    }

    /// Starts the next child of a nested object.
    pub(super) fn open_child(&mut self, scope: usize) -> Result<()> {
        if self.opened.len() >= self.most_children {
            return Err(Error::illegal_argument(format!(
                "The number of nested documents has exceeded the allowed limit of [{}]. This limit can be set by \
                 changing the [index.mapping.nested_objects.limit] index level setting.",
                self.most_children
            )));
        }
        let Scope { column, outer, .. } = self.scopes[scope];
        let enclosing = outer.map_or(0, |outer| self.scopes[outer].current_child());
        self.builders[column].push(self.row, &Stored::Long(enclosing.into()));
        self.scopes[scope].children += 1;
        self.opened.push(scope);
        Ok(())
    }

    pub(super) fn is_open(&self, scope: usize) -> bool {
        self.scopes[scope].children > 0
    }

    pub(super) fn note_ignored(&mut self, field: &str) {
        let place = self.place(IGNORED, Kind::Text, None);
        self.push(place, &Stored::Text(field.into()));
    }

    pub(super) fn timestamps_in_row(&self) -> usize {
        self.by_name.get(TIMESTAMP).map_or(0, |&column| self.builders[column].count_from(self.row))
    }

    pub(super) fn widen(&mut self, place: Place, change: usize) {
        self.narrow.push((change, place.column, self.builders[place.column].clone()));
        self.builders[place.column].widen();
    }

    pub(super) fn roll_back(&mut self, to: Checkpoint) {
        while let Some((_, column, builder)) = self.narrow.pop_if(|(change, ..)| *change >= to.changes) {
            self.builders[column] = builder;
        }
        self.builders.iter_mut().for_each(|builder| builder.discard_from(to.rows));
    }

    /// The columns that have a value, sorted by name.
    pub(super) fn finish(self, rows: usize) -> Result<Vec<(String, ArrayRef)>> {
        let mut names: Vec<_> = self.by_name.into_iter().collect();
        names.sort_unstable_by_key(|&(_, column)| column);
        let mut arrays = Vec::with_capacity(names.len());
        for ((name, _), builder) in names.into_iter().zip(self.builders).filter(|(_, builder)| !builder.is_empty()) {
            let (values, owners) = builder.finish_with_owners(rows)?;
            arrays.extend(owners.map(|owners| (owner_column(&name), owners)));
            arrays.push((name, values));
        }
        arrays.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(arrays)
    }
}

impl Scope {
    fn current_child(&self) -> u32 {
        self.children.saturating_sub(1)
    }
}
