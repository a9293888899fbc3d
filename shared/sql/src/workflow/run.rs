//! Joins the plans up, runs them, and publishes what they wrote.

use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::physical_plan::{execute_stream, execute_stream_partitioned};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use prost::Message;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::transform::v1::task_run::Output as Target;
use sluicer_proto::transform::v1::{PreviewRow, WorkflowTask};
use sluicer_workflow::{Action, Output, OutputFormat, Text, chunks_of};

use super::arrange::{Done, Duty, Physical, Supply, Work, arrange, output_version};
use super::cache::{Cache, Kept, Key};
use super::compile::{Feed, HOLDS, Node, compile};
use super::outlet::Port;
use super::output::{self, Encoder};
use super::progress::Meter;
use super::share::share;
use super::source::{self, Found, OnDisk};
use super::{Job, Rows, Setting, disk_error};
use crate::error::from_plan;

const PREVIEW_ROWS: usize = 20;
/// A task with one reader runs within that reader's poll. Each level takes from Tokio's budget of 128 for a poll, so a
/// longer chain would never get to its source. It is cut by a queue.
const MAX_NESTING: usize = 12;

pub(super) async fn plan(job: &Job) -> Result<Vec<WorkflowTask>> {
    let mut nodes = compile(job).await?;
    if job.files.as_ref().is_some_and(|files| files.are_local()) {
        for node in &nodes {
            open_files(job, node, Path::new("")).await?;
        }
    }
    Ok(arrange(job, &mut nodes, None).await?.into_iter().filter_map(|duty| duty.run.task).collect())
}

pub(super) async fn run(job: &Job, setting: &Setting) -> Result<()> {
    let mut nodes = compile(job).await?;
    if let Some(missing) = nodes.iter().filter_map(found).find_map(|found| found.missing.clone()) {
        return Err(missing);
    }
    let cache = Cache(setting.cache.clone());
    let duties = arrange(job, &mut nodes, Some(&cache).filter(|_| setting.uses_cache)).await?;
    let meters: Vec<Meter> =
        nodes.iter().zip(&duties).map(|(node, duty)| setting.progress.add(node.task, duty.run.clone())).collect();
    let (mut run, mut done_keys) = (
        Run { job, setting, work: Vec::new(), staged: Vec::new(), kept: Arc::default(), nesting: Vec::new() },
        Vec::new(),
    );
    for ((node, duty), meter) in nodes.iter().zip(duties).zip(&meters) {
        done_keys.extend(duty.done_key.map(|key| (key, meter)));
        run.connect(node, duty, meter).await.map_err(|error| meter.blame(error))?;
    }

    let outcome = run.work().await;
    check_unchanged(job, &nodes).await?;
    cache.put(run.kept.take());
    outcome?;
    run.publish().await?;
    let mut entries = Vec::new();
    for (key, meter) in done_keys {
        let run = meter.update(|run| run.clone());
        entries.push((key, Done { output_version: output_version(job, &run).await?, run: Some(run) }.encode_to_vec()));
    }
    cache.put(entries);
    Ok(())
}

fn found<'a>(node: &'a Node<'_>) -> Option<&'a Found> {
    if let Some((_, Feed::Files { found, .. })) = &node.feed { Some(found) } else { None }
}

/// Brings a source's files to this machine if they are elsewhere, and checks their columns.
async fn open_files(job: &Job, node: &Node<'_>, scratch: &Path) -> Result<Option<OnDisk>> {
    let Some((_, Feed::Files { declared, options, found })) = &node.feed else { return Ok(None) };
    let mut on_disk = OnDisk { files: Vec::new(), options: (*options).clone() };
    for (number, path) in found.paths().into_iter().enumerate() {
        let (name, spare) = (path.as_str().into(), scratch.join(Key::of((&node.task.name, number)).to_string()));
        on_disk.files.push((name, job.with_files(|files| async move { files.on_disk(&path, spare).await }).await?));
    }
    on_disk.check(declared)?;
    Ok(Some(on_disk))
}

/// Rows from a file that was being replaced are neither published nor remembered.
async fn check_unchanged(job: &Job, nodes: &[Node<'_>]) -> Result<()> {
    for found in nodes.iter().filter_map(found) {
        let now = job.with_files(|files| source::versions(files, found.paths())).await?;
        if let Some(((path, _), _)) = now.iter().zip(&found.files).find(|(now, before)| now.1.id != before.1.id) {
            let reason = format!("the file [{path}] changed while the run was reading it; run again");
            return Err(Error::new(Kind::Conflict, "workflow_exception", reason));
        }
    }
    Ok(())
}

struct Run<'a> {
    job: &'a Job,
    setting: &'a Setting,
    work: Vec<BoxFuture<'static, Result<()>>>,
    staged: Vec<(Target, &'a str, File, Meter)>,
    kept: Arc<Kept>,
    /// For each task so far, how many tasks a poll of its rows goes through.
    nesting: Vec<usize>,
}

impl<'a> Run<'a> {
    /// The ports that the task reads are already plugged.
    async fn connect(&mut self, node: &Node<'a>, duty: Duty, meter: &Meter) -> Result<()> {
        let nesting = (1 + node.inputs.iter().map(|&input| self.nesting[input]).max().unwrap_or(0)) % MAX_NESTING;
        self.nesting.push(nesting);
        if let Some(Supply { work, schema, readers }) = duty.supply {
            let partitions = self.partitions(node, work, schema).await?.into_iter().map(|rows| meter.count(rows));
            let (portions, ports): (Vec<_>, Vec<Port>) = readers.into_iter().unzip();
            let mut streams: Vec<Vec<Rows>> = ports.iter().map(|_| Vec::new()).collect();
            for rows in partitions {
                let shares = if ports.len() == 1 && nesting > 0 {
                    vec![rows]
                } else {
                    let (work, shares) = share(rows, &portions, self.setting.scratch.clone());
                    self.add(work, meter);
                    shares
                };
                streams.iter_mut().zip(shares).for_each(|(streams, rows)| streams.push(rows));
            }
            ports.iter().zip(streams).for_each(|(port, streams)| port.plug(streams));
        }
        for ((condition, _), physical) in node.checks.iter().zip(duty.checks) {
            self.add(check(condition.clone(), physical), meter);
        }
        if let Some(port) = duty.sink {
            let encoder = duty.run.output.map(|target| self.stage(node, target, meter)).transpose()?;
            self.add(sink(port.take(0), encoder, meter.clone()), meter);
        }
        Ok(())
    }

    fn add(&mut self, work: impl Future<Output = Result<()>> + Send + 'static, meter: &Meter) {
        meter.open_part();
        let meter = meter.clone();
        self.work.push(
            work.map(move |outcome| outcome.map(|()| meter.close_part()).map_err(|error| meter.blame(error))).boxed(),
        );
    }

    /// As many streams as the outlet has partitions.
    async fn partitions(&mut self, node: &Node<'_>, work: Work, schema: SchemaRef) -> Result<Vec<Rows>> {
        let count = node.outlet.partitions();
        let (physical, is_sequential, key, piped) = match work {
            Work::Cached(batches) => return Ok(deal(vec![stream::iter(batches).map(Ok).boxed()], count)),
            Work::Plan { physical, is_sequential, key, piped } => (physical, is_sequential, key, piped),
        };
        self.feed(node, piped).await?;
        let (plan, context) = physical;
        let spread = if is_sequential { None } else { node.planner.spread_search(&plan, &context) };
        let started = match spread {
            Some(rows) => Ok(vec![rows]),
            None if count == 1 && !is_sequential => execute_stream(plan, context).map(|rows| vec![rows]),
            None => execute_stream_partitioned(plan, context),
        };
        let conformed = started.map_err(from_plan)?.into_iter().map(|rows| {
            let schema = schema.clone();
            rows.map(move |batch| conform(batch.map_err(from_plan)?, &schema)).boxed()
        });
        let partitions = match is_sequential {
            true => deal(vec![stream::iter(conformed.collect::<Vec<_>>()).flatten().boxed()], count),
            false => deal(conformed.collect(), count),
        };
        Ok(if let Some(key) = key { self.kept.watch(partitions, key) } else { partitions })
    }

    async fn feed(&mut self, node: &Node<'_>, piped: Option<Port>) -> Result<()> {
        let Some((outlet, feed)) = &node.feed else { return Ok(()) };
        // The plan scans its feed once, unless it has found that no row can pass.
        let Some(reader) = outlet.take_readers().pop() else { return Ok(()) };
        let Setting { host, scratch, .. } = self.setting;
        let wanted = reader.columns.iter().copied();
        reader.port.plug(match (feed, open_files(self.job, node, scratch).await?, piped) {
            (Feed::Files { declared, .. }, Some(files), _) => {
                files.read(wanted.map(|column| declared[column].column.clone()).collect(), outlet.partitions())
            }
            (Feed::Pipeline(columns), _, Some(input)) => {
                let columns = wanted.map(|column| columns[column].clone()).collect();
                vec![source::piped(input.take(0), host.clone(), node.task.name.clone(), columns, scratch.clone())]
            }
            _ => Vec::new(),
        });
        Ok(())
    }

    fn stage(&mut self, node: &Node<'a>, target: Target, meter: &Meter) -> Result<Encoder> {
        if let (Target::File(path), Some(files)) = (&target, &self.job.files) {
            files.outputs.check(path)?;
        }
        let format = match node.task.action {
            Action::Write(Output::File { format, .. }) => format,
            _ => OutputFormat::Parquet,
        };
        let file = tempfile::tempfile_in(&self.setting.scratch).map_err(disk_error)?;
        let encoder = Encoder::new(format, &node.outlet.schema, file.try_clone().map_err(disk_error)?)?;
        meter.open_part();
        self.staged.push((target, &node.task.name, file, meter.clone()));
        Ok(encoder)
    }

    /// The first failure stops the rest.
    async fn work(&mut self) -> Result<()> {
        let mut running = JoinSet::new();
        self.work.drain(..).for_each(|work| drop(running.spawn(work)));
        while let Some(ended) = running.join_next().await {
            ended.map_err(Error::internal)??;
        }
        Ok(())
    }

    /// Indices go first, since they may yet refuse a row.
    async fn publish(mut self) -> Result<()> {
        self.staged.sort_by_key(|(target, ..)| matches!(target, Target::File(_)));
        for (target, task, mut file, meter) in self.staged {
            file.rewind().map_err(disk_error)?;
            let published = match target {
                Target::Index(_) => self.setting.host.store(task, file).await,
                Target::File(path) => {
                    self.job.with_files(|files| async move { files.outputs.write(&path, chunks_of(file)).await }).await
                }
            };
            published.map_err(|error| meter.blame(error))?;
            meter.close_part();
        }
        Ok(())
    }
}

/// Spreads any number of streams over `count`.
fn deal(streams: Vec<Rows>, count: usize) -> Vec<Rows> {
    let mut hands: Vec<Vec<Rows>> = (0..count).map(|_| Vec::new()).collect();
    streams.into_iter().enumerate().for_each(|(number, rows)| hands[number % count].push(rows));
    hands.into_iter().map(|hand| stream::select_all(hand).boxed()).collect()
}

/// Readers were planned with the outlet's schema, in which every column may be null.
fn conform(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        match column.data_type() == field.data_type() {
            true => Ok(column.clone()),
            false => cast_with_options(column, field.data_type(), &strict),
        }
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let columns = columns.collect::<Result<_, _>>().map_err(Error::internal)?;
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(Error::internal)
}

async fn check(condition: Text, (plan, context): Physical) -> Result<()> {
    let breaches = execute_stream(plan, context).map_err(from_plan)?;
    let mut breaches = breaches.try_filter(|batch| future::ready(batch.num_rows() > 0));
    let Some(batch) = breaches.try_next().await.map_err(from_plan)? else { return Ok(()) };
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    let cells = names.zip(output::shown(&batch, 1)?.concat()).filter(|(name, _)| *name != HOLDS);
    let row: Vec<String> = cells.take(PREVIEW_ROWS).map(|(name, cell)| format!("{name}={cell}")).collect();
    let example = if row.is_empty() { String::new() } else { format!(" for the row {}", row.join(", ")) };
    Err(condition.at.error(format!("the assertion [{}] is not true{example}", condition.value.trim())))
}

async fn sink(mut rows: Rows, mut encoder: Option<Encoder>, meter: Meter) -> Result<()> {
    let mut wanted = PREVIEW_ROWS;
    while let Some(batch) = rows.try_next().await? {
        if wanted > 0 {
            let shown = output::shown(&batch, wanted)?;
            wanted -= shown.len();
            meter.update(|run| run.preview.extend(shown.into_iter().map(|cells| PreviewRow { cells })));
        }
        encoder.iter_mut().try_for_each(|encoder| encoder.write(&batch))?;
        tokio::task::yield_now().await;
    }
    encoder.map_or(Ok(()), Encoder::finish)
}
