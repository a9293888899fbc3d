"""The services of docker-compose.yml as processes over a real S3 server, which lose each node in turn.

`minio`, `prometheus` and `docker-compose` must be on the PATH. Everything listens on loopback, with security on.
"""

import base64
import collections
import http.client
import itertools
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.request

import pytest
from conftest import BINARY, ROOT, Cluster

ROLES = ("controller", "ingest", "query", "enrich", "transform", "gateway")
KEYS, BATCH = 7, 10
LONGEST_GAP_SECONDS = 10


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return "%s:%d" % probe.getsockname()


def wait_until(holds, seconds=90):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def answers(address, path):
    try:
        connection = http.client.HTTPConnection(address, timeout=5)
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except OSError:
        return False


@pytest.fixture(scope="module")
def compose_file():
    return json.loads(subprocess.check_output(["docker-compose", "config", "--format", "json"], cwd=ROOT))


@pytest.fixture
def services(compose_file, tmp_path):
    """The services after `secrets` has run. Each one's paths lead to the volumes that it mounts, and to no others."""
    services, root = compose_file["services"], tmp_path / "secrets"
    command, target = services["secrets"]["command"]
    subprocess.run([BINARY, command, root], check=True)
    volumes = {mount["source"]: mount["target"].replace(target, str(root)) for mount in services["secrets"]["volumes"]}

    def mounted(service):
        text = json.dumps(
            service | {"files": [compose_file["configs"][c["source"]] for c in service.get("configs", [])]}
        )
        for mount in service.get("volumes", []):
            text = text.replace(mount["target"] + "/", volumes.get(mount["source"], mount["target"]) + "/")
        return json.loads(text)

    return {name: mounted(service) for name, service in services.items()}


@pytest.fixture
def s3(services, tmp_path):
    """The endpoint of a MinIO that has the bucket of the compose file."""
    address, drive = free_address(), tmp_path / "minio"
    (drive / "sluicer").mkdir(parents=True)
    command = ["minio", "server", drive, "--address", address, "--quiet", "--certs-dir", tmp_path / "certs"]
    server = subprocess.Popen(
        command, env={"PATH": os.environ["PATH"], "HOME": tmp_path} | services["s3"]["environment"]
    )
    try:
        wait_until(lambda: answers(address, "/minio/health/cluster"))
        yield f"http://{address}"
    finally:
        server.kill()
        server.wait()


class Compose(Cluster):
    """Runs each service's command with its environment. Only the addresses differ, and there is no Jaeger."""

    def __init__(self, services, endpoint, folder):
        self.services, self.folder, self.nodes, self.numbers = services, folder, [], itertools.count()
        self.controller, self.rest, self.grpc = free_address(), free_address(), free_address()
        # In a container, TLS is on because the ports are off loopback.
        self.overrides = {"AWS_ENDPOINT_URL": endpoint, "SLUICER_CONTROLLER": self.controller, "SLUICER_TLS": "on"}
        gateway = self.settings("gateway")
        self.tls = ssl.create_default_context(cafile=gateway["SLUICER_CA"])
        self.tls.verify_flags |= ssl.VERIFY_X509_STRICT
        with open(gateway["SLUICER_ADMIN_PASSWORD_FILE"], "rb") as password:
            self.login = {"Authorization": "Basic " + base64.b64encode(b"elastic:" + password.read()).decode()}

    def connect(self):
        return http.client.HTTPSConnection(self.rest, timeout=120, context=self.tls)

    def call(self, method, path, body=None, headers=None):
        return super().call(method, path, body, self.login if headers is None else headers)

    def settings(self, role):
        settings = self.services[role]["environment"] | self.overrides
        del settings["OTEL_EXPORTER_OTLP_ENDPOINT"]
        return settings

    def start(self, role, address=None):
        data = self.folder / f"{role}-{next(self.numbers)}"
        address = address or {"controller": self.controller, "gateway": self.grpc}.get(role) or free_address()
        own = {"SLUICER_DATA": data, "SLUICER_GRPC": address, "SLUICER_HTTP": self.rest, "SLUICER_WEB": "127.0.0.1:0"}
        own["SLUICER_METRICS"] = free_address()
        node = subprocess.Popen([BINARY, *self.services[role]["command"]], env=self.settings(role) | own)
        node.role, node.address, node.data, node.metrics = role, address, data, own["SLUICER_METRICS"]
        self.nodes.append(node)
        return node

    def run(self, *arguments, role="ingest"):
        return subprocess.run([BINARY, *arguments], env=self.settings(role), capture_output=True, text=True)

    def status(self):
        return self.run("status", "--server", self.grpc, role="gateway").stdout

    def wait_for(self, *nodes):
        for node in nodes:
            wait_until(lambda node=node: self.run("health", "--server", node.address).returncode == 0)

    def up(self):
        # The controller comes last, so the others must wait for it.
        self.wait_for(*[self.start(role) for role in reversed(ROLES)])

    def first(self, role):
        return next(node for node in self.nodes if node.role == role)

    def destroy(self, node):
        node.kill()
        node.wait()
        shutil.rmtree(node.data, ignore_errors=True)
        self.nodes.remove(node)

    def down(self):
        while self.nodes:
            self.destroy(self.nodes[0])


@pytest.fixture
def compose(services, s3, tmp_path):
    cluster = Compose(services, s3, tmp_path)
    try:
        cluster.up()
        yield cluster
    finally:
        cluster.down()


class Writer(threading.Thread):
    """Sends batches of numbers under generated ids, and never sends one again."""

    def __init__(self, cluster):
        super().__init__(daemon=True)
        self.cluster, self.acknowledged, self.times, self.is_over = cluster, [], [time.monotonic()], False

    def run(self):
        for first in itertools.takewhile(lambda _: not self.is_over, itertools.count(step=BATCH)):
            numbers = range(first, first + BATCH)
            sources = (json.dumps({"n": n, "key": n % KEYS, "at": 0}) for n in numbers)
            try:
                items = self.cluster.bulk("events/_bulk?pipeline=names", sources)["items"]
            except (OSError, http.client.HTTPException, AssertionError):
                time.sleep(0.05)
                continue
            stored = [n for n, item in zip(numbers, items) if item["index"]["status"] == 201]
            self.acknowledged += stored
            if len(stored) == BATCH:
                self.times.append(time.monotonic())

    def goes_on(self):
        before = len(self.times)
        wait_until(lambda: len(self.times) > before + 3)


def set_up(cluster):
    cluster.bulk("names/_bulk", (json.dumps({"key": key, "name": f"name {key}"}) for key in range(KEYS)))
    cluster.ok(
        "PUT", "_enrich/policy/names", {"match": {"indices": "names", "match_field": "key", "enrich_fields": ["name"]}}
    )
    cluster.ok("PUT", "_enrich/policy/names/_execute")
    processor = {"enrich": {"policy_name": "names", "field": "key", "target_field": "found"}}
    cluster.ok("PUT", "_ingest/pipeline/names", {"processors": [processor]})
    mappings = {"properties": {"n": {"type": "long"}, "key": {"type": "long"}, "at": {"type": "date"}}}
    cluster.ok("PUT", "events", {"settings": {"number_of_shards": 4}, "mappings": mappings})
    pivot = {"group_by": {"key": {"terms": {"field": "key"}}}, "aggs": {"sum": {"sum": {"field": "n"}}}}
    ends = {"source": {"index": "events"}, "dest": {"index": "totals"}}
    cluster.ok(
        "PUT", "_transform/totals", ends | {"pivot": pivot, "sync": {"time": {"field": "at"}}, "frequency": "1s"}
    )
    cluster.ok("POST", "_transform/totals/_start")


def check(cluster, acknowledged):
    sources = cluster.sources("events")
    stored = collections.Counter(source["n"] for source in sources)
    assert max(stored.values()) == 1
    assert set(acknowledged) <= set(stored)
    assert all(source["found"]["name"] == f"name {source['n'] % KEYS}" for source in sources)
    sums = {key: sum(n for n in stored if n % KEYS == key) for key in range(KEYS)}
    wait_until(lambda: {row["key"]: row["sum"] for row in cluster.sources("totals")} == sums)


def test_nothing_is_lost_or_doubled_when_each_node_is_destroyed_and_an_owner_is_paused(compose):
    set_up(compose)
    writer = Writer(compose)
    writer.start()
    for role in ROLES:
        writer.goes_on()
        compose.destroy(compose.first(role))
        compose.wait_for(compose.start(role))
    writer.goes_on()

    # With two ingest nodes, each has two of the four shards.
    paused = compose.first("ingest")
    compose.wait_for(compose.start("ingest"))
    writer.goes_on()

    def is_member():
        return paused.address in compose.status()

    assert is_member()
    paused.send_signal(signal.SIGSTOP)
    wait_until(lambda: not is_member())
    writer.goes_on()
    paused.send_signal(signal.SIGCONT)
    wait_until(is_member)
    writer.goes_on()

    writer.is_over = True
    writer.join()
    check(compose, writer.acknowledged)
    longest_gap = max(later - earlier for earlier, later in itertools.pairwise(writer.times))
    print(f"{len(writer.acknowledged)} documents; writes paused for at most {longest_gap:.1f} s")
    assert longest_gap < LONGEST_GAP_SECONDS


def test_a_standby_takes_over_from_a_paused_controller_and_a_backup_restores_elsewhere(compose):
    set_up(compose)
    compose.wait_for(compose.start("controller", free_address()))
    writer = Writer(compose)
    writer.start()
    writer.goes_on()
    first = compose.first("controller")
    first.send_signal(signal.SIGSTOP)
    compose.ok("PUT", "while-paused")
    first.send_signal(signal.SIGCONT)

    def stands_by():
        lines = compose.status().splitlines()
        return any(first.address in line and "standby" in line for line in lines)

    wait_until(stands_by)
    compose.ok("POST", "events/_flush")
    acknowledged = list(writer.acknowledged)
    backup = compose.run("backup", "s3://sluicer/backup")
    assert backup.returncode == 0, backup.stderr
    writer.is_over = True
    writer.join()
    assert len(writer.acknowledged) == (len(writer.times) - 1) * BATCH == max(writer.acknowledged) + 1

    compose.down()
    compose.overrides["SLUICER_STORE"] = "s3://sluicer/restored"
    restore = compose.run("restore", "s3://sluicer/backup")
    assert restore.returncode == 0, restore.stderr
    compose.up()
    compose.ok("GET", "while-paused")
    check(compose, acknowledged)


def test_strangers_are_refused_and_prometheus_scrapes_every_node(compose, tmp_path):
    assert [compose.call("GET", "/", headers=headers)[0] for headers in ({}, compose.login)] == [401, 200]
    assert "only for the cluster's nodes" in compose.run("status", "--server", compose.controller).stderr

    # Docker's names do not exist here, so a list of the nodes takes their place.
    config = compose.services["prometheus"]["files"][0]["content"]
    assert all(role in config for role in ROLES)
    config = config.replace("    dns_sd_configs:\n", "    static_configs:\n").replace("15s", "1s")
    lines = [line for line in config.splitlines() if "names:" not in line]
    lines.insert(lines.index("    static_configs:") + 1, f"      - targets: {[node.metrics for node in compose.nodes]}")
    (tmp_path / "prometheus.yml").write_text("\n".join(lines))
    address = free_address()
    prometheus = subprocess.Popen(["prometheus", f"--web.listen-address={address}", "--log.level=warn"], cwd=tmp_path)

    def nodes_up():
        with urllib.request.urlopen(f"http://{address}/api/v1/query?query=up==1") as reply:
            return len(json.load(reply)["data"]["result"])

    try:
        wait_until(lambda: answers(address, "/-/ready") and nodes_up() == len(ROLES))
    finally:
        prometheus.kill()
        prometheus.wait()


def test_the_compose_file_scales_and_opens_only_loopback_ports(services):
    assert all(port["host_ip"] == "127.0.0.1" for service in services.values() for port in service.get("ports", []))
    for role in ROLES:
        assert "container_name" not in services[role]
        assert all(mount["read_only"] for mount in services[role]["volumes"])
        assert all("-" in port["published"] for port in services[role].get("ports", []))
