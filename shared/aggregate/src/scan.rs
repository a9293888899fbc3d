//! One pass over a part, a chunk of rows at a time so that the working vectors stay in the processor's cache.

use std::cell::RefCell;
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use hashbrown::HashMap;
use sluicer_error::{Error, Kind, Result};
use sluicer_mapping::{Column, Field};

use crate::Part;
use crate::binning::Calendar;
use crate::store::Group;

const CHUNK_ROWS: usize = 4096;

/// Rows, and the group that each goes to. A row appears once for each of its groups.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    pub rows: &'a [u32],
    pub groups: &'a [Group],
}

/// The path of the nested objects that rows stand for. `None` means whole documents.
pub(crate) type Scope = Option<String>;

pub(crate) type FieldColumn = Option<(Arc<Field>, Column)>;

struct Memo<K, V>(RefCell<HashMap<K, Rc<V>>>);

impl<K: Hash + Eq, V> Memo<K, V> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get(&self, key: K, load: impl FnOnce() -> Result<V>) -> Result<Rc<V>> {
        if let Some(known) = self.0.borrow().get(&key) {
            return Ok(known.clone());
        }
        let loaded = Rc::new(load()?);
        self.0.borrow_mut().insert(key, loaded.clone());
        Ok(loaded)
    }
}

pub(crate) struct Scan<'a> {
    pub part: &'a dyn Part,
    pub limit: MemoryLimit,
    pub calendars: RefCell<Vec<Calendar>>,
    columns: Memo<(String, Scope), FieldColumn>,
    matches: Memo<usize, BooleanBuffer>,
    ancestors: Memo<(String, Scope), Vec<u32>>,
}

impl<'a> Scan<'a> {
    pub fn new(part: &'a dyn Part, limit: MemoryLimit) -> Self {
        Self {
            part,
            limit,
            calendars: RefCell::default(),
            columns: Memo::new(),
            matches: Memo::new(),
            ancestors: Memo::new(),
        }
    }

    pub fn column(&self, field: &str, scope: &Scope) -> Result<Rc<FieldColumn>> {
        self.columns.get((field.to_owned(), scope.clone()), || self.part.column(field, scope.as_deref()))
    }

    pub fn source(&self, row: u32, scope: &Scope) -> Result<&'a str> {
        let document = match scope {
            None => row,
            Some(path) => self.ancestors(path, &None)?[row as usize],
        };
        str::from_utf8(self.part.source(document)?).map_err(|_| Error::corrupt("a document's source is not UTF-8"))
    }

    /// A nested object's position among those of its document.
    pub fn place(&self, row: u32, scope: &Scope) -> Result<u32> {
        let Some(path) = scope else { return Ok(0) };
        let documents = self.ancestors(path, &None)?;
        Ok(row - documents.partition_point(|&document| document < documents[row as usize]) as u32)
    }

    pub fn matches(&self, query: usize) -> Result<Rc<BooleanBuffer>> {
        self.matches.get(query, || self.part.matches(query))
    }

    /// For each nested object at `path`, the row in `outer` that holds it. These never decrease.
    pub fn ancestors(&self, path: &str, outer: &Scope) -> Result<Rc<Vec<u32>>> {
        self.ancestors.get((path.to_owned(), outer.clone()), || {
            let children = self.part.children(path)?;
            let Some(outer_path) = outer.as_ref().filter(|_| !children.is_empty()) else { return Ok(children.rows()) };
            // Objects only know their nearest nested holder, which may lie between the two paths.
            for (dot, _) in path.rmatch_indices('.').take_while(|&(dot, _)| dot >= outer_path.len()) {
                let holders = self.part.children(&path[..dot])?;
                if !holders.is_empty() {
                    let parents = children.parents(&holders);
                    if dot == outer_path.len() {
                        return Ok(parents);
                    }
                    let further = self.ancestors(&path[..dot], outer)?;
                    return Ok(parents.iter().filter_map(|&parent| further.get(parent as usize).copied()).collect());
                }
            }
            Ok(Vec::new())
        })
    }
}

/// Calls `update` with the set rows, all in `group`.
pub(crate) fn for_each_chunk(
    selected: &BooleanBuffer,
    group: Group,
    update: impl FnMut(Selection) -> Result<()>,
) -> Result<()> {
    for_each_chunk_from(false, selected, group, update)
}

/// The same, with the last chunk first if `end` is set. The rows of a chunk always ascend.
pub(crate) fn for_each_chunk_from(
    end: bool,
    selected: &BooleanBuffer,
    group: Group,
    mut update: impl FnMut(Selection) -> Result<()>,
) -> Result<()> {
    let groups = vec![group; CHUNK_ROWS.min(selected.len())];
    let (mut rows, mut starts) = (Vec::with_capacity(groups.len()), (0..selected.len()).step_by(CHUNK_ROWS));
    while let Some(start) = if end { starts.next_back() } else { starts.next() } {
        let chunk = selected.slice(start, CHUNK_ROWS.min(selected.len() - start));
        rows.clear();
        if chunk.count_set_bits() == chunk.len() {
            rows.extend(start as u32..(start + chunk.len()) as u32);
        } else {
            rows.extend(chunk.set_indices().map(|row| (start + row) as u32));
        }
        if !rows.is_empty() {
            update(Selection { rows: &rows, groups: &groups[..rows.len()] })?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub(crate) struct MemoryLimit(pub usize);

impl MemoryLimit {
    /// A generous estimate of what one value costs while its chunk is worked on.
    const BYTES_A_VALUE: usize = 48;

    pub fn check(self, bytes: usize) -> Result<()> {
        if bytes <= self.0 {
            return Ok(());
        }
        let reason = format!(
            "[request] Data too large, data for the aggregations would be [{bytes}] bytes, which is larger than the \
             limit of [{}] bytes",
            self.0
        );
        let error = Error::new(Kind::Overloaded, "circuit_breaking_exception", reason);
        Err(error.with("bytes_wanted", bytes).with("bytes_limit", self.0).with("durability", "TRANSIENT"))
    }

    /// Lists inside lists multiply, so this is asked before a chunk is expanded.
    pub fn check_values(self, values: usize) -> Result<()> {
        self.check(values.saturating_mul(Self::BYTES_A_VALUE))
    }
}
