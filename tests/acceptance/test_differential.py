"""Random requests get the same replies from Sluicer and OpenSearch, through updates, deletions and sealing.

SLUICER_SEED chooses the requests, and SLUICER_SEARCHES how many each stage makes.
"""

import json
import math
import os
import random
import uuid
from collections import Counter

import pytest
from random_requests import Requests, rounded
from reference import expected, lines

SEED = os.environ.get("SLUICER_SEED", "1")
SEARCHES = int(os.environ.get("SLUICER_SEARCHES", "100"))
DATA_SETS = {"ecommerce": "orders", "flights": "flights", "web-logs": "web-logs"}
# The peer adds an empty `meta`, and `terminated_early` when it takes a short cut, though no request asks for either.
NOT_COMPARED = {"took", "_shards", "_score", "max_score", "doc_count_error_upper_bound", "meta", "terminated_early"}
# Elasticsearch lists a value that is longer than `ignore_above` here, and the peer does not.
NOT_COMPARED.add("_ignored")


def same_number(ours, theirs, path):
    if any(str(step).startswith("approximate") for step in path):
        return math.isclose(ours, theirs, rel_tol=0.005)
    if isinstance(ours, int) and isinstance(theirs, int):
        return ours == theirs
    # A float such as 7.98828125 has two shortest spellings, and Java takes the other one.
    if (
        {"sort", "fields"} & set(path)
        and len(str(ours)) == len(str(theirs))
        and rounded(ours, "f") == rounded(theirs, "f")
    ):
        return True
    # The peer's distances come from tables of sines, and a variance magnifies the last digit of a sum.
    return math.isclose(ours, theirs, rel_tol=1e-9)


def differences(ours, theirs, path=()):
    """Yields the path of each difference, with both values."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        if theirs.get("interval") == "1s" and len(theirs["buckets"]) == 1:
            # After a short cut, the peer calls the interval of an automatic histogram's only bucket a second, even
            # when that bucket holds a month. Its key and count are still compared.
            theirs = theirs | {"interval": ours.get("interval")}
        for key in sorted((ours.keys() | theirs.keys()) - NOT_COMPARED, reverse=True):
            yield from differences(ours.get(key, "(absent)"), theirs.get(key, "(absent)"), (*path, key))
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for position, pair in enumerate(zip(ours, theirs)):
            yield from differences(*pair, (*path, position))
    elif {type(ours), type(theirs)} <= {int, float}:
        if not same_number(ours, theirs, path):
            yield path, ours, theirs
    elif type(ours) is not type(theirs) or ours != theirs:
        yield path, ours, theirs


def next_page(body, reply):
    """The request that goes on from a reply, by `search_after` or a composite's `after`."""
    if (hits := reply["hits"]["hits"]) and "collapse" not in body:
        return body | {"from": 0, "search_after": hits[-1]["sort"]}
    for name, aggregation in reply.get("aggregations", {}).items():
        if after := aggregation.get("after_key"):
            asked = body["aggs"][name]
            return body | {"aggs": {name: asked | {"composite": asked["composite"] | {"after": after}}}}
    return None


class Twins:
    """One index, kept alike in both servers."""

    def __init__(self, server, peer, index):
        self.servers, self.index = (server, peer), index
        self.counts, self.half_floats = Counter(), set()

    def both(self, method, path, body=None):
        return [server.ok(method, f"{self.index}/{path}", body) for server in self.servers]

    def write(self, actions):
        body = "".join(json.dumps(line) + "\n" for action in actions for line in action)
        ours, theirs = (
            [(item["status"], item.get("result")) for action in reply["items"] for item in action.values()]
            for reply in self.both("POST", "_bulk?refresh=true", body)
        )
        assert ours == theirs, f"seed {SEED}"

    def compare(self, stage, bodies):
        """Sends each server its request. Returns the replies, if they are the same answer."""
        path = f"{self.index}/_search"
        (status, ours), (peer_status, theirs) = (s.call("POST", path, body) for s, body in zip(self.servers, bodies))
        self.counts["requests"] += 1
        if status == peer_status == 200:
            self.round_half_floats(ours, theirs)
            found = list(differences(ours, theirs))
            self.counts["with hits"] += theirs["hits"]["total"]["value"] > 0
        elif status == peer_status == 400:
            found = []
            self.counts["refused by both"] += 1
        elif status == 200 and (peer_status >= 500 or "too_many_buckets" in str(theirs)):
            # The peer crashed, or counted buckets that it would have dropped later.
            found = []
            self.counts["failed in the peer"] += 1
        else:
            found = [(("error",), ours.get("error"), theirs.get("error"))]
        if found:
            shown = "".join(f"\n  {path}: {a!s:.300} here, {b!s:.300} in the peer" for path, a, b in found[:3])
            print(f"seed {SEED}, {stage}: {json.dumps(bodies[0])}{shown}", flush=True)
            self.counts["different"] += 1
        return (ours, theirs) if status == peer_status == 200 and not found else None

    def round_half_floats(self, *replies):
        """In `fields`, Elasticsearch shows a half float as it is stored, and the peer as it was written."""
        for hit in (hit for reply in replies for hit in reply["hits"]["hits"]):
            for name in self.half_floats & hit.get("fields", {}).keys():
                hit["fields"][name] = [rounded(value, "e") for value in hit["fields"][name]]


@pytest.fixture
def twins(server, peer):
    twins = Twins(server, peer, f"differential-{uuid.uuid4().hex}")
    yield twins
    peer.call("DELETE", twins.index)


@pytest.mark.parametrize("name", DATA_SETS)
def test_replies_match_the_peer(twins, name):
    mapping = expected(f"{name}/mapping.json")["mappings"]
    documents = [json.loads(line) for line in lines(f"{name}/{DATA_SETS[name]}.ndjson.gz")]
    draw = Requests(random.Random(f"{SEED} {name}"), mapping, documents)
    twins.both("PUT", "", {"mappings": mapping, "settings": {"number_of_shards": 1, "number_of_replicas": 0}})
    # With several threads to a shard, the peer trims the buckets of each thread before it adds them up.
    twins.servers[1].ok("PUT", f"{twins.index}/_settings", {"index.search.concurrent_segment_search.mode": "none"})
    twins.half_floats = {field for field, kind in draw.types.items() if kind == "half_float"}
    twins.write([{"index": {"_id": str(row)}}, document | {"row": row}] for row, document in enumerate(documents))

    def search(stage, writing):
        for number in range(SEARCHES):
            if writing and number % 3 == 0:  # An idle shard would seal itself.
                twins.write(draw.write() for _ in range(writing))
            body = draw.search()
            following = [next_page(body, reply) for reply in twins.compare(stage, [body, body]) or []]
            if any(following):
                twins.compare(stage, following)

    search("unsealed", writing=1)
    twins.both("POST", "_flush")
    search("sealed", writing=0)
    twins.write(draw.write() for _ in range(len(documents) // 5))
    search("changed", writing=10)
    twins.both("POST", "_flush")
    search("changed and sealed", writing=0)

    counts = twins.counts
    print(name, dict(counts))
    assert counts["different"] == 0
    assert counts["with hits"] > 0.7 * counts["requests"]
    assert counts["refused by both"] + counts["failed in the peer"] < 0.05 * counts["requests"]
