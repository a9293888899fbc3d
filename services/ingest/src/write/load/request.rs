//! What a load was asked to do, and the names under which its rows are replaced later.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value as Json;
use sluicer_catalog::{Privilege, Snapshot, now_millis};
use sluicer_document::json;
use sluicer_error::{Error, Result};
use sluicer_files::{ColumnType, ReadOptions};
use sluicer_proto::ingest::v1::{Action, LoadHeader, OperationOptions};
use sluicer_proto::internal::shard::v1::RowSet;
use sluicer_rpc::CallContext;
use sluicer_table::{Clash, DataType, Step};

use super::spool::Spooled;
use crate::pinot::file_segment_name;
use crate::write::Writer;
use crate::write::batch::non_empty;
use crate::write::target::{Target, Targets};

const MAX_NAME_BYTES: usize = 512;

/// A header, checked against the catalog as it is at the start of an attempt.
pub struct Request {
    pub header: LoadHeader,
    pub target: Arc<Target>,
    pub table: Option<Arc<Step>>,
    pub options: ReadOptions,
    pub mapping: Option<Json>,
}

impl Request {
    pub async fn new(writer: &Writer, header: LoadHeader) -> Result<Self> {
        if header.name.len() > MAX_NAME_BYTES || header.name.contains(char::is_control) {
            let problem = format_args!("the name of a load may have {MAX_NAME_BYTES} bytes, and no control characters");
            return Err(Error::validation(problem));
        }
        let pipelines = writer.pipelines().await?;
        let target = target_of(writer, pipelines.snapshot(), &header.index, Privilege::Overwrite)?;
        let first = target.first_pipeline(non_empty(&header.pipeline));
        first.into_iter().chain(target.final_pipeline.as_deref()).try_for_each(|name| pipelines.get(name).map(drop))?;
        let table = writer.steps.of(pipelines.snapshot(), &target.index)?;
        let options = read_options(&header, table.as_deref())?;
        let mapping = non_empty(&header.mapping).map(json::parse_definition).transpose()?;
        if mapping.is_some() && target.exists {
            pipelines.snapshot().caller_rights()?.require_on(Privilege::Manage, &target.index)?;
        }
        let request = Self { header, target, table, options, mapping };
        let has_key =
            |cause| Error::illegal_argument("a data stream cannot be loaded by an id column").caused_by(cause);
        request.target.admit(request.action(), &OperationOptions::default()).map_err(has_key)?;
        Ok(request)
    }

    /// A data stream takes only creates, which cannot update by key.
    pub fn action(&self) -> Action {
        if self.header.id_column.is_empty() { Action::Create } else { Action::Index }
    }

    /// Whether rows reach the mapping as the files have them.
    pub fn is_direct(&self) -> bool {
        self.table.is_none() && !self.target.has_pipelines(non_empty(&self.header.pipeline))
    }

    /// Whether its rows are merged into the stored ones.
    pub fn merges(&self) -> bool {
        self.table.as_ref().is_some_and(|step| step.clash() == Clash::Merge)
    }

    /// Whether its rows add to the stored ones, so that a second load could not replace them.
    pub fn accumulates(&self) -> bool {
        self.table.as_ref().is_some_and(|step| step.accumulates())
    }

    /// The sets that the load replaces: the one of its name, or else one for each file.
    pub fn sets(&self, files: &[Spooled]) -> Vec<RowSet> {
        let set = |name, listed| RowSet { name, listed, stored_at_millis: now_millis() };
        if !self.header.name.is_empty() {
            return vec![set(self.header.name.clone(), true)];
        }
        let sheet =
            self.header.options.iter().rfind(|option| option.name == "sheet").map_or("", |option| &option.value);
        let mut copies = HashMap::default();
        let sets = files.iter().map(|file| {
            // The same file may be named from another folder the next time.
            let name = file.name.rsplit(['/', '\\']).next().unwrap_or_default();
            let copy = *copies.entry((name, file.digest)).and_modify(|copies| *copies += 1).or_insert(0);
            // No caller's name has a control character.
            let identity = format!("\0{:032x}\0{copy}\0{sheet}\0{name}", file.digest);
            if self.accumulates() { set(file_segment_name(&identity), true) } else { set(identity, false) }
        });
        sets.collect()
    }
}

pub fn target_of(writer: &Writer, snapshot: &Arc<Snapshot>, index: &str, privilege: Privilege) -> Result<Arc<Target>> {
    if index.is_empty() {
        return Err(Error::validation("index is missing"));
    }
    Targets::new(snapshot.clone(), &writer.mappings, &CallContext::current().principal, privilege).get(index)
}

fn read_options(header: &LoadHeader, table: Option<&Step>) -> Result<ReadOptions> {
    let mut options = match table {
        Some(_) => ReadOptions::from_pinot(&header.table_options)?,
        None if header.table_options.is_empty() => ReadOptions::default(),
        None => {
            return Err(Error::validation(format_args!(
                "[table_options] needs a table, and [{}] is none",
                header.index
            )));
        }
    };
    for column in table.into_iter().flat_map(|step| &step.table().schema.columns).filter(|column| !column.multi_value) {
        options.single_valued.push(column.name.clone());
        options.expected.extend(expected_type(column.data_type).map(|kind| (column.name.clone(), kind)));
    }
    header.options.iter().try_for_each(|option| options.set(&option.name, &option.value))?;
    Ok(options)
}

/// Lets the reader take a table's numbers and times as people write them.
fn expected_type(data_type: DataType) -> Option<ColumnType> {
    match data_type {
        DataType::Int | DataType::Long | DataType::Float | DataType::Double | DataType::BigDecimal => {
            Some(ColumnType::Double)
        }
        DataType::Timestamp => Some(ColumnType::Timestamp),
        _ => None,
    }
}
