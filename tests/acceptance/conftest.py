"""Starts Sluicer for the checks that need the reference data, Python clients or both.

SLUICER names the binary and SLUICER_SHARED the reference folder. `.ci/run` sets them.
"""

import http.client
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("SLUICER", ROOT / "target/debug/sluicer")
SHARED = Path(os.environ.get("SLUICER_SHARED", ROOT.parent / "shared"))


class Cluster:
    def __init__(self, folder, apart, environment=None):
        self.folder, self.environment, self.processes = folder, environment or {}, []
        if apart:
            controller = self.serve("--role", "controller")["Cluster"]
            for role in ("ingest", "query", "enrich", "transform", "gateway"):
                printed = self.serve("--role", role, "--controller", controller)
        else:
            printed = self.serve()
        self.url, self.web, self.grpc = printed["REST"], printed["Web"], printed["gRPC"]

    def serve(self, *arguments):
        ports = [f"--{port}=127.0.0.1:0" for port in ("http", "web", "grpc")]
        command = [BINARY, "serve", "--data", self.folder, *ports, *arguments]
        name = {"OTEL_SERVICE_NAME": arguments[1]} if arguments else {}
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | self.environment | name)
        self.processes.append(process)
        printed = {}
        for line in process.stdout:
            if line.startswith("Sluicer is ready"):
                return printed
            label, address = line.split()
            printed[label] = address
        self.stop()
        raise RuntimeError(f"{command} ended before it was ready")

    def stop(self):
        """Returns the exit codes."""
        codes = []
        while self.processes:
            process = self.processes.pop()
            process.terminate()
            codes.append(process.wait(30))
        return codes

    def connect(self):
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=120)

    def call(self, method, path, body=None, headers=None):
        if body is not None and not isinstance(body, (str, bytes)):
            body = json.dumps(body)
        connection = self.connect()
        data = body.encode() if isinstance(body, str) else body
        connection.request(method, "/" + path.lstrip("/"), data, {"Content-Type": "application/json"} | (headers or {}))
        reply = connection.getresponse()
        text = reply.read().decode()
        connection.close()
        return reply.status, json.loads(text) if text and "json" in reply.getheader("Content-Type") else text

    def ok(self, *request, **options):
        status, reply = self.call(*request, **options)
        assert status < 300, (request[:2], reply)
        return reply

    def bulk(self, path, sources):
        return self.ok("POST", path, "".join(f'{{"index":{{}}}}\n{source}\n' for source in sources))

    def search(self, index, **body):
        return self.ok("POST", f"{index}/_search", {"track_total_hits": True} | body)

    def sources(self, index, **body):
        return [hit["_source"] for hit in self.search(index, size=10000, **body)["hits"]["hits"]]

    def finished_transform(self, name):
        for _ in range(1200):
            stats = self.ok("GET", f"_transform/{name}/_stats")["transforms"][0]
            if stats["state"] in ("stopped", "failed"):
                return stats
            time.sleep(0.05)
        raise TimeoutError(name)


def running(folder, apart):
    cluster = Cluster(folder, apart)
    yield cluster
    assert set(cluster.stop()) == {0}


@pytest.fixture(params=["one process", "a process for each role"])
def cluster(request, tmp_path):
    yield from running(tmp_path, apart=request.param != "one process")


@pytest.fixture
def server(tmp_path):
    yield from running(tmp_path, apart=False)


class Peer(Cluster):
    def __init__(self, url):
        self.url = url


def free_port():
    """The peer also listens 10,000 above its port."""
    for port in range(9400, 9500):
        with socket.socket() as http, socket.socket() as transport:
            try:
                http.bind(("127.0.0.1", port))
                transport.bind(("127.0.0.1", port + 10000))
            except OSError:
                continue
            return str(port)
    raise RuntimeError("no port is free")


@pytest.fixture(scope="session")
def peer():
    """One OpenSearch for all the tests. SLUICER_PEER names a running one, which spares starting it."""
    if url := os.environ.get("SLUICER_PEER"):
        yield Peer(url)
        return
    script, port = SHARED / "bin/opensearch", free_port()
    try:
        subprocess.run([script, "start", port], env=os.environ | {"OPENSEARCH_HEAP": "1g"}, check=True)
        yield Peer(f"http://127.0.0.1:{port}")
    finally:
        subprocess.run([script, "stop", port], check=True)


def pytest_collection_modifyitems(items):
    """OpenSearch is heavy, so the tests that need it run together, at the end."""
    items.sort(key=lambda item: "peer" in item.fixturenames)
