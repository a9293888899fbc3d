"""Sluicer's own traces, metrics and log."""

import base64
import gzip
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import adbc_driver_flightsql.dbapi as flight_sql
import grpc
import pytest
import requests
from conftest import ROOT, Cluster
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from sluicer.ingest.v1.document_pb2 import BulkRequest, Operation, StreamBulkRequest
from sluicer.ingest.v1.document_pb2_grpc import DocumentServiceStub

CALLER = "cd" * 8
MARKER = "marker4f9c"


class Collector(grpc.GenericRpcHandler):
    """Takes OTLP over gRPC and over HTTP, and keeps each request's path, headers and body."""

    def __init__(self):
        self.received = received = []
        self.grpc_server = grpc.server(ThreadPoolExecutor(2), [self])
        self.grpc = f"http://127.0.0.1:{self.grpc_server.add_insecure_port('127.0.0.1:0')}"
        self.grpc_server.start()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                is_gzip = self.headers["Content-Encoding"] == "gzip"
                received.append((self.path, self.headers, gzip.decompress(body) if is_gzip else body))
                self.send_response(200)
                self.end_headers()

        self.http_server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.http = f"http://127.0.0.1:{self.http_server.server_port}"
        threading.Thread(target=self.http_server.serve_forever, daemon=True).start()

    def service(self, call):
        def export(body, _):
            self.received.append((call.method, dict(call.invocation_metadata), body))
            return b""

        return grpc.unary_unary_rpc_method_handler(export)

    def bodies(self, signal):
        return [body for path, _, body in self.received if signal in path]

    def spans(self):
        """Each with the attributes of its resource."""
        return [
            (attributes(group.resource), span)
            for body in self.bodies("trace")
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]


@pytest.fixture
def collector():
    collector = Collector()
    yield collector
    collector.grpc_server.stop(None)
    collector.http_server.shutdown()


@contextmanager
def serving(folder, apart=False, **environment):
    cluster = Cluster(folder, apart, environment)
    try:
        yield cluster
    finally:
        cluster.stop()


def attributes(holder):
    return {pair.key: pair.value.string_value or pair.value.int_value for pair in holder.attributes}


def under(trace, flags="01"):
    return {"traceparent": f"00-{trace * 32}-{CALLER}-{flags}", "tracestate": "shop=1"}


def until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def add_enrichment(cluster, **policy):
    cluster.ok("PUT", "users/_doc/1", {"email": "a@b", "team": "core"})
    match = {"indices": "users", "match_field": "email", "enrich_fields": ["team"]}
    cluster.ok("PUT", "_enrich/policy/users", {"match": match | policy})
    cluster.ok("POST", "_enrich/policy/users/_execute", headers=under("e"))
    enrich = {"policy_name": "users", "field": "email", "target_field": "user"}
    cluster.ok("PUT", "_ingest/pipeline/users", {"processors": [{"enrich": enrich}]})


def test_one_trace_follows_a_request_through_the_processes(tmp_path, collector):
    with serving(tmp_path, apart=True, OTEL_EXPORTER_OTLP_ENDPOINT=collector.grpc) as cluster:
        # Ingest would hold a small table whole, and never ask for a row.
        add_enrichment(cluster, preload=False)
        cluster.ok("PUT", "events/_doc/1?pipeline=users", {"email": "a@b"}, headers=under("1"))
        assert cluster.sources("events")[0]["user"]["team"] == "core"
        cluster.ok("GET", "events/_search", headers=under("2") | {"x-request-id": "mine"})
        with grpc.insecure_channel(cluster.grpc) as channel:
            batch = StreamBulkRequest(batch=BulkRequest(index="streamed", operations=[Operation(source=b"{}")]))
            assert len(list(DocumentServiceStub(channel).StreamBulk(iter([batch]), metadata=under("3").items()))) == 1
        headers = {f"adbc.flight.sql.rpc.call_header.{name}": value for name, value in under("4").items()}
        with flight_sql.connect(f"grpc://{cluster.grpc}", headers, autocommit=True) as sql, sql.cursor() as cursor:
            assert cursor.execute("SELECT COUNT(*) FROM events").fetchall() == [(1,)]
        copy = {"source": {"index": "events"}, "dest": {"index": "copy"}}
        task = cluster.ok("POST", "_reindex?wait_for_completion=false", copy, headers=under("5"))["task"]
        cluster.ok("GET", f"_tasks/{task}?wait_for_completion=true")
        cluster.ok("GET", "events/_search", headers=under("6", flags="00"))

    def calls(trace):
        spans = [(resource, span) for resource, span in collector.spans() if span.trace_id.hex() == trace * 32]
        known = {CALLER} | {span.span_id.hex() for _, span in spans}
        assert all(span.parent_span_id.hex() in known and span.trace_state == "shop=1" for _, span in spans)
        assert all(
            resource["service.name"] == "gateway" for resource, span in spans if span.parent_span_id.hex() == CALLER
        )
        return {f"{resource['service.name']} {span.name.split('Service/')[-1]}" for resource, span in spans}

    assert calls("1") >= {"gateway PUT /{index}/_doc/{id}", "ingest Bulk", "enrich Find"}
    assert calls("2") >= {"gateway GET /{index}/_search", "query Search", "ingest Snapshot"}
    assert calls("3") >= {"gateway StreamBulk", "ingest StreamBulk", "controller Commit"}
    assert calls("4") >= {"gateway DoGet", "query DoGet", "ingest Snapshot"}
    assert calls("5") >= {"query Scan", "ingest Bulk"}
    assert calls("e") >= {"enrich ExecutePolicy", "query Scan", "controller Commit"}
    assert calls("6") == set()
    assert {attributes(span)["request_id"] for _, span in collector.spans() if span.trace_id.hex() == "2" * 32} == {
        "mine"
    }
    groups = [
        group
        for body in collector.bodies("metrics")
        for group in ExportMetricsServiceRequest.FromString(body).resource_metrics
    ]
    assert len({attributes(group.resource)["service.instance.id"] for group in groups}) == 6


def test_export_follows_the_standard_variables(tmp_path, collector):
    def exported(**variables):
        collector.received.clear()
        with serving(tmp_path, **{f"OTEL_{name}": value for name, value in variables.items()}) as server:
            server.ok("GET", "_cat/indices")
        return {
            path.lower().split("/")[-2 if path.endswith("Export") else -1].split(".")[-1]
            for path, _, _ in collector.received
        }

    to_grpc = {"EXPORTER_OTLP_ENDPOINT": collector.grpc}
    assert exported(**to_grpc, EXPORTER_OTLP_HEADERS="x-key=a%20b") == {"traceservice", "metricsservice"}
    assert {headers["x-key"] for _, headers, _ in collector.received} == {"a b"}
    assert exported(**to_grpc, SDK_DISABLED="true") == set()
    assert exported(**to_grpc, METRICS_EXPORTER="none") == {"traceservice"}
    assert exported(**to_grpc, TRACES_SAMPLER="traceidratio", TRACES_SAMPLER_ARG="0") == {"metricsservice"}
    json_metrics = {
        "EXPORTER_OTLP_METRICS_ENDPOINT": f"{collector.http}/mine",
        "EXPORTER_OTLP_METRICS_PROTOCOL": "http/json",
    }
    assert exported(**json_metrics) == {"mine"} and "resourceMetrics" in json.loads(collector.received[0][2])
    assert exported(
        EXPORTER_OTLP_ENDPOINT=collector.http,
        EXPORTER_OTLP_PROTOCOL="http/protobuf",
        EXPORTER_OTLP_COMPRESSION="gzip",
        RESOURCE_ATTRIBUTES="service.name=shop,region=eu",
    ) == {"traces", "metrics"}
    assert {headers["Content-Encoding"] for _, headers, _ in collector.received} == {"gzip"}
    assert {(resource["service.name"], resource["region"]) for resource, _ in collector.spans()} == {("shop", "eu")}


def scrape(server, **options):
    families = list(text_string_to_metric_families(requests.get(f"{server.web}/metrics", **options).text))

    def total(name, **labels):
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    return families, total


def add_transform(server, name, group, **more):
    pivot = {"group_by": {"key": {"terms": group}}, "aggs": {"count": {"value_count": {"field": "n"}}}}
    definition = {"source": {"index": "events"}, "dest": {"index": name}, "pivot": pivot} | more
    server.ok("PUT", f"_transform/{name}?defer_validation", definition)
    server.ok("POST", f"_transform/{name}/_start")


NOT_A_NUMBER = {"script": "Integer.parseInt(doc['word.keyword'].value)"}


def test_prometheus_reads_the_metrics_that_the_manual_lists(server):
    add_enrichment(server, refresh="live")
    server.bulk("events/_bulk", ['{"n": 1, "word": "a"}', '{"n": 2, "word": "b"}', '{"n": "three"}'])
    server.ok("POST", "v1/logs", {"resourceLogs": [{"scopeLogs": [{"logRecords": [{}, {}]}]}]})
    server.ok("POST", "_reindex", {"source": {"index": "events"}, "dest": {"index": "copy"}})
    server.ok("POST", "large/_doc", {"text": "x" * 100_000})
    server.ok("POST", "events/_flush")
    add_transform(server, "broken", NOT_A_NUMBER)
    add_transform(server, "stuck", NOT_A_NUMBER, sync={"time": {"field": "n"}}, settings={"unattended": True})
    for number in range(5):
        assert server.call("GET", f"absent-{number}/_search")[0] == 404
        assert server.call(f"ODD{number}", f"_nonsense/{number}")[0] == 400
    until(lambda: scrape(server)[1]("sluicer_transform_failed", transform="broken") == 1)
    until(lambda: scrape(server)[1]("sluicer_transform_lag_seconds", transform="stuck") > 0.5)
    until(lambda: scrape(server)[1]("sluicer_shard_upkeep_duration_seconds_count", outcome="ok") > 0)

    families, total = scrape(server)
    requests_count, calls_count = "http_server_request_duration_seconds_count", "rpc_server_call_duration_seconds_count"
    assert total(requests_count, http_route="/{index}/_search", http_response_status_code="404") == 5
    assert total(requests_count, http_request_method="_OTHER", http_route="") == 5
    assert (
        total(calls_count, rpc_method="sluicer.query.v1.QueryService/Search", rpc_response_status_code="NOT_FOUND") == 5
    )
    assert total("sluicer_documents_total", outcome="failed") == 1
    assert total("sluicer_otlp_records_total", outcome="accepted") == 2
    assert total("sluicer_job_duration_seconds_count", outcome="ok") == 1
    assert total("sluicer_problems_total", sluicer_role="transform") == 2
    assert (
        total("sluicer_nodes"),
        total("sluicer_job_active"),
        total("sluicer_calls_active", sluicer_role="gateway"),
    ) == (6, 0, 1)
    assert total("sluicer_request_memory_bytes") == 0
    listed = set(
        re.findall(r"^\| `((?:sluicer|http|rpc)_\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    )
    assert {family.name for family in families} - {"target", "target_info"} == {
        name.removesuffix("_total") for name in listed
    }


def test_logs_traces_and_metrics_hold_no_secrets_or_documents(tmp_path, collector, capfd):
    password = f"{MARKER}-password"
    login = {"Authorization": "Basic " + base64.b64encode(f"elastic:{password}".encode()).decode()}
    with serving(
        tmp_path,
        SLUICER_ADMIN_PASSWORD=password,
        SLUICER_LOG="trace",
        SLUICER_LOG_FORMAT="json",
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=collector.grpc,
        OTEL_EXPORTER_OTLP_HEADERS=f"x-key={MARKER}",
        # The collector's gRPC port does not speak HTTP/1, so this export fails.
        OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=collector.grpc.replace("//", f"//me:{MARKER}@") + f"/metrics?key={MARKER}",
        OTEL_EXPORTER_OTLP_METRICS_PROTOCOL="http/protobuf",
    ) as server:
        plain_call = server.call
        server.call = lambda *request, headers=None: plain_call(*request, headers=login | (headers or {}))
        server.ok("PUT", "_security/user/ada", {"password": f"{MARKER}-other", "roles": []})
        key = server.ok("POST", "_security/api_key", {"name": "shipper"})
        server.ok("PUT", "_ingest/pipeline/no", {"processors": [{"fail": {"message": "{{word}}"}}]})
        server.ok("PUT", f"events/_doc/{MARKER}?routing={MARKER}", {"n": 1, "word": MARKER})
        server.ok("GET", f"events/_search?q=word:{MARKER}", headers={"Authorization": f"ApiKey {key['encoded']}"})
        for request in [
            ("PUT", "events/_doc/2", {"n": MARKER}),
            ("PUT", "events/_doc/3?pipeline=no", {"word": MARKER}),
            ("POST", "_sql", {"query": f"SELECT CAST(word AS BIGINT) FROM events WHERE word = '{MARKER}'"}),
            ("GET", f"_{MARKER}/{MARKER}"),
            (MARKER, "events"),
        ]:
            status, reply = server.call(*request)
            assert status >= 400 and MARKER in json.dumps(reply)
        assert server.call("GET", "events", headers={"Authorization": f"Bearer {MARKER}"})[0] == 401
        requests.get(f"{server.web}/{MARKER}/{MARKER}?q={MARKER}", headers=login)
        with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError):
            channel.unary_unary(f"/sluicer.query.v1.SqlService/{MARKER}")(b"")
        add_transform(server, "broken", NOT_A_NUMBER)
        assert MARKER in server.finished_transform("broken")["reason"]
        assert requests.get(f"{server.web}/metrics", allow_redirects=False).status_code == 401
        assert requests.get(f"{server.web}/metrics", auth=("ada", f"{MARKER}-other")).status_code == 403
        page = requests.get(f"{server.web}/metrics", headers=login).text

    log = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    failure = next(line for line in log if line.get("message") == "a checkpoint failed")
    assert (failure["level"], failure["transform"]) == ("WARN", "broken") and "script_exception" in failure["error"]
    assert any("export" in json.dumps(line).lower() for line in log)
    assert "sluicer_documents_total" in page and len(collector.spans()) > 20
    for told in (json.dumps(log), page, str(collector.spans())):
        assert [
            secret for secret in (MARKER, key["api_key"], key["encoded"], login["Authorization"][6:]) if secret in told
        ] == []
