"""Sends the tutorials' requests exactly as they are printed, reading them from the tutorials themselves."""

import json
import re

import pytest
from conftest import SHARED
from reference import counts, expected, in_any_order, lines, printed_requests, subway_rows


def test_subway(cluster):
    want = expected("nyc-subway/expected.json")
    empty, parsed, _, _ = (cluster.ok(*request) for request in printed_requests("subway-csv.txt"))
    assert empty["docs"][0]["doc"]["_source"]["station"].startswith("BMT,4 Avenue,59th St")
    text = (SHARED / "tutorials/subway-csv.txt").read_text()
    assert parsed["docs"][0]["doc"]["_source"] == json.loads(re.search(r'^\{ "division".*', text, re.MULTILINE)[0])

    path = re.search(r":9243(/\S+pipeline=\w+)'", text)[1]
    rows = subway_rows()
    credentials = {"Authorization": "Basic ZWxhc3RpYzpYWFhY"}
    status, refusal = cluster.call("POST", path, f'{{ "station": "{rows[0]}\r" }}', credentials)
    assert status == 400 and "carriage return" in json.dumps(refusal)
    for row in rows:
        cluster.ok("POST", path, f'{{ "station": "{row}" }}', credentials)

    index = "subway_info_v1"
    documents = map(json.loads, lines("nyc-subway/expected-documents.ndjson.gz"))
    assert in_any_order(cluster.sources(index)) == in_any_order(documents)
    assert cluster.ok("GET", f"{index}/_mapping")[index]["mappings"] == want["resulting_mapping"]

    names = {"names": {"cardinality": {"field": "station_name.keyword"}}}
    aggs = names | {field: {"terms": {"field": field}} for field in want["terms"]}
    aggs["bounds"] = {"geo_bounds": {"field": "location"}}
    aggs["cells"] = {"geohash_grid": {"field": "location", "precision": 5, "size": 3}, "aggs": names}
    found = cluster.search(index, size=0, aggs=aggs)
    assert found["hits"]["total"]["value"] == 1868
    found = found["aggregations"]
    assert found["names"]["value"] == 356
    assert {field: counts(found[field]) for field in want["terms"]} == want["terms"]
    for corner, point in want["geo_bounds"].items():
        assert found["bounds"]["bounds"][corner] == pytest.approx(point, abs=1e-12)
    cells = [(cell["key"], cell["doc_count"], cell["names"]["value"]) for cell in found["cells"]["buckets"]]
    assert cells == [tuple(cell.values()) for cell in want["geohash_grid_precision_5_top_3"]]

    elevators = cluster.search(index, size=0, query={"match": {"entrance_type": "elevator"}}, aggs=names)
    assert (elevators["hits"]["total"]["value"], elevators["aggregations"]["names"]["value"]) == (49, 36)

    box = {"top_left": {"lat": 40.8, "lon": -74.02}, "bottom_right": {"lat": 40.7, "lon": -73.93}}
    inside = [
        row for row in rows if 40.7 <= float(row.split(",")[3]) <= 40.8 and -74.02 <= float(row.split(",")[4]) <= -73.93
    ]
    assert len(cluster.sources(index, query={"geo_bounding_box": {"location": box}})) == len(inside) > 0
    assert cluster.call("POST", f"{index}/_search", {"aggs": {"a": {"terms": {"field": "station_name"}}}})[0] == 400


def test_enrich(cluster):
    requests = printed_requests("enrich.txt")
    replies, datadog = [], []
    for request in requests:
        replies.append(cluster.ok(*request))
        if request[1] in ("full_stock_data/_doc/4", "full_stock_data/_update_by_query"):
            datadog.append(cluster.ok("GET", "full_stock_data/_doc/4")["_source"])

    companies = {company["ticker_symbol"]: company for company in cluster.sources("companies")}
    trades = {"ESTC": 82.5, "MDB": 365, "SPLK": 113, "DDOG": 113}
    want = [
        {"ticker": name, "last_trade": last, "enriched": 1, "company": companies[name]} for name, last in trades.items()
    ]
    assert in_any_order(cluster.sources("full_stock_data")) == in_any_order(want)
    assert datadog == [{"ticker": "DDOG", "last_trade": 113, "enriched": 1}, want[3]]

    tables = [reply for request, reply in zip(requests, replies) if request[1].startswith(".enrich-")]
    first, second = (next(iter(table.values()))["settings"]["index"]["provided_name"] for table in tables)
    assert re.fullmatch(r"\.enrich-add_company_data_policy-\d+", first) and first != second
    listing = [line.split() for line in replies[-1].splitlines()]
    assert [row[0] for row in listing] == ["idx", second, "companies", "full_stock_data"]
    assert all(re.fullmatch(r"[1-9][\d.]*k?b", row[1]) for row in listing[1:])


def test_transforms(cluster):
    cluster.ok("PUT", "kibana_sample_data_ecommerce", expected("ecommerce/mapping.json"))
    assert not cluster.bulk("kibana_sample_data_ecommerce/_bulk", lines("ecommerce/orders.ndjson.gz"))["errors"]
    pivot, _, destination, start, latest = printed_requests("transforms.txt")
    replies = [cluster.ok(*request) for request in printed_requests("transforms.txt")]
    assert (pivot[1], start[0], latest[1]) == ("_transform/_preview", "POST", "_transform/_preview")

    customers = expected("ecommerce/expected-pivot.json")["documents"]
    assert len(customers) == 46
    # As text, so that 118.0 and 118 differ.
    assert [json.dumps(row, sort_keys=True) for row in replies[0]["preview"]] == [
        json.dumps(row, sort_keys=True) for row in customers
    ]
    assert (
        replies[0]["generated_dest_index"]["mappings"]["properties"]
        == json.loads(destination[2])["mappings"]["properties"]
    )

    stats = cluster.finished_transform("ecommerce-customer-transform")
    assert (stats["state"], stats["stats"]["documents_indexed"]) == ("stopped", 46)
    assert cluster.sources("ecommerce-customers", sort=["customer_id"]) == customers
    assert replies[4]["preview"] == expected("ecommerce/expected-latest.json")["documents"]

    assert cluster.call(*start)[0] >= 400, "a finished batch transform does not start again"
    cluster.ok("DELETE", "_transform/ecommerce-customer-transform")
    assert cluster.call("GET", "_transform/ecommerce-customer-transform")[0] == 404
    assert len(cluster.sources("ecommerce-customers")) == 46


def test_access_log(server):
    want = expected("logs/apache-access.expected.json")
    log = lines("logs/apache-access.log.gz")
    server.ok("PUT", "_ingest/pipeline/access", want["pipeline"])
    items = server.bulk("access/_bulk?pipeline=access", (json.dumps({"message": line}) for line in log))["items"]
    failed = [(number, item["index"]) for number, item in enumerate(items, 1) if "error" in item["index"]]
    assert len(items) == want["lines"] and [number for number, _ in failed] == [want["failed_lines"][0]["line"]]
    assert failed[0][1]["status"] == 400 and failed[0][1]["error"]["reason"].startswith(
        want["failed_lines"][0]["reason"]
    )
    assert server.ok("GET", f"access/_doc/{items[0]['index']['_id']}")["_source"] == want["first_document"]
    assert [row["document"]["source"] for row in server.sources("access::failures")] == [
        {"message": log[failed[0][0] - 1]}
    ]

    aggs = {field: {"terms": {"field": f"{field}.keyword"}} for field in ("response", "verb")}
    aggs |= {"clients": {"cardinality": {"field": "clientip.keyword"}}, "bytes": {"sum": {"field": "bytes"}}}
    for _ in ("in memory", "sealed"):
        found = server.search("access", size=0, aggs=aggs)
        assert found["hits"]["total"]["value"] == want["parsed"]
        found = found["aggregations"]
        assert (counts(found["response"]), counts(found["verb"])) == (want["response"], want["verb"])
        assert (found["clients"]["value"], found["bytes"]["value"]) == (want["distinct_clientip"], want["sum_bytes"])
        without = server.search("access", size=0, query={"bool": {"must_not": {"exists": {"field": "bytes"}}}})
        assert without["hits"]["total"]["value"] == want["documents_without_bytes"]
        server.ok("POST", "access/_flush")
