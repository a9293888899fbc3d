//! The ways in which rows reach a table: an upload, an append, and a preview that stores nothing.

use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use sluicer_catalog::{Privilege, new_uuid};
use sluicer_document::{Arena, Value, json};
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::load_request::Step as LoadStep;
use sluicer_proto::ingest::v1::load_response::News;
use sluicer_proto::ingest::v1::{self as pb, LoadSummary, Outcome, UploadSegmentRequest};
use sluicer_rpc::{client, error_from_proto, error_to_proto, from_status};
use sluicer_table::{Counts, Step, TableConfig, TableRecord, TableType};
use tonic::Streaming;

use super::{Opened, Pinot, definitions, retention};
use crate::write::Loader;

const MOST_PREVIEWED_ROWS: usize = 1000;
const CHECKED_AT_ONCE: usize = 1024;

impl Pinot {
    pub(super) async fn upload(
        &self,
        mut pieces: Streaming<UploadSegmentRequest>,
    ) -> Result<pb::UploadSegmentResponse> {
        let first = pieces.message().await.map_err(from_status)?.unwrap_or_default();
        let opened = self.open(&first.table, Privilege::Overwrite).await?;
        let (config, mut warnings) = (&opened.step.table().config, unused_settings(&first));
        let header = pb::LoadHeader {
            index: opened.index.name.clone(),
            name: new_uuid(),
            keep_going: config.continues_on_error(),
            table_options: first.batch_config.clone(),
            ..pb::LoadHeader::default()
        };
        let summary = self.load(load_steps(header, first, pieces)).await?;
        if !summary.stored {
            return Err(stopped_by(summary.first_bad_rows));
        }
        let counts = Counts(summary.table_counts);
        let segment = self.name_segment(&opened, &summary.name, &counts).await?;
        warnings.extend(summary.warnings);
        warnings.extend((summary.rows_read == 0).then(|| "The file has no rows.".into()));
        warnings.extend(retention::warning(&opened.step, &counts));
        warnings.extend(errors_warning(
            &opened,
            summary.bad_rows,
            summary.first_bad_rows.first().map(describe_bad_row),
        ));
        let report = pb::IngestionReport {
            rows_read: summary.rows_read,
            rows_stored: summary.rows_stored,
            rows_filtered: counts.filtered(),
            rows_superseded: counts.rows().saturating_sub(summary.rows_stored),
            rows_with_errors: summary.bad_rows,
            warnings,
        };
        Ok(pb::UploadSegmentResponse { table: config.name_with_type(), segment, report: Some(report) })
    }

    async fn load(&self, steps: impl Stream<Item = LoadStep> + Send + 'static) -> Result<LoadSummary> {
        // A call to the service would copy the file twice more.
        let mut news = Loader(self.0.clone()).start(steps.map(Ok).boxed());
        while let Some(reply) = news.recv().await {
            if let Some(News::Summary(summary)) = reply.map_err(from_status)?.news {
                return Ok(summary);
            }
        }
        Err(Error::unavailable("the load ended without a summary"))
    }

    /// A bulk request would store the good rows of a bad batch, so the rows go through the step once beforehand.
    pub(super) async fn append(&self, request: pb::AppendRowsRequest) -> Result<pb::IngestionReport> {
        let opened = self.open(&request.table, Privilege::Write).await?;
        if opened.step.table().config.table_type != TableType::Realtime {
            return Err(Error::illegal_argument(format!("[{}] is OFFLINE, and takes only uploads", request.table)));
        }
        let (step, rows) = (opened.step.clone(), request.rows.clone());
        let checked = self.0.node.cpu(move || Checked::new(&step, &rows)).await?;
        let operations =
            request.rows.into_iter().map(|source| pb::Operation { source, ..Default::default() }).collect();
        let bulk = pb::BulkRequest { index: opened.index.name.clone(), operations, ..pb::BulkRequest::default() };
        let reply = client!(self.0.node, DocumentServiceClient).bulk(bulk).await.map_err(from_status)?.into_inner();
        checked.into_report(&opened, reply.results)
    }

    pub(super) async fn preview(&self, request: pb::PreviewTableRequest) -> Result<pb::PreviewTableResponse> {
        if request.rows.len() > MOST_PREVIEWED_ROWS {
            return Err(Error::illegal_argument(format!("a preview takes at most {MOST_PREVIEWED_ROWS} rows")));
        }
        let snapshot = self.0.catalog.current().await?;
        let config = match &*request.config {
            "" => definitions::table(&snapshot, &request.table, Privilege::Monitor)?.config,
            given => TableConfig::parse(&json::parse_definition(given)?)?,
        };
        let schema = match &*request.schema {
            "" => {
                definitions::require(&snapshot, &config.schema_name, Privilege::Monitor)?;
                definitions::schema(&snapshot, &config.schema_name)?
            }
            given => json::parse_definition(given)?,
        };
        let record = TableRecord { config: config.definition, schema, stale_columns: Default::default() };
        let steps = Arc::clone(&self.0.steps);
        self.0.node.cpu(move || preview(&steps.compile(&record)?, &request.rows)).await
    }
}

fn unused_settings(first: &UploadSegmentRequest) -> Vec<String> {
    let unused =
        first.batch_config.keys().filter(|key| *key != "inputFormat" && !key.starts_with("recordReader.prop."));
    unused.map(|key| format!("[{key}] in the batch config has no effect.")).collect()
}

/// There is a commit only if a piece says that the file is whole.
fn load_steps(
    header: pb::LoadHeader,
    first: UploadSegmentRequest,
    rest: Streaming<UploadSegmentRequest>,
) -> impl Stream<Item = LoadStep> {
    let name = if first.file_name.is_empty() { "the upload".into() } else { first.file_name.clone() };
    let pieces = stream::iter([first]).chain(tokio_stream::StreamExt::map_while(rest, Result::ok));
    let steps = pieces.flat_map(|piece| {
        let commit = piece.finish.then_some(LoadStep::Commit(pb::LoadCommit {}));
        stream::iter([LoadStep::Chunk(piece.data)].into_iter().chain(commit))
    });
    stream::iter([LoadStep::Header(header), LoadStep::File(pb::LoadFile { name })]).chain(steps)
}

fn describe_bad_row(row: &pb::BadRow) -> String {
    format!("row at line {} of {}: {}", row.line, row.file, error_from_proto(row.error.clone().unwrap_or_default()))
}

fn stopped_by(rows: Vec<pb::BadRow>) -> Error {
    let described: Vec<_> = rows.iter().take(5).map(describe_bad_row).collect();
    let error =
        Error::invalid("document_parsing_exception", format!("Nothing was stored. Bad {}", described.join("; ")));
    let pb::BadRow { line, column, value, .. } = rows.into_iter().next().unwrap_or_default();
    error.with("row", line).with("column", column).with("value", value)
}

fn errors_warning(opened: &Opened, rows: u64, first: Option<String>) -> Option<String> {
    let index = &opened.index.name;
    Some(format!("{rows} row(s) had errors, and are in [{index}::failures]. The first is the {}", first?))
}

fn texts(rows: &[Bytes], first: usize) -> Result<Vec<&str>> {
    let not_text = |number| Error::illegal_argument(format!("row {} is not UTF-8", number + 1));
    (first..).zip(rows).map(|(number, row)| str::from_utf8(row).map_err(|_| not_text(number))).collect()
}

/// What the step makes of rows that are to be appended.
struct Checked {
    counts: Counts,
    /// How many rows each input gives.
    rows: Vec<u64>,
    /// Those that `continueOnError` lets pass.
    errors: Vec<Error>,
}

impl Checked {
    fn new(step: &Step, inputs: &[Bytes]) -> Result<Self> {
        let mut checked = Self { counts: Counts::default(), rows: vec![0; inputs.len()], errors: Vec::new() };
        for (first, inputs) in (0..).step_by(CHECKED_AT_ONCE).zip(inputs.chunks(CHECKED_AT_ONCE)) {
            let arena = Arena::new();
            let shaped = step.run(&arena, &texts(inputs, first)?)?;
            checked.counts.add(shaped.counts);
            shaped.rows.iter().for_each(|row| checked.rows[first + row.input] += 1);
            checked.errors.extend(shaped.flaws.iter().map(|flaw| in_row(first + flaw.input, &flaw.error)));
            if !step.table().config.continues_on_error() && !checked.errors.is_empty() {
                return Err(checked.errors.swap_remove(0));
            }
        }
        Ok(checked)
    }

    /// A row can still fail when it meets the stored one, as a sum that overflows does.
    fn into_report(self, opened: &Opened, results: Vec<pb::OperationResult>) -> Result<pb::IngestionReport> {
        let Self { counts, rows, mut errors } = self;
        let (rows_read, mut rows_stored, mut rows_superseded, mut late_errors) = (rows.len() as u64, 0, 0, Vec::new());
        for (place, (result, rows)) in results.into_iter().zip(rows).enumerate() {
            let (outcome, details) = (result.outcome(), result.details.unwrap_or_default());
            let is_kept = details.failure_store() == pb::FailureStoreStatus::Used;
            match (outcome, details.error.map(error_from_proto)) {
                (_, Some(error)) if !is_kept => return Err(error),
                (_, Some(error)) => late_errors.extend((rows > 0).then(|| in_row(place, &error))),
                (Outcome::Noop, None) => rows_superseded += rows,
                (_, None) => rows_stored += rows,
            }
        }
        errors.append(&mut late_errors);
        let (rows_filtered, rows_with_errors) = (counts.filtered(), errors.len() as u64);
        let mut warnings = opened.step.warnings(&counts);
        warnings.extend(retention::warning(&opened.step, &counts));
        warnings.extend(errors_warning(opened, rows_with_errors, errors.first().map(Error::to_string)));
        Ok(pb::IngestionReport { rows_read, rows_stored, rows_filtered, rows_superseded, rows_with_errors, warnings })
    }
}

fn in_row(place: usize, error: &Error) -> Error {
    let numbered = Error::invalid("document_parsing_exception", format!("row {}: {error}", place + 1));
    error.details().iter().fold(numbered.with("row", place + 1), |own, (key, value)| own.with(key, value.clone()))
}

fn preview(step: &Step, rows: &[Bytes]) -> Result<pb::PreviewTableResponse> {
    let (arena, table) = (Arena::new(), step.table());
    let shaped = step.run(&arena, &texts(rows, 0)?)?;
    let mut results = vec![pb::PreviewedRow::default(); rows.len()];
    for row in shaped.rows {
        results[row.input].rows.push(json::to_string(Value::Map(row.root))?);
    }
    shaped.filtered.into_iter().for_each(|input| results[input].filtered = true);
    shaped.flaws.iter().for_each(|flaw| results[flaw.input].error = Some(error_to_proto(&flaw.error)));
    let warnings = [&table.schema.warnings[..], &table.config.warnings, &step.warnings(&shaped.counts)].concat();
    Ok(pb::PreviewTableResponse { columns: definitions::describe_columns(&table.schema), results, warnings })
}
