//! `sluicer run`.

use anyhow::{Context, Result, bail, ensure};
use chrono::NaiveDate;
use sluicer_proto::transform::v1::start_run_request::Project;
use sluicer_proto::transform::v1::{
    CancelRunRequest, CheckProjectRequest, RunState, StartRunRequest, WatchRunRequest, WorkflowRun,
};
use sluicer_rpc::error_from_proto;
use sluicer_workflow::parse_date;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::report::{self, Report, printable};
use super::transfer::Transfer;
use super::{Folder, Selection, Session, today};
use crate::remote::Login;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sluicer run --project sales --date 2024-01-31
  sluicer run --project sales --flow daily --from 2024-01-01 --to 2024-01-31
  sluicer run --project sales --server 127.0.0.1:9400")]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// The value of $date [default: today]
    #[arg(long, value_parser = parse_date, conflicts_with_all = ["from", "to"])]
    date: Option<NaiveDate>,
    /// Runs each date from this one, in order
    #[arg(long, value_name = "DATE", value_parser = parse_date, requires = "to")]
    from: Option<NaiveDate>,
    /// The last date of the range
    #[arg(long, value_name = "DATE", value_parser = parse_date, requires = "from")]
    to: Option<NaiveDate>,
    /// Does all the work again, even what is unchanged
    #[arg(long)]
    no_cache: bool,
    /// Runs on the server with this gRPC address, sending it the source files. Without it, no server is needed
    #[arg(long, env = "SLUICER_SERVER", value_name = "ADDR")]
    server: Option<String>,
    #[command(flatten)]
    login: Login,
}

pub async fn run(Options { selection, date, from, to, no_cache, server, login }: Options) -> Result<()> {
    let first = date.or(from).unwrap_or_else(today);
    let last = to.unwrap_or(first);
    ensure!(first <= last, "--from {first} is after --to {last}");
    let folder = Folder::read(selection)?;
    folder.project.check_date(first)?;
    let session = Session::open(&folder, server, login, true).await?;
    let outcome = run_dates(&session, &folder, (first, last), no_cache).await;
    session.close().await;
    outcome
}

async fn run_dates(
    session: &Session,
    folder: &Folder,
    (first, last): (NaiveDate, NaiveDate),
    no_cache: bool,
) -> Result<()> {
    let (spec, stop) = (session.spec(folder), stop_signal()?);
    let mut transfer = None;
    if session.is_remote() {
        let request = CheckProjectRequest { spec: Some(spec.clone()), date: first.to_string() };
        transfer =
            Some(Transfer::new(session, folder, session.reply(session.client().check_project(request).await)?.tasks)?);
    }
    for date in first.iter_days().take_while(|date| *date <= last) {
        let project = Some(Project::Spec(spec.clone()));
        let mut request = StartRunRequest { project, date: date.to_string(), no_cache, ..StartRunRequest::default() };
        let run_date = async {
            let values = folder.project.values(date, &spec.parameters).map_err(printable)?;
            if let Some(transfer) = &mut transfer {
                request.uploads = stop.run_until_cancelled(transfer.upload(&values)).await.context("cancelled")??;
            }
            let run = follow(session, request, &stop).await?;
            if let Some(transfer) = &transfer {
                stop.run_until_cancelled(transfer.fetch(&run, &values)).await.context("cancelled")??;
            }
            report::print(&report::conclusion(&run))
        };
        if let Err(error) = run_date.await {
            if first < last {
                eprintln!("Stopped at {date}. To go on from there: --from {date} --to {last}");
            }
            return Err(error);
        }
    }
    Ok(())
}

/// Cancelled by Ctrl-C or SIGTERM. A second one ends the process at once.
pub fn stop_signal() -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let own = stop.clone();
    tokio::spawn(async move {
        for _ in 0..2 {
            tokio::select! {
                _ = interrupt.recv() => own.cancel(),
                _ = terminate.recv() => own.cancel(),
            }
        }
        std::process::exit(130);
    });
    Ok(stop)
}

/// Starts a run and shows its tasks as they end. It is an error unless the run succeeds.
pub async fn follow(session: &Session, request: StartRunRequest, stop: &CancellationToken) -> Result<WorkflowRun> {
    ensure!(!stop.is_cancelled(), "cancelled");
    let mut run = session.reply(session.client().start_run(request).await)?.run.unwrap_or_default();
    let (project, id, mut report) = (run.project.clone(), run.id.clone(), Report::start(&run));
    let request = WatchRunRequest { project: project.clone(), id: id.clone() };
    let mut changes = session.reply(session.client().watch_run(request).await)?;
    while let Some(change) = stop.run_until_cancelled(changes.message()).await {
        let Some(change) = change.map_err(|status| session.explain(status))? else { break };
        run = change.run.unwrap_or_default();
        report.show(&run);
    }
    if stop.is_cancelled() {
        run =
            session.reply(session.client().cancel_run(CancelRunRequest { project, id }).await)?.run.unwrap_or_default();
        report.show(&run);
    }
    match run.state() {
        RunState::Succeeded => Ok(run),
        RunState::Failed => Err(printable(error_from_proto(run.error.unwrap_or_default()))),
        RunState::Cancelled => bail!("the run was cancelled"),
        _ => bail!("the server stopped reporting on the run {}", run.id),
    }
}
