//! The state against a model, with so little memory that most groups are in sled, and a store that fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::BooleanBuffer;
use rand::prelude::*;
use serde_json::{Value, json};
use sluicer_aggregate::{Grouping, Groups, PageWriter, Part};
use sluicer_error::{Error, Result};
use sluicer_journal::faults::{Faults, FaultyStore};
use sluicer_mapping::{Children, Column, Field, FieldType};

use super::state::{Head, State};
use super::table::Overflow;
use super::tables::Change;
use crate::transforms::definition::Definition;
use crate::transforms::source::compile;

const BINDINGS: &str = r#"{"fields":{"key":[{"type":"long"}],"value":[{"type":"long"}]}}"#;

/// Keys with values.
#[derive(Clone, Default)]
struct Rows(Vec<(i64, i64)>);

impl Part for Rows {
    fn column(&self, name: &str, _: Option<&str>) -> Result<Option<(Arc<Field>, Column)>> {
        let field = Arc::new(Field::plain(name, FieldType::Long));
        let values: ArrayRef =
            Arc::new(Int64Array::from_iter_values(self.0.iter().map(|row| if name == "key" { row.0 } else { row.1 })));
        Ok(matches!(name, "key" | "value")
            .then_some((field.clone(), Column::new(&field, Some(&values), self.0.len())?)))
    }

    fn children(&self, _: &str) -> Result<Children> {
        Children::new(None, self.0.len())
    }

    fn matches(&self, _: usize) -> Result<BooleanBuffer> {
        self.live()
    }

    fn live(&self) -> Result<BooleanBuffer> {
        Ok(BooleanBuffer::new_set(self.0.len()))
    }

    fn address(&self, row: u32) -> Result<u64> {
        Ok(row.into())
    }

    fn source(&self, _: u32) -> Result<&[u8]> {
        Err(Error::internal("these rows have no source"))
    }
}

#[derive(Clone, Default)]
struct Source {
    live: Rows,
    aged: Rows,
}

impl Source {
    fn documents(&self) -> BTreeMap<i64, Value> {
        let mut values: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.live.0.iter().chain(&self.aged.0).for_each(|(key, value)| values.entry(*key).or_default().push(*value));
        let document = |key, values: Vec<i64>| json!({"key": key, "sum": values.iter().sum::<i64>() as f64, "max": values.iter().max()});
        values.into_iter().map(|(key, values)| (key, document(key, values))).collect()
    }
}

async fn apply(state: &mut State, change: Change, rows: &Rows, groups: impl Fn() -> Groups) -> Result<()> {
    for chunk in rows.0.chunks(20) {
        let (rows, mut groups) = (Rows(chunk.into()), groups());
        groups.update(&rows, &rows.live()?)?;
        if let Some(page) = groups.encode(&mut groups.ids(), usize::MAX) {
            state.apply(change, page.into(), state.head.checkpoint.number + 1).await?;
        }
    }
    Ok(())
}

/// Changes `source`, and makes the checkpoint for that.
async fn checkpoint(
    state: &mut State,
    grouping: &Arc<Grouping>,
    source: &mut Source,
    random: &mut StdRng,
) -> Result<()> {
    let (number, groups) = (state.head.checkpoint.number + 1, || Groups::new(grouping, usize::MAX));
    let removed = Rows(source.live.0.extract_if(.., |_| random.random_bool(0.2)).collect());
    let added = Rows(
        (0..random.random_range(0..120)).map(|_| (random.random_range(0..400), random.random_range(0..9))).collect(),
    );
    source.live.0.extend(&added.0);
    if number == 1 || random.random_bool(0.15) {
        state.begin_recount(grouping.clone(), number).await?;
        apply(state, Change::Add, &source.live, groups).await?;
        state.with_tables(move |tables| tables.end_recount(false, number)).await?;
    } else {
        apply(state, Change::Add, &added, groups).await?;
        apply(state, Change::Retract, &removed, groups).await?;
        let (stale, mut page): (BTreeSet<_>, _) =
            (state.with_tables(|tables| Ok(tables.stale.clone())).await?, PageWriter::default());
        stale.iter().for_each(|key| page.push(key, &[]));
        if let Some(page) = page.take() {
            state.apply(Change::Restart, page.into(), number).await?;
            apply(state, Change::Add, &source.live, || groups().only(&stale)).await?;
        }
    }
    let aged = Rows(source.live.0.extract_if(.., |_| random.random_bool(0.01)).collect());
    source.aged.0.extend(&aged.0);
    apply(state, Change::Age, &aged, groups).await?;
    let mut head = Head { bindings: BINDINGS.into(), ..state.head.clone() };
    head.checkpoint.number = number;
    state.commit(head).await
}

fn deliver(state: &State, all: bool, destination: &mut BTreeMap<i64, Value>) {
    let Some(working) = &state.working else { return };
    let visited = working.tables.lock().totals.visit(state.head.checkpoint.number, all, |groups, group, _| {
        let (key, mut text) = (working.grouping.key_values(groups.key(group))?[0].as_i64().unwrap(), Vec::new());
        match groups.write_document(group, &mut text)? {
            true => destination.insert(key, serde_json::from_slice(&text).unwrap()),
            false => destination.remove(&key),
        };
        Ok(())
    });
    visited.unwrap();
}

#[tokio::test]
async fn writing_the_last_checkpoint_again_is_enough_after_any_failure() {
    let pivot = json!({"group_by": {"key": {"terms": {"field": "key"}}}, "aggs": {"sum": {"sum": {"field": "value"}}, "max": {"max": {"field": "value"}}}});
    let definition =
        Definition::try_from(json!({"source": {"index": "a"}, "dest": {"index": "b"}, "pivot": pivot})).unwrap();
    let overflow = Overflow { db: sluicer_rpc::Sled::temporary().unwrap(), memory: 4_000 };
    let (grouping, faulty, mut random) =
        (compile(&definition, BINDINGS, 0).unwrap(), FaultyStore::new(1), StdRng::seed_from_u64(1));
    let recover = async || {
        faulty.set(Faults::default());
        State::recover(&faulty.store(), "uuid", &definition, overflow.clone()).await.unwrap()
    };
    let (mut state, mut source, mut destination, mut failures, mut has_spilled) =
        (recover().await, Source::default(), BTreeMap::new(), 0, false);
    for round in 0..40 {
        faulty.set(Faults { before_write: 0.1, after_write: 0.1, read: 0.1, ..Faults::default() });
        let (before, version, mut changed) = (state.head.checkpoint.number, state.version(), source.clone());
        let has_failed = checkpoint(&mut state, &grouping, &mut changed, &mut random).await.is_err();
        if has_failed || random.random_bool(0.15) {
            state = recover().await;
        }
        if state.head.checkpoint.number > before {
            source = changed;
        }
        assert!(state.version() > version);
        let mut whole = BTreeMap::new();
        deliver(&state, false, &mut destination);
        deliver(&state, true, &mut whole);
        assert_eq!((&destination, &whole), (&source.documents(), &source.documents()), "round {round}");
        (failures, has_spilled) =
            (failures + u32::from(has_failed), has_spilled || !overflow.db.tree_names().unwrap().is_empty());
    }
    assert!(failures > 1 && has_spilled);
}
