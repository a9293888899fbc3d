//! `sluicer load`: a gRPC client that sends files to `LoadService`. The server reads them.

mod flags;
mod output;
mod upload;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use sluicer_files::ReadOptions;
use sluicer_proto::ingest::v1::load_response::News;
use sluicer_proto::ingest::v1::load_service_client::LoadServiceClient;
use sluicer_proto::ingest::v1::{LoadHeader, LoadRequest, LoadSummary};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use self::flags::ReadFlags;
pub use self::output::counted;
use crate::remote::Remote;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Loads files into an index: all their rows, or none
    Load(Options),
}

#[derive(clap::Args)]
#[command(after_help = "Formats: CSV, TSV, JSON, NDJSON, Parquet, Avro, xlsx and log lines, also as gzip or zstd.
Loading a file again replaces its rows.

Examples:
  sluicer load sales.csv --index sales
  sluicer load customers.xlsx --index customers --id email
  sluicer load logs/*.gz --index logs --pipeline nginx --keep-going
  sluicer load export.csv --index orders --date-order dmy --type zip=string
  curl -s https://example.com/events.ndjson | sluicer load --index events")]
pub struct Options {
    /// The files. With none, or with `-`, standard input is read
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The index, alias or data stream. A missing one is created
    #[arg(long, value_name = "NAME")]
    index: String,
    /// Runs each row through this pipeline, in place of the index's default one
    #[arg(long, value_name = "ID")]
    pipeline: Option<String>,
    /// The column that identifies a row. A row replaces the document with its id
    #[arg(long, value_name = "COLUMN")]
    id: Option<String>,
    /// Loads the good rows, and sends the bad ones to the index's failure store
    #[arg(long)]
    keep_going: bool,
    /// Names the load, so that it replaces the rows of the earlier load with this name
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    reading: ReadFlags,
}

pub async fn run(Command::Load(options): Command) -> Result<()> {
    let started = Instant::now();
    ReadOptions::from_pairs(options.reading.0.iter().map(|option| (&option.name, &option.value)))?;
    let inputs = upload::inputs(options.files)?;
    let header = LoadHeader {
        index: options.index,
        pipeline: options.pipeline.unwrap_or_default(),
        id_column: options.id.unwrap_or_default(),
        keep_going: options.keep_going,
        name: options.name.unwrap_or_default(),
        options: options.reading.0,
        ..LoadHeader::default()
    };
    let bar = output::sending_bar(inputs.iter().map(|input| input.bytes).sum())?;
    let ((steps, requests), (failed, failure), sent) = (mpsc::channel(2), oneshot::channel(), bar.clone());
    // Unlike a blocking task, a thread that waits for standard input does not keep the process from ending.
    std::thread::spawn(move || upload::send(header, &inputs, &steps, &sent).map_err(|error| failed.send(error)));
    let summary = tokio::select! {
        biased;
        Ok(error) = failure => Err(error),
        summary = follow(&options.remote, requests, &bar) => summary,
    };
    bar.finish_and_clear();
    output::show_summary(&summary?, started.elapsed())
}

async fn follow(remote: &Remote, requests: mpsc::Receiver<LoadRequest>, bar: &ProgressBar) -> Result<LoadSummary> {
    let replies = LoadServiceClient::new(remote.connect().await?).load(ReceiverStream::new(requests)).await;
    let (headers, mut replies, _) = replies.map_err(|status| remote.explain(status))?.into_parts();
    let is_grpc = headers.get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    let explain = |status: tonic::Status| match status.details() {
        [] if is_grpc => anyhow::anyhow!(
            "the connection to the server broke ({}). Either all rows were loaded or none; it is safe to load them again",
            status.message()
        ),
        _ => remote.explain(status),
    };
    while let Some(reply) = replies.message().await.map_err(explain)? {
        match reply.news {
            Some(News::Progress(progress)) => output::show_progress(bar, &progress)?,
            Some(News::Summary(summary)) => return Ok(summary),
            None => {}
        }
    }
    bail!("the server ended the load without a summary")
}
