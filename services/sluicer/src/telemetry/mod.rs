//! The log, metrics for Prometheus, and the export of traces and metrics over OTLP.
//!
//! OpenTelemetry's libraries read most of the `OTEL_` variables. This module reads those that say whether and how a
//! signal is exported.

mod log;

use anyhow::{Result, anyhow};
use opentelemetry::{KeyValue, global};
use opentelemetry_otlp::{MetricExporter, Protocol, SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tonic::transport::ClientTlsConfig;

/// Sends the last spans and metrics when dropped.
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: SdkMeterProvider,
}

/// Builds an exporter of either type. The library's default protocol is HTTP, and ours is gRPC.
macro_rules! exporter {
    ($exporter:ident, $signal:expr) => {
        match $signal.setting("PROTOCOL").is_none_or(|protocol| protocol.eq_ignore_ascii_case("grpc")) {
            true => $signal.over_grpc($exporter::builder().with_tonic()).build(),
            false => $exporter::builder().build(),
        }
        .map_err(|cause| anyhow!("cannot export over OTLP: {}", log::without_url_secrets(&cause.to_string())))?
    };
}

pub fn start() -> Result<Telemetry> {
    log::start()?;
    let resource = resource();

    let page = opentelemetry_prometheus::exporter().with_registry(prometheus::default_registry().clone());
    let mut metrics = SdkMeterProvider::builder().with_reader(page.scope_info_enabled(false).build()?);
    if let Some(signal) = Signal::if_exported("METRICS") {
        metrics = metrics.with_periodic_exporter(exporter!(MetricExporter, signal));
    }
    let metrics = metrics.with_resource(resource.clone()).build();
    global::set_meter_provider(metrics.clone());

    let mut traces = None;
    if let Some(signal) = Signal::if_exported("TRACES") {
        let builder = SdkTracerProvider::builder().with_batch_exporter(exporter!(SpanExporter, signal));
        global::set_tracer_provider(traces.insert(builder.with_resource(resource).build()).clone());
        sluicer_rpc::start_tracing();
    }
    Ok(Telemetry { traces, metrics })
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        for outcome in self.traces.iter().map(SdkTracerProvider::shutdown).chain([self.metrics.shutdown()]) {
            outcome.unwrap_or_else(|error| tracing::warn!(%error, "the last spans or metrics were not exported"));
        }
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Later attributes win.
fn resource() -> Resource {
    let defaults = [
        KeyValue::new("service.name", "sluicer"),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", sluicer_catalog::new_uuid()),
    ];
    Resource::builder_empty()
        .with_attributes(defaults)
        .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// `TRACES` or `METRICS`, as in the names of the variables.
struct Signal(&'static str);

impl Signal {
    /// Unlike other OpenTelemetry programs, Sluicer sends nothing until a variable asks it to.
    fn if_exported(name: &'static str) -> Option<Self> {
        let (signal, choice) = (Self(name), format!("OTEL_{name}_EXPORTER"));
        if variable("OTEL_SDK_DISABLED").is_some_and(|flag| flag.eq_ignore_ascii_case("true")) {
            return None;
        }
        for setting in ["CERTIFICATE", "CLIENT_CERTIFICATE"].into_iter().filter(|own| signal.setting(own).is_some()) {
            tracing::warn!(
                "OTEL_EXPORTER_OTLP_{setting} is not supported; SSL_CERT_FILE names the authorities to trust"
            );
        }
        let Some(exporters) = variable(&choice).map(|list| list.to_lowercase()) else {
            return signal.setting("ENDPOINT").map(|_| signal);
        };
        let exporters = || exporters.split(',').map(str::trim);
        for exporter in exporters().filter(|exporter| !["otlp", "prometheus", "none"].contains(exporter)) {
            tracing::warn!(variable = choice, exporter, "Sluicer has no such exporter; use otlp or none");
        }
        exporters().any(|exporter| exporter == "otlp").then_some(signal)
    }

    fn setting(&self, name: &str) -> Option<String> {
        variable(&format!("OTEL_EXPORTER_OTLP_{}_{name}", self.0))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    }

    /// Left to itself, the gRPC exporter trusts no authority at all.
    fn over_grpc<B: WithExportConfig + WithTonicConfig>(&self, builder: B) -> B {
        match self.setting("ENDPOINT").is_some_and(|endpoint| !endpoint.starts_with("http://")) {
            true => builder.with_tls_config(ClientTlsConfig::new().with_enabled_roots()),
            false => builder,
        }
        .with_protocol(Protocol::Grpc)
    }
}
