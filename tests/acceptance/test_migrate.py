"""`sluicer migrate`, from OpenSearch, from a second Sluicer for what only Elasticsearch has, and from a mock."""

import base64
import json
import os
import runpy
import signal
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import BINARY, SHARED, running

TIMESTAMP = "2024-03-01T10:00:00Z"


def migrate(url, server, *flags, code=0, **environment):
    command = [BINARY, "migrate", "--from", url, "--server", server.grpc, *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def row(output, name):
    """The numbers in the last table row that has this name."""
    rows = [[cell.strip() for cell in line.split("|")] for line in output.splitlines()]
    return [int(cell.replace(",", "")) for cell in [cells for cells in rows if cells[0] == name][-1][1:]]


def documents(cluster, index):
    hits = cluster.search(index, size=10000)["hits"]["hits"]
    return sorted((hit["_id"], hit.get("_routing", ""), json.dumps(hit["_source"])) for hit in hits)


def mark(field):
    return {"processors": [{"append": {"field": field, "value": "once"}}]}


@pytest.fixture
def source(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("source"), apart=False)


def test_pipeline_cases_from_opensearch(peer, server):
    runner = runpy.run_path(str(SHARED / "bin/pipeline-cases"))
    cases = [json.loads(path.read_text()) for path in sorted((SHARED / "cases/pipelines").glob("*.json"))]
    # The others need processors and options that OpenSearch lacks.
    cases = [case for case in cases if case["expected_from"].startswith("opensearch")]
    pipelines = {name: definition for case in cases for name, definition in case["pipelines"].items()}
    for name, definition in pipelines.items():
        peer.ok("PUT", f"_ingest/pipeline/{name}", definition)

    output = migrate(peer.url, server, "--indices", "nothing-*")
    assert row(output, "pipeline") == [len(pipelines), 0, 0, 0] and len(cases) == 42
    for case in cases:
        request = (
            "POST",
            f"_ingest/pipeline/{case['entry']}/_simulate",
            {"docs": [{"_source": doc} for doc in case["docs"]]},
        )
        for results in zip(peer.ok(*request)["docs"], server.ok(*request)["docs"], strict=True):
            assert not list(runner["differences"](*map(runner["outcome"], results), case["ignore"])), case["entry"]
    assert row(migrate(peer.url, server, "--indices", "nothing-*"), "pipeline") == [0, len(pipelines), 0, 0]
    peer.ok("DELETE", "_ingest/pipeline/filebeat*")


def test_indices_and_documents_from_opensearch(peer, server):
    peer.ok("PUT", "_scripts/moved-double", {"script": {"lang": "painless", "source": "ctx.n *= 2"}})
    peer.ok("PUT", "_scripts/moved-search", {"script": {"lang": "mustache", "source": "{}"}})
    peer.ok("PUT", "_ingest/pipeline/moved-double", {"processors": [{"script": {"id": "moved-double"}}]})
    peer.ok("PUT", "_ingest/pipeline/moved-final", mark("final"))
    peer.ok("PUT", "_ingest/pipeline/moved-geo", {"processors": [{"geoip": {"field": "ip"}}]})
    part = {"settings": {"final_pipeline": "moved-final"}, "mappings": {"properties": {"n": {"type": "short"}}}}
    peer.ok("PUT", "_component_template/moved", {"template": part})
    peer.ok(
        "PUT", "_index_template/moved", {"index_patterns": ["moved-log*"], "composed_of": ["moved"], "data_stream": {}}
    )
    peer.ok(
        "PUT", "_template/moved", {"index_patterns": ["moved-o*"], "settings": {"default_pipeline": "moved-double"}}
    )
    peer.ok("PUT", "moved-orders", part | {"aliases": {"moved-big": {"filter": {"range": {"n": {"gte": 490}}}}}})
    peer.ok("PUT", "moved-joins", {"mappings": {"properties": {"j": {"type": "join", "relations": {"a": "b"}}}}})
    peer.ok("PUT", ".moved-internal")
    lines = (f'{{"index":{{"_id":"é/{n}","routing":"r{n % 3}"}}}}\n{{"n":{n}}}\n' for n in range(250))
    assert not peer.ok("POST", "moved-orders/_bulk", "".join(lines))["errors"]
    for n in range(2):
        peer.ok("POST", "moved-log/_doc", {"@timestamp": TIMESTAMP, "n": n})
        peer.ok("POST", "moved-log/_rollover")
    peer.ok("POST", "moved-*/_refresh")
    peer.ok("PUT", "moved-orders/_block/write")
    flags = ("--indices", "*moved-*", "--documents", "--page-size", "100")
    try:
        report = migrate(peer.url, server, *flags, "--dry-run", code=1)
        assert server.call("GET", "_ingest/pipeline")[0] == 404 and server.ok("GET", "*") == {}
        output = migrate(peer.url, server, *flags, code=1)
        again = migrate(peer.url, server, *flags, code=1)
    finally:
        peer.ok("DELETE", "_scripts/moved-search")

    assert output.startswith(report.partition("This was a dry run")[0])
    refused = [line for line in output.splitlines() if line.startswith(("not copied", "failed"))]
    assert len(refused) == 2 and "mustache" in refused[0] and "[moved-joins]" in refused[1] and "[join]" in refused[1]
    assert "pipeline [moved-geo] will add no geoip fields" in output and ".moved-internal" not in output
    assert (row(output, "moved-orders"), row(again, "moved-orders")) == ([250, 250, 0, 250], [250, 0, 0, 250])
    assert "Stored 0 definitions" in again
    for name in ("moved-orders", "moved-log", "moved-big"):
        assert documents(server, name) == documents(peer, name) != []
    # The block and the final pipeline apply to other writes, and so do the templates.
    assert server.call("POST", "moved-orders/_doc", {"n": 1})[0] == 403
    server.ok("PUT", "moved-other/_doc/1", {"n": 4})
    server.ok("PUT", "moved-log/_create/1", {"@timestamp": TIMESTAMP})
    assert server.sources("moved-other") == [{"n": 8}]
    assert server.sources("moved-log", query={"ids": {"values": ["1"]}})[0]["final"] == ["once"]


def test_enrich_transforms_and_lifecycles(source, server):
    source.bulk("people/_bulk", ['{"name": "ann", "town": "Lyon"}'])
    source.ok(
        "PUT", "_enrich/policy/people", {"match": {"indices": "peo*", "match_field": "name", "enrich_fields": ["town"]}}
    )
    source.ok("POST", "_enrich/policy/people/_execute")
    lookup = {"enrich": {"policy_name": "people", "field": "name", "target_field": "who"}}
    source.ok("PUT", "_ingest/pipeline/who", {"processors": [lookup]})
    built_in = {"_meta": {"managed": True}}
    policy = {"phases": {"hot": {"actions": {"rollover": {"max_age": "7d"}}}}} | built_in
    for name in ("weekly", "unused"):
        source.ok("PUT", f"_ilm/policy/{name}", {"policy": policy})
    template = {"settings": {"lifecycle.name": "weekly", "default_pipeline": "who"}}
    source.ok(
        "PUT",
        "_index_template/logs",
        {"index_patterns": ["logs-*"], "data_stream": {}, "template": template} | built_in,
    )
    source.ok("POST", "logs-app/_doc", {"@timestamp": TIMESTAMP, "name": "ann"})
    source.ok("PUT", "_data_stream/logs-app/_lifecycle", {"data_retention": "90d"})
    source.ok("PUT", "logs-app/_alias/everything")
    pivot = {
        "group_by": {"town": {"terms": {"field": "who.town.keyword"}}},
        "aggs": {"n": {"value_count": {"field": "@timestamp"}}},
    }
    source.ok("PUT", "_transform/towns", {"source": {"index": "logs-*"}, "dest": {"index": "towns"}, "pivot": pivot})

    migrate(source.url, server)
    assert list(server.ok("GET", "_ilm/policy")) == ["weekly"] and server.sources("everything") == []
    for path in (
        "_enrich/policy",
        "_transform?exclude_generated",
        "_data_stream/logs-app/_lifecycle",
        "_index_template",
    ):
        assert server.ok("GET", path) == source.ok("GET", path)

    assert row(migrate(source.url, server, "--documents"), "logs-app") == [1, 1, 0, 1]
    server.ok("POST", "logs-app/_rollover")
    assert row(migrate(source.url, server, "--documents"), "logs-app") == [1, 0, 0, 1]
    server.ok("POST", "logs-app/_doc", {"@timestamp": TIMESTAMP, "name": "ann"})
    server.ok("POST", "_transform/towns/_start?wait_for_completion=true")
    assert server.sources("towns") == [{"town": "Lyon", "n": 2}]


def test_only_overwrite_replaces_what_differs(source, server):
    for cluster, name in ((source, "theirs"), (server, "ours")):
        cluster.ok("PUT", "_ingest/pipeline/mark", mark(name))
        cluster.ok("PUT", "notes/_doc/1", {"by": name})
        cluster.ok("PUT", name, {"aliases": {"current": {}}})
        latest = {"latest": {"unique_key": ["by.keyword"], "sort": "by.keyword"}, "_meta": {name: 1}}
        cluster.ok("PUT", "_transform/last", {"source": {"index": "notes"}, "dest": {"index": "last"}} | latest)
    source.ok("PUT", "notes/_doc/2", {"by": "theirs"})
    paths = ("_ingest/pipeline", "_alias/current", "_transform?exclude_generated")
    before = [server.ok("GET", path) for path in paths]

    output = migrate(source.url, server, "--documents", code=1)
    assert "pipeline [mark] is already here, and differs at [processors]" in output
    assert [server.ok("GET", path) for path in paths] == before
    assert server.sources("notes") == [{"by": "ours"}, {"by": "theirs"}]

    migrate(source.url, server, "--documents", "--overwrite")
    assert [server.ok("GET", path) for path in paths] == [source.ok("GET", path) for path in paths]
    assert documents(server, "notes") == documents(source, "notes")


def test_a_copy_that_is_killed_leaves_the_settings_alone(source, server):
    source.ok("PUT", "_ingest/pipeline/final", mark("final"))
    source.ok("PUT", "_ilm/policy/kept", {"policy": {"phases": {"warm": {"min_age": "9d", "actions": {}}}}})
    source.ok("PUT", "notes", {"settings": {"final_pipeline": "final", "lifecycle.name": "kept"}})
    source.bulk("notes/_bulk", [json.dumps({"n": n}) for n in range(3)])
    source.ok("PUT", "notes/_block/write")

    class KillsAtTheSecondPage(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/_search/scroll"):
                command.kill()
                return
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply = source.call(self.command, self.path[1:], json.loads(body) if body else None)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), KillsAtTheSecondPage) as relay:
        flags = ["--from", f"http://127.0.0.1:{relay.server_port}", "--documents", "--page-size", "1"]
        command = subprocess.Popen([BINARY, "migrate", "--server", server.grpc, *flags])
        threading.Thread(target=relay.serve_forever).start()
        code = command.wait()
        relay.shutdown()

    assert code == -signal.SIGKILL
    settings = server.ok("GET", "notes/_settings?flat_settings")["notes"]["settings"]
    names = ("index.final_pipeline", "index.lifecycle.name", "index.blocks.write")
    assert [settings[name] for name in names] == ["final", "kept", "true"]
    migrate(source.url, server, "--documents")
    assert documents(server, "notes") == documents(source, "notes")


@pytest.fixture
def secured(tmp_path_factory):
    """Imitates an OpenSearch with TLS, a password and the plugins that the local one lacks."""
    folder = tmp_path_factory.mktemp("mock")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=mock", *extensions]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    hits = [{"_id": "good", "_source": {"n": 1}}, {"_id": "bad", "_source": {"n": "x"}}]
    page = {"_scroll_id": "s", "_shards": {"failed": 0}}
    replies = {
        "/": (200, {"version": {"number": "2.19.0"}, "tagline": "The OpenSearch Project"}),
        "/*": (200, {"a": {"settings": {}, "mappings": {"properties": {"n": {"type": "long"}}}}}),
        "/a/_search": (200, page | {"hits": {"total": {"value": 2}, "hits": hits}}),
        "/_search/scroll": (200, page | {"hits": {"total": {"value": 2}, "hits": []}}),
        "/_template": (403, {"error": {"type": "security_exception", "reason": "no permissions"}}),
        "/_plugins/_ism/policies": (200, {"policies": [{"_id": "hot\x1b[2Jwarm"}]}),
        "/_plugins/_transform": (200, {"transforms": [{"_id": "daily"}]}),
    }
    accepted = ("Basic " + base64.b64encode(b"ann:s3cret").decode(), "ApiKey a2V5")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = replies.get(self.path.partition("?")[0], (404, {}))
            self.send_response(status if self.headers["Authorization"] in accepted else 401)
            self.send_header("Content-Length", len(json.dumps(body)))
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_POST = do_DELETE = do_GET

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.socket = context.wrap_socket(mock.socket, server_side=True)
        threading.Thread(target=mock.serve_forever).start()
        yield f"https://127.0.0.1:{mock.server_port}", certificate
        mock.shutdown()


def test_a_secured_source(secured, server):
    url, ca = secured
    assert "--from-ca" in migrate(url, server, code=1)
    wrong = migrate(url, server, "--from-ca", ca, "--from-user", "ann", code=1, SLUICER_FROM_PASSWORD="guess")
    assert "wants valid credentials" in wrong and "guess" not in wrong
    assert "s3cret" not in migrate(url.replace("//", "//ann:s3cret@"), server, code=1)
    assert "[daily]" in migrate(url, server, "--from-ca", ca, "--dry-run", code=1, SLUICER_FROM_API_KEY="a2V5")

    flags = ("--from-ca", ca, "--from-user", "ann", "--documents")
    output = migrate(url, server, *flags, code=1, SLUICER_FROM_PASSWORD="s3cret")
    for named in (
        "ISM policy [hot",
        "transform [daily] is not converted",
        "/_template cannot be read",
        "[bad]: failed",
    ):
        assert named in output
    assert "\x1b" not in output and row(output, "a") == [2, 1, 1, 1]
