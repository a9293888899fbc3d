"""Logs over OTLP, from OpenTelemetry's Python SDK and as the protocol's specification writes them."""

import gzip
import json

import grpc
import pytest
import requests
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter as HttpExporter
from opentelemetry.logs import SeverityNumber
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.collector.logs.v1.logs_service_pb2_grpc import LogsServiceStub
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

STREAM = "logs-generic.otel-default"


def any_value(value):
    match value:
        case dict():
            return {"kvlistValue": {"values": pairs(value)} if value else {}}
        case list():
            return {"arrayValue": {"values": list(map(any_value, value))} if value else {}}
        case None:
            return {}
    return {{bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}[type(value)]: value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def request_of(records, **resource):
    return {"resourceLogs": [{"resource": {"attributes": pairs(resource)}, "scopeLogs": [{"logRecords": records}]}]}


def count(server, query, index=STREAM):
    return server.ok("GET", f"{index}/_count?q={requests.utils.quote(query)}")["count"]


def test_the_python_sdk_ships_logs_that_can_be_searched(cluster):
    exporters = {
        "grpc": GrpcExporter(f"http://{cluster.grpc}", compression=grpc.Compression.Gzip),
        "http": HttpExporter(f"{cluster.url}/v1/logs", compression=Compression.Gzip),
    }
    for name, exporter in exporters.items():
        provider = LoggerProvider(Resource({"service.name": name}))
        provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
        log = provider.get_logger("checkout")
        for number in range(20):
            log.emit(body=f"order {number} placed", attributes={"order.total": number})
        with TracerProvider().get_tracer("shop").start_as_current_span("pay") as span:
            log.emit(body="Card was declined", severity_text="ERROR", severity_number=SeverityNumber.ERROR)
        provider.shutdown()

        assert count(cluster, f"service.name:{name} AND message:placed AND attributes.order.total:>=15") == 5
        (found,) = cluster.sources(STREAM, query={"term": {"trace.id": f"{span.context.trace_id:032x}"}})
        assert found["body"] == {"text": "Card was declined"}
        assert (found["severity_text"], found["severity_number"], found["scope"]["name"]) == ("ERROR", 17, "checkout")
    totals = cluster.ok("POST", "_sql", {"query": f'SELECT SUM("attributes.order.total") FROM "{STREAM}"'})
    assert totals["rows"] == [[2 * sum(range(20))]]
    assert [stream["name"] for stream in cluster.ok("GET", "_data_stream")["data_streams"]] == [STREAM]


def test_every_part_of_a_record_is_kept(server):
    record = {
        "timeUnixNano": "1709251200123456789",
        "observedTimeUnixNano": 1709251201000000000,
        "severityNumber": "SEVERITY_NUMBER_WARN",
        "severityText": None,
        "eventName": "login",
        "traceId": "5B8EFFF798038103D269B633813FC60C",
        "spanId": "eee19b7ec3c1b174",
        "flags": 1,
        "body": any_value({"user": {"name": "ada"}, "tries": [1, 2]}),
        "attributes": [
            {"key": "big", "value": {"intValue": "9007199254740993"}},
            {"key": "ratio", "value": {"doubleValue": "NaN"}},
            {"key": "half", "value": {"doubleValue": "0.5"}},
            {"key": "raw", "value": {"bytesValue": "AP8=", "fromALaterVersion": 1}},
        ],
        "fromALaterVersion": {"a": [1]},
    }
    request = request_of([record], **{"host.name": "web-1"})
    request["resourceLogs"][0]["scopeLogs"][0]["scope"] = {"name": "auth", "version": "2"}
    body = gzip.compress(json.dumps(request).encode())
    assert server.ok("POST", "_otlp/v1/logs", body, headers={"Content-Encoding": "gzip"}) == {}
    assert server.sources(STREAM) == [
        {
            "@timestamp": "2024-03-01T00:00:00.123456789Z",
            "observed_timestamp": "2024-03-01T00:00:01Z",
            "severity_number": 13,
            "event_name": "login",
            "trace_id": "5b8efff798038103d269b633813fc60c",
            "span_id": "eee19b7ec3c1b174",
            "flags": 1,
            "body": {"structured": {"user": {"name": "ada"}, "tries": [1, 2]}},
            "attributes": {"big": 9007199254740993, "ratio": "NaN", "half": 0.5, "raw": "AP8="},
            "data_stream": {"type": "logs", "dataset": "generic.otel", "namespace": "default"},
            "resource": {"attributes": {"host.name": "web-1"}},
            "scope": {"name": "auth", "version": "2"},
        }
    ]
    assert count(server, "body.structured.user.name:ada AND host.name:web-1") == 1


def test_attributes_that_clash_lose_no_record(server):
    values = [7, 1.5, "text", "2024-03-01", True, None, [], {}, [1, "a"], {"b": 1}, {"b": {"c": "x"}}, [{"b": 1}]]
    # Each ordered pair of values meets under a name of its own.
    clashes = {f"a{i}_{j}": (one, other) for i, one in enumerate(values) for j, other in enumerate(values)}
    odd_names = dict.fromkeys(["", " ", ".", "a.", ".a", "a..b", "a", "a.b", "_id", "b" + ".c" * 30, "é\n"], 1)
    many = {f"name{number}": number for number in range(1100)}
    batches = [{name: both[turn] for name, both in clashes.items()} for turn in (0, 1)] + [odd_names, many]
    for attributes in batches:
        assert (
            server.ok("POST", "v1/logs", request_of([{"attributes": pairs(attributes)}], **{"service.name": {"x": 1}}))
            == {}
        )
    first, second, _, last = (own["attributes"] for own in server.sources(STREAM, sort=["@timestamp"]))
    assert (first["a0_2"], second["a0_2"], second["a0_10.b.c"], second["a0_11"]) == (7, "text", "x", ['{"b":1}'])
    assert last == many
    assert count(server, "attributes.a2_0:7 AND attributes.a0_1:1.5 AND attributes.a0_9.b:1") == 1


def test_attributes_choose_the_stream_and_the_pipeline(server):
    server.ok("PUT", "_ingest/pipeline/mine", {"processors": [{"set": {"field": "by", "value": "mine"}}]})
    server.ok("PUT", "_ingest/pipeline/usual", {"processors": [{"set": {"field": "by", "value": "usual"}}]})
    server.ok("PUT", "_component_template/logs-otel@custom", {"template": {"settings": {"default_pipeline": "usual"}}})
    own = [
        {},
        {"data_stream.dataset": "Web-Access", "elasticsearch.ingest_pipeline": "mine"},
        {"elasticsearch.index": "plain"},
    ]
    records = [{"attributes": pairs(attributes)} for attributes in own]
    server.ok(
        "POST", "v1/logs", request_of(records, **{"data_stream.dataset": "shop", "data_stream.namespace": "eu,*"})
    )
    for index, pipeline in [("logs-shop.otel-eu__", "usual"), ("logs-web_access.otel-eu__", "mine"), ("plain", None)]:
        assert [source.get("by") for source in server.sources(index)] == [pipeline]


def test_a_rejected_record_is_reported_and_kept(server):
    server.ok(
        "PUT", "_ingest/pipeline/picky", {"processors": [{"fail": {"if": "ctx.body.text == 'bad'", "message": "no"}}]}
    )
    request = ExportLogsServiceRequest()
    group = request.resource_logs.add()
    group.resource.attributes.add(key="elasticsearch.ingest_pipeline").value.string_value = "picky"
    records = group.scope_logs.add().log_records
    for text in ("good", "bad", "good"):
        records.add().body.string_value = text
    with grpc.insecure_channel(server.grpc) as channel:
        over_grpc = LogsServiceStub(channel).Export(request)
    reply = requests.post(
        f"{server.url}/v1/logs", request.SerializeToString(), headers={"Content-Type": "application/x-protobuf"}
    )
    assert (reply.status_code, reply.headers["Content-Type"]) == (200, "application/x-protobuf")
    assert over_grpc == ExportLogsServiceResponse.FromString(reply.content)
    assert over_grpc.partial_success.rejected_log_records == 1
    assert (count(server, "message:good"), count(server, "*", f"{STREAM}::failures")) == (4, 2)


@pytest.mark.parametrize(
    ("content_type", "body", "status", "cause"),
    [
        ("application/x-protobuf", b"\xff\xff", 400, "not an OTLP"),
        ("application/json", b'{"resourceLogs": 1}', 400, "not an OTLP"),
        ("application/json", b"[" * 100_000, 400, "not an OTLP"),
        ("text/plain", b"hello", 415, "Content-Type"),
        ("application/json", json.dumps(request_of([{}] * 200, big="x" * 1_000_000)).encode(), 413, "100 MB"),
    ],
    ids=["protobuf", "json", "deep", "type", "large"],
)
def test_a_bad_request_gets_a_status_message(server, content_type, body, status, cause):
    reply = requests.post(f"{server.url}/v1/logs", body, headers={"Content-Type": content_type})
    message = Status.FromString(reply.content).message if "protobuf" in content_type else reply.json()["message"]
    assert reply.status_code == status and cause in message
    assert server.ok("POST", "v1/logs", {}) == {} and server.ok("GET", "_data_stream")["data_streams"] == []
