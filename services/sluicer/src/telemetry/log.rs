//! The log on standard error, as text or JSON. It holds no secret and nothing of a document.
//!
//! Every line goes through here, and four rules keep it so: an error gives only its type if its text may quote input,
//! URLs lose their credentials, a panic gives only fixed text, and libraries log nothing below a warning.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt;
use std::panic::PanicHookInfo;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use chrono::{SecondsFormat, Utc};
use regex::Regex;
use serde_json::{Map, Value, json};
use sluicer_rpc::metrics::{PROBLEMS, label};
use sluicer_rpc::{CallContext, Role};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{FilterExt, LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer, layer};

use super::variable;

static URL_SECRETS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"://(?:\S*@)?([^\s?]*)(?:\?[^\s\])"']*)?"#).expect("a valid pattern"));

pub fn start() -> Result<()> {
    let format = match variable("SLUICER_LOG_FORMAT").as_deref() {
        None | Some("text") => Format::Text,
        Some("json") => Format::Json,
        Some(other) => bail!("SLUICER_LOG_FORMAT is [{other}]; it must be text or json"),
    };
    let wanted = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into()).with_env_var("SLUICER_LOG");
    let wanted = wanted.from_env().context("SLUICER_LOG must be like info or sluicer_ingest=debug")?;
    let allowed = Targets::new().with_default(Level::WARN).with_target("sluicer", Level::TRACE);
    let lines = tracing_subscriber::fmt::layer().event_format(format).with_writer(std::io::stderr);
    let problems = Problems.with_filter(Targets::new().with_target("sluicer", Level::WARN));
    tracing_subscriber::registry().with(lines.with_filter(wanted.and(allowed))).with(problems).try_init()?;
    std::panic::set_hook(Box::new(log_panic));
    Ok(())
}

fn log_panic(panic: &PanicHookInfo<'_>) {
    let (place, reason) = (panic.location().map(ToString::to_string), panic.payload().downcast_ref::<&str>());
    let backtrace = Some(Backtrace::capture()).filter(|own| own.status() == BacktraceStatus::Captured);
    tracing::error!(place, reason, backtrace = backtrace.map(|own| own.to_string()), "a thread panicked");
}

enum Format {
    Text,
    Json,
}

impl<S, N> FormatEvent<S, N> for Format
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let Line(mut members) = Line::of(event);
        if let Self::Json = self {
            return writeln!(out, "{}", Value::Object(members));
        }
        let [time, level, target, message] = ["timestamp", "level", "target", "message"]
            .map(|name| members.shift_remove(name).and_then(|text| Some(text.as_str()?.replace(char::is_control, " "))))
            .map(Option::unwrap_or_default);
        write!(out, "{time} {level:>5} {target}: {message}")?;
        members.iter().try_for_each(|(name, value)| write!(out, " {name}={value}"))?;
        writeln!(out)
    }
}

struct Line(Map<String, Value>);

impl Line {
    fn of(event: &Event<'_>) -> Self {
        let (mut line, about, call) = (Self(Map::new()), event.metadata(), CallContext::current());
        line.set("timestamp", Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true));
        line.set("level", about.level().as_str());
        line.set("target", about.target());
        event.record(&mut line);
        call.request_id.into_iter().for_each(|id| line.set("request_id", &*id));
        if let Some((trace, span)) = call.trace.ids() {
            line.set("trace_id", trace);
            line.set("span_id", span);
        }
        line
    }

    fn set(&mut self, name: &str, value: impl Into<Value>) {
        // Libraries that use the `log` crate put their source in fields.
        match name.strip_prefix("log.") {
            None => drop(self.0.insert(name.into(), value.into())),
            Some("target") => self.set("target", value),
            Some(_) => {}
        }
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        // The flag asks an `Error` for its discreet form.
        self.record_str(field, &format!("{value:-?}"));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn std::error::Error + 'static)) {
        self.record_str(field, &format!("{value:-}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), without_url_secrets(value));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), json!(value));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }
}

/// Drops the user, the password and the query of every URL in `text`.
pub fn without_url_secrets(text: &str) -> String {
    URL_SECRETS.replace_all(text, "://$1").into()
}

/// Work in the background reports its failures by logging them, so this counts those of every role.
struct Problems;

impl<S: Subscriber> Layer<S> for Problems {
    fn on_event(&self, event: &Event<'_>, _: layer::Context<'_, S>) {
        let module = event.metadata().target().trim_start_matches("sluicer_");
        let role = Role::ALL.map(Role::name).into_iter().find(|role| module.starts_with(role));
        PROBLEMS.add(1, &[label("sluicer.role", role.unwrap_or("node"))]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_lose_their_credentials_and_nothing_else() {
        for (given, logged) in [
            ("GET https://me:p@ss/w?rd@host:9/a?X-Amz-Signature=1&b=2 failed", "GET https://host:9/a failed"),
            ("cannot open [s3://bucket/key?token=1]: denied", "cannot open [s3://bucket/key]: denied"),
            ("file:///data/store, for me@example.com? no", "file:///data/store, for me@example.com? no"),
        ] {
            assert_eq!(without_url_secrets(given), logged);
        }
    }
}
