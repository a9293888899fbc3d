"""Sluicer's main job over gRPC: parse and enrich a stream of events, summarise them, watch the summary and query it.

pip install grpcio-tools
examples/python/generate.sh generated
PYTHONPATH=generated python examples/python/main_job.py 127.0.0.1:9400
"""

import json
import os
import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import grpc
from sluicer.common.v1.common_pb2 import IndexSelector
from sluicer.enrich.v1 import enrich_pb2, enrich_pb2_grpc
from sluicer.ingest.v1 import document_pb2, document_pb2_grpc, pipeline_pb2, pipeline_pb2_grpc
from sluicer.query.v1 import change_pb2, change_pb2_grpc, sql_pb2, sql_pb2_grpc
from sluicer.transform.v1 import transform_pb2, transform_pb2_grpc

SENSORS = [{"sensor": "s1", "room": "cellar"}, {"sensor": "s2", "room": "attic"}, {"sensor": "s3", "room": "attic"}]
READINGS = [["s1 11.5", "s2 24.0"], ["s3 27.0", "s1 12.5", "s2 offline"]]

POLICY = {"match": {"indices": "sensors", "match_field": "sensor", "enrich_fields": ["room"]}}
PIPELINE = {
    "processors": [
        {"grok": {"field": "message", "patterns": ["^%{WORD:sensor} %{NUMBER:celsius:double}$"]}},
        {"enrich": {"policy_name": "sensors", "field": "sensor", "target_field": "place"}},
    ]
}
TRANSFORM = {
    "source": {"index": "readings"},
    "dest": {"index": "rooms"},
    "sync": {"time": {"field": "@timestamp"}},
    "pivot": {
        "group_by": {"room": {"terms": {"field": "place.room.keyword"}}},
        "aggs": {"average": {"avg": {"field": "celsius"}}},
    },
}


def write(channel: grpc.Channel, index: str, batches: Iterable[Iterable[object]], pipeline: str = "") -> None:
    def requests() -> Iterator[document_pb2.StreamBulkRequest]:
        for documents in batches:
            operations = [document_pb2.Operation(source=json.dumps(document).encode()) for document in documents]
            # With a request id, a batch can be sent again after a broken stream and is still stored once.
            batch = document_pb2.BulkRequest(
                index=index, pipeline=pipeline, operations=operations, request_id=uuid.uuid4().hex
            )
            yield document_pb2.StreamBulkRequest(batch=batch)

    for answer in document_pb2_grpc.DocumentServiceStub(channel).StreamBulk(requests()):
        if answer.HasField("error"):
            raise RuntimeError(answer.error.reason)
        for result in answer.batch.results:
            if result.outcome == document_pb2.OUTCOME_FAILED:
                print("rejected:", result.details.error.reason)


class ApiKey(grpc.AuthMetadataPlugin):
    def __call__(self, context: grpc.AuthMetadataContext, callback: grpc.AuthMetadataPluginCallback) -> None:
        callback((("authorization", f"ApiKey {os.environ['SLUICER_API_KEY']}"),), None)


def connect(address: str) -> grpc.Channel:
    """A server that requires credentials needs SLUICER_API_KEY, and its authority's certificate in SLUICER_CA."""
    if "SLUICER_API_KEY" not in os.environ:
        return grpc.insecure_channel(address)
    tls = grpc.ssl_channel_credentials(Path(os.environ["SLUICER_CA"]).read_bytes())
    login = grpc.metadata_call_credentials(ApiKey())
    return grpc.secure_channel(address, grpc.composite_channel_credentials(tls, login))


def main(address: str) -> None:
    with connect(address) as channel:
        write(channel, "sensors", [SENSORS])
        enrich = enrich_pb2_grpc.EnrichServiceStub(channel)
        enrich.PutPolicy(enrich_pb2.PutPolicyRequest(name="sensors", definition=json.dumps(POLICY)))
        enrich.ExecutePolicy(enrich_pb2.ExecutePolicyRequest(name="sensors"))

        pipeline = pipeline_pb2.Pipeline(id="readings", definition=json.dumps(PIPELINE))
        pipeline_pb2_grpc.PipelineServiceStub(channel).PutPipeline(pipeline_pb2.PutPipelineRequest(pipeline=pipeline))
        write(channel, "readings", [[{"message": line} for line in lines] for lines in READINGS], pipeline="readings")

        transforms = transform_pb2_grpc.TransformServiceStub(channel)
        transforms.CreateTransform(transform_pb2.CreateTransformRequest(id="rooms", definition=json.dumps(TRANSFORM)))
        transforms.StartTransform(transform_pb2.StartTransformRequest(id="rooms", wait=True))

        # The first message has a cursor. Every change after it will follow.
        rooms = change_pb2.WatchRequest(indices=IndexSelector(patterns=["rooms"]))
        watch = change_pb2_grpc.ChangeServiceStub(channel).Watch(rooms)
        next(watch)
        write(channel, "readings", [[{"message": "s1 15.0"}]], pipeline="readings")
        row = json.loads(next(change for message in watch for change in message.changes).source)
        print(f"changed: {row['room']} {row['average']:g}")
        watch.cancel()

        query = sql_pb2.ExecuteSqlRequest(query="SELECT room, average FROM rooms ORDER BY room")
        for message in sql_pb2_grpc.SqlServiceStub(channel).ExecuteSql(query):
            for room, average in (row.values for row in message.rows):
                print(f"{room.text_value} {average.double_value:g}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9400")
