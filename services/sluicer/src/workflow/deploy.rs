//! `sluicer deploy`, `undeploy` and `runs`.

use anyhow::Result;
use chrono::{DateTime, NaiveDate};
use sluicer_proto::transform::v1::start_run_request::Project;
use sluicer_proto::transform::v1::{
    CancelRunRequest, DeleteProjectRequest, DeployProjectRequest, GetRunRequest, ListRunsRequest, ProjectSpec,
    Schedule, StartRunRequest, WorkflowRun,
};
use sluicer_workflow::parse_date;

use super::report::{self, print};
use super::run::{follow, stop_signal};
use super::{Folder, Selection, Session};
use crate::remote::Remote;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sluicer serve --location lake=/srv/lake
  sluicer deploy --project sales --location lake/sales --schedule '30 2 * * *'")]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Where the project's data files are: a location that the server was started with, and perhaps a folder in it
    #[arg(long, value_name = "NAME[/FOLDER]")]
    location: Option<String>,
    /// When to run, as a cron line. Without it, the project runs only on request
    #[arg(long, alias = "cron", value_name = "CRON")]
    schedule: Option<String>,
    /// The zone of the schedule and of each run's date
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,
    /// How often to try a failed run again
    #[arg(long, value_name = "COUNT", default_value_t = 2)]
    retries: u32,
    /// The pause before each retry
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    retry_delay: u32,
    /// Catches up on the dates that were due since this one
    #[arg(long, value_name = "DATE", value_parser = parse_date, requires = "schedule")]
    from: Option<NaiveDate>,
    /// After an outage, runs only the last date that was due
    #[arg(long, requires = "schedule", conflicts_with = "from")]
    skip_missed: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Removal {
    /// The project's name
    project: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Runs {
    /// A project's name. Without it, the runs of all projects
    project: Option<String>,
    /// A run's id, to show its tasks
    id: Option<String>,
    /// Stops that run
    #[arg(long, requires = "id")]
    cancel: bool,
    /// Runs the deployed project for this date now
    #[arg(long, value_name = "DATE", value_parser = parse_date, requires = "project", conflicts_with = "id")]
    start: Option<NaiveDate>,
    #[command(flatten)]
    remote: Remote,
}

pub async fn deploy(options: Options) -> Result<()> {
    let (folder, session) = (Folder::read(options.selection)?, Session::connect(options.remote).await?);
    let request = DeployProjectRequest {
        spec: Some(ProjectSpec { location: options.location.unwrap_or_default(), ..folder.spec }),
        schedule: Some(Schedule {
            cron: options.schedule.unwrap_or_default(),
            time_zone: options.time_zone,
            retries: options.retries,
            retry_delay_seconds: options.retry_delay,
            skip_missed: options.skip_missed,
        }),
        from_date: options.from.map(|date| date.to_string()).unwrap_or_default(),
    };
    let project = session.reply(session.client().deploy_project(request).await)?.project.unwrap_or_default();
    let name = project.name;
    print(&match project.next_run_millis {
        Some(millis) => format!("Deployed {name}. Its next run is due at {}. See `sluicer runs {name}`.", time(millis)),
        None => format!("Deployed {name}, with no schedule. Run it with `sluicer runs {name} --start DATE`."),
    })
}

pub async fn remove(Removal { project, remote }: Removal) -> Result<()> {
    let session = Session::connect(remote).await?;
    session.reply(session.client().delete_project(DeleteProjectRequest { name: project.clone() }).await)?;
    print(&format!("Removed {project}. Its history and outputs stay."))
}

pub async fn runs(Runs { project, id, cancel, start, remote }: Runs) -> Result<()> {
    let (session, project) = (Session::connect(remote).await?, project.unwrap_or_default());
    if let Some(date) = start {
        let request =
            StartRunRequest { project: Some(Project::Deployed(project)), date: date.to_string(), ..Default::default() };
        return print(&report::conclusion(&follow(&session, request, &stop_signal()?).await?));
    }
    let mut client = session.client();
    let runs = match id {
        Some(id) if cancel => {
            Vec::from_iter(session.reply(client.cancel_run(CancelRunRequest { project, id }).await)?.run)
        }
        Some(id) => Vec::from_iter(session.reply(client.get_run(GetRunRequest { project, id }).await)?.run),
        None => session.reply(client.list_runs(ListRunsRequest { project, ..Default::default() }).await)?.runs,
    };
    print(&if runs.is_empty() {
        "There are no runs.".into()
    } else {
        runs.iter().flat_map(describe).collect::<Vec<_>>().join("\n")
    })
}

fn describe(run: &WorkflowRun) -> Vec<String> {
    let WorkflowRun { project, id, date, attempts, .. } = run;
    let (state, took) = (report::state(run.state()), report::duration(run.took_millis));
    let attempts = if *attempts > 1 { format!(", {attempts} attempts") } else { String::new() };
    let head = format!("{project}  {id}  {date}  {state:9}  started {}, {took}{attempts}", time(run.start_millis));
    let tasks = run.tasks.iter().map(|task| report::task_line(run, task));
    [head].into_iter().chain(tasks).chain(run.error.iter().map(|error| format!("  {}", error.reason))).collect()
}

fn time(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).unwrap_or_default().format("%Y-%m-%d %H:%M:%S UTC").to_string()
}
