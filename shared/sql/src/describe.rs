//! What a statement would give and what it takes, found by planning it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan};
use sluicer_error::{Error, Kind, Result};

use crate::engine::spawn;
use crate::error::from_plan;
use crate::planner::Planner;
use crate::syntax::{self, Statement};
use crate::table::Tables;
use crate::{Engine, Indices, Request};

pub struct Description {
    /// Empty if they depend on values that have not been given.
    pub columns: SchemaRef,
    /// For each `?` that has no value yet: the type of what it is compared with, or else text.
    pub parameters: Vec<DataType>,
}

impl Engine {
    /// Takes a statement in the standard dialect, with all of its parameters or none. It reads no rows.
    pub async fn describe(self: &Arc<Self>, request: Request, indices: Arc<dyn Indices>) -> Result<Description> {
        let engine = self.clone();
        let describing = async move {
            match syntax::count_marks(&request.text)? {
                marks if marks > 0 && request.params.is_empty() => engine.unbound(request, marks, &*indices).await,
                _ => Ok(Description { columns: engine.columns(request, indices).await?, parameters: Vec::new() }),
            }
        };
        spawn(describing)?.await.map_err(Error::internal)?
    }

    async fn columns(self: &Arc<Self>, request: Request, indices: Arc<dyn Indices>) -> Result<SchemaRef> {
        match self.draft(&request, request.params.len(), &*indices).await? {
            Some((planner, plan)) => Ok(planner.optimize(plan).map_err(from_plan)?.schema().inner().clone()),
            None => Ok(self.execute(request, indices).await?.schema),
        }
    }

    async fn unbound(&self, mut request: Request, marks: usize, indices: &dyn Indices) -> Result<Description> {
        syntax::parse(&request.text, marks)?;
        // Some calls, such as MATCH, cannot be planned without a constant.
        for params in [Vec::new(), vec!["a".into(); marks]] {
            request.params = params;
            let plan = match self.draft(&request, marks, indices).await {
                Ok(Some((_, plan))) => plan,
                Err(error) if error.kind() != Kind::Invalid => return Err(error),
                _ => continue,
            };
            let mut types = parameter_types(&plan).unwrap_or_default();
            let type_of = |number| types.remove(&format!("?{number}")).flatten().unwrap_or(DataType::Utf8);
            return Ok(Description {
                columns: plan.schema().inner().clone(),
                parameters: (1..=marks).map(type_of).collect(),
            });
        }
        Ok(Description { columns: Arc::new(Schema::empty()), parameters: vec![DataType::Utf8; marks] })
    }

    /// `None` for a listing, such as `SHOW TABLES`.
    async fn draft(
        &self,
        request: &Request,
        marks: usize,
        indices: &dyn Indices,
    ) -> Result<Option<(Planner, LogicalPlan)>> {
        let Statement::Select(select) = syntax::parse(&request.text, marks)? else { return Ok(None) };
        let mut tables = Tables::open(select.indices(), request, indices).await?;
        let statement = select.rewrite(&mut tables, &request.params)?;
        let (state, _, query_bytes) = self.session()?;
        let planner = Planner::new(state, tables, query_bytes);
        let plan = planner.logical(statement).map_err(from_plan)?;
        Ok(Some((planner, plan)))
    }
}

/// DataFusion leaves those of `LIMIT` and `OFFSET` without a type.
fn parameter_types(plan: &LogicalPlan) -> datafusion::common::Result<HashMap<String, Option<DataType>>> {
    let mut types = plan.get_parameter_types()?;
    plan.apply_with_subqueries(|node| {
        for count in if let LogicalPlan::Limit(_) = node { node.expressions() } else { Vec::new() } {
            if let Expr::Placeholder(mark) = count {
                types.insert(mark.id, Some(DataType::Int64));
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(types)
}
