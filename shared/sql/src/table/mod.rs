//! Indices as tables.
//!
//! A table starts with the columns that `*` stands for. It gains a *hidden* one for each other thing that the statement
//! asks of its documents: `_id`, a multi-field, all the values of a field, or whether they match a full-text query.

mod arrays;
mod declared;
mod filter;
mod recipe;
mod scan;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result as PlanResult, ScalarValue};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use serde_json::{Map, Value as Json, json};
use sluicer_datetime::Zone;
use sluicer_error::{Error, Result};
use sluicer_mapping::Field;
use sluicer_search::{Query, Selection, View};

use self::filter::Searched;
pub(crate) use self::recipe::Recipe;
use self::scan::Sources;
pub(crate) use self::scan::{IndexScanExec, leaf_properties};
pub use self::types::sql_type;
use crate::error::{into_plan, verification};
use crate::{Crew, Indices, Request, Source};

/// The key in a field's metadata that marks its text as JSON.
pub(crate) const IS_JSON: &str = "pinot.json";

/// The tables of one statement, by the names that it gives them.
pub(crate) struct Tables {
    by_name: BTreeMap<String, Table>,
    zone: Arc<str>,
}

impl Tables {
    pub async fn open(
        names: impl IntoIterator<Item = &String>,
        request: &Request,
        indices: &dyn Indices,
    ) -> Result<Self> {
        let zone = request.zone.filter(|zone| *zone != Zone::UTC).map_or("UTC".into(), |zone| zone.id().into());
        let mut tables = Self { by_name: BTreeMap::new(), zone };
        for name in names {
            let unknown = || verification(format!("Unknown index [{name}]")).with("index", &**name);
            let source = match indices.open(name).await {
                Err(error) if error.error_type() == "index_not_found_exception" => Err(unknown()),
                Ok(source) if source.view().targets().is_empty() => Err(unknown()),
                opened => opened,
            };
            tables.by_name.insert(name.clone(), Table::new(name, source?, request, tables.zone.clone())?);
        }
        Ok(tables)
    }

    pub fn zone(&self) -> &Arc<str> {
        &self.zone
    }

    pub fn get(&self, name: &str) -> Option<&Table> {
        self.by_name.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Table> {
        self.by_name.values()
    }

    /// That of the largest table, whose parts are most worth finding cached.
    pub fn crew(&self) -> Option<&Crew> {
        self.all().max_by_key(|table| table.view().part_count())?.source.crew()
    }

    pub fn sources(&self) -> Sources {
        Sources(self.all().map(|table| (table.name.clone(), table.source.clone())).collect())
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.all().any(|table| table.has_field(name))
    }

    /// Makes a field a column of every table that has it.
    pub fn add_field(&mut self, name: &str) {
        self.add(name, |table| table.field_column(name));
    }

    /// The same, for a column with all the values of a field.
    pub fn add_array(&mut self, name: &str, field: &str) {
        self.add(name, |table| {
            let single = table.field_column(field)?;
            let origin = if let Origin::Field = single.origin { Origin::Array(field.into()) } else { single.origin };
            Some(Column::new(name, DataType::new_list(single.data_type, true), origin))
        });
    }

    /// Adds a column that says whether a document matches `query`, to every table or to those that have `field`.
    pub fn add_condition(&mut self, name: &str, query: &Json, field: Option<&str>) {
        self.add(name, |table| {
            let applies = field.is_none_or(|field| table.has_field(field));
            applies.then(|| Column::new(name, DataType::Boolean, Origin::Condition(query.clone())))
        });
    }

    fn add(&mut self, name: &str, column_for: impl Fn(&Table) -> Option<Column>) {
        for table in self.by_name.values_mut().filter(|table| table.column(name).is_none()) {
            table.columns.extend(column_for(table));
        }
    }
}

#[derive(Clone)]
pub(crate) struct Table {
    name: String,
    source: Arc<dyn Source>,
    /// Only for looking up fields.
    described: Arc<Selection>,
    columns: Vec<Column>,
    /// How many of the columns, from the first, `*` stands for.
    visible: usize,
    filter: Option<Json>,
    runtime_mappings: Map<String, Json>,
    is_lenient: bool,
    /// Counts the rows that its scans pass on.
    scanned: Arc<AtomicU64>,
    zone: Arc<str>,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub name: String,
    pub data_type: DataType,
    /// The type in the mapping of the first index that has the field.
    pub mapped_as: &'static str,
    /// What it shows for a document without a value, in place of null.
    pub default: Option<ScalarValue>,
    origin: Origin,
    /// How to test its values in a search, if that gives what SQL would.
    searched: Option<Searched>,
}

#[derive(Clone, Debug)]
enum Origin {
    /// The one value of the field with the column's name.
    Field,
    Array(String),
    /// A column in the schema of a Pinot table.
    Declared {
        field: Arc<Field>,
        is_json: bool,
        keeps_nulls: bool,
    },
    Condition(Json),
    /// The indices disagree about the type. Reading the column is an error.
    Conflict(Error),
}

impl Column {
    fn new(name: &str, data_type: DataType, origin: Origin) -> Self {
        Self { name: name.into(), data_type, mapped_as: "unsupported", default: None, origin, searched: None }
    }
}

impl Table {
    fn new(name: &str, source: Arc<dyn Source>, request: &Request, zone: Arc<str>) -> Result<Self> {
        let Request { filter, runtime_mappings, .. } = request.clone();
        let described =
            Selection::new(source.view().clone(), &Query::All, &runtime_mappings, source.environment().clone())?;
        let names: BTreeSet<String> = described.field_names().collect();
        let (name, described, is_lenient) = (name.into(), Arc::new(described), request.multi_value_leniency);
        let mut table = Self {
            name,
            source,
            described,
            columns: Vec::new(),
            visible: 0,
            filter,
            runtime_mappings,
            is_lenient,
            scanned: Arc::default(),
            zone,
        };
        table.columns = names.iter().filter_map(|name| table.field_column(name)).collect();
        table.visible = table.columns.len();
        Ok(table)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn view(&self) -> &View {
        self.source.view()
    }

    pub fn scanned(&self) -> Arc<AtomicU64> {
        self.scanned.clone()
    }

    pub fn has_field(&self, name: &str) -> bool {
        !self.fields(name).is_empty()
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn hidden_columns(&self) -> &[Column] {
        &self.columns[self.visible..]
    }

    fn column(&self, name: &str) -> Option<&Column> {
        let visible = self.columns[..self.visible].binary_search_by(|column| column.name.as_str().cmp(name));
        visible.map(|at| &self.columns[at]).ok().or_else(|| self.hidden_columns().iter().find(|own| own.name == name))
    }

    /// The field in each index that has it, with that index's number.
    fn fields(&self, name: &str) -> Vec<(usize, Arc<Field>)> {
        let (bound, count) = (self.described.bind_field(name), self.source.view().targets().len());
        (0..count).filter_map(|index| Some((index, bound.in_index(index)?.clone()))).collect()
    }

    fn field_column(&self, name: &str) -> Option<Column> {
        let fields = self.fields(name);
        let (first_index, first) = fields.first()?;
        let mut data_type = types::of_field(first.field_type, &self.zone);
        for (index, field) in &fields[1..] {
            let Some(common) = types::common(data_type, types::of_field(field.field_type, &self.zone)) else {
                let index_name = |index: &usize| &self.source.view().targets()[*index].record.name;
                let conflict = verification(format!(
                    "Cannot use field [{name}], which is [{}] in [{}] but [{}] in [{}]",
                    first.field_type.name(),
                    index_name(first_index),
                    field.field_type.name(),
                    index_name(index)
                ));
                return Some(Column::new(name, DataType::Utf8, Origin::Conflict(conflict)));
            };
            data_type = common;
        }
        let keywords = self.described.bind_field(&format!("{name}.keyword"));
        let mut ways = fields.iter().map(|(index, field)| Searched::of(name, field, keywords.in_index(*index)));
        let searched = ways.next().flatten().filter(|first| ways.all(|other| other.as_ref() == Some(first)));
        Some(Column { mapped_as: first.field_type.name(), searched, ..Column::new(name, data_type, Origin::Field) })
    }

    /// The query for the rows that pass the request's filter and all of `filters`.
    fn query(&self, filters: &[Expr]) -> Result<Option<Json>> {
        let translate =
            |expr| filter::translate(self, expr).ok_or_else(|| Error::internal(format!("cannot search for {expr}")));
        let clauses = filters.iter().map(translate).chain(self.filter.clone().map(Ok)).collect::<Result<Vec<_>>>()?;
        Ok((!clauses.is_empty()).then(|| json!({"bool": {"filter": clauses}})))
    }
}

fn schema_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    let fields = columns.into_iter().map(|column| {
        let is_json = matches!(column.origin, Origin::Declared { is_json: true, .. });
        let metadata = is_json.then(|| (IS_JSON.into(), String::new())).into_iter().collect();
        ArrowField::new(&column.name, column.data_type.clone(), true).with_metadata(metadata)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        schema_of(&self.columns)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let support = |expr: &&Expr| match filter::translate(self, expr) {
            Some(_) => TableProviderFilterPushDown::Exact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let recipe = Recipe {
            table: self.name.clone(),
            query: self.query(filters).map_err(into_plan)?,
            runtime_mappings: self.runtime_mappings.clone(),
            columns: projection
                .map_or_else(|| self.columns.clone(), |kept| kept.iter().map(|&at| self.columns[at].clone()).collect()),
            limit,
            is_lenient: self.is_lenient,
        };
        Ok(Arc::new(IndexScanExec::plan(recipe, &*self.source, self.scanned()).await.map_err(into_plan)?))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
