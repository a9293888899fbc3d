//! `sluicer new`: files that run as they are. No existing file is replaced.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use chrono::NaiveDate;
use sluicer_workflow::{PROJECT_FILE, Project, WORKFLOWS_FOLDER, check_name, parse_date};

use super::folder::read_definitions;
use super::report::{print, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Makes a project with a source, a workflow and a flow
    #[command(after_help = "Examples:
  sluicer new project sales")]
    Project {
        /// The folder for it
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// The project's name [default: the folder's]
        #[arg(long)]
        name: Option<String>,
        /// The first date on which it may run
        #[arg(long, value_name = "DATE", value_parser = parse_date)]
        start_date: Option<NaiveDate>,
    },
    /// Adds a workflow to a project
    #[command(after_help = "Examples:
  sluicer new workflow analysis.top_sales --project sales")]
    Workflow {
        /// Its name, in which dots stand for folders: analysis.top_sales
        name: String,
        /// The project's folder
        #[arg(long, value_name = "DIR", default_value = ".")]
        project: PathBuf,
    },
    /// Adds a flow to a project
    #[command(after_help = "Examples:
  sluicer new flow nightly analysis.top_sales --project sales")]
    Flow {
        /// Its name
        name: String,
        /// Its workflows [default: all]
        workflows: Vec<String>,
        /// The project's folder
        #[arg(long, value_name = "DIR", default_value = ".")]
        project: PathBuf,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Project { folder, name, start_date } => project(&folder, name, start_date),
        Command::Workflow { name, project } => workflow(&project, &name),
        Command::Flow { name, workflows, project } => flow(&project, &name, workflows),
    }
}

fn project(folder: &Path, name: Option<String>, start_date: Option<NaiveDate>) -> Result<()> {
    let own_name =
        std::path::absolute(folder)?.file_name().unwrap_or_default().to_string_lossy().replace([' ', '.'], "_");
    let name = name.unwrap_or(own_name);
    check_name(&name).context("choose a name with --name")?;
    let start_date = start_date.map(|date| format!("start_date: {date}\n")).unwrap_or_default();
    let settings = include_str!("templates/sluicer.yaml").replace("{name}", &name).replace("{start_date}", &start_date);
    let files = [
        (PROJECT_FILE, settings.as_str()),
        ("workflows/best_sellers.yaml", include_str!("templates/best_sellers.yaml")),
        ("data/orders.csv", include_str!("templates/orders.csv")),
    ];
    create(folder, &files)?;
    print(&format!("Run it with: sluicer run --project {}", folder.display()))
}

fn workflow(folder: &Path, name: &str) -> Result<()> {
    let project = Project::parse(&read_definitions(folder)?).map_err(printable)?;
    name.split('.').try_for_each(check_name)?;
    ensure!(!project.workflows.iter().any(|own| own == name), "the project already has the workflow {name}");
    let path = format!("{WORKFLOWS_FOLDER}/{}.yaml", name.replace('.', "/"));
    create(folder, &[(&path, &include_str!("templates/workflow.yaml").replace("{name}", name))])
}

fn create(folder: &Path, files: &[(&str, &str)]) -> Result<()> {
    if let Some(taken) = files.iter().map(|(path, _)| folder.join(path)).find(|path| path.exists()) {
        bail!("{} already exists", taken.display());
    }
    for (path, text) in files {
        let path = folder.join(path);
        let made = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| File::create_new(&path));
        made.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        print(&format!("Created {}", path.display()))?;
    }
    Ok(())
}

fn flow(folder: &Path, name: &str, workflows: Vec<String>) -> Result<()> {
    let mut definitions = read_definitions(folder)?;
    let project = Project::parse(&definitions).map_err(printable)?;
    check_name(name)?;
    ensure!(!project.flows.contains_key(name), "the project already has the flow {name}");
    workflows.iter().try_for_each(|workflow| project.check_workflow(workflow))?;
    let entry = format!("{name}: [{}]", if workflows.is_empty() { project.workflows } else { workflows }.join(", "));
    let text = with_flow(&definitions[PROJECT_FILE], &entry);
    definitions.insert(PROJECT_FILE.into(), text.clone());
    ensure!(Project::parse(&definitions).is_ok(), "add this line under `flows:` in {PROJECT_FILE} yourself: {entry}");
    fs::write(folder.join(PROJECT_FILE), text).with_context(|| format!("cannot write {PROJECT_FILE}"))?;
    print(&format!("Added to {PROJECT_FILE}: {entry}"))
}

/// Adds one line, and leaves the comments and the layout of the rest.
fn with_flow(settings: &str, entry: &str) -> String {
    let mut lines: Vec<String> = settings.lines().map(String::from).collect();
    let heading = lines.iter().position(|line| line.starts_with("flows:")).unwrap_or_else(|| {
        lines.extend([String::new(), "flows:".into()]);
        lines.len() - 1
    });
    let next = lines[heading + 1..].iter().find(|line| !line.trim().is_empty() && !line.trim().starts_with('#'));
    let indent = next.map(|line| line.len() - line.trim_start().len()).filter(|spaces| *spaces > 0).unwrap_or(2);
    lines.insert(heading + 1, format!("{:indent$}{entry}", ""));
    let end = if settings.contains("\r\n") { "\r\n" } else { "\n" };
    lines.join(end) + end
}
