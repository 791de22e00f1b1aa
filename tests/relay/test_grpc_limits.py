"""The limits of the gRPC listener, which authenticates no client."""

import asyncio
import contextlib

import grpc

from tests.support.fake_cuzk import PROVE_METHOD
from vastfleet.relay.server import grpc_service
from vastfleet.server.private_relay import open_private_relay
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.web.http_protocol import MAX_HEADER_BYTES


@contextlib.asynccontextmanager
async def open_channel():
    async with (
        open_private_relay(build_simulated_settings()) as relay,
        grpc.aio.insecure_channel(relay.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        yield channel


async def test_oversized_metadata_is_rejected():
    async with open_channel() as channel:
        call = channel.unary_unary(PROVE_METHOD)(b"", metadata=[("padding", "a" * MAX_HEADER_BYTES)], timeout=30)

        assert await call.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


async def test_calls_that_send_no_request_time_out(monkeypatch):
    monkeypatch.setattr(grpc_service, "READ_TIMEOUT_S", 0.05)
    async with open_channel() as channel:
        calls = [channel.stream_stream(PROVE_METHOD)(timeout=30) for _ in range(grpc_service.MAX_CONCURRENT_READS + 1)]

        for call in calls:
            assert "did not arrive within" in await call.details()


async def test_connection_over_limit_is_closed(monkeypatch):
    monkeypatch.setattr(grpc_service, "get_connection_limit", lambda: 4)  # gRPC gets half
    async with open_private_relay(build_simulated_settings()) as relay, contextlib.AsyncExitStack() as stack:
        is_served = []
        for _ in range(3):
            reader, writer = await asyncio.open_connection(*relay.address.split(":"))
            stack.callback(writer.close)
            is_served.append(bool(await reader.read(1)))  # an HTTP/2 server begins with its settings

        assert is_served == [True, True, False]
