//! The commands for workflow projects. All but `new` are clients of `WorkflowService`: on a server, or in this process.

mod deploy;
mod folder;
mod graph;
mod report;
mod run;
mod scaffold;
mod session;
mod transfer;

use std::path::PathBuf;

use anyhow::{Result, bail};
use chrono::{Local, NaiveDate};
use sluicer_proto::transform::v1::{CheckProjectRequest, CheckProjectResponse};
use sluicer_workflow::parse_date;

use self::folder::Folder;
pub use self::report::print;
use self::session::Session;
use crate::load::counted;
use crate::remote::Login;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Makes a workflow project, or adds a workflow or a flow to one
    #[command(subcommand)]
    New(scaffold::Command),
    /// Runs a project's workflows for a date or a range of dates
    Run(run::Options),
    /// Validates a project without running it
    #[command(after_help = "Examples:
  sluicer check --project sales --date 2024-01-31")]
    Check(Inspection),
    /// Prints a project's task graph
    #[command(after_help = "Examples:
  sluicer plan --project sales --flow daily
  sluicer plan --format mermaid")]
    Plan {
        #[command(flatten)]
        inspection: Inspection,
        /// How to print it
        #[arg(long, value_enum, default_value_t = graph::Format::Text)]
        format: graph::Format,
    },
    /// Stores a project on a server, which runs it on a schedule
    Deploy(deploy::Options),
    /// Removes a deployed project and its schedule
    #[command(after_help = "Examples:
  sluicer undeploy sales")]
    Undeploy(deploy::Removal),
    /// Shows the runs on a server, or starts or cancels one
    #[command(after_help = "Examples:
  sluicer runs
  sluicer runs sales --start 2024-01-31")]
    Runs(deploy::Runs),
}

/// A project, and what to run of it.
#[derive(clap::Args)]
pub struct Selection {
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    project: PathBuf,
    /// Only this flow's workflows, and the tasks that they require
    #[arg(long, value_name = "NAME")]
    flow: Option<String>,
    /// The value of one of the project's parameters. Repeat it for several
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parameter)]
    parameters: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Inspection {
    #[command(flatten)]
    selection: Selection,
    /// The value of $date [default: today]
    #[arg(long, value_parser = parse_date)]
    date: Option<NaiveDate>,
    /// A server's gRPC address, for its indices and pipelines. Without it, no server is needed
    #[arg(long, env = "SLUICER_SERVER", value_name = "ADDR")]
    server: Option<String>,
    #[command(flatten)]
    login: Login,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::New(command) => scaffold::run(command),
        Command::Run(options) => run::run(options).await,
        Command::Check(inspection) => {
            let CheckProjectResponse { project, tasks, .. } = inspect(inspection).await?;
            report::print(&format!("The project {project} is valid: {}", counted(tasks.len() as u64, "task")))
        }
        Command::Plan { inspection, format } => report::print(&graph::draw(&inspect(inspection).await?.tasks, format)),
        Command::Deploy(options) => deploy::deploy(options).await,
        Command::Undeploy(removal) => deploy::remove(removal).await,
        Command::Runs(runs) => deploy::runs(runs).await,
    }
}

async fn inspect(Inspection { selection, date, server, login }: Inspection) -> Result<CheckProjectResponse> {
    let folder = Folder::read(selection)?;
    let session = Session::open(&folder, server, login, false).await?;
    let request =
        CheckProjectRequest { spec: Some(session.spec(&folder)), date: date.unwrap_or_else(today).to_string() };
    let checked = session.reply(session.client().check_project(request).await);
    session.close().await;
    checked
}

fn today() -> NaiveDate {
    Local::now().date_naive()
}

fn parameter(text: &str) -> Result<(String, String)> {
    let Some((name, value)) = text.split_once('=') else { bail!("write it as NAME=VALUE") };
    Ok((name.into(), value.into()))
}
