mod allocator;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use sluicer::{cli, demo, load, migrate, operate, serve, telemetry, workflow};

/// Parses and enriches events, keeps summaries of them, and answers queries.
#[derive(Parser)]
#[command(name = "sluicer", version)]
#[command(after_help = "Start with `sluicer demo`, or `sluicer serve`. `sluicer COMMAND --help` has examples.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs every service in this process, or some of them as part of a cluster
    #[command(after_help = "Examples:
  sluicer serve
  sluicer serve --data /srv/sluicer --http 127.0.0.1:9201
  sluicer serve --config sluicer.yaml
  sluicer serve --role query --controller c1:9401 --store s3://events/sluicer")]
    Serve(Box<serve::Options>),
    /// Parses, enriches and summarises a made-up shop's logs and orders, then keeps serving them
    #[command(after_help = "Examples:
  sluicer demo
  sluicer demo --lines 10000 --web 127.0.0.1:9001")]
    Demo(demo::Options),
    /// Runs SQL on a server: one statement, a script or a prompt
    Sql(sluicer::sql::Options),
    #[command(flatten)]
    Load(load::Command),
    /// Copies definitions, and optionally documents, from Elasticsearch or OpenSearch
    #[command(after_help = "Examples:
  sluicer migrate --from http://old:9200 --dry-run
  sluicer migrate --from https://old:9200 --from-user elastic --from-ca ca.pem
  sluicer migrate --from http://old:9200 --documents --indices 'logs-*,users'")]
    Migrate(migrate::Options),
    #[command(flatten)]
    Workflow(workflow::Command),
    #[command(flatten)]
    Operate(operate::Command),
    /// Prints the script that completes this command in a shell
    Completions(cli::Completions),
}

fn main() -> ExitCode {
    allocator::tune();
    match run(cli::parse::<Cli>().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(command: Command) -> anyhow::Result<()> {
    let _telemetry = telemetry::start()?;
    match command {
        Command::Serve(options) => serve::Server::start(*options).await?.run().await,
        Command::Demo(options) => demo::run(options).await,
        Command::Sql(options) => sluicer::sql::run(options).await,
        Command::Load(command) => load::run(command).await,
        Command::Migrate(options) => migrate::run(options).await,
        Command::Workflow(command) => workflow::run(command).await,
        Command::Operate(command) => operate::run(command).await,
        Command::Completions(completions) => completions.print::<Cli>(),
    }
}
