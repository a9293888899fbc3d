//! The commands for operators.

mod backup;
mod status;

use anyhow::{Result, ensure};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

pub use self::status::table;
use crate::remote::Remote;
use crate::secrets;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Shows a cluster's nodes, where its work is placed, and what lags
    #[command(after_help = "Examples:
  sluicer status
  sluicer status --shards --server gateway:9400")]
    Status(status::Options),
    /// Succeeds if the node at --server is ready, for a container's health check
    #[command(after_help = "Examples:
  sluicer health --server 127.0.0.1:9401")]
    Health(Remote),
    /// Copies the store as it is at one instant to an empty place, while writes go on
    #[command(after_help = "Examples:
  sluicer backup /backups/monday
  sluicer backup s3://backups/monday --store s3://events/sluicer")]
    Backup(backup::Options),
    /// Fills an empty store from a backup
    #[command(after_help = "Examples:
  sluicer restore /backups/monday --data restored
  sluicer restore s3://backups/monday --store s3://events/restored")]
    Restore(backup::Options),
    /// Makes up the secrets that a cluster needs, as files, and prints the variables that name them
    #[command(after_help = "Examples:
  sluicer secrets secrets > secrets.env")]
    Secrets(secrets::Options),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Status(options) => status::run(options).await,
        Command::Health(remote) => check_health(remote).await,
        Command::Backup(options) => backup::back_up(options).await,
        Command::Restore(options) => backup::restore(options).await,
        Command::Secrets(options) => secrets::generate(options),
    }
}

async fn check_health(remote: Remote) -> Result<()> {
    let reply = HealthClient::new(remote.connect_anonymously().await?).check(HealthCheckRequest::default()).await;
    let status = reply.map_err(|status| remote.explain(status))?.into_inner().status();
    ensure!(status == ServingStatus::Serving, "the node is waiting for other roles to join");
    Ok(())
}
