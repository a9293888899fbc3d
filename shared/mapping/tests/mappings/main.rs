//! Documents go in through the builder and come out through columns, as they do in the services.

mod definitions;
mod dynamic;
mod layout;
mod unread;
mod values;

use std::sync::Arc;

use arrow::array::RecordBatch;
use serde_json::{Value as Json, json};
use sluicer_datetime::Zone;
use sluicer_document::Arena;
use sluicer_error::Result;
use sluicer_mapping::{Absorbed, BatchBuilder, Column, Field, Growth, Mapping, Row};

struct Indexed {
    /// After a round trip through its stored form.
    mapping: Mapping,
    batch: RecordBatch,
    growth: Option<Growth>,
    /// The errors of the documents that failed, with their causes.
    errors: Vec<String>,
}

fn parse(definition: Json) -> Mapping {
    Mapping::default().merge(&definition).unwrap()
}

fn properties(properties: Json) -> Mapping {
    parse(json!({"properties": properties}))
}

fn add(builder: &mut BatchBuilder, shard: usize, text: &str) -> Result<()> {
    let arena = Arena::new();
    let source = sluicer_document::json::parse_document(&arena, text.as_bytes())?;
    builder.add(&arena, Row { shard, id: "1", routing: None, root: source.root, source: source.text })
}

fn index(mapping: &Mapping, documents: &[Json]) -> Indexed {
    let mut builder = BatchBuilder::new(Arc::new(mapping.clone()), 1);
    let outcomes = documents.iter().map(|document| add(&mut builder, 0, &document.to_string()));
    let errors = outcomes.filter_map(|outcome| Some(outcome.err()?.to_string())).collect();
    let mut built = builder.finish().unwrap();
    let stored = match built.growth.as_ref().map(|growth| mapping.absorb(growth)) {
        None => mapping.to_stored_json(),
        Some(Absorbed::Grown(grown)) => grown.to_stored_json(),
        Some(_) => panic!("a mapping takes its own growth"),
    };
    let batch = built.batches.remove(0).unwrap_or_else(|| sluicer_mapping::concat(&[]).unwrap());
    Indexed { mapping: Mapping::parse(&stored).unwrap(), batch, growth: built.growth, errors }
}

/// A list of values for each row.
fn rows(field: &Field, column: &Column) -> Json {
    let value = |slot| field.output(&column.get(slot), None, Zone::UTC);
    (0..column.rows()).map(|row| column.slots(row).map(value).collect::<Json>()).collect()
}

fn read(mapping: &Mapping, batch: &RecordBatch, name: &str) -> Json {
    let field = mapping.field(name).unwrap_or_else(|| panic!("no field {name}"));
    rows(&field, &Column::read(&field, batch).unwrap())
}

impl Indexed {
    fn read(&self, name: &str) -> Json {
        read(&self.mapping, &self.batch, name)
    }

    #[track_caller]
    fn assert_errors(&self, wanted: &[&str]) {
        let all_match = self.errors.iter().zip(wanted).all(|(error, part)| error.contains(part));
        assert!(all_match && self.errors.len() == wanted.len(), "{:#?}", self.errors);
    }
}
