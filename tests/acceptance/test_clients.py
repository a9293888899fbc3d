"""Elasticsearch's own clients, rsyslog, and what other shippers send."""

import gzip
import importlib
import json
import os
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
from conftest import ROOT

READINGS = [{"n": n, "room": f"räum-{n % 7}"} for n in range(1200)]


@pytest.fixture(params=["elasticsearch8", "elasticsearch9"])
def library(request):
    importlib.import_module(f"{request.param}.helpers")
    return importlib.import_module(request.param)


@pytest.fixture
def client(library, server):
    """It sniffs, so every call goes to the address that `_nodes` published."""
    with library.Elasticsearch(server.url, http_compress=True, sniff_on_start=True, sniff_timeout=60) as client:
        yield client.options(request_timeout=60)


def test_python_helpers(library, client):
    helpers = library.helpers
    client.indices.create(index="readings", mappings={"properties": {"n": {"type": "long"}}})
    actions = [{"_index": "readings", "_id": reading["n"], "_source": reading} for reading in READINGS]
    assert helpers.bulk(client, actions[:700], chunk_size=300, refresh="wait_for") == (700, [])
    assert [ok for ok, _ in helpers.parallel_bulk(client, actions[700:], chunk_size=100)] == [True] * 500

    def scanned(index, **options):
        return [hit["_source"] for hit in helpers.scan(client, index=index, size=250, **options)]

    assert sorted(scanned("readings"), key=lambda reading: reading["n"]) == READINGS
    assert helpers.reindex(client, "readings", "copy", query={"query": {"range": {"n": {"lt": 600}}}}) == (600, 0)
    assert scanned("copy", query={"sort": {"n": "desc"}}, preserve_order=True) == READINGS[599::-1]

    mixed = [
        {"_op_type": "update", "_id": 1, "doc": {"room": "attic"}},
        {"_op_type": "create", "_id": 2, "n": 2},
        {"_op_type": "delete", "_id": 3},
        {"_op_type": "delete", "_id": "none"},
        {"_id": 4, "n": "many"},
    ]
    results = helpers.streaming_bulk(client, mixed, index="readings", raise_on_error=False)
    assert [item["status"] for _, result in results for item in result.values()] == [200, 409, 200, 404, 400]
    assert client.get_source(index="readings", id="1").body == {"n": 1, "room": "attic"}
    assert client.count(index="readings")["count"] == 1199


def test_python_calls(library, client):
    assert client.ping() and client.info()["tagline"] == "You Know, for Search"
    assert not client.indices.exists(index="orders")
    client.ingest.put_pipeline(id="shout", processors=[{"uppercase": {"field": "shop"}}])
    for order, (shop, total) in enumerate([("north", 10), ("south", 25), ("north", 7)]):
        client.index(index="orders", id=f"a/{order} é", document={"shop": shop, "total": total}, pipeline="shout")
    assert client.cluster.health(index="orders", wait_for_status="yellow")["active_shards"] == 1
    assert client.options(ignore_status=408).cluster.health(index="none")["status"] == "red"

    totals = {"terms": {"field": "shop.keyword"}, "aggs": {"total": {"sum": {"field": "total"}}}}
    shops = client.search(index="orders", size=0, aggs={"shops": totals})["aggregations"]["shops"]["buckets"]
    assert [(shop["key"], shop["total"]["value"]) for shop in shops] == [("NORTH", 17), ("SOUTH", 25)]

    point = client.open_point_in_time(index="orders", keep_alive="1m")["id"]
    assert client.delete_by_query(index="orders", query={"match": {"shop": "north"}})["deleted"] == 2
    hits = client.search(pit={"id": point}, sort=["total"])["hits"]["hits"]
    assert [hit["_id"] for hit in hits] == ["a/2 é", "a/0 é", "a/1 é"]
    assert client.close_point_in_time(id=point)["succeeded"]

    with pytest.raises(library.NotFoundError):
        client.get(index="orders", id="a/0 é")
    with pytest.raises(library.ConflictError, match="version_conflict_engine_exception"):
        client.create(index="orders", id="a/1 é", document={})
    with pytest.raises(library.BadRequestError, match="nonsense"):
        client.search(index="orders", query={"nonsense": {}})
    assert client.cat.count(index="orders", h="count").body == "1\n"


@pytest.mark.parametrize("package", ["elasticsearch8", "elasticsearch9"])
def test_javascript_helpers(server, package):
    command = ["node", Path(__file__).parent / "javascript_client.cjs", package, server.url]
    environment = {"NODE_PATH": str(ROOT / "target/tools/node/node_modules")} | os.environ
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120, check=False)
    assert (result.returncode, result.stdout) == (0, "passed\n"), result.stderr


def eventually(find):
    for _ in range(600):
        if found := find():
            return found
        time.sleep(0.1)
    raise TimeoutError


RSYSLOG = """
global(workDirectory="{folder}")
module(load="imtcp")
module(load="omelasticsearch")
template(name="event" type="list" option.jsonf="on") {{
    property(outname="@timestamp" name="timereported" dateFormat="rfc3339" format="jsonf")
    property(outname="severity" name="syslogseverity-text" format="jsonf")
    property(outname="message" name="msg" format="jsonf")
}}
input(type="imtcp" address="127.0.0.1" port="0" listenPortFileName="{folder}/port" ruleset="ship")
ruleset(name="ship") {{
    action(type="omelasticsearch" server="127.0.0.1" serverport="{port}" template="event" searchIndex="syslog"
           errorFile="{folder}/errors" {options})
}}
"""


@pytest.mark.parametrize(
    "options",
    ["", 'bulkmode="on"', 'bulkmode="on" esVersion.major="8" searchType="" writeoperation="index"'],
    ids=["defaults", "bulk", "bulk without types"],
)
def test_rsyslog(server, tmp_path_factory, options):
    folder = tmp_path_factory.mktemp("rsyslog")
    config, port = folder / "rsyslog.conf", folder / "port"
    config.write_text(RSYSLOG.format(folder=folder, port=server.url.rsplit(":")[-1], options=options))
    events = [
        {"@timestamp": f"2024-03-01T10:00:{n:02}Z", "severity": ["err", "info"][n % 2], "message": f'"Zoë" \\ {n}'}
        for n in range(40)
    ]
    priority = {"err": 11, "info": 14}
    lines = "".join(f"<{priority[e['severity']]}>1 {e['@timestamp']} web app - - - {e['message']}\n" for e in events)

    rsyslog = subprocess.Popen(["/usr/sbin/rsyslogd", "-n", "-f", config, "-i", folder / "pid"])
    try:
        address = ("127.0.0.1", int(eventually(lambda: port.exists() and port.read_text())))
        with socket.create_connection(address) as connection:
            connection.sendall(lines.encode())
        eventually(lambda: server.ok("GET", "syslog*/_count")["count"] >= len(events))
    finally:
        rsyslog.terminate()
        rsyslog.wait(30)
    assert server.sources("syslog", sort="@timestamp") == events
    assert not (folder / "errors").exists()


def ship(server, path, lines, content_type="application/x-ndjson"):
    body = gzip.compress("".join(json.dumps(line) + "\n" for line in lines).encode())
    return server.ok("POST", path, body, headers={"Content-Type": content_type, "Content-Encoding": "gzip"})


def test_logstash_with_a_rollover_alias(server):
    assert server.call("HEAD", "/")[0] == 200
    assert server.ok("GET", "_license")["license"]["status"] == "active"
    assert server.ok("GET", "_xpack")["features"]["ilm"] == {"available": True, "enabled": True}
    [node] = server.ok("GET", "_nodes/http")["nodes"].values()
    assert f"http://{node['http']['publish_address']}" == server.url and node["roles"] != ["master"]

    assert server.call("GET", "_ilm/policy/logstash-policy")[0] == 404
    hot = {"actions": {"rollover": {"max_size": "50gb", "max_age": "30d"}}}
    server.ok("PUT", "_ilm/policy/logstash-policy", {"policy": {"phases": {"hot": hot}}})
    assert server.call("HEAD", "_index_template/ecs-logstash")[0] == 404
    settings = {"index.lifecycle.name": "logstash-policy", "index.lifecycle.rollover_alias": "ecs-logstash"}
    template = {"index_patterns": "ecs-logstash-*", "priority": 200, "template": {"settings": settings}}
    server.ok("PUT", "_index_template/ecs-logstash", template)
    assert server.call("HEAD", "ecs-logstash")[0] == 404
    alias = {"aliases": {"ecs-logstash": {"is_write_index": True}}}
    first = server.ok("PUT", "%3Cecs-logstash-%7Bnow%2Fd%7D-000001%3E", alias)["index"]

    lines = [{"index": {"_id": None, "_index": "ecs-logstash", "routing": None}}, {"@version": "1", "message": "up"}]
    reply = ship(server, "_bulk?filter_path=errors,items.*.error,items.*.status", lines, "application/json")
    assert reply == {"errors": False, "items": [{"index": {"status": 201}}]}
    assert server.sources(first) == lines[1:]


def test_fluent_bit_and_vector(server):
    assert server.ok("GET", "_cluster/health")["status"] == "green"
    assert server.ok("GET", "_cat/health?h=status,node.data") == "green 1\n"
    lines = [{"create": {"_index": "fluent-bit", "_type": "_doc"}}, {"log": "a"}]
    assert ship(server, "_bulk", lines)["errors"] is False
    assert ship(server, "_bulk?timeout=60s", [{"index": {"_index": "vector"}}, {"log": "b"}])["errors"] is False
    assert server.sources("fluent-bit,vector", sort="log.keyword") == [{"log": "a"}, {"log": "b"}]


def test_opentelemetry_collector(server):
    shown = "items.*._index,items.*.status,items.*.failure_store,items.*.error.type,items.*.error.reason"
    path = f"_bulk?require_data_stream=true&include_source_on_error=false&filter_path={shown}"
    record = {"@timestamp": "1709287200000.123456", "body": {"text": "up"}, "attributes": {"http.method": "GET"}}
    lines = [{"create": {"_index": "logs-generic.otel-default"}}, record]
    assert ship(server, path, [{"create": {"_index": "no-stream"}}, record])["items"][0]["create"]["status"] == 404
    assert ship(server, path, lines)["items"][0]["create"]["status"] == 201
    assert server.sources("logs-*", query={"term": {"attributes.http.method": "GET"}}) == [record]


def test_the_source_parameter_stands_in_for_a_body(server):
    server.bulk("readings/_bulk", map(json.dumps, READINGS[:10]))
    query = {"source": json.dumps({"query": {"range": {"n": {"lt": 3}}}}), "source_content_type": "application/json"}
    assert server.ok("GET", f"readings/_count?{urlencode(query)}")["count"] == 3
    assert server.call("GET", f"readings/_count?{urlencode(query)}", {})[0] == 400
