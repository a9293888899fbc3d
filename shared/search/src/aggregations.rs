//! The one adapter between a scan and the aggregation states.

use std::cell::{OnceCell, RefCell};
use std::sync::{Arc, Mutex};

use arrow::array::BinaryArray;
use arrow::buffer::BooleanBuffer;
use chrono::{DateTime, Utc};
use serde_json::{Map, Value as Json, json};
use sluicer_aggregate::{Embedded, HitRef, Lexicon, Part, Plan, Schema, State};
use sluicer_error::{Error, Result};
use sluicer_mapping::{Children, Column, Field};
use sluicer_proto::query::v1::Hit;

use crate::exec::Worker;
use crate::filter::Filter;
use crate::hits::Fetcher;
use crate::lexicons::FieldLexicon;
use crate::request::HitShape;
use crate::{Query, Rows, Selection, bind, source};

impl Schema for Selection {
    fn fields(&self, name: &str) -> Vec<Arc<Field>> {
        self.indices().iter().filter_map(|index| index.field(name)).map(|source| source.field).collect()
    }

    fn stored_script(&self, id: &str) -> Option<String> {
        self.environment.catalog.stored_script(id)
    }

    fn now(&self) -> DateTime<Utc> {
        self.environment.now
    }
}

/// A selection that also hands out lexicons, and remembers which.
struct WithLexicons<'a> {
    worker: &'a Worker,
    selection: &'a Selection,
    opened: RefCell<Vec<FieldLexicon>>,
}

impl Schema for WithLexicons<'_> {
    fn fields(&self, name: &str) -> Vec<Arc<Field>> {
        self.selection.fields(name)
    }

    fn stored_script(&self, id: &str) -> Option<String> {
        self.selection.stored_script(id)
    }

    fn now(&self) -> DateTime<Utc> {
        self.selection.now()
    }

    fn lexicon(&self, field: &str) -> Option<Arc<Lexicon>> {
        let mut opened = self.opened.borrow_mut();
        if opened.iter().all(|known| known.field != field) {
            opened.push(FieldLexicon::open(self.worker, self.selection, field)?);
        }
        opened.iter().find(|known| known.field == field)?.lexicon()
    }
}

/// The queries inside aggregations, bound to each index of a view.
pub struct AggregationInput {
    queries: Vec<Embedded>,
    /// For each index: its alias filter, and one filter for each query.
    filters: Vec<(Filter, Vec<Filter>)>,
    needs_all_rows: bool,
}

impl AggregationInput {
    pub fn new(selection: &Selection, plan: &Plan) -> Result<Self> {
        let queries = plan.queries().to_vec();
        let parsed = queries.iter().map(|query| Query::parse(query.json.clone())).collect::<Result<Vec<_>>>()?;
        let filters = selection.for_each_index(|index| {
            let bound =
                queries.iter().zip(&parsed).map(|(at, query)| bind::query(index, at.nested_path.as_deref(), query));
            Ok((index.alias_filter()?, bound.collect::<Result<_>>()?))
        })?;
        Ok(Self { queries, filters, needs_all_rows: plan.needs_all_rows() })
    }

    /// Shows rows to a state. `address` says what identifies each row.
    pub fn part<'a>(
        &'a self,
        rows: &'a Rows<'a>,
        matched: &BooleanBuffer,
        address: &'a dyn Fn(usize) -> u64,
    ) -> Result<impl Part + use<'a>> {
        let (alias, filters) = &self.filters[rows.place().index];
        // Even `global` sees nothing that an alias hides.
        let visible = if self.needs_all_rows { alias.select(rows, None, &rows.live()?)? } else { matched.clone() };
        Ok(Shown { rows, visible, address, queries: &self.queries, filters, sources: OnceCell::new() })
    }
}

struct Shown<'a> {
    rows: &'a Rows<'a>,
    /// The rows that the state may look at.
    visible: BooleanBuffer,
    address: &'a dyn Fn(usize) -> u64,
    queries: &'a [Embedded],
    filters: &'a [Filter],
    /// The visible rows, as the part numbers them, and their sources.
    sources: OnceCell<(Vec<u32>, BinaryArray)>,
}

impl Part for Shown<'_> {
    fn column(&self, field: &str, nested_path: Option<&str>) -> Result<Option<(Arc<Field>, Column)>> {
        let Some(source) = self.rows.index().field(field) else { return Ok(None) };
        let column = self.rows.column(&source, nested_path, &self.visible)?;
        Ok(Some((source.field, column)))
    }

    fn children(&self, path: &str) -> Result<Children> {
        self.rows.children(path)
    }

    fn matches(&self, query: usize) -> Result<BooleanBuffer> {
        let scope = self.queries[query].nested_path.as_deref();
        let candidates =
            if scope.is_none() { self.visible.clone() } else { BooleanBuffer::new_set(self.rows.count_in(scope)?) };
        self.filters[query].select(self.rows, scope, &candidates)
    }

    fn live(&self) -> Result<BooleanBuffer> {
        Ok(self.visible.clone())
    }

    fn address(&self, row: u32) -> Result<u64> {
        Ok((self.address)(row as usize))
    }

    fn check(&self) -> Result<()> {
        self.rows.worker.check()
    }

    fn location(&self, row: u32) -> Result<u64> {
        Ok(self.rows.address(row as usize))
    }

    fn source(&self, row: u32) -> Result<&[u8]> {
        let first = self.rows.span().rows.start;
        let (visible, sources) = match self.sources.get() {
            Some(read) => read,
            None => {
                let visible: Vec<_> = self.visible.set_indices_u32().map(|row| first + row).collect();
                let sources = self.rows.sources_of(&visible.iter().collect())?;
                self.sources.get_or_init(|| (visible, sources))
            }
        };
        let at =
            visible.binary_search(&(first + row)).map_err(|_| Error::internal("a hidden row's source was read"))?;
        Ok(sources.value(at))
    }
}

/// The aggregations of a search.
pub(crate) struct Aggregations {
    pub plan: Arc<Plan>,
    input: AggregationInput,
    fetchers: Vec<Fetcher>,
    lexicons: Vec<FieldLexicon>,
    /// The state of the first partition that ended in this process. The others are merged into it.
    first: Mutex<Option<State>>,
}

impl Aggregations {
    pub fn new(worker: &Worker, selection: &Selection, definition: Json, query: &Query) -> Result<Self> {
        let schema = WithLexicons { worker, selection, opened: RefCell::default() };
        let (plan, lexicons) = (Plan::for_search(definition, &schema)?, schema.opened.take());
        let fetcher = |shape: &Embedded| Fetcher::new(selection, HitShape::parse(shape.json.clone())?, query, &[]);
        let fetchers = plan.hit_shapes().iter().map(fetcher).collect::<Result<_>>()?;
        Ok(Self { input: AggregationInput::new(selection, &plan)?, plan, fetchers, lexicons, first: Mutex::default() })
    }

    /// The partial stage.
    pub fn update(&self, state: &mut State, rows: &Rows<'_>, matched: &BooleanBuffer) -> Result<()> {
        self.lexicons.iter().try_for_each(|lexicon| lexicon.offer(rows))?;
        state.update(&self.input.part(rows, matched, &|row| rows.address(row))?, matched)?;
        self.lexicons.iter().try_for_each(|lexicon| lexicon.note(rows, matched))
    }

    /// A partition's message, if [`Self::finish`] will be called on this very value. The first needs none.
    pub fn hand_over(&self, state: State) -> Result<Vec<u8>> {
        let mut first = self.first.lock().map_err(Error::internal)?;
        if first.is_none() {
            *first = Some(state);
            return Ok(Vec::new());
        }
        drop(first);
        Ok(state.encode_for_same_plan())
    }

    /// The final stage: the `aggregations` object of the reply.
    pub fn finish(
        &self,
        worker: &Worker,
        selection: &Selection,
        partials: &[&[u8]],
        typed_keys: bool,
    ) -> Result<String> {
        let first = self.first.lock().map_err(Error::internal)?.take();
        let (mut state, mut held) = (first.unwrap_or_else(|| State::new(&self.plan, worker.memory_limit)), 0);
        worker.recharge(&mut held, state.memory())?;
        for partial in partials.iter().filter(|partial| !partial.is_empty()) {
            state.merge(partial)?;
            worker.recharge(&mut held, state.memory())?;
        }
        let reply = state.finish()?;
        let wanted = reply.hits();
        let mut objects = vec![Json::Null; wanted.len()];
        for (shape, fetcher) in self.fetchers.iter().enumerate() {
            let own: Vec<_> = wanted.iter().zip(&mut objects).filter(|(hit, _)| hit.shape == shape).collect();
            let addresses: Vec<_> = own.iter().map(|(hit, _)| hit.address).collect();
            for (hit, (reference, object)) in fetcher.fetch(worker, selection, &addresses)?.into_iter().zip(own) {
                *object = hit_object(hit, reference)?;
            }
        }
        Ok(reply.to_json(typed_keys, objects))
    }
}

fn hit_object(hit: Hit, reference: &HitRef<'_>) -> Result<Json> {
    let parse = |text: Option<String>| text.map(|text| source::parse(text.as_bytes())).transpose();
    let mut shown = parse(hit.source)?;
    let nested = reference.nested.map(|(path, offset)| {
        shown = shown.as_ref().and_then(|root| source::values_at(root, path).get(offset as usize).copied().cloned());
        json!({"field": path, "offset": offset})
    });
    let members = [
        ("_index", Some(hit.index.into())),
        ("_id", hit.id.map(Json::from)),
        ("_nested", nested),
        ("_version", hit.version.map(Json::from)),
        ("_seq_no", hit.seq_no.map(Json::from)),
        ("_primary_term", hit.primary_term.map(Json::from)),
        ("_routing", hit.routing.map(Json::from)),
        ("_source", shown),
        ("fields", parse(hit.fields)?),
        ("highlight", parse(hit.highlight)?),
    ];
    let present = members.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    Ok(present.collect::<Map<_, _>>().into())
}
