//! An index in memory, cut into parts at will.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, RecordBatch};
use arrow::array::{AsArray, BinaryArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int32Type;
use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use sluicer_aggregate::{Embedded, Lexicon, LexiconBuilder, Part, Plan, Schema, State};
use sluicer_document::{Arena, json::parse_document};
use sluicer_error::Result;
use sluicer_mapping::{BatchBuilder, Children, Column, DateContext, Field, Mapping, Row, SOURCE};

pub const NO_LIMIT: usize = usize::MAX;

pub struct Index {
    mapping: Arc<Mapping>,
    pub documents: Vec<String>,
    /// The parts whose columns are in the lexicons.
    pub in_lexicons: Vec<Vec<usize>>,
    /// Those of the current search, by field.
    lexicons: RefCell<HashMap<String, Arc<Lexicon>>>,
}

impl Index {
    pub fn new(properties: Value, documents: impl IntoIterator<Item = Value>) -> Self {
        let mapping = Arc::new(Mapping::parse(&json!({"properties": properties})).unwrap());
        let documents = documents.into_iter().map(|document| document.to_string()).collect();
        Self { mapping, documents, in_lexicons: Vec::new(), lexicons: RefCell::default() }
    }

    pub fn sample() -> Self {
        let mapping: Value = serde_json::from_str(include_str!("data/mapping.json")).unwrap();
        Self::new(mapping["properties"].clone(), lines(include_str!("data/documents.ndjson")))
    }

    pub fn all(&self) -> Vec<usize> {
        (0..self.documents.len()).collect()
    }

    /// A document's address is its position. Parts of even length have dictionaries.
    pub fn part<'a>(&'a self, plan: &'a Plan, positions: &[usize]) -> Rows<'a> {
        Rows { queries: plan.queries(), lexicons: self.lexicons.borrow().clone(), ..self.rows(positions) }
    }

    fn rows(&self, positions: &[usize]) -> Rows<'_> {
        let (mut builder, arena) = (BatchBuilder::new(self.mapping.clone(), 1), Arena::new());
        for &position in positions {
            let (id, text) = (position.to_string(), &self.documents[position]);
            let root = parse_document(&arena, text.as_bytes()).unwrap().root;
            builder.add(&arena, Row { shard: 0, id: &id, routing: None, root, source: Some(text) }).unwrap();
        }
        let batch = builder.finish().unwrap().batches.remove(0).unwrap();
        let sources = batch[SOURCE].as_binary().clone();
        let (lexicons, positions) = (HashMap::new(), positions.to_vec());
        Rows { mapping: &self.mapping, queries: &[], lexicons, batch, sources, positions }
    }

    /// Aggregates the documents with `shown` not false, part by part.
    pub fn search_in_parts(&self, aggs: &Value, parts: &[Vec<usize>], typed_keys: bool) -> Result<Value> {
        self.lexicons.take();
        let plan = Plan::for_search(aggs.clone(), self)?;
        let mut total = State::new(&plan, NO_LIMIT);
        for (number, positions) in parts.iter().enumerate() {
            let (part, mut partial) = (self.part(&plan, positions), State::new(&plan, NO_LIMIT));
            let shown = positions.iter().map(|&at| !self.documents[at].contains(r#""shown":false"#)).collect();
            if number % 3 == 0 { &mut total } else { &mut partial }.update(&part, &shown)?;
            total.merge(&if number % 2 == 0 { partial.encode() } else { partial.encode_for_same_plan() })?;
        }
        let reply = total.finish()?;
        let hit = |address: u64| json!({"_index": "aggregate-cases", "_id": address.to_string()});
        let hits = reply.hits().into_iter().map(|wanted| hit(wanted.address)).collect();
        Ok(serde_json::from_str(&reply.to_json(typed_keys, hits)).unwrap())
    }

    /// The result of one aggregation.
    pub fn search(&self, aggregation: Value) -> Result<Value> {
        self.search_in_parts(&json!({"a": aggregation}), &[self.all()], false).map(|mut reply| reply["a"].take())
    }
}

pub fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

impl Schema for Index {
    fn fields(&self, name: &str) -> Vec<Arc<Field>> {
        self.mapping.field(name).into_iter().collect()
    }

    fn stored_script(&self, _: &str) -> Option<String> {
        None
    }

    fn now(&self) -> DateTime<Utc> {
        DateTime::UNIX_EPOCH
    }

    fn lexicon(&self, field: &str) -> Option<Arc<Lexicon>> {
        let build = || {
            let mut lexicon = LexiconBuilder::default();
            for positions in &self.in_lexicons {
                let (field, column) = self.rows(positions).column(field, None).unwrap().unwrap();
                lexicon.add(format!("{positions:?}"), field, column).unwrap();
            }
            Arc::new(lexicon.finish().unwrap())
        };
        let is_wanted = !self.in_lexicons.is_empty() && self.mapping.field(field).is_some();
        is_wanted.then(|| self.lexicons.borrow_mut().entry(field.into()).or_insert_with(build).clone())
    }
}

pub struct Rows<'a> {
    mapping: &'a Mapping,
    queries: &'a [Embedded],
    lexicons: HashMap<String, Arc<Lexicon>>,
    batch: RecordBatch,
    sources: BinaryArray,
    positions: Vec<usize>,
}

impl Rows<'_> {
    pub fn every_row(&self) -> BooleanBuffer {
        BooleanBuffer::new_set(self.positions.len())
    }

    fn array(&self, name: &str) -> Option<ArrayRef> {
        let array = self.batch.column_by_name(name)?;
        let texts = array.as_string_opt::<i32>().filter(|_| self.positions.len().is_multiple_of(2));
        Some(texts.map_or_else(|| array.clone(), |texts| Arc::new(DictionaryArray::<Int32Type>::from_iter(texts))))
    }
}

impl Part for Rows<'_> {
    fn column(&self, name: &str, nested_path: Option<&str>) -> Result<Option<(Arc<Field>, Column)>> {
        let Some(field) = self.mapping.field(name) else { return Ok(None) };
        let values = self.array(&field.column).filter(|_| field.nested_parent.as_deref() == nested_path);
        let (rows, part) = (self.positions.len(), format!("{:?}", self.positions));
        let column = match nested_path {
            None => match self.lexicons.get(name).and_then(|lexicon| lexicon.column(&part, 0..rows)) {
                Some(column) => column?,
                None => Column::new(&field, values.as_ref(), rows)?,
            },
            Some(path) => {
                self.children(path)?.column(&field, values.as_ref(), self.array(&field.owner_column()).as_ref())?
            }
        };
        Ok(Some((field, column)))
    }

    fn children(&self, path: &str) -> Result<Children> {
        Children::new(self.batch.column_by_name(path), self.positions.len())
    }

    /// Only `term` queries.
    fn matches(&self, query: usize) -> Result<BooleanBuffer> {
        let Embedded { json, nested_path } = &self.queries[query];
        let (name, value) = json["term"].as_object().unwrap().iter().next().unwrap();
        let (field, column) = self.column(name, nested_path.as_deref())?.unwrap();
        let dates = DateContext { format: None, zone: sluicer_datetime::Zone::UTC, now: 0 };
        Ok(column.rows_within(&field.term(value, &dates)?))
    }

    fn live(&self) -> Result<BooleanBuffer> {
        Ok(self.every_row())
    }

    fn address(&self, row: u32) -> Result<u64> {
        Ok(self.positions[row as usize] as u64)
    }

    fn source(&self, row: u32) -> Result<&[u8]> {
        Ok(self.sources.value(row as usize))
    }
}
