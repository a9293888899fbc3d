"""The example clients, which all do the same job and print the same lines."""

import base64
import json
import os
import shutil
import ssl
import subprocess
import sys
import urllib.request

import pytest
from conftest import ROOT, Cluster

EXAMPLES = ROOT / "examples"


def python(_):
    return [sys.executable, EXAMPLES / "python/main_job.py"]


def rust(_):
    """`cargo test` builds it."""
    return [ROOT / "target/debug/examples/main_job"]


def node(folder):
    shutil.copytree(ROOT / "proto", folder / "proto")
    copy = shutil.copytree(EXAMPLES / "node", folder / "examples/node")
    subprocess.run(["npm", "install", "--silent", "--no-audit"], cwd=copy, check=True)
    return ["node", copy / "main-job.js"]


def go(folder):
    """With Debian's gRPC packages, so nothing is downloaded."""
    copy = shutil.copytree(EXAMPLES / "go", folder / "src/example")
    subprocess.run([EXAMPLES / "go/generate.sh", copy, "example"], check=True)
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": f"{folder}:/usr/share/gocode"}
    assert subprocess.check_output(["gofmt", "-l", "main.go"], cwd=copy) == b""
    for arguments in (["vet"], ["build", "-o", "main-job"]):
        subprocess.run(["go", *arguments], cwd=copy, env=environment, check=True)
    return [copy / "main-job"]


@pytest.fixture
def secured(tmp_path_factory):
    """The gRPC address of a server with TLS and credentials, and the variables that get a client in."""
    folder = tmp_path_factory.mktemp("secured")
    server = Cluster(folder, apart=False, environment={"SLUICER_TLS": "on", "SLUICER_ADMIN_PASSWORD": "for-tests"})
    try:
        authority, login = folder / "tls/ca.pem", base64.b64encode(b"elastic:for-tests").decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{server.url}/_security/api_key", b'{"name": "example"}', headers)
        with urllib.request.urlopen(request, context=ssl.create_default_context(cafile=authority)) as reply:
            key = json.load(reply)["encoded"]
        yield server.grpc.replace("https://127.0.0.1", "localhost"), {"SLUICER_CA": authority, "SLUICER_API_KEY": key}
    finally:
        server.stop()


@pytest.mark.parametrize("build", [python, rust, node, go])
def test_main_job(server, secured, tmp_path_factory, build):
    command = build(tmp_path_factory.mktemp("client"))
    for address, login in [(server.grpc, {}), secured]:
        check(subprocess.check_output([*command, address], text=True, timeout=120, env=os.environ | login))


def check(printed):
    rejected, *others = printed.splitlines()
    assert rejected.startswith("rejected:") and "s2 offline" in rejected
    # The cellar read 11.5, 12.5 and 15, and the attic 24 and 27.
    assert others == ["changed: cellar 13", "attic 25.5", "cellar 13"]
