"""The gRPC address, from another language."""

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase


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
