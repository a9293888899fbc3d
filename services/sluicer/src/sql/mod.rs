//! `sluicer sql`: a gRPC client that runs one statement, those on standard input, or a prompt.

mod output;
mod prompt;

use std::io::{self, ErrorKind, IsTerminal};

use anyhow::{Context, Result};
use sluicer_proto::query::v1::ExecuteSqlRequest;
use sluicer_proto::query::v1::sql_service_client::SqlServiceClient;
use sluicer_rpc::MAX_MESSAGE_BYTES;

use self::output::{Format, Printer};
use crate::remote::{Connection, Remote};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sluicer sql 'SHOW TABLES'
  sluicer sql 'SELECT status, COUNT(*) FROM \"logs-*\" GROUP BY status'
  sluicer sql --format csv < report.sql > report.csv")]
pub struct Options {
    /// The statement to run. Without one, statements come from standard input or from a prompt
    query: Option<String>,
    #[command(flatten)]
    remote: Remote,
    /// How to print rows
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// The zone of timestamps, such as Europe/Paris or +02:00
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true)]
    time_zone: String,
    /// Stops a statement that has computed for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    timeout: u32,
}

pub async fn run(mut options: Options) -> Result<()> {
    let query = options.query.take();
    let mut session = Session::connect(options).await?;
    let outcome = match query {
        Some(query) => session.run(&query).await.map(drop),
        None if io::stdin().is_terminal() => prompt::run(&mut session).await,
        None => session.run_script(&io::read_to_string(io::stdin()).context("cannot read standard input")?).await,
    };
    // Whoever read the output, such as `head`, has seen enough.
    let is_cut_short =
        |error: &anyhow::Error| error.downcast_ref().is_some_and(|own: &io::Error| own.kind() == ErrorKind::BrokenPipe);
    outcome.or_else(|error| if is_cut_short(&error) { Ok(()) } else { Err(error) })
}

struct Session {
    client: SqlServiceClient<Connection>,
    options: Options,
}

impl Session {
    async fn connect(options: Options) -> Result<Self> {
        let channel = options.remote.connect().await?;
        Ok(Self { client: SqlServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES), options })
    }

    async fn run_script(&mut self, script: &str) -> Result<()> {
        let (statements, rest) = prompt::split(script.trim_start_matches('\u{feff}'));
        for statement in statements.into_iter().chain(rest) {
            self.run(statement).await?;
        }
        Ok(())
    }

    /// Returns the number of rows.
    async fn run(&mut self, query: &str) -> Result<usize> {
        let request = ExecuteSqlRequest {
            query: query.into(),
            time_zone: self.options.time_zone.clone(),
            timeout_millis: Some(u64::from(self.options.timeout) * 1000),
            ..ExecuteSqlRequest::default()
        };
        let explain = |status| self.options.remote.explain(status);
        let mut messages = self.client.execute_sql(request).await.map_err(explain)?.into_inner();
        let first = messages.message().await.map_err(explain)?.context("the server sent no columns")?;
        let mut printer = Printer::new(self.options.format, first.columns);
        while let Some(message) = messages.message().await.map_err(explain)? {
            printer.add(message.rows)?;
        }
        Ok(printer.finish()?)
    }
}
