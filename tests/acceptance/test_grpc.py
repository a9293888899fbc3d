"""The gRPC address, from another language."""

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from sluicer.ingest.v1 import index_pb2, index_pb2_grpc, pipeline_pb2, pipeline_pb2_grpc


def test_health_and_reflection_show_only_public_services(cluster):
    with grpc.insecure_channel(cluster.grpc) as channel:
        check = health_pb2.HealthCheckRequest()
        statuses = health_pb2_grpc.HealthStub(channel).Watch(check, timeout=30)
        assert any(reply.status == health_pb2.HealthCheckResponse.SERVING for reply in statuses)
        statuses.cancel()
        reflection = ProtoReflectionDescriptorDatabase(channel)
        services = reflection.get_services()
        assert "sluicer.ingest.v1.DocumentService" in services and not any("internal" in name for name in services)
        assert reflection.FindFileContainingSymbol("sluicer.query.v1.QueryService").package == "sluicer.query.v1"
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/sluicer.internal.controller.v1.CatalogService/Commit")(b"")
        assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


def names_by_page(call, request, entries, key):
    while True:
        reply = call(request)
        yield [getattr(entry, key) for entry in getattr(reply, entries)]
        if not reply.next_page_token:
            return
        request.page_token = reply.next_page_token


def test_long_lists_come_in_pages_that_a_deletion_does_not_shift(server):
    for name in "dbeac":
        server.ok("PUT", name)
        server.ok("PUT", f"_ingest/pipeline/{name}", {"processors": []})
        server.ok("PUT", f"_scripts/{name}", {"script": {"lang": "painless", "source": "1"}})
    with grpc.insecure_channel(server.grpc) as channel:
        indices, pipelines = index_pb2_grpc.IndexServiceStub(channel), pipeline_pb2_grpc.PipelineServiceStub(channel)
        for path, pages in {
            "a": names_by_page(indices.ListIndices, index_pb2.ListIndicesRequest(page_size=2), "indices", "name"),
            "_ingest/pipeline/a": names_by_page(
                pipelines.ListPipelines, pipeline_pb2.ListPipelinesRequest(page_size=2), "pipelines", "id"
            ),
            "_scripts/a": names_by_page(
                pipelines.ListScripts, pipeline_pb2.ListScriptsRequest(page_size=2), "scripts", "id"
            ),
        }.items():
            assert next(pages) == ["a", "b"], path
            server.ok("DELETE", path)
            assert list(pages) == [["c", "d"], ["e"]], path
